"""What the pictures show, read back from their figures and files."""

import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import structpred as sp

matplotlib = pytest.importorskip("matplotlib")


def build_odd_cycle(size=5):
    """The relaxation takes half of each variable, for 2.55; an assignment gets only 2.06."""
    graph = sp.FactorGraph()
    x = graph.binary(1 + np.arange(size) / 100)
    graph.add(sp.AtMostOne(sp.stack([x, x[np.roll(range(size), 1)]], -1)))
    return graph, x


def test_the_drawing_shows_each_variable_edge_and_value_but_no_padding():
    graph = sp.FactorGraph()
    x = graph.binary([[1.0, 2.0, 9.0], [-3.0, 4.0, 9.0]], mask=[True, True, False], name="x")
    graph.add(sp.ExactlyOne(x), name="row")
    graph.add(sp.Or(~x[:, 1]), name="not both")
    (axes,) = sp.draw(graph, sp.solve(graph)).axes
    texts = [text.get_text() for text in axes.texts]
    assert texts[:8] == ["x[0, 0]", "+1", "x[0, 1]", "+2", "x[1, 0]", "-3", "x[1, 1]", "+4"]
    assert texts[8:] == ["row[0]", "not both", "row[1]"]
    assert (axes.collections[0].get_facecolors()[:, 0] < 1).tolist() == [True, False, False, True]
    assert sorted(line.get_linestyle() for line in axes.lines) == ["-"] * 4 + ["--"] * 2
    assert axes.get_title() == "optimal: score 5"


def test_names_stay_text(tmp_path):
    graph, name = sp.FactorGraph(), r"$\frac{a$ <b>&amp;"
    graph.add(sp.Or(graph.binary(1.0, name=name)), name="$x^2$\0--><g>")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        sp.draw(graph, path=tmp_path / "graph.svg")
    assert {name, "$x^2$?--><g>"} <= set(
        ElementTree.parse(tmp_path / "graph.svg").getroot().itertext()
    )


def test_a_failed_save_keeps_the_old_picture(tmp_path, monkeypatch):
    path, (graph, _) = tmp_path / "graph.png", build_odd_cycle()
    sp.draw(graph, path=path)

    def fail(_, temporary_path, **options):
        temporary_path.write_bytes(b"half")
        raise OSError("disk full")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    with pytest.raises(OSError, match="disk full"):
        sp.draw(graph, path=path)
    assert path.read_bytes().startswith(b"\x89PNG")
    assert list(tmp_path.iterdir()) == [path]


def test_trace_converges_to_relaxation_and_optimum():
    graph, _ = build_odd_cycle()
    history = sp.trace(graph)
    assert (history.bound[-1], history.score[-1]) == pytest.approx((2.55, 2.06), abs=1e-4)
    assert (np.diff(history.bound) <= 1e-9).all() and (
        history.score[1:] >= history.score[:-1]
    ).all()
    assert sp.trace(graph, max_iterations=2).iterations.tolist() == [0, 1, 2, 2]
    values, gaps = sp.plot_convergence(graph).axes
    assert values.lines[0].get_ydata() == pytest.approx(history.bound)
    assert gaps.lines[0].get_ydata()[-1] == pytest.approx(0.49, abs=1e-4)


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")
def test_empty_and_infeasible_graphs_have_pictures(tmp_path):
    infeasible_graph, x = build_odd_cycle()
    infeasible_graph.clamp(x, True)
    for graph, drawn, plotted in [
        (sp.FactorGraph(), "optimal: score 0", "score 0, bound 0, with no iteration"),
        (infeasible_graph, "infeasible", "infeasible"),
    ]:
        assert sp.draw(graph, sp.solve(graph), tmp_path / "a.pdf").axes[0].get_title() == drawn
        assert sp.plot_convergence(graph, tmp_path / "b.svg").axes[0].get_title() == plotted


def test_errors_give_the_remedy(tmp_path, monkeypatch):
    graph, _ = build_odd_cycle()
    with pytest.raises(ValueError, match="101 variables"):
        sp.draw(build_odd_cycle(101)[0])
    with pytest.raises(ValueError, match="another graph"):
        sp.draw(graph, sp.solve(build_odd_cycle()[0]))
    with pytest.raises(sp.InputError, match=r"must end in \.png"):
        sp.plot_convergence(graph, tmp_path / "plot.txt")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match=r"structpred\[plot\]"):
        sp.draw(graph)


def test_convergence_of_the_portfolio_ends_at_the_optimum():
    graph, _ = build_odd_cycle()
    values, gaps = sp.plot_convergence(graph, solver="auto", time_limit=5).axes
    optimum = sp.solve(graph, "cpsat").score
    assert [line.get_ydata()[-1] for line in values.lines] == pytest.approx([optimum] * 2)
    assert gaps.get_xlabel() == "seconds"
    with pytest.raises(ValueError, match="got 'ad3' with \\['time_limit'\\]"):
        sp.plot_convergence(graph, time_limit=5)
