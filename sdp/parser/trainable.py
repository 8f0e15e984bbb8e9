"""The interface through which the trainer uses a parser."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from torch import Tensor

from sdp.graphs import Annotated
from sdp.metrics.counts import MatchCounts
from sdp.settings import Settings

#: The type of a parser's output: `Graph` or `Dag`.
Analysis = TypeVar("Analysis")


class Trainable(ABC, Generic[Analysis]):
    """The methods of `Parser` that only training calls."""

    #: Whether it parses only to compare epochs, so that it may shorten a long search.
    is_being_trained = False

    @staticmethod
    @abstractmethod
    def read_examples(corpora: Mapping[str, Any], settings: Settings) -> list[Annotated]:
        """Read training or development data.

        Args:
            corpora: Each task's corpus, as a file or a list of graphs.
            settings: The model's settings.

        Returns:
            The sentences with their gold graphs.
        """

    @staticmethod
    @abstractmethod
    def build_inventory(tasks: Sequence[str], data: Sequence[Annotated], settings: Settings) -> Any:
        """Collect the output labels and structures of the training data.

        Args:
            tasks: The task names.
            data: The training examples.
            settings: The model's settings.

        Returns:
            An instance of the parser's `inventory_type`.
        """

    def check_dev(self, dev: Sequence[Annotated]) -> None:
        """Validate the development data before training.

        Args:
            dev: The development examples.

        Raises:
            InputError: `dev` cannot be scored.
        """
        return

    def sample_epoch_examples(
        self, data: Sequence[Annotated], random: np.random.Generator
    ) -> Sequence[Annotated]:
        """Select the training examples of one epoch.

        Args:
            data: All training examples.
            random: The random number generator of the epoch.

        Returns:
            The selected examples; by default, all of `data`.
        """
        return data

    @abstractmethod
    def compute_loss(self, batch: Sequence[Annotated], progress: float) -> Tensor:
        """Compute the training loss of one batch.

        Args:
            batch: Examples that have the same tasks.
            progress: The completed fraction of the schedule, from 0 to 1.

        Returns:
            A scalar: the loss summed over `batch`.
        """

    def get_loss_name(self, progress: float) -> str:
        """Name the loss function for the log and the history.

        Args:
            progress: The completed fraction of the schedule, from 0 to 1.

        Returns:
            The name of the loss that `compute_loss` uses at `progress`.
        """
        return "cross-entropy"

    @abstractmethod
    def count_matches(self, gold: Sequence[Analysis], parsed: Sequence[Analysis]) -> MatchCounts:
        """Compare predictions with gold graphs.

        Args:
            gold: The gold graphs of one task.
            parsed: The predicted graphs of the same sentences.

        Returns:
            The counts whose F1 on the development set selects the best epoch.
        """

    @abstractmethod
    def describe_training_data(self, train: Sequence[Annotated]) -> Iterator[str]:
        """Summarise the training data before training.

        Args:
            train: The training examples.

        Returns:
            Lines for the log.
        """

    def calibrate_confidences(self, dev: Sequence[Annotated]) -> None:
        """Fit the confidences, if the parser has any, to its accuracy after training.

        Args:
            dev: The development examples. A task without any keeps its calibration.
        """
        return

    def report_dev_statistics(self, dev: Sequence[Annotated]) -> Iterator[str]:
        """Compute parser-specific statistics after training.

        Args:
            dev: The development examples.

        Returns:
            Lines for the log.
        """
        yield from ()
