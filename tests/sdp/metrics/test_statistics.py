import pytest

import sdp
from sdp import Graph, Sentence


@pytest.mark.parametrize(
    ("pairs", "tree", "projective", "cyclic"),
    [
        ([(2, 1), (2, 4)], 1, 1, 0),  # token 3 is outside the graph
        ([(1, 2), (3, 2)], 0, 1, 0),
        ([(1, 3), (3, 2), (2, 4)], 1, 0, 0),
        ([(2, 1), (1, 3)], 1, 0, 0),  # an arc passes over the root
        ([(1, 2), (3, 4), (4, 3)], 0, 1, 1),
    ],
)
def test_tree_projective_and_cyclic_fractions(pairs, tree, projective, cyclic):
    statistics = sdp.statistics([Graph(Sentence(list("abcd")), [(*pair, "A") for pair in pairs])])
    assert (statistics["trees"], statistics["projective"], statistics["cyclic"]) == (
        tree,
        projective,
        cyclic,
    )


def test_equals_the_figures_published_with_ewt(shared):
    eud, ptb = (sdp.read(shared / f"data/ewt/train.{task}.sdp.gz") for task in ("eud", "ptb"))
    statistics = sdp.statistics(eud)
    counts = [statistics[name] for name in ("sentences", "tokens", "arcs", "tops", "labels")]
    assert counts == [12515, 204075, 202706, 12551, 52]
    assert statistics["cyclic"] == 1788 / 12515
    assert sdp.statistics(ptb)["trees"] == sdp.statistics(ptb)["projective"] == 1
    expected = {"sentences": 12515, "directed": 0.403, "undirected": 0.587}
    assert sdp.overlap(eud, ptb) == pytest.approx(expected, abs=5e-4)
