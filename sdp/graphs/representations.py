"""Telling the SemEval representations apart by their labels."""

import re
from collections import Counter
from collections.abc import Iterable

from sdp.graphs.bilexical import Graph

_TYPICAL_LABELS = {
    "pas": re.compile(r"[a-z]+_(ARG\d|MOD)"),
    "psd": re.compile(r"[A-Z]+(-arg|\.member)|RSTR|APP|LOC|TWHEN|RHEM|PREC|EXT|MANN"),
}
_MIN_TYPICAL_SHARE = 0.25  # other corpora have some of those labels, such as LOC


def infer_representation(graphs: Iterable[Graph]) -> str:
    """Return `pas` or `psd` if many arcs have its typical labels, and otherwise `dm`."""
    counts = Counter(arc.label for graph in graphs for arc in graph.arcs)
    for name, pattern in _TYPICAL_LABELS.items():
        typical_count = sum(count for label, count in counts.items() if pattern.fullmatch(label))
        if typical_count > _MIN_TYPICAL_SHARE * counts.total():
            return name
    return "dm"
