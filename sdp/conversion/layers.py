"""Conversion between graphs and the dependency columns of CoNLL-U.

A path through empty nodes is one arc whose labels are joined by `>`, as in the IWPT 2020 and
2021 shared tasks. Writing such an arc restores an empty node.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from sdp.graphs import (
    BASIC,
    BLANK,
    ENHANCED,
    MAX_TOKENS,
    ROOT_LABEL,
    Arc,
    CheckedArcs,
    DependencyColumns,
    Graph,
    Sentence,
)
from sdp.graphs.memory import BoundedCache

#: The maximum steps through empty nodes in a sentence, whose paths can be exponentially many.
MAX_STEPS = 10_000

_TOKEN_BY_ID = {str(token): token for token in range(MAX_TOKENS + 1)}
#: The sentinel for a head that is an empty node or is invalid.
_NO_WORD = MAX_TOKENS + 1
_BASIC_RELATION = re.compile(r"[a-z]+(:(pass|poss|relcl|outer|prt|predet|preconj|unmarked))?\b")

#: A word, or the empty node after it: 8.1 is (8, 1).
_Node = tuple[int, int]
#: An arc, whose head may be the root, 0.
_Arc = tuple[int, int, str]


class InvalidCellError(Exception):
    """An invalid HEAD or DEPS cell. `args` is the row's ID and the cause."""


def parse_layer_arcs(columns: DependencyColumns, layer: str) -> list[_Arc]:
    """Return the distinct arcs of `layer`, including those from the root, 0."""
    return _parse_basic_arcs(columns) if layer == BASIC else _parse_enhanced_arcs(columns)


def _parse_basic_arcs(columns: DependencyColumns) -> list[_Arc]:
    arcs, length = [], len(columns.heads)
    for word, (cell, label) in enumerate(zip(columns.heads, columns.relations, strict=True), 1):
        if (head := _TOKEN_BY_ID.get(cell, length + 1)) <= length:
            arcs.append((head, word, label))
        elif cell != BLANK:
            raise InvalidCellError(str(word), f"HEAD must be 0 to {length} or _, not {cell[:40]!r}")
    return arcs


def _parse_enhanced_arcs(columns: DependencyColumns) -> list[_Arc]:
    arcs, indirect, length = [], [], len(columns.enhanced)
    for word, entries in enumerate(map(_split_entries_cached, columns.enhanced), 1):
        for head, label, entry in entries:
            if head <= length:
                arcs.append((head, word, label))
            else:
                indirect.append((word, entry))
    if not indirect:
        return arcs
    return list(dict.fromkeys([*arcs, *_collapse_empty_nodes(indirect, columns)]))


def _split_entries(cell: str) -> tuple[tuple[int, str, str], ...]:
    """Return the head, label and text of each entry in a DEPS `cell`."""
    entries = []
    for entry in dict.fromkeys(cell.split("|")) if cell != BLANK else ():
        head_id, _, label = entry.partition(":")
        entries.append((_TOKEN_BY_ID.get(head_id, _NO_WORD) if label else _NO_WORD, label, entry))
    return tuple(entries)


_split_entries_cached = BoundedCache(_split_entries).__getitem__


def _collapse_empty_nodes(
    entries: Iterable[tuple[int, str]], columns: DependencyColumns
) -> Iterator[_Arc]:
    """Follow each entry of DEPS up through empty nodes, as far as a word or the root."""
    empty_node_deps = {cells[0]: cells[8] for _, cells in columns.empty_nodes}
    length, step_count = len(columns.enhanced), 0
    for word, first_entry in entries:
        stack: list[tuple[str, str, tuple[str, ...]]] = [(first_entry, "", (str(word),))]
        while stack:
            entry, label_suffix, path = stack.pop()
            head_id, _, label = entry.partition(":")
            if not label or (
                head_id not in empty_node_deps and _TOKEN_BY_ID.get(head_id, length + 1) > length
            ):
                raise InvalidCellError(
                    path[-1], f"DEPS has {entry[:40]!r}; expected a node's ID:relation"
                )
            if (step_count := step_count + len(path)) > MAX_STEPS:
                raise InvalidCellError(
                    path[0], f"paths through empty nodes take over {MAX_STEPS:,} steps"
                )
            if head_id not in empty_node_deps:
                yield _TOKEN_BY_ID[head_id], word, label + label_suffix
            elif head_id not in path and empty_node_deps[head_id] != BLANK:
                stack += [
                    (e, f">{label}{label_suffix}", (*path, head_id))
                    for e in empty_node_deps[head_id].split("|")
                ]


def build_dependency_columns(graphs: Iterable[Graph], with_tree: bool = True) -> DependencyColumns:
    """Return the columns for a sentence's graph, or for its two layers.

    If `with_tree`, an enhanced graph without a basic layer gets a spanning tree, which UD requires.
    """
    by_layer = {graph.layer or ENHANCED: graph for graph in graphs}
    tree, graph = by_layer.get(BASIC), by_layer.get(ENHANCED)
    if tree is None:
        return _build_enhanced_columns(by_layer[ENHANCED], with_tree)
    if graph is None:
        return _build_basic_columns(tree)
    return DependencyColumns(
        *_build_basic_columns(tree)[:2], *_build_enhanced_columns(graph, with_tree=False)[2:]
    )


def _build_basic_columns(tree: Graph) -> DependencyColumns:
    if isinstance(tree.verbatim, DependencyColumns):
        return tree.verbatim
    heads, relations, enhanced = ([BLANK] * len(tree.sentence) for _ in range(3))
    for head, dependent, label in (*tree.root_arcs, *tree.arcs):
        heads[dependent - 1], relations[dependent - 1] = str(head), label
    return DependencyColumns(heads, relations, enhanced)


def _build_enhanced_columns(graph: Graph, with_tree: bool) -> DependencyColumns:
    if isinstance(graph.verbatim, DependencyColumns):
        return graph.verbatim
    blanks, is_ud = [BLANK] * len(graph.sentence.forms), graph.layer == ENHANCED
    arcs = [*graph.root_arcs, *graph.arcs]
    has_paths = is_ud and ">" in "".join([arc.label for arc in arcs])
    word_arcs, empty_nodes = _expand_empty_nodes(arcs) if has_paths else (arcs, [])
    cells = [BLANK, *blanks]
    for head, dependent, label in word_arcs:
        cell = cells[dependent]
        cells[dependent] = f"{head}:{label}" if cell is BLANK else f"{cell}|{head}:{label}"
    tree = _build_spanning_tree(graph) if is_ud and with_tree else None
    return DependencyColumns(*(tree or (blanks, blanks)), cells[1:], empty_nodes)


def _expand_empty_nodes(
    arcs: Iterable[_Arc],
) -> tuple[Sequence[tuple[object, int, str]], list[tuple[int, Sequence[str]]]]:
    """Return the arcs into words, sorted by head ID, and the empty nodes on their paths."""
    nodes: dict[tuple[_Node, str], _Node] = {}  # paths with a common prefix share nodes
    counts: Counter[int] = Counter()
    last_steps = []
    for head, dependent, label in arcs:
        node = head, 0
        *steps, last_label = label.split(">")
        if "" in (*steps, last_label):
            steps, last_label = [], label
        for step in steps:
            if (node, step) not in nodes:
                counts[head] += 1
                nodes[node, step] = head, counts[head]
            node = nodes[node, step]
        last_steps.append((node, last_label, dependent))
    word_arcs = [
        (_format_node_id(node), dependent, last_label)
        for node, last_label, dependent in sorted(last_steps)
    ]
    return word_arcs, [
        (node[0], [_format_node_id(node), *[BLANK] * 7, f"{_format_node_id(parent)}:{step}", BLANK])
        for (parent, step), node in nodes.items()
    ]


def _format_node_id(node: _Node) -> str:
    return f"{node[0]}.{node[1]}" if node[1] else str(node[0])


def _build_spanning_tree(graph: Graph) -> tuple[list[str], list[str]] | None:
    """Return HEAD and DEPREL from breadth-first search, or None if a word is unreachable."""
    if not graph.tops:
        return None
    root, *other_tops = graph.tops
    outgoing = {root: [Arc(root, top, "conj") for top in other_tops]}
    for arc in graph.arcs:
        outgoing.setdefault(arc.head, []).append(arc)
    length = len(graph.sentence.forms)
    heads, relations = [""] * (length + 1), [""] * (length + 1)
    heads[root], relations[root] = "0", ROOT_LABEL
    reached = [root]
    for head in reached:
        if head in outgoing:
            head_id = str(head)
            for arc in outgoing[head]:
                if not heads[dependent := arc.dependent]:
                    heads[dependent], relations[dependent] = head_id, _basic_relations[arc.label]
                    reached.append(dependent)
    return (heads[1:], relations[1:]) if len(reached) == length else None


def _derive_basic_relation(label: str) -> str:
    """Return an enhanced `label` without case markers, paths and `ref`."""
    match = _BASIC_RELATION.match(label)
    return match[0] if match and match[0] != "ref" else "dep"


_basic_relations = BoundedCache(_derive_basic_relation)


def build_layer_graph(sentence: Sentence, columns: DependencyColumns, layer: str) -> Graph:
    """Return the graph of one `layer` of `columns`."""
    arcs = CheckedArcs(sorted(parse_layer_arcs(columns, layer)))
    root_arc_count = bisect_left(arcs, (1,))
    top_labels = [arc[1:] for arc in arcs[:root_arc_count]]
    tops = [top for top, _ in top_labels]
    if all(label == ROOT_LABEL for _, label in top_labels):
        top_labels.clear()
    del arcs[:root_arc_count]
    graph = Graph(sentence, arcs, tops, layer=layer, top_labels=tuple(top_labels))
    return graph.attach_verbatim(columns)
