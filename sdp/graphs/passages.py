"""Splitting UCCA passages into sentences, joining sentences, and simplifying DAGs."""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice, pairwise
from typing import Any

from sdp.graphs.dag import (
    ENHANCED_ONLY,
    LABELLED_ROOT,
    PUNCTUATION,
    ROOT,
    TERMINAL,
    Dag,
    Edge,
    get_first_token,
    iterate_tokens,
)
from sdp.graphs.sentence import Sentence
from sdp.graphs.whitespace import ParseFunction, parse_without_whitespace

#: In a side record: the tokens that begin a paragraph, except the first.
PARAGRAPHS_KEY = "paragraphs"
#: In a side record: the passage's file within its directory.
FILE_KEY = "file"
#: In a side record: the DAG is one sentence of a passage, and is not split again.
SPLIT_KEY = "split"

_SENTENCE_TERMINATORS = {".", "?", "!"}
_CLOSING_PUNCTUATION = {*_SENTENCE_TERMINATORS, "”", "’", "»", "''", ")", "]"}
_QUOTE = '"'
#: UCCA's corpora make the period of an abbreviation a token of its own.
_ABBREVIATION = re.compile(r"[A-Z]|(?:\w\.)+\w|Mrs?|Ms|Dr|Prof|Sgt|St|Mt|Jr|Sr|Bros|Inc|No|vs")
_CONTINUATIONS = {",", ";", ":", "..."}


def simplify_dag(dag: Dag) -> Dag:
    """Return `dag` without linkages, implicit units, node labels and parallel primary edges."""
    edges: dict[tuple, Edge] = {}
    for edge in dag.edges:
        if dag.yield_masks[edge.parent] and dag.yield_masks[edge.child]:
            edges.setdefault((edge.parent, edge.child, edge.remote and edge.label), edge)
    side = {
        key: dag.side[key]
        for key in (PARAGRAPHS_KEY, SPLIT_KEY, ENHANCED_ONLY, LABELLED_ROOT)
        if key in dag.side
    }
    return replace(dag, edges=_renumber_edges(edges.values(), dag.tokens), labels={}, side=side)


def split_passage(passage: Dag) -> list[Dag]:
    """Split an annotated UCCA passage into sentences, for training and drawing.

    No boundary splits a unit, so the result depends on the annotation; parsing uses
    `split_by_tokens`. Linkages and remote edges between sentences are dropped.

    Args:
        passage: The DAG to split.

    Returns:
        One DAG for each sentence; or `[passage]` if it is already split or is not UCCA.
    """
    if passage.scheme != "ucca" or (passage.side.get(SPLIT_KEY) and all(passage.incoming[1:])):
        return [passage]
    return split_after_tokens(passage, find_sentence_ends(passage, find_unit_boundaries(passage)))


def split_by_tokens(passage: Dag) -> list[Dag]:
    """Split a UCCA passage into sentences without edges. Its annotation is never read."""
    return split_after_tokens(
        replace(passage, edges=()), find_sentence_ends(passage, _find_allowed_ends(passage))
    )


def _find_allowed_ends(passage: Dag) -> set[int]:
    """Return the tokens that end a paragraph, or after which the forms allow a boundary."""
    forms = ("", *passage.sentence.forms)
    is_cased = any(form[:1].isupper() for form in forms)
    allowed = {start - 1 for start in passage.side.get(PARAGRAPHS_KEY, ())}
    for token in passage.tokens[:-1]:
        previous, form, following = forms[token - 1 : token + 2]
        is_abbreviation = form == "." and _ABBREVIATION.fullmatch(previous)
        is_continued = following in _CONTINUATIONS or (is_cased and following[:1].islower())
        if not (is_abbreviation or is_continued or form in _CONTINUATIONS):
            allowed.add(token)
    return allowed


def find_sentence_ends(passage: Dag, allowed: Collection[int]) -> list[int]:
    """Return each sentence's last token: a paragraph end, or a terminator with closing quotes.

    A boundary that is not in `allowed` is skipped.
    """
    forms, punctuation = passage.sentence.forms, passage.punctuation
    if passage.side.get(SPLIT_KEY):
        return [len(forms)]
    paragraph_starts = set(passage.side.get(PARAGRAPHS_KEY, ()))
    last_word = max((token for token in passage.tokens if token not in punctuation), default=0)
    ends = []
    has_word = has_terminator = is_in_quotes = False
    for token, (form, following) in enumerate(pairwise(forms), 1):
        has_word |= token not in punctuation
        is_in_quotes ^= form == _QUOTE
        has_terminator = form in _SENTENCE_TERMINATORS or (has_terminator and token in punctuation)
        is_closing_next = following in _CLOSING_PUNCTUATION or (
            is_in_quotes and following == _QUOTE
        )
        is_end = token + 1 in paragraph_starts or (has_terminator and not is_closing_next)
        if is_end and has_word and token < last_word and token in allowed:
            ends.append(token)
            has_word = has_terminator = False
        is_in_quotes &= token + 1 not in paragraph_starts
    return [*ends, len(forms)]


def find_unit_boundaries(passage: Dag) -> set[int]:
    """Return the tokens after which a boundary would not split the words of any unit."""
    interior_mask = 0
    for edge in passage.outgoing[ROOT]:
        if not edge.remote and (mask := passage.yield_masks[edge.child] & passage.word_mask):
            interior_mask |= (1 << mask.bit_length() - 1) - (1 << get_first_token(mask))
    return set(passage.tokens).difference(iterate_tokens(interior_mask))


def split_after_tokens(passage: Dag, ends: Sequence[int]) -> list[Dag]:
    """Split after each of `ends`: tokens from `find_unit_boundaries`, including the last one."""
    sentence_indices = _assign_nodes_to_sentences(passage, ends)
    edges: list[list[Edge]] = [[] for _ in ends]
    next_unit = passage.size
    for edge in passage.edges:
        index = sentence_indices[edge.child]
        if edge.parent == ROOT or sentence_indices[edge.parent] == index:
            edges[index].append(edge)
        elif edge.remote:
            continue
        elif edge.label == TERMINAL:  # punctuation under a unit of another sentence
            edges[index] += Edge(ROOT, next_unit, PUNCTUATION), edge._replace(parent=next_unit)
            next_unit += 1
        else:
            edges[index].append(edge._replace(parent=ROOT))
    return [
        _extract_sentence(
            passage, range(start + 1, end + 1), edges[i], f"{passage.sentence.id}.{i + 1}"
        )
        for i, (start, end) in enumerate(pairwise([0, *ends]))
    ]


def _assign_nodes_to_sentences(passage: Dag, ends: Sequence[int]) -> list[int]:
    """Return each node's sentence index, by its words, punctuation or parent; -1 for a linkage."""
    sentence_indices = [0] + [-1] * (passage.size - 1)
    for node in passage.topological_order:
        if mask := passage.yield_masks[node]:
            sentence_indices[node] = bisect_left(
                ends, get_first_token(mask & passage.word_mask or mask)
            )
        for edge in passage.outgoing[node]:
            if not edge.remote:
                sentence_indices[edge.child] = sentence_indices[node]
    return sentence_indices


def _extract_sentence(passage: Dag, tokens: range, edges: list[Edge], identifier: str) -> Dag:
    sentence, span = passage.sentence, slice(tokens.start - 1, tokens.stop - 1)
    if tokens != passage.tokens:
        columns = sentence.forms[span], sentence.tags[span], sentence.lemmas[span]
        sentence = Sentence(*columns, id=identifier, origin=sentence.origin)
    punctuation = [number for number, token in enumerate(tokens, 1) if token in passage.punctuation]
    return Dag(
        sentence, _renumber_edges(edges, tokens), passage.scheme, {}, punctuation, {SPLIT_KEY: True}
    )


def join_sentences(dags: Sequence[Dag]) -> Dag:
    """Join consecutive sentences under one root. The result has the first sentence's id."""
    if len(dags) == 1:
        return dags[0]
    sentences = [dag.sentence for dag in dags]
    *token_offsets, length = accumulate(map(len, sentences), initial=0)
    edges, punctuation, last_node = [], set[int](), length
    for dag, offset in zip(dags, token_offsets, strict=True):
        node_map = [ROOT, *(offset + token for token in dag.tokens)]
        node_map += range(last_node + 1, last_node + 1 + len(dag.units))
        last_node += len(dag.units)
        edges += [Edge(node_map[e.parent], node_map[e.child], e.label, e.remote) for e in dag.edges]
        punctuation.update(offset + token for token in dag.punctuation)
    joined_sentence = Sentence(
        forms=[form for sentence in sentences for form in sentence.forms],
        tags=[tag for sentence in sentences for tag in sentence.tags],
        lemmas=[lemma for sentence in sentences for lemma in sentence.lemmas],
        id=sentences[0].id,
        origin=sentences[0].origin,
    )
    flags = {key: True for key in (ENHANCED_ONLY, LABELLED_ROOT) if dags[0].side.get(key)}
    return Dag(joined_sentence, edges, dags[0].scheme, marked_punctuation=punctuation, side=flags)


def parse_by_sentence(items: Iterable[Any], parse: ParseFunction) -> Iterator[dict[str, Any]]:
    """Stream `items` through `parse`, which yields each one's analyses by task.

    A UCCA passage is split into sentences, and their UCCA analyses are joined again. White-space
    tokens are hidden from `parse`.
    """
    pending: deque[tuple[Dag | None, int]] = deque()

    def generate_sentences() -> Iterator[Any]:
        for item in items:
            passage = item if isinstance(item, Dag) and item.scheme == "ucca" else None
            parts = split_by_tokens(passage) if passage else [item]
            pending.append((passage, len(parts)))
            yield from parts

    parsed = parse_without_whitespace(generate_sentences(), parse)
    for first in parsed:
        passage, sentence_count = pending.popleft()
        rows = [first, *islice(parsed, sentence_count - 1)]
        if passage and all(isinstance(dag, Dag) and dag.scheme == "ucca" for dag in first.values()):
            yield {task: _rebuild_passage(passage, [row[task] for row in rows]) for task in first}
        else:
            yield from rows


def _rebuild_passage(passage: Dag, sentences: Sequence[Dag]) -> Dag:
    side = {
        key: passage.side[key]
        for key in (FILE_KEY, PARAGRAPHS_KEY, SPLIT_KEY)
        if key in passage.side
    }
    edges = join_sentences(sentences).edges
    return Dag(passage.sentence, edges, marked_punctuation=passage.marked_punctuation, side=side)


def _renumber_edges(edges: Iterable[Edge], tokens: range) -> list[Edge]:
    """Number `tokens` from 1, and the units after them in order of first occurrence."""
    node_map: dict[int, int] = defaultdict(lambda: len(node_map))
    node_map.update((node, position) for position, node in enumerate([ROOT, *tokens]))
    return [Edge(node_map[e.parent], node_map[e.child], e.label, e.remote) for e in edges]
