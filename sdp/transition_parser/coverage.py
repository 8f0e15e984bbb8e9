"""Oracle coverage: replay the oracle and compare the result with the gold graph."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sdp.encoders.batches import batch_by_length
from sdp.graphs.dag import Dag, Edge
from sdp.transition_parser import remotes
from sdp.transition_parser.features import FeatureSet
from sdp.transition_parser.graphs import EncodedDag, build_dags, initialize_oracle_batch
from sdp.transition_parser.rollouts import run_oracle_rollouts
from sdp.transition_parser.task import TransitionTask, select_target_edges

_BATCH_TOKENS = 2_000


class ReplayResult(NamedTuple):
    """The result of replaying the oracle on one graph."""

    #: Why the result differs from the gold graph; empty if they are equal.
    failure_reason: str
    transition_count: int
    #: The number of oracle actions that are illegal during parsing.
    illegal_step_count: int

    @property
    def is_rebuilt(self) -> bool:
        return not self.failure_reason


def replay_oracle(dags: Sequence[Dag], bottom_up: bool, seed: int = 0) -> list[ReplayResult]:
    """Run random oracle rollouts. With `bottom_up`, then add the gold remote candidates."""
    task = TransitionTask.build_from_dags("", dags, bottom_up, labelled=True)
    templates = FeatureSet.build_from_table({}).compile_templates()
    results = {}
    for indices in batch_by_length([len(dag.sentence) for dag in dags], _BATCH_TOKENS):
        batch = [dags[index] for index in indices]
        states, gold = initialize_oracle_batch([EncodedDag.encode_dag(dag, task) for dag in batch])
        *_, illegal_step_counts = run_oracle_rollouts(states, task.system, templates, gold, seed)
        if bottom_up and task.remote_labels:
            candidates = remotes.find_candidates(states, task, templates)
            labels = remotes.compute_gold_labels(candidates, gold, task)
            probabilities = np.eye(1 + len(task.remote_labels), dtype=np.int8)[labels]
            remotes.add_remote_edges(states, task, candidates, probabilities, threshold=0.5)
        for row, built in enumerate(build_dags(states, task, [dag.sentence for dag in batch])):
            counts, state_indices = states.counts[row, 0], gold.nodes["state_index"][row].tolist()
            reason = (
                _describe_mismatch(batch[row], built, state_indices)
                if counts["finished"]
                else "a limit"
            )
            results[indices[row]] = ReplayResult(
                reason, int(counts["transitions"]), int(illegal_step_counts[row])
            )
    return [results[index] for index in range(len(dags))]


def _describe_mismatch(gold: Dag, built: Dag, state_indices: Sequence[int]) -> str:
    expected = {
        Edge(state_indices[edge.parent], state_indices[edge.child], edge.label, edge.remote): edge
        for edge in select_target_edges(gold)
    }
    labels = {state_indices[node]: label for node, label in gold.labels.items()}
    actual = Counter(built.edges)
    missing = [edge for renumbered, edge in expected.items() if renumbered not in actual]
    if actual - Counter(expected.keys()) or labels != built.labels:
        return "a wrong edge or label"
    return _describe_missing_edge(gold, missing[0]) if missing else ""


def _describe_missing_edge(gold: Dag, edge: Edge) -> str:
    if not edge.remote:
        return "a missing primary edge"
    if sum(each.child == edge.child and each.remote for each in gold.outgoing[edge.parent]) > 1:
        return "two remote edges on one pair"
    parent_yield, child_yield = gold.yields[edge.parent], gold.yields[edge.child]
    if parent_yield and child_yield:
        distance = max(min(parent_yield) - max(child_yield), min(child_yield) - max(parent_yield))
        if distance > remotes.MAX_DISTANCE:
            return f"a remote edge over more than {remotes.MAX_DISTANCE} tokens"
    return "a remote edge that a constraint forbids"
