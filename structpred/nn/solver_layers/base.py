"""Solving under perturbed scores, and the forward pass that the layers share."""

from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from structpred.arrays import MAX_SCORE, Array, compute_offsets
from structpred.graph import FactorGraph, list_graphs
from structpred.nn.decoder import Decoder, concatenate_assignments
from structpred.nn.eager import disable_tracing
from structpred.nn.gold import Graphs
from structpred.nn.layer import split_marginals
from structpred.nn.margins import ScoreIndex, build_example_index, flatten_relaxations
from structpred.nn.rescoring import add_unary_scores
from structpred.nn.tensors import link_scores
from structpred.solution import Solution


class PerturbedBatch:
    """Some graphs, which are solved for each row of offsets to their variables' scores."""

    def __init__(self, graphs: Sequence[FactorGraph], batched: bool, decoder: Decoder) -> None:
        self.linked_scores, self.decoder = link_scores(graphs), decoder
        self.graphs = [graph.copy() for graph in graphs]  # the caller may rescore before backward
        self.problem, self.examples = (
            flatten_relaxations(graphs),
            build_example_index(graphs, batched),
        )
        self.score_index = ScoreIndex(self.problem, self.examples)

    def solve_samples(self, offsets: Array) -> tuple[Array, list[list[Solution]]]:
        """Return assignments shaped like `offsets[sample, variable]`, and each graph's results."""
        boundaries, count = compute_offsets([g.size for g in self.graphs])[1:-1], len(self.graphs)
        solutions = self.decoder.solve_graphs(
            [
                perturbed
                for row in offsets
                for perturbed in map(add_unary_scores, self.graphs, np.split(row, boundaries))
            ]
        )
        assignments = concatenate_assignments(solutions).reshape(offsets.shape)
        return assignments, [solutions[i::count] for i in range(count)]


class SolverLayer(torch.nn.Module):
    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder = decoder

    @disable_tracing
    def forward(self, graphs: Graphs, *, batched: bool = False) -> Any:
        """Solve the graphs.

        Args:
            graphs: A graph, or a list of them.
            batched: Whether the first axis of all variables indexes independent examples.

        Returns:
            A `Marginals` for a single graph, or else a list of them, on the device of the scores.

        Raises:
            ValueError: If a graph is infeasible, or a tensor of scores changed after it was passed
                to its graph.
        """
        batch = PerturbedBatch(list_graphs(graphs), batched, self.decoder)
        noise = self._draw_noise(batch)
        assignments, solutions = batch.solve_samples(noise)
        values = _EstimatedGradientFunction.apply(
            batch.linked_scores.scores,
            assignments.mean(0),
            lambda gradient: self._estimate_vjp(batch, noise, assignments, gradient),
        )
        marginals = split_marginals(
            batch.graphs,
            batch.linked_scores.cast_result(values),
            [all(solution.status == "optimal" for solution in row) for row in solutions],
            [max(solution.iterations for solution in row) for row in solutions],
        )
        return marginals[0] if isinstance(graphs, FactorGraph) else marginals

    def _draw_noise(self, batch: PerturbedBatch) -> Array:
        """Return offsets to the scores, of shape `[sample, variable]`."""
        raise NotImplementedError

    def _estimate_vjp(
        self, batch: PerturbedBatch, noise: Array, assignments: Array, gradient: Array
    ) -> Array:
        """Return the gradient of all scores, given that of the variables' values."""
        raise NotImplementedError


class _EstimatedGradientFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, scores: Tensor, values: Array, estimate_vjp: Callable[[Array], Array]
    ) -> Tensor:
        ctx.estimate_vjp, ctx.is_allowed = estimate_vjp, (scores > -np.inf).numpy()
        return torch.from_numpy(values)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        used_gradient = np.where(ctx.is_allowed[: len(gradient)], gradient.numpy(), 0.0)
        if not (np.abs(used_gradient) <= MAX_SCORE).all():  # mixed precision looks for a NaN
            return gradient.new_full(ctx.is_allowed.shape, torch.nan), None, None
        return torch.from_numpy(ctx.estimate_vjp(used_gradient)), None, None


def draw_array(
    draw: Callable[..., Tensor],
    sample_count: int,
    batch: PerturbedBatch,
    generator: torch.Generator | None,
) -> Array:
    shape, device = (sample_count, len(batch.problem.scores)), generator and generator.device
    return (
        draw(shape, generator=generator, dtype=torch.float64, device=device or "cpu").cpu().numpy()
    )


def check_positive(value: Any, name: str, number_type: type = Real) -> Any:
    if not (isinstance(value, number_type) and 0 < value < np.inf):  # type: ignore[operator]
        noun = "integer" if number_type is Integral else "finite number"
        raise ValueError(f"{name} must be a positive {noun}, not {value!r}")
    return value
