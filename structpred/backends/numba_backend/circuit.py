"""Arithmetic circuits: the form in which a dynamic program is stated, once for all semirings.

A circuit fills a chart of cells. A leaf is a cell that holds one of a row's inputs. A gate computes

    chart[target] = chart[weight] × Σ chart[left + k] × chart[right + k],  for k < term_count,

from earlier cells, and copies it to `chart[mirror]`, so that two sums can each find it among
adjacent cells. A derivation selects one term of each gate that it reaches.

Leaves and gates are grouped into stages. Stages 0 to `n` solve the structure's first `n` positions,
and leave their total in the root cell of stage `n`. One circuit thus serves all shorter rows.

A shifted leaf covers its stage and `extent` earlier ones. If every derivation covers each stage
exactly once, a constant can be subtracted for each stage, which keeps the chart near 1.
"""

from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.backends.numba_backend.semirings import make_constant
from structpred.jit.decorators import jit_inline
from structpred.jit.simd import LANE_COUNT

TARGET, MIRROR, LEFT, RIGHT, TERM_COUNT, WEIGHT = range(6)  # the columns of `Circuit.gates`
SOURCE, EXTENT = range(2)  # of `Circuit.leaves`
FIRST_SHIFTED, LEAF_END, GATE_END, ROOT = range(4)  # of `Circuit.stages`
_LEAF_COUNT, _GATE_COUNT, _STAGE_COUNT = range(3)  # the entries of `Circuit.cursors`

NO_MIRROR = make_constant(0)  # a cell that no gate reads
ONE = make_constant(1)  # the first of the cells that hold the semiring's one
NO_EXTENT = make_constant(0)
NO_SCORE = -1  # the source of a constant leaf: a row's last input is 0
_MAX_GATES = 1 << 26  # of 40 bytes each, with their cells
_MAX_CELLS = 1 << 31


class Circuit(NamedTuple):
    """Leaf `i` is cell `i`. The targets of gates are the cells from `len(leaves)`."""

    leaves: Array
    gates: Array
    stages: Array
    cursors: Array  # how many leaves, gates and stages have been added
    cell_count: int
    max_term_count: int
    max_extent: int


def allocate_circuit(
    stage_count: int,
    leaf_count: int,
    gate_count: int,
    target_count: int,
    max_term_count: int,
    max_extent: int = 0,
) -> Circuit:
    """Allocate a circuit from upper bounds. It has stage 0, with `max_term_count` cells of `ONE`.

    Raises:
        ValueError: If there are too many gates or cells.
    """
    constant_count = int(ONE) + max(max_term_count, 1)
    cell_count = constant_count + leaf_count + target_count + 2 * LANE_COUNT
    if gate_count > _MAX_GATES or cell_count > _MAX_CELLS:
        raise ValueError(
            f"the dynamic program of one example has {gate_count:,} sums and {cell_count:,} cells; "
            f"the limits are {_MAX_GATES:,} and {_MAX_CELLS:,}"
        )
    stages = np.empty((stage_count + 2, 4), np.uint32)
    stages[:2] = constant_count, constant_count, 0, ONE
    # The spare leaves keep a vector that starts at the last leaf from reaching a gate's cell.
    leaves = np.empty((constant_count + leaf_count + LANE_COUNT, 2), np.int32)
    leaves[:constant_count] = NO_SCORE, 0
    return Circuit(
        leaves,
        np.empty((gate_count, 6), np.uint32),
        stages,
        np.array([constant_count, 0, 1]),
        cell_count,
        max_term_count,
        max_extent,
    )


@jit_inline
def get_terms(gate: Array) -> tuple[Any, Any, Any]:
    """A gate's `left`, `right` and `term_count`, as signed integers."""
    return np.int64(gate[LEFT]), np.int64(gate[RIGHT]), np.int64(gate[TERM_COUNT])


@jit_inline
def get_next_leaf(circuit: Circuit) -> int:
    return circuit.cursors[_LEAF_COUNT]


@jit_inline
def add_shifted_leaf(circuit: Circuit, source: int, extent: int) -> int:
    """Add a leaf for the row's score `source`, and return its cell. They come last in a stage."""
    leaf = circuit.cursors[_LEAF_COUNT]
    circuit.leaves[leaf, SOURCE], circuit.leaves[leaf, EXTENT] = source, extent
    circuit.cursors[_LEAF_COUNT] += 1
    return leaf


@jit_inline
def add_leaf(circuit: Circuit, source: int) -> int:
    """Add a leaf that is not shifted, and return its cell."""
    leaf = add_shifted_leaf(circuit, source, NO_EXTENT)
    circuit.stages[circuit.cursors[_STAGE_COUNT], FIRST_SHIFTED] = leaf + 1
    return leaf


@jit_inline
def add_gate(
    circuit: Circuit, target: int, mirror: int, left: int, right: int, term_count: int, weight: int
) -> None:
    gate = circuit.gates[circuit.cursors[_GATE_COUNT]]
    gate[TARGET], gate[MIRROR], gate[LEFT], gate[RIGHT] = target, mirror, left, right
    gate[TERM_COUNT], gate[WEIGHT] = term_count, weight
    circuit.cursors[_GATE_COUNT] += 1


@jit_inline
def end_stage(circuit: Circuit, root: int) -> None:
    leaf_count, index = circuit.cursors[_LEAF_COUNT], circuit.cursors[_STAGE_COUNT]
    stage = circuit.stages[index]
    stage[LEAF_END], stage[GATE_END], stage[ROOT] = leaf_count, circuit.cursors[_GATE_COUNT], root
    circuit.stages[index + 1, FIRST_SHIFTED] = leaf_count
    circuit.cursors[_STAGE_COUNT] += 1
