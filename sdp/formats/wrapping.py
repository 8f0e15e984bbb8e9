"""Detection of hard-wrapped lines in raw text, whose line breaks do not end a sentence."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

#: The widths at which three lines suffice as evidence. Others require a whole paragraph.
_USUAL_WIDTHS = range(30, 133)
#: A line is full if it exceeds this fraction of the width with the next word. Fonts vary.
_FULL_FRACTION = 0.85
#: Buffered characters after which a paragraph is flushed: at a sentence end, or at any line.
_SOFT_LIMIT, _HARD_LIMIT = 10_000, 100_000
_LIST_ITEM = re.compile(r"(?:[-*+•]|#+|\d{1,2}[.)])\s|[-=*_]{3,}$")
_HEADING = re.compile(r"#+\s|[-=*_]{3,}$")
_SENTENCE_END = re.compile(r"[.!?][)\]'\"’”]{0,4}$")


def mark_continued_lines(lines: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Yield each line, and whether its sentence may continue on the next line."""
    previous = ""
    for paragraph, following in _split_paragraphs(lines):
        texts = [*map(str.strip, paragraph), following.strip()]
        width = _find_wrap_width(texts[:-1])
        for line, (text, next_text) in zip(paragraph, pairwise(texts), strict=True):
            is_wrapped = not _is_boundary(text, next_text) and (
                (width > 0 and _is_line_full(text, next_text, width))
                or _is_wrapped_locally(previous, text, next_text)
            )
            yield line, is_wrapped
            previous = text


def _split_paragraphs(lines: Iterable[str]) -> Iterator[tuple[list[str], str]]:
    """Yield lists of lines of bounded total size, each with the line that follows it."""
    paragraph, size = [], 0
    for line, next_text in pairwise(chain(lines, [""])):
        paragraph.append(line)
        size += len(line)
        text = line.strip()
        limit = _SOFT_LIMIT if _has_sentence_end(text) else _HARD_LIMIT
        if size > limit or _is_boundary(text, next_text.strip()):
            yield paragraph, next_text
            paragraph, size = [], 0


def _find_wrap_width(texts: Sequence[str]) -> int:
    """Return the width of a hard-wrapped paragraph of prose, or 0 for any other text.

    Lines that end in mid-sentence must be full, except for a title and 10% of the others.
    """
    width = max((len(text) for text in texts if " " in text), default=0)
    breaks = [
        (text, next_text)
        for text, next_text in pairwise(texts)
        if next_text[0].islower() or not _has_sentence_end(text)
    ]
    after_full_lines = [
        next_text for text, next_text in breaks if _is_line_full(text, next_text, width)
    ]
    is_filled = len(after_full_lines) >= max(0.9 * (len(breaks) - 1), len(breaks) / 2)
    is_list = width < _USUAL_WIDTHS.stop and not any(
        next_text[0].islower() for next_text in after_full_lines
    )
    return width if is_filled and not is_list and any(map(_has_sentence_end, texts)) else 0


def _is_wrapped_locally(previous_text: str, text: str, next_text: str) -> bool:
    if text.endswith(","):
        return True
    lengths = sorted(map(len, (previous_text, text, next_text)))
    is_full = lengths[-1] in _USUAL_WIDTHS and _is_line_full(text, next_text, lengths[-1])
    if next_text[0].islower():
        return is_full or (_has_sentence_end(next_text) and not _has_sentence_end(text))
    # The longest of three lines is always full, so a second one must have a similar length.
    return is_full and (
        lengths[1] > 0.8 * lengths[-1] or (not previous_text and _has_sentence_end(next_text))
    )


def _is_boundary(text: str, next_text: str) -> bool:
    return not text or not next_text or bool(_HEADING.match(text) or _LIST_ITEM.match(next_text))


def _is_line_full(text: str, next_text: str, width: int) -> bool:
    return len(text) + 1 + len(next_text.split(maxsplit=1)[0]) > _FULL_FRACTION * width


def _has_sentence_end(text: str) -> bool:
    return _SENTENCE_END.search(text[-8:]) is not None
