"""Weighted MaxSAT in the DIMACS layouts: with a `p` line, and with `h` on hard clauses (2022)."""

import re

import numpy as np

from structpred.arrays import MAX_SCORE, Array
from structpred.files import StrPath, read_blocks, write_text
from structpred.formats.clause_model import ClauseModel
from structpred.formats.clauses import add_clauses, add_constant
from structpred.formats.file_graph import FileGraph
from structpred.formats.integer_costs import (
    choose_decimal_digits,
    convert_to_costs,
    format_score_formula,
)
from structpred.formats.lexer import Tokens
from structpred.formats.tables import MAX_STATES
from structpred.graph import FactorGraph
from structpred.problem.flattening import flatten_graphs

_COMMENT_LINE = re.compile(r"^[ \t]*c.*", re.MULTILINE)
_SATLIB_TRAILER = re.compile(r"\n%\s+0\s*\Z")


def read_graph(path: StrPath) -> FileGraph:
    """Read a graph whose score is minus the weight of the violated soft clauses."""
    blocks = (_COMMENT_LINE.sub("", text) if "c" in text else text for _, text in read_blocks(path))
    tokens = Tokens(path, _SATLIB_TRAILER.sub("", "".join(blocks)))
    if not len(tokens):
        raise tokens.make_error("the file holds no clause", 0)
    has_header = tokens.get_text(0) == "p"
    start = _check_header(tokens) if has_header else 0
    has_weights = not has_header or tokens.get_text(1) == "wcnf"
    ends = _find_clause_ends(tokens, start, has_weights)
    starts = np.append(start, ends + 1)[:-1]
    limit = max(MAX_STATES, len(tokens))  # a file can declare any number in a few bytes
    if has_header:
        limit = tokens.read_integer(2, "the number of variables", high=limit)
        if (count := tokens.read_integer(3, "the number of clauses")) != len(ends):
            cause = f"the p line declares {count:,} clauses, but the file has {len(ends):,}"
            raise tokens.make_error(cause, 0)
    costs = _read_costs(tokens, starts, start == 5) if has_weights else np.ones(len(ends))
    is_literal = np.arange(len(tokens)) >= start
    is_literal[ends] = False
    is_literal[starts] &= not has_weights
    indices = tokens.read_integers(np.flatnonzero(is_literal), "a literal", -limit, limit)
    variable_count = limit if has_header else np.abs(indices).max(initial=0)
    literals = 2 * np.abs(indices) - 2 + (indices < 0)
    return _build_graph(variable_count, ends - starts - has_weights, literals, costs)


def _check_header(tokens: Tokens) -> int:
    """Validate the `p` line, and return its number of tokens."""
    length = 1 + int(np.append(tokens.is_line_start[1:], True).argmax())
    if (tokens.get_text(1), length) not in (("cnf", 4), ("wcnf", 4), ("wcnf", 5)):
        expected = "'p wcnf VARIABLES CLAUSES [TOP]' or 'p cnf VARIABLES CLAUSES'"
        raise tokens.make_error(f"expected {expected}, not {tokens.quote_line(0)}", 0)
    return length


def _find_clause_ends(tokens: Tokens, start: int, has_weights: bool) -> Array:
    """Return the tokens that end a clause. A 0 that starts a weighted clause is its weight."""
    ends = start + np.flatnonzero(tokens.numbers[start:] == 0)
    if has_weights:
        zeros = np.append(start - 1, ends)
        run_starts = np.maximum.accumulate(np.where(np.diff(zeros, prepend=-3) > 1, zeros, -1))
        ends = zeros[(zeros - run_starts) % 2 == 0][1:]
    if (stop := ends[-1] + 1 if len(ends) else start) < len(tokens):
        cause = f"cut off: expected a clause that ends in 0, not {tokens.quote_line(stop)}"
        raise tokens.make_error(cause, stop)
    return ends


def _read_costs(tokens: Tokens, indices: Array, has_top: bool) -> Array:
    """Return each clause's weight, or `inf` if it is hard."""
    costs = tokens.numbers[indices]
    is_hard = tokens.stops[indices] - tokens.starts[indices] == 1
    is_hard &= tokens.data[tokens.starts[indices]] == ord("h")
    is_invalid = ~is_hard & ~((costs >= 0) & (costs <= MAX_SCORE / len(tokens)))
    tokens.raise_if_invalid(is_invalid, indices, "expected h or a weight that is not negative")
    if has_top:
        is_hard |= costs >= tokens.read_floats(np.array([4]), "the top weight")
    return np.where(is_hard, np.inf, costs)


def _build_graph(variable_count: int, sizes: Array, literals: Array, costs: Array) -> FileGraph:
    """Soft clauses of one literal become scores, and those of none a constant."""
    is_unit, is_empty = (costs < np.inf) & (sizes == 1), (costs < np.inf) & (sizes == 0)
    units, unit_costs = literals[is_unit.repeat(sizes)], costs[is_unit]
    is_positive = units & 1 == 0
    graph = FileGraph()
    graph.is_minimization = True
    scores = np.bincount(units >> 1, np.where(is_positive, unit_costs, -unit_costs), variable_count)
    graph.binary(scores, name="x")
    add_constant(graph, -unit_costs[is_positive].sum() - costs[is_empty].sum())
    add_clauses(graph, sizes, literals, np.where(is_unit | is_empty, 0.0, costs), "clause")
    return graph


def write_legacy_graph(path: StrPath, graph: FactorGraph) -> None:
    write_graph(path, graph, has_header=True)


def write_graph(path: StrPath, graph: FactorGraph, has_header: bool = False) -> None:
    """Write the factors as hard clauses, and each score as a soft clause of one literal."""
    model = ClauseModel()
    model.add_problem(path, flatten_graphs([graph]))
    scores = np.array([*model.scores, model.constant])
    digits = choose_decimal_digits(path, scores, np.abs(scores).sum())
    *costs, constant = convert_to_costs(scores, digits).astype(np.int64).tolist()
    offset = constant + sum(min(cost, 0) for cost in costs)
    # The last variable is true. It pays a positive offset, and replaces an empty clause, which
    # some solvers reject. It also sets the variable count in the layout that has no header.
    costs.append(max(offset, 0))
    true = len(costs) - 1
    clauses = [clause or (~true,) for clause in model.clauses] + [(true,)]
    soft_lines = [
        f"{abs(cost)} {-v if cost > 0 else v} 0\n" for v, cost in enumerate(costs, 1) if cost
    ]
    top = sum(map(abs, costs)) + 1 if has_header else "h"
    with write_text(path) as file:
        file.write(f"c {format_score_formula(min(offset, 0), digits)}\n")
        if has_header:
            file.write(f"p wcnf {len(costs)} {len(clauses) + len(soft_lines)} {top}\n")
        for clause in clauses:
            indices = " ".join([str(literal + (literal >= 0)) for literal in clause])
            file.write(f"{top} {indices} 0\n")
        file.writelines(soft_lines)
