"""Dominance rules, which fix a variable whose other value is never better.

Each rule flips one or two literals of an arbitrary solution, repairs the incident factors with
their singleton variables, and shows that the score does not decrease. This is dual fixing
(Achterberg et al., 2020), extended as in dead-end elimination (Desmet et al., 1992).
"""

import numpy as np

from structpred.factors.base import FREE, OFF, ON
from structpred.jit.decorators import jit_inline
from structpred.jit.queue import push_item
from structpred.problem.flat import AT_LEAST_ONE, AT_MOST_ONE, OR_OUT, PAIR, get_variable
from structpred.solvers.presolve.workspace import (
    NO_INDEX,
    REMOVED,
    PresolveWorkspace,
    fix_literal,
    get_active_edge_slice,
    get_literal_score,
    is_singleton,
)

_MAX_EXAMINED_DEGREE = 32  # bounds the quadratic cost of examining a variable from each edge


@jit_inline
def _get_singleton_input_score(workspace: PresolveWorkspace, f: int, edge: int) -> float:
    """Return the score of disjunction `f`'s best singleton input, or `-inf` if that is `edge`."""
    input_edge = workspace.singleton_input_edge[f]
    if input_edge == NO_INDEX or input_edge == edge:  # noqa: SIM109
        return -np.inf
    literal = workspace.factors.literals[input_edge]
    return get_literal_score(workspace, literal) if is_singleton(workspace, literal) else -np.inf


@jit_inline
def _compute_repair_cost(workspace: PresolveWorkspace, edge: int, turns_on: bool) -> float:
    """Bound the score loss in the factor of `edge` when its literal flips; inf if infeasible."""
    f = workspace.edge_factor[edge]
    family_index = workspace.factors.family_index[f]
    if family_index == REMOVED:
        return 0.0
    if family_index == AT_MOST_ONE:
        return np.inf if turns_on else 0.0
    if family_index == PAIR:
        score = workspace.factors.values[workspace.factors.spans[f, 1]]
        return max(-score if turns_on else score, 0.0)
    if family_index == AT_LEAST_ONE:
        return 0.0 if turns_on else max(-_get_singleton_input_score(workspace, f, edge), 0.0)
    if family_index != OR_OUT:
        return np.inf
    if edge == workspace.factors.start[f + 1] - 1:
        return max(-_get_singleton_input_score(workspace, f, edge), 0.0) if turns_on else np.inf
    output = workspace.factors.literals[workspace.factors.start[f + 1] - 1]
    cost = np.inf
    if is_singleton(workspace, output):
        cost = get_literal_score(workspace, output ^ turns_on)
    if not turns_on:
        cost = min(cost, -_get_singleton_input_score(workspace, f, edge))
    return max(cost, 0.0)


@jit_inline
def _compute_min_flip_delta(
    workspace: PresolveWorkspace, literal: int, skipped_edge: int, threshold: float
) -> float:
    """Return a lower bound on the score change from turning `literal` on, ignoring `skipped_edge`.

    Stops early, with an inexact result, once the bound is below `threshold`.
    """
    v = get_variable(literal)
    total, edge = get_literal_score(workspace, literal), workspace.first_edge[v]
    if skipped_edge != NO_INDEX and workspace.degree[v] == 1:
        return total
    if skipped_edge != NO_INDEX and workspace.degree[v] > _MAX_EXAMINED_DEGREE:
        return -np.inf
    while edge != NO_INDEX and total >= threshold and total > -np.inf:
        if edge != skipped_edge:
            total -= _compute_repair_cost(
                workspace, edge, workspace.factors.literals[edge] == literal
            )
        edge = workspace.next_edge[edge]
    return total


@jit_inline
def apply_dual_fixing(workspace: PresolveWorkspace, v: int) -> None:
    """Fix the free variable `v` if flipping it to one value never decreases the score."""
    for sign_bit in range(1, -1, -1):
        if _compute_min_flip_delta(workspace, 2 * v + sign_bit, NO_INDEX, 0.0) >= 0:
            fix_literal(workspace, 2 * v + sign_bit, ON)
            return


@jit_inline
def fix_dominated_literals(workspace: PresolveWorkspace, f: int) -> None:
    """Fix to 0 each dominated literal of the exactly-one or at-most-one factor `f`."""
    edges = workspace.edges[get_active_edge_slice(workspace, f)]
    dominating_variable = NO_INDEX
    best_delta = 0.0 if workspace.factors.family_index[f] == AT_MOST_ONE else -np.inf
    for edge in edges:
        literal = workspace.factors.literals[edge]
        if get_literal_score(workspace, literal) > best_delta:
            delta = _compute_min_flip_delta(workspace, literal, edge, best_delta)
            if delta > best_delta:
                dominating_variable, best_delta = get_variable(literal), delta
    if best_delta == -np.inf:
        return
    for edge in edges:
        literal = workspace.factors.literals[edge]
        if literal >> 1 == dominating_variable or workspace.fixed[get_variable(literal)] != FREE:
            continue
        if _compute_min_flip_delta(workspace, literal ^ 1, edge, -best_delta) >= -best_delta:
            fix_literal(workspace, literal, OFF)


@jit_inline
def update_singleton_input(workspace: PresolveWorkspace, f: int) -> None:
    """Record disjunction `f`'s best singleton input, and enqueue its variables if it changed."""
    edges = workspace.edges[get_active_edge_slice(workspace, f)]
    input_edge, best_score = NO_INDEX, -np.inf
    for edge in edges[: len(edges) - (workspace.factors.family_index[f] == OR_OUT)]:
        literal = workspace.factors.literals[edge]
        if is_singleton(workspace, literal) and get_literal_score(workspace, literal) > best_score:
            input_edge, best_score = edge, get_literal_score(workspace, literal)
    if input_edge != workspace.singleton_input_edge[f]:
        workspace.singleton_input_edge[f] = input_edge
        for edge in edges:
            push_item(workspace.variable_queue, workspace.factors.literals[edge] >> 1)
