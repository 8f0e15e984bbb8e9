"""An unlabelled dependency parser, trained by the likelihood of whole trees.

python examples/tree_crf_parser.py [TRAIN.conllu TEST.conllu]

Without files it trains on a synthetic corpus.
"""

import numpy as np
import torch
from torch import nn
from treebank import STATE_SIZE, Encoder, read_treebank, split_into_batches, train_model

import structpred as sp
from structpred.terminal import run_app

MAX_DISTANCE = 20


def mark_gold_arcs(trees, shape):
    """Return Booleans [sentence, head, dependent], where node 0 is the root."""
    gold = np.zeros(shape, bool)
    for row, tree in enumerate(trees):
        gold[row, 0, tree.tops] = True
        for head, dependent, _ in tree.arcs:
            gold[row, head, dependent] = True
    return gold


class TreeParser(nn.Module):
    def __init__(self, trees):
        super().__init__()
        self.encoder, self.root = Encoder(trees), nn.Parameter(torch.zeros(STATE_SIZE))
        self.projection = nn.Sequential(nn.Linear(STATE_SIZE, 2 * STATE_SIZE), nn.Tanh())
        self.distance_scores = nn.Parameter(torch.zeros(2 * MAX_DISTANCE + 1))

    def forward(self, trees):
        """Return the batch's factor graph, and its variables [sentence, head, dependent]."""
        states, mask = self.encoder(trees)
        nodes = torch.cat([self.root.expand(len(trees), 1, -1), states], 1)
        heads, dependents = self.projection(nodes).chunk(2, -1)
        positions = torch.arange(nodes.shape[1])
        distances = (positions - positions[:, None]).clamp(-MAX_DISTANCE, MAX_DISTANCE)
        scores = heads @ dependents.mT / 4 + self.distance_scores[distances]

        graph, is_node = sp.FactorGraph(), nn.functional.pad(mask, (1, 0), value=True)
        arc = graph.binary(scores, mask=is_node[:, None])
        graph.add(sp.Arborescence(arc, single_root=True))
        return graph, arc

    def compute_loss(self, trees):
        graph, arc = self(trees)
        return sp.nn.compute_nll_loss(graph, {arc: mark_gold_arcs(trees, arc.shape)}, batched=True)


def main():
    train, test = read_treebank(__doc__)
    parser = TreeParser(train)
    train_model(parser, train, epoch_count=4)
    correct_count = 0
    for batch in split_into_batches(test):
        graph, arc = parser(batch)
        correct_count += (sp.solve(graph)[arc] & mark_gold_arcs(batch, arc.shape)).sum()
    print(f"UAS {correct_count / sum(len(tree.sentence) for tree in test):.1%}")


if __name__ == "__main__":
    run_app(main)
