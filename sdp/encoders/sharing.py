"""Parameter sharing between tasks (§4.2): none (BASIC), full (SHARED) or partial (FREDA)."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from sdp.encoders.bilstm import BiLSTM
from sdp.encoders.embeddings import TokenEmbeddings
from sdp.encoders.vocabulary import TokenBatch, Vocabulary
from sdp.settings import Settings


class MultitaskEncoder(nn.Module):
    def __init__(self, vocabulary: Vocabulary, task_count: int, settings: Settings) -> None:
        super().__init__()
        has_shared = settings.variant != "basic"
        has_private = not settings.variant.startswith("shared")
        embeddings = [
            TokenEmbeddings(vocabulary, settings) for _ in range(1 if has_shared else task_count)
        ]
        input_size = embeddings[0].size
        self.embeddings = nn.ModuleList(embeddings)
        self.shared = BiLSTM(input_size, settings) if has_shared else None
        self.private = nn.ModuleList(
            BiLSTM(input_size, settings) for _ in range(task_count if has_private else 0)
        )
        encoder_count = has_shared + has_private
        #: The number of states of a token, which are scored separately.
        self.member_count = encoder_count if settings.encoder_ensemble else 1
        lstm_size = cast(BiLSTM, self.shared or self.private[0]).size
        self.size = lstm_size * encoder_count // self.member_count

    def forward(self, tokens: TokenBatch, tasks: Sequence[int]) -> list[Tensor]:
        """Return the states [member × sentence, position, size] for each of `tasks`."""
        lengths = tokens.lengths
        if self.shared is None:
            return [self.private[task](self.embeddings[task](tokens), lengths) for task in tasks]
        inputs = self.embeddings[0](tokens)
        shared = self.shared(inputs, lengths)
        if not self.private:
            return [shared] * len(tasks)
        dimension = 0 if self.member_count > 1 else -1
        return [
            torch.cat([self.private[task](inputs, lengths), shared], dimension) for task in tasks
        ]
