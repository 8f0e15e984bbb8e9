"""The choice between exact and approximate inference for one example."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.encoding import TimeLimitError
from structpred.files import InputError
from structpred.graph import FactorGraph
from structpred.inference.sum_product.approximation import Estimate, approximate_beliefs
from structpred.inference.sum_product.centering import center_problem
from structpred.inference.sum_product.junction_tree import JunctionTree, plan_junction_tree
from structpred.inference.sum_product.lowering import Lowering
from structpred.inference.sum_product.masks import MaskTier, compute_corrections, reduce_masks
from structpred.jit.timer import import_untimed
from structpred.problem.examples import split_by_example
from structpred.problem.expansion import expand_lazy_constraints
from structpred.problem.flat import Problem
from structpred.problem.flattening import flatten_graphs
from structpred.problem.limits import UNLIMITED, Limits
from structpred.problem.selection import select_subproblems
from structpred.solvers.elimination.consistency import find_supported_states
from structpred.solvers.elimination.slices import NEGLIGIBLE_WORK

_EXACT_SHARE = 0.85  # of the time; the rest is for an approximation if elimination overruns


class WorkLimits(NamedTuple):
    """Limits on deterministic work, in about seconds, for one example."""

    exact_work: float = 20.0
    approximate_work: float = 2.0
    has_bounds: bool = True
    is_thorough: bool = True  # whether to try cutsets, and large tables for dynamic programs


#: For a whole batch as one example, which saves about 2 ms of planning for each of its own.
JOINED_BUDGET = WorkLimits(exact_work=0.5, is_thorough=False)


class Example(NamedTuple):
    """One subproblem with well-scaled scores, and the indices of those in the flat form."""

    problem: Problem
    offset: float  # what centring subtracted from the score of every assignment
    mask_tiers: list[MaskTier]
    variable_origin: Array
    value_origin: Array

    @classmethod
    def build_from_problem(cls, problem: Problem, *origins: Array) -> "Example":
        reduced, mask_tiers = reduce_masks(problem)
        return cls(*center_problem(reduced), mask_tiers, *origins)

    def compute_offsets(self, totals: Array) -> Array:
        """Return what to add to log-partitions of `problem` to get those of the graph's scores."""
        return self.offset + compute_corrections(self.mask_tiers, self.offset + totals)


def list_examples(graph: FactorGraph, batched: bool) -> list[Example]:
    """Return the examples of `graph`, which is a single one unless `batched`."""
    if graph.score_cutoff > -np.inf:
        raise InputError(
            "marginals, samples and likelihoods cannot apply the file's bound on the total cost. "
            "To drop it, set graph.score_cutoff = -math.inf, or convert the file to .LG"
        )
    if not batched:
        problem = flatten_graphs([expand_lazy_constraints(graph)])
        origins = np.arange(len(problem.scores)), np.arange(len(problem.factors.values))
        return [Example.build_from_problem(problem, *origins)]
    split, examples = split_by_example([graph]), []
    values = split.problem.factors.values
    indexed = _replace_values(split.problem, np.arange(len(values)))
    for index in range(indexed.subproblem_count):
        selection = select_subproblems(indexed, np.array([index]))
        value_origin = selection.problem.factors.values
        problem = _replace_values(selection.problem, values[value_origin])
        variable_origin = split.variable_origin[selection.variable_origin]
        examples.append(Example.build_from_problem(problem, variable_origin, value_origin))
    return examples


def _replace_values(problem: Problem, values: Array) -> Problem:
    return problem._replace(factors=problem.factors._replace(values=values))


class InferencePlan:
    """How one problem is summed: by a junction tree if one fits the budget and the time.

    Otherwise it is summed by belief propagation, on `limits.device` if that is not None.

    Raises:
        ValueError: If a factor without a sum-product routine is too large to enumerate.
    """

    def __init__(self, problem: Problem, budget: WorkLimits, limits: Limits = UNLIMITED) -> None:
        self.problem, self.budget, self.limits = problem, budget, limits
        self._exact_limits = limits.tighten_deadline(_EXACT_SHARE * limits.get_remaining_seconds())
        self.lowering = Lowering(problem)
        self.is_kept, self.junction_tree = self._plan_elimination(self.lowering)
        can_expand = bool(self.lowering.model.regions) or not self.lowering.is_exact
        can_expand &= budget.is_thorough
        if can_expand and not self.is_exact and self._exact_limits.get_remaining_seconds() > 0:
            lowering = Lowering(problem, is_expanded=True)
            is_kept, junction_tree = self._plan_elimination(lowering)
            if is_kept is None or junction_tree is not None:
                self.lowering, self.is_kept, self.junction_tree = lowering, is_kept, junction_tree

    @property
    def is_exact(self) -> bool:
        return self.lowering.is_exact and (self.is_kept is None or self.junction_tree is not None)

    @property
    def method(self) -> str:
        is_eliminated = self.is_kept is None or self.junction_tree is not None
        return "junction tree" if is_eliminated else "belief propagation"

    @property
    def runs_on_device(self) -> bool:
        return self.limits.device is not None and self.method == "belief propagation"

    def compute_estimate(self, inverse_temperature: float = 1.0) -> Estimate:
        """Run the plan with all scores scaled. If time runs out, the plan becomes approximate."""
        if self.runs_on_device:
            return _propagate_on_device([self], self.limits, inverse_temperature)[0]
        model, estimate = self.lowering.model.scale_scores(inverse_temperature), None
        if self.junction_tree is not None:
            try:
                beliefs = self.junction_tree.compute_beliefs(model, self._exact_limits)
                estimate = Estimate(beliefs, beliefs.log_partition, beliefs.log_partition)
            except TimeLimitError:
                self.junction_tree = None
        if estimate is None:
            _, max_work, has_bounds, _ = self.budget
            estimate = approximate_beliefs(model, self.is_kept, max_work, self.limits, has_bounds)
        return _discard_invalid_bounds(self, estimate)

    def _plan_elimination(self, lowering: Lowering) -> tuple[Array | None, JunctionTree | None]:
        """Return the arc-consistent states, or None if there are none, and the junction tree."""
        is_kept, limits = find_supported_states(lowering.model.tables), self._exact_limits
        if is_kept is not None:
            with suppress(TimeLimitError):
                seconds = max(limits.get_remaining_seconds(), NEGLIGIBLE_WORK)
                max_work = min(self.budget.exact_work, seconds)
                arguments = lowering.model, is_kept, max_work, limits
                return is_kept, plan_junction_tree(*arguments, may_branch=self.budget.is_thorough)
        return is_kept, None


def iter_estimates(
    plans: Iterable[InferencePlan], limits: Limits = UNLIMITED
) -> Iterator[tuple[int, InferencePlan, Estimate]]:
    """Yield each plan with its index and its estimate.

    The plans that run on a device come last: they run as one batch, within `limits`.
    """
    deferred = {}
    for index, plan in enumerate(plans):
        if plan.runs_on_device:
            deferred[index] = plan
        else:
            yield index, plan, plan.compute_estimate()
    if batch := list(deferred.values()):
        limits = replace(limits, device=batch[0].limits.device)
        yield from zip(deferred, batch, _propagate_on_device(batch, limits, 1.0), strict=True)


def _propagate_on_device(
    plans: list[InferencePlan], limits: Limits, inverse_temperature: float
) -> list[Estimate]:
    backend = import_untimed("structpred.inference.sum_product.device_propagation")
    examples = [backend.DeviceExample(p.lowering, p.is_kept, inverse_temperature) for p in plans]
    estimates = backend.propagate_beliefs(examples, plans[0].budget.approximate_work, limits)
    return list(map(_discard_invalid_bounds, plans, estimates))


def _discard_invalid_bounds(plan: InferencePlan, estimate: Estimate) -> Estimate:
    """The bounds of a model with an approximated sum are not those of the problem."""
    return estimate if plan.lowering.is_exact else Estimate(estimate.beliefs, -np.inf, np.inf)
