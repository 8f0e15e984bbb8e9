"""Error analysis: labelled scores by label and by arc length."""

from collections import Counter
from collections.abc import Callable, Iterable

from sdp.corpora import load_comparable_corpora
from sdp.formats import Corpus
from sdp.graphs import ROOT_LABEL
from sdp.metrics.counts import MatchCounts
from sdp.metrics.official import collect_arc_items

TOPS_ROW = "(top)"
_LENGTH_BUCKETS = "0", "1", "2", "3", "4", *["5-9"] * 5, "10+"

_ScoreTable = dict[str, dict[str, float]]


def compute_arc_breakdown(gold: Corpus, system: Corpus) -> dict[str, _ScoreTable]:
    """Return counts, LP, LR and LF `by_label`, most frequent first, and `by_length`.

    Tops have a separate row in both tables; `by_label` has one for each top label.
    """
    counters: tuple[Counter[tuple], ...] = Counter(), Counter(), Counter()
    for graphs in zip(*load_comparable_corpora(gold, system), strict=True):
        gold_items, system_items = map(collect_arc_items, graphs)
        item_sets = gold_items, system_items, gold_items & system_items
        for counter, items in zip(counters, item_sets, strict=True):
            counter.update(items)
    by_label = _group_counts(counters, _get_label_key)
    by_length = _group_counts(counters, _get_length_bucket)
    labels = sorted(by_label, key=lambda label: (-by_label[label].gold, label))
    buckets = [bucket for bucket in (*_LENGTH_BUCKETS, TOPS_ROW) if bucket in by_length]
    return {
        "by_label": _build_score_table(by_label, labels),
        "by_length": _build_score_table(by_length, buckets),
    }


def _get_label_key(item: tuple) -> str:
    if item[0]:
        return item[2]
    return TOPS_ROW if item[2] == ROOT_LABEL else f"{TOPS_ROW} {item[2]}"


def _get_length_bucket(item: tuple) -> str:
    if not item[0]:
        return TOPS_ROW
    return _LENGTH_BUCKETS[min(abs(item[0] - item[1]), len(_LENGTH_BUCKETS) - 1)]


def _group_counts(
    counters: Iterable[Counter[tuple]], key: Callable[[tuple], str]
) -> dict[str, MatchCounts]:
    totals: dict[str, list[int]] = {}
    for column, counter in enumerate(counters):
        for item, count in counter.items():
            totals.setdefault(key(item), [0, 0, 0])[column] += count
    return {name: MatchCounts(*counts) for name, counts in totals.items()}


def _build_score_table(rows: dict[str, MatchCounts], order: Iterable[str]) -> _ScoreTable:
    return {name: rows[name]._asdict() | rows[name].compute_scores("L") for name in order}
