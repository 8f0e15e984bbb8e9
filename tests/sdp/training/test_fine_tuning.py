"""Training from an initial model."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import sdp
from sdp import InputError, Sentence
from sdp.training.trainer import Trainer

STORED_MODELS = Path(__file__).parents[2] / "compatibility/models"


@pytest.fixture
def fine_tune(tmp_path, joint_model):
    def fine_tune(train, dev=None, init=joint_model, out="tuned", **options):
        return sdp.train(train, dev, out=tmp_path / out, init=init, quiet=True, **options)

    return fine_tune


def convert_to_new_genre(graph):
    """Replace `the` by a new word and tag, and split a new label off `theme`."""
    forms = ["yon" if form == "the" else form for form in graph.sentence.forms]
    tags = [
        "XX" if form == "yon" else t for form, t in zip(forms, graph.sentence.tags, strict=True)
    ]
    arcs = [
        (head, dependent, "affected" if label == "theme" and tags[dependent - 1] == "NN" else label)
        for head, dependent, label in graph.arcs
    ]
    return replace(graph, sentence=Sentence(forms, tags, id=graph.sentence.id), arcs=arcs)


def compute_lf(parser, gold, task=None):
    return sdp.evaluate(gold, parser.parse(gold, task))["with_tops"]["LF"]


def test_zero_epochs_extend_the_model_and_keep_its_predictions(
    fine_tune, joint_model, train_corpus, dev_corpus
):
    graphs = [
        replace(graph, frames=graph.sentence.tags, tops=())
        for graph in map(convert_to_new_genre, train_corpus["roles"][:60])
    ]
    initial, parser = sdp.load(joint_model), fine_tune({"new": graphs, "roles": graphs}, epochs=0)
    assert parser.tasks == [*initial.tasks, "new"]
    assert "yon" in parser.vocabulary.words and "XX" in parser.vocabulary.tags
    assert "affected" in parser.inventory.tasks[2].labels
    assert len(parser.inventory.couplings) > len(initial.inventory.couplings)
    sentences = dev_corpus["roles"] + graphs
    for task, expected in initial.parse_all(sentences).items():
        actual = parser.parse(sentences, task)
        assert actual == expected
        for graph, expected_graph in zip(actual, expected, strict=True):
            assert graph.confidences == pytest.approx(expected_graph.confidences, abs=0.01)


def test_new_labels_and_tasks_are_learnt(fine_tune, joint_model, train_corpus, dev_corpus):
    train, dev = (
        {task: list(map(convert_to_new_genre, graphs[:100])) for task, graphs in corpus.items()}
        for corpus in (train_corpus, dev_corpus)
    )
    parser = fine_tune(train | {"new": train["roles"]}, learning_rate=0.005, epochs=5)
    assert compute_lf(sdp.load(joint_model), dev["roles"], "roles") < 0.85
    for task, gold in (dev | {"new": dev["roles"]}).items():
        assert compute_lf(parser, gold, task) > 0.9, task


def test_a_new_basic_task_starts_from_the_trained_encoder_and_leaves_it_unchanged(
    fine_tune, tmp_path, tiny, train_corpus
):
    graphs = train_corpus["roles"][:10]
    initial = sdp.train(graphs, out=tmp_path / "basic", epochs=1, quiet=True, **tiny)
    parser = fine_tune({"new": graphs}, init=tmp_path / "basic", epochs=1, learning_rate=1e-5)
    weights = parser.network.state_dict()
    for name, expected in initial.network.state_dict().items():
        assert torch.equal(weights[name], expected)
        if name.startswith("encoder."):
            copy = weights[name.replace(".0.", ".1.", 1)]
            torch.testing.assert_close(copy, expected, atol=1e-3, rtol=0)


def test_data_without_frames_does_not_train_the_frame_classifier(
    fine_tune, tmp_path, tiny, train_corpus
):
    graphs = train_corpus["roles"][:10]
    with_frames = [replace(graph, frames=graph.sentence.tags) for graph in graphs]
    initial = sdp.train(with_frames, out=tmp_path / "frames", epochs=1, quiet=True, **tiny)
    parser = fine_tune(graphs, init=tmp_path / "frames", epochs=1)
    actual, expected = (each.network.frames.state_dict() for each in (parser, initial))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@pytest.mark.parametrize(("repeat_count", "expected"), [(2, True), (20, False)])
def test_only_frequent_violations_remove_a_decoding_rule(
    fine_tune, train_corpus, repeat_count, expected
):
    graphs = train_corpus["roles"][:40]
    for index, graph in enumerate(graphs[:repeat_count]):
        extra_arc = graph.tops[0], len(graph.sentence), "agent"
        graphs[index] = replace(graph, arcs=[*graph.arcs, extra_arc], tops=())
    task = fine_tune({"roles": graphs}, epochs=1).inventory.tasks[2]
    assert ("agent" in task.deterministic, "one_top" in task.constraints) == (expected, expected)


def test_the_initial_model_is_kept_if_no_epoch_improves_on_it(
    fine_tune, joint_model, dev_corpus, tmp_path
):
    dev = dev_corpus["roles"]
    with pytest.warns(UserWarning, match="labels that its training data lacks"):
        parser = fine_tune({"roles": dev_corpus["syntactic"]}, {"roles": dev}, epochs=2)
    assert (tmp_path / "tuned/train.log").read_text().endswith("kept epoch 0 of 2\n")
    assert parser.parse(dev, "roles") == sdp.load(joint_model).parse(dev, "roles")


def test_epochs_added_in_place_resume_only_with_the_same_initial_model(
    fine_tune, joint_model, dev_corpus, tmp_path, monkeypatch
):
    def train_epoch(trainer, epoch, schedule, original=Trainer._train_epoch):
        if epoch == 1:
            raise KeyboardInterrupt
        return original(trainer, epoch, schedule)

    corpora, model = {"roles": dev_corpus["roles"][:5]}, tmp_path / "tuned"
    shutil.copytree(joint_model, model)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_train_epoch", train_epoch)
        fine_tune(corpora, init=model, epochs=2, overwrite=True)
    assert len(json.loads((model / ".replacement/history.json").read_text())) == 1
    assert "<svg" in (model / ".replacement/learning-curve.svg").read_text()
    fine_tune(corpora, out="uninterrupted", epochs=2)
    with pytest.raises(InputError, match="another initial model"):
        fine_tune(corpora, init=tmp_path / "uninterrupted", epochs=2, resume=True)
    fine_tune(corpora, init=model, epochs=2, resume=True)
    actual, expected = (
        (tmp_path / name / "weights.safetensors").read_bytes()
        for name in ("tuned", "uninterrupted")
    )
    assert actual == expected != (joint_model / "weights.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lstm_size": 5}, "lstm_size = 5: fine-tuning cannot change it .* 24"),
        ({"preset": "paper"}, "preset paper cannot replace"),
        ({"higher_order": {"roles": ["siblings"]}}, "higher_order.roles"),
        ({"init": "missing"}, "no such model directory"),
        ({"init": STORED_MODELS / "transition-1"}, "expected the initial model's main task"),
    ],
)
def test_incompatible_options_raise(fine_tune, dev_corpus, options, message):
    with pytest.raises(InputError, match=message):
        fine_tune({"roles": dev_corpus["roles"]}, **options)


def test_a_transition_parser_keeps_its_predictions_and_learns_new_labels(
    fine_tune, ucca, dev_corpus, tmp_path
):
    known = ucca("[H [A Kim] [P left] [U .] [D [S tired] [A* Kim]]]")
    novel = ucca("[H [U «] [B Sam] [P ran] [C [S Home] [B* Sam]]]")
    sizes = {"lstm_size": 16, "lstm_layers": 1, "mlp_size": 32, "remote_size": 16, "quiet": True}
    schedule = {"epochs": 5, "learning_rate": 0.02}
    model = tmp_path / "ucca"
    initial = sdp.train([known] * 20, out=model, variant="transition", **sizes, **schedule)
    corpora = {"main": [known, novel] * 10, "auxiliary": dev_corpus["roles"][:2]}
    extended = fine_tune(corpora, init=model, out="extended", epochs=0)
    assert [task.name for task in extended.inventory.tasks] == ["main", "auxiliary"]
    sentences = [known, novel, *dev_corpus["roles"]]
    assert extended.parse(sentences) == initial.parse(sentences)
    parser = fine_tune(corpora, init=model, **schedule | {"epochs": 10})
    assert list(map(str, parser.parse([known, novel]))) == [str(known), str(novel)]


def test_tensorboard_gets_every_epoch(fine_tune, dev_corpus, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    corpora = {"roles": dev_corpus["roles"][:5]}
    fine_tune(corpora, corpora, epochs=2, tensorboard=tmp_path / "events")
    accumulator = events.EventAccumulator(str(tmp_path / "events")).Reload()
    history = json.loads((tmp_path / "tuned/history.json").read_text())
    for tag, key, scale in ("train/cross-entropy loss", "loss", 1), ("dev/LF", "lf", 100):
        actual = {event.step: event.value for event in accumulator.Scalars(tag)}
        expected = {number: scale * epoch[key] for number, epoch in enumerate(history, 1)}
        assert actual == pytest.approx(expected)
