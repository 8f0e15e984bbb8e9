from sdp import Graph, Sentence
from sdp.cli.listing import format_listing


def test_arcs_are_listed_with_confidences_and_repeated_words_are_numbered():
    sentence = Sentence(["dog", "eats", "dog"], id="7")
    confidences = {(0, 2): 1.0, (2, 1): 0.912, (2, 3): 0.5}
    graph = Graph(sentence, [(2, 1, "ARG1"), (2, 3, "ARG2")], [2], confidences=confidences)
    assert format_listing({"dm": graph}).splitlines() == [
        "[7] dog eats dog",
        "  –top→ eats          1.00",
        "  eats –ARG1→ dog[1]  0.91",
        "  eats –ARG2→ dog[3]  0.50",
    ]


def test_tasks_are_named_and_ucca_is_bracketed(ucca):
    dag = ucca("[H [A Kim] [P left]]")
    assert format_listing({"dm": Graph(dag.sentence), "ucca": dag}).splitlines() == [
        "Kim left",
        "  dm:",
        "    (no arcs)",
        "  ucca:",
        "    [H [A Kim] [P left]]",
    ]


def test_control_characters_are_escaped_and_markup_is_literal():
    sentence = Sentence(["\x1b[2J\x9b", "[bold]a\nb\u202e"], id="\r")
    listing = format_listing({"dm": Graph(sentence, [(1, 2, "\x07")])})
    assert listing.splitlines() == [
        r"[\r] \x1b[2J\x9b [bold]a\nb\u202e",
        r"  \x1b[2J\x9b –\x07→ [bold]a\nb\u202e",
    ]
