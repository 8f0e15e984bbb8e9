"""Graphs as `head –label→ dependent` lines, for reading on a terminal."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rich.cells import cell_len

from sdp.conversion.bilexical import to_graph
from sdp.corpora import needs_units
from sdp.formats.batch_writer import WriteBatch
from sdp.graphs import ROOT_LABEL, Dag, Graph
from sdp.graphs.streams import TaskBatches, iterate_rows
from structpred.files import STANDARD_STREAM, write_text

#: Confidences are aligned up to this column, so that one long URL does not displace them all.
_MAX_ALIGNED_WIDTH = 50
#: Characters that could move the cursor, start a line, or reorder the rest of one.
_LAYOUT_CHARACTER = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@contextmanager
def open_listing_writer() -> Iterator[WriteBatch]:
    """Yield a function that prints the listings of a batch to standard output."""
    with write_text(STANDARD_STREAM) as file:

        def write_batch(batch: TaskBatches) -> None:
            file.writelines(format_listing(row) + "\n" for row in iterate_rows(batch))
            file.flush()

        yield write_batch


def format_listing(graphs: Mapping[str, Graph | Dag]) -> str:
    """Return a sentence's id and text, and then the lines of each task's graph."""
    sentence = next(iter(graphs.values())).sentence
    text = sentence.text or " ".join(sentence.forms)
    lines = [f"[{sentence.id}] {text}" if sentence.id else text]
    for task, graph in graphs.items():
        graph_lines = [str(graph)] if needs_units([graph]) else _format_arcs(to_graph(graph))
        if len(graphs) > 1:
            graph_lines = [f"{task}:", *(f"  {line}" for line in graph_lines)]
        lines += (f"  {line}" for line in graph_lines)
    return "".join(_escape_layout_characters(line) + "\n" for line in lines)


def _format_arcs(graph: Graph) -> list[str]:
    """Return a line for each top and arc. A form that occurs twice gets its token number."""
    form_counts = Counter(graph.sentence.forms)
    names = [
        f"{form}[{token}]" if form_counts[form] > 1 else form
        for token, form in enumerate(graph.sentence.forms, 1)
    ]
    rows = []
    for head, dependent, label in (*graph.root_arcs, *graph.arcs):
        if head:
            arc = f"{names[head - 1]} –{label}→ {names[dependent - 1]}"
        else:
            arc = f"–{'top' if label == ROOT_LABEL else label}→ {names[dependent - 1]}"
        rows.append((_escape_layout_characters(arc), graph.confidences.get((head, dependent))))
    width = min(max((cell_len(arc) for arc, _ in rows), default=0), _MAX_ALIGNED_WIDTH)
    return [
        arc if confidence is None else f"{arc}{' ' * (width - cell_len(arc))}  {confidence:.2f}"
        for arc, confidence in rows
    ] or ["(no arcs)"]


def _escape_layout_characters(text: str) -> str:
    return _LAYOUT_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
