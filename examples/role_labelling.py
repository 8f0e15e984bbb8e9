"""Span-based role labelling, trained end to end on padded batches. The data is synthetic.

Each sentence has one predicate. Its arguments are spans that do not overlap, and no role is used
twice. A whole batch is one factor graph, and the loss reaches the BiLSTM through its scores.
"""

import numpy as np
import torch
from torch import nn

import structpred as sp

ROLES = "agent", "patient", "place"
NOUNS = "dog", "cat", "fox", "barn", "field"
WORDS = "<pad>", "the", "a", "old", "red", "saw", "chased", "in", "near", "today", *NOUNS
MAX_WIDTH = 4


def generate_sentence(rng):
    """Words, and the arguments as (start, width - 1, role)."""

    def generate_phrase(*before):
        adjective = [rng.choice(["old", "red"])] * rng.integers(2)
        return [*before, rng.choice(["the", "a"]), *adjective, rng.choice(NOUNS)]

    chunks = [
        (generate_phrase(), 0),
        ([rng.choice(["saw", "chased"])], None),
        (generate_phrase(), 1),
    ]
    for optional in (generate_phrase(rng.choice(["in", "near"])), 2), (["today"], None):
        if rng.random() < 0.6:
            chunks.insert(rng.choice([0, len(chunks)]), optional)
    words, arguments = [], []
    for chunk, role in chunks:
        arguments += [] if role is None else [(len(words), len(chunk) - 1, role)]
        words += chunk
    return words, arguments


def generate_batch(rng, size):
    """Word indices [sentence, position], and gold [sentence, start, width - 1, role]."""
    sentences = [generate_sentence(rng) for _ in range(size)]
    tokens = np.zeros((size, max(len(words) for words, _ in sentences)), int)
    gold = np.zeros((*tokens.shape, MAX_WIDTH, len(ROLES)), bool)
    for row, (words, arguments) in enumerate(sentences):
        tokens[row, : len(words)] = [WORDS.index(word) for word in words]
        gold[row, *np.transpose(arguments)] = True
    return torch.from_numpy(tokens), gold


class Labeller(nn.Module):
    def __init__(self, size=24):
        super().__init__()
        self.embed = nn.Embedding(len(WORDS), size)
        self.lstm = nn.LSTM(size, size, bidirectional=True, batch_first=True)
        self.start_scorer = nn.Linear(2 * size, len(ROLES))
        self.end_scorer = nn.Linear(2 * size, len(ROLES))

    def forward(self, tokens):
        """The batch's factor graph, and its variables [sentence, start, width - 1, role]."""
        lengths, positions = (tokens > 0).sum(1), torch.arange(tokens.shape[1])
        packed = nn.utils.rnn.pack_padded_sequence(self.embed(tokens), lengths, True, False)
        states, _ = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        ends = positions[:, None] + torch.arange(MAX_WIDTH)
        last = ends.clamp(max=len(positions) - 1)
        scores = self.start_scorer(states)[:, :, None] + self.end_scorer(states)[:, last]

        graph = sp.FactorGraph()
        x = graph.binary(scores, mask=(ends < lengths[:, None, None])[..., None], name="span")
        spans = x.reshape(len(tokens), -1, len(ROLES))
        graph.add(sp.AtMostOne(spans.swapaxes(1, 2)), name="each role once")
        word = positions[:, None, None]
        covers = ((positions[:, None] <= word) & (word <= ends)).repeat_interleave(len(ROLES), -1)
        all_spans = x.reshape(len(tokens), 1, -1)
        graph.add(sp.AtMostOne(all_spans, where=covers.flatten(1)), name="no overlap")
        return graph, x


def compute_span_f1(model, tokens, gold):
    with torch.no_grad():
        graph, x = model(tokens)
    predicted = sp.solve(graph)[x]
    return 2 * (predicted & gold).sum() / (predicted.sum() + gold.sum())


def main(loss_function=sp.nn.hinge_loss, steps=100):
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), Labeller()
    test, optimizer = generate_batch(rng, 100), torch.optim.Adam(model.parameters(), lr=0.02)
    before = compute_span_f1(model, *test)
    for _ in range(steps):
        tokens, gold = generate_batch(rng, 8)
        graph, x = model(tokens)
        optimizer.zero_grad()
        loss_function(graph, {x: gold}, batched=True, reduction="mean").backward()
        optimizer.step()
    after = compute_span_f1(model, *test)
    print(f"{loss_function.__name__}: span F1 {before:.1%} before training, {after:.1%} after")
    return before, after


if __name__ == "__main__":
    main(sp.nn.hinge_loss)
    main(sp.nn.sparsemap_loss)
