"""Where each row stands in its episode, and the other ways in which the rows could be read."""

import math
from dataclasses import replace

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, Label
from nearsight.core.errors import InputError
from nearsight.core.labels import label_array
from nearsight.core.log import Log
from nearsight.models.distinct_rows import number_rows

NO_PREVIOUS_ACTION = "(start)"
_BY_ROW = ("origins", "choices", "rewards", "destinations", "terminated", "periods")


def rows_of(log: Log, rows: Bools | Ints | slice) -> Log:
    """Return some of the rows, with their episodes numbered afresh."""
    columns = {name: own[rows] for name in _BY_ROW if (own := getattr(log, name)) is not None}
    if log.episodes is not None:
        episodes = log.episodes[rows]
        columns["episodes"] = np.cumsum(np.diff(episodes, prepend=episodes[:1]) != 0, dtype="i4")
    return replace(log, **columns)


def same_states(states: Ints | Floats, others: Ints | Floats) -> Bools:
    same = states == others
    return same if same.ndim == 1 else same.all(axis=1)


def follows_on(log: Log) -> Bools:
    """Mark the rows that start where the row before, of the same episode, left off."""
    follows = same_states(log.origins[1:], log.destinations[:-1]) & ~log.terminated[:-1]
    if log.episodes is not None:
        follows &= log.episodes[1:] == log.episodes[:-1]
    return np.r_[False, follows]


def episode_steps(log: Log) -> Ints | None:
    """Return each row's step in its episode, or None if the rows are in no order of time."""
    follows = follows_on(log)
    within = np.ones(len(log) - 1, bool) if log.episodes is None else np.diff(log.episodes) == 0
    if 3 * np.count_nonzero(follows) <= 2 * np.count_nonzero(within):
        return None
    firsts = np.flatnonzero(~follows if log.episodes is None else np.r_[True, ~within])
    clock: Ints = np.arange(len(log), dtype=np.int32)
    if log.periods is not None and np.mean(np.diff(log.periods)[within] == 1) > 0.5:
        clock = log.periods  # Unlike rows, periods count the steps that fell into gaps.
    return clock - np.repeat(clock[firsts], np.diff(firsts, append=len(log)))


def periods_of(log: Log) -> Ints | None:
    """Return each row's period. In one long run without any, each row is a period."""
    if log.periods is None and np.count_nonzero(~follows_on(log)) == 1:
        return np.arange(len(log), dtype=np.int32)
    return log.periods


def ended_early(log: Log) -> Log | None:
    """Read the episodes that stop before the recording does as having ended, if any do.

    A step that meets the end of the recording is left out, since it may have ended too.
    """
    if (steps := episode_steps(log)) is None:
        return None
    is_late = steps == steps.max()
    if log.periods is not None:
        is_late |= log.periods == log.periods.max()
    stops = np.append(steps[1:] == 0, log.episodes is not None) & ~is_late
    if not stops.any():
        return None
    return rows_of(replace(log, terminated=stops, episodes=np.cumsum(steps == 0)), ~is_late)


def ending_rows(log: Log) -> Bools:
    """Mark the rows that are terminated, or that lead to a state which no row leaves."""
    if log.states is None or log.terminated.any():
        return log.terminated
    return np.bincount(log.origins, minlength=len(log.states))[log.destinations] == 0


def absorbing_states(left: Bools, stops: Ints, at_end: Bools, n_arrivals: int) -> Bools:
    """Mark the states that are never left because episodes end there, and not by chance.

    Parameters
    ----------
    left
        Marks the states from which some record goes on.
    stops, at_end
        The state in which each record stops, and whether the whole recording ends there too.
    n_arrivals
        How often any state is reached.
    """
    ordinary = np.count_nonzero(left[stops])
    by_chance = (ordinary + 1) / (n_arrivals - len(stops) + ordinary + 2)
    needed = max(2.0, math.log(len(left)) / -math.log(min(by_chance, 0.5)))
    attested = ~left & (np.bincount(stops, minlength=len(left)) >= needed)
    if attested[stops].mean() > 0.5:
        # Where episodes of one length end in outcomes, a rare outcome is one too.
        return ~left if at_end.all() else attested
    # A state that shows only as the recording ends is merely new.
    return attested & (np.bincount(stops[~at_end], minlength=len(left)) > 0)


def with_rewards_moved_up(log: Log) -> Log:
    """Give each transition the reward of the next. The last of an episode has none, and goes."""
    paid = np.append(follows_on(log)[1:], False)
    return rows_of(replace(log, rewards=np.roll(log.rewards, -1)), paid)


def without_time_limit(log: Log) -> Log:
    """Leave out the last step of the longest episodes, if all of them are marked as ending.

    Which of those really ended is not known, and leaving out a whole step biases nothing.
    """
    if not (ended := ending_rows(log)).any():
        return log
    steps = _required_steps(log, "time_limit")
    last = steps == steps.max()
    return rows_of(log, ~last) if ended[last].all() else log


def in_last_periods(log: Log, count: int) -> Log:
    if (periods := periods_of(log)) is None:
        raise InputError("last_periods needs a time column beside the episodes, or one long run")
    return rows_of(log, periods > int(periods.max()) - count)


def with_added_state(log: Log, addition: str) -> Log:
    """Add a last component to each state: the step, or the action of the step before."""
    steps = _required_steps(log, "add_to_state")
    labels: list[Label]
    if addition == "step":
        before, after, labels = steps, steps + 1, list(range(int(steps.max()) + 2))
    else:
        after, labels = log.choices + 1, [NO_PREVIOUS_ACTION, *log.actions.tolist()]
        before = np.where(follows_on(log), np.roll(after, 1), 0)
    components = (*(log.components or ("state",)), addition.replace("-", "_"))
    if log.states is None:
        origins, destinations = np.c_[log.origins, before], np.c_[log.destinations, after]
        return replace(log, origins=origins, destinations=destinations, components=components)
    # An ending leads nowhere, so it must not make a state of its own.
    own = np.r_[log.origins, np.where(log.terminated, log.origins, log.destinations)]
    added = np.r_[before, np.where(log.terminated, before, after)]
    positions, firsts = number_rows([own, added], [len(log.states), len(labels)])
    states = [
        (*(state if log.components else (state,)), labels[code])
        for state, code in zip(log.states[own[firsts]].tolist(), added[firsts], strict=True)
    ]
    return replace(
        log,
        states=label_array(states),
        origins=positions[: len(log)],
        destinations=positions[len(log) :],
        components=components,
        state_order=None,
    )


def _required_steps(log: Log, setting: str) -> Ints:
    if (steps := episode_steps(log)) is None:
        raise InputError(
            f"{setting} needs the rows in order of time, but many do not start where the row "
            "before ended; sort them, or name the episode and time columns"
        )
    return steps
