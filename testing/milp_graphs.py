"""Random graphs too large to enumerate, each with an integer program for SciPy's HiGHS.

The programs are written from the factors' definitions, and share nothing with the library's
encodings. A graph has a few large structures, which small factors of every family tie together.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

import structpred as sp
from testing.mixed_graphs import MixedGraphSampler
from testing.random_factors import view_as_categorical
from testing.random_graphs import STATUSES, draw_scores, list_assignments

_MILP_TOLERANCE = 1e-5  # in units of the scores' scale; HiGHS stops at a gap of 1e-6
_INFEASIBLE_STATUS = 2


class MilpCase:
    """A graph over `x`, and a program whose first columns are `x`."""

    def __init__(self, scores, scale):
        self.graph, self.scale, self.families = sp.FactorGraph(), scale, set()
        self.x = self.graph.binary(scores)
        self.scores, self.maxima, self.rows = [], [], []
        self.add_columns(scores)

    def add_columns(self, scores, maximum=1):
        """Add integer variables from 0 to `maximum`, and return their indices."""
        indices = len(self.scores) + np.arange(np.size(scores)).reshape(np.shape(scores))
        self.maxima += np.where(np.ravel(scores) > -np.inf, maximum, 0).tolist()
        self.scores += np.nan_to_num(np.ravel(scores), neginf=0.0).tolist()
        return indices

    def add_row(self, columns, lower, upper, weights=1):
        self.rows.append((columns, np.broadcast_to(weights, len(columns)), lower, upper))

    def add_balance(self, first, second, difference=0):
        """The columns `first` sum to `difference` more than the columns `second`."""
        first, second = np.ravel(first), np.ravel(second)
        weights = np.repeat([1, -1], [len(first), len(second)])
        self.add_row(np.append(first, second).astype(int), difference, difference, weights)

    def add_factor(self, factor):
        self.graph.add(factor)
        self.families.add(type(factor).__name__)

    def maximize_program(self, assignment=None):
        """Return the optimum, or the score of `assignment`; `-inf` if it is infeasible."""
        columns, weights, lower, upper = zip(*self.rows, strict=True)
        row_indices = np.arange(len(columns)).repeat(list(map(len, columns)))
        entries = np.concatenate(weights), (row_indices, np.concatenate(columns))
        matrix = sparse.csr_array(entries, (len(columns), len(self.scores)))
        minima, maxima = np.zeros(len(self.scores)), np.array(self.maxima)
        if assignment is not None:
            minima[: len(assignment)] = assignment
            maxima[: len(assignment)] *= assignment
        result = milp(
            -np.array(self.scores) / self.scale,
            constraints=LinearConstraint(matrix, lower, upper),
            integrality=1,
            bounds=Bounds(minima, maxima),
            options={"mip_rel_gap": 0},
        )
        assert result.success or result.status == _INFEASIBLE_STATUS, result.message
        return np.rint(result.x) @ self.scores if result.success else -np.inf

    @cached_property
    def optimum(self):
        return self.maximize_program()

    def check_solution(self, solution, solver):
        """Assert that the status, assignment, score and bound agree with the program."""
        tolerance = _MILP_TOLERANCE * self.scale
        assert solution.status in STATUSES["ad3" if solver == "auto" else solver]  # it may give up
        assert solution.bound >= max(self.optimum - tolerance, solution.score)
        if solution.has_assignment:
            assert abs(solution.score - self.maximize_program(solution[self.x])) <= tolerance
        if solution.status == "optimal":
            assert solution.score >= self.optimum - tolerance
        if solution.status == "infeasible":
            assert self.optimum == -np.inf


def add_joint_scores(case, first, second, scores):
    """Score two one-hot sets of columns, by a column for each pair of states."""
    cells = case.add_columns(scores)
    for columns, lines in (first, cells), (second, cells.T):
        for column, line in zip(columns, lines, strict=True):
            case.add_balance(line, column)


def add_one_hot_rows(case, states, planted, rng):
    planted[states[np.arange(len(states)), rng.integers(states.shape[1], size=len(states))]] = 1
    for row in states:
        case.add_row(row, 1, 1)


def add_tables(case, columns, planted, rng, draw):
    """Categorical variables on a random graph with cycles."""
    state_count = rng.integers(2, 6)
    states = columns[: len(columns) // state_count * state_count].reshape(-1, state_count)
    y = view_as_categorical(case.x[states.ravel()], *states.shape)
    case.add_factor(sp.ExactlyOne(case.x[states]))
    add_one_hot_rows(case, states, planted, rng)
    for first, second in (rng.permutation(len(states))[:2] for _ in range(3 * len(states) // 2)):
        scores = 2 * draw((state_count, state_count))
        case.add_factor(sp.Table([y[first], y[second]], scores))
        add_joint_scores(case, states[first], states[second], scores)


def add_sequence(case, columns, planted, rng, draw):
    state_count = rng.integers(2, 6)
    states = columns[: len(columns) // state_count * state_count].reshape(-1, state_count)
    transitions = draw((state_count, state_count))
    case.add_factor(
        sp.Sequence(view_as_categorical(case.x[states.ravel()], *states.shape), transitions)
    )
    add_one_hot_rows(case, states, planted, rng)
    for previous, current in pairwise(states):
        add_joint_scores(case, previous, current, transitions)


def add_matching(case, columns, planted, rng, draw):
    height = int(np.sqrt(len(columns)))
    cells = columns[: len(columns) // height * height].reshape(height, -1)
    is_partial = rng.random() < 0.3
    case.add_factor(sp.Matching(case.x[cells], partial=is_partial))
    planted[cells[np.arange(height), rng.permutation(cells.shape[1])[:height]]] = 1
    for row in cells:
        case.add_row(row, int(not is_partial), 1)
    for column in cells.T:
        case.add_row(column, 0, 1)


def add_tree(case, columns, planted, rng, draw):
    """The root sends a unit of flow to each other node, along the arcs that are on."""
    size = int(np.sqrt(len(columns)))
    arcs, is_projective = columns[: size**2].reshape(size, size), rng.random() < 0.5
    case.add_factor(sp.Arborescence(case.x[arcs], projective=is_projective))
    planted[arcs.diagonal(1)] = 1
    flows = case.add_columns(np.zeros(arcs.shape), size)
    case.add_row(arcs[:, 0], 0, 0)
    for node in range(1, size):
        case.add_row(arcs[:, node], 1, 1)
        case.add_balance(flows[:, node], flows[node], 1)
    for (head, dependent), arc in np.ndenumerate(arcs):
        case.add_row([flows[head, dependent], arc], -np.inf, 0, [1, -size])
        low, high = sorted((head, dependent))
        for inner in range(low + 1, high) if is_projective else ():  # its head is within the arc
            case.add_row([arc, *arcs[:low, inner], *arcs[high + 1 :, inner]], 0, 1)


def add_free_variables(case, columns, planted, rng, draw):
    planted[columns] = rng.integers(2, size=len(columns))


def add_weighted_sum(case, planted, rng):
    columns = rng.choice(len(planted), rng.integers(10, len(planted)), replace=False)
    kind = rng.integers(3)
    weights = [1, rng.integers(1, 30, len(columns)), rng.integers(-9, 10, len(columns))][kind]
    upper = int((weights * planted[columns]).sum() + rng.integers(3))
    lower = upper - rng.integers(2, 6) if kind == 2 else -np.inf
    x = case.x[columns]
    factors = (
        sp.Budget(x, upper),
        sp.Knapsack(x, weights, upper),
        sp.Linear(x, weights, lower, upper),
    )
    case.add_factor(factors[kind])
    case.add_row(columns, lower, upper, weights)


def add_template(case, template, planted, rng):
    """A small factor, signed to allow `planted`, with a column for each of its configurations."""
    scope = rng.choice(len(planted), template.size, replace=False)
    is_allowed = template.configuration_scores > -np.inf
    configurations = list_assignments(template.size)[is_allowed]
    is_negated = planted[scope] ^ rng.choice(configurations)
    literals = sp.concatenate([case.x, ~case.x])[scope + len(planted) * is_negated]
    case.add_factor(template.build_factor(literals))
    choices = case.add_columns(template.configuration_scores[is_allowed])
    case.add_row(choices, 1, 1)
    for column, is_on in zip(scope, (configurations ^ is_negated).T, strict=True):
        case.add_balance(choices[is_on == 1], column)


STRUCTURES = add_tables, add_sequence, add_matching, add_tree, add_free_variables


class MilpGraphSampler(MixedGraphSampler):
    def draw_case(self, sizes=(30, 300)):
        """Most graphs allow a planted assignment, but for the scores that are `-inf`."""
        rng = self.rng
        size = round(np.exp(rng.uniform(*np.log(sizes))))
        finite_style = "real" if self.style == "forbidding" else self.style
        scores = draw_scores(rng, size, finite_style, self.scale)
        scores[rng.integers(size, size=2 * (self.style == "forbidding"))] = -np.inf
        case, planted = MilpCase(scores, self.scale), np.zeros(size, int)
        for columns in np.array_split(np.arange(size), rng.integers(1, 4)):
            rng.choice(STRUCTURES)(case, columns, planted, rng, self._draw_scores)
        for _ in range(rng.integers(1, 4)):
            add_weighted_sum(case, planted, rng)
        planted ^= rng.random(size) < rng.choice([0, 0.3], p=[0.9, 0.1])
        templates = [each for each in self.templates if each.configuration_scores.max() > -np.inf]
        if rng.random() < 0.8:  # a custom factor changes which methods apply
            templates = [each for each in templates if each.family != "CustomFactor"]
        for index in rng.integers(len(templates), size=rng.integers(1, 3 + size // 8)):
            add_template(case, templates[index], planted, rng)
        return case
