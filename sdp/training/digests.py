"""SHA-256 digests that identify a run's data and settings, so that only the same run is resumed.

Checkpoints depend on every byte that is hashed here. To hash anything else, add a version.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sdp.graphs import Annotated, Dag, Graph

#: The settings that may differ between a run and its resumption.
RESUME_INDEPENDENT_SETTINGS = {"max_minutes", "vectors"}

Corpora = Sequence[Sequence[Annotated]]
Vectors = Mapping[str, np.ndarray]


def compute_data_digest(corpora: Corpora, vectors: Vectors, initial_digest: bytes = b"") -> str:
    """Hash the examples, word vectors and initial model. The version prefixes the result."""
    digest = hashlib.sha256(initial_digest)
    for word in sorted(vectors):
        digest.update(json.dumps(word).encode() + vectors[word].astype("<f4").tobytes())
    for corpus_index, corpus in enumerate(corpora):
        for example in corpus:
            sentence = example.sentence
            graphs = [[task, *_list_fields(graph)] for task, graph in example.graphs.items()]
            record = corpus_index, sentence.forms, sentence.tags, sentence.lemmas, graphs
            digest.update(json.dumps(record, default=int).encode())  # `default`: NumPy integers
    return f"2:{digest.hexdigest()}"


def has_data_digest(
    stored_digest: str, corpora: Corpora, vectors: Vectors, initial_digest: bytes = b""
) -> bool:
    """Whether the data has `stored_digest`, in the version that computed that digest."""
    if ":" not in stored_digest:
        return not initial_digest and _compute_version_1_digest(corpora, vectors) == stored_digest
    return compute_data_digest(corpora, vectors, initial_digest) == stored_digest


def compute_run_digest(data_digest: str, stored_settings: Mapping[str, Any]) -> str:
    """Hash the content of a `config.json`, to tie a checkpoint to it.

    `stored_settings` is the file's JSON, so settings that were added since do not enter the hash.
    """
    names = stored_settings.keys() - RESUME_INDEPENDENT_SETTINGS
    record = data_digest, {name: stored_settings[name] for name in names}
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def _list_fields(graph: Graph | Dag) -> list[Any]:
    if isinstance(graph, Dag):
        return [graph.scheme, [edge[:4] for edge in graph.edges], sorted(graph.labels.items())]
    arcs = [arc[:3] for arc in graph.arcs]
    return [graph.layer, arcs, graph.tops, graph.frames, *graph.top_labels]


def _compute_version_1_digest(corpora: Corpora, vectors: Vectors) -> str:
    """Version 1 hashed `repr(example)`. This reproduces that text, so the classes can change."""
    digest = hashlib.sha256(b"".join(vector.tobytes() for vector in vectors.values()))
    for corpus in corpora:
        for example in corpus:
            graphs = ", ".join(_format_version_1_graphs(example))
            sentence = _format_version_1_sentence(example)
            digest.update(f"Annotated({sentence}, graphs={{{graphs}}})".encode())
    return digest.hexdigest()


def _format_version_1_graphs(example: Annotated) -> Iterator[str]:
    for task, graph in example.graphs.items():
        sentence = _format_version_1_sentence(graph)
        if isinstance(graph, Dag):
            edges = _format_tuple(
                "Edge(parent={!r}, child={!r}, label={!r}, remote={!r})", graph.edges
            )
            fields = f"edges={edges}, scheme={graph.scheme!r}, labels={graph.labels!r}"
            yield f"{task!r}: Dag({sentence}, {fields})"
        else:
            arcs = _format_tuple("Arc(head={!r}, dependent={!r}, label={!r})", graph.arcs)
            yield (
                f"{task!r}: Graph({sentence}, arcs={arcs}, tops={graph.tops!r}, "
                f"frames={graph.frames!r}, bare_predicates={graph.bare_predicates!r}, "
                f"layer={graph.layer!r})"
            )


def _format_version_1_sentence(annotation: Annotated | Graph | Dag) -> str:
    sentence = annotation.sentence
    columns = f"forms={sentence.forms!r}, tags={sentence.tags!r}, lemmas={sentence.lemmas!r}"
    return f"sentence=Sentence({columns}, id={sentence.id!r})"


def _format_tuple(template: str, rows: Sequence[Sequence[Any]]) -> str:
    items = ", ".join(template.format(*row) for row in rows)
    return f"({items},)" if len(rows) == 1 else f"({items})"
