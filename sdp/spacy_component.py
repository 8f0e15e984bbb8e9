"""The spaCy pipeline component `sdp`, which spaCy finds through the package's entry point.

Annotations are stored as plain values, so that `DocBin` and `n_process` can serialise them.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, tee

from spacy.language import Language
from spacy.pipeline import Sentencizer
from spacy.tokens import Doc, Span, Token

import sdp
from sdp.formats.conventions import Tokenization, join_tokens
from sdp.graphs import BLANK, Arc, Graph, Sentence
from sdp.graphs.streams import map_groups
from sdp.graphs.triples import Triple

#: The label of the arcs within a word that spaCy splits and the model does not, as in UD.
_PART_LABEL = "goeswith"


class SemanticParser:
    """Annotates each `Doc` with one task's graphs, over spaCy's own tokens and sentences.

    Args:
        model: The model for `sdp.load`, or None for the default one.
        task: One of the model's tasks, or None for the first.
        device: A torch device name, or `"auto"`.

    Raises:
        InputError: If the model cannot be loaded, or has no such `task`.
    """

    def __init__(self, model: str | None, task: str | None, device: str) -> None:
        _register_extensions()
        self.parser = sdp.load(model, device)
        self.task = self.parser.resolve_task(task)

    def __call__(self, doc: Doc) -> Doc:
        (annotated,) = self.pipe([doc])
        return annotated

    def pipe(self, docs: Iterable[Doc], batch_size: int | None = None) -> Iterator[Doc]:
        """Annotate `docs` lazily. `batch_size` is unused: the parser batches their sentences."""
        docs, pending_docs = tee(map(_ensure_sentence_boundaries, docs))
        tokenization = self.parser.vocabulary.tokenization
        groups = (
            [_convert_words(_group_tokens(span, tokenization)) for span in _list_sentences(doc)]
            for doc in pending_docs
        )
        for doc, rows in zip(docs, map_groups(self.parser.stream, groups), strict=True):
            for span, row in zip(_list_sentences(doc), rows, strict=True):
                words, graph = _group_tokens(span, tokenization), sdp.to_graph(row[self.task])
                _store_graph(words, graph)
                _fill_tags_and_lemmas(words, graph.sentence)
            yield doc


@Language.factory(
    "sdp",
    default_config={"model": None, "task": None, "device": "cpu"},
    assigns=["token._.sdp_arcs", "token._.sdp_frame", "token.tag", "token.lemma"],
)
def create_component(
    nlp: Language, name: str, model: str | None, task: str | None, device: str
) -> SemanticParser:
    """Create the component for `nlp.add_pipe("sdp", config=…)`."""
    return SemanticParser(model, task, device)


def _register_extensions() -> None:
    # Each arc into a token is (head index minus the token's, label, confidence). A top is its own
    # head. Relative indices stay valid in `Span.as_doc` and `Doc.from_docs`.
    Token.set_extension("sdp_arcs", default=(), force=True)
    Token.set_extension("sdp_frame", default=BLANK, force=True)
    Token.set_extension("sdp_heads", getter=_list_heads, force=True)
    Span.set_extension("sdp_graph", getter=_build_graph, force=True)
    for container in Span, Doc:
        container.set_extension("sdp_triples", getter=_extract_triples, force=True)


def _ensure_sentence_boundaries(doc: Doc) -> Doc:
    return doc if doc.has_annotation("SENT_START") else Sentencizer()(doc)


def _list_sentences(doc: Doc) -> list[Span]:
    return [span for span in doc.sents if span.text.strip()]


def _list_offsets(span: Span) -> list[tuple[int, int]]:
    """Return each token's start and end offset in the text of `span`."""
    starts = [token.idx - span.start_char for token in span]
    return [(start, start + len(token)) for start, token in zip(starts, span, strict=True)]


def _group_tokens(span: Span, tokenization: Tokenization) -> list[Span]:
    """Return the tokens of each of the model's words, such as `well`, `-` and `fed`."""
    offsets = _list_offsets(span)
    word_starts = {start for start, _ in join_tokens(span.text, offsets, tokenization)}
    indices = [index for index, (start, _) in enumerate(offsets) if start in word_starts]
    return [span[start:stop] for start, stop in pairwise([*indices, len(span)])]


def _convert_words(words: Sequence[Span]) -> Sentence:
    return Sentence(
        [word.text for word in words],
        [word[-1].tag_ or BLANK for word in words],
        [word.lemma_ or BLANK for word in words],
    )


def _convert_span(span: Span) -> Sentence:
    return Sentence(
        [token.text for token in span],
        [token.tag_ or BLANK for token in span],
        [token.lemma_ or BLANK for token in span],
        text=span.text,
        spans=_list_offsets(span),
        offset=span.start_char,
    )


def _store_graph(words: Sequence[Span], graph: Graph) -> None:
    """A word's last token gets its arcs and its frame, and heads its other tokens."""
    incoming: list[list[tuple[int, str, float | None]]] = [[] for _ in words]
    for head, dependent, label in (*graph.root_arcs, *graph.arcs):
        offset = head and words[head - 1].end - words[dependent - 1].end
        incoming[dependent - 1].append((offset, label, graph.confidences.get((head, dependent))))
    for (*parts, last), arcs, frame in zip(words, incoming, graph.frames, strict=True):
        last._.sdp_arcs, last._.sdp_frame = tuple(arcs), frame
        for part in parts:
            part._.sdp_arcs, part._.sdp_frame = ((last.i - part.i, _PART_LABEL, None),), BLANK


def _fill_tags_and_lemmas(words: Sequence[Span], sentence: Sentence) -> None:
    """Keep those of earlier components. A word of several tokens has no lemma for each token."""
    for word, tag, lemma in zip(words, sentence.tags, sentence.lemmas, strict=True):
        token = word[-1]
        if tag != BLANK and not token.tag_:
            token.tag_ = tag
        if lemma != BLANK and not token.lemma_ and len(word) == 1:
            token.lemma_ = lemma


def _list_heads(token: Token) -> list[tuple[Token, str, float | None]]:
    """Return the head, label and confidence of each arc into `token` from within its `Doc`."""
    return [
        (token.nbor(offset), label, confidence)
        for offset, label, confidence in token._.sdp_arcs
        if offset and 0 <= token.i + offset < len(token.doc)
    ]


def _build_graph(span: Span) -> Graph:
    """Return the graph of the arcs within `span`. Token `i` of the graph is `span[i - 1]`."""
    arcs, top_labels, confidences = [], [], {}
    for dependent, token in enumerate(span, 1):
        for offset, label, confidence in token._.sdp_arcs:
            head = offset and dependent + offset
            if not offset:
                top_labels.append((dependent, label))
            elif 1 <= head <= len(span):
                arcs.append(Arc(head, dependent, label))
            else:
                continue
            if confidence is not None:
                confidences[head, dependent] = confidence
    tops, frames = [top for top, _ in top_labels], [token._.sdp_frame for token in span]
    sentence = _convert_span(span)
    return Graph(sentence, arcs, tops, frames, confidences=confidences, top_labels=top_labels)


def _extract_triples(tokens: Doc | Span) -> list[Triple]:
    """Return the triples of a `Doc` or a `Span`, with its tokens numbered from 1."""
    return _build_graph(tokens[:]).extract_triples() if len(tokens) else []
