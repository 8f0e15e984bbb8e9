"""The distribution of a graph of independent structures, on the device of its scores."""

from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from math import prod
from typing import Any

import torch
from torch import Tensor

from structpred.backends.base import InferenceResult, Semiring, StructureBatch
from structpred.backends.dispatch import run_inference
from structpred.graph import FactorGraph
from structpred.nn.centering import center_scores
from structpred.nn.conditioning import apply_evidence, read_evidence, sum_rows
from structpred.nn.differentiable import compute_marginals
from structpred.nn.tensor_values import TensorValues
from structpred.nn.terms import Term, decompose_graph
from structpred.variables import Variables


class TermDistribution:
    """The queries of `StructuredDistribution`. Totals have a last axis of examples."""

    is_exact = True

    def __init__(self, graph: FactorGraph, batched: bool) -> None:
        self.graph, self._batched = graph, batched
        self._decomposition = decompose_graph(graph, batched)
        self._dtype = self._decomposition.terms[0].batch.scores.dtype
        self._terms, self._offsets = zip(*map(_center_term, self._decomposition.terms), strict=True)
        self.example_count = self._decomposition.example_count

    def compute_log_partition(self) -> Tensor:
        return (self._log_partitions + self._sum_terms(self._offsets)).to(self._dtype)

    def compute_marginals(self) -> TensorValues:
        is_feasible = ~self._log_partitions.isneginf()[:, None]
        rows = [each.marginals.reshape(self.example_count, -1) for each in self._inferences]
        return self._collect_values([(is_feasible * each).to(self._dtype) for each in rows])

    def find_mode(self) -> TensorValues:
        return self._decode_terms(Semiring.MAX, ())

    def draw_samples(self, sample_shape: tuple[int, ...]) -> TensorValues:
        return self._decode_terms(Semiring.SAMPLE, sample_shape)

    def compute_log_probability(self, value: Mapping[Variables, Any]) -> Tensor:
        evidence = read_evidence(self.graph, list(self._terms), value, self._batched, "value")
        log_probabilities = []
        for term, term_evidence, unconditioned in zip(
            self._terms, evidence, self._inferences, strict=True
        ):
            totals = unconditioned.totals
            if term_evidence is not None:
                conditioned = apply_evidence(term.batch, term_evidence)
                totals = conditioned.compute_log_partition(compute_marginals(conditioned.batch))
                rows_axis = term_evidence.is_allowed.ndim - term.batch.scores.ndim
                totals = totals.view(term_evidence.is_allowed.shape[: rows_axis + 1]).to(
                    unconditioned.totals.dtype
                )
            log_probabilities.append(totals - unconditioned.totals)
        return self._fill_infeasible(self._sum_terms(log_probabilities), -torch.inf)

    def compute_entropy(self) -> Tensor:
        return self._fill_infeasible(self._compute_cross_entropy(self), 0.0)

    def compute_divergence(self, other: "TermDistribution") -> Tensor:
        """The graphs' arrays are paired in the order in which they were created."""
        layouts = [
            [(x.shape, batch.recurrence, batch.options) for _, x, batch in item._terms]
            for item in (self, other)
        ]
        if layouts[0] != layouts[1]:
            first, second = ([entry[:2] for entry in layout] for layout in layouts)
            raise ValueError(
                "kl_divergence needs graphs with the same arrays, structures and options, "
                f"but they have {first} and {second}"
            )
        divergences = self._compute_cross_entropy(other) - self._compute_cross_entropy(self)
        return self._fill_infeasible(divergences, 0.0)

    @cached_property
    def _inferences(self) -> list[InferenceResult]:
        # A first use under `no_grad` must not cache results that have no gradient.
        with torch.set_grad_enabled(not torch.is_inference_mode_enabled()):
            return [compute_marginals(term.batch) for term in self._terms]

    @property
    def _log_partitions(self) -> Tensor:
        """Those of the centred scores."""
        return self._sum_terms([inference.totals for inference in self._inferences])

    def _fill_infeasible(self, totals: Tensor, value: float) -> Tensor:
        return totals.masked_fill(self._log_partitions.isneginf(), value).to(self._dtype)

    def _compute_cross_entropy(self, other: "TermDistribution") -> Tensor:
        rows = []
        pairs = zip(self._inferences, other._inferences, other._terms, strict=True)
        for inference, other_inference, (_, _, batch) in pairs:
            expected = _compute_expected_score(inference, batch)
            cross_entropy = other_inference.totals.nan_to_num(torch.nan, torch.inf, 0.0) - expected
            rows.append(cross_entropy)
        return self._sum_terms(rows)

    def _sum_terms(self, row_values: Iterable[Tensor]) -> Tensor:
        return reduce(torch.add, map(self._decomposition.sum_by_example, row_values))

    def _decode_terms(self, semiring: Semiring, sample_shape: tuple[int, ...]) -> TensorValues:
        batches = [term.batch for term in self._terms]
        batches = [
            original._replace(row_count=prod(sample_shape) * original.row_count)
            for original in batches
        ]
        with torch.no_grad():
            indicators = [run_inference(batch, semiring).marginals > 0.5 for batch in batches]
        return self._collect_values(indicators, sample_shape)

    def _collect_values(
        self, tensors: list[Tensor], sample_shape: tuple[int, ...] = ()
    ) -> TensorValues:
        arrays = {
            term.variables: tensor.reshape((*sample_shape, *term.variables.shape))
            for term, tensor in zip(self._terms, tensors, strict=True)
        }
        return TensorValues(self.graph, arrays)


def _center_term(term: Term) -> tuple[Term, Tensor]:
    """Copy all scores, so that in-place updates do not affect lazily evaluated queries."""
    batch, offsets = center_scores(term.batch)
    transitions = None if batch.transitions is None else batch.transitions.clone()
    return term._replace(batch=batch._replace(transitions=transitions)), offsets


def _compute_expected_score(inference: InferenceResult, batch: StructureBatch) -> Tensor:
    pairs = (inference.marginals, batch.scores), (inference.transition_marginals, batch.transitions)
    # Filling the scores, not the products, keeps masks out of the second derivatives too.
    expected = [
        sum_rows(marginals * torch.where(marginals == 0, 0.0, scores))
        for marginals, scores in pairs
        if marginals is not None and scores is not None
    ]
    return reduce(torch.add, expected)
