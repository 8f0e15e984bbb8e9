"""Importance sampling from a weighted mini-bucket bound (Liu, Fisher and Ihler, 2015).

No weight exceeds the bound, so a tight bound gives a large effective sample size.
"""

from contextlib import suppress

import numpy as np

from structpred.arrays import Array
from structpred.factors.encoding import TimeLimitError
from structpred.inference.sum_product.propagation import MiniBuckets
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.problem.limits import Limits
from structpred.solvers.elimination.blocks import Operands, get_operand_score
from structpred.solvers.elimination.bucket_tree import BucketTree
from structpred.solvers.elimination.slices import run_slices

_CHUNK_WORK, _WORK_PER_STATE = 0.02, 7e-8
_MIN_EFFECTIVE_SIZE = 20  # below this, the estimate of the variance is unreliable too
_PILOT_SHARE = 0.25


def refine_by_sampling(
    buckets: MiniBuckets,
    unary_scores: Array,
    estimate: tuple[float, Array],
    max_work: float,
    limits: Limits,
) -> tuple[float, Array]:
    """Correct an `estimate` of the log-partition and the marginals, as far as samples refute it.

    `unary_scores` are the mini-buckets' shares of their variables' scores.
    """
    tables, generator = buckets.tables, np.random.default_rng(0)
    eliminator = buckets.create_eliminator(unary_scores, buckets.compute_temperatures())
    row_count = int(_CHUNK_WORK / (_WORK_PER_STATE * (len(unary_scores) + 1))) + 1
    arguments = buckets.tree, eliminator.temperatures, eliminator.scores
    scratch, chunk_count = np.empty((3, tables.state_counts.max(initial=1))), max_work / _CHUNK_WORK
    average = _WeightedAverage(len(tables.unary_scores))
    with suppress(TimeLimitError):
        run_slices(eliminator.compute_value(), limits)
        for chunk in limits.iterate_until_deadline(range(int(max(chunk_count, 0)))):
            is_promising = average.effective_size >= _PILOT_SHARE * _MIN_EFFECTIVE_SIZE
            if chunk > _PILOT_SHARE * chunk_count and not is_promising:
                break
            uniforms = generator.random((row_count, tables.variable_count))
            states, log_weights = np.zeros(uniforms.shape, np.int64), np.zeros(row_count)
            _draw_weighted_states(*arguments, uniforms, scratch, states, log_weights)
            average.add_samples(states + tables.state_offsets[:-1], log_weights)
    if average.effective_size < _MIN_EFFECTIVE_SIZE:
        return estimate
    marginals, variance = average.marginals, 1 / average.effective_size
    log_partition = tables.constant + average.log_total - np.log(average.sample_count)
    return (
        float(_shrink_sampled(log_partition, estimate[0], variance)),
        _shrink_sampled(marginals, estimate[1], variance * (marginals * (1 - marginals)).sum()),
    )


class _WeightedAverage:
    def __init__(self, state_count: int) -> None:
        self.marginals, self.sample_count, self.effective_size = np.zeros(state_count), 0, 0.0
        self.log_total = self._log_square_total = -np.inf

    def add_samples(self, states: Array, log_weights: Array) -> None:
        """Add a row of unary indices for each sample."""
        self.sample_count += len(states)
        if log_weights.max() == -np.inf:
            return
        log_total = np.logaddexp.reduce(log_weights, initial=self.log_total)
        weights = np.exp(log_weights - log_total).repeat(states.shape[1])
        self.marginals *= np.exp(self.log_total - log_total)
        self.marginals += np.bincount(states.ravel(), weights, len(self.marginals))
        self.log_total = log_total
        self._log_square_total = np.logaddexp.reduce(
            2 * log_weights, initial=self._log_square_total
        )
        self.effective_size = np.exp(2 * log_total - self._log_square_total)


def _shrink_sampled(sampled: Array, prior: Array | float, variance: float) -> Array:
    """Shrink towards `prior` by the share of the difference that sampling noise explains."""
    squared_distance = np.square(sampled - prior).sum()
    return sampled + (prior - sampled) * (
        variance / squared_distance if squared_distance > variance else 1
    )


@jit_inline
def _add_conditional(
    tree: BucketTree,
    bucket: int,
    temperature: float,
    scores: Operands,
    states: Array,
    scratch: Array,
) -> None:
    """Add a mini-bucket's conditional distribution to `scratch[0]`, and its scores to row 1."""
    v, peak, total = tree.variables[bucket], -np.inf, 0.0
    for state in range(tree.state_counts[v]):
        states[v], table_total, message_score = (
            state,
            scores.unary[scores.unary_starts[bucket] + state],
            0.0,
        )
        for index in range(tree.input_offsets[bucket], tree.input_offsets[bucket + 1]):
            score = get_operand_score(tree, scores, tree.inputs[index], states)
            if tree.inputs[index] < tree.table_count:
                table_total += score
            else:
                message_score += score
        scratch[1, state] += table_total
        scratch[2, state] = table_total + message_score
        peak = max(peak, scratch[2, state])
    if peak > -np.inf:
        for state in range(tree.state_counts[v]):
            scratch[2, state] = np.exp((scratch[2, state] - peak) / temperature)
            total += scratch[2, state]
        for state in range(tree.state_counts[v]):
            scratch[0, state] += temperature * scratch[2, state] / total


@jit_kernel_without_allocation
def _draw_weighted_states(
    tree: BucketTree,
    temperatures: Array,
    scores: Operands,
    uniforms: Array,
    scratch: Array,
    assignments: Array,
    log_weights: Array,
) -> None:
    """Draw each variable from the mixture of its mini-buckets. A dead end has the weight 0."""
    for row in range(len(assignments)):
        bucket = len(tree.variables) - 1
        while bucket >= 0 and log_weights[row] > -np.inf:
            v, total = tree.variables[bucket], 0.0
            for state in range(tree.state_counts[v]):
                scratch[0, state] = scratch[1, state] = 0.0
            while bucket >= 0 and tree.variables[bucket] == v:
                _add_conditional(
                    tree, bucket, temperatures[bucket], scores, assignments[row], scratch
                )
                bucket -= 1
            for state in range(tree.state_counts[v]):
                total += scratch[0, state]
            remainder, choice = uniforms[row, v] * total, 0
            for state in range(tree.state_counts[v]):
                if remainder >= 0 and scratch[0, state] > 0:
                    remainder, choice = remainder - scratch[0, state], state
            assignments[row, v] = choice
            log_weight = scratch[1, choice] - np.log(scratch[0, choice] / total)
            log_weights[row] += log_weight if total > 0 else -np.inf
