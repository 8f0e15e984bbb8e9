"""The input layer: concatenated word, tag, lemma, character and transformer embeddings."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from sdp.encoders.characters import CharacterCnn
from sdp.encoders.transformer import TransformerEmbedding
from sdp.encoders.vocabulary import (
    RESERVED_COUNT,
    ROOT_INDEX,
    UNKNOWN_INDEX,
    TokenBatch,
    Vocabulary,
)
from sdp.graphs import BLANK
from sdp.settings import Settings


class DropoutEmbedding(nn.Embedding):
    """In training, an entry of count n becomes unknown with probability α / (1 + n) (§4.4)."""

    drop_rates: Tensor

    def __init__(self, counts: Mapping[str, int], size: int, alpha: float) -> None:
        super().__init__(RESERVED_COUNT + len(counts), size)
        frequencies = torch.tensor([torch.inf] * RESERVED_COUNT + list(counts.values()))
        self.register_buffer("drop_rates", alpha / (1 + frequencies), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            is_dropped = torch.rand(input.shape, device=input.device) < self.drop_rates[input]
            input = input.masked_fill(is_dropped, UNKNOWN_INDEX)
        return super().forward(input)


class TokenEmbeddings(nn.Module):
    def __init__(self, vocabulary: Vocabulary, settings: Settings) -> None:
        super().__init__()
        self.vocabulary, self.input_dropout = vocabulary, settings.input_dropout
        self.tag_dropout = settings.tag_dropout
        alpha, pretrained = settings.word_dropout, vocabulary.pretrained
        # One table holds both word vectors; the first `vector_size` columns can be pretrained.
        self.words = DropoutEmbedding(
            vocabulary.words, settings.vector_size + settings.word_size, alpha
        )
        self.tags = (
            DropoutEmbedding(vocabulary.tags, settings.tag_size, 0) if vocabulary.tags else None
        )
        self.lemmas = (
            DropoutEmbedding(vocabulary.lemmas, settings.lemma_size, alpha)
            if vocabulary.lemmas
            else None
        )
        self.characters = CharacterCnn(settings.character_size) if settings.character_size else None
        self.transformer = TransformerEmbedding(pretrained, settings) if pretrained else None
        tables = (table for table in (self.words, self.tags, self.lemmas) if table is not None)
        self.size = sum(table.embedding_dim for table in tables) + settings.character_size
        self.size += self.transformer.size if self.transformer else 0

    @torch.no_grad()
    def load_pretrained(self, vectors: Mapping[str, np.ndarray]) -> None:
        """Load the pretrained word `vectors` and the transformer's checkpoint."""
        for word, vector in vectors.items():
            row = self.words.weight[self.vocabulary.word_indices[word]]
            row[: len(vector)] = torch.from_numpy(vector)
        if self.transformer:
            self.transformer.load_pretrained()

    def forward(self, tokens: TokenBatch) -> Tensor:
        parts = [self.words(tokens.words)]
        if self.tags:
            parts.append(self.tags(self._drop_tags(tokens.tags)))
        if self.lemmas:
            parts.append(self.lemmas(tokens.lemmas))
        if self.characters:
            parts.append(nn.functional.embedding(tokens.forms, self.characters(tokens.spellings)))
        if self.training and self.input_dropout:
            parts = [self._drop_vectors(part) for part in parts]
        if self.transformer:
            parts.append(self.transformer(tokens.windows, tokens.words.shape))
        return torch.cat(parts, dim=-1)

    def _drop_tags(self, tags: Tensor) -> Tensor:
        """In training, blank all tags of some sentences, so that raw text can be parsed."""
        if not self.training or not self.tag_dropout:
            return tags
        is_dropped = torch.rand(len(tags), 1, device=tags.device) < self.tag_dropout
        blank_index = self.vocabulary.tag_indices.get(BLANK, UNKNOWN_INDEX)
        return tags.masked_fill(is_dropped & (tags != ROOT_INDEX), blank_index)

    def _drop_vectors(self, vectors: Tensor) -> Tensor:
        return vectors * nn.functional.dropout(
            torch.ones_like(vectors[..., :1]), self.input_dropout
        )
