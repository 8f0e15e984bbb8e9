"""One task's first-order scores: predicates, unlabelled arcs and labelled arcs (§3.2.2)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sdp.encoders.linear import PaddedLinear
from sdp.graph_parser.inventory import GraphTask
from sdp.graph_parser.network.ensemble import StateLinear, StateShape
from sdp.settings import Settings


class ScorerOutput(NamedTuple):
    scores: Tensor  # [arc] or [arc, label]
    #: The input representations φ of equation 3b or 3c, [arc, size].
    features: Tensor


class PairMLP(nn.Module):
    """Two tanh layers over [head; dependent]. The first is computed per token, not per pair."""

    def __init__(self, state_shape: StateShape, size: int) -> None:
        super().__init__()
        self.head = StateLinear(state_shape, size)
        self.dependent = StateLinear(state_shape, size, bias=False)
        self.second = PaddedLinear(size, size)

    def forward(self, states: Tensor, heads: Tensor, dependents: Tensor) -> Tensor:
        hidden = self.head(states).index_select(0, heads)
        hidden = hidden + self.dependent(states).index_select(0, dependents)
        return self.second(hidden.tanh_()).tanh_()


class PairProduct(nn.Module):
    """Features whose weighted sums are biaffine in leaky-ReLU projections of head and dependent.

    This is the scorer of Dozat and Manning (2018), with each label's matrix factored through
    projections that all labels share. A pair costs one product, regardless of the label count.
    """

    def __init__(self, state_shape: StateShape, size: int) -> None:
        super().__init__()
        self.ends = StateLinear(state_shape, 2 * size)
        self.form = PaddedLinear(size, size)

    def forward(self, states: Tensor, heads: Tensor, dependents: Tensor) -> Tensor:
        head_features, dependent_features = nn.functional.leaky_relu(self.ends(states), 0.1).chunk(
            2, dim=-1
        )
        head = self.form(head_features).index_select(0, heads)
        dependent = dependent_features.index_select(0, dependents)
        return torch.addcmul(head + dependent, head, dependent)


class FirstOrderScorer(nn.Module):
    def __init__(self, state_shape: StateShape, task: GraphTask, settings: Settings) -> None:
        super().__init__()
        size, pair_class = settings.mlp_size, PairMLP if settings.scorer == "mlp" else PairProduct
        self.arc_mlp = pair_class(state_shape, size)
        self.label_mlp = pair_class(state_shape, size)
        # The rows of these weights are the output representations ψ of equation 4.
        self.arc = nn.Linear(size, 1, bias=False)
        self.label = nn.Linear(size, len(task.labels), bias=task.has_label_bias)
        # Only the hinge loss trains predicate scores.
        self.predicate = (
            nn.Sequential(
                *(StateLinear(state_shape, size), nn.Tanh(), PaddedLinear(size, size), nn.Tanh()),
                PaddedLinear(size, 1, bias=False),
            )
            if settings.loss == "hinge"
            else None
        )

    def score_predicates(self, states: Tensor) -> Tensor:
        """Return a score for each row of `states` [token, size]."""
        if self.predicate is None:
            return torch.zeros(len(states), device=states.device)
        return self.predicate(states)[:, 0].float()

    def score_arcs(self, states: Tensor, heads: Tensor, dependents: Tensor) -> ScorerOutput:
        """Score the arcs between the rows `heads` and `dependents` of `states`."""
        features = self.arc_mlp(states, heads, dependents)
        return ScorerOutput(_apply_in_float32(self.arc, features)[:, 0], features)

    def score_labels(self, states: Tensor, heads: Tensor, dependents: Tensor) -> ScorerOutput:
        """Score each label of the arcs between the rows `heads` and `dependents` of `states`."""
        features = self.label_mlp(states, heads, dependents)
        return ScorerOutput(_apply_in_float32(self.label, features), features)


def _apply_in_float32(layer: nn.Linear, features: Tensor) -> Tensor:
    """Apply `layer` without autocast, since bfloat16 cannot separate close scores."""
    with torch.autocast(features.device.type, enabled=False):
        return layer(features.float())
