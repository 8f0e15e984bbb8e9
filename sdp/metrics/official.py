"""The metrics of SemEval-2015 Task 18 (Oepen et al., 2015), as its scorer defines them."""

from collections.abc import Callable, Sequence
from operator import itemgetter

from sdp.corpora import load_comparable_corpora
from sdp.formats import Corpus
from sdp.graphs import Graph, require_same_sentences
from sdp.graphs.representations import infer_representation
from sdp.metrics.attachment import compute_attachment_scores
from sdp.metrics.counts import MatchCounts, divide_or_nan
from structpred.files import InputError

_PAS_CORE = {
    *("adj_ARG1", "adj_ARG2", "adj_MOD", "coord_ARG1", "coord_ARG2"),
    *("prep_ARG1", "prep_ARG2", "prep_ARG3", "prep_MOD"),
    *("verb_ARG1", "verb_ARG2", "verb_ARG3", "verb_ARG4", "verb_MOD"),
}
#: Which labels count towards a complete predication.
_IS_CORE: dict[str, Callable[[str], bool]] = {
    "dm": lambda label: True,
    "pas": lambda label: label in _PAS_CORE,
    "psd": lambda label: label.endswith("-arg"),
}
_SAMPLE_SIZE = 1000  # of the gold graphs that decide the representation
_get_endpoints = itemgetter(0, 1)

#: `MatchCounts` as a plain tuple, which is faster to construct.
_CountTuple = tuple[int, int, int]


def collect_arc_items(graph: Graph, labelled: bool = True, tops: bool = True) -> set[tuple]:
    """Return the scored items of a graph. A top is an arc from node 0."""
    items: set[tuple] = set(graph.arcs if labelled else map(_get_endpoints, graph.arcs))
    if tops:
        items.update(graph.root_arcs if labelled else ((0, top) for top in graph.tops))
    return items


def count_arc_matches(
    gold: Sequence[Graph], system: Sequence[Graph], labelled: bool = True
) -> list[MatchCounts]:
    """Return each sentence's match counts over arcs and tops."""
    require_same_sentences(gold, system)
    return [
        MatchCounts.compare_sets(
            collect_arc_items(gold_graph, labelled), collect_arc_items(system_graph, labelled)
        )
        for gold_graph, system_graph in zip(gold, system, strict=True)
    ]


def evaluate_bilexical(
    gold: Corpus, system: Corpus, representation: str | None = None
) -> dict[str, dict[str, float]]:
    """Score `system` against `gold`: the official metrics, `with_tops` and `without_tops`.

    Values are fractions, and NaN where the official scorer divides by zero.
    `representation` (`dm`, `pas` or `psd`) selects the core labels of PF and FF; None infers it.
    Universal Dependencies also get UAS, LAS, ELAS and EULAS, under `ud`.
    """
    if representation is not None and representation.lower() not in _IS_CORE:
        raise InputError(f"unknown representation {representation!r}; use {', '.join(_IS_CORE)}")
    gold, system = load_comparable_corpora(gold, system)
    is_core = _IS_CORE[(representation or infer_representation(gold[:_SAMPLE_SIZE])).lower()]
    rows = [_compare_graphs(*pair, is_core) for pair in zip(gold, system, strict=True)]
    columns = zip(*rows, strict=True) if rows else [()] * 6
    labelled, labelled_tops, unlabelled, tops, complete, framed = columns
    predicate_scores = MatchCounts.sum_counts(complete).compute_scores("P")
    predicate_scores |= MatchCounts.sum_counts(framed).compute_scores("F")
    report = {
        "with_tops": {
            **_compute_arc_scores("L", labelled, labelled_tops),
            **_compute_arc_scores("U", unlabelled, tops),
            **predicate_scores,
        },
        "without_tops": {
            **_compute_arc_scores("L", labelled),
            **_compute_arc_scores("U", unlabelled),
            **predicate_scores,
        },
    }
    if gold and gold[0].layer and system[0].layer:
        report["ud"] = compute_attachment_scores(gold, system)
    return report


def _compare_graphs(
    gold: Graph, system: Graph, is_core: Callable[[str], bool]
) -> tuple[_CountTuple, ...]:
    """Count labelled arcs and tops, unlabelled arcs and tops, predications, and frames.

    A verbal predicate is a complete predication if all its core arguments are correct.
    """
    gold_arcs, system_arcs = gold.arcs, system.arcs
    differing = (
        set(gold_arcs).symmetric_difference(system_arcs) if gold_arcs != system_arcs else set()
    )
    shared_count = (len(gold_arcs) + len(system_arcs) - len(differing)) // 2
    labelled = len(gold_arcs), len(system_arcs), shared_count
    if gold.has_parallel_arcs or (differing and system.has_parallel_arcs):
        unlabelled: _CountTuple = MatchCounts.compare_sets(
            set(map(_get_endpoints, gold_arcs)), set(map(_get_endpoints, system_arcs))
        )
    else:  # without parallel arcs, two differing arcs on a pair are one gold and one system arc
        relabelled = len(differing) - len(set(map(_get_endpoints, differing)))
        unlabelled = len(gold_arcs), len(system_arcs), shared_count + relabelled
    gold_verbs, system_verbs = _find_verbal_predicates(gold), _find_verbal_predicates(system)
    incomplete = [arc.head for arc in differing if is_core(arc.label)]
    complete = (gold_verbs & system_verbs).difference(incomplete)
    frame_count = len(complete)
    if gold.frames != system.frames:
        frame_count = sum(gold.frames[verb - 1] == system.frames[verb - 1] for verb in complete)
    tops = len(gold.tops), len(system.tops), len(set(gold.tops).intersection(system.tops))
    labelled_tops = tops
    if gold.top_labels or system.top_labels:
        labelled_tops = MatchCounts.compare_sets(set(gold.root_arcs), set(system.root_arcs))
    predications = len(gold_verbs), len(system_verbs), len(complete)
    frames = len(gold_verbs), len(system_verbs), frame_count
    return labelled, labelled_tops, unlabelled, tops, predications, frames


def _find_verbal_predicates(graph: Graph) -> set[int]:
    tags, heads = graph.sentence.tags, {arc.head for arc in graph.arcs}
    return {token for token in (*heads, *graph.bare_predicates) if tags[token - 1][:1] == "V"}


def _compute_arc_scores(prefix: str, *kinds: Sequence[_CountTuple]) -> dict[str, float]:
    """Compute precision, recall, F1 and exact match from per-sentence counts of each item kind."""
    exact = [[gold == system == shared for gold, system, shared in kind] for kind in kinds]
    exact_match = divide_or_nan(sum(map(all, zip(*exact, strict=True))), len(kinds[0]))
    total = MatchCounts.sum_counts(map(MatchCounts.sum_counts, kinds))
    return total.compute_scores(prefix) | {prefix + "M": exact_match}
