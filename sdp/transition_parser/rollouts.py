"""Oracle and greedy rollouts of a batch of configurations.

A step with exactly one legal action applies it directly, and is neither scored nor trained on.
"""

from typing import NamedTuple

import numpy as np

from sdp.transition_parser.extraction import extract_features
from sdp.transition_parser.features import FeatureTemplates
from sdp.transition_parser.legality import mark_legal_actions
from sdp.transition_parser.oracle import (
    NON_ORACLE_ACTION,
    GoldGraph,
    apply_oracle_action,
    compute_oracle_actions,
)
from sdp.transition_parser.state import (
    MAX_TRANSITIONS_PER_TOKEN,
    MISSING,
    ParserConfiguration,
    get_batch_row,
    get_stack_node,
)
from sdp.transition_parser.transitions import TransitionSystem, apply_action
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation


class DecisionSteps(NamedTuple):
    """Configurations with more than one legal action."""

    rows: np.ndarray  # [step]: the sentence index
    features: np.ndarray  # [step, column]
    legal: np.ndarray  # [step, action]

    @classmethod
    def allocate_steps(
        cls, count: int, system: TransitionSystem, templates: FeatureTemplates
    ) -> "DecisionSteps":
        return cls(
            np.empty(count, np.int64),
            np.empty((count, len(templates.columns)), np.float32),
            np.empty((count, len(system.actions)), bool),
        )

    def take_first(self, count: int) -> "DecisionSteps":
        return DecisionSteps(*(part[:count] for part in self))


class OracleRollouts(NamedTuple):
    steps: DecisionSteps
    is_oracle_action: np.ndarray  # [step, action]
    #: For each sentence, the number of oracle actions that violate a constraint or a limit.
    illegal_step_counts: np.ndarray


def run_oracle_rollouts(
    states: ParserConfiguration,
    system: TransitionSystem,
    templates: FeatureTemplates,
    gold: GoldGraph,
    seed: int,
) -> OracleRollouts:
    """Build the gold graphs in `states`, sampling uniformly among the oracle actions."""
    capacity = 1 + MAX_TRANSITIONS_PER_TOKEN * int(states.counts["tokens"].sum())
    steps = DecisionSteps.allocate_steps(capacity, system, templates)
    rollouts = OracleRollouts(
        steps, np.empty_like(steps.legal), np.zeros(len(gold.nodes), np.int64)
    )
    oracle_edges = np.empty(len(system.actions), np.int32)
    random_values = np.random.default_rng(seed).integers(1 << 16, size=1024)
    step_count = _follow_oracle(
        states, system, templates, gold, rollouts, oracle_edges, random_values
    )
    return OracleRollouts(
        steps.take_first(step_count),
        rollouts.is_oracle_action[:step_count],
        rollouts.illegal_step_counts,
    )


@jit_inline
def _should_continue(state: ParserConfiguration) -> bool:
    counts = state.counts[0]
    return not counts.finished and counts.transitions < MAX_TRANSITIONS_PER_TOKEN * counts.tokens


@jit_kernel_without_allocation
def _follow_oracle(
    states: ParserConfiguration,
    system: TransitionSystem,
    templates: FeatureTemplates,
    gold_batch: GoldGraph,
    rollouts: OracleRollouts,
    oracle_edges: np.ndarray,
    random_values: np.ndarray,
) -> int:
    count = 0
    for row in range(len(gold_batch.nodes)):
        state = get_batch_row(states, row)
        gold = GoldGraph(
            gold_batch.nodes[row], gold_batch.edges[row], gold_batch.gold_node_indices[row]
        )
        while _should_continue(state):
            legal, is_oracle = rollouts.steps.legal[count], rollouts.is_oracle_action[count]
            compute_oracle_actions(state, system, gold, oracle_edges)
            mark_legal_actions(state, system, legal)
            for action in range(len(oracle_edges)):
                is_oracle[action] = oracle_edges[action] != NON_ORACLE_ACTION
            chosen = _find_nth_true(
                is_oracle, random_values[count % len(random_values)] % _count_true(is_oracle)
            )
            rollouts.illegal_step_counts[row] += not legal[chosen]
            for action in range(len(oracle_edges)):  # oracle actions override constraints
                legal[action] |= is_oracle[action]
            if _count_true(legal) > 1:
                rollouts.steps.rows[count] = row
                s0 = get_stack_node(state, 0)
                extract_features(state, system, templates, s0, rollouts.steps.features[count])
                count += 1
            apply_oracle_action(state, system, gold, chosen, oracle_edges[chosen])
    return count


@jit_kernel_without_allocation
def apply_greedy_actions(
    states: ParserConfiguration,
    system: TransitionSystem,
    templates: FeatureTemplates,
    steps: DecisionSteps,
    scores: np.ndarray,
) -> int:
    """Apply each scored step's best legal action, and advance to the next decision step.

    The new steps overwrite a prefix of `steps`. Return their count, which is the number of
    unfinished sentences.
    """
    count = 0
    for step in range(len(scores)):
        row = steps.rows[step]
        state, legal = get_batch_row(states, row), steps.legal[count]
        chosen = _select_best_action(scores[step], steps.legal[step])
        while True:
            if chosen != MISSING:
                apply_action(state, system, chosen)
            mark_legal_actions(state, system, legal)
            legal_count = _count_true(legal) if _should_continue(state) else 0
            if legal_count != 1:
                break
            chosen = _find_nth_true(legal, 0)
        if legal_count:
            steps.rows[count] = row
            s0 = get_stack_node(state, 0)
            extract_features(state, system, templates, s0, steps.features[count])
            count += 1
    return count


def find_first_decisions(
    states: ParserConfiguration, system: TransitionSystem, templates: FeatureTemplates
) -> DecisionSteps:
    """Advance each configuration to its first decision step, and return those steps."""
    steps = DecisionSteps.allocate_steps(len(states.counts), system, templates)
    steps.rows[:], steps.legal[:] = np.arange(len(steps.rows)), False
    scores = np.zeros(steps.legal.shape, np.float32)
    return steps.take_first(apply_greedy_actions(states, system, templates, steps, scores))


@jit_inline
def _select_best_action(scores: np.ndarray, legal: np.ndarray) -> int:
    best = MISSING
    for action in range(len(legal)):
        if legal[action] and (best == MISSING or scores[action] > scores[best]):
            best = action
    return best


@jit_inline
def _count_true(flags: np.ndarray) -> int:
    count = 0
    for flag in flags:
        count += flag
    return count


@jit_inline
def _find_nth_true(flags: np.ndarray, n: int) -> int:
    for index, flag in enumerate(flags):
        n -= flag
        if n < 0:
            return index
    return MISSING
