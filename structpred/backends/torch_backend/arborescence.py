"""Non-projective trees: the matrix-tree theorem, by elimination without subtraction.

Eliminating node `k` multiplies the total by the pivot, the sum of its incoming weights, and adds
`w[h, k] w[k, d] / pivot` to each arc `h → d` (Grassmann, Taksar and Heyman, 1985). Nothing is
subtracted, so the recurrence holds in log space and in the max semiring, at any scale.

A single root is the limit in which the root's arcs have infinitesimal weight: they leave every
pivot but the last. The largest pivot goes first, so one is 0 only if there is no tree.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from structpred.backends.base import InferenceResult, Semiring, StructureBatch
from structpred.backends.torch_backend.semirings import select_index, sum_values


class _EliminationStep(NamedTuple):
    node: Tensor  # [row, 1]; 0 for a row that has no node left
    incoming: Tensor  # [row, head]: the node's arcs when it was eliminated


class _EliminationTrace(NamedTuple):
    totals: Tensor
    steps: list[_EliminationStep]
    # [row, head, dependent]: the last eliminated node that the arc was rerouted through, or 0
    intermediate_nodes: Tensor


def compute_tree_totals(batch: StructureBatch, semiring: Semiring) -> Tensor:
    return _eliminate_nodes(batch, semiring).totals


def decode_trees(batch: StructureBatch, semiring: Semiring) -> InferenceResult:
    """The argmax or a sample, by undoing the elimination. A gradient would not be a tree."""
    totals, steps, via = _eliminate_nodes(batch, semiring)
    nodes = torch.arange(batch.scores.shape[1], device=totals.device)
    heads = nodes.expand(len(totals), -1)  # a node that is its own head is not in the tree yet
    for node, incoming in reversed(steps):
        is_rerouted = (via.gather(1, heads[:, None])[:, 0] == node) & (node > 0)
        ancestors = heads = torch.where(is_rerouted & (heads != nodes), node, heads)
        for _ in range((len(nodes) - 1).bit_length()):
            ancestors = ancestors.gather(1, ancestors)
        is_candidate = ancestors == 0  # any other head would close a cycle
        if batch.options[0]:
            is_candidate[:, 0] = ~is_candidate[:, 1:].any(1)
        head = select_index(semiring, incoming.masked_fill(~is_candidate, -torch.inf), 1)
        heads = heads.scatter(1, node, head * (node > 0))
    is_arc = (heads[:, None] == nodes[:, None]) & (heads != nodes)[:, None]
    return InferenceResult(
        totals, (is_arc & ~totals.isneginf()[:, None, None]).to(totals.dtype), None
    )


def _eliminate_nodes(batch: StructureBatch, semiring: Semiring) -> _EliminationTrace:
    weights, (is_single_root,) = batch.scores, batch.options
    nodes = torch.arange(weights.shape[1], device=weights.device)
    is_root, is_loop = nodes == 0, nodes[:, None] == nodes
    is_left = ~is_root.expand(len(weights), -1)
    is_left = is_left if batch.is_real is None else is_left & batch.is_real
    totals, steps = weights.new_zeros(len(weights)), []
    via = torch.zeros_like(weights, dtype=torch.long)
    for _ in range(len(nodes) - 1):
        is_arc = (is_left | is_root)[:, :, None] & is_left[:, None] & ~is_loop
        weights = weights.masked_fill(~is_arc, -torch.inf)
        is_excluded = is_root & (is_left.sum(1, keepdim=True) > 1) & bool(is_single_root)
        counted = weights.detach().masked_fill(is_excluded[..., None], -torch.inf)
        priorities = counted.amax(1).clamp(min=torch.finfo(weights.dtype).min)
        node = priorities.masked_fill(~is_left, -torch.inf).argmax(1, keepdim=True)
        incoming = weights.gather(2, node[:, None].expand(-1, len(nodes), 1))[..., 0]
        outgoing = weights.gather(1, node[:, None].expand(-1, 1, len(nodes)))
        pivot = sum_values(semiring, incoming.masked_fill(is_excluded, -torch.inf))
        totals = totals + pivot.masked_fill(node[:, 0] == 0, 0.0)
        shares = incoming - pivot.masked_fill(pivot.isneginf(), 0.0)[:, None]
        routes = torch.stack([weights, shares[..., None] + outgoing])
        weights, is_left = sum_values(semiring, routes, 0), is_left & (nodes != node)
        if semiring is not Semiring.LOG:
            via = torch.where(select_index(semiring, routes, 0)[0] == 1, node[..., None], via)
            steps.append(_EliminationStep(node, incoming))
    return _EliminationTrace(totals, steps, via)
