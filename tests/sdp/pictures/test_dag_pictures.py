from dataclasses import replace
from xml.etree.ElementTree import fromstring

import pytest

import sdp
from sdp.pictures import svg


def find_text_elements(picture):
    return list(fromstring(picture).iterfind(".//{*}text"))


def test_analyses_share_column_positions(ucca):
    picture = sdp.draw({"one": ucca("[H [A Kim] [A] [P left]]"), "two": ucca("[H Kim left]")})
    upper, lower = (text for text in find_text_elements(picture) if text.text == "left")
    assert upper.get("x") == lower.get("x")
    assert float(upper.get("y")) < float(lower.get("y"))


def test_errors_have_their_colours(ucca):
    gold, system = ucca("[H [A [E a] [C b]] [P c]]"), ucca("[H [E a] [D [C b] [S c]]]")
    colours = {text.text: text.get("fill") for text in find_text_elements(sdp.draw(system, gold))}
    expected = {
        "H": svg.TEXT_COLOUR,
        "A": svg.BLUE,
        "D": svg.VERMILION,
        "P": svg.PURPLE,
        "S": svg.PURPLE,
    }
    assert expected.items() <= colours.items()


@pytest.mark.parametrize("scheme", ["ucca", "amr"])
def test_nodes_are_distinct_and_inside_the_viewport(any_dag, scheme):
    for seed in range(150):
        dag = any_dag(seed, scheme)
        picture = dag._repr_svg_()
        circles = fromstring(picture).iterfind(".//{*}circle")
        points = {(float(circle.get("cx")), float(circle.get("cy"))) for circle in circles}
        assert len(points) == len(dag.units) + 1
        assert all(0 < x < picture.width and 0 < y < picture.height for x, y in points)


def test_words_and_labels_are_escaped():
    markup = "</text><script>alert(1)</script>"
    dag = sdp.Dag(sdp.Sentence([markup]), [(0, 2, markup), (2, 1, "Terminal")], "amr", {2: markup})
    assert [text.text for text in find_text_elements(sdp.draw({markup: dag}, title=markup))] == [
        markup
    ] * 5


def test_files_are_shown_by_sentence(ucca, tmp_path):
    gold, system, out = tmp_path / "gold.xml", tmp_path / "system.dag", tmp_path / "out.html"
    passage = ucca("[H a] [U .] [H b]", id="7")
    sdp.write(gold, [passage])
    sdp.write(system, [replace(ucca("[H a] [U .] [L b]"), sentence=passage.sentence)])
    sdp.show([gold, system], out)
    page = out.read_text()
    assert page.count("<figure>") == page.count(">gold.xml<") == page.count(">system.dag<") == 2
    sdp.show([system], out, [gold], errors_only=True)
    assert (out.read_text().count("<figure>"), out.read_text().count(">7.2<")) == (1, 1)
