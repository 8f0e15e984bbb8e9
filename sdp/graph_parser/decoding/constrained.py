"""Decoding under global constraints, by lazy constraint generation with heuristic repair."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

import structpred as sp
from sdp.graph_parser.decoding import reconnection
from sdp.graph_parser.decoding.constraints import (
    Clause,
    ConstraintFlags,
    build_exactly_one_groups,
    find_components,
    find_exactly_one_violations,
    separate_violated_clauses,
)
from sdp.graph_parser.decoding.factor_graph import DecodingGraph
from sdp.graph_parser.parts import OFF, PartScores

#: After this many rounds the assignment is repaired. Trained models need only a few.
_MAX_ROUNDS = 30
#: The limit where speed matters more than a proof. Later rounds are the slowest, and are needed
#: by few sentences unless the model is barely trained.
_FAST_ROUNDS = 4
#: Above this length, the round limit is inversely proportional to the sentence length.
_LONG_SENTENCE_LENGTH = 100

SearchMode = Literal["none", "optimal", "best"]
#: The `search` argument of `decode_with_constraints` for each solver.
SEARCH_MODES: dict[str, SearchMode] = {"ad3": "best", "exact": "optimal", "cpsat": "none"}


class DecodingResult(NamedTuple):
    assignment: np.ndarray
    #: The last graph, with its clauses. If any sentences violated a constraint, it has only those.
    decoding_graph: DecodingGraph
    solution: sp.Solution
    #: The indices of the sentences whose assignment comes from `repair_assignment`.
    repaired_sentences: np.ndarray
    #: The graphs whose assignment comes from `reconnection`, and not from a solution.
    searched_graphs: np.ndarray
    #: Whether the search proved all of those optimal.
    is_search_complete: bool = True


def decode_with_constraints(
    scores: PartScores[np.ndarray],
    deterministic: np.ndarray,
    constraint_flags: ConstraintFlags,
    solve: Callable[[sp.FactorGraph], sp.Solution],
    build_graph: Callable[[PartScores[np.ndarray], np.ndarray], DecodingGraph],
    search: SearchMode = "none",
    is_fast: bool = False,
) -> DecodingResult:
    """Solve without global constraints, then solve the sentences that violate one under them.

    Args:
        scores: The part scores of a batch.
        deterministic: [task, label]: whether a head may use the label at most once.
        constraint_flags: Each task's global constraints.
        solve: The MAP solver.
        build_graph: `DecodingGraph.build_tight` or `DecodingGraph.build_reference`.
        search: Which results of `search_connected_graphs` replace constraint generation: none,
            the optimal ones, or also the best that it finds within its work limit. With
            higher-order scores it proves nothing, so "best" runs `_FAST_ROUNDS` rounds before it.
        is_fast: Whether to limit the rounds to `_FAST_ROUNDS` under any constraints.
    """
    candidates = scores.candidates
    decoding_graph = build_graph(scores, deterministic)
    solution = solve(decoding_graph.graph)
    empty = np.empty(0, np.int64)
    assignment = decoding_graph.extract_assignment(solution) if solution.has_assignment else empty
    if not solution.has_assignment or not constraint_flags.is_constrained.any():
        return DecodingResult(assignment, decoding_graph, solution, empty, empty)
    searched_graphs, is_search_complete = empty, True
    if search != "none" and not scores.higher_order:
        searched_graphs, is_search_complete = reconnection.reconnect_graphs(
            scores, deterministic, constraint_flags, assignment, search == "optimal"
        )
    ends_with_search = search == "best" and _is_joint_search_sufficient(scores, constraint_flags)
    unconstrained_assignment = assignment.copy()
    separator = _Separator(scores, assignment, constraint_flags)
    if is_fast or ends_with_search:
        separator.remaining_rounds = min(separator.remaining_rounds, _FAST_ROUNDS)
    while separator.should_continue() and solution.has_assignment:
        arcs = separator.find_pending_arcs()
        searched_graphs = np.setdiff1d(searched_graphs, candidates.graph[arcs])
        is_constrained = constraint_flags.is_constrained[candidates.task[arcs]]
        subset_scores = replace(scores.select_arcs(arcs), is_constrained=is_constrained)
        decoding_graph = build_graph(subset_scores, deterministic)
        _add_exactly_one_factors(decoding_graph, constraint_flags)
        if clauses := separator.list_pending_clauses():
            decoding_graph.graph.add(_build_clause_factors(decoding_graph, arcs, clauses))
        lazy_graph = decoding_graph.graph.copy()
        lazy_graph.add(_GlobalConstraint(decoding_graph, arcs, separator))
        solution = solve(lazy_graph)
        for _, factor in solution.generated_factors:
            decoding_graph.graph.add(factor)
    if separator.violated_graphs and ends_with_search:
        arcs = separator.find_pending_arcs()
        searched_graphs, is_search_complete = np.unique(candidates.graph[arcs]), False
        reconnection.reconnect_joint_graphs(
            scores, deterministic, constraint_flags, assignment, arcs, unconstrained_assignment
        )
        separator.separate_clauses()
    if separator.violated_graphs:
        arcs = np.flatnonzero(np.isin(candidates.graph, separator.violated_graphs))
        assignment[arcs] = repair_assignment(
            scores.select_arcs(arcs), assignment[arcs], deterministic, constraint_flags
        )
    return DecodingResult(
        *(assignment, decoding_graph, solution, separator.violated_sentences),
        *(searched_graphs, is_search_complete),
    )


def _is_joint_search_sufficient(scores: PartScores[np.ndarray], flags: ConstraintFlags) -> bool:
    """Whether there are higher-order scores, and the search handles every task that has clauses."""
    has_clauses = flags.connected | flags.reachable | flags.acyclic
    is_searchable = reconnection.mark_searchable_tasks(scores, flags)
    return bool(scores.higher_order) and np.array_equal(has_clauses, is_searchable)


class _Separator:
    """A batch's latest assignment, what it violates, and the clauses found so far."""

    def __init__(
        self,
        scores: PartScores[np.ndarray],
        assignment: np.ndarray,
        constraint_flags: ConstraintFlags,
    ) -> None:
        self.scores, self.assignment, self.constraint_flags = scores, assignment, constraint_flags
        _, self.sentence_count, length = scores.candidates.shape
        self.remaining_rounds = min(_MAX_ROUNDS, _MAX_ROUNDS * _LONG_SENTENCE_LENGTH // length)
        self.clauses: list[Clause] = []
        self.separate_clauses()

    def separate_clauses(self) -> list[Clause]:
        """Find the violations of `assignment`, and return the new clauses."""
        scores, candidates, flags = self.scores, self.scores.candidates, self.constraint_flags
        is_selected = self.assignment != OFF
        arcs = np.flatnonzero(is_selected)
        arc_scores = scores.arc[arcs] + scores.label[arcs, self.assignment[arcs]]
        ranked_arcs = arcs[np.argsort(-arc_scores, kind="stable")]
        new_clauses = separate_violated_clauses(candidates, ranked_arcs, flags)
        self.clauses += new_clauses
        self.violated_graphs = [
            *find_exactly_one_violations(candidates, is_selected, flags),
            *(clause.graph for clause in new_clauses),
        ]
        sentences = np.array(self.violated_graphs, np.int64) % self.sentence_count
        self.violated_sentences = np.unique(sentences)
        return new_clauses

    def should_continue(self) -> bool:
        return bool(self.violated_graphs) and self.remaining_rounds > 0

    def find_pending_arcs(self) -> np.ndarray:
        """Return the candidates of the sentences that violate a constraint."""
        return np.flatnonzero(np.isin(self.scores.candidates.sentence, self.violated_sentences))

    def list_pending_clauses(self) -> list[Clause]:
        sentences = set(self.violated_sentences.tolist())
        return [each for each in self.clauses if each.graph % self.sentence_count in sentences]


class _GlobalConstraint(sp.LazyConstraint):
    """Reachability, acyclicity and connectivity of the candidates `arcs` of a batch.

    It ends the solve early, and `separator` keeps what is still violated, if the rounds are used up
    or if so few sentences remain that a graph of only those is faster.
    """

    def __init__(
        self, decoding_graph: DecodingGraph, arcs: np.ndarray, separator: _Separator
    ) -> None:
        super().__init__(decoding_graph.arcs)
        self.decoding_graph, self.arcs, self.separator = decoding_graph, arcs, separator

    def separate_factors(self, solution: sp.Solution) -> sp.Or | None:
        separator = self.separator
        separator.assignment[self.arcs] = self.decoding_graph.extract_assignment(solution)
        separator.remaining_rounds -= 1
        clauses = separator.separate_clauses()
        is_mostly_solved = 2 * len(separator.find_pending_arcs()) < len(self.arcs)
        if is_mostly_solved or not clauses or not separator.should_continue():
            return None
        return _build_clause_factors(self.decoding_graph, self.arcs, clauses)


def _add_exactly_one_factors(
    decoding_graph: DecodingGraph, constraint_flags: ConstraintFlags
) -> None:
    members, groups = build_exactly_one_groups(decoding_graph.candidates, constraint_flags)
    if len(members):
        variables = decoding_graph.arcs[np.searchsorted(decoding_graph.active_arcs, members)]
        decoding_graph.graph.add(
            sp.ExactlyOne(variables, groups=np.unique(groups, return_inverse=True)[1])
        )


def _build_clause_factors(
    decoding_graph: DecodingGraph, arcs: np.ndarray, clauses: Sequence[Clause]
) -> sp.Or:
    """`arcs` maps the graph's candidates to those that `clauses` index."""
    active_arcs = arcs[decoding_graph.active_arcs]
    literals = [
        np.append(
            np.searchsorted(active_arcs, clause.positive_arcs),
            len(active_arcs) + np.searchsorted(active_arcs, clause.negative_arcs),
        )
        for clause in clauses
    ]
    variables = sp.concatenate([decoding_graph.arcs, ~decoding_graph.arcs])
    clause_indices = np.arange(len(clauses)).repeat(list(map(len, literals)))
    return sp.Or(variables[np.concatenate(literals)], groups=clause_indices)


def repair_assignment(
    scores: PartScores[np.ndarray],
    assignment: np.ndarray,
    deterministic: np.ndarray,
    constraint_flags: ConstraintFlags,
) -> np.ndarray:
    """Return a feasible assignment: the fallback arcs, plus the compatible arcs of `assignment`."""
    candidates = scores.candidates
    task, is_fallback = candidates.task, candidates.is_fallback
    has_fallback_top = (constraint_flags.one_top | constraint_flags.reachable)[task]
    is_displaced = constraint_flags.one_head[task] | ((candidates.head == 0) & has_fallback_top)
    is_selected = is_fallback | ((assignment != OFF) & ~is_displaced)
    component = find_components(candidates, np.flatnonzero(is_selected), "strong")
    is_selected &= (
        is_fallback
        | ~constraint_flags.acyclic[task]
        | (component[candidates.predicate] != component[candidates.target])
    )
    component = find_components(
        candidates, np.flatnonzero(is_selected & (candidates.head > 0)), "weak"
    )
    # Each graph keeps the component that has its first arc, which is a top if it has one.
    graphs, first_arcs = np.unique(candidates.graph[is_selected], return_index=True)
    kept_component = np.zeros(candidates.graph.max() + 1, np.int64)
    kept_component[graphs] = component[candidates.target[is_selected][first_arcs]]
    is_selected &= ~constraint_flags.connected[task] | (
        component[candidates.target] == kept_component[candidates.graph]
    )

    assignment = np.where(is_selected, assignment, OFF)
    used_labels = {
        (candidates.predicate[arc], assignment[arc]) for arc in np.flatnonzero(assignment != OFF)
    }
    for arc in np.flatnonzero(is_selected & (assignment == OFF)):
        is_used = [
            (candidates.predicate[arc], label) in used_labels
            for label in range(deterministic.shape[1])
        ]
        is_allowed = scores.label[arc] > -np.inf
        is_available = is_allowed & ~(deterministic[task[arc]] & is_used)
        assignment[arc] = np.where(
            is_available if is_available.any() else is_allowed, scores.label[arc], -np.inf
        ).argmax()
        used_labels.add((candidates.predicate[arc], assignment[arc]))
    return assignment
