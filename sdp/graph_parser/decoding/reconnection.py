"""Applies the connectivity search to the graphs of a batch that violate their constraints."""

from dataclasses import replace

import numpy as np

from sdp.graph_parser.decoding.connected_search import search_connected_graphs
from sdp.graph_parser.decoding.constraints import (
    ConstraintFlags,
    find_disconnected_graphs,
    find_exactly_one_violations,
)
from sdp.graph_parser.parts import OFF, PartScores


def mark_searchable_tasks(scores: PartScores[np.ndarray], flags: ConstraintFlags) -> np.ndarray:
    """The search handles `connected` and `one_top`, and no predicate scores."""
    if scores.predicate.any():
        return np.zeros_like(flags.connected)
    return flags.connected & ~(flags.reachable | flags.acyclic)


def reconnect_graphs(
    scores: PartScores[np.ndarray],
    deterministic: np.ndarray,
    flags: ConstraintFlags,
    assignment: np.ndarray,
    requires_optimum: bool,
) -> tuple[np.ndarray, bool]:
    """Update `assignment` for the violating graphs of searchable tasks, by first-order scores.

    Returns:
        The updated graphs, and whether all of them are optimal.
    """
    is_searchable = mark_searchable_tasks(scores, flags)
    if not is_searchable.any():
        return np.empty(0, np.int64), True
    candidates, is_selected = scores.candidates, assignment != OFF
    graphs = np.union1d(
        find_disconnected_graphs(candidates, np.flatnonzero(is_selected)),
        find_exactly_one_violations(candidates, is_selected, flags),
    )
    graphs, searched = graphs[is_searchable[graphs // candidates.shape[1]]], assignment.copy()
    is_found, is_optimal = search_connected_graphs(
        scores, deterministic, flags.one_top, graphs, searched
    )
    is_accepted = is_optimal if requires_optimum else is_found
    np.copyto(assignment, searched, where=np.isin(candidates.graph, graphs[is_accepted]))
    return graphs[is_accepted], bool(is_optimal[is_accepted].all())


def reconnect_joint_graphs(
    scores: PartScores[np.ndarray],
    deterministic: np.ndarray,
    flags: ConstraintFlags,
    assignment: np.ndarray,
    arcs: np.ndarray,
    unconstrained_assignment: np.ndarray,
) -> None:
    """Update `assignment` for the candidates `arcs` of whole sentences, one task at a time.

    Each search scores an arc given the current labels of all other arcs. The first starts from
    `unconstrained_assignment`, which is better than the rounding of a relaxation with clauses.
    """
    needs_only_top = flags.one_top & ~flags.connected  # `assignment` has it, and no search adds it
    arcs = arcs[~needs_only_top[scores.candidates.task[arcs]]]
    assignment[arcs] = unconstrained_assignment[arcs]
    for task in np.flatnonzero(flags.connected):
        task_flags = flags._replace(connected=np.arange(len(flags.connected)) == task)
        task_scores = condition_scores(scores, assignment)
        reconnect_graphs(task_scores, deterministic, task_flags, assignment, requires_optimum=False)


def condition_scores(
    scores: PartScores[np.ndarray], assignment: np.ndarray
) -> PartScores[np.ndarray]:
    """Return each candidate's first-order scores, given the labels of all other candidates."""
    arc_scores, label_scores = scores.arc.copy(), scores.label.copy()
    for part in scores.higher_order:
        for member, member_arcs in enumerate(part.arcs.T):
            other_labels = assignment[np.delete(part.arcs, member, axis=1)]
            rows = np.flatnonzero((other_labels != OFF).all(axis=1))
            np.add.at(arc_scores, member_arcs[rows], part.unlabelled[rows])
            is_match = other_labels[rows, None] == np.delete(part.structures, member, axis=1)
            matches, structures = is_match.all(axis=2).nonzero()
            cells = member_arcs[rows[matches]], part.structures[structures, member]
            np.add.at(label_scores, cells, part.labelled[rows[matches], structures])
    return replace(scores, arc=arc_scores, label=label_scores, higher_order=[])
