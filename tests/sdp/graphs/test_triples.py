from sdp import Graph, Sentence, Triple
from sdp.formats.text import sentences


def list_triples(text, arcs):
    (sentence,) = sentences(text)
    return [triple[:3] for triple in Graph(sentence, arcs).extract_triples()]


def test_triples_have_terms_confidences_and_token_numbers():
    sentence = Sentence(["The", "New", "York", "mayor", "resigned", "."])
    arcs = [(1, 4, "BV"), (2, 3, "compound"), (3, 4, "compound"), (5, 4, "ARG1")]
    graph = Graph(sentence, arcs, [5], confidences={(5, 4): 0.75})
    expected = Triple("resigned", "ARG1", "New York mayor", 0.75, range(5, 6), range(2, 5))
    assert graph.extract_triples() == [expected]


def test_a_term_spans_hyphens_but_no_other_token():
    arcs = [(1, 3, "compound"), (4, 3, "ARG1")]
    assert list_triples("Jean-Paul left", arcs) == [("left", "ARG1", "Jean-Paul")]
    assert list_triples("steel and pipes burst", arcs) == [
        ("steel", "compound", "pipes"),
        ("burst", "ARG1", "pipes"),
    ]
    assert list_triples("dogs - cats", [(1, 3, "conj")]) == [("dogs", "conj", "cats")]


def test_negation_is_kept():
    arcs = [(1, 2, "BV"), (3, 2, "ARG1")]
    assert list_triples("No dog barks", arcs) == [("No", "BV", "dog"), ("barks", "ARG1", "dog")]
    assert list_triples("A dog barks", arcs) == [("barks", "ARG1", "dog")]


def test_ud_names_are_terms_and_duplicates_are_merged():
    arcs = [(1, 2, "flat:name"), (3, 1, "nsubj"), (3, 2, "nsubj"), (3, 4, "punct")]
    assert list_triples("Ada Lovelace wrote.", arcs) == [("wrote", "nsubj", "Ada Lovelace")]
