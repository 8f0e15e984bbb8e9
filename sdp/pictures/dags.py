"""Unified DAGs as trees over their words, with remote edges as dashed curves.

Each unit is positioned above its head token, so vertical lines never overlap. An implicit unit has
a separate column. Columns are aligned across analyses.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate

from sdp.conversion.unify import find_head_tokens
from sdp.graphs import require_same_sentences
from sdp.graphs.dag import ROOT, TERMINAL, Dag, Edge
from sdp.metrics.ucca import collect_scored_edges
from sdp.pictures import svg
from sdp.pictures.svg import Svg, estimate_text_width

_MARGIN, _LEVEL_HEIGHT, _COLUMN_GAP = 16, 30, 12  # pixels
_WORD_FONT_SIZE, _LABEL_FONT_SIZE = 15, 11
_LEGEND = (
    ("remote", svg.GREEN, True),
    ("wrong label", svg.PURPLE, False),
    ("not in gold", svg.VERMILION, False),
    ("missed", svg.BLUE, False),
)

#: (token, 0) for a token; (preceding token, 1-based index) for an implicit unit.
_Column = tuple[int, int]


class _DagDiagram:
    """The layout of one DAG: each node's column and level. Linkages are omitted."""

    def __init__(self, name: str, dag: Dag, colours: Mapping[Edge, str]) -> None:
        self.name, self.dag, self.colours = name, dag, colours
        self.children = [
            list(dict.fromkeys(edge.child for edge in edges if not edge.remote))
            for edges in dag.outgoing
        ]
        self.units = self._list_units_in_preorder()
        self.columns = self._assign_columns()
        self.levels = self._assign_levels()
        parallel = defaultdict(list)
        for edge in dag.edges:
            if edge.parent in self.levels:
                parallel[edge.parent, edge.child, edge.remote].append(edge)
        self.parallel_edges = list(parallel.values())

    def _list_units_in_preorder(self) -> list[int]:
        units, pending = [], [ROOT]
        while pending:
            if (node := pending.pop()) not in self.dag.tokens:
                units.append(node)
                pending += reversed(self.children[node])
        return units

    def _assign_columns(self) -> dict[int, _Column]:
        anchors, counts = find_head_tokens(self.dag), Counter[int]()
        columns = {token: (token, 0) for token in self.dag.tokens}
        for unit in self.units:
            anchor = anchors[unit]
            if self.dag.yield_masks[unit]:
                columns[unit] = anchor, 0
            else:  # an implicit unit shares its column with its first child
                columns[unit] = anchor, counts[anchor] + 1
                counts[anchor] += not self.children[unit]
            for child in self.children[unit]:
                anchors[child] = anchors[child] or anchor
        return columns

    def _assign_levels(self) -> dict[int, int]:
        """Assign each unit, narrowest first, the lowest level above the nodes that it spans."""
        ordered_columns = sorted(set(self.columns.values()))
        indices = {column: index for index, column in enumerate(ordered_columns)}
        spans = {
            node: (indices[column], indices[column] + 1) for node, column in self.columns.items()
        }
        bottom_up = self.units[::-1]
        for unit in bottom_up:
            starts, ends = zip(*(spans[node] for node in (unit, *self.children[unit])), strict=True)
            spans[unit] = min(starts), max(ends)
        heights, levels = [0] * len(indices), dict.fromkeys(self.dag.tokens, 0)
        for unit in sorted(bottom_up, key=lambda unit: len(range(*spans[unit]))):
            start, end = spans[unit]
            levels[unit] = max(heights[start:end]) + 1
            heights[start:end] = [levels[unit]] * (end - start)
        return levels

    def compute_column_widths(self) -> Iterator[tuple[_Column, float]]:
        """Yield the column and the width of each word and label."""
        for token, form in enumerate(self.dag.sentence.forms, 1):
            yield (token, 0), estimate_text_width(form, _WORD_FONT_SIZE)
        for unit in self.units:
            label = self.dag.labels.get(unit, "")
            yield self.columns[unit], estimate_text_width(label, _LABEL_FONT_SIZE) + 8
        for edges in self.parallel_edges:
            if not edges[0].remote:
                caption = _format_caption(edges)
                yield self.columns[edges[0].child], estimate_text_width(caption, _LABEL_FONT_SIZE)

    def draw_elements(
        self, centers: Mapping[_Column, float], top: float
    ) -> tuple[list[str], float]:
        """Return the SVG elements, and the y coordinate at which the next tier starts."""
        lines, captions = [], []
        if self.name:
            captions.append(
                svg.render_text(_MARGIN, top + 12, self.name, 12, svg.MUTED_COLOUR, "start")
            )
            top += 16
        level_height = _LEVEL_HEIGHT + 10 * bool(self.dag.labels)
        baseline = top + level_height * self.levels[ROOT] + 4
        points = {
            node: (centers[self.columns[node]], baseline - level_height * level + 10 * bool(level))
            for node, level in self.levels.items()
        }
        for unit in self.units:
            xs = [points[node][0] for node in (unit, *self.children[unit])]
            lines.append(
                svg.render_path(f"M{min(xs):.1f} {points[unit][1]}H{max(xs):.1f}", svg.TEXT_COLOUR)
            )
        for edges in self.parallel_edges:
            parent, child, _, remote = edges[0]
            colour = self.colours.get(edges[0], svg.GREEN if remote else svg.TEXT_COLOUR)
            (parent_x, parent_y), (child_x, child_y) = points[parent], points[child]
            if remote:
                start, end = complex(parent_x, parent_y), complex(child_x, child_y)
                curve, (x, y) = _draw_curved_arrow(start, end, colour)
                lines.append(curve)
            else:
                x, y = child_x, child_y - level_height / 2
                lines.append(svg.render_path(f"M{child_x:.1f} {parent_y}V{child_y}", colour))
            if caption := _format_caption(edges):
                captions.append(_draw_text_box(x, y, caption, colour, "none"))
        captions += (self._draw_node(unit, *points[unit]) for unit in self.units)
        for token, form in enumerate(self.dag.sentence.forms, 1):
            captions.append(svg.render_text(points[token][0], baseline + 16, form, _WORD_FONT_SIZE))
        return lines + captions, baseline + 32

    def _draw_node(self, unit: int, x: float, y: float) -> str:
        if unit in self.dag.labels:
            return _draw_text_box(x, y, self.dag.labels[unit], svg.TEXT_COLOUR, svg.MUTED_COLOUR)
        fill = svg.TEXT_COLOUR if self.dag.yield_masks[unit] else "white"
        return f'<circle cx="{x:.1f}" cy="{y}" r="3.5" fill="{fill}" stroke="{svg.TEXT_COLOUR}"/>'


def draw_dags(dags: Mapping[str, Dag], gold: Dag | None = None, title: str = "") -> Svg:
    """Render one sentence's analyses by name, stacked vertically below `gold`."""
    first, *others = *dags.values(), *([gold] if gold else [])
    for other in others:
        require_same_sentences([first], [other])
    tiers, gold_colours = [], dict[Edge, str]()
    for name, dag in dags.items():
        if gold:  # as in the metric, gold defines the punctuation
            dag = replace(dag, marked_punctuation=gold.punctuation)
        colours = assign_error_colours(dag, gold, svg.VERMILION) if gold else {}
        tiers.append(_DagDiagram(name, dag, colours))
        gold_colours |= assign_error_colours(gold, dag, svg.BLUE) if gold else {}
    if gold:
        tiers.insert(0, _DagDiagram("gold", gold, gold_colours))
    centers, boundaries = _compute_column_centers(tiers)
    elements, y = [], _MARGIN / 2
    if title:
        elements.append(svg.render_text(_MARGIN, y + 16, title, 13, anchor="start"))
        y += 24
    for tier in tiers:
        new_elements, y = tier.draw_elements(centers, y)
        elements += new_elements
    widths = [estimate_text_width(heading, 13) + 2 * _MARGIN for heading in (title, *dags)]
    if gold:
        new_elements, legend_end = svg.render_legend(_MARGIN, y + 12, _LEGEND)
        elements, widths, y = elements + new_elements, [*widths, legend_end], y + 18
    picture = svg.render_document(max(boundaries[-1] + _MARGIN, *widths), y + _MARGIN / 2, elements)
    return svg.wrap_picture(picture, boundaries[1:-1], _MARGIN)


def assign_error_colours(
    dag: Dag, other: Dag, unmatched_colour: str = svg.VERMILION
) -> dict[Edge, str]:
    """Return a colour for each edge of `dag` that the UCCA metric does not match in `other`."""
    scored, reference = collect_scored_edges(dag, other)
    return {
        edge: svg.PURPLE if key in reference else unmatched_colour
        for key, edges in scored.items()
        if {edge.label for edge in edges}.isdisjoint(edge.label for edge in reference.get(key, ()))
        for edge in edges
    }


def _compute_column_centers(tiers: list[_DagDiagram]) -> tuple[dict[_Column, float], list[float]]:
    """Return the centre of each column, and the x coordinates of all their boundaries."""
    widths: dict[_Column, float] = defaultdict(float)
    for tier in tiers:
        for column, width in tier.compute_column_widths():
            widths[column] = max(widths[column], width + _COLUMN_GAP)
    columns = sorted(widths)
    *starts, end = accumulate((widths[column] for column in columns), initial=_MARGIN)
    centers = {
        column: start + widths[column] / 2 for column, start in zip(columns, starts, strict=True)
    }
    return centers, [*starts, end]


def _draw_curved_arrow(
    start: complex, end: complex, colour: str
) -> tuple[str, tuple[float, float]]:
    """Return a dashed Bézier arrow that curves upwards, and its midpoint. Points are complex."""
    direction = (end - start) / abs(end - start)
    normal = direction * (-1j if direction.real > 0 else 1j)
    control = (start + end) / 2 + normal * min(_LEVEL_HEIGHT, 8 + abs(end - start) / 5)
    tangent = (end - control) / abs(end - control)
    tip, midpoint = end - 4 * tangent, (start + 2 * control + end) / 4
    a, b, c, d, e = (
        f"{point.real:.1f} {point.imag:.1f}"
        for point in (start, control, tip, tip - tangent * (8 + 3j), tip - tangent * (8 - 3j))
    )
    arrowhead = f'<path d="M{c}L{d}L{e}z" fill="{colour}"/>'
    return svg.render_path(f"M{a}Q{b} {c}", colour, dashed=True) + arrowhead, (
        midpoint.real,
        midpoint.imag,
    )


def _format_caption(edges: list[Edge]) -> str:
    return "|".join(edge.label for edge in edges if edge.label != TERMINAL)


def _draw_text_box(x: float, y: float, content: str, colour: str, border: str) -> str:
    width = estimate_text_width(content, _LABEL_FONT_SIZE) + (2 if border == "none" else 8)
    return (
        f'<rect x="{x - width / 2:.1f}" y="{y - 7:.1f}" width="{width:.1f}" height="14" rx="4" '
        f'fill="white" stroke="{border}"/>'
        f"{svg.render_text(x, y + 4, content, _LABEL_FONT_SIZE, colour)}"
    )
