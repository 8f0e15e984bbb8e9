"""Conversion of a factor graph to a 0-1 program, for the LP and MPS writers."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import Family
from structpred.factors.linear import LINEAR
from structpred.files import StrPath
from structpred.formats.binary_model import BinaryModel
from structpred.formats.file_graph import get_file_variable_names, has_cost_objective
from structpred.formats.integer_costs import choose_decimal_digits, convert_to_bound
from structpred.graph import FactorGraph
from structpred.problem.flattening import flatten_graphs

_MAX_NAME_LENGTH = 200  # solvers allow 255
_BRACKETS = str.maketrans("[]", "()", " ")
_INVALID_CHARACTER = re.compile(r"[^A-Za-z0-9_(),.#']")
#: Names that some solver's parser reads as a number or a keyword
_RESERVED_NAME = re.compile(
    r"[^a-z_].*|(inf|nan).*|(min|max)(imi[sz]e|imum)?|s\.?t\.?|subject|such|lazy|user|bounds?|free"
    r"|bin(ary|aries)?|gen(erals?|constrs|cons)?|integers?|semis?|sos|end|pwlobj|scenario"
    r"|name|obj(sense|name)|rows|columns|rhs|ranges|endata|marker|",
    re.IGNORECASE,
)


class Row(NamedTuple):
    columns: Sequence[int]
    weights: Sequence[Any]
    sense: str  # "<=", ">=" or "="
    side: Any


class Program(NamedTuple):
    names: list[str]
    objective: list[float]
    is_minimization: bool
    rows: list[Row]


class _RowModel(BinaryModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Row] = []

    def add_row(self, weights: dict[int, Any], lower: Any, upper: Any) -> None:
        if lower == math.inf or upper == -math.inf or not weights:
            if lower > 0 or upper < 0:  # a row needs a column, and a finite side
                self.rows.append(Row(self.booleans([0.0]), [1], ">=", 2))
            return
        sides = {"=": lower} if lower == upper else {">=": lower, "<=": upper}
        for sense, side in sides.items():
            if abs(side) < math.inf:
                self.rows.append(Row(list(weights), list(weights.values()), sense, side))

    def add_factor(self, family: Family, literals: list[int], layout: Array, values: Array) -> None:
        if family is LINEAR:  # its encoding for CP-SAT would scale real weights to huge integers
            lower, upper, *weights = values.tolist()
            self.bound_sum(zip(literals, weights, strict=True), lower, upper)
        else:
            super().add_factor(family, literals, layout, values)

    def add_exactly_one(self, scope: tuple[int, ...]) -> None:
        columns = tuple([literal if literal >= 0 else ~literal for literal in scope])
        if not 0 < len(set(columns)) == len(scope):
            return self.bound_sum([(literal, 1) for literal in scope], 1, 1)
        weights = tuple([1 if literal >= 0 else -1 for literal in scope])
        self.rows.append(Row(columns, weights, "=", 1 - weights.count(-1)))

    def at_most_one(self, literals: Iterable[int]) -> None:
        self.bound_sum([(literal, 1) for literal in literals], -math.inf, 1)

    def at_least_one(self, literals: Iterable[int]) -> None:
        self.bound_sum([(literal, 1) for literal in literals], 1, math.inf)


def encode_program(path: StrPath, graph: FactorGraph) -> Program:
    """Encode `graph`, with its variables as the first columns."""
    model = _RowModel()
    model.add_problem(path, flatten_graphs([graph]))
    if graph.score_cutoff > -math.inf:
        _add_cutoff_row(path, model, graph.score_cutoff)
    if model.constant or not model.scores:  # solvers disagree on the syntax of a constant
        model.exactly_one(model.booleans([model.constant]))
    is_minimization = has_cost_objective(graph)
    objective = [0.0 - score for score in model.scores] if is_minimization else model.scores
    return Program(_name_columns(graph, len(objective)), objective, is_minimization, model.rows)


def _add_cutoff_row(path: StrPath, model: _RowModel, score_cutoff: float) -> None:
    """Rows cannot be strict, so the side is halfway between two totals that the scores can have."""
    scores = np.array([*model.scores, model.constant])
    digits = choose_decimal_digits(path, scores, np.abs(scores).sum())
    side = (0.5 - convert_to_bound(score_cutoff, digits)) / 10.0**digits - model.constant
    model.bound_sum(list(enumerate(model.scores)), float(side), math.inf)


def _name_columns(graph: FactorGraph, column_count: int) -> list[str]:
    """Return distinct names that every solver accepts, such as `arc(2,5)` for `arc[2, 5]`."""
    names = get_file_variable_names(graph)
    if len(names) != graph.size:
        names = graph.get_variable_names(range(graph.size))
    unique_names: dict[str, None] = {}
    for column, name in enumerate([*names, *(f"aux{i}" for i in range(column_count - len(names)))]):
        name = _INVALID_CHARACTER.sub("_", name.translate(_BRACKETS))[-_MAX_NAME_LENGTH:]
        name = "_" + name if _RESERVED_NAME.fullmatch(name) else name
        while name in unique_names:
            name += f"#{column}"
        unique_names[name] = None
    return list(unique_names)
