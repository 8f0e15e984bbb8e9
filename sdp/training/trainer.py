"""The training loop: parameter updates, dev evaluation, model selection and early stopping."""

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sdp.encoders.batches import batch_by_length
from sdp.graphs import Annotated, Sentence
from sdp.metrics.counts import MatchCounts
from sdp.models import storage
from sdp.parser.base import Parser, RepairWarning
from sdp.runtime import distributed
from sdp.runtime.hardware import seed_generators
from sdp.runtime.progress import track_progress
from sdp.training import checkpoint
from sdp.training.checkpoint import EpochRecord, TrainingState
from sdp.training.gradients import GradientComputer
from sdp.training.log import log_progress
from sdp.training.model_directory import ModelDirectory
from sdp.training.optimizer import ClippedAdam
from sdp.training.schedule import Schedule
from sdp.training.tensorboard_log import TensorBoardLog

_DEFAULT_EPOCHS, _DEFAULT_ENCODER_EPOCHS = 30, 5
#: A small corpus gets smaller batches and more epochs, until it has this many updates.
_MIN_UPDATES_PER_EPOCH, _MIN_UPDATES = 20, 1000
#: Dev passes whose time is reserved before a deadline: one to score the last epoch, one for the
#: calibration, one for the final statistics and one to exit.
_FINAL_DEV_PASSES = 4
#: The initial estimate of the reserved time is capped at this fraction of the remaining time.
_MAX_RESERVED_FRACTION = 0.15


class Trainer:
    def __init__(
        self,
        parser: Parser,
        train: Sequence[Annotated],
        dev: Sequence[Annotated],
        output: ModelDirectory,
        quiet: bool,
        tensorboard: TensorBoardLog | None,
    ) -> None:
        self.parser, self.train, self.dev = parser, train, dev
        self.output, self.quiet, self.tensorboard = output, quiet, tensorboard
        self.settings = settings = parser.settings
        self.state = TrainingState(run=output.run_digest)
        self.optimizer = ClippedAdam(parser.network, settings)
        self.gradients = GradientComputer(parser)

    def log_line(self, line: str) -> None:
        if not self.quiet:
            log_progress(line)
        if distributed.is_rank_zero():
            self.output.append_log_line(line)

    def log_model_summary(self) -> None:
        weight_count = sum(weight.numel() for weight in self.parser.network.parameters())
        self.log_line(
            f"{self.settings.variant}: {len(self.train):,} sentences, {weight_count:,} weights"
        )
        for line in self.parser.describe_training_data(self.train):
            self.log_line(line)

    def save_initial_model(self, is_candidate: bool) -> None:
        """Score and save the weights that fine-tuning starts from, as epoch 0.

        With `is_candidate`, they are kept unless an epoch has a higher dev LF.
        """
        record = EpochRecord(loss_name=self.parser.get_loss_name(1), loss=0, share=0, seconds=0)
        if is_candidate:
            self._evaluate_on_dev(record)
            self.state.initial = record
        if record.lf is not None:
            self.log_line(f"initial model: dev LF {100 * record.lf:5.2f}")
        self._save_epoch()

    def resume_from_checkpoint(self) -> None:
        directory = self.output.run_directory
        self.state = checkpoint.restore_checkpoint(
            directory, self.state.run, self.parser.network, self.optimizer
        )
        if distributed.is_rank_zero():
            # The run may have stopped between the checkpoint and these writes.
            self._save_weights_if_best(directory)
            self.output.write_history(self.state)
        self.log_line(f"resuming after epoch {len(self.state.history)}")

    def run_training(self, deadline: float | None) -> None:
        """Train until the epoch limit, the deadline or early stopping."""
        self.parser.is_being_trained = True
        try:
            if self.settings.epochs != 0:
                self._run_epochs(deadline)
        except KeyboardInterrupt:
            if epoch_count := len(self.state.history):
                self.log_line(f"interrupted after epoch {epoch_count}; add --resume to continue")
            raise
        finally:
            self.parser.is_being_trained = False

    def finish_run(self, best_parser: Parser) -> None:
        """Calibrate the selected model, and log its dev statistics."""
        state = self.state
        with _ignore_repair_warnings():
            best_parser.calibrate_confidences(self.dev)
        if not distributed.is_rank_zero():
            return
        for line in best_parser.report_dev_statistics(self.dev):
            self.log_line(line)
        self.log_line(f"kept epoch {state.best + 1} of {len(state.history)}")
        if state.history and state.history[0].share < 1:
            warnings.warn(
                f"max_minutes = {self.settings.max_minutes} is too short for one complete epoch",
                stacklevel=3,
            )

    def _run_epochs(self, deadline: float | None) -> None:
        state, patience = self.state, self.settings.patience or math.inf
        default_epochs = _DEFAULT_ENCODER_EPOCHS if self.settings.encoder else _DEFAULT_EPOCHS
        epochs = self.settings.epochs or max(
            default_epochs, _MIN_UPDATES // len(self._build_batches(0))
        )
        update_deadline = deadline and deadline - self._estimate_reserved_seconds(deadline)
        schedule = Schedule(self.settings, epochs, update_deadline, state.progress)
        self.log_line(f"training for at most {epochs} epochs")
        while not schedule.is_finished:
            epoch_index = len(state.history)
            epoch = self._train_epoch(epoch_index, schedule)
            dev_start_time = time.monotonic()
            self._evaluate_on_dev(epoch)
            if self._is_improvement(epoch):
                state.best = epoch_index
            state.history.append(epoch)
            is_warming_up = epoch.loss_name != self.parser.get_loss_name(1)
            if epoch_index - state.best >= patience and not is_warming_up:
                schedule.progress = 1.0
            state.progress = schedule.progress
            self._save_epoch()
            if self.tensorboard and distributed.is_rank_zero():
                self.tensorboard.write_epoch(epoch_index + 1, epoch)
            self.log_line(
                f"epoch {epoch_index + 1:3}  {epoch}" + "  saved" * (state.best == epoch_index)
            )
            if deadline is not None:
                dev_pass_seconds = time.monotonic() - dev_start_time + 0.5
                schedule.deadline = deadline - _FINAL_DEV_PASSES * dev_pass_seconds
                schedule.update_progress(epoch_index + 1)

    def _save_epoch(self) -> None:
        if distributed.is_rank_zero():
            with self.output.open_epoch_directory() as directory:
                checkpoint.save_checkpoint(
                    directory, self.state, self.parser.network, self.optimizer
                )
                self._save_weights_if_best(directory)
            self.output.write_history(self.state)
        distributed.wait_for_ranks()  # the other ranks wait for the files

    def _is_improvement(self, epoch: EpochRecord) -> bool:
        best = self.state.history[self.state.best] if self.state.best >= 0 else self.state.initial
        if best is None or best.lf is None or epoch.lf is None:
            return True
        # The hinge loss's warm-up leaves higher-order scores untrained, so its epochs are not kept.
        higher_order = self.settings.is_joint or any(self.settings.higher_order.values())
        return epoch.lf > best.lf or (higher_order and epoch.loss_name != best.loss_name)

    def _save_weights_if_best(self, directory: Path) -> None:
        if self.state.best == len(self.state.history) - 1:
            storage.save_weights(self.parser, directory)

    def _estimate_reserved_seconds(self, deadline: float) -> float:
        """Estimate the time to reserve before `deadline`, until an epoch has measured it."""
        sample = [example.sentence for example in self.dev[:: len(self.dev) // 16 + 1]]
        self._parse_sentences(sample)  # may compile the decoder
        start_time = time.monotonic()
        self._parse_sentences(sample)
        now = time.monotonic()
        # An untrained parser is slower: it prunes fewer arcs, and violates more constraints.
        dev_pass_seconds = 1 + (now - start_time) * len(self.dev) / max(len(sample), 1) / 4
        return min(_FINAL_DEV_PASSES * dev_pass_seconds, _MAX_RESERVED_FRACTION * (deadline - now))

    def _build_batches(self, epoch: int) -> list[list[Annotated]]:
        """Return an epoch's shuffled batches. The sentences of a batch have the same tasks."""
        generator = np.random.default_rng([self.settings.seed, epoch])
        sample = self.parser.sample_epoch_examples(self.train, generator)
        token_count = sum(len(example.sentence) for example in sample)
        batch_tokens = min(self.settings.batch_tokens, token_count // _MIN_UPDATES_PER_EPOCH)
        examples_by_tasks = defaultdict(list)
        for example in sample:
            examples_by_tasks[tuple(example.graphs)].append(example)
        batches = [
            [group[index] for index in indices]
            for group in examples_by_tasks.values()
            for indices in batch_by_length(
                [len(example.sentence) for example in group], batch_tokens, generator
            )
        ]
        return [batches[index] for index in generator.permutation(len(batches))]

    def _train_epoch(self, epoch: int, schedule: Schedule) -> EpochRecord:
        start_time = time.monotonic()
        # An epoch depends only on its index and the checkpoint, so resuming is exact.
        seeds = np.random.SeedSequence([self.settings.seed, epoch])
        rank_seeds = seeds.generate_state(distributed.get_world_size()).tolist()
        seed_generators(distributed.get_local_shard(rank_seeds)[0], self.parser.device)
        batches = self._build_batches(epoch)
        losses, sentence_count = [], 0
        use_sgd = schedule.progress < self.settings.sgd_share
        sgd_just_ended = not use_sgd and self.state.history and self.state.history[-1].sgd
        if sgd_just_ended:  # Adam starts from SGD's best epoch
            weights, _ = storage.read_tensors(self.output.run_directory / storage.WEIGHTS_FILE)
            self.parser.network.load_state_dict(weights)
        self.parser.network.train()
        tracked_batches = track_progress(batches, f"epoch {epoch + 1}", self.quiet)
        for batch_count, batch in enumerate(tracked_batches, 1):
            loss_name = self.parser.get_loss_name(schedule.progress)
            losses.append(self.gradients.compute_gradients(batch, schedule.progress))
            self.optimizer.update_weights(schedule.learning_rate_factor, use_sgd)
            sentence_count += len(batch)
            schedule.update_progress(epoch + batch_count / len(batches))
            if schedule.is_finished:
                break
        self.optimizer.check_divergence()
        loss = sum(torch.stack(losses).tolist())
        self.parser.network.eval()
        return EpochRecord(
            loss_name=loss_name,
            loss=sum(distributed.gather_from_ranks(loss)) / sentence_count,
            share=sentence_count / sum(map(len, batches)),
            seconds=time.monotonic() - start_time,
            sgd=use_sgd,
        )

    def _evaluate_on_dev(self, epoch: EpochRecord) -> None:
        counts = {}
        for task, parsed in self._parse_sentences([each.sentence for each in self.dev]).items():
            indices = [index for index, example in enumerate(self.dev) if task in example.graphs]
            if indices:
                gold = [self.dev[index].graphs[task] for index in indices]
                counts[task] = self.parser.count_matches(gold, [parsed[index] for index in indices])
        epoch.task_lf = {task: matches.f1 for task, matches in counts.items()}
        epoch.lf = MatchCounts.sum_counts(counts.values()).f1 if counts else None

    def _parse_sentences(self, sentences: Sequence[Sentence]) -> dict[str, list[Any]]:
        with _ignore_repair_warnings():
            return self.parser.parse_all(sentences)


def _ignore_repair_warnings() -> AbstractContextManager[None]:
    """Dev parses of early epochs often need repair, which says nothing of the final model."""
    return warnings.catch_warnings(action="ignore", category=RepairWarning)
