"""Parser configurations (stack, buffer and partial graph) as arrays for Numba kernels.

Nodes are indexed as in a `Dag`. Records are zero-initialized, so 0 is the null value wherever it is
not a valid index: edges and labels are 1-based, and the root is no node's child or head.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sdp.graphs.dag import ROOT
from structpred.jit.decorators import jit_inline

#: The null node index.
MISSING = -1
#: Per-token limits that guarantee termination.
MAX_UNITS_PER_TOKEN, MAX_EDGES_PER_TOKEN, MAX_TRANSITIONS_PER_TOKEN = 10, 20, 100
#: Node type flags. Every node is created with exactly one.
IS_ROOT, IS_TOKEN, IS_UNIT = 1, 2, 4


def make_record_dtype(*int32_fields: str, **typed_fields: type) -> np.dtype:
    return np.dtype(
        [*typed_fields.items(), *((name, np.int32) for name in int32_fields)], align=True
    )


NODE_DTYPE = make_record_dtype(
    "parent_edge",  # the incoming primary edge
    "first_in",  # the earliest incoming edge
    "last_in",  # the head of a linked list through the edges' `previous_in`
    "last_out",
    "label",
    "implicit",
    "was_shifted",
    "is_on_stack",
    "head",  # the head terminal
    "first",  # the first token of the yield
    "last",
    "yield_size",
    "gap_type",
    "height",
    "parents",
    "children",
    "implicit_children",
    "remote_children",
    "remote_parents",
    "flag_mask",  # a bit mask for the constraints
    "search_id",  # the last ancestor search that visited the node
    "next_pending",  # the next node on that search's stack
    swap_index=np.float64,
)
EDGE_DTYPE = make_record_dtype("parent", "child", "label", "remote", "previous_in", "previous_out")
COUNTS_DTYPE = make_record_dtype(
    "tokens",
    "nodes",
    "edges",
    "stack",
    "buffer",
    "transitions",
    "finished",
    "searches",
    "last_action",  # the action index plus 1
    "previous_action",
)
#: `punctuation` is a vocabulary index, 0 for a word. `head` and `depth` refer to the syntax tree.
TOKEN_DTYPE = make_record_dtype("punctuation", "entity_position", "head", "depth")


class ParserConfiguration(NamedTuple):
    """One sentence's configuration or, with a leading axis on each array, a batch's."""

    counts: np.ndarray  # COUNTS_DTYPE, one record
    nodes: np.ndarray
    edges: np.ndarray
    stack: np.ndarray
    buffer: np.ndarray  # in reverse order
    tokens: np.ndarray


def create_initial_states(lengths: Sequence[int], min_capacity: int = 0) -> ParserConfiguration:
    """Create a batch of configurations: the root on the stack, the tokens in the buffer."""
    batch_size, max_length = len(lengths), max(lengths)
    capacity = 2 + max((1 + MAX_UNITS_PER_TOKEN) * max_length, min_capacity)
    states = ParserConfiguration(
        np.zeros((batch_size, 1), COUNTS_DTYPE),
        np.zeros((batch_size, capacity), NODE_DTYPE),
        np.zeros((batch_size, 2 + max(MAX_EDGES_PER_TOKEN * max_length, min_capacity)), EDGE_DTYPE),
        np.zeros((batch_size, capacity), np.int32),
        np.zeros((batch_size, capacity), np.int32),
        np.zeros((batch_size, 1 + max_length), TOKEN_DTYPE),
    )
    counts = states.counts
    length_column = np.array(lengths)[:, None]
    positions = np.arange(1 + max_length)
    counts["tokens"] = counts["buffer"] = length_column
    counts["nodes"], counts["stack"] = 1 + length_column, 1
    states.buffer[:, : 1 + max_length] = length_column - positions
    token_indices = positions * (positions <= length_column)
    nodes = states.nodes[:, : 1 + max_length]
    for name in ("swap_index", "head", "first", "last"):
        nodes[name] = token_indices
    nodes["yield_size"], nodes["flag_mask"] = token_indices > 0, IS_TOKEN * (token_indices > 0)
    nodes["flag_mask"][:, ROOT], nodes["is_on_stack"][:, ROOT] = IS_ROOT, True
    return states


@jit_inline
def get_batch_row(states: ParserConfiguration, row: int) -> ParserConfiguration:
    counts, nodes, edges, stack, buffer, tokens = states
    return ParserConfiguration(
        counts[row], nodes[row], edges[row], stack[row], buffer[row], tokens[row]
    )


@jit_inline
def get_stack_node(state: ParserConfiguration, depth: int) -> int:
    size = state.counts[0].stack
    return state.stack[size - 1 - depth] if depth < size else MISSING


@jit_inline
def get_buffer_node(state: ParserConfiguration, depth: int) -> int:
    size = state.counts[0].buffer
    return state.buffer[size - 1 - depth] if depth < size else MISSING


@jit_inline
def is_token(state: ParserConfiguration, node: int) -> bool:
    return ROOT < node <= state.counts[0].tokens


@jit_inline
def get_primary_parent(state: ParserConfiguration, node: int) -> int:
    edge = state.nodes[node].parent_edge
    return state.edges[edge].parent if edge else MISSING


@jit_inline
def compute_depth(state: ParserConfiguration, node: int) -> int:
    depth = 0
    while state.nodes[node].parent_edge:
        node, depth = get_primary_parent(state, node), depth + 1
    return depth
