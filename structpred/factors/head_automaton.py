"""Second-order dependency scores: consecutive siblings and, optionally, grandparents.

One automaton covers one side of one head (Koo et al., 2010). Its scope is the head's incoming
arcs, whose number is all of its layout, and then its candidate modifiers from the nearest out.
Its values are an incoming × modifier matrix, and then a score for each step `m → s` with
`0 ≤ m < s ≤ modifiers + 1`, where 0 is the start and the last is the stop.
"""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from structpred.arrays import Array, broadcast_argument, gather_scores, make_flat_indices
from structpred.factors.base import OFF, ON, Factor, FactorGroup, FactorView, Family
from structpred.factors.counting import count_literal_states, propagate_exactly_one_states
from structpred.factors.encoding import Model
from structpred.factors.matrices import group_arc_matrices
from structpred.factors.one_hot import fill_zeros
from structpred.jit.decorators import jit_callback, jit_callback_with_allocation, jit_inline
from structpred.variables import Variables


class HeadAutomaton(Factor):
    """Second-order scores for the modifiers of every head, with the root at node 0.

    Padding is left out as in `Arborescence`, which usually goes with this factor.

    Args:
        x: Binary variables of shape `[..., head, dependent]`.
        siblings: `[..., h, m, s]` is added when `s` is the next modifier of `h` after `m`, moving
            away from `h`. On each side, `[h, h, s]` scores the nearest modifier, `[h, m, h]` the
            farthest, and `[h, h, h]` there being none. The root has only a right side.
        grandparents: `[..., g, h, m]` is added when `g → h` and `h → m` are both on. If given,
            each node but the root must have one head.

    Raises:
        ValueError: If `x` is not square, a score is invalid, or the scores do not broadcast.
    """

    def __init__(self, x: Variables, siblings: Any, grandparents: Any = None) -> None:
        groups = group_arc_matrices("HeadAutomaton", x)
        sources = {"HeadAutomaton: siblings": siblings}
        if grandparents is not None:
            sources["HeadAutomaton: grandparents"] = grandparents
        node_count, score_indices, offset = x.shape[-1], [], 0
        for argument_name, source in sources.items():
            positions = broadcast_argument(
                make_flat_indices(source) + offset, (*x.shape, node_count), argument_name
            )
            score_indices.append(positions.reshape(prod(x.shape[:-2]), node_count**3))
            offset += prod(np.shape(source))
        factor_groups = [
            _build_factor_group(heads, score_indices, sources, node_count, *group)
            for group in groups
            for heads in (range(1), range(1, group[1].shape[1]))
            if heads
        ]
        super().__init__(x.graph_identity, x.shape[:-1], *factor_groups)


def _build_factor_group(
    heads: range,
    score_indices: list[Array],
    sources: dict[str, Any],
    padded_size: int,
    *group: Array,
) -> FactorGroup:
    """Build the automata of `heads` for all sentences of one length.

    `score_indices` holds the flat indices in `sources` of the sibling and grandparent scores.
    """
    batch_indices, nodes, arcs = group
    node_count = nodes.shape[1]
    sides = [(h, np.arange(h + 1, node_count)) for h in heads]
    sides += [(h, np.arange(h - 1, 0, -1)) for h in heads if h]
    scopes, positions = [], []

    def gather_score_indices(flat_indices: Array, a: Any, b: Any, c: Any) -> Array:
        a, b, c = (nodes[:, np.ravel(axis)] for axis in np.broadcast_arrays(a, b, c))
        return flat_indices[batch_indices[:, None], (a * padded_size + b) * padded_size + c]

    for head, modifiers in sides:
        grandparents = (
            np.delete(np.arange(node_count), head)
            if head and len(score_indices) > 1
            else np.arange(0)
        )
        path = np.array([head, *modifiers, head])
        from_nodes, to_nodes = np.triu_indices(len(path), 1)
        scopes.append(np.hstack([arcs[:, grandparents, head], arcs[:, head, modifiers]]))
        grandparent_indices = gather_score_indices(
            score_indices[-1], grandparents[:, None], head, modifiers
        )
        positions.append(
            np.hstack(
                [
                    grandparent_indices,
                    gather_score_indices(score_indices[0], head, path[from_nodes], path[to_nodes]),
                ]
            )
        )
    return FactorGroup(
        HEAD_AUTOMATON,
        np.tile([scope.shape[1] for scope in scopes], len(batch_indices)),
        np.hstack(scopes).ravel(),
        (batch_indices[:, None] * padded_size + nodes[:, [head for head, _ in sides]]).ravel(),
        gather_scores(np.hstack(positions).ravel(), sources),
        np.tile([indices.shape[1] for indices in positions], len(batch_indices)),
        np.array([len(grandparents)], np.int32),
    )


@jit_inline
def _get_transition_index(modifier_count: int, m: int, s: int) -> int:
    """Return the index of the transition `m → s` among the transition scores."""
    return m * (2 * modifier_count + 3 - m) // 2 + s - m - 1


@jit_inline
def _find_best_path(
    factor: FactorView, unary_scores: Array, grandparent: int, chart: Array, backpointers: Array
) -> float:
    """Run Viterbi from start to stop for the incoming arc `grandparent`, or -1 if none exists."""
    incoming_count = factor.layout[0]
    modifier_count = len(unary_scores) - incoming_count
    transitions, earliest = factor.values[incoming_count * modifier_count :], 0
    chart[0] = 0.0
    for s in range(1, modifier_count + 2):
        state = factor.state[incoming_count + s - 1] if s <= modifier_count else ON
        chart[s] = -np.inf
        if state == OFF:
            continue
        for m in range(earliest, s):
            total = chart[m] + transitions[_get_transition_index(modifier_count, m, s)]
            if total > chart[s]:
                chart[s], backpointers[s] = total, m
        if s <= modifier_count:
            chart[s] += unary_scores[incoming_count + s - 1]
            chart[s] += (
                factor.values[grandparent * modifier_count + s - 1] if grandparent >= 0 else 0.0
            )
        earliest = s if state == ON else earliest
    return chart[modifier_count + 1] + (unary_scores[grandparent] if grandparent >= 0 else 0.0)


@jit_callback_with_allocation
def _maximize_automaton(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    incoming_count = factor.layout[0]
    modifier_count = len(unary_scores) - incoming_count
    chart, backpointers = np.empty(modifier_count + 2), np.empty(modifier_count + 2, np.int32)
    on_count, _ = count_literal_states(factor.state[:incoming_count])
    best_total, factor_score = -np.inf, -np.inf
    for grandparent in range(0 if incoming_count else -1, incoming_count if on_count <= 1 else 0):
        if grandparent >= 0 and (
            factor.state[grandparent] == OFF or (on_count and factor.state[grandparent] != ON)
        ):
            continue
        total = _find_best_path(factor, unary_scores, grandparent, chart, backpointers)
        if total > best_total:
            best_total = total
            factor_score = _backtrack_path(factor, grandparent, backpointers, choice)
    return factor_score


@jit_inline
def _backtrack_path(
    factor: FactorView, grandparent: int, backpointers: Array, choice: Array
) -> float:
    """Write the path of `backpointers` into `choice`, and return its factor score."""
    incoming_count, modifier_count = factor.layout[0], len(backpointers) - 2
    fill_zeros(choice)
    factor_score, s = 0.0, modifier_count + 1
    while s > 0:
        m = backpointers[s]
        factor_score += factor.values[
            incoming_count * modifier_count + _get_transition_index(modifier_count, m, s)
        ]
        if m > 0:
            choice[incoming_count + m - 1] = 1.0
            factor_score += (
                factor.values[grandparent * modifier_count + m - 1] if grandparent >= 0 else 0.0
            )
        s = m
    if grandparent >= 0:
        choice[grandparent] = 1.0
    return factor_score


@jit_callback
def _propagate_automaton(factor: FactorView) -> bool:
    return factor.layout[0] == 0 or propagate_exactly_one_states(factor.state[: factor.layout[0]])


def _encode_automaton(model: Model, literals: list[int], layout: Array, values: Array) -> None:
    """A unit of flow from start to stop, and a product for each grandparent and modifier."""
    incoming, modifiers = literals[: layout[0]], literals[layout[0] :]
    modifier_count, score_literals = len(modifiers), model.booleans(values.tolist())
    transitions = np.array(score_literals[len(incoming) * modifier_count :])
    from_nodes, to_nodes = np.triu_indices(modifier_count + 2, 1)
    model.exactly_one(transitions[from_nodes == 0].tolist())
    if incoming:
        model.exactly_one(incoming)
    for m, modifier in enumerate(modifiers):
        model.sum_equals(transitions[from_nodes == m + 1].tolist(), modifier)
        model.sum_equals(transitions[to_nodes == m + 1].tolist(), modifier)
        products = score_literals[m : len(incoming) * modifier_count : modifier_count]
        if incoming:
            model.sum_equals(products, modifier)
        for product, arc in zip(products, incoming, strict=True):
            model.at_most_one([product, ~arc])


def _get_score_indices(layout: Array, choice: Array) -> Array:
    incoming_choice, modifier_choice = choice[: layout[0]], choice[layout[0] :]
    grandparent_pairs = np.outer(incoming_choice, modifier_choice)
    path = [0, *(np.flatnonzero(modifier_choice) + 1), len(modifier_choice) + 1]
    transitions = [
        grandparent_pairs.size + _get_transition_index(len(modifier_choice), m, s)
        for m, s in pairwise(path)
    ]
    return np.concatenate([np.flatnonzero(grandparent_pairs), transitions])


HEAD_AUTOMATON = Family(
    "head automaton",
    _maximize_automaton,
    _encode_automaton,
    propagate=_propagate_automaton,
    get_score_indices=_get_score_indices,
)
