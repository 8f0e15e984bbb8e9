"""Adam with gradient clipping, an ℓ2 penalty, and a separate rate for a pretrained encoder."""

import torch
from torch import Tensor, nn

from sdp.encoders.weights import collect_embedding_weights, collect_pretrained_weights
from sdp.settings import Settings
from structpred.files import InputError

#: Steps between divergence checks on a GPU, where a check makes the host wait for the device.
_CHECK_INTERVAL = 50
#: A smaller moment moves no weight. A larger one stays a normal float32 until the next flush.
_MIN_MOMENT, _FLUSH_INTERVAL = 1e-33, 100


class ClippedAdam(torch.optim.Adam):
    def __init__(self, network: nn.Module, settings: Settings) -> None:
        self.settings = settings
        self._unchecked_norms: list[Tensor] = []
        self._step_count = 0
        self.weights = weights = [weight for weight in network.parameters() if weight.requires_grad]
        tables, pretrained = collect_embedding_weights(network), collect_pretrained_weights(network)
        self.embedding_tables = [weight for weight in weights if weight in tables]
        dense_weights = [
            weight for weight in weights if weight not in tables and weight not in pretrained
        ]
        encoder_weights = [weight for weight in weights if weight in pretrained]
        groups = [
            {
                "params": dense_weights,
                "peak_lr": settings.learning_rate,
                "weight_decay": settings.l2,
            },
            {"params": self.embedding_tables, "peak_lr": settings.learning_rate},
            {"params": encoder_weights, "peak_lr": settings.encoder_learning_rate},
        ]
        super().__init__(groups, betas=settings.betas, amsgrad=settings.amsgrad, fused=True)
        # SGD without momentum has no state, so checkpoints store only that of Adam.
        self._sgd = torch.optim.SGD(
            {"params": group["params"], "weight_decay": group["weight_decay"]}
            for group in self.param_groups
        )

    def update_weights(self, learning_rate_factor: float, use_sgd: bool = False) -> None:
        """Clip the gradients, take one optimizer step, and clear them.

        Args:
            learning_rate_factor: Multiplier of each parameter group's peak learning rate.
            use_sgd: Whether to take an SGD step instead of an Adam step.
        """
        norm = nn.utils.clip_grad_norm_(self.weights, self.settings.clip_norm, foreach=True)
        self._unchecked_norms.append(norm)
        if norm.is_cpu or len(self._unchecked_norms) == _CHECK_INTERVAL:
            self.check_divergence()
        if self.settings.l2:
            self._apply_embedding_decay()
        for group in self.param_groups:
            group["lr"] = learning_rate_factor * group["peak_lr"]
        if use_sgd:
            scale = self.settings.sgd_learning_rate / self.settings.learning_rate
            for sgd_group, group in zip(self._sgd.param_groups, self.param_groups, strict=True):
                sgd_group["lr"] = scale * group["lr"]
            self._sgd.step()
        else:
            self.step()
        self.zero_grad()
        self._step_count += 1
        if norm.is_cpu and self._step_count % _FLUSH_INTERVAL == 0:
            self._flush_moments()

    def check_divergence(self) -> None:
        """Wait for the device, and check the gradient norms of the steps since the last call.

        Raises:
            InputError: If a norm was not finite. The weights must then not be saved.
        """
        norms, self._unchecked_norms = self._unchecked_norms, []
        if norms and not torch.stack(norms).isfinite().all():
            raise InputError(
                "training diverged: the gradient norm is not finite; "
                f"try a learning_rate below {self.settings.learning_rate}"
            )

    def _flush_moments(self) -> None:
        """Those of rare words decay to subnormal numbers, on which a CPU is much slower."""
        for table in self.embedding_tables:
            for name in self.state.get(table, {}).keys() & {"exp_avg", "exp_avg_sq"}:
                moment = self.state[table][name]
                moment.masked_fill_(moment.abs() < _MIN_MOMENT, 0.0)

    @torch.no_grad()
    def _apply_embedding_decay(self) -> None:
        """Penalise only rows with a gradient: Adam's normalisation would drive the others to 0."""
        for table in self.embedding_tables:
            if table.grad is not None:
                if table.is_cpu:
                    has_gradient = table.grad.abs().sum(dim=1) > 0  # several times faster than any
                    table.grad[has_gradient] += self.settings.l2 * table[has_gradient]
                else:  # indexing with a mask would make the host wait for the device
                    table.grad += self.settings.l2 * table * table.grad.any(dim=1, keepdim=True)
