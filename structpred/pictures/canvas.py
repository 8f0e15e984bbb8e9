"""Shared plotting code: lazy import of matplotlib without `pyplot`, colours, and saving."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from structpred.files import InputError, StrPath, replace_file_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, ORANGE, BLACK, GREY = "#1f6fb2", "#d9730d", "#222222", "#b4b4b4"
#: Disables math and TeX markup in user-supplied text.
PLAIN_TEXT_OPTIONS: dict[str, Any] = {"parse_math": False, "usetex": False}

_FORMATS = ("png", "svg", "pdf")


def create_figure(width: float, height: float, path: StrPath | None) -> "Figure":
    """Validate the extension of `path`, and create a figure of `width` × `height` inches."""
    if path is not None and _get_image_format(path) not in _FORMATS:
        raise InputError(f"{path}: a picture's name must end in .png, .svg or .pdf")
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("pictures need matplotlib: pip install 'structpred[plot]'") from error
    return Figure((width, height), layout="constrained")


def save_figure(figure: "Figure", path: StrPath | None) -> "Figure":
    if path is not None:
        with replace_file_atomically(path) as temporary_path:
            figure.savefig(
                temporary_path, format=_get_image_format(path), dpi=150, bbox_inches="tight"
            )
    return figure


def sanitize_label(name: str, max_length: int) -> str:
    """Truncate `name` to `max_length`, and replace the control characters that SVG forbids."""
    text = "".join(character if character.isprintable() else "?" for character in str(name))
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
    )


def _get_image_format(path: StrPath) -> str:
    return Path(path).suffix.lower().removeprefix(".")
