"""`draw_samples`: assignments of any graph, with probability proportional to `exp(score)`."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, overload

import numpy as np

from structpred.arrays import Array
from structpred.backends.base import Semiring
from structpred.backends.numba_backend.structures import run_inference
from structpred.backends.terms import decompose_graph
from structpred.factors.structure import Structure
from structpred.graph import FactorGraph, list_graphs
from structpred.inference.graph_values import scatter_term_values, solve_by_example
from structpred.inference.sum_product.dispatch import (
    Example,
    InferencePlan,
    WorkLimits,
    list_examples,
)
from structpred.inference.sum_product.gibbs import draw_gibbs_states
from structpred.inference.sum_product.masks import can_sum_terms
from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.limits import UNLIMITED
from structpred.solution import VariableValues, decode_states
from structpred.variables import Categorical, GraphIdentity, Variables

_MAX_REJECTION_ROUNDS = 20
_SAMPLES_PER_SOLVE = 64


class Samples:
    """Feasible assignments of a graph.

    `samples[x]` has a leading sample axis. It holds Booleans for binary variables, and the indices
    of states for categorical ones (-1 for padding).

    Args:
        graph_identity: What identifies the graph's variables.
        assignments: Booleans of shape `[sample, variable index]`.
        is_exact: Whether every example is exact.

    Attributes:
        is_exact: Whether the samples are independent draws from the graph's distribution.
    """

    def __init__(self, graph_identity: GraphIdentity, assignments: Array, is_exact: bool) -> None:
        self._assignments, self.is_exact = assignments, is_exact
        self._all_off = VariableValues(graph_identity, np.zeros(assignments.shape[1], bool), "")

    def __getitem__(self, variables: Variables) -> Array:
        is_negated = self._all_off[variables]  # and they are checked
        return decode_states(variables, self._assignments[:, variables.literals >> 1] ^ is_negated)

    def __repr__(self) -> str:
        return f"Samples(sample_count={len(self._assignments)}, is_exact={self.is_exact})"


class Draw(NamedTuple):
    assignments: Array  # `[sample, variable index]`, all off in an infeasible example
    is_feasible: Array  # for each example
    is_exact: bool


@overload
def draw_samples(
    graphs: FactorGraph, sample_count: int, seed: Any = ..., batched: bool = ...
) -> Samples: ...
@overload
def draw_samples(
    graphs: Iterable[FactorGraph], sample_count: int, seed: Any = ..., batched: bool = ...
) -> list[Samples]: ...
def draw_samples(
    graphs: FactorGraph | Iterable[FactorGraph],
    sample_count: int,
    seed: Any = None,
    batched: bool = False,
) -> Samples | list[Samples]:
    """Draw assignments of a graph, or of each graph of a list.

    They are exact wherever `infer_marginals` is. Otherwise they are feasible but approximate, and
    `is_exact` is False.

    Args:
        graphs: A graph, or a list of them.
        sample_count: The number of assignments of each graph.
        seed: An integer or a `numpy.random.Generator`; None for fresh entropy.
        batched: Whether the first axis of all variables indexes independent examples.

    Returns:
        `Samples`; for a list, one for each graph.

    Raises:
        TypeError: If `graphs` holds another type.
        ValueError: If `sample_count` is not a positive integer, a graph is infeasible, or a custom
            factor is too large to enumerate; with `batched`, as for `infer_marginals`.
    """
    if not isinstance(sample_count, int | np.integer) or sample_count < 1:
        raise ValueError(f"sample_count must be an integer of at least 1, not {sample_count!r}")
    generator, results = np.random.default_rng(seed), []
    for index, graph in enumerate(list_graphs(graphs)):
        if can_sum_terms(graph, batched):
            draw = _draw_structures(graph, batched, int(sample_count), generator)
        else:
            plans = (
                (e, InferencePlan(e.problem, WorkLimits())) for e in list_examples(graph, batched)
            )
            draw = draw_assignments(graph, batched, plans, int(sample_count), generator)
        if not draw.is_feasible.all():
            example = f"example {draw.is_feasible.argmin()} of " if batched else ""
            raise ValueError(
                f"{example}graph {index} has no feasible assignment to draw; "
                "sp.conflict(graph) says why"
            )
        results.append(Samples(graph.graph_identity, draw.assignments, draw.is_exact))
    return results[0] if isinstance(graphs, FactorGraph) else results


def _draw_structures(
    graph: FactorGraph, batched: bool, sample_count: int, generator: np.random.Generator
) -> Draw:
    decomposition, arrays, totals = decompose_graph(graph, batched), [], 0.0
    for _, _, batch in decomposition.terms:
        repeated = batch._replace(row_count=sample_count * batch.row_count)
        result = run_inference(repeated, Semiring.SAMPLE, generator)
        arrays.append(result.marginals > 0.5)
        totals += decomposition.sum_by_example(result.totals[: batch.row_count])
    return Draw(scatter_term_values(graph, decomposition.terms, arrays), np.isfinite(totals), True)


def draw_assignments(
    graph: FactorGraph,
    batched: bool,
    plans: Iterable[tuple[Example, InferencePlan]],
    sample_count: int,
    generator: np.random.Generator,
) -> Draw:
    """Sample each example by its junction tree, else by Gibbs sampling, else by perturb-and-MAP."""
    assignments, is_feasible, is_exact = np.zeros((sample_count, graph.size), bool), [], True
    best = perturbed = None
    for index, (example, plan) in enumerate(plans):
        variables = example.variable_origin
        rows = _draw_by_elimination(plan, sample_count, generator)
        if rows is None and not plan.is_exact:
            best = best or solve_by_example([graph], batched)[0]
            if best.score[index] == -np.inf:
                pass
            elif plan.lowering.is_exact and not plan.lowering.model.regions:
                initial = plan.lowering.domains.convert_to_states(best.assignment[variables])
                states = draw_gibbs_states(
                    plan.lowering.model.tables, initial, sample_count, generator
                )
                rows = plan.lowering.convert_to_binary(states)
            else:
                if perturbed is None:
                    maxima = _iter_perturbed_maxima(graph, batched, sample_count, generator)
                    perturbed = np.array(list(maxima))
                rows = perturbed[:, variables]
        if rows is not None:
            assignments[:, variables] = rows
        is_feasible.append(rows is not None)
        is_exact &= plan.is_exact
    return Draw(assignments, np.array(is_feasible, bool), is_exact)


def _draw_by_elimination(
    plan: InferencePlan, sample_count: int, generator: np.random.Generator
) -> Array | None:
    """Where a weighted sum is approximated, reject the assignments that it forbids."""
    if plan.junction_tree is None:
        return None
    accepted: list[Array] = []
    for _ in range(_MAX_REJECTION_ROUNDS):
        states = plan.junction_tree.draw_states(
            plan.lowering.model, sample_count, generator, UNLIMITED
        )
        if states is None:
            break
        rows = plan.lowering.convert_to_binary(states)
        if plan.is_exact:
            return rows
        accepted += [row for row in rows if evaluate_assignment(plan.problem, row)[0] > -np.inf]
        if len(accepted) >= sample_count:
            return np.array(accepted[:sample_count])
    return None


def _iter_perturbed_maxima(
    graph: FactorGraph, batched: bool, sample_count: int, generator: np.random.Generator
) -> Iterator[Array]:
    """Perturb-and-MAP (Papandreou and Yuille, 2011): exact only for independent variables.

    Gumbel noise suits alternatives, such as states or the parts of a structure. Logistic noise, its
    difference for on and off, would give those twice the variance.
    """
    is_alternative = np.zeros(graph.size, bool)
    for target in (entry.target for entry in graph.inputs):
        if isinstance(target, Categorical | Structure):
            x = target.variables if isinstance(target, Structure) else target
            is_alternative[x.literals >> 1] = True
    for start in range(0, sample_count, _SAMPLES_PER_SOLVE):
        copies = [graph.copy() for _ in range(min(_SAMPLES_PER_SOLVE, sample_count - start))]
        for graph_copy in copies:
            on_noise, off_noise = generator.gumbel(-np.euler_gamma, size=(2, graph.size))
            values = graph.scores + on_noise - np.where(is_alternative, 0.0, off_noise)
            for _, variables, _, scores in graph.variable_records:
                if scores.sources:
                    graph_copy.rescore(variables, values[variables.literals >> 1])
        yield from (result.assignment for result in solve_by_example(copies, batched))
