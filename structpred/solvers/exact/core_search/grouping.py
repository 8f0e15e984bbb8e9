"""Rewriting a component of logic factors and pairs as categorical variables and pairwise terms."""

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import jit_inline
from structpred.problem.flat import (
    AT_LEAST_ONE,
    AT_MOST_ONE,
    EXACTLY_ONE,
    PAIR,
    FactorArrays,
    get_edge_slice,
    get_variable,
)
from structpred.solvers.exact.batch_search import FIRST_INDEX
from structpred.solvers.exact.core_search.workspace import MAX_GROUP_SIZE, NO_INDEX, CoreWorkspace

_MAX_PAIRED_DEGREE = 3  # an exclusion and two implications


@jit_inline
def find_groups(
    scores: Array, factors: FactorArrays, variables: range, indices: range, workspace: CoreWorkspace
) -> int:
    """Partition `variables` into groups by the factors of `indices`. Return the group count."""
    for edge in range(factors.start[indices.start], factors.start[indices.stop]):
        workspace.degrees[get_variable(factors.literals[edge])] += 1
    group_count = FIRST_INDEX
    for priority in range(3):
        for f in indices:
            literals = factors.literals[get_edge_slice(factors, f)]
            family = factors.family_index[f]
            if _rank_factor(family, literals, workspace) == priority:
                workspace.is_group[f] = _add_group(literals, family, group_count, workspace)
                group_count += 1
    for v in variables:
        if workspace.variable_groups[v] == NO_INDEX:
            workspace.variable_groups[v], workspace.on_masks[v] = group_count, 1
            workspace.groups[group_count].state_count = 2
            group_count += 1
    _sum_unary_scores(scores, variables, group_count, workspace)
    return group_count


@jit_inline
def list_terms(factors: FactorArrays, indices: range, workspace: CoreWorkspace) -> int:
    """Write the terms of the factors that are not groups. Return their count, or `NO_INDEX`."""
    count, terms = 0, workspace.terms
    for f in indices:
        literals, family = factors.literals[get_edge_slice(factors, f)], factors.family_index[f]
        if workspace.is_group[f]:
            continue
        if family == EXACTLY_ONE or count + len(literals) * (len(literals) - 1) // 2 >= len(terms):
            return NO_INDEX
        if family == AT_LEAST_ONE:
            if not _write_clause(literals, terms[count], workspace):
                return NO_INDEX
            count += 1
            continue
        for j in range(len(literals)):
            for i in range(j):
                term, count = terms[count], count + 1
                term.first, term.first_mask = _locate_literal(literals[i], workspace)
                term.second, term.second_mask = _locate_literal(literals[j], workspace)
                term.score = factors.values[factors.spans[f, 1]] if family == PAIR else -np.inf
    return count


@jit_inline
def _rank_factor(family: int, literals: Array, workspace: CoreWorkspace) -> int:
    """Return the pass in which a factor may become a group, or `NO_INDEX`.

    Two exclusive literals come last, since most such factors are implications between groups.
    """
    if family > AT_MOST_ONE or len(literals) > MAX_GROUP_SIZE:
        return NO_INDEX
    max_degree = 0
    for literal in literals:
        if workspace.variable_groups[get_variable(literal)] != NO_INDEX:
            return NO_INDEX
        max_degree = max(max_degree, workspace.degrees[get_variable(literal)])
    if family == EXACTLY_ONE:
        return 0
    if len(literals) > 2:
        return 1
    return 2 if max_degree <= _MAX_PAIRED_DEGREE else NO_INDEX


@jit_inline
def _add_group(literals: Array, family: int, group: int, workspace: CoreWorkspace) -> bool:
    """Give each variable a state. Return False if one repeats, so the factor is still needed."""
    count = 0
    for literal in literals:
        v = get_variable(literal)
        if workspace.variable_groups[v] == NO_INDEX:
            workspace.variable_groups[v] = group
            workspace.on_masks[v] = (1 << count) ^ -(literal & 1)
            count += 1
    workspace.groups[group].state_count = count + (family == AT_MOST_ONE)
    return count == len(literals)


@jit_inline
def _sum_unary_scores(
    scores: Array, variables: range, count: int, workspace: CoreWorkspace
) -> None:
    offset = 0
    for group in workspace.groups[:count]:
        group.first_state, offset = offset, offset + group.state_count
    for state in range(offset):
        workspace.unary_scores[state] = 0.0
    for v in variables:
        group = workspace.groups[workspace.variable_groups[v]]
        for state in range(group.state_count):
            if workspace.on_masks[v] >> state & 1:
                workspace.unary_scores[group.first_state + state] += scores[v]


@jit_inline
def _locate_literal(literal: int, workspace: CoreWorkspace) -> tuple[int, int]:
    """Return the group of `literal`, and the mask of the states in which it is on."""
    v = get_variable(literal)
    return workspace.variable_groups[v], workspace.on_masks[v] ^ -(literal & 1)


@jit_inline
def _write_clause(literals: Array, term: np.record, workspace: CoreWorkspace) -> bool:
    """Forbid the states in which all `literals` are off. Return False if they span three groups."""
    term.first = term.second = workspace.variable_groups[get_variable(literals[0])]
    term.first_mask, term.second_mask, term.score = -1, -1, -np.inf
    for literal in literals:
        group, mask = _locate_literal(literal, workspace)
        if group == term.first:
            term.first_mask &= ~mask
        elif term.second == term.first or term.second == group:
            term.second, term.second_mask = group, term.second_mask & ~mask
        else:
            return False
    return True
