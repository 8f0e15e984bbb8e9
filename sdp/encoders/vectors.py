"""Pretrained word vectors, streamed from a GloVe or word2vec text file."""

from collections.abc import Container

import numpy as np

from sdp.encoders.vocabulary import normalize_word
from structpred.files import InputError, StrPath, read_lines


def read_vectors(
    path: StrPath, corpus_words: Container[str], max_extra_count: int = 0
) -> dict[str, np.ndarray]:
    """Read vectors by `normalize_word`. A lower-case entry overrides its other spellings.

    Args:
        path: A text file with a word and its numbers on each line, after an optional header.
        corpus_words: The words to read wherever they are in the file.
        max_extra_count: How many other words to read, from the start of the file.

    Returns:
        The vectors in the order of the file.

    Raises:
        InputError: The file is malformed or truncated, or holds none of `corpus_words`.
    """
    vectors: dict[str, np.ndarray] = {}
    dimension = declared_row_count = row_count = extra_count = 0
    for line_number, raw_line in read_lines(path):
        line = raw_line.replace("\t", " ").strip(" ")
        if not line:
            continue
        if not dimension:
            fields = line.split(" ")
            is_header = len(fields) == 2 and all(field.isdecimal() for field in fields)
            dimension = int(fields[1]) if is_header else len(fields) - 1
            if dimension < 1:
                raise InputError.at(path, line_number, "expected a word and its numbers")
            if is_header:
                declared_row_count = int(fields[0])
                continue
        row_count += 1
        if (space_count := line.count(" ")) < dimension:
            raise InputError.at(
                path, line_number, f"expected {dimension} numbers, found {space_count}"
            )
        # GloVe has a few words with spaces in them.
        *parts, numbers = line.split(" ", space_count - dimension + 1)
        key = normalize_word(word := " ".join(parts))
        if key in vectors:
            if word != key:
                continue
        elif key not in corpus_words:
            if extra_count == max_extra_count:
                continue
            extra_count += 1
        vectors[key] = _parse_vector(numbers.split(" "), path, line_number)
    if row_count < declared_row_count:
        raise InputError(
            f"{path}: truncated: it has {row_count:,} vectors, but its header declares "
            f"{declared_row_count:,}; if it was shortened on purpose, delete the header line"
        )
    if len(vectors) == extra_count:
        raise InputError(f"{path}: holds a vector for none of the training words")
    return vectors


def _parse_vector(numbers: list[str], path: StrPath, line_number: int) -> np.ndarray:
    try:
        return np.asarray_chkfinite(numbers, dtype=np.float32)
    except ValueError as error:
        raise InputError.at(path, line_number, f"not a vector of finite numbers: {error}") from None
