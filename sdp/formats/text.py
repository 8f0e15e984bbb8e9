"""Sentence splitting and tokenisation of raw English text, with character offsets."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, count, pairwise
from typing import IO

import nupunkt

from sdp.formats.accents import compose_accents
from sdp.formats.tokens import ABBREVIATIONS, MAX_CHARACTERS, find_token_spans
from sdp.formats.wrapping import mark_continued_lines
from sdp.graphs import BLIND_LAYOUT, MAX_TOKENS, Graph, Sentence
from structpred.files import StrPath, read_lines

_MAX_BUFFER_LENGTH = 10_000  # characters, after which complete sentences are flushed
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SPACES = str.maketrans("\t\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029", " " * 11)
_NON_SPACE = re.compile(r"\S")
_UP_TO_LAST_SPACE = re.compile(r".*\s")
_LONG_WORD = re.compile(r"(?<!\S)\S{200,}(?=\S{8})")
_NOT_SENTENCE_START = re.compile(
    "[,;:]"
    + "".join(rf"|(?<=\bNo\.{gap})\d|(?<=[A-Z]\.[A-Z]\.{gap})[a-z]" for gap in (r"\s", r"\r\n"))
)
#: Punkt treats any single capital as an initial, but these words do not continue a name.
_BOUNDARY_AFTER_INITIAL = re.compile(
    r"(?<=\s)[A-Z]\.\s+(?=(?:I|A|An|The|This|That|These|Those|There|It|Its|She|We|You|They|My|Our|Your|"
    r"His|Her|Their|But|And|If|In|On|As|When|What|Why|How|Then|However|He(?=\s+[a-z]))[\s,'’])"
)

# Punkt's default model treats words such as "all", "code" and "York" as abbreviations.
_PUNKT = nupunkt.PunktSentenceTokenizer(
    replace(nupunkt.load("default").parameters, abbrev_types=set(map(str.lower, ABBREVIATIONS)))
)


def sentences(text: str, name: str = "text") -> list[Sentence]:
    """Split English text into tokenised sentences.

    A sentence of over 10,000 tokens or 100,000 characters is split at white space, with a warning.

    Args:
        text: The raw text.
        name: The text's name for `Sentence.origin` and for warnings.

    Returns:
        The sentences, with ids from `"1"`. The token with span `(start, end)` is
        `text[sentence.offset + start : sentence.offset + end]`.
    """
    return list(stream(_LINE.findall(text), name))


def read_graphs(path: StrPath, part: str = "") -> Iterator[Graph]:
    """Read running text, or one sentence from each line if `part` is `lines`."""
    lines = (line + "\n" for _, line in read_lines(path))
    split = stream_lines if part else stream
    return (Graph(sentence, layout=BLIND_LAYOUT) for sentence in split(lines, str(path)))


class TextWriter:
    """Writes one sentence on each line."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file

    def __call__(self, graphs: Mapping[str, Graph]) -> None:
        (graph,) = graphs.values()
        text = graph.sentence.text or " ".join(graph.sentence.forms)
        self.file.write(text.translate(_SPACES) + "\n")


def stream(lines: Iterable[str], name: str = "text") -> Iterator[Sentence]:
    """Split lines of English text into tokenised sentences, lazily.

    Args:
        lines: Lines with their line ends, such as an open text file.
        name: The file name for `Sentence.origin` and for warnings.

    Yields:
        The same sentences as `sentences` returns for the concatenated lines.
    """
    identifiers = map(str, count(1))
    for line_number, offset, raw_text in _extract_sentences(lines):
        yield from _tokenize_sentence(raw_text, identifiers, name, line_number, offset)


def stream_lines(lines: Iterable[str], name: str = "text") -> Iterator[Sentence]:
    """Tokenise each line as one sentence, lazily.

    Args:
        lines: Lines with their line ends, such as an open text file.
        name: The file name for `Sentence.origin` and for warnings.

    Yields:
        A sentence for each line that is not blank. Its id is the line number, from 1. The further
        segments of an overlong line 7 have the ids `7.2`, `7.3` and so on.
    """
    offset = 0
    for line_number, line in enumerate(lines, 1):
        identifiers = chain([str(line_number)], map(f"{line_number}.{{}}".format, count(2)))
        start = offset + len(line) - len(line.lstrip())
        yield from _tokenize_sentence(line.strip(), identifiers, name, line_number, start)
        offset += len(line)


def _tokenize_sentence(
    raw_text: str, identifiers: Iterator[str], name: str, line_number: int, offset: int
) -> Iterator[Sentence]:
    """Yield the sentence of `raw_text`: none if it has no token, and several if it is overlong."""
    previous_start = 0
    for start, text, spans in _tokenize_segments(raw_text.translate(_SPACES)):
        if start and not previous_start:
            warnings.warn(
                f"{name}:{line_number}: a sentence has over {MAX_TOKENS:,} tokens or "
                f"{MAX_CHARACTERS:,} characters, so it is split into several",
                stacklevel=1,
            )
        line_number += raw_text.count("\n", previous_start, start)
        previous_start = start
        if spans:
            yield Sentence(
                [text[left:right] for left, right in spans],
                id=next(identifiers),
                text=text,
                spans=spans,
                offset=offset + start,
                origin=f"{name}:{line_number}",
            )


def _tokenize_segments(text: str) -> Iterator[tuple[int, str, list[tuple[int, int]]]]:
    """Split a sentence into segments within `MAX_CHARACTERS` and `MAX_TOKENS`.

    A segment ends at the last white space within the limits, or at the limit if there is none.

    Yields:
        Each segment's offset in `text`, its text, and its token spans in that text.
    """
    stop = 0
    while first_character := _NON_SPACE.search(text, stop):
        start = first_character.start()
        stop = start + MAX_CHARACTERS
        if stop < len(text) and (prefix := _UP_TO_LAST_SPACE.match(text, start, stop + 1)):
            stop = prefix.end()
        spans = find_token_spans(text[start:stop].rstrip())
        if len(spans) > MAX_TOKENS:
            gaps = (i for i in range(MAX_TOKENS, 0, -1) if spans[i - 1][1] < spans[i][0])
            token_count = next(gaps, MAX_TOKENS)
            stop, spans = start + spans[token_count][0], spans[:token_count]
        yield start, text[start:stop].rstrip(), spans


def _extract_sentences(lines: Iterable[str]) -> Iterator[tuple[int, int, str]]:
    """Yield each sentence's first line number, character offset and text."""
    passage, line_number, offset = "", 1, 0
    for line, is_continued in mark_continued_lines(lines):
        passage += line
        if is_continued and len(passage) < _MAX_BUFFER_LENGTH:
            continue
        pieces = _split_sentences(passage)
        passage = pieces.pop() if is_continued and len(pieces[-1]) <= MAX_CHARACTERS else ""
        for piece in pieces:
            if raw_text := piece.strip():
                indent = piece.index(raw_text[0])
                yield line_number + piece.count("\n", 0, indent), offset + indent, raw_text
            line_number, offset = line_number + piece.count("\n"), offset + len(piece)


def _split_sentences(passage: str) -> list[str]:
    """Split `passage` before each sentence except the first. No character is dropped."""
    composed, offsets = compose_accents(passage)
    # Punkt takes quadratic time on a long run of punctuation.
    masked = _LONG_WORD.sub(lambda word: "x" * len(word[0]), composed)
    starts = [start for start, _ in _PUNKT.span_tokenize(masked)][1:]
    boundaries = {start for start in starts if not _NOT_SENTENCE_START.match(composed, start)}
    boundaries.update(match.end() for match in _BOUNDARY_AFTER_INITIAL.finditer(masked))
    spans = pairwise([0, *sorted(boundaries), len(composed)])
    return [passage[offsets[start] : offsets[end]] for start, end in spans]
