from dataclasses import replace

import pytest

import sdp
from sdp.graphs.whitespace import parse_without_whitespace

WORDS = ["They", "do", "n't", "mind", "the", "rule", "."]


@pytest.mark.parametrize("space", ["\n", " ", "\xa0\t", ""])
@pytest.mark.parametrize("make_input", [list, sdp.Sentence])
def test_whitespace_tokens_change_no_arc(space, make_input):
    parser = sdp.load()
    (expected,) = parser.parse([WORDS])
    assert "neg" in [arc.label for arc in expected.arcs]
    for index in range(len(WORDS) + 1):
        forms = [*WORDS[:index], space, *WORDS[index:]]
        (graph,) = parser.parse([make_input(forms)])
        tokens = [token + (token > index) for token in range(len(WORDS) + 1)]
        assert graph.sentence.forms == tuple(forms)
        assert list(graph.arcs) == [(tokens[h], tokens[d], label) for h, d, label in expected.arcs]
        assert list(graph.tops) == [tokens[top] for top in expected.tops]
        assert graph.confidences == {
            (tokens[h], tokens[d]): value for (h, d), value in expected.confidences.items()
        }


@pytest.mark.parametrize("scheme", ["ucca", "amr"])
def test_whitespace_tokens_are_restored_in_a_dag(any_dag, scheme):
    for seed in range(50):
        parsed = any_dag(seed, scheme)
        parsed = replace(parsed, labels={unit: str(unit) for unit in parsed.units})
        forms = [form for word in parsed.sentence.forms for form in (" ", word)]

        def parse(sentences, parsed=parsed):
            assert [sentence.forms for sentence in sentences] == [parsed.sentence.forms]
            yield {"task": parsed}

        (analyses,) = parse_without_whitespace([forms], parse)
        dag = analyses["task"].validate()
        assert dag.sentence.forms == tuple(forms)
        assert {label: dag.yields[unit] for unit, label in dag.labels.items()} == {
            str(unit): {2 * token for token in parsed.yields[unit]} for unit in parsed.units
        }
