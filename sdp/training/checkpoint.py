"""The checkpoint: training state, weights and optimizer state, replaced atomically."""

from pathlib import Path

from pydantic import BaseModel, ValidationError
from torch import nn
from torch.optim import Optimizer

from sdp.models.tensor_files import read_tensors, write_tensors
from structpred.files import InputError

CHECKPOINT_FILE = "checkpoint.safetensors"


class EpochRecord(BaseModel):
    #: The loss function at the end of the epoch, and the mean loss per sentence.
    loss_name: str
    loss: float
    #: The fraction of the training set that was processed: below 1 if the time limit was reached.
    share: float
    seconds: float
    sgd: bool = False
    #: Dev LF for each task, and their micro-average. Both are empty without dev data.
    task_lf: dict[str, float] = {}
    lf: float | None = None

    def __str__(self) -> str:
        fields = [f"{self.seconds:5.1f} s", f"{self.loss_name} loss {self.loss:7.3f}"]
        if self.lf is not None:
            fields.append(f"dev LF {100 * self.lf:5.2f}")
        if len(self.task_lf) > 1:
            fields.extend(f"{task} {100 * lf:5.2f}" for task, lf in self.task_lf.items())
        if self.share < 1:
            fields.append(f"(time limit reached at {self.share:.0%})")
        return "  ".join(fields)


class TrainingState(BaseModel):
    #: The digest of the run's data and settings.
    run: str
    progress: float = 0.0
    history: list[EpochRecord] = []
    #: In fine-tuning, the dev scores before the first update, if that model may be kept.
    initial: EpochRecord | None = None
    #: The index of the best epoch, whose weights are saved as the model; -1 for the initial ones.
    best: int = -1


def save_checkpoint(
    directory: Path, state: TrainingState, network: nn.Module, optimizer: Optimizer
) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for parameter_index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"{parameter_index}/{name}": tensor for name, tensor in moments.items()}
    write_tensors(directory / CHECKPOINT_FILE, tensors, state.model_dump_json())


def restore_checkpoint(
    directory: Path, run_digest: str, network: nn.Module, optimizer: Optimizer
) -> TrainingState:
    path = directory / CHECKPOINT_FILE
    tensors, notes = read_tensors(path)
    try:
        state = TrainingState.model_validate_json(notes)
    except ValidationError:
        raise InputError(f"{path}: damaged: its metadata has no valid training state") from None
    if state.run != run_digest:
        raise InputError(
            f"{path}: belongs to another run: its run digest is {state.run:.12}, expected "
            f"{run_digest:.12}; use --overwrite to restart training"
        )
    groups: dict[str, dict] = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor
    try:
        network.load_state_dict(groups.pop("network"))
        moments = {int(parameter_index): group for parameter_index, group in groups.items()}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    except (KeyError, RuntimeError, ValueError):
        raise InputError(
            f"{path}: damaged: its tensors do not match the model's parameters"
        ) from None
    return state
