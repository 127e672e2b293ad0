"""The compiled backups. Those that take `begin` and `end` cover that range of states only.

Small models never import this module, which spares them Numba's start-up.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from nearsight.core.aliases import Floats, Ints
from nearsight.jit import kernel_cache
from nearsight.jit.kernel_cache import LEAN, multiply_add, prefetch
from nearsight.jit.lowering import INLINED

# Numba freezes these into its cache, so they are not imported. A test keeps them in step.
NO_ACTION = -1
EPSILON, TIE = 2.0**-52, 2.0**-51
# Scattered rows, and probabilities in order, are fetched this many before they are needed.
_AHEAD, _STREAMED = 16, np.uint64(128)
# Adding a plain 1 to an unsigned index would make it signed.
_ONE, _TWO, _FOUR = np.array([1, 2, 4], np.uint64)

kernel = kernel_cache.kernel(**LEAN, fastmath={"contract"})
inlined = njit(**LEAN, **INLINED, fastmath={"contract"})
# The compiler must not fuse or reorder these operations.
strict = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)


class SparseRows(NamedTuple):
    """Sparse rows and their rewards. Unsigned indices spare Numba a test for negative ones."""

    starts: Ints
    stops: Ints
    successors: Ints
    probabilities: Floats
    rewards: Floats


class RowCeilings(NamedTuple):
    """No row is worth more than its ceiling plus `drift`, or than its reward plus `future`.

    `rivals` is scratch space of shape (n_rows, 2).
    """

    ceilings: Floats
    drift: float
    future: float
    rivals: Ints


@inlined
def _prefetch_row(table: SparseRows, row: int) -> None:
    start, last = table.starts[row], table.stops[row] - 1
    prefetch(table.successors, start)
    prefetch(table.successors, last)
    prefetch(table.probabilities, start)
    prefetch(table.probabilities, (start + last) // 2)
    prefetch(table.probabilities, last)


@inlined
def _two_terms(table: SparseRows, entry: np.uint64, values: Floats) -> float:
    first = table.probabilities[entry] * values[table.successors[entry]]
    return first + table.probabilities[entry + _ONE] * values[table.successors[entry + _ONE]]


@inlined
def _row_value(table: SparseRows, row: int, values: Floats, discount: float) -> float:
    """Back up a row. Terms are summed in fours, so that few additions wait for one another."""
    entry, stop = np.uint64(table.starts[np.uint64(row)]), np.uint64(table.stops[np.uint64(row)])
    total = 0.0
    while entry + _FOUR <= stop:
        prefetch(table.probabilities, entry + _STREAMED)
        total += _two_terms(table, entry, values) + _two_terms(table, entry + _TWO, values)
        entry += _FOUR
    if entry + _TWO <= stop:
        total += _two_terms(table, entry, values)
        entry += _TWO
    if entry < stop:
        total += table.probabilities[entry] * values[table.successors[entry]]
    return table.rewards[np.uint64(row)] + discount * total


@kernel
def back_up(
    begin: int,
    end: int,
    table: SparseRows,
    first_row: Ints,
    discount: float,
    values: Floats,
    backed_up: Floats,
    rows: Ints,
) -> None:
    """Write each state's best backup, and the first row that ties with it."""
    for state in range(np.uint64(begin), np.uint64(end)):
        first, last = first_row[state], first_row[state + _ONE]
        best, chosen = 0.0, NO_ACTION
        if first < last:
            best, chosen = _row_value(table, first, values, discount), first
        for row in range(first + 1, last):
            value = _row_value(table, row, values, discount)
            # Kept apart and free of branches, since which row wins is hard to predict.
            chosen = row if value - TIE * abs(value) > best else chosen
            best = value if value - TIE * abs(value) > best else best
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


@inlined
def _list_rivals(
    begin: int,
    end: int,
    rewards: Floats,
    first_row: Ints,
    best: Floats,
    rows: Ints,
    caps: RowCeilings,
) -> int:
    """List the (state, row) pairs that might beat `best`, and return where the list stops."""
    stop = first_row[begin]
    for state in range(begin, end):
        holder, bar = rows[state], best[state] - caps.drift
        if holder != NO_ACTION:
            caps.ceilings[holder] = -np.inf
            for row in range(np.uint64(first_row[state]), np.uint64(first_row[state + 1])):
                # Written either way, since which rows are rivals is hard to predict.
                caps.rivals[np.uint64(stop), 0], caps.rivals[np.uint64(stop), 1] = state, row
                stop += min(caps.ceilings[row], rewards[row] + (caps.future - caps.drift)) >= bar
            caps.ceilings[holder] = bar
    return stop


@kernel
def challenge(
    begin: int,
    end: int,
    table: SparseRows,
    first_row: Ints,
    discount: float,
    values: Floats,
    best: Floats,
    rows: Ints,
    caps: RowCeilings,
) -> int:
    """Do as `back_up`, given the backups of the current `rows`, skipping rows that cannot win.

    Returns the number of rows that were read.
    """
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
    return stop - first_row[begin]


@kernel
def adopt_rows(
    begin: int, end: int, table: SparseRows, rows: Ints, held: Ints, chain: SparseRows, copy: bool
) -> int:
    """Make `chain` hold `rows`, as a copy in each state's own slot or by pointing into `table`.

    Returns the number of states that switched.
    """
    switches = 0
    for state in range(begin, end):
        row, later = rows[state], min(state + _AHEAD, end - 1)
        if rows[later] != held[later]:
            _prefetch_row(table, rows[later])
        if row == held[state]:
            continue
        switches += 1
        held[state], chain.rewards[state] = row, table.rewards[row]
        if copy:
            slot = np.uint64(chain.starts[state])
            for entry in range(table.starts[row], table.stops[row]):
                chain.successors[slot] = table.successors[entry]
                chain.probabilities[slot] = table.probabilities[entry]
                slot += _ONE
            chain.stops[state] = slot
        else:
            chain.starts[state], chain.stops[state] = table.starts[row], table.stops[row]
    return switches


@kernel
def follow(
    begin: int, end: int, chain: SparseRows, discount: float, values: Floats, backed_up: Floats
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
    table: SparseRows, first_row: Ints, discount: float, values: Floats, backwards: bool
) -> tuple[float, float]:
    """Back up each state from the newest values. Return the largest and the total change."""
    largest, total = 0.0, 0.0
    for step in range(len(values)):
        state = np.uint64(len(values) - 1 - step if backwards else step)
        first, last = first_row[state], first_row[state + _ONE]
        best = -np.inf if first < last else 0.0
        for row in range(first, last):
            best = max(best, _row_value(table, row, values, discount))
        change = abs(best - values[state])
        largest, total, values[state] = max(largest, change), total + change, best
    return largest, total


@strict
def _two_sum(left: float, right: float) -> tuple[float, float]:
    """Return a sum and exactly what rounding took from it (Knuth)."""
    total = left + right
    part = total - left
    return total, (left - (total - part)) + (right - part)


@strict
def _add_product(
    total: float, lost: float, factor: float, high: float, low: float
) -> tuple[float, float]:
    """Add ``factor * (high + low)`` to ``total + lost``."""
    product = factor * high
    total, error = _two_sum(total, product)
    return total, lost + (error + multiply_add(factor, high, -product) + factor * low)


@kernel_cache.kernel(**LEAN)
def advantages(
    table: SparseRows,
    owners: Ints,
    endings: Floats,
    values: Floats,
    discount: float,
    found: Floats,
    errors: Floats,
) -> None:
    """Write each row's advantage, summed with its rounding errors, and a limit on what is left."""
    exiting, exiting_low = _two_sum(1.0, -discount)
    for row in range(np.uint64(len(owners))):
        own, reward = values[owners[row]], table.rewards[row]
        change, lost = _add_product(0.0, 0.0, -endings[row], own, 0.0)
        size = abs(reward) + abs(exiting * own) + abs(change)
        for entry in range(table.starts[row], table.stops[row]):
            step, step_low = _two_sum(values[table.successors[entry]], -own)
            change, lost = _add_product(change, lost, table.probabilities[entry], step, step_low)
            size += table.probabilities[entry] * abs(step)
        total, lost = _add_product(reward, 0.0, discount, change, lost)
        total, lost = _add_product(total, lost, -own, exiting, exiting_low)
        found[row] = total + lost
        terms = table.stops[row] - table.starts[row] + 4.0
        errors[row] = EPSILON * abs(found[row]) + (2 * terms * EPSILON) ** 2 * size
