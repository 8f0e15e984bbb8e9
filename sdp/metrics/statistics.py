"""Corpus statistics (the paper's Table 1) and the overlap of two formalisms (its Table 5)."""

import math
from graphlib import CycleError, TopologicalSorter

from sdp.corpora import load_annotated_graphs
from sdp.formats import Corpus
from sdp.graphs import Graph, align_corpora
from sdp.metrics.counts import MatchCounts
from sdp.metrics.official import collect_arc_items


def compute_graph_statistics(corpus: Corpus) -> dict[str, float]:
    """Return sizes, and the fractions of graphs that are trees, projective and cyclic."""
    graphs = load_annotated_graphs(corpus)
    predicates = {"trees": _is_tree, "projective": _is_projective, "cyclic": _is_cyclic}
    return {
        "sentences": len(graphs),
        "tokens": sum(len(graph.sentence) for graph in graphs),
        "arcs": sum(len(graph.arcs) for graph in graphs),
        "tops": sum(len(graph.tops) for graph in graphs),
        "labels": len({arc.label for graph in graphs for arc in graph.arcs}),
    } | {
        name: sum(map(predicate, graphs)) / max(len(graphs), 1)
        for name, predicate in predicates.items()
    }


def overlap(first: Corpus, second: Corpus) -> dict[str, float]:
    """Compute the unlabelled F1 between two formalisms, excluding tops.

    Args:
        first: A corpus of bilexical graphs: a path, a graph, or an iterable of graphs.
        second: Another such corpus. Only sentences that occur in both are compared.

    Returns:
        The number of shared `sentences`, and the `directed` and `undirected` F1, which are NaN if
            no sentence is shared.

    Raises:
        InputError: A corpus is malformed or unannotated, or the corpora cannot be aligned.
    """
    directed, undirected = [], []
    corpora = {"first": load_annotated_graphs(first), "second": load_annotated_graphs(second)}
    for _, graphs in align_corpora(corpora):
        if len(graphs) == 2:
            arc_sets = [
                collect_arc_items(graph, labelled=False, tops=False) for graph in graphs.values()
            ]
            edge_sets = [set(map(frozenset, arcs)) for arcs in arc_sets]
            directed.append(MatchCounts.compare_sets(*arc_sets))
            undirected.append(MatchCounts.compare_sets(*edge_sets))
    return {
        "sentences": len(directed),
        "directed": MatchCounts.sum_counts(directed).f1 if directed else math.nan,
        "undirected": MatchCounts.sum_counts(undirected).f1 if directed else math.nan,
    }


def _find_roots(graph: Graph) -> set[int]:
    """Return the tokens that are in the graph but have no head."""
    dependents = {arc.dependent for arc in graph.arcs}
    return {arc.head for arc in graph.arcs}.union(graph.tops) - dependents


def _is_cyclic(graph: Graph) -> bool:
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for head, dependent, _ in graph.arcs:
        sorter.add(dependent, head)
    try:
        sorter.prepare()
    except CycleError:
        return True
    return False


def _is_tree(graph: Graph) -> bool:
    """Return whether the graph is acyclic, with one root and one head for every other node."""
    single_headed = len({arc.dependent for arc in graph.arcs}) == len(graph.arcs)
    return single_headed and len(_find_roots(graph)) == 1 and not _is_cyclic(graph)


def _is_projective(graph: Graph) -> bool:
    """Return whether no two arcs cross and no arc spans a root."""
    spans = [sorted(arc[:2]) for arc in graph.arcs] + [[0, root] for root in _find_roots(graph)]
    open_ends: list[int] = []
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        if open_ends and open_ends[-1] < end:
            return False
        open_ends.append(end)
    return True
