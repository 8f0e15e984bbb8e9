"""Dependency trees: every node but the root has one head, and there is no cycle."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.factors.base import FREE, OFF, ON, FactorGroup, FactorView, Family
from structpred.factors.encoding import Model
from structpred.factors.matrices import check_square, forbid_arcs_from_padding, group_arc_matrices
from structpred.factors.one_hot import fill_zeros
from structpred.factors.structure import Structure
from structpred.jit.decorators import (
    jit_callback_with_allocation,
    jit_inline,
    jit_inline_with_allocation,
)
from structpred.variables import Variables

#: The layout holds the node count and two flags, then a head and a dependent for each arc.
_HEADER_SIZE = 3


class Arborescence(Structure):
    """The arcs that are on form a spanning tree rooted at node 0.

    The diagonal and the arcs into the root stay off. A node whose incoming arcs are all padding is
    left out, and the arcs from it stay off.

    Args:
        x: Binary variables of shape `[..., head, dependent]`.
        single_root: Whether the root has exactly one child.
        projective: Whether crossing arcs are forbidden.

    Raises:
        ValueError: If the last two axes of `x` are empty or differ in size.
    """

    def __init__(
        self, x: Variables, *, single_root: bool = False, projective: bool = False
    ) -> None:
        check_square("Arborescence", x, "[head, dependent]")
        recurrence = "projective tree" if projective else "tree"
        super().__init__(x, x.shape[:-2], recurrence, (int(bool(single_root)),))

    def build_factor_groups(self) -> list[FactorGroup]:
        x, factor_groups = self.variables, []
        single_root, projective = bool(self.options[0]), self.recurrence == "projective tree"
        for batch_indices, nodes, arcs in group_arc_matrices("Arborescence", x):
            node_count = nodes.shape[1]
            arc_endpoints = np.indices((node_count, node_count)).reshape(2, -1).T
            layout = build_tree_layout(node_count, arc_endpoints, single_root, projective)
            sizes = np.full(len(batch_indices), node_count * node_count)
            family = PROJECTIVE_TREE if projective else TREE
            factor_groups.append(
                FactorGroup(family, sizes, arcs.ravel(), batch_indices, layout=layout)
            )
        return factor_groups + forbid_arcs_from_padding(x)


class TreeLayout(NamedTuple):
    node_count: int
    single_root: bool
    projective: bool
    arc_endpoints: Array  # a row of head and dependent for each arc


def build_tree_layout(
    node_count: int, arc_endpoints: Array, single_root: bool, projective: bool
) -> Array:
    return np.concatenate([[node_count, single_root, projective], arc_endpoints.ravel()]).astype(
        np.int32
    )


def unpack_tree_layout(layout: Array, arc_count: int) -> TreeLayout:
    arc_endpoints = layout[_HEADER_SIZE : _HEADER_SIZE + 2 * arc_count].reshape(arc_count, 2)
    return TreeLayout(int(layout[0]), bool(layout[1]), bool(layout[2]), arc_endpoints)


@jit_inline
def _get_arc_endpoints(factor: FactorView, arc: int) -> tuple[int, int]:
    return factor.layout[_HEADER_SIZE + 2 * arc], factor.layout[_HEADER_SIZE + 2 * arc + 1]


@jit_inline_with_allocation
def _find_forced_arcs(factor: FactorView) -> tuple[Array, bool]:
    """Return each node's incoming arc that is fixed on, or -1, and whether these are feasible."""
    forced = np.empty(factor.layout[0], np.int32)
    _fill_array(forced, -1)
    for arc, state in enumerate(factor.state):
        if state == ON:
            head, dependent = _get_arc_endpoints(factor, arc)
            if forced[dependent] >= 0 or dependent == 0 or dependent == head:
                return forced, False
            forced[dependent] = arc
    return forced, True


@jit_inline
def _fill_array(array: Array, value: float) -> None:
    for i in range(len(array)):
        array[i] = value


@jit_inline
def _is_candidate(factor: FactorView, forced: Array, arc: int) -> bool:
    head, dependent = _get_arc_endpoints(factor, arc)
    if dependent == 0 or dependent == head or factor.state[arc] == OFF:
        return False
    return forced[dependent] < 0 or forced[dependent] == arc


@jit_inline_with_allocation
def _build_candidate_matrices(factor: FactorView, unary_scores: Array) -> tuple[Array, Array]:
    """Return the scores and indices of the candidate arcs, each as `[dependent, head]`."""
    node_count = factor.layout[0]
    weight, arcs = np.empty((node_count, node_count)), np.empty((node_count, node_count), np.int32)
    for row in weight:
        _fill_array(row, -np.inf)
    forced, is_feasible = _find_forced_arcs(factor)
    for arc in range(len(unary_scores) if is_feasible else 0):
        head, dependent = _get_arc_endpoints(factor, arc)
        if _is_candidate(factor, forced, arc) and unary_scores[arc] > weight[dependent, head]:
            weight[dependent, head], arcs[dependent, head] = unary_scores[arc], arc
    weight[0, 0] = 0.0 if is_feasible else -np.inf
    return weight, arcs


@jit_inline
def _find_best_head(weights: Array, is_root_last: bool) -> int:
    """Return the best head, or -1. `is_root_last` minimises the number of the root's children."""
    best_score, head = -np.inf, -1
    for candidate in range(is_root_last, len(weights)):
        if weights[candidate] > best_score:
            best_score, head = weights[candidate], candidate
    return 0 if head < 0 and weights[0] > -np.inf else head


@jit_inline
def _contract_node(weight: Array, arcs: Array, target: int, member: int) -> None:
    """Merge node `member` into `target`, keeping the best arc to and from every other node."""
    for other in range(len(weight)):
        if weight[member, other] > weight[target, other]:
            weight[target, other], arcs[target, other] = weight[member, other], arcs[member, other]
        if weight[other, member] > weight[other, target]:
            weight[other, target], arcs[other, target] = weight[other, member], arcs[other, member]
        weight[member, other] = weight[other, member] = -np.inf
    weight[target, target] = -np.inf


_UNVISITED, _ON_PATH, _FINISHED = range(3)


@jit_callback_with_allocation
def _find_best_tree(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    """Chu-Liu-Edmonds in quadratic time (Tarjan, 1977): follow best heads, contracting cycles.

    A single root costs nothing more (Zmigrod, Vieira and Cotterell, 2020).
    """
    weight, arcs = _build_candidate_matrices(factor, unary_scores)
    node_count, single_root = len(weight), factor.layout[1] > 0
    scratch = np.empty((5, 2 * node_count), np.int32)
    # A cluster is a node or a contracted cycle; `cluster` says which one each row now stands for.
    status, path, cluster = scratch[0], scratch[1], scratch[2]
    entering, parent = scratch[3], scratch[4]
    for node in range(2 * node_count):
        status[node], cluster[node], parent[node] = _UNVISITED if node else _FINISHED, node, -1
    cluster_count = node_count
    for start in range(1, node_count):
        node, length = start, 0
        while status[node] == _UNVISITED:
            head = _find_best_head(weight[node], single_root)
            if head < 0:
                return -np.inf
            entering[cluster[node]], best_weight = arcs[node, head], weight[node, head]
            for other in range(node_count):
                weight[node, other] -= best_weight
            status[node], path[length], length, node = _ON_PATH, node, length + 1, head
            if status[head] == _ON_PATH:
                while status[head] == _ON_PATH:
                    length -= 1
                    parent[cluster[path[length]]], status[path[length]] = cluster_count, _FINISHED
                    if path[length] != head:
                        _contract_node(weight, arcs, head, path[length])
                status[head], cluster[head], cluster_count = (
                    _UNVISITED,
                    cluster_count,
                    cluster_count + 1,
                )
        for node in path[:length]:
            status[node] = _FINISHED
    root_child_count = _expand_contractions(factor, entering[:cluster_count], parent, choice)
    return -np.inf if weight[0, 0] < 0 or (single_root and root_child_count > 1) else 0.0


@jit_inline
def _expand_contractions(factor: FactorView, entering: Array, parent: Array, choice: Array) -> int:
    """Expand clusters from the outermost inwards, and return the root's number of children.

    A selected arc replaces the entering arcs of the nested clusters that contain its dependent.
    """
    fill_zeros(choice)
    root_child_count = 0
    for cluster in range(len(entering) - 1, 0, -1):
        if entering[cluster] >= 0:
            choice[entering[cluster]] = 1.0
            head, inner = _get_arc_endpoints(factor, entering[cluster])
            root_child_count += head == 0
            while inner != cluster:
                entering[inner], inner = -1, parent[inner]
    return root_child_count


_COMPLETE, _INCOMPLETE = range(2)


@jit_callback_with_allocation
def _find_best_projective_tree(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    """Eisner (1996). `chart[item_type, head, end]` is the best score of a span on either side."""
    weight, arcs = _build_candidate_matrices(factor, unary_scores)
    node_count, single_root = len(weight), factor.layout[1] > 0
    chart = np.empty((2, node_count, node_count))
    split = np.empty((2, node_count, node_count), np.int32)
    for node in range(node_count):
        chart[_COMPLETE, node, node] = 0.0
    for width in range(1, node_count):
        for left in range(node_count - width):
            _fill_span(chart, split, weight, left, left + width, single_root and left == 0)
    if weight[0, 0] + chart[_COMPLETE, 0, node_count - 1] == -np.inf:
        return -np.inf
    fill_zeros(choice)
    stack, stack_size = np.empty((2 * node_count, 3), np.int32), 0
    stack_size = _push_span(stack, stack_size, _COMPLETE, 0, node_count - 1)
    while stack_size:
        stack_size -= 1
        item_type, head, end = stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2]
        middle = split[item_type, head, end]
        if item_type == _INCOMPLETE:
            choice[arcs[end, head]] = 1.0
            stack_size = _push_span(stack, stack_size, _COMPLETE, min(head, end), middle)
            stack_size = _push_span(stack, stack_size, _COMPLETE, max(head, end), middle + 1)
        else:
            stack_size = _push_span(stack, stack_size, _INCOMPLETE, head, middle)
            stack_size = _push_span(stack, stack_size, _COMPLETE, middle, end)
    return 0.0


@jit_inline
def _fill_span(
    chart: Array, split: Array, weight: Array, left: int, right: int, is_single_child: bool
) -> None:
    """Fill the four chart items of a span. With `is_single_child`, `left` has one dependent."""
    best_score, best_split = -np.inf, left
    for middle in range(left, left + 1 if is_single_child else right):
        total = chart[_COMPLETE, left, middle] + chart[_COMPLETE, right, middle + 1]
        if total > best_score:
            best_score, best_split = total, middle
    for side in range(2):
        head, end = (right, left) if side else (left, right)
        chart[_INCOMPLETE, head, end], split[_INCOMPLETE, head, end] = (
            best_score + weight[end, head],
            best_split,
        )
        chart[_COMPLETE, head, end] = -np.inf
        for middle in range(left + 1 - side, right + 1 - side):
            total = chart[_INCOMPLETE, head, middle] + chart[_COMPLETE, middle, end]
            if total > chart[_COMPLETE, head, end]:
                chart[_COMPLETE, head, end], split[_COMPLETE, head, end] = total, middle


@jit_inline
def _push_span(stack: Array, stack_size: int, item_type: int, head: int, end: int) -> int:
    stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2] = item_type, head, end
    return stack_size + (head != end)


@jit_callback_with_allocation
def _propagate_tree(factor: FactorView) -> bool:
    """Turn off the arcs that no tree has, and those into a node whose head is fixed."""
    forced, is_feasible = _find_forced_arcs(factor)
    for arc, state in enumerate(factor.state):
        if state == FREE and not _is_candidate(factor, forced, arc):
            factor.state[arc] = OFF
    return is_feasible


def _encode_tree(model: Model, literals: list[int], layout: Array, values: Array) -> None:
    """One head for each node, and depth constraints (Miller, Tucker and Zemlin, 1960)."""
    node_count, single_root, projective, arc_endpoints = unpack_tree_layout(layout, len(literals))
    incoming: list[list[tuple[int, int]]] = [[] for _ in range(node_count)]
    depth = [model.integer(node_count - 1) for _ in range(node_count)]
    for literal, (head, dependent) in zip(literals, arc_endpoints.tolist(), strict=True):
        if dependent in (0, head):
            model.at_least_one([~literal])
            continue
        incoming[dependent].append((head, literal))
        model.linear([depth[dependent], depth[head]], [1, -1], 1, node_count, only_if=literal)
    for dependent in range(1, node_count):
        model.exactly_one([literal for _, literal in incoming[dependent]])
        for head, literal in incoming[dependent]:
            model.at_most_one(
                [literal, *(reverse_arc for h, reverse_arc in incoming[head] if h == dependent)]
            )
            low, high = sorted((head, dependent))
            for inner in range(low + 1, high) if projective else ():
                outside = [other for h, other in incoming[inner] if not low <= h <= high]
                model.at_most_one([literal, *outside])
    if single_root:
        model.at_most_one([literal for arcs in incoming for head, literal in arcs if head == 0])


TREE = Family("tree", _find_best_tree, _encode_tree, propagate=_propagate_tree)
PROJECTIVE_TREE = Family(
    "projective tree",
    _find_best_projective_tree,
    _encode_tree,
    propagate=_propagate_tree,
    is_cubic=True,
)
