"""Marginals as heat maps."""

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from structpred.arrays import Array, convert_to_floats
from structpred.files import StrPath
from structpred.pictures.canvas import (
    PLAIN_TEXT_OPTIONS,
    create_figure,
    sanitize_label,
    save_figure,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

#: The same scale in every picture, so that two of them can be compared.
COLOUR_SCALE: dict[str, Any] = {"cmap": "Blues", "vmin": 0.0, "vmax": 1.0}
MAX_PANELS = 16

_CELL_INCHES, _MAX_PANEL_INCHES, _MARGIN_INCHES = 0.4, 12.0, 1.2
_MAX_PANEL_COLUMNS, _MAX_TICKS, _MAX_LABEL_LENGTH = 4, 60, 24
_MAX_ANNOTATED_SIZE, _MIN_ANNOTATED_VALUE = 30, 0.05


def plot_marginals(
    marginals: Any,
    path: StrPath | None = None,
    *,
    row_labels: Sequence[str] | None = None,
    column_labels: Sequence[str] | None = None,
) -> "Figure":
    """Draw marginals as a heat map, on a scale from 0 to 1. A small one also shows the values.

    Args:
        marginals: An array or a tensor, such as `infer_marginals(graph)[x]`, of shape `[column]`,
            `[row, column]` or `[panel, row, column]`, with up to 16 panels.
        path: A `.png`, `.svg` or `.pdf` file to save the drawing in; None to save nothing.
        row_labels: A label for each row; None for the indices.
        column_labels: A label for each column; None for the indices.

    Returns:
        The matplotlib figure.

    Raises:
        TypeError: If `marginals` is not an array of numbers.
        ValueError: If `marginals` has another shape, or the number of labels does not match it.
        InputError: If `path` has another extension.
        ImportError: If matplotlib is not installed.
    """
    panels = _read_panels(marginals)
    panel_count, row_count, column_count = panels.shape
    for name, labels, count in (
        ("row", row_labels, row_count),
        ("column", column_labels, column_count),
    ):
        if labels is not None and len(labels) != count:
            raise ValueError(f"{name}_labels has {len(labels)} labels for {count} {name}s")
    grid_columns = min(panel_count, _MAX_PANEL_COLUMNS)
    grid_rows = ceil(panel_count / grid_columns)
    width, height = (
        min(_CELL_INCHES * count, _MAX_PANEL_INCHES) + _MARGIN_INCHES
        for count in (column_count, row_count)
    )
    figure = create_figure(grid_columns * width + _MARGIN_INCHES, grid_rows * height, path)
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(grid_rows, grid_columns, index + 1)
        image = axes.imshow(panel, aspect="auto", interpolation="nearest", **COLOUR_SCALE)
        axes.set_title(f"[{index}]" if panel_count > 1 else "")
        _set_tick_labels(axes.yaxis, row_labels)
        _set_tick_labels(axes.xaxis, column_labels, rotation=45, ha="right", rotation_mode="anchor")
        if max(panel.shape) <= _MAX_ANNOTATED_SIZE:
            _annotate_cells(axes, panel)
    figure.colorbar(image, ax=figure.axes, label="marginal")
    return save_figure(figure, path)


def _read_panels(marginals: Any) -> Array:
    if not (hasattr(marginals, "shape") or isinstance(marginals, list | tuple)):
        raise TypeError(
            f"plot_marginals takes an array, such as marginals[x], not {type(marginals).__name__}"
        )
    values = convert_to_floats(marginals, "marginals")
    if values.ndim > 3 or values.size == 0 or (values.ndim == 3 and len(values) > MAX_PANELS):
        raise ValueError(
            f"marginals must have shape [row, column], or that for up to {MAX_PANELS} panels, "
            f"not {values.shape}; select a part"
        )
    return values[(None,) * (3 - values.ndim)]


def _set_tick_labels(axis: "Axis", labels: Sequence[str] | None, **options: Any) -> None:
    if labels is None:
        axis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
        return
    ticks = range(0, len(labels), ceil(len(labels) / _MAX_TICKS))
    texts = [sanitize_label(labels[tick], _MAX_LABEL_LENGTH) for tick in ticks]
    axis.set_ticks(ticks, texts, **options, **PLAIN_TEXT_OPTIONS)


def _annotate_cells(axes: "Axes", panel: Array) -> None:
    for row, column in np.argwhere(panel >= _MIN_ANNOTATED_VALUE):
        value = panel[row, column]
        colour = "white" if value > 0.6 else "black"
        axes.text(column, row, f"{value:.2f}", color=colour, ha="center", va="center", size=8)
