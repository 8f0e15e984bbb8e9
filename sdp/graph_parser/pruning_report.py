"""The pruner's recall of gold arcs, and the fraction of word pairs that it keeps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sdp.encoders.batches import BATCH_TOKENS, batch_by_length
from sdp.graph_parser.inventory import iterate_rooted_arcs
from sdp.graphs import Annotated

if TYPE_CHECKING:
    from sdp.graph_parser.parser import GraphParser

LONG_SENTENCE_LENGTH = 20


class PruningReport(NamedTuple):
    """Fractions that include arcs from the root token. Each is 0 if its denominator is 0."""

    recall: float
    kept_fraction: float
    #: The fraction kept in sentences of `LONG_SENTENCE_LENGTH` words or more.
    long_kept_fraction: float

    def __str__(self) -> str:
        text = f"recall {self.recall:.2%}, keeps {self.kept_fraction:.1%} of pairs"
        suffix = (
            f" ({self.long_kept_fraction:.1%} in sentences of {LONG_SENTENCE_LENGTH} words or more)"
        )
        return text + suffix if self.long_kept_fraction else text


def evaluate_pruners(parser: "GraphParser", data: Sequence[Annotated]) -> dict[str, PruningReport]:
    """Return a report for each task that has graphs in `data`."""
    lengths = np.array([len(example.sentence) for example in data])
    kept_counts, recalled_counts, gold_counts, pair_counts = np.zeros(
        (4, len(parser.tasks), len(data))
    )
    for indices in batch_by_length(lengths, BATCH_TOKENS):
        candidates = parser.score_sentences([data[index].sentence for index in indices]).candidates
        is_candidate = np.zeros((*candidates.shape, candidates.shape[-1]), bool)
        is_candidate[
            candidates.task, candidates.sentence, candidates.head, candidates.dependent
        ] = True
        for row, index in enumerate(indices):
            for name, graph in data[index].graphs.items():
                task = parser.tasks.index(name)
                is_recalled = [
                    is_candidate[task, row, head, dependent]
                    for head, dependent, _ in iterate_rooted_arcs(graph)
                ]
                recalled_counts[task, index], gold_counts[task, index] = (
                    sum(is_recalled),
                    len(is_recalled),
                )
                # Each word has the root and every other word as possible heads.
                pair_counts[task, index] = lengths[index] ** 2
                kept_counts[task, index] = is_candidate[task, row].sum()
    is_long = lengths >= LONG_SENTENCE_LENGTH
    fractions = [
        (numerator.sum(axis=1) / np.maximum(denominator.sum(axis=1), 1)).tolist()
        for numerator, denominator in (
            (recalled_counts, gold_counts),
            (kept_counts, pair_counts),
            (kept_counts * is_long, pair_counts * is_long),
        )
    ]
    reports = zip(
        parser.tasks, map(PruningReport, *fractions), pair_counts.sum(axis=1), strict=True
    )
    return {name: report for name, report, pair_count in reports if pair_count}
