"""One passage in UCCA's XML. Layer 0 holds the tokens and layer 1 the units.

Most attributes can be derived from the DAG. The side record stores any difference from those
defaults under `xml`, keyed by `root`, `layer 0`, a node's number or an edge's `_format_edge_key`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement

from sdp.formats.dags.xml_trees import XmlDocument, parse_xml, serialize_xml, unpack_element
from sdp.graphs import Sentence
from sdp.graphs.dag import LINKAGE, PUNCTUATION, ROOT, Dag, Edge, drop_empty_values
from sdp.graphs.passages import PARAGRAPHS_KEY, SPLIT_KEY
from structpred.files import InputError, StrPath, read_text

_XML_DIFFERENCES_KEY, _ONE_LINE_KEY = "xml", "one_line"
#: The tag of the children that the DAG represents, by their parent's tag.
_CHILD_TAGS = {"root": "layer", "layer": "node", "node": "edge", "edge": "category"}
_LAYERS = ("0", "1")
_TERMINAL_ID = re.compile(r"0\.(\d{1,18})", re.ASCII)


class _DefaultAttributes(NamedTuple):
    """An element's XML attributes, and those of its `<attributes>` child."""

    element: dict[str, str]
    attributes: dict[str, str]


def _derive_root_attributes(dag: Dag) -> _DefaultAttributes:
    return _DefaultAttributes({"annotationID": "0", "passageID": dag.sentence.id}, {})


def _derive_node_attributes(dag: Dag) -> Iterator[_DefaultAttributes]:
    yield _DefaultAttributes({"ID": "1.1", "type": "FN"}, {})
    paragraph_starts = set(dag.side.get(PARAGRAPHS_KEY, ()))
    paragraph, position = 1, 0
    for token, form in enumerate(dag.sentence.forms, 1):
        paragraph, position = (
            (paragraph + 1, 1) if token in paragraph_starts else (paragraph, position + 1)
        )
        yield _DefaultAttributes(
            {"ID": f"0.{token}", "type": "Punctuation" if token in dag.punctuation else "Word"},
            {"paragraph": str(paragraph), "paragraph_position": str(position), "text": form},
        )
    for number, unit in enumerate(dag.units, 2):
        if dag.incoming[unit]:
            node_type = "PNCT" if dag.incoming[unit][0].label == PUNCTUATION else "FN"
        else:
            node_type = "LKG"
        implicit = {} if dag.outgoing[unit] else {"implicit": "True"}
        yield _DefaultAttributes({"ID": f"1.{number}", "type": node_type}, implicit)


def _derive_edge_attributes(edge: Edge, child_id: str) -> _DefaultAttributes:
    remote = {"remote": "True"} if edge.remote and edge.label not in LINKAGE else {}
    return _DefaultAttributes({"toID": child_id, "type": edge.label}, remote)


def _format_edge_key(edge: Edge) -> str:
    return f"{edge.parent} {edge.child}" + " remote" * edge.remote


def read_graphs(path: StrPath, part: str = "") -> Iterator[Dag]:
    yield convert_xml_to_dag(parse_xml(str(path), read_text(path)))


def convert_xml_to_dag(document: XmlDocument) -> Dag:
    root = document.root
    layers = {layer.get("layerID"): layer for layer in root.findall("layer")}
    terminals, units = (layers[name].findall("node") if name in layers else [] for name in _LAYERS)
    if root.tag != "root" or not terminals:
        document.raise_input_error(
            root, 'not UCCA XML: expected <root> with tokens in <layer layerID="0">'
        )
    if len(layers) < len(root.findall("layer")):
        document.raise_input_error(root, "two layers have the same layerID")
    first_line = document.line_numbers[terminals[0]]
    terminals.sort(key=lambda terminal: _get_position(document, terminal))
    units.sort(key=lambda unit: unit.get("ID") != "1.1")
    nodes = [units[0] if units else Element("node", ID="1.1", type="FN"), *terminals, *units[1:]]
    differences: dict[str, Any] = {}
    dag = replace(
        _read_terminals(document, terminals), edges=list(_read_edges(document, nodes, differences))
    )
    if dag.size < len(nodes):
        document.raise_input_error(nodes[-1], f"node {nodes[-1].get('ID')} has no edge")
    if error := dag.find_first_error(partial=True, format_node=lambda node: nodes[node].get("ID")):
        document.raise_input_error(nodes[error[0]], error[1])

    differences["root"] = _compute_difference(document, root, _derive_root_attributes(dag))
    for name, layer in layers.items():
        if name in _LAYERS:
            differences[f"layer {name}"] = _compute_difference(
                document, layer, _DefaultAttributes({"layerID": name}, {})
            )
        else:
            differences["root"].setdefault("layers", []).append(document.pack_element(layer))
    for node, (element, defaults) in enumerate(
        zip(nodes, _derive_node_attributes(dag), strict=True)
    ):
        differences[str(node)] = _compute_difference(document, element, defaults)
    side = {
        **dag.side,
        _ONE_LINE_KEY: document.line_numbers[root] == first_line,
        _XML_DIFFERENCES_KEY: drop_empty_values(differences),
    }
    return replace(dag, side=drop_empty_values(side))


def _get_position(document: XmlDocument, terminal: Element) -> int:
    """Return the number in a terminal's ID, which orders the tokens."""
    identifier = document.require_attribute(terminal, "ID")
    if not (match := _TERMINAL_ID.fullmatch(identifier)):
        document.raise_input_error(
            terminal, f"expected a terminal ID such as 0.1, found {identifier[:40]!r}"
        )
    return int(match[1])


def _read_terminals(document: XmlDocument, terminals: list[Element]) -> Dag:
    forms, paragraph_starts, punctuation = [], [], []
    paragraph = None
    for token, terminal in enumerate(terminals, 1):
        attributes = _get_attributes(terminal)
        if not attributes.get("text"):
            document.raise_input_error(terminal, f"token {token} has no text")
        forms.append(attributes["text"])
        if token > 1 and attributes.get("paragraph") != paragraph:
            paragraph_starts.append(token)
        paragraph = attributes.get("paragraph")
        if terminal.get("type") == "Punctuation":
            punctuation.append(token)
    root = document.root
    origin = f"{document.name}:{document.line_numbers[root]}"
    sentence = Sentence(forms, id=root.get("passageID", ""), origin=origin)
    is_split = terminals[0].find("extra[@orig_paragraph]") is not None  # marks sentence files
    return Dag(
        sentence,
        marked_punctuation=punctuation,
        side={PARAGRAPHS_KEY: paragraph_starts, SPLIT_KEY: is_split},
    )


def _read_edges(
    document: XmlDocument, nodes: list[Element], differences: dict[str, Any]
) -> Iterator[Edge]:
    """Yield an edge for each category of each `<edge>`, and store the rest in `differences`."""
    node_by_id: dict[str, int] = {}
    for number, node in enumerate(nodes):
        if node_by_id.setdefault(document.require_attribute(node, "ID"), number) != number:
            document.raise_input_error(node, f"a second node has the ID {node.get('ID')}")
    for parent, node in enumerate(nodes):
        for element in node.findall("edge"):
            target = document.require_attribute(element, "toID")
            label = document.require_attribute(element, "type")
            if target not in node_by_id:
                document.raise_input_error(element, f"no node has the ID {target}")
            remote = (
                label in LINKAGE or _get_attributes(element).get("remote", "").lower() == "true"
            )
            edge = Edge(parent, node_by_id[target], label, remote)
            yield edge
            difference = _compute_difference(
                document, element, _derive_edge_attributes(edge, target)
            )
            for category in element.findall("category"):
                if document.require_attribute(category, "tag") != label:
                    yield edge._replace(label=category.attrib["tag"])
                category_attributes = {
                    key: value for key, value in category.items() if key != "tag"
                }
                difference.setdefault("categories", []).append(category_attributes)
            if difference:
                differences[_format_edge_key(edge)] = difference


def _get_attributes(element: Element) -> dict[str, str]:
    child = element.find("attributes")
    return {} if child is None else child.attrib


def _compute_difference(
    document: XmlDocument, element: Element, defaults: _DefaultAttributes
) -> dict[str, Any]:
    """Return how `element` differs from `defaults`. None marks an absent attribute."""
    difference: dict[str, Any] = {}
    for name, actual, expected in (
        ("own", element.attrib, defaults.element),
        ("attributes", _get_attributes(element), defaults.attributes),
    ):
        if actual != expected:
            keys = (key for key in actual | expected if actual.get(key) != expected.get(key))
            difference[name] = {key: actual.get(key) for key in keys}
    for child in element:
        if child.tag not in ("attributes", _CHILD_TAGS[element.tag]):
            difference.setdefault("children", []).append(document.pack_element(child))
    return difference


class UccaWriter:
    def __init__(self, file: IO[str]) -> None:
        self.file, self.has_passage = file, False

    def __call__(self, dags: Mapping[str, Dag]) -> None:
        for dag in dags.values():
            if self.has_passage:
                raise InputError(
                    f"{dag.sentence.location}: an .xml file holds only one passage; "
                    "write to a directory (a name without an extension), .tar.xz or .dag"
                )
            self.file.write(convert_dag_to_xml(dag))
            self.has_passage = True


def convert_dag_to_xml(dag: Dag) -> str:
    if dag.scheme != "ucca" and not dag.blind:
        raise InputError(
            f"{dag.sentence.location} is {dag.scheme}, but .xml files and directories "
            "hold only UCCA; use another extension, such as .dag"
        )
    differences = defaultdict(dict, dag.side.get(_XML_DIFFERENCES_KEY, {}))
    nodes = [
        _build_element("node", defaults, differences[str(node)])
        for node, defaults in enumerate(_derive_node_attributes(dag))
    ]
    parallel_edges = defaultdict(list)
    for edge in dag.edges:
        parallel_edges[_format_edge_key(edge)].append(edge)
    for key, edges in parallel_edges.items():
        child_id = nodes[edges[0].child].get("ID", "")
        nodes[edges[0].parent].append(_build_edge_element(edges, child_id, differences[key]))

    root = _build_element("root", _derive_root_attributes(dag), differences["root"])
    for name, members in zip(_LAYERS, (dag.tokens, [ROOT, *dag.units]), strict=True):
        layer = _build_element(
            "layer", _DefaultAttributes({"layerID": name}, {}), differences[f"layer {name}"]
        )
        layer.extend([nodes[node] for node in members])
        root.append(layer)
    root.extend([unpack_element(layer) for layer in differences["root"].get("layers", ())])
    return serialize_xml(root, not dag.side.get(_ONE_LINE_KEY), dag.sentence.location)


def _build_edge_element(edges: list[Edge], child_id: str, difference: Mapping[str, Any]) -> Element:
    element = _build_element("edge", _derive_edge_attributes(edges[0], child_id), difference)
    categories = difference.get("categories", ())
    if categories or len(edges) > 1:
        for index, edge in enumerate(edges):
            category_attributes = categories[index] if index < len(categories) else {}
            SubElement(
                element, "category", _merge_attributes(category_attributes, {"tag": edge.label})
            )
    return element


def _build_element(
    tag: str, defaults: _DefaultAttributes, difference: Mapping[str, Any]
) -> Element:
    element = Element(tag, _merge_attributes(defaults.element, difference.get("own", {})))
    SubElement(
        element,
        "attributes",
        _merge_attributes(defaults.attributes, difference.get("attributes", {})),
    )
    element.extend([unpack_element(child) for child in difference.get("children", ())])
    return element


def _merge_attributes(values: dict[str, str], changes: dict[str, str]) -> dict[str, str]:
    """Apply `changes` to `values`, and sort the keys as in the UCCA corpora."""
    return {key: value for key, value in sorted((values | changes).items()) if value is not None}
