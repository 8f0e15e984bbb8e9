"""The distribution of any graph, by sum-product inference on its flat form.

The host runs it, except for belief propagation if the scores are on a GPU.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from structpred.arrays import Array, convert_to_numpy, get_shape
from structpred.graph import FactorGraph
from structpred.inference.graph_values import solve_by_example
from structpred.inference.sampling import draw_assignments
from structpred.inference.sum_product.dispatch import (
    Example,
    InferencePlan,
    WorkLimits,
    list_examples,
)
from structpred.inference.sum_product.masks import compute_corrections, count_masks
from structpred.nn.sum_product import ExampleTotals, count_scores, run_sum_product
from structpred.nn.targets import check_gold_type, read_loss_target
from structpred.nn.tensor_values import TensorValues
from structpred.nn.tensors import link_scores
from structpred.nn.terms import move_to_device
from structpred.problem.expansion import expand_lazy_constraints
from structpred.problem.flat import Problem
from structpred.problem.limits import UNLIMITED
from structpred.variables import Categorical, Variables

_APPROXIMATE_BUDGET = WorkLimits(exact_work=0.2, approximate_work=0.05, has_bounds=False)
_MAX_WELL_SCALED_TOTAL = 1e8
_COUNT_ERROR = 1e-9  # relative, in an expected number of masks


class FlatDistribution:
    """The queries of `StructuredDistribution`. Totals have a last axis of examples."""

    def __init__(
        self, graph: FactorGraph, batched: bool, approximate: bool, budget: WorkLimits | None = None
    ) -> None:
        self.graph, self._batched, self._approximate = graph, batched, approximate
        self._budget = budget or (_APPROXIMATE_BUDGET if approximate else WorkLimits())
        self._explicit_graph = expand_lazy_constraints(graph).copy()  # later changes do not count
        self._examples = list_examples(self._explicit_graph, batched)
        self.example_count, self._size = len(self._examples), graph.size
        indices = [
            i for e in self._examples for i in (e.variable_origin, graph.size + e.value_origin)
        ]
        self._score_indices = torch.from_numpy(np.concatenate([np.arange(0), *indices]))
        arrays = [a for e in self._examples for a in (e.problem.scores, e.problem.factors.values)]
        with torch.set_grad_enabled(not torch.is_inference_mode_enabled()):
            self._linked = link_scores([self._explicit_graph])
            # The examples' well-scaled scores, with the gradient of the graph's own.
            scores = self._linked.scores[self._score_indices]
            zeros = (scores - scores.detach()).where(scores.isfinite(), 0.0)
            self._scores = zeros + torch.from_numpy(np.concatenate([[], *arrays]))
        self._limits = replace(UNLIMITED, device=select_propagation_device(self._linked.device))
        self._plans = [
            self._plan_example(e.problem, index) for index, e in enumerate(self._examples)
        ]
        self.is_exact = all(plan.is_exact for plan in self._plans)

    def compute_log_partition(self) -> Tensor:
        totals = self._totals.log_partitions
        offsets = map(Example.compute_offsets, self._examples, totals.numpy(force=True))
        return self._cast_result(totals + _join_floats(offsets))

    def is_feasible(self) -> bool:
        """Whether every example has an assignment."""
        return not self._totals.log_partitions.isneginf().any()

    def is_well_scaled(self) -> bool:
        """Whether every example is feasible, and its best assignments incur no large score."""
        return bool((self._totals.log_partitions.abs() < _MAX_WELL_SCALED_TOTAL).all())

    def compute_marginals(self) -> TensorValues:
        marginals = self._totals.marginals
        joined = marginals.new_zeros(len(self._linked.scores)).index_add(
            0, self._score_indices, marginals
        )
        return self._collect_values(self._cast_result(joined[: self._size]))

    def find_mode(self) -> TensorValues:
        solver = "exact" if self.is_exact else "auto"
        (result,) = solve_by_example([self._explicit_graph], self._batched, solver)
        assignment = np.zeros(self._size, bool)
        for index in np.flatnonzero(result.score > -np.inf):
            variables = self._examples[index].variable_origin
            assignment[variables] = result.assignment[variables]
        return self._collect_values(torch.from_numpy(assignment))

    def draw_samples(self, sample_shape: tuple[int, ...]) -> TensorValues:
        generator = np.random.default_rng(torch.randint(1 << 62, (), device="cpu").item())  # type: ignore[arg-type]
        plans = zip(self._examples, self._plans, strict=True)
        draw = draw_assignments(
            self._explicit_graph, self._batched, plans, prod(sample_shape), generator
        )
        return self._collect_values(
            torch.from_numpy(draw.assignments).view(*sample_shape, self._size)
        )

    def compute_log_probability(self, value: Mapping[Variables, Any]) -> Tensor:
        sample_shape, samples = _split_samples(value)
        rows = [self.compute_log_likelihood(sample, "value") for sample in samples]
        return torch.stack(rows).view(*sample_shape, self.example_count)

    def compute_log_likelihood(self, gold: Any, argument_name: str) -> Tensor:
        """Return each example's log-probability of `gold`, or `-inf` without a gradient."""
        target = read_loss_target(self._explicit_graph, gold, 0.0, self._batched, argument_name)
        plans, is_masked = [], []
        for index, example in enumerate(self._examples):
            problem, variables = example.problem, example.variable_origin
            fixed = np.where(target.is_observed[variables], target.values[variables], problem.fixed)
            plans.append(self._plan_example(problem._replace(fixed=fixed), index))
            is_masked.append(target.has_masked_gold[variables].any())
        conditioned = run_sum_product(self._scores, plans).log_partitions
        is_infeasible = conditioned.isneginf() | torch.from_numpy(np.array(is_masked, bool))
        differences = conditioned - self._totals.log_partitions
        pairs = zip(self._examples, differences.numpy(force=True), strict=True)
        differences = differences + _join_floats(
            compute_corrections(e.mask_tiers, d) for e, d in pairs
        )
        return self._cast_result(differences.masked_fill(is_infeasible, -torch.inf))

    def compute_entropy(self) -> Tensor:
        return self._cast_result(self._totals.entropies)

    def compute_divergence(self, other: "FlatDistribution") -> Tensor:
        pairs = zip(self._examples, other._examples, strict=True)
        if not all(_has_same_factors(first.problem, second.problem) for first, second in pairs):
            raise ValueError(
                "kl_divergence needs graphs that differ only in their scores, such as a copy after "
                f"rescore, but they are {self.graph!r} and {other.graph!r}"
            )
        log_partitions, _, marginals = self._totals
        # Filling the scores, not the products, keeps masks out of the derivatives too.
        scores, other_scores = (
            item._scores.masked_fill(marginals == 0, 0.0) for item in (self, other)
        )
        examples = torch.repeat_interleave(count_scores(self._plans))
        is_forbidden = other_scores.isneginf()
        terms = marginals * (scores - other_scores.masked_fill(is_forbidden, 0.0))
        divergences = (other._totals.log_partitions - log_partitions).index_add(0, examples, terms)
        divergences = divergences + other._compute_mask_costs(marginals)
        is_infinite = other._totals.log_partitions.isneginf().index_fill(
            0, examples[is_forbidden], True
        )
        divergences = divergences.masked_fill(is_infinite, torch.inf)
        return self._cast_result(divergences.masked_fill(log_partitions.isneginf(), 0.0))

    @cached_property
    def _totals(self) -> ExampleTotals:
        # A first use under `no_grad` must not cache results that have no gradient.
        with torch.set_grad_enabled(not torch.is_inference_mode_enabled()):
            return run_sum_product(self._scores, self._plans)

    def _compute_mask_costs(self, marginals: Tensor) -> Tensor:
        """Return what reducing the masks took from the cross-entropy of `marginals` under these."""
        costs = marginals.new_zeros(self.example_count)
        for index, rows in enumerate(marginals.split(count_scores(self._plans).tolist())):
            _, offset, tiers, *_ = self._examples[index]
            counts = count_masks(tiers, offset + self._totals.log_partitions[index].item())
            for tier, count in zip(tiers, map(float, counts), strict=True):
                difference = count - rows @ torch.from_numpy(tier.multiples)
                if abs(difference) > _COUNT_ERROR * abs(count):
                    costs[index] += tier.excess * difference
        return costs

    def _plan_example(self, problem: Problem, index: int) -> InferencePlan:
        plan = InferencePlan(problem, self._budget, self._limits)
        if not (plan.is_exact or self._approximate):
            cause = (
                "its factors form too many cycles"
                if plan.lowering.is_exact
                else "a Linear factor has too many partial sums"
            )
            example = f"example {index} of " if self._batched else ""
            raise ValueError(
                f"exact inference on {example}this graph is intractable, because {cause}. Pass "
                "approximate=True for an estimate, or train with hinge_loss or sparsemap_loss, "
                "which need no partition function"
            )
        return plan

    def _cast_result(self, tensor: Tensor) -> Tensor:
        return self._linked.cast_result(tensor, at_least=torch.float32)

    def _collect_values(self, values: Tensor) -> TensorValues:
        """Split `values[..., variable index]` into the graph's arrays."""
        values = move_to_device(values, self._linked.device)
        arrays = {
            record.variables: values[
                ..., torch.from_numpy(np.array(record.variables.literals >> 1, np.int64))
            ]
            for record in self._explicit_graph.variable_records
            if record.scores.sources
        }
        return TensorValues(self.graph, arrays)


def select_propagation_device(score_device: torch.device) -> str | None:
    """Return None for the compiled routines of the CPU. MPS has no float64."""
    return None if score_device.type in ("cpu", "mps") else str(score_device)


def _join_floats(values: Iterable[Any]) -> Tensor:
    return torch.from_numpy(np.fromiter(values, float))


def _split_samples(
    value: Mapping[Variables, Any],
) -> tuple[tuple[int, ...], Iterator[dict[Variables, Array]]]:
    """Return the leading sample axes of the values, and a mapping for each sample."""
    check_gold_type(value, "value")
    arrays = {x: convert_to_numpy(values, "value") for x, values in value.items()}
    shapes = {
        x: get_shape(array)[: max(array.ndim - x.ndim + isinstance(x, Categorical), 0)]
        for x, array in arrays.items()
    }
    sample_shape = np.broadcast_shapes(*shapes.values())
    arrays = {
        x: np.broadcast_to(array, sample_shape + array.shape[len(shapes[x]) :])
        for x, array in arrays.items()
    }
    return sample_shape, (
        {x: array[i] for x, array in arrays.items()} for i in np.ndindex(sample_shape)
    )


def _has_same_factors(first: Problem, second: Problem) -> bool:
    """Whether the problems differ at most in their scores."""
    if first.families != second.families or len(first.scores) != len(second.scores):
        return False
    if not all(map(np.array_equal, first.factors[:-1], second.factors[:-1])):
        return False
    is_weight = first.count_value_references("get_score_indices") == 0
    return np.array_equal(first.factors.values[is_weight], second.factors.values[is_weight])
