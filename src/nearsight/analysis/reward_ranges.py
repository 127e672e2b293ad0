"""How much may be added to one action's rewards before a policy stops being optimal.

With the policy fixed, every value is linear in the amount added, and so is the policy's lead over
each rival row. The range is where no lead is negative.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.explanation import RangeEnd
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.exact.evaluation import gain_changes

# The closest rivals nearly always settle a range, so these shares of them are tried in turn.
_TIERS = (1 / 256, 1 / 16)
_SAMPLE, _BLOCK_CELLS = 4096, 2**20
# A slope below this share of the largest count of plays is only rounding.
_FLAT = 1e-12


@dataclass(frozen=True, eq=False)
class Leads:
    """The policy's lead over each row, and how that grows with what is added to an action.

    Attributes
    ----------
    sizes
        Shape (n_rows,). Infinite for a row that is no rival.
    here, onward
        Shape (n_states, n_played). What one more unit of reward adds to a state's value when it
        is left and when it is reached, for each action that the policy plays.
    pays
        Whether a row's own reward counts. It does not in a long-run average.
    prior
        Leads that outrank these, which then only break their ties.
    """

    model: Model
    sizes: Floats
    here: Floats
    onward: Floats
    pays: bool = True
    prior: "Leads | None" = None

    def slopes(self, rows: Ints, columns: Ints, actions: Ints) -> Floats:
        model, whole = self.model, len(columns) == self.here.shape[1]
        onward = self.onward if whole else self.onward[:, columns]
        slopes = self.here[model.row_states[rows]][:, columns] - model.transitions[rows] @ onward
        if self.pays:
            slopes -= model.row_actions[rows, None] == actions
        slopes[np.abs(slopes) <= self._rounding[columns]] = 0.0
        return slopes

    @cached_property
    def steepest(self) -> Floats:
        """A limit on the size of any slope, for each column."""
        (least, most), (low, high) = self._onward_extremes, extremes(self.here)
        least = np.minimum(least, 0.0) if self.model.endings.any() else least
        return np.maximum(high - least, most - low) + self.pays

    @cached_property
    def _onward_extremes(self) -> tuple[Floats, Floats]:
        least, most = extremes(self.onward)
        return least, np.maximum(most, 0.0)

    @cached_property
    def _rounding(self) -> Floats:
        return _FLAT * (1 + self._onward_extremes[1])


class GainLeads(Leads):
    """Leads in the long-run average, where even the least chance of a lasting change counts."""

    def slopes(self, rows: Ints, columns: Ints, actions: Ints) -> Floats:
        changes = [gain_changes(self.model, self.here[:, column])[rows] for column in columns]
        return -np.column_stack(changes)


def extremes(table: Floats) -> tuple[Floats, Floats]:
    """Return the least and greatest of each column, which NumPy does slowly in row order."""
    columns = np.asfortranarray(table)
    return columns.min(axis=0), columns.max(axis=0)


class RewardRanges:
    """A range for each action, narrowed by one set of leads after another.

    Row 0 of each array is for what may be taken away, and row 1 for what may be added.
    """

    def __init__(self, model: Model, played: Ints) -> None:
        self.model, self.played = model, played
        self.room = np.full((2, len(model.actions)), np.inf)
        self._rows = np.full(self.room.shape, -1)
        self._steps = np.zeros(self.room.shape, int)
        self.step = 0

    def narrow(self, leads: Leads) -> None:
        self._narrow_unplayed(leads)
        if not self.played.size:
            return
        sizes, checked = leads.sizes, -np.inf
        for bar in self._bars(sizes):
            columns = np.arange(len(self.played))
            if checked >= 0:
                room = self.room[:, self.played]
                with np.errstate(invalid="ignore"):
                    within_reach = np.abs(room).max(axis=0) * leads.steepest > checked
                    columns = columns[within_reach & ~(room.sum(axis=0) < 0)]
            if not columns.size:
                return
            rows = np.flatnonzero((checked <= sizes) & (sizes < bar))
            block = max(_BLOCK_CELLS, leads.here.size) // len(columns)
            for first in range(0, len(rows), block):
                self._narrow_by_rows(leads, rows[first : first + block], columns)
            checked = bar

    def require(self, actions: Ints, rows: Ints, sizes: Floats, slopes: Floats) -> None:
        """Keep ``size + added * slope`` from falling below 0. Slopes are (rows, actions)."""
        if not rows.size:
            return
        with np.errstate(divide="ignore", invalid="ignore"):
            room = sizes / np.abs(slopes)
        hopeless = room == -np.inf
        for side, closing in enumerate((slopes > 0, slopes < 0)):
            limits = np.where(closing | hopeless, room, np.inf)
            nearest = limits.argmin(axis=0)
            self._record(side, actions, limits[nearest, np.arange(len(actions))], rows[nearest])

    def cap(self, rows: Ints, room: Floats | float, *, both_ways: bool = False) -> None:
        """Allow at most `room` to be added to the action of each of `rows`."""
        named = self.model.row_actions[rows] != NO_ACTION
        rows, room = rows[named], np.broadcast_to(room, rows.shape)[named]
        actions = self.model.row_actions[rows]
        least = np.full(self.room.shape[1], np.inf)
        np.minimum.at(least, actions, room)
        nearest = np.flatnonzero(room == least[actions])[::-1]
        for side in (0, 1) if both_ways else (1,):
            self._record(side, actions[nearest], room[nearest], rows[nearest])

    def limits(self, row_actions: Ints) -> list[tuple[RangeEnd, RangeEnd]]:
        """Return the low and the high end for each action. Rivals are named by `row_actions`."""
        return [
            (self._limit(0, action, row_actions), self._limit(1, action, row_actions))
            for action in range(self.room.shape[1])
        ]

    def _limit(self, side: int, action: int, row_actions: Ints) -> RangeEnd:
        less, more = self.room[:, action].tolist()
        if not -less <= more or -np.inf in (less, more):
            return RangeEnd(np.nan)
        amount, row = more + 0.0 if side else 0.0 - less, self._rows[side, action]
        if row < 0:
            return RangeEnd(amount)
        state, rival = int(self.model.row_states[row]), int(row_actions[row])
        return RangeEnd(amount, state, rival, int(self._steps[side, action]))

    def _bars(self, sizes: Floats) -> list[float]:
        if len(sizes) * len(self.played) <= _SAMPLE:
            return [np.inf]
        sample = sizes[np.random.default_rng(0).integers(len(sizes), size=_SAMPLE)]
        sample = np.sort(sample[(sample > 0) & (sample < np.inf)])
        return [*(sample[int(share * len(sample))] for share in _TIERS if sample.size), np.inf]

    def _narrow_by_rows(self, leads: Leads, rows: Ints, columns: Ints) -> None:
        actions = self.played[columns]
        sizes, slopes = leads.sizes[rows, None], leads.slopes(rows, columns, actions)
        if leads.prior:
            sizes = np.where(leads.prior.slopes(rows, columns, actions) == 0, sizes, np.inf)
        self.require(actions, rows, sizes, slopes)

    def _narrow_unplayed(self, leads: Leads) -> None:
        """An action that is never played changes no value, so only its own rows move."""
        actions, sizes = self.model.row_actions, leads.sizes
        unplayed = np.ones(self.room.shape[1], bool)
        unplayed[self.played] = False
        if not unplayed.any():
            return
        for better in np.unique(actions[sizes < 0])[:2]:
            # Only taking from a better rival's own reward can put the policy ahead of it.
            is_cure = (np.arange(len(unplayed)) == better) & leads.pays
            self.room[:, unplayed & ~is_cure] = -np.inf
        if leads.pays:
            rows = np.flatnonzero(sizes < np.where(unplayed, self.room[1], -np.inf)[actions])
            self.cap(rows, sizes[rows])

    def _record(self, side: int, actions: Ints, room: Floats, rows: Ints) -> None:
        tighter = room < self.room[side, actions]
        at = side, actions[tighter]
        self.room[at], self._rows[at], self._steps[at] = room[tighter], rows[tighter], self.step
