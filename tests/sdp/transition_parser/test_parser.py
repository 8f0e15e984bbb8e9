from dataclasses import replace

import numpy as np
import pytest
import torch

import sdp
from sdp import synthetic
from sdp.conversion.bilexical import to_dag, to_graph
from sdp.graphs import BASIC, Sentence
from sdp.graphs.dag import Dag, Edge
from sdp.metrics.ucca import evaluate_ucca
from sdp.settings import resolve_settings
from sdp.transition_parser.parser import TransitionParser
from sdp.transition_parser.precomputation import PrecomputedLayer
from sdp.transition_parser.syntax import SyntaxFeatures
from structpred.files import InputError

SMALL_SIZES = {
    "vector_size": 16,
    "word_size": 8,
    "character_size": 0,
    "lstm_size": 24,
    "mlp_size": 48,
}
FAST_TRAINING = {"lstm_layers": 1, "dropout": 0.0, "mlp_dropout": 0.0, "input_dropout": 0.0}
FAST_TRAINING |= {"learning_rate": 0.02, "mixed_precision": False, "remote_size": 24}


def train_parser(model_directory, corpora, dev=None, **settings):
    settings = SMALL_SIZES | FAST_TRAINING | {"epochs": 4} | settings
    return sdp.train(
        corpora, dev, out=model_directory, variant="transition", quiet=True, **settings
    )


def convert_to_trees(graphs):
    return [replace(graph, layer=BASIC) for graph in graphs]


@pytest.fixture(scope="module")
def multitask_model(tmp_path_factory, train_corpus, dev_corpus):
    """The directory of a model of the re-entrant `semantic` graphs, with an auxiliary task."""
    model_directory = tmp_path_factory.mktemp("transition")
    corpora = {
        "dm": train_corpus["semantic"],
        "tree": synthetic.generate_corpus(400, seed=2)["syntactic"],
    }
    train_parser(
        model_directory,
        corpora,
        {"dm": dev_corpus["semantic"]},
        private_lstm_size=24,
        auxiliary_share=0.3,
    )
    return model_directory


def test_parser_learns_a_bilexical_scheme(multitask_model, dev_corpus):
    parser, gold = sdp.load(multitask_model), dev_corpus["semantic"]
    parsed = [to_graph(dag.validate()) for dag in parser.parse(gold)]
    assert parser.tasks == ["dm"]
    assert sdp.evaluate(gold, parsed)["with_tops"]["LF"] > 0.95


def test_auxiliary_is_unlabelled_sampled_and_skips_main_task_parameters(
    multitask_model, train_corpus
):
    parser = sdp.load(multitask_model)
    assert parser.inventory.tasks[1].labels == ["", "_"]
    corpora = {"dm": train_corpus["semantic"][:10], "tree": train_corpus["syntactic"]}
    data = parser.read_examples(corpora, parser.settings)
    sample = parser.sample_epoch_examples(data, np.random.default_rng(0))
    assert [next(iter(each.graphs)) for each in sample] == ["dm"] * 10 + ["tree"] * 3
    parser.compute_loss(sample[10:], 0).backward()
    network = parser.network
    parts = network.shared, network.heads[1], network.private, network.heads[0]
    assert [next(part.parameters()).grad is not None for part in parts] == [1, 1, 0, 0]


def test_parses_are_independent_of_batching(multitask_model, dev_corpus):
    parser, gold = sdp.load(multitask_model), dev_corpus["semantic"][:12]
    assert parser.parse(gold) == [parser.parse([graph])[0] for graph in gold]


def test_parses_are_independent_of_thread_count(multitask_model, train_corpus):
    parser, gold = sdp.load(multitask_model), train_corpus["semantic"] * 3
    assert parser.parse(gold, threads=3) == parser.parse(gold, threads=1)


def test_precomputed_layer_equals_feature_layer(multitask_model):
    layer = sdp.load(multitask_model).network.heads[0].transitions.first
    random = np.random.default_rng(0)
    ranges = {"token": (-1, 5), "number": (-3, 9)}
    columns = [
        random.integers(*ranges.get(c.value_type, (0, 3)), 20) for c in layer.features.columns
    ]
    rows, features = random.integers(2, size=20), np.column_stack(columns).astype(np.float32)
    projected = layer.project_tokens(torch.randn(2, 5, layer.slots.in_features))
    expected = layer(projected, rows, features).detach().numpy()
    assert np.allclose(
        PrecomputedLayer.build_from_layer(layer, projected).compute_output(rows, features),
        expected,
        atol=1e-4,
    )


def test_edge_case_inputs_give_valid_graphs(multitask_model):
    for dag in sdp.load(multitask_model).parse(
        [["."], ["東京", "?", "a b"], ["the", "poet"] * 300]
    ):
        dag.validate()


def test_non_finite_scores_raise_input_error(multitask_model):
    parser = sdp.load(multitask_model)
    torch.nn.init.constant_(parser.network.heads[0].transitions.layers[0].bias, torch.nan)
    with pytest.raises(InputError, match=r"sentence s1: .* not finite"):
        parser.parse([Sentence(["the", "poet"], id="s1")])


@pytest.mark.parametrize(
    "settings", [{}, {"oracle": "eager", "features": "paper", "masked_softmax": False}]
)
def test_parser_learns_a_discontinuity_and_a_remote_edge(tmp_path, discontinuous_dag, settings):
    parser = train_parser(tmp_path, {"ucca": [discontinuous_dag] * 20}, **settings)
    scores = evaluate_ucca([discontinuous_dag], parser.parse([discontinuous_dag]))
    assert scores["primary"]["LF"] == scores["remote"]["LF"] == 1


def test_amr_gets_concepts_and_implicit_units(tmp_path):
    edges = [Edge(0, 1, "Terminal"), Edge(0, 3, "ARG0"), Edge(0, 4, "time"), (4, 2, "Terminal")]
    gold = Dag(Sentence(["Go", "now"]), edges, "amr", {0: "go-02", 3: "you", 4: "soon"})
    parsed = train_parser(tmp_path, {"amr": [gold] * 20}).parse([gold])[0].validate()
    roles = {(e.label, parsed.labels.get(e.child)) for e in parsed.outgoing[0]}
    assert roles == {("Terminal", None), ("ARG0", "you"), ("time", "soon")}


def test_the_papers_preset_has_its_sizes_and_trains(tmp_path, discontinuous_dag):
    corpora = {"ucca": [discontinuous_dag], "dm": synthetic.generate_corpus(1)["semantic"]}
    parser = sdp.train(
        corpora, out=tmp_path, variant="transition", preset="paper", epochs=2, quiet=True
    )
    network = parser.network
    assert network.shared.size == network.private.size == 300
    assert network.heads[0].transitions.first.counts["token"] == 26
    widths = [[layer.in_features for layer in head.transitions.layers] for head in network.heads]
    assert widths == [[50, 50], [50]]
    parser.parse([discontinuous_dag])[0].validate()


def test_the_same_seed_gives_the_same_weights(tmp_path, discontinuous_dag):
    for name in "ab":
        train_parser(tmp_path / name, {"ucca": [discontinuous_dag] * 4}, oracle="eager", epochs=1)
    assert len({(tmp_path / name / "weights.safetensors").read_bytes() for name in "ab"}) == 1


@pytest.fixture
def treebank(tmp_path, dev_corpus):
    sdp.write(tmp_path / "trees.conllu", convert_to_trees(dev_corpus["syntactic"]))
    return tmp_path / "trees.conllu"


def test_syntax_comes_from_companions_and_then_from_the_input(tmp_path, treebank, dev_corpus):
    corpus = {"dm": dev_corpus["semantic"]}
    parser = train_parser(
        tmp_path / "model", corpus, syntax="conllu", companions=[treebank], epochs=1
    )
    tags, relations, _ = parser.inventory.lexicon.syntax
    assert "NN" in tags and "subj" in relations
    assert len(parser.parse(treebank)) == 30
    with pytest.raises(InputError, match="has no dependency tree"):
        parser.parse([["the", "poet"]])
    with pytest.raises(InputError, match="has no dependency tree"):
        train_parser(tmp_path / "other", corpus, syntax="conllu")


def test_conllu_task_does_not_leak_its_syntax(treebank):
    settings = resolve_settings("default", None, {"variant": "transition", "syntax": "conllu"})
    assert any(
        SyntaxFeatures.extract_from_sentence(
            to_dag(sdp.read(f"{treebank}:basic")[0]).sentence
        ).depths
    )
    for example in TransitionParser.read_examples({"ud": f"{treebank}:basic"}, settings):
        assert set(SyntaxFeatures.extract_from_sentence(example.sentence).relations) == {"_"}


def test_syntax_from_spacy(tmp_path, discontinuous_dag):
    pipeline = pytest.importorskip("spacy").blank("xx")
    pipeline.add_pipe("entity_ruler").add_patterns([{"label": "PERSON", "pattern": "Ann"}])
    pipeline.to_disk(tmp_path / "names")
    corpus, settings = {"ucca": [discontinuous_dag]}, {"syntax": "spacy", "epochs": 1}
    parser = train_parser(
        tmp_path / "model", corpus, spacy_pipeline=str(tmp_path / "names"), **settings
    )
    assert parser.inventory.lexicon.syntax[2] == {"PERSON": 1, "_": 6}
    assert parser.parse([discontinuous_dag])[0].sentence.morphology is None
    with pytest.raises(InputError, match="cannot load the spaCy pipeline"):
        train_parser(
            tmp_path / "other", corpus, spacy_pipeline=str(tmp_path / "absent"), **settings
        )


def test_unscorable_dev_data_raises_input_error(tmp_path, discontinuous_dag, dev_corpus):
    corpora = {"ucca": [discontinuous_dag], "dm": dev_corpus["semantic"]}
    with pytest.raises(InputError, match="dm is auxiliary"):
        train_parser(tmp_path, corpora, corpora)
    with pytest.raises(InputError, match="is sdp, but ucca trains on ucca"):
        train_parser(tmp_path, corpora, {"ucca": corpora["dm"]})
