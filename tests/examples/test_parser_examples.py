import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import sdp
from sdp import synthetic

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run_example(script, arguments=""):
        monkeypatch.setattr(sys, "argv", [script, *arguments.split()])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capfd.readouterr()

    return run_example


def test_demo(run_example):
    output = run_example("demo.py").out
    assert "committee" in Path("runs/demo/notes.svg").read_text()
    assert float(re.search(r"^LF +([\d.]+)", output, re.MULTILINE)[1]) > 95
    assert "30 of 30 sentences score what CP-SAT scores" in output
    assert (
        "20 of 20" in run_example("ad3_against_cpsat.py", "runs/demo/model runs/demo/test.tt").out
    )


def test_train_parser(run_example):
    assert float(re.search(r"dev LF ([\d.]+)%", run_example("train_parser.py").out)[1]) > 90


@pytest.mark.parametrize("script", ["train_parser.py", "train_transition_parser.py"])
@pytest.mark.parametrize(
    ("arguments", "message"), [("a.sdp", "dev file"), ("a.sdp b.sdp", "No such")]
)
def test_a_missing_file_gets_a_message(run_example, capfd, script, arguments, message):
    with pytest.raises(SystemExit):
        run_example(script, arguments)
    assert message in capfd.readouterr().err


def test_ad3_against_cpsat(run_example):
    approximate, exact = run_example("ad3_against_cpsat.py").out.split('solver="exact"')
    assert re.search("ring of 9 .* feasible", approximate)
    assert exact.count("optimal") == 4


def test_reproducing_the_paper_from_a_mock_semeval_directory(run_example, tmp_path):
    def renumber_graphs(graphs, section):
        ids = (f"2{section}{number:05}" for number in range(len(graphs)))
        return [replace(g, sentence=replace(g.sentence, id=next(ids))) for g in graphs]

    for task, graphs in zip(
        ("dm", "pas", "psd"), synthetic.generate_corpus(50).values(), strict=True
    ):
        sdp.write(
            f"en.{task}.sdp",
            renumber_graphs(graphs[:30], "02") + renumber_graphs(graphs[30:37], "20"),
        )
        sdp.write(f"en.id.{task}.sdp", renumber_graphs(graphs[37:43], "21"))
        sdp.write(f"en.ood.{task}.sdp", graphs[43:])
    (tmp_path / "tiny.toml").write_text("lstm_size = 8\nmlp_size = 8\npruner_size = 8")
    arguments = ". --out models --epochs 1 --config tiny.toml --repeat shared1"
    first = run_example("reproduce_paper.py", arguments)
    assert "train: 30 sentences; the paper has 33,964\ndev: 7 sentences" in first.out
    assert first.out.count("| freda3 | 1 |") == first.out.count("| shared1 | 2 |") == 3
    second = run_example("reproduce_paper.py", arguments)
    assert second.out == first.out
    assert all("has finished" in line for line in second.err.splitlines())  # nothing is retrained


def test_prepare_ucca(run_example):
    edges = [(0, 4, "H"), (0, 5, "H"), (4, 1, "Terminal"), (4, 2, "Terminal"), (5, 3, "Terminal")]
    passage = sdp.Dag(sdp.Sentence(["Go", ".", "Stop"]), edges)
    splits = [replace(passage, side={"file": f"{name}/1.xml"}) for name in ("train", "dev", "test")]
    sdp.write("data/ucca-wiki/xml.tar.xz", splits)
    sdp.write("data/ucca-20k/passages.tar.xz", [passage])
    assert run_example("prepare_ucca.py", "data out").out.count("1 passages") == 4
    assert [str(dag) for dag in sdp.read("out/wiki.dev.dag")] == ["[H Go .] [H Stop]"]
