"""Runs the search kernel in slices, and exchanges assignments and cutoffs with an incumbent."""

from collections.abc import Generator

import numpy as np

from structpred.arrays import Array
from structpred.solvers.exact.soft_consistency.depth_first import (
    EXHAUSTED,
    PAUSED,
    SOLVED,
    advance_search,
    apply_decisions,
    return_to_root,
)
from structpred.solvers.exact.soft_consistency.loading import (
    create_network,
    find_cost_unit,
    grow_trail,
    load_tables,
    revisit_variables,
)
from structpred.solvers.portfolio.incumbent import Incumbent

UNLIMITED = -1
NO_DECISIONS = np.empty(0, np.int64)

_SECONDS_PER_OPERATION = 1.45e-9
_MIN_SLICE, _MAX_SLICE = 150_000, 8_000_000  # in operations, like the next three
_ALLOCATION_OPERATIONS = 200_000
_PROBE_OPERATIONS = 25_000
_OFFER_OPERATIONS = 30_000

_ROUNDING_ERROR = 1e-13  # relative to the largest cost, after many cost moves
#: The most cells of a table that replaces a variable. Rounds with growing limits at the root
#: approximate a min-size elimination order.
_ROOT_CELL_LIMITS = 4, 8, 16, 32, 64, 128, 256, 512, 1024
_NODE_CELL_LIMIT = 64
_MAX_SWEEPS = 200
_MIN_SWEEP_GAIN = 2e-3  # relative to the gap
_MIN_EXISTENTIAL_GAIN = 1e-5  # likewise; smaller gains come in long series


class TreeSearch:
    """A network for the tables of `incumbent`. Methods that search yield the work of each slice."""

    def __init__(self, incumbent: Incumbent) -> None:
        self.incumbent, self.model = incumbent, incumbent.tabulation.model
        self.network = create_network(self.model)
        self.network.operation_count = _ALLOCATION_OPERATIONS + 10 * len(self.model.unary_scores)
        self.network.operation_limit = self.network.operation_count + _MIN_SLICE
        self.states: Array | None = None  # the incumbent's, numbered across all variables
        self._table_scores = np.ascontiguousarray(self.model.table_scores, np.float64)
        self._known_score, self._reported_count = -np.inf, 0
        self._best_cost, self._rounding_error, self._margin = np.inf, 0.0, 0.0

    def prepare_root(self) -> Generator[float, None, bool]:
        """Load, propagate and simplify the model. Return whether it may improve the incumbent."""
        network, model = self.network, self.model
        addresses = self._table_scores.ctypes.data + 8 * model.table_starts
        scopes, index = (model.scope_offsets, model.scope_variables), 0
        while (index := load_tables(network, *scopes, addresses, index)) < len(addresses):
            yield self.end_slice()
        self._set_tolerances()
        network.min_gain_ratio = _MIN_EXISTENTIAL_GAIN
        return (yield from self._simplify_root())

    def strengthen_root(self) -> Generator[float, None, bool]:
        """Run dual ascent, and simplify with the current cutoff. Return as `prepare_root` does."""
        network = self.network
        self.return_to_root()
        network.sweep_budget = _MAX_SWEEPS
        network.min_sweep_gain = _MIN_SWEEP_GAIN * (network.cutoff - network.lower_bound)
        return (yield from self._simplify_root())

    def return_to_root(self) -> None:
        return_to_root(self.network)

    def explore_subtree(
        self, decisions: Array, backtrack_limit: int
    ) -> Generator[float, None, int]:
        """Search depth first below `decisions`. Return `EXHAUSTED` or `ABANDONED`."""
        network = self.network
        network.backtrack_budget = backtrack_limit
        network.operation_count += _PROBE_OPERATIONS
        self.return_to_root()
        apply_decisions(network, decisions)
        return (yield from self._run_kernel())

    def probe_with_aspiration(
        self, gap_ratio: float, backtrack_limit: int
    ) -> Generator[float, None, None]:
        """Search only for assignments that leave at most `gap_ratio` of the root's gap."""
        network = self.network
        self.return_to_root()
        cutoff = network.cutoff
        network.cutoff -= (1 - gap_ratio) * (cutoff - network.lower_bound)
        yield from self.explore_subtree(NO_DECISIONS, backtrack_limit)
        network.cutoff = min(cutoff, self._best_cost - self._margin)

    def report_bound(self, min_open_cost: float = np.inf) -> None:
        """Tighten the incumbent's bound, given the least lower bound of an unexplored subtree."""
        incumbent, offset = self.incumbent, self.model.constant + self._rounding_error
        if min_open_cost < self.network.cutoff:
            incumbent.tighten_bound(offset - min_open_cost)
        else:
            bound = offset - self._best_cost + incumbent.tolerance / 2
            is_proof = bound <= incumbent.score + incumbent.tolerance
            incumbent.tighten_bound(incumbent.score if is_proof else bound)

    def end_slice(self) -> float:
        """Return the work since the last call, and allow a slice that grows with the total."""
        count = self.network.operation_count
        work, self._reported_count = (count - self._reported_count) * _SECONDS_PER_OPERATION, count
        self.network.operation_limit = count + min(max(count // 4, _MIN_SLICE), _MAX_SLICE)
        return work

    def _set_tolerances(self) -> None:
        network, tolerance, scores = self.network, self.incumbent.tolerance, self.model.unary_scores
        unary_magnitudes = np.abs(scores[scores > -np.inf])
        magnitude = max(network.max_magnitude, unary_magnitudes.max(initial=0))
        # An entailed table is dropped with costs of up to `epsilon`, whose sum must stay small.
        network.epsilon = max(tolerance / (8 * network.table_capacity), _ROUNDING_ERROR * magnitude)
        self._rounding_error = max(10 * _ROUNDING_ERROR * magnitude - tolerance / 4, 0)
        min_improvement = find_cost_unit(self.model) - self._rounding_error
        self._margin = max(tolerance / 2, min_improvement - tolerance / 2)
        # A finite cutoff ends the cost moves that would raise an infeasible model's bound forever.
        max_cost = network.max_cost + unary_magnitudes.sum()
        network.cutoff = max_cost + (magnitude or 1) + 1e-9 * abs(max_cost)

    def _simplify_root(self) -> Generator[float, None, bool]:
        network = self.network
        for network.max_eliminated_cells in _ROOT_CELL_LIMITS:
            revisit_variables(network)
            if (yield from self._run_kernel()) == EXHAUSTED:
                return False
            if not network.free_count:
                break
        network.max_eliminated_cells = _NODE_CELL_LIMIT
        return True

    def _run_kernel(self) -> Generator[float, None, int]:
        network = self.network
        while True:
            self._read_incumbent()
            status = advance_search(network)
            if status == SOLVED:
                self._lower_cutoff(network.lower_bound)
                self.incumbent.offer_states(network.solution)
                network.operation_count += _OFFER_OPERATIONS + 8 * len(self.model.scope_variables)
            elif status != PAUSED:
                return status
            elif network.trail_size > network.trail_limit:
                grow_trail(network)
            else:
                yield self.end_slice()

    def _read_incumbent(self) -> None:
        if self.incumbent.score > self._known_score:
            self._known_score = self.incumbent.score
            self._lower_cutoff(self.model.constant - self._known_score)
            self.states = self.model.state_offsets[:-1] + self.incumbent.states
            self.network.preferred_states[:] = self.states

    def _lower_cutoff(self, cost: float) -> None:
        self._best_cost = min(self._best_cost, cost)
        self.network.cutoff = min(self.network.cutoff, cost - self._margin)
