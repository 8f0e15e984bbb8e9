import itertools
import random

import pytest

import sdp
from sdp.metrics import alignment
from sdp.metrics.alignment import Triples, count_matches
from sdp.metrics.amr import count_smatch_triples


@pytest.fixture
def read_amr(tmp_path):
    def read_amr(text):
        (tmp_path / "graph.amr").write_text(text)
        return sdp.read(tmp_path / "graph.amr")

    return read_amr


def test_precision_recall_and_f1(read_amr):
    """Two concepts, two roles and the top match."""
    gold = read_amr(
        "# ::snt The boy wants to go\n(a / want-01 :ARG0 (b / boy) :ARG1 (c / go-01 :ARG0 b))"
    )
    system = read_amr("(x / want-01 :ARG0 (y / boy) :ARG1 (z / football))")
    expected = {"P": 5 / 6, "R": 5 / 7, "F": 10 / 13}
    assert sdp.evaluate(gold, system) == {"smatch": pytest.approx(expected)}


@pytest.mark.parametrize(
    ("gold", "system", "expected"),
    [
        (":mod 4", ":mod 9", (3, 3, 2)),
        (":mod 4", ":domain 4", (3, 3, 2)),
        (":mod 4", ":domain-of 4", (3, 3, 3)),
        (":quant 4", ":quant 4 :ARG0-of 7", (3, 4, 3)),
        (":ARG0-of 7", ":ARG0 7", (3, 3, 2)),
        (":mod (b / big)", ":domain-of (b / big)", (4, 4, 4)),
        (":mod-of (b / big)", ":domain (b / big)", (4, 4, 4)),
        (":consist-of (b / big)", ":consist (b / big)", (4, 4, 3)),
        (':value "New York"', ':value "New Delhi"', (3, 3, 2)),
        (":polarity - :polarity -", ":polarity -", (3, 3, 3)),
        (':op1 "A" :op1 a', ":OP1 a", (3, 3, 3)),
        (":ARG0 (b / boy :ARG0-of g)", ":ARG0 (b / boy)", (4, 4, 4)),
        (":ARG0 g", ":ARG0-of g", (3, 3, 3)),
    ],
)
def test_triple_counts(read_amr, gold, system, expected):
    sides = (read_amr(f"(g / go-02 {roles})") for roles in (gold, system))
    assert count_smatch_triples(*sides) == [expected]


def test_a_graph_with_repeated_subgraphs_matches_itself(read_amr):
    """Hill climbing stops at a local optimum on such graphs."""
    operands = [
        f"(s{n} / sell-01 "
        + " ".join(
            f':ARG{k} (f{n}{k} / farm :mod (t{n}{k} / town :name (n{n}{k} / name :op1 "T{n + k}")))'
            for k in range(2)
        )
        + ")"
        for n in range(8)
    ]
    gold, system = (
        read_amr(f"(a / and :part {' :part '.join(each)})") for each in (operands, operands[::-1])
    )
    assert sdp.evaluate(gold, system)["smatch"]["F"] == 1


def generate_triples(generator, node_count):
    nodes = range(node_count)
    attributes = {(node, generator.choice("abc")) for node in nodes for _ in range(2)}
    relations = {
        (*pair, label)
        for pair in itertools.permutations(nodes, 2)
        for label in "rs"
        if generator.random() < 0.25
    }
    return Triples(node_count, attributes, relations)


def count_by_enumeration(gold, system):
    targets = range(max(gold.node_count, system.node_count))
    return max(
        sum((image[node], label) in system.attributes for node, label in gold.attributes)
        + sum((image[a], image[b], label) in system.relations for a, b, label in gold.relations)
        for image in itertools.permutations(targets, gold.node_count)
    )


def test_the_alignment_equals_the_best_by_enumeration():
    generator = random.Random(0)
    pairs = [
        tuple(generate_triples(generator, generator.randint(1, 6)) for _ in range(2))
        for _ in range(300)
    ]
    assert count_matches(pairs) == [count_by_enumeration(*pair) for pair in pairs]


def test_an_unproved_alignment_is_an_error(monkeypatch):
    monkeypatch.setattr(alignment, "TIMEOUT_SECONDS", 0.01)
    generator = random.Random(0)
    gold, system = (generate_triples(generator, 16)._replace(location="a.amr:3") for _ in range(2))
    with pytest.raises(sdp.InputError, match=r"a\.amr:3: no alignment was proved optimal"):
        count_matches([(gold, system)])
