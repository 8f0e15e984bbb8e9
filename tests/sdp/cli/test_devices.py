import sys

import pytest

import sdp
import sdp.training.run  # loaded before torch is patched
from sdp.cli import main


@pytest.mark.parametrize(
    "command", ["train --train a.sdp --out model", "check a.sdp", "parse a.sdp"]
)
@pytest.mark.parametrize(("option", "expected"), [("", "cpu"), ("--device=auto", "cuda")])
def test_a_command_uses_a_gpu_only_on_request(
    command, option, expected, dev_corpus, tmp_path, monkeypatch, capsys
):
    def reject_device(*_, device):
        raise RuntimeError(f"selected {device}")

    monkeypatch.chdir(tmp_path)
    sdp.write("a.sdp", dev_corpus["roles"])
    monkeypatch.setattr(sys, "argv", ["sdp", *command.split(), *option.split()])
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.zeros", reject_device)
    with pytest.raises(SystemExit):
        main()
    assert f"selected {expected}" in capsys.readouterr().err
