"""Single derivations of a circuit: the best, the k best, and exact samples."""

import heapq

import numpy as np

from structpred.arrays import Array
from structpred.backends.numba_backend.circuit import (
    GATE_END,
    LEFT,
    RIGHT,
    TERM_COUNT,
    WEIGHT,
    Circuit,
    get_terms,
)
from structpred.backends.numba_backend.inside_outside import (
    Chart,
    collect_flows,
    compute_marginals,
    get_gate_flow,
    reset_flows,
    run_inside,
)
from structpred.backends.numba_backend.semirings import MAX, draw_term, multiply_terms
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation

_NO_DEVIATIONS = np.empty((0, 2), np.int64)
_NO_RANDOM_STATE = np.empty(0, np.uint64)


def find_best(
    circuit: Circuit, chart: Chart, inputs: Array, lengths: Array, totals: Array, gradients: Array
) -> None:
    """Write each row's best score, and how often its best derivation uses each input."""
    _find_best(circuit, chart, inputs, lengths, _NO_DEVIATIONS, _NO_RANDOM_STATE, totals, gradients)


@jit_kernel_without_allocation
def _find_best(
    circuit: Circuit,
    chart: Chart,
    inputs: Array,
    lengths: Array,
    deviations: Array,
    random_state: Array,
    totals: Array,
    gradients: Array,
) -> None:
    for row, length in enumerate(lengths):
        totals[row] = run_inside(circuit, chart, MAX, inputs[row], length)
        if totals[row] > -np.inf:
            _trace_derivation(circuit, chart, MAX, length, deviations, random_state, gradients[row])


def draw_samples(
    circuit: Circuit,
    chart: Chart,
    inputs: Array,
    lengths: Array,
    random_state: Array,
    totals: Array,
    gradients: Array,
) -> None:
    """Write each row's log-partition, and samples as `gradients[sample, row]`."""
    for row, length in enumerate(lengths):
        rows = slice(row, row + 1)
        outputs = totals[rows], gradients[0, rows]
        semiring = compute_marginals(circuit, chart, inputs[rows], lengths[rows], *outputs)
        if totals[row] > -np.inf:
            _trace_samples(
                circuit, chart, semiring, length, _NO_DEVIATIONS, random_state, gradients, row
            )


@jit_kernel_without_allocation
def _trace_samples(
    circuit: Circuit,
    chart: Chart,
    semiring: int,
    length: int,
    deviations: Array,
    random_state: Array,
    gradients: Array,
    row: int,
) -> None:
    for sample in range(len(gradients)):
        gradient = gradients[sample, row]
        _trace_derivation(circuit, chart, semiring, length, deviations, random_state, gradient)


@jit_kernel_without_allocation
def _trace_derivation(
    circuit: Circuit,
    chart: Chart,
    semiring: int,
    length: int,
    deviations: Array,
    random_state: Array,
    gradient: Array,
) -> None:
    """Send a flow of 1 through one term of each gate: the best in `MAX`, and else a random one.

    `deviations` overrides that choice. It has rows of a gate and its term, by descending gate.
    """
    flows, deviation = chart.flows, 0
    reset_flows(circuit, flows, length)
    for index in range(np.int64(circuit.stages[length, GATE_END]) - 1, -1, -1):
        gate = circuit.gates[cast_unsigned(index)]
        if get_gate_flow(flows, gate) == 0:
            continue
        left, right, count = get_terms(gate)
        multiply_terms(semiring, chart.values, left, right, count, chart.terms)
        if deviation < len(deviations) and deviations[deviation, 0] == index:
            term, deviation = deviations[deviation, 1], deviation + 1
        elif semiring == MAX:
            term = _find_best_term(chart.terms, count)
        else:
            term = draw_term(semiring, chart.terms, count, random_state)
        flows[gate[WEIGHT]] += 1.0
        flows[left + term] += 1.0
        flows[right + term] += 1.0
    collect_flows(circuit, chart, semiring, length, gradient)


@jit_inline
def _find_best_term(terms: Array, count: int) -> int:
    best_term, best_score = 0, -np.inf
    for term in range(count):
        if terms[term] > best_score:
            best_term, best_score = term, terms[term]
    return best_term


def find_k_best(
    circuit: Circuit, chart: Chart, inputs: Array, length: int, totals: Array, gradients: Array
) -> None:
    """Write one row's `len(totals)` best derivations. Entries for missing ones are not written.

    A derivation is the set of gates at which it deviates from the best term, and each deviation
    has a fixed loss. Its successors add one deviation below the lowest, as the sidetracks of
    Eppstein (1998) do, so a best-first search reaches each derivation once.
    """
    best_score = run_inside(circuit, chart, MAX, inputs, length)
    heap: list[tuple[float, tuple[tuple[int, int], ...]]] = [(-best_score, ())]
    for rank in range(len(totals) if best_score > -np.inf else 0):
        if not heap:
            break
        cost, deviations = heapq.heappop(heap)
        totals[rank], forced = -cost, np.array(deviations, np.int64).reshape(-1, 2)
        _trace_derivation(circuit, chart, MAX, length, forced, _NO_RANDOM_STATE, gradients[rank])
        gate_count = deviations[-1][0] if deviations else circuit.stages[length, GATE_END]
        for loss, gate, term in _list_deviations(circuit, chart, gate_count, len(totals) - rank):
            heapq.heappush(heap, (cost + loss, (*deviations, (gate, term))))


def _list_deviations(
    circuit: Circuit, chart: Chart, gate_count: int, limit: int
) -> list[tuple[float, int, int]]:
    """The `limit` deviations of least loss from the traced derivation, among the first gates."""
    gates = circuit.gates[:gate_count]
    (indices,) = get_gate_flow(chart.flows, gates.T).nonzero()
    gates, terms = gates[indices], np.arange(max(circuit.max_term_count, 1))
    lefts, rights = (
        chart.values.take(gates[:, side, None] + terms, mode="clip") for side in (LEFT, RIGHT)
    )
    scores = np.where(terms < gates[:, TERM_COUNT, None], lefts + rights, -np.inf)
    losses = scores.max(1, keepdims=True) - scores
    losses[np.arange(len(gates)), scores.argmax(1)] = np.inf
    kept = losses.argsort(None)[:limit]
    rows, columns = np.divmod(kept[losses.flat[kept] < np.inf], len(terms))
    fields = losses[rows, columns], indices[rows], columns
    return list(zip(*(field.tolist() for field in fields), strict=True))
