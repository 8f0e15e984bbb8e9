"""A BiLSTM-CRF part-of-speech tagger.

python examples/crf_tagger.py [TRAIN.conllu TEST.conllu]

Without files it trains on a synthetic corpus.
"""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from treebank import STATE_SIZE, Encoder, read_treebank, split_into_batches, train_model

import structpred as sp
from structpred.terminal import run_app


class Tagger(nn.Module):
    def __init__(self, trees):
        super().__init__()
        self.tags = sorted({tag for tree in trees for tag in tree.sentence.tags})
        self.encoder, self.scorer = Encoder(trees), nn.Linear(STATE_SIZE, len(self.tags))
        self.crf = sp.nn.CRF(len(self.tags), batch_first=True)

    def compute_loss(self, trees):
        states, mask = self.encoder(trees)
        rows = [torch.tensor([*map(self.tags.index, tree.sentence.tags)]) for tree in trees]
        return -self.crf(self.scorer(states), pad_sequence(rows, batch_first=True), mask)

    def predict_tags(self, trees):
        states, mask = self.encoder(trees)
        return [self.tags[i] for row in self.crf.decode(self.scorer(states), mask) for i in row]


def main():
    train, test = read_treebank(__doc__)
    tagger = Tagger(train)
    train_model(tagger, train, epoch_count=4)
    is_correct = []
    for batch in split_into_batches(test):
        gold = [tag for tree in batch for tag in tree.sentence.tags]
        is_correct += [a == b for a, b in zip(tagger.predict_tags(batch), gold, strict=True)]
    print(f"accuracy {sum(is_correct) / len(is_correct):.1%} on {len(tagger.tags)} tags")


if __name__ == "__main__":
    run_app(main)
