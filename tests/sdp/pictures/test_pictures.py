import math
import random
import re
from itertools import combinations
from xml.etree import ElementTree

import pytest

import sdp
from sdp import Graph, InputError, Sentence
from sdp.pictures import learning_curve, svg

WORDS = Sentence(["Dogs", "chase", "cats", "daily"], id="s1")
GOLD = Graph(WORDS, [(2, 1, "ARG1"), (2, 3, "ARG2"), (4, 2, "ARG1")], [2])
SYSTEM = Graph(
    WORDS, [(2, 1, "ARG1"), (2, 3, "ARG3"), (3, 4, "mod")], [2], confidences={(3, 4): 0.5}
)


def find_elements(picture, tag):
    return list(ElementTree.fromstring(picture).iter(f"{{http://www.w3.org/2000/svg}}{tag}"))


def get_text_colours(picture):
    return {element.text: element.get("fill") for element in find_elements(picture, "text")}


def test_errors_are_in_colour():
    actual = get_text_colours(sdp.draw(SYSTEM, GOLD))
    assert (actual["top"], actual["mod 0.50"]) == (svg.TEXT_COLOUR, actual["not in gold"])
    assert actual["ARG3 (gold: ARG2)"] == actual["wrong label"] != svg.TEXT_COLOUR
    assert sdp.draw(SYSTEM, GOLD).count("stroke-dasharray") == 2  # the missed arc, and the legend


def test_stacked_words_are_aligned_and_jupyter_gets_svg():
    texts = find_elements(sdp.draw({"a": GOLD, "b": SYSTEM}), "text")
    first, second = (each for each in texts if each.text == "cats")
    assert first.get("x") == second.get("x")
    assert "chase" in get_text_colours(GOLD._repr_svg_())


def test_labels_neither_overlap_nor_leave_the_picture():
    generator = random.Random(0)
    for _ in range(100):
        arcs = [
            (*generator.choices(range(1, 5), k=2), "x" * generator.randint(1, 20)) for _ in range(6)
        ]
        picture = sdp.draw(Graph(WORDS, arcs, generator.sample(range(1, 5), 2)))
        boxes = [
            [float(box.get(key)) for key in ("x", "y", "width")]
            for box in find_elements(picture, "rect")[1:]
        ]
        assert all(x >= 0 and y >= 0 and x + width <= picture.width for x, y, width in boxes)
        for (x, y, width), (other_x, other_y, other_width) in combinations(boxes, 2):
            assert abs(y - other_y) >= 14 or x + width <= other_x or other_x + other_width <= x


def test_user_text_is_escaped(tmp_path):
    markup = "</text></svg><script>alert('&')</script>"
    sentence = Sentence([markup, "\x07"], [markup] * 2, id=markup)
    sdp.write(tmp_path / "<b>.sdp", [Graph(sentence, [(1, 2, markup)], frames=[markup] * 2)])
    for name in ("out.svg", "out.html"):
        sdp.show([tmp_path / "<b>.sdp"], tmp_path / name)
        text = (tmp_path / name).read_text(encoding="utf-8")
        assert "<script" not in text and "<b>" not in text
    assert markup in get_text_colours((tmp_path / "out.svg").read_text(encoding="utf-8"))


def test_sentence_selection(tmp_path):
    correct = Graph(Sentence(["Fine"], id="s2"))
    gold, system, out = tmp_path / "gold.sdp", tmp_path / "system.mrp", tmp_path / "out.svg"
    sdp.write(gold, [GOLD, correct])
    sdp.write(system, [SYSTEM, correct])

    def get_drawn_ids(**options):
        sdp.show([system], out, [gold], **options)
        return {"s1", "s2"} & set(get_text_colours(out.read_text(encoding="utf-8")))

    assert (get_drawn_ids(), get_drawn_ids(sentences=["s2"]), get_drawn_ids(errors_only=True)) == (
        {"s1", "s2"},
        {"s2"},
        {"s1"},
    )
    with pytest.warns(UserWarning, match="first 1 of 2"):
        assert get_drawn_ids(limit=1) == {"s1"}
    with pytest.raises(InputError, match="no sentence has the identifier s3"):
        get_drawn_ids(sentences=["s3"])


def test_lists_are_drawn_and_trees_are_compared_with_the_basic_layer(tmp_path):
    assert sdp.draw([SYSTEM, GOLD], [GOLD, GOLD]).count(">chase<") == 2
    with pytest.raises(TypeError, match="not str"):
        sdp.draw("Dogs bark.")
    tree = Graph(WORDS, [(2, 1, "nsubj"), (2, 3, "obj"), (2, 4, "obl")], [2], layer="basic")
    graph = Graph(WORDS, GOLD.arcs, GOLD.tops, layer="enhanced")
    sdp.write(tmp_path / "gold.conllu", {"tree": [tree], "graph": [graph]})
    sdp.write(tmp_path / "tree.conllu", [tree])
    out = tmp_path / "out.svg"
    sdp.show(f"{tmp_path}/tree.conllu", out, tmp_path / "gold.conllu", "s1", errors_only=True)
    assert "No sentence differs" in out.read_text(encoding="utf-8")


def test_the_learning_curve_names_its_lines_and_best_epoch():
    history = [
        {"loss_name": name, "loss": loss, "task_lf": {"dm": lf, "<pas>": lf / 2}, "lf": lf}
        for name, loss, lf in [("local", 9, 0.5), ("hinge", 3, 0.8), ("hinge", math.nan, 0.7)]
    ]
    expected = {"Dev LF: at best 80.00, after epoch 2", "local", "hinge", "dm", "<pas>"}
    assert expected <= set(get_text_colours(learning_curve(history)))
    for short in ([], [{"loss_name": "local", "loss": 0, "task_lf": {}, "lf": None}]):
        assert "nan" not in learning_curve(short)


def test_a_long_sentence_is_wrapped_and_each_arc_keeps_its_ends():
    generator = random.Random(0)
    forms = [f"w{token}" for token in range(1, 121)]
    arcs = [(*generator.sample(range(1, 121), 2), f"L{index}") for index in range(130)]
    picture = sdp.draw(Graph(Sentence(forms), arcs))
    assert picture.width <= svg.PAGE_WIDTH
    words = [
        (float(each.get("x")), float(each.get("y")), each.text)
        for each in find_elements(picture, "text")
        if "w" in each.text
    ]
    assert [text for *_, text in words if text[0] == "w"] == forms

    def find_token(x, y):
        *_, text = min(words, key=lambda word: abs(word[0] - x) + 100 * abs(word[1] - y - 17))
        return int(text.strip("(↑↓w)"))

    actual = []
    for line, arrowhead, _, caption in find_elements(picture, "g"):
        left, y, right = map(float, re.match(r"M(\S+) (.+?)V.*H(.+?)q", line.get("d")).groups())
        dependent = find_token(float(arrowhead.get("d")[1:].split()[0]), y)
        (head,) = {find_token(left, y), find_token(right + 6, y)} - {dependent}
        actual.append((head, dependent, caption.text))
    assert sorted(actual) == sorted(arcs)


def test_the_strips_of_a_long_dag_cover_it(ucca):
    picture = sdp.draw(ucca("[H [A somebody] [P departed]] " * 20))
    _, whole, *strips = find_elements(picture, "svg")
    assert picture.width <= svg.PAGE_WIDTH < float(whole.get("width"))
    end = 0
    for start, _, width, _ in (map(float, strip.get("viewBox").split()) for strip in strips):
        assert start == pytest.approx(end, abs=0.2)
        end = start + width
    assert end == pytest.approx(float(whole.get("width")), abs=1)
