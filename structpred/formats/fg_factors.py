"""The factor lines of `.fg` files: how each keyword is read, and how each family is written."""

from collections.abc import Callable
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import NO_SCORES, Array, Scores
from structpred.factors.arborescence import TREE, build_tree_layout, unpack_tree_layout
from structpred.factors.base import NO_LAYOUT, Family
from structpred.factors.counting import AT_MOST_ONE, EXACTLY_ONE
from structpred.factors.head_automaton import HEAD_AUTOMATON
from structpred.factors.linear import LINEAR
from structpred.factors.logic import AT_LEAST_ONE, OR_OUT
from structpred.factors.matching import MATCHING, list_rows_and_columns
from structpred.factors.one_hot import build_one_hot_layout, get_state_counts, split_states
from structpred.factors.pair import BINARY_TABLE, PAIR
from structpred.factors.sequence import (
    NO_BUDGET,
    SEQUENCE,
    build_sequence_layout,
    get_budget,
    get_transition_matrices,
)
from structpred.factors.table import (
    TABLE,
    build_dense_layout,
    build_dense_scores,
    build_table_group,
    get_cell_limit,
)
from structpred.formats.token_reader import MAX_SCOPE_SIZE, TokenReader

UNSUPPORTED_KEYWORDS = ("GENERAL_TREE_COUNTS", "SEQUENCE_COMPRESSOR")
#: The C++ AD³ ignores the signs of indices after any other keyword.
SIGNED_KEYWORDS = {"XOR", "XOROUT", "ATMOSTONE", "OR", "OROUT", "ANDOUT", "BUDGET"}
MAX_NODES = 1 << 13  # of a tree, whose solver holds a square matrix


class ParsedFactor(NamedTuple):
    """One factor read from a `.fg` line."""

    family: Family
    literals: list[int]
    values: Array = NO_SCORES.values
    layout: Array = NO_LAYOUT


def _get_output_literal(reader: TokenReader, literals: list[int]) -> int:
    if not literals:
        raise reader.make_error("this factor needs at least its output variable")
    return literals[-1]


def _read_or_output(reader: TokenReader, literals: list[int]) -> list[ParsedFactor]:
    _get_output_literal(reader, literals)
    return [ParsedFactor(OR_OUT, literals)]


def _read_pair(reader: TokenReader, literals: list[int]) -> list[ParsedFactor]:
    if len(literals) != 2:
        raise reader.make_error(f"PAIR takes 2 variables, not {len(literals)}")
    return [ParsedFactor(PAIR, literals, reader.read_scores(1, "the score"))]


def _read_budget(reader: TokenReader, literals: list[int]) -> list[ParsedFactor]:
    values = [-np.inf, reader.read_integer("the budget"), *[1.0] * len(literals)]
    return [ParsedFactor(LINEAR, literals, np.array(values))]


def _read_states(reader: TokenReader, literals: list[int], count: int) -> list[list[int]]:
    """Read the state counts, and split the scope by them."""
    state_counts = reader.read_integers(count, "state counts", low=1)
    if sum(state_counts) != len(literals):
        raise reader.make_error(
            f"the state counts sum to {sum(state_counts)}, not to {len(literals)} variables"
        )
    return split_states(literals, build_one_hot_layout(state_counts))


def _read_table(reader: TokenReader, state_literals: list[list[int]]) -> ParsedFactor:
    state_counts = tuple(map(len, state_literals))
    if len(state_counts) > MAX_SCOPE_SIZE:
        raise reader.make_error(f"a table may have at most {MAX_SCOPE_SIZE} variables")
    if prod(state_counts) > get_cell_limit(len(state_counts)):
        raise reader.make_error(
            f"a table may have at most {get_cell_limit(len(state_counts)):,} cells"
        )
    scope = np.array([[literal for states in state_literals for literal in states]], np.int32)
    group = build_table_group(
        scope, state_counts, Scores(reader.read_scores(prod(state_counts))), np.arange(1)
    )
    return ParsedFactor(group.family, group.literals.tolist(), group.scores.values, group.layout)


def _build_exactly_one_factors(state_literals: list[list[int]]) -> list[ParsedFactor]:
    return [ParsedFactor(EXACTLY_ONE, states) for states in state_literals]


def _read_dense(reader: TokenReader, literals: list[int]) -> list[ParsedFactor]:
    state_literals = _read_states(reader, literals, reader.read_integer("the number of variables"))
    return [*_build_exactly_one_factors(state_literals), _read_table(reader, state_literals)]


def _read_general_tree(reader: TokenReader, literals: list[int]) -> list[ParsedFactor]:
    """Build a table for each edge. On a tree, their relaxation is as tight as one factor's."""
    state_literals = _read_states(
        reader, literals, reader.read_integer("the number of nodes", low=1)
    )
    reader.read_integer("the root's parent", -1, -1)
    parents = reader.read_integers(len(state_literals) - 1, "parents", high=len(state_literals) - 1)
    ancestors = np.array([0, *parents])
    for _ in range(len(state_literals).bit_length()):  # pointer doubling
        ancestors = ancestors[ancestors]
    if ancestors.any():
        raise reader.make_error("the parents form a cycle, not a tree")
    edges = zip(parents, state_literals[1:], strict=True)
    return _build_exactly_one_factors(state_literals) + [
        _read_table(reader, [state_literals[p], c]) for p, c in edges
    ]


def _read_sequence(
    reader: TokenReader, literals: list[int], budgeted: bool = False
) -> list[ParsedFactor]:
    """Start and stop scores become transitions: they are added to the first and last matrix."""
    length = reader.read_integer("the length", low=1)
    budget = reader.read_integer("the budget") if budgeted else None
    state_counts = [len(states) for states in _read_states(reader, literals, length)]
    shapes = pairwise([1, *state_counts, 1])
    start, *transitions, stop = (reader.read_scores(a * b).reshape(a, b) for a, b in shapes)
    try:
        layout = build_sequence_layout(state_counts, budget)
    except ValueError as error:
        raise reader.make_error(str(error)) from None
    if not transitions:
        table = ParsedFactor(
            TABLE, literals, start.ravel() + stop.ravel(), build_dense_layout((state_counts[0],))
        )
        return [table, ParsedFactor(SEQUENCE, literals, layout=layout)]
    transitions[0] += start.T
    transitions[-1] += stop.T
    return [
        ParsedFactor(
            SEQUENCE, literals, np.concatenate([matrix.ravel() for matrix in transitions]), layout
        )
    ]


def _read_arborescence(reader: TokenReader, literals: list[int]) -> list[ParsedFactor]:
    node_count = reader.read_integer("the number of nodes", 1, MAX_NODES)
    endpoints = np.array(
        reader.read_integers(2 * len(literals), "heads and modifiers", high=node_count - 1), int
    )
    if len(literals) < node_count - 1:  # infeasible: avoid allocating the square matrix
        return [ParsedFactor(AT_LEAST_ONE, [])]
    return [
        ParsedFactor(TREE, literals, layout=build_tree_layout(node_count, endpoints, False, False))
    ]


def _read_automaton(
    reader: TokenReader, literals: list[int], grandparents: bool = False
) -> list[ParsedFactor]:
    incoming_count = (
        reader.read_integer("the number of incoming arcs", 1, len(literals)) if grandparents else 0
    )
    modifier_count = len(literals) - incoming_count
    values = reader.read_scores(
        incoming_count * modifier_count + (modifier_count + 1) * (modifier_count + 2) // 2
    )
    return [ParsedFactor(HEAD_AUTOMATON, literals, values, np.array([incoming_count], np.int32))]


READERS: dict[str, Callable[[TokenReader, list[int]], list[ParsedFactor]]] = {
    "XOR": lambda _, x: [ParsedFactor(EXACTLY_ONE, x)],
    "OR": lambda _, x: [ParsedFactor(AT_LEAST_ONE, x)],
    "ATMOSTONE": lambda _, x: [ParsedFactor(AT_MOST_ONE, x)],
    "XOROUT": lambda reader, x: [
        ParsedFactor(EXACTLY_ONE, [*x[:-1], _get_output_literal(reader, x) ^ 1])
    ],
    "OROUT": _read_or_output,
    "ANDOUT": lambda reader, x: _read_or_output(reader, [literal ^ 1 for literal in x]),
    "BUDGET": _read_budget,
    "PAIR": _read_pair,
    "DENSE": _read_dense,
    "SEQUENCE": _read_sequence,
    "SEQUENCE_BUDGET": lambda reader, x: _read_sequence(reader, x, budgeted=True),
    "GENERAL_TREE": _read_general_tree,
    "ARBORESCENCE": _read_arborescence,
    "HEAD_AUTOMATON": _read_automaton,
    "GRANDPARENT_HEAD_AUTOMATON": lambda reader, x: _read_automaton(reader, x, grandparents=True),
}

#: Each line is a keyword, the signed indices of a scope, and the factor's parameters.
FactorLines = list[tuple[Any, ...]]


def _write_or_output(scope: list[int], layout: Array, values: Array) -> FactorLines:
    return [("OROUT", scope)] if scope[-1] > 0 else [("ANDOUT", [-index for index in scope])]


def _write_linear(scope: list[int], layout: Array, values: Array) -> FactorLines | None:
    """Write cardinality bounds as BUDGET, negating the scope for a lower bound; else None."""
    if (np.abs(values[2:]) != 1).any():
        return None
    scope = [
        index if weight > 0 else -index for index, weight in zip(scope, values[2:], strict=True)
    ]
    lower, upper = values[:2] + np.count_nonzero(values[2:] < 0)
    budgets = (scope, upper), ([-index for index in scope], len(scope) - lower)
    return [("BUDGET", y, int(k)) if k >= 0 else ("OR", []) for y, k in budgets if k < len(scope)]


def _write_table(scope: list[int], layout: Array, values: Array) -> FactorLines:
    state_counts = get_state_counts(layout)
    return [
        (
            "DENSE",
            scope,
            len(state_counts),
            *state_counts,
            *build_dense_scores(layout, values).ravel().tolist(),
        )
    ]


def _write_sequence(scope: list[int], layout: Array, values: Array) -> FactorLines:
    state_counts, budget = get_state_counts(layout), get_budget(layout)
    transitions = [
        score
        for matrix in get_transition_matrices(layout, values)
        for score in matrix.ravel().tolist()
    ]
    parameters = *state_counts, *[0] * state_counts[0], *transitions, *[0] * state_counts[-1]
    if budget == NO_BUDGET:
        return [("SEQUENCE", scope, len(state_counts), *parameters)]
    return [("SEQUENCE_BUDGET", scope, len(state_counts), budget, *parameters)]


def _write_tree(x: list[int], layout: Array, values: Array) -> FactorLines:
    node_count, single_root, _, endpoints = unpack_tree_layout(layout, len(x))
    indices, (heads, dependents) = np.array(x, int), endpoints.T
    is_valid_arc = (dependents != 0) & (dependents != heads)
    lines: FactorLines = [
        ("ARBORESCENCE", indices[is_valid_arc], node_count, *endpoints[is_valid_arc].ravel())
    ]
    lines += [("XOR", [-index]) for index in indices[~is_valid_arc]]
    return lines + [("ATMOSTONE", indices[is_valid_arc & (heads == 0)])] * single_root


def _write_automaton(scope: list[int], layout: Array, values: Array) -> FactorLines:
    if layout[0]:
        return [("GRANDPARENT_HEAD_AUTOMATON", scope, layout[0], *values.tolist())]
    return [("HEAD_AUTOMATON", scope, *values.tolist())]


WRITERS: dict[Family, Callable[[list[int], Array, Array], FactorLines | None]] = {
    EXACTLY_ONE: lambda x, *_: [("XOR", x)],
    AT_LEAST_ONE: lambda x, *_: [("OR", x)],
    AT_MOST_ONE: lambda x, *_: [("ATMOSTONE", x)],
    OR_OUT: _write_or_output,
    LINEAR: _write_linear,
    PAIR: lambda x, _, values: [("PAIR", x, *values.tolist())],
    BINARY_TABLE: lambda x, _, values: [
        ("DENSE", [-x[0], x[0], -x[1], x[1]], 2, 2, 2, *values.tolist())
    ],
    TABLE: _write_table,
    SEQUENCE: _write_sequence,
    TREE: _write_tree,
    MATCHING: lambda x, layout, _: [
        ("XOR" if required else "ATMOSTONE", line)
        for line, required in list_rows_and_columns(x, layout)
    ],
    HEAD_AUTOMATON: _write_automaton,
}
