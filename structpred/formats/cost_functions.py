"""Conversion of the cost functions of a WCSP or CFN file to a factor graph."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import MAX_SCORE, Array, compute_offsets, concatenate_ranges
from structpred.factors.table import Table, get_cell_limit
from structpred.files import InputError
from structpred.formats.clauses import add_clauses, add_constant
from structpred.formats.file_graph import FileGraph
from structpred.formats.lexer import Tokens
from structpred.formats.tables import (
    MAX_IMPLICIT_CELLS,
    MAX_STATES,
    build_file_graph,
    check_state_counts,
    count_cells,
)
from structpred.formats.token_reader import MAX_SCOPE_SIZE
from structpred.problem.table_graph import TableBatch

DENSE = -1  # in `default_tokens`: the entries are the costs of all cells, in row-major order
# A function of over two variables stays sparse if its cells exceed both of these.
_MAX_SMALL_CELLS, _MAX_CELLS_PER_TUPLE = 256, 16


class CostFunctions(NamedTuple):
    """The tokens of each function. Functions that share a table have the same entry tokens."""

    first_tokens: Array  # for the line numbers of errors
    arities: Array
    default_tokens: Array  # of the cost of the tuples that are not listed
    entry_starts: Array  # an entry of a sparse function is a state for each variable, and a cost
    entry_counts: Array


class _Entries(NamedTuple):
    functions: Array
    costs: Array
    states: Array  # the concatenated tuples of the sparse functions
    cells: Array  # each entry's index in its table, for the functions that become dense tables


def make_unsupported_error(tokens: Tokens, index: int) -> InputError:
    """Create the error for a global or arithmetic cost function, whose type is token `index`."""
    cause = f"the cost function {tokens.get_text(index)[:40]!r} is not supported; only tables are"
    return tokens.make_error(cause, index)


def read_domain_sizes(tokens: Tokens, indices: Array) -> Array:
    """Return the state counts. A negative size is that of an interval variable."""
    sizes = np.abs(tokens.read_integers(indices, "a domain size", -MAX_STATES, MAX_STATES))
    tokens.raise_if_invalid(sizes == 0, indices, "expected a domain with at least one state")
    check_state_counts(sizes, lambda cause: tokens.make_error(cause, indices[0]))
    return sizes


def build_cost_graph(
    tokens: Tokens,
    state_counts: Array,
    functions: CostFunctions,
    scope_variables: Array,
    upper_bound: float,
    sign: float = 1.0,
) -> FileGraph:
    """Build the graph that minimises `sign` × the costs, where `upper_bound` is too high a sum."""
    arities, is_sparse = functions.arities, functions.default_tokens != DENSE
    cell_counts = count_cells(state_counts, arities, scope_variables)
    is_table = _select_tables(tokens, functions, cell_counts)
    entries = _read_entries(tokens, state_counts, functions, scope_variables, is_table, sign)
    defaults = np.full(len(arities), np.inf)
    defaults[is_sparse] = _read_costs(tokens, functions.default_tokens[is_sparse], sign)

    # A cost is forbidden if it reaches the bound even with the lowest cost of all other functions.
    minima = defaults.copy()
    np.minimum.at(minima, entries.functions, entries.costs)
    minima[minima == np.inf] = 0.0
    limits = upper_bound - (minima.sum() - minima)
    defaults[defaults >= limits] = np.inf
    entries.costs[entries.costs >= limits[entries.functions]] = np.inf

    sizes = np.where(is_table, cell_counts, 0).astype(np.int64)
    scores, is_cell = (0.0 - defaults).repeat(sizes), is_table[entries.functions]
    cells = compute_offsets(sizes)[entries.functions] + entries.cells
    scores[cells[is_cell]] = 0.0 - entries.costs[is_cell]
    tables = TableBatch(arities, scope_variables, sizes, scores)
    graph = build_file_graph(state_counts, tables.select_tables(is_table))
    graph.is_minimization = sign > 0
    is_listed = np.zeros(len(scores), bool)
    is_listed[cells[is_cell]] = True
    has_default = np.diff(compute_offsets(is_listed)[compute_offsets(sizes)]) < cell_counts
    if _sum_highest_costs(np.where(has_default, defaults, np.inf), entries) >= upper_bound:
        graph.score_cutoff = -upper_bound
    if not is_table.all():
        _add_sparse_functions(graph, functions, scope_variables, entries, defaults, ~is_table)
    return graph


def _sum_highest_costs(defaults: Array, entries: _Entries) -> float:
    """Bound the total cost of the assignments that no single function forbids."""
    maxima, is_allowed = np.where(defaults < np.inf, defaults, -np.inf), entries.costs < np.inf
    np.maximum.at(maxima, entries.functions[is_allowed], entries.costs[is_allowed])
    return maxima.sum()


def _select_tables(tokens: Tokens, functions: CostFunctions, cell_counts: Array) -> Array:
    """Check the sizes, and mask the functions that become dense tables."""
    arities, entry_counts = functions.arities, functions.entry_counts
    is_dense = functions.default_tokens == DENSE
    is_allowed = (cell_counts <= get_cell_limit(arities)) & (arities <= MAX_SCOPE_SIZE)
    for function in np.flatnonzero(is_dense & ~(is_allowed & (entry_counts == cell_counts)))[:1]:
        cause = (
            f"expected {cell_counts[function]:,.0f} costs, but found {entry_counts[function]:,}"
            if is_allowed[function]
            else f"a table may have {MAX_SCOPE_SIZE} variables and "
            f"{get_cell_limit(arities[function]):,} cells"
        )
        raise tokens.make_error(cause, functions.first_tokens[function])
    is_small = cell_counts <= np.maximum(_MAX_SMALL_CELLS, _MAX_CELLS_PER_TUPLE * entry_counts)
    is_table = is_allowed & (is_small | (arities <= 2))
    entry_sizes = entry_counts * np.where(is_dense, 1.0, arities + 1)
    if max(cell_counts[is_table].sum(), entry_sizes.sum()) > MAX_IMPLICIT_CELLS + len(tokens):
        cause = f"default costs and shared tables expand to over {MAX_IMPLICIT_CELLS:,} cells"
        raise tokens.make_error(cause, 0)
    return is_table


def _read_costs(tokens: Tokens, indices: Array, sign: float) -> Array:
    """Return `sign` × the costs. `inf` is forbidden in either direction, and so is the worst."""
    costs = tokens.read_floats(indices, "a cost")
    is_forbidden = (costs == np.inf) | (sign * costs == np.inf)
    is_invalid = ~is_forbidden & (np.abs(costs) > MAX_SCORE / len(tokens))
    tokens.raise_if_invalid(is_invalid, indices, "expected inf or a cost of smaller magnitude")
    return np.where(is_forbidden, np.inf, sign * costs)


def _read_entries(
    tokens: Tokens,
    state_counts: Array,
    functions: CostFunctions,
    scope_variables: Array,
    is_table: Array,
    sign: float,
) -> _Entries:
    arities, counts = functions.arities, functions.entry_counts
    is_dense = functions.default_tokens == DENSE
    owners = np.arange(len(counts)).repeat(counts)
    ranks = np.arange(len(owners)) - compute_offsets(counts)[:-1].repeat(counts)
    widths = np.where(is_dense, 0, arities).repeat(counts)
    starts = functions.entry_starts.repeat(counts) + ranks * (widths + 1)
    members = concatenate_ranges(compute_offsets(arities)[:-1].repeat(counts), widths)
    member_counts = state_counts[scope_variables]
    state_tokens = concatenate_ranges(starts, widths)
    states = tokens.read_integers(state_tokens, "a state", 0, (member_counts - 1)[members])
    strides = _compute_strides(np.where(is_table.repeat(arities), member_counts, 1), arities)
    cells = np.diff(compute_offsets(states * strides[members])[compute_offsets(widths)])
    costs = _read_costs(tokens, starts + widths, sign)
    return _Entries(owners, costs, states, np.where(is_dense.repeat(counts), ranks, cells))


def _compute_strides(member_counts: Array, arities: Array) -> Array:
    """Return the row-major stride of each member of the concatenated scopes."""
    strides, stops = np.ones(len(member_counts), np.int64), arities.cumsum()
    for distance in range(2, min(arities.max(initial=0), MAX_SCOPE_SIZE) + 1):
        members = stops[arities >= distance] - distance
        strides[members] = strides[members + 1] * member_counts[members + 1]
    return strides


def _add_sparse_functions(
    graph: FileGraph,
    functions: CostFunctions,
    scope_variables: Array,
    entries: _Entries,
    defaults: Array,
    is_selected: Array,
) -> None:
    """Add a sparse `Table` if the default is forbidden, and otherwise a clause for each tuple."""
    arities, counts, x = functions.arities, functions.entry_counts, graph.variables("x")
    scope_offsets, entry_offsets = compute_offsets(arities), compute_offsets(counts)
    state_offsets = compute_offsets(counts * arities * (functions.default_tokens != DENSE))
    clauses, state_literals = [], x.literals
    for f in np.flatnonzero(is_selected).tolist():
        scope = scope_variables[scope_offsets[f] : scope_offsets[f + 1]]
        rows = entries.states[state_offsets[f] : state_offsets[f + 1]].reshape(-1, len(scope))
        costs = entries.costs[entry_offsets[f] : entry_offsets[f + 1]]
        if len(rows) > 1:  # the last cost of a repeated tuple holds
            rows, last = np.unique(rows[::-1], axis=0, return_index=True)
            costs = costs[::-1][last]
        if defaults[f] == np.inf:
            graph.add(Table([x[v] for v in scope], -costs, states=rows), f"function {f}")
        else:
            literals = state_literals[scope, rows].ravel() ^ 1
            clauses.append((np.full(len(rows), len(scope)), literals, costs - defaults[f]))
    if clauses:
        add_constant(graph, -defaults[is_selected & (defaults < np.inf)].sum())
        sizes, literals, costs = map(np.concatenate, zip(*clauses, strict=True))
        add_clauses(graph, sizes, literals, costs, "tuple")
