"""The transition classifier, the remote-edge classifier and their feature layer."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from sdp.encoders.linear import PaddedLinear
from sdp.settings import Settings
from sdp.transition_parser.constraints import CATEGORY_COUNT
from sdp.transition_parser.features import FeatureSet
from sdp.transition_parser.remotes import PAIR_FEATURE_SIZES, RemoteCandidates
from sdp.transition_parser.state import MISSING
from sdp.transition_parser.transitions import KINDS

_CATEGORY_SIZE = _TRANSITION_SIZE = 3
_PUNCTUATION_SIZE = 1
#: Candidate pairs per block during inference, sized to fit the CPU cache.
_PAIR_BLOCK_SIZE = 1024


class FeatureLayer(nn.Module):
    """A linear layer over the concatenated features.

    There are several steps per token, so `project_tokens` multiplies each token vector by each
    slot's block of the weight matrix once, and a step only sums the selected rows.
    """

    def __init__(
        self, features: FeatureSet, sizes: Mapping[str, int], size: int, settings: Settings
    ) -> None:
        """`sizes` has the `token` vector width, and the `label` and `punctuation` counts."""
        super().__init__()
        self.features, self.size, self.node_dropout = features, size, settings.node_dropout
        self.counts = counts = features.counts
        self.slots = PaddedLinear(sizes["token"], counts["token"] * size, bias=False)
        self.tables = nn.ModuleList(
            [
                nn.Embedding(sizes["label"], settings.label_size),
                nn.Embedding(1 + CATEGORY_COUNT, _CATEGORY_SIZE),
                nn.Embedding(sizes["punctuation"], _PUNCTUATION_SIZE),
                nn.Embedding(1 + len(KINDS), _TRANSITION_SIZE),
            ]
        )
        widths = (settings.label_size, _CATEGORY_SIZE, _PUNCTUATION_SIZE, _TRANSITION_SIZE, 1)
        self.others = PaddedLinear(int(np.dot(widths, list(counts.values())[1:])), size)

    def project_tokens(self, vectors: Tensor) -> Tensor:
        """Project `vectors` [sentence, position, width] to [sentence, position, slot, size]."""
        return self.slots(vectors).float().unflatten(-1, (-1, self.size))

    def forward(self, projected: Tensor, rows: np.ndarray, features: np.ndarray) -> Tensor:
        if self.training and self.node_dropout:
            features = self._apply_node_dropout(features)
        _, position_count, slot_count, _ = projected.shape
        tokens = features[:, :slot_count].astype(np.int64)
        present = tokens != MISSING
        indices = ((rows[:, None] * position_count + tokens) * slot_count + np.arange(slot_count))[
            present
        ]
        offsets = np.append(0, present.sum(axis=1).cumsum()[:-1])[: len(rows)]
        bag_indices, bag_offsets, values = (
            torch.as_tensor(array, device=projected.device)
            for array in (indices, offsets, features)
        )
        total = nn.functional.embedding_bag(
            bag_indices, projected.flatten(0, 2), bag_offsets, mode="sum"
        )
        _, *categories, numeric = values.split(list(self.counts.values()), dim=1)
        embedded = [
            table(columns.long()).flatten(1)
            for table, columns in zip(self.tables, categories, strict=True)
            if columns.shape[1]
        ]
        # Counts grow with sentence length; asinh keeps them near the range seen in training.
        return total + self.others(torch.cat([*embedded, numeric.asinh()], dim=1))

    def _apply_node_dropout(self, features: np.ndarray) -> np.ndarray:
        """In each step, mask one random node's features with probability `node_dropout`."""
        column_nodes = self.features.node_indices
        dropped_nodes = torch.randint(int(column_nodes.max()) + 1, (len(features), 1))
        is_step_masked = torch.rand(len(features), 1) < self.node_dropout
        mask = is_step_masked & (dropped_nodes == torch.tensor(column_nodes))
        missing = MISSING * (np.arange(features.shape[1]) < self.counts["token"])
        return np.where(mask.numpy(), missing.astype(np.float32), features)


class TransitionClassifier(nn.Module):
    def __init__(
        self, first: FeatureLayer, layer_count: int, action_count: int, settings: Settings
    ) -> None:
        super().__init__()
        self.first, self.dropout = first, settings.mlp_dropout
        sizes = [first.size] * layer_count + [action_count]
        self.layers = nn.ModuleList(PaddedLinear(*pair) for pair in pairwise(sizes))

    def forward(self, hidden: Tensor) -> Tensor:
        """Map the output of `first` [step, size] to scores [step, action]."""
        for layer in self.layers:
            hidden = layer(nn.functional.dropout(hidden.relu(), self.dropout, self.training))
        return hidden.float()


class RemoteClassifier(nn.Module):
    """Scores a pair from the sum of its parent, child, product and tree-path vectors."""

    def __init__(
        self, first: FeatureLayer, label_count: int, class_count: int, settings: Settings
    ) -> None:
        super().__init__()
        self.first, self.dropout = first, settings.mlp_dropout
        size = first.size // 2 + 1
        self.as_parent = PaddedLinear(first.size, 2 * size)
        self.as_child = PaddedLinear(first.size, 2 * size)
        cardinalities = (*PAIR_FEATURE_SIZES, label_count, label_count)
        self.path_starts = np.cumsum([0, *cardinalities[:-1]])
        self.paths = nn.Embedding(sum(cardinalities), size)
        self.output = PaddedLinear(size, class_count)

    def forward(self, vectors: Tensor, pairs: RemoteCandidates) -> Tensor:
        """Return scores [pair, class]: class 0 is no edge, the others are the remote labels."""
        hidden = self.first(self.first.project_tokens(vectors), pairs.rows, pairs.features)
        hidden = nn.functional.dropout(hidden.relu(), self.dropout, self.training)
        as_parent, as_child = self.as_parent(hidden).float(), self.as_child(hidden).float()
        columns = np.column_stack([pairs.endpoints, pairs.paths + self.path_starts])
        scores = []
        block_size = max(len(columns), 1) if self.training else _PAIR_BLOCK_SIZE
        for block in torch.as_tensor(columns, device=vectors.device).split(block_size):
            parent, parent_key = as_parent.index_select(0, block[:, 0]).chunk(2, dim=1)
            child, child_key = as_child.index_select(0, block[:, 1]).chunk(2, dim=1)
            path = nn.functional.embedding_bag(block[:, 2:], self.paths.weight, mode="sum")
            scores.append(self.output((parent + child + parent_key * child_key + path).relu()))
        return torch.cat(scores).float()
