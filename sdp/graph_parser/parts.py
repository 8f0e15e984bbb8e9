"""The scored parts of a batch (§3.2.1, §4.3), flat over its tasks and sentences.

An *assignment* is an array [arc] with each candidate's label index, or `OFF` for no arc.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from torch import Tensor

from sdp.runtime.hardware import copy_to_host

OFF = -1

#: Tensors in the network's output; NumPy arrays in the decoder's input.
Values = TypeVar("Values", Tensor, np.ndarray)


@dataclass(frozen=True, eq=False)
class CandidateArcs:
    """The arcs that the pruner kept, sorted by task, sentence, head and dependent."""

    task: np.ndarray
    sentence: np.ndarray
    head: np.ndarray
    dependent: np.ndarray
    #: The numbers of the model's tasks, of the batch's sentences and of token positions.
    shape: tuple[int, int, int]
    #: In constrained parsing, marks a subset of arcs that satisfies the global constraints.
    is_fallback: np.ndarray

    def __len__(self) -> int:
        return len(self.task)

    @cached_property
    def predicate(self) -> np.ndarray:
        """The index of each arc's predicate part."""
        return np.ravel_multi_index((self.task, self.sentence, self.head), self.shape)

    @cached_property
    def target(self) -> np.ndarray:
        """The index of each arc's dependent, in the index space of `predicate`."""
        return self.predicate - self.head + self.dependent

    @cached_property
    def graph(self) -> np.ndarray:
        """The index of each arc's (task, sentence) pair, in non-decreasing order."""
        return self.task * self.shape[1] + self.sentence

    def select_arcs(self, arcs: np.ndarray) -> "CandidateArcs":
        endpoints = self.head[arcs], self.dependent[arcs]
        return CandidateArcs(
            self.task[arcs], self.sentence[arcs], *endpoints, self.shape, self.is_fallback[arcs]
        )

    def compute_word_pair_keys(self, opposite: bool = False) -> np.ndarray:
        """Return a key of each arc's sentence, head and dependent; `opposite` swaps the two."""
        endpoints = (self.dependent, self.head) if opposite else (self.head, self.dependent)
        return np.ravel_multi_index((self.sentence, *endpoints), (*self.shape[1:], self.shape[2]))


@dataclass(frozen=True, eq=False)
class HigherOrderScores(Generic[Values]):
    """Scores of parts with two or three arcs, with one row for each group of candidates.

    The arcs are of different tasks and join the same two words, or of one task and share a word.
    """

    tasks: tuple[int, ...]
    opposite: bool
    arcs: np.ndarray  # [row, member]
    structures: np.ndarray  # [structure, member], sorted
    unlabelled: Values  # [row]
    labelled: Values  # [row, structure + 1]; the last column is 0, for unlisted structures

    @property
    def is_parallel(self) -> bool:
        """Whether a row's arcs have the same head and the same dependent."""
        return not self.opposite and self.tasks[0] != self.tasks[1]

    def score_rows(self, rows: np.ndarray, labels: np.ndarray) -> Values:
        """Return the score of each of `rows` if its arcs have `labels` [row, member]."""
        radix = 1 << (20 * np.arange(len(self.tasks))[::-1])
        structure_keys, query_keys = self.structures @ radix, labels @ radix
        columns = np.searchsorted(structure_keys, query_keys)
        columns[np.append(structure_keys, OFF)[columns] != query_keys] = len(structure_keys)
        return self.unlabelled[rows] + self.labelled[rows, columns]


@dataclass(frozen=True, eq=False)
class PartScores(Generic[Values]):
    """The scores of all first-order and higher-order parts of a batch."""

    candidates: CandidateArcs
    predicate: Values  # [task × sentence × position]
    arc: Values  # [arc]
    label: Values  # [arc, label]; -inf where the arc cannot take the label
    higher_order: list[HigherOrderScores[Values]]
    #: Marks the arcs that a global constraint may force on or off, regardless of their scores.
    is_constrained: np.ndarray | None = None

    def select_arcs(self, arcs: np.ndarray) -> "PartScores[Values]":
        """Restrict the scores to the candidates `arcs`, given in ascending order."""
        new_indices = np.full(len(self.candidates), OFF)
        new_indices[arcs] = np.arange(len(arcs))
        higher_order = []
        for part in self.higher_order:
            rows = np.flatnonzero((new_indices[part.arcs] != OFF).all(axis=1))
            member_arcs, unlabelled = new_indices[part.arcs[rows]], part.unlabelled[rows]
            higher_order.append(
                replace(part, arcs=member_arcs, unlabelled=unlabelled, labelled=part.labelled[rows])
            )
        candidates = self.candidates.select_arcs(arcs)
        return PartScores(
            candidates, self.predicate, self.arc[arcs], self.label[arcs], higher_order
        )


def copy_scores_to_host(scores: PartScores[Tensor]) -> PartScores[np.ndarray]:
    """Copy `scores` to NumPy arrays for the decoder, which sums them in float64."""
    predicate, arc, label, *higher_order_arrays = copy_to_host(
        *(tensor.double() for tensor in (scores.predicate, scores.arc, scores.label)),
        *(
            tensor
            for part in scores.higher_order
            for tensor in (part.unlabelled.double(), part.labelled)
        ),
    )
    higher_order = [
        HigherOrderScores(part.tasks, part.opposite, part.arcs, part.structures, *arrays)
        for part, *arrays in zip(
            scores.higher_order, higher_order_arrays[::2], higher_order_arrays[1::2], strict=True
        )
    ]
    return PartScores(scores.candidates, predicate, arc, label, higher_order)
