"""Scores for two arcs of one task that share a head (siblings) or a dependent (co-parents)."""

import numpy as np
from torch import Tensor, nn

from sdp.graph_parser.network.ensemble import (
    StateLinear,
    StateShape,
    average_members,
    repeat_for_members,
)
from sdp.graph_parser.parts import CandidateArcs, HigherOrderScores
from sdp.runtime.hardware import copy_to_device

#: Only arcs whose pruner log-odds exceed this are paired. Training and parsing use the same
#: threshold, so that parsing scores no pair outside the training distribution.
_MIN_LOG_ODDS = -4.5
#: Prevents a cubic number of pairs in a very long sentence or with an untrained pruner.
_MAX_ARCS_PER_WORD = 12


class ArcPairScorer(nn.Module):
    """A low-rank trilinear form of the shared word and the other two endpoints, left to right."""

    def __init__(self, task: int, kind: str, state_shape: StateShape, rank: int) -> None:
        super().__init__()
        self.task, self.shares_head = task, kind == "siblings"
        self.roles = StateLinear(state_shape, 3 * rank)
        self.scale = rank**-0.5

    def forward(
        self, states: Tensor, candidates: CandidateArcs, log_odds: np.ndarray, averaged_count: int
    ) -> HigherOrderScores[Tensor]:
        """Average over `averaged_count` members. `log_odds` has an entry for each candidate."""
        task, endpoints = self.task, np.stack([candidates.head, candidates.dependent])
        shared_words, other_words = (endpoints if self.shares_head else endpoints[::-1]) + (
            candidates.sentence * states.shape[1]
        )
        likely_arcs = np.flatnonzero((candidates.task == task) & (log_odds > _MIN_LOG_ODDS))
        arcs = likely_arcs[_enumerate_pairs(shared_words[likely_arcs], log_odds[likely_arcs])]
        words = np.stack(
            [shared_words[arcs[:, 0]], other_words[arcs[:, 0]], other_words[arcs[:, 1]]]
        )
        states = states.flatten(0, 1)
        roles = self.roles(states).float().tanh().chunk(3, dim=-1)
        word_rows = repeat_for_members(copy_to_device(words, states.device), states, averaged_count)
        shared_features, left_features, right_features = (
            role.index_select(0, rows) for role, rows in zip(roles, word_rows, strict=True)
        )
        products = (shared_features * left_features * right_features).sum(dim=-1)
        scores = self.scale * average_members(products, averaged_count)
        structures, labelled = np.empty((0, 2), np.int64), scores.new_zeros(len(scores), 1)
        return HigherOrderScores((task, task), False, arcs, structures, scores, labelled)


def _enumerate_pairs(groups: np.ndarray, priority: np.ndarray) -> np.ndarray:
    """Return the ascending index pairs [pair, 2] within each group's top `_MAX_ARCS_PER_WORD`."""
    order = np.lexsort((-priority, groups))
    rank = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    order, rank = order[rank < _MAX_ARCS_PER_WORD], rank[rank < _MAX_ARCS_PER_WORD]
    second_indices = np.arange(len(order)).repeat(rank)
    offsets = 1 + np.arange(len(second_indices)) - (rank.cumsum() - rank)[second_indices]
    return np.sort(
        np.column_stack([order[second_indices - offsets], order[second_indices]]), axis=1
    )
