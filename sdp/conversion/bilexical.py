"""Lossless conversion of bilexical graphs to unified DAGs, and of any valid DAG to a graph."""

from collections.abc import Iterator, Sequence
from typing import Any

from sdp.conversion.layers import (
    InvalidCellError,
    build_dependency_columns,
    build_layer_graph,
    parse_layer_arcs,
)
from sdp.conversion.unify import (
    convert_arcs_to_edges,
    convert_edges_to_arcs,
    find_head_tokens,
    split_spanning_tree,
)
from sdp.graphs import BASIC, BLANK, ENHANCED, Arc, DependencyColumns, Graph, SdpLayout
from sdp.graphs.dag import ENHANCED_ONLY, LABELLED_ROOT, ROOT, TERMINAL, Dag, drop_empty_values
from structpred.files import InputError

#: SDP: the labels from the root to a top, and to any other predicate attached to it.
TOP_LABEL, NON_TOP_LABEL = "top", "root"
#: CoNLL-U: the label from the root to a word that the file does not attach.
_UNATTACHED_LABEL = "loose"


def to_dag(graph: Graph | Dag) -> Dag:
    """Convert a bilexical graph to a unified DAG.

    Args:
        graph: The graph. One from CoNLL-U contributes both layers, unless it was read as `:basic`.
            A `Dag` is returned unchanged.

    Returns:
        A DAG of the scheme `conllu` if `graph.layer` is set, and otherwise `sdp`.
    """
    if isinstance(graph, Dag):
        return graph
    return _convert_from_conllu(graph) if graph.layer else _convert_from_sdp(graph)


def to_graph(dag: Graph | Dag) -> Graph:
    """Convert a unified DAG to arcs between the head tokens of its units.

    Args:
        dag: A valid DAG. A `Graph` is returned unchanged.

    Returns:
        The bilexical graph. The conversion inverts `to_dag`, and is lossy for UCCA and AMR.

    Raises:
        InputError: If the side record of a `conllu` DAG has an invalid HEAD or DEPS cell.
    """
    if isinstance(dag, Graph):
        return dag
    converters = {"sdp": _convert_to_sdp, "conllu": _convert_to_conllu}
    return converters.get(dag.scheme, _convert_to_head_graph)(dag)


def _convert_from_sdp(graph: Graph) -> Dag:
    arcs = [arc for arc in graph.arcs if arc.head != arc.dependent]
    tops = [Arc(ROOT, top, TOP_LABEL) for top in graph.tops]
    side = {
        "frames": list(graph.frames) if set(graph.frames) != {BLANK} else None,
        "predicates": list(graph.bare_predicates),
        "loops": [[arc.head, arc.label] for arc in graph.arcs if arc.head == arc.dependent],
        "layout": list(graph.layout[:2]) if graph.layout[:2] != SdpLayout()[:2] else None,
        "preamble": list(graph.layout.preamble),
        "top_labels": list(map(list, graph.top_labels)),
        "framework": graph.framework,
    }
    edges = convert_arcs_to_edges(
        len(graph.sentence), *split_spanning_tree(tops + arcs, NON_TOP_LABEL)
    )
    return Dag(graph.sentence, edges, "sdp", side=drop_empty_values(side))


def _convert_to_head_graph(dag: Dag) -> Graph:
    tokens = find_head_tokens(dag)
    arcs = [*convert_edges_to_arcs(tokens, dag.edges), *_generate_flat_arcs(dag, tokens)]
    return Graph(dag.sentence, [arc for arc in arcs if arc.head], [*filter(None, tokens[:1])])


def _convert_to_sdp(dag: Dag) -> Graph:
    side = dag.side
    arcs = list(convert_edges_to_arcs([ROOT, *find_head_tokens(dag)[1:]], dag.edges))
    tops = [arc.dependent for arc in arcs if arc.head == ROOT and arc.label != NON_TOP_LABEL]
    arcs += [Arc(token, token, label) for token, label in side.get("loops", ())]
    return Graph(
        dag.sentence,
        [arc for arc in arcs if arc.head != ROOT],
        tops,
        side.get("frames", ()),
        side.get("predicates", ()),
        SdpLayout(*side.get("layout", ()))._replace(preamble=tuple(side.get("preamble", ()))),
        framework=side.get("framework", ""),
        top_labels=side.get("top_labels", ()),
    )


def _convert_from_conllu(graph: Graph) -> Dag:
    columns = build_dependency_columns([graph])
    basic = [Arc(*arc) for arc in parse_layer_arcs(columns, BASIC) if arc[0] != arc[1]]
    enhanced = [] if graph.layer == BASIC else _parse_word_arcs(columns.enhanced)
    tree, reentrancies = split_spanning_tree(sorted(basic or enhanced), _UNATTACHED_LABEL)
    if basic:
        heads = {ROOT: ROOT} | {arc.dependent: arc.head for arc in tree}
        attached = (arc for arc in enhanced if arc.head in heads and arc.dependent in heads)
        reentrancies += [arc for arc in attached if heads[arc.dependent] != arc.head]
    edges = convert_arcs_to_edges(len(graph.sentence), tree, list(dict.fromkeys(reentrancies)))
    side: dict[str, Any] = {
        "basic_only": graph.layer == BASIC,
        ENHANCED_ONLY: not basic,
        LABELLED_ROOT: any(arc.head == ROOT and arc.label.lower() != "root" for arc in basic),
        "empty_nodes": [[word, list(cells)] for word, cells in columns.empty_nodes],
    }
    dag = Dag(graph.sentence, edges, "conllu", side=side)
    _record_differences(dag, columns, side)
    return Dag(graph.sentence, edges, "conllu", side=drop_empty_values(side))


def _parse_word_arcs(cells: Sequence[str]) -> list[Arc]:
    """Return the arcs in DEPS `cells`, without self-loops and arcs from empty nodes."""
    entries = (
        (*entry.partition(":"), word)
        for word, cell in enumerate(cells, 1)
        for entry in cell.split("|")
    )
    return [
        Arc(int(head), word, label)
        for head, _, label, word in entries
        if head.isdecimal() and int(head) != word
    ]


def _record_differences(dag: Dag, columns: DependencyColumns, side: dict[str, Any]) -> None:
    """Store in `side` the DEPS entries to add or omit, or else the whole row, for each word."""
    added, omitted, rows = {}, {}, {}
    for word, (head, relation, entries) in enumerate(_derive_dependency_rows(dag), 1):
        actual = [column[word - 1] for column in columns[:3]]
        actual_entries = [] if actual[2] == BLANK else actual[2].split("|")
        if [head, relation, _format_deps_cell(actual_entries)] != actual:
            rows[str(word)] = actual  # not a tree, or unsorted entries
        elif set(actual_entries) != entries:
            added[str(word)] = sorted(set(actual_entries) - entries)
            omitted[str(word)] = sorted(entries - set(actual_entries))
    side |= {"added": drop_empty_values(added), "omitted": drop_empty_values(omitted), "rows": rows}


def _derive_dependency_rows(dag: Dag) -> list[tuple[str, str, set[str]]]:
    """Return each word's HEAD, DEPREL and DEPS entries, as derived from the edges."""
    tokens = [ROOT, *find_head_tokens(dag)[1:]]
    primary = list(convert_edges_to_arcs(tokens, (edge for edge in dag.edges if not edge.remote)))
    if dag.side.get(ENHANCED_ONLY) or dag.blind:
        tree, arcs = [], [arc for arc in primary if arc[::2] != (ROOT, _UNATTACHED_LABEL)]
    else:
        tree = arcs = _build_basic_tree(dag, tokens, primary)
    entries: list[set[str]] = [set() for _ in dag.tokens]
    if not dag.side.get("basic_only"):
        remote_arcs = convert_edges_to_arcs(tokens, (edge for edge in dag.edges if edge.remote))
        for arc in (*arcs, *remote_arcs):
            entries[arc.dependent - 1].add(f"{arc.head}:{arc.label}")
    cells = [(str(arc.head), arc.label) for arc in tree] or [(BLANK, BLANK)] * len(entries)
    return [(*pair, word_entries) for pair, word_entries in zip(cells, entries, strict=True)]


def _build_basic_tree(dag: Dag, tokens: Sequence[int], arcs: Sequence[Arc]) -> list[Arc]:
    """Return one incoming arc for each word. Other roots and orphans attach to the first root."""
    incoming = {arc.dependent: arc for arc in reversed(arcs)}
    incoming |= {arc.dependent: arc for arc in _generate_flat_arcs(dag, tokens)}
    roots = [word for word in dag.tokens if word in incoming and incoming[word].head == ROOT]
    orphans = [word for word in dag.tokens if word not in incoming]
    root, *unattached = roots + orphans
    incoming |= {
        word: arc._replace(label="dep")
        for word, arc in incoming.items()
        if arc.head != ROOT and arc.label == "root"
    }
    label = incoming[root].label if root in incoming else _UNATTACHED_LABEL
    if label == _UNATTACHED_LABEL or not (label.lower() == "root" or dag.side.get(LABELLED_ROOT)):
        incoming[root] = Arc(ROOT, root, "root")
    incoming |= {
        word: Arc(root, word, "punct" if word in dag.punctuation else "dep") for word in unattached
    }
    return [incoming[word] for word in dag.tokens]


def _generate_flat_arcs(dag: Dag, tokens: Sequence[int]) -> Iterator[Arc]:
    """Yield `flat` arcs from each unit's head token to its other terminals."""
    for parent, child, label, remote in dag.edges:
        if label == TERMINAL and not remote and tokens[parent] not in (ROOT, child):
            yield Arc(tokens[parent], child, "flat")


def _format_deps_cell(entries: Sequence[str] | set[str]) -> str:
    def make_sort_key(entry: str) -> tuple[list[str], str]:
        head, _, label = entry.partition(":")
        return [number.zfill(5) for number in head.split(".")], label

    return "|".join(sorted(set(entries), key=make_sort_key)) or BLANK


def _convert_to_conllu(dag: Dag) -> Graph:
    side, rows = dag.side, []
    added, omitted, explicit_rows = (side.get(key, {}) for key in ("added", "omitted", "rows"))
    for word, (head, relation, entries) in zip(
        map(str, dag.tokens), _derive_dependency_rows(dag), strict=True
    ):
        entries = entries.difference(omitted.get(word, ())).union(added.get(word, ()))
        rows.append(explicit_rows.get(word) or (head, relation, _format_deps_cell(entries)))
    heads, relations, enhanced = zip(*rows, strict=True)
    columns = DependencyColumns(heads, relations, enhanced, side.get("empty_nodes", ()))
    try:
        return build_layer_graph(
            dag.sentence, columns, BASIC if side.get("basic_only") else ENHANCED
        )
    except InvalidCellError as error:
        raise InputError(f"{dag.sentence.location}: {error.args[1]}") from None
