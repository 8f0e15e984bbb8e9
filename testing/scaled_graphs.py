"""Random graphs with badly scaled scores, each beside the exact score of every assignment."""

from fractions import Fraction

import numpy as np

import structpred as sp
from testing.random_factors import FACTOR_SAMPLERS
from testing.random_graphs import compute_assignment_index, list_assignments

FLOAT32_MIN = float(np.finfo(np.float32).min)


def make_distortion(fraction, draw_values):
    def distort(rng, scores):
        return np.where(rng.random(scores.shape) < fraction, draw_values(rng, scores), scores)

    return distort


MASKS = {
    "mask 1e4": make_distortion(0.2, lambda rng, s: -1e4),
    "mask 1e9, added": make_distortion(0.2, lambda rng, s: s - 1e9),
    "mask 1e14": make_distortion(0.2, lambda rng, s: -1e14),
    "mask float32": make_distortion(0.2, lambda rng, s: FLOAT32_MIN),
    "two masks": make_distortion(0.2, lambda rng, s: rng.choice([-1e9, -1e30], s.shape)),
    "unrelated masks": make_distortion(0.2, lambda rng, s: -(10 ** rng.uniform(5, 30, s.shape))),
}
DISTORTIONS = MASKS | {
    "offset 1e5": lambda rng, s: s + 1e5,
    "offset 1e9": lambda rng, s: s + 1e9,
    "offset -1e9": lambda rng, s: s - 1e9,
    "offset for each array": lambda rng, s: s + 1e9 * rng.normal(),
    "offset and mask": lambda rng, s: np.where(rng.random(s.shape) < 0.2, -1e30, s + 1e9),
    "reward 1e9": make_distortion(0.2, lambda rng, s: s + 1e9),
    "reward 1e30": make_distortion(0.2, lambda rng, s: 1e30),
    "rewards and costs": make_distortion(
        0.3, lambda rng, s: rng.choice([1e20, -1e20, 1e9], s.shape)
    ),
    "unrelated rewards": make_distortion(0.2, lambda rng, s: 10 ** rng.uniform(3, 20, s.shape)),
}


def convert_to_fraction(score):
    return Fraction(score) if score > -np.inf else -np.inf


class ScaledCase:
    """One factor of a given family and a few of any, all of which allow a planted assignment."""

    def __init__(self, seed, family, distort, convert=lambda scores: scores, size=9):
        """`distort` makes the scores. The graph takes them through `convert`, unlike the oracle."""
        rng, self.graph = np.random.default_rng(seed), sp.FactorGraph()
        scores, self.assignments = distort(rng, rng.normal(size=size)), list_assignments(size)
        self.x, planted = self.graph.binary(convert(scores)), rng.integers(2, size=size)
        self.totals = np.where(self.assignments, [convert_to_fraction(s) for s in scores], 0).sum(1)
        others = [name for name in FACTOR_SAMPLERS if name != "CustomFactor"]
        for name in family, *rng.choice(others, rng.integers(3)):
            count, build_factor, factor_scores = draw_factor(rng, name, distort, convert)
            allowed = np.flatnonzero(factor_scores > -np.inf)
            scope = rng.choice(size, count, replace=count > size)
            is_negated = (
                planted[scope]
                != list_assignments(count)[rng.choice(allowed) if len(allowed) else 0]
            )
            is_negated &= name != family or seed % 2 == 0
            self.graph.add(
                build_factor(sp.concatenate([self.x, ~self.x])[scope + size * is_negated])
            )
            bits = self.assignments[:, scope] ^ is_negated
            self.totals = self.totals + factor_scores[compute_assignment_index(bits)]
        self.optimum = self.totals.max()

    def get_score(self, solution):
        return self.totals[compute_assignment_index(solution[self.x])]


def draw_factor(rng, family, distort, convert):
    """A factor's size, its builder, and the exact score of each of its configurations.

    The sampler's score function adds floats. It is linear in the scores, so it is evaluated on
    each 40-bit digit of the scores, which it adds without rounding.
    """
    parameters, seed = [], rng.integers(1 << 30)

    def draw_scores(shape):
        parameters.append(np.asarray(distort(rng, rng.normal(size=shape)), float))
        return parameters[-1]

    def draw_with_parameters(arrays):
        return FACTOR_SAMPLERS[family](np.random.default_rng(seed), lambda _: arrays.pop(0))

    size, _, score_configuration = FACTOR_SAMPLERS[family](np.random.default_rng(seed), draw_scores)
    build_factor = draw_with_parameters([convert(array) for array in parameters])[1]
    if family == "BinaryTable":  # it is not linear, but collects a single score
        return (
            size,
            build_factor,
            np.array(
                [convert_to_fraction(score_configuration(row)) for row in list_assignments(size)]
            ),
        )
    rows, score_constraint = (
        list_assignments(size),
        draw_with_parameters([0 * array for array in parameters])[2],
    )
    totals = np.array([convert_to_fraction(score_constraint(row)) for row in rows], object)
    allowed, remainders = np.flatnonzero(totals > -np.inf), parameters
    while (largest := max((np.abs(array).max(initial=0) for array in remainders), default=0)) > 0:
        unit = 2.0 ** (np.frexp(largest)[1] - 40)
        digits = [np.trunc(array / unit) for array in remainders]
        remainders = [array - unit * digit for array, digit in zip(remainders, digits, strict=True)]
        score_configuration = draw_with_parameters(digits)[2]
        for index in allowed:
            totals[index] += Fraction(unit) * Fraction(float(score_configuration(rows[index])))
    return size, build_factor, totals
