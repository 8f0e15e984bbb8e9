import re
import runpy
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_transition_parser.py"


def test_train_transition_parser(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    output = capfd.readouterr().out
    assert re.search(r"ARG2 .*paint", output)
    assert float(re.search(r"with_tops: LF ([\d.]+)%", output)[1]) > 90
