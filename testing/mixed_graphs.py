"""Random graphs that mix every factor family, cheaply enough to draw very many."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from testing.random_factors import FACTOR_SAMPLERS
from testing.random_graphs import GraphCase, compute_assignment_index, draw_scores, list_assignments


class FactorTemplate(NamedTuple):
    """A factor that can be put on any literals, with the score of each of its configurations."""

    family: str
    size: int
    build_factor: Callable
    configuration_scores: np.ndarray
    parameters: np.ndarray


class MixedGraphSampler:
    """Draws graphs from a fixed list of factors, whose scores share a style and a scale."""

    def __init__(self, seed, factors_per_family):
        self.rng = rng = np.random.default_rng(seed)
        self.style = ["real", "ties", "real", "forbidding"][seed % 4]
        self.scale = [1.0, 1e-6, 1e4, 1.0, 1e6][seed % 5]
        self.templates = [
            self._draw_template(family)
            for family in FACTOR_SAMPLERS
            for _ in range(factors_per_family)
        ]
        rng.shuffle(self.templates)

    def _draw_scores(self, shape):
        return draw_scores(self.rng, shape, self.style, self.scale)

    def _draw_template(self, family):
        arrays = []
        size, build_factor, score_configuration = FACTOR_SAMPLERS[family](
            self.rng, lambda shape: arrays.append(self._draw_scores(shape)) or arrays[-1]
        )
        scores = np.array([score_configuration(row) for row in list_assignments(size)], float)
        parameters = np.concatenate([[], *map(np.ravel, arrays)])
        return FactorTemplate(family, size, build_factor, scores, parameters)

    def draw_case(self):
        """Most factors are signed to allow a planted assignment, or few graphs would have any."""
        rng = self.rng
        case = GraphCase(self._draw_scores(rng.integers(4, 12)))
        variable_count, planted = len(case.x), rng.integers(2, size=len(case.x))
        case.families = set()
        for index in rng.integers(len(self.templates), size=rng.integers(1, 7)):
            family, size, build_factor, scores, parameters = self.templates[index]
            may_repeat = size > variable_count or rng.random() < 0.1
            scope = rng.choice(variable_count, size, replace=may_repeat)
            (allowed,) = np.nonzero((scores > -np.inf) | (rng.random() < 0.1))
            configuration = list_assignments(size)[rng.choice(allowed) if len(allowed) else 0]
            x, bits = case.select_literals(scope, planted[scope] != configuration)
            assignment_scores = scores[compute_assignment_index(bits)]
            # A parameter may serve two factors.
            case.add_factor(build_factor(x), assignment_scores, parameters.repeat(2))
            case.families.add(family)
        return case
