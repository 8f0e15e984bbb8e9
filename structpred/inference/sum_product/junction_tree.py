"""Exact inference: a junction tree for each feasible assignment of a cutset.

The cutset separates the regions from each other, and makes the messages fit in memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from structpred.arrays import Array
from structpred.inference.sum_product.branch import Branch
from structpred.inference.sum_product.regions import Beliefs, RegionModel, mix_beliefs
from structpred.problem.categorical import CategoricalModel
from structpred.problem.limits import Limits
from structpred.solvers.elimination.bucket_tree import BucketTree, build_bucket_tree
from structpred.solvers.elimination.checkpointing import CheckpointSchedule, build_schedule
from structpred.solvers.elimination.consistency import find_supported_states
from structpred.solvers.elimination.eliminator import WORK_PER_SUM_CELL
from structpred.solvers.elimination.ordering import EliminationOrder, find_order
from structpred.solvers.elimination.restriction import restrict_model
from structpred.solvers.elimination.slices import measure_slices, run_slices

MAX_STORED_CELLS = 1 << 26  # 512 MB

_WORK_PER_CELL = 3 * WORK_PER_SUM_CELL  # forward and backward, with some recomputation
_BRANCH_WORK, _BRANCH_WORK_PER_STATE = 5e-4, 2e-7
_MAX_REGION_CUTSET_SIZE, _MAX_REGION_BRANCHES = 128, 1024
_RESTART_GAIN = 1e3  # the most by which restarts can be expected to improve an order
_ORDERING_SHARE = 0.1  # of the work limit


class JunctionTree(NamedTuple):
    """A plan that serves every model with the same scopes and the same forbidden cells."""

    is_kept: Array
    cutset: Array
    cutset_states: Array  # `[branch, cutset member]`
    tree: BucketTree
    schedule: CheckpointSchedule

    def compute_beliefs(self, model: RegionModel, limits: Limits) -> Beliefs:
        branches = self._iter_branches(model, self.cutset_states, limits)
        total = next(branches).compute_beliefs()
        for branch in branches:
            total = mix_beliefs(total, branch.compute_beliefs())
        return total

    def draw_states(
        self, model: RegionModel, sample_count: int, generator: np.random.Generator, limits: Limits
    ) -> Array | None:
        """Return exact samples as `[sample, variable]`, or None if the model is infeasible."""
        branches = self._iter_branches(model, self.cutset_states, limits)
        totals = np.array([branch.compute_log_partition() for branch in branches])
        if totals.max() == -np.inf:
            return None
        weights = np.exp(totals - totals.max())
        counts = generator.multinomial(sample_count, weights / weights.sum())
        branches = self._iter_branches(model, self.cutset_states[counts > 0], limits)
        pairs = zip(branches, counts[counts > 0], strict=True)
        return generator.permutation(np.vstack([b.draw_states(n, generator) for b, n in pairs]))

    def _iter_branches(self, model: RegionModel, rows: Array, limits: Limits) -> Iterator[Branch]:
        for index, states in enumerate(rows):
            if index:
                limits.check_deadline()
            is_kept = fix_states(model.tables, self.is_kept, self.cutset, states)
            yield Branch(model, is_kept, self.tree, self.schedule, limits)


def fix_states(
    tables: CategoricalModel, is_kept: Array, variables: Array | int, states: Array | int
) -> Array:
    """Return the mask `is_kept`, in which each of `variables` keeps only its one of `states`."""
    is_free = np.ones(tables.variable_count, bool)
    is_free[variables] = False
    is_kept = is_kept & is_free.repeat(tables.state_counts)
    is_kept[np.add(tables.state_offsets[variables], states)] = True
    return is_kept


def plan_junction_tree(
    model: RegionModel,
    is_kept: Array,
    max_work: float,
    limits: Limits,
    max_stored_cells: int = MAX_STORED_CELLS,
    may_branch: bool = True,
) -> JunctionTree | None:
    """Plan exact inference within the arc-consistent `is_kept`; None if it exceeds `max_work`."""
    tables, cutset = model.tables, _find_region_cutset(model, is_kept)
    if len(cutset) > (_MAX_REGION_CUTSET_SIZE if may_branch else 0):
        return None
    pass_count = 1 + tables.state_counts[model.list_slot_states()[0]].max(initial=0) / 2
    overhead = pass_count * (_BRANCH_WORK + _BRANCH_WORK_PER_STATE * len(is_kept))
    overhead += sum(region.work for region in model.regions)
    max_branches = min(max(max_work / overhead, 1), _MAX_REGION_BRANCHES)
    order = None
    while (rows := _list_branches(tables, is_kept, cutset, max_branches, limits)) is not None:
        restriction = restrict_model(tables, fix_states(tables, is_kept, cutset, rows[0]), True)
        # A first branch is never rejected for its overhead, which any method would have.
        max_cells = (max_work - (len(rows) - 1) * overhead) / (
            len(rows) * pass_count * _WORK_PER_CELL
        )
        if order is None:
            found = _search_order(restriction.model, max_cells, _ORDERING_SHARE * max_work, limits)
            if found is None:
                return None
            order, max_bucket = (
                restriction.variables[found.variables],
                found.bucket_cells.max(initial=1),
            )
        tree = build_bucket_tree(
            restriction.model, restriction.variables.searchsorted(order), max_bucket
        )
        if tree.bucket_cells.sum(dtype=float) > max_cells + _count_table_cells(restriction.model):
            return None
        if (schedule := build_schedule(tree, max_stored_cells, has_gradient=True)) is not None:
            return JunctionTree(is_kept, cutset, rows, tree, schedule)
        variable = restriction.variables[_select_cutset_variable(tree)]
        cutset, order = np.append(cutset, variable), order[order != variable]
        max_branches = max(max_work / overhead, 1)
    return None


def _count_table_cells(tables: CategoricalModel) -> float:
    """Return the cells of the unary scores and of all tables, shared or not."""
    log_sizes = np.append(0, np.log(tables.state_counts)[tables.scope_variables].cumsum())
    return len(tables.unary_scores) + np.exp(np.diff(log_sizes[tables.scope_offsets])).sum()


def _search_order(
    tables: CategoricalModel, max_cells: float, max_work: float, limits: Limits
) -> EliminationOrder | None:
    """Restart only if the deterministic orders are costly, but not hopelessly so."""
    max_cells = _RESTART_GAIN * max(max_cells, 0) + _count_table_cells(tables)
    order, work = run_slices(measure_slices(find_order(tables, max_cells, np.inf)), limits)
    if order is None or order.cell_count * _WORK_PER_CELL < 20 * work:
        return order
    restarts = find_order(tables, order.cell_count, np.inf, max_work, _WORK_PER_CELL)
    return run_slices(restarts, limits) or order


def _select_cutset_variable(tree: BucketTree) -> int:
    """Return the variable that is most often in the largest messages."""
    offsets = tree.scope_offsets[tree.table_count :][: len(tree.variables) + 1]
    weights = np.square(tree.message_sizes, dtype=float).repeat(np.diff(offsets))
    return int(np.bincount(tree.scope_variables[offsets[0] : offsets[-1]], weights, 1).argmax())


def _find_region_cutset(model: RegionModel, is_kept: Array) -> Array:
    """Return variables without which each component of the tables has at most one slot."""
    if not model.regions:
        return np.arange(0)
    restriction = restrict_model(model.tables, is_kept, True)
    tables, count = restriction.model, restriction.model.variable_count
    slot_counts = np.bincount(model.list_slot_states()[0], minlength=model.tables.variable_count)
    slot_counts = slot_counts[restriction.variables]
    firsts = tables.scope_variables[tables.scope_offsets[:-1]].repeat(np.diff(tables.scope_offsets))
    edges = coo_array((np.ones(len(firsts)), (firsts, tables.scope_variables)), (count, count))
    components, candidates = (
        connected_components(edges, directed=False)[1],
        np.flatnonzero(slot_counts == 1),
    )
    slot_counts[candidates[np.unique(components[candidates], return_index=True)[1]]] = 0
    return restriction.variables[slot_counts > 0]


def _list_branches(
    tables: CategoricalModel, is_kept: Array, cutset: Array, max_count: float, limits: Limits
) -> Array | None:
    """Return the arc-consistent assignments of `cutset`, or None if they exceed `max_count`.

    If there is none, it returns an inconsistent one, whose log-partition is then `-inf`.
    """
    rows: list[list[int]] = []
    stack: list[tuple[Array, list[int]]] = [(is_kept, [])]
    offsets, dead_end_count = tables.state_offsets, 0
    while stack and len(rows) <= max_count and dead_end_count <= 4 * max_count:
        mask, states = stack.pop()
        if len(states) == len(cutset):
            rows.append(states)
            continue
        limits.check_deadline()
        variable = cutset[len(states)]
        choices = np.flatnonzero(mask[offsets[variable] : offsets[variable + 1]]).tolist()
        for state in choices:
            child: Array | None = mask
            if len(choices) > 1:
                child = find_supported_states(tables, fix_states(tables, mask, variable, state))
            if child is None:
                dead_end_count += 1
            else:
                stack.append((child, [*states, state]))
    if stack or len(rows) > max_count:
        return None
    first_states = [int(is_kept[offsets[variable] :].argmax()) for variable in cutset]
    return np.array(rows or [first_states], np.int64)
