"""Optional inputs: tags, dependencies and named entities, from CoNLL-U or from spaCy.

They are stored in `Sentence.morphology`, with entities as `NER=B-PERSON` in the MISC column.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from sdp.formats import read
from sdp.graphs import BLANK, Sentence
from sdp.graphs.dag import Dag, Scheme
from sdp.graphs.sentence import Morphology
from sdp.settings import Settings
from structpred.files import InputError

_ENTITY = re.compile(r"(?:^|\|)NER?=([BIOESLU])-?([^|]*)")
#: The values of the feature N: unknown is 0. BIOES and BILOU tags map to BIO tags.
_ENTITY_POSITIONS = dict.fromkeys("IEL", 1) | {"O": 2} | dict.fromkeys("BSU", 3)


class SyntaxFeatures(NamedTuple):
    tags: Sequence[str]
    relations: Sequence[str]
    entity_types: Sequence[str]
    entity_positions: Sequence[int]
    #: Each token's head and depth; all 0 if the heads do not form a tree.
    heads: Sequence[int]
    depths: Sequence[int]

    @classmethod
    def extract_from_sentence(cls, sentence: Sentence) -> "SyntaxFeatures":
        columns, blank, zeros = sentence.morphology, [BLANK] * len(sentence), [0] * len(sentence)
        if columns is None:
            return cls(blank, blank, blank, zeros, zeros, zeros)
        entities = [_ENTITY.search(cell) for cell in columns.misc]
        heads = [int(cell) if cell.isdecimal() else -1 for cell in columns.heads]
        depths = _compute_depths(heads)
        return cls(
            columns.xpos if set(columns.xpos) != {BLANK} else columns.upos,
            columns.relations or blank,
            [match[2] if match and match[2] else BLANK for match in entities],
            [_ENTITY_POSITIONS[match[1]] if match else 0 for match in entities],
            heads if depths else zeros,
            depths or zeros,
        )


def _compute_depths(heads: Sequence[int]) -> list[int]:
    """Return each token's depth, or an empty list if a token is unreachable from the root."""
    dependents: dict[int, list[int]] = {}
    for token, head in enumerate(heads, 1):
        dependents.setdefault(head, []).append(token)
    depths, order = [0] * (len(heads) + 1), [0]
    for head in order:
        for token in dependents.get(head, ()):
            depths[token] = depths[head] + 1
            order.append(token)
    return depths[1:] if len(order) == len(depths) else []


def annotate_for_training(
    dags: Sequence[Dag], settings: Settings, required: bool
) -> list[Sentence]:
    """Return the sentences of `dags`, annotated as `settings.syntax` specifies."""
    sentences = [dag.sentence for dag in dags]
    if settings.syntax == "conllu":
        companions = (graph.sentence for path in settings.companions for graph in read(path))
        by_forms = {sentence.forms: sentence.morphology for sentence in companions}
        sentences = [
            replace(sentence, morphology=by_forms.get(sentence.forms, sentence.morphology))
            for sentence in sentences
        ]
    return _annotate_sentences(sentences, dags[0].scheme, settings, required)


def annotate_for_parsing(
    sentences: Sequence[Sentence], scheme: Scheme, settings: Settings
) -> list[Sentence]:
    return _annotate_sentences(sentences, scheme, settings, required=True)


def _annotate_sentences(
    sentences: Sequence[Sentence], scheme: Scheme, settings: Settings, required: bool
) -> list[Sentence]:
    if settings.syntax == "spacy":
        return _annotate_with_spacy(sentences, settings.spacy_pipeline)
    if settings.syntax == "conllu" and scheme == "conllu":  # the input would leak the target
        return [replace(sentence, morphology=None) for sentence in sentences]
    for sentence in sentences if settings.syntax == "conllu" and required else ():
        if not any(SyntaxFeatures.extract_from_sentence(sentence).depths):
            raise InputError(
                f"{sentence.location} has no dependency tree, which syntax = conllu needs: parse a "
                "CoNLL-U file, and train with one among the `companions`"
            )
    return list(sentences)


def _annotate_with_spacy(sentences: Sequence[Sentence], name: str) -> list[Sentence]:
    """Annotate each sentence with the pipeline `name`, keeping its tokens and boundaries."""
    pipeline = _load_pipeline(name)
    from spacy.tokens import Doc

    documents = (
        Doc(pipeline.vocab, list(each.forms), sent_starts=[True] + [False] * (len(each) - 1))
        for each in sentences
    )
    analysed = zip(sentences, pipeline.pipe(documents), strict=True)
    return [
        replace(sentence, morphology=_build_morphology(document)) for sentence, document in analysed
    ]


def _build_morphology(document: Any) -> Morphology:
    return Morphology(
        upos=[token.pos_ or BLANK for token in document],
        xpos=[token.tag_ or BLANK for token in document],
        features=[BLANK] * len(document),
        misc=[f"NER={token.ent_iob_}-{token.ent_type_}" for token in document],
        heads=[str(0 if token.head.i == token.i else token.head.i + 1) for token in document],
        relations=[token.dep_ or BLANK for token in document],
    )


@cache
def _load_pipeline(name: str) -> Any:
    try:
        import spacy
    except ImportError:
        raise InputError("syntax = spacy needs the extra structpred[spacy]") from None
    try:
        return spacy.load(name, exclude=["lemmatizer"])
    except OSError:
        raise InputError(
            f"cannot load the spaCy pipeline {name}; try `python -m spacy download {name}`"
        ) from None
