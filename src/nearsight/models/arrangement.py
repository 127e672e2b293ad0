"""From blocks in the order of the search to rows in the order of their labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.models.assembly import StateActionRows
from nearsight.models.blocks import Block

# Sums this close to 1 are left as they are.
_ROUNDING = 1e-14
_WORTH_A_KERNEL = 5_000_000


def ranks(order: Ints) -> Ints:
    """Invert a permutation."""
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order))
    return inverse


def arranged(
    blocks: list[Block],
    states: tuple[Labels, Ints],
    actions: tuple[Labels, Ints],
    *,
    rates: bool,
) -> StateActionRows:
    """Join the blocks, emptying the list, and rescale probabilities to sum to 1.

    `states` and `actions` hold the labels in their final order, and the rank of each number.
    """
    (state_labels, state_ranks), (action_labels, action_ranks) = states, actions
    row_counts = np.zeros(len(state_labels), np.int64)
    for block in blocks:
        row_counts[state_ranks[block.states]] = np.diff(block.first_row)
    first_row, n_rows = np.cumsum(row_counts) - row_counts, int(row_counts.sum())
    n_entries = sum(len(block.weights) for block in blocks)
    index_type = np.int32 if n_entries + n_rows < 2**31 else np.int64
    indptr, row_actions = np.zeros(n_rows + 1, index_type), np.empty(n_rows, np.int32)
    rewards, endings = np.empty(n_rows), np.empty(n_rows)
    placed: list[tuple[Any, ...]] = []
    while blocks:
        block = blocks.pop()
        ranked = action_ranks[block.actions]
        rows = _destinations(block, first_row[state_ranks[block.states]], ranked)
        scales = np.where(rates | (np.abs(block.totals - 1) <= _ROUNDING), 1.0, block.totals)
        row_actions[rows], indptr[1:][rows] = ranked, np.diff(block.first_entry)
        rewards[rows], endings[rows] = block.rewards / scales, block.endings / scales
        placed.append((rows, block.first_entry, block.next_states, block.weights, scales))
    np.cumsum(indptr, out=indptr)
    indices, data = np.empty(n_entries, index_type), np.empty(n_entries)
    move: Any = _compiled_mover() if n_entries > _WORTH_A_KERNEL else _move_entries
    while placed:
        rows, *entries = placed.pop()
        move(indptr[rows], *entries, state_ranks, indices, data)
    return StateActionRows(
        states=state_labels,
        actions=action_labels,
        row_states=np.repeat(np.arange(len(state_labels), dtype=np.int32), row_counts),
        row_actions=row_actions,
        transitions=csr_array((data, indices, indptr), shape=(n_rows, len(state_labels))),
        rewards=rewards,
        endings=endings,
    )


def spread(starts: Ints, borders: Ints) -> Ints:
    """Return where the items go if run i, ``borders[i]:borders[i + 1]``, moves to ``starts[i]``."""
    return np.repeat(starts - borders[:-1], np.diff(borders)) + np.arange(borders[-1])


def _destinations(block: Block, first_rows: Ints, actions: Ints) -> Ints:
    """Return the model's row for each of a block's, so that actions rise within a state."""
    rows = spread(first_rows, block.first_row)
    falls = np.flatnonzero(np.diff(actions) < 0) + 1
    if np.isin(falls, block.first_row, kind="table").all():
        return rows
    owners = np.repeat(np.arange(len(block.states)), np.diff(block.first_row))
    return rows[ranks(np.lexsort((actions, owners)))]


def _move_entries(
    starts: Ints,
    borders: Ints,
    next_states: Ints,
    weights: Floats,
    scales: Floats,
    state_ranks: Ints,
    indices: Ints,
    data: Floats,
) -> None:
    places = spread(starts, borders)
    indices[places] = state_ranks[next_states]
    data[places] = weights / np.repeat(scales, np.diff(borders))


def _move_entries_by_loop(
    starts: Ints,
    borders: Ints,
    next_states: Ints,
    weights: Floats,
    scales: Floats,
    state_ranks: Ints,
    indices: Ints,
    data: Floats,
) -> None:
    for row in range(len(starts)):
        for entry in range(borders[row], borders[row + 1]):
            place = np.uintp(starts[row] + entry - borders[row])
            indices[place] = state_ranks[np.uintp(next_states[entry])]
            data[place] = weights[entry] / scales[row]


def _compiled_mover() -> Callable[..., Any]:
    from nearsight.jit.kernel_cache import kernel

    return kernel(error_model="numpy", _nrt=False, no_cfunc_wrapper=True)(_move_entries_by_loop)
