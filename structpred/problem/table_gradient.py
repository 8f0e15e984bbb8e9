"""The transpose of tabulation: marginals of a model's cells as marginals of factor scores."""

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import jit_kernel_without_allocation
from structpred.problem import table_cells
from structpred.problem.flat import PAIR, FactorArrays, Problem, get_edge_slice
from structpred.problem.table_cells import (
    ENUMERATED,
    GATHERED,
    SINGLE_CELL,
    StateEncoding,
    TablePlan,
)
from structpred.problem.tabulation import TableLayout


def compute_value_marginals(
    problem: Problem, layout: TableLayout, unary_marginals: Array, table_marginals: Array
) -> Array:
    """Return the expected count of each of `factors.values` in the tabulated factors.

    The marginals are shaped like the model's `unary_scores` and `table_scores`.
    """
    factors, plan = problem.factors, layout.plan
    cells = np.concatenate(
        [unary_marginals, [1.0], table_marginals[len(unary_marginals) + 1 : layout.cell_count]]
    )
    marginals = np.zeros(len(factors.values))
    if (plan.methods == table_cells.SHARED).any():
        marginals += table_marginals[len(table_marginals) - len(marginals) :]
    _add_dense_marginals(factors, layout.encoding, plan, layout.cell_starts, cells, marginals)
    has_scores = problem.get_family_mask("get_score_indices") & ~problem.get_family_mask(
        "is_python_callback"
    )
    is_searched = has_scores[factors.family_index] & (factors.family_index != PAIR)
    for f in np.flatnonzero(is_searched & (plan.methods == ENUMERATED)).tolist():
        _add_enumerated_marginals(problem, layout, f, cells, marginals)
    return marginals


def _add_enumerated_marginals(
    problem: Problem, layout: TableLayout, f: int, cells: Array, marginals: Array
) -> None:
    factors, plan = problem.factors, layout.plan
    get_score_indices = problem.families[factors.family_index[f]].get_score_indices
    assert get_score_indices is not None
    literals, (layout_start, value_start) = (
        factors.literals[get_edge_slice(factors, f)],
        factors.spans[f, :2],
    )
    weights = cells[layout.cell_starts[f] :][: int(plan.cell_counts[f])]
    scope = plan.variables[plan.scope_starts[f] :][: plan.arities[f]]
    choices = np.empty((np.count_nonzero(weights), len(literals)), np.int8)
    _list_choices(literals, scope, layout.encoding, weights, choices)
    for choice, weight in zip(choices, weights[weights != 0], strict=True):
        indices = get_score_indices(factors.layout[layout_start:], choice)
        np.add.at(marginals, value_start + indices.astype(np.int64), weight)


@jit_kernel_without_allocation
def _list_choices(
    literals: Array, scope: Array, encoding: StateEncoding, weights: Array, choices: Array
) -> None:
    """Write the literals' values in each cell whose weight is not 0."""
    row = 0
    for weight in weights:
        if weight != 0:
            for i, literal in enumerate(literals):
                choices[row, i] = table_cells.evaluate_literal(literal, encoding)
            row += 1
        table_cells.advance_states(scope, encoding)


@jit_kernel_without_allocation
def _add_dense_marginals(
    factors: FactorArrays,
    encoding: StateEncoding,
    plan: TablePlan,
    starts: Array,
    cells: Array,
    marginals: Array,
) -> None:
    """Add the marginals of the pairs, and of the dense tables that were gathered."""
    for f, method in enumerate(plan.methods):
        literals = factors.literals[get_edge_slice(factors, f)]
        scope = plan.variables[plan.scope_starts[f] : plan.scope_starts[f] + plan.arities[f]]
        table, values = cells[starts[f] :], marginals[factors.spans[f, 1] :]
        if method == SINGLE_CELL:
            values[0] += table[table_cells.locate_pair_cell(literals, scope, encoding.domains)]
        elif method == GATHERED:
            base = table_cells.compute_index_terms(factors, f, encoding)
            for cell in range(int(plan.cell_counts[f])):
                index = base
                for v in scope:
                    index += encoding.index_terms[encoding.state_offsets[v] + encoding.states[v]]
                values[index] += table[cell]
                table_cells.advance_states(scope, encoding)
            table_cells.clear_index_terms(scope, encoding)
        elif method == ENUMERATED and factors.family_index[f] == PAIR:
            for cell in range(int(plan.cell_counts[f])):
                is_on = True
                for literal in literals:
                    is_on &= table_cells.evaluate_literal(literal, encoding)
                values[0] += table[cell] * is_on
                table_cells.advance_states(scope, encoding)
