"""The first-order, unlabelled arc pruner of one task (§4.4)."""

import math

import torch
from torch import Tensor, nn

import structpred as sp
from sdp.encoders.linear import PaddedLinear
from sdp.graph_parser.network.ensemble import StateLinear, StateShape
from sdp.settings import Settings

_MAX_DISTANCE = 32
#: The most heads kept for a word. It binds only in very long sentences, and keeps scoring linear.
_MAX_HEAD_COUNT = 64


class Pruner(nn.Module):
    """Each arc's log-odds: a small bilinear form of its two words, plus a distance bias."""

    def __init__(self, state_shape: StateShape, size: int) -> None:
        super().__init__()
        self.ends = StateLinear(state_shape, 2 * size)
        self.form = PaddedLinear(size, size)
        self.distance = nn.Parameter(torch.zeros(2 * _MAX_DISTANCE + 1))

    def forward(self, states: Tensor) -> Tensor:
        """Map states [sentence, position, size] to log-odds [sentence, head, dependent]."""
        heads, dependents = nn.functional.leaky_relu(self.ends(states), 0.1).chunk(2, dim=-1)
        heads = self.form(heads)
        positions = torch.arange(states.shape[1], device=states.device)
        distances = (positions - positions[:, None]).clamp(-_MAX_DISTANCE, _MAX_DISTANCE)
        # This prior gives about one arc per word at initialisation, which shortens early training.
        prior = -2 * distances.abs().clamp(min=1).log()
        bias = (prior + self.distance[distances + _MAX_DISTANCE]) * (positions > 0)[:, None]
        with torch.autocast(states.device.type, enabled=False):
            return heads.float() @ dependents.float().mT + bias


def build_arc_mask(token_mask: Tensor) -> Tensor:
    """Mark [sentence, head, dependent], except padding, self-loops and arcs into the root."""
    arc_mask = token_mask[:, :, None] & token_mask[:, None, :]
    arc_mask[:, :, 0] = False
    arc_mask.diagonal(dim1=1, dim2=2).fill_(False)
    return arc_mask


def prune_arcs(
    log_odds: Tensor, arc_mask: Tensor, gold: Tensor | None, settings: Settings
) -> Tensor:
    """Mark the arcs [task, sentence, head, dependent] to score. `gold` is given in training."""
    threshold = settings.pruner_threshold
    # The negated comparison keeps NaN, so that it is reported.
    kept_mask = ~(log_odds < (math.log(threshold / (1 - threshold)) if threshold else -math.inf))
    width = arc_mask.shape[-1]
    if gold is not None and settings.training_arcs_per_word:
        if settings.training_arcs_per_word < width:
            kept_mask &= _select_best_arcs(log_odds, arc_mask, settings.training_arcs_per_word)
    elif threshold and width > _MAX_HEAD_COUNT + 1:
        kept_mask &= _select_best_heads(log_odds, arc_mask)
    if gold is not None:
        kept_mask |= gold
    return kept_mask & arc_mask


def find_maximum_spanning_trees(log_odds: Tensor, arc_mask: Tensor) -> Tensor:
    """Mark each sentence's maximum single-root arborescence, [sentence, head, dependent]."""
    graph = sp.FactorGraph()
    arcs = graph.binary(log_odds.nan_to_num().numpy(force=True), mask=arc_mask.numpy(force=True))
    graph.add(sp.Arborescence(arcs, single_root=True))
    return torch.as_tensor(sp.solve(graph, "ad3")[arcs], device=log_odds.device)


def _select_best_arcs(log_odds: Tensor, arc_mask: Tensor, arcs_per_word: int) -> Tensor:
    """Mark each sentence's best arcs, `arcs_per_word` times its length with the root token."""
    flat_log_odds = log_odds.detach().masked_fill(~arc_mask, -torch.inf).flatten(-2)
    best_indices = flat_log_odds.topk(arcs_per_word * arc_mask.shape[-1]).indices
    counts = arcs_per_word * (arc_mask[:, 0].sum(dim=-1, keepdim=True) + 1)
    is_selected = (
        torch.arange(best_indices.shape[-1], device=best_indices.device) < counts
    ).expand_as(best_indices)
    return (
        torch.zeros_like(flat_log_odds, dtype=torch.bool)
        .scatter_(-1, best_indices, is_selected)
        .view_as(log_odds)
    )


def _select_best_heads(log_odds: Tensor, arc_mask: Tensor) -> Tensor:
    """Mark the `_MAX_HEAD_COUNT` best incoming arcs of each word."""
    masked_log_odds = log_odds.detach().masked_fill(~arc_mask, -torch.inf)
    best_indices = masked_log_odds.topk(_MAX_HEAD_COUNT, dim=-2, sorted=False).indices
    return torch.zeros_like(masked_log_odds, dtype=torch.bool).scatter_(-2, best_indices, True)
