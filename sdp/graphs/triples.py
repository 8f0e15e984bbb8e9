"""Predicate-argument triples: a graph's arcs as relations between words and multiword terms."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sdp.graphs.sentence import Sentence

#: The labels in DM, PAS, PSD and UD that join the words of one term.
_TERM_LABEL = re.compile(r"compound|mwe|noun_ARG1|NE|flat(?::\w+)?|fixed|goeswith")
#: The labels that attach a determiner or punctuation.
_FUNCTION_LABEL = re.compile(r"BV|det_ARG1|punct_ARG1|det(?::\w+)?|punct")
#: Negative determiners are kept, since omitting one would invert the meaning.
_NEGATIVE_DETERMINERS = {"no", "neither"}
_HYPHENS = {"-", "‐", "‑", "–"}


class Triple(NamedTuple):
    """A predicate with one of its arguments.

    Args:
        predicate: The text of the arc's head, or of the multiword term that contains it.
        role: The arc's label.
        argument: The text of the arc's dependent, or of the multiword term that contains it.
        confidence: The parser's confidence in the arc, or None if the graph has none.
        predicate_tokens: The token numbers of `predicate`, from 1.
        argument_tokens: The token numbers of `argument`, from 1.
    """

    predicate: str
    role: str
    argument: str
    confidence: float | None
    predicate_tokens: range
    argument_tokens: range


def build_triples(
    sentence: Sentence,
    arcs: Sequence[tuple[int, int, str]],
    confidences: Mapping[tuple[int, int], float],
) -> list[Triple]:
    """Return the triples of `arcs`, as `Graph.extract_triples` describes."""
    forms = sentence.forms
    terms = _find_terms(forms, (arc[:2] for arc in arcs if _TERM_LABEL.fullmatch(arc[2])))
    text, spans = sentence.compute_anchors()

    def get_text(tokens: range) -> str:
        return text[spans[tokens[0] - 1][0] : spans[tokens[-1] - 1][1]]

    triples: dict[tuple[range, str, range], Triple] = {}
    for head, dependent, label in arcs:
        predicate, argument = terms[head - 1], terms[dependent - 1]
        is_omitted = _FUNCTION_LABEL.fullmatch(label) and _NEGATIVE_DETERMINERS.isdisjoint(
            (forms[head - 1].lower(), forms[dependent - 1].lower())
        )
        if predicate != argument and not is_omitted:
            confidence = confidences.get((head, dependent))
            triples.setdefault(
                (predicate, label, argument),
                Triple(
                    get_text(predicate), label, get_text(argument), confidence, predicate, argument
                ),
            )
    return list(triples.values())


def _find_terms(forms: Sequence[str], links: Iterable[tuple[int, int]]) -> list[range]:
    """Return each token's term: its longest run of tokens that `links` or hyphens connect."""
    components = list(range(len(forms) + 1))  # a union-find forest over the token numbers

    def find_root(token: int) -> int:
        while components[token] != token:
            components[token] = components[components[token]]
            token = components[token]
        return token

    for head, dependent in links:
        components[find_root(head)] = find_root(dependent)
    terms: list[range] = []
    while (start := len(terms) + 1) <= len(forms):
        stop = start + 1
        for token in range(stop, len(forms) + 1):
            if find_root(token) == find_root(start):
                stop = token + 1
            elif forms[token - 1] not in _HYPHENS or token > stop:
                break
        terms += [range(start, stop)] * (stop - start)
    return terms
