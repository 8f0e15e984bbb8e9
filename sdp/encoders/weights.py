"""Weight initialisation, and the selection of pretrained and embedding parameters."""

from torch import nn

from sdp.encoders.transformer import TransformerEmbedding
from sdp.settings import Settings


def collect_pretrained_weights(network: nn.Module) -> set[nn.Parameter]:
    transformers = (
        module for module in network.modules() if isinstance(module, TransformerEmbedding)
    )
    return {weight for transformer in transformers for weight in transformer.model.parameters()}


def collect_embedding_weights(network: nn.Module) -> set[nn.Parameter]:
    """Return the embedding tables that are trained from scratch."""
    tables = {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
    return tables - collect_pretrained_weights(network)  # type: ignore[return-value]


def initialize_weights(network: nn.Module, settings: Settings) -> None:
    """Initialise Glorot matrices, zero biases, and embeddings with `settings.embedding_scale`."""
    pretrained, tables = collect_pretrained_weights(network), collect_embedding_weights(network)
    for name, weight in network.named_parameters():
        if weight in pretrained:
            continue
        if weight in tables and settings.embedding_scale:
            nn.init.normal_(weight, std=settings.embedding_scale)
        elif weight.dim() == 2:
            nn.init.xavier_uniform_(weight)
        elif "bias" in name:
            nn.init.zeros_(weight)
