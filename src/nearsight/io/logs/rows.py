"""What panels and lists of transitions read alike: states, endings and missing values."""

from collections.abc import Callable
from copy import copy
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearsight.core.aliases import Bools, Floats, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import counted
from nearsight.core.log import Log
from nearsight.core.notes import note
from nearsight.io.logs.columns import LogColumns
from nearsight.io.tables.cells import MISSING, Cells
from nearsight.io.tables.columns import cost_evidence, plain_name
from nearsight.io.tables.labels import (
    log_order,
    read_labels,
    read_states,
)
from nearsight.models.distinct_rows import number_rows

# With more states missing than this, empty cells must mean something else, such as ditto.
_MOST_MISSING = 0.4
# With fewer rows than this, a state and action is treated like the log as a whole.
_FEWEST_ROWS = 3

# The labels, unless states are vectors; and each row's state, and next state if it has one.
RowStates = tuple[Labels | None, list[Any]]


class RowSettings(NamedTuple):
    """The settings of `read_log` that say what the rows mean."""

    early_exit: str | None
    reward_row: str | None
    action_row: str | None
    time_limit: str | None
    reset_rows: str | None


class Endings(NamedTuple):
    terminated: Bools
    truncated: Bools


class Censoring(NamedTuple):
    """Marks on rows: those that end, go on to a row, or go on unseen; and the last period's."""

    ends: Bools
    follows: Bools
    lost: Bools
    is_final: Bools


def read_endings(cells: Cells, roles: LogColumns) -> Endings:
    terminated, truncated = cells.flags(roles.terminated), cells.flags(roles.truncated)
    if roles.continues is None:
        name = "" if roles.terminated is None else cells.table.header.names[roles.terminated]
        # Where it is set at every truncation, Gym's `done` stands for either way of stopping.
        if "done" in plain_name(name) and truncated.any() and terminated[truncated].all():
            note(f"rows that are both {name!r} and truncated are taken to be time limits")
            terminated &= ~truncated
        return Endings(terminated, truncated)
    goes_on = cells.goes_on(roles.continues)
    # An episode that is done, but has a discount, has only run out of time.
    return Endings(~goes_on, truncated | (terminated & goes_on))


def missing_states(cells: Cells, roles: LogColumns, *, after: bool = False) -> Bools:
    """Mark the rows whose state, or next state, is empty or says that it is missing."""
    columns = roles.states.after if after else roles.states.before
    if roles.are_vectors:
        # A next state that lacks only some numbers is a slip, which is refused later.
        return reduce(and_ if after else or_, map(cells.missing, columns))
    marks = (_missing_marks(cells.texts(own), after=after) for own in roles.states.before)
    return reduce(or_, map(cells.missing, columns, marks))


def _missing_marks(labels: pl.Series, *, after: bool) -> str:
    """Return a pattern for the texts that are no state, given those of the column of states."""
    doubtful = {"sign": r"^(\?|\.|--?)$", "word": "(?i)^(none|unknown)$"}
    others = labels.filter(~labels.str.contains("|".join([MISSING, *doubtful.values()])))
    if others.is_empty():
        return MISSING
    if others.str.contains("^[A-Z]{2}$").all():
        return "^(NaN|nan|null|#N/A)$"  # Among codes such as EU and US, NA is one more.
    marks = [MISSING, "^missing$"]
    if others.str.contains(r"\w").all():
        marks.append(doubtful["sign"])
    if not others.cast(pl.Float64, strict=False).has_nulls():
        marks.append(doubtful["word"])
    elif after and "None" not in labels:
        marks.append("(?-i)^None$")
    return "|".join(marks)


def known_states(cells: Cells, roles: LogColumns, spared: Bools | bool = False) -> Bools:
    """Mark the rows whose own state was recorded, and note the others unless they are `spared`."""
    unknown = missing_states(cells, roles)
    if count := np.count_nonzero(lost := unknown & np.logical_not(spared)):
        first, rows = cells.place(lost.argmax(), roles.states.before[0]), counted(count, "row")
        if count > _MOST_MISSING * len(cells):
            raise InputError(
                f"{first}: the state is missing, as it is in {rows} of {len(cells):,}; it must be "
                "filled in, even where it is the same as in the row above"
            )
        note(
            f"the state is missing in {rows}, so the steps from and to those are left out; "
            f"the first is {first}"
        )
    return ~unknown


def row_states(
    cells: Cells, roles: LogColumns, known: Bools, leads_on: Bools | None = None
) -> RowStates:
    """Read the states. Rows that are not `known` get any, and only some lead on to a next one."""
    before, after = roles.states
    states: Labels | None = None
    sides: list[Any]
    if roles.are_vectors:
        sides = [np.column_stack([cells.numbers(column, needed=known) for column in before])]
        if after:
            sides.append(np.column_stack([cells.numbers(c, needed=leads_on) for c in after]))
            np.copyto(sides[1], sides[0], where=~np.isfinite(sides[1]))
    elif known.all():
        states, sides = read_states(cells, roles.states, needed=leads_on)
    else:
        part = copy(cells)
        part.keep(known)
        states, sides = read_states(
            part, roles.states, needed=None if leads_on is None else leads_on[known]
        )
        sides = [side[known.cumsum() - 1] for side in sides]
    return states, sides


def read_rewards(cells: Cells, roles: LogColumns, needed: Bools | None = None) -> Floats:
    """Read the rewards, which are NaN where they are missing and not `needed`."""
    rewards = cells.numbers(roles.reward, blank=np.nan)
    if needed is not None:
        advice = ". If nothing was earned, write 0; if the reward is not known, clear the state too"
        cells.check(np.isnan(rewards) & needed, roles.reward, "must be a finite number", advice)
    return rewards


def note_payoffs(count: int | np.integer) -> None:
    note(
        f"a last row's reward is added to the step that led there, in {counted(count, 'episode')} "
        "whose last row has no action; to leave it out, give --reward-row action"
    )


def every_row(
    cells: Cells,
    roles: LogColumns,
    read: RowStates,
    *,
    acting: Bools,
    rewards: Floats,
    terminated: Bools,
) -> Log:
    """Return a log of the rows as they come. Only those `acting` need an action."""
    table, (states, sides) = cells.table, read
    advice = ". If nothing was done, write none; if the action is not known, clear the state too"
    cells.check(cells.missing(roles.action) & acting, roles.action, "must be filled in", advice)
    actions, choices = read_labels(cells, roles.action, needed=acting)
    has_parts = roles.are_vectors or len(roles.states.before) > 1
    return Log(
        states=states,
        actions=actions,
        origins=sides[0],
        choices=choices,
        rewards=rewards,
        destinations=sides[-1],
        terminated=terminated,
        components=roles.states.components(table.header) if has_parts else None,
        state_order=None
        if states is None
        else log_order(table, roles.states.before[0], states, *sides),
        action_order=log_order(table, roles.action, actions, choices),
        cost_evidence=cost_evidence(table.header, roles.reward, rewards),
    )


def balancing_endings(
    cells: Cells, roles: LogColumns, log: Log, in_order: Callable[[Ints], Ints], marks: Censoring
) -> Bools:
    """Mark the endings that would overstate leaving, among the rows of `log` once `in_order`.

    A row that ends is a transition by itself, but one that goes on needs its next state. Where
    some of those are missing, as great a share of the endings must be left out.
    """
    if not (marks.ends.any() and marks.lost.any()):
        return np.zeros(len(cells), bool)
    # The log lacks the actions of rows that are no transitions.
    actions, pairs = cells.codes(roles.action, needed=cells.filled(roles.action))
    pairs += 1
    if log.states is not None:
        pairs = number_rows([log.origins, pairs], [len(log.states), len(actions) + 1])[0]
    surplus = _surplus_endings(marks, in_order(pairs))
    if count := np.count_nonzero(surplus):
        note(
            f"left out: {counted(count, 'ending')} in {cells.table.header.source}, in proportion "
            "to the rows that go on unseen; keeping them all would overstate leaving"
        )
    return surplus


def _surplus_endings(marks: Censoring, pairs: Ints) -> Bools:
    """Mark the endings to leave out. `pairs` numbers each row's state and action.

    In the last period these are all, and before it the share that was lost of those going on.
    A pair that always ends has nothing to be in proportion to, and keeps its rewards.
    """
    # Most rows go on to another, and need only be counted.
    others, visits = np.flatnonzero(~marks.follows), np.bincount(pairs)
    surplus, pairs = np.zeros(len(pairs), bool), pairs[others]
    ends, lost, is_final = marks.ends[others], marks.lost[others], marks.is_final[others]
    ended, stopped, missed, cut = (
        np.bincount(pairs, rows, len(visits))
        for rows in (ends, None, lost & ~is_final, lost & is_final)
    )
    went_on = visits - stopped + missed
    is_known = ended + went_on + cut >= _FEWEST_ROWS
    overall = missed.sum() / max(went_on.sum(), 1)
    shares = np.where(is_known, missed / np.maximum(went_on, 1), overall)
    earlier = np.flatnonzero(ends & ~is_final)
    earlier = earlier[np.argsort(pairs[earlier], kind="stable")]
    # Evenly spaced, which adds less noise than a draw would.
    surplus[others[earlier]] = np.diff(np.rint(np.cumsum(shares[pairs[earlier]])), prepend=0) > 0
    if cut.any():
        always_ends = is_known & (went_on + cut == 0)
        surplus[others[ends & is_final & ~always_ends[pairs]]] = True
    return surplus
