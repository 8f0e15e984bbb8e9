"""toulbar2's `.wcsp`: a header, the domain sizes, and each function's default cost and tuples."""

import numpy as np

from structpred.arrays import Array, concatenate_ranges
from structpred.files import StrPath, read_text, write_text
from structpred.formats.cost_functions import (
    CostFunctions,
    build_cost_graph,
    make_unsupported_error,
    read_domain_sizes,
)
from structpred.formats.cost_network import encode_network
from structpred.formats.file_graph import FileGraph
from structpred.formats.integer_costs import format_score_formula
from structpred.formats.lexer import Tokens
from structpred.formats.token_reader import strip_comments
from structpred.graph import FactorGraph
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation

_HEADER_LENGTH = 5  # a name, the variable count, the largest domain, the function count, a bound
_MAX_COUNT = 1 << 30


def read_graph(path: StrPath) -> FileGraph:
    tokens = Tokens(path, strip_comments(read_text(path)))
    variable_count = tokens.read_integer(1, "the number of variables")
    tokens.read_integer(2, "the largest domain size", low=-_MAX_COUNT)
    function_count = tokens.read_integer(3, "the number of cost functions")
    if (start := _HEADER_LENGTH + variable_count) > len(tokens):
        cause = f"cut off: expected the upper bound and {variable_count:,} domain sizes"
        raise tokens.make_error(cause, start)
    (upper_bound,) = tokens.read_floats(np.array([4]), "the upper bound")
    state_counts = read_domain_sizes(tokens, np.arange(_HEADER_LENGTH, start))
    functions = _find_functions(tokens, start, function_count)
    members = concatenate_ranges(functions.first_tokens + 1, functions.arities)
    scope_variables = tokens.read_integers(members, "a variable", 0, variable_count - 1)
    return build_cost_graph(tokens, state_counts, functions, scope_variables, upper_bound)


def _find_functions(tokens: Tokens, start: int, count: int) -> CostFunctions:
    """A negative arity defines a shared table, and a tuple count of `-k` uses the `k`th of them."""
    starts = np.empty(min(count, len(tokens)), np.int64)
    found_count, stop = _scan_functions(tokens.numbers, start, starts)
    if found_count < count:
        _raise_for_header(tokens, stop)
    tokens.check_end(stop, f"the last of the {count:,} declared functions")
    signed_arities = tokens.numbers[starts].astype(np.int64)
    arities, shared = np.abs(signed_arities), np.flatnonzero(signed_arities < 0)
    owners, defaults = np.arange(count), starts + 1 + arities
    lowest_counts = np.where(signed_arities < 0, 0, -shared.searchsorted(owners))
    tuple_counts = tokens.read_integers(defaults + 1, "a tuple count", lowest_counts, _MAX_COUNT)
    owners[tuple_counts < 0] = shared[~tuple_counts[tuple_counts < 0]]
    requirement = "expected the arity of the shared table"
    tokens.raise_if_invalid(arities != arities[owners], starts, requirement)
    defaults = defaults[owners]
    return CostFunctions(starts, arities, defaults, defaults + 2, tuple_counts[owners])


def _raise_for_header(tokens: Tokens, index: int) -> None:
    """Raise the error for the function at token `index`, where `_scan_functions` stopped."""
    count_token = index + 2 + abs(tokens.read_integer(index, "an arity", low=-_MAX_COUNT))
    if tokens.get_text(count_token - 1) == "-1" and tokens.get_text(count_token):
        raise make_unsupported_error(tokens, count_token)
    tokens.read_integer(count_token, "a tuple count", low=-_MAX_COUNT)


@jit_kernel_without_allocation
def _scan_functions(numbers: Array, index: int, starts: Array) -> tuple[int, int]:
    """Write each function's first token until a header is invalid. Return the count and the end."""
    for count in range(len(starts)):
        if not _has_integer(numbers, index):
            return count, index
        arity = abs(int(numbers[index]))
        if not _has_integer(numbers, index + arity + 2):
            return count, index
        starts[count] = index
        index += arity + 3 + max(int(numbers[index + arity + 2]), 0) * (arity + 1)
    return len(starts), index


@jit_inline
def _has_integer(numbers: Array, index: int) -> bool:
    return index < len(numbers) and abs(numbers[index]) <= _MAX_COUNT and numbers[index] % 1 == 0


def write_graph(path: StrPath, graph: FactorGraph) -> None:
    """Write a network whose name is the formula that converts a cost to a score."""
    state_counts, tables, nogoods, top, digits, cutoff = encode_network(path, graph)
    offset = sum(table.offset for table in tables)
    constant = max(offset, 0)  # costs cannot be negative
    header = (
        format_score_formula(offset - constant, digits),
        len(state_counts),
        max(state_counts, default=0),
        1 + len(tables) + len(nogoods),
        cutoff + constant,
    )
    with write_text(path) as file:
        print(*header, file=file)
        print(*state_counts, file=file)
        print(0, constant, 0, file=file)
        for scope, costs, _ in tables:
            costs = np.where(costs == top, top + constant, costs)
            if not scope:  # toulbar2 reads a constant from the default cost
                print(0, costs, 0, file=file)
                continue
            rows = np.column_stack([np.argwhere(costs), costs[costs != 0]])
            print(len(scope), *scope, 0, len(rows), file=file)
            file.write(("%d " * len(scope) + "%d\n") * len(rows) % tuple(rows.ravel().tolist()))
        for nogood in nogoods:
            print(len(nogood), *nogood, 0, 1, file=file)
            print(*nogood.values(), top + constant, file=file)
