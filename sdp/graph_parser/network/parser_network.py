"""The graph parser's network: maps tokens to the scores of all parts that survive pruning."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from sdp.encoders import MultitaskEncoder, TokenBatch, Vocabulary
from sdp.encoders.weights import initialize_weights
from sdp.graph_parser.decoding.constraints import ConstraintFlags
from sdp.graph_parser.inventory import GraphInventory
from sdp.graph_parser.mean_field import TEMPERATURE
from sdp.graph_parser.network.cross_task import CrossTaskScorer
from sdp.graph_parser.network.ensemble import StateShape, average_members, repeat_for_members
from sdp.graph_parser.network.higher_order import ArcPairScorer
from sdp.graph_parser.network.pruner import (
    Pruner,
    build_arc_mask,
    find_maximum_spanning_trees,
    prune_arcs,
)
from sdp.graph_parser.network.scorers import FirstOrderScorer, ScorerOutput
from sdp.graph_parser.network.token_classifier import build_token_classifier
from sdp.graph_parser.parts import CandidateArcs, PartScores
from sdp.runtime.hardware import copy_to_device, copy_to_host
from sdp.settings import Settings


class NetworkOutput(NamedTuple):
    scores: PartScores[Tensor]
    #: The pruner's log-odds, [task of the batch, sentence, head, dependent].
    log_odds: Tensor
    arc_mask: Tensor  # [sentence, head, dependent]
    #: For each task that has frames, [sentence, position, class].
    frames: dict[int, Tensor]
    #: [sentence, position, class], if the model has a tagger and the batch has the first task.
    tags: Tensor | None


class GraphParserNetwork(nn.Module):
    """The encoder, with each task's pruner, scorers and frame classifier."""

    def __init__(
        self, vocabulary: Vocabulary, inventory: GraphInventory, settings: Settings
    ) -> None:
        super().__init__()
        self.settings = settings
        self.label_counts = [len(task.labels) for task in inventory.tasks]
        self.encoder = MultitaskEncoder(vocabulary, len(inventory.tasks), settings)
        shape = StateShape(self.encoder.member_count, self.encoder.size)
        self.pruners = nn.ModuleList(Pruner(shape, settings.pruner_size) for _ in inventory.tasks)
        self.scorers = nn.ModuleList(
            FirstOrderScorer(shape, task, settings) for task in inventory.tasks
        )
        self.cross_task = nn.ModuleList(
            CrossTaskScorer(couplings, settings.mlp_size, settings.rank)
            for opposite in (False, True)
            if (
                couplings := [
                    coupling for coupling in inventory.couplings if coupling.opposite == opposite
                ]
            )
        )
        self.higher_order = nn.ModuleList(
            ArcPairScorer(index, kind, shape, settings.rank)
            for index, task in enumerate(inventory.tasks)
            for kind in sorted(set(settings.higher_order.get(task.name, ())))
        )
        self.frames = nn.ModuleDict(
            {
                str(index): build_token_classifier(shape, settings.mlp_size, len(task.frames))
                for index, task in enumerate(inventory.tasks)
                if task.frames
            }
        )
        self.tags = inventory.tagger and build_token_classifier(
            shape, settings.mlp_size, len(inventory.tagger.classes)
        )
        initialize_weights(self, settings)

    def forward(
        self,
        tokens: TokenBatch,
        tasks: Sequence[int],
        gold: Tensor | None = None,
        first_order: bool = False,
        constraint_flags: ConstraintFlags | None = None,
        drop_negative_arcs: bool = False,
    ) -> NetworkOutput:
        """Prune the arcs of a batch, and score the remaining parts.

        Args:
            tokens: The encoded sentences.
            tasks: The indices of the tasks to score, in ascending order.
            gold: In training, the arcs [task, sentence, head, dependent] that must not be pruned.
                There and in the output, the sentences repeat for each member of the encoder.
            first_order: Whether to skip cross-task and higher-order scores.
            constraint_flags: In parsing, the global constraints. Fallback arcs that satisfy them
                are added to the candidates.
            drop_negative_arcs: Whether to drop arcs with a negative score, where no optimal
                assignment can contain them.
        """
        states = dict(zip(tasks, self.encoder(tokens, tasks), strict=True))
        # Parsing averages the members' scores. Training has a copy of the batch for each member.
        member_count = self.encoder.member_count
        averaged_count, copy_count = (member_count, 1) if gold is None else (1, member_count)
        average = partial(average_members, member_count=averaged_count)
        pruner_states = (
            each if self.settings.pruner_trains_encoder else each.detach()
            for each in states.values()
        )
        log_odds = torch.stack(
            [
                average(self.pruners[task](each))
                for task, each in zip(tasks, pruner_states, strict=True)
            ]
        )
        arc_mask = build_arc_mask(tokens.mask.repeat(copy_count, 1))
        kept_mask = prune_arcs(log_odds, arc_mask, gold, self.settings)
        fallback_mask = _build_fallback_arcs(log_odds, arc_mask, constraint_flags)
        # [4, candidate]: the task's index in `tasks`, the sentence, the head and the dependent.
        indices = (kept_mask if fallback_mask is None else kept_mask | fallback_mask).nonzero().T

        prior, is_normalised = log_odds[*indices], self.settings.loss == "cross-entropy"
        arc_outputs = self._score_each_task(
            FirstOrderScorer.score_arcs, states, indices, averaged_count
        )
        arc_scores = torch.cat([output.scores for output in arc_outputs.values()])
        if is_normalised:  # the arc score is a residual on the pruner's; label scores are at most 0
            arc_scores = arc_scores + TEMPERATURE * prior
        if drop_negative_arcs and is_normalised and not (self.cross_task or self.higher_order):
            selected = _select_nonnegative_arcs(arc_scores, indices, constraint_flags)
            arc_scores, prior, indices = arc_scores[selected], prior[selected], indices[:, selected]
        candidates = self._copy_candidates(indices, tasks, arc_mask, fallback_mask)
        label_outputs = self._score_each_task(
            FirstOrderScorer.score_labels, states, indices, averaged_count
        )
        label_scores = self._concatenate_label_scores(label_outputs, indices[2])
        if is_normalised:
            label_scores = TEMPERATURE * (label_scores / TEMPERATURE).log_softmax(dim=1)
        if fallback_mask is not None:  # the scorers are not trained on pruned arcs
            arc_scores = arc_scores.where(
                kept_mask[*indices], TEMPERATURE * prior - label_scores.amax(dim=1)
            )

        higher_order = []
        if not first_order:
            for cross_task in self.cross_task:
                higher_order += cross_task(candidates, arc_outputs, label_outputs, self.scorers)
            for scorer in cast(Sequence[ArcPairScorer], self.higher_order):
                if scorer.task in states:
                    higher_order.append(
                        scorer(
                            states[scorer.task], candidates, prior.numpy(force=True), averaged_count
                        )
                    )
        predicate_scores = self._score_predicates(states, averaged_count)
        scores = PartScores(candidates, predicate_scores, arc_scores, label_scores, higher_order)
        frame_logits = {
            task: average(self.frames[str(task)](states[task]))
            for task in tasks
            if str(task) in self.frames
        }
        tag_logits = average(self.tags(states[0])) if self.tags and 0 in states else None
        return NetworkOutput(scores, log_odds, arc_mask, frame_logits, tag_logits)

    def _copy_candidates(
        self, indices: Tensor, tasks: Sequence[int], arc_mask: Tensor, fallback_mask: Tensor | None
    ) -> CandidateArcs:
        """Copy the candidates to the host, where the decoder and the losses index them."""
        if fallback_mask is None:
            (host_indices,), is_fallback = copy_to_host(indices), np.zeros(indices.shape[1], bool)
        else:
            host_indices, is_fallback = copy_to_host(indices, fallback_mask[*indices])
        task_index, sentence, head, dependent = host_indices
        shape = len(self.scorers), arc_mask.shape[0], arc_mask.shape[1]
        return CandidateArcs(
            np.array(tasks)[task_index], sentence, head, dependent, shape, is_fallback
        )

    def _score_each_task(
        self,
        scoring_method: Callable[..., ScorerOutput],
        states: Mapping[int, Tensor],
        indices: Tensor,
        averaged_count: int,
    ) -> dict[int, ScorerOutput]:
        """Apply a method of each task's scorer to its candidates, and average over the members."""
        width = next(iter(states.values())).shape[1]
        rows: Sequence[Tensor] = [indices[2:] + indices[1] * width]
        if len(states) > 1:
            rows = rows[0].split(indices[0].bincount(minlength=len(states)).tolist(), dim=1)
        outputs = {}
        for task, task_rows in zip(states, rows, strict=True):
            token_states = states[task].flatten(0, 1)
            member_rows = repeat_for_members(task_rows, token_states, averaged_count)
            output = scoring_method(self.scorers[task], token_states, *member_rows)
            outputs[task] = ScorerOutput._make(
                average_members(each, averaged_count) for each in output
            )
        return outputs

    def _score_predicates(self, states: Mapping[int, Tensor], averaged_count: int) -> Tensor:
        """Concatenate all tasks' predicate scores, with zeros for tasks not in `states`."""
        scorers = cast(Sequence[FirstOrderScorer], self.scorers)
        scores = {
            task: average_members(
                scorers[task].score_predicates(task_states.flatten(0, 1)), averaged_count
            )
            for task, task_states in states.items()
        }
        zeros = torch.zeros_like(next(iter(scores.values())))
        return torch.cat([scores.get(task, zeros) for task in range(len(scorers))])

    def _concatenate_label_scores(
        self, labels: Mapping[int, ScorerOutput], heads: Tensor
    ) -> Tensor:
        """Return all tasks' label scores as one [arc, label], with -inf for invalid labels."""
        width = max(self.label_counts)
        label_scores = torch.cat(
            [
                nn.functional.pad(task_scores, (0, width - task_scores.shape[1]), value=-torch.inf)
                for task_scores, _ in labels.values()
            ]
        )
        # An arc has the top label if and only if its head is the root token.
        is_top_label = torch.arange(width, device=heads.device) == 0
        return label_scores.masked_fill_((heads == 0)[:, None] != is_top_label, -torch.inf)


def _select_nonnegative_arcs(
    arc_scores: Tensor, indices: Tensor, constraint_flags: ConstraintFlags | None
) -> Tensor:
    """Return the indices of arcs that score at least 0 or that a global constraint may require."""
    is_kept = ~(arc_scores < 0)  # keeps NaN, so that it is reported
    if constraint_flags is not None and constraint_flags.is_constrained.any():
        flags = constraint_flags.one_top, constraint_flags.reachable | constraint_flags.connected
        needs_tops, needs_arcs = copy_to_device(np.stack(flags), arc_scores.device)[:, indices[0]]
        is_kept |= needs_arcs | (needs_tops & (indices[2] == 0))
    return is_kept.nonzero()[:, 0]


def _build_fallback_arcs(
    log_odds: Tensor, arc_mask: Tensor, constraint_flags: ConstraintFlags | None
) -> Tensor | None:
    """Mark arcs that guarantee feasibility: a spanning tree for `reachable`, else the best top."""
    if (
        constraint_flags is None
        or not (constraint_flags.reachable | constraint_flags.one_top).any()
    ):
        return None
    fallback_mask = torch.zeros_like(log_odds, dtype=torch.bool)
    for task in np.flatnonzero(constraint_flags.reachable | constraint_flags.one_top):
        if constraint_flags.reachable[task]:
            fallback_mask[task] = find_maximum_spanning_trees(log_odds[task], arc_mask)
        else:
            top_log_odds = log_odds[task, :, 0].masked_fill(~arc_mask[:, 0], -torch.inf)
            fallback_mask[task, :, 0].scatter_(1, top_log_odds.argmax(dim=1, keepdim=True), True)
    return fallback_mask
