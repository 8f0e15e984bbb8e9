"""Parsing and training on a CUDA device, compared with the CPU."""

import json
import warnings

import pytest
import torch

import sdp
from sdp import InputError
from sdp.graphs import align_corpora
from sdp.training.gradients import GradientComputer
from sdp.training.optimizer import ClippedAdam

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

DETERMINISTIC = {"dropout": 0, "word_dropout": 0, "tag_dropout": 0, "mixed_precision": False}


@pytest.fixture(autouse=True)
def disable_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def load_in_float32(model_directory, device, **options):
    parser = sdp.load(model_directory, device, **options)
    parser.settings = parser.settings.model_copy(update={"mixed_precision": False})
    return parser


def test_auto_selects_the_gpu(joint_model):
    assert sdp.load(joint_model, "auto").device.type == "cuda"


@pytest.mark.parametrize("constraints", [None, {"syntactic": ["tree"], "roles": ["one_top"]}])
def test_joint_parses_equal_those_of_the_cpu(joint_model, train_corpus, constraints):
    expected, actual = (
        load_in_float32(joint_model, device, constraints=constraints).parse_all(
            train_corpus["roles"]
        )
        for device in ("cpu", "cuda")
    )
    assert actual == expected
    for actual_graph, expected_graph in zip(actual["roles"], expected["roles"], strict=True):
        assert actual_graph.confidences == pytest.approx(expected_graph.confidences, abs=1e-3)


@pytest.mark.parametrize("thread_count", [1, 4])
def test_a_parsed_file_equals_that_of_the_cpu(train_corpus, tmp_path, monkeypatch, thread_count):
    monkeypatch.setattr("sdp.encoders.batches._GPU_MAX_TOKENS", 300)
    sdp.write(tmp_path / "input.tt", train_corpus["roles"])
    for device in ("cpu", "cuda"):
        graphs = load_in_float32(None, device).stream(tmp_path / "input.tt", threads=thread_count)
        sdp.write(tmp_path / f"{device}.sdp", graphs)
    assert (tmp_path / "cuda.sdp").read_text() == (tmp_path / "cpu.sdp").read_text()


@pytest.mark.parametrize(
    "settings",
    [
        {"variant": "basic", "l2": 1e-3},
        {"variant": "freda3", "higher_order": {"roles": ["siblings"]}},
        {"variant": "shared1", "loss": "hinge", "local_share": 0.0},
    ],
)
def test_an_epoch_has_the_loss_of_the_cpu(train_corpus, tiny, tmp_path, settings):
    corpora = {task: graphs[:60] for task, graphs in train_corpus.items()}
    options = tiny | DETERMINISTIC | settings | {"epochs": 1, "learning_rate": 1e-3}
    losses = {}
    for device in ("cpu", "cuda"):
        sdp.train(corpora, out=tmp_path / device, device=device, quiet=True, **options)
        losses[device] = json.loads((tmp_path / device / "history.json").read_text())[0]["loss"]
    assert losses["cuda"] == pytest.approx(losses["cpu"], rel=0.01)


def test_a_transition_parser_trains_and_parses(train_corpus, dev_corpus, tmp_path):
    options = {"variant": "transition", "epochs": 4, "quiet": True}
    parser = sdp.train(train_corpus["syntactic"], out=tmp_path, device="cuda", **options)
    gold = dev_corpus["syntactic"]
    assert sdp.evaluate(gold, parser.parse(gold, threads=4))["with_tops"]["LF"] > 0.7


def test_a_training_step_synchronises_only_to_select_candidates(train_corpus, tiny, tmp_path):
    corpora = {"roles": train_corpus["roles"][:40]}
    parser = sdp.train(corpora, out=tmp_path, device="cuda", epochs=1, quiet=True, **tiny)
    parser.network.train()
    gradients, optimizer = GradientComputer(parser), ClippedAdam(parser.network, parser.settings)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            gradients.compute_gradients(align_corpora(corpora), 0.5)
            optimizer.update_weights(1.0)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    locations = [(w.filename, w.lineno) for w in caught if "called a synchron" in str(w.message)]
    assert 1 <= len(locations) <= 2, locations  # the number of candidates, then their indices


def test_divergence_is_reported_before_weights_are_saved(train_corpus, tiny, tmp_path):
    options = tiny | {"learning_rate": 1e30, "epochs": 1, "quiet": True}
    with pytest.raises(InputError, match="diverged"):
        sdp.train(train_corpus["roles"], out=tmp_path / "model", device="cuda", **options)
    assert not list(tmp_path.rglob("*.safetensors"))
