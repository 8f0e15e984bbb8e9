"""A bound on a sum of very many terms, by the saddle-point approximation.

The variables are tilted until the sum's mean meets the bounds, and the tilted sum is taken to be
normal. The error falls as the number of terms grows, at a cost that is linear in it.
"""

import numpy as np
from scipy.special import log_ndtr

from structpred.arrays import Array, compute_offsets
from structpred.inference.sum_product.regions import RegionMarginals

_MAX_TILT_STEPS = 200
_MIN_VARIANCE = 1e-2  # in squared mean terms
_WORK_PER_STATE = 1e-6


class NormalSumRegion:
    """The region of `lower ≤ Σ terms[state] ≤ upper`, with a term for each state of each slot."""

    value_slice = slice(0, 0)

    def __init__(self, variables: Array, state_counts: Array, terms: Array, bounds: Array) -> None:
        self.variables, self.work = variables, 1e-3 + _WORK_PER_STATE * len(terms)
        self._counts, self._starts = state_counts, compute_offsets(state_counts)[:-1]
        unit = np.abs(terms).mean() or 1.0
        self._terms, (self._lower, self._upper) = terms / unit, bounds / unit

    def compute_marginals(self, scores: Array, values: Array) -> RegionMarginals:
        if np.maximum.reduceat(scores, self._starts).min() == -np.inf:
            return RegionMarginals(-np.inf, np.zeros(len(scores)), values)
        tilt = self._find_tilt(scores)
        totals, means, variances = self._tilt_scores(scores, tilt)
        mean, variance = means.sum(), variances.sum()
        log_partition = totals.sum() + self._integrate_sum(tilt, mean, variance)
        # Each state is weighted by the same integral, over the sum of the other variables.
        other_means = (mean - means).repeat(self._counts) + self._terms
        other_variances = (variance - variances).repeat(self._counts)
        weights = self._integrate_sum(tilt, other_means, other_variances)
        log_marginals = scores - tilt * self._terms + weights
        return RegionMarginals(log_partition, self._normalize_scores(log_marginals)[1], values)

    def draw_masks(
        self, scores: Array, values: Array, sample_count: int, generator: np.random.Generator
    ) -> Array:
        """Sample the tilted variables independently. The caller rejects infeasible samples."""
        keys = scores - self._find_tilt(scores) * self._terms
        keys = keys + generator.gumbel(size=(sample_count, len(scores)))
        return keys == np.maximum.reduceat(keys, self._starts, 1).repeat(self._counts, 1)

    def _normalize_scores(self, scores: Array) -> tuple[Array, Array]:
        totals = np.logaddexp.reduceat(scores, self._starts)
        return totals, np.exp(scores - totals.repeat(self._counts))

    def _tilt_scores(self, scores: Array, tilt: float) -> tuple[Array, Array, Array]:
        """Return each slot's log-partition, and the mean and the variance of its term."""
        totals, probabilities = self._normalize_scores(scores - tilt * self._terms)
        means = np.add.reduceat(probabilities * self._terms, self._starts)
        deviations = self._terms - means.repeat(self._counts)
        return totals, means, np.add.reduceat(probabilities * deviations**2, self._starts)

    def _find_tilt(self, scores: Array) -> float:
        """Newton's method, within a bracket that doubles until it holds the root."""
        tilt, low, high, target = 0.0, -np.inf, np.inf, None
        for _ in range(_MAX_TILT_STEPS):
            mean, variance = (part.sum() for part in self._tilt_scores(scores, tilt)[1:])
            target = np.clip(mean, self._lower, self._upper) if target is None else target
            if abs(mean - target) < 1e-9 * (1 + abs(target)) or abs(tilt) > 1e12:
                break
            low, high = (tilt, high) if mean > target else (low, tilt)
            reach = 1 + abs(tilt)
            tilt += np.clip((mean - target) / (variance + 1e-100), -reach, reach)
            tilt = tilt if low < tilt < high else (low + high) / 2
        return tilt

    def _integrate_sum(self, tilt: float, mean: Array, variance: Array) -> Array:
        """Return the log of the expectation of `exp(tilt × sum)` within the bounds."""
        deviation = np.sqrt(variance + _MIN_VARIANCE)
        bounds = self._lower, self._upper
        low, high = ((bound - mean) / deviation - tilt * deviation for bound in bounds)
        # Mirroring moves the interval to the lower tail, where the logarithm is accurate.
        low, high = log_ndtr(np.where(low > 0, [-high, -low], [low, high]))
        log_mass = high + np.log(np.maximum(-np.expm1(low - high), 1e-100))
        return tilt * mean + (tilt * deviation) ** 2 / 2 + log_mass
