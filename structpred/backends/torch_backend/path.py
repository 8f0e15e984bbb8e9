"""The forward algorithm over a directed acyclic graph, one level of nodes at a time."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from structpred.backends.base import Semiring, StructureBatch
from structpred.backends.torch_backend.semirings import sum_products
from structpred.factors.path import unpack_path_options


class _Level(NamedTuple):
    """The nodes at one depth below the source, with their incoming edges as `[node, edge]`."""

    nodes: Tensor
    edges: Tensor  # padded with the edge count
    tails: Tensor


def compute_path_totals(batch: StructureBatch, semiring: Semiring) -> Tensor:
    source, target = batch.options[:2]
    scores = pad(batch.scores, (0, 1), value=-torch.inf)
    node_count, levels = _build_levels(batch.options, scores.device)
    totals = scores.new_full((len(scores), node_count), -torch.inf)
    totals[:, source] = 0.0
    for nodes, edges, tails in levels:
        arriving = sum_products(semiring, totals[:, tails], scores[:, edges])
        totals = totals.index_copy(1, nodes, arriving)
    if batch.is_real is None:
        return totals[:, target]
    return torch.where(batch.is_real[:, 0], totals[:, target], 0.0)


@lru_cache(maxsize=16)
def _build_levels(options: tuple[int, ...], device: torch.device) -> tuple[int, list[_Level]]:
    source, _, edges = unpack_path_options(options)
    depths, incoming = {source: 0}, {}  # type: dict[int, int], dict[int, list[int]]
    for edge in edges[:, 0].argsort().tolist():
        tail, head = edges[edge].tolist()
        if tail in depths:
            depths[head] = max(depths.get(head, 0), depths[tail] + 1)
            incoming.setdefault(head, []).append(edge)
    nodes_by_depth: list[list[int]] = [[] for _ in range(max(depths.values()))]
    for node in incoming:
        nodes_by_depth[depths[node] - 1].append(node)
    tails, levels = torch.tensor([*edges[:, 0].tolist(), source], device="cpu"), []
    for nodes in nodes_by_depth:
        rows = [torch.tensor(incoming[node], device="cpu") for node in nodes]
        padded = pad_sequence(rows, batch_first=True, padding_value=len(edges))
        indices = torch.tensor(nodes, device="cpu"), padded, tails[padded]
        levels.append(_Level(*(each.to(device, non_blocking=True) for each in indices)))
    return int(edges.max()) + 1, levels
