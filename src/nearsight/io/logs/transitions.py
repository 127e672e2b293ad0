"""Logs whose rows have their next states: a transition a row, or a count of each."""

import shlex
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import counted, two_readings
from nearsight.core.log import Log
from nearsight.core.notes import note
from nearsight.io.logs.columns import LogColumns
from nearsight.io.logs.periods import time_order
from nearsight.io.logs.rows import (
    Censoring,
    RowSettings,
    balancing_endings,
    every_row,
    known_states,
    missing_states,
    note_payoffs,
    read_endings,
    read_rewards,
    row_states,
)
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import plain_name
from nearsight.io.tables.numbers import any_number, numbers_in
from nearsight.io.tables.unused import PERIOD_NAMES, ask_about, ask_about_endings, question
from nearsight.logs.episodes import (
    ended_early,
    rows_of,
    same_states,
    with_rewards_moved_up,
)
from nearsight.logs.markov import ends_for_a_reason
from nearsight.models.distinct_rows import first_rows

# Each counted transition becomes a row.
MAX_COUNTED = 10_000_000
_SAMPLE_ROWS = 100_000
_FEWEST_RESETS = 3
_ENDED_OR_CUT = (
    "the episode ended: give --early-exit terminated",
    "the record only stops: give --early-exit truncated (early_exit= in Python)",
)


class CountsError(InputError):
    """The counts cannot be turned into rows, though they would make a model."""


def read_transitions(cells: Cells, roles: LogColumns, settings: RowSettings) -> Log:
    source = cells.table.header.source
    if settings.action_row:
        raise InputError(f"action_row is for panels, and {source} has next states; leave it out")
    codes = cells.episodes() if roles.episode else None
    order, periods = _episode_order(cells, codes, roles.time)
    rows = _TransitionRows(cells, roles, settings, order, codes)
    log = rows.every_row()
    if roles.tally is not None:
        _ask_about_periods(cells)
        repeated = _counted_rows(cells, roles.tally)
        return rows_of(log, repeated[rows.kept[repeated]])
    _ask_about_unused_columns(cells, roles, log, codes)
    log = rows.in_episodes(log, periods)
    _note_disorder(log, source, numbered=codes is not None)
    if not (rows.terminated.any() or rows.lost.any()):
        log = _with_unmarked_endings(log, cells, roles, settings.early_exit)
    if settings.reward_row != "arrival":
        return log
    if log.terminated.any():
        raise InputError(
            f"reward_row is arrival, but no row of {source} follows an ending to hold its "
            "reward; move each reward to the row of the action that earned it"
        )
    return with_rewards_moved_up(log)


class _TransitionRows:
    """A table's rows as they come, with marks on those that are not plain steps.

    Attributes
    ----------
    known, unseen
        Mark the rows that record a state and an action, and those that have no next state.
    lost
        Marks the steps that went on, to a next state that is missing.
    kept
        Marks the steps that are whole.
    """

    def __init__(
        self,
        cells: Cells,
        roles: LogColumns,
        settings: RowSettings,
        order: Ints | slice,
        codes: Ints | None,
    ) -> None:
        self.cells, self.roles, self.settings, self.order = cells, roles, settings, order
        self._new_episodes = False if codes is None else np.diff(codes[order]) != 0
        self._has_episodes = codes is not None
        self.terminated, self.truncated = read_endings(cells, roles)
        self.unseen = missing_states(cells, roles, after=True)
        self.rewards = read_rewards(cells, roles)
        self.known = known_states(cells, roles) & ~self._closing_rows()
        self.lost = self.known & self.unseen & ~self.terminated
        if self.lost.any() and not self.terminated.any():
            self._settle_missing_next_states()
        elif settings.early_exit and self.terminated.any():
            note(f"{cells.table.header.source} marks its endings, so early_exit is not used")
        self.kept = self.known & ~self.lost
        if not self.kept.any():
            rule = "must be filled in, unless the episode ended"
            cells.check(self.lost, roles.states.after[0], rule)
        if np.isnan(self.rewards).any():
            read_rewards(cells, roles, self.kept)

    def every_row(self) -> Log:
        cells, roles, kept, ends = self.cells, self.roles, self.kept, self.terminated
        read = row_states(cells, roles, self.known, kept & ~ends)
        return every_row(cells, roles, read, acting=kept, rewards=self.rewards, terminated=ends)

    def in_episodes(self, log: Log, periods: Ints | None) -> Log:
        """Put the rows of `every_row` in order, number their episodes, and keep the real steps."""
        order, kept = self.order, self.kept[self.order]
        stops = (self.terminated | self.truncated)[order]
        episodes = np.cumsum(np.r_[False, stops[:-1] | self._new_episodes], dtype=np.int32)
        is_episodic = self._has_episodes or stops.any()
        ordered = replace(
            rows_of(log, order), episodes=episodes if is_episodic else None, periods=periods
        )
        if count := np.count_nonzero(self.lost):
            source = self.cells.table.header.source
            note(f"left out: {counted(count, 'row')} of {source} with no next state")
            ends = kept & ordered.terminated
            ages = np.arange(len(log)) - np.searchsorted(episodes, episodes)
            marks = Censoring(ends, kept & ~ends, self.lost[order], ages == ages.max())
            kept = kept & ~balancing_endings(self.cells, self.roles, log, itemgetter(order), marks)
        after_stop = np.r_[False, stops[:-1]]
        if self._drops_resets(ordered, after_stop):
            kept = kept & ~after_stop
        return ordered if kept.all() else rows_of(ordered, kept)

    def _closing_rows(self) -> Bools:
        """Mark the rows with no action that close an episode, or that reset after one.

        A closing row has no next state. Its ending and its payoff go to the step before it.
        """
        idle = self.cells.missing(self.roles.action)
        if not idle.any():
            return idle
        rows = np.arange(len(idle))[self.order]
        before, own, payoffs = rows[:-1], rows[1:], np.nan_to_num(self.rewards)
        follows_stop = (self.terminated | self.truncated)[before]
        are_resets = idle[own] & follows_stop & (payoffs[own] == 0)
        closes = idle[own] & (self.unseen | self.terminated)[own] & ~idle[before]
        closes &= ~(follows_stop | self._new_episodes)
        steps, closing = before[closes], own[closes]
        if payoffs[closing].any() and self.settings.reward_row is None:
            note_payoffs(np.count_nonzero(payoffs[closing]))
            self.rewards[steps] += payoffs[closing]
        self.terminated[steps] = self.terminated[closing]
        self.truncated[steps] = ~self.terminated[closing]
        self.terminated[closing] = False
        return np.isin(np.arange(len(idle)), own[closes | are_resets])

    def _settle_missing_next_states(self) -> None:
        """Ask whether a missing next state is an ending, in a log that marks none."""
        cells, choice, lasts = self.cells, self.settings.early_exit, self.lost & ~self.truncated
        # A state that is missing in the following row too was only not recorded.
        lasts[self.order] &= np.append(self.known[self.order][1:], True)
        if lasts.any() and choice is None:
            raise two_readings(
                f"{cells.place(lasts.argmax(), self.roles.states.after[0])} has no next state "
                f"({counted(lasts.sum(), 'such row')} in all). What came next",
                *_ENDED_OR_CUT,
            )
        self.terminated = lasts & (choice == "terminated")
        self.lost &= ~self.terminated

    def _drops_resets(self, ordered: Log, after_stop: Bools) -> bool:
        choice = self.settings.reset_rows
        if choice or not after_stop.any() or ordered.rewards[after_stop].any():
            return choice == "drop"
        sides = row_states(self.cells, self.roles, self.known, self.known & ~self.unseen)[1]
        if found := _are_resets(ordered, [side[self.order] for side in sides], after_stop):
            note(
                f"the {after_stop.sum():,} rows after endings only record a reset, and are left "
                "out; if they are steps, give --reset-rows keep (reset_rows= in Python)"
            )
        return found


def _with_unmarked_endings(log: Log, cells: Cells, roles: LogColumns, choice: str | None) -> Log:
    """Settle the episodes that stop early, in a log that has no column to say why."""
    has_flags = {roles.terminated, roles.truncated, roles.continues} != {None}
    if choice == "truncated" or (has_flags and choice is None):
        return log
    if choice:
        return ended_early(log) or log
    if (ended := ended_early(rows_of(log, slice(_SAMPLE_ROWS)))) and ends_for_a_reason(ended):
        raise two_readings(
            f"{cells.table.header.source} marks no endings, but its episodes stop only in certain "
            "states, or after certain actions. What came next",
            *_ENDED_OR_CUT,
        )
    return log


def _ask_about_periods(cells: Cells) -> None:
    """Stop before the counts of different periods, as of a selling season, are added up."""
    header = cells.table.header
    for column in cells.unused():
        name = header.names[column]
        is_period = plain_name(name) in PERIOD_NAMES or column in header.find_all("time")
        if is_period and cells.peek(column).n_unique() > 1:
            flags, columns = f"--kind model --column {shlex.quote(f'time={name}')}", {"time": name}
            reading = f"the model changes with it: give {flags} (in Python, read_model, {columns=})"
            raise question(header, column, "gives the counts of each period apart", reading)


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
        # In a table of decimal commas, 1.950 is a whole number.
        reading = cells.notation.parse if cells.notation else any_number
        numbers = numbers_in(table.sample[:, column], reading).to_numpy()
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


def _episode_order(
    cells: Cells, codes: Ints | None, time: list[int]
) -> tuple[Ints | slice, Ints | None]:
    """Return the order that makes each episode's rows adjacent, and their periods if known."""
    if codes is None:
        return slice(None), None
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
