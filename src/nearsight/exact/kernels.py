"""The compiled loops. Those that take `begin` and `end` cover that range of states only.

Small models never import this module, which spares them Numba's start-up.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.exact.prefetch import prefetch

# Numba freezes these into its cache, so they are not imported. A test keeps them in step.
NO_ACTION = -1
TIE = 2.0**-51
# Scattered rows are requested from memory this many rows before they are needed.
_AHEAD = 8

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})


class Rows(NamedTuple):
    """Sparse rows and their rewards. Unsigned indices spare Numba a test for negative ones."""

    starts: Ints
    stops: Ints
    successors: Ints
    chances: Floats
    rewards: Floats


class Caps(NamedTuple):
    """No row is worth more than its ceiling plus `drift`, or than its reward plus `future`.

    `rivals` is scratch space of shape (n_rows, 2).
    """

    ceilings: Floats
    drift: float
    future: float
    rivals: Ints


@njit(inline="always")
def _prefetch_row(table: Rows, row: int) -> None:
    start, last = table.starts[row], table.stops[row] - 1
    prefetch(table.successors, start)
    prefetch(table.successors, last)
    prefetch(table.chances, start)
    prefetch(table.chances, (start + last) // 2)
    prefetch(table.chances, last)


@njit(inline="always")
def _row_value(table: Rows, row: int, values: Floats, discount: float) -> float:
    at = np.uint64(row)
    expected = 0.0
    for entry in range(table.starts[at], table.stops[at]):
        expected += table.chances[entry] * values[table.successors[entry]]
    return table.rewards[at] + discount * expected


@kernel
def back_up(
    begin: int,
    end: int,
    table: Rows,
    first_row: Ints,
    discount: float,
    values: Floats,
    backed_up: Floats,
    rows: Ints,
) -> None:
    """Write each state's best backup, and the first row that ties with it."""
    for state in range(begin, end):
        best, chosen = 0.0, NO_ACTION
        for row in range(first_row[state], first_row[state + 1]):
            value = _row_value(table, row, values, discount)
            if chosen == NO_ACTION or value - best > TIE * abs(value):
                best, chosen = value, row
        backed_up[state], rows[state] = best, chosen


@kernel
def richest_rows(
    begin: int, end: int, rewards: Floats, first_row: Ints, best: Floats, rows: Ints
) -> None:
    """Do as `back_up` for values that are all 0, without reading a transition."""
    for state in range(begin, end):
        first, last = np.uint64(first_row[state]), np.uint64(first_row[state + 1])
        most, chosen = -np.inf if first < last else 0.0, NO_ACTION
        for row in range(first, last):
            most = max(most, rewards[row])
        # Two plain passes compile without the branches that one pass would mispredict.
        for row in range(first_row[state + 1] - 1, first_row[state] - 1, -1):
            chosen = row if rewards[np.uint64(row)] >= most - TIE * abs(most) else chosen
        best[state], rows[state] = most, chosen


@njit(inline="always")
def _list_rivals(
    begin: int, end: int, rewards: Floats, first_row: Ints, best: Floats, rows: Ints, caps: Caps
) -> int:
    """List the (state, row) pairs that might beat `best`, and return where the list stops."""
    stop = first_row[begin]
    for state in range(begin, end):
        holder, bar = rows[state], best[state] - caps.drift
        if holder != NO_ACTION:
            caps.ceilings[holder] = -np.inf
            for row in range(np.uint64(first_row[state]), np.uint64(first_row[state + 1])):
                if min(caps.ceilings[row], rewards[row] + (caps.future - caps.drift)) >= bar:
                    caps.rivals[stop, 0], caps.rivals[stop, 1] = state, row
                    stop += 1
            caps.ceilings[holder] = bar
    return stop


@kernel
def challenge(
    begin: int,
    end: int,
    table: Rows,
    first_row: Ints,
    discount: float,
    values: Floats,
    best: Floats,
    rows: Ints,
    caps: Caps,
) -> None:
    """Do as `back_up`, given the backups of the current `rows`, skipping rows that cannot win."""
    stop = _list_rivals(begin, end, table.rewards, first_row, best, rows, caps)
    for place in range(first_row[begin], stop):
        later = caps.rivals[min(place + 2 * _AHEAD, stop - 1), 1]
        prefetch(table.starts, later)
        prefetch(table.rewards, later)
        prefetch(caps.ceilings, later)
        _prefetch_row(table, caps.rivals[min(place + _AHEAD, stop - 1), 1])
        state, row = caps.rivals[place, 0], caps.rivals[place, 1]
        value = _row_value(table, row, values, discount)
        caps.ceilings[row] = value - caps.drift
        lead, tie = value - best[state], TIE * abs(value)
        if lead > tie or (lead >= -tie and row < rows[state]):
            best[state], rows[state] = value, row


@kernel
def adopt_rows(
    begin: int, end: int, table: Rows, rows: Ints, held: Ints, chain: Rows, copy: bool
) -> None:
    """Make `chain` hold `rows`, as a copy in each state's own slot or by pointing into `table`."""
    for state in range(begin, end):
        row, later = rows[state], min(state + _AHEAD, end - 1)
        if rows[later] != held[later]:
            _prefetch_row(table, rows[later])
        if row == held[state]:
            continue
        held[state], chain.rewards[state] = row, table.rewards[row]
        if copy:
            slot = np.uint64(chain.starts[state])
            for entry in range(table.starts[row], table.stops[row]):
                chain.successors[slot] = table.successors[entry]
                chain.chances[slot] = table.chances[entry]
                slot += np.uint64(1)
            chain.stops[state] = slot
        else:
            chain.starts[state], chain.stops[state] = table.starts[row], table.stops[row]


@kernel
def follow(
    begin: int, end: int, chain: Rows, discount: float, values: Floats, backed_up: Floats
) -> tuple[float, float]:
    """Back up a chain, which has one row a state. Return the least and the greatest change."""
    least, greatest = np.inf, -np.inf
    for state in range(np.uint64(begin), np.uint64(end)):
        backed_up[state] = _row_value(chain, state, values, discount)
        change = backed_up[state] - values[state]
        least, greatest = min(least, change), max(greatest, change)
    return least, greatest


@kernel
def sweep_in_place(
    table: Rows, first_row: Ints, discount: float, values: Floats, backwards: bool
) -> float:
    """Back up each state from the newest values. Return the size of the largest change."""
    largest = 0.0
    for step in range(len(values)):
        state = np.uint64(len(values) - 1 - step if backwards else step)
        first, last = first_row[state], first_row[state + np.uint64(1)]
        best = -np.inf if first < last else 0.0
        for row in range(first, last):
            best = max(best, _row_value(table, row, values, discount))
        largest = max(largest, abs(best - values[state]))
        values[state] = best
    return largest


@kernel
def bandwidth(first_entry: Ints, successors: Ints, limit: int) -> tuple[int, int]:
    """Return how far down and up the order one step can go, giving up once past `limit`."""
    down, up = 0, 0
    for state in range(len(first_entry) - 1):
        for entry in range(first_entry[state], first_entry[state + 1]):
            jump: Any = np.int64(successors[entry]) - state
            down, up = max(down, -jump), max(up, jump)
        if down + up > limit:
            break
    return down, up


@kernel
def eliminate(chain: Rows, discount: float, band: Floats, down: int, leaks: Floats) -> None:
    """Solve a banded chain, turning `chain.rewards` into values. `band` starts as zeros.

    ``band[s, down + j]`` is the weight of the step from s to s + j. As in the method of
    Grassmann, Taksar and Heyman, a pivot is the sum of all ways out of a state, never one minus
    the chance of staying, so no digits cancel however long the horizon.
    """
    n_states, up, values = len(leaks), band.shape[1] - down - 1, chain.rewards
    for state in range(n_states):
        for entry in range(chain.starts[state], chain.stops[state]):
            band[state, down + chain.successors[entry] - state] += discount * chain.chances[entry]
    for state in range(n_states):
        reach = min(up, n_states - 1 - state)
        pivot = leaks[state]
        for jump in range(1, reach + 1):
            pivot += band[state, np.uint64(down + jump)]
        band[state, down] = 1.0 / pivot
        for gap in range(1, min(down, n_states - 1 - state) + 1):
            share = band[state + gap, down - gap] * band[state, down]
            if share != 0.0:
                leaks[state + gap] += share * leaks[state]
                values[state + gap] += share * values[state]
                for column in range(down + 1, down + reach + 1):
                    onward = band[state, np.uint64(column)]
                    band[state + gap, np.uint64(column - gap)] += share * onward
    for state in range(n_states - 1, -1, -1):
        total = values[state]
        for jump in range(1, min(up, n_states - 1 - state) + 1):
            total += band[state, np.uint64(down + jump)] * values[np.uint64(state + jump)]
        values[state] = total * band[state, down]


@kernel
def drop_dead_ends(
    first_entry: Ints, rows_into: Ints, row_states: Ints, kept: Bools, counts: Ints, queue: Ints
) -> None:
    """Drop every kept row that can lead to a state with none left, until there is no such row.

    `counts` holds the kept rows of each state, and `queue` has room for every state.
    """
    waiting = 0
    for state in range(len(counts)):
        if counts[state] == 0:
            queue[waiting] = state
            waiting += 1
    while waiting:
        waiting -= 1
        state = queue[waiting]
        for entry in range(first_entry[state], first_entry[state + 1]):
            row = rows_into[entry]
            if kept[row]:
                kept[row] = False
                counts[row_states[row]] -= 1
                if counts[row_states[row]] == 0:
                    queue[waiting] = row_states[row]
                    waiting += 1
