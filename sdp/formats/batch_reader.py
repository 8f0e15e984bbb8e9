"""Reading the sentences of a file in columnar batches, as the input of a parser."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice

import numpy as np

from sdp.formats import semeval
from sdp.formats.registry import FileLocation
from sdp.formats.semeval_kernels import encode_cells, scan_blind_sentences
from sdp.graphs import BLIND_LAYOUT, MAX_TOKENS, Graph, Sentence
from sdp.graphs.columnar import Column, ColumnName, SentenceBatch
from sdp.graphs.memory import intern_string
from structpred.files import InputError, read_blocks

#: The number of sentences that a parser holds at a time, to group them by length.
CHUNK_SIZE = 4_000
#: Bounds the read-ahead, in bytes, for a file that has few blank lines.
_MAX_BUFFER_SIZE = 1 << 25
_HEADER_LINE = f"{semeval.HEADER}\n".encode()
_COLUMN_NAMES: tuple[ColumnName, ...] = "forms", "lemmas", "tags"


def read_batches(location: FileLocation) -> Iterator[SentenceBatch]:
    """Yield the sentences at `location`, a file of bilexical graphs or text, in batches.

    Raises:
        InputError: If the file is malformed or has no sentence.
    """
    if location.suffix in (".sdp", ".tt"):
        return _read_semeval(location.path)
    return _batch_graphs(location.read_graphs())


def _batch_graphs(graphs: Iterator[Graph]) -> Iterator[SentenceBatch]:
    while sentences := [graph.sentence for graph in islice(graphs, CHUNK_SIZE)]:
        yield SentenceBatch.wrap_sentences(sentences)


def _read_semeval(path: str) -> Iterator[SentenceBatch]:
    """Scan blind text in canonical form. From any other chunk on, `semeval` reads the file."""
    runs = read_blocks(path)
    data, line_number, layout = b"", 1, None
    while data := _fill_buffer(data, runs):
        has_header = layout is None and data.startswith(_HEADER_LINE)
        body = data[len(_HEADER_LINE) * has_header :]
        if (scanned := _scan_chunk(body, path, line_number + has_header)) is None:
            break
        batch, size = scanned
        yield batch
        line_number += has_header + body.count(b"\n", 0, size)
        data, layout = body[size:], BLIND_LAYOUT
    remaining_runs = chain([(line_number, data.decode())], runs)
    batches = _batch_graphs(semeval.parse_runs(path, remaining_runs, layout))
    if layout is None:
        if (first_batch := next(batches, None)) is None:
            raise InputError.at(path, 1, "the file holds no sentence")
        yield first_batch
    yield from batches


def _fill_buffer(data: bytes, runs: Iterator[tuple[int, str]]) -> bytes:
    """Append runs to `data` until it has `CHUNK_SIZE` blank lines or the file ends."""
    buffer = bytearray(data)
    blank_line_count = data.count(b"\n\n")
    while blank_line_count < CHUNK_SIZE and len(buffer) < _MAX_BUFFER_SIZE:
        if (run := next(runs, None)) is None:
            break
        start = max(len(buffer) - 1, 0)
        buffer += run[1].encode()
        blank_line_count += buffer.count(b"\n\n", start)
    return bytes(buffer)


def _scan_chunk(text: bytes, path: str, line_number: int) -> tuple[SentenceBatch, int] | None:
    """Return the next chunk of `text` and its size in bytes, or None if it is not canonical."""
    if not text.endswith(b"\n"):
        return None
    data = np.frombuffer(text, np.uint8)
    lengths, id_bounds = np.empty(CHUNK_SIZE, np.int64), np.empty((CHUNK_SIZE, 2), np.int64)
    cell_bounds = np.empty((text.count(b"\n"), 4), np.int64)
    sentence_count, size = scan_blind_sentences(data, MAX_TOKENS, lengths, id_bounds, cell_bounds)
    if sentence_count < CHUNK_SIZE and size < len(text):
        return None
    lengths, id_bounds = lengths[:sentence_count], id_bounds[:sentence_count]
    cell_bounds = cell_bounds[: lengths.sum()]

    def build_column(starts: np.ndarray, stops: np.ndarray) -> Column:
        values, indices = encode_cells(data, starts.copy(), stops.copy())
        return Column(values.tobytes().decode().split("\n")[:-1], indices)

    columns = {
        name: build_column(cell_bounds[:, index] + 1, cell_bounds[:, index + 1])
        for index, name in enumerate(_COLUMN_NAMES)
    }
    id_lines = build_column(*id_bounds.T).decode_cells()
    line_counts = (id_bounds[:, 1] > id_bounds[:, 0]) + lengths + 1
    first_lines = line_number + line_counts.cumsum() - lengths - 1

    @cache
    def get_cells() -> list[Sequence[str]]:
        interned = (
            Column(list(map(intern_string, each.values)), each.indices) for each in columns.values()
        )
        return [tuple(column.decode_cells()) for column in interned]

    stops = lengths.cumsum().tolist()

    @cache
    def get_sentence(index: int) -> Sentence:
        cells = slice(stops[index - 1] if index else 0, stops[index])
        forms, lemmas, tags = get_cells()
        origin = f"{path}:{first_lines[index]}"
        return Sentence(
            forms[cells], tags[cells], lemmas[cells], id_lines[index][1:], origin=origin
        )

    comments = [(line,) if line else () for line in id_lines]
    return SentenceBatch(lengths, get_sentence, columns.__getitem__, comments), size
