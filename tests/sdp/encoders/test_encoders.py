import numpy as np
import pytest
import torch

from sdp import InputError, Sentence
from sdp.encoders import MultitaskEncoder, Vocabulary
from sdp.encoders.batches import batch_by_length
from sdp.encoders.bilstm import BiLSTM
from sdp.encoders.embeddings import TokenEmbeddings
from sdp.encoders.vectors import read_vectors
from sdp.settings import Settings

CPU = torch.device("cpu")


def test_padded_bilstm_equals_torchs_on_each_sentence_alone():
    bilstm = BiLSTM(5, Settings(lstm_size=4)).eval()
    reference = torch.nn.LSTM(5, 4, num_layers=2, bidirectional=True)
    weights = {}
    for suffix, layers in (("", bilstm.forwards), ("_reverse", bilstm.backwards)):
        for depth, layer in enumerate(layers):
            weights |= {f"{n[:-1]}{depth}{suffix}": w for n, w in layer.state_dict().items()}
    reference.load_state_dict(weights)
    inputs, lengths = torch.randn(3, 6, 5), torch.tensor([6, 1, 4])
    for row, states, length in zip(inputs, bilstm(inputs, lengths), lengths, strict=True):
        torch.testing.assert_close(states[:length], reference(row[:length])[0])


def test_word_dropout_follows_the_papers_formula():
    vocabulary = Vocabulary({"rare": 1, "common": 9}, {"_": 10})
    embeddings = TokenEmbeddings(vocabulary, Settings(word_dropout=0.25, character_size=0))
    tokens = vocabulary.encode_sentences([Sentence(["Rare", "common", "unseen"])] * 20_000, CPU)
    torch.manual_seed(0)
    vectors = embeddings(tokens)
    dropped = (vectors == vectors[:, 3:]).all(dim=-1).float().mean(dim=0)
    assert dropped.tolist() == pytest.approx([0, 0.25 / 2, 0.25 / 10, 1], abs=0.007)


@pytest.mark.parametrize(
    ("variant", "expected_shared"),
    [
        ("basic", set()),
        ("shared1", {"embeddings", "shared"}),
        ("freda1", {"embeddings", "shared"}),
    ],
)
def test_parameters_shared_between_tasks(tiny, variant, expected_shared):
    sentences = [Sentence(["a", "b"])]
    vocabulary = Vocabulary.build_from_sentences(sentences, Settings())
    encoder = MultitaskEncoder(vocabulary, 2, Settings(variant=variant, **tiny))
    used = []
    for task in (0, 1):
        encoder.zero_grad()
        encoder(vocabulary.encode_sentences(sentences, CPU), [task])[0].sum().backward()
        used.append(
            {name for name, weight in encoder.named_parameters() if weight.grad is not None}
        )
    assert {name.split(".")[0] for name in used[0] & used[1]} == expected_shared
    assert (used[0] == used[1]) == (variant == "shared1")


def test_batches_partition_the_sentences_and_isolate_a_long_one():
    lengths = np.array([*np.random.default_rng(0).integers(1, 40, 500), 1000])
    batches = batch_by_length(lengths, 200, np.random.default_rng(1))
    assert sorted(np.concatenate(batches)) == list(range(501))
    assert batches[-1].tolist() == [500]
    assert all(len(batch) * (lengths[batch].max() + 1) <= 200 for batch in batches[:-1])


@pytest.mark.parametrize("header", ["", "5 2\n"], ids=["GloVe", "word2vec"])
def test_read_vectors(tmp_path, header):
    path = tmp_path / "vectors.txt"
    path.write_text(header + "The 9 9 \r\nthe 1 2\nParis 3 4\nthe end 7 7\nother 5 6")
    vectors = read_vectors(path, {"the", "paris", "absent"})
    assert {word: v.tolist() for word, v in vectors.items()} == {"the": [1, 2], "paris": [3, 4]}
    assert list(read_vectors(path, {"other"}, max_extra_count=2)) == ["the", "paris", "other"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2\nb 1\n", ":2: expected 2 numbers"),
        ("b 1 2\na 1 x\n", ":2: not a vector"),
        ("a 1 nan\n", ":1: not a vector"),
        ("3 2\na 1 2\nb 1 2\n", "truncated: it has 2 vectors, but its header declares 3"),
        ("b 1 2\n", "none of the training words"),
    ],
)
def test_malformed_vector_files_are_rejected(tmp_path, text, message):
    (tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_vectors(tmp_path / "vectors.txt", {"a"})
