"""Copies of a graph in which explicit factors replace its lazy constraints."""

from structpred.factors.base import Factor
from structpred.factors.lazy import LazyConstraint, list_factors
from structpred.graph import FactorGraph


def get_lazy_constraints(graph: FactorGraph) -> list[LazyConstraint]:
    """Return the lazy constraints of `graph`, without flattening it."""
    return [entry.target for entry in graph.inputs if isinstance(entry.target, LazyConstraint)]


def relax_lazy_constraints(graph: FactorGraph) -> FactorGraph:
    """Return `graph` without the factors that separation generates. All scores stay the same."""
    if not get_lazy_constraints(graph):
        return graph
    records, relaxation = graph.factor_records, graph.copy()
    for name, factor, factor_groups in records:
        if isinstance(factor, LazyConstraint):
            relaxation.remove(factor)
            relaxation.add(Factor(factor.graph_identity, factor.shape, *factor_groups), name)
    return relaxation


def expand_lazy_constraints(graph: FactorGraph) -> FactorGraph:
    """Return an equivalent graph without lazy constraints, or raise `ValueError`."""
    if not (constraints := get_lazy_constraints(graph)):
        return graph
    expanded = relax_lazy_constraints(graph)
    for constraint in constraints:
        for factor in list_factors(constraint, constraint.expand_factors()):
            # The losses index the factors' values by the graph's own records.
            if any(len(group.scores.values) for group in factor.factor_groups):
                raise ValueError(
                    f"{type(constraint).__name__}.expand_factors must return Or, And, Implies, "
                    f"ExactlyOne or AtMostOne, not {factor!r}"
                )
            expanded.add(factor)
    return expanded
