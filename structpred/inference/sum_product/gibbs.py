"""Block Gibbs sampling, in which elimination samples each random block exactly."""

import numpy as np

from structpred.arrays import Array
from structpred.problem.categorical import CategoricalModel
from structpred.solvers.elimination.bucket_tree import build_bucket_tree
from structpred.solvers.elimination.eliminator import Eliminator
from structpred.solvers.elimination.ordering import find_order
from structpred.solvers.elimination.restriction import condition_model
from structpred.solvers.elimination.slices import run_slices

_BURN_IN_SWEEPS = 30
_BLOCK_CELLS, _BLOCK_CELLS_PER_SCORE = 1 << 15, 4


def draw_gibbs_states(
    tables: CategoricalModel, initial: Array, sample_count: int, generator: np.random.Generator
) -> Array:
    """Return a chain's state after each sweep, as `[sample, variable]`.

    `initial` is a feasible assignment of the first variables. The others are auxiliary: they are
    functions of the first, so every block includes them all.
    """
    states = np.zeros(tables.variable_count, np.int64)
    states[: len(initial)] = initial
    samples, block_count = [], 2
    for _ in range(_BURN_IN_SWEEPS + sample_count):
        blocks = np.array_split(generator.permutation(len(initial)), block_count)
        split_count = 0
        while blocks:
            block = blocks.pop()
            if not _resample_block(tables, states, block, len(initial), generator):
                blocks += np.array_split(block, 2)
                split_count += 1
        block_count = max(block_count + (split_count or -1), 2)
        samples.append(states.copy())
    return np.array(samples[_BURN_IN_SWEEPS:])


def _resample_block(
    tables: CategoricalModel,
    states: Array,
    block: Array,
    auxiliary_start: int,
    generator: np.random.Generator,
) -> bool:
    """Return False, and change nothing, if the block has several variables and is too wide."""
    is_free = np.arange(len(states)) >= auxiliary_start
    is_free[block] = True
    submodel = condition_model(tables, states, is_free)
    score_count = len(submodel.unary_scores) + len(submodel.table_scores)
    max_cells = _BLOCK_CELLS + _BLOCK_CELLS_PER_SCORE * score_count if len(block) > 1 else 1e18
    if (order := run_slices(find_order(submodel, max_cells, np.inf))) is None:
        return False
    tree = build_bucket_tree(submodel, order.variables, order.bucket_cells.max(initial=1))
    sampler = Eliminator(submodel, tree, 1.0).draw_states(1, generator)
    states[is_free & (tables.state_counts > 1)] = run_slices(sampler)[0]
    return True
