"""Panels: logs with no next state, whose rows are put in order by episode and time."""

from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import two_readings
from nearsight.core.log import Log
from nearsight.core.notes import note
from nearsight.io.logs.periods import Scale, check_one_year, evened, period_codes
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import how_to_name
from nearsight.models.distinct_rows import number_rows

EARLY_EXITS = ("terminated", "truncated")
# Rows further apart than this many of the shortest step have a gap between them.
_LONGEST_STEP = 1.5
_FEWEST_STEPS = 0.2
_SAMPLE_ROWS = 100_000
# With fewer rows than this, a state and action is treated like the panel as a whole.
_FEWEST_ROWS = 3


class Timeline(NamedTuple):
    """The rows in order of episode and time.

    For each in that order: whether the next row is of the same episode, and whether it is of the
    next period too. For each episode's last row: whether it is in the panel's last period, and
    whether it stops early, which wants a reason.
    """

    order: Ints
    continues: Bools
    follows: Bools
    is_final: Bools
    is_early: Bools


class Censoring(NamedTuple):
    """Marks on rows: those that end, go on to a row, or go on unseen; and the last period's."""

    ends: Bools
    follows: Bools
    lost: Bools
    is_final: Bools


class Steps(NamedTuple):
    """The rows in order, those `kept` as transitions, and those that lead to the next row.

    `opens` marks each episode's first row. `censored` is None unless some rows end and others
    go on unseen.
    """

    order: Ints
    kept: Bools
    follows: Bools
    terminated: Bools
    opens: Bools
    censored: Censoring | None

    def episodes(self) -> Ints:
        """Return each transition's episode. One that gives no transition takes no number."""
        sizes = np.add.reduceat(self.kept, np.flatnonzero(self.opens), dtype=np.int32)
        return np.repeat(np.arange(np.count_nonzero(sizes), dtype=np.int32), sizes[sizes > 0])

    def of_transitions(self, cells: np.ndarray) -> np.ndarray:
        return self._in_order(cells)[self.kept]

    def moves(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each transition's state and next state. An ending stays where it is."""
        states = self._in_order(states)
        reached, stays = np.roll(states, -1, axis=0), np.flatnonzero(~self.follows)
        reached[stays] = states[stays]
        return states[self.kept], reached[self.kept]

    def _in_order(self, cells: np.ndarray) -> np.ndarray:
        is_sorted = (self.order[1:] > self.order[:-1]).all()
        return cells if is_sorted else cells.take(self.order, axis=0)


def timeline(cells: Cells, episodes: Ints, time: list[int]) -> Timeline:
    """Sort by episode and period. Dates with two readings must come out the same in both."""
    codes, scales = period_codes(cells, time)
    check_one_year(cells, scales[0], time[0])
    lines = [_timeline(cells, episodes, codes, scale, time[0]) for scale in scales]
    return _agreed(cells, lines, scales, time)


def time_order(cells: Cells, episodes: Ints, time: list[int]) -> Ints:
    """Like `timeline`, for rows that have their next states and so need only an order."""
    codes, scales = period_codes(cells, time)
    ranks = [np.unique(scale.values, return_inverse=True)[1][codes] for scale in scales]
    lines = [_sorted(cells, episodes, own, time[0])[:1] for own in ranks]
    return _agreed(cells, lines, scales, time)[0]


def _agreed(cells: Cells, lines: list[Any], scales: list[Scale], time: list[int]) -> Any:
    for line, scale in zip(lines[1:], scales[1:], strict=True):
        if not all(map(np.array_equal, line, lines[0])):
            raise two_readings(
                f"{cells.place(0, time[0])}: the order of day and month",
                f"the dates are written {scales[0].name}",
                f"{scale.name}. Write them like 2024-01-31",
            )
    return lines[0]


def file_order(episodes: Ints, stops: Bools) -> Timeline:
    """Take each episode's rows as they come, one period apart, up to each flag that stops it."""
    order = np.argsort(episodes, kind="stable")
    continues = np.append(np.diff(episodes[order]) == 0, False) & ~stops[order]
    lengths = np.diff(np.flatnonzero(~continues), prepend=-1)
    is_early = lengths < lengths.max()
    is_final = ~is_early
    is_early[-1] &= bool(episodes.any())  # one stream of rows simply stops
    return Timeline(order, continues, continues, is_final, is_early)


def panel_steps(
    cells: Cells, line: Timeline, flags: tuple[Bools, Bools, Bools], early_exit: str | None
) -> Steps:
    """Pair each row with the next. `flags` mark those terminated, truncated and acted in."""
    order = line.order
    terminated, truncated, acted = (
        own.take(order) if own.any() != own.all() else own.copy() for own in flags
    )
    lasts = np.flatnonzero(~line.continues)
    early = lasts[line.is_early & ~(terminated[lasts] | truncated[lasts])]
    if early.size and early_exit is None:
        raise two_readings(
            f"{cells.place(order[early[0]])} is the last of an episode that stops before the "
            f"panel does, as {len(early):,} of {len(lasts):,} do. What became of them",
            "they ended, as a customer who leaves does: give --early-exit terminated",
            "they were lost sight of: give --early-exit truncated (early_exit= in Python)",
        )
    are_flagged = (terminated & acted).any()
    if early_exit == "terminated":
        terminated[early] = True
    follows = line.follows & ~(terminated | truncated)
    # A last row without an action only says where the step before it led.
    arrivals = np.flatnonzero(terminated & ~acted)
    terminated[arrivals] = False
    ends = terminated.copy()
    terminated[arrivals[follows[arrivals - 1]] - 1] = True
    kept = follows | terminated
    _note_left_out(cells, line, acted & ~kept)
    opens = np.append(True, ~line.continues[:-1] | terminated[:-1] | truncated[:-1])
    # Unless endings are flagged, only a later row shows that an episode went on.
    lost = acted & ~kept & (line.continues | are_flagged)
    is_final = np.zeros(len(order), bool)
    is_final[lasts[line.is_final]] = True
    censored = Censoring(ends, follows, lost, is_final) if ends.any() and lost.any() else None
    return Steps(order, kept, follows, terminated, opens, censored)


def balanced(cells: Cells, steps: Steps, log: Log, action: int) -> Steps:
    """Leave out the endings that would overstate leaving. `log` has every row, as it came."""
    if steps.censored is None:
        return steps
    # The log may lack the actions of rows that are no transitions.
    actions, choices = cells.codes(action, needed=cells.filled(action))
    pairs = choices + 1
    if log.states is not None:
        pairs = number_rows([log.origins, pairs], [len(log.states), len(actions) + 1])[0]
    surplus = surplus_endings(steps.censored, pairs[steps.order])
    source, final = cells.table.header.source, np.count_nonzero(surplus & steps.censored.is_final)
    if final:
        note(
            f"{final:,} endings in the last period of {source} are left out, as are the rows that "
            "go on from it; keeping them alone would overstate leaving"
        )
    if earlier := np.count_nonzero(surplus) - final:
        note(
            f"{earlier:,} endings in {source} are left out, in proportion to the rows that go on "
            "into a gap or out of sight; keeping all would overstate leaving"
        )
    return steps._replace(kept=steps.kept & ~surplus)


def _note_left_out(cells: Cells, line: Timeline, left_out: Bools) -> None:
    before_gap = left_out & line.continues & ~line.follows
    source = cells.table.header.source
    if gaps := np.count_nonzero(before_gap):
        first = cells.place(line.order[before_gap].min())
        note(
            f"{gaps:,} rows are followed by a gap, so they are no transitions; the first is {first}"
        )
    if count := np.count_nonzero(left_out) - gaps:
        note(f"{count:,} rows of {source} are the last seen of an episode, and give only a state")


def _timeline(cells: Cells, episodes: Ints, codes: Ints, scale: Scale, column: int) -> Timeline:
    distinct, ranks = np.unique(scale.values, return_inverse=True)
    order, episodes, periods = _sorted(cells, episodes, ranks.astype(np.int32).take(codes), column)
    continues = np.append(episodes[1:] == episodes[:-1], False)
    sample = np.flatnonzero(continues[:_SAMPLE_ROWS])
    values = evened(scale._replace(values=distinct), periods[sample], periods[sample + 1])
    values = values - values[0]
    times = values.astype(np.float32 if (values % 1 == 0).all() and values[-1] < 2**24 else float)
    times = times.take(periods)
    spans = np.full_like(times, np.inf)
    np.subtract(times[1:], times[:-1], out=spans[:-1], where=continues[:-1])
    step = float(spans.min())
    follows = continues & (spans <= _LONGEST_STEP * step)
    if np.count_nonzero(follows) < _FEWEST_STEPS * np.count_nonzero(continues):
        _refuse_uneven(cells, order, spans, column)
    is_early = values[-1] - times[~continues] >= step * (1 - 1e-9)
    return Timeline(order, continues, follows, ~is_early, is_early)


def _sorted(cells: Cells, episodes: Ints, periods: Ints, column: int) -> tuple[Ints, Ints, Ints]:
    """Return the order of the rows, and their episodes and periods in that order."""
    count = int(periods.max()) + 1
    size = (int(episodes.max()) + 1) * count
    keys: Ints = (
        np.multiply(episodes, count, dtype=np.int32 if size < 2**31 else np.int64) + periods
    )
    if (keys[1:] > keys[:-1]).all():
        return np.arange(len(keys), dtype=np.int32), episodes, periods
    if size <= 8 * len(keys):  # a place for every key is much faster than sorting
        places = np.full(size, -1, np.int32)
        places[keys] = np.arange(len(keys), dtype=np.int32)
        ordered = np.flatnonzero(places >= 0).astype(keys.dtype)
        if len(ordered) == len(keys):
            episodes = ordered // count
            return places[ordered], episodes, ordered - episodes * count
    order = np.argsort(keys)
    if (repeats := np.flatnonzero(np.diff(keys[order]) == 0)).size:
        first, second = sorted(order[repeats[0] : repeats[0] + 2])
        advice = "keep one" if episodes.any() else f"if they are apart, {how_to_name('episode')}"
        raise InputError(
            f"{cells.place(second, column)} repeats the episode and period of "
            f"{cells.place(first)}; {advice}"
        )
    return order, episodes[order], periods[order]


def _refuse_uneven(cells: Cells, order: Ints, spans: Floats, column: int) -> None:
    closest = int(spans.argmin())
    raise two_readings(
        f"{cells.place(order[closest + 1], column)} follows {cells.place(order[closest])} much "
        "sooner than most periods follow the one before. The length of a period",
        "one of those rows is misdated: mend it",
        "each row is a step, whenever it came: number the steps of each episode, "
        f"and {how_to_name('time')}",
    )


def surplus_endings(outcomes: Censoring, pairs: Ints) -> Bools:
    """Mark the endings to leave out. `pairs` numbers each row's state and action.

    In the last period these are all, and before it the share that was lost of those going on.
    A pair that always ends has nothing to be in proportion to, and keeps its rewards.
    """
    ends, follows, lost, is_final = outcomes
    size = int(pairs.max()) + 1
    ended, followed, missed, cut = (
        np.bincount(pairs[rows], minlength=size)
        for rows in (ends, follows, lost & ~is_final, lost & is_final)
    )
    went_on = followed + missed
    is_known = ended + went_on + cut >= _FEWEST_ROWS
    overall = missed.sum() / max(went_on.sum(), 1)
    shares = np.where(is_known, missed / np.maximum(went_on, 1), overall)
    surplus = np.zeros(len(pairs), bool)
    earlier = np.flatnonzero(ends & ~is_final)
    earlier = earlier[np.argsort(pairs[earlier], kind="stable")]
    # Evenly spaced, which adds less noise than a draw would.
    surplus[earlier] = np.diff(np.rint(np.cumsum(shares[pairs[earlier]])), prepend=0) > 0
    if cut.any():
        always_ends = is_known & (went_on + cut == 0)
        surplus |= ends & is_final & ~always_ends[pairs]
    return surplus
