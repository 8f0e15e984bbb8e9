"""Fixing variables at given values."""

from typing import Any

import numpy as np

from structpred.arrays import (
    broadcast_argument,
    convert_to_floats,
    convert_to_mask,
    convert_to_numpy,
)
from structpred.factors.base import Factor
from structpred.factors.counting import EXACTLY_ONE
from structpred.factors.scopes import build_row_scopes, select_scopes
from structpred.variables import Variables, check_states, get_graph_identity, get_state_literals


class Clamp(Factor):
    """The factor of `FactorGraph.clamp`: an exactly-one over each variable's requested state."""

    def __init__(self, x: Variables, values: Any, where: Any = None) -> None:
        graph_identity, argument_name = get_graph_identity("clamp", x), "clamp: values"
        state_literals = get_state_literals(x)
        shape, state_count = state_literals.shape[:-1], state_literals.shape[-1]
        if state_count > 2 and convert_to_numpy(values, argument_name).dtype == bool:
            raise TypeError(
                "clamp: categorical variables take the index of a state, not True or False; "
                "to turn state s on or off, clamp y[..., s]"
            )
        is_clamped = graph_identity.has_non_padding(state_literals)
        is_clamped = (
            is_clamped
            if where is None
            else is_clamped & convert_to_mask(where, shape, "clamp: where")
        )
        values = broadcast_argument(convert_to_floats(values, argument_name), shape, argument_name)
        check_states(values, state_count, is_clamped, argument_name)
        clamped_literals = np.take_along_axis(
            state_literals, np.where(is_clamped, values, 0).astype(int)[..., None], -1
        )
        scopes = select_scopes(
            build_row_scopes("clamp", graph_identity, clamped_literals, None), np.ravel(is_clamped)
        )
        super().__init__(graph_identity, shape, scopes.build_factor_group(EXACTLY_ONE))
