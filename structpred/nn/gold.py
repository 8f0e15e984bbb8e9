"""Pairing the `graphs` and `gold` arguments of the losses."""

from collections.abc import Iterable, Mapping
from typing import Any

from structpred.graph import FactorGraph, list_graphs

Graphs = FactorGraph | Iterable[FactorGraph]


def match_graphs_with_gold(
    graphs: Graphs, gold: Any, argument_name: str = "gold"
) -> tuple[list[FactorGraph], list[Any]]:
    if isinstance(graphs, FactorGraph):
        return [graphs], [gold]
    graph_list = list_graphs(graphs)
    if isinstance(gold, Mapping) or len(gold_list := list(gold)) != len(graph_list):
        raise ValueError(
            f"{argument_name} must be a list with an entry for each of the {len(graph_list)} graphs"
        )
    return graph_list, gold_list


def get_gold_name(graph_index: int, graph_count: int) -> str:
    return "gold" if graph_count == 1 else f"gold[{graph_index}]"
