"""The categorical variables of a flat problem, whose states are its binary variables."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, OFF, ON
from structpred.jit.decorators import jit_inline, jit_kernel_without_allocation
from structpred.problem.flat import (
    EXACTLY_ONE,
    FactorArrays,
    Problem,
    get_edge_slice,
    get_literal_state,
    get_variable,
)

NO_VARIABLE = -1


class CategoricalDomains(NamedTuple):
    """Binary variables as states of categorical ones."""

    state_counts: Array  # for each categorical variable: its number of states
    # For each binary variable
    categorical_index: Array  # its categorical variable, or `NO_VARIABLE` if it is fixed
    state: Array  # the state in which it is on
    is_negated: Array  # whether it is instead on in all the other states

    def convert_to_binary(self, states: Array, fixed: Array) -> Array:
        """Return the binary variables' values, given each categorical variable's state."""
        values = (np.append(states, 0)[self.categorical_index] == self.state) ^ self.is_negated
        return np.where(self.categorical_index == NO_VARIABLE, fixed == ON, values)

    def convert_to_states(self, assignment: Array) -> Array:
        """Return each categorical variable's state under a feasible Boolean `assignment`."""
        is_selected = (assignment != self.is_negated) & (self.categorical_index != NO_VARIABLE)
        states = np.zeros(len(self.state_counts), np.int64)
        states[self.categorical_index[is_selected]] = self.state[is_selected]
        return states


def fix_forbidden_variables(problem: Problem) -> Array:
    """Return `problem.fixed`, with the free variables that score `-inf` fixed to off."""
    return np.where((problem.scores == -np.inf) & (problem.fixed == FREE), OFF, problem.fixed)


def find_domains(problem: Problem) -> CategoricalDomains:
    """Make a categorical variable of each exactly-one set that overlaps no earlier one.

    Each other free variable gets the states off and on. The sets come from the factors rather than
    from `FactorGraph.categorical`, because presolve changes them and users also write their own.
    """
    size = len(problem.scores)
    domains = CategoricalDomains(
        np.zeros(size, np.int64),
        np.full(size, NO_VARIABLE),
        np.ones(size, np.int64),
        np.zeros(size, bool),
    )
    is_one_hot, fixed = problem.get_family_mask("is_one_hot"), fix_forbidden_variables(problem)
    _assign_domains(problem.factors, is_one_hot, fixed, domains)
    # Indices follow the order of creation, which is a good elimination order on a lattice.
    is_first_state = domains.state_counts > 0
    indices = np.append(is_first_state.cumsum() - 1, NO_VARIABLE)[domains.categorical_index]
    state_counts = domains.state_counts[is_first_state]
    return domains._replace(state_counts=state_counts, categorical_index=indices)


@jit_kernel_without_allocation
def _assign_domains(
    factors: FactorArrays, is_one_hot: Array, fixed: Array, domains: CategoricalDomains
) -> None:
    """Fill `domains`, indexing each categorical variable by the binary one of its first state."""
    for f, family_index in enumerate(factors.family_index):
        if is_one_hot[family_index]:
            edge, layout = factors.start[f], factors.layout[factors.spans[f, 0] :]
            for size in layout[1 : 1 + layout[0]]:
                _add_domain(factors.literals[edge : edge + size], fixed, domains)
                edge += size
    for f, family_index in enumerate(factors.family_index):
        if family_index == EXACTLY_ONE:
            _add_domain(factors.literals[get_edge_slice(factors, f)], fixed, domains)
    for v in range(len(fixed)):
        if fixed[v] == FREE and domains.categorical_index[v] == NO_VARIABLE:
            domains.categorical_index[v], domains.state_counts[v] = v, 2
            domains.state[v], domains.is_negated[v] = ON, False


@jit_inline
def _add_domain(literals: Array, fixed: Array, domains: CategoricalDomains) -> None:
    """Make the free `literals` the states of one variable, unless one is on or already a state."""
    index, state_count, visited_count = NO_VARIABLE, 0, 0
    for literal in literals:
        v, value = get_variable(literal), get_literal_state(fixed, literal)
        if value == ON or domains.categorical_index[v] != NO_VARIABLE:
            break
        if value == FREE:
            index = v if state_count == 0 else index
            domains.categorical_index[v], domains.state[v] = index, state_count
            domains.is_negated[v] = literal & 1
            state_count += 1
        visited_count += 1
    if visited_count == len(literals) and state_count > 1:
        domains.state_counts[index] = state_count
    else:
        for literal in literals[:visited_count]:
            domains.categorical_index[get_variable(literal)] = NO_VARIABLE


@jit_inline
def is_exactly_one_implied(literals: Array, fixed: Array, domains: CategoricalDomains) -> bool:
    """Whether exactly one of `literals` is on, whatever the states. It may miss rare cases."""
    if len(literals) == 2 and literals[0] == literals[1] ^ 1:
        return True
    index, free_count, on_count = NO_VARIABLE, 0, 0
    for literal in literals:
        v = get_variable(literal)
        if domains.categorical_index[v] == NO_VARIABLE:
            on_count += get_literal_state(fixed, literal) == ON
            continue
        index = domains.categorical_index[v] if free_count == 0 else index
        is_next_state = domains.categorical_index[v] == index and domains.state[v] == free_count
        if not is_next_state or domains.is_negated[v] != literal & 1:
            return False
        free_count += 1
    if free_count == 0:
        return on_count == 1
    return on_count == 0 and free_count == domains.state_counts[index]
