"""Labelled precision, recall and F1 of UCCA's primary and remote edges (Hershcovich et al., 2017).

An edge is identified by its child's yield. Edges match if their yields are equal and they share
a label.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, zip_longest
from unicodedata import normalize

from sdp.graphs import Sentence
from sdp.graphs.dag import LINKAGE, PUNCTUATION, TERMINAL, Dag, Edge, get_first_token
from sdp.graphs.passages import (
    find_unit_boundaries,
    join_sentences,
    split_after_tokens,
    split_passage,
)
from sdp.metrics.counts import MatchCounts
from structpred.files import InputError

EDGE_KINDS = ("primary", "remote")
_CENTRE, _FUNCTION = "C", "F"
_UNSCORED = {TERMINAL, PUNCTUATION, *LINKAGE}

#: Edges by whether they are remote, and by the mask of their child's words.
_EdgesByYield = dict[tuple[bool, int], list[Edge]]
#: Whether an item is in gold, in the system's graph, and matched.
_Match = tuple[bool, bool, bool]


def evaluate_ucca(gold: Sequence[Dag], system: Sequence[Dag]) -> dict[str, dict[str, float]]:
    """Return `LP`, `LR`, `LF`, `UP`, `UR` and `UF` for `primary`, `remote` and `all`."""
    pairs = list(align_passages(gold, system))
    report: dict[str, dict[str, float]] = defaultdict(dict)
    for prefix, labelled in (("L", True), ("U", False)):
        counts = [count_edge_matches(*pair, labelled) for pair in pairs]
        totals = {
            kind: MatchCounts.sum_counts(each[kind] for each in counts) for kind in EDGE_KINDS
        }
        for kind, total in (totals | {"all": MatchCounts.sum_counts(totals.values())}).items():
            precision = total.shared / total.system if total.system else 1.0
            recall = total.shared / total.gold if total.gold else 1.0
            f1 = total.f1 if total.gold or total.system else 1.0
            report[kind] |= {prefix + "P": precision, prefix + "R": recall, prefix + "F": f1}
    return dict(report)


def count_ucca_matches(
    gold: Sequence[Dag], system: Sequence[Dag], labelled: bool = True
) -> list[dict[str, MatchCounts]]:
    """Count `primary` and `remote` matches per gold sentence. Either corpus may hold passages.

    An edge belongs to the sentence that contains its child's first word.
    """
    sentences = [sentence for passage in gold for sentence in split_passage(passage)]
    ends = list(_compute_end_offsets(sentences))
    rows: list[dict[str, list[_Match]]] = [{kind: [] for kind in EDGE_KINDS} for _ in ends]
    offset = 0
    for pair in align_passages(gold, system):
        for (remote, mask), match in _match_items(*pair, labelled).items():
            sentence_index = bisect_left(ends, offset + max(get_first_token(mask), 1))
            rows[sentence_index][EDGE_KINDS[remote]].append(match)
        offset += len(pair[0].sentence)
    return [
        {kind: MatchCounts.sum_counts(matches) for kind, matches in row.items()} for row in rows
    ]


def count_matches_by_label(gold: Sequence[Dag], system: Sequence[Dag]) -> dict[str, MatchCounts]:
    """Return the match counts of each label. A remote edge's label ends in `*`."""
    counts = defaultdict(list)
    for pair in align_passages(gold, system):
        gold_items, system_items = (
            {
                (key, edge.label + "*" * edge.remote)
                for key, edges in items.items()
                for edge in edges
            }
            for items in collect_scored_edges(*pair)
        )
        for item in gold_items | system_items:
            in_gold, in_system = item in gold_items, item in system_items
            counts[item[1]].append((in_gold, in_system, in_gold and in_system))
    return {label: MatchCounts.sum_counts(each) for label, each in counts.items()}


def count_edge_matches(gold: Dag, system: Dag, labelled: bool = True) -> dict[str, MatchCounts]:
    """Count the matches of two DAGs over the same tokens. `gold` defines the punctuation."""
    matches = _match_items(gold, system, labelled)
    return {
        kind: MatchCounts.sum_counts(match for key, match in matches.items() if key[0] == remote)
        for remote, kind in enumerate(EDGE_KINDS)
    }


def _match_items(gold: Dag, system: Dag, labelled: bool) -> dict[tuple[bool, int], _Match]:
    gold_labels, system_labels = (
        {key: {edge.label if labelled else "" for edge in edges} for key, edges in items.items()}
        for items in collect_scored_edges(gold, system)
    )
    return {
        key: (
            key in gold_labels,
            key in system_labels,
            bool(gold_labels.get(key, set()) & system_labels.get(key, set())),
        )
        for key in gold_labels | system_labels
    }


def collect_scored_edges(gold: Dag, system: Dag) -> tuple[_EdgesByYield, _EdgesByYield]:
    """Return each DAG's scored edges, after moving the shared function units to the root."""
    word_mask = gold.word_mask
    gold_units = _find_function_units(gold, word_mask)
    system_units = _find_function_units(system, word_mask)
    common = set(gold_units.values()) & set(system_units.values())
    gold_moved = {unit for unit, mask in gold_units.items() if mask in common}
    system_moved = {unit for unit, mask in system_units.items() if mask in common}
    return (
        _group_edges_by_yield(gold, word_mask, gold_moved),
        _group_edges_by_yield(system, word_mask, system_moved),
    )


def _find_function_units(dag: Dag, word_mask: int) -> dict[int, int]:
    edges = (edge for edge in dag.edges if edge.label == _FUNCTION and not edge.remote)
    return {
        edge.child: dag.yield_masks[edge.child] & word_mask
        for edge in edges
        if dag.yield_masks[edge.child]
    }


def _group_edges_by_yield(dag: Dag, word_mask: int, moved: set[int]) -> _EdgesByYield:
    masks, replacements = dag.compute_yield_masks(moved), _find_nested_centres(dag)
    items: _EdgesByYield = {}
    for edge in dag.edges:
        unit = replacements.get(edge.child, edge.child)
        if (
            edge.label not in _UNSCORED
            and dag.yield_masks[unit]
            and (edge.remote or unit == edge.child)
        ):
            items.setdefault((edge.remote, masks[unit] & word_mask), []).append(edge)
    return items


def _find_nested_centres(dag: Dag) -> dict[int, int]:
    """Map each C unit that the metric flattens to the unit that replaces it.

    Such a unit is its parent's only C child, and has exactly one C child itself.
    """
    centres = defaultdict(list)
    for edge in dag.edges:
        if edge.label == _CENTRE:
            centres[edge.parent].append(edge)
    unique = {parent: edges[0] for parent, edges in centres.items() if len(edges) == 1}
    replacements: dict[int, int] = {}
    for node in reversed(dag.topological_order):
        if node in unique and not unique[node].remote and (centre := unique[node].child) in unique:
            child = unique[centre].child
            replacements[centre] = replacements.get(child, child)
    return replacements


def align_passages(gold: Sequence[Dag], system: Sequence[Dag]) -> Iterator[tuple[Dag, Dag]]:
    """Pair DAGs over the same tokens for scoring. DAGs are joined but never split."""
    system = _align_system(gold, system)
    ends = set(_compute_end_offsets(gold)).intersection(_compute_end_offsets(system))
    return zip(_join_at_boundaries(gold, ends), _join_at_boundaries(system, ends), strict=True)


def align_sentences(gold: Sequence[Dag], system: Sequence[Dag]) -> Iterator[tuple[Dag, Dag]]:
    """Pair each gold sentence with the system's DAG over the same tokens, for drawing.

    Sentences that a system unit spans are joined. Remote edges between pairs are dropped.
    """
    system = _align_system(gold, system)
    sentences = [sentence for passage in gold for sentence in split_passage(passage)]
    ends = set(_compute_end_offsets(sentences))
    segments = []
    for dag, end in zip(system, _compute_end_offsets(system), strict=True):
        start = end - len(dag.sentence)
        inner_ends = {token for token in dag.tokens[:-1] if start + token in ends}
        if inner_ends:
            split_points = sorted(inner_ends & find_unit_boundaries(dag))
            segments += split_after_tokens(dag, [*split_points, end - start])
        else:
            segments.append(dag)
    ends.intersection_update(_compute_end_offsets(segments))
    gold_groups = _join_at_boundaries(sentences, ends)
    return zip(gold_groups, _join_at_boundaries(segments, ends), strict=True)


def _align_system(gold: Sequence[Dag], system: Sequence[Dag]) -> Sequence[Dag]:
    """Return the system's DAGs in gold order, after checking that the tokens are equal."""
    by_id = {dag.sentence.id: dag for dag in system}
    ids = [dag.sentence.id for dag in gold]
    if sorted(ids) == sorted(by_id) and len(by_id) == len(system):
        system = [by_id[name] for name in ids]  # a directory does not preserve the order
    _require_same_text(gold, system)
    return system


def _require_same_text(gold: Sequence[Dag], system: Sequence[Dag]) -> None:
    for expected, actual in zip_longest(_iterate_tokens(gold), _iterate_tokens(system)):
        if not (expected and actual):
            _, token, sentence = expected or actual
            raise InputError(f"{sentence.location}: the other corpus ends before token {token}")
        if expected[0] != actual[0]:
            raise InputError(
                f"{actual[2].location}: token {actual[1]} is {actual[0]!r}, "
                f"but gold has {expected[0]!r} (token {expected[1]} in {expected[2].location})"
            )


def _iterate_tokens(dags: Sequence[Dag]) -> Iterator[tuple[str, int, Sentence]]:
    for dag in dags:
        for token, form in enumerate(dag.sentence.forms, 1):
            yield normalize("NFC", form), token, dag.sentence


def _compute_end_offsets(dags: Sequence[Dag]) -> Iterator[int]:
    return accumulate(len(dag.sentence) for dag in dags)


def _join_at_boundaries(dags: Sequence[Dag], ends: set[int]) -> Iterator[Dag]:
    group = []
    for dag, end in zip(dags, _compute_end_offsets(dags), strict=True):
        group.append(dag)
        if end in ends:
            yield join_sentences(group)
            group = []
