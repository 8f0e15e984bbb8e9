"""The derivative of a circuit's marginals along a direction, in memory of the size of the chart.

This is forward-mode differentiation of the inside and outside passes (Li and Eisner, 2009).
"""

import numpy as np

from structpred.arrays import Array
from structpred.backends.numba_backend.circuit import (
    GATE_END,
    LEAF_END,
    MIRROR,
    SOURCE,
    TARGET,
    WEIGHT,
    Circuit,
    get_terms,
)
from structpred.backends.numba_backend.inside_outside import (
    Chart,
    add_term_flows,
    compute_fractions,
    compute_marginals,
    get_gate_flow,
)
from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.jit.simd import LANE_COUNT, broadcast_scalar, load_vector, select_above, sum_lanes


def multiply_hessian(
    circuit: Circuit,
    chart: Chart,
    inputs: Array,
    lengths: Array,
    directions: Array,
    totals: Array,
    products: Array,
) -> None:
    """Write each row's log-partition, and the product of its Hessian with `directions[row]`."""
    for row, length in enumerate(lengths):
        rows = slice(row, row + 1)
        outputs = totals[rows], products[rows]
        semiring = compute_marginals(circuit, chart, inputs[rows], lengths[rows], *outputs)
        if totals[row] > -np.inf:
            sources = circuit.leaves[: circuit.stages[length, LEAF_END], SOURCE] % inputs.shape[1]
            tangents, flow_tangents = np.zeros(circuit.cell_count), np.zeros(circuit.cell_count)
            tangents[: len(sources)] = directions[row, sources]
            _propagate_tangents(circuit, chart, semiring, length, tangents, flow_tangents)
            del tangents  # lowers the peak memory
            sums = np.bincount(sources, flow_tangents[: len(sources)], inputs.shape[1])
            np.copyto(products[row], sums, where=products[row] > 0)


@jit_kernel_without_allocation
def _propagate_tangents(
    circuit: Circuit,
    chart: Chart,
    semiring: int,
    length: int,
    tangents: Array,
    flow_tangents: Array,
) -> None:
    """Given the leaves' `tangents`, fill the derivatives of each cell's logarithm and flow."""
    gates = circuit.gates[: circuit.stages[length, GATE_END]]
    for gate in gates:
        if get_gate_flow(chart.flows, gate) > 0:
            compute_fractions(chart, semiring, gate)
            (left, right, count), means = get_terms(gate), broadcast_scalar(0.0)
            for k in range(0, count, LANE_COUNT):
                sums = load_vector(tangents, left + k) + load_vector(tangents, right + k)
                fractions = load_vector(chart.terms, k)
                means = means + select_above(fractions, 0.0, fractions * sums)
            mean = sum_lanes(means) + tangents[gate[WEIGHT]]
            tangents[gate[TARGET]] = tangents[gate[MIRROR]] = mean
    for index in range(len(gates) - 1, -1, -1):
        gate = gates[index]
        flow, flow_tangent = get_gate_flow(chart.flows, gate), get_gate_flow(flow_tangents, gate)
        if flow > 0:
            compute_fractions(chart, semiring, gate)
            flow_tangents[gate[WEIGHT]] += flow_tangent
            mean = tangents[gate[TARGET]] - tangents[gate[WEIGHT]]
            offset = broadcast_scalar(flow_tangent - flow * mean)
            left, right, count = get_terms(gate)
            for k in range(0, count, LANE_COUNT):
                sums = load_vector(tangents, left + k) + load_vector(tangents, right + k)
                fractions = load_vector(chart.terms, k)
                changes = fractions * (offset + broadcast_scalar(flow) * sums)
                changes = select_above(fractions, 0.0, changes)
                add_term_flows(flow_tangents, left + k, right + k, changes)
