"""Small random graphs, each with a brute-force oracle that is independent of the library."""

import itertools
from functools import cache

import numpy as np

import structpred as sp

STATUSES = {
    "lp": {"optimal", "feasible", "infeasible", "unknown"},
    "ad3": {"optimal", "feasible", "infeasible"},
    "auto": {"optimal", "infeasible"},
    "exact": {"optimal", "infeasible"},
    "cpsat": {"optimal", "infeasible"},
}


@cache
def list_assignments(size):
    """Return all 0/1 vectors of length `size`, in lexicographic order."""
    return np.array(list(itertools.product([0, 1], repeat=size)), int)


def compute_assignment_index(values):
    """Return the row of `list_assignments` that equals each `values[..., :]`."""
    return values @ (1 << np.arange(values.shape[-1])[::-1])


class GraphCase:
    """A graph over `x`, and the total score of each of its `assignments`."""

    def __init__(self, scores):
        self.graph = sp.FactorGraph()
        self.x = self.graph.binary(scores)
        self.assignments = list_assignments(len(scores))
        self.totals = np.where(self.assignments, scores, 0.0).sum(1)
        self.magnitude = np.abs(scores[np.isfinite(scores)]).sum()

    def draw_literals(self, rng, count):
        """Return random literals, which may repeat, and their values in every assignment."""
        size = len(self.x)
        indices = rng.choice(size, count, replace=count > size or rng.random() < 0.2)
        return self.select_literals(indices, rng.random(count) < 0.3)

    def select_literals(self, indices, is_negated):
        literals = sp.concatenate([self.x, ~self.x])[indices + len(self.x) * is_negated]
        return literals, self.assignments[:, indices] ^ is_negated

    def add_constraint(self, factor, is_satisfied):
        self.add_factor(factor, np.where(is_satisfied, 0.0, -np.inf))

    def add_factor(self, factor, assignment_scores, parameters=()):
        """Add a factor. Its `parameters` count towards the magnitude, which scales tolerances."""
        self.graph.add(factor)
        self.totals = self.totals + assignment_scores
        self.magnitude += np.abs(np.asarray(parameters)[np.isfinite(parameters)]).sum()

    def get_score(self, assignment):
        return self.totals[compute_assignment_index(np.asarray(assignment, int))]


def draw_scores(rng, shape, style, scale):
    """Draw real scores, tied ones, or ones with `-inf` among them."""
    scores = rng.integers(-1, 2, shape) * 1.0 if style == "ties" else rng.normal(size=shape)
    return np.where(rng.random(shape) < 0.12 * (style == "forbidding"), -np.inf, scores * scale)


def add_logic_factor(case, rng, draw):
    x, bits = case.draw_literals(rng, rng.choice(6, p=[0.01, 0.04, 0.25, 0.35, 0.25, 0.1]))
    pair, pair_bits = case.draw_literals(rng, 2)
    count, output = bits.sum(1), pair_bits[:, 0]
    match rng.integers(9):
        case 0:
            case.add_constraint(sp.ExactlyOne(x), count == 1)
        case 1:
            case.add_constraint(sp.ExactlyOne(x, out=pair[0]), count == output)
        case 2:
            case.add_constraint(sp.AtMostOne(x), count <= 1)
        case 3:
            case.add_constraint(sp.Or(x), count >= 1)
        case 4:
            case.add_constraint(sp.Or(x, out=pair[0]), (count >= 1) == output)
        case 5:
            case.add_constraint(sp.And(x, out=pair[0]), (count == len(x)) == output)
        case 6:
            case.add_constraint(sp.Implies(pair[0], pair[1]), pair_bits[:, 0] <= pair_bits[:, 1])
        case _:
            score = 2 * draw(())
            factor = sp.Pair(pair[0], pair[1], score)
            case.add_factor(factor, np.where(pair_bits.all(1), score, 0), [score])


def draw_random_case(seed, scale=1.0, add_factor=add_logic_factor, sizes=(2, 12)):
    rng = np.random.default_rng(seed)
    style = rng.choice(["real", "real", "ties", "forbidding"])

    def draw(shape):
        return draw_scores(rng, shape, style, scale)

    case = GraphCase(draw(rng.integers(*sizes)))
    for _ in range(rng.integers(0, len(case.x) + 2)):
        add_factor(case, rng, draw)
    return case


def check_guarantees(case, solution, solver):
    """Assert that the status, score and bound of `solution` agree with enumeration."""
    assert solution.status in STATUSES[solver]
    optimum, tolerance = case.totals.max(), 1e-9 * case.magnitude
    assert solution.bound >= optimum - tolerance / 100
    if solution.status == "infeasible":
        assert optimum == solution.bound == solution.score == -np.inf
    elif solution.status == "unknown":
        assert solution.score == -np.inf < solution.bound
    else:
        assert abs(solution.score - case.get_score(solution[case.x])) <= tolerance / 100
        assert solution.bound >= solution.score
        if solution.status == "optimal":
            assert solution.bound - solution.score <= tolerance
