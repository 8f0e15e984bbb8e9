"""A solver beside an exact reference: where they agree and, where they do not, why."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.graph import FactorGraph, list_graphs
from structpred.jit.timer import read_clock
from structpred.problem.evaluation import compute_exact_score
from structpred.problem.examples import split_by_example
from structpred.problem.expansion import relax_lazy_constraints
from structpred.problem.flat import Problem
from structpred.problem.flattening import flatten_graphs
from structpred.problem.selection import select_subproblems
from structpred.solution import Solution
from structpred.solvers.api import solve
from structpred.solvers.presolve.reformulation import has_custom_scores

# A converged bound may be this many tolerances above the relaxation's value.
_BOUND_TOLERANCE_FACTOR = 1e3
# Scores that differ by this fraction are never a tie, however wide the tolerance.
_MAX_RELATIVE_TIE_GAP = 1e-4
_RELATIVE_ROUNDING_ERROR = 1e-15  # of a score
_MIN_LOADING_SECONDS, _MAX_REPEATED_SECONDS = 1e-3, 2.0
_REFERENCE_TITLES = {"cpsat": "CP-SAT", "exact": "exact"}
_MAX_SHOWN_VARIABLES = 3


class Verdict(StrEnum):
    """How a solution compares with the reference. Only `AGREE` and `TIE` count as agreement."""

    AGREE = "agree"
    TIE = "tie"  # another assignment with the same score
    NOT_CONVERGED = "not converged"
    LOOSE_RELAXATION = "loose relaxation"
    ROUNDING = "rounding"  # the bound is tight, but the assignment falls short of it
    LAST_RESORT = "last resort"
    CPSAT_TIME_OUT = "CP-SAT time-out"
    CONTRADICTION = "contradiction"  # a score exceeds the other's bound
    EXACT_TIME_OUT = "exact time-out"  # with `reference="exact"`

    @property
    def agrees(self) -> bool:
        return self in (Verdict.AGREE, Verdict.TIE)


def verdict(
    found: Solution, reference: Solution, same: bool = True, tolerance: float | None = None
) -> Verdict:
    """Judge a solution by an exact solver's solution of the same graph, or of an equivalent one.

    Args:
        found: The solution to judge.
        reference: The solution of `"cpsat"` or `"exact"`.
        same: Whether both describe the same structure, which tells agreement from a tie.
        tolerance: The difference up to which scores are equal; by default, `found.tolerance`.

    Returns:
        Whether the scores agree and, if not, the cause.
    """
    both_assigned = found.has_assignment and reference.has_assignment
    if not both_assigned:
        difference = 0.0 if found.score == reference.score else found.score - reference.score
    elif abs(difference := found.score - reference.score) <= _get_rounding_error(found):
        # Under a huge offset, equal floats are no evidence of a tie.
        is_resolved = same or _get_rounding_error(found) <= (tolerance or found.tolerance)
        difference = 0.0 if is_resolved or found.status == "optimal" else -np.inf
    return _classify_difference(found, reference, difference, same, tolerance)


def _get_rounding_error(solution: Solution) -> float:
    return _RELATIVE_ROUNDING_ERROR * abs(solution.score) if solution.has_assignment else 0.0


def _classify_difference(
    found: Solution, reference: Solution, difference: float, same: bool, tolerance: float | None
) -> Verdict:
    """The verdict, given by how much the score of `found` exceeds that of `reference`."""
    max_tie_gap = np.inf
    if tolerance is None:
        max_tie_gap = _MAX_RELATIVE_TIE_GAP * max(1.0, min(abs(found.score), abs(reference.score)))
        tolerance = found.tolerance + reference.tolerance / _BOUND_TOLERANCE_FACTOR
    margin = tolerance + _get_rounding_error(found) + _get_rounding_error(reference)
    if found.score > reference.bound + margin or reference.score > found.bound + margin:
        return Verdict.CONTRADICTION
    if reference.status not in ("optimal", "infeasible"):
        return Verdict.EXACT_TIME_OUT if reference.solver == "exact" else Verdict.CPSAT_TIME_OUT
    if difference > min(max_tie_gap, tolerance + reference.tolerance):
        return Verdict.CONTRADICTION
    if found.status == "optimal" and difference < -2 * tolerance:
        return Verdict.CONTRADICTION
    if found.step == "last resort":
        return Verdict.LAST_RESORT
    if found.status != "unknown" and difference >= -min(tolerance, max_tie_gap):
        return Verdict.AGREE if same else Verdict.TIE
    if not found.converged:
        return Verdict.NOT_CONVERGED
    is_loose = found.bound > reference.score + _BOUND_TOLERANCE_FACTOR * tolerance
    return Verdict.LOOSE_RELAXATION if is_loose else Verdict.ROUNDING


class ComparisonRow(NamedTuple):
    """How the two solvers did on one graph, or on one example of a batch."""

    name: str
    found: Solution
    reference: Solution
    differing: list[str]  # the variables on which the assignments differ, by name
    verdict: Verdict

    def as_dict(self) -> dict[str, Any]:
        """The row's plain values, for JSON or a data frame."""
        return {
            "name": self.name,
            "status": self.found.status,
            "score": self.found.score,
            "bound": self.found.bound,
            "seconds": self.found.seconds,
            f"{self.reference.solver}_status": self.reference.status,
            f"{self.reference.solver}_score": self.reference.score,
            f"{self.reference.solver}_seconds": self.reference.seconds,
            "differing": self.differing,
            "verdict": str(self.verdict),
        }


@dataclass(frozen=True, repr=False)
class Comparison:
    """The report of `compare`. Print it for a table.

    Args:
        rows: A row for each graph or, with `batched`, each example.
    """

    rows: list[ComparisonRow]

    @property
    def counts(self) -> Counter[Verdict]:
        return Counter(row.verdict for row in self.rows)

    @property
    def agreed(self) -> int:
        """On how many graphs the scores are equal, last resorts and time-outs aside."""
        return sum(row.verdict.agrees for row in self.rows)

    def __iter__(self) -> Iterator[ComparisonRow]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        title = _REFERENCE_TITLES[self.rows[0].reference.solver if self.rows else "cpsat"]
        header = (
            "graph",
            "score",
            title,
            "bound",
            "status",
            "ms",
            f"{title} ms",
            "verdict",
            "differ",
        )
        table = [header, *map(_format_row, self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        counts = ", ".join(f"{count} {name}" for name, count in self.counts.most_common())
        return "\n".join([*lines, f"The scores agree on {self.agreed} of {len(self)}: {counts}"])


def compare(
    graphs: FactorGraph | Iterable[FactorGraph],
    solver: str = "ad3",
    *,
    reference: str = "cpsat",
    batched: bool = False,
    names: Sequence[str] | None = None,
    **options: Any,
) -> Comparison:
    """Solve each graph with `solver` and with an exact reference.

    Args:
        graphs: A graph, or a list of them.
        solver: The solver to check, as for `solve`.
        reference: `"cpsat"`, which shares no code with the other solvers, or the faster `"exact"`.
        batched: Whether the first axis of all variables indexes independent examples, each of
            which gets its own row.
        names: A name for each graph; by default, its index.
        **options: Other arguments of `solve`, which apply to each graph and each solver.

    Returns:
        A report with a row and a verdict for each graph or example.

    Raises:
        ValueError: If `names` and `graphs` differ in length, `reference` is another solver, or as
            `solve` does.
    """
    if reference not in tuple(_REFERENCE_TITLES):
        raise ValueError(f'reference must be "cpsat" or "exact", not {reference!r}')
    graph_list = list_graphs(graphs)
    labels = [str(i) for i in range(len(graph_list))] if names is None else names
    if len(labels) != len(graph_list):
        raise ValueError(f"got {len(labels)} names for {len(graph_list)} graphs")
    rows, options = [], options | {"batched": True} if batched else options
    for name, graph in zip(labels, graph_list, strict=True):
        found, expected = (_solve_timed(graph, method, options) for method in (solver, reference))
        if not batched:
            problem = flatten_graphs([relax_lazy_constraints(graph)])
            rows.append(_build_row(name, graph, problem, np.arange(graph.size), found, expected))
            continue
        split = split_by_example([relax_lazy_constraints(graph)])
        for i, solutions in enumerate(zip(found, expected, strict=True)):
            example = select_subproblems(split.problem, np.array([i]))
            variables = split.variable_origin[example.variable_origin]
            rows.append(_build_row(f"{name}[{i}]", graph, example.problem, variables, *solutions))
    return Comparison(rows)


def _solve_timed(graph: FactorGraph, solver: str, options: dict[str, Any]) -> Any:
    """Repeat a short solve that loaded code: the clock omits loading, but not its side effects."""
    started = read_clock()
    loading_seconds = time.perf_counter() - read_clock()
    solution = solve(graph, solver, **options)
    has_loaded = time.perf_counter() - read_clock() > loading_seconds + _MIN_LOADING_SECONDS
    if has_loaded and read_clock() - started < _MAX_REPEATED_SECONDS and not solution.interrupted:
        solution = solve(graph, solver, **options)
    if solution.interrupted:
        raise KeyboardInterrupt
    return solution


def _build_row(
    name: str,
    graph: FactorGraph,
    problem: Problem,
    variables: Array,
    found: Solution,
    reference: Solution,
) -> ComparisonRow:
    """Judge the solutions of `problem`, whose variables have the indices `variables` in `graph`."""
    if not (found.has_assignment and reference.has_assignment):
        return ComparisonRow(name, found, reference, [], verdict(found, reference))
    first, second = (np.asarray(each.assignment.array)[variables] for each in (found, reference))
    names = graph.get_variable_names(variables[first != second].tolist(), states=False)
    differing = list(dict.fromkeys(names))
    if differing and not has_custom_scores([graph]):
        # The rounded totals may not show the difference.
        difference = compute_exact_score(problem, first) - compute_exact_score(problem, second)
        row_verdict = _classify_difference(found, reference, float(difference), False, None)
    else:
        row_verdict = verdict(found, reference, same=not differing)
    return ComparisonRow(name, found, reference, differing, row_verdict)


def _format_row(row: ComparisonRow) -> tuple[str, ...]:
    found = row.found
    reference = row.reference
    hidden_count = len(row.differing) - _MAX_SHOWN_VARIABLES
    return (
        row.name,
        *(f"{value:.9g}" for value in (found.score, reference.score, found.bound)),
        found.status,
        *(f"{1000 * solution.seconds:.2f}" for solution in (found, reference)),
        row.verdict,
        " ".join(row.differing[:_MAX_SHOWN_VARIABLES])
        + (f" and {hidden_count} more" if hidden_count > 0 else ""),
    )
