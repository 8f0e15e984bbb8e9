"""Conversion of a flat problem to dense tables over categorical variables."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets, concatenate_ranges
from structpred.factors.base import ON
from structpred.factors.pair import BINARY_TABLE
from structpred.factors.table import TABLE
from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.problem import table_cells
from structpred.problem.categorical import CategoricalModel
from structpred.problem.domains import (
    NO_VARIABLE,
    CategoricalDomains,
    find_domains,
    fix_forbidden_variables,
)
from structpred.problem.flat import Problem
from structpred.problem.limits import UNLIMITED, Limits
from structpred.problem.table_cells import ENUMERATED, OMITTED, SHARED, SINGLE_CELL, TablePlan

# The cells that tabulation may add to the scores that the factors already store
_MAX_FACTOR_CELLS = 1 << 12
_MIN_TOTAL_CELLS, _TOTAL_CELLS_PER_EDGE = 1 << 22, 16


class Tabulation(NamedTuple):
    """With its global factors, `model` has the feasible assignments and scores of the problem."""

    model: CategoricalModel
    domains: CategoricalDomains
    global_factors: Array  # the indices of the factors that are too large to tabulate


class TableLayout(NamedTuple):
    """Where each factor's scores went, among the unary scores, the constant and the new tables."""

    encoding: table_cells.StateEncoding
    plan: TablePlan
    cell_starts: Array  # for each factor
    cell_count: int


def tabulate_problem(
    problem: Problem,
    limits: Limits = UNLIMITED,
    domains: CategoricalDomains | None = None,
    get_cell_limit: Callable[[Array], Array] | None = None,
) -> Tabulation:
    """Tabulate `problem` over `domains`, or over those that `find_domains` infers.

    `get_cell_limit` maps arities to the most cells of one factor, instead of the default limits.
    Raises `TimeLimitError` if `limits` expire.
    """
    return tabulate_with_layout(problem, limits, domains, get_cell_limit)[0]


def tabulate_with_layout(
    problem: Problem,
    limits: Limits = UNLIMITED,
    domains: CategoricalDomains | None = None,
    get_cell_limit: Callable[[Array], Array] | None = None,
) -> tuple[Tabulation, TableLayout]:
    """Like `tabulate_problem`, with what `table_gradient.py` needs to map marginals back."""
    domains = find_domains(problem) if domains is None else domains
    encoding = _build_encoding(problem, domains)
    plan = _plan_tables(problem, encoding)
    owners = _merge_pairwise_tables(plan, len(domains.state_counts))
    is_global = (
        _select_global_factors(problem, plan, owners)
        if get_cell_limit is None
        else (plan.cell_counts > get_cell_limit(plan.arities)) & (plan.methods != OMITTED)
    )
    plan.methods[is_global] = OMITTED
    is_owner = np.zeros(len(owners), bool)
    is_owner[owners[plan.methods != OMITTED]] = True
    tables = np.flatnonzero(is_owner & (plan.arities > 1))
    is_shared = plan.methods[tables] == SHARED

    # One array accumulates the unary scores, the constant and the tables that are not shared.
    state_count, sizes = encoding.state_offsets[-1], plan.cell_counts[tables] * ~is_shared
    offsets = state_count + 1 + compute_offsets(sizes.astype(np.int64))
    cells, starts = np.zeros(offsets[-1]), np.full(len(owners), state_count)
    starts[tables] = offsets[:-1]
    is_unary = plan.arities == 1
    starts[is_unary] = encoding.state_offsets[plan.variables[plan.scope_starts[is_unary]]]
    _add_variable_scores(problem.scores, problem.fixed, encoding, cells)
    layout = TableLayout(encoding, plan, starts[owners], len(cells))
    with limits.start_watchdog() as stop_flag:
        size = problem.compute_max_scope_size()
        scratch = np.empty(size, np.int8), np.zeros(size), np.empty(size)
        arguments = problem.factors, problem.get_callback_addresses(), encoding, plan
        table_cells.add_factor_scores(*arguments, layout.cell_starts, scratch, cells, stop_flag)
    limits.check_deadline()

    values, shared_starts = problem.factors.values, problem.factors.spans[tables, 1]
    if is_shared.all():
        table_starts, table_scores = shared_starts, values
    else:
        table_starts = np.where(is_shared, len(cells) + shared_starts, offsets[:-1])
        table_scores = np.concatenate([cells, values]) if is_shared.any() else cells
    model = CategoricalModel(
        encoding.state_offsets,
        cells[:state_count].copy(),
        compute_offsets(plan.arities[tables]),
        plan.variables[concatenate_ranges(plan.scope_starts[tables], plan.arities[tables])],
        table_starts,
        table_scores,
        float(cells[state_count]),
    )
    return Tabulation(model, domains, np.flatnonzero(is_global)), layout


def _build_encoding(problem: Problem, domains: CategoricalDomains) -> table_cells.StateEncoding:
    state_offsets = compute_offsets(domains.state_counts)
    return table_cells.StateEncoding(
        domains,
        fix_forbidden_variables(problem),
        state_offsets,
        np.array([family is TABLE for family in problem.families]),
        np.array([family is BINARY_TABLE for family in problem.families]),
        np.zeros(state_offsets[-1], np.int64),
        np.zeros(len(domains.state_counts), np.int64),
    )


def _plan_tables(problem: Problem, encoding: table_cells.StateEncoding) -> TablePlan:
    count = len(problem.factors.family_index)
    plan = TablePlan(
        np.empty(count, np.int8),
        np.empty(count),
        np.empty(count, np.int64),
        np.empty(count, np.int64),
        np.empty(len(problem.factors.literals), np.int64),
    )
    table_cells.plan_tables(problem.factors, encoding, plan)
    return plan


def _merge_pairwise_tables(plan: TablePlan, variable_count: int) -> Array:
    """Return, for each factor, the first factor whose table it shares.

    A `Pair` or a clause on two states would otherwise take a whole table of its own.
    """
    owners = np.arange(len(plan.methods))
    is_sparse = (plan.methods == SINGLE_CELL) | (plan.methods == ENUMERATED)
    factors = np.flatnonzero(is_sparse & (plan.arities == 2) & (plan.cell_counts > 4))
    if len(factors):
        starts = plan.scope_starts[factors]
        keys = plan.variables[starts] * variable_count + plan.variables[starts + 1]
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        owners[factors] = factors[first_indices[inverse]]
    return owners


def _select_global_factors(problem: Problem, plan: TablePlan, owners: Array) -> Array:
    """Mask the factors that would add too many cells, alone or together."""
    _, low, high, repeats = problem.factors.spans.T
    sharing_counts = np.where(plan.methods == SINGLE_CELL, np.bincount(owners)[owners], 1)
    extra_cells = (plan.cell_counts / sharing_counts - (high - low) * repeats).clip(0)
    extra_cells[plan.methods == OMITTED] = 0
    total_limit = _MIN_TOTAL_CELLS + _TOTAL_CELLS_PER_EDGE * len(problem.factors.literals)
    factor_limit = _MAX_FACTOR_CELLS
    while extra_cells[extra_cells <= factor_limit].sum() > total_limit:
        factor_limit //= 2
    return extra_cells > factor_limit


@jit_kernel_without_allocation
def _add_variable_scores(
    scores: Array, fixed: Array, encoding: table_cells.StateEncoding, cells: Array
) -> None:
    """Write the unary scores and the constant to the start of `cells`."""
    domains, constant = encoding.domains, 0.0
    for v, variable in enumerate(domains.categorical_index):
        is_negated = variable != NO_VARIABLE and domains.is_negated[v]
        constant += scores[v] if is_negated or fixed[v] == ON else 0.0
        if variable != NO_VARIABLE:
            state = encoding.state_offsets[variable] + domains.state[v]
            cells[state] = -scores[v] if is_negated else scores[v]
    cells[encoding.state_offsets[-1]] = constant
