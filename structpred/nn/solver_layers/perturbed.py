"""The perturbed optimiser and its Fenchel-Young loss."""

from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from structpred.arrays import Array
from structpred.nn.costs import Cost
from structpred.nn.decoder import DEFAULT_SOLVER, Decoder
from structpred.nn.eager import disable_tracing
from structpred.nn.gold import Graphs, match_graphs_with_gold
from structpred.nn.latent import infer_latent_variables
from structpred.nn.margins import join_changes
from structpred.nn.nearest_feasible import replace_infeasible_targets
from structpred.nn.reduction import LossReduction, check_reduction, reduce_margins
from structpred.nn.solver_layers.base import PerturbedBatch, SolverLayer, check_positive, draw_array
from structpred.nn.targets import join_targets, read_loss_targets


class PerturbedSolver(SolverLayer):
    """The mean optimum under normal noise on the variables' scores (Berthet et al., 2020).

    Its gradient is an unbiased estimate, and the backward pass needs no solve.

    Args:
        sample_count: The number of solves for each graph. More give less variance.
        temperature: The standard deviation of the noise.
        generator: The source of the noise; None for torch's default generator.
        solver: As for `solve`, but not `"lp"`.
        warn: Whether to give a `ConvergenceWarning` when the solver does not prove optimality.
        **options: Other arguments of `solve`.

    Raises:
        ValueError: If `sample_count` or `temperature` is not positive.
    """

    def __init__(
        self,
        sample_count: int = 10,
        temperature: float = 1.0,
        *,
        generator: torch.Generator | None = None,
        solver: str = DEFAULT_SOLVER,
        warn: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(Decoder(solver, warn, options))
        self.sample_count = check_positive(sample_count, "sample_count", Integral)
        self.temperature = check_positive(temperature, "temperature")
        self.generator = generator

    @disable_tracing
    def compute_loss(
        self,
        graphs: Graphs,
        gold: Any,
        *,
        cost: Cost = 0.0,
        batched: bool = False,
        reduction: LossReduction = "sum",
    ) -> Tensor:
        """The Fenchel-Young loss: the mean margin of the optimum over gold under noisy scores.

        Its gradient is the mean optimum minus gold.

        Args:
            graphs: A graph, or a list of them.
            gold: As for `hinge_loss`.
            cost: As for `hinge_loss`.
            batched: Whether the first axis of all variables indexes independent examples.
                Otherwise each graph is one example.
            reduction: `"sum"` or `"mean"` over the examples, or `"none"`.

        Returns:
            The loss, on the device of the scores and in at least float32.

        Raises:
            ValueError: If a graph is infeasible, gold has a wrong shape or value, or a tensor of
                scores changed after it was passed to its graph.
        """
        check_reduction(reduction)
        graph_list, gold_list = match_graphs_with_gold(graphs, gold)
        batch = PerturbedBatch(graph_list, batched, self.decoder)
        targets = read_loss_targets(graph_list, gold_list, cost, batched)
        targets = replace_infeasible_targets(
            graph_list, batch.problem, targets, batch.examples, self.decoder
        )
        gold_values = infer_latent_variables(graph_list, targets, self.decoder)
        offsets = self._draw_noise(batch) + join_targets(targets).score_offsets
        assignments, _ = batch.solve_samples(offsets)
        changes = join_changes(
            [batch.score_index.count_changes(assignment, gold_values) for assignment in assignments]
        )
        offset_margins = (offsets * (assignments.astype(float) - gold_values)).sum(0)
        margins = batch.score_index.compute_margins(batch.linked_scores.scores, changes)
        margins = margins + torch.from_numpy(batch.examples.sum_by_example(offset_margins))
        margins = batch.linked_scores.cast_result(margins / self.sample_count, torch.float32)
        return reduce_margins(margins, reduction, graphs, batched)

    def _draw_noise(self, batch: PerturbedBatch) -> Array:
        return self.temperature * draw_array(torch.randn, self.sample_count, batch, self.generator)

    def _estimate_vjp(
        self, batch: PerturbedBatch, noise: Array, assignments: Array, gradient: Array
    ) -> Array:
        """Compute the covariance of the score counts with `gradient @ noise / temperature²`.

        The Jacobian is the Hessian of the expected maximum. By its symmetry, factor scores get a
        gradient although they have no noise.
        """
        weights = np.array([batch.examples.sum_by_example(gradient * row) for row in noise])
        if len(noise) > 1:
            weights, baseline = (weights - weights.mean(0)) / (len(noise) - 1), assignments[0]
        else:  # a single sample has no covariance, so it needs an independent baseline
            (baseline,), _ = batch.solve_samples(np.zeros_like(noise))
        gradients = (
            batch.score_index.sum_changes(assignment, baseline, row / self.temperature**2)
            for assignment, row in zip(assignments, weights, strict=True)
        )
        return reduce(np.add, gradients)
