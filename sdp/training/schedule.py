"""Training progress, measured in updates or in wall time, and the learning-rate schedule."""

import time
from dataclasses import dataclass, field

from sdp.runtime import distributed
from sdp.settings import Settings

_WARM_UP_FRACTION, _PRETRAINED_WARM_UP_FRACTION = 0.02, 0.06
_HALVING_EPOCHS = 10


@dataclass
class Schedule:
    settings: Settings
    epochs: int
    #: The `time.monotonic` value by which the last update must finish.
    deadline: float | None
    #: The completed fraction of the schedule. It never decreases.
    progress: float = 0.0
    _start: tuple[float, float] = field(init=False)

    def __post_init__(self) -> None:
        self._start = time.monotonic(), self.progress

    def update_progress(self, completed_epochs: float) -> None:
        """Advance `progress` by epochs or by elapsed time, whichever is further along."""
        self.progress = max(self.progress, completed_epochs / self.epochs)
        if self.deadline is not None:
            start_time, start_progress = self._start
            elapsed = (time.monotonic() - start_time) / max(self.deadline - start_time, 1e-9)
            elapsed = distributed.gather_from_ranks(elapsed)[0]  # all ranks use the clock of rank 0
            self.progress = min(
                1.0, max(self.progress, start_progress + (1 - start_progress) * elapsed)
            )

    @property
    def is_finished(self) -> bool:
        return self.progress >= 1

    @property
    def learning_rate_factor(self) -> float:
        """The learning rate, as a fraction of its peak."""
        if self.settings.schedule == "constant":
            return 1.0
        if self.settings.schedule == "halving":
            return 0.5 ** (int(self.progress * self.epochs + 1e-9) // _HALVING_EPOCHS)
        warmup_fraction = (
            _PRETRAINED_WARM_UP_FRACTION if self.settings.encoder else _WARM_UP_FRACTION
        )
        return min(0.1 + self.progress / warmup_fraction, 1 - self.progress)
