"""Printing results as tables."""

import math
import sys
from collections.abc import Sequence

from structpred.files import escape_control_characters


def format_percentage(fraction: float) -> str:
    return "n/a" if math.isnan(fraction) else f"{100 * fraction:.2f}"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print `rows` with the first column left-aligned and the others right-aligned."""
    from rich.console import Console  # imported here to keep the other commands' start-up fast
    from rich.table import Column, Table
    from rich.text import Text

    value_columns = (Column(justify="right") for _ in rows[0][1:])
    table = Table(Column(), *value_columns, box=None, show_header=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    Console(width=sys.maxsize).print(table)  # a narrow terminal must not truncate cells
