"""The token boundaries on which corpora disagree: inferred from one, and applied to raw text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from sdp.formats.accents import compose_accents
from sdp.graphs import BLANK, MAX_TOKENS, Morphology, Sentence
from sdp.graphs.sentence import get_blank_column

#: For each construction that a corpus has, whether it is one token. Others keep the default.
Tokenization = Mapping[str, bool]
TokenSpans = Sequence[tuple[int, int]]

#: A construction is decided if one variant has this many more occurrences than the other.
_MIN_MARGIN = 3
#: In fine-tuning, the initial model's decision counts as this many occurrences.
_PRIOR_COUNT = 20
#: The key of whether the corpus groups a word and its clitics as a CoNLL-U multiword token.
MULTIWORD_TOKENS = "multiword_tokens"


class _Construction(NamedTuple):
    #: The patterns of its parts, which are adjacent in raw text.
    parts: tuple[str, ...]
    #: Whether `tokens.find_token_spans` keeps it whole, so that a convention may split it.
    is_joined_by_default: bool = False


_URL = re.compile(r"(?:://|www\.)\S+")
_LETTER, _ALPHANUMERIC = r"[^\W\d_]", r"[^\W_]"
_PREFIX = (
    r"\b(?i:e|anti|arch|bi|co|counter|cross|de|ex|extra|inter|intra|macro|micro|mid|mini|multi|"
    r"neo|non|over|post|pre|pro|pseudo|quasi|re|semi|sub|super|tri|ultra|un|vice)"
)
_AUXILIARY = r"\b(?i:do|does|did|ca|wo|ai|is|are|was|were|has|have|had|could|would|should)"
_APOSTROPHE_CLITIC = r"(?i:n['’]t|['’](?:s|re|ve|ll|d|m))\b"
_CLITIC = re.compile(rf"(?<=\w){_APOSTROPHE_CLITIC}|(?<={_LETTER})(?i:not|nt|na|ta|m|ve|s)")
_CONSTRUCTIONS = {
    "hyphen": _Construction((rf"(?!\d ?- ?\d){_ALPHANUMERIC}", "[-‐‑]", _ALPHANUMERIC)),
    "prefix": _Construction((_PREFIX, "[-‐‑]", _ALPHANUMERIC)),
    "slash": _Construction((_LETTER, "/", _LETTER)),
    "number_range": _Construction(
        (r"(?<![\d-])(?!\d{3}-\d{4})\d{1,8}", "[-–]", r"\d{1,8}+(?!-\d)")
    ),
    "number_groups": _Construction((r"\b\d{1,4}", "-", r"\d{1,4}", "-", r"\d{2,4}\b")),
    "phone_number": _Construction((r"\b\d{3}", "-", r"\d{4}\b")),
    "number_slash": _Construction((r"\d", "/", r"\d")),
    "repeated_mark": _Construction(("[!?]", "[!?]")),
    "repeated_symbol": _Construction(("(?P<symbol>[*=_<>+~$])", "(?P=symbol)")),
    "long_ellipsis": _Construction((r"\.{3}", r"\.")),
    "emoticon": _Construction(("[:;]", r"-?[()DP](?!\S)")),
    "clitic": _Construction((_ALPHANUMERIC, _APOSTROPHE_CLITIC)),
    "unit": _Construction((r"\b\d[\d.,]{0,12}+", r"(?i:[ap]m|[ckm]?m|kg?|[gm]b|lbs?|ft)\b"), True),
    "cannot": _Construction((r"\b(?i:can)", r"(?i:not)\b"), True),
    "gonna": _Construction((r"\b(?i:gon|wan|got)", r"(?i:na|ta)\b"), True),
    "bare_negation": _Construction((_AUXILIARY, r"(?i:nt)\b"), True),
    "bare_clitic": _Construction(
        (r"\b(?:[Ii](?= ?(?:m|ve))|(?i:that|what|there)(?= ?s))", r"(?:m|ve|s)\b"), True
    ),
}


def infer_tokenization(
    sentences: Sequence[Sentence], prior: Tokenization | None = None
) -> dict[str, bool]:
    """Decide by majority which constructions a corpus writes as one token.

    Args:
        sentences: The tokenised corpus.
        prior: The initial model's tokenisation, in fine-tuning.

    Returns:
        The decisions. A construction that is too rare in `sentences` has none.
    """
    text = "\n".join(" ".join(sentence.forms) for sentence in sentences)
    text = _URL.sub("", text)  # its slashes and hyphens are no evidence
    tokenization = dict(prior or {})
    for name, (parts, _) in _CONSTRUCTIONS.items():
        joined_count, split_count = (len(re.findall(gap.join(parts), text)) for gap in ("", " "))
        margin = joined_count - split_count
        if abs(margin) >= (_PRIOR_COUNT if name in tokenization else _MIN_MARGIN):
            tokenization[name] = margin > 0
    if any(sentence.morphology and sentence.morphology.multiwords for sentence in sentences):
        tokenization[MULTIWORD_TOKENS] = True
    return tokenization


def retokenize_sentence(sentence: Sentence, tokenization: Tokenization) -> Sentence:
    """Convert a sentence of `sdp.formats.text` to a corpus's conventions.

    Args:
        sentence: A sentence with `text` and `spans`, in the default tokenisation.
        tokenization: The result of `infer_tokenization`.

    Returns:
        A sentence with the same text, and without tags and lemmas if its tokens changed.
    """
    text = sentence.text
    spans = _split_tokens(text, join_tokens(text, sentence.spans, tokenization), tokenization)
    if spans != sentence.spans and len(spans) <= MAX_TOKENS:
        forms = [text[start:end] for start, end in spans]
        sentence = replace(sentence, forms=forms, tags=(), lemmas=(), spans=spans)
    if tokenization.get(MULTIWORD_TOKENS) and (rows := _list_multiword_rows(sentence)):
        blanks = get_blank_column(len(sentence))
        morphology = Morphology(blanks, blanks, blanks, blanks, rows, has_metadata=False)
        sentence = replace(sentence, morphology=morphology)
    return sentence


def _list_multiword_rows(sentence: Sentence) -> list[tuple[int, list[str]]]:
    """Return the first word and the CoNLL-U row of each word that has clitics attached."""
    text, spans = sentence.text, sentence.spans
    ranges: dict[int, int] = {}  # maps the index of a last word to that of its first
    for index, (previous, (start, end)) in enumerate(pairwise(spans), 1):
        if previous[1] != start:
            continue
        word, _ = compose_accents(text[previous[0] : end])
        if _CLITIC.fullmatch(word, len(word) - (end - start)):
            ranges[index] = ranges.pop(index - 1, index - 1)
    rows = []
    for last, first in ranges.items():
        start, end = spans[first][0], spans[last][1]
        misc = "SpaceAfter=No" if last + 1 < len(spans) and spans[last + 1][0] == end else BLANK
        rows.append((first + 1, [f"{first + 1}-{last + 1}", text[start:end], *[BLANK] * 7, misc]))
    return rows


def join_tokens(text: str, spans: TokenSpans, tokenization: Tokenization) -> TokenSpans:
    """Merge the adjacent `spans` of `text` that are one token under `tokenization`."""
    composed, offsets = compose_accents(text)
    inner_offsets = {
        offsets[index]
        for name in _CONSTRUCTIONS
        if tokenization.get(name)
        for match in _compile_construction(name).finditer(composed)
        for index in range(match.start() + 1, match.end(match.lastindex or 0))
    }
    if not inner_offsets:
        return spans
    joined: list[tuple[int, int]] = []
    for start, end in spans:
        joined.append((joined.pop()[0] if start in inner_offsets else start, end))
    return joined


def _split_tokens(text: str, spans: TokenSpans, tokenization: Tokenization) -> TokenSpans:
    """Split each token that is exactly a construction of two tokens under `tokenization`."""
    inner_offsets = {
        (match.start(), match.end(2)): match.end(1)
        for name, construction in _CONSTRUCTIONS.items()
        if construction.is_joined_by_default and tokenization.get(name) is False
        for match in _compile_construction(name).finditer(text)
    }
    if not inner_offsets:
        return spans

    def split_span(start: int, end: int) -> Iterable[tuple[int, int]]:
        return pairwise(sorted({start, inner_offsets.get((start, end), start), end}))

    return [part for span in spans for part in split_span(*span)]


@cache
def _compile_construction(name: str) -> re.Pattern[str]:
    """Return a pattern with a group for each part. It is a lookahead, so matches may overlap."""
    return re.compile(f"(?=({')('.join(_CONSTRUCTIONS[name].parts)}))")
