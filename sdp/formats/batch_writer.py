"""Writing a parser's output by batch. `.sdp` is rendered from arrays in a background thread."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO

import numpy as np

from sdp.formats import semeval
from sdp.formats.registry import FileLocation
from sdp.formats.semeval_kernels import join_cells
from sdp.graphs import BLANK, SdpLayout, get_token_ids
from sdp.graphs.columnar import GraphBatch, concatenate_ranges
from sdp.graphs.streams import TaskBatches, iterate_rows
from structpred.files import write_text

WriteBatch = Callable[[TaskBatches], None]

_CONSTANT_CELLS = BLANK, "-", "+", ""
_BLANK, _MINUS, _PLUS, _EMPTY = range(len(_CONSTANT_CELLS))
_LAYOUT = SdpLayout()
_EMPTY_VALUE = re.compile(r"\n *\n")


@contextmanager
def open_batch_writer(location: FileLocation, first_batch: TaskBatches) -> Iterator[WriteBatch]:
    """Open `location` for batches of the same tasks as `first_batch`, which is not yet written.

    The text is the same as from `FileLocation.open_writer`.
    """
    with ExitStack() as stack:
        if not can_render_arrays(location, first_batch):
            write_row = stack.enter_context(location.open_writer())

            def write_rows(batch: TaskBatches) -> None:
                for row in iterate_rows(batch):
                    write_row(row)

            yield write_rows
            return
        writer = _BatchWriter(stack.enter_context(write_text(location.path)))
        executor = stack.enter_context(ThreadPoolExecutor(1))
        pending: list[Future[None]] = []

        def submit_batch(batch: TaskBatches) -> None:
            if pending:  # at most one batch is queued, so that memory stays constant
                pending.pop().result()
            pending.append(executor.submit(writer.write_batch, batch))

        yield submit_batch
        if pending:
            pending.pop().result()


def can_render_arrays(location: FileLocation, batch: TaskBatches) -> bool:
    """Return whether `location` is `.sdp`, and each label of the task is exactly one cell."""
    graphs, *other_tasks = batch.values()
    return (
        location.suffix == ".sdp"
        and not other_tasks
        and isinstance(graphs, GraphBatch)
        and BLANK not in graphs.labels.values
        and _encode_values(graphs.labels.values) is not None
    )


class _BatchWriter(semeval.SemEvalWriter):
    def __init__(self, file: IO[str]) -> None:
        super().__init__(file)
        self.write_header(_LAYOUT)

    def write_batch(self, batch: TaskBatches) -> None:
        (graphs,) = batch.values()
        if isinstance(graphs, GraphBatch) and (text := _render_batch(graphs, self.sentence_count)):
            self.file.write(text)
            self.sentence_count += len(graphs.sentences)
        else:  # this names the sentence with a value that the format cannot hold
            for row in iterate_rows(batch):
                self(row)


def _encode_values(values: Sequence[str]) -> bytes | None:
    """Return `values` with a line feed after each, or None if one is not a valid cell."""
    text = "\n".join(["", *values, ""])
    has_separator = "\t" in text or "\r" in text or text.count("\n") != len(values) + 1
    return None if has_separator or _EMPTY_VALUE.search(text) else text[1:].encode()


def _render_batch(graphs: GraphBatch, previous_count: int) -> str | None:
    """Return the text of `graphs`, or None if a value is not a valid cell.

    A sentence without an id is numbered after the `previous_count` sentences before the batch.
    """
    sentences, lengths = graphs.sentences, graphs.sentences.lengths
    comments = [
        lines or (f"#{number}",)
        for number, lines in enumerate(sentences.get_comments(), previous_count + 1)
    ]
    values = [*chain.from_iterable(comments)]

    def add_values(new_values: Sequence[str], indices: np.ndarray) -> np.ndarray:
        """Append `new_values` to `values`, and return `indices` shifted to match."""
        values.extend(new_values)
        return indices + (len(_CONSTANT_CELLS) + len(values) - len(new_values))

    comment_cells = len(_CONSTANT_CELLS) + np.arange(len(values))
    comment_counts = np.fromiter(map(len, comments), np.int64)
    is_top, is_arc = graphs.heads == 0, graphs.heads > 0
    token_offsets = sentences.token_starts[graphs.sentence_indices] - 1
    heads, dependents = (graphs.heads + token_offsets)[is_arc], graphs.dependents + token_offsets
    top_flags, predicate_flags = np.full((2, lengths.sum()), _MINUS)
    top_flags[dependents[is_top]] = predicate_flags[heads] = _PLUS
    predicate_ranks = np.concatenate([[0], (predicate_flags == _PLUS).cumsum()])
    first_ranks = predicate_ranks[sentences.token_starts]

    # A sentence's rows are its comments, its tokens and one blank line.
    row_counts = comment_counts + lengths + 1
    first_rows = row_counts.cumsum() - row_counts
    token_rows = concatenate_ranges(first_rows + comment_counts, lengths)
    row_widths = np.ones(row_counts.sum(), np.int64)
    row_widths[token_rows] = (_LAYOUT.columns + np.diff(first_ranks)).repeat(lengths)
    row_starts = row_widths.cumsum() - row_widths
    cells = np.full(row_widths.sum(), _BLANK, np.int32)
    cells[row_starts[concatenate_ranges(first_rows, comment_counts)]] = comment_cells
    cells[row_starts[first_rows + row_counts - 1]] = _EMPTY
    token_starts = row_starts[token_rows]
    fixed_columns = [
        add_values(get_token_ids(int(lengths.max())), concatenate_ranges(0 * lengths, lengths)),
        add_values(*sentences.get_column("forms")),
        add_values(*sentences.get_column("lemmas")),
        add_values(*sentences.get_column("tags")),
        top_flags,
        predicate_flags,
        _BLANK if graphs.frames is None else add_values(*graphs.frames),
    ]
    for column, column_cells in enumerate(fixed_columns):
        cells[token_starts + column] = column_cells
    ranks = predicate_ranks[heads] - first_ranks[graphs.sentence_indices[is_arc]]
    label_cells = add_values(*graphs.labels)[is_arc]
    cells[token_starts[dependents[is_arc]] + _LAYOUT.columns + ranks] = label_cells

    if (encoded := _encode_values(values)) is None:
        return None
    data = np.frombuffer("\n".join([*_CONSTANT_CELLS, ""]).encode() + encoded, np.uint8)
    bounds = np.concatenate([[0], np.flatnonzero(data == ord("\n")) + 1])
    return str(join_cells(data, bounds, cells, row_widths).data, "utf-8")
