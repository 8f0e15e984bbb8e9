import re
from dataclasses import replace

import numpy as np
import pytest

from sdp.graphs import Sentence
from sdp.graphs.sentence import Morphology
from sdp.transition_parser.extraction import extract_features
from sdp.transition_parser.features import PAPER_FEATURES, FeatureSet
from sdp.transition_parser.inputs import Lexicon, compute_word_shape
from sdp.transition_parser.syntax import SyntaxFeatures
from sdp.transition_parser.transitions import KINDS

WRAP_TOKEN = "SHIFT, NODE Terminal, REDUCE, SHIFT"


def annotate_sentence(sentence, heads, misc=()):
    blank = ["_"] * len(sentence)
    columns = Morphology(blank, blank, blank, misc or blank, heads=heads.split(), relations=blank)
    return replace(sentence, morphology=columns)


def extract_named_features(driver):
    """Return the features of Table 1 by `subject code`, with labels and transitions by name."""
    features = FeatureSet.build_from_table(PAPER_FEATURES)
    row = np.zeros(len(features.columns), np.float32)
    extract_features(driver.state, driver.task.system, features.compile_templates(), 0, row)
    names = {"label": driver.task.labels, "transition": ["", *KINDS]}
    return {
        " ".join(each): names[each.value_type][int(value)] if each.value_type in names else value
        for each, value in zip(features.columns, row.tolist(), strict=True)
    }


def test_paper_features_equal_table_1_of_the_supplement(shared):
    text = (shared / "papers" / "hershcovich-2018-supplement.txt").read_text(encoding="utf-8")
    table = text[text.index("Nodes\tFeatures") : text.index("Misc.")]
    table = re.sub(
        r"(?<!\\)\$|[_,\\]", "", table.replace(r" \rightarrow ", "→").replace(r"\wedge", "^")
    )
    rows = [line.split("\t") for line in table.splitlines()[1:]]
    assert {name: codes for name, codes in rows if codes} | {"state": "r"} == PAPER_FEATURES


def test_feature_values_of_a_partial_parse(create_driver, discontinuous_dag):
    misc = ["SpaceAfter=No|NER=B-PER", *["NER=O"] * 6]
    sentence = annotate_sentence(discontinuous_dag.sentence, "5 3 1 3 0 5 5", misc)
    lexicon = Lexicon.build_from_sentences([sentence], with_syntax=True)
    driver = create_driver(discontinuous_dag)
    driver.states.tokens[:] = lexicon.encode_sentences([sentence]).tokens
    driver.apply_actions(f"{WRAP_TOKEN}, NODE A, SHIFT, {WRAP_TOKEN}, RIGHT-EDGE U, REDUCE")
    driver.apply_actions(f"{WRAP_TOKEN}, NODE S, REDUCE, SHIFT, RIGHT-EDGE D, SWAP, LEFT-REMOTE A")
    # The stack holds the root, Ann and the inner scene; the outer scene is back in the buffer.
    expected = {"s0 w": 3, "s0 e": "D", "s0 h": 2, "s0 P": 1, "s0 C": 2, "s0 E": 1, "s0 M": 0}
    expected |= {"s0 q": 1, "s0 N": 2, "s1 w": 1, "s1 N": 3, "s1 e": "A", "s2 w": 0, "s3 w": -1}
    expected |= {"b0 w": 1, "b0 h": 3, "b0 C": 3, "b0 P": 0, "b1 w": 4, "b3 w": 6}
    expected |= {"s0l w": 1, "s0r e": "S", "s0rl e": "Terminal", "s1ll w": -1, "s1L w": 1}
    expected |= {"s1R w": 3, "b0L w": -1, "s0→s1 x": 1, "s1→s0 x": 0, "b0→s0 x": 1}
    expected |= {"b0→s0 e": "D", "s0→b0 e": "", "s0→s1 d": -1, "a0 A": "LEFT-REMOTE"}
    expected |= {"a0 e": "A", "a1 A": "SWAP", "a1 e": "", "state r": pytest.approx(6 / 7)}
    actual = extract_named_features(driver)
    assert {name: actual[name] for name in expected} == expected
    assert actual["s0 p"] == driver.state.tokens["punctuation"][2] > 0


def test_gap_type_and_length(create_driver, discontinuous_dag):
    driver = create_driver(discontinuous_dag).apply_actions(
        f"{WRAP_TOKEN}, {WRAP_TOKEN}, SHIFT, SWAP, RIGHT-EDGE Terminal, REDUCE"
    )
    assert [extract_named_features(driver)[name] for name in ("s0 x", "s0 y")] == [1, 1]
    driver.apply_actions("NODE P, REDUCE, SHIFT, SHIFT, RIGHT-EDGE A, REDUCE")
    assert [extract_named_features(driver)[name] for name in ("s0 x", "s0 y", "s0 w")] == [2, 0, 1]


def test_word_shapes():
    forms = ["Zimmerman", "1941", "U.S.", "Ωμέγα-3", "東京"]
    assert list(map(compute_word_shape, forms)) == ["Xxxxx", "dddd", "X.X.", "Xxxxx-d", "xx"]


@pytest.mark.parametrize("heads", ["2 1 0", "0 9 1", "_ _ _"])
def test_non_tree_heads_are_treated_as_missing(heads):
    assert not any(
        SyntaxFeatures.extract_from_sentence(
            annotate_sentence(Sentence(["a", "b", "c"]), heads)
        ).depths
    )
