import itertools
import random
import re

import pytest
import torch

import sdp
from sdp import synthetic

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def tiny():
    """Settings for a network that trains in seconds."""
    sizes = {"vector_size": 16, "word_size": 8, "tag_size": 8, "lstm_size": 24, "mlp_size": 24}
    return sizes | {
        "character_size": 8,
        "rank": 8,
        "pruner_size": 16,
        "learning_rate": 0.02,
        "dropout": 0.1,
    }


@pytest.fixture(scope="session")
def train_corpus():
    return synthetic.generate_corpus(300)


@pytest.fixture(scope="session")
def dev_corpus():
    return synthetic.generate_corpus(30, seed=1)


@pytest.fixture(scope="session")
def joint_model(tmp_path_factory, tiny, train_corpus, dev_corpus):
    """The directory of a `freda3` model of the synthetic corpus."""
    model_directory = tmp_path_factory.mktemp("joint")
    sdp.train(
        train_corpus,
        dev_corpus,
        out=model_directory,
        variant="freda3",
        epochs=12,
        quiet=True,
        **tiny,
    )
    return model_directory


@pytest.fixture(scope="session")
def ucca():
    """A factory of DAGs from bracket notation. `[A* Kim]` is a remote edge to Kim's first unit."""

    def build_dag(text, **fields):
        pieces = re.findall(r"\[[^\s\]]+|\]|[^\s\]]+", re.sub(r"\[(\w+\*) (\w+)\]", r"\1\2", text))
        forms = [piece for piece in pieces if piece[0] not in "[]" and "*" not in piece]
        edges, remotes, open_units = [], [], [0]
        tokens, units = itertools.count(1), itertools.count(len(forms) + 1)
        for piece in pieces:
            if piece == "]":
                open_units.pop()
            elif piece[0] == "[":
                open_units.append(next(units))
                edges += [(*open_units[-2:], label) for label in piece[1:].split("|")]
            elif "*" in piece:
                remotes.append((open_units[-1], *piece.split("*")))
            else:
                edges.append((open_units[-1], next(tokens), "Terminal"))
        sentence = sdp.Sentence(forms, id=fields.pop("id", ""))
        yields = sdp.Dag(sentence, edges).yields
        for parent, label, form in remotes:
            child = yields.index({forms.index(form) + 1}, len(forms) + 1)
            edges.append((parent, child, label, True))
        return sdp.Dag(sentence, edges, **fields).validate()

    return build_dag


@pytest.fixture(scope="session")
def any_dag():
    """A factory of valid random DAGs, with discontinuities, remote edges and implicit units."""

    def generate_dag(seed, scheme="ucca", labels="ACFHPU", length=None):
        generator = random.Random(seed)
        length = length or generator.randint(1, 9)
        units = [0, *range(length + 1, length + generator.randint(2, 12))]
        edges = {}
        for position, unit in enumerate(units[1:], 1):
            for remote in [False, True][: 1 + (generator.random() < 0.3)]:
                parent = generator.choice(units[:position])
                edges.setdefault((parent, unit), (generator.choice(labels), remote))
        for token in range(1, length + 1):
            if scheme == "ucca" or generator.random() < 0.8:
                edges[generator.choice(units[scheme != "amr" :]), token] = "Terminal", False
        forms = random.Random(length).choices(["a", "bee", "sea", ".", '"', "(", "7"], k=length)
        edge_list = [(*pair, *rest) for pair, rest in edges.items()]
        return sdp.Dag(sdp.Sentence(forms, id=str(seed)), edge_list, scheme).validate()

    return generate_dag
