"""English tokenisation as in WeScience: Moses, with split hyphens and Penn Treebank clitics."""

import re
from itertools import pairwise

from sacremoses import MosesTokenizer

from sdp.formats.accents import compose_accents

#: The maximum length of the input of `find_token_spans`, which callers enforce.
MAX_CHARACTERS = 100_000

_MOSES = MosesTokenizer("en")
_MOSES.NONBREAKING_PREFIXES += [
    *("etc", "al", "cf", "ca", "c", "p", "pp", "vol", "ed", "eds", "Fig", "Eq", "approx", "dept"),
    *("Inc", "Ltd", "Co", "Jr", "Ave", "Mt", "Sept", "a.m", "p.m", "U.S", "U.K", "U.N", "Ph.D"),
]
#: Abbreviations, without their final period.
ABBREVIATIONS = [prefix for prefix in _MOSES.NONBREAKING_PREFIXES if "#" not in prefix]

_INVISIBLE = [*range(0x20), 0x7F, 0x200B, 0xFEFF]
#: An ANSI colour or erase sequence, as in text that was captured from a terminal.
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]{0,40}[mK]")
#: A one-to-one character mapping, which preserves offsets.
_ASCII_TRANSLATION = str.maketrans("‘’“”", "''\"\"") | dict.fromkeys(_INVISIBLE, " ")

#: Patterns that are one token, regardless of the boundaries from Moses.
_PROTECTED_TOKEN = re.compile(
    r"""
      \b(?: (?i:[a-z]{2,10}+://|www\.) | (?:\w[\w-]{0,63}+\.){1,8}[a-z]{2,6}(?=/\w) )
      (?: [^\s<>"()\[\]…—] | \([^\s<>"()]{0,200}\) | \[[^\s<>"\[\]]{0,200}\](?!\() ){1,2000}
      (?<![.,;:!?'])                                            # a URL, with balanced brackets
    | \b[\w.+-]{1,64}+(?<!-)@\w{1,64}(?:[.-]\w{1,64}){0,8}      # an email address
    | \b(?:\w[\w-]{0,63}+\.){1,8}(?:com|org|net|edu|gov|io)\b   # a domain name
    | (?<!\w)(?:@\w{1,64}(?:[.-]\w{1,64}){0,8}){1,2}            # @name, @name@example.org
    | (?<![\w&])\#(?=\d{0,8}[^\W\d])                            # #tag, but not the number #1
      [\w\u0900-\u0e7f]{1,200}                                  # Indic vowel signs are not \w
    | \b(?!(?i:mid|pre|post|early|late|circa|top|under|over)-)  # mid-1990s is two words
      (?: (?:[A-Z][^\W_]{0,15}-){1,3} | [^\W\d_]{3,20}- )
      \d{1,8}(?:[.-]\d{1,8}){0,2}[^\W_]{0,4}\b                  # IL-2, SARS-CoV-2, GPT-3.5
    | </?\w{1,20}/?>                                            # a tag
    | (?i:n't)\b
    | (?<=\w)'(?i:s|re|ve|ll|d|m)\b
    | \b\w++'(?!(?i:s|t|re|ve|ll|d|m)\b)\w+                     # O'Brien
    | \b[A-Z]{1,4}(?:\+\+?|\#|\$|&[A-Z]{1,2}\b)                 # C++, US$, AT&T
    | \b\d++(?::\d++)+(?:,\d{3}\b)*                             # 10:30, 1:50,000
    | -[LR][RSC]B- | `` | (?<!')''(?!['\w])                     # Penn Treebank punctuation
    | -> | --+ | \.\.\. | [-`]
    """,
    re.VERBOSE,
)
_FULL_STOP = re.compile(r"(?<!\.)\.(?=[\s)\]'\"]{0,8}$)")
#: Accents, emoji modifiers and joiners, which belong to the character before them.
_COMBINING_MARKS = re.compile("(?:[\u0300-\u036f\ufe0f\U0001f3fb-\U0001f3ff]|\u200d\\S)+")


def find_token_spans(sentence: str) -> list[tuple[int, int]]:
    """Return the start and end offset of each token of `sentence`."""
    composed, offsets = compose_accents(sentence)
    normalized = _COLOUR_CODE.sub(lambda code: " " * len(code[0]), composed)
    # Moses uses DOTMULTI as its placeholder for an ellipsis.
    normalized = normalized.translate(_ASCII_TRANSLATION).replace("DOTMULTI", "dotmulti")
    boundaries, end = {0, len(normalized)}, 0
    for token in _MOSES.tokenize(normalized, escape=False):
        if (start := normalized.find(token, end)) >= 0:
            end = start + len(token)
            boundaries.update((start, end))
    for match in _PROTECTED_TOKEN.finditer(normalized):
        boundaries.difference_update(range(*match.span()))
        boundaries.update(match.span())
    if final_period := _FULL_STOP.search(normalized):
        boundaries.update(final_period.span())
    for match in _COMBINING_MARKS.finditer(normalized):
        start, end = match.span()
        if normalized[start - 1 : start].strip():
            boundaries.difference_update(range(start, end + normalized[end : end + 1].isalpha()))
    spans = pairwise(sorted(boundaries))
    return [(offsets[a], offsets[b]) for a, b in spans if not normalized[a].isspace()]
