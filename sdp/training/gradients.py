"""Gradient computation in one process, or data-parallel over the shards of a batch."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sdp.graphs import Annotated
from sdp.parser.base import Parser
from sdp.runtime import distributed
from sdp.runtime.hardware import use_mixed_precision


class _LossModule(nn.Module):
    """Wraps the loss in one `forward` call, as `DistributedDataParallel` requires."""

    def __init__(self, parser: Parser) -> None:
        super().__init__()
        self.parser, self.network = parser, parser.network

    def forward(self, batch: Sequence[Annotated], progress: float) -> Tensor:
        with use_mixed_precision(self.parser.device, self.parser.settings.mixed_precision):
            return self.parser.compute_loss(batch, progress)


class GradientComputer:
    def __init__(self, parser: Parser) -> None:
        self._loss: nn.Module = _LossModule(parser)
        if distributed.get_world_size() > 1:
            # A batch uses only the parameters of its tasks.
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)

    def compute_gradients(self, batch: Sequence[Annotated], progress: float) -> Tensor:
        """Accumulate the whole batch's gradients in the parameters, and return this rank's loss."""
        shard = distributed.get_local_shard(batch)
        # A rank with an empty shard must still join the all-reduce.
        loss = self._loss(shard or batch[:1], progress) * bool(shard)
        (loss * distributed.get_world_size()).backward()  # the all-reduce averages the gradients
        return loss.detach()
