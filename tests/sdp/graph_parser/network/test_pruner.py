import torch

from sdp.graph_parser.network.pruner import build_arc_mask, prune_arcs
from sdp.settings import Settings

ARC_MASK = build_arc_mask(torch.arange(21) < torch.tensor([[21], [13], [2]]))


def draw_log_odds(mean):
    return mean + torch.randn(1, 3, 21, 21, generator=torch.Generator().manual_seed(0))


def test_the_threshold_is_on_the_posterior():
    scores = draw_log_odds(-9)
    kept = prune_arcs(scores, ARC_MASK, None, Settings())
    assert torch.equal(kept, (scores.sigmoid() >= 1e-4) & ARC_MASK)


def test_training_keeps_gold_and_a_bounded_number_of_other_arcs():
    scores, gold = draw_log_odds(0), torch.zeros(1, 3, 21, 21, dtype=torch.bool)
    scores[0, 0, 3, 4], gold[0, 0, 3, 4] = -99, True
    kept = prune_arcs(scores, ARC_MASK, gold, Settings())
    assert kept[0, 0, 3, 4]
    assert kept.sum(dim=(2, 3)).tolist() == [[4 * 21 + 1, 4 * 13, 1]]


def test_a_huge_sentence_keeps_a_linear_number_of_arcs():
    arc_mask = build_arc_mask(torch.ones(1, 300, dtype=torch.bool))
    scores = torch.randperm(300 * 300).view(1, 1, 300, 300).float()
    kept = prune_arcs(scores, arc_mask, None, Settings())[0, 0]
    assert kept.sum(dim=0).tolist() == [0] + [64] * 299
    heads = [head for head in scores[0, 0, :, 7].argsort(descending=True).tolist() if head != 7]
    assert kept[:, 7].nonzero().flatten().tolist() == sorted(heads[:64])
