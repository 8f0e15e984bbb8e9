"""Extension of a trained transition parser to the labels and auxiliary tasks of new data."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from torch import nn

from sdp.encoders import Vocabulary, transfer
from sdp.encoders.transfer import Keys
from sdp.encoders.vocabulary import ROOT_INDEX, merge_counts
from sdp.graphs import Annotated
from sdp.settings import Settings
from sdp.transition_parser.inputs import Lexicon
from sdp.transition_parser.parser import TransitionInventory, TransitionParser
from sdp.transition_parser.remotes import PAIR_FEATURE_SIZES
from sdp.transition_parser.task import TransitionTask
from sdp.transition_parser.transitions import FINISH
from structpred.files import InputError

#: The indices of the label and punctuation tables in `FeatureLayer.tables`.
_LABEL_TABLE, _PUNCTUATION_TABLE = 0, 2


def extend_transition_parser(
    initial: TransitionParser,
    vocabulary: Vocabulary,
    task_names: Sequence[str],
    data: Sequence[Annotated],
    settings: Settings,
) -> TransitionParser:
    """Return a parser that can be trained on `data`, and scores transitions as `initial` does."""
    if task_names[0] != initial.tasks[0]:
        raise InputError(
            f"the first task is {task_names[0]}, expected the initial model's main task "
            f"{initial.tasks[0]}; further tasks are auxiliary"
        )
    observed = TransitionParser.build_inventory(task_names, data, settings)
    observed_tasks = {task.name: task for task in observed.tasks}
    tasks = [
        _extend_task(task, observed_tasks.pop(task.name, task), settings)
        for task in initial.inventory.tasks
    ]
    lexicon = Lexicon(
        list(map(merge_counts, initial.inventory.lexicon.spellings, observed.lexicon.spellings)),
        list(map(merge_counts, initial.inventory.lexicon.syntax, observed.lexicon.syntax)),
    )
    inventory = TransitionInventory([*tasks, *observed_tasks.values()], lexicon)
    parser = TransitionParser(vocabulary, inventory, settings)
    transfer.copy_matching_weights(initial.network, parser.network)
    _copy_input_tables(initial, parser)
    for index in range(len(tasks)):
        _copy_task_head(initial, parser, index)
    return parser


def _extend_task(
    task: TransitionTask, observed: TransitionTask, settings: Settings
) -> TransitionTask:
    if observed.scheme != task.scheme:
        raise InputError(
            f"the training set of {task.name} is {observed.scheme}, but the initial model "
            f"parses {task.scheme}"
        )
    if observed.has_node_labels and not task.has_node_labels:
        raise InputError(f"{task.name} has node labels in training, but not in the initial model")
    names = ["actions", "remote_labels"]
    if settings.epochs != 0:  # without an update, the scores fit only the initial constraints
        names += ["remote_parents", "remote_children", "root_labels"]
        task = replace(task, enhanced_only=task.enhanced_only or observed.enhanced_only)
    unions: dict[str, Any] = {
        name: list(dict.fromkeys(getattr(task, name) + getattr(observed, name))) for name in names
    }
    return replace(task, **unions)


def _copy_input_tables(initial: TransitionParser, parser: TransitionParser) -> None:
    transfer.copy_token_embeddings(initial.network.embeddings, parser.network.embeddings)
    for name in ("spellings", "syntax"):
        tables = getattr(initial.network, name), getattr(parser.network, name)
        entries = getattr(initial.inventory.lexicon, name), getattr(parser.inventory.lexicon, name)
        for arguments in zip(*tables, *entries, strict=False):  # punctuation has no table here
            transfer.copy_embeddings(*arguments)


def _copy_task_head(initial: TransitionParser, parser: TransitionParser, index: int) -> None:
    source: Any = initial.network.heads[index]
    target: Any = parser.network.heads[index]
    tasks = initial.inventory.tasks[index], parser.inventory.tasks[index]
    labels = [task.labels for task in tasks]
    punctuation = [each.inventory.lexicon.spellings[-1] for each in (initial, parser)]

    _copy_feature_tables(source.transitions.first, target.transitions.first, labels, punctuation)
    actions = ([*range(FINISH + 1), *task.actions] for task in tasks)
    layers = source.transitions.layers[-1], target.transitions.layers[-1]
    transfer.copy_output_layer(*layers, next(actions), next(actions))
    if source.remotes:
        _copy_feature_tables(source.remotes.first, target.remotes.first, labels, punctuation)
        _copy_table(source.remotes.paths, target.remotes.paths, list(map(_list_path_keys, labels)))
        classes = ([None, *task.remote_labels] for task in tasks)
        layers = source.remotes.output, target.remotes.output
        transfer.copy_output_layer(*layers, next(classes), next(classes))
    elif target.remotes:
        transfer.predict_constant_class(target.remotes.output, 0)


def _copy_feature_tables(
    source: Any, target: Any, labels: Sequence[Keys], punctuation: Sequence[Keys]
) -> None:
    """`labels` and `punctuation` hold the keys of `source`, then those of `target`."""
    _copy_table(source.tables[_LABEL_TABLE], target.tables[_LABEL_TABLE], labels)
    tables = source.tables[_PUNCTUATION_TABLE], target.tables[_PUNCTUATION_TABLE]
    transfer.copy_embeddings(*tables, punctuation[0], punctuation[1], unknown_index=ROOT_INDEX)


def _copy_table(source: nn.Embedding, target: nn.Embedding, keys: Sequence[Keys]) -> None:
    transfer.copy_rows(source.weight, target.weight, keys[0], keys[1], source.weight.mean(dim=0))


def _list_path_keys(labels: Sequence[str]) -> Keys:
    """The rows of `RemoteClassifier.paths`: the pair features, then two labels of the tree path."""
    return [*range(sum(PAIR_FEATURE_SIZES)), *product(("up", "down"), labels)]
