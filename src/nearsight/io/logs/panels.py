"""Panels: logs with no next state, in which each row is paired with its episode's next."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import counted, two_readings
from nearsight.core.log import Log
from nearsight.core.notes import note
from nearsight.io.logs.columns import LogColumns
from nearsight.io.logs.periods import Timeline, file_order, timeline
from nearsight.io.logs.rows import (
    Censoring,
    Endings,
    RowSettings,
    balancing_endings,
    every_row,
    known_states,
    note_payoffs,
    read_endings,
    read_rewards,
    row_states,
)
from nearsight.io.tables.cells import Cells
from nearsight.logs.episodes import absorbing_states
from nearsight.models.distinct_rows import first_rows

# Rewards are taken to be out of the ordinary if chance would make them so this seldom.
_BY_CHANCE = 1e-3


def read_panel(cells: Cells, roles: LogColumns, settings: RowSettings) -> Log:
    endings, codes = read_endings(cells, roles), cells.episodes()
    if roles.time:
        line = timeline(cells, codes, roles.time)
    else:
        note(f"{cells.table.header.source} has no time column, so its rows are taken in order")
        line = file_order(codes, endings.terminated | endings.truncated)
    del codes  # It is as long as the table.
    panel = _Panel(cells, roles, settings, line, endings)
    panel.mark_early_exits()
    panel.mark_last_rows()
    return panel.log()


class _Panel:
    """A panel's rows in order of episode and time, while their endings are being settled.

    Attributes
    ----------
    acted
        Marks the rows with an action. A last row without one only says where the step before led.
    lasts
        The last row of each episode.
    acts_late, is_late
        Whether each step's action, and its reward, are on the row of the state that it led to.
    """

    def __init__(
        self,
        cells: Cells,
        roles: LogColumns,
        settings: RowSettings,
        line: Timeline,
        endings: Endings,
    ) -> None:
        self.cells, self.roles, self.settings, self.line = cells, roles, settings, line
        self._is_sorted = bool((line.order[1:] > line.order[:-1]).all())
        acted = ~cells.missing(roles.action)
        known = known_states(cells, roles, spared=~acted)
        self.read = row_states(cells, roles, known)
        self.states = self._in_order(self.read[1][0])
        self.known, self.acted, self.terminated, self.truncated = (
            self._in_order(own) if own.any() != own.all() else own.copy()
            for own in (known, acted, *endings)
        )
        self.rewards = self._in_order(read_rewards(cells, roles))
        self.lasts = np.flatnonzero(~line.continues)
        self.acts_late = self._is_late(settings.action_row, ~self.acted, "action")
        self.is_late = self.acts_late or self._is_late(
            settings.reward_row, np.isnan(self.rewards), "reward"
        )
        if self.acts_late:
            self.acted = np.roll(self.acted, -1) & line.continues
        # Unless endings are flagged, only a later row shows that an episode went on.
        self.are_flagged = not self.is_late and bool((self.terminated & self.acted).any())

    def mark_early_exits(self) -> None:
        lasts, choice = self.lasts, self.settings.early_exit
        early = lasts[self.line.is_early & ~(self.terminated[lasts] | self.truncated[lasts])]
        if early.size and choice is None:
            raise two_readings(
                f"{self._place(early[0])} is the last of an episode that stops before the "
                f"panel does, as {len(early):,} of {len(lasts):,} do. What became of them",
                "they ended, as a customer who leaves does: give --early-exit terminated",
                "they were lost sight of: give --early-exit truncated (early_exit= in Python)",
            )
        self.terminated[early] = choice == "terminated"

    def mark_last_rows(self) -> None:
        """End the episodes whose last rows hold a final payoff, which would otherwise be lost."""
        lasts, choice = self.lasts, self.settings.time_limit
        is_open = self.known[lasts] & ~(self.terminated[lasts] | self.truncated[lasts])
        if choice == "terminated":
            self.terminated[lasts[is_open & self.line.is_final]] = True
        if choice or not is_open.any():
            return
        ends = lasts[is_open & self._in_absorbing_states()]
        pays = np.nan_to_num(self.rewards[ends]).any()
        if pays or self.terminated.any():
            self.terminated[ends] = True
            self.acted[ends] &= pays & ~np.isnan(self.rewards[ends])
        if not (self.is_late or self.settings.reward_row):
            self._ask_about_last_rewards(lasts[is_open & ~self.terminated[lasts]])

    def log(self) -> Log:
        cells, line = self.cells, self.line
        stops = self.terminated | self.truncated
        paired = line.follows & ~stops & self.known
        follows = paired & np.roll(self.known, -1)
        closing = self.terminated if self.is_late else self.terminated & ~self.acted
        ends, closes = self.terminated & ~closing & self.known, paired & np.roll(closing, -1)
        kept = follows | ends | closes
        if not kept.any():
            source = cells.table.header.source
            raise InputError(f"{source} holds no transition: no episode has two periods in a row")
        left_out = self.acted & self.known & ~kept & ~closing
        self._note_left_out(left_out & ~paired)
        acting = self._as_read(np.roll(kept, int(self.acts_late)))
        rewards = self._rewards(kept, closes)
        log = every_row(
            cells, self.roles, self.read, acting=acting, rewards=rewards, terminated=ends | closes
        )
        lost = left_out & (line.continues | self.are_flagged)
        marks = Censoring(ends, follows, lost, self._last_observed(lost))
        kept &= ~balancing_endings(cells, self.roles, log, self._in_order, marks)
        del paired, closing, ends, closes, left_out, acting, lost, marks  # Memory peaks below.
        origins, destinations = _paired_states(self.states, follows, kept)
        return replace(
            log,
            episodes=_episode_numbers(~line.continues | stops, kept),
            origins=origins,
            choices=self._in_order(log.choices)[np.roll(kept, int(self.acts_late))],
            rewards=rewards[kept],
            destinations=destinations,
            terminated=log.terminated[kept],
            periods=None if line.periods is None else line.periods[kept],
            is_panel=True,
            settled=("reward_row",) * self.is_late + ("action_row",) * self.acts_late,
        )

    def _last_observed(self, lost: Bools) -> Bools:
        """Mark the last period, and the last step of a follow-up of fixed length."""
        lasts, periods = self.lasts, self.line.periods
        marks = np.zeros(len(lost), bool)
        marks[lasts[self.line.is_final]] = True
        if periods is not None:
            lengths = periods[lasts] - periods[np.append(0, lasts[:-1] + 1)]
            longest = lasts[lengths == lengths.max()]
            marks[longest] |= lost[longest].any()
        return marks

    def _rewards(self, kept: Bools, closes: Bools) -> Floats:
        """Return each row's reward. One that `closes` an episode also gets its last row's."""
        rewards, shift = self.rewards, int(self.is_late)
        if np.isnan(rewards).any():
            read_rewards(self.cells, self.roles, self._as_read(np.roll(kept, shift)))
        if self.is_late:
            return np.roll(rewards, -1)
        rows = np.flatnonzero(closes)
        payoffs = np.nan_to_num(rewards[rows + 1])
        if payoffs.any() and self.settings.reward_row is None:
            note_payoffs(np.count_nonzero(payoffs))
            rewards[rows] += payoffs
        return rewards

    def _is_late(self, setting: str | None, empty: Bools, what: str) -> bool:
        """Tell whether a column is a row late, as it is if only each episode's first is empty."""
        if setting or not empty[0]:
            return setting == "arrival"
        goes_on = self.line.continues & ~(self.terminated | self.truncated)
        # An episode that entered before the recording began may have a first cell.
        firsts = ~np.roll(goes_on, 1)
        if found := bool(firsts[empty].all() and 2 * empty.sum() > firsts.sum()):
            note(
                f"only the first row of an episode has no {what}, so each {what} is taken to "
                "belong to the step that led to its row"
            )
        return found

    def _in_absorbing_states(self) -> Bools:
        """Mark the episodes whose last state is one from which no episode goes on."""
        labels, states = self.read[0], self.states
        if labels is None:
            return np.zeros(len(self.lasts), bool)
        goes_on = self.line.continues & self.known & ~self.terminated
        left, stops = first_rows(states[goes_on], len(labels)) < goes_on.sum(), states[self.lasts]
        return absorbing_states(left, stops, self.line.is_final, len(states))[stops]

    def _ask_about_last_rewards(self, rows: Ints) -> None:
        """Ask before dropping the rewards of last rows that are unlike those of other steps."""
        rewards, others = self.rewards[rows], self.rewards[self.line.continues]
        least, most = (own.reduce(others, initial=np.nan) for own in (np.fmin, np.fmax))
        if np.isnan(least):
            return
        unearned = ~self.acted[rows] & (np.nan_to_num(rewards) != 0)
        unusual = ((rewards > most) | (rewards < least)) & (rewards != 0)
        chance = (len(rows) / (len(rows) + len(others))) ** unusual.sum()
        if unearned.any():
            odd, what = unearned, "a reward but no action"
        elif chance < _BY_CHANCE and unusual.mean() > 0.1:
            odd, what = unusual, "a reward unlike those of earlier rows"
        else:
            return
        raise two_readings(
            f"{self._place(rows[odd][0])} is the last of an episode and has {what} "
            f"({counted(odd.sum(), 'such row')} in all). What that reward means",
            "each reward was earned by the action a row above it: give --reward-row arrival; or "
            "the episode ends there with that payoff: give --time-limit terminated "
            "--add-to-state step",
            "it belongs to a step whose outcome was not seen, and is left out: give --reward-row "
            "action (in Python these are settings of read_log)",
        )

    def _note_left_out(self, left_out: Bools) -> None:
        before_gap = left_out & self.line.continues & ~self.line.follows
        if gaps := np.count_nonzero(before_gap):
            first = self.cells.place(self.line.order[before_gap].min())
            rows = counted(gaps, "row")
            note(f"left out: {rows} followed by a gap in the periods; the first is {first}")
        if count := np.count_nonzero(left_out) - gaps:
            note(
                f"in {counted(count, 'episode')} of {self.cells.table.header.source} the last row "
                "gives only a state, since nothing shows where its action led"
            )

    def _in_order(self, column: np.ndarray) -> np.ndarray:
        return column if self._is_sorted else column[self.line.order]

    def _as_read(self, marks: Bools) -> Bools:
        """Undo `_in_order`."""
        if self._is_sorted:
            return marks
        found = np.ones(len(marks), bool)
        found[self.line.order[~marks]] = False
        return found

    def _place(self, row: int) -> str:
        return self.cells.place(self.line.order[row])


def _paired_states(states: Ints | Floats, follows: Bools, kept: Bools) -> tuple[Any, Any]:
    """Return the state and the next state of each row that is kept. An ending stays put."""
    reached, stays = np.roll(states, -1, axis=0), np.flatnonzero(~follows)
    reached[stays] = states[stays]
    return states[kept], reached[kept]


def _episode_numbers(are_last: Bools, kept: Bools) -> Ints:
    """Number the episode of each row that is kept. One that keeps no row takes no number."""
    sizes = np.add.reduceat(kept, np.flatnonzero(np.append(True, are_last[:-1])), dtype=np.int32)
    return np.repeat(np.arange(np.count_nonzero(sizes), dtype=np.int32), sizes[sizes > 0])
