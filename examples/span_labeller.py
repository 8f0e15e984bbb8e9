"""Label the main predicate of a sentence and the phrases that depend on it.

python examples/span_labeller.py [TRAIN.conllu TEST.conllu]

A semi-Markov CRF is trained by likelihood. Decoding adds constraints that it cannot express: there
is exactly one predicate, and no core role occurs twice. Without files, the corpus is synthetic.
"""

import numpy as np
import torch
from torch import nn
from treebank import STATE_SIZE, Encoder, read_treebank, split_into_batches, train_model

import structpred as sp
from structpred.terminal import run_app

CORE_ROLES = "nsubj", "obj", "iobj", "ccomp", "xcomp"
LABELS = "outside", "predicate", *CORE_ROLES, "obl", "advmod", "advcl"
OUTSIDE, PREDICATE, CORE = 0, 1, slice(2, 2 + len(CORE_ROLES))
MAX_LENGTH = 16


def list_subtree(tree, head):
    dependents = [arc.dependent for arc in tree.arcs if arc.head == head]
    return [head, *(token for dependent in dependents for token in list_subtree(tree, dependent))]


def list_gold_spans(tree):
    """Return (start, length - 1, label) for the root and its dependents' contiguous subtrees."""
    spans = {(root - 1, 0, PREDICATE) for root in tree.tops}
    for head, dependent, relation in tree.arcs:
        if head in tree.tops and (label := relation.partition(":")[0]) in LABELS:
            tokens = list_subtree(tree, dependent)
            if max(tokens) - min(tokens) == len(tokens) - 1:
                spans.add((min(tokens) - 1, len(tokens) - 1, LABELS.index(label)))
    return spans


class SpanLabeller(nn.Module):
    def __init__(self, trees):
        super().__init__()
        self.encoder, self.scorer = Encoder(trees), nn.Linear(STATE_SIZE, 3 * len(LABELS))
        self.length_scores = nn.Parameter(torch.zeros(MAX_LENGTH, len(LABELS)))
        self.length_scores.data[1:, [OUTSIDE, PREDICATE]] = -1e4  # these are single words
        self.transitions = nn.Parameter(torch.zeros(len(LABELS), len(LABELS)))

    def forward(self, trees):
        """Return the batch's graph, and its variables [sentence, start, length - 1, label]."""
        states, mask = self.encoder(trees)
        first, last, inside = self.scorer(states).chunk(3, -1)
        ends = torch.arange(mask.shape[1])[:, None] + torch.arange(MAX_LENGTH)
        totals = inside.cumsum(1)  # their differences sum `inside` over a span
        end_scores = (last + totals)[:, ends.clamp(max=mask.shape[1] - 1)]
        scores = (first + inside - totals)[:, :, None] + end_scores + self.length_scores

        graph = sp.FactorGraph()
        span = graph.binary(scores, mask=mask[:, :, None, None])
        graph.add(sp.Segmentation(span, self.transitions))
        return graph, span

    def compute_loss(self, trees):
        graph, span = self(trees)
        gold = np.zeros(span.shape, bool)
        for row, tree in zip(gold, trees, strict=True):
            row[: len(tree.sentence), 0, OUTSIDE] = True
            for start, extent, label in list_gold_spans(tree):
                if extent < MAX_LENGTH:
                    row[start : start + extent + 1, 0, OUTSIDE] = False
                    row[start, extent, label] = True
        return sp.nn.compute_nll_loss(graph, {span: gold}, batched=True)


def evaluate_labeller(labeller, trees, is_constrained):
    """Return the labelled span F1, and the number of sentences that violate a constraint."""
    correct_count = span_count = violation_count = 0
    for batch in split_into_batches(trees):
        graph, span = labeller(batch)
        by_label = span.reshape(len(batch), -1, len(LABELS)).swapaxes(1, 2)
        if is_constrained:
            graph.add(sp.ExactlyOne(by_label[:, PREDICATE]))
            graph.add(sp.AtMostOne(by_label[:, CORE]))
        for row, tree in zip(sp.solve(graph)[span], batch, strict=True):
            predicted = {tuple(index) for index in np.argwhere(row) if index[2] != OUTSIDE}
            gold, label_counts = list_gold_spans(tree), row.sum((0, 1))
            correct_count += len(predicted & gold)
            span_count += len(predicted) + len(gold)
            violation_count += label_counts[PREDICATE] != 1 or label_counts[CORE].max() > 1
    return 2 * correct_count / span_count, violation_count


def main():
    train, test = read_treebank(__doc__)
    labeller = SpanLabeller(train)
    train_model(labeller, train, epoch_count=3)
    for name, is_constrained in ("without constraints", False), ("with constraints", True):
        f1, violation_count = evaluate_labeller(labeller, test, is_constrained)
        print(f"{name}: span F1 {f1:.1%}, {violation_count} of {len(test)} sentences invalid")


if __name__ == "__main__":
    run_app(main)
