"""Behaviour common to both parsers: overlong sentences, devices, threads and vocabulary order."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import sdp
from sdp import InputError, Sentence
from sdp.conversion.bilexical import to_graph
from sdp.encoders.batches import build_parsing_batches
from sdp.graphs.columnar import SentenceBatch
from sdp.graphs.segments import join_segments
from sdp.runtime import hardware

STORED_MODELS = Path(__file__).parents[2] / "compatibility" / "models"


@pytest.mark.parametrize("model_name", ["graph-1", "transition-1"])
def test_an_overlong_sentence_is_parsed_in_segments(model_name, dev_corpus, monkeypatch):
    parser = sdp.load(STORED_MODELS / model_name)
    short = max((graph.sentence for graph in dev_corpus["roles"]), key=len)
    long = Sentence(short.forms * 2, short.tags * 2, short.lemmas * 2, id="long")
    (expected,) = parser.parse([short])
    monkeypatch.setattr("sdp.parser.base.MAX_SEGMENT_LENGTH", len(short) + 2)
    with pytest.warns(UserWarning, match="sentence long has over .* 2 segments"):
        before, joined, after = parser.parse([short, long, short])
    assert before == after == expected and joined.sentence == long
    joined, expected, offsets = to_graph(joined), to_graph(expected), (0, len(short))
    assert expected.arcs
    assert list(joined.arcs) == [
        (head + offset, dependent + offset, label)
        for offset in offsets
        for head, dependent, label in expected.arcs
    ]
    assert list(joined.tops) == [top + offset for offset in offsets for top in expected.tops]


def test_a_file_keeps_every_sentence_beside_an_overlong_one(tmp_path, monkeypatch):
    monkeypatch.setattr("sdp.parser.base.MAX_SEGMENT_LENGTH", 5)
    monkeypatch.setattr("sdp.formats.batch_reader.CHUNK_SIZE", 2)
    sentences = [Sentence(["Dogs", "bark", "."] * count) for count in (1, 1, 2, 1, 1)]
    sdp.write(tmp_path / "in.tt", sentences)
    with pytest.warns(UserWarning, match=r"in\.tt:\d+: sentence 3 has over 5 tokens"):
        sdp.write(tmp_path / "out.sdp", sdp.load().stream(tmp_path / "in.tt"))
    assert [len(graph.tops) for graph in sdp.read(tmp_path / "out.sdp")] == [1, 1, 2, 1, 1]


def test_joined_segments_keep_top_labels_and_confidences():
    segment = sdp.Graph(
        Sentence(["a", "b"]),
        [(2, 1, "A")],
        [2],
        confidences={(0, 2): 0.5, (2, 1): 0.75},
        top_labels=[(2, "Positive")],
    )
    sentences = SentenceBatch.wrap_sentences([Sentence(["a", "b"] * 2)])
    (joined,) = join_segments(sentences, {"task": [segment] * 2}, max_length=2)["task"]
    assert joined.top_labels == ((2, "Positive"), (4, "Positive"))
    assert joined.confidences == {(0, 2): 0.5, (2, 1): 0.75, (0, 4): 0.5, (4, 3): 0.75}


@pytest.mark.parametrize(("gigabytes", "token_count"), [(2, 4_000), (24, 12_000), (80, 32_000)])
def test_batches_grow_with_the_memory_of_a_gpu(monkeypatch, gigabytes, token_count):
    properties = SimpleNamespace(total_memory=gigabytes * 10**9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    batches = build_parsing_batches(np.full(4_000, 19), torch.device("cuda"))
    assert 20 * max(map(len, batches)) == token_count  # with the root tokens


def test_worker_threads_change_no_parse(joint_model, dev_corpus, monkeypatch):
    monkeypatch.setattr("sdp.encoders.batches.BATCH_TOKENS", 40)
    parser, thread_count = sdp.load(joint_model), torch.get_num_threads()
    expected = parser.parse_all(dev_corpus["roles"], threads=1)
    assert parser.parse_all(dev_corpus["roles"], threads=3) == expected
    assert torch.get_num_threads() == thread_count


@pytest.mark.parametrize(("has_gpu", "expected"), [(True, "cuda"), (False, "cpu")])
def test_auto_is_a_gpu_if_there_is_one(monkeypatch, has_gpu, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    with sdp.together("auto") as device:
        assert device == expected
    assert hardware.resolve_device_name("cpu") == "cpu"


def test_bfloat16_is_detected_without_the_cpu_capabilities_of_recent_torch(monkeypatch):
    expected = torch.cpu._is_avx512_bf16_supported()
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    hardware._has_bfloat16.cache_clear()
    with hardware.use_mixed_precision(torch.device("cpu"), True):
        assert torch.is_autocast_enabled("cpu") == expected


@pytest.mark.parametrize("model_name", ["graph-1", "transition-1"])
def test_a_vocabulary_with_sorted_keys_is_rejected(model_name, tmp_path):
    shutil.copytree(STORED_MODELS / model_name, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "vocabularies.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()), sort_keys=True))
    with pytest.raises(InputError, match=r"vocabularies\.json: damaged: .* original key order"):
        sdp.load(tmp_path)
