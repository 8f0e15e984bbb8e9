"""The flow network of a submodular binary pairwise problem.

The construction is that of Kolmogorov and Zabih (2004). Variables are negated where that makes
every factor submodular, and the two states of a categorical variable share one node.
"""

from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, ON
from structpred.factors.pair import CellScores
from structpred.jit.decorators import cast_unsigned, jit_inline, jit_kernel_without_allocation
from structpred.problem.flat import (
    AT_MOST_ONE,
    EXACTLY_ONE,
    FactorArrays,
    Problem,
    apply_sign,
    get_factor_cells,
    get_variable,
    is_pairwise,
    maximize_factor,
)
from structpred.solvers.exact.max_flow import (
    NONE,
    FlowNetwork,
    allocate_network,
    initialize_trees,
    link_edge,
    sweep_excesses,
)

_ROUNDING_ERROR = 1e-15  # a coupling this small, relative to its cells, counts as 0


class _PairwiseFactors(NamedTuple):
    """Factors of at most two literals, with what is needed to read their cells."""

    factors: FactorArrays
    callbacks: Array
    node_literals: Array  # for each variable: the literal of a node that it equals
    state: Array  # scratch for the callbacks
    scratch: Array


class CutProblem(NamedTuple):
    """A network whose minimum cut is an optimal assignment of a problem."""

    network: FlowNetwork
    node_literals: Array
    fixed: Array

    def extract_assignment(self) -> Array:
        """Return the current cut. If the problem is infeasible, it violates a factor."""
        assignment = np.empty(len(self.node_literals), bool)
        _read_assignment(self.network.nodes, self.node_literals, self.fixed, assignment)
        return assignment


def build_cut_problem(problem: Problem) -> CutProblem | None:
    """Return None unless negating variables can make `problem` submodular and pairwise."""
    if problem.compute_max_scope_size() > 2 or problem.get_family_mask("is_python_callback").any():
        return None
    node_literals = _create_positive_literals(len(problem.scores))
    node_count, merged_count = _merge_complements(problem.factors, node_literals)
    pairwise = _PairwiseFactors(
        problem.factors,
        problem.get_callback_addresses(),
        node_literals,
        np.empty(2, np.int8),
        np.zeros(4),
    )
    network = allocate_network(node_count, len(problem.factors.family_index) - merged_count)
    edge_count = _fill_network(pairwise, problem.scores, problem.fixed, network)
    if edge_count < 0 and _orient_nodes(pairwise, _create_positive_literals(node_count)):
        edge_count = _fill_network(pairwise, problem.scores, problem.fixed, network)
    if edge_count < 0:
        return None
    sweep_excesses(network, edge_count)
    initialize_trees(network, True)
    return CutProblem(network, node_literals, problem.fixed)


def _create_positive_literals(count: int) -> Array:
    return np.arange(0, 2 * count, 2, dtype=np.int32)


@jit_inline
def _map_literal(mapping: Array, literal: int) -> int:
    return mapping[get_variable(literal)] ^ (literal & 1)


@jit_inline
def _find_root(parents: Array, literal: int) -> int:
    """Union-find over literals, with path halving. Return the root literal equal to `literal`."""
    current: Any = np.int64(literal)
    while _map_literal(parents, current) != current:
        grandparent = _map_literal(parents, _map_literal(parents, current))
        parents[get_variable(current)] = grandparent ^ (current & 1)
        current = grandparent
    return current


@jit_inline
def _unite_literals(parents: Array, a: int, b: int) -> bool:
    """Record that `a` equals `b`, under the lower root. Return False if they are complements."""
    a, b = _find_root(parents, a), _find_root(parents, b)
    low, high = min(a, b), max(a, b)
    if low >> 1 != high >> 1:
        parents[get_variable(high)] = low ^ (high & 1)
    return a != b ^ 1


@jit_kernel_without_allocation
def _merge_complements(factors: FactorArrays, node_literals: Array) -> tuple[int, int]:
    """Give the literals of each exactly-one pair one node. Count the nodes and those factors."""
    node_count = merged_count = 0
    for f, family_index in enumerate(factors.family_index):
        if family_index == EXACTLY_ONE and factors.start[f + 1] - factors.start[f] == 2:
            a, b = factors.literals[factors.start[f]], factors.literals[factors.start[f] + 1]
            _unite_literals(node_literals, a, b ^ 1)
            merged_count += 1
    for v, parent in enumerate(node_literals):
        is_root = parent == 2 * v
        node_literals[v] = 2 * node_count if is_root else _map_literal(node_literals, parent)
        node_count += is_root
    return node_count, merged_count


@jit_inline
def _evaluate_cell(pairwise: _PairwiseFactors, f: int, size: int, cell: int) -> float:
    state, scratch = pairwise.state, pairwise.scratch
    state[0], state[1] = cell >> 1, cell & 1
    return maximize_factor(
        pairwise.factors, pairwise.callbacks, f, state[:size], scratch[:size], scratch[2 : 2 + size]
    )


@jit_inline
def _read_cells(pairwise: _PairwiseFactors, f: int, size: int) -> CellScores:
    """Return factor `f`'s scores for off-off, off-on, on-off and on-on."""
    factors = pairwise.factors
    if is_pairwise(factors, f):
        return get_factor_cells(factors, f)
    family_index = factors.family_index[f]
    if size == 2 and family_index <= AT_MOST_ONE:
        return -np.inf if family_index == EXACTLY_ONE else 0.0, 0.0, 0.0, -np.inf
    return (
        _evaluate_cell(pairwise, f, size, 0),
        _evaluate_cell(pairwise, f, size, 1),
        _evaluate_cell(pairwise, f, size, 2),
        _evaluate_cell(pairwise, f, size, 3),
    )


@jit_inline
def _decompose_cells(cells: CellScores) -> tuple[bool, float, float, float, float]:
    """Split the cells of `a` and `b` into unary scores and the costs of disagreeing.

    Returns whether `b` is negated first, the scores of `a` and `b`, and the costs of only `a` and
    of only `b` being on. Equal costs, where possible, keep the augmenting paths short.
    """
    neither, only_b, only_a, both = cells
    coupling = ((both - only_a) + (neither - only_b)) / 2
    if abs(coupling) < np.inf:
        score_a, score_b = only_a - neither + coupling, only_b - neither + coupling
        error = _ROUNDING_ERROR * (abs(neither) + abs(only_a) + abs(only_b))
        cost = abs(coupling) if abs(coupling) > error else 0.0
        return coupling < 0, score_a, -score_b if coupling < 0 else score_b, cost, cost
    # Subtracting the maxima of the rows, then of the columns, leaves zeros on one diagonal.
    a_off, a_on = max(neither, only_b), max(only_a, both)
    neither, only_b, only_a, both = neither - a_off, only_b - a_off, only_a - a_on, both - a_on
    if a_off == -np.inf or a_on == -np.inf:
        return False, a_on - a_off, both - only_a if a_on > a_off else only_b - neither, 0.0, 0.0
    b_off, b_on = max(neither, only_a), max(only_b, both)
    if b_off == -np.inf or b_on == -np.inf:
        return False, a_on - a_off, b_on - b_off, 0.0, 0.0
    if neither == b_off and both == b_on:
        return False, a_on - a_off, b_on - b_off, b_off - only_a, b_on - only_b
    return True, a_on - a_off, b_off - b_on, b_on - both, b_off - neither


@jit_inline
def _read_factor(pairwise: _PairwiseFactors, f: int) -> tuple[int, int, float, float, float, float]:
    """Return two node literals, then their scores and costs as in `_decompose_cells`."""
    factors = pairwise.factors
    start, end = factors.start[f], factors.start[cast_unsigned(f + 1)]
    a = _map_literal(pairwise.node_literals, factors.literals[cast_unsigned(start)])
    b = _map_literal(pairwise.node_literals, factors.literals[cast_unsigned(end - 1)])
    cells = _read_cells(pairwise, f, end - start)
    if a >> 1 == b >> 1:
        return a, a, cells[3] - cells[0] if a == b else cells[2] - cells[1], 0.0, 0.0, 0.0
    is_negated, score_a, score_b, cost_a, cost_b = _decompose_cells(cells)
    return a, b ^ is_negated, score_a, score_b, cost_a, cost_b


@jit_kernel_without_allocation
def _fill_network(
    pairwise: _PairwiseFactors, scores: Array, fixed: Array, network: FlowNetwork
) -> int:
    """Return the number of edges, or -1 at the first factor that is not submodular."""
    nodes, arcs, start = network.nodes, network.arcs, pairwise.factors.start
    for node in nodes:
        node.excess, node.first_arc = 0.0, NONE
    for v, literal in enumerate(pairwise.node_literals):
        score = scores[v] if fixed[v] == FREE else np.inf if fixed[v] == ON else -np.inf
        nodes[get_variable(literal)].excess += apply_sign(score, literal)
    edge_count = 0
    for f in range(cast_unsigned(len(start) - 1)):
        if start[f] == start[cast_unsigned(f + 1)]:
            continue
        a, b, score_a, score_b, cost_a, cost_b = _read_factor(pairwise, f)
        nodes[get_variable(a)].excess += apply_sign(score_a, a)
        nodes[get_variable(b)].excess += apply_sign(score_b, b)
        if cost_a + cost_b > 0:
            if (a ^ b) & 1:
                return -1
            link_edge(network, edge_count, a >> 1, b >> 1)
            arc = 2 * edge_count + (a & 1)
            arcs[cast_unsigned(arc)].capacity, arcs[cast_unsigned(arc ^ 1)].capacity = (
                cost_a,
                cost_b,
            )
            edge_count += 1
    return edge_count


@jit_kernel_without_allocation
def _orient_nodes(pairwise: _PairwiseFactors, parents: Array) -> bool:
    """Negate nodes to make all factors submodular. Return False at a frustrated cycle."""
    start, node_literals = pairwise.factors.start, pairwise.node_literals
    for f in range(cast_unsigned(len(start) - 1)):
        if start[f] < start[cast_unsigned(f + 1)]:
            a, b, _, _, cost_a, cost_b = _read_factor(pairwise, f)
            if cost_a + cost_b > 0 and not _unite_literals(parents, a, b):
                return False
    for v, literal in enumerate(node_literals):
        node_literals[v] = (literal & ~1) | (_find_root(parents, literal) & 1)
    return True


@jit_kernel_without_allocation
def _read_assignment(nodes: Array, node_literals: Array, fixed: Array, assignment: Array) -> None:
    for v, literal in enumerate(node_literals):
        value = (nodes[get_variable(literal)].depth > 0) ^ (literal & 1)
        assignment[v] = value if fixed[v] == FREE else fixed[v]
