"""Runs that an earlier release interrupted after two of four epochs, which must still resume.

A directory holds the corpora (`SPLIT.TASK.*`), `settings.toml`, the interrupted run in `model/`,
and the history that the same release reached by resuming it. Never regenerate one.
"""

import json
import shutil
from pathlib import Path

import pytest

import sdp

STORED_RUNS = sorted((Path(__file__).parent / "checkpoints").iterdir())


@pytest.fixture(params=STORED_RUNS, ids=lambda directory: directory.name, autouse=True)
def stored_run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "run"))


def resume_run(**overrides):
    train, dev = (
        {path.name.split(".")[1]: path for path in sorted(Path().glob(f"{split}.*"))}
        for split in ("train", "dev")
    )
    options = {"config": "settings.toml", "resume": True, "quiet": True, "threads": 1}
    return sdp.train(train, dev, out="model", **options, **overrides)


def test_a_stored_checkpoint_resumes_with_the_same_losses():
    resume_run()
    actual, expected = (
        json.loads(Path(name).read_text())
        for name in ("model/history.json", "expected-history.json")
    )
    assert actual[:2] == expected[:2]  # their `seconds` show that these epochs were not repeated
    expected_losses = [epoch["loss"] for epoch in expected]
    assert [epoch["loss"] for epoch in actual] == pytest.approx(expected_losses, rel=0.02)


def test_a_stored_checkpoint_rejects_other_settings():
    with pytest.raises(sdp.InputError, match="seed = 1, not 2"):
        resume_run(seed=2)


def test_a_stored_checkpoint_rejects_other_data():
    path = next(Path().glob("train.*.sdp"))
    path.write_bytes(path.read_bytes().replace(b"ARG1", b"ARG3", 1))
    with pytest.raises(sdp.InputError, match="other data"):
        resume_run()
