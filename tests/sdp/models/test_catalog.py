import re
from pathlib import Path
from unicodedata import normalize

import pytest

import sdp
from sdp.models import catalog


@pytest.mark.parametrize("name", catalog.list_ready_models())
def test_each_ready_model_parses_raw_text(name):
    for (graph,) in sdp.load(name).parse_all("Dogs chase cats.").values():
        assert graph.sentence.forms == ("Dogs", "chase", "cats", ".")
        assert {(2, 1), (2, 3)} <= {arc[:2] for arc in sdp.to_graph(graph).arcs}
    assert (catalog.locate_model(name) / "README.md").is_file()


def test_an_existing_directory_precedes_a_ready_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert catalog.locate_model("dm") == catalog.DEFAULT_MODEL_DIRECTORY
    Path("dm").mkdir()
    assert catalog.locate_model("dm") == Path("dm")
    assert catalog.locate_model(None) == catalog.DEFAULT_MODEL_DIRECTORY


def test_the_error_for_an_unknown_name_lists_the_ready_models():
    with pytest.raises(
        sdp.InputError, match="dn: no such model directory; the ready models are dm"
    ):
        sdp.load("dn")


def test_decomposed_accents_give_the_same_conllu_file(tmp_path):
    text, parser, tables = (
        "Zoë’s fiancée ran a café-bar. É. Müller's résumés differ.",
        sdp.load("eud"),
        [],
    )
    for form in "NFC", "NFD":
        sdp.write(path := tmp_path / f"{form}.conllu", parser.stream(normalize(form, text)))
        tables.append(re.sub(r"TokenRange=[\d:]+", "", path.read_text(encoding="utf-8")))
    assert tables[0] == tables[1] and "\trésumés\trésumé\t" in tables[0]
