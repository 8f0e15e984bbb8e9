"""Presolve rules, which preserve the optimum and do not loosen the relaxation.

Every rule fixes a variable or merges it into another literal, so postsolve is a single look-up.
Repeated leaf elimination solves acyclic subgraphs exactly.
"""

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, OFF, ON, PROPAGATE, call_propagate
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.jit.queue import has_undeferred_items, is_empty, pop_item, push_item
from structpred.problem.flat import (
    AT_LEAST_ONE,
    AT_MOST_ONE,
    EXACTLY_ONE,
    OR_OUT,
    PAIR,
    FactorArrays,
    Problem,
    apply_sign,
    get_literal_state,
    get_variable,
    make_factor_view,
    maximize_factor,
)
from structpred.solvers.presolve.dominance import (
    apply_dual_fixing,
    fix_dominated_literals,
    update_singleton_input,
)
from structpred.solvers.presolve.workspace import (
    NO_INDEX,
    REMOVED,
    PresolveWorkspace,
    enqueue_incident_factors,
    find_free_variable,
    fix_literal,
    get_active_edge_slice,
    get_literal_score,
    initialize_workspace,
    merge_literal,
    remove_factor,
)

_MAX_VISITS = 8  # per variable of degree above 1; more could take quadratic time
_MULTIPLE_SHARED = -2


@jit_kernel_without_allocation
def apply_presolve_rules(workspace: PresolveWorkspace, optimize: bool) -> None:
    """Apply the rules until none applies. Without `optimize`, keep every feasible point."""
    initialize_workspace(workspace)
    has_swept = False
    while True:
        if optimize and not has_undeferred_items(workspace.factor_queue):
            for v in range(0 if has_swept else len(workspace.fixed)):
                if workspace.fixed[v] == FREE and workspace.degree[v] > 0:
                    push_item(workspace.variable_queue, v)
            has_swept = True
            while not is_empty(workspace.variable_queue):
                _process_variable(workspace, pop_item(workspace.variable_queue))
        if is_empty(workspace.factor_queue):
            break
        f = pop_item(workspace.factor_queue)
        is_ready = workspace.factors.family_index[f] != REMOVED and _propagate_factor(workspace, f)
        if is_ready and (optimize or find_free_variable(workspace, f) == NO_INDEX):
            _simplify_factor(workspace, f)
    for v in range(len(workspace.fixed)):
        if optimize and workspace.fixed[v] == FREE and workspace.degree[v] == 0:
            workspace.fixed[v] = workspace.scores[v] > 0


def remove_implied_factors(problem: Problem) -> FactorArrays:
    """Mark as `REMOVED`, in a copy, each exactly-one factor that a one-hot factor implies."""
    factors, is_one_hot = problem.factors, problem.get_family_mask("is_one_hot")
    factors = factors._replace(family_index=factors.family_index.copy())
    if any(family.is_one_hot for family in problem.families):
        _mark_implied_factors(factors, is_one_hot, np.full(len(problem.scores), NO_INDEX, np.int32))
    return factors


@jit_kernel_without_allocation
def _mark_implied_factors(factors: FactorArrays, is_one_hot: Array, candidate: Array) -> None:
    """`candidate` is scratch: for each variable, an exactly-one whose highest variable it is."""
    start = factors.start
    for f, family_index in enumerate(factors.family_index):
        if family_index == EXACTLY_ONE and factors.start[f + 1] - factors.start[f] > 2:
            v = _find_max_variable(factors.literals, factors.start[f], factors.start[f + 1])
            candidate[v] = f
    for f, family_index in enumerate(factors.family_index):
        if family_index == REMOVED or not is_one_hot[family_index]:
            continue
        first, layout = factors.start[f], factors.layout[factors.spans[f, 0] :]
        for state_count in layout[1 : 1 + layout[0]]:
            other = candidate[_find_max_variable(factors.literals, first, first + state_count)]
            is_equal = other != NO_INDEX and start[other + 1] - start[other] == state_count
            for i in range(state_count if is_equal else 0):
                is_equal &= factors.literals[start[other] + i] == factors.literals[first + i]
            if is_equal:
                factors.family_index[other] = REMOVED
            first += state_count


@jit_inline
def _find_max_variable(literals: Array, start: int, stop: int) -> int:
    max_variable = 0
    for literal in literals[start:stop]:
        max_variable = max(max_variable, literal >> 1)
    return max_variable


@jit_inline
def _process_variable(workspace: PresolveWorkspace, v: int) -> None:
    """Retry dual fixing on variable `v`, whose score or incident factors changed."""
    if (
        workspace.fixed[v] == FREE
        and workspace.degree[v] > 0
        and (workspace.visit_counts[v] < _MAX_VISITS or workspace.degree[v] == 1)
    ):
        workspace.visit_counts[v] = min(workspace.visit_counts[v] + 1, _MAX_VISITS)
        apply_dual_fixing(workspace, v)
        enqueue_incident_factors(workspace, v)


@jit_inline
def _mark_infeasible(workspace: PresolveWorkspace, f: int) -> None:
    workspace.constant[f] = -np.inf
    remove_factor(workspace, f)


@jit_inline
def _propagate_factor(workspace: PresolveWorkspace, f: int) -> bool:
    """Propagate factor `f` and drop its fixed literals. Return whether other rules may apply."""
    edges = workspace.edges[get_active_edge_slice(workspace, f)]
    state = workspace.state[: len(edges)]
    factors = workspace.factors
    if factors.family_index[f] == PAIR and factors.values[factors.spans[f, 1]] == -np.inf:
        factors.family_index[f] = AT_MOST_ONE
    free_count = 0
    for i, edge in enumerate(edges):
        state[i] = get_literal_state(workspace.fixed, workspace.factors.literals[edge])
        free_count += state[i] == FREE
    family_index = workspace.factors.family_index[f]
    if family_index <= OR_OUT and free_count == len(edges) > 1:
        return True
    propagate = workspace.callbacks[family_index, PROPAGATE]
    if propagate and not call_propagate(propagate, (make_factor_view(factors, f, state),)):
        _mark_infeasible(workspace, f)
        return False
    has_changed = False
    for i, edge in enumerate(edges):
        literal = workspace.factors.literals[edge]
        if state[i] != FREE and workspace.fixed[get_variable(literal)] == FREE:
            fix_literal(workspace, literal, state[i])
            has_changed = True
    # A change re-enqueues the factor. That visit also detects conflicts of repeated variables.
    return not has_changed and (family_index > OR_OUT or _remove_fixed_literals(workspace, f))


@jit_inline
def _remove_fixed_literals(workspace: PresolveWorkspace, f: int) -> bool:
    """Drop the fixed literals of a propagated logic factor. Return whether the factor remains."""
    first, stop = workspace.factors.start[f], workspace.stop[f]
    if workspace.factors.family_index[f] == OR_OUT and workspace.state[stop - first - 1] == ON:
        workspace.factors.family_index[f] = AT_LEAST_ONE
        stop -= 1
    write_index, is_satisfied = first, False
    for i in range(first, stop):
        is_satisfied |= workspace.state[i - first] == ON
        if workspace.state[i - first] == FREE:
            workspace.edges[write_index] = workspace.edges[i]
            write_index += 1
    workspace.stop[f] = write_index
    if is_satisfied or write_index - first <= 1:
        remove_factor(workspace, f)
    return workspace.factors.family_index[f] != REMOVED


@jit_inline
def _simplify_factor(workspace: PresolveWorkspace, f: int) -> None:
    family_index = workspace.factors.family_index[f]
    size = workspace.stop[f] - workspace.factors.start[f]
    shared_index = _find_only_shared_literal(workspace, f)
    is_equality = size == 2 and (family_index == EXACTLY_ONE or family_index == OR_OUT)  # noqa: SIM109
    if shared_index != NO_INDEX and is_equality:
        _merge_equivalent_literals(workspace, f)
    elif shared_index != _MULTIPLE_SHARED:
        _eliminate_leaf_factor(workspace, f, shared_index)
    elif family_index <= AT_MOST_ONE:
        fix_dominated_literals(workspace, f)
    elif family_index <= OR_OUT:
        update_singleton_input(workspace, f)


@jit_inline
def _find_only_shared_literal(workspace: PresolveWorkspace, f: int) -> int:
    """Return the scope index of the only free literal of degree above 1 in factor `f`.

    Returns `NO_INDEX` if there is none, and `_MULTIPLE_SHARED` if there are several.
    """
    shared_index = NO_INDEX
    for i, edge in enumerate(workspace.edges[get_active_edge_slice(workspace, f)]):
        v = get_variable(workspace.factors.literals[edge])
        if workspace.fixed[v] == FREE and workspace.degree[v] > 1:
            if shared_index != NO_INDEX:
                return _MULTIPLE_SHARED
            shared_index = i
    return shared_index


@jit_inline
def _merge_equivalent_literals(workspace: PresolveWorkspace, f: int) -> None:
    """Replace a factor that makes two literals equal by merging them."""
    first = workspace.factors.start[f]
    a = workspace.factors.literals[workspace.edges[first]]
    is_negated = workspace.factors.family_index[f] == EXACTLY_ONE
    b = workspace.factors.literals[workspace.edges[first + 1]] ^ is_negated
    remove_factor(workspace, f)
    if a == b ^ 1:
        workspace.constant[f] = -np.inf
    elif a != b:
        lower_degree = a if workspace.degree[a >> 1] <= workspace.degree[b >> 1] else b
        merge_literal(workspace, lower_degree, a + b - lower_degree)


@jit_inline
def _eliminate_leaf_factor(workspace: PresolveWorkspace, f: int, shared_index: int) -> None:
    """Maximise out factor `f` for both values of its only shared literal, if it has one."""
    edges = workspace.edges[get_active_edge_slice(workspace, f)]
    size = len(edges)
    state, unary_scores = workspace.state[:size], workspace.unary_scores[:size]
    for i, edge in enumerate(edges):
        literal = workspace.factors.literals[edge]
        state[i] = get_literal_state(workspace.fixed, literal)
        is_eliminated = state[i] == FREE and i != shared_index
        unary_scores[i] = get_literal_score(workspace, literal) if is_eliminated else 0.0
    off_score = on_score = 0.0
    for value in range(1 if shared_index == NO_INDEX else 2):
        if shared_index != NO_INDEX:
            state[shared_index] = value
        choice = workspace.choices[value, :size]
        on_score = maximize_factor(
            workspace.factors, workspace.callbacks, f, state, unary_scores, choice
        )
        off_score = on_score if value == OFF else off_score
        for marginal in choice:
            if on_score > -np.inf and 0.0 < marginal < 1.0:
                return  # the family solved only a relaxation
    pivot = (
        NO_INDEX if shared_index == NO_INDEX else workspace.factors.literals[edges[shared_index]]
    )
    if max(off_score, on_score) == -np.inf:
        _mark_infeasible(workspace, f)
    elif min(off_score, on_score) == -np.inf:
        fix_literal(workspace, pivot, off_score == -np.inf)
    else:
        _substitute_singletons(workspace, f, pivot)
        workspace.constant[f] = on_score if pivot & 1 else off_score
        if pivot != NO_INDEX:
            workspace.scores[pivot >> 1] += apply_sign(on_score - off_score, pivot)


@jit_inline
def _substitute_singletons(workspace: PresolveWorkspace, f: int, pivot: int) -> None:
    """Remove factor `f`, and fix or merge its singletons by its argmax for each `pivot` value."""
    remove_factor(workspace, f)
    for i, edge in enumerate(workspace.edges[get_active_edge_slice(workspace, f)]):
        literal = workspace.factors.literals[edge]
        if workspace.fixed[get_variable(literal)] == FREE and literal != pivot:
            off_value = int(workspace.choices[OFF, i])
            if pivot == NO_INDEX or off_value == workspace.choices[ON, i]:
                workspace.fixed[get_variable(literal)] = off_value ^ (literal & 1)
            else:
                merge_literal(workspace, literal, pivot ^ off_value)
