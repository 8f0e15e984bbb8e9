"""Pictures of marginals, read back from their figures."""

import numpy as np
import pytest
import torch

import structpred as sp

pytest.importorskip("matplotlib")


def build_chain():
    graph, scores = sp.FactorGraph(), torch.tensor([[0.0, 1.0, -9.0], [2.0, 0.0, 0.0]])
    y = graph.categorical(scores.requires_grad_())
    graph.add(sp.Sequence(y, torch.zeros(3, 3)))
    return graph, y, scores.softmax(1).detach().numpy()


@pytest.fixture(params=["distribution", "infer_marginals"])
def compute_marginals(request):
    if request.param == "distribution":
        return lambda graph: sp.nn.StructuredDistribution(graph).marginals
    return sp.infer_marginals


def test_heat_map_shows_values_and_plain_labels(compute_marginals, tmp_path):
    graph, y, expected = build_chain()
    words, path = ["$\\bad{$", "<b>\x00"], tmp_path / "a.svg"
    axes = sp.plot_marginals(compute_marginals(graph)[y], path, row_labels=words).axes[0]
    assert axes.images[0].get_array().data == pytest.approx(expected, abs=1e-6)
    assert axes.images[0].get_clim() == (0, 1)
    assert [label.get_text() for label in axes.get_yticklabels()] == ["$\\bad{$", "<b>?"]
    assert [text.get_text() for text in axes.texts] == ["0.27", "0.73", "0.79", "0.11", "0.11"]
    assert path.exists()


def test_drawing_shades_variables_by_their_marginals(compute_marginals):
    graph, _, expected = build_chain()
    circles = sp.draw(graph, compute_marginals(graph)).axes[0].collections[0]
    assert circles.get_array().data == pytest.approx(expected.ravel(), abs=1e-6)


@pytest.mark.parametrize(("shape", "panel_count"), [((), 1), ((500,), 1), ((5, 2, 3), 5)])
def test_each_panel_has_an_image(shape, panel_count):
    figure = sp.plot_marginals(np.zeros(shape))
    assert sum(len(axes.images) for axes in figure.axes) == panel_count


def test_bad_arguments_name_the_cause():
    graph, _, values = build_chain()
    with pytest.raises(TypeError, match=r"such as marginals\[x\]"):
        sp.plot_marginals(sp.nn.StructuredDistribution(graph).marginals)
    with pytest.raises(ValueError, match=r"not \(17, 2, 2\)"):
        sp.plot_marginals(np.zeros((17, 2, 2)))
    with pytest.raises(ValueError, match="column_labels has 1 labels for 3 columns"):
        sp.plot_marginals(values, column_labels=["a"])
