import random
import textwrap
from itertools import cycle, islice

import pytest

from sdp import InputError
from sdp.formats.text import sentences, stream

PROSE = [
    "The committee, which Dr. Okafor has chaired since March, met twice in New York.",
    "Its members were asked whether the U.S. Army or Acme Inc. should pay for all of the code.",
    "Nobody knew.",
    "See No. 5 in the long list of questions that Maria Gonzalez and J. K. Smith drew up.",
]


def split_into_texts(text):
    return [" ".join(sentence.text.split()) for sentence in sentences(text)]


@pytest.mark.parametrize(
    ("raw_text", "tokens"),
    [
        ("I can't re-run Bo's (new) test.", "I ca n't re - run Bo 's ( new ) test ."),
        ("“They’re O’Brien’s,” she said.", "“ They ’re O’Brien ’s , ” she said ."),
        ('"Why?" he asked.', '" Why ? " he asked .'),
        ("Pay US$1,200.50--or 10%--by 9:30...", "Pay US$ 1,200.50 -- or 10 % -- by 9:30 ..."),
        ("C++ and/or AT&T, e.g. the dogs' toys", "C++ and / or AT&T , e.g. the dogs ' toys"),
        ("See https://example.org/a-b, or a.b@example.org.", None),
        ("\x1b[1;31mDogs\x1b[0m bark.", "Dogs bark ."),
        ("Cafe\u0301s rock 👍🏽", "Cafe\u0301s rock 👍🏽"),
    ],
)
def test_tokens_follow_the_training_data(raw_text, tokens):
    (sentence,) = sentences(raw_text)
    assert " ".join(sentence.forms) == (tokens or raw_text.replace(",", " ,")[:-1] + " .")


@pytest.mark.parametrize("width", [12, 20, 25, 40, 60, 72, 80, 100, 140, 1000])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_hard_wrapping_changes_nothing(width, line_end):
    assert split_into_texts(line_end.join(textwrap.wrap(" ".join(PROSE), width))) == PROSE


def test_a_long_sentence_is_not_split_at_any_wrap_width():
    sentence = (
        "The board " + "asked Ms Li why the first and the second study differ and " * 9 + "left."
    )
    for width in range(10, 400):
        assert split_into_texts(textwrap.fill(sentence, width)) == [sentence]


@pytest.mark.parametrize(
    "lines",
    [
        ["milk", "eggs", "bread"],
        ["turn it off", "play a song", "wake me up", "call my mum"],
        ["Ann Smith", "Bob Jones", "Cy Miller", "That is all."],
    ],
)
def test_short_lines_of_equal_length_are_not_wrapping(lines):
    assert split_into_texts("\n".join(lines)) == lines


def test_a_single_capital_may_end_a_sentence():
    lines = ["So do I.", "You too.", "I like vitamin C.", "It is good.", "Ask J. A. Smith."]
    assert split_into_texts(" ".join(lines)) == lines


def test_headings_list_items_and_single_lines_are_separate_sentences():
    lines = ["# Notes", "What we found", *PROSE, "Shopping", "- milk", "- eggs", "turn it off"]
    assert split_into_texts("\n".join(lines)) == lines
    assert split_into_texts("Minutes\n" + textwrap.fill(" ".join(PROSE))) == ["Minutes", *PROSE]


def test_offsets_and_lines_point_into_any_text():
    rng = random.Random(0)
    pieces = [
        *"aB1.,'\"-?( \n\t\r\x1f\u0301\u200d\u2028é語",
        "n't",
        "...",
        "DOTMULTI",
        "Mr.",
        "\n\n",
    ]
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=30))
        actual = sentences(text)
        for sentence in actual:
            for form, (start, end) in zip(sentence.forms, sentence.spans, strict=True):
                assert text[sentence.offset + start : sentence.offset + end] == form
        assert "".join(form for each in actual for form in each.forms) == "".join(text.split())
    assert [each.origin for each in sentences("\nOne. Two.\n\nThree")] == ["text:2"] * 2 + [
        "text:4"
    ]


def test_an_infinite_paragraph_is_streamed():
    lines = [line + "\n" for line in textwrap.wrap(" ".join(PROSE), 60)]
    actual = islice(stream(cycle(lines)), 400)
    assert [sentence.text for sentence in actual] == PROSE * 100


@pytest.mark.parametrize(
    ("text", "lengths"),
    [
        pytest.param("a " * 11_000, [10_000, 1_000], id="tokens"),
        pytest.param("re-run " * 3_400, [9_999, 201], id="limit inside a word"),
        pytest.param("abcdefghijk " * 9_000, [8_333, 667], id="characters"),
        pytest.param(("word " * 14 + "\n") * 750, [10_000, 500], id="wrapped lines"),
        pytest.param("a" * 200_000, [1, 1], id="characters without white space"),
        pytest.param("a-" * 5_001, [10_000, 2], id="tokens without white space"),
    ],
)
def test_an_overlong_sentence_is_split_without_loss(text, lengths):
    with pytest.warns(UserWarning, match="text:1: a sentence has over") as caught:
        *segments, following = sentences(text := f"{text}\n\nDogs bark.")
    assert len(caught) == 1
    assert list(map(len, segments)) == lengths
    assert (following.id, following.text) == ("3", "Dogs bark.")
    assert "".join(form for each in segments for form in each.forms) == "".join(text.split()[:-2])
    for sentence in (*segments, following):
        assert sentence.origin == f"text:{len(text[: sentence.offset + 1].splitlines())}"
        for form, (start, end) in zip(sentence.forms, sentence.spans, strict=True):
            assert text[sentence.offset + start : sentence.offset + end] == form


def test_a_file_is_blind_input(read_content, write_to_text):
    graphs = read_content("\ufeffDogs bark.  Cats don't.\r\n", "in.txt")
    assert all(graph.blind for graph in graphs)
    assert write_to_text(graphs, "out.txt") == "Dogs bark.\nCats don't.\n"
    with pytest.raises(InputError, match="holds no sentence"):
        read_content(" \n", "in.txt")


@pytest.mark.parametrize(
    "token",
    [
        *("@ada_l", "@anne-marie", "@ada@example.social", "first-last@example.org"),
        *("#NLP_rocks", "#2020vision", "#नमस्ते"),
        *("https://example.org/wiki/Tree_(graph)", "ftp://example.org/a-b?c=d&e#f"),
        *("example.org/3x-Y", "my-example.com", "HTTP://EXAMPLE.ORG/a"),
        *("IL-2", "IL-1β", "SARS-CoV-2", "GPT-3.5", "interleukin-2", "CVE-2021-44228"),
    ],
)
def test_names_are_single_tokens(token):
    (sentence,) = sentences(f"{token}, or ({token}), is {token}.")
    assert sentence.forms == (token, ",", "or", "(", token, ")", ",", "is", token, ".")


def test_words_beside_names_are_still_split():
    (sentence,) = sentences("@bo's #1 anti-IL-2-based mid-1990s n-1 10-20 3-year re-@bo")
    expected = "@bo 's # 1 anti - IL-2 - based mid - 1990s n - 1 10 - 20 3 - year re - @bo"
    assert " ".join(sentence.forms) == expected


def test_each_line_is_one_sentence_with_its_line_number(read_content):
    text = "Dogs bark. Cats don't,\n\n \u200b\n  and that\u2028is\tall\n# tag"
    actual = [graph.sentence for graph in read_content(text, "in.txt:lines")]
    assert [(each.id, each.text) for each in actual] == [
        ("1", "Dogs bark. Cats don't,"),
        ("4", "and that is all"),
        ("5", "# tag"),
    ]
    assert [text[each.offset] for each in actual] == ["D", "a", "#"]


def test_segments_of_an_overlong_line_have_distinct_ids(read_content):
    with pytest.warns(UserWarning, match="in.txt:2: a sentence has over"):
        graphs = read_content("a\n" + "b " * 10_001 + "\nc", "in.txt:lines")
    assert [graph.sentence.id for graph in graphs] == ["1", "2", "2.2", "3"]
