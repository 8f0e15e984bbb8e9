"""A resumable dynamic program for the minimum knapsack problem, after Pisinger (1997).

It selects items of least total cost whose weights cover a demand. The core starts at the break
item of the greedy solution and expands in both directions. Only partial solutions that are neither
dominated nor bounded out are kept, so weights may be real and the demand may be large.
"""

from typing import Any, NamedTuple

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import cast_unsigned, jit_inline

_BLOCK_SIZE = 63  # decisions in a bit mask
_NO_BLOCK = -1

# `edge` identifies the item to the caller.
_ITEM = np.dtype(
    [("ratio", float), ("cost", float), ("weight", float), ("edge", np.int64)], align=True
)
# `decisions` has a bit for each step since the last full block, set if its item differs from the
# greedy solution. `block` is the row of `CoreSearch.blocks` with the decisions before those.
_STATE = np.dtype(
    [("demand", float), ("cost", float), ("decisions", np.int64), ("block", np.int64)], align=True
)
_PROGRESS = np.dtype(
    [
        ("item_count", np.int64),
        ("break_item", np.int64),
        ("low", np.int64),  # the core is `items[low:high]`
        ("high", np.int64),
        ("state_count", np.int64),
        ("block_count", np.int64),
        ("min_improvement", float),
        ("relaxed_cost", float),  # of the fractional optimum, which is a lower bound
        ("best_cost", float),
        ("best_decisions", np.int64),
        ("best_block", np.int64),
        ("best_step_count", np.int64),
    ]
)


class CoreSearch(NamedTuple):
    progress: Array  # one record
    items: Array  # in order of cost per weight up to index `high`; the rest are a heap
    core_items: Array  # for each step: the item that it added to the core
    states: Array  # [step parity, state], in order of remaining demand
    blocks: Array  # [block]: its decisions and the previous block

    def grow_storage(self) -> "CoreSearch":
        """Return a copy with capacity for at least one more step."""
        state_count, block_count = self.progress[["state_count", "block_count"]].item()
        states = np.empty((2, max(4 * state_count, self.states.shape[1])), _STATE)
        blocks = np.empty((max(2 * (block_count + state_count), len(self.blocks)), 2), np.int64)
        states[:, :state_count] = self.states[:, :state_count]
        blocks[:block_count] = self.blocks[:block_count]
        return self._replace(states=states, blocks=blocks)


def allocate_search(item_count: int, capacity: int) -> CoreSearch:
    """Allocate for up to `item_count` items, and initially for `capacity` states and blocks."""
    return CoreSearch(
        np.zeros(1, _PROGRESS),
        np.empty(item_count, _ITEM),
        np.empty(item_count, np.int64),
        np.empty((2, capacity), _STATE),
        np.empty((capacity, 2), np.int64),
    )


@jit_inline
def start_search(search: CoreSearch, count: int, demand: float, min_improvement: float) -> None:
    """Start on `search.items[:count]`. If they cannot cover `demand`, the result is all of them."""
    items, progress, state = search.items, search.progress[0], search.states[0, 0]
    for parent in range(count // 2 - 1, -1, -1):
        _sift_down(items, count - 1, parent, count)
    _sort_next_item(items, 0, count)
    index, cost = 0, 0.0
    while index < count and demand > items[index].weight:
        demand, cost, index = demand - items[index].weight, cost + items[index].cost, index + 1
        _sort_next_item(items, index, count)
    state.demand, state.cost, state.decisions, state.block = demand, cost, 0, _NO_BLOCK
    progress.item_count, progress.break_item = count, index
    progress.low, progress.high = index, index
    progress.state_count, progress.block_count = index < count, 0
    progress.min_improvement, progress.best_cost = min_improvement, np.inf
    progress.best_step_count = 0
    progress.relaxed_cost = cost + (demand * items[index].ratio if index < count else 0.0)


@jit_inline
def _sort_next_item(items: Array, index: int, count: int) -> None:
    """Pop the heap `items[index:count]` to `items[index]`. Most items are never needed in order."""
    if index < count:
        _swap_items(items[index], items[count - 1])
        _sift_down(items, count - 1, 0, count - 1 - index)


@jit_inline
def _sift_down(items: Array, root: int, parent: int, size: int) -> None:
    """Restore a min-heap by ratio, whose node `k` is `items[root - k]`."""
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        left, right = cast_unsigned(root - child), cast_unsigned(root - min(child + 1, size - 1))
        child += items[right].ratio < items[left].ratio
        upper, lower = items[cast_unsigned(root - parent)], items[cast_unsigned(root - child)]
        if upper.ratio <= lower.ratio:
            break
        _swap_items(upper, lower)
        parent = child


@jit_inline
def _swap_items(a: Any, b: Any) -> None:
    a.ratio, a.cost, b.ratio, b.cost = b.ratio, b.cost, a.ratio, a.cost
    a.weight, a.edge, b.weight, b.edge = b.weight, b.edge, a.weight, a.edge


@jit_inline
def has_capacity(search: CoreSearch) -> bool:
    """Whether the storage suffices for `expand_core`."""
    progress = search.progress[0]
    has_state_capacity = 2 * progress.state_count <= search.states.shape[1]
    return has_state_capacity and progress.block_count + progress.state_count <= len(search.blocks)


@jit_inline
def expand_core(search: CoreSearch) -> None:
    """Add one item to the core. The search has ended once `state_count` is 0."""
    progress = search.progress[0]
    step = progress.high - progress.low
    if step > 0 and step % _BLOCK_SIZE == 0:
        _store_decisions(search, search.states[step % 2])
    is_added = progress.high < progress.item_count and (step % 2 == 0 or progress.low == 0)
    search.core_items[step] = progress.high if is_added else progress.low - 1
    progress.low, progress.high = progress.low - (not is_added), progress.high + is_added
    if is_added:
        _sort_next_item(search.items, progress.high, progress.item_count)
    item, sign = search.items[search.core_items[step]], 1.0 if is_added else -1.0
    _merge_states(search, step, -sign * item.weight, sign * item.cost)


@jit_inline
def _store_decisions(search: CoreSearch, states: Array) -> None:
    progress = search.progress[0]
    for state in states[: progress.state_count]:
        block = progress.block_count
        search.blocks[block, 0], search.blocks[block, 1] = state.decisions, state.block
        state.decisions, state.block, progress.block_count = 0, block, block + 1


@jit_inline
def _merge_states(search: CoreSearch, step: int, demand_change: float, cost_change: float) -> None:
    """Merge the states with their changed copies, dropping those that cannot improve."""
    progress, old, new = search.progress[0], search.states[step % 2], search.states[1 - step % 2]
    has_next, has_previous = progress.high < progress.item_count, progress.low > 0
    add_ratio = search.items[progress.high].ratio if has_next else np.inf
    remove_ratio = search.items[progress.low - 1].ratio if has_previous else 0.0
    old_count, count, i, j, min_cost = progress.state_count, 0, 0, 0, np.inf
    while i < old_count or j < old_count:
        is_changed = i == old_count or (
            j < old_count and old[j].demand + demand_change < old[i].demand
        )
        state = old[j if is_changed else i]
        i, j = i + (not is_changed), j + is_changed
        demand = state.demand + (demand_change if is_changed else 0.0)
        cost = state.cost + (cost_change if is_changed else 0.0)
        if cost >= min_cost:
            continue
        min_cost, decisions = cost, state.decisions | (is_changed << step % _BLOCK_SIZE)
        if demand <= 0 and cost < progress.best_cost:
            progress.best_cost, progress.best_step_count = cost, step + 1
            progress.best_decisions, progress.best_block = decisions, state.block
        lower_bound = cost + demand * (add_ratio if demand > 0 else remove_ratio)
        if lower_bound < progress.best_cost - progress.min_improvement:
            count -= count > 0 and new[count - 1].demand == demand
            kept = new[count]
            kept.demand, kept.cost, kept.decisions, kept.block = (
                demand,
                cost,
                decisions,
                state.block,
            )
            count += 1
    progress.state_count = count if has_next or has_previous else 0


@jit_inline
def mark_selected_items(search: CoreSearch, is_selected: Array) -> None:
    """Write the best solution so far to `is_selected`, which has an entry for each item."""
    progress = search.progress[0]
    for index in range(progress.item_count):
        is_selected[index] = index < progress.break_item
    decisions, block = progress.best_decisions, progress.best_block
    for step in range(progress.best_step_count - 1, -1, -1):
        is_selected[search.core_items[step]] ^= (decisions >> step % _BLOCK_SIZE) & 1
        if step > 0 and step % _BLOCK_SIZE == 0:
            decisions, block = search.blocks[block, 0], search.blocks[block, 1]
