"""Depth-first branch and bound on the core, in a static order and with forward checking."""

import numpy as np

from structpred.jit.decorators import cast_unsigned, jit_inline, make_slice
from structpred.solvers.exact.batch_search import FIRST_INDEX
from structpred.solvers.exact.core_search.workspace import CoreWorkspace


@jit_inline
def search_core(
    count: int, tolerance: float, work_limit: int, workspace: CoreWorkspace
) -> tuple[float, bool]:
    """Write `best_states`. Return their score or `-inf`, and whether the search was complete."""
    _reparametrize_tables(count, workspace)
    offsets, layers, path_scores = workspace.core_offsets, workspace.layers, workspace.path_scores
    best_score, depth, work = -np.inf, FIRST_INDEX, 0
    workspace.future_bounds[0] = np.inf if count > 1 else 0.0
    while depth >= 0 and work < work_limit:
        state = offsets[depth]
        for candidate in range(offsets[depth] + 1, offsets[depth + 1]):
            state = candidate if layers[depth, candidate] > layers[depth, state] else state
        score = path_scores[depth] + layers[depth, state]
        if score == -np.inf or score + workspace.future_bounds[depth] <= best_score + tolerance:
            depth -= 1
            continue
        workspace.states[depth], layers[depth, state] = state, -np.inf  # it is tried once
        if depth == count - 1:
            best_score = score
            for i in range(count):
                workspace.best_states[i] = workspace.states[i]
            continue
        work += offsets[count] - offsets[depth]
        path_scores[depth + 1], depth = score, depth + 1
        workspace.future_bounds[depth] = _condition_layer(depth, state, count, workspace)
    return best_score, depth < 0


@jit_inline
def _condition_layer(depth: int, state: int, count: int, workspace: CoreWorkspace) -> float:
    """Fill layer `depth`, given the `state` of the variable before it. Return its future bound."""
    offsets, bound = workspace.core_offsets, 0.0
    previous, layer = workspace.layers[depth - 1], workspace.layers[depth]
    row = workspace.core_scores[state]
    for v in range(depth, count):
        max_score = -np.inf
        for b in range(cast_unsigned(offsets[v]), cast_unsigned(offsets[v + 1])):
            layer[b] = previous[b] + row[b]
            max_score = max(max_score, layer[b])
        bound += max_score if v > depth else 0.0
    return bound


@jit_inline
def _reparametrize_tables(count: int, workspace: CoreWorkspace) -> None:
    """Pass messages to earlier variables, so that no table entry is positive.

    The unary scores of the unassigned variables then bound their total.
    """
    offsets, unary_scores = workspace.core_offsets, workspace.layers[0]
    for later in range(count - 1, 0, -1):
        states = make_slice(offsets[later], offsets[later + 1])
        shares = unary_scores[states]
        for b in range(len(shares)):
            shares[b] /= later + 1  # one share stays, and each earlier variable gets one
        for a in range(offsets[later]):
            row, message = workspace.core_scores[a][states], -np.inf
            for b in range(len(row)):
                row[b] += shares[b]
                message = max(message, row[b])
            unary_scores[a] += message
            for b in range(len(row) if message > -np.inf else 0):
                row[b] -= message
