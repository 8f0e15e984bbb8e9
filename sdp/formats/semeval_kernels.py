"""Compiled loops over the UTF-8 bytes of `.sdp` and `.tt` text. They release the GIL."""

import numpy as np

from structpred.jit.decorators import jit_inline, jit_kernel, jit_kernel_without_allocation

_TAB, _LINE_FEED, _SPACE, _HASH, _ZERO, _TILDE = b"\t\n #0~"
_BOM = tuple("\ufeff".encode())
_FNV_PRIME = 0x01000193


@jit_kernel_without_allocation
def scan_blind_sentences(
    data: np.ndarray,
    max_length: int,
    lengths: np.ndarray,
    id_bounds: np.ndarray,
    cell_bounds: np.ndarray,
) -> tuple[int, int]:
    """Scan sentences in canonical form: an optional `#id`, rows of four cells, one blank line.

    It stops at the first sentence in another form, or when `lengths` is full.

    Args:
        data: The text, which must end in a line feed.
        max_length: The maximum token count of a sentence.
        lengths: Output, [sentence]: token counts.
        id_bounds: Output, [sentence, 2]: the start and stop of each `#id`, equal if it is absent.
        cell_bounds: Output, [token, 4]: the offset of the separator after each cell.

    Returns:
        The number of sentences and of bytes that were scanned.
    """
    offset = token = 0
    for sentence in range(len(lengths)):
        start, length = offset, 0
        if offset < len(data) and data[offset] == _HASH:
            while _SPACE < data[offset] <= _TILDE:
                offset += 1
            if data[offset] != _LINE_FEED or offset == start + 1:
                return sentence, start
        id_bounds[sentence, 0], id_bounds[sentence, 1] = start, offset
        offset += offset > start
        while offset < len(data) and data[offset] != _LINE_FEED:
            length += 1
            if length > max_length or not _scan_row(data, offset, length, cell_bounds, token):
                return sentence, start
            offset = cell_bounds[token, 3] + 1
            token += 1
        if offset == len(data) or length == 0:
            return sentence, start
        lengths[sentence] = length
        offset += 1
    return len(lengths), offset


@jit_inline
def _scan_row(
    data: np.ndarray, offset: int, token_number: int, cell_bounds: np.ndarray, row: int
) -> bool:
    """Fill `cell_bounds[row]`. Return whether the row is `token_number` and 3 unpadded cells."""
    number = 0
    while _ZERO + (number == 0) <= data[offset] <= _ZERO + 9 and number < token_number:
        number = 10 * number + data[offset] - _ZERO
        offset += 1
    if number != token_number:
        return False
    cell_bounds[row, 0] = offset
    for column in range(1, 4):
        if data[offset] != _TAB:
            return False
        start = offset = offset + 1
        while data[offset] != _TAB and data[offset] != _LINE_FEED:
            if data[offset] == _BOM[0] and (data[offset + 1], data[offset + 2]) == _BOM[1:]:
                return False
            offset += 1
        if offset == start or data[start] == _SPACE or data[offset - 1] == _SPACE:
            return False
        cell_bounds[row, column] = offset
    return data[offset] == _LINE_FEED


@jit_kernel
def encode_cells(
    data: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Dictionary-encode the cells `data[start:stop]` with an open-addressing hash table.

    Returns:
        The distinct values, each followed by a line feed, and each cell's index among them.
    """
    first_cells = np.full(2 * len(starts) + 1, -1, np.int32)
    indices = np.empty(len(starts), np.int64)
    values = np.empty(len(data) + len(starts), np.uint8)
    value_count = size = 0
    for cell in range(len(starts)):
        start, stop, digest = starts[cell], stops[cell], np.int64(1)
        for offset in range(start, stop):
            digest = ((digest ^ np.int64(data[offset])) * _FNV_PRIME) & 0xFFFFFFFF
        slot = digest % len(first_cells)
        other = first_cells[slot]
        while other >= 0 and not _has_equal_bytes(data, start, stop, starts[other], stops[other]):
            slot = (slot + 1) % len(first_cells)
            other = first_cells[slot]
        if other >= 0:
            indices[cell] = indices[other]
        else:
            first_cells[slot], indices[cell] = cell, value_count
            size = _append_cell(values, size, data, start, stop, _LINE_FEED)
            value_count += 1
    return values[:size], indices


@jit_kernel
def join_cells(
    values: np.ndarray, bounds: np.ndarray, cells: np.ndarray, row_widths: np.ndarray
) -> np.ndarray:
    """Join cells with tabs and rows with line feeds.

    Args:
        values: The distinct values, each followed by one separator byte.
        bounds: Each value's offset, followed by `len(values)`.
        cells: The index of each cell's value, row by row.
        row_widths: The cell count of each row.
    """
    size = 0
    for value in cells:
        size += bounds[value + 1] - bounds[value]
    output = np.empty(size, np.uint8)
    size = cell = 0
    for width in row_widths:
        for _ in range(width):
            start, stop = bounds[cells[cell]], bounds[cells[cell] + 1] - 1
            size = _append_cell(output, size, values, start, stop, _TAB)
            cell += 1
        output[size - 1] = _LINE_FEED
    return output


@jit_inline
def _has_equal_bytes(
    data: np.ndarray, start: int, stop: int, other_start: int, other_stop: int
) -> bool:
    is_equal = stop - start == other_stop - other_start
    for offset in range(stop - start if is_equal else 0):
        is_equal &= data[start + offset] == data[other_start + offset]
    return is_equal


@jit_inline
def _append_cell(
    output: np.ndarray, size: int, data: np.ndarray, start: int, stop: int, separator: int
) -> int:
    """Copy `data[start:stop]` and `separator` to `output[size:]`, and return the new size."""
    for offset in range(stop - start):
        output[size + offset] = data[start + offset]
    output[size + stop - start] = separator
    return size + stop - start + 1
