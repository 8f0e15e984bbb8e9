"""`sp.nn.CRF` against enumeration and, where it is installed, against pytorch-crf."""

from itertools import pairwise, product

import pytest
import torch

import structpred as sp

NAMES = {
    "BIO": ["O", "B-X", "I-X", "B-Y", "I-Y"],
    "BIOES": ["O", "B-X", "I-X", "E-X", "S-X", "E-Y"],
}
MASK = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 0, 1]]).bool()


def create_crf(tag_count=3, length=4, **options):
    torch.manual_seed(0)
    crf = sp.nn.CRF(tag_count, batch_first=True, **options).double()
    for parameter in crf.parameters():
        torch.nn.init.normal_(parameter)
    return crf, torch.randn(4, length, tag_count, dtype=torch.float64, requires_grad=True)


def enumerate_sequences(crf, emissions):
    """All tag sequences of one unpadded example, and their scores."""
    tags = torch.tensor(list(product(range(crf.num_tags), repeat=len(emissions))))
    scores = emissions[torch.arange(len(emissions)), tags].sum(1)
    scores = scores + crf.transitions[tags[:, :-1], tags[:, 1:]].sum(1)
    return tags, scores + crf.start_transitions[tags[:, 0]] + crf.end_transitions[tags[:, -1]]


def assert_same_gradients(actual, expected, leaves):
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(value.sum(), leaves) for value in (actual, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("labels", ["complete", "unknown", "alternatives"])
def test_likelihood_equals_enumeration(labels):
    crf, emissions = create_crf()
    tags = torch.randint(3, (4, 4))
    is_possible = tags[..., None] == torch.arange(3)
    tags[~MASK] = -1
    if labels == "unknown":
        tags[:, 1], is_possible[:, 1] = -100, True
    elif labels == "alternatives":
        tags = is_possible = is_possible | (torch.rand(4, 4, 3) < 0.4)
    expected = []
    for row, is_real in enumerate(MASK):
        sequences, scores = enumerate_sequences(crf, emissions[row, is_real])
        is_kept = is_possible[row, is_real][torch.arange(is_real.sum()), sequences].all(1)
        expected.append(scores.log_softmax(0)[is_kept].logsumexp(0))
    actual = crf(emissions, tags, MASK, reduction="none")
    assert_same_gradients(actual, torch.stack(expected), [emissions, *crf.parameters()])


def test_decoding_and_marginals_equal_enumeration():
    crf, emissions = create_crf()
    best, ranked = crf.decode(emissions, MASK), crf.decode_top_k(emissions, 5, MASK)
    expected = torch.zeros_like(emissions)
    for row, is_real in enumerate(MASK):
        sequences, scores = enumerate_sequences(crf, emissions[row, is_real])
        order = scores.argsort(descending=True)[:5]
        assert best[row] == sequences[order[0]].tolist()
        assert [tags for tags, _ in ranked[row]] == sequences[order].tolist()
        assert [score for _, score in ranked[row]] == pytest.approx(scores[order].tolist())
        indicators = torch.nn.functional.one_hot(sequences).double()
        expected[row, is_real] = torch.tensordot(scores.softmax(0), indicators, 1)
    marginals = crf.compute_marginals(emissions, MASK)
    assert_same_gradients(marginals**2, expected**2, [emissions, *crf.parameters()])


def is_well_formed(names, scheme):
    label = None  # of the span that may continue
    for name in names:
        is_continuation = name[0] in "IE"
        if label != name[2:] if is_continuation else scheme == "BIOES" and label:
            return False
        label = name[2:] if name[0] in "BI" else None
    return scheme == "BIO" or label is None


@pytest.mark.parametrize("scheme", NAMES)
def test_exactly_the_well_formed_sequences_remain(scheme):
    names = NAMES[scheme]
    is_repeated_o = torch.eye(len(names)) * (torch.arange(len(names)) == 0)
    options = {"tag_names": names, "scheme": scheme, "forbidden_transitions": is_repeated_o}
    crf, emissions = create_crf(len(names), 3, **options)
    expected = {
        tags
        for tags in product(range(len(names)), repeat=3)
        if is_well_formed([names[tag] for tag in tags], scheme) and (0, 0) not in pairwise(tags)
    }
    assert {tuple(tags) for tags, _ in crf.decode_top_k(emissions[:1], 500)[0]} == expected
    every_sequence = emissions[:1].expand(len(expected), -1, -1), torch.tensor([*expected])
    assert crf(*every_sequence, reduction="none").exp().sum().item() == pytest.approx(1)
    assert set(crf.state_dict()) == {"start_transitions", "end_transitions", "transitions"}
    with pytest.warns(RuntimeWarning, match="tags are forbidden in some example"):
        likelihood = crf(emissions, torch.tensor([[2, 2, 2]] + 3 * [min(expected)]))
    gradients = torch.autograd.grad(likelihood, [emissions, *crf.parameters()])
    assert likelihood == -torch.inf and all(each.isfinite().all() for each in gradients)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
def test_results_equal_those_of_pytorch_crf(reduction, batch_first):
    peer = pytest.importorskip("torchcrf").CRF(6, batch_first)
    crf = sp.nn.CRF(6, batch_first)
    crf.load_state_dict(peer.state_dict())
    emissions, tags = torch.randn(5, 9, 6, requires_grad=True), torch.randint(6, (5, 9))
    mask = torch.arange(9) < torch.tensor([[9], [1], [4], [8], [9]])
    inputs = [each if batch_first else each.transpose(0, 1) for each in (emissions, tags, mask)]
    results = []
    for module in crf, peer:
        likelihood = module(*inputs, reduction=reduction)
        gradients = torch.autograd.grad(likelihood.sum(), [emissions, *module.parameters()])
        results.append([likelihood, *gradients])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
    assert crf.decode(inputs[0], inputs[2].byte()) == peer.decode(inputs[0], inputs[2])
    assert repr(crf) == repr(peer)


def test_reductions_and_axis_order():
    crf, emissions = create_crf()
    tags = torch.randint(3, (4, 4))
    total = crf(emissions, tags, MASK, "none").sum()
    crf.batch_first, inputs = False, (emissions.transpose(0, 1), tags.T, MASK.T.byte())
    for reduction, count in ("sum", 1), ("mean", 4), ("token_mean", 9):
        torch.testing.assert_close(crf(*inputs, reduction), total / count)


def test_likelihood_reads_nothing_back_from_a_device():
    crf = sp.nn.CRF(5, tag_names=NAMES["BIO"], scheme="BIO").to("meta")
    emissions = torch.empty(7, 2, 5, device="meta", requires_grad=True)
    crf(emissions, emissions.argmax(2), emissions[..., 0] > 0, "token_mean").backward()
    assert emissions.grad.is_meta and crf.transitions.grad.is_meta


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda *_: sp.nn.CRF(0), "num_tags must be positive, not 0"),
        (lambda *_: sp.nn.CRF(2, scheme="BIO"), "must be given together"),
        (lambda *_: sp.nn.CRF(2, tag_names=["O", "S-X"], scheme="BIO"), "not 'S-X'"),
        (lambda crf, x, tags: crf(x[..., :2], tags), r"num_tags = 3 .* not shape \(4, 4, 2\)"),
        (lambda crf, x, tags: crf(x, tags[:2]), r"tags must have shape \(4, 4\)"),
        (lambda crf, x, tags: crf(x, tags, MASK[:2]), r"mask must have shape \(4, 4\)"),
        (lambda crf, x, tags: crf(x, tags + 3), r"tags\[0, 0\] is 3; .* from 0 to 2"),
        (lambda crf, x, tags: crf(x, tags, reduction="max"), "reduction must be one of"),
        (lambda crf, x, tags: crf(x * torch.nan, tags), r"emissions: scores\[0, 0, 0\] is nan"),
        (lambda crf, x, _: crf.decode(x - torch.inf), "example 0 has no sequence"),
        (lambda crf, x, tags: crf(x - torch.inf, tags), "has no sequence"),
    ],
)
def test_invalid_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(*create_crf(), torch.zeros(4, 4, dtype=torch.long))


def test_decode_ignores_masked_nan_and_names_an_unmasked_one():
    crf, emissions = (
        sp.nn.CRF(2, batch_first=True),
        torch.tensor([[[0, 9], [torch.nan, 0], [9, 0]]]),
    )
    assert crf.decode(emissions, torch.tensor([[1, 0, 1]])) == [[1, 0]]
    with pytest.raises(ValueError, match=r"scores\[0, 1, 0\] is nan"):
        crf.decode(emissions)


def test_masks_that_every_sequence_incurs_act_as_smaller_ones():
    (crf, emissions), results = create_crf(), []
    tags = torch.tensor([[0, 1, 0, 1], [0, -100, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1]])
    for mask_score in torch.finfo(torch.float32).min, -1e4:
        with torch.no_grad():
            crf.transitions.fill_(mask_score)[0, 1] = 0.5
        likelihoods = crf(emissions, tags, MASK, reduction="none")
        results.append(
            [
                likelihoods,
                torch.autograd.grad(likelihoods.sum(), emissions),
                crf.compute_marginals(emissions, MASK),
                crf.decode(emissions, MASK),
                [ranked[0][0] for ranked in crf.decode_top_k(emissions, 2, MASK)],
            ]
        )
    torch.testing.assert_close(*results)
