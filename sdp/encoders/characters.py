"""A character-level word encoder: a max-pooled convolution over UTF-8 bytes."""

import torch
from torch import Tensor, nn

from sdp.encoders.linear import PaddedLinear

#: Of a longer word, only this many leading and trailing bytes are kept.
_PREFIX_LENGTH, _SUFFIX_LENGTH = 6, 8
SPELLING_WIDTH = _PREFIX_LENGTH + _SUFFIX_LENGTH + 2
_KERNEL_WIDTH, _BYTE_EMBEDDING_SIZE = 4, 24
_BOUNDARY_BYTE, _PADDING_BYTE = b"\xfe", b"\xff"  # neither occurs in UTF-8


def encode_spelling(form: str) -> bytes:
    """Return the bytes of `form` between boundary markers, padded to `SPELLING_WIDTH`."""
    encoded = form.encode(errors="replace")
    if len(encoded) > _PREFIX_LENGTH + _SUFFIX_LENGTH:
        encoded = encoded[:_PREFIX_LENGTH] + encoded[-_SUFFIX_LENGTH:]
    return (_BOUNDARY_BYTE + encoded + _BOUNDARY_BYTE).ljust(SPELLING_WIDTH, _PADDING_BYTE)


class CharacterCnn(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.bytes = nn.Embedding(256, _BYTE_EMBEDDING_SIZE)
        self.filters = PaddedLinear(_KERNEL_WIDTH * _BYTE_EMBEDDING_SIZE, size)

    def forward(self, spellings: Tensor) -> Tensor:
        """Map [form, byte] to [form, size]."""
        table, device = self.bytes.weight, spellings.device.type
        if torch.is_autocast_enabled(device) and not self.training:
            table = table.to(torch.get_autocast_dtype(device))  # far smaller than the windows
        windows = nn.functional.embedding(spellings.T.unfold(0, _KERNEL_WIDTH, 1), table).flatten(2)
        features = self.filters(windows)  # [window, form, size], which pools fastest
        # `max` is faster in training, and `amax` in inference.
        return (features.max(dim=0).values if self.training else features.amax(dim=0)).float()
