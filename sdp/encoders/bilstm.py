"""A stacked BiLSTM over padded batches."""

import torch
from torch import Tensor, nn

from sdp.settings import Settings


class BiLSTM(nn.Module):
    """One LSTM per direction. The backward one reads each sentence reversed before its padding.

    Padding is therefore always last and cannot affect a state. Packed sequences would also achieve
    that, but would disable the fast CPU kernel.
    """

    def __init__(self, input_size: int, settings: Settings) -> None:
        super().__init__()
        hidden_size = settings.lstm_size
        self.size = 2 * hidden_size if settings.lstm_layers else input_size
        self.mix_directions = settings.mix_directions
        self.dropout = settings.dropout
        inner_size = self.size if self.mix_directions else hidden_size
        sizes = [inner_size if layer else input_size for layer in range(settings.lstm_layers)]
        self.forwards = nn.ModuleList(nn.LSTM(size, hidden_size) for size in sizes)
        self.backwards = nn.ModuleList(nn.LSTM(size, hidden_size) for size in sizes)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """Map [sentence, position, input_size] to [sentence, position, size]."""
        reversal_indices = _compute_reversal_indices(lengths, inputs.shape[1])
        forward_states = backward_states = states = inputs.transpose(0, 1).contiguous()
        for forward_lstm, backward_lstm in zip(self.forwards, self.backwards, strict=True):
            forward_states = _run_lstm(forward_lstm, self._apply_dropout(forward_states))
            reversed_states = _permute_states(
                self._apply_dropout(backward_states), reversal_indices
            )
            backward_states = _permute_states(
                _run_lstm(backward_lstm, reversed_states), reversal_indices
            )
            states = torch.cat([forward_states, backward_states], dim=-1)
            if self.mix_directions:
                forward_states = backward_states = states
        return self._apply_dropout(states).transpose(0, 1).contiguous()

    def _apply_dropout(self, states: Tensor) -> Tensor:
        """Apply variational dropout: one mask per sentence (Gal and Ghahramani, 2016)."""
        if not self.training or not self.dropout:
            return states
        return states * nn.functional.dropout(torch.ones_like(states[0]), self.dropout)


def _run_lstm(lstm: nn.Module, inputs: Tensor) -> Tensor:
    if not inputs.is_cuda:
        return lstm(inputs)[0]
    with torch.autocast("cuda", enabled=False):  # cuDNN may pick float16, which needs loss scaling
        return lstm(inputs.float())[0]


def _compute_reversal_indices(lengths: Tensor, width: int) -> Tensor:
    """Return flat indices into [position, sentence] that reverse each unpadded sentence."""
    positions = torch.arange(width, device=lengths.device)[:, None]
    reversed_positions = torch.where(positions < lengths, lengths - 1 - positions, positions)
    return (
        reversed_positions * len(lengths) + torch.arange(len(lengths), device=lengths.device)
    ).flatten()


def _permute_states(states: Tensor, order: Tensor) -> Tensor:
    return states.flatten(0, 1).index_select(0, order).view(states.shape)
