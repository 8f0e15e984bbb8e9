"""The arrays that hold one component as categorical variables, pairwise terms and a dense core."""

from typing import NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.problem.flat import Problem

MAX_GROUP_SIZE = 62  # a set of states is a bit mask in an int64
MAX_CORE_STATES = 256
NO_INDEX = -1

#: Adds `score` if the states of both groups are in their masks.
TERM_DTYPE = np.dtype(
    [(name, np.int64) for name in ("first", "first_mask", "second", "second_mask")]
    + [("score", float)]
)
#: A categorical variable, whose states are mutually exclusive literals and possibly none of them.
GROUP_DTYPE = np.dtype(
    [
        ("first_state", np.int64),  # its offset in `unary_scores`
        ("state_count", np.int64),
        ("neighbors", np.int64, 2),  # the other groups of its terms, unless it is in the core
        ("core_index", np.int64),  # `NO_INDEX` if it is eliminated
        ("state", np.int64),  # in the best assignment
        ("is_core", bool),
    ],
    align=True,
)


class CoreWorkspace(NamedTuple):
    """Variables and factors are indexed as in the problem, and the rest within the component."""

    degrees: Array  # for each variable
    variable_groups: Array
    on_masks: Array  # for each variable: the states of its group in which it is on
    is_group: Array  # for each factor: whether a group's states already satisfy it
    groups: Array
    terms: Array
    unary_scores: Array  # for each state
    allowed_masks: Array  # [state, neighbor]: the neighbor's states that allow this state
    core_offsets: Array  # of the core variables' states
    core_scores: Array  # [state, state of a later core variable]
    layers: Array  # [depth, state]: unary scores, given the core variables before that depth
    path_scores: Array  # [depth]: the score of the assigned variables
    future_bounds: Array  # [depth]: a bound on the score of the variables after that depth
    states: Array  # [depth]
    best_states: Array  # [depth]


def create_workspace(problem: Problem, max_variables: int, max_terms: int) -> CoreWorkspace:
    """Allocate for components of `problem` with up to `max_variables` and `max_terms`."""
    variable_count, depth = len(problem.scores), MAX_CORE_STATES + 1
    return CoreWorkspace(
        degrees=np.zeros(variable_count, np.int64),
        variable_groups=np.full(variable_count, NO_INDEX),
        on_masks=np.empty(variable_count, np.int64),
        is_group=np.zeros(len(problem.factors.family_index), bool),
        groups=np.empty(max_variables, GROUP_DTYPE),
        terms=np.empty(max_terms, TERM_DTYPE),
        unary_scores=np.empty(2 * max_variables),
        allowed_masks=np.empty((2 * max_variables, 2), np.int64),
        core_offsets=np.zeros(depth, np.int64),
        core_scores=np.empty((MAX_CORE_STATES, MAX_CORE_STATES)),
        layers=np.empty((depth, MAX_CORE_STATES)),
        path_scores=np.zeros(depth),
        future_bounds=np.empty(depth),
        states=np.empty(depth, np.int64),
        best_states=np.empty(depth, np.int64),
    )
