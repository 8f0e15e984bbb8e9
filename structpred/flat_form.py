"""The flat form of a graph, which solvers read, and its construction on demand.

Dynamic programs read a graph's inputs directly. So that a training step neither pays for the flat
form nor synchronises with a device, tensors get their variable indices, and structures their
factor groups, only when something reads those. Invalid scores on the host are flattened at once,
which reports them.
"""

import threading
import weakref
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from structpred.arrays import (
    Array,
    Scores,
    convert_to_floats,
    convert_to_mask,
    get_shape,
    replace_score_sources,
    validate_scores,
)
from structpred.factors.base import Factor, FactorGroup
from structpred.factors.counting import ExactlyOne
from structpred.factors.structure import Structure
from structpred.snapshot import Snapshot, is_tensor, take_snapshot
from structpred.variables import Categorical, GraphIdentity, Variables

MAX_VARIABLES = 1 << 30  # a literal must fit in 32 bits

_FLATTENING_LOCK = threading.RLock()  # several threads may solve one graph


class GraphInput(NamedTuple):
    """The arguments of one call that added variables or factors."""

    name: str | None
    target: Variables | Factor
    snapshot: Snapshot | None  # the scores of variables, or the transitions of a `Structure`
    mask: Any  # of variables: None, an array or a tensor
    serial: int  # of the factor, or of the exactly-one factors of categorical variables


class VariableRecord(NamedTuple):
    """The variables of one call, indexed from `first_index` in the order of `scores`."""

    name: str
    variables: Variables
    first_index: int
    scores: Scores


class FactorRecord(NamedTuple):
    """The factors of one call."""

    name: str
    factor: Factor
    factor_groups: tuple[FactorGroup, ...]  # rescored here, since other graphs may share the factor


class FlatForm:
    """A graph's inputs and records. Call `assign_indices` or `attach_factors` before reading."""

    def __init__(self, graph_identity: GraphIdentity) -> None:
        self.graph_identity = graph_identity
        self.inputs: list[GraphInput] = []
        self.variable_records: list[VariableRecord] = []
        self.factor_records: list[FactorRecord] = []
        self.factor_keys: list[tuple[int, int]] = []
        self.size = 0
        # The names of the categorical arrays that have no factors yet, by serial number
        self._array_names: dict[int, str] = {}
        # The lengths of the prefixes of `inputs` whose variables, and whose factors, have records
        self._indexed_count = self._attached_count = 0
        # Copies share `graph_identity`, and only one graph can defer its index assignment.
        self.is_shared = False

    @property
    def has_deferred_factors(self) -> bool:
        return self._attached_count < len(self.inputs)

    def append_input(self, entry: GraphInput) -> None:
        """Record `entry`. If it is invalid, raise without recording it."""
        target, snapshot = entry.target, entry.snapshot
        if isinstance(target, Structure) and not self.is_shared:
            self.inputs.append(entry)
        elif isinstance(target, Factor):
            self.attach_factors()._attach_factor(entry.name, target, entry.serial, snapshot)
            self.inputs.append(entry)
            self._indexed_count = self._attached_count = len(self.inputs)
        elif snapshot and is_tensor(snapshot.source) and snapshot.is_valid and not self.is_shared:
            self.inputs.append(entry)
            self.graph_identity.deferred_form = weakref.ref(self)
        else:
            self.assign_indices()._assign_literals(entry)
            self.inputs.append(entry)
            self._indexed_count = len(self.inputs)

    def assign_indices(self) -> Self:
        """Complete `variable_records` and `size`. This copies device scores to the host."""
        if self._indexed_count < len(self.inputs):
            with _FLATTENING_LOCK:
                for entry in self.inputs[self._indexed_count :]:
                    if isinstance(entry.target, Variables):
                        self._assign_literals(entry)
                    self._indexed_count += 1
                self.graph_identity.deferred_form = None
        return self

    def attach_factors(self) -> Self:
        """Complete all records."""
        if self.has_deferred_factors:
            with _FLATTENING_LOCK:
                self.assign_indices()
                for name, target, snapshot, _, serial in self.inputs[self._attached_count :]:
                    if isinstance(target, Factor):
                        self._attach_factor(name, target, serial, snapshot)
                    elif isinstance(target, Categorical):
                        name = f"one state of {self._array_names.pop(serial)}"
                        self._attach_factor(name, ExactlyOne(target.states), serial)
                    self._attached_count += 1
        return self

    def remove_factor(self, factor: Factor) -> None:
        i = self._find_factor_indices(factor)[0]
        indices = [index for index, entry in enumerate(self.inputs) if entry.target is factor]
        if not indices:
            name = self.factor_records[i].name
            raise ValueError(f"{name!r} is part of a categorical variable, so it cannot be removed")
        del self.factor_records[i], self.factor_keys[i], self.inputs[indices[0]]
        self._indexed_count = self._attached_count = len(self.inputs)

    def replace_scores(self, target: Variables | Factor, scores: tuple[Any, ...]) -> None:
        indices = [i for i, entry in enumerate(self.inputs) if entry.target is target]
        previous, snapshot = self.inputs[indices[0]].snapshot if indices else None, None
        if previous is not None and [*map(get_shape, scores)] == [get_shape(previous.values)]:
            snapshot = take_snapshot(scores[0], "argument 2 of rescore")
        flat_count = self._attached_count if isinstance(target, Factor) else self._indexed_count
        if snapshot is None or indices[0] < flat_count or not snapshot.is_valid:
            self._rescore_records(target, scores)
        for i in indices if snapshot is not None else ():
            self.inputs[i] = self.inputs[i]._replace(snapshot=snapshot)

    def copy(self) -> "FlatForm":
        self.is_shared = True
        form_copy = copy(self)
        for name in "inputs", "variable_records", "factor_records", "factor_keys", "_array_names":
            setattr(form_copy, name, copy(getattr(self, name)))
        return form_copy

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.attach_factors())

    def _rescore_records(self, target: Variables | Factor, scores: tuple[Any, ...]) -> None:
        if isinstance(target, Factor):
            indices = self._find_factor_indices(target)
            groups = _rescore_factor_groups(target, scores, scores)
            for i in indices:
                self.factor_records[i] = self.factor_records[i]._replace(factor_groups=groups)
            return
        for i, record in enumerate(self.assign_indices().variable_records):
            if record.variables is target:
                new_scores = replace_score_sources(record.scores, scores)
                self.variable_records[i] = record._replace(scores=new_scores)
                return
        raise ValueError(
            "rescore takes a factor, or variables just as this graph returned them: "
            "a whole array, not a slice or a negation"
        )

    def _find_factor_indices(self, factor: Factor) -> list[int]:
        records = self.attach_factors().factor_records
        if not (indices := [i for i, record in enumerate(records) if record.factor is factor]):
            raise ValueError(f"{factor!r} is not in this graph")
        return indices

    def _has_variables_of(self, factor: Factor) -> bool:
        """False if the factor has variables that were added to a copy."""
        max_indices = (group.literals.max(initial=-1) >> 1 for group in factor.factor_groups)
        return self.size == self.graph_identity.size or all(v < self.size for v in max_indices)

    def _attach_factor(
        self, name: str | None, factor: Factor, serial: int, snapshot: Snapshot | None = None
    ) -> None:
        if not self._has_variables_of(factor):
            raise ValueError(f"{factor!r} is over the variables of another graph")
        factor.prepare()
        factor_groups = factor.factor_groups
        if snapshot is not None and snapshot is not getattr(factor, "transitions", None):
            factor_groups = _rescore_factor_groups(factor, (snapshot.values,), (snapshot.source,))
        self.factor_records.append(
            FactorRecord(name or f"{type(factor).__name__}#{serial}", factor, factor_groups)
        )
        self.factor_keys.append((serial, sum(len(group.literals) for group in factor_groups)))

    def _assign_literals(self, entry: GraphInput) -> None:
        name, variables, snapshot, mask, serial = entry
        assert isinstance(variables, Variables) and snapshot is not None
        argument_name, values = f"{name}: scores" if name else "scores", snapshot.values
        if not (isinstance(values, np.ndarray) and values.dtype == np.float64):
            values = convert_to_floats(values, argument_name)
        if mask is None:
            scores = Scores(validate_scores(values, argument_name).ravel(), (snapshot.source,))
            literals = self._allocate_literals(values.size).reshape(values.shape)
        else:
            mask = convert_to_mask(mask, values.shape, "mask")
            values = validate_scores(values, argument_name, mask)
            scores = Scores(values[mask], (snapshot.source,), np.flatnonzero(mask))
            literals = np.full(
                values.shape, 0 if mask.all() else self._ensure_padding_literal(), np.int32
            )
            literals[mask] = self._allocate_literals(len(scores.values))
        variables.literals = literals
        first_index = self.size - len(scores.values)
        name = name or f"x{len(self.variable_records)}"
        self.variable_records.append(VariableRecord(name, variables, first_index, scores))
        if isinstance(variables, Categorical):
            self._array_names[serial] = name

    def _allocate_literals(self, count: int) -> Array:
        if self.size + count > MAX_VARIABLES:
            raise ValueError(f"a graph holds at most {MAX_VARIABLES:,} variables")
        if self.size != self.graph_identity.size:
            raise ValueError("only one of a graph and its copies can be given more variables")
        self.size += count
        return self.graph_identity.allocate_literals(count)

    def _ensure_padding_literal(self) -> int:
        """Return the literal that all padding shares, allocating its always-false variable once."""
        if self.graph_identity.padding_index < 0:
            variable = Variables(self.graph_identity, self._allocate_literals(1)[0])
            self.graph_identity.padding_index = self.size - 1
            padding_scores = Scores(np.array([-np.inf]))
            self.variable_records.append(
                VariableRecord(
                    "padding", variable, self.graph_identity.padding_index, padding_scores
                )
            )
        return 2 * self.graph_identity.padding_index


def _rescore_factor_groups(
    factor: Factor, values: tuple[Any, ...], sources: tuple[Any, ...]
) -> tuple[FactorGroup, ...]:
    return tuple(
        group._replace(scores=replace_score_sources(group.scores, values)._replace(sources=sources))
        for group in factor.factor_groups
    )
