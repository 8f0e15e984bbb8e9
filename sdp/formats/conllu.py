"""CoNLL-U, the format of Universal Dependencies: https://universaldependencies.org/format.html

Corpora of structured sentiment put their graph in an 11th column, with the syntax of DEPS.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, islice
from operator import itemgetter
from typing import IO, NoReturn
from unicodedata import normalize

from sdp.conversion.layers import (
    InvalidCellError,
    build_dependency_columns,
    build_layer_graph,
)
from sdp.formats import conll
from sdp.formats.blocks import SentenceBlock, format_block, read_sentence_blocks
from sdp.formats.treebank import IDENTIFIER, build_sentence
from sdp.graphs import (
    BASIC,
    BLANK,
    ENHANCED,
    DependencyColumns,
    Graph,
    Morphology,
    Sentence,
    get_token_ids,
)
from sdp.graphs.memory import intern_string
from sdp.graphs.sentence import is_blank_column
from structpred.files import InputError, StrPath

_COLUMN_COUNT = 10
_DEPS_COLUMN = 8
#: The number of sentences from which the layer is detected, if the path selects none.
_LOOKAHEAD_SENTENCES = 1_000


_MULTIWORD = re.compile(r"(\d{1,5})-(\d{1,5})", re.ASCII)
_EMPTY_NODE = re.compile(r"(\d{1,5})\.\d{1,5}", re.ASCII)


#: Rows that are not words, each with the number of the word next to it.
_ExtraRows = Sequence[tuple[int, Sequence[str]]]


def read_graphs(path: StrPath, layer: str = "") -> Iterator[Graph]:
    """Yield the graphs of `layer`. By default it is detected from the first sentences."""
    blocks = read_sentence_blocks(path, IDENTIFIER)
    first_blocks = list(islice(blocks, 0 if layer else _LOOKAHEAD_SENTENCES))
    if conll.has_repeated_rows(first_blocks):
        yield from map(conll.build_graph, chain(first_blocks, blocks))
        return
    first_records, records = list(map(_read_record, first_blocks)), map(_read_record, blocks)
    if not layer and any(len(block.split_columns()) > _COLUMN_COUNT for block in first_blocks[:1]):
        layer = ENHANCED
    layer = layer or _detect_layer([columns for _, _, columns in first_records])
    for block, sentence, columns in chain(first_records, records):
        try:
            graph = build_layer_graph(sentence, columns, layer)
        except InvalidCellError as error:
            _raise_cell_error(block, *error.args)
        yield graph


def _raise_cell_error(block: SentenceBlock, row_id: str, cause: str) -> NoReturn:
    block.raise_input_error([cells[0] for cells in block.split_rows()].index(row_id), cause)


def _detect_layer(sentences: Sequence[DependencyColumns]) -> str:
    """Return `ENHANCED`, unless most trees lack an enhanced graph.

    A semantic graph in DEPS leaves words unattached, and may be empty in any number of sentences.
    """
    graphs = [each.enhanced for each in sentences if not is_blank_column(each.enhanced)]
    bare_tree_count = sum(
        is_blank_column(each.enhanced) and not is_blank_column(each.heads) for each in sentences
    )
    is_semantic = 2 * sum(BLANK in cells for cells in graphs) > len(graphs)
    return BASIC if bare_tree_count > len(graphs) and not is_semantic else ENHANCED


def _read_record(block: SentenceBlock) -> tuple[SentenceBlock, Sentence, DependencyColumns]:
    columns, multiwords, empty_nodes = _split_word_rows(block)
    forms, lemmas, upos, xpos, features, heads, relations, enhanced, misc, *displaced = [
        tuple(map(intern_string, column)) for column in columns[1:]
    ]
    morphology = Morphology(upos, xpos, features, misc, multiwords, heads, relations)
    if displaced:
        morphology = morphology._replace(enhanced=displaced[0])
    sentence = build_sentence(block, forms, lemmas, morphology)
    return block, sentence, DependencyColumns(heads, relations, enhanced, empty_nodes)


def _split_word_rows(
    block: SentenceBlock,
) -> tuple[Sequence[Iterable[str]], _ExtraRows, _ExtraRows]:
    """Return the columns of the words, the rows of multiword tokens and those of empty nodes.

    An 11th column is exchanged with DEPS. The other rows have ten cells.
    """
    columns = block.split_columns()
    if len(columns) == _COLUMN_COUNT + 1:
        columns[_DEPS_COLUMN], columns[-1] = columns[-1], columns[_DEPS_COLUMN]
    elif len(columns) != _COLUMN_COUNT:
        block.require_column_count(_COLUMN_COUNT, _COLUMN_COUNT + 1)
    expected = get_token_ids(len(columns[0]))
    if tuple(columns[0]) == expected:
        return columns, (), ()
    multiwords, empty_nodes, is_word, word_count = [], [], [], 0
    for row, row_id in enumerate(columns[0]):
        is_word.append(row_id == expected[word_count])
        if is_word[row]:
            word_count += 1
        elif (span := _MULTIWORD.fullmatch(row_id)) and word_count + 1 == int(span[1]) <= int(
            span[2]
        ):
            multiwords.append((word_count + 1, [column[row] for column in columns[:_COLUMN_COUNT]]))
        elif (node := _EMPTY_NODE.fullmatch(row_id)) and int(node[1]) == word_count:
            empty_nodes.append((word_count, [column[row] for column in columns[:_COLUMN_COUNT]]))
        else:
            cause = f"expected word number {word_count + 1}, found {row_id[:40]!r}"
            hint = "; if rows repeat as in SemEval-2016, use --from conll"
            block.raise_input_error(row, cause + hint * (row_id == str(word_count)))
    if not word_count:
        block.raise_input_error(-1, "a sentence without words; the file may be truncated")
    for _, (row_id, *_) in multiwords:
        if int(row_id.partition("-")[2]) > word_count:
            _raise_cell_error(
                block,
                row_id,
                f"the sentence has only {word_count} words; the file may be truncated",
            )
    return [compress(column, is_word) for column in columns], multiwords, empty_nodes


class ConlluWriter:
    """Writes a sentence's graph, or its two layers."""

    def __init__(self, file: IO[str]) -> None:
        self.file, self.sentence_count = file, 0

    def __call__(self, graphs: Mapping[str, Graph]) -> None:
        self.sentence_count += 1
        self.file.write(_format_sentence(graphs.values(), self.sentence_count))


def _format_sentence(layers: Collection[Graph], number: int) -> str:
    """Return a sentence's comments and rows. `number` replaces a missing identifier."""
    for graph in layers:
        _validate_graph(graph)
    sentence, columns = graph.sentence, build_dependency_columns(layers)
    comments, morphology = sentence.comments, sentence.morphology
    is_raw_text = False
    if morphology is None or not morphology.has_metadata:
        is_raw_text = bool(sentence.spans)
        comments, morphology = _synthesize_metadata(sentence, number)
    cells = (
        *(get_token_ids(len(sentence.forms)), sentence.forms, sentence.lemmas),
        *(morphology.upos, morphology.xpos, morphology.features, *columns[:3], morphology.misc),
    )
    rows = list(map("\t".join, zip(*cells, strict=True)))
    if columns.empty_nodes or morphology.multiwords:
        extra_rows = [
            *columns.empty_nodes,
            *((first - 1, row) for first, row in morphology.multiwords),
        ]
        for index, row in sorted(extra_rows, key=itemgetter(0))[::-1]:
            rows.insert(index, "\t".join(row))
    if morphology.enhanced:
        rows = _move_graph_to_last_column(rows, morphology.enhanced)
    column_count = _COLUMN_COUNT + bool(morphology.enhanced)
    block = format_block("CoNLL-U", sentence, comments, rows, column_count)
    # UD requires NFC, which raw text need not be in. TokenRange still indexes that text.
    return normalize("NFC", block) if is_raw_text else block


def _move_graph_to_last_column(rows: Iterable[str], enhanced: Sequence[str]) -> list[str]:
    """Return `rows` with their DEPS as an 11th column, and the words' `enhanced` as DEPS."""
    remaining, moved = iter(enhanced), []
    for row in rows:
        *cells, graph, misc = row.split("\t")
        deps = next(remaining) if cells[0].isdecimal() else BLANK
        moved.append("\t".join([*cells, deps, misc, graph]))
    return moved


def _validate_graph(graph: Graph) -> None:
    """Raise `InputError` if the CoNLL-U columns cannot represent `graph`."""
    if isinstance(graph.verbatim, DependencyColumns):
        return
    location, labels = graph.sentence.location, [arc.label for arc in graph.arcs]
    labels += [label for _, label in graph.top_labels]
    if graph.layer == BASIC:
        dependents = list(map(itemgetter(1), (*graph.root_arcs, *graph.arcs)))
        if len(set(dependents)) < len(dependents):
            raise InputError(f"{location}: the basic layer cannot hold two heads of a word")
    elif not all(labels) or "|" in "".join(labels):
        raise InputError(f"{location}: CoNLL-U cannot hold a label that is empty or has a |")


def _synthesize_metadata(sentence: Sentence, number: int) -> tuple[tuple[str, ...], Morphology]:
    """Return the comments and columns for a sentence from another format."""
    text, spans = sentence.compute_anchors()
    starts, misc = {start for start, _ in spans}, []
    # The row of a multiword token has the spacing of its words.
    inner_words = {
        word
        for first, row in (sentence.morphology.multiwords if sentence.morphology else ())
        for word in range(first, int(row[0].partition("-")[2]) + 1)
    }
    for word, (start, end) in enumerate(spans, 1):
        attributes = ["SpaceAfter=No"] if end in starts and word not in inner_words else []
        if sentence.spans:
            attributes.append(f"TokenRange={sentence.offset + start}:{sentence.offset + end}")
        misc.append("|".join(attributes) or BLANK)
    comments = (
        *(line for line in sentence.comments if line != f"#{sentence.id}"),
        f"# sent_id = {sentence.id or number}",
        f"# text = {' '.join(text.splitlines()).strip()}",
    )
    blanks = [BLANK] * len(misc)
    morphology = sentence.morphology or Morphology(blanks, sentence.tags, blanks, blanks)
    return comments, morphology._replace(misc=misc)
