"""What a search for states hands over, a block at a time, and how blocks become a model's rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Floats, Ints, Label, Labels, State
from nearsight.models.assembly import DOUBLE_ROUNDING, StateActionRows


class Block(NamedTuple):
    """The rows of some states. States and actions are numbered in the order they were found.

    Attributes
    ----------
    states, first_row
        State ``states[i]`` owns rows ``first_row[i]:first_row[i + 1]``.
    actions, totals, endings, rewards
        For each row: its action, the sum of its weights, the sum of those that end the episode,
        and the weighted sum of its rewards, with whatever accrues.
    first_entry
        Row j owns entries ``first_entry[j]:first_entry[j + 1]``.
    next_states, weights
        For each entry: a state, which occurs once in a row, and its probability or rate.
    """

    states: Ints
    first_row: Ints
    actions: Ints
    totals: Floats
    endings: Floats
    rewards: Floats
    first_entry: Ints
    next_states: Ints
    weights: Floats


class TooManyStatesError(Exception):
    """A search has found as many states as it may, and another."""


class Search(Protocol):
    """Visits every state that can be reached. The starting states have the first numbers."""

    @property
    def n_found(self) -> int: ...

    @property
    def n_visited(self) -> int: ...

    @property
    def n_outcomes(self) -> int:
        """How many outcomes the visits have listed."""

    def advance(self, *, newest_first: bool) -> Block:
        """Visit some of the waiting states, for a fraction of a second."""

    def state(self, number: int) -> State:
        """Return a state as the user's functions take it."""

    def labels(self, numbers: Ints) -> list[Label]: ...

    def action(self, number: int) -> Label: ...

    def components(self) -> tuple[str, ...] | None:
        """Name the parts of the states, if all are tuples of one length."""

    def columns(self) -> Sequence[Labels]:
        """Return the values of each component, or else the labels, in the order found."""

    def sorted_states(self) -> tuple[Labels, Ints]:
        """Return the labels in rising order, and their numbers."""

    def actions(self) -> list[Label]:
        """Return the labels in the order of their numbers."""


# From the order of the search to the order of the labels

# Moving entries by a compiled loop needs no arrays of places, but it has to load Numba.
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
        scales = np.where(rates | (np.abs(block.totals - 1) <= DOUBLE_ROUNDING), 1.0, block.totals)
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
    from nearsight.jit.kernel_cache import lean_kernel

    return lean_kernel(_move_entries_by_loop)
