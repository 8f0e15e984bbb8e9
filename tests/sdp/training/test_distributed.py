import json
import socket
import subprocess
import sys
import weakref
from contextlib import contextmanager

import pytest
import safetensors.torch
import torch

import sdp
from sdp.training import run


def run_torchrun(*arguments, cwd):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [*launcher, f"--master-port={port}", "--nproc-per-node=2", "-m", "sdp", *arguments]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result


def test_distributed_training_matches_a_single_process(train_corpus, dev_corpus, tiny, tmp_path):
    # The second task has a batch of one sentence, which leaves one process without any.
    corpora = {"roles": train_corpus["roles"][:90], "other": train_corpus["semantic"][90:91]}
    for task, graphs in corpora.items():
        sdp.write(tmp_path / f"{task}.sdp", graphs)
    sdp.write(tmp_path / "dev.sdp", dev_corpus["roles"])
    deterministic_settings = {
        "dropout": 0,
        "word_dropout": 0,
        "tag_dropout": 0,
        "input_dropout": 0,
        "mixed_precision": False,
    }
    options = (
        tiny | deterministic_settings | {"variant": "freda1", "epochs": 1, "learning_rate": 1e-3}
    )
    sdp.train(corpora, {"roles": dev_corpus["roles"]}, out=tmp_path / "one", quiet=True, **options)
    flags = [f"--set={name}={value}" for name, value in options.items()]
    files = ["--train=roles=roles.sdp", "--train=other=other.sdp", "--dev=roles=dev.sdp"]
    result = run_torchrun(
        "train", *files, *flags, "--out=two", "--threads=1", "--device=cpu", cwd=tmp_path
    )
    assert result.stderr.count("epoch   1") == 1

    single_process_directory, distributed_directory = tmp_path / "one", tmp_path / "two"
    weights = [
        safetensors.torch.load_file(directory / "weights.safetensors")
        for directory in (single_process_directory, distributed_directory)
    ]
    torch.testing.assert_close(*weights, atol=2e-4, rtol=0)
    expected, actual = (
        json.loads((directory / "history.json").read_text())[0]
        for directory in (single_process_directory, distributed_directory)
    )
    assert actual["loss"] == pytest.approx(expected["loss"], rel=1e-4)


def test_distributed_parsing_matches_a_single_process(joint_model, train_corpus, tmp_path):
    sdp.write(tmp_path / "input.sdp", train_corpus["roles"])
    run_torchrun("parse", "input.sdp", f"--model={joint_model}", "--out={task}.sdp", cwd=tmp_path)
    for task, graphs in sdp.load(joint_model).parse_all(train_corpus["roles"]).items():
        assert [g.arcs for g in sdp.read(tmp_path / f"{task}.sdp")] == [g.arcs for g in graphs]


def test_the_trainer_is_freed_before_its_process_group(train_corpus, tiny, tmp_path, monkeypatch):
    trainers = weakref.WeakSet()

    class RecordedTrainer(run.Trainer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            trainers.add(self)

    @contextmanager
    def together(device):
        yield device
        assert not trainers

    monkeypatch.setattr(run, "Trainer", RecordedTrainer)
    monkeypatch.setattr(run.distributed, "together", together)
    corpora = {"roles": train_corpus["roles"][:8]}
    sdp.train(corpora, out=tmp_path / "model", quiet=True, **tiny | {"epochs": 1})
