"""Kernels of tabulation: how each factor's cells are computed, and their values."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import ON
from structpred.jit.atomics import load_acquire
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.problem.domains import NO_VARIABLE, CategoricalDomains, is_exactly_one_implied
from structpred.problem.flat import (
    EXACTLY_ONE,
    PAIR,
    FactorArrays,
    get_edge_slice,
    get_literal_state,
    get_variable,
    maximize_factor,
)

# A factor's values are its table, or are gathered into one; or it scores a single cell; or its
# oracle runs on every cell; or it needs no table.
SHARED, GATHERED, SINGLE_CELL, ENUMERATED, OMITTED = range(5)

_NOT_DENSE = -1


class StateEncoding(NamedTuple):
    """How literals depend on categorical states, with scratch that is zero between factors."""

    domains: CategoricalDomains
    fixed: Array
    state_offsets: Array
    is_table: Array  # for each family
    is_binary_table: Array
    index_terms: Array  # for each state: what it adds to the index into a factor's values
    states: Array  # for each categorical variable


class TablePlan(NamedTuple):
    """For each factor: its method, its cell count and its scope, which is sorted unless shared."""

    methods: Array
    cell_counts: Array  # floats, since a global factor's count can overflow
    arities: Array
    scope_starts: Array
    variables: Array


@jit_kernel_without_allocation
def plan_tables(factors: FactorArrays, encoding: StateEncoding, plan: TablePlan) -> None:
    start = 0
    for f, family_index in enumerate(factors.family_index):
        literals = factors.literals[get_edge_slice(factors, f)]
        arity = _collect_whole_domains(factors, f, encoding, plan.variables[start:])
        if arity > 1:  # the usual table, for which one pass over the literals suffices
            plan.methods[f], plan.cell_counts[f] = SHARED, factors.spans[f, 2] - factors.spans[f, 1]
            plan.arities[f], plan.scope_starts[f] = arity, start
            start += arity
            continue
        arity = _collect_scope(literals, encoding, plan.variables[start:])
        scope, cell_count = plan.variables[start : start + arity], 1.0
        for variable in scope:
            cell_count *= encoding.domains.state_counts[variable]
        method, base = ENUMERATED, compute_index_terms(factors, f, encoding)
        if family_index == EXACTLY_ONE:
            is_implied = is_exactly_one_implied(literals, encoding.fixed, encoding.domains)
            method = OMITTED if is_implied else method
        elif family_index == PAIR and arity == 2:
            is_single = _is_one_state(literals[0], encoding) & _is_one_state(literals[1], encoding)
            method = SINGLE_CELL if is_single else method
        elif base != _NOT_DENSE:
            is_row_major = clear_index_terms(scope, encoding)
            method = SHARED if is_row_major and base == 0 and arity > 1 else GATHERED
        if method != SHARED and arity == 2 and scope[0] > scope[1]:
            scope[0], scope[1] = scope[1], scope[0]
        plan.methods[f], plan.cell_counts[f] = method, cell_count
        plan.arities[f], plan.scope_starts[f] = arity, start
        start += arity


@jit_kernel_without_allocation
def add_factor_scores(
    factors: FactorArrays,
    callbacks: Array,
    encoding: StateEncoding,
    plan: TablePlan,
    starts: Array,
    scratch: tuple[Array, Array, Array],
    cells: Array,
    stop_flag: Array,
) -> None:
    """Add the scores of each factor `f` to the table at `cells[starts[f]]`."""
    for f, method in enumerate(plan.methods):
        if method == SHARED or method == OMITTED:  # noqa: SIM109
            continue
        literals = factors.literals[get_edge_slice(factors, f)]
        scope = plan.variables[plan.scope_starts[f] : plan.scope_starts[f] + plan.arities[f]]
        table = cells[starts[f] : starts[f] + int(plan.cell_counts[f])]
        values = factors.values[factors.spans[f, 1] :]
        if method == SINGLE_CELL:
            table[locate_pair_cell(literals, scope, encoding.domains)] += values[0]
        elif method == GATHERED:
            base = compute_index_terms(factors, f, encoding)
            for cell in range(len(table)):
                index = base
                for v in scope:
                    index += encoding.index_terms[encoding.state_offsets[v] + encoding.states[v]]
                table[cell] += values[index]
                advance_states(scope, encoding)
            clear_index_terms(scope, encoding)
        else:
            size = len(literals)
            state, unary_scores, choice = scratch[0][:size], scratch[1][:size], scratch[2][:size]
            for cell in range(len(table)):
                if load_acquire(stop_flag, 0):
                    return
                for i, literal in enumerate(literals):
                    state[i] = evaluate_literal(literal, encoding)
                table[cell] += maximize_factor(factors, callbacks, f, state, unary_scores, choice)
                advance_states(scope, encoding)


@jit_inline
def _collect_scope(literals: Array, encoding: StateEncoding, scope: Array) -> int:
    """Write the distinct categorical variables of `literals` to `scope`, and return their count."""
    is_seen, arity = encoding.states, 0
    for literal in literals:
        variable = encoding.domains.categorical_index[get_variable(literal)]
        if variable != NO_VARIABLE and not is_seen[variable]:
            scope[arity], is_seen[variable] = variable, 1
            arity += 1
    for variable in scope[:arity]:
        is_seen[variable] = 0
    return arity


@jit_inline
def _collect_whole_domains(
    factors: FactorArrays, f: int, encoding: StateEncoding, scope: Array
) -> int:
    """Like `_collect_scope`, for a dense table over all states of distinct variables; else 0."""
    if not encoding.is_table[factors.family_index[f]]:
        return 0
    layout, domains = factors.layout[factors.spans[f, 0] :], encoding.domains
    edge, cell_count = factors.start[f], 1.0
    for member, size in enumerate(layout[1 : 1 + layout[0]]):
        variable = domains.categorical_index[get_variable(factors.literals[edge])]
        is_whole = variable != NO_VARIABLE and domains.state_counts[variable] == size
        for other in scope[:member]:
            is_whole &= other != variable
        for state, literal in enumerate(factors.literals[edge : edge + size]):
            v = get_variable(literal)
            is_whole &= (domains.categorical_index[v] == variable) & (domains.state[v] == state)
            is_whole &= domains.is_negated[v] == literal & 1
        if not is_whole:
            return 0
        scope[member], edge, cell_count = variable, edge + size, cell_count * size
    return layout[0] if cell_count == factors.spans[f, 2] - factors.spans[f, 1] else 0


@jit_inline
def _is_one_state(literal: int, encoding: StateEncoding) -> bool:
    """Whether the free `literal` is on in one state, rather than in all the others."""
    return encoding.domains.is_negated[get_variable(literal)] == literal & 1


@jit_inline
def evaluate_literal(literal: int, encoding: StateEncoding) -> bool:
    v = get_variable(literal)
    variable = encoding.domains.categorical_index[v]
    if variable == NO_VARIABLE:
        return get_literal_state(encoding.fixed, literal) == ON
    is_in_state = encoding.states[variable] == encoding.domains.state[v]
    return is_in_state == _is_one_state(literal, encoding)


@jit_inline
def locate_pair_cell(literals: Array, scope: Array, domains: CategoricalDomains) -> int:
    a, b = get_variable(literals[0]), get_variable(literals[1])
    row, column = (a, b) if domains.categorical_index[a] == scope[0] else (b, a)
    return domains.state[row] * domains.state_counts[scope[1]] + domains.state[column]


@jit_inline
def advance_states(scope: Array, encoding: StateEncoding) -> None:
    """Go to the next cell in row-major order, or from the last cell to the first."""
    for variable in scope[::-1]:
        encoding.states[variable] += 1
        if encoding.states[variable] < encoding.domains.state_counts[variable]:
            break
        encoding.states[variable] = 0


@jit_inline
def compute_index_terms(factors: FactorArrays, f: int, encoding: StateEncoding) -> int:
    """Write a dense table's value index as a sum over states, and return its constant term."""
    literals = factors.literals[get_edge_slice(factors, f)]
    if encoding.is_binary_table[factors.family_index[f]]:
        return _add_index_term(literals[0], 2, encoding) + _add_index_term(literals[1], 1, encoding)
    if not encoding.is_table[factors.family_index[f]]:
        return _NOT_DENSE
    layout = factors.layout[factors.spans[f, 0] :]
    sizes, edge, cell_count = layout[1 : 1 + layout[0]], 0, 1.0
    for size in sizes:
        member = literals[edge : edge + size]
        if not is_exactly_one_implied(member, encoding.fixed, encoding.domains):
            return _NOT_DENSE
        edge, cell_count = edge + size, cell_count * size
    if cell_count != factors.spans[f, 2] - factors.spans[f, 1]:
        return _NOT_DENSE
    base, edge, stride = 0, 0, int(cell_count)
    for size in sizes:
        stride //= size
        for position in range(size):
            base += _add_index_term(literals[edge + position], position * stride, encoding)
        edge += size
    return base


@jit_inline
def _add_index_term(literal: int, weight: int, encoding: StateEncoding) -> int:
    """Add `weight` times `literal` to the index terms, and return the constant part."""
    v = get_variable(literal)
    variable = encoding.domains.categorical_index[v]
    if variable == NO_VARIABLE:
        return weight * (get_literal_state(encoding.fixed, literal) == ON)
    state = encoding.state_offsets[variable] + encoding.domains.state[v]
    is_one_state = _is_one_state(literal, encoding)
    encoding.index_terms[state] += weight if is_one_state else -weight
    return 0 if is_one_state else weight


@jit_inline
def clear_index_terms(scope: Array, encoding: StateEncoding) -> bool:
    """Reset the index terms of `scope`, and return whether they were those of row-major order."""
    is_row_major, stride = True, np.int64(1)
    for variable in scope[::-1]:
        start, stop = encoding.state_offsets[variable], encoding.state_offsets[variable + 1]
        for state in range(start, stop):
            is_row_major &= encoding.index_terms[state] == (state - start) * stride
            encoding.index_terms[state] = 0
        stride *= stop - start
    return is_row_major
