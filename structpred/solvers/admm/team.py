"""Fork-join parallelism inside one connected component.

An iteration is a sequence of phases, each a loop over the component's factors or variables. The
leader thread runs the iteration's logic and publishes each phase. Every thread of the team then
claims chunks of that loop. The leader waits for claimed chunks only, so a worker that has no core
delays nothing unless it is preempted within a chunk.

The chunks of a floating-point sum depend on the component alone, and are added in order. Results
are therefore bit-identical for every team size, and for `team=None`, which compiles to plain loops.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array, compute_offsets
from structpred.jit.atomics import fetch_add, fetch_max, fetch_or, load_acquire, wait_microseconds
from structpred.jit.decorators import cast_unsigned, jit_inline
from structpred.solvers.admm.state import AdmmState, IndexedProblem

IndexRange = tuple[int, int]  # the start and the end of a chunk

# How a loop is partitioned. `BY_FACTOR` balances the factors' costs, in teams only.
BY_VARIABLE, BY_FACTOR = range(2)

_MIN_CHUNK_WORK = 1 << 11
_MAX_CHUNK_BITS = 7
_PHASE_BITS = 4
_SPIN_COUNT = 200_000  # polls before a waiting thread starts to sleep: about 0.1 ms
_SLEEP_MICROSECONDS = 50
# Indices into `ThreadTeam.control`, in separate cache lines
_TICKET, _CLOSED, _COMPLETED, _CONTROL_SIZE = 8, 9, 24, 40


class ThreadTeam(NamedTuple):
    """The shared memory of the threads that work on one component."""

    size: int
    component: int
    starts: Array  # [partition, chunk]: the first factor or variable, then the end offset
    order: Array  # [partition, :]: the chunks, sorted by the variables that they access
    claims: Array  # for each entry of `order`: the latest ticket under which it was claimed
    sums: Array  # [chunk, 2]: the partial sums of the current phase
    control: Array  # a ticket is a serial number, followed by the bits of its phase


@contextmanager
def start_team(
    problem: IndexedProblem,
    state: AdmmState,
    component: int,
    size: int,
    worker_loop: Callable[[ThreadTeam, int], None],
) -> Iterator[ThreadTeam]:
    """Run `worker_loop(team, rank)` on `size - 1` threads. The caller is the leader, rank 0."""
    team = _create_team(problem, state, component, size)

    def run_worker(rank: int) -> None:
        try:
            worker_loop(team, rank)
        finally:
            team.control[_CLOSED] = True

    with ThreadPoolExecutor(size - 1) as executor:
        futures = []
        try:
            for rank in range(1, size):
                futures.append(executor.submit(run_worker, rank))
            yield team
        finally:
            team.control[_CLOSED] = True
            for future in futures:
                future.result()


def _create_team(
    problem: IndexedProblem, state: AdmmState, component: int, size: int
) -> ThreadTeam:
    bits = _count_chunk_bits(state.progress["size"][component])
    chunks = np.arange((1 << bits) + 1)
    first, last = problem.subproblems.factors[component : component + 2]
    costs = compute_offsets(problem.cost[first:last])
    first_variable, last_variable = problem.subproblems.variables[component : component + 2]
    variable_starts = _get_chunk_start(first_variable, last_variable, chunks, bits)
    factor_starts = first + costs.searchsorted(_get_chunk_start(0, costs[-1], chunks, bits))
    starts = np.array([variable_starts, factor_starts])
    # A thread then gets the factors of its own variables, whose data are in its cache.
    order = np.tile(chunks[:-1], (len(starts), 1))
    first_edges = problem.factors.start[starts[BY_FACTOR, :-1].clip(max=last - 1)]
    order[BY_FACTOR] = problem.factors.literals[first_edges].argsort(kind="stable")
    claims, control = np.zeros(1 << bits, np.int64), np.zeros(_CONTROL_SIZE, np.int64)
    return ThreadTeam(size, component, starts, order, claims, np.empty((1 << bits, 2)), control)


@jit_inline
def _count_chunk_bits(component_size: int) -> int:
    """Return the base-2 logarithm of a component's chunk count."""
    bits = 0
    while bits < _MAX_CHUNK_BITS and component_size >> bits >= 2 * _MIN_CHUNK_WORK:
        bits += 1
    return bits


@jit_inline
def _get_chunk_start(first: int, last: int, chunk: Any, bits: int) -> Any:
    return first + ((last - first) * chunk >> bits)


@jit_inline
def run_phase(
    function: Any,
    phase: tuple[int, int],
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: Any,
    component: int,
    team: Any,
) -> tuple[float, float]:
    """Sum the two floats that `function` returns over the chunks of `component`.

    `function` takes `(problem, state, active_sets, component, indices, team)`. `phase` holds the
    identifier by which workers select `function`, and its partition. A `BY_FACTOR` phase must
    return values whose sum is exact. `team` is a `ThreadTeam`, or None for the caller alone.
    """
    phase_id, partition = phase
    first_sum = second_sum = 0.0
    if team is None:
        subproblems = problem.subproblems
        offsets = subproblems.variables if partition == BY_VARIABLE else subproblems.factors
        bits = 0 if partition == BY_FACTOR else _count_chunk_bits(state.progress[component].size)
        start = offsets[component]
        for chunk in range(1 << bits):
            stop = _get_chunk_start(offsets[component], offsets[component + 1], chunk + 1, bits)
            indices = cast_unsigned(start), cast_unsigned(stop)
            sums = function(problem, state, active_sets, component, indices, team)
            first_sum, second_sum, start = first_sum + sums[0], second_sum + sums[1], stop
    else:
        serial = (team.control[_TICKET] >> _PHASE_BITS) + 1
        ticket = serial << _PHASE_BITS | phase_id
        fetch_max(team.control, _TICKET, ticket)
        process_chunks(function, partition, problem, state, active_sets, team, 0, ticket)
        if _wait_until_reached(team, _COMPLETED, serial * len(team.claims)) < 0:
            raise RuntimeError("a worker thread of AD³ failed")
        for chunk in range(len(team.claims)):
            first_sum += team.sums[chunk, 0]
            second_sum += team.sums[chunk, 1]
    return first_sum, second_sum


@jit_inline
def process_chunks(
    function: Any,
    partition: int,
    problem: IndexedProblem,
    state: AdmmState,
    active_sets: Any,
    team: ThreadTeam,
    rank: int,
    ticket: int,
) -> None:
    """Process the chunks of thread `rank`, then steal from the end of the other threads' ranges.

    A phase ends only when all its chunks are claimed, so an outdated `ticket` claims nothing.
    """
    chunk_count, completed_count = len(team.claims), 0
    first, last = chunk_count * rank // team.size, chunk_count * (rank + 1) // team.size
    for attempt in range(first, first + chunk_count):
        i = attempt if attempt < last else (first + last - 1 - attempt) & (chunk_count - 1)
        if load_acquire(team.claims, i) < ticket and fetch_max(team.claims, i, ticket) < ticket:
            chunk, starts = team.order[partition, i], team.starts[partition]
            indices = cast_unsigned(starts[chunk]), cast_unsigned(starts[chunk + 1])
            sums = function(problem, state, active_sets, team.component, indices, team)
            team.sums[chunk, 0], team.sums[chunk, 1] = sums
            completed_count += 1
    if completed_count:
        fetch_add(team.control, _COMPLETED, completed_count)


@jit_inline
def wait_for_phase(team: ThreadTeam, previous_ticket: int) -> tuple[int, int]:
    """Return the next ticket and its phase identifier. The ticket is -1 once `team` is closed."""
    ticket = _wait_until_reached(team, _TICKET, previous_ticket + 1)
    return ticket, ticket & ((1 << _PHASE_BITS) - 1)


@jit_inline
def _wait_until_reached(team: ThreadTeam, index: int, minimum: int) -> int:
    """Return `team.control[index]` once it is at least `minimum`, or -1 if the team is closed."""
    poll_count = 0
    while not load_acquire(team.control, _CLOSED):
        value = load_acquire(team.control, index)
        if value >= minimum:
            return value
        poll_count += 1
        if poll_count > _SPIN_COUNT:
            wait_microseconds(_SLEEP_MICROSECONDS)
    return -1


@jit_inline
def set_flags(flags: Array, index: int, mask: Any, team: Any) -> None:
    """`flags[index] |= mask`, for an element that several chunks of a phase may update."""
    if team is None:
        flags[index] |= mask
    elif mask & ~load_acquire(flags, index):
        fetch_or(flags, index, mask)
