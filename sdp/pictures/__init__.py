"""SVG rendering of graphs, DAGs and learning curves, without a plotting library."""

from collections.abc import Mapping
from typing import Any

from sdp.conversion.bilexical import to_dag
from sdp.graphs import Dag, Graph
from sdp.pictures import arcs
from sdp.pictures.curves import learning_curve
from sdp.pictures.dags import draw_dags
from sdp.pictures.svg import Svg, stack_pictures
from structpred.files import InputError

__all__ = ["draw", "learning_curve"]


def draw(
    graphs: Graph | Dag | Mapping[str, Any] | list[Any], gold: Any = None, title: str = ""
) -> Svg:
    """Render graphs or DAGs as SVG.

    Args:
        graphs: One sentence's graph or DAG, a mapping from names to its analyses, or a list of
            either, with one item per sentence. Analyses and sentences are stacked vertically.
        gold: The reference, in the same structure as `graphs`; errors against it are coloured. One
            graph may serve a whole mapping, and DAGs require a single gold DAG per sentence.
        title: A heading above the first sentence.

    Returns:
        The SVG document: a string with `width` and `height`, which Jupyter displays.

    Raises:
        InputError: The list is empty, `gold` is not a list of the same length, or the analyses of a
            sentence differ in their tokens.
        TypeError: An item is neither a `Graph` nor a `Dag`, or `gold` is a mapping for DAGs.
    """
    if isinstance(graphs, list):
        golds = [None] * len(graphs) if gold is None else gold
        if not graphs:
            raise InputError("expected at least one sentence to draw, but graphs is an empty list")
        if not isinstance(golds, list) or len(golds) != len(graphs):
            actual = len(golds) if isinstance(golds, list) else type(golds).__name__
            raise InputError(f"gold must be a list of {len(graphs)} sentences, not {actual}")
        titles = [title, *[""] * len(graphs)]
        return stack_pictures(list(map(draw, graphs, golds, titles)))
    named: Mapping[str, Any] = graphs if isinstance(graphs, Mapping) else {"": graphs}
    for graph in named.values():
        if not isinstance(graph, Graph | Dag):
            raise TypeError(f"expected a graph for each sentence, not {type(graph).__name__}")
    if any(isinstance(graph, Dag) for graph in (*named.values(), gold)):
        if isinstance(gold, Mapping):
            raise TypeError("gold must be a single DAG when drawing DAGs, not a mapping")
        dags = {name: to_dag(graph) for name, graph in named.items()}
        return draw_dags(dags, gold and to_dag(gold), title)
    return arcs.draw_graphs(named, gold, title)
