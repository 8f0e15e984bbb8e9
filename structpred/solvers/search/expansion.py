"""α-expansion (Boykov, Veksler and Zabih, 2001), for pairwise models with metric costs.

A move lets any set of variables take the state α. At a local optimum the search restarts with
another order of the states, and fuses the two results.
"""

from collections.abc import Generator, Iterator
from itertools import cycle

import numpy as np

from structpred.arrays import Array
from structpred.factors.table import TABLE
from structpred.problem.categorical import CategoricalModel
from structpred.problem.flat import EXACTLY_ONE, PAIR, Problem
from structpred.problem.scale import TOLERANCE
from structpred.solvers.portfolio.incumbent import Incumbent
from structpred.solvers.search.fusion import FusionSolver

_MIN_FACTOR_COUNT = 1000  # a smaller problem is presolved and relaxed as quickly
_SAMPLE_SIZE = 8  # of factors, and of each table's states
_MAX_RESTARTS = 3
_MAX_FLOW_COUNT = 1 << 24  # of stored flows; beyond it, moves start from no flow
_SECONDS_PER_EDGE = 3e-9  # to evaluate an assignment
_MAX_UNOFFERED_SECONDS = 0.1  # of work, before an improvement is offered within a cycle


def is_metric_problem(problem: Problem) -> bool:
    """Guess, from a sample of its factors, whether `problem` is a large Potts-like model."""
    factors = problem.factors
    count = len(factors.family_index)
    if count < _MIN_FACTOR_COUNT or problem.subproblem_count > 1:
        return False
    sample = range(0, count, count // _SAMPLE_SIZE)
    if not all(_is_metric_factor(problem, f) for f in sample):
        return False
    family_counts = np.bincount(factors.family_index, minlength=len(problem.families) + 1)
    scored_count = family_counts[PAIR] + family_counts[problem.get_family_index(TABLE)]
    return 0 < scored_count == count - family_counts[EXACTLY_ONE] < count


def _is_metric_factor(problem: Problem, f: int) -> bool:
    """Whether `f` is an exactly-one, an attractive pair, or a table with submodular expansions."""
    factors = problem.factors
    layout_start, low, high, _ = factors.spans[f].tolist()
    if problem.families[factors.family_index[f]] is not TABLE:
        is_attractive = factors.family_index[f] == PAIR and factors.values[low] >= 0
        return is_attractive or factors.family_index[f] == EXACTLY_ONE
    arity, size, width = factors.layout[layout_start : layout_start + 3].tolist()
    if arity != 2 or size != width or high - low != size * size:
        return False
    table = factors.values[low:high].reshape(size, size)[:_SAMPLE_SIZE, :_SAMPLE_SIZE]
    error = TOLERANCE * np.abs(table).max()
    if error == np.inf:
        return False
    # The axes are the two current states and α.
    return bool((table[..., None] + table.diagonal() + error >= table[:, None] + table.T).all())


def run_expansion(incumbent: Incumbent) -> Iterator[float]:
    """An anytime method for a problem whose tables are all pairwise. It proves no bound."""
    model, _, global_factors = incumbent.tabulation
    if len(global_factors) or not 0 < len(model.scope_variables) == 2 * len(model.table_starts):
        return
    search, rng = _ExpansionSearch(incumbent), np.random.default_rng(0)
    greedy_states, initial_states = _maximize_unary_scores(model), incumbent.states
    states = greedy_states.copy() if initial_states is None else initial_states
    yield from search.expand_states(states, np.arange(search.label_count), should_offer=True)
    for _ in range(_MAX_RESTARTS):
        proposal = greedy_states.copy()
        yield from search.expand_states(proposal, rng.permutation(search.label_count), False)
        if not (yield from search.fuse_with_incumbent(proposal)):
            return


def _maximize_unary_scores(model: CategoricalModel) -> Array:
    starts, counts = model.state_offsets[:-1], model.state_counts
    maxima = np.maximum.reduceat(model.unary_scores, starts).repeat(counts)
    indices = np.flatnonzero(model.unary_scores == maxima)
    return indices[indices.searchsorted(starts)] - starts


class _ExpansionSearch:
    """Keeps the flow of each state's last move. Its generators yield their work."""

    def __init__(self, incumbent: Incumbent) -> None:
        model = incumbent.tabulation.model
        self.incumbent, self.state_counts = incumbent, model.state_counts
        self.label_count, self.table_count = int(self.state_counts.max()), len(model.table_starts)
        self.solver = FusionSolver(model, incumbent.tolerance / TOLERANCE or 1.0)
        stored_count = min(self.label_count, _MAX_FLOW_COUNT // self.table_count)
        self.flows = np.empty((stored_count, self.table_count))

    def expand_states(self, states: Array, labels: Array, should_offer: bool) -> Iterator[float]:
        """Cycle through `labels` until no move improves `states`, which change in place."""
        self.flows.fill(0.0)
        last_improvement, is_offered, unoffered_work = -1, False, 0.0
        for move, label in enumerate(cycle(labels.tolist())):
            proposal = np.where(label < self.state_counts, label, states)
            is_stored = label < len(self.flows)
            flows = self.flows[label] if is_stored else np.zeros(self.table_count)
            is_warm = is_stored and move >= len(labels)
            for work in self.solver.fuse_states(states, proposal, flows, is_warm):
                unoffered_work += work
                yield work
            if self.solver.has_improved:
                last_improvement, is_offered = move, False
            is_cycle_complete = (move + 1) % len(labels) == 0
            is_due = is_cycle_complete or unoffered_work > _MAX_UNOFFERED_SECONDS
            if should_offer and is_due and not is_offered:
                self.incumbent.offer_states(states)
                is_offered, unoffered_work = True, 0.0
                yield self._get_offer_work()
            if move - last_improvement >= len(labels):
                return

    def fuse_with_incumbent(self, states: Array) -> Generator[float, None, bool]:
        """Offer the fusion of `states` with the incumbent, and return whether it is better."""
        if (proposal := self.incumbent.states) is not None:
            yield from self.solver.fuse_states(states, proposal, np.zeros(self.table_count), False)
        is_better = self.incumbent.offer_states(states)
        yield self._get_offer_work()
        return is_better

    def _get_offer_work(self) -> float:
        return _SECONDS_PER_EDGE * len(self.incumbent.problem.factors.literals)
