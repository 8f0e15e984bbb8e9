"""The SVG renderer for Jupyter, injected by `sdp` because `pictures` is a higher layer."""

from collections.abc import Callable
from typing import Any

_renderer: Callable[[Any], str]


def register_renderer(renderer: Callable[[Any], str]) -> None:
    """Set the function that converts a `Graph` or a `Dag` to SVG."""
    global _renderer
    _renderer = renderer


def render_svg(graph: Any) -> str:
    """Return the SVG of a `Graph` or a `Dag`, from the registered renderer."""
    return _renderer(graph)
