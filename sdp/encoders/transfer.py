"""Copying of a trained network's weights into one with larger vocabularies or more outputs."""

from collections.abc import Hashable, Iterable

import torch
from torch import Tensor, nn

from sdp.encoders.embeddings import TokenEmbeddings
from sdp.encoders.vocabulary import RESERVED_COUNT, UNKNOWN_INDEX

#: A new class starts this many logits below the mean of the trained classes.
NEW_CLASS_MARGIN = 5.0

#: The identity of each row of a tensor.
Keys = Iterable[Hashable]


def copy_matching_weights(source: nn.Module, target: nn.Module) -> None:
    """Copy each tensor that has the same name and shape in both modules."""
    target_weights = target.state_dict()
    for name, tensor in source.state_dict().items():
        if name in target_weights and tensor.shape == target_weights[name].shape:
            target_weights[name].copy_(tensor)


@torch.no_grad()
def copy_rows(
    source: Tensor, target: Tensor, source_keys: Keys, target_keys: Keys, default_row: Tensor
) -> None:
    """Give each row of `target` the row of `source` with the same key, or else `default_row`."""
    source_indices = {key: index for index, key in enumerate(source_keys)}
    indices = [source_indices.get(key, len(source)) for key in target_keys]
    target.copy_(torch.cat([source, default_row[None]])[indices])


def copy_embeddings(
    source: nn.Embedding,
    target: nn.Embedding,
    source_entries: Keys,
    target_entries: Keys,
    unknown_index: int = UNKNOWN_INDEX,
) -> None:
    """Copy a table with reserved rows. A new entry gets the vector that it had while unknown."""
    keys = ([*range(RESERVED_COUNT), *entries] for entries in (source_entries, target_entries))
    copy_rows(source.weight, target.weight, next(keys), next(keys), source.weight[unknown_index])


def copy_token_embeddings(source: TokenEmbeddings, target: TokenEmbeddings) -> None:
    """Make `target` compute the vectors of `source` for every token."""
    copy_matching_weights(source, target)
    for name in ("words", "tags", "lemmas"):
        if entries := getattr(source.vocabulary, name):
            tables = getattr(source, name), getattr(target, name)
            copy_embeddings(*tables, entries, getattr(target.vocabulary, name))


def copy_output_layer(
    source: nn.Linear,
    target: nn.Linear,
    source_classes: Keys,
    target_classes: Keys,
    margin: float = NEW_CLASS_MARGIN,
) -> None:
    """Copy a classifier's last layer. A new class scores `margin` below the trained ones' mean."""
    keys = list(source_classes), list(target_classes)
    copy_rows(source.weight, target.weight, *keys, source.weight.mean(dim=0))
    if target.bias is not None:
        bias = torch.zeros(source.out_features) if source.bias is None else source.bias
        copy_rows(bias, target.bias, *keys, bias.mean() - margin)


@torch.no_grad()
def predict_constant_class(layer: nn.Linear, class_index: int) -> None:
    """Initialise a new classifier's last layer so that it predicts `class_index` for any input."""
    layer.weight.zero_()
    layer.bias.zero_()
    layer.bias[class_index] = NEW_CLASS_MARGIN
