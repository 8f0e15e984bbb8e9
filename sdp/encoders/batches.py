"""Grouping sentences of similar length into batches."""

import numpy as np
import torch
from numpy.typing import ArrayLike

#: Memory is quadratic in the sentence length, so above this length a batch holds fewer tokens.
_LONG_SENTENCE_LENGTH = 60
#: Tokens of padding that cost as much as one more batch. Training pads more, to vary its batches.
_MAX_PADDING = 250

BATCH_TOKENS = 4_000
#: On a GPU, padding costs little and kernel launches dominate, so batches are larger.
_GPU_MAX_TOKENS, _GPU_MAX_PADDING = 32_000, 6_000
#: The GPU memory for each token of a batch. It covers all worker threads and an untrained pruner.
_GPU_BYTES_PER_TOKEN = 2_000_000


def build_parsing_batches(lengths: np.ndarray, device: torch.device) -> list[np.ndarray]:
    """Return the sentence indices of each batch, sized for parsing on `device`."""
    if device.type != "cuda":
        return batch_by_length(lengths, BATCH_TOKENS)
    capacity = torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_PER_TOKEN
    token_count = min(max(capacity, BATCH_TOKENS), _GPU_MAX_TOKENS)
    return batch_by_length(lengths, token_count, max_padding=_GPU_MAX_PADDING)


def batch_by_length(
    lengths: ArrayLike,
    max_tokens: int,
    random: np.random.Generator | None = None,
    max_padding: int = _MAX_PADDING,
) -> list[np.ndarray]:
    """Return batches of indices into `lengths`, each of about `max_tokens` with padding.

    With `random`, the sort keys are jittered by up to 10% and `max_padding` is ignored.
    """
    lengths = np.asarray(lengths) + 1  # the root token
    jitter = 1 if random is None else random.uniform(0.9, 1.1, len(lengths))
    order = np.argsort(lengths * jitter, kind="stable")
    starts, width, token_count = [0], 0, 0
    for position, length in enumerate(lengths[order].tolist()):
        width, token_count = max(width, length), token_count + length
        padded_count = (position - starts[-1] + 1) * width
        exceeds_padding = random is None and padded_count - token_count > max_padding
        is_full = padded_count * max(1, width / _LONG_SENTENCE_LENGTH) > max_tokens
        if (is_full or exceeds_padding) and position > starts[-1]:
            starts.append(position)
            width = token_count = length
    return np.split(order, starts[1:]) if len(order) else []
