"""The forward and reverse passes of elimination, run in slices."""

from collections.abc import Callable

import numpy as np

from structpred.arrays import Array
from structpred.problem.categorical import CategoricalModel
from structpred.solvers.elimination.blocks import Operands, create_workspace
from structpred.solvers.elimination.bucket_tree import NO_PARENT, BucketTree
from structpred.solvers.elimination.checkpointing import CheckpointSchedule, build_full_schedule
from structpred.solvers.elimination.messages import process_buckets, trace_back
from structpred.solvers.elimination.ordering import WORK_PER_CELL
from structpred.solvers.elimination.slices import Sliced, iter_slice_limits

WORK_PER_SUM_CELL = 4e-9  # in the log semiring, forward or backward

_CALL_WORK = 3e-5
_WORK_PER_TRACED_STATE = 5e-8
_NOISE_CELLS = 1 << 17


class Eliminator:
    """Runs a schedule on a model's scores.

    Args:
        model: The scores.
        tree: A bucket tree of `model`.
        temperatures: One for each bucket, or for all: 0 maximises, and 1 sums.
        schedule: A schedule of `tree`; None to store every message.
        unary_starts: Each bucket's offset in `model.unary_scores`, if not that of its variable.
    """

    def __init__(
        self,
        model: CategoricalModel,
        tree: BucketTree,
        temperatures: Array | float,
        schedule: CheckpointSchedule | None = None,
        unary_starts: Array | None = None,
    ) -> None:
        schedule = schedule or build_full_schedule(tree)
        self.tree, self.schedule, self.constant = tree, schedule, model.constant
        self.temperatures = np.full(len(tree.variables), temperatures, float)
        self.scores = Operands(
            model.unary_scores,
            model.table_scores,
            np.empty(schedule.message_capacity),
            model.state_offsets[tree.variables] if unary_starts is None else unary_starts,
            np.concatenate([model.table_starts, schedule.gradient_starts]),
        )
        self._workspace, self._slice_limits = create_workspace(tree), iter_slice_limits()
        self._work_per_cell = WORK_PER_SUM_CELL if self.temperatures.any() else WORK_PER_CELL

    def get_root_values(self) -> Array:
        """Return the value of each root bucket, in ascending order, after any pass."""
        return self.scores.messages[: np.count_nonzero(self.tree.parents == NO_PARENT)]

    def compute_value(self) -> Sliced[float]:
        """Return the best score or the log-partition."""
        return self._run_schedule(None)

    def compute_gradient(self) -> Sliced[tuple[float, Operands]]:
        """Return the log-partition and the marginals, which are 0 if a root's value is `-inf`."""
        scores, schedule = self.scores, self.schedule
        gradient = scores._replace(
            unary=np.zeros(len(scores.unary)),
            tables=np.zeros(len(scores.tables)),
            messages=np.empty(schedule.gradient_capacity),
            starts=np.concatenate(
                [scores.starts[: self.tree.table_count], schedule.gradient_starts]
            ),
        )
        gradient.messages[: len(self.get_root_values())] = 1
        value = yield from self._run_schedule(lambda buckets: self._run_buckets(buckets, gradient))
        return value, gradient

    def find_states(self) -> Sliced[tuple[float, Array]]:
        """Return the best score and its assignment, at temperature 0."""
        value, assignments = yield from self._trace_states(1, np.zeros)
        return value, assignments[0]

    def draw_states(self, sample_count: int, generator: np.random.Generator) -> Sliced[Array]:
        """Return exact samples as `[sample, variable]`, at temperature 1."""
        tracing = self._trace_states(sample_count, lambda shape: generator.gumbel(size=shape))
        return (yield from tracing)[1]

    def _trace_states(
        self, row_count: int, create_noise: Callable[[tuple[int, int]], Array]
    ) -> Sliced[tuple[float, Array]]:
        tree = self.tree
        assignments = np.zeros((row_count, len(tree.state_counts)), np.int64)

        def trace_buckets(buckets: Array) -> Sliced[None]:
            state_count = int(tree.state_counts[tree.variables[buckets]].sum())
            chunk_size = _NOISE_CELLS // (state_count + 1) + 1
            for start in range(0, row_count, chunk_size):
                rows = assignments[start : start + chunk_size]
                trace_back(tree, buckets, self.scores, create_noise((len(rows), state_count)), rows)
                yield _CALL_WORK + _WORK_PER_TRACED_STATE * len(rows) * state_count

        return (yield from self._run_schedule(trace_buckets)), assignments

    def _run_schedule(self, reverse: Callable[[Array], Sliced[None]] | None) -> Sliced[float]:
        for buckets, starts in self.schedule.steps:
            if starts is not None:
                self.scores.starts[self.tree.table_count + buckets] = starts
                yield from self._run_buckets(buckets, None)
            elif reverse is not None and self.get_root_values().sum() > -np.inf:
                yield from reverse(buckets)
            else:
                break
        return self.constant + float(self.get_root_values().sum())

    def _run_buckets(self, buckets: Array, gradient: Operands | None) -> Sliced[None]:
        workspace = self._workspace
        workspace.cursor[:] = 0
        while workspace.cursor[0] < len(buckets):
            cell_limit = next(self._slice_limits) / self._work_per_cell
            cell_count = process_buckets(
                self.tree, buckets, self.temperatures, self.scores, gradient, workspace, cell_limit
            )
            yield _CALL_WORK + cell_count * self._work_per_cell
