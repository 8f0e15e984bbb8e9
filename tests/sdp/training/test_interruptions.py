"""A run that stops at any write loses nothing, and resumes to the model of an uninterrupted run."""

import errno
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
import torch

import sdp
from sdp import InputError
from sdp.graph_parser.parser import GraphParser
from sdp.training.model_directory import ModelDirectory
from sdp.training.trainer import Trainer

WEIGHTS_FILE = "weights.safetensors"
FINISHED_FILES = [
    ".lock",
    "config.json",
    "history.json",
    "learning-curve.svg",
    "train.log",
    "vocabularies.json",
    WEIGHTS_FILE,
]


class SimulatedKill(BaseException):
    pass


@pytest.fixture
def train(train_corpus, dev_corpus, tiny):
    def train(out, **options):
        corpora = {"t": train_corpus["roles"][:3]}, {"t": dev_corpus["roles"][:3]}
        return sdp.train(*corpora, out=out, epochs=3, quiet=True, **tiny, **options)

    return train


@pytest.mark.parametrize(
    "fault", [SimulatedKill(), OSError(errno.ENOSPC, "full")], ids=["kill", "disk"]
)
def test_a_failure_at_any_write_is_resumable(train, tmp_path, monkeypatch, fault):
    train(tmp_path / "uninterrupted")
    for failing_write_index in count():
        directory, write_counter = tmp_path / str(failing_write_index), count()

        def fsync(descriptor, failing_write_index=failing_write_index, write_counter=write_counter):
            if next(write_counter) == failing_write_index:
                os.ftruncate(descriptor, 9)
                if isinstance(fault, SimulatedKill):  # a killed process runs no cleanup
                    patch.setattr(shutil, "rmtree", lambda *_, **__: None)
                raise fault

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                train(directory)
                break
            except (type(fault), InputError):
                pass
        if (directory / WEIGHTS_FILE).exists():
            assert sdp.load(directory).tasks == ["t"]
        train(directory, resume=True)
        assert (directory / WEIGHTS_FILE).read_bytes() == (
            tmp_path / "uninterrupted" / WEIGHTS_FILE
        ).read_bytes()
        assert sorted(path.name for path in directory.iterdir()) == FINISHED_FILES
    assert failing_write_index >= 8


def test_a_loss_that_is_not_finite_keeps_the_last_good_model(train, tmp_path, monkeypatch):
    def compute_loss(parser, batch, progress, original=GraphParser.compute_loss):
        return original(parser, batch, progress) * (1 if progress < 0.5 else float("nan"))

    monkeypatch.setattr(GraphParser, "compute_loss", compute_loss)
    with pytest.raises(InputError, match="diverged"):
        train(tmp_path)
    assert all(weight.isfinite().all() for weight in sdp.load(tmp_path).network.parameters())


def test_keyboard_interrupt_logs_how_to_resume(train, tmp_path, monkeypatch):
    def compute_loss(parser, batch, progress, original=GraphParser.compute_loss):
        if progress > 0.5:
            raise KeyboardInterrupt
        return original(parser, batch, progress)

    monkeypatch.setattr(GraphParser, "compute_loss", compute_loss)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    assert "after epoch 1; add --resume" in (tmp_path / "train.log").read_text()


def call_before_epoch(monkeypatch, epoch_index, callback):
    def train_epoch(trainer, epoch, schedule, original=Trainer._train_epoch):
        if epoch == epoch_index:
            callback()
        return original(trainer, epoch, schedule)

    monkeypatch.setattr(Trainer, "_train_epoch", train_epoch)


def test_a_kill_at_any_step_of_an_overwrite_leaves_a_finished_model(train, tmp_path, monkeypatch):
    """A copy of the directory before each rename and deletion is what a kill there would leave."""
    directory, snapshots = tmp_path / "model", []
    old = train(directory, seed=2, lstm_layers=1)

    def wrap_with_snapshot(original):
        def call(*arguments, **options):
            snapshots.append(shutil.copytree(directory, tmp_path / str(len(snapshots))))
            return original(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, wrap_with_snapshot(getattr(os, name)))
        new = train(directory, overwrite=True)
    seeds = []
    for snapshot in snapshots:
        loaded = sdp.load(snapshot)
        seeds.append(loaded.settings.seed)
        expected = old if seeds[-1] == 2 else new
        torch.testing.assert_close(loaded.network.state_dict(), expected.network.state_dict())
        if seeds[-1] == 1 or list(snapshot.glob(f".replacement/**/{WEIGHTS_FILE}")):
            train(snapshot, resume=True)
            assert (snapshot / WEIGHTS_FILE).read_bytes() == (directory / WEIGHTS_FILE).read_bytes()
            assert sorted(path.name for path in snapshot.iterdir()) == FINISHED_FILES
    assert seeds == sorted(seeds, reverse=True)
    assert set(seeds) == {1, 2}


def test_an_overwrite_keeps_a_private_model_private(train, tmp_path, monkeypatch):
    train(tmp_path)
    for path in tmp_path.iterdir():
        path.chmod(0o600)

    def assert_private():
        paths = set(tmp_path.iterdir()) - {tmp_path / ".lock"}  # which is empty
        assert not any(path.stat().st_mode & 0o077 for path in paths)

    call_before_epoch(monkeypatch, 1, assert_private)
    train(tmp_path, overwrite=True, seed=2)
    assert_private()


@pytest.mark.parametrize(("flag", "epoch_index"), [("overwrite", 0), ("resume", 0), ("resume", 1)])
def test_a_second_writer_is_rejected(train, tmp_path, monkeypatch, flag, epoch_index):
    errors = []

    def start_second_run():
        monkeypatch.undo()
        with pytest.raises(InputError, match="another run is writing") as caught:
            train(tmp_path, **{flag: True})
        errors.append(caught.value)

    call_before_epoch(monkeypatch, epoch_index, start_second_run)
    train(tmp_path)
    assert len(errors) == 1


def test_a_run_that_finishes_while_another_reads_its_corpus_is_kept(train, tmp_path, dev_corpus):
    def read_corpus():
        train(tmp_path)
        yield from dev_corpus["roles"]

    with pytest.raises(InputError, match="holds a finished model"):
        sdp.train({"late": read_corpus()}, out=tmp_path, epochs=1, quiet=True)
    assert sdp.load(tmp_path).tasks == ["t"]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads the memory map of Linux")
def test_a_resumed_run_keeps_no_file_mapped(train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ModelDirectory, "publish_model", lambda *_: None)
        train(tmp_path)
    memory_maps = []
    monkeypatch.setattr(
        Trainer, "run_training", lambda *_: memory_maps.append(Path("/proc/self/maps").read_text())
    )
    train(tmp_path, resume=True)
    assert str(tmp_path) not in memory_maps[0]


@pytest.mark.parametrize("other", [{"seed": 2}, {"lstm_layers": 1}])
def test_the_checkpoint_of_another_run_is_rejected(train, tmp_path, monkeypatch, other):
    monkeypatch.setattr(ModelDirectory, "publish_model", lambda *_: None)
    train(tmp_path / "resumed")
    train(tmp_path / "other", **other)
    shutil.copy(tmp_path / "other/checkpoint.safetensors", tmp_path / "resumed")
    with pytest.raises(InputError, match="belongs to another run"):
        train(tmp_path / "resumed", resume=True)
