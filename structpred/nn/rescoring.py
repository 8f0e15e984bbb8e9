"""Copies of a graph with other scores, for the solver only: they have no link to tensors."""

from collections.abc import Callable

from structpred.arrays import Array, Scores
from structpred.factors.base import FactorGroup
from structpred.graph import FactorGraph


def add_unary_scores(graph: FactorGraph, score_offsets: Array) -> FactorGraph:
    """Return a copy of `graph` with `score_offsets` added to the variables' scores."""
    return _replace_unary_scores(graph, graph.scores + score_offsets)


def combine_scores(
    graph: FactorGraph, other: FactorGraph, combine: Callable[[Array, Array], Array]
) -> FactorGraph:
    """Return a copy of `graph` whose scores are `combine(its scores, those of other)`.

    `other` is `graph` or a rescored copy. Weights and the scores of custom factors are kept.
    """

    def combine_groups(group: FactorGroup, other_group: FactorGroup) -> FactorGroup:
        if not group.family.get_score_indices or group.family.is_python_callback:
            return group
        values = combine(group.scores.values, other_group.scores.values)
        return group._replace(scores=Scores(values))

    graph_copy = _replace_unary_scores(graph, combine(graph.scores, other.scores))
    graph_copy.factor_records[:] = [
        record._replace(factor_groups=tuple(map(combine_groups, record.factor_groups, groups)))
        for record, (_, _, groups) in zip(graph.factor_records, other.factor_records, strict=True)
    ]
    return graph_copy


def _replace_unary_scores(graph: FactorGraph, scores: Array) -> FactorGraph:
    graph_copy = graph.copy()
    graph_copy.variable_records[:] = [
        record._replace(scores=Scores(scores[record.first_index :][: len(record.scores.values)]))
        for record in graph.variable_records
    ]
    return graph_copy
