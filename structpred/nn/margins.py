"""The margin of a prediction over gold, for each example and with gradients."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from structpred.arrays import Array, compute_offsets
from structpred.batched_solution import NO_EXAMPLE
from structpred.graph import FactorGraph
from structpred.nn.configurations import FactorConfigurations, compute_edge_factors
from structpred.nn.lp_sparsemap.rescaling import LARGE_SCORE_THRESHOLD
from structpred.problem.examples import find_batch_axis, find_example_ranges
from structpred.problem.expansion import relax_lazy_constraints
from structpred.problem.flat import Problem
from structpred.problem.flattening import flatten_graphs

_WEIGHT_ERROR = 1e-7  # of SparseMAP's values


class ExampleIndex(NamedTuple):
    """The independent examples of some graphs. Each has a loss of its own."""

    example_count: int
    variable_example: Array  # `NO_EXAMPLE` for the variable that all of a graph's examples share

    def sum_by_example(self, values: Array) -> Array:
        """Sum a value for each variable by example."""
        return np.bincount(self.variable_example + 1, values, self.example_count + 1)[1:]

    def compute_factor_examples(self, problem: Problem) -> Array:
        lowest, highest = np.empty((2, len(problem.factors.family_index)), np.int32)
        find_example_ranges(problem.factors, 0, self.variable_example, 0, lowest, highest)
        if (is_crossing := (lowest < highest)).any():
            f = is_crossing.argmax()
            raise ValueError(
                "batched=True needs independent examples, but a factor joins examples "
                f"{lowest[f]} and {highest[f]}"
            )
        return highest


def build_example_index(graphs: Sequence[FactorGraph], batched: bool) -> ExampleIndex:
    """An example for each graph or, if `batched`, for each row of its variables' first axis."""
    example_count, example_indices = 0, [np.empty(0, np.int32)]
    for graph in graphs:
        count, rows = find_batch_axis(graph)[:2] if batched else (1, np.zeros(graph.size, np.int32))
        example_indices.append(np.where(rows == NO_EXAMPLE, rows, rows + example_count))
        example_count += count
    return ExampleIndex(example_count, np.concatenate(example_indices))


def flatten_relaxations(graphs: Sequence[FactorGraph]) -> Problem:
    """Flatten `graphs` without their lazy constraints, which have no scores."""
    return flatten_graphs([relax_lazy_constraints(graph) for graph in graphs])


class ScoreChanges(NamedTuple):
    """How much more often one assignment selects each score than another, by example."""

    example_indices: Array
    score_indices: Array
    counts: Array
    custom_margins: Array  # for each example: the margin under the scores of custom factors


def join_changes(changes: Sequence[ScoreChanges]) -> ScoreChanges:
    """Add the changes of several pairs of assignments."""
    *entries, custom_margins = zip(*changes, strict=True)
    example_indices, score_indices, counts = map(np.concatenate, entries)
    return ScoreChanges(example_indices, score_indices, counts, np.sum(custom_margins, axis=0))


class ScoreIndex:
    """Finds the scores that assignments of a problem select. `scores` lists them all."""

    def __init__(self, problem: Problem, examples: ExampleIndex) -> None:
        self.problem, self.examples = problem, examples
        self.scores = np.concatenate([problem.scores, problem.factors.values])
        self._factor_examples = examples.compute_factor_examples(problem)
        family_index, spans = problem.factors.family_index, problem.factors.spans
        self._is_scored = problem.get_family_mask("get_score_indices")[family_index] & (
            problem.get_family_mask("is_python_callback")[family_index]
            | (spans[:, 1] < spans[:, 2])
        )

    def count_changes(
        self, prediction: Array, gold: Array, mixtures: FactorConfigurations | None = None
    ) -> ScoreChanges:
        """Count the scores that `prediction` selects, minus those that `gold` does.

        For a fractional `prediction`, `mixtures` holds each factor's weighted configurations.
        """
        (variables,) = np.nonzero(prediction != gold)
        changes = ScoreChanges(
            self.examples.variable_example[variables].astype(np.int64),
            variables,
            np.subtract(prediction[variables], gold[variables], dtype=float),
            np.zeros(self.examples.example_count),
        )
        if self._is_scored.any():
            configurations = self._list_changed_configurations(prediction, gold, mixtures)
            changes = join_changes([changes, self._count_factor_scores(configurations)])
        example_indices, score_indices, counts, custom_margins = changes
        is_used = (example_indices != NO_EXAMPLE) & (self.scores[score_indices] > -np.inf)
        is_used &= counts != 0
        return ScoreChanges(
            example_indices[is_used], score_indices[is_used], counts[is_used], custom_margins
        )

    def sum_changes(self, prediction: Array, gold: Array, example_weights: Array) -> Array:
        """Return the gradient of the examples' weighted margins, with an entry for each score."""
        example_indices, score_indices, counts, _ = self.count_changes(prediction, gold)
        weights = counts * example_weights[example_indices]
        return np.bincount(score_indices, weights, len(self.scores)).astype(float, copy=False)

    def compute_margins(self, scores: Tensor, changes: ScoreChanges) -> Tensor:
        """Return each example's margin under `scores`, summing only the parts that differ."""
        example_indices, score_indices, counts, totals = changes
        selected = scores.index_select(0, torch.from_numpy(score_indices))
        original_scores = selected.detach().numpy()
        if np.abs(original_scores).max(initial=0.0) >= LARGE_SCORE_THRESHOLD:
            order = example_indices.argsort()
            starts = compute_offsets(np.bincount(example_indices, minlength=len(totals)))
            rows = np.stack([counts, original_scores, self.scores[score_indices]])[:, order]
            totals = totals + [_sum_accurately(*row) for row in np.split(rows, starts[1:-1], 1)]
            selected = selected - selected.detach()  # only the gradient is left to add
        terms = selected * torch.from_numpy(counts)
        return torch.from_numpy(totals).index_add(0, torch.from_numpy(example_indices), terms)

    def _list_changed_configurations(
        self, prediction: Array, gold: Array, mixtures: FactorConfigurations | None
    ) -> FactorConfigurations:
        """The factors' configurations in `prediction`, and with negative weights in `gold`."""
        problem, build = self.problem, FactorConfigurations.build_from_assignment
        is_different, is_mixed = np.zeros((2, len(self._is_scored)), bool)
        is_edge_different = (prediction != gold)[problem.factors.literals >> 1]
        is_different[compute_edge_factors(problem)[is_edge_different]] = True
        is_different &= self._is_scored
        terms = []
        if mixtures is not None:
            is_mixed[mixtures.factor] = True
            terms.append(mixtures)
        terms.append(
            build(problem, np.flatnonzero(is_different & ~is_mixed), prediction > 0.5, 1.0)
        )
        terms.append(build(problem, np.flatnonzero(is_different | is_mixed), gold, -1.0))
        return FactorConfigurations(*map(np.concatenate, zip(*terms, strict=True)))

    def _count_factor_scores(self, configurations: FactorConfigurations) -> ScoreChanges:
        count, rows = len(configurations.factor), self._factor_examples[configurations.factor] + 1
        by_example = sparse.csr_array(
            (configurations.weight, (rows, np.arange(count))),
            (self.examples.example_count + 1, count),
        )
        # Examples may share a score.
        counts = (by_example @ configurations.build_score_incidence(self.problem)).tocoo()
        custom_margins = (by_example @ configurations.compute_custom_scores(self.problem))[1:]
        score_indices = len(self.problem.scores) + counts.col
        return ScoreChanges(counts.row - 1, score_indices, counts.data, custom_margins)


def _sum_accurately(weights: Array, original_scores: Array, solved_scores: Array) -> float:
    """Compute `weights @ original_scores` so that huge scores cancel despite errors in `weights`.

    `solved_scores` are the well-scaled equivalents that the solver used.
    """
    is_integral = np.abs(weights - np.rint(weights)) <= _WEIGHT_ERROR
    differences = original_scores - solved_scores
    correction = math.fsum(differences * np.where(is_integral, np.rint(weights), weights))
    is_error = abs(correction) <= _WEIGHT_ERROR * np.abs(differences[~is_integral]).sum()
    return math.fsum(weights * solved_scores) + (0.0 if is_error else correction)
