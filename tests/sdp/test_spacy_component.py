import pytest

import sdp

spacy = pytest.importorskip("spacy")
pytest.importorskip("sdp.spacy_component")  # registers the factory without an installed entry point

TEXT = "Birds sing.\n\nDogs  chase cats."


@pytest.fixture(scope="module")
def nlp():
    pipeline = spacy.blank("en")
    pipeline.add_pipe("sdp")
    return pipeline


def test_graphs_equal_the_parsers_over_spacy_tokens(nlp):
    doc = nlp(TEXT)
    expected = sdp.load().parse([[token.text for token in span] for span in doc.sents])
    actual = [span._.sdp_graph for span in doc.sents]
    assert [(g.arcs, g.tops, g.frames) for g in actual] == [
        (g.arcs, g.tops, g.frames) for g in expected
    ]
    assert actual[1].confidences == pytest.approx(expected[1].confidences)
    ((head, label, confidence),) = doc[-2]._.sdp_heads
    assert (head.text, label) == ("chase", "ARG2") and confidence > 0.5
    assert ("chase", "ARG2", "cats") in [triple[:3] for triple in doc._.sdp_triples]
    assert doc[-2:]._.sdp_graph.arcs == ()


def test_predicted_tags_and_lemmas_fill_only_blank_attributes(nlp):
    doc = nlp("Dogs chased cats.")
    assert [(token.tag_, token.lemma_) for token in doc[1:3]] == [("VBD", "chase"), ("NNS", "cat")]
    tagged = spacy.tokens.Doc(nlp.vocab, words=["Dogs", "barked"], tags=["N", "V"])
    assert [(token.tag_, token.lemma_) for token in nlp(tagged)] == [("N", "dog"), ("V", "bark")]


def test_pipe_keeps_blank_documents_in_order(nlp):
    docs = list(nlp.pipe(["", TEXT, " \n", "Dogs bark."]))
    assert [bool(doc._.sdp_triples) for doc in docs] == [False, True, False, True]
    assert docs[3]._.sdp_triples[0][:3] == ("bark", "ARG1", "Dogs")


def test_documents_and_pipelines_are_serialised(nlp, tmp_path):
    doc = nlp(TEXT)
    data = spacy.tokens.DocBin(docs=[doc], store_user_data=True).to_bytes()
    (restored,) = spacy.tokens.DocBin().from_bytes(data).get_docs(nlp.vocab)
    assert restored._.sdp_triples == doc._.sdp_triples
    nlp.to_disk(tmp_path)
    assert spacy.load(tmp_path)(TEXT)._.sdp_triples == doc._.sdp_triples


def test_an_unknown_task_raises():
    with pytest.raises(sdp.InputError, match="no task pas"):
        spacy.blank("en").add_pipe("sdp", config={"task": "pas"})
