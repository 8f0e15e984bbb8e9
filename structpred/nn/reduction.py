"""Reducing the losses of examples to their sum or mean."""

from typing import Literal, get_args

import torch
from torch import Tensor

from structpred.graph import FactorGraph
from structpred.nn.gold import Graphs

LossReduction = Literal["sum", "mean", "none"]


def check_reduction(reduction: str) -> None:
    if reduction not in get_args(LossReduction):
        raise ValueError(f"reduction must be 'sum', 'mean' or 'none', not {reduction!r}")


def join_losses(losses: list[Tensor], reduction: str, graphs: Graphs, batched: bool) -> Tensor:
    """Combine a single graph's reduced loss, or several graphs' per-example losses."""
    if len(losses) == 1 and reduction != "none":
        return losses[0]
    return reduce_losses(torch.cat(losses or [torch.zeros(0)]), reduction, graphs, batched)


def reduce_losses(losses: Tensor, reduction: str, graphs: Graphs, batched: bool) -> Tensor:
    if reduction == "none":
        return losses.squeeze(0) if isinstance(graphs, FactorGraph) and not batched else losses
    return losses.sum() if reduction == "sum" else losses.sum() / max(len(losses), 1)


def reduce_margins(margins: Tensor, reduction: str, graphs: Graphs, batched: bool) -> Tensor:
    """Clamp at 0 and reduce. A margin is negative only for infeasible gold or an inexact solve."""
    return reduce_losses(margins.relu(), reduction, graphs, batched)
