"""Arc diagrams: one tier of arcs per formalism, with the words aligned across tiers.

A long sentence is wrapped into rows. Each arc is drawn once, in its dependent's row, from a grey
copy of its head if that is in another row.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from sdp.graphs import BLANK, ROOT_LABEL, Graph, require_same_sentences
from sdp.pictures import svg
from sdp.pictures.svg import Svg, estimate_text_width

_MARGIN, _LEVEL_HEIGHT, _PORT_SPACING, _CORNER_RADIUS, _WORD_GAP = 16, 20, 7, 6, 14  # pixels
_WORD_FONT_SIZE, _ANNOTATION_FONT_SIZE, _LABEL_FONT_SIZE = 15, 10, 11

#: The style of an error class: its legend entry, its colour, and whether it is dashed.
_Style = tuple[str, str, bool]
_CORRECT: _Style = "right", svg.TEXT_COLOUR, False
_SPURIOUS: _Style = "not in gold", svg.VERMILION, False
_MISLABELLED: _Style = "wrong label", svg.PURPLE, False
_MISSED: _Style = "missed", svg.BLUE, True


class _StyledArc(NamedTuple):
    """An arc with its caption and style. A top has the head 0."""

    head: int
    dependent: int
    caption: str
    style: _Style

    @property
    def ends(self) -> tuple[int, int]:
        return min(self.head, self.dependent), max(self.head, self.dependent)


class _Tier(NamedTuple):
    """One graph's name, its rows of tags and frames, and its arcs by dependent."""

    name: str
    annotation_rows: list[Sequence[str]]
    incoming: Mapping[int, list[_StyledArc]]


class _ArcDiagram:
    """The layout of one tier in one row: each arc's level and ports (its ends on the words).

    Args:
        tier: The graph.
        forms: The words of the whole sentence.
        row: The tokens of the row.
        tokens: The token of each column: `row`, and the heads from other rows.
    """

    def __init__(self, tier: _Tier, forms: Sequence[str], row: range, tokens: list[int]) -> None:
        columns = {token: column for column, token in enumerate([0, *tokens])}
        arcs = sorted(
            _StyledArc(columns[head], columns[dependent], caption, style)
            for token in row
            for head, dependent, caption, style in tier.incoming[token]
        )
        self.name = tier.name
        self.words = [_style_word(forms[token - 1], token, row) for token in tokens]
        self.tops = [arc for arc in arcs if not arc.head]
        self.levels = _assign_levels([arc for arc in arcs if arc.head], len(tokens))
        self.depth = max(self.levels.values(), default=0) + bool(self.tops)
        self.annotation_rows = [
            [annotations[token - 1] if token in row else BLANK for token in tokens]
            for annotations in tier.annotation_rows
        ]
        self.ports = self._compute_port_offsets()

    def _compute_port_offsets(self) -> dict[tuple[_StyledArc, bool], float]:
        """Return each endpoint's offset from its word's centre, so that nested arcs never cross."""
        ends_by_word = defaultdict(list)
        for arc, level in self.levels.items():
            left, right = arc.ends
            side = 1 if left < right else -2  # a self-loop encloses the other ports
            ends_by_word[left].append(((side, -level), arc, False))
            ends_by_word[right].append(((-side, level), arc, True))
        for arc in self.tops:
            ends_by_word[arc.dependent].append(((0, 0), arc, True))
        ports = {
            (arc, is_right): _PORT_SPACING * (index - (len(word_ends) - 1) / 2)
            for word_ends in ends_by_word.values()
            for index, (_, arc, is_right) in enumerate(sorted(word_ends))
        }
        for arc in self.levels:
            if arc.head == arc.dependent:
                caption_width = estimate_text_width(arc.caption, _LABEL_FONT_SIZE)
                half_width = max(ports[arc, True], caption_width / 2 + _CORNER_RADIUS)
                ports[arc, False], ports[arc, True] = -half_width, half_width
        return ports

    def compute_column_widths(self) -> list[float]:
        """Return the minimum width of each word's column."""
        widths = [estimate_text_width(form, _WORD_FONT_SIZE) for form, _ in self.words]
        for row in self.annotation_rows:
            annotation_widths = (
                estimate_text_width(annotation, _ANNOTATION_FONT_SIZE) for annotation in row
            )
            widths = list(map(max, widths, annotation_widths))
        for (arc, is_right), offset in self.ports.items():
            index = arc.ends[is_right] - 1
            caption_width = 0 if arc.head else estimate_text_width(arc.caption, _LABEL_FONT_SIZE)
            widths[index] = max(widths[index], 2 * abs(offset) + caption_width)
        return widths

    def draw_elements(self, centers: Sequence[float], top: float) -> tuple[list[str], float]:
        """Return the SVG elements, and the y coordinate at which the next tier starts."""
        elements = []
        if self.name:
            elements.append(
                svg.render_text(_MARGIN, top + 18, self.name, 12, svg.MUTED_COLOUR, "start")
            )
            top += 22
        baseline = top + _LEVEL_HEIGHT * self.depth + 12
        elements += (self._draw_top(arc, centers, baseline) for arc in self.tops)
        # Low arcs come last, so that their labels cover the lines that pass behind them.
        elements += (self._draw_arc(arc, centers, baseline) for arc in reversed(self.levels))
        for x, (form, colour), *annotations in zip(
            centers, self.words, *self.annotation_rows, strict=True
        ):
            elements.append(svg.render_text(x, baseline + 17, form, _WORD_FONT_SIZE, colour))
            elements += (
                svg.render_text(
                    x, baseline + 31 + 13 * row, annotation, _ANNOTATION_FONT_SIZE, svg.MUTED_COLOUR
                )
                for row, annotation in enumerate(annotations)
                if annotation != BLANK
            )
        return elements, baseline + 30 + 13 * len(self.annotation_rows)

    def _draw_top(self, arc: _StyledArc, centers: Sequence[float], baseline: float) -> str:
        x = centers[arc.dependent - 1] + self.ports[arc, True]
        y = baseline - _LEVEL_HEIGHT * self.depth - 4
        return _draw_arrow(arc, f"M{x:.1f} {y}V{baseline - 4}", (x, baseline), (x, y))

    def _draw_arc(self, arc: _StyledArc, centers: Sequence[float], baseline: float) -> str:
        left, right = (centers[arc.ends[end] - 1] + self.ports[arc, end] for end in (False, True))
        y = baseline - _LEVEL_HEIGHT * self.levels[arc] - 2
        r = min(_CORNER_RADIUS, (right - left) / 2)
        path = (
            f"M{left:.1f} {baseline - 1}V{y + r}q0 {-r} {r} {-r}H{right - r:.1f}q{r} 0 {r} {r}"
            f"V{baseline - 1}"
        )
        tip = right if arc.dependent >= arc.head else left
        return _draw_arrow(arc, path, (tip, baseline), ((left + right) / 2, y))


def draw_graphs(
    graphs: Graph | Mapping[str, Graph],
    gold: Graph | Mapping[str, Graph] | None = None,
    title: str = "",
) -> Svg:
    """Render one sentence's graph, or its graphs by name. Errors against `gold` are coloured."""
    named = {"": graphs} if isinstance(graphs, Graph) else graphs
    golds = dict.fromkeys(named, gold) if isinstance(gold, Graph) else gold or {}
    first, *others = *named.values(), *golds.values()
    for other in others:
        require_same_sentences([first], [other])
    tiers = [_build_tier(name, graph, golds.get(name)) for name, graph in named.items()]
    elements, width, y = [], 0.0, _MARGIN / 2
    if title:
        elements.append(svg.render_text(_MARGIN, y + 16, title, 13, anchor="start"))
        width, y = estimate_text_width(title, 13) + 2 * _MARGIN, y + 24
    for diagrams in _wrap_rows(tiers, first.sentence.forms):
        centers, row_width = _compute_column_centers(diagrams)
        width = max(width, row_width)
        for diagram in diagrams:
            diagram_elements, y = diagram.draw_elements(centers, y)
            elements += diagram_elements
    if golds:
        styles = _CORRECT, _MISLABELLED, _SPURIOUS, _MISSED
        legend, legend_end = svg.render_legend(_MARGIN, y + 12, styles)
        elements, width, y = elements + legend, max(width, legend_end), y + 18
    return svg.render_document(width, y + _MARGIN / 2, elements)


def _build_tier(name: str, graph: Graph, gold: Graph | None) -> _Tier:
    incoming = defaultdict(list)
    for arc in _build_styled_arcs(graph, gold):
        incoming[arc.dependent].append(arc)
    annotation_rows = [row for row in (graph.sentence.tags, graph.frames) if set(row) != {BLANK}]
    return _Tier(name, annotation_rows, incoming)


def _wrap_rows(tiers: Sequence[_Tier], forms: Sequence[str]) -> Iterator[list[_ArcDiagram]]:
    """Yield the diagrams of each row. Rows fit `PAGE_WIDTH`, and have similar token counts."""
    start = 1

    def build_row(token_count: int) -> list[_ArcDiagram]:
        row = range(start, start + token_count)
        heads = {arc.head for tier in tiers for token in row for arc in tier.incoming[token]}
        tokens = sorted(heads.union(row) - {0})
        return [_ArcDiagram(tier, forms, row, tokens) for tier in tiers]

    def compute_row_width(token_count: int) -> float:
        return _compute_column_centers(build_row(token_count))[1]

    while remaining_count := len(forms) + 1 - start:
        max_count = min(remaining_count, svg.PAGE_WIDTH // _WORD_GAP)
        if compute_row_width(max_count) > svg.PAGE_WIDTH:
            max_width = float(svg.PAGE_WIDTH)
            max_count = bisect_right(range(max_count), max_width, 2, key=compute_row_width) - 1
        token_count = math.ceil(remaining_count / math.ceil(remaining_count / max_count))
        while token_count > 1 and compute_row_width(token_count) > svg.PAGE_WIDTH:
            token_count -= 1  # a shorter row can be wider, as copied heads have arrows
        yield build_row(token_count)
        start += token_count


def _style_word(form: str, token: int, row: range) -> tuple[str, str]:
    """Return a column's text and colour. An arrow points to the row of a copied head."""
    if token in row:
        return form, svg.TEXT_COLOUR
    return f"({'↑' if token < row.start else '↓'}{form})", svg.MUTED_COLOUR


def _group_labels_by_pair(graph: Graph) -> dict[tuple[int, int], set[str]]:
    labels = defaultdict(set)
    for _, top, label in graph.root_arcs:
        labels[0, top].add("top" if label == ROOT_LABEL else label)
    for head, dependent, label in graph.arcs:
        labels[head, dependent].add(label)
    return labels


def _build_styled_arcs(graph: Graph, gold: Graph | None) -> list[_StyledArc]:
    predicted = _group_labels_by_pair(graph)
    expected = predicted if gold is None else _group_labels_by_pair(gold)
    return [
        _StyledArc(*pair, caption, style)
        for pair in sorted(predicted.keys() | expected.keys())
        for caption, style in _generate_captions(
            predicted[pair], expected[pair], graph.confidences.get(pair)
        )
    ]


def _generate_captions(
    predicted: set[str], expected: set[str], confidence: float | None
) -> Iterator[tuple[str, _Style]]:
    """Yield the caption and style of each arc of a word pair. A confidence of 1.00 is omitted."""
    suffix = "" if confidence is None or confidence >= 0.995 else f" {confidence:.2f}"
    spurious, missed = sorted(predicted - expected), sorted(expected - predicted)
    yield from ((label + suffix, _CORRECT) for label in sorted(predicted & expected))
    for label, gold_label in zip(spurious, missed, strict=False):
        yield f"{label}{suffix} (gold: {gold_label})", _MISLABELLED
    yield from ((label + suffix, _SPURIOUS) for label in spurious[len(missed) :])
    yield from ((label, _MISSED) for label in missed[len(spurious) :])


def _assign_levels(arcs: Sequence[_StyledArc], token_count: int) -> dict[_StyledArc, int]:
    """Assign each arc, shortest first, the lowest level above the arcs that it overlaps."""
    heights, levels = [0] * (2 * token_count + 2), {}  # over the words and the gaps between them
    for arc in sorted(arcs, key=lambda arc: abs(arc.head - arc.dependent)):
        left, right = arc.ends
        covered = (
            slice(2 * left + 1, 2 * right) if left < right else slice(2 * left - 1, 2 * left + 2)
        )
        levels[arc] = max(heights[covered]) + 1
        heights[covered] = [levels[arc]] * (covered.stop - covered.start)
    return levels


def _compute_column_centers(tiers: Sequence[_ArcDiagram]) -> tuple[list[float], float]:
    """Return the word centres, spaced so that every caption fits, and the total width."""
    widths = [
        max(each) + _WORD_GAP
        for each in zip(*(tier.compute_column_widths() for tier in tiers), strict=True)
    ]
    gaps = [(left + right) / 2 for left, right in pairwise(widths)]
    items = [(arc, tier.ports) for tier in tiers for arc in tier.levels]
    for arc, ports in sorted(items, key=lambda item: abs(item[0].head - item[0].dependent)):
        left, right = arc.ends
        arc_width = sum(gaps[left - 1 : right - 1]) + ports[arc, True] - ports[arc, False]
        caption_width = estimate_text_width(arc.caption, _LABEL_FONT_SIZE)
        deficit = caption_width + 3 * _CORNER_RADIUS - arc_width
        for gap in range(left - 1, right - 1) if deficit > 0 else ():
            gaps[gap] += deficit / (right - left)
    centers = list(accumulate(gaps, initial=_MARGIN + widths[0] / 2))
    return centers, centers[-1] + widths[-1] / 2 + _MARGIN


def _draw_arrow(
    arc: _StyledArc, path: str, tip: tuple[float, float], center: tuple[float, float]
) -> str:
    (_, colour, dashed), (x, y) = arc.style, center
    width = estimate_text_width(arc.caption, _LABEL_FONT_SIZE) + 2
    return (
        f'<g class="arc">{svg.render_path(path, colour, dashed)}'
        f'<path d="M{tip[0]:.1f} {tip[1] + 1}l-3.2 -8h6.4z" fill="{colour}"/>'
        f'<rect x="{x - width / 2:.1f}" y="{y - 7}" width="{width:.1f}" height="14" fill="white"/>'
        f"{svg.render_text(x, y + 4, arc.caption, _LABEL_FONT_SIZE, colour)}</g>"
    )
