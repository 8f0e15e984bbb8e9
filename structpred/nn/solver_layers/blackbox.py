"""Layers whose gradient is a finite difference of two optima."""

from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np
import torch

from structpred.arrays import Array
from structpred.nn.decoder import DEFAULT_SOLVER, Decoder
from structpred.nn.solver_layers.base import PerturbedBatch, SolverLayer, check_positive, draw_array
from structpred.variables import Categorical


class BlackboxSolver(SolverLayer):
    """The optimum, with the gradient of a piecewise-linear interpolation (Vlastelica et al., 2020).

    The backward pass moves the variables' scores by `step_size` against their gradient, solves
    again, and returns the first optimum minus the second, divided by `step_size`.

    Args:
        step_size: The paper's λ. The gradient is 0 unless `step_size` times the incoming gradient
            is large enough to change the optimum.
        solver: As for `solve`, but not `"lp"`.
        warn: Whether to give a `ConvergenceWarning` when the solver does not prove optimality.
        **options: Other arguments of `solve`.

    Raises:
        ValueError: If `step_size` is not positive.
    """

    def __init__(
        self,
        step_size: float = 10.0,
        *,
        solver: str = DEFAULT_SOLVER,
        warn: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(Decoder(solver, warn, options))
        self.step_size = check_positive(step_size, "step_size")

    def _draw_noise(self, batch: PerturbedBatch) -> Array:
        return np.zeros((1, len(batch.problem.scores)))

    def _estimate_vjp(
        self, batch: PerturbedBatch, noise: Array, assignments: Array, gradient: Array
    ) -> Array:
        targets, _ = batch.solve_samples(noise - self.step_size * gradient)
        weights = np.full(batch.examples.example_count, 1 / (self.step_size * len(noise)))
        gradients = (
            batch.score_index.sum_changes(assignment, target, weights)
            for assignment, target in zip(assignments, targets, strict=True)
        )
        return reduce(np.add, gradients)


class ImplicitMLE(BlackboxSolver):
    """Implicit maximum likelihood estimation (Niepert et al., 2021).

    It is the mean of `BlackboxSolver` over perturb-and-MAP samples, with the same noise in both
    passes. Each state of a categorical variable, and each value of a binary one, has Gumbel noise.

    Args:
        sample_count: The number of solves for each graph in each pass.
        temperature: The scale of the noise.
        step_size: The paper's λ, as for `BlackboxSolver`.
        generator: The source of the noise; None for torch's default generator.
        solver: As for `solve`, but not `"lp"`.
        warn: Whether to give a `ConvergenceWarning` when the solver does not prove optimality.
        **options: Other arguments of `solve`.

    Raises:
        ValueError: If `sample_count`, `temperature` or `step_size` is not positive.
    """

    def __init__(
        self,
        sample_count: int = 1,
        temperature: float = 1.0,
        step_size: float = 10.0,
        *,
        generator: torch.Generator | None = None,
        solver: str = DEFAULT_SOLVER,
        warn: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(step_size, solver=solver, warn=warn, **options)
        self.sample_count = check_positive(sample_count, "sample_count", Integral)
        self.temperature = check_positive(temperature, "temperature")
        self.generator = generator

    def _draw_noise(self, batch: PerturbedBatch) -> Array:
        records = [record for graph in batch.graphs for record in graph.variable_records]
        is_state = np.repeat(
            [isinstance(record.variables, Categorical) for record in records],
            [len(record.scores.values) for record in records],
        )
        uniform = draw_array(torch.rand, self.sample_count, batch, self.generator)
        uniform = np.maximum(uniform, np.finfo(float).tiny)
        # The difference of a binary variable's two Gumbel variates is logistic.
        gumbel, logistic = -np.log(-np.log(uniform)), np.log(uniform / (1 - uniform))
        return self.temperature * np.where(is_state, gumbel, logistic)
