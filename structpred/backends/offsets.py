"""The offsets in a batch's scores that every assignment incurs, for arrays and for tensors."""

from typing import Any

import numpy as np

from structpred.backends.base import ArrayOrTensor, StructureBatch


def find_offsets(batch: StructureBatch, namespace: Any = np) -> ArrayOrTensor | None:
    """Return the maximum of each variable's states, and of the arcs into each dependent.

    In a span tree, it is the score of each span that all bracketings have. The result broadcasts to
    the scores, and is None for a structure without such groups. `namespace` is `numpy` or `torch`.
    """
    scores, is_real = batch.scores, batch.is_real
    if batch.recurrence in ("chain", "categorical"):
        offsets = namespace.amax(scores, -1)[..., None]
    elif batch.recurrence in ("tree", "projective tree"):
        nodes = namespace.arange(scores.shape[1], device=scores.device)
        is_arc = (nodes[:, None] != nodes) & (nodes > 0)
        is_arc = is_arc if is_real is None else is_arc & is_real[:, :, None]
        offsets = namespace.amax(namespace.where(is_arc, scores, -np.inf), 1)[:, None]
    elif batch.recurrence == "span tree":
        offsets, is_real = namespace.where(_mask_forced_spans(batch, namespace), scores, 0.0), None
    else:
        return None
    offsets = namespace.nan_to_num(offsets, nan=0.0, posinf=0.0, neginf=0.0)
    return offsets if is_real is None else offsets * is_real.reshape(offsets.shape)


def _mask_forced_spans(batch: StructureBatch, namespace: Any) -> ArrayOrTensor:
    """Mask, as `[row, start, end]`, the single tokens and the span of all tokens."""
    is_real = batch.is_real
    if is_real is None:
        is_real = namespace.ones_like(batch.scores[:, 0], dtype=bool)
    counts = is_real.cumsum(1)
    is_first, is_last = is_real & (counts == 1), is_real & (counts == counts[:, -1:])
    is_token = is_real[:, :, None] & is_real[:, None] & (counts[:, :, None] == counts[:, None])
    return is_token | (is_first[:, :, None] & is_last[:, None])
