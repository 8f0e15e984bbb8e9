"""Heuristic alignment of AMR labels to tokens, and placeholders for labels that copy tokens."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate

from sdp.graphs import BLANK, Sentence
from sdp.graphs.dag import TERMINAL, Dag

#: The label of a `name` node whose strings are its tokens.
NAME_LABEL = "<name>"

_MAX_SPAN_LENGTH = 8
_STEM_LENGTHS = range(3, 30)
_SENSE = re.compile(r"-\d\d$")
_PLACEHOLDER = re.compile(r"<(form|lemma|string)>")


def _normalize_text(text: str) -> str:
    return re.sub(r'[-_"=\s]', "", text.casefold())


class TokenAligner:
    """Aligns labels to a sentence's tokens, preferring tokens that are not yet aligned."""

    def __init__(self, forms: Sequence[str], used_tokens: Collection[int]) -> None:
        words = ["", *map(_normalize_text, forms)]
        self.used_tokens = set(used_tokens)
        #: Spans by their normalised text, then by their first token.
        self.spans: dict[str, dict[int, range]] = defaultdict(dict)
        #: Tokens by their normalised text, and by each prefix of it.
        self.tokens_by_text: dict[str, list[int]] = defaultdict(list)
        self.tokens_by_prefix: dict[str, list[int]] = defaultdict(list)
        for start, word in enumerate(words):
            self.tokens_by_text[word].append(start)
            for prefix in _list_prefixes(word):
                self.tokens_by_prefix[prefix].append(start)
            for end, span_text in enumerate(
                accumulate(words[start : start + _MAX_SPAN_LENGTH]), start
            ):
                if word and words[end]:
                    self.spans[span_text][start] = range(start, end + 1)
        self.span_iterators = {text: iter(spans.values()) for text, spans in self.spans.items()}

    def __call__(self, label: str, aligned: Collection[int]) -> list[int]:
        text = _normalize_text(_SENSE.sub("", label))
        tokens = self._extend_alignment(text, aligned) if aligned else self._guess_alignment(text)
        self.used_tokens.update(tokens)
        return sorted(tokens)

    def _extend_alignment(self, text: str, aligned: Collection[int]) -> Collection[int]:
        """Extend `aligned` to a span of adjacent tokens that matches `text`, if there is one."""
        starts = range(max(aligned) + 1 - _MAX_SPAN_LENGTH, min(aligned) + 1)
        spans = (self.spans[text].get(start, ()) for start in starts)
        return next((span for span in spans if max(aligned) in span), aligned)

    def _guess_alignment(self, text: str) -> Collection[int]:
        """Return a span that matches `text`, or the only token that is its prefix or extension."""
        if len(text) < 2:
            return ()
        if first_span := next(iter(self.spans[text].values()), None):
            return next(
                (span for span in self.span_iterators[text] if self.used_tokens.isdisjoint(span)),
                first_span,
            )
        candidate_lists = (
            self.tokens_by_prefix[text],
            *(self.tokens_by_text[prefix] for prefix in _list_prefixes(text)),
        )
        candidates = {token for tokens in candidate_lists for token in tokens[:2]}
        return candidates if len(candidates) == 1 else ()


def _list_prefixes(text: str) -> list[str]:
    return [text[:length] for length in _STEM_LENGTHS if length <= len(text)]


def get_aligned_tokens(dag: Dag, node: int) -> list[int]:
    return sorted({edge.child for edge in dag.outgoing[node] if edge.label == TERMINAL})


def insert_placeholders(dag: Dag) -> Dag:
    """Delexicalise the labels: `want-01` over "want" becomes `<form>-01`."""
    labels = dict(dag.labels)
    for node, label in dag.labels.items():
        stem = _SENSE.sub("", label)
        values = _compute_placeholder_values(dag.sentence, get_aligned_tokens(dag, node))
        if kind := next((kind for kind, text in values.items() if text == stem), None):
            labels[node] = f"<{kind}>{label[len(stem) :]}"
    return replace(dag, labels=labels)


def resolve_placeholder(dag: Dag, node: int) -> str:
    """Return a node's label with its placeholder filled, or "" without a label or tokens."""
    label = dag.labels.get(node, "")
    if not (match := _PLACEHOLDER.match(label)):
        return label
    values = _compute_placeholder_values(dag.sentence, get_aligned_tokens(dag, node))
    text = values.get(match[1]) or values.get("form")
    return text + label[match.end() :] if text else ""


def quote_string(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", " ".join(text.split())) + '"'


def _compute_placeholder_values(sentence: Sentence, tokens: Sequence[int]) -> dict[str, str]:
    if not tokens:
        return {}
    forms = [sentence.forms[token - 1] for token in tokens]
    lemmas = [sentence.lemmas[token - 1] for token in tokens]
    values = {} if BLANK in lemmas else {"lemma": "-".join(lemmas).lower()}
    return values | {"form": "-".join(forms).lower(), "string": quote_string(" ".join(forms))}
