"""Pretrained vectors of words outside the training set.

They get no gradient, so they are added after training and need no optimizer state.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from sdp.encoders.embeddings import TokenEmbeddings
from sdp.parser.base import Parser


def add_word_vectors(parser: Parser, vectors: Mapping[str, np.ndarray]) -> Parser:
    """Return a copy of `parser` extended with the words in `vectors`, or `parser` if none is new.

    A new word has the count 0, and zeros in the columns that are learnt from scratch.
    """
    vocabulary = parser.vocabulary
    new_words = [word for word in vectors if word not in vocabulary.words]
    if not new_words:
        return parser
    rows = torch.from_numpy(np.stack([vectors[word] for word in new_words]))
    rows = torch.nn.functional.pad(rows, (0, parser.settings.word_size)).to(parser.device)
    weights = parser.network.state_dict()
    for name, module in parser.network.named_modules():
        if isinstance(module, TokenEmbeddings):
            weights[f"{name}.words.weight"] = torch.cat([weights[f"{name}.words.weight"], rows])
    vocabulary = replace(vocabulary, words=vocabulary.words | dict.fromkeys(new_words, 0))
    extended = type(parser)(vocabulary, parser.inventory, parser.settings)
    extended.network.to(parser.device).load_state_dict(weights)
    return extended
