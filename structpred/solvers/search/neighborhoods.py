"""Large-neighbourhood search: elimination solves a region around a random variable exactly."""

from collections.abc import Iterator

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.problem.categorical import CategoricalModel
from structpred.solvers.elimination.maximization import maximize_model
from structpred.solvers.elimination.restriction import condition_model
from structpred.solvers.portfolio.incumbent import Incumbent

_FIRST_REGION_SIZE, _REGION_GROWTH = 16.0, 1.15
_MIN_CELLS, _MAX_CELLS = 2e5, 5e6  # of one elimination
_CELL_GROWTH = 1.02  # after each region without an improvement
_IDLE_WORK = 1e-3  # charged for a step without an incumbent
_STEP_WORK, _WORK_PER_EDGE = 1e-4, 3e-8


def run_region_elimination(incumbent: Incumbent) -> Iterator[float]:
    """Regions grow until elimination exceeds a cell limit, which rises while the search stalls."""
    model, rng = incumbent.tabulation.model, np.random.default_rng(0)
    variable_tables = _index_tables(model)
    step_work = _STEP_WORK + _WORK_PER_EDGE * len(model.scope_variables)
    region_size, max_cells = _FIRST_REGION_SIZE, _MIN_CELLS
    while True:
        states = incumbent.states
        if states is None:
            yield _IDLE_WORK
            continue
        is_free = np.zeros(model.variable_count, bool)
        queue = np.full(min(int(region_size), len(is_free)), rng.integers(len(is_free)))
        _grow_region(model, *variable_tables, rng.random(len(queue)), queue, is_free)
        maximum, work = maximize_model(condition_model(model, states, is_free), max_cells)
        if maximum is None:
            region_size = max(region_size / _REGION_GROWTH**2, 1.0)
        elif is_free.all():  # exact elimination has a share of its own
            return
        else:
            region_size *= _REGION_GROWTH
            if maximum.score > incumbent.score + incumbent.tolerance:
                states[is_free] = maximum.states
                incumbent.offer_states(states)
                work += 2 * step_work
            else:
                max_cells = min(max_cells * _CELL_GROWTH, _MAX_CELLS)
        yield work + step_work


def count_connected_variables(model: CategoricalModel) -> int:
    """Return the size of the connected component that has the middle table."""
    if len(model.scope_variables) == 0:
        return 0
    count, start = model.variable_count, model.scope_variables[len(model.scope_variables) // 2]
    is_reached, queue = np.zeros(count, bool), np.full(count, start)
    _grow_region(model, *_index_tables(model), np.zeros(count), queue, is_reached)
    return int(np.count_nonzero(is_reached))


def _index_tables(model: CategoricalModel) -> tuple[Array, Array]:
    """Return the offsets of each variable's tables, and those tables."""
    tables = np.arange(len(model.table_starts)).repeat(np.diff(model.scope_offsets))
    offsets = compute_offsets(np.bincount(model.scope_variables, minlength=model.variable_count))
    return offsets, tables[model.scope_variables.argsort(kind="stable")]


@jit_kernel_without_allocation
def _grow_region(
    model: CategoricalModel,
    table_offsets: Array,
    tables: Array,
    uniforms: Array,
    queue: Array,
    is_free: Array,
) -> None:
    """Mark up to `len(queue)` variables around `queue[0]`, expanding the frontier at random."""
    is_free[queue[0]], size = True, 1
    for head in range(len(queue)):
        if head == size:
            return
        selected = head + int(uniforms[head] * (size - head))
        queue[head], queue[selected] = queue[selected], queue[head]
        for table in tables[table_offsets[queue[head]] : table_offsets[queue[head] + 1]]:
            for i in range(model.scope_offsets[table], model.scope_offsets[table + 1]):
                variable = model.scope_variables[i]
                if size < len(queue) and not is_free[variable]:
                    queue[size], is_free[variable] = variable, True
                    size += 1
