"""The mutable problem of presolve: variables are fixed or merged, and factors are removed."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, OFF
from structpred.jit.decorators import jit_inline, make_slice
from structpred.jit.queue import WorkQueue, create_queue, push_item
from structpred.problem.flat import FactorArrays, Problem, apply_sign, get_variable

REMOVED = -1  # the family index of a removed factor
MERGED = 3  # the state of a variable that equals another literal
NO_INDEX = -1

_MAX_EAGER_SCOPE_SIZE = 256  # in edges; larger factors are deferred in the queue


class PresolveWorkspace(NamedTuple):
    factors: FactorArrays  # `family_index` and `literals` are copies, which change
    callbacks: Array
    # For each factor
    stop: Array  # its remaining edges are `edges[start:stop]`
    constant: Array  # its objective offset once it is removed; -inf if it is infeasible
    singleton_input_edge: Array  # of a disjunction: its highest-scoring input of degree 1
    # For each edge
    edges: Array
    edge_factor: Array
    next_edge: Array  # the same variable's next edge
    # For each variable
    scores: Array
    fixed: Array
    degree: Array  # its edges to factors that are not removed
    first_edge: Array
    alias: Array  # the literal that a merged variable equals
    visit_counts: Array
    # Work lists
    factor_queue: WorkQueue
    variable_queue: WorkQueue
    # Scratch for one factor
    state: Array
    unary_scores: Array
    choices: Array  # [value of the shared literal, literal]: the factor's argmax


def create_workspace(problem: Problem, factors: FactorArrays) -> PresolveWorkspace:
    """Copy the mutable arrays of `problem`. Presolve modifies `factors.family_index` in place."""
    variable_count = len(problem.scores)
    factor_count, edge_count = len(factors.family_index), len(factors.literals)
    max_scope_size = problem.compute_max_scope_size()
    return PresolveWorkspace(
        factors._replace(literals=factors.literals.copy()),
        problem.get_callback_addresses(),
        stop=factors.start[1:].copy(),
        constant=np.zeros(factor_count),
        singleton_input_edge=np.full(factor_count, NO_INDEX, np.int32),
        edges=np.empty(edge_count, np.uint32),
        edge_factor=np.empty(edge_count, np.uint32),
        next_edge=np.empty(edge_count, np.int32),
        scores=problem.scores.copy(),
        fixed=problem.fixed.copy(),
        degree=np.zeros(variable_count, np.int32),
        first_edge=np.full(variable_count, NO_INDEX, np.int32),
        alias=np.empty(variable_count, np.int32),
        visit_counts=np.zeros(variable_count, np.int8),
        factor_queue=create_queue(factor_count),
        variable_queue=create_queue(variable_count),
        state=np.empty(max_scope_size, np.int8),
        unary_scores=np.empty(max_scope_size),
        choices=np.empty((2, max_scope_size)),
    )


@jit_inline
def initialize_workspace(workspace: PresolveWorkspace) -> None:
    """Link each variable's edges, fix variables that score `-inf`, and enqueue every factor."""
    for f in range(len(workspace.stop)):
        if workspace.factors.family_index[f] == REMOVED:
            continue
        push_item(workspace.factor_queue, f)
        for edge in range(workspace.factors.start[f], workspace.stop[f]):
            v = get_variable(workspace.factors.literals[edge])
            workspace.edges[edge], workspace.edge_factor[edge] = edge, f
            workspace.next_edge[edge] = workspace.first_edge[v]
            workspace.first_edge[v] = edge
            workspace.degree[v] += 1
    for v in range(len(workspace.scores)):
        if workspace.scores[v] == -np.inf and workspace.fixed[v] == FREE:
            workspace.fixed[v] = OFF


@jit_inline
def get_active_edge_slice(workspace: PresolveWorkspace, f: int) -> slice:
    """Return the slice of `workspace.edges` that holds the remaining edges of factor `f`."""
    return make_slice(workspace.factors.start[f], workspace.stop[f])


@jit_inline
def is_singleton(workspace: PresolveWorkspace, literal: int) -> bool:
    """Whether the variable of `literal` is free and has degree 1."""
    v = get_variable(literal)
    return workspace.fixed[v] == FREE and workspace.degree[v] == 1


@jit_inline
def find_free_variable(workspace: PresolveWorkspace, f: int) -> int:
    for edge in workspace.edges[get_active_edge_slice(workspace, f)]:
        if workspace.fixed[workspace.factors.literals[edge] >> 1] == FREE:
            return workspace.factors.literals[edge] >> 1
    return NO_INDEX


@jit_inline
def get_literal_score(workspace: PresolveWorkspace, literal: int) -> float:
    return apply_sign(workspace.scores[get_variable(literal)], literal)


@jit_inline
def enqueue_incident_factors(workspace: PresolveWorkspace, v: int) -> None:
    edge = workspace.first_edge[v]
    while edge != NO_INDEX:
        f = workspace.edge_factor[edge]
        if workspace.factors.family_index[f] != REMOVED:
            scope_size = workspace.stop[f] - workspace.factors.start[f]
            push_item(workspace.factor_queue, f, scope_size > _MAX_EAGER_SCOPE_SIZE)
        edge = workspace.next_edge[edge]


@jit_inline
def fix_literal(workspace: PresolveWorkspace, literal: int, value: int) -> None:
    """Fix the free `literal` to `value`, and enqueue its factors."""
    workspace.fixed[get_variable(literal)] = value ^ (literal & 1)
    enqueue_incident_factors(workspace, literal >> 1)


@jit_inline
def merge_literal(workspace: PresolveWorkspace, literal: int, replacement: int) -> None:
    """Replace the free `literal` by `replacement`, whose variable takes its score and edges."""
    v, target = literal >> 1, replacement ^ (literal & 1)
    target_variable = target >> 1
    workspace.fixed[v], workspace.alias[v] = MERGED, target
    workspace.scores[target_variable] += apply_sign(workspace.scores[v], target)
    workspace.degree[target_variable] += workspace.degree[v]
    edge = workspace.first_edge[v]
    while edge != NO_INDEX:
        next_edge = workspace.next_edge[edge]
        if workspace.factors.family_index[workspace.edge_factor[edge]] != REMOVED:
            workspace.factors.literals[edge] = target ^ (workspace.factors.literals[edge] & 1)
            workspace.next_edge[edge] = workspace.first_edge[target_variable]
            workspace.first_edge[target_variable] = edge
        edge = next_edge
    push_item(workspace.variable_queue, target_variable)


@jit_inline
def remove_factor(workspace: PresolveWorkspace, f: int) -> None:
    workspace.factors.family_index[f] = REMOVED
    for edge in workspace.edges[get_active_edge_slice(workspace, f)]:
        v = get_variable(workspace.factors.literals[edge])
        workspace.degree[v] -= 1
        if workspace.fixed[v] == FREE and workspace.degree[v] > 0:
            push_item(workspace.variable_queue, v)
