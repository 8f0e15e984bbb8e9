"""A precomputed `FeatureLayer` for inference, where torch's overhead would dominate a step.

With fixed weights, each feature's contribution to the output is a row of a lookup table, so a step
only sums rows.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sdp.transition_parser.classifiers import FeatureLayer
from sdp.transition_parser.state import MISSING
from structpred.jit.decorators import jit_kernel_without_allocation


class PrecomputedLayer(NamedTuple):
    tokens: np.ndarray  # [sentence, position, slot, size]
    categories: np.ndarray  # [row, size]
    starts: np.ndarray  # [categorical column]: its row offset in `categories`
    numeric_weights: np.ndarray  # [numeric column, size]
    bias: np.ndarray

    @classmethod
    def build_from_layer(cls, layer: FeatureLayer, projected: Tensor) -> "PrecomputedLayer":
        counts = list(layer.counts.values())[1:-1]
        weights = layer.tables.parameters()
        tables = [table for table, count in zip(weights, counts, strict=True) for _ in range(count)]
        widths = [table.shape[1] for table in tables]
        *blocks, numeric_weights = layer.others.weight.T.split([*widths, layer.counts["number"]])
        rows = torch.cat([table @ block for table, block in zip(tables, blocks, strict=True)])
        offsets = torch.tensor([0, *map(len, tables[:-1])]).cumsum(0)
        tensors = projected, rows, offsets, numeric_weights, layer.others.bias
        return cls(*(tensor.detach().contiguous().cpu().numpy() for tensor in tensors))

    def compute_output(self, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
        sums = np.empty((len(rows), len(self.bias)), np.float32)
        _add_rows(self, rows, features, sums)
        return sums


@jit_kernel_without_allocation
def _add_rows(
    layer: PrecomputedLayer, rows: np.ndarray, features: np.ndarray, sums: np.ndarray
) -> None:
    slot_count, size = layer.tokens.shape[2:]
    numeric_start = slot_count + len(layer.starts)
    for step, row in enumerate(rows):
        total = sums[step]
        for index in range(size):
            total[index] = layer.bias[index]
        for column, value in enumerate(features[step]):
            weight = np.float32(1)
            if column < slot_count and value != MISSING:
                vector = layer.tokens[row, int(value), column]
            elif slot_count <= column < numeric_start:
                vector = layer.categories[layer.starts[column - slot_count] + int(value)]
            elif column >= numeric_start and value:
                vector, weight = layer.numeric_weights[column - numeric_start], np.arcsinh(value)
            else:
                continue
            for index in range(size):
                total[index] += weight * vector[index]
