"""An irreducible set of factors that makes a graph infeasible."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import compute_offsets, format_index
from structpred.factors.base import Factor
from structpred.factors.lazy import LazyConstraint
from structpred.graph import FactorGraph, check_one_graph
from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.flattening import flatten_graphs
from structpred.problem.limits import Limits, create_limits
from structpred.problem.separation import FactorPool, check_is_cut_off
from structpred.solution import Status
from structpred.solvers.ad3_pipeline import decide_feasibility
from structpred.solvers.api import solve
from structpred.solvers.component_solver import ComponentSolver

_CONFLICT_ITERATIONS = 32  # feasibility is all that matters, and search settles it


class ConflictMember(NamedTuple):
    """One factor of a conflict. It prints as its name and index."""

    name: str
    factor: Factor  # as it was added
    source_index: int  # its flat index in `factor.shape`

    def __repr__(self) -> str:
        return format_index(self.name, self.source_index, self.factor.shape)


def conflict(graph: FactorGraph, time_limit: float | None = None) -> list[ConflictMember]:
    """Explain an infeasible graph by an irreducible infeasible subset (QuickXplain; Junker, 2004).

    Args:
        graph: The graph to explain.
        time_limit: Seconds for the whole call. If they pass after the graph is proved infeasible,
            the subset may not be minimal.

    Returns:
        Factors that cannot all hold, given the `-inf` scores, but could without any one of them.
        A lazy constraint counts as one factor. The list is empty if the graph is feasible.
        If only a file's `score_cutoff` makes it infeasible, that is the one member.

    Raises:
        TimeoutError: If `time_limit` passes before feasibility is decided.
    """
    check_one_graph("conflict", graph)
    limits = create_limits(_CONFLICT_ITERATIONS, time_limit, threads=1)
    oracle = _FeasibilityOracle(graph, limits)

    def find_minimal_conflict(
        background: list[int], candidates: list[int], has_changed: bool
    ) -> list[int]:
        if (
            has_changed
            and limits.get_remaining_seconds() > 0
            and oracle.solve_subset(background) == "infeasible"
        ):
            return []
        if len(candidates) == 1 or limits.get_remaining_seconds() == 0:
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        second_conflict = find_minimal_conflict(background + first, second, True)
        return (
            find_minimal_conflict(background + second_conflict, first, bool(second_conflict))
            + second_conflict
        )

    all_members = list(range(oracle.member_count))
    if (status := oracle.solve_subset(all_members)) == "feasible":
        if graph.score_cutoff == -np.inf:
            return []
        seconds = None if time_limit is None else limits.get_remaining_seconds()
        if (status := solve(graph, "exact", time_limit=seconds).status) != "unknown":
            cutoff = ConflictMember("score_cutoff", Factor(graph.graph_identity, ()), 0)
            return [cutoff] if status == "infeasible" else []
    if status == "unknown":
        raise TimeoutError("conflict: time_limit ran out before the graph was proved infeasible")
    return list(map(oracle.describe_member, find_minimal_conflict([], all_members, False)))


class _FeasibilityOracle:
    """Decides subsets of a graph's members: its explicit factors, then its lazy constraints."""

    def __init__(self, graph: FactorGraph, limits: Limits) -> None:
        self.pool, self.limits = FactorPool(graph), limits
        records = graph.factor_records
        self.lazy_records = [each for each in records if isinstance(each.factor, LazyConstraint)]
        self.groups = [
            (record, group)
            for record in records
            if not isinstance(record.factor, LazyConstraint)
            for group in record.factor_groups
        ]
        self.group_offsets = compute_offsets([len(group.sizes) for _, group in self.groups])
        self.explicit_count = int(self.group_offsets[-1])
        self.member_count = self.explicit_count + len(self.lazy_records)
        self._flatten_relaxation()

    def solve_subset(self, members: list[int]) -> Status:
        """Return "feasible", "infeasible" or, after the deadline, "unknown"."""
        first = self.explicit_count
        constraints = [self.pool.constraints[i - first] for i in members if i >= first]
        while True:
            factors = np.flatnonzero(np.isin(self.factor_members, members))
            solver = ComponentSolver(self.problem.extract_subproblem(0, factors), self.limits)
            decide_feasibility(solver, work_limit=np.inf)
            if self.limits.interrupted.is_set():
                raise KeyboardInterrupt
            result = solver.collect_result()
            if result.score[0] == -np.inf:
                return "infeasible" if result.bound[0] == -np.inf else "unknown"
            if not (violated := self.pool.separate_assignment(result.assignment, constraints)):
                return "feasible"
            self._flatten_relaxation()
            check_is_cut_off(violated, evaluate_assignment(self.problem, result.assignment))
            if self.limits.get_remaining_seconds() == 0:
                return "unknown"

    def describe_member(self, member: int) -> ConflictMember:
        if member >= self.explicit_count:
            name, factor, _ = self.lazy_records[member - self.explicit_count]
            return ConflictMember(name, factor, 0)
        i = self.group_offsets.searchsorted(member, "right") - 1
        (name, factor, _), group = self.groups[i]
        return ConflictMember(
            name, factor, int(group.source_indices[member - self.group_offsets[i]])
        )

    def _flatten_relaxation(self) -> None:
        """The relaxation lists the explicit factors, then those of the lazy constraints."""
        problem, pool = flatten_graphs([self.pool.relaxation]), self.pool
        self.problem = problem._replace(scores=np.where(problem.scores > -np.inf, 0.0, -np.inf))
        pairs = [*((each, each) for each in pool.constraints), *pool.generated_factors]
        owners = np.array([pool.constraints.index(owner) for owner, _ in pairs], int)
        lazy_members = self.explicit_count + owners.repeat([len(factor) for _, factor in pairs])
        self.factor_members = np.concatenate([np.arange(self.explicit_count), lazy_members])
