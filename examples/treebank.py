"""What the examples on a treebank share: the data, a small encoder and the training loop."""

import argparse
import random
from collections import Counter

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import sdp
from sdp import synthetic

BATCH_SIZE, STATE_SIZE = 32, 128


def read_treebank(description):
    """Return the training and the test trees that the command line names, or synthetic ones."""
    cli = argparse.ArgumentParser(description=description.partition("\n\n")[0])
    cli.add_argument("files", nargs="*", metavar="FILE", help="the training and the test file")
    files = cli.parse_args().files
    if len(files) not in (0, 2):
        cli.error("give both a training and a test file, or neither")
    torch.manual_seed(0)
    if files:
        return [sdp.read(path, "conllu:basic") for path in files]
    return [synthetic.generate_corpus(size, seed=size)["syntactic"] for size in (400, 50)]


def extract_features(form):
    shape = "".join("X" if c.isupper() else "9" if c.isdigit() else "x" for c in form[:2])
    word = form.lower()
    return word, f"prefix {word[:2]}", f"suffix {word[-2:]}", f"end {word[-3:]}", f"shape {shape}"


class Encoder(nn.Module):
    """A BiLSTM over the embeddings of each word's features. Rare features share index 0."""

    def __init__(self, trees):
        super().__init__()
        forms = [form for tree in trees for form in tree.sentence.forms]
        counts = Counter(feature for form in forms for feature in extract_features(form))
        frequent = [feature for feature, count in counts.items() if count > 1]
        self.indices = {feature: index for index, feature in enumerate(frequent, 1)}
        self.embedding = nn.EmbeddingBag(len(frequent) + 1, STATE_SIZE // 2, mode="sum")
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.dropout = nn.Dropout(0.2)
        self.lstm = nn.LSTM(STATE_SIZE // 2, STATE_SIZE // 2, batch_first=True, bidirectional=True)

    def forward(self, trees):
        """Return states [sentence, position, STATE_SIZE], and a mask that is False on padding."""
        features = [extract_features(form) for tree in trees for form in tree.sentence.forms]
        indices = torch.tensor([[self.indices.get(name, 0) for name in row] for row in features])
        lengths = [len(tree.sentence) for tree in trees]
        words = pad_sequence(self.dropout(self.embedding(indices)).split(lengths), batch_first=True)
        return self.lstm(words)[0], torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]


def split_into_batches(trees):
    """Return batches of sentences of similar length."""
    trees = sorted(trees, key=lambda tree: len(tree.sentence))
    return [trees[start : start + BATCH_SIZE] for start in range(0, len(trees), BATCH_SIZE)]


def train_model(model, trees, epoch_count):
    """Minimise `model.compute_loss(batch)`, and leave the model in evaluation mode."""
    batches, rng = split_into_batches(trees), random.Random(0)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epoch_count * len(batches))
    for epoch in range(1, epoch_count + 1):
        total = 0.0
        for batch in rng.sample(batches, len(batches)):
            loss = model.compute_loss(batch)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 100.0)
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(trees):.3f} a sentence", flush=True)
    model.eval().requires_grad_(False)
