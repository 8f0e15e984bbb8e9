import itertools
import json
import math
import random

import pytest

import sdp
from sdp import Graph, InputError, Sentence

SENTENCE = Sentence(["dogs", "chase", "cats"], ["NNS", "VBP", "NNS"], id="1")
GOLD = Graph(SENTENCE, [(2, 1, "ACT-arg"), (2, 3, "LOC")], [2])


@pytest.mark.parametrize("system", ["dm.system.sdp", "pas.system.sdp", "psd.system.sdp"])
def test_equals_the_official_scorer(shared, system):
    directory = shared / "scoring"
    official = json.loads((directory / "official.json").read_text())[system]
    report = sdp.evaluate(directory / official["gold"], directory / system)
    assert system.startswith(official["representation"].lower())  # which gold's labels must show
    for section in ("with_tops", "without_tops"):
        assert report[section] == pytest.approx(official[section], abs=5.1e-7)


def test_manually_computed_scores():
    system = Graph(SENTENCE, [(2, 1, "ACT-arg"), (2, 3, "TWHEN"), (1, 3, "RSTR")], [2])
    report = sdp.evaluate([GOLD], [system], "psd")
    assert [report["with_tops"][name] for name in ("LP", "LR", "UR", "LM")] == [2 / 4, 2 / 3, 1, 0]
    assert report["without_tops"]["LF"] == 2 / 5
    assert report["with_tops"]["PF"] == 1  # only the core label counts
    assert sdp.evaluate([GOLD], [system], "dm")["with_tops"]["PP"] == 0


def test_zero_denominators_give_nan_and_empty_graphs_match():
    metrics = sdp.evaluate([Graph(SENTENCE)], [Graph(SENTENCE)])["with_tops"]
    assert math.isnan(metrics["LF"])
    assert metrics["LM"] == 1


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ([], "gold has 1 sentences and the system 0"),
        ([GOLD, GOLD], "gold has 1 sentences and the system 2"),
        ([Graph(Sentence(SENTENCE.forms, id="2"))], "sentence 2 stands where gold has sentence 1"),
        ([Graph(Sentence(["dogs", "bite", "cats"], id="1"))], "token 2 is 'bite'"),
    ],
)
def test_different_sentences_raise_input_error(system, message):
    with pytest.raises(InputError, match=message):
        sdp.evaluate([GOLD], system)


def test_blind_files_and_unknown_representations_raise_input_error(tmp_path):
    sdp.write(tmp_path / "blind.tt", [GOLD])
    with pytest.raises(InputError, match="has no graph"):
        sdp.evaluate([GOLD], tmp_path / "blind.tt")
    with pytest.raises(InputError, match="unknown representation"):
        sdp.evaluate([GOLD], [GOLD], "amr")


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_score_as_their_sets_of_arcs_do(seed):
    generator, words = random.Random(seed), sdp.Sentence(list("abc"))
    all_arcs = list(itertools.product([1, 2, 3], [1, 2, 3], "XY"))  # a pair may get both labels
    gold, system = (set(generator.sample(all_arcs, generator.randint(1, 5))) for _ in range(2))
    scores = sdp.evaluate(sdp.Graph(words, gold), sdp.Graph(words, system))["without_tops"]
    for prefix, width in ("L", 3), ("U", 2):
        gold_items, system_items = ({arc[:width] for arc in arcs} for arcs in (gold, system))
        assert scores[prefix + "P"] == len(gold_items & system_items) / len(system_items)
        assert scores[prefix + "R"] == len(gold_items & system_items) / len(gold_items)
