"""Formats for other tools, which are written and never read: triples and GraphML."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import IO, Any

from sdp.graphs import Graph

#: The characters that XML 1.0 cannot represent, even as references.
INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@contextmanager
def open_triple_writer(file: IO[str]) -> Iterator[Callable[[Mapping[str, Graph]], None]]:
    """Write each predicate-argument triple as a line of JSON."""
    sentence_numbers = count(1)

    def write_triples(graphs: Mapping[str, Graph]) -> None:
        sentence_number = next(sentence_numbers)
        for task, graph in graphs.items():
            source = _describe_source(graph, task, sentence_number)
            for triple in graph.extract_triples():
                record = source | triple._asdict()
                if triple.confidence is not None:
                    record["confidence"] = round(triple.confidence, 4)
                file.write(json.dumps(record, ensure_ascii=False, default=list) + "\n")

    yield write_triples


@contextmanager
def open_graphml_writer(file: IO[str]) -> Iterator[Callable[[Mapping[str, Graph]], None]]:
    """Collect graphs, and write their disjoint union: most tools read only a file's first graph."""
    import networkx  # slow to load

    union = networkx.MultiDiGraph()
    sentence_numbers, edge_numbers = count(1), count(1)

    def add_graphs(graphs: Mapping[str, Graph]) -> None:
        sentence_number = next(sentence_numbers)
        for task, graph in graphs.items():
            source = _describe_source(graph, task, sentence_number)
            converted, offset = graph.to_networkx(), len(union)
            for token, attributes in converted.nodes(data=True):
                # Gephi and Cytoscape display `label`.
                attributes = {"label": attributes["form"], **source, "token": token, **attributes}
                union.add_node(offset + token, **_replace_invalid_characters(attributes))
            for head, dependent, attributes in converted.edges(data=True):
                key = f"e{next(edge_numbers)}"  # it becomes the edge's id, which must be unique
                attributes = _replace_invalid_characters(attributes)
                union.add_edge(offset + head, offset + dependent, key, **attributes)

    yield add_graphs
    file.write('<?xml version="1.0" encoding="utf-8"?>\n')
    for line in networkx.generate_graphml(union):
        file.write(line + "\n")


def _describe_source(graph: Graph, task: str, sentence_number: int) -> dict[str, Any]:
    """Return the sentence's id, or else its number, and the task's name if it is known."""
    source = {"sentence": graph.sentence.id or str(sentence_number)}
    return source | {"task": name} if (name := task or graph.framework) else source


def _replace_invalid_characters(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: INVALID_XML_CHARACTER.sub("\ufffd", value) if isinstance(value, str) else value
        for name, value in attributes.items()
    }
