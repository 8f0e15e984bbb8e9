"""Conversion between bilexical arcs and the edges of a unified DAG.

Each attached token gets a pre-terminal. One with dependents also gets a unit above that, joined
by `head`. An arc is then an edge between the highest units of its two tokens.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sdp.graphs.bilexical import Arc
from sdp.graphs.dag import HEAD, ROOT, TERMINAL, Dag, Edge, Scheme, get_first_token

#: The label prefix of a remote edge that is reversed because its arc would close a cycle.
REVERSED_PREFIX = "<"
#: The labels that lead to a unit's head token, best first. Any other ranks with C.
HEAD_PRIORITY = (HEAD, *"CNHPSADTQERFL", "LR", "LA", "G", TERMINAL, "U")

_RANKS = {label: rank for rank, label in enumerate(HEAD_PRIORITY)}
_ESCAPE = "\\"


def escape_label(label: str) -> str:
    """Escape a `label` that collides with the DAG's reserved labels or prefixes."""
    reserved = label in (HEAD, TERMINAL) or label.startswith((REVERSED_PREFIX, _ESCAPE))
    return _ESCAPE + label if reserved else label


def unescape_label(label: str) -> str:
    return label.removeprefix(_ESCAPE)


def split_spanning_tree(arcs: Sequence[Arc], root_label: str) -> tuple[list[Arc], list[Arc]]:
    """Partition `arcs` into a breadth-first spanning tree from the root, and re-entrancies.

    The root gains an arc labelled `root_label` to each unreachable head: first to those without
    incoming arcs, then from left to right.
    """
    outgoing = defaultdict(list)
    for arc in arcs:
        outgoing[arc.head].append(arc)
    dependents = {arc.dependent for arc in arcs}
    heads = sorted(outgoing.keys() - {ROOT}, key=lambda head: (head in dependents, head))
    sources = [Arc(ROOT, head, root_label) for head in heads if head not in dependents]
    tree: dict[int, Arc] = {}
    for queue in (outgoing[ROOT] + sources, *([Arc(ROOT, head, root_label)] for head in heads)):
        for arc in queue:
            if arc.dependent != ROOT and arc.dependent not in tree:
                tree[arc.dependent] = arc
                queue += outgoing[arc.dependent]
    return list(tree.values()), [arc for arc in arcs if tree.get(arc.dependent) != arc]


def find_back_arcs(tree: Sequence[Arc], reentrancies: Sequence[Arc]) -> set[Arc]:
    """Return the `reentrancies` that are on a cycle and point backwards in the order of `tree`."""
    rank = {ROOT: 0} | {arc.dependent: position for position, arc in enumerate(tree, 1)}
    backward = [arc for arc in reentrancies if rank[arc.head] > rank[arc.dependent]]
    if not backward:
        return set()
    import networkx  # slow to load

    graph = networkx.DiGraph()
    graph.add_edges_from(arc[:2] for arc in (*tree, *reentrancies))
    components = networkx.strongly_connected_components(graph)
    component = {node: number for number, nodes in enumerate(components) for node in nodes}
    return {arc for arc in backward if component[arc.head] == component[arc.dependent]}


def convert_arcs_to_edges(
    length: int, tree: Sequence[Arc], reentrancies: Sequence[Arc]
) -> list[Edge]:
    """Return primary edges for `tree` and remote edges for `reentrancies`, over `length` tokens."""
    back_arcs = find_back_arcs(tree, reentrancies)
    heads = {arc.head for arc in (*tree, *reentrancies)}
    edges, highest_unit, unit = [], {ROOT: ROOT}, length
    for token in sorted(arc.dependent for arc in tree):
        unit += 1
        edges.append(Edge(unit, token, TERMINAL))
        if token in heads:
            unit += 1
            edges.append(Edge(unit, unit - 1, HEAD))
        highest_unit[token] = unit
    for remote, arcs in ((False, tree), (True, reentrancies)):
        for arc in arcs:
            parent, child = highest_unit[arc.head], highest_unit[arc.dependent]
            label = escape_label(arc.label)
            if arc in back_arcs:
                parent, child, label = child, parent, REVERSED_PREFIX + label
            edges.append(Edge(parent, child, label, remote))
    return edges


def get_head_rank(label: str, scheme: Scheme) -> int:
    """Return the rank of `label` in the head rules. The lowest rank is preferred."""
    ranks = {TERMINAL: -1} if scheme == "amr" else _RANKS  # AMR prefers the aligned token
    return ranks.get(label, _RANKS["C"])


def find_head_tokens(dag: Dag) -> list[int]:
    """Return each node's head token, by descending primary edges by rank; 0 if it is implicit."""
    masks = dag.yield_masks

    def get_priority(edge: Edge) -> tuple[int, int]:
        return get_head_rank(edge.label, dag.scheme), get_first_token(masks[edge.child])

    tokens = [0, *dag.tokens] + [0] * len(dag.units)
    for node in reversed(dag.topological_order):
        if edges := [edge for edge in dag.outgoing[node] if not edge.remote and masks[edge.child]]:
            tokens[node] = tokens[(min(edges, key=get_priority) if edges[1:] else edges[0]).child]
    return tokens


def convert_edges_to_arcs(tokens: Sequence[int], edges: Iterable[Edge]) -> Iterator[Arc]:
    """Yield an arc for each edge whose endpoints have different head `tokens`."""
    for parent, child, label, remote in edges:
        head, dependent = tokens[parent], tokens[child]
        if head != dependent and dependent and (head or parent == ROOT) and label != TERMINAL:
            if remote and head and label.startswith(REVERSED_PREFIX):
                head, dependent = dependent, head
            yield Arc(head, dependent, unescape_label(label.removeprefix(REVERSED_PREFIX)))
