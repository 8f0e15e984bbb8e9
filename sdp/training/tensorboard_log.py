"""Each epoch's loss and dev scores as TensorBoard scalars."""

from sdp.training.checkpoint import EpochRecord
from structpred.files import InputError, StrPath


class TensorBoardLog:
    """Writes event files to `directory`, which is created with the first of them.

    Raises:
        InputError: TensorBoard is not installed.
    """

    def __init__(self, directory: StrPath) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise InputError(
                f"cannot log to TensorBoard: {error}; install structpred[tensorboard]"
            ) from None
        self._directory, self._writer_class = directory, SummaryWriter
        self._writer: SummaryWriter | None = None

    def write_epoch(self, epoch_number: int, epoch: EpochRecord) -> None:
        if self._writer is None:  # `purge_step` hides what an earlier run logged from this epoch on
            self._writer = self._writer_class(str(self._directory), purge_step=epoch_number)
        scalars = {f"train/{epoch.loss_name} loss": epoch.loss}
        scalars |= {f"dev/LF/{task}": 100 * lf for task, lf in epoch.task_lf.items()}
        if epoch.lf is not None:
            scalars["dev/LF"] = 100 * epoch.lf
        for tag, value in scalars.items():
            self._writer.add_scalar(tag, value, epoch_number)
        self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
