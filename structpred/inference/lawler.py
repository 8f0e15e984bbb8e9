"""The k best assignments of any graph, by partitioning the search space (Lawler, 1972).

The examples of a batch advance in lockstep, so that each rank takes one call of `solve`.
"""

import heapq
import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.batched_solution import BatchAxis
from structpred.factors.counting import ExactlyOne
from structpred.factors.logic import Or
from structpred.graph import FactorGraph
from structpred.problem.evaluation import compute_exact_score
from structpred.problem.examples import find_batch_axis, split_by_example
from structpred.problem.expansion import relax_lazy_constraints
from structpred.problem.flattening import flatten_graphs
from structpred.problem.limits import MAX_ITERATIONS, create_limits
from structpred.problem.selection import select_subproblems
from structpred.result import compute_bound
from structpred.solution import Solution
from structpred.solvers.api import solve
from structpred.solvers.presolve.reformulation import has_custom_scores
from structpred.variables import Variables
from structpred.warn import warn_at_caller

_MAX_PARTITION_SIZE = 16  # the most regions that fix variables that are on


class _Region(NamedTuple):
    """The assignments of one example that have all of `true_literals`, and satisfy `clauses`."""

    true_literals: Array
    clauses: tuple[Array, ...]


class _Candidate(NamedTuple):
    """The best assignment found in a region."""

    cost: Any  # minus its score
    serial: int
    bound: Any
    solution: Solution
    region: _Region


class ExampleSearch:
    """One example's ranked assignments, and a partition of all its others into regions."""

    def __init__(self, variables: Array) -> None:
        self.variables = variables
        self.ranked: list[_Candidate] = []
        self.heap: list[_Candidate] = []
        self.unsolved = [_Region(np.empty(0, np.int32), ())]
        self.parent_bound: Any = np.inf  # of the unsolved regions
        self.unresolved_bound: Any = -np.inf  # of regions that gave no assignment
        self._serial = itertools.count()

    def compute_unranked_bound(self) -> Any:
        """An upper bound on the assignments that are not ranked."""
        bounds = [candidate.bound for candidate in self.heap]
        return max(self.unresolved_bound, self._get_unsolved_bound(), *bounds)

    def _get_unsolved_bound(self) -> Any:
        return self.parent_bound if self.unsolved else -np.inf

    def add_result(self, region: _Region, solution: Solution, score: Any) -> None:
        if not solution.has_assignment:
            bound = min(solution.bound, self.parent_bound)
            self.unresolved_bound = max(self.unresolved_bound, bound)
            return
        gap = Fraction(solution.gap) if isinstance(score, Fraction) else solution.gap
        bound = min(score + gap, self.parent_bound)
        heapq.heappush(self.heap, _Candidate(-score, next(self._serial), bound, solution, region))

    def get_values(self, solution: Solution) -> Array:
        return np.asarray(solution.assignment.array)[self.variables]

    def list_ranked(self) -> list[tuple[Solution, float]]:
        """The ranked solutions, best first, each with a bound on all but those before it."""
        bound = self.compute_unranked_bound()
        return [
            (solution, compute_bound(solution.score, float(bound + cost), solution.tolerance))
            for cost, _, _, solution, _ in sorted(self.ranked)
        ]

    def rank_best_candidate(self) -> bool:
        """Rank the best candidate and partition the rest of its region. Return if there was one."""
        if not self.heap:
            return False
        self.unresolved_bound = max(self.unresolved_bound, self._get_unsolved_bound())
        self.unsolved = []
        self.ranked.append(best := heapq.heappop(self.heap))
        self.parent_bound, (true_literals, clauses) = best.bound, best.region
        literals = (2 * self.variables + ~self.get_values(best.solution)).astype(np.int32)
        literals = np.setdiff1d(literals, true_literals, assume_unique=True)
        on, off = literals[literals & 1 == 0], literals[literals & 1 == 1]
        for chunk in filter(
            len, [*np.array_split(on, min(len(on), _MAX_PARTITION_SIZE) or 1), off]
        ):
            self.unsolved.append(_Region(true_literals, (*clauses, chunk ^ 1)))
            true_literals = np.concatenate([true_literals, chunk])
        return True


def rank_assignments(
    graph: FactorGraph, k: int, solver: str, time_limit: float | None, options: dict[str, Any]
) -> list[Solution]:
    """Find the `k` best assignments of the whole graph, best first."""
    (search,) = run_lawler(graph, k, solver, time_limit, options | {"batched": False})
    return [solution.replace_bound(bound) for solution, bound in search.list_ranked()]


def run_lawler(
    graph: FactorGraph, k: int, solver: str, time_limit: float | None, options: dict[str, Any]
) -> list[ExampleSearch]:
    """Rank `k` assignments of each example. `options` are for `solve`, and include `batched`."""
    limits = create_limits(MAX_ITERATIONS, time_limit, 1)
    if options["batched"]:
        searches = list(map(ExampleSearch, _list_example_variables(find_batch_axis(graph))))
    else:
        is_padding = graph.graph_identity.is_padding(2 * np.arange(graph.size))
        searches = [ExampleSearch(np.flatnonzero(~is_padding))]
    for rank in range(k):
        if (seconds := limits.get_remaining_seconds()) > 0 or rank == 0:
            time_option = {"time_limit": None if time_limit is None else seconds}
            _solve_regions(graph, searches, solver, options | time_option)
        if sum(search.rank_best_candidate() for search in searches) == 0:
            break
    counts = [len(each.ranked) for each in searches if each.compute_unranked_bound() > -np.inf]
    if min(counts, default=k) < k:
        message = f"a limit stopped top_k at {min(counts)} of {k} assignments; there may be more"
        warn_at_caller(message, RuntimeWarning)
    return searches


def _list_example_variables(axis: BatchAxis) -> list[Array]:
    order = axis.variable_example.argsort(kind="stable")
    offsets = axis.variable_example[order].searchsorted(np.arange(axis.example_count + 1))
    return [order[start:end] for start, end in itertools.pairwise(offsets)]


def _solve_regions(
    graph: FactorGraph, searches: list[ExampleSearch], solver: str, options: dict[str, Any]
) -> None:
    """Solve all unsolved regions, in copies of `graph` that each hold one of every example."""
    layers = list(itertools.zip_longest(*(search.unsolved for search in searches)))
    graphs = [_restrict_graph(graph, searches, regions) for regions in layers]
    results: Any = solve(graphs, solver, **options)
    for regions, result in zip(layers, results, strict=True):
        if result.interrupted:
            raise KeyboardInterrupt
        solutions = list(result) if options["batched"] else [result]
        scores = _compute_scores(graph, solutions, options["batched"])
        for search, region, solution, score in zip(
            searches, regions, solutions, scores, strict=True
        ):
            if region is not None:
                search.add_result(region, solution, score)
    for search in searches:
        search.unsolved = []


def _restrict_graph(
    graph: FactorGraph, searches: list[ExampleSearch], regions: tuple[_Region | None, ...]
) -> FactorGraph:
    """An example without a region gets a contradiction, which presolve disposes of."""
    true_literals: list[Array] = []
    clauses: list[Array] = []
    for search, region in zip(searches, regions, strict=True):
        region = region or _Region((2 * search.variables[:1, None] + [0, 1]).ravel(), ())
        true_literals.append(region.true_literals.astype(np.int32))
        clauses += region.clauses
    restricted, identity = graph.copy(), graph.graph_identity
    restricted.add(ExactlyOne(Variables(identity, np.concatenate(true_literals)[:, None])))
    if clauses:
        groups = np.arange(len(clauses)).repeat([len(clause) for clause in clauses])
        restricted.add(Or(Variables(identity, np.concatenate(clauses)), groups=groups))
    return restricted


def _compute_scores(graph: FactorGraph, solutions: Sequence[Solution], batched: bool) -> list[Any]:
    """A score is a fraction if it is so large that its rounding could change a rank."""
    scores: list[Any] = [solution.score for solution in solutions]
    unresolved = [
        example
        for example, solution in enumerate(solutions)
        if solution.has_assignment and np.spacing(abs(solution.score)) > solution.tolerance
    ]
    if not unresolved or has_custom_scores([graph]):
        return scores
    graphs, assignment = [relax_lazy_constraints(graph)], solutions[unresolved[0]].assignment.array
    assert assignment is not None
    if not batched:
        return [compute_exact_score(flatten_graphs(graphs), assignment)]
    split = split_by_example(graphs)
    for example in unresolved:
        selection = select_subproblems(split.problem, np.array([example]))
        values = assignment[split.variable_origin[selection.variable_origin]]
        scores[example] = compute_exact_score(selection.problem, values)
    return scores
