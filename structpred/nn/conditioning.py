"""Restriction of a term to the assignments that agree with gold, on the device of its scores."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from structpred.arrays import convert_to_floats, convert_to_numpy
from structpred.backends.base import InferenceResult, StructureBatch
from structpred.graph import FactorGraph
from structpred.nn.targets import LATENT_VARIABLE_HINT, check_gold_type, read_loss_target
from structpred.nn.terms import Term, move_to_device
from structpred.snapshot import is_on_device
from structpred.variables import Categorical, check_states

#: Scores are clipped to this magnitude when a big-M reward is sized; larger ones count as masks.
MAX_COUNTED_SCORE = 1e6
#: The recurrences in which a proper subset of a feasible assignment can be feasible too.
_NESTED_RECURRENCES = ("binary", "alignment")
_NEGLIGIBLE_LOG_ODDS = 50.0


class Evidence(NamedTuple):
    """The constraints that gold puts on a term, as Booleans of shape `[..., *scores.shape]`."""

    is_allowed: Tensor
    is_required: Tensor | None  # None where `is_allowed` implies it, as for categorical variables
    is_partial: bool = False


class ConditionedBatch(NamedTuple):
    """A term's rows, conditioned on evidence.

    A dynamic program can only forbid variables. Where that does not force the required variables
    on, each receives a big-M `reward` that makes every assignment without it negligible.
    """

    batch: StructureBatch
    is_required: Tensor | None
    reward: Tensor | None  # for each row

    def compute_log_partition(self, inference: InferenceResult) -> Tensor:
        """Return the log-partition without rewards; `-inf` where the evidence is infeasible."""
        if self.is_required is None:
            return inference.totals
        missing_count = sum_rows(self.is_required * (1 - inference.marginals.detach()))
        totals = inference.totals
        if self.reward is not None:
            totals = totals - self.reward * sum_rows(self.is_required)
        return totals.masked_fill(missing_count > 0.5, -torch.inf)


def has_only_whole_keys(terms: list[Term], gold: Any) -> bool:
    arrays = [term.variables for term in terms]
    return isinstance(gold, Mapping) and all(any(x is array for array in arrays) for x in gold)


def read_evidence(
    graph: FactorGraph, terms: list[Term], gold: Any, batched: bool, argument_name: str
) -> list[Evidence | None]:
    """The evidence for each term, or None for a term that gold omits."""
    check_gold_type(gold, argument_name)
    if has_only_whole_keys(terms, gold):
        return [
            read_array_evidence(term, gold[term.variables], argument_name)
            if term.variables in gold
            else None
            for term in terms
        ]
    values, is_observed, _, _, has_masked_gold = read_loss_target(
        graph, gold, 0.0, batched, argument_name
    )
    evidence: list[Evidence | None] = []
    for _, variables, batch in terms:
        variable_indices = variables.literals.reshape(batch.scores.shape) >> 1
        is_on, is_off = (
            move_to_device(flags[variable_indices], batch.scores.device)
            for flags in (values | has_masked_gold, is_observed & ~values | has_masked_gold)
        )
        if isinstance(variables, Categorical):
            evidence.append(Evidence(~is_off & (is_on.sum(-1, keepdim=True) == is_on), None))
        else:
            evidence.append(Evidence(~is_off, is_on, is_partial=True))
    return evidence


def read_array_evidence(term: Term, values: Any, argument_name: str) -> Evidence:
    """Read evidence from the `values` of a whole array, which may have leading sample axes."""
    _, variables, batch = term
    array_name, is_categorical = f"{argument_name}: {term.name}", isinstance(variables, Categorical)
    shape = variables.shape[:-1] if is_categorical else variables.shape
    values = values if isinstance(values, Tensor) else convert_to_numpy(values, array_name)
    sample_shape = tuple(values.shape[: max(values.ndim - len(shape), 0)])
    if tuple(values.shape) != sample_shape + shape:
        raise ValueError(f"{array_name} needs values of shape {shape}, not {tuple(values.shape)}")
    if not is_on_device(batch.scores):
        is_valid = variables.graph_identity.has_non_padding(variables.literals.reshape(*shape, -1))
        state_count = variables.shape[-1] if is_categorical else 2
        check_states(
            convert_to_floats(values, array_name),
            state_count,
            is_valid,
            array_name,
            LATENT_VARIABLE_HINT,
        )
    values = move_to_device(values, batch.scores.device)
    if not is_categorical:
        values = values.reshape((*sample_shape, *batch.scores.shape))
        if values.dtype == torch.bool:
            return Evidence(values, values)
        # A value out of range is required and not allowed, unless it is on padding.
        is_on = values == 1
        return Evidence(is_on, is_on | (values != 0) & ~batch.scores.isneginf())
    states = torch.arange(variables.shape[-1], device=values.device)
    return Evidence(values.reshape(*sample_shape, *batch.scores.shape[:-1], 1) == states, None)


def check_no_sample_axes(term: Term, evidence: Evidence, argument_name: str) -> None:
    if (sample_ndim := evidence.is_allowed.ndim - term.batch.scores.ndim) > 0:
        shape = term.variables.shape[: -1 if evidence.is_required is None else None]
        actual_shape = (*evidence.is_allowed.shape[:sample_ndim], *shape)
        raise ValueError(
            f"{argument_name}: {term.name} needs values of shape {shape}, not {actual_shape}"
        )


def apply_evidence(batch: StructureBatch, evidence: Evidence) -> ConditionedBatch:
    """Condition `batch` on `evidence`, whose leading sample axes become additional rows."""
    leading_count = evidence.is_allowed.ndim - batch.scores.ndim
    scores = torch.where(evidence.is_allowed, batch.scores, -torch.inf).flatten(0, leading_count)
    batch = batch._replace(row_count=scores.shape[0], scores=scores)
    if evidence.is_required is None:
        return ConditionedBatch(batch, None, None)
    is_required = evidence.is_required.flatten(0, leading_count)
    if not evidence.is_partial and batch.recurrence not in _NESTED_RECURRENCES:
        return ConditionedBatch(batch, is_required, None)
    batch = convert_to_float64(batch)
    magnitudes = compute_magnitudes(batch.scores)
    clipped_magnitudes = torch.where(
        is_required, magnitudes, magnitudes.clamp(max=MAX_COUNTED_SCORE)
    )
    # The 1 covers the logarithm of the number of assignments.
    reward = sum_rows(2 * clipped_magnitudes + 1) + _NEGLIGIBLE_LOG_ODDS
    if batch.transitions is not None:
        max_transition = compute_max_magnitude(batch.transitions).clamp(max=MAX_COUNTED_SCORE)
        reward = reward + 2 * scores.shape[1] * max_transition
    rewards = is_required * reward.view(-1, *[1] * (scores.ndim - 1))
    return ConditionedBatch(batch._replace(scores=batch.scores + rewards), is_required, reward)


def compute_magnitudes(scores: Tensor) -> Tensor:
    """Return absolute values, with 0 for NaN and infinities."""
    return scores.detach().nan_to_num(0.0, 0.0, 0.0).abs()


def compute_max_magnitude(scores: Tensor) -> Tensor:
    return compute_magnitudes(scores).amax() if scores.numel() else scores.new_zeros(())


def convert_to_float64(batch: StructureBatch) -> StructureBatch:
    """Convert to float64, so that large rewards do not absorb the scores. MPS has only float32."""
    dtype = torch.float32 if batch.scores.device.type == "mps" else torch.float64
    transitions = None if batch.transitions is None else batch.transitions.to(dtype)
    return batch._replace(scores=batch.scores.to(dtype), transitions=transitions)


def sum_rows(values: Tensor) -> Tensor:
    return values.reshape(values.shape[0], -1).sum(1)
