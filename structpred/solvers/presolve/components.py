"""The presolved problem, split into connected components, and its map to the original problem."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.factors.base import FREE, ON
from structpred.jit.decorators import jit_inline, jit_kernel, jit_kernel_without_allocation
from structpred.problem.flat import (
    FactorArrays,
    Problem,
    SubproblemOffsets,
    apply_polarity,
    get_literal_state,
    get_variable,
)
from structpred.solvers.admm.state import WarmStart
from structpred.solvers.presolve.rules import apply_presolve_rules, remove_implied_factors
from structpred.solvers.presolve.workspace import (
    MERGED,
    REMOVED,
    PresolveWorkspace,
    create_workspace,
    find_free_variable,
    get_active_edge_slice,
)

_FALSE_LITERAL = -2  # in `literal_map`, a variable that is fixed to 0; its negation is -1


class PresolvedProblem(NamedTuple):
    problem: Problem  # its subproblems are connected components, sorted by `component_origin`
    literal_map: Array  # for each original variable: its equivalent literal, negative if fixed
    component_origin: Array  # for each component: its original subproblem
    objective_offset: Array  # for each original subproblem: the constant term; -inf if infeasible
    edge_origin: Array  # for each edge: the original edge

    def postsolve_values(self, values: Array) -> Array:
        """Map `values` in [0, 1] of the presolved variables to the original variables."""
        return _postsolve_values(self.literal_map, values)

    def restrict_warm_start(self, warm_start: WarmStart) -> WarmStart:
        """Map a warm start of the original problem to the presolved problem."""
        is_kept = self.literal_map >= 0
        relaxed = np.full(len(self.problem.scores), 0.5)
        literals = self.literal_map[is_kept]
        relaxed[literals >> 1] = np.abs((literals & 1) - warm_start.relaxed[is_kept])
        return WarmStart(warm_start.duals[self.edge_origin], relaxed)


def presolve_problem(problem: Problem, optimize: bool = True) -> PresolvedProblem:
    """Presolve `problem` and split it into components. `optimize=False` keeps the feasible set."""
    workspace = create_workspace(problem, remove_implied_factors(problem))
    apply_presolve_rules(workspace, optimize)
    labels = np.empty(len(problem.scores), np.int32)
    active_factors = (workspace.factors.family_index != REMOVED).nonzero()[0]
    max_components = len(active_factors) + np.count_nonzero(workspace.fixed == FREE)
    sizes = np.zeros((max_components + 1, 3), np.int64)
    factor_component = np.empty(len(active_factors), np.int32)
    component_count = _assign_components(workspace, active_factors, labels, factor_component, sizes)
    offsets = sizes[: component_count + 1].cumsum(axis=0)
    variable_count, _, edge_count = offsets[-1].tolist()
    order = active_factors[factor_component.argsort(kind="stable")]
    factors = workspace.factors._replace(
        family_index=workspace.factors.family_index[order],
        start=compute_offsets(workspace.stop[order] - workspace.factors.start[order]),
        literals=np.empty(edge_count, np.int32),
        spans=workspace.factors.spans.take(order, axis=0),
    )
    subproblems = SubproblemOffsets(offsets[:, 0].copy(), offsets[:, 1].copy())
    fixed = np.full(variable_count, FREE, np.int8)
    reduced = Problem(np.zeros(variable_count), fixed, factors, subproblems, ())
    presolved = PresolvedProblem(
        reduced,
        literal_map=labels,
        component_origin=np.empty(component_count, np.int64),
        objective_offset=np.zeros(problem.subproblem_count),
        edge_origin=np.empty(edge_count, np.int32),
    )
    _renumber_problem(
        workspace, problem.subproblems, order, subproblems.variables.copy(), presolved
    )
    reduced = reduced._replace(families=problem.families, magnitude_limit=problem.magnitude_limit)
    return presolved._replace(problem=reduced)


@jit_inline
def _find_root(parent: Array, v: int) -> int:
    while parent[v] != v:
        parent[v] = parent[parent[v]]
        v = parent[v]
    return v


@jit_kernel_without_allocation
def _assign_components(
    workspace: PresolveWorkspace,
    active_factors: Array,
    labels: Array,
    factor_component: Array,
    sizes: Array,
) -> int:
    """Label the components by union-find, in order of first variable, and return their count.

    Row `c + 1` of `sizes` gets the variable, factor and edge counts of component `c`. A fixed
    literal that remains in a scope becomes a separate variable, so that it connects no factors.
    """
    for v in range(len(labels)):
        labels[v] = v
    for f in active_factors:
        first = find_free_variable(workspace, f)
        for i in range(workspace.factors.start[f], workspace.stop[f]):
            v = workspace.factors.literals[workspace.edges[i]] >> 1
            if workspace.fixed[v] == FREE:
                a, b = _find_root(labels, first), _find_root(labels, v)
                labels[max(a, b)] = min(a, b)
    count = 0
    for v in range(len(labels)):
        if workspace.fixed[v] == FREE:
            # A parent precedes its child, and so already holds its component index.
            is_root = labels[v] == v
            labels[v] = count if is_root else labels[labels[v]]
            count += is_root
            sizes[labels[v] + 1, 0] += 1
    for i, f in enumerate(active_factors):
        component = factor_component[i] = labels[find_free_variable(workspace, f)]
        sizes[component + 1, 1] += 1
        for j in range(workspace.factors.start[f], workspace.stop[f]):
            v = workspace.factors.literals[workspace.edges[j]] >> 1
            sizes[component + 1, 0] += workspace.fixed[v] != FREE
            sizes[component + 1, 2] += 1
    return count


@jit_inline
def _resolve_alias(workspace: PresolveWorkspace, v: int) -> int:
    """Return the unmerged literal that the merged variable `v` equals, with path compression."""
    root = 2 * v
    while workspace.fixed[root >> 1] == MERGED:
        root = workspace.alias[root >> 1] ^ (root & 1)
    literal = 2 * v
    while workspace.fixed[literal >> 1] == MERGED:
        next_literal = workspace.alias[literal >> 1] ^ (literal & 1)
        workspace.alias[literal >> 1] = root ^ (literal & 1)
        literal = next_literal
    return root


@jit_inline
def _map_variables(
    workspace: PresolveWorkspace,
    subproblems: SubproblemOffsets,
    cursor: Array,
    presolved: PresolvedProblem,
) -> None:
    """Turn `presolved.literal_map` from component indices into literals, and sum the offsets."""
    for subproblem in range(len(presolved.objective_offset)):
        variables = range(subproblems.variables[subproblem], subproblems.variables[subproblem + 1])
        offset = 0.0
        for v in variables:
            value = workspace.fixed[v]
            if value == ON or (value == MERGED and workspace.alias[v] & 1):
                offset += workspace.scores[v]
            if workspace.fixed[v] == FREE:
                component = presolved.literal_map[v]
                presolved.component_origin[component] = subproblem
                presolved.literal_map[v] = 2 * cursor[component]
                presolved.problem.scores[cursor[component]] = workspace.scores[v]
                cursor[component] += 1
            else:
                presolved.literal_map[v] = _FALSE_LITERAL ^ (workspace.fixed[v] == ON)
        for f in range(subproblems.factors[subproblem], subproblems.factors[subproblem + 1]):
            offset += workspace.constant[f]
        presolved.objective_offset[subproblem] = offset
        for v in variables:
            if workspace.fixed[v] == MERGED:
                root = _resolve_alias(workspace, v)
                presolved.literal_map[v] = presolved.literal_map[root >> 1] ^ (root & 1)


@jit_inline
def _map_edges(
    workspace: PresolveWorkspace, order: Array, cursor: Array, presolved: PresolvedProblem
) -> None:
    factors: FactorArrays = presolved.problem.factors
    first_factor = presolved.problem.subproblems.factors
    for component in range(len(presolved.component_origin)):
        for new_factor in range(first_factor[component], first_factor[component + 1]):
            first_edge, f = factors.start[new_factor], order[new_factor]
            for i, edge in enumerate(workspace.edges[get_active_edge_slice(workspace, f)]):
                literal = workspace.factors.literals[edge]
                v = get_variable(literal)
                presolved.edge_origin[first_edge + i] = edge
                factors.literals[first_edge + i] = presolved.literal_map[v] ^ (literal & 1)
                if workspace.fixed[v] != FREE:
                    factors.literals[first_edge + i] = 2 * cursor[component]
                    state = get_literal_state(workspace.fixed, literal)
                    presolved.problem.fixed[cursor[component]] = state
                    cursor[component] += 1


@jit_kernel_without_allocation
def _renumber_problem(
    workspace: PresolveWorkspace,
    subproblems: SubproblemOffsets,
    order: Array,
    cursor: Array,
    presolved: PresolvedProblem,
) -> None:
    _map_variables(workspace, subproblems, cursor, presolved)
    _map_edges(workspace, order, cursor, presolved)


@jit_kernel
def _postsolve_values(literal_map: Array, values: Array) -> Array:
    original_values = np.empty(len(literal_map))
    for v, literal in enumerate(literal_map):
        value = values[get_variable(literal)] if literal >= 0 else 0.0
        original_values[v] = apply_polarity(value, literal)
    return original_values
