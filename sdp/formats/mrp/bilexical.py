"""Bilexical graphs in MRP (flavor 0). A node is a token.

MRP omits tokens without arcs. `build_body` lists them under `singletons`; for other files, the
text between the nodes is tokenised.
"""

from typing import Any

from sdp.formats.mrp.records import (
    MrpNode,
    MrpRecord,
    Span,
    build_sentence,
    extract_tokens,
    format_anchors,
)
from sdp.graphs import BLANK, BLIND_LAYOUT, Arc, Graph, SdpLayout
from sdp.graphs.representations import infer_representation
from structpred.files import InputError

_CONFIDENCE_DIGITS = 4
#: The bilexical frameworks that mtool, the official scorer, accepts.
_FRAMEWORKS = ("ccd", "dm", "pas", "psd", "ud")
_PROPERTIES = "pos", "frame"
_NO_NODE = MrpNode(id=-1)


def build_graph(record: MrpRecord, origin: str) -> Graph:
    all_nodes = *(record.nodes or ()), *(record.singletons or ())
    anchored = [(_compute_span(node, origin), node) for node in all_nodes]
    tokens = extract_tokens(record.input, anchored, origin)
    nodes = [node or _NO_NODE for _, node in tokens]
    properties = [dict(node.list_properties()) for node in nodes]
    tags, frames = ([str(each.get(name) or BLANK) for each in properties] for name in _PROPERTIES)
    sentence = build_sentence(
        record,
        [span for span, _ in tokens],
        origin,
        tags=tags,
        lemmas=[node.label or BLANK for node in nodes],
    )
    token_by_id = {node.id: token for token, (_, node) in enumerate(tokens, 1) if node}
    edges = [
        (token_by_id[edge.source], token_by_id[edge.target], edge) for edge in record.edges or ()
    ]
    tops = [token_by_id[top] for top in record.tops or ()]
    confidences = {(head, dependent): edge.confidence for head, dependent, edge in edges}
    confidences |= {(0, top): nodes[top - 1].top_confidence for top in tops}
    return Graph(
        sentence,
        [Arc(head, dependent, edge.label or "") for head, dependent, edge in edges],
        tops,
        frames,
        layout=BLIND_LAYOUT if record.nodes is None and not record.framework else SdpLayout(),
        confidences={pair: value for pair, value in confidences.items() if value is not None},
        layer=record.layer,
        top_labels=[(top, label) for top in tops for label in nodes[top - 1].top_labels or ()],
        framework=record.task or record.framework,
    )


def _compute_span(node: MrpNode, origin: str) -> Span:
    """Return the smallest span that contains the anchors of `node`."""
    if not (spans := node.spans):
        raise InputError(f"{origin}: node {node.id} has no anchor")
    return spans[0] if len(spans) == 1 else (min(spans)[0], max(end for _, end in spans))


def choose_framework(graph: Graph, name: str, inferred: dict[str, str]) -> str:
    """Return the framework `name`, or else infer one from the task's first graph with arcs.

    `inferred` caches the result by task name.
    """
    if name.lower() in _FRAMEWORKS:
        return name.lower()
    if graph.layer:
        return "ud"
    if graph.arcs and name not in inferred:
        inferred[name] = infer_representation([graph])
    return inferred.get(name, "dm")


def build_body(graph: Graph) -> dict[str, Any]:
    sentence = graph.sentence
    text, spans = sentence.compute_anchors()
    record: dict[str, Any] = {"input": text}
    attached = {token for arc in graph.arcs for token in arc[:2]}.union(graph.tops)
    nodes = {token: _build_node(graph, token, span) for token, span in enumerate(spans, 1)}
    if not graph.layout.is_blind:
        record["tops"] = [top - 1 for top in graph.tops]
        record["nodes"] = [nodes.pop(token) for token in sorted(attached)]
        record["edges"] = [
            {"source": head - 1, "target": dependent - 1, "label": label}
            | _build_confidence_field("confidence", graph, head, dependent)
            for head, dependent, label in graph.arcs
        ]
    extras = {"singletons": list(nodes.values()), "layer": graph.layer, "offset": sentence.offset}
    return record | {key: value for key, value in extras.items() if value}


def _build_node(graph: Graph, token: int, span: Span) -> dict[str, Any]:
    sentence, index = graph.sentence, token - 1
    node: dict[str, Any] = {"id": index}
    if sentence.lemmas[index] != BLANK:
        node["label"] = sentence.lemmas[index]
    properties = {"pos": sentence.tags[index], "frame": graph.frames[index]}
    if nonblank := {name: value for name, value in properties.items() if value != BLANK}:
        node |= {"properties": list(nonblank), "values": list(nonblank.values())}
    node["anchors"] = format_anchors([span])
    if labels := [label for top, label in graph.top_labels if top == token]:
        node["top_labels"] = labels
    return node | _build_confidence_field("top_confidence", graph, 0, token)


def _build_confidence_field(key: str, graph: Graph, head: int, dependent: int) -> dict[str, float]:
    value = graph.confidences.get((head, dependent))
    return {} if value is None else {key: round(float(value), _CONFIDENCE_DIGITS)}
