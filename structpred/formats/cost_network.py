"""Conversion of a factor graph to a cost function network, for the WCSP and CFN writers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.files import StrPath
from structpred.formats.clause_model import ClauseModel
from structpred.formats.integer_costs import (
    ANY_DIGITS,
    choose_decimal_digits,
    convert_to_bound,
    convert_to_costs,
)
from structpred.formats.tables import flatten_with_domains
from structpred.graph import FactorGraph
from structpred.problem.categorical import DenseTable
from structpred.problem.domains import CategoricalDomains
from structpred.problem.tabulation import tabulate_problem

Nogood = dict[int, int]  # a forbidden combination: the state of each of its variables


class CostTable(NamedTuple):
    scope: tuple[int, ...]
    costs: Array  # integers from 0, with an axis for each variable
    offset: int  # the cost that was subtracted from each cell


class CostNetwork(NamedTuple):
    """An assignment's score is minus the sum of its costs and all offsets, over 10 ** `digits`."""

    state_counts: list[int]
    tables: list[CostTable]
    nogoods: list[Nogood]
    top: int  # the cost of a forbidden cell, which is over twice that of any feasible assignment
    digits: int
    cutoff: int  # the lowest sum of costs, without the offsets, that is infeasible; at most `top`


def encode_network(
    path: StrPath, graph: FactorGraph, digit_range: range = ANY_DIGITS
) -> CostNetwork:
    """Tabulate the small factors, and encode the others as nogoods over additional variables."""
    problem, domains = flatten_with_domains(graph)
    model, _, global_factors = tabulate_problem(problem, domains=domains)
    encoding = _NetworkModel(domains)
    encoding.add_factors(path, problem.extract_subproblem(0, global_factors))
    nogoods = encoding.convert_clauses()
    constant = (), np.array(encoding.constant)
    tables = [
        entry for entry in (*model.iter_tables(), *encoding.tables, constant) if entry[1].any()
    ]
    finite_scores = [scores[scores > -np.inf] for _, scores in tables]
    total = sum(np.abs(scores).max(initial=0) for scores in finite_scores)
    digits = choose_decimal_digits(path, np.concatenate([[], *finite_scores]), total, digit_range)
    finite_costs = [convert_to_costs(s, digits) if len(s) else np.zeros(1) for s in finite_scores]
    offsets = [int(costs.min()) for costs in finite_costs]
    top = 2 * (1 + sum(int(costs.max()) for costs in finite_costs) - sum(offsets))
    cost_tables = [
        CostTable(scope, np.minimum(convert_to_costs(s, digits) - offset, top).astype(int), offset)
        for (scope, s), offset in zip(tables, offsets, strict=True)
    ]
    cutoff = min(max(convert_to_bound(graph.score_cutoff, digits) - sum(offsets), 0), top)
    return CostNetwork(encoding.state_counts, cost_tables, nogoods, top, digits, int(cutoff))


class _NetworkModel(ClauseModel):
    """Encodes factors over a graph's binary variables as functions of its categorical variables."""

    def __init__(self, domains: CategoricalDomains) -> None:
        super().__init__()
        self.state_counts: list[int] = domains.state_counts.tolist()
        self.tables: list[DenseTable] = []
        self.scores = [0.0] * len(domains.state)  # tabulation has the graph's own scores
        # For each binary variable: the categorical variable and the state in which it is on
        self._states = list(
            zip(domains.categorical_index.tolist(), domains.state.tolist(), strict=True)
        )

    def exactly_one(self, literals: Iterable[int]) -> None:
        scope = list(literals)
        variable = self._find_variable(scope)
        if variable < 0 or not len(set(scope)) == len(scope) == self.state_counts[variable]:
            super().exactly_one(scope)

    def table(self, literals: Sequence[int], rows: Array, scores: Array) -> None:
        """Keep a table of two categorical variables, such as a step of a `Sequence`."""
        columns = np.array(literals, int)[rows].T.tolist()
        scope = tuple(map(self._find_variable, columns))
        is_pairwise = len(set(scope)) == len(scope) == 2 and min(scope) >= 0
        if not is_pairwise or sorted(literals) != sorted({*columns[0], *columns[1]}):
            return super().table(literals, rows, scores)
        table = np.full([self.state_counts[variable] for variable in scope], -np.inf)
        cells = tuple([self._states[literal][1] for literal in column] for column in columns)
        np.maximum.at(table, cells, scores)
        self.tables.append((scope, table))

    def convert_clauses(self) -> list[Nogood]:
        """Declare the encoding's variables, and return a nogood for each clause."""
        for score in self.scores[len(self._states) :]:
            self._states.append((self._add_binary_variable(score), 1))
        nogoods = []
        for clause in self.clauses:
            falsifying_states = {self._get_falsifying_state(literal) for literal in clause}
            if not clause:
                self.tables.append(((), np.array(-np.inf)))
            elif len(nogood := dict(sorted(falsifying_states))) == len(falsifying_states):
                nogoods.append(nogood)  # otherwise the clause is a tautology
        return nogoods

    def _find_variable(self, literals: list[int]) -> int:
        """Return the categorical variable of which all `literals` are states, or else -1."""
        variables = {self._states[x][0] if 0 <= x < len(self._states) else -1 for x in literals}
        return variables.pop() if len(variables) == 1 else -1

    def _add_binary_variable(self, score: float) -> int:
        self.tables.append(((len(self.state_counts),), np.array([0.0, score])))
        self.state_counts.append(2)
        return len(self.state_counts) - 1

    def _get_falsifying_state(self, literal: int) -> tuple[int, int]:
        """Return a variable and its state in which `literal` is false."""
        index = max(literal, ~literal)
        variable, state = self._states[index]
        if variable < 0:  # padding, which is off
            self._states[index] = variable, state = self._add_binary_variable(-np.inf), 1
        elif literal >= 0 and self.state_counts[variable] != 2:
            is_on = np.arange(self.state_counts[variable]) == state
            scores = np.where(is_on[:, None] == [False, True], 0.0, -np.inf)
            indicator = self._add_binary_variable(0.0)
            self.tables.append(((variable, indicator), scores))
            self._states[index] = variable, state = indicator, 1
        return variable, 1 - state if literal >= 0 else state
