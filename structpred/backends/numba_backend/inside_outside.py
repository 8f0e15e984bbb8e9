"""The inside and outside passes over a circuit: a row's total, and the flow through each cell.

A cell's flow is the probability that a derivation uses it, so the flows of leaves are marginals.

In the `REAL` semiring a positive cell is rounded up to `_FLOOR`, so that no product underflows.
That can only add to the total, by at most the flow through the rounded cells. If this flow is not
negligible, or a cell exceeds `_CEILING`, the row is computed again in the `LOG` semiring.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.backends.numba_backend.circuit import (
    EXTENT,
    FIRST_SHIFTED,
    GATE_END,
    LEAF_END,
    MIRROR,
    ROOT,
    SOURCE,
    TARGET,
    WEIGHT,
    Circuit,
    get_terms,
)
from structpred.backends.numba_backend.semirings import (
    LOG,
    REAL,
    convert_to_log,
    get_zero,
    multiply,
    multiply_terms,
    normalize_terms,
    sum_products,
)
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation
from structpred.jit.simd import (
    LANE_COUNT,
    Vector,
    broadcast_scalar,
    compute_maximum,
    exponentiate_lanes,
    keep_lanes,
    load_vector,
    select_above,
    store_vector,
)

_FLOOR, _CEILING = 1e-100, 1e100  # a product of three cells is within the range of float64
_NEGLIGIBLE_FLOW = 1e-20
_MAX_DRIFT = 50.0  # a root further from 1 is not representative of its stage
_MAX_ACCUMULATED_SHIFT = 1e4  # a sum of larger shifts would lose the precision of later scores


class Chart(NamedTuple):
    """The memory in which a circuit is evaluated for one row."""

    values: Array
    flows: Array
    terms: Array  # of one gate
    # For each extent: the sum of the shifts of that many preceding stages, and the logarithm of
    # the root before those
    lags: Array
    drifts: Array


def allocate_chart(circuit: Circuit) -> Chart:
    values, flows = np.zeros((2, circuit.cell_count))
    lags, drifts = np.empty((2, circuit.max_extent + 1))
    return Chart(values, flows, np.empty(circuit.max_term_count + LANE_COUNT), lags, drifts)


@jit_kernel_without_allocation
def compute_marginals(
    circuit: Circuit, chart: Chart, inputs: Array, lengths: Array, totals: Array, gradients: Array
) -> int:
    """Write each row's log-partition and marginals. Return the semiring of the last row's chart."""
    semiring = REAL
    for row in range(len(inputs)):
        for semiring in range(REAL, LOG + 1):
            totals[row] = run_inside(circuit, chart, semiring, inputs[row], lengths[row])
            if totals[row] == -np.inf or (
                not np.isnan(totals[row])
                and _run_outside(circuit, chart, semiring, lengths[row])
                and collect_flows(circuit, chart, semiring, lengths[row], gradients[row])
            ):
                break
    return semiring


@jit_kernel_without_allocation
def run_inside(circuit: Circuit, chart: Chart, semiring: int, inputs: Array, length: int) -> float:
    """Fill `chart.values`, and return the log-total; NaN if an input is invalid or a cell huge."""
    stages, values, total = circuit.stages, chart.values, 0.0
    for extent in range(len(chart.lags)):
        chart.lags[extent] = chart.drifts[extent] = 0.0
    first_leaf = first_gate = cast_unsigned(0)
    for stage in range(length + 1):
        shift = _load_leaves(circuit, chart, semiring, inputs, first_leaf, stages[stage])
        total += shift
        for index in range(first_gate, stages[stage, GATE_END]):
            gate = circuit.gates[index]
            value = weight = values[gate[WEIGHT]]
            if weight != get_zero(semiring):
                left, right, count = get_terms(gate)
                value = sum_products(semiring, values, left, right, count, chart.terms)
                value = multiply(semiring, value, weight)
            if semiring == REAL and not _FLOOR <= value <= _CEILING and value != 0:
                if not value < _FLOOR:
                    return np.nan
                value = _FLOOR
            values[gate[TARGET]] = values[gate[MIRROR]] = value
        first_leaf, first_gate = stages[stage, LEAF_END], stages[stage, GATE_END]
        if stages[stage, FIRST_SHIFTED] < first_leaf:
            _record_shift(chart, semiring, shift, values[stages[stage, ROOT]])
    return total + convert_to_log(semiring, values[stages[length, ROOT]])


@jit_inline
def _load_leaves(
    circuit: Circuit, chart: Chart, semiring: int, inputs: Array, first_leaf: int, stage: Array
) -> float:
    """Fill a stage's leaves. Return its shift, or NaN if an input is NaN or `+inf`."""
    leaves, values = circuit.leaves, chart.values
    first_shifted, stop, shift, is_valid = stage[FIRST_SHIFTED], stage[LEAF_END], -np.inf, True
    for leaf in range(first_leaf, first_shifted):
        values[leaf] = inputs[leaves[leaf, SOURCE]]
        is_valid &= values[leaf] < np.inf
    for leaf in range(first_shifted, stop):
        source, extent = cast_unsigned(leaves[leaf, SOURCE]), cast_unsigned(leaves[leaf, EXTENT])
        score = values[leaf] = inputs[source] - chart.lags[extent]
        is_valid &= score < np.inf
        score += chart.drifts[extent]
        shift = shift if shift > score else score
    if shift == -np.inf or (len(chart.lags) > 1 and abs(shift) > _MAX_ACCUMULATED_SHIFT):
        shift = 0.0
    for leaf in range(first_shifted, stop):
        values[leaf] -= shift
    # The last vector may overwrite the next leaves, which are not loaded yet.
    for leaf in range(first_leaf, stop if semiring == REAL else first_leaf, LANE_COUNT):
        scores = load_vector(values, leaf)
        weights = compute_maximum(exponentiate_lanes(scores), broadcast_scalar(_FLOOR))
        store_vector(values, leaf, select_above(scores, -np.inf, weights))
    return shift if is_valid else np.nan


@jit_inline
def _record_shift(chart: Chart, semiring: int, shift: float, root: float) -> None:
    for extent in range(len(chart.lags) - 1, 0, -1):
        chart.lags[extent] = chart.lags[extent - 1] + shift
        chart.drifts[extent] = chart.drifts[extent - 1]
    drift = math.log(root) if semiring == REAL and root > math.sqrt(_FLOOR) else 0.0
    chart.drifts[0] = min(max(drift, -_MAX_DRIFT), _MAX_DRIFT)


@jit_inline
def reset_flows(circuit: Circuit, flows: Array, length: int) -> None:
    for cell in range(len(flows)):
        flows[cell] = 0.0
    flows[circuit.stages[length, ROOT]] = 1.0


@jit_inline
def get_gate_flow(flows: Array, gate: Array) -> Any:
    return flows[gate[TARGET]] + flows[gate[MIRROR]]


@jit_inline
def add_term_flows(flows: Array, left: int, right: int, term_flows: Vector) -> None:
    store_vector(flows, left, load_vector(flows, left) + term_flows)
    store_vector(flows, right, load_vector(flows, right) + term_flows)


@jit_inline
def compute_fractions(chart: Chart, semiring: int, gate: Array) -> None:
    """Write to `chart.terms` the probability of each of a gate's terms, given the gate."""
    left, right, count = get_terms(gate)
    multiply_terms(semiring, chart.values, left, right, count, chart.terms)
    normalize_terms(semiring, chart.terms, count)


@jit_inline
def _run_outside(circuit: Circuit, chart: Chart, semiring: int, length: int) -> bool:
    """Fill `chart.flows`. Return False if a gate that was rounded up matters."""
    values, flows = chart.values, chart.flows
    reset_flows(circuit, flows, length)
    for index in range(np.int64(circuit.stages[length, GATE_END]) - 1, -1, -1):
        gate = circuit.gates[cast_unsigned(index)]
        flow = get_gate_flow(flows, gate)
        if flow == 0:
            continue
        flows[gate[WEIGHT]] += flow
        left, right, count = get_terms(gate)
        if semiring == LOG:
            compute_fractions(chart, semiring, gate)
            for k in range(0, count, LANE_COUNT):
                term_flows = load_vector(chart.terms, k) * broadcast_scalar(flow)
                add_term_flows(flows, left + k, right + k, term_flows)
            continue
        if values[gate[TARGET]] == _FLOOR and flow > _NEGLIGIBLE_FLOW:
            return False
        scale = broadcast_scalar(flow * (values[gate[WEIGHT]] / values[gate[TARGET]]))
        last = (count - 1) & -LANE_COUNT
        for k in range(0, last, LANE_COUNT):
            products = load_vector(values, left + k) * load_vector(values, right + k)
            add_term_flows(flows, left + k, right + k, products * scale)
        products = load_vector(values, left + last) * load_vector(values, right + last)
        term_flows = keep_lanes(products * scale, count - last, 0.0)
        add_term_flows(flows, left + last, right + last, term_flows)
    return True


@jit_inline
def collect_flows(
    circuit: Circuit, chart: Chart, semiring: int, length: int, gradient: Array
) -> bool:
    """Sum the leaves' flows by input. Return False if a leaf that was rounded up matters."""
    for source in range(len(gradient)):
        gradient[source] = 0.0
    for leaf in range(circuit.stages[0, LEAF_END], circuit.stages[length, LEAF_END]):
        if semiring != REAL or chart.values[leaf] != _FLOOR:
            gradient[circuit.leaves[leaf, SOURCE]] += chart.flows[leaf]
        elif chart.flows[leaf] > _NEGLIGIBLE_FLOW:
            return False
    return True
