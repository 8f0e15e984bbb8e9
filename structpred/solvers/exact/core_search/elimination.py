"""Eliminating the groups that only have constraints with at most two others."""

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import jit_inline
from structpred.solvers.exact.core_search.workspace import MAX_CORE_STATES, NO_INDEX, CoreWorkspace


@jit_inline
def select_core(groups: Array, terms: Array, offsets: Array) -> int:
    """Number the core groups and their states. Return their count, or `NO_INDEX` if too large."""
    for group in groups:
        group.neighbors[0], group.neighbors[1], group.is_core = NO_INDEX, NO_INDEX, False
    for term in terms:
        if term.first != term.second:
            _add_neighbor(groups[term.first], term.second, term.score)
            _add_neighbor(groups[term.second], term.first, term.score)
    for group in groups:  # the neighbors of an eliminated group must stay
        for side in range(0 if group.is_core else 2):
            if group.neighbors[side] != NO_INDEX:
                groups[group.neighbors[side]].is_core = True
    core_count = 0
    for group in groups:
        group.core_index = core_count if group.is_core else NO_INDEX
        if group.is_core:
            offsets[core_count + 1] = offsets[core_count] + group.state_count
            core_count += 1
            if offsets[core_count] > MAX_CORE_STATES:
                return NO_INDEX
    return core_count


@jit_inline
def build_core(groups: Array, terms: Array, core_count: int, workspace: CoreWorkspace) -> None:
    """Write the core's unary scores to the first layer, and its tables to `core_scores`."""
    state_count = workspace.core_offsets[core_count]
    for a in range(state_count):
        workspace.layers[0, a] = 0.0
        for b in range(a, state_count):
            workspace.core_scores[a, b] = 0.0
    for state in range(groups[-1].first_state + groups[-1].state_count):
        workspace.allowed_masks[state, 0] = workspace.allowed_masks[state, 1] = -1
    for term in terms:
        _apply_term(term, groups, workspace)
    for group in groups:
        if not group.is_core:
            _eliminate_group(group, groups, workspace)
            continue
        offset = workspace.core_offsets[group.core_index]
        for a in range(group.state_count):
            workspace.layers[0, offset + a] += workspace.unary_scores[group.first_state + a]


@jit_inline
def restore_states(groups: Array, workspace: CoreWorkspace) -> None:
    """Set each group's `state`, given the best states of the core."""
    for group in groups:
        if group.is_core:
            index = group.core_index
            group.state = workspace.best_states[index] - workspace.core_offsets[index]
    for group in groups:
        if not group.is_core:
            first, second = _get_neighbors(group, groups)
            group.state = _find_best_state(group, first.state, second.state, workspace)[0]


@jit_inline
def _add_neighbor(group: np.record, neighbor: int, score: float) -> None:
    side = 0 if group.neighbors[0] == NO_INDEX or group.neighbors[0] == neighbor else 1
    if score > -np.inf or (group.neighbors[side] != NO_INDEX and group.neighbors[side] != neighbor):
        group.is_core = True
    group.neighbors[side] = neighbor


@jit_inline
def _get_neighbors(group: np.record, groups: Array) -> tuple[np.record, np.record]:
    """A single neighbor is returned twice. In a connected component there is at least one."""
    second = group.neighbors[0] if group.neighbors[1] == NO_INDEX else group.neighbors[1]
    return groups[group.neighbors[0]], groups[second]


@jit_inline
def _apply_term(term: np.record, groups: Array, workspace: CoreWorkspace) -> None:
    first, second, mask, other_mask = term.first, term.second, term.first_mask, term.second_mask
    if groups[first].core_index > groups[second].core_index:  # an eliminated group comes first
        first, second, mask, other_mask = second, first, other_mask, mask
    group, other = groups[first], groups[second]
    for a in range(group.state_count):
        if not mask >> a & 1:
            continue
        if first == second:
            if other_mask >> a & 1:
                workspace.unary_scores[group.first_state + a] += term.score
        elif not group.is_core:
            side = 0 if group.neighbors[0] == second else 1
            workspace.allowed_masks[group.first_state + a, side] &= ~other_mask
        else:
            row = workspace.core_offsets[group.core_index] + a
            column = workspace.core_offsets[other.core_index]
            for b in range(other.state_count):
                if other_mask >> b & 1:
                    workspace.core_scores[row, column + b] += term.score


@jit_inline
def _eliminate_group(group: np.record, groups: Array, workspace: CoreWorkspace) -> None:
    """Add the group's best score for each state of its neighbors to their table."""
    first, second = _get_neighbors(group, groups)
    row, column = (
        workspace.core_offsets[first.core_index],
        workspace.core_offsets[second.core_index],
    )
    for a in range(first.state_count):
        if row == column:
            workspace.layers[0, row + a] += _find_best_state(group, a, a, workspace)[1]
            continue
        for b in range(second.state_count):
            low, high = min(row + a, column + b), max(row + a, column + b)
            workspace.core_scores[low, high] += _find_best_state(group, a, b, workspace)[1]


@jit_inline
def _find_best_state(
    group: np.record, a: int, b: int, workspace: CoreWorkspace
) -> tuple[int, float]:
    """Return the group's best state and its score, if its neighbors have the states `a` and `b`."""
    best_state, best_score, masks = 0, -np.inf, workspace.allowed_masks
    for state in range(group.state_count):
        index = np.uint64(group.first_state + state)
        is_allowed = masks[index, 0] >> a & masks[index, 1] >> b & 1
        score = workspace.unary_scores[index] if is_allowed else -np.inf
        best_state, best_score = state if score > best_score else best_state, max(score, best_score)
    return best_state, best_score
