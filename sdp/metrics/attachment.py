"""The attachment scores of Universal Dependencies, as its scorer `udeval` defines them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain

from sdp.conversion.layers import build_dependency_columns
from sdp.graphs import BLANK, DependencyColumns, Graph
from sdp.metrics.counts import MatchCounts


def compute_attachment_scores(gold: Sequence[Graph], system: Sequence[Graph]) -> dict[str, float]:
    """Compute UAS and LAS if both corpora have trees, ELAS and EULAS if both are enhanced.

    A graph read from CoNLL-U provides both layers of its file.
    """
    gold_columns = list(map(_get_dependency_columns, gold))
    system_columns = list(map(_get_dependency_columns, system))
    corpora = gold_columns, system_columns
    scores: dict[str, float] = {}
    if all(_has_values(columns.heads for columns in corpus) for corpus in corpora):
        word_count = sum(len(columns.heads) for columns in gold_columns)
        counts = map(_count_correct_attachments, gold_columns, system_columns)
        attached, labelled = map(sum, zip(*counts, strict=True))
        scores |= {"UAS": attached / word_count, "LAS": labelled / word_count}
    if all(_has_values(columns.enhanced for columns in corpus) for corpus in corpora):
        deps = (chain.from_iterable(columns.enhanced for columns in corpus) for corpus in corpora)
        cells = Counter(zip(*deps, strict=True))
        scores["ELAS"] = _count_enhanced_matches(cells, str).f1
        scores["EULAS"] = _count_enhanced_matches(cells, _strip_subtypes).f1
    return scores


def _get_dependency_columns(graph: Graph) -> DependencyColumns:
    if isinstance(graph.verbatim, DependencyColumns):
        return graph.verbatim
    return build_dependency_columns([graph], with_tree=False)  # do not score a synthesised tree


def _has_values(columns: Iterable[Sequence[str]]) -> bool:
    return any(column.count(BLANK) < len(column) for column in columns)


def _count_correct_attachments(
    gold: DependencyColumns, system: DependencyColumns
) -> tuple[int, int]:
    """Count the words with the correct head, and those with the correct head and relation."""
    attached = labelled = 0
    for gold_head, system_head, expected, predicted in zip(
        gold.heads, system.heads, gold.relations, system.relations, strict=True
    ):
        if gold_head == system_head != BLANK:
            attached += 1
            if expected == predicted or _strip_subtypes(expected) == _strip_subtypes(predicted):
                labelled += 1
    return attached, labelled


@lru_cache(maxsize=4096)
def _strip_subtypes(label: str) -> str:
    """Remove the subtype from each relation of a collapsed path."""
    return ">".join([step.partition(":")[0] for step in label.split(">")])


def _count_enhanced_matches(
    cells: Counter[tuple[str, str]], normalize_label: Callable[[str], str]
) -> MatchCounts:
    """Count as `udeval` does: skip arcs from empty nodes, and count each matching entry pair.

    `cells` maps each pair of gold and system DEPS cells to its word count; few are distinct.
    """
    sizes: dict[str, int] = {}
    entries: dict[str, dict[tuple[str, str], int]] = {}
    for cell in set(chain(*cells)):
        entry_counts = entries[cell] = {}
        for entry in cell.split("|") if cell != BLANK else ():
            head, _, label = entry.partition(":")
            if "." not in head:
                key = head, normalize_label(label)
                entry_counts[key] = entry_counts.get(key, 0) + 1
        sizes[cell] = sum(entry_counts.values())
    gold = system = shared = 0
    for (gold_cell, system_cell), word_count in cells.items():
        gold = gold + word_count * sizes[gold_cell]
        system = system + word_count * sizes[system_cell]
        for key, count in entries[gold_cell].items():
            shared += word_count * count * entries[system_cell].get(key, 0)
    return MatchCounts(gold, system, shared)
