"""Low-rank scores for arcs of several tasks between the same two words (§4.3, equation 11)."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import mul

import numpy as np
import torch
from torch import Tensor, nn

from sdp.encoders.linear import PaddedLinear
from sdp.graph_parser.inventory import Coupling
from sdp.graph_parser.network.scorers import FirstOrderScorer, ScorerOutput
from sdp.graph_parser.parts import CandidateArcs, HigherOrderScores
from sdp.runtime.hardware import copy_to_device


class LowRankProjections(nn.Module):
    """One task's matrices U and V of equation 10, shared by all its couplings."""

    def __init__(self, size: int, rank: int) -> None:
        super().__init__()
        self.arc_u, self.arc_v, self.label_u, self.label_v = (
            PaddedLinear(size, rank, bias=False) for _ in range(4)
        )

    def forward(
        self, arcs: ScorerOutput, labels: ScorerOutput, scorer: FirstOrderScorer
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return Uφ ⊙ Vψ of each unlabelled arc, Uφ of each labelled arc and Vψ of each label."""
        return (
            (self.arc_u(arcs.features) * self.arc_v(scorer.arc.weight)).float(),
            self.label_u(labels.features).float(),
            self.label_v(scorer.label.weight).float(),
        )


class CrossTaskScorer(nn.Module):
    """Scores couplings that all have the same value of `opposite`."""

    def __init__(self, couplings: Sequence[Coupling], size: int, rank: int) -> None:
        super().__init__()
        self.couplings = couplings
        self.structures = [
            np.array(coupling.structures, dtype=np.int64).reshape(-1, len(coupling.tasks))
            for coupling in couplings
        ]
        tasks = sorted({task for coupling in couplings for task in coupling.tasks})
        self.projections = nn.ModuleDict(
            {str(task): LowRankProjections(size, rank) for task in tasks}
        )

    def forward(
        self,
        candidates: CandidateArcs,
        arcs: Mapping[int, ScorerOutput],
        labels: Mapping[int, ScorerOutput],
        scorers: Sequence[FirstOrderScorer],
    ) -> list[HigherOrderScores[Tensor]]:
        projections = {
            task: self.projections[str(task)](arcs[task], labels[task], scorers[task])
            for task in arcs
            if str(task) in self.projections
        }
        return [
            _score_coupling(coupling, structures, candidates, projections)
            for coupling, structures in zip(self.couplings, self.structures, strict=True)
            if all(task in arcs for task in coupling.tasks)
        ]


def _score_coupling(
    coupling: Coupling,
    structures: np.ndarray,
    candidates: CandidateArcs,
    projections: Mapping[int, tuple[Tensor, Tensor, Tensor]],
) -> HigherOrderScores[Tensor]:
    arcs = _find_coinciding_arcs(coupling, candidates)
    task_rows = arcs - np.searchsorted(candidates.task, coupling.tasks)
    arc_terms, label_inputs, label_outputs = zip(*map(projections.get, coupling.tasks), strict=True)
    unlabelled = _multiply_rows(arc_terms, task_rows).sum(dim=-1)
    outputs = nn.functional.pad(_multiply_rows(label_outputs, structures), (0, 0, 0, 1))
    with torch.autocast(outputs.device.type, enabled=False):
        labelled = _multiply_rows(label_inputs, task_rows) @ outputs.T
    return HigherOrderScores(
        coupling.tasks, coupling.opposite, arcs, structures, unlabelled, labelled
    )


def _multiply_rows(tables: Sequence[Tensor], rows: np.ndarray) -> Tensor:
    """Return the elementwise product of one row from each table. `rows` is [product, table]."""
    indices = copy_to_device(rows.T, tables[0].device)
    return reduce(mul, map(torch.index_select, tables, [0] * len(tables), indices))


def _find_coinciding_arcs(coupling: Coupling, candidates: CandidateArcs) -> np.ndarray:
    """Return the candidates [row, member] of the coupling's tasks that join the same two words."""
    first_task, *other_tasks = coupling.tasks
    arcs = np.flatnonzero(candidates.task == first_task)[:, None]
    first_keys = candidates.compute_word_pair_keys()
    other_keys = candidates.compute_word_pair_keys(coupling.opposite)
    for task in other_tasks:
        task_arcs = np.flatnonzero(candidates.task == task)
        _, rows, matches = np.intersect1d(
            first_keys[arcs[:, 0]], other_keys[task_arcs], assume_unique=True, return_indices=True
        )
        arcs = np.column_stack([arcs[rows], task_arcs[matches]])
    return arcs
