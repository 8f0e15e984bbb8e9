import gzip
import random
from dataclasses import replace

import pytest
from udtools import Validator, udeval

import sdp
from sdp import Graph, InputError, Sentence
from sdp.formats.text import sentences
from sdp.models.storage import get_parser_class
from sdp.settings import Settings

CANONICAL = """# newdoc
# sent_id = a-1
# text = Ann can't sing and Bo New York
# a remark without an equals sign
1	Ann	Ann	PROPN	NNP	_	4	nsubj	4:nsubj	Note=a|Note=b
2-3	can't	_	_	_	_	_	_	_	_
2	ca	can	AUX	_	VerbForm=Fin	4	aux	4:aux	_
3	n't	not	PART	RB	_	4	advmod	4:advmod	_
4	sing	sing	VERB	VB	_	0	root	0:root	_
5	and	and	CCONJ	CC	_	6	cc	6.1:cc	_
6	Bo	Bo	PROPN	NNP	_	4	conj	6.1:nsubj	_
6.1	sing	sing	VERB	VB	_	_	_	4:conj:and	CopyOf=4
7	New York	_	PROPN	NNP	_	6	orphan	4:obj|4:obl:в|6.1:obj	_

# sent_id = a-2
# text = # _
1	#	#	SYM	NN	_	0	root	0:root	_
2	_	_	PUNCT	NFP	_	1	punct	1:punct	_

"""
EWT = "data/ewt/en_ewt-ud-dev.conllu.gz"


def copy_as_predictions(graphs):
    return [Graph(g.sentence, g.arcs, g.tops, layer=g.layer) for g in graphs]


def find_validation_errors(path):
    """Return the ids of the errors that the UD validator reports, up to level 2."""
    state = Validator(lang="ud", level=2, output=None, max_store=0).validate_files([str(path)])
    return {incident.testid for incident in state.error_tracker}


def test_layers_follow_the_specification(read_content):
    graph, second = read_content(CANONICAL, "in.conllu")
    assert graph.sentence.tags[:3] == ("NNP", "AUX", "RB")
    assert (graph.sentence.id, second.sentence.forms) == ("a-1", ("#", "_"))
    assert (graph.layer, graph.tops) == ("enhanced", (4,))
    assert [arc[1:] for arc in graph.arcs[3:]] == [
        *((5, "conj:and>cc"), (6, "conj:and>nsubj")),
        *((7, "conj:and>obj"), (7, "obj"), (7, "obl:в")),
    ]
    tree = read_content(CANONICAL, "in.conllu:basic")[0]
    assert (tree.layer, tree.arcs[-2:]) == ("basic", ((6, 5, "cc"), (6, 7, "orphan")))


@pytest.mark.parametrize("layer", ["", ":basic", ":enhanced"])
def test_round_trip_is_byte_for_byte(read_content, write_to_text, layer):
    assert write_to_text(read_content(CANONICAL, f"in.conllu{layer}"), "out.conllu") == CANONICAL


def test_the_treebank_round_trips(shared, write_to_text):
    original = gzip.decompress((shared / EWT).read_bytes()).decode()
    assert write_to_text(sdp.read(shared / EWT), "out.conllu") == original


def test_a_repeated_entry_is_one_arc(read_content):
    repeated = CANONICAL.replace("4:aux", "4:aux|4:aux").replace("6.1:cc", "6.1:cc|4:conj:and>cc")
    assert read_content(repeated, "in.conllu") == read_content(CANONICAL, "in.conllu")


def test_a_modified_graph_is_not_written_verbatim(read_content, write_to_text):
    graph = replace(read_content(CANONICAL, "in.conllu")[1], arcs=[(1, 2, "dep")])
    assert "\t1\tdep\t1:dep\t" in write_to_text([graph], "out.conllu")


def test_predictions_keep_everything_but_the_arcs(read_content, write_to_text):
    text = write_to_text([Graph(read_content(CANONICAL, "in.conllu")[0].sentence)], "out.conllu")
    assert text.startswith(
        CANONICAL[: CANONICAL.index("4\tnsubj")] + "_\t_\t_\tNote=a|Note=b\n2-3\tcan't"
    )
    assert "6.1" not in text


@pytest.mark.parametrize("layers", [["basic"], ["enhanced"], ["basic", "enhanced"]])
def test_predicted_layers_are_valid_and_read_back(read_content, tmp_path, layers):
    tasks = {
        layer: copy_as_predictions(read_content(CANONICAL, f"in.conllu:{layer}"))
        for layer in layers
    }
    sdp.write(tmp_path / "out.conllu", tasks)
    assert (
        find_validation_errors(tmp_path / "out.conllu")
        == find_validation_errors(tmp_path / "in.conllu")
        == set()
    )
    for layer in layers:
        assert sdp.read(f"{tmp_path}/out.conllu:{layer}") == tasks[layer]
    assert sdp.read(tmp_path / "out.conllu") == tasks[layers[-1]]


def test_any_reachable_graph_on_raw_text_is_valid(tmp_path):
    rng, graphs = random.Random(0), []
    labels = "obj", "ref", "obl:in_front_of", "conj:and>nsubj", "conj>xcomp>obj", "nsubj:xsubj"
    for sentence in sentences("We don't (really)  mind, do\nwe? " * 40):
        order = rng.sample(range(1, len(sentence) + 1), len(sentence))
        tops = rng.randint(1, 2)
        pairs = [(rng.choice(order[:n]), order[n]) for n in range(tops, len(order))]
        arcs = [(*pair, rng.choice(labels)) for pair in (*pairs, rng.sample(order, 2))]
        top_labels = [(order[0], rng.choice(["root", "root>nsubj"]))]
        graphs.append(Graph(sentence, arcs, order[:tops], layer="enhanced", top_labels=top_labels))
    sdp.write(tmp_path / "out.conllu", graphs)
    assert find_validation_errors(tmp_path / "out.conllu") <= {
        "unknown-upos"
    }  # raw text has no tags
    round_tripped = sdp.read(tmp_path / "out.conllu")
    assert round_tripped == graphs
    assert [g.sentence.offset for g in round_tripped] == [g.sentence.offset for g in graphs]


def test_scores_equal_the_official_ud_scorer(shared, tmp_path):
    rng, tasks = random.Random(0), {}
    sdp.write(tmp_path / "gold.conllu", sdp.read(shared / EWT)[:400])
    for layer in ("basic", "enhanced"):
        gold = sdp.read(f"{tmp_path}/gold.conllu:{layer}")
        labels = sorted({arc.label for graph in gold for arc in graph.arcs})
        tasks[layer] = []
        for graph in gold:
            arcs = [
                (
                    graph.tops[0] if rng.random() < 0.2 else head,
                    dependent,
                    rng.choice(labels) if rng.random() < 0.2 else label,
                )
                for head, dependent, label in graph.arcs
            ]
            tasks[layer].append(replace(graph, arcs=arcs))
    sdp.write(tmp_path / "system.conllu", tasks)
    paths = tmp_path / "gold.conllu", tmp_path / "system.conllu"
    reference = udeval.evaluate(*(udeval.load_conllu_file(str(path), {}) for path in paths))
    actual = sdp.evaluate(*paths)["ud"]
    assert actual == {name: reference[name].f1 for name in ("UAS", "LAS", "ELAS", "EULAS")}
    assert 0.5 < actual["ELAS"] < actual["EULAS"] < 0.9
    assert sdp.evaluate(paths[0], tasks["enhanced"])["ud"]["ELAS"] == actual["ELAS"]


def test_trees_are_scored_against_the_basic_layer(read_content, tmp_path):
    sdp.write(
        tmp_path / "trees.conllu", copy_as_predictions(read_content(CANONICAL, "in.conllu:basic"))
    )
    report = sdp.evaluate(tmp_path / "in.conllu", tmp_path / "trees.conllu")
    assert (report["with_tops"]["LF"], report["ud"]) == (1, {"UAS": 1, "LAS": 1})
    with pytest.raises(InputError, match="has no enhanced dependencies"):
        sdp.statistics(f"{tmp_path}/trees.conllu:enhanced")


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL.replace("\n", "\r\n"),
        "\ufeff" + CANONICAL.replace("# sent_id = a-2", "\ufeff# sent_id = a-2"),
        CANONICAL.rstrip(),
        "\n" + CANONICAL.replace("\n\n", "\n\n \n\n"),
        CANONICAL.replace("\n\n", "\n"),
        CANONICAL.replace("\n", " \t\n"),
        CANONICAL.replace("\t", " \t"),
        CANONICAL.replace("\n4\t", "\n# check this one\n4\t") + "# the end\n",
    ],
)
def test_whitespace_and_comment_variants_are_equivalent(read_content, text):
    assert read_content(text, "in.conllu") == read_content(CANONICAL, "in.conllu")


def test_paths_through_empty_nodes_allow_cycles_and_have_a_step_limit(read_content):
    def format_sample(count):
        deps = "|".join(["1:conj", *(f"2.{node}:dep" for node in range(1, count + 1))])
        rows = [("1", "0:root"), ("2", "2.1:obj"), *((f"2.{n + 1}", deps) for n in range(count))]
        return "".join(f"{name}\tx\t_\t_\t_\t_\t_\t_\t{deps}\t_\n" for name, deps in rows)

    assert [arc.label for arc in read_content(format_sample(2), "in.conllu")[0].arcs] == [
        "conj>dep>obj",
        "conj>obj",
    ]
    with pytest.raises(InputError, match=r"in\.conllu:2: paths through empty nodes"):
        read_content(format_sample(30), "in.conllu")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CANONICAL.replace("\t", " "), "", ":5: expected 10 columns"),
        (CANONICAL.replace("\n4\t", "\n5\t"), "", ":9: expected word number 4"),
        (CANONICAL.replace("4:aux", "9:aux"), "", ":7: DEPS has '9:aux'"),
        (CANONICAL.replace("4:conj:and", "4"), "", ":12: DEPS has '4'"),
        (CANONICAL.replace("\t4\taux", "\t-1\taux"), ":basic", ":7: HEAD must be 0 to 7"),
        (CANONICAL[: CANONICAL.index("3\tn't")], "", ":6: the sentence has only 2 words"),
        (CANONICAL + "# sent_id = a-3\n", "", ":20: an identifier without tokens"),
        (CANONICAL, ":deep", ":deep: unknown layer"),
    ],
    ids=lambda value: value[-20:],
)
def test_errors_name_file_line_and_cause(read_content, content, name, message):
    with pytest.raises(InputError, match=f"in.conllu{message}"):
        read_content(content, f"in.conllu{name}")


@pytest.mark.parametrize(
    ("form", "arcs", "layer"),
    [("a\tb", [], ""), ("a", [(1, 2, "x|y")], ""), ("a", [(1, 2, "x"), (1, 2, "y")], "basic")],
)
def test_unrepresentable_values_raise(write_to_text, form, arcs, layer):
    with pytest.raises(InputError, match="cannot hold"):
        write_to_text([Graph(Sentence([form, "b"]), arcs, layer=layer)], "out.conllu")


@pytest.mark.parametrize("layer", ["basic", "enhanced"])
def test_mutated_input_is_read_or_raises_input_error(fuzz_reader, layer):
    fuzz_reader(
        CANONICAL, f"in.conllu:{layer}", ["\t", "#", "_", "|", ":", ".", "-", "0", "6.1", "²"]
    )


#: HEAD, DEPREL and DEPS of two words.
CELLS = {
    "T": ("2 nsubj _", "0 root _"),
    "E": ("2 nsubj 2:nsubj", "0 root 0:root"),
    "S": ("2 nsubj _", "0 root 0:root"),
    "U": ("_ _ _", "_ _ _"),
    "P": ("_ _ _", "0 root _"),
}


def format_corpus(kinds):
    """A sentence for each letter: a Tree, Enhanced too, Semantic too, Unannotated or Partial."""
    template = "1 Dogs _ _ _ _ {} _\n2 bark _ _ _ _ {} _\n\n"
    return "".join(template.format(*CELLS[kind]) for kind in kinds).replace(" ", "\t")


@pytest.mark.parametrize(
    ("kinds", "layer", "annotated_indices"),
    [
        ("TEE", "enhanced", [1, 2]),
        ("EET", "enhanced", [0, 1]),
        ("ETT", "basic", [0, 1, 2]),
        ("UUUUTT", "basic", [4, 5]),
        ("UE", "enhanced", [1]),
        ("P" + "T" * 10, "basic", list(range(1, 11))),
        ("TTTS", "enhanced", [0, 1, 2, 3]),  # empty semantic graphs
    ],
)
@pytest.mark.parametrize("variant", ["basic", "transition"])
def test_a_file_has_one_layer_and_training_skips_unannotated_sentences(
    read_content, write_to_text, recwarn, kinds, layer, annotated_indices, variant
):
    graphs = read_content(format_corpus(kinds), "in.conllu")
    assert {graph.layer for graph in graphs} == {layer}
    assert write_to_text(graphs, "out.conllu") == format_corpus(kinds)
    settings = Settings(variant=variant)
    examples = get_parser_class(settings).read_examples({"task": graphs}, settings)
    expected = [graphs[index].sentence.origin for index in annotated_indices]
    assert [example.sentence.origin for example in examples] == expected
    skips = [warning for warning in recwarn if "is not annotated; skipped" in str(warning.message)]
    assert len(skips) == (len(expected) < len(graphs))


def test_metadata_may_have_no_break_spaces(read_content):
    graph = read_content(CANONICAL.replace("# sent_id = ", "#\xa0sent_id\xa0=\xa0"), "in.conllu")[0]
    assert graph.sentence.id == "a-1"
