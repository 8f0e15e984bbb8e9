"""The transition parser: batched greedy decoding, and training on oracle rollouts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from sdp.conversion.bilexical import to_dag, to_graph
from sdp.corpora import prepare_training_dags
from sdp.encoders import Vocabulary
from sdp.formats.files import load_graph_list
from sdp.graphs import Annotated, Sentence
from sdp.graphs.dag import Dag
from sdp.metrics.counts import MatchCounts
from sdp.metrics.official import count_arc_matches
from sdp.metrics.ucca import count_edge_matches
from sdp.parser.base import Parser
from sdp.runtime.hardware import use_mixed_precision
from sdp.settings import Settings
from sdp.transition_parser import remotes, rollouts, syntax
from sdp.transition_parser.graphs import EncodedDag, build_dags, initialize_oracle_batch
from sdp.transition_parser.inputs import Lexicon, TokenFeatures
from sdp.transition_parser.network import TransitionParserNetwork
from sdp.transition_parser.precomputation import PrecomputedLayer
from sdp.transition_parser.state import ParserConfiguration, create_initial_states
from sdp.transition_parser.task import TransitionTask
from structpred.files import InputError


@dataclass(frozen=True)
class TransitionInventory:
    #: The main task, then the auxiliary ones.
    tasks: list[TransitionTask]
    lexicon: Lexicon


class TransitionParser(Parser[Dag]):
    """A parser for the first task. Auxiliary tasks only contribute to training the encoder."""

    inventory_type = TransitionInventory
    inventory: TransitionInventory
    network: TransitionParserNetwork

    def __init__(
        self, vocabulary: Vocabulary, inventory: TransitionInventory, settings: Settings
    ) -> None:
        super().__init__(vocabulary, inventory, settings)
        self.network = TransitionParserNetwork(
            vocabulary, inventory.lexicon, inventory.tasks, settings
        ).eval()
        #: Encoded training DAGs by `id` and task index. The stored DAG prevents reuse of its `id`.
        self._encoded_dags: dict[tuple[int, int], tuple[Dag, EncodedDag]] = {}

    @property
    def tasks(self) -> list[str]:
        return [self.inventory.tasks[0].name]

    @torch.inference_mode()
    def parse_batch(self, sentences: Sequence[Sentence], solver: str) -> list[list[Dag]]:
        if solver != "ad3":
            raise InputError(f"a transition parser uses no solver, so it cannot use {solver}")
        task, head = self.inventory.tasks[0], self.network.heads[0]
        annotated = syntax.annotate_for_parsing(sentences, task.scheme, self.settings)
        with use_mixed_precision(self.device, self.settings.mixed_precision):
            vectors, inputs = self._encode_sentences(annotated, 0)
            projected = head.transitions.first.project_tokens(vectors)
        states = create_initial_states([len(sentence) for sentence in sentences])
        states.tokens[:] = inputs.tokens
        self._decode_greedily(states, projected, sentences)  # too small to gain from bfloat16
        if head.remotes:
            templates = head.remotes.first.features.compile_templates()
            candidates = remotes.find_candidates(states, task, templates)
            with use_mixed_precision(self.device, self.settings.mixed_precision):
                probabilities = head.remotes(vectors, candidates).softmax(dim=1).cpu().numpy()
            threshold = self.settings.remote_threshold
            remotes.add_remote_edges(states, task, candidates, probabilities, threshold)
        return [[dag] for dag in build_dags(states, task, sentences)]

    def _decode_greedily(
        self, states: ParserConfiguration, projected: Tensor, sentences: Sequence[Sentence]
    ) -> None:
        """Decode `states` in place, scoring the next step of all unfinished sentences together."""
        system, classifier = self.inventory.tasks[0].system, self.network.heads[0].transitions
        templates = classifier.first.features.compile_templates()
        first_layer = PrecomputedLayer.build_from_layer(classifier.first, projected)
        steps = rollouts.find_first_decisions(states, system, templates)
        while len(steps.rows):
            hidden = first_layer.compute_output(steps.rows, steps.features)
            scores = classifier(torch.as_tensor(hidden, device=projected.device)).cpu().numpy()
            if not np.isfinite(scores).all():
                row = steps.rows[np.isfinite(scores).all(axis=1).argmin()]
                location = sentences[row].location
                raise InputError(f"{location}: the model gives it scores that are not finite")
            step_count = rollouts.apply_greedy_actions(states, system, templates, steps, scores)
            steps = steps.take_first(step_count)

    def _encode_sentences(
        self, sentences: Sequence[Sentence], task_index: int
    ) -> tuple[Tensor, TokenFeatures]:
        inputs = self.inventory.lexicon.encode_sentences(sentences)
        tokens = self.vocabulary.encode_sentences(sentences, self.device)
        return self.network(tokens, inputs, task_index), inputs

    @staticmethod
    def read_examples(corpora: Mapping[str, Any], settings: Settings) -> list[Annotated]:
        examples: list[Annotated] = []
        for task_index, (name, corpus) in enumerate(corpora.items()):
            if loaded := load_graph_list(corpus):
                is_main = task_index == 0
                keep_implicit = is_main and (
                    settings.implicit_units or to_dag(loaded[0]).scheme == "amr"
                )
                dags = prepare_training_dags(loaded, keep_implicit)
                sentences = syntax.annotate_for_training(dags, settings, required=is_main)
                graphs: Iterator[dict[str, Any]] = ({name: dag} for dag in dags)
                examples += map(Annotated, sentences, graphs)
        return examples

    @staticmethod
    def build_inventory(
        tasks: Sequence[str], data: Sequence[Annotated], settings: Settings
    ) -> TransitionInventory:
        def build_task(name: str) -> TransitionTask:
            labelled = name == tasks[0] or settings.labelled_auxiliaries
            dags = _list_task_dags(name, data)
            return TransitionTask.build_from_dags(name, dags, settings.is_bottom_up, labelled)

        sentences = [each.sentence for each in data]
        return TransitionInventory(
            list(map(build_task, tasks)),
            Lexicon.build_from_sentences(sentences, settings.syntax != "none"),
        )

    def check_dev(self, dev: Sequence[Annotated]) -> None:
        main, *auxiliaries = self.inventory.tasks
        for task in auxiliaries:
            if _select_task_examples(task.name, dev):
                raise InputError(
                    f"{task.name} is auxiliary and is not evaluated; omit its dev data"
                )
        for dag in _list_task_dags(main.name, dev):
            if dag.scheme != main.scheme:
                raise InputError(
                    f"{dag.sentence.location} is {dag.scheme}, but {main.name} "
                    f"trains on {main.scheme}"
                )

    def sample_epoch_examples(
        self, data: Sequence[Annotated], random: np.random.Generator
    ) -> Sequence[Annotated]:
        """Return all main-task examples, and `auxiliary_share` times as many per auxiliary."""
        sample, *auxiliaries = (
            _select_task_examples(task.name, data) for task in self.inventory.tasks
        )
        sample_size = round(len(sample) * self.settings.auxiliary_share)
        for examples in auxiliaries:
            sample += [examples[index] for index in random.permutation(len(examples))[:sample_size]]
        return sample

    def compute_loss(self, batch: Sequence[Annotated], progress: float) -> Tensor:
        """Return the summed negative log-likelihood of the oracle actions and remote edges."""
        (name,) = batch[0].graphs
        task_index = [task.name for task in self.inventory.tasks].index(name)
        task, head = self.inventory.tasks[task_index], self.network.heads[task_index]
        vectors, inputs = self._encode_sentences([each.sentence for each in batch], task_index)
        states, gold = initialize_oracle_batch(
            [self._get_encoded_dag(dag, task_index) for dag in _list_task_dags(name, batch)]
        )
        states.tokens[:] = inputs.tokens
        templates = head.transitions.first.features.compile_templates()
        seed = int(torch.randint(1 << 31, ()))
        steps, is_oracle, _ = rollouts.run_oracle_rollouts(
            states, task.system, templates, gold, seed
        )

        first_layer = head.transitions.first
        scores = head.transitions(
            first_layer(first_layer.project_tokens(vectors), steps.rows, steps.features)
        )
        if self.settings.masked_softmax:
            is_illegal = torch.as_tensor(~steps.legal, device=self.device)
            scores = scores.masked_fill(is_illegal, -torch.inf)
        loss = -scores.log_softmax(dim=1)[torch.as_tensor(is_oracle, device=self.device)].sum()
        if head.remotes:
            endpoint_templates = head.remotes.first.features.compile_templates()
            candidates = remotes.find_candidates(states, task, endpoint_templates)
            gold_labels = remotes.compute_gold_labels(candidates, gold, task)
            labels = torch.as_tensor(gold_labels, device=self.device)
            remote_scores = head.remotes(vectors, candidates)
            loss += nn.functional.cross_entropy(remote_scores, labels, reduction="sum")
        return loss

    def _get_encoded_dag(self, dag: Dag, task_index: int) -> EncodedDag:
        if (key := (id(dag), task_index)) not in self._encoded_dags:
            self._encoded_dags[key] = (
                dag,
                EncodedDag.encode_dag(dag, self.inventory.tasks[task_index]),
            )
        return self._encoded_dags[key][1]

    def count_matches(self, gold: Sequence[Dag], parsed: Sequence[Dag]) -> MatchCounts:
        """Count arcs for a bilexical scheme, otherwise labelled primary and remote yields."""
        if gold[0].scheme in ("sdp", "conllu"):
            return MatchCounts.sum_counts(
                count_arc_matches([*map(to_graph, gold)], [*map(to_graph, parsed)])
            )
        by_kind = map(count_edge_matches, gold, parsed)
        return MatchCounts.sum_counts(counts for each in by_kind for counts in each.values())

    def describe_training_data(self, train: Sequence[Annotated]) -> Iterator[str]:
        for task_index, task in enumerate(self.inventory.tasks):
            yield (
                f"{task.name}: {len(_select_task_examples(task.name, train)):,} sentences, "
                f"{'auxiliary' if task_index else 'main task'}, {task.scheme}, "
                f"{len(task.system.actions)} {'' if task.labelled else 'un'}labelled transitions"
            )


def _select_task_examples(task: str, data: Sequence[Annotated]) -> list[Annotated]:
    return [each for each in data if task in each.graphs]


def _list_task_dags(task: str, data: Sequence[Annotated]) -> list[Dag]:
    return [cast(Dag, each.graphs[task]) for each in _select_task_examples(task, data)]
