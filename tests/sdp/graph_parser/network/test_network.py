from functools import reduce

import numpy as np
import pytest
import torch

from sdp import Graph, InputError, Sentence
from sdp.encoders import Vocabulary
from sdp.graph_parser.inventory import TOP_LABEL, GraphInventory
from sdp.graph_parser.parser import GraphParser
from sdp.graph_parser.parts import OFF
from sdp.graphs import align_corpora
from sdp.settings import Settings, resolve_settings


def build_parser(corpora, **options):
    settings, data = Settings(mixed_precision=False, **options), align_corpora(corpora)
    torch.manual_seed(0)
    vocabulary = Vocabulary.build_from_sentences((each.sentence for each in data), settings)
    return GraphParser(
        vocabulary, GraphInventory.build_from_examples(list(corpora), data, settings), settings
    )


def compute_outer_product(vectors):
    return reduce(np.multiply.outer, vectors)


def evaluate_equation_9(us, vs, phis, psis):
    """⟨W, ⊗ φ ⊗ ψ⟩, with W written out as in equation 10."""
    rows = [matrix.numpy(force=True) for pair in zip(us, vs, strict=True) for matrix in pair]
    tensor = sum(compute_outer_product([matrix[j] for matrix in rows]) for j in range(len(rows[0])))
    vectors = [vector.numpy(force=True) for pair in zip(phis, psis, strict=True) for vector in pair]
    return (tensor * compute_outer_product(vectors)).sum()


def test_cross_task_scores_equal_the_explicit_tensor(train_corpus, tiny):
    options = tiny | {"mlp_size": 3, "rank": 2, "min_structure_count": 1}
    parser = build_parser(train_corpus, variant="freda3", encoder_ensemble=False, **options)
    network, features = parser.network, {}
    for scorer in network.scorers:
        for mlp in scorer.arc_mlp, scorer.label_mlp:
            mlp.register_forward_hook(lambda module, _, output: features.update({module: output}))
    for weight in (*network.cross_task.parameters(), *network.scorers.parameters()):
        torch.nn.init.normal_(weight)
    scores = parser.score_sentences([train_corpus["roles"][0].sentence])
    candidates = scores.candidates
    assert sorted(len(part.tasks) for part in scores.higher_order) == [2] * 6 + [3]
    for part in scores.higher_order:
        row = len(part.arcs) // 2
        endpoints = [(candidates.head[arc], candidates.dependent[arc]) for arc in part.arcs[row]]
        assert set(endpoints[1:]) == {endpoints[0][::-1] if part.opposite else endpoints[0]}
        assert tuple(candidates.task[part.arcs[row]]) == part.tasks
        matrices = [network.cross_task[part.opposite].projections[str(t)] for t in part.tasks]
        members = list(zip(part.tasks, part.arcs[row], strict=True))
        local = [
            (network.scorers[task], arc - (candidates.task < task).sum()) for task, arc in members
        ]
        expected = evaluate_equation_9(
            [each.arc_u.weight for each in matrices],
            [each.arc_v.weight for each in matrices],
            [features[scorer.arc_mlp][arc] for scorer, arc in local],
            [network.scorers[task].arc.weight[0] for task in part.tasks],
        )
        assert part.unlabelled[row] == pytest.approx(expected, rel=1e-3, abs=1e-4)
        for column, labels in enumerate(part.structures):
            expected = evaluate_equation_9(
                [each.label_u.weight for each in matrices],
                [each.label_v.weight for each in matrices],
                [features[scorer.label_mlp][arc] for scorer, arc in local],
                [
                    network.scorers[t].label.weight[k]
                    for t, k in zip(part.tasks, labels, strict=True)
                ],
            )
            assert part.labelled[row, column] == pytest.approx(expected, rel=1e-3, abs=1e-4)


def score_members(parser, sentences):
    """Return the output for every word pair as in training, where each member has its own rows."""
    tokens = parser.vocabulary.encode_sentences(sentences, parser.device, True)
    width = tokens.words.shape[1]
    gold = torch.ones(len(parser.tasks), 2 * len(sentences), width, width, dtype=torch.bool)
    return parser.network(tokens, range(len(parser.tasks)), gold)


@pytest.mark.parametrize(("scorer", "loss"), [("biaffine", "cross-entropy"), ("mlp", "hinge")])
def test_parsing_averages_the_scores_of_the_members(train_corpus, tiny, scorer, loss):
    options = tiny | {"scorer": scorer, "loss": loss, "pruner_threshold": 0.0}
    parser = build_parser(train_corpus, variant="freda1", **options)
    sentences = [graph.sentence for graph in train_corpus["roles"][:3]]
    actual, members = parser.score_sentences(sentences), score_members(parser, sentences).scores
    is_private = members.candidates.sentence < len(sentences)
    private, shared = members.arc[is_private], members.arc[~is_private]
    assert not torch.allclose(private, shared, atol=1e-3)
    np.testing.assert_allclose(actual.arc, (private + shared).detach() / 2, atol=1e-5)
    predicates = members.predicate.view(len(parser.tasks), 2, -1).mean(dim=1).flatten()
    np.testing.assert_allclose(actual.predicate, predicates.detach(), atol=1e-5)


@pytest.mark.parametrize(("member", "expected"), [(0, "private"), (1, "shared")])
def test_a_members_scores_train_only_its_own_encoder(train_corpus, tiny, member, expected):
    parser = build_parser(train_corpus, variant="freda3", **tiny)
    scores = score_members(parser, [train_corpus["roles"][0].sentence]).scores
    scores.arc[scores.candidates.sentence == member].sum().backward()
    weights = parser.network.encoder.named_parameters()
    trained = {name.split(".")[0] for name, weight in weights if weight.grad.any()}
    assert trained == {"embeddings", expected}


@pytest.mark.parametrize("variant", ["shared3", "freda3"])
def test_padding_and_neighbours_change_no_score(train_corpus, tiny, variant):
    parser = build_parser(train_corpus, variant=variant, **tiny)
    short, *_, long = sorted((g.sentence for g in train_corpus["roles"]), key=len)
    unbatched, batched = parser.score_sentences([short]), parser.score_sentences([long, short])
    is_short = batched.candidates.sentence == 1
    np.testing.assert_allclose(batched.label[is_short], unbatched.label, atol=1e-5)
    np.testing.assert_allclose(batched.arc[is_short], unbatched.arc, atol=1e-5)


def test_dropping_negative_arcs_changes_no_parse(train_corpus, tiny):
    parser = build_parser(
        train_corpus, variant="shared1", constraints={"roles": ["one_top"]}, **tiny
    )
    for scorer in parser.network.scorers:  # scores on both sides of zero, and confident labels
        torch.nn.init.normal_(scorer.arc.weight, std=20)
        torch.nn.init.normal_(scorer.label.weight, std=50)
    sentences = [graph.sentence for graph in train_corpus["roles"][:20]]
    scores = parser.score_sentences(sentences)
    is_selected, candidates = parser.decode_scores(scores).assignment != OFF, scores.candidates
    assert (scores.arc < 0).any() and len(set(candidates.task[is_selected])) == len(parser.tasks)
    assert set(
        zip(
            candidates.sentence[is_selected],
            candidates.task[is_selected],
            candidates.head[is_selected],
            candidates.dependent[is_selected],
            strict=True,
        )
    ) == {
        (row, task, *pair)
        for row, graphs in enumerate(parser.parse_batch(sentences, "ad3"))
        for task, graph in enumerate(graphs)
        for pair in graph.confidences
    }


def test_an_arc_has_the_top_label_if_and_only_if_its_head_is_the_root(train_corpus, tiny):
    parser = build_parser({"syntactic": train_corpus["syntactic"]}, **tiny)
    scores = parser.score_sentences([Sentence(["never", "seen"], ["NEW", "TAGS"])])
    allowed = np.isfinite(scores.label)
    assert allowed.sum(axis=1).tolist() == [1, 1, 9, 9]
    assert allowed[:, 0].tolist() == (scores.candidates.head == 0).tolist()


def test_nan_weights_are_reported_with_the_sentence(train_corpus, tiny):
    parser = build_parser({"roles": train_corpus["roles"]}, **tiny)
    parser.network.scorers[0].label.weight.data[1] = torch.nan
    with pytest.raises(InputError, match=r"sentence 0-1: .* not finite"):
        parser.parse(train_corpus["roles"][:1])


@pytest.mark.parametrize(
    ("preset", "overrides", "expected"),
    [
        ("paper", {}, [TOP_LABEL, "common", "rare"]),
        ("default", {}, [TOP_LABEL, "common"]),
        ("default", {"deterministic": {"t": ["twice"]}}, ["twice"]),
        ("paper", {"deterministic": {"t": []}}, []),
    ],
)
def test_deterministic_labels(preset, overrides, expected):
    sentence = Sentence(list("abc"))
    graphs = [Graph(sentence, [(1, 2, "common"), (2, 3, "twice")], [1])] * 150
    graphs.append(Graph(sentence, [(1, 2, "twice"), (1, 3, "twice"), (2, 3, "rare")]))
    inventory = GraphInventory.build_from_examples(
        ["t"], align_corpora({"t": graphs}), resolve_settings(preset, None, overrides)
    )
    assert inventory.tasks[0].deterministic == expected


def test_couplings_respect_min_structure_count_and_need_shared_sentences():
    def build_corpus(arcs, first=0):
        return [Graph(Sentence(list("ab"), id=str(n)), [arc]) for n, arc in enumerate(arcs, first)]

    corpora = {
        "a": build_corpus([(1, 2, "A")] * 5),
        "b": build_corpus([(1, 2, "X"), (1, 2, "X"), (1, 2, "Y"), (2, 1, "Y"), (2, 1, "Y")]),
        "apart": build_corpus([(1, 2, "Z")], first=9),
    }
    settings = Settings(variant="shared3", min_structure_count=2, opposite_arcs=True)
    couplings = GraphInventory.build_from_examples(
        list(corpora), align_corpora(corpora), settings
    ).couplings
    assert [(c.tasks, c.opposite, c.structures) for c in couplings] == [
        ((0, 1), False, [(1, 1)]),
        ((0, 1), True, [(1, 2)]),
    ]
