"""Token features other than the word: spelling, punctuation and optional syntax."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from sdp.encoders.vocabulary import RESERVED_COUNT, ROOT_INDEX, UNKNOWN_INDEX, normalize_form
from sdp.graphs import Sentence
from sdp.graphs.dag import is_punctuation
from sdp.transition_parser.state import TOKEN_DTYPE
from sdp.transition_parser.syntax import SyntaxFeatures

_LONG_RUN = re.compile(r"(.)\1{4,}")


def compute_word_shape(form: str) -> str:
    """Map letters to X or x and digits to d, and truncate runs to four characters."""
    kinds = (
        "d" if each.isdigit() else "X" if each.isupper() else "x" if each.isalpha() else each
        for each in form
    )
    return _LONG_RUN.sub(r"\1\1\1\1", "".join(kinds))


@lru_cache(maxsize=1 << 16)
def _extract_spelling_features(form: str) -> tuple[str, str, str, str]:
    """Return the shape (#), prefix (^), suffix ($), and the form if it is punctuation, else ""."""
    normalized = normalize_form(form)
    punctuation = normalized if is_punctuation(normalized) else ""
    return compute_word_shape(normalized), normalized[:1], normalized[-3:], punctuation


class TokenFeatures(NamedTuple):
    """A batch, with the root token at position 0."""

    spellings: np.ndarray  # [sentence, position, 3]: shape, prefix, suffix
    syntax: np.ndarray  # [sentence, position, 3]: tag, relation, entity type
    tokens: np.ndarray  # [sentence, position]: TOKEN_DTYPE records


@dataclass(frozen=True)
class Lexicon:
    """The training frequency of each value of each token feature."""

    #: Shapes, prefixes, suffixes and punctuation marks.
    spellings: list[dict[str, int]]
    #: Tags, relations and entity types, or empty without syntax.
    syntax: list[dict[str, int]]

    @classmethod
    def build_from_sentences(cls, sentences: Sequence[Sentence], with_syntax: bool) -> "Lexicon":
        spelling_rows = (
            _extract_spelling_features(form) for sentence in sentences for form in sentence.forms
        )
        syntax_columns = (
            SyntaxFeatures.extract_from_sentence(sentence)[:3]
            for sentence in sentences
            if with_syntax
        )
        return cls(
            [dict(Counter(column)) for column in zip(*spelling_rows, strict=True)],
            [dict(Counter(chain(*columns))) for columns in zip(*syntax_columns, strict=True)],
        )

    @cached_property
    def _index_tables(self) -> list[dict[str, int]]:
        tables = self.spellings + self.syntax
        indices = [{value: n for n, value in enumerate(table, RESERVED_COUNT)} for table in tables]
        indices[3][""] = 0
        return indices

    def encode_sentences(self, sentences: Sequence[Sentence]) -> TokenFeatures:
        lengths = np.array([len(sentence) for sentence in sentences])
        positions = np.arange(1 + lengths.max())
        is_token = (positions > 0) & (positions <= lengths[:, None])
        spellings, syntax = np.full((2, *is_token.shape, 3), ROOT_INDEX)
        tokens = np.zeros(is_token.shape, TOKEN_DTYPE)

        spelling_rows = [
            _extract_spelling_features(form) for sentence in sentences for form in sentence.forms
        ]
        *affixes, punctuation = zip(*spelling_rows, strict=True)
        spellings[is_token] = self._encode_columns(affixes, self._index_tables[:3])
        # Unseen punctuation must stay nonzero, so it maps to ROOT_INDEX, which no form uses.
        tokens["punctuation"][is_token] = [
            self._index_tables[3].get(form, ROOT_INDEX) for form in punctuation
        ]
        if self.syntax:
            columns = [
                list(chain(*each))
                for each in zip(*map(SyntaxFeatures.extract_from_sentence, sentences), strict=True)
            ]
            syntax[is_token] = self._encode_columns(columns[:3], self._index_tables[4:])
            for name, column in zip(("entity_position", "head", "depth"), columns[3:], strict=True):
                tokens[name][is_token] = column
        return TokenFeatures(spellings, syntax, tokens)

    @staticmethod
    def _encode_columns(
        columns: Sequence[Sequence[str]], tables: list[dict[str, int]]
    ) -> np.ndarray:
        pairs = zip(columns, tables, strict=True)
        return np.transpose(
            [[table.get(each, UNKNOWN_INDEX) for each in column] for column, table in pairs]
        )
