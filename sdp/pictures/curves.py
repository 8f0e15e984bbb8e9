"""Learning curves: the training loss and dev score of each epoch."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from sdp.pictures import svg
from sdp.pictures.svg import Svg

_WIDTH, _HEIGHT = 640, 250  # of a panel
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 616, 50, 208  # of its plot
_COLOURS = svg.BLUE, svg.VERMILION, svg.GREEN, svg.PURPLE, svg.ORANGE, svg.TEXT_COLOUR

#: The values of each series, by epoch number.
_SeriesByName = Mapping[str, Mapping[int, float]]


def learning_curve(history: Sequence[Mapping[str, Any]]) -> Svg:
    """Render the dev LF and the training loss of each epoch as SVG.

    Args:
        history: The epoch records of a model's `history.json`. Each has `loss` and `loss_name`, and
            optionally `lf` and `task_lf`. Non-finite values are skipped.

    Returns:
        The SVG document. It has a dev panel only if some epoch has a finite `lf`.
    """
    losses: dict[str, dict[int, float]] = defaultdict(dict)
    scores: dict[str, dict[int, float]] = defaultdict(dict)
    for epoch_number, epoch in enumerate(history, 1):
        if _is_finite(epoch["loss"]):
            losses[epoch["loss_name"]][epoch_number] = epoch["loss"]
        by_task = epoch.get("task_lf", {})
        overall = {"all tasks": epoch.get("lf")} if len(by_task) != 1 else {}
        for task, lf in (by_task | overall).items():
            if _is_finite(lf):
                scores[task][epoch_number] = 100 * lf
    panels = [_draw_panel("Training loss a sentence", losses, len(history))]
    if scored := [(e["lf"], -n) for n, e in enumerate(history, 1) if _is_finite(e.get("lf"))]:
        best, negated_epoch = max(scored)
        title = f"Dev LF: at best {100 * best:.2f}, after epoch {-negated_epoch}"
        panels.insert(0, _draw_panel(title, scores, len(history)))
    return svg.stack_pictures(panels)


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _draw_panel(title: str, series: _SeriesByName, epoch_count: int) -> Svg:
    values = [value for line in series.values() for value in line.values()] or [0]
    ticks = _compute_ticks(min(values), max(values))

    def scale_x(epoch: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (epoch - 0.5) / max(epoch_count, 1)

    def scale_y(value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (value - ticks[0]) / (ticks[-1] - ticks[0])

    elements = [svg.render_text(_LEFT, 20, title, 13, anchor="start")]
    muted = svg.MUTED_COLOUR
    for tick in ticks:
        y = scale_y(tick)
        elements.append(svg.render_path(f"M{_LEFT} {y:.1f}H{_RIGHT}", svg.GRID_COLOUR, width=1))
        elements.append(svg.render_text(_LEFT - 8, y + 4, f"{tick:g}", 11, muted, "end"))
    for epoch in _compute_ticks(0, epoch_count, 10):
        if 1 <= epoch <= epoch_count and epoch == int(epoch):
            elements.append(svg.render_text(scale_x(epoch), _BOTTOM + 16, f"{epoch:g}", 11, muted))
    elements.append(svg.render_text((_LEFT + _RIGHT) / 2, _BOTTOM + 32, "epoch", 11, muted))
    colours = dict(zip(series, cycle(_COLOURS)))
    for name, line in series.items():
        points = [f"{scale_x(epoch):.1f} {scale_y(value):.1f}" for epoch, value in line.items()]
        dots = "".join(f"M{point}m-1.2 0a1.2 1.2 0 1 0 0 -0.01" for point in points)
        elements.append(svg.render_path("M" + "L".join(points) + dots, colours[name], width=1.8))
    entries = [(name, colour, False) for name, colour in colours.items()]
    legend, legend_end = svg.render_legend(_LEFT, 38, entries)
    return svg.render_document(max(_WIDTH, legend_end), _HEIGHT, elements + legend)


def _compute_ticks(low: float, high: float, max_intervals: int = 6) -> list[float]:
    """Return two or more ticks that enclose [low, high], spaced by 1, 2 or 5 times 10^k."""
    min_step = ((high - low) or abs(high) or 1) / max_intervals
    power = 10 ** math.floor(math.log10(min_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)
    first = math.floor(low / step)
    return [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
