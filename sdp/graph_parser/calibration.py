"""Calibration of arc confidences by Platt scaling: a logistic regression on their log-odds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

#: Confidences are float32, which cannot resolve probabilities much closer to 1.
_EPSILON = 1e-7
#: The precision of a Gaussian prior on the identity. It matters only for a few hundred arcs.
_PRIOR_PRECISION = 2.0
#: A positive slope keeps the ranking of the arcs.
_MIN_SLOPE = 0.01


@dataclass(frozen=True)
class Calibration:
    """Maps the log-odds z of a confidence to `slope * z + intercept`."""

    slope: float
    intercept: float

    def transform_confidences(self, confidences: np.ndarray) -> np.ndarray:
        return expit(self.slope * _compute_log_odds(confidences) + self.intercept)

    @classmethod
    def fit_confidences(
        cls, confidences: Sequence[float], is_correct: Sequence[bool]
    ) -> "Calibration":
        """Return the maximum a posteriori calibration of predicted arcs."""
        from scipy.optimize import minimize  # slow to import, and parsing does not need it

        log_odds, targets = _compute_log_odds(np.array(confidences)), np.array(is_correct, float)
        features, identity = np.column_stack([log_odds, np.ones(len(log_odds))]), np.array([1, 0])

        def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits, deviation = features @ weights, weights - identity
            loss = np.logaddexp(0, logits).sum() - targets @ logits
            return (
                loss + _PRIOR_PRECISION / 2 * deviation @ deviation,
                (expit(logits) - targets) @ features + _PRIOR_PRECISION * deviation,
            )

        bounds = (_MIN_SLOPE, None), (None, None)
        result = minimize(compute_loss_and_gradient, identity, jac=True, bounds=bounds)
        return cls(*result.x.tolist())


def _compute_log_odds(confidences: np.ndarray) -> np.ndarray:
    return logit(confidences.astype(float).clip(_EPSILON, 1 - _EPSILON))
