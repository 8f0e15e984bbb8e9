"""The classifier of a token's frame and top labels, or of its tags."""

from torch import nn

from sdp.encoders.linear import PaddedLinear
from sdp.graph_parser.network.ensemble import StateLinear, StateShape


def build_token_classifier(
    state_shape: StateShape, hidden_size: int, class_count: int
) -> nn.Module:
    """Return an MLP from states [..., size] to logits [..., class_count]."""
    return nn.Sequential(
        StateLinear(state_shape, hidden_size),
        nn.LeakyReLU(0.1),
        PaddedLinear(hidden_size, class_count),
    )
