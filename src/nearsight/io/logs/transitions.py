"""Logs whose rows have their next states: a transition a row, or a count of each."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import two_readings
from nearsight.core.log import Log
from nearsight.core.notes import note
from nearsight.io.logs.columns import LogColumns
from nearsight.io.logs.periods import time_order
from nearsight.io.logs.rows import (
    Censoring,
    Settings,
    balancing_endings,
    every_row,
    known_states,
    missing,
    read_endings,
    row_states,
)
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import plain_name
from nearsight.io.tables.numbers import any_number
from nearsight.io.tables.unused import ask_about, ask_about_endings
from nearsight.logs.episodes import (
    rows_of,
    same_states,
    with_rewards_moved_up,
)
from nearsight.models.distinct_rows import first_rows

# Each counted transition becomes a row.
MAX_COUNTED = 10_000_000
_SAMPLE_ROWS = 100_000
_FEWEST_RESETS = 3


class CountsError(InputError):
    """The counts cannot be turned into rows, though they would make a model."""


def read_transitions(cells: Cells, roles: LogColumns, settings: Settings) -> Log:
    header = cells.table.header
    terminated, truncated = read_endings(cells, roles)
    known = known_states(cells, roles)
    unseen = missing(cells, roles.states.after, are_numbers=roles.are_vectors)
    lost = known & unseen & ~terminated
    codes = cells.episodes() if roles.episode else None
    order, periods = (
        (slice(None), None) if codes is None else _episode_order(cells, codes, roles.time)
    )
    if lost.any() and not terminated.any():
        terminated = _unflagged_endings(cells, roles, lost & ~truncated, order, settings.early_exit)
        lost &= ~terminated
    elif settings.early_exit:
        note(f"{header.source} has next states, so early_exit is not used")
    kept = known & ~lost
    if not kept.any():
        cells.check(lost, roles.states.after[0], "must be filled in, unless the episode ended")
    rewards = cells.numbers(roles.reward, needed=kept)
    read = row_states(cells, roles, known, kept & ~terminated)
    log = every_row(cells, roles, read, acting=kept, rewards=rewards, terminated=terminated)
    if roles.tally is not None:
        rows = _counted_rows(cells, roles.tally)
        return rows_of(log, rows if kept.all() else rows[kept[rows]])
    _ask_about_unused_columns(cells, roles, log, codes)

    stops = (terminated | truncated)[order]
    borders = stops[:-1] | (False if codes is None else np.diff(codes[order]) != 0)
    episodes = np.cumsum(np.r_[False, borders], dtype=np.int32)
    ordered = replace(
        rows_of(log, order),
        episodes=episodes if codes is not None or stops.any() else None,
        periods=periods,
    )
    _note_disorder(ordered, header.source, numbered=codes is not None)
    kept = kept[order]
    if lost.any():
        note(f"{lost.sum():,} rows of {header.source} have no next state, and are left out")
        ends, ages = (
            kept & ordered.terminated,
            np.arange(len(log)) - np.searchsorted(episodes, episodes),
        )
        marks = Censoring(ends, kept & ~ends, lost[order], ages == ages.max())
        kept &= ~balancing_endings(cells, roles, log, order, marks)
    after_stop = np.r_[False, stops[:-1]]
    if settings.reset_rows == "drop":
        kept &= ~after_stop
    elif not settings.reset_rows and after_stop.any() and not ordered.rewards[after_stop].any():
        reached = row_states(cells, roles, known, known & ~unseen)[1]
        if _are_resets(ordered, [side[order] for side in reached], after_stop):
            note(
                f"the {after_stop.sum():,} rows after endings only record a reset, "
                "and are left out; if they are steps, give --reset-rows keep "
                "(reset_rows= in Python)"
            )
            kept &= ~after_stop
    log = ordered if kept.all() else rows_of(ordered, kept)
    if settings.reward_row == "arrival" and log.terminated.any():
        raise InputError(
            f"reward_row is arrival, but no row of {header.source} follows an ending to hold its "
            "reward; move each reward to the row of the action that earned it"
        )
    return with_rewards_moved_up(log) if settings.reward_row == "arrival" else log


def _unflagged_endings(
    cells: Cells, roles: LogColumns, lost: Bools, order: Ints | slice, early_exit: str | None
) -> Bools:
    """Mark the rows whose missing next state is an ending, in a log that flags none."""
    # A state that is missing in the following row too was only not recorded.
    unrecorded = missing(cells, roles.states.before, are_numbers=roles.are_vectors)
    lost[order] &= ~np.append(unrecorded[order][1:], False)
    if lost.any() and early_exit is None:
        raise two_readings(
            f"{cells.place(lost.argmax(), roles.states.after[0])} has no next state, like "
            f"{lost.sum():,} rows in all. What came after them",
            "the episode ended: give --early-exit terminated",
            "the record only stops: give --early-exit truncated (early_exit= in Python)",
        )
    return lost & (early_exit == "terminated")


def _are_resets(log: Log, sides: list[Any], suspects: Bools) -> bool:
    """Tell whether the unpaid rows after endings lead from the last state to a new start.

    Gymnasium's vector environments record such rows. Others put the new start in the ending's own
    row, so that the next row is a real step. The log's first state shows which side is a start.
    """
    rows, (origins, destinations) = np.flatnonzero(suspects), sides
    follow = same_states(origins[rows], destinations[rows - 1])
    if len(rows) < _FEWEST_RESETS or not follow.all() or log.terminated[rows].any():
        return False
    before, after = (same_states(side[rows], origins[0]).sum() for side in sides)
    if before or after >= _FEWEST_RESETS:
        return bool(after > 2 * before)
    if log.states is None:
        far, near = (np.abs(side[rows] - origins[0]).mean() for side in sides)
        if 2 * near < far:
            return True
    return bool(log.rewards[0] and np.mean(log.rewards[~suspects] == 0) < 0.1)


def _ask_about_unused_columns(
    cells: Cells, roles: LogColumns, log: Log, codes: Ints | None
) -> None:
    if not cells.table.header.besides(cells.used):
        return
    if roles.terminated is None and roles.continues is None:
        onward = same_states(log.destinations[:-1], log.origins[1:])
        breaks = ~onward if codes is None else np.diff(codes) != 0
        leads_on = np.ones(len(log), bool)
        if log.states is not None:
            leads_on = (first_rows(log.origins, len(log.states)) < len(log))[log.destinations]
        ask_about_endings(cells, leads_on, np.append(breaks, True))
    if codes is None and log.states is not None:
        _ask_about_counts(cells, log)


def _ask_about_counts(cells: Cells, log: Log) -> None:
    """Stop at unused counts or weights in a table that lists each transition once."""
    table = cells.table
    rows = slice(len(table.sample))
    moves = pl.DataFrame([log.origins[rows], log.choices[rows], log.destinations[rows]])
    is_tally = moves.n_unique() == len(moves) > moves[:, :2].n_unique()
    if not is_tally:
        return
    is_path = (log.destinations[rows][:-1] == log.origins[rows][1:]).mean() > 0.8

    def evidence(column: int) -> str | None:
        text = pl.lit(table.sample[:, column])
        # In a table of decimal commas, 1.950 is a whole number.
        reading = cells.notation.parse(text) if cells.notation else any_number(text)
        numbers = pl.select(reading).to_series().to_numpy()
        is_weight = plain_name(table.header.names[column]) in ("n", "size", "weight", "weights")
        are_counts = (numbers % 1 == 0).all() and (numbers > 1).any() and not is_path
        is_clock = column in table.header.candidates("time") or _counts_rows(numbers)
        fits = (numbers >= 0).all() and (are_counts or is_weight) and not is_clock
        return "could weigh transitions that never repeat" if fits else None

    ask_about(table, cells.used, "count", evidence)


def _counts_rows(numbers: Floats) -> bool:
    return bool(np.isin(np.diff(numbers), (0, 1)).all() and numbers[0] <= 1)


def _counted_rows(cells: Cells, column: int) -> Ints:
    """Repeat each row as often as it was seen, in a fixed shuffle that keeps folds alike."""
    counts, header = cells.numbers(column), cells.table.header
    cells.check(counts < 0, column, "is a count, so it cannot be negative")
    name = f"column {header.names[column]!r} of {header.source}"
    advice = "to take them as exact probabilities, give --kind model (in Python, use read_model)"
    if (fractions := counts % 1 != 0).any():
        raise CountsError(f"{cells.place(fractions.argmax(), column)} is no whole count; {advice}")
    if counts.sum() > MAX_COUNTED:
        raise CountsError(f"{name} sums to over {MAX_COUNTED:,}, the limit for a log; {advice}")
    if not counts.any():
        raise InputError(f"{name} is 0 in every row")
    note(f"{name} says how often each row was seen: {counts.sum():,.0f} transitions in all")
    rows = np.repeat(np.arange(len(counts), dtype=np.int32), counts.astype(np.int64))
    return np.random.default_rng(0).permutation(rows)


def _episode_order(cells: Cells, codes: Ints, time: list[int]) -> tuple[Ints | slice, Ints | None]:
    """Return the order that makes each episode's rows adjacent, and their periods if known."""
    count = int(codes.max()) + 1
    if not time and np.count_nonzero(np.diff(codes)) < count:
        return slice(None), None
    met = np.argsort(np.argsort(first_rows(codes, count))).astype(np.int32)[codes]
    if time:
        try:
            return time_order(cells, met, time)
        except InputError as error:
            if cells.table.header.is_named("time"):
                raise
            note(f"the rows are taken in order, and not by their times, since {error}")
    return np.argsort(met, kind="stable"), None


def _note_disorder(log: Log, source: str, *, numbered: bool) -> None:
    """Point out episodes that are not in the order of time, whose first rows are no starts."""
    if log.episodes is None:
        return
    rows = np.flatnonzero(np.diff(log.episodes[:_SAMPLE_ROWS]) == 0)
    onward = np.count_nonzero(same_states(log.destinations[rows], log.origins[rows + 1]))
    backward = np.count_nonzero(same_states(log.origins[rows], log.destinations[rows + 1]))
    # States that seldom change make reversed rows follow on as well, so compare both ways.
    if backward > onward and backward > 0.9 * len(rows):
        cause = f"the episodes of {source} seem to run from newest to oldest"
    elif numbered and onward < len(rows) / 2:
        cause = f"most rows of {source} do not start where the episode's previous row ended"
    else:
        return
    note(f"{cause}; sort them by time, since scores start from each episode's first row")
