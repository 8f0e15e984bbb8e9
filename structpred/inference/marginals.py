"""`infer_marginals`: the marginals and the log-partition of any graph."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, overload

import numpy as np

from structpred.arrays import Array
from structpred.backends.base import Semiring
from structpred.backends.numba_backend.structures import run_inference
from structpred.backends.terms import decompose_graph
from structpred.graph import FactorGraph, list_graphs
from structpred.inference.graph_values import scatter_term_values, solve_by_example
from structpred.inference.sum_product.dispatch import (
    Example,
    InferencePlan,
    WorkLimits,
    iter_estimates,
    list_examples,
)
from structpred.inference.sum_product.masks import can_sum_terms
from structpred.problem.limits import MAX_ITERATIONS, Limits, create_limits
from structpred.solution import VariableValues
from structpred.solvers.device.driver import resolve_device
from structpred.variables import Variables

_FEASIBILITY_SHARE = 0.05  # of the time
_MAX_FEASIBILITY_SECONDS = 10.0


class Marginals:
    """The marginals of a graph, where probability is proportional to `exp(score)`.

    `marginals[x]` is shaped like the scores of `x`: the probability that each binary variable is
    on, or that each categorical variable has each state. It is 0 on padding, and throughout an
    infeasible example.

    Args:
        values: The marginals.
        totals: The log-partition, its lower bound and its upper bound.
        is_exact: Whether every example is exact.
        method: The name of the method.

    Attributes:
        log_partition: The natural logarithm of the normaliser; `-inf` for an infeasible graph.
            With `batched`, this and the bounds are arrays with an entry for each example.
        lower_bound: A lower bound on the true log-partition. It may be `-inf`.
        upper_bound: An upper bound, which may be `inf`. In an exact example, the bounds are equal.
        is_exact: False if the marginals and `log_partition` are estimates in some example.
        method: `"dynamic programming"`, `"junction tree"` or `"belief propagation"`.
    """

    def __init__(self, values: VariableValues, totals: Any, is_exact: bool, method: str) -> None:
        self._values, self.is_exact, self.method = values, is_exact, method
        self.log_partition, self.lower_bound, self.upper_bound = totals

    def __getitem__(self, variables: Variables) -> Array:
        return self._values[variables]

    def __repr__(self) -> str:
        log_partition = np.array2string(np.asarray(self.log_partition), precision=6, threshold=6)
        return (
            f"Marginals(log_partition={log_partition}, is_exact={self.is_exact}, "
            f"method={self.method!r})"
        )


@overload
def infer_marginals(
    graphs: FactorGraph, batched: bool = ..., time_limit: float | None = ..., device: Any = ...
) -> Marginals: ...
@overload
def infer_marginals(
    graphs: Iterable[FactorGraph],
    batched: bool = ...,
    time_limit: float | None = ...,
    device: Any = ...,
) -> list[Marginals]: ...
def infer_marginals(
    graphs: FactorGraph | Iterable[FactorGraph],
    batched: bool = False,
    time_limit: float | None = None,
    device: Any = None,
) -> Marginals | list[Marginals]:
    """Compute the marginals and the log-partition of a graph, or of each graph of a list.

    The result is exact where that is affordable, and otherwise an estimate with `is_exact` False.

    Args:
        graphs: A graph, or a list of them.
        batched: Whether the first axis of all variables indexes independent examples, each of
            which gets its own log-partition.
        time_limit: Seconds for the whole call. Without it, each example gets a fixed amount of
            work, and the result is deterministic.
        device: The torch device, such as `"cuda"`, that runs belief propagation for the examples
            that are not exact; None for the CPU.

    Returns:
        `Marginals`; for a list, one for each graph.

    Raises:
        TypeError: If `graphs` holds another type.
        ValueError: If `time_limit` is negative, `device` is not available, or a custom factor is
            too large to enumerate; with `batched`, if first axes differ or a factor joins examples.
    """
    limits, graph_list = create_limits(MAX_ITERATIONS, time_limit, 1), list_graphs(graphs)
    limits, results = replace(limits, device=resolve_device(device)), []
    for index, graph in enumerate(graph_list):
        if can_sum_terms(graph, batched):
            values, totals, is_exact, method = _infer_structures(graph, batched)
        else:
            seconds = limits.get_remaining_seconds() / (len(graph_list) - index)
            values, totals, is_exact, method = _infer_examples(
                graph, batched, limits.tighten_deadline(seconds)
            )
        variable_values = VariableValues(graph.graph_identity, values, "")
        results.append(
            Marginals(
                variable_values, totals if batched else totals[:, 0].tolist(), is_exact, method
            )
        )
    return results[0] if isinstance(graphs, FactorGraph) else results


def _infer_structures(graph: FactorGraph, batched: bool) -> tuple[Array, Array, bool, str]:
    decomposition = decompose_graph(graph, batched)
    results = [run_inference(term.batch, Semiring.LOG) for term in decomposition.terms]
    totals = np.sum([decomposition.sum_by_example(result.totals) for result in results], 0)
    is_feasible = (totals > -np.inf)[:, None]
    arrays = [result.marginals.reshape(len(totals), -1) * is_feasible for result in results]
    (values,) = scatter_term_values(graph, decomposition.terms, arrays)
    return values, np.tile(totals, (3, 1)), True, "dynamic programming"


def _iter_plans(examples: list[Example], limits: Limits) -> Iterator[InferencePlan]:
    """Give each example an equal share of the time that remains when it is planned."""
    budget = WorkLimits() if limits.deadline == np.inf else WorkLimits(np.inf, np.inf)
    for index, example in enumerate(examples):
        seconds = limits.get_remaining_seconds() / (len(examples) - index)
        yield InferencePlan(example.problem, budget, limits.tighten_deadline(seconds))


def _infer_examples(
    graph: FactorGraph, batched: bool, limits: Limits
) -> tuple[Array, Array, bool, str]:
    examples = list_examples(graph, batched)
    inference_limits = limits.tighten_deadline(
        (1 - _FEASIBILITY_SHARE) * limits.get_remaining_seconds()
    )
    values, totals = np.zeros(graph.size), np.empty((3, len(examples)))
    is_exact, method = np.empty(len(examples), bool), "junction tree"
    plans = _iter_plans(examples, inference_limits)
    for index, plan, (beliefs, *bounds) in iter_estimates(plans, inference_limits):
        example = examples[index]
        values[example.variable_origin] = plan.lowering.compute_variable_marginals(beliefs)
        totals[:, index] = beliefs.log_partition, *bounds
        totals[:, index] += example.compute_offsets(totals[:, index])
        is_exact[index] = plan.is_exact
        method = plan.method if method == "junction tree" else method
    estimates, lower, upper = totals
    time_limit = min(limits.get_remaining_seconds(), _MAX_FEASIBILITY_SECONDS)
    if time_limit > 0 and ((lower == -np.inf) & (upper > -np.inf)).any():
        # Propagation can miss that a graph is infeasible. Any assignment also gives a bound.
        (result,) = solve_by_example([graph], batched, time_limit=time_limit)
        lower[~is_exact] = np.maximum(lower, result.score)[~is_exact]
        upper[result.bound == -np.inf] = -np.inf
    for index in np.flatnonzero(upper == -np.inf).tolist():
        values[examples[index].variable_origin], is_exact[index] = 0, True
    estimates[:] = estimates.clip(lower, upper)
    return values, totals, bool(is_exact.all()), method
