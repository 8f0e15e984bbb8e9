"""Text with combining accents (NFD) as patterns expect it (NFC), with offsets into the original."""

import re
from collections.abc import Sequence
from unicodedata import normalize

_MARKS = "\u0300-\u036f\u1161-\u11ff\u3099\u309a"  # accents, Hangul jamo and kana voicing marks
_ACCENTED_CHARACTER = re.compile(f"[^{_MARKS}][{_MARKS}]{{1,4}}")


def compose_accents(text: str) -> tuple[str, Sequence[int]]:
    """Return the composed text, and the offset in `text` of each character and of the end."""
    if text.isascii() or not _ACCENTED_CHARACTER.search(text):
        return text, range(len(text) + 1)
    parts: list[str] = []
    offsets: list[int] = []
    start = 0
    for match in _ACCENTED_CHARACTER.finditer(text):
        if len(character := normalize("NFC", match[0])) == 1:
            parts += text[start : match.start()], character
            offsets += range(start, match.start() + 1)
            start = match.end()
    return "".join(parts) + text[start:], [*offsets, *range(start, len(text) + 1)]
