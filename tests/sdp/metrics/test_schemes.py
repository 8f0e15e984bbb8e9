from dataclasses import replace

import pytest

import sdp
from sdp.graphs.passages import join_sentences, split_passage
from sdp.metrics.ucca import count_edge_matches, count_ucca_matches


@pytest.mark.parametrize(
    ("gold", "system", "primary", "remote"),
    [
        ("[H [A a] [P b]]", "[H [A a] [S b]]", (3, 3, 2), (0, 0, 0)),
        ("[H [A a] [P b] [U .]]", "[H [A a] [P b]] [U .]", (3, 3, 3), (0, 0, 0)),
        ("[H [A [C a]] [P|D b] [A]]", "[H [C a] [D b]]", (3, 3, 3), (0, 0, 0)),
        ("[H [A [F a] [C b]] [P c]]", "[H [F a] [A b] [P c]]", (4, 4, 4), (0, 0, 0)),
        ("[H [A [F a] [C b]] [P c]]", "[H [D a] [A b] [P c]]", (5, 4, 2), (0, 0, 0)),
        ("[A [E a] [C [E b] [C c]]]", "[A [E a] [E b] [C c]]", (4, 4, 4), (0, 0, 0)),
        ("[A [C a] [C [E b] [C c]]]", "[A [C a] [E b] [C c]]", (5, 4, 4), (0, 0, 0)),
        ("[H [A a]] [H [A* a] b]", "[H [A a]] [H [D* a] b]", (2, 2, 2), (1, 1, 0)),
        ("[H a] [H [A* a] b] [H [A* a] c]", "[H a] [H b] [H [A* a] c]", (3, 3, 3), (1, 1, 1)),
    ],
    ids=[
        "label",
        "punctuation",
        "sets",
        "function",
        "unshared",
        "centre",
        "centres",
        "remote",
        "once",
    ],
)
def test_manually_computed_ucca_counts(ucca, gold, system, primary, remote):
    assert count_edge_matches(ucca(gold), ucca(system)) == {"primary": primary, "remote": remote}


def generate_reference_items(dags):
    """Reference implementation of the metric's normalisation, by stepwise edge rewriting."""
    words = set(dags[0].tokens) - dags[0].punctuation

    def compute_yield(edges, node):
        children = [e[1] for e in edges if e[0] == node and not e[3]]
        return frozenset({node} & set(dags[0].tokens)).union(
            *(compute_yield(edges, c) for c in children)
        )

    def list_centre_edges(edges, node):
        return [e for e in edges if e[0] == node and e[2] == "C"]

    sides = [[list(edge) for edge in dag.edges] for dag in dags]
    explicit = [{e[1] for e in edges if compute_yield(edges, e[1])} for edges in sides]
    functions = [
        {
            e[1]: compute_yield(edges, e[1]) & words
            for e in edges
            if e[2:] == ["F", False] and e[1] in explicit_units
        }
        for edges, explicit_units in zip(sides, explicit, strict=True)
    ]
    common = set(functions[0].values()) & set(functions[1].values())
    for edges, explicit_units, moved in zip(sides, explicit, functions, strict=True):
        for edge in sorted(edges, key=lambda edge: edge[1]):
            parent, unit, _, remote = edge
            if (
                not remote
                and list_centre_edges(edges, parent) == [edge]
                and len(list_centre_edges(edges, unit)) == 1
            ):
                replacement = list_centre_edges(edges, unit)[0][1]
                edges.remove(edge)
                for other in edges:
                    other[:2] = (
                        parent if other[0] == unit else other[0],
                        replacement if other[1] == unit else other[1],
                    )
        for edge in edges:
            edge[0] = 0 if not edge[3] and moved.get(edge[1]) in common else edge[0]
        scored = (e for e in edges if e[2] not in ("U", "Terminal") and e[1] in explicit_units)
        yield {(e[3], compute_yield(edges, e[1]) & words, e[2]) for e in scored}


def test_ucca_counts_agree_with_rewriting_the_graphs(any_dag):
    for seed in range(400):
        dags = [any_dag(each, labels="ACCFU", length=seed % 5 + 1) for each in (seed, seed + 999)]
        gold_items, system_items = generate_reference_items(dags)
        for remote, counts in enumerate(count_edge_matches(*dags).values()):
            sides = gold_items, system_items, gold_items & system_items
            assert counts == tuple(len({i[1] for i in items if i[0] == remote}) for items in sides)


def test_the_ucca_report(ucca):
    gold, system = [ucca("[H [A a] [P b]] [L c]")], [ucca("[H [A a] [S b] [L c]]")]
    report = sdp.evaluate(gold, system)
    assert report["all"] == report["primary"]
    assert (report["primary"]["LF"], report["primary"]["UF"]) == (0.5, 0.75)
    assert set(report["remote"].values()) == {1}
    assert sdp.breakdown(gold, system)["by_label"]["L"]["LF"] == 1
    assert sdp.statistics([ucca("[H [A a] [A] [P [A* a] b]]")]) == {
        **{"graphs": 1, "tokens": 2, "units": 4, "primary": 4, "remote": 1, "labels": 3},
        **{"implicit": 0.25, "discontinuous": 0},
    }


def test_passages_and_sentences_have_equal_scores(ucca):
    gold = [ucca("[H [A a] [P b]] [U .] [H [P c]]", id="1"), ucca("[H d]", id="2")]
    system = [ucca("[H [A a] [S b] [U .]] [H [P c]]", id="1"), ucca("[L d]", id="2")]
    golds, systems = ([s for dag in dags for s in split_passage(dag)] for dags in (gold, system))
    expected = [(3, 3, 2), (1, 1, 1), (1, 1, 0)]
    for pair in (gold, system), (golds, system), (gold, systems), (gold, system[::-1]):
        assert count_ucca_matches(*pair) == [{"primary": p, "remote": (0, 0, 0)} for p in expected]
    assert count_ucca_matches(gold, [join_sentences(system)]) == count_ucca_matches(gold, system)
    spanning = [ucca("[H [A a] [P b] [U .] [P c]]"), system[1]]
    assert [each["primary"] for each in count_ucca_matches(gold, spanning)][:2] == [
        (3, 3, 2),
        (1, 1, 1),
    ]
    (test,) = sdp.significance(gold, gold, [spanning])
    assert test.gain == pytest.approx(0.4)


def test_remote_edges_between_sentences_count_on_both_sides(ucca):
    linked = [ucca("[H [A a] [P b]] [U .] [H [A* a] [P c]]")]
    unlinked = [ucca("[H [A a] [P b]] [U .] [H [P c]]")]
    assert sdp.evaluate(linked, unlinked)["remote"]["LR"] == 0
    assert sdp.evaluate(linked, split_passage(linked[0]))["remote"]["LR"] == 0
    assert sdp.evaluate(split_passage(unlinked[0]), linked)["remote"]["LP"] == 0
    assert sdp.breakdown(linked, unlinked)["by_label"]["A*"]["gold"] == 1
    assert [each["remote"] for each in count_ucca_matches(linked, linked)] == [(1, 1, 1), (0, 0, 0)]


def test_different_tokens_or_schemes_raise_input_error(ucca):
    gold = [ucca("[H a b]", id="1")]
    for system, message in [
        ([ucca("[H a c]")], "token 2 is 'c', but gold has 'b'"),
        ([ucca("[H a]")], "sentence 1: the other corpus ends before token 2"),
        ([replace(gold[0], scheme="amr")], "is amr, but gold is ucca"),
        ([], "no graph"),
    ]:
        with pytest.raises(sdp.InputError, match=message):
            sdp.evaluate(gold, system)
