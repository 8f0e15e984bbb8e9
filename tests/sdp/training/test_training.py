import copy
import json
import logging.handlers
import subprocess
import sys
import time

import pytest
import torch

import sdp
from sdp import Graph, InputError, Sentence
from sdp.encoders.embeddings import TokenEmbeddings
from sdp.settings import Settings, resolve_settings
from sdp.training.log import logger
from sdp.training.optimizer import ClippedAdam
from sdp.training.schedule import Schedule


@pytest.fixture
def train(tmp_path, tiny, train_corpus):
    def train(corpora=None, dev=None, out="model", **options):
        corpora = corpora or {"roles": train_corpus["roles"][:60]}
        options = tiny | {"epochs": 2, "quiet": True} | options
        return sdp.train(corpora, dev, out=tmp_path / out, **options)

    return train


def compute_lf(parser, corpora):
    return {
        task: sdp.evaluate(gold, parser.parse(gold, task))["with_tops"]["LF"]
        for task, gold in corpora.items()
    }


def read_weight_bytes(directory):
    return (directory / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("variant", ["basic", "shared1", "freda1", "shared3"])
def test_every_variant_learns(train, train_corpus, dev_corpus, variant):
    parser = train(train_corpus, dev_corpus, variant=variant, epochs=12)
    assert min(compute_lf(parser, dev_corpus).values()) > 0.9


def test_the_paper_preset_learns_without_a_warm_up(tmp_path, train_corpus, dev_corpus):
    corpora = {"roles": train_corpus["roles"]}
    parser = sdp.train(corpora, out=tmp_path, preset="paper", epochs=3, lstm_size=32, quiet=True)
    assert compute_lf(parser, {"roles": dev_corpus["roles"]})["roles"] > 0.9


def test_ten_real_sentences_can_be_fitted_in_three_formalisms(shared, tmp_path):
    directory = shared / "data/sdp-trial-excerpt"
    corpora = {task: sdp.read(directory / f"{task}.sdp") for task in ("dm", "pas", "psd")}
    parser = sdp.train(
        corpora, out=tmp_path, variant="shared3", epochs=45, lstm_size=64, quiet=True
    )
    for task, parsed in parser.parse_all(corpora["dm"]).items():
        assert sdp.evaluate(corpora[task], parsed)["with_tops"]["LF"] >= 0.95


def test_four_tasks_of_which_sentences_lack_some(train, train_corpus, dev_corpus):
    corpora = train_corpus | {
        "roles": train_corpus["roles"][:200],
        "copy": train_corpus["roles"][100:],
    }
    parser = train(corpora, dev_corpus, variant="shared3", epochs=12)
    gold = dev_corpus | {"copy": dev_corpus["roles"]}
    assert min(compute_lf(parser, gold).values()) > 0.9
    assert sdp.check(dev_corpus["roles"][:3], parser, solver="exact").summarize_rows()["agree"] == 3


def test_the_seed_determines_the_model_and_the_random_state_is_preserved(train, tmp_path):
    before = torch.get_rng_state()
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(out=out, seed=seed)
    assert (
        read_weight_bytes(tmp_path / "a")
        == read_weight_bytes(tmp_path / "b")
        != read_weight_bytes(tmp_path / "c")
    )
    assert torch.equal(before, torch.get_rng_state())


def test_a_killed_run_resumes_to_the_same_model(train, tmp_path, tiny, train_corpus):
    sdp.write(tmp_path / "train.sdp", train_corpus["roles"])
    corpora, killed = {"roles": tmp_path / "train.sdp"}, tmp_path / "killed"
    command = [sys.executable, "-m", "sdp", "train", f"--train=roles={corpora['roles']}"]
    command += [f"--out={killed}", "--epochs=8", "--threads=1", "--device=cpu"]
    process = subprocess.Popen([*command, *(f"--set={k}={v}" for k, v in tiny.items())])
    while not (killed / "weights.safetensors").exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert sdp.load(killed).tasks == ["roles"]
    with pytest.raises(InputError, match="unfinished run"):
        train(corpora, out="killed", epochs=8)
    with pytest.raises(InputError, match="had other data"):
        train(out="killed", epochs=8, resume=True)
    with pytest.raises(InputError, match="had seed = 1, not 5"):
        train(corpora, out="killed", epochs=8, resume=True, seed=5)
    train(corpora, out="killed", epochs=8, resume=True)
    train(corpora, out="uninterrupted", epochs=8)
    assert read_weight_bytes(killed) == read_weight_bytes(tmp_path / "uninterrupted")


def test_the_best_epoch_is_kept_and_patience_stops_the_run(train, train_corpus, tmp_path):
    # Training lowers the score on a dev set that has every arc between the wrong words.
    dev = [Graph(g.sentence, [(d, h, k) for h, d, k in g.arcs]) for g in train_corpus["roles"][:40]]
    dev += train_corpus["roles"][40:42]
    parser = train(dev={"roles": dev}, epochs=60, patience=2)
    history = [epoch["lf"] for epoch in json.loads((tmp_path / "model/history.json").read_text())]
    assert len(history) < 60
    assert compute_lf(parser, {"roles": dev})["roles"] == max(history) == history[-3]


def test_a_model_is_replaced_only_with_overwrite(train, tmp_path):
    train()
    before = read_weight_bytes(tmp_path / "model")
    with pytest.raises(InputError, match="finished model"):
        train(seed=2)
    with pytest.raises(InputError, match="cannot resume"):
        train(seed=2, resume=True)
    with pytest.raises(InputError, match=r"diverged|not finite"):
        train(learning_rate=1e30, overwrite=True)
    assert train(resume=True).tasks == ["roles"]
    assert read_weight_bytes(tmp_path / "model") == before
    train(seed=2, overwrite=True)
    assert read_weight_bytes(tmp_path / "model") != before


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", ["train.log", "config.json"])
def test_a_non_empty_directory_is_not_modified(train, tmp_path, name, resume):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError):
        train(out=".", resume=resume)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_a_joint_model_comes_from_epochs_that_trained_its_cross_task_scores(
    train, train_corpus, tmp_path
):
    corpora = {task: graphs[:20] for task, graphs in train_corpus.items()}
    empty_dev = {"roles": [Graph(graph.sentence) for graph in corpora["roles"]]}  # LF stays 0
    train(corpora, empty_dev, variant="shared3", epochs=8, patience=1, loss="hinge")
    assert (tmp_path / "model/train.log").read_text().endswith("kept epoch 5 of 6\n")


def test_disjoint_joint_corpora_and_an_incomplete_epoch_warn(train, train_corpus):
    disjoint_corpora = {"a": train_corpus["roles"][:9], "b": train_corpus["roles"][9:18]}
    with pytest.warns(UserWarning, match="nothing is joint"):
        train(disjoint_corpora, variant="shared3")
    with pytest.warns(UserWarning, match="too short for one complete epoch"):
        train(out="timed_out", max_minutes=0.001)


def test_dev_data_of_another_formalism_gets_a_warning(train, dev_corpus):
    with pytest.warns(UserWarning, match="labels that its training data lacks"):
        train(dev={"roles": dev_corpus["syntactic"]}, epochs=1)


def test_a_single_corpus_needs_no_name_and_resuming_a_finished_run_is_logged(
    train, dev_corpus, capsys
):
    graphs = dev_corpus["roles"]
    assert train(graphs, graphs, epochs=1).tasks == ["main"]
    train(graphs, graphs, epochs=1, resume=True, quiet=False)
    assert "has finished" in capsys.readouterr().err
    with pytest.raises(InputError, match="had epochs = 1, not unset"):
        train(graphs, graphs, epochs=None, resume=True)


def test_a_custom_handler_receives_the_log(train, tmp_path, monkeypatch, capsys):
    handler = logging.handlers.BufferingHandler(capacity=100)
    monkeypatch.setattr(logger, "handlers", [handler])
    train(epochs=1, quiet=False)
    expected = (tmp_path / "model/train.log").read_text().splitlines()
    assert [record.getMessage() for record in handler.buffer] == expected
    assert capsys.readouterr().err == ""


def test_training_on_the_cpu_does_not_seed_cuda(train, monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    train(epochs=1)
    assert seeds == []


def test_pretrained_vectors_initialise_the_embeddings(train, tmp_path):
    (tmp_path / "glove.txt").write_text("the 0.5 -0.25 2\n")
    parser = train(vectors=tmp_path / "glove.txt", learning_rate=1e-9)
    row = parser.network.encoder.embeddings[0].words.weight[parser.vocabulary.word_indices["the"]]
    assert row[:3].tolist() == pytest.approx([0.5, -0.25, 2], abs=1e-5)


@pytest.mark.parametrize("variant", ["basic", "transition"])
def test_words_outside_the_training_set_keep_their_vectors(tmp_path, train_corpus, variant):
    """`hound` has the vector of the dev word `dog`, and `late` is past `max_extra_vectors`."""
    (tmp_path / "glove.txt").write_text("dog 1 2\nHound 1 2\nfar -9 9\nlate 3 3\nthe 0 1\n")
    corpora = {task: train_corpus[task][:4] for task in ("roles", "semantic")}
    dev = {"roles": [Graph(Sentence(["dog", "sing"]), [(2, 1, "agent")], [2])]}
    options = {"vectors": tmp_path / "glove.txt", "max_extra_vectors": 3, "variant": variant}
    sizes = {"character_size": 0, "tag_size": 0, "lstm_size": 4, "word_size": 1}
    sdp.train(corpora, dev, out=tmp_path / "model", epochs=2, quiet=True, **options, **sizes)
    parser = sdp.load(tmp_path / "model")
    sentence = Sentence(["dog", "hound", "far", "late", "absent"])
    tokens = parser.vocabulary.encode_sentences([sentence], parser.device)
    layers = [each for each in parser.network.modules() if isinstance(each, TokenEmbeddings)]
    assert len(layers) == (2 if variant == "basic" else 1)
    for layer in layers:
        *known, late, absent = layer(tokens)[0, 1:].tolist()
        assert known == [[1, 2, 0], [1, 2, 0], [-9, 9, 0]]
        assert late == absent


def test_graphs_without_arcs_tops_or_tags_and_with_self_loops(train):
    graphs = [Graph(Sentence(["a"])), Graph(Sentence(["a", "b"]), [(1, 1, "loop")])]
    with pytest.raises(InputError, match="no arc between two words"):
        train({"t": graphs})
    graphs.append(Graph(Sentence(["c", "d"]), [(1, 2, "x")]))
    parser = train({"t": graphs}, {"t": graphs}, epochs=30)
    assert [graph.arcs for graph in parser.parse(graphs)] == [(), (), ((1, 2, "x"),)]


def test_the_papers_rate_halves_every_ten_epochs():
    schedule, rates = Schedule(resolve_settings("paper", None, {}), 30, None), []
    for epochs in (0, 9.99, 10, 19.99, 20, 29.99):
        schedule.update_progress(epochs)
        rates.append(1e-3 * schedule.learning_rate_factor)
    assert rates == [1e-3, 1e-3, 5e-4, 5e-4, 2.5e-4, 2.5e-4]


def test_the_schedule_follows_the_deadline(monkeypatch):
    now = 100
    monkeypatch.setattr(time, "monotonic", lambda: now)
    schedule = Schedule(Settings(), epochs=30, deadline=200, progress=0.2)
    now = 150
    schedule.update_progress(7)
    assert schedule.progress == pytest.approx(0.6)
    now = 201
    schedule.update_progress(8)
    assert schedule.is_finished


def test_a_slow_first_parse_does_not_exhaust_the_time_limit(
    train, train_corpus, tmp_path, monkeypatch
):
    def parse_all(parser, sentences, original=sdp.Parser.parse_all):
        time.sleep(0.5)
        return original(parser, sentences)

    monkeypatch.setattr(sdp.Parser, "parse_all", parse_all)
    train(dev={"roles": train_corpus["roles"] * 5}, epochs=1, max_minutes=0.5)
    assert json.loads((tmp_path / "model/history.json").read_text())[0]["share"] == 1


def test_an_sgd_step_applies_the_sgd_rate_and_weight_decay():
    actual = torch.nn.Linear(3, 2)
    settings = resolve_settings("default", None, {"l2": 0.5, "clip_norm": 99})
    expected = copy.deepcopy(actual)
    for layer in (actual, expected):
        layer(torch.ones(3)).square().sum().backward()
    ClippedAdam(actual, settings).update_weights(1.0, use_sgd=True)
    for weight in expected.parameters():
        weight.data -= 0.1 * (weight.grad + 0.5 * weight.data)
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


def test_adam_takes_over_from_sgd(train, tmp_path):
    train(epochs=4, sgd_share=0.5, amsgrad=True, schedule="constant")
    history = json.loads((tmp_path / "model/history.json").read_text())
    assert [epoch["sgd"] for epoch in history] == [True, True, False, False]
