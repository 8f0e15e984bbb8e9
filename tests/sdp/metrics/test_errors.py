import pytest

import sdp
from sdp import Graph, Sentence


def test_rows_by_label_and_length():
    words = Sentence(["w"] * 12)
    gold = Graph(words, [(1, 2, "A"), (1, 7, "A"), (12, 1, "B")], [1])
    system = Graph(words, [(1, 2, "A"), (1, 7, "B"), (3, 2, "A")], [1])
    counts = {
        key: [(name, row["gold"], row["system"], row["shared"]) for name, row in table.items()]
        for key, table in sdp.breakdown([gold], [system]).items()
    }
    assert counts == {
        "by_label": [("A", 2, 2, 1), ("(top)", 1, 1, 1), ("B", 1, 1, 0)],
        "by_length": [("1", 1, 2, 1), ("5-9", 1, 1, 0), ("10+", 1, 0, 0), ("(top)", 1, 1, 1)],
    }


def test_rows_add_up_to_the_official_score(shared):
    files = shared / "data/mrp-sample/dm/wsj.sdp", shared / "scoring/dm.system.sdp"
    for table in sdp.breakdown(*files).values():
        gold, shared_arcs = (sum(row[key] for row in table.values()) for key in ("gold", "shared"))
        assert shared_arcs / gold == pytest.approx(sdp.evaluate(*files)["with_tops"]["LR"])
