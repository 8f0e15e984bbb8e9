"""The graph parser: sentences → scores → factor graph → solution → graphs."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import structpred as sp
from sdp.corpora import load_annotated_graphs
from sdp.encoders import TokenBatch, Vocabulary
from sdp.formats import Corpus
from sdp.graph_parser import losses, mean_field
from sdp.graph_parser.calibration import Calibration
from sdp.graph_parser.decoding import constrained
from sdp.graph_parser.decoding.constraints import ConstraintFlags
from sdp.graph_parser.decoding.factor_graph import DecodingGraph
from sdp.graph_parser.inventory import (
    GraphInventory,
    count_labels,
    iterate_rooted_arcs,
    list_task_graphs,
)
from sdp.graph_parser.network.parser_network import GraphParserNetwork, NetworkOutput
from sdp.graph_parser.parts import OFF, CandidateArcs, PartScores, copy_scores_to_host
from sdp.graph_parser.pruning_report import evaluate_pruners
from sdp.graph_parser.targets import TAGS, GoldEncoder, Prediction, merge_predictions
from sdp.graphs import Annotated, Graph, Sentence, align_corpora
from sdp.graphs.columnar import SentenceBatch
from sdp.graphs.streams import TaskBatches
from sdp.metrics.counts import MatchCounts
from sdp.metrics.official import count_arc_matches
from sdp.parser.base import Parser, RepairWarning
from sdp.runtime.hardware import copy_to_device, copy_to_host, use_mixed_precision
from sdp.settings import Settings
from structpred.files import InputError


class GraphParser(Parser[Graph]):
    """Scores candidate arcs with a neural network, and decodes them with a factor graph."""

    inventory_type = GraphInventory
    inventory: GraphInventory
    network: GraphParserNetwork

    def __init__(
        self, vocabulary: Vocabulary, inventory: GraphInventory, settings: Settings
    ) -> None:
        super().__init__(vocabulary, inventory, settings)
        self.network = GraphParserNetwork(vocabulary, inventory, settings).eval()
        for name in ("constraints", "higher_order", "deterministic"):
            if unknown_tasks := getattr(settings, name).keys() - self.tasks:
                raise InputError(
                    f"{name}: there is no task {min(unknown_tasks)}; "
                    f"expected {', '.join(self.tasks)}"
                )
        self.constraints = {
            task.name: settings.constraints.get(task.name, task.constraints)
            for task in inventory.tasks
        }
        self._gold_encoder = GoldEncoder(inventory.tasks)
        self.constraint_flags = ConstraintFlags.build_from_names(list(self.constraints.values()))
        self.deterministic = np.zeros((len(self.tasks), max(self.network.label_counts)), bool)
        for row, task in zip(self.deterministic, inventory.tasks, strict=True):
            row[[task.label_indices[label] for label in task.deterministic]] = True

    @property
    def tasks(self) -> list[str]:
        return [task.name for task in self.inventory.tasks]

    @property
    def layers(self) -> dict[str, str]:
        return {task.name: task.layer for task in self.inventory.tasks}

    def parse_batch(self, sentences: Sequence[Sentence], solver: str) -> list[list[Graph]]:
        batch = SentenceBatch.wrap_sentences(sentences)
        prediction = self.predict_batch(batch, solver)
        graphs = self.merge_batches(batch, [np.arange(len(batch))], [prediction])
        return list(map(list, zip(*graphs.values(), strict=True)))

    @torch.inference_mode()
    def predict_batch(self, sentences: SentenceBatch, solver: str) -> Prediction:
        output = self._run_network(sentences)
        assignment, _, _, repaired_sentences, *_ = self.decode_scores(
            copy_scores_to_host(output.scores), solver
        )
        for row in repaired_sentences:
            warnings.warn(
                f"{sentences[row].location}: constrained decoding stopped before convergence; "
                "the repaired graph is valid, but may not be optimal",
                RepairWarning,
                stacklevel=1,
            )
        token_logits = output.frames | ({} if output.tags is None else {TAGS: output.tags})
        confidences, *classes = copy_to_host(
            mean_field.compute_confidences(output.scores, assignment),
            *(logits[:, 1:].argmax(dim=-1) for logits in token_logits.values()),
        )
        is_token = np.arange(sentences.lengths.max()) < sentences.lengths[:, None]
        token_classes = {
            key: indices[is_token] for key, indices in zip(token_logits, classes, strict=True)
        }
        selected = np.flatnonzero(assignment != OFF)
        arcs = output.scores.candidates.select_arcs(selected)
        for index, task in enumerate(self.inventory.tasks):
            if task.calibration:
                rows = arcs.task == index
                confidences[rows] = task.calibration.transform_confidences(confidences[rows])
        endpoints = arcs.head, arcs.dependent
        return Prediction(
            arcs.task, arcs.sentence, *endpoints, assignment[selected], confidences, token_classes
        )

    def merge_batches(
        self, sentences: SentenceBatch, batches: Sequence[np.ndarray], predictions: Sequence[Any]
    ) -> TaskBatches:
        return merge_predictions(sentences, self.inventory, batches, predictions)

    @torch.inference_mode()
    def score_sentences(self, sentences: Sequence[Sentence]) -> PartScores[np.ndarray]:
        """Return the part scores of one batch, for every arc that the pruner keeps."""
        return copy_scores_to_host(self._run_network(sentences, drop_negative_arcs=False).scores)

    @torch.inference_mode()
    def select_decoder_candidates(self, sentences: Sequence[Sentence]) -> CandidateArcs:
        """Return the subset of those arcs that is passed to the decoder in parsing."""
        return self._run_network(sentences).scores.candidates

    def _run_network(
        self, sentences: Sequence[Sentence], drop_negative_arcs: bool = True
    ) -> NetworkOutput:
        tokens, tasks = self._encode_tokens(sentences), range(len(self.tasks))
        with use_mixed_precision(self.device, self.settings.mixed_precision):
            output = self.network(
                tokens,
                tasks,
                constraint_flags=self.constraint_flags,
                drop_negative_arcs=drop_negative_arcs,
            )
        _require_finite(output.scores, sentences)
        return output

    def _encode_tokens(self, sentences: Sequence[Sentence]) -> TokenBatch:
        return self.vocabulary.encode_sentences(
            sentences, self.device, self.settings.character_size > 0
        )

    def decode_scores(
        self, scores: PartScores[np.ndarray], solver: str = "ad3"
    ) -> constrained.DecodingResult:
        """Maximise `scores` with `solver`, under the model's constraints."""
        solve = partial(
            sp.solve,
            solver=solver,
            max_iterations=self.settings.max_iterations,
            threads=torch.get_num_threads(),
        )
        return constrained.decode_with_constraints(
            scores,
            self.deterministic,
            self.constraint_flags,
            solve,
            DecodingGraph.build_tight,
            constrained.SEARCH_MODES[solver],
            is_fast=self.is_being_trained,
        )

    @staticmethod
    def read_examples(corpora: Mapping[str, Corpus], settings: Settings) -> list[Annotated]:
        return align_corpora(
            {task: load_annotated_graphs(corpus) for task, corpus in corpora.items()}
        )

    @staticmethod
    def build_inventory(
        tasks: Sequence[str], data: Sequence[Annotated], settings: Settings
    ) -> GraphInventory:
        return GraphInventory.build_from_examples(tasks, data, settings)

    def get_loss_name(self, progress: float) -> str:
        is_warm_up = self.settings.loss == "hinge" and progress < self.settings.local_share
        return "local" if is_warm_up else self.settings.loss

    def compute_loss(self, batch: Sequence[Annotated], progress: float) -> Tensor:
        tokens = self._encode_tokens([example.sentence for example in batch])
        member_count = self.network.encoder.member_count
        batch = list(batch) * member_count  # each member has its own loss
        gold, loss_name = self._gold_encoder.encode_batch(batch), self.get_loss_name(progress)
        sentences = [example.sentence for example in batch]
        gold_arcs = copy_to_device(gold.labels[gold.tasks] != OFF, self.device)
        output = self.network(tokens, gold.tasks, gold_arcs, first_order=loss_name == "local")
        scores, candidates = output.scores, output.scores.candidates
        assignment = gold.labels[
            candidates.task, candidates.sentence, candidates.head, candidates.dependent
        ].astype(int)
        with torch.autocast(self.device.type, enabled=False):
            if loss_name == "hinge":
                _require_finite(scores, sentences)
                loss = losses.compute_hinge_loss(
                    scores, assignment, self.deterministic, self.settings
                )
            else:
                loss = losses.compute_cross_entropy(scores, assignment)
            for task, logits in output.frames.items():
                loss = loss + losses.compute_token_loss(logits, gold.frames[task])
            if self.inventory.tagger and output.tags is not None:
                gold_tags = self.inventory.tagger.encode_classes(sentences)
                loss = loss + losses.compute_token_loss(output.tags, gold_tags)
            loss = loss + losses.compute_pruner_loss(output.log_odds, gold_arcs, output.arc_mask)
            return loss / member_count

    def count_matches(self, gold: Sequence[Graph], parsed: Sequence[Graph]) -> MatchCounts:
        return MatchCounts.sum_counts(count_arc_matches(gold, parsed))

    def describe_training_data(self, train: Sequence[Annotated]) -> Iterator[str]:
        def format_sentence_count(*names: str) -> str:
            count = sum(all(name in example.graphs for name in names) for example in train)
            return f"{count:,} sentences"

        for task in self.inventory.tasks:
            yield (
                f"{task.name}: {format_sentence_count(task.name)}, {len(task.labels) - 1} labels; "
                f"constraints: {' '.join(self.constraints[task.name]) or 'none'}; "
                f"deterministic: {' '.join(task.deterministic) or 'none'}"
            )
            counts = count_labels(list_task_graphs(task.name, train))
            if head_count := sum(counts.repeating_heads[label] for label in task.deterministic):
                yield f"{task.name}: {head_count:,} gold heads repeat a deterministic label"
        for coupling in self.inventory.couplings:
            names = [self.tasks[task] for task in coupling.tasks]
            yield (
                f"{(' against ' if coupling.opposite else ' with ').join(names)}: "
                f"{format_sentence_count(*names)}, {len(coupling.structures):,} labelled structures"
            )
        if self.settings.is_joint and not self.inventory.couplings:
            warnings.warn("no two tasks share a sentence id, so nothing is joint", stacklevel=2)

    def calibrate_confidences(self, dev: Sequence[Annotated]) -> None:
        dev_tasks = {name for example in dev for name in example.graphs}
        self._set_calibrations(dict.fromkeys(dev_tasks))  # the fit needs the raw confidences
        parsed = self.parse_all(example.sentence for example in dev)
        calibrations = {}
        for name in dev_tasks:
            predicted = (
                graph for graph, each in zip(parsed[name], dev, strict=True) if name in each.graphs
            )
            outcomes = list_arc_outcomes(list_task_graphs(name, dev), predicted)
            calibrations[name] = Calibration.fit_confidences(*outcomes)
        self._set_calibrations(calibrations)

    def _set_calibrations(self, calibrations: Mapping[str, Calibration | None]) -> None:
        tasks = [
            replace(task, calibration=calibrations.get(task.name, task.calibration))
            for task in self.inventory.tasks
        ]
        self.inventory = replace(self.inventory, tasks=tasks)

    def report_dev_statistics(self, dev: Sequence[Annotated]) -> Iterator[str]:
        for task, report in evaluate_pruners(self, dev).items():
            yield f"{task} pruner on dev: {report}"


def list_arc_outcomes(
    gold: Iterable[Graph], parsed: Iterable[Graph]
) -> tuple[list[float], list[bool]]:
    """Return the confidence of each predicted arc and top, and whether it is in the gold graph."""
    confidences, is_correct = [], []
    for gold_graph, graph in zip(gold, parsed, strict=True):
        gold_arcs = set(iterate_rooted_arcs(gold_graph))
        for arc in iterate_rooted_arcs(graph):
            confidences.append(graph.confidences[arc[:2]])
            is_correct.append(arc in gold_arcs)
    return confidences, is_correct


def _require_finite(scores: PartScores[Tensor], sentences: Sequence[Sentence]) -> None:
    """Raise `InputError` for non-finite scores, as dead-end elimination drops NaN silently."""
    with torch.no_grad():
        predicates = copy_to_device(scores.candidates.predicate, scores.arc.device)
        totals = scores.arc + scores.label.amax(dim=1) + scores.predicate[predicates]
        for part in scores.higher_order:
            totals[part.arcs[:, 0]] += part.unlabelled + part.labelled.sum(dim=1)
    if not totals.isfinite().all():
        arc = int((~totals.isfinite()).nonzero()[0])
        location = sentences[scores.candidates.sentence[arc]].location
        raise InputError(f"{location}: the model's scores are not finite")
