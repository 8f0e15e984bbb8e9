"""SVG and HTML primitives. All user-provided text passes through `escape_text`."""

import hashlib
import html
import math
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from sdp.formats.exports import INVALID_XML_CHARACTER

TEXT_COLOUR, MUTED_COLOUR, GRID_COLOUR = "#1f2933", "#66727f", "#dde2e7"
# The Okabe-Ito palette, which colour-blind readers can distinguish.
BLUE, VERMILION, PURPLE, GREEN, ORANGE = "#0072b2", "#d55e00", "#b0568c", "#009e73", "#e69f00"

#: The width in pixels beyond which a sentence continues in another row.
PAGE_WIDTH = 1000

_FONTS = "Helvetica, Arial, sans-serif"


class Svg(str):
    """An SVG document with its size in pixels. Jupyter displays it."""

    width: float
    height: float

    def _repr_svg_(self) -> str:
        return str(self)


class LazyFigure(NamedTuple):
    """A sentence's figure, rendered only if the sentence is selected."""

    id: str
    differs_from_gold: Callable[[], bool]
    draw: Callable[[], Svg]


def render_document(width: float, height: float, elements: Iterable[str]) -> Svg:
    size = f'width="{width:.0f}" height="{height:.0f}"'
    svg = Svg(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width:.0f} {height:.0f}" '
        f'font-family="{_FONTS}">\n<rect {size} fill="white"/>\n' + "\n".join(elements) + "\n</svg>"
    )
    svg.width, svg.height = width, height
    return svg


def stack_pictures(pictures: Sequence[Svg]) -> Svg:
    """Stack `pictures` vertically in one document."""
    elements, y = [], 0.0
    for picture in pictures:
        elements.append(f'<g transform="translate(0 {y:.0f})">{picture}</g>')
        y += picture.height
    return render_document(max(picture.width for picture in pictures), y, elements)


def wrap_picture(picture: Svg, boundaries: Sequence[float], margin: float) -> Svg:
    """Cut a wide `picture` into stacked strips, at some of the ascending x values `boundaries`."""
    if picture.width <= PAGE_WIDTH:
        return picture
    cuts, boundaries = [0.0], [*boundaries, picture.width]
    while (remaining := picture.width - cuts[-1]) > 0:
        max_width = PAGE_WIDTH - 2 * margin
        even_width = remaining / math.ceil(remaining / max_width)
        first_index = bisect_right(boundaries, cuts[-1])
        last_index = bisect_right(boundaries, cuts[-1] + max_width) - 1
        even_index = bisect_left(boundaries, cuts[-1] + even_width)
        cuts.append(boundaries[max(first_index, min(even_index, last_index))])
    # Pictures on one page share a namespace, so the id depends on the content.
    identifier = "p" + hashlib.sha256(picture.encode()).hexdigest()[:16]
    elements, height = [f'<defs><g id="{identifier}">{picture}</g></defs>'], round(picture.height)
    for row, (start, stop) in enumerate(pairwise(cuts)):
        elements.append(
            f'<svg x="{margin * bool(row)}" y="{row * height}" width="{stop - start:.1f}" '
            f'height="{height}" viewBox="{start:.1f} 0 {stop - start:.1f} {height}">'
            f'<use href="#{identifier}"/></svg>'
        )
    width = max(stop - start for start, stop in pairwise(cuts)) + 2 * margin
    return render_document(width, height * (len(cuts) - 1), elements)


def render_page(title: str, pictures: Iterable[str]) -> str:
    """Return an HTML page without scripts or external resources."""
    figures = "\n".join(f"<figure>{picture}</figure>" for picture in pictures)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape_text(title)}</title>
<style>
body {{ margin: 24px; background: white; color: {TEXT_COLOUR}; font-family: {_FONTS}; }}
h1 {{ margin: 0 16px 16px; font-size: 18px; }}
figure {{ margin: 0; border-top: 1px solid {GRID_COLOUR}; break-inside: avoid; }}
figure > svg {{ max-width: 100%; height: auto; }}
.arc:hover path {{ stroke-width: 3; }}
.arc:hover text {{ font-weight: bold; }}
</style>
</head>
<body>
<h1>{escape_text(title)}</h1>
{figures}
</body>
</html>"""


def escape_text(content: str) -> str:
    return html.escape(INVALID_XML_CHARACTER.sub("\ufffd", content))


def render_text(
    x: float, y: float, content: str, size: float, colour: str = TEXT_COLOUR, anchor: str = "middle"
) -> str:
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" fill="{colour}" '
        f'text-anchor="{anchor}">{escape_text(content)}</text>'
    )


def estimate_text_width(content: str, size: float) -> float:
    """Return a conservative width estimate, since the viewer's fonts are unknown."""
    return size * sum(map(_estimate_character_width, content))


def _estimate_character_width(character: str) -> float:
    if unicodedata.combining(character):
        return 0
    if unicodedata.east_asian_width(character) in "WF" or character in "mwMW@%—…":
        return 1
    return 0.36 if character in "fijlrtI .,:;'!|()-" else 0.74 if character.isupper() else 0.6


def render_legend(
    x: float, y: float, entries: Iterable[tuple[str, str, bool]]
) -> tuple[list[str], float]:
    """Return a legend row of (name, colour, dashed) `entries`, and its right x coordinate."""
    elements = []
    for name, colour, dashed in entries:
        elements.append(render_path(f"M{x:.1f} {y - 4:.1f}h18", colour, dashed))
        elements.append(render_text(x + 23, y, name, 11, colour, "start"))
        x += 38 + estimate_text_width(name, 11)
    return elements, x


def render_path(path: str, colour: str, dashed: bool = False, width: float = 1.3) -> str:
    dashes = ' stroke-dasharray="4 3"' if dashed else ""
    return f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width}"{dashes}/>'
