"""A small factor graph, with its variables in one column and its factors in another."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets, convert_to_numpy, format_index
from structpred.factors.base import Factor
from structpred.factors.lazy import LazyConstraint
from structpred.files import StrPath
from structpred.graph import FactorGraph, check_one_graph
from structpred.pictures.canvas import (
    BLACK,
    BLUE,
    GREY,
    PLAIN_TEXT_OPTIONS,
    create_figure,
    sanitize_label,
    save_figure,
)
from structpred.pictures.heat_map import COLOUR_SCALE
from structpred.solution import Solution
from structpred.variables import Variables

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_ROWS = 100

_ROW_INCHES = 0.3
_MAX_NAME_LENGTH = 40


class _FactorNode(NamedTuple):
    name: str
    rows: Array  # of its variables
    negated: Array


def draw(graph: FactorGraph, solution: Any = None, path: StrPath | None = None) -> "Figure":
    """Draw a graph of up to 100 variables and 100 factors.

    Variables are circles, labelled with their names and scores. Factors are squares. A dashed edge
    is a negated literal in the solvers' form: `Implies(a, b)`, for example, is at most one of `a`
    and `~b`.

    Args:
        graph: The graph to draw.
        solution: A solution of `graph`. The variables that are on in it are filled. Or its
            marginals, from `infer_marginals`, a distribution or a layer, which shade the variables.
        path: A `.png`, `.svg` or `.pdf` file to save the drawing in; None to save nothing.

    Returns:
        The matplotlib figure.

    Raises:
        TypeError: If `graph` is not a `FactorGraph`, or `solution` is neither of these.
        ValueError: If `graph` has over 100 variables or factors.
        InputError: If `path` has another extension.
        ImportError: If matplotlib is not installed.
    """
    check_one_graph("draw", graph)
    if isinstance(solution, str) or not (solution is None or hasattr(solution, "__getitem__")):
        raise TypeError("draw takes a solution after the graph; give a file as path=")
    if max(graph.num_variables, graph.num_factors) > MAX_ROWS:
        size = f"{graph.num_variables:,} variables and {graph.num_factors:,} factors"
        raise ValueError(f"draw takes up to {MAX_ROWS} of each, but this graph has {size}")
    variable_indices = np.flatnonzero(np.arange(graph.size) != graph.graph_identity.padding_index)
    values = np.zeros(len(variable_indices), bool)
    if solution is not None and getattr(solution, "has_assignment", True):
        values = convert_to_numpy(solution[Variables(graph.graph_identity, 2 * variable_indices)])
    # Barycentre heuristic: order factors by their variables' mean row to reduce edge crossings.
    factor_nodes = sorted(
        _iter_factor_nodes(graph, variable_indices),
        key=lambda node: node.rows.mean() if len(node.rows) else np.inf,
    )
    height = max(len(variable_indices), len(factor_nodes), 1)
    figure = create_figure(7, 0.8 + _ROW_INCHES * height, path)
    axes = figure.add_subplot(xlim=(-1, 2), ylim=(height, 0))
    axes.set_axis_off()
    axes.set_title(_format_title(solution), color=BLACK)
    variable_ys, factor_ys = (
        (np.arange(n) + 0.5) * height / max(n, 1)
        for n in (len(variable_indices), len(factor_nodes))
    )
    _draw_variables(axes, graph, variable_indices, variable_ys, values)
    is_on = values if values.dtype == bool else np.zeros(len(values), bool)
    for factor_node, y in zip(factor_nodes, factor_ys, strict=True):
        _draw_factor(axes, factor_node, y, variable_ys, is_on)
    return save_figure(figure, path)


def _iter_factor_nodes(graph: FactorGraph, variable_indices: Array) -> Iterator[_FactorNode]:
    for name, factor, _ in graph.factor_records:
        for node_name, literals in _iter_scopes(name, factor):
            scope_literals = literals[~graph.graph_identity.is_padding(literals)]
            rows = np.searchsorted(variable_indices, scope_literals >> 1)
            yield _FactorNode(node_name, rows, scope_literals & 1)


def _iter_scopes(name: str, factor: Factor) -> Iterator[tuple[str, Array]]:
    if isinstance(factor, LazyConstraint):
        yield name, factor.variables.literals.ravel()
        return
    for group in factor.factor_groups:
        scopes = np.split(group.literals, compute_offsets(group.sizes)[1:])
        for source_index, literals in zip(group.source_indices.tolist(), scopes, strict=False):
            yield format_index(name, source_index, factor.shape), literals


def _format_title(solution: Any) -> str:
    if not isinstance(solution, Solution):
        return ""
    if not solution.has_assignment:
        return solution.status
    bound = "" if solution.status == "optimal" else f", bound {solution.bound:.6g}"
    return f"{solution.status}: score {solution.score:.6g}{bound}"


def _draw_variables(
    axes: "Axes", graph: FactorGraph, variable_indices: Array, y_positions: Array, values: Array
) -> None:
    """Fill the variables by Boolean `values`, or shade them by marginals."""
    is_assignment = values.dtype == bool
    fill = (
        {"c": np.where(values, BLUE, "white")} if is_assignment else {"c": values, **COLOUR_SCALE}
    )
    circles = axes.scatter(
        np.zeros(len(values)), y_positions, 130, edgecolors=BLACK, zorder=3, **fill
    )
    if not is_assignment:
        axes.figure.colorbar(
            circles, ax=axes, label="marginal", location="bottom", fraction=0.04, pad=0
        )
    for name, score, y in zip(
        graph.get_variable_names(variable_indices),
        graph.scores[variable_indices],
        y_positions,
        strict=True,
    ):
        _draw_label(axes, name, (0, y), -72, BLACK)
        _draw_label(axes, f"{score:+.3g}", (0, y), -12, "dimgrey")


def _draw_factor(
    axes: "Axes", factor_node: _FactorNode, y: float, y_positions: Array, is_on: Array
) -> None:
    for row, negated in zip(factor_node.rows, factor_node.negated, strict=True):
        colour, z_order = (BLUE, 2) if is_on[row] else (GREY, 1)
        axes.plot(
            [0, 1], [y_positions[row], y], "--" if negated else "-", color=colour, zorder=z_order
        )
    axes.scatter([1], [y], 110, BLACK, marker="s", zorder=3)
    _draw_label(axes, factor_node.name, (1, y), 12, BLACK)


def _draw_label(
    axes: "Axes", text: str, node: tuple[float, float], offset_points: float, colour: str
) -> None:
    """Draw `text` left of `node`, or right of it if `offset_points` is positive."""
    axes.annotate(
        sanitize_label(text, _MAX_NAME_LENGTH),
        node,
        (offset_points, 0),
        textcoords="offset points",
        ha="left" if offset_points > 0 else "right",
        va="center",
        color=colour,
        **PLAIN_TEXT_OPTIONS,
    )
