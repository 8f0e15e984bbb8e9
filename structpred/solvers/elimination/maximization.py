"""Exact maximisation by elimination."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.problem.categorical import CategoricalModel
from structpred.solvers.elimination.bucket_tree import build_bucket_tree
from structpred.solvers.elimination.checkpointing import build_schedule
from structpred.solvers.elimination.consistency import find_supported_states
from structpred.solvers.elimination.eliminator import Eliminator
from structpred.solvers.elimination.ordering import EliminationOrder, find_order
from structpred.solvers.elimination.restriction import expand_states, restrict_model
from structpred.solvers.elimination.slices import Sliced, measure_slices, run_slices

_MAX_STORED_CELLS = 10_000_000  # 80 MB
_MAX_MESSAGE_CELLS = _MAX_STORED_CELLS / 2.3  # a bucket holds its inputs and its output
_SETUP_WORK, _SETUP_WORK_PER_EDGE = 1e-4, 5e-8
_WORK_PER_RESTRICTED_CELL = 1e-8


class Maximum(NamedTuple):
    score: float  # -inf if the model is infeasible, and then `states` is arbitrary
    states: Array


def maximize_model(model: CategoricalModel, max_cells: float) -> tuple[Maximum | None, float]:
    """Return the maximum, or None if the buckets would exceed `max_cells` cells, and the work.

    It has little overhead, for many calls on small models.
    """
    return run_slices(measure_slices(_maximize_in_any_order(model, max_cells, 0.0)))


def maximize_in_slices(
    model: CategoricalModel, max_cells: float, max_ordering_work: float
) -> Sliced[Maximum | None]:
    """Like `maximize_model`, after arc consistency and with randomised restarts of the ordering."""
    is_kept = find_supported_states(model)
    if is_kept is None:
        return Maximum(-np.inf, np.zeros(model.variable_count, np.int64))
    if is_kept.all():
        yield _estimate_setup_work(model)
        return (yield from _maximize_in_any_order(model, max_cells, max_ordering_work))
    restriction = restrict_model(model, is_kept, should_share=True)
    yield _estimate_setup_work(model) + _WORK_PER_RESTRICTED_CELL * len(restriction.scores)
    maximum = yield from _maximize_in_any_order(restriction.model, max_cells, max_ordering_work)
    return maximum and maximum._replace(states=expand_states(restriction, maximum.states))


def _maximize_in_any_order(
    model: CategoricalModel, max_cells: float, max_ordering_work: float
) -> Sliced[Maximum | None]:
    order = yield from find_order(model, max_cells, _MAX_MESSAGE_CELLS, max_ordering_work)
    return None if order is None else (yield from _maximize_in_order(model, order))


def _maximize_in_order(model: CategoricalModel, order: EliminationOrder) -> Sliced[Maximum | None]:
    tree = build_bucket_tree(model, order.variables, order.bucket_cells.max(initial=1))
    schedule = build_schedule(tree, _MAX_STORED_CELLS, has_gradient=False)
    yield _estimate_setup_work(model)
    if schedule is None:
        return None
    return Maximum(*(yield from Eliminator(model, tree, 0.0, schedule).find_states()))


def _estimate_setup_work(model: CategoricalModel) -> float:
    return _SETUP_WORK + _SETUP_WORK_PER_EDGE * (model.variable_count + len(model.scope_variables))
