"""Arrays of variables, which index, reshape and join as NumPy arrays do."""

import os
from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import Any, NoReturn

import numpy as np

from structpred.arrays import Array, convert_to_numpy, raise_if_invalid


class GraphIdentity:
    """State that a graph shares with its variables: its identifier and its padding variable."""

    padding_index = -1  # index of the padding variable; -1 until something is masked
    size = 0  # number of variable indices assigned, by the graph or by a copy of it
    token = b""  # identifier that survives pickling; set when the first indices are assigned
    # The graph's flat form, while index assignment is deferred. The reference is weak because a
    # cycle would keep the scores in memory until the garbage collector runs.
    deferred_form: Callable[[], Any] | None = None

    @property
    def is_deferred(self) -> bool:
        return self.deferred_form is not None

    def assign_variable_indices(self) -> None:
        """Copy deferred scores and masks to the host, and assign their variables' indices."""
        if self.deferred_form is not None and (flat_form := self.deferred_form()) is not None:
            flat_form.assign_indices()

    def allocate_literals(self, count: int) -> Array:
        """Return the positive literals of `count` new variables."""
        self.token = self.token or os.urandom(16)
        self.size += count
        return np.arange(2 * (self.size - count), 2 * self.size, 2, dtype=np.int32)

    def __getstate__(self) -> dict[str, Any]:
        self.assign_variable_indices()
        return vars(self) | {"deferred_form": None}

    def is_padding(self, literals: Array) -> Array:
        return literals >> 1 == self.padding_index

    def clear_padding_negation(self, literals: Array) -> Array:
        """Return `literals` with the negation bit of padding cleared, so that padding is false."""
        if self.padding_index < 0:
            return literals
        return literals & ~self.is_padding(literals).astype(literals.dtype)

    def has_non_padding(self, literals: Array, axis: int = -1) -> Array:
        """Whether each slice of `literals` along `axis` has a literal that is not padding."""
        if self.padding_index < 0 and literals.ndim:
            return np.full(np.delete(literals.shape, axis), literals.shape[axis] > 0)
        return np.asarray((literals >> 1 != self.padding_index).any(axis))


class Variables:
    """An array of binary variables or their negations, as `FactorGraph.binary` returns it.

    It indexes, reshapes and transposes as a NumPy array does, and `~x` negates it.

    Args:
        owner: The identity of the graph.
        literals: For each entry, 2 × the variable's index in its graph, plus 1 if it is negated.
            If None, the graph assigns them when they are first read.
        shape: The shape, if `literals` is None.
    """

    __slots__ = ("_literals", "graph_identity", "shape")

    def __init__(
        self, owner: GraphIdentity, literals: Array | None, shape: tuple[int, ...] = ()
    ) -> None:
        self.graph_identity = owner
        self._literals = None if literals is None else np.asarray(literals)
        self.shape: tuple[int, ...] = shape if self._literals is None else self._literals.shape

    @property
    def literals(self) -> Array:
        if self._literals is None:
            self.graph_identity.assign_variable_indices()
        if self._literals is None:
            # The graph was freed before anything read these variables, so no result has them.
            self._literals = self.graph_identity.allocate_literals(self.size).reshape(self.shape)
        return self._literals

    @literals.setter
    def literals(self, literals: Array) -> None:
        self._literals = literals

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {
            "_literals": self.literals,
            "graph_identity": self.graph_identity,
            "shape": self.shape,
        }

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def T(self) -> "Variables":
        return self.transpose()

    def transpose(self, *axes: Any) -> "Variables":
        """Permute the axes.

        Args:
            *axes: The new order of the axes; by default, the reverse.

        Returns:
            The same variables, arranged as `numpy.transpose` would.
        """
        return self._wrap_literals(self.literals.transpose(*axes))

    def swapaxes(self, first: int, second: int) -> "Variables":
        """Exchange two axes.

        Args:
            first: One axis.
            second: The other axis.

        Returns:
            The same variables, arranged as `numpy.swapaxes` would.
        """
        return self._wrap_literals(self.literals.swapaxes(first, second))

    def reshape(self, *shape: Any) -> "Variables":
        """Change the shape.

        Args:
            *shape: The new shape. One size may be -1.

        Returns:
            The same variables, arranged as `numpy.reshape` would.

        Raises:
            ValueError: If `shape` has another number of entries.
        """
        return self._wrap_literals(self.literals.reshape(*shape))

    def ravel(self) -> "Variables":
        """Flatten the array.

        Returns:
            The same variables along one axis, in row-major order.
        """
        return self.reshape(-1)

    def _wrap_literals(self, literals: Array) -> "Variables":
        return Variables(self.graph_identity, literals)

    def __getitem__(self, key: Any) -> "Variables":
        return Variables(self.graph_identity, self.literals[_normalize_index(key)])

    def __invert__(self) -> "Variables":
        return Variables(self.graph_identity, self.literals ^ 1)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single variable has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator["Variables"]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("a variable has no truth value: negate with ~x, and read with solution[x]")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "variables are not numbers, so NumPy cannot take them: "
            "join them with sp.stack or sp.concatenate, and read their values with solution[x]"
        )

    def _raise_unsupported_operator(self, *_: Any) -> NoReturn:
        raise TypeError(
            "variables have no operator but ~x: state sums with sp.Linear, sp.Budget or "
            "sp.ExactlyOne, logic with sp.Or, sp.And or sp.Implies, and products with sp.Pair"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = (
        _raise_unsupported_operator
    )
    __and__ = __or__ = __xor__ = __lt__ = __le__ = __gt__ = __ge__ = _raise_unsupported_operator

    def __repr__(self) -> str:
        negated_count = int(np.count_nonzero(self.literals & 1))
        suffix = f", {negated_count:,} negated" if 0 < negated_count < self.size else ""
        prefix = "~" if 0 < negated_count == self.size else ""
        return f"{prefix}{type(self).__name__}(shape={self.shape}{suffix})"


class Categorical(Variables):
    """Multi-valued variables, shaped like their scores: the last axis holds the states.

    An index that leaves that axis whole, as `y[2:]`, gives categorical variables. One that picks
    states, as `y[..., 0]`, gives binary variables, which any factor takes.
    """

    __slots__ = ()

    @property
    def states(self) -> Variables:
        return Variables(self.graph_identity, self.literals)

    def _wrap_literals(self, literals: Array) -> Variables:
        """Return a `Categorical` if each row of `literals` is still one variable's states."""
        is_categorical = literals.shape[-1:] == self.shape[-1:] and _has_same_rows(
            literals, self.literals
        )
        return (Categorical if is_categorical else Variables)(self.graph_identity, literals)

    def __getitem__(self, key: Any) -> Variables:
        key = _normalize_index(key)
        variable_type = Categorical if _is_last_axis_preserved(key, self.ndim) else Variables
        return variable_type(self.graph_identity, self.literals[key])


def get_state_literals(x: Variables) -> Array:
    """Return state literals of shape `[..., state]`. A binary variable has states off and on."""
    return x.literals if isinstance(x, Categorical) else np.stack([x.literals ^ 1, x.literals], -1)


def check_states(
    values: Array, state_count: int, is_used: Array, argument_name: str, hint: str = ""
) -> None:
    """Raise `ValueError` if a value selected by `is_used` is not in `range(state_count)`."""
    is_invalid = is_used & ~np.isin(values, np.arange(state_count))
    raise_if_invalid(
        is_invalid,
        values,
        argument_name,
        f"a value must be an integer from 0 to {state_count - 1}{hint}",
    )


def _has_same_rows(first: Array, second: Array) -> bool:
    """Whether two arrays have the same rows along their last axis, in any order."""
    a, b = first.reshape(-1, first.shape[-1]), second.reshape(-1, first.shape[-1])
    return np.array_equal(a[np.lexsort(a.T)], b[np.lexsort(b.T)])


def _normalize_index(key: Any) -> tuple[Any, ...]:
    """Return the index `key` as a tuple, with tensors converted to arrays."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(convert_to_numpy(part) if hasattr(part, "detach") else part for part in parts)


def _is_last_axis_preserved(key: tuple[Any, ...], ndim: int) -> bool:
    """Whether the index `key` keeps all of the last of `ndim` axes."""
    parts = [part for part in key if part is not None and part is not Ellipsis]
    indexed_axis_count = sum(
        np.ndim(part) if np.asarray(part).dtype == bool else 1 for part in parts
    )
    if indexed_axis_count < ndim and not any(part is Ellipsis for part in key[:-1]):
        return True
    return key[-1] is Ellipsis or (isinstance(key[-1], slice) and key[-1] == slice(None))


def get_graph_identity(argument_name: str, *arrays: Variables) -> GraphIdentity:
    """Return the identity that all `arrays` share, or raise `TypeError` or `ValueError`."""
    for array in arrays:
        if not isinstance(array, Variables):
            type_name = type(array).__name__
            hint = "; join them with sp.stack" if isinstance(array, list | tuple) else ""
            raise TypeError(f"{argument_name} takes variables of a graph, not {type_name}{hint}")
        if array.graph_identity is not arrays[0].graph_identity:
            raise ValueError(f"{argument_name} was given variables of different graphs")
    if not arrays:
        raise ValueError(f"{argument_name} needs at least one array of variables")
    return arrays[0].graph_identity


def stack(arrays: Iterable[Variables], axis: int = 0) -> Variables:
    """Join variables along a new axis, after broadcasting them.

    Args:
        arrays: Arrays of variables of one graph.
        axis: The index of the new axis. If all arrays are categorical, it does not count their
            axis of states.

    Returns:
        The joined variables; categorical if all of `arrays` are.

    Raises:
        TypeError: If an item is not an array of variables.
        ValueError: If `arrays` is empty, mixes graphs, or has shapes that do not match.
    """
    parts = list(arrays)
    graph_identity = get_graph_identity("stack", *parts)
    variable_type, axis = _resolve_join_type_and_axis(parts, axis)
    return variable_type(
        graph_identity, np.stack(np.broadcast_arrays(*(part.literals for part in parts)), axis)
    )


def concatenate(arrays: Iterable[Variables], axis: int = 0) -> Variables:
    """Join variables along an existing axis.

    Args:
        arrays: Arrays of variables of one graph.
        axis: The axis to join along. If all arrays are categorical, it does not count their
            axis of states.

    Returns:
        The joined variables; categorical if all of `arrays` are.

    Raises:
        TypeError: If an item is not an array of variables.
        ValueError: If `arrays` is empty, mixes graphs, or has shapes that do not match.
    """
    parts = list(arrays)
    graph_identity = get_graph_identity("concatenate", *parts)
    variable_type, axis = _resolve_join_type_and_axis(parts, axis)
    if parts[0].ndim == 1:  # the only axis of a single categorical variable is its states
        variable_type, axis = Variables, max(axis, -1)
    return variable_type(
        graph_identity, np.concatenate([np.atleast_1d(part.literals) for part in parts], axis)
    )


def _resolve_join_type_and_axis(parts: list[Variables], axis: int) -> tuple[type[Variables], int]:
    """Return the result type of a join, and `axis` adjusted for the state axis."""
    if all(isinstance(part, Categorical) for part in parts):
        return (Categorical, axis - (axis < 0)) if axis < parts[0].ndim else (Variables, axis)
    return Variables, axis
