"""Fusion moves (Lempitsky et al., 2010): each variable keeps its state or takes a proposed one.

A minimum cut finds the best move of a pairwise model. A term that is not submodular is truncated
(Rother et al., 2005): it underestimates the score of changing one variable, so no move loses.
"""

from collections.abc import Iterator

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation
from structpred.problem.categorical import CategoricalModel
from structpred.solvers.exact.max_flow import (
    NONE,
    FlowNetwork,
    allocate_network,
    initialize_trees,
    iterate_flow,
    link_edge,
    sweep_excesses,
)

_SECONDS_PER_TERM = 1e-8  # to fill the network, for each variable and table
_SECONDS_PER_MOVE = 2e-5
_MIN_RELATIVE_GAIN = 1e-14  # of the magnitude; a smaller gain may be a rounding error


class FusionSolver:
    """Makes moves on a pairwise model, whose finite scores' magnitudes sum to `magnitude`."""

    def __init__(self, model: CategoricalModel, magnitude: float) -> None:
        self.model, self.magnitude = model, magnitude
        self.has_improved = False  # whether the last move increased the score
        self.network = allocate_network(model.variable_count, len(model.table_starts))
        _link_tables(model.scope_variables, self.network)

    def fuse_states(
        self, states: Array, proposal: Array, flows: Array, is_warm: bool
    ) -> Iterator[float]:
        """Update `states` in place, and yield the work.

        `flows` has an entry for each table. It is the initial flow and receives the final one.
        `is_warm` says that it comes from a similar move, which leaves little to do (Alahari et
        al., 2008).
        """
        _fill_move(self.model, states, proposal, flows, -2 * self.magnitude, self.network)
        if not is_warm:
            sweep_excesses(self.network, len(flows))
        initialize_trees(self.network, not is_warm)
        yield _SECONDS_PER_MOVE + _SECONDS_PER_TERM * (len(states) + len(flows))
        yield from iterate_flow(self.network)
        min_gain = _MIN_RELATIVE_GAIN * self.magnitude
        self.has_improved = _apply_move(self.network, min_gain, proposal, states, flows)


@jit_kernel_without_allocation
def _link_tables(scope_variables: Array, network: FlowNetwork) -> None:
    for node in network.nodes:
        node.first_arc = NONE
    for table in range(len(scope_variables) // 2):
        link_edge(network, table, scope_variables[2 * table], scope_variables[2 * table + 1])


@jit_inline
def _read_score(scores: Array, index: int, min_score: float) -> float:
    return max(scores[np.uint64(index)], min_score)


@jit_kernel_without_allocation
def _fill_move(
    model: CategoricalModel,
    states: Array,
    proposal: Array,
    flows: Array,
    min_score: float,
    network: FlowNetwork,
) -> None:
    """A node is on if it takes the proposal. `min_score` replaces `-inf`, so moves can repair."""
    nodes, offsets, scores = network.nodes, model.state_offsets, model.table_scores
    for v in range(len(states)):
        kept = _read_score(model.unary_scores, offsets[v] + states[v], min_score)
        nodes[v].excess = (
            _read_score(model.unary_scores, offsets[v] + proposal[v], min_score) - kept
        )
    for table in range(len(flows)):
        forward, backward = network.arcs[2 * table], network.arcs[2 * table + 1]
        u, v = cast_unsigned(backward.head), cast_unsigned(forward.head)
        width = offsets[cast_unsigned(v + 1)] - offsets[v]
        kept_row = model.table_starts[table] + states[u] * width
        proposed_row = model.table_starts[table] + proposal[u] * width
        neither = _read_score(scores, kept_row + states[v], min_score)
        only_v = _read_score(scores, kept_row + proposal[v], min_score)
        only_u = _read_score(scores, proposed_row + states[v], min_score)
        both = _read_score(scores, proposed_row + proposal[v], min_score)
        coupling = ((both - only_u) + (neither - only_v)) / 2
        capacity = max(coupling, 0.0)
        flow = min(max(flows[table], -capacity), capacity)
        forward.capacity, backward.capacity = capacity - flow, capacity + flow
        nodes[u].excess += only_u - neither + coupling - flow
        nodes[v].excess += only_v - neither + coupling + flow


@jit_kernel_without_allocation
def _apply_move(
    network: FlowNetwork, min_gain: float, proposal: Array, states: Array, flows: Array
) -> bool:
    for table in range(len(flows)):
        flows[table] = (network.arcs[2 * table + 1].capacity - network.arcs[2 * table].capacity) / 2
    gain = 0.0
    for node in network.nodes:
        gain += max(node.excess, 0.0)
    for v in range(len(states) if gain > min_gain else 0):
        states[v] = proposal[v] if network.nodes[v].depth > 0 else states[v]
    return gain > min_gain
