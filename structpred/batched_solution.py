"""What solving with `batched=True` gives back: a solution for each example of a graph."""

import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np

from structpred.arrays import Array
from structpred.result import SolveResult
from structpred.solution import BatchInfo, Solution, VariableValues, decode_states
from structpred.variables import GraphIdentity, Variables
from structpred.warn import warn_at_caller

NO_EXAMPLE = -1  # of the padding variable, which all examples share
_MAX_SHOWN_EXAMPLES = 5


class BatchAxis(NamedTuple):
    """How the first axis of a graph's arrays divides its variables into examples."""

    example_count: int
    variable_example: Array
    arrays: tuple[Variables, ...]  # as the graph returned them

    def is_whole_array(self, variables: Variables) -> bool:
        return any(
            array is variables or np.array_equal(array.literals >> 1, variables.literals >> 1)
            for array in self.arrays
            if array.shape == variables.shape
        )

    def spread_mask(self, is_selected: Array) -> Array:
        """Convert a mask of the examples to a mask of the variables, without the padding."""
        return np.append(is_selected, False)[self.variable_example]


class BatchedSolution(Sequence[Solution]):
    """A `Solution` for each example of a graph.

    `batch[i]` is the solution of example `i`. `batch[x]` and `batch.relaxed[x]` give the values
    of the whole batch, in which an example without an assignment reads as padding.

    Args:
        result: Values by the graph's variable indices, and a score and a bound for each example.
        batch_info: How the graph was solved.
        batch_axis: The example of each variable.
        graph_identity: What identifies the graph's variables.
        factor_keys: What identified its factors when it was solved, for warm starts.
    """

    generated_factors: Sequence[Any] = ()  # as for `Solution`

    def __init__(
        self,
        result: SolveResult,
        batch_info: BatchInfo,
        batch_axis: BatchAxis,
        graph_identity: GraphIdentity,
        factor_keys: list[Any],
    ) -> None:
        if not (has_assignment := result.score > -np.inf).all():
            assignment = result.assignment & batch_axis.spread_mask(has_assignment)
            result = result._replace(assignment=assignment)
        self.result, self.batch_info, self.batch_axis = result, batch_info, batch_axis
        self.graph_identity, self.factor_keys = graph_identity, factor_keys

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.result, self.batch_info, self.batch_axis
        return BatchedSolution, (*arguments, self.graph_identity, self.factor_keys)

    @property
    def scores(self) -> Array:
        """Each example's score; -inf without an assignment."""
        return self.result.score.copy()

    @property
    def bounds(self) -> Array:
        """Each example's upper bound; -inf if it is infeasible."""
        return self.result.bound.copy()

    @property
    def statuses(self) -> list[str]:
        """Each example's status."""
        return [solution.status for solution in self]

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C or the callback stopped the solver."""
        return self.batch_info.interrupted

    @cached_property
    def relaxed(self) -> VariableValues:
        """The relaxation's values, from 0 to 1; 0 in an infeasible example."""
        is_defined = self.batch_axis.spread_mask(self.result.bound > -np.inf)
        values = np.where(is_defined, self.result.expand_relaxed_values(), 0.0)
        return VariableValues(self.graph_identity, values, "")

    def merge_examples(self) -> Solution:
        """View the batch as one solution, for warm starts and for code that reads whole graphs.

        Returns:
            A solution with the batch's values, the total score of the examples that have an
            assignment, and no bound.
        """
        result = self.result
        merged = result._replace(
            score=result.score[result.score > -np.inf].sum(keepdims=True),
            bound=np.array([np.inf]),
            converged=np.array([result.converged.all()]),
            step=result.step.max(initial=0, keepdims=True),
            iterations=result.iterations.max(initial=0, keepdims=True),
            tolerance=result.tolerance.sum(keepdims=True),
        )
        solution = Solution(merged, self.batch_info, 0, self.graph_identity, self.factor_keys)
        solution.generated_factors = self.generated_factors
        return solution

    def __len__(self) -> int:
        return self.batch_axis.example_count

    @overload
    def __getitem__(self, key: int) -> Solution: ...
    @overload
    def __getitem__(self, key: slice) -> list[Solution]: ...
    @overload
    def __getitem__(self, key: Variables) -> Array: ...
    def __getitem__(self, key: int | slice | Variables) -> Solution | list[Solution] | Array:
        if isinstance(key, Variables):
            values = VariableValues(self.graph_identity, self.result.assignment, "")[key]
            self._warn_if_unassigned(key)
            return decode_states(key, values)
        if isinstance(key, slice):
            return [self[index] for index in range(len(self))[key]]
        if not -len(self) <= operator.index(key) < len(self):
            raise IndexError(f"example {key} is out of range for a batch of {len(self)}")
        return ExampleSolution(self, operator.index(key) % len(self))

    def _warn_if_unassigned(self, variables: Variables) -> None:
        if (is_missing := self.result.score == -np.inf).any():
            examples = self.batch_axis.variable_example[variables.literals.ravel() >> 1]
            if len(missing := np.unique(examples[np.append(is_missing, False)[examples]])):
                shown = np.array2string(missing, threshold=_MAX_SHOWN_EXAMPLES, separator=", ")
                warn_at_caller(
                    f"the examples {shown} have no assignment, and read as off or -1; "
                    "select the others by their statuses",
                    RuntimeWarning,
                )

    def __repr__(self) -> str:
        statuses, counts = np.unique(self.statuses, return_counts=True)
        summary = ", ".join(f"{n} {status}" for status, n in zip(statuses, counts, strict=True))
        return f"BatchedSolution({summary or 'empty'}, solver={self.batch_info.solver!r})"


class ExampleSolution(Solution):
    """One example of a batch. It reads its own variables, or its row of a whole array."""

    def __init__(self, batch: BatchedSolution, index: int) -> None:
        super().__init__(
            batch.result, batch.batch_info, index, batch.graph_identity, batch.factor_keys
        )
        self.batch = batch

    def __reduce__(self) -> tuple[Any, ...]:
        return ExampleSolution, (self.batch, self.index)

    def extract_result(self) -> SolveResult:
        return self.batch.merge_examples().extract_result()

    def replace_bound(self, bound: float) -> Solution:
        batch, bounds = self.batch, self.batch.bounds
        bounds[self.index] = bound
        result = batch.result._replace(bound=bounds)
        arguments = batch.batch_info, batch.batch_axis, batch.graph_identity, batch.factor_keys
        return BatchedSolution(result, *arguments)[self.index]

    @property
    def seconds(self) -> float:
        variable_count = len(self.batch_result.assignment) + 1
        return self.batch_info.seconds_per_variable * variable_count / len(self.batch)

    def _get_assignment_values(self) -> VariableValues:
        return _ExampleValues(self, self.batch_result.assignment)

    def _get_relaxed_values(self) -> VariableValues:
        return _ExampleValues(self, self.batch.relaxed.array)


class _ExampleValues(VariableValues):
    def __init__(self, solution: ExampleSolution, array: Array | None) -> None:
        super().__init__(solution.graph_identity, array, "")
        self.batch_axis, self.index = solution.batch.batch_axis, solution.index

    def __getitem__(self, variables: Variables) -> Array:
        if isinstance(variables, Variables) and self.batch_axis.is_whole_array(variables):
            variables = variables[self.index]
        values = super().__getitem__(variables)
        examples = self.batch_axis.variable_example[variables.literals.ravel() >> 1]
        if len(others := examples[(examples != self.index) & (examples != NO_EXAMPLE)]):
            raise ValueError(
                f"this is the solution of example {self.index}, but a variable is of example "
                f"{others[0]}; index it with x[{self.index}], or index the whole batch"
            )
        return values
