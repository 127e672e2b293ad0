"""What every form of table comes to, and the questions asked before it becomes a model.

The data is never bent to fit. Before rows are added up, probabilities rescaled or a reward dropped,
we look for something unused that would explain the misfit, and stop to ask if there is.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, LabelIndex, label_array, show, two_readings
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.io.tables.cells import MISSING, Cells
from nearsight.io.tables.columns import Header, how_to_name, plain_name
from nearsight.io.tables.labels import read_labels
from nearsight.io.tables.unused import PERIOD_NAMES, ask_about_amounts, ask_about_endings, question
from nearsight.models.assembly import Transitions
from nearsight.models.distinct_rows import number_rows
from nearsight.models.state_numbers import (
    SILENT_ROUNDING,
    SUM_TOLERANCE,
    start_distribution,
    terminal_mask,
)

_WILDCARD = re.compile(r"\*|[(<\[]?(any|all|every|each)([ _](state|action|other)s?)?[)>\]]?", re.I)
_STAYING = re.compile(r"\*|[(<\[]?(same|self|unchanged)([ _]state)?[)>\]]?", re.I)
_MOST_CHECKED = 1000


@dataclass(frozen=True, kw_only=True, eq=False)
class TableTransitions(Transitions):
    """Transitions as a table gave them.

    Attributes
    ----------
    periods
        Where the model changes with time, the periods in order and each entry's position in them.
    unpaid
        The source, states and actions of rewards that were given for pairs with no transitions.
    """

    periods: tuple[Labels, Ints] | None = None
    unpaid: tuple[str, Ints, Ints] | None = None

    def model(self, *, terminal: Any = None, start: Any = None) -> Model:
        terminal = terminal_mask(self.states, terminal)
        _ask_about_shorthand(self, start, terminal)
        if self.unpaid:
            _account_for_unpaid(self, terminal, *self.unpaid)
        if self.periods is None:
            return super().model(terminal=terminal, start=start)
        count = len(self.periods[0])
        first = np.pad(start_distribution(self.states, start), (0, (count - 1) * len(self.states)))
        return (
            _by_period(self, *self.periods)
            .rows()
            .model(terminal=np.tile(terminal, count), start=first)
        )


def with_other_columns(
    transitions: TableTransitions,
    cells: Cells,
    rows: Ints | slice,
    *,
    kind: str,
    states: list[int],
    reward: int | None,
) -> TableTransitions:
    """Account for a table's other columns, and turn counts into probabilities.

    `rows` gives each entry's row of `cells`, and `kind` is "probability", "rate" or "count".
    `states` and `reward` are the columns that hold those.
    """
    header, groups = cells.table.header, transitions.grouped[0]
    transitions = _with_measures(transitions, cells, rows)
    time, outcome = header.find("time"), header.find("outcome")
    if time is not None:
        periods, codes = read_labels(cells, time)
        if periods.dtype == object:
            raise InputError(
                f"column {header.show([time])} of {header.source} must number the periods"
            )
        transitions = replace(transitions, periods=(periods, codes[rows]))
        groups = _subdivided(groups, codes[rows])
    models = groups if outcome is None else _subdivided(groups, cells.codes(outcome)[1][rows])
    if cells.unused():
        _ask_about_repeats(transitions, cells, rows, models, kind)
        if kind == "probability":
            _ask_about_shortfall(transitions.probabilities, cells, rows, models)
        ask_about_amounts(cells, reward, states)
        if not transitions.ends.any():
            origins, destinations = transitions.origins, transitions.destinations
            leads_on = np.zeros(len(cells), bool)
            moves_on = np.isin(destinations, origins) & (destinations != origins)
            leads_on[np.arange(len(cells))[rows][moves_on]] = True
            ask_about_endings(cells, leads_on)
    weights = transitions.probabilities
    if kind == "count":
        note("the counts were divided by each pair's total, and are taken as exact probabilities")
        weights = weights / np.maximum(np.bincount(models, weights), np.finfo(float).tiny)[models]
    if outcome is not None and models.max() > groups.max():
        totals = np.bincount(models, weights)[models]
        if kind != "rate" and (wrong := (np.abs(totals - 1) > SUM_TOLERANCE) & (totals > 0)).any():
            raise InputError(
                f"{cells.place(np.arange(len(cells))[rows][wrong.argmax()], outcome)} names a "
                f"model whose probabilities for this pair sum to {totals[wrong][0]:.6g}, not 1"
            )
        firsts = np.unique(models, return_index=True)[1]
        counts = np.bincount(groups[firsts], totals[firsts] > 0)
        weights = weights / np.maximum(counts, 1)[groups]
        note(
            f"column {header.show([outcome])} numbers {counts.max():,.0f} alternative models, "
            f"which were averaged"
        )
    if weights is transitions.probabilities:
        return transitions  # which keeps the grouping that it has cached
    return replace(transitions, probabilities=weights)


def measure_columns(header: Header, *, are_rates: bool = False) -> list[int]:
    """Return the columns of measures, with any duration among them."""
    if are_rates and header.is_named("duration"):
        raise InputError(f"{header.source} has rates, which already say how long each step takes")
    duration = None if are_rates else header.guess("duration")
    return header.find_all("measure") + ([] if duration is None else [duration])


def _with_measures(
    transitions: TableTransitions, cells: Cells, rows: Ints | slice
) -> TableTransitions:
    """Read those columns. `rows` gives each entry's row of `cells`."""
    header = cells.table.header
    columns = measure_columns(header, are_rates=transitions.are_rates)
    measures = {header.names[one]: cells.numbers(one, blank=0.0)[rows] for one in columns}
    if columns == header.find_all("measure"):
        return replace(transitions, measures=measures) if columns else transitions
    column = columns[-1]
    cells.check(cells.numbers(column) < 0, column, "is a duration, so it cannot be negative")
    if not header.is_named("duration"):
        note(
            f"column {header.show([column])} says how long each step takes, so averages and "
            "discounts are per unit of that time"
        )
    return replace(transitions, measures=measures, duration=header.names[column])


def _subdivided(groups: Ints, codes: Ints) -> Ints:
    """Number the groups anew, so that entries with different codes are apart."""
    return number_rows([groups, codes], [int(groups.max()) + 1, int(codes.max()) + 1])[0]


def _ask_about_repeats(
    transitions: Transitions, cells: Cells, rows: Ints | slice, groups: Ints, kind: str
) -> None:
    """Stop at an unused column that splits the table into several models, such as one a period."""
    header, weights = cells.table.header, transitions.probabilities
    if kind == "probability":
        repeats = bool((np.bincount(groups, weights) > 1.5).any())
    else:  # Counts and rates add up, so only a table that repeats most of its rows is in doubt.
        moves = _subdivided(groups, transitions.destinations + 1)
        repeats = (np.bincount(moves)[moves] > 1).mean() >= 0.5
    found, n_states = [], np.count_nonzero(np.bincount(transitions.origins))
    for column in cells.unused():
        is_period = plain_name(header.names[column]) in PERIOD_NAMES
        if not (repeats or is_period):
            continue
        codes = cells.peek(column).rank("dense").fill_null(0).to_numpy().astype(np.int32)[rows]
        if kind == "probability":
            totals = np.bincount(_subdivided(groups, codes), weights)
            splits = np.mean((np.abs(totals - 1) <= SUM_TOLERANCE) | (totals == 0)) > 0.5
        else:
            splits = 2 * codes.max() <= len(codes) and _subdivided(moves, codes).max() > moves.max()
        # With no repeats, a period still matters if it says when a state's actions are available.
        by_state = _subdivided(transitions.origins, codes).max() >= n_states
        if (repeats and splits) or (is_period and by_state):
            found.append((not is_period, codes.max(), column))
    if not found:
        return
    column = min(found)[-1]
    name = header.names[column]
    readings = [
        f"the model changes with it, each period leads to the next, and the last ends: "
        f"{how_to_name('time', name)}",
        f"it names alternative models to average: {how_to_name('outcome', name)}",
        "it is a part of the state or the action: add it to their labels",
    ]
    if header.is_named("time") or np.isnan(cells.peek_numbers(column)).any():
        del readings[0]
    evidence = "tells apart rows of the same state" + " and action" * bool(repeats)
    raise question(
        header, column, evidence, *readings, can_ignore=kind != "probability" or not repeats
    )


def _ask_about_shortfall(
    probabilities: Floats, cells: Cells, rows: Ints | slice, groups: Ints
) -> None:
    """Stop at an unused column with which the probabilities would sum to exactly 1."""
    totals = np.bincount(groups, probabilities)
    shortfall = np.where(totals > 0, 1 - totals, 0)
    if (worst := np.abs(shortfall).max()) <= SILENT_ROUNDING:
        return
    header = cells.table.header
    for column in cells.unused():
        sums = np.bincount(groups, np.nan_to_num(cells.peek_numbers(column))[rows])
        # The rest of a pair's probability may be written once, or repeated in each of its rows.
        if any(
            np.allclose(rest, shortfall, 0, 1e-9) for rest in (sums, sums / np.bincount(groups))
        ):
            evidence = "holds just what the probabilities lack"
            reading = "it is the probability of one more next state: give that rows of its own"
        elif isinstance(rows, slice) and np.allclose(sums, totals > 0, 0, SILENT_ROUNDING):
            evidence = "sums to 1 where the probabilities do not"
            reading = f"it holds the exact ones: {how_to_name('probability', header.names[column])}"
        else:
            continue
        raise question(header, column, evidence, reading, can_ignore=worst <= SUM_TOLERANCE)


def _account_for_unpaid(
    transitions: Transitions, terminal: Bools, source: str, states: Ints, actions: Ints
) -> None:
    """Name the rewards that have no transitions, and ask about any that may be paid for stopping.

    A grid often has a number in every cell. But one for a state or an action that has no
    transitions at all was written on purpose.
    """
    possible = transitions.probabilities > 0
    is_usual = np.isin(states, transitions.origins[possible]) & np.isin(
        actions, transitions.choices[possible]
    )
    if (stopping := ~is_usual & ~terminal[states]).any():
        raise two_readings(
            f"a reward in {source} with no transitions, for "
            f"{transitions.show_pairs(states[stopping], actions[stopping])},",
            "it is paid and the episode ends: give it probability 1 of a new state, such as end",
            "it is never paid: clear it",
        )
    note(
        f"{source} has rewards with no transition, which are not used: "
        f"{transitions.show_pairs(states, actions)}"
    )


def _by_period(transitions: TableTransitions, periods: Labels, codes: Ints) -> Transitions:
    """Put the period into the state. Each leads to the next, and the last ends the episode."""
    if transitions.are_rates:
        raise InputError("a model of rates has no periods; leave out the column of time")
    count, labels = len(transitions.states), transitions.states.tolist()
    parts = labels if transitions.components else [(label,) for label in labels]
    ends = transitions.ends | (codes == len(periods) - 1)
    note(f"each state is now a period and a state, and an episode ends after period {periods[-1]}")
    by_state = transitions.state_rewards
    return replace(
        transitions,
        states=label_array([(period, *part) for period in periods.tolist() for part in parts]),
        components=("period", *(transitions.components or ["state"])),
        state_order=None,
        state_rewards=None if by_state is None else np.tile(by_state, len(periods)),
        origins=codes * count + transitions.origins,
        destinations=np.where(ends, NOT_FOUND, (codes + 1) * count + transitions.destinations),
        ends=ends,
    )


def _ask_about_shorthand(transitions: Transitions, start: object, is_terminal: Bools) -> None:
    """Ask about a label such as * or "a|b", which a reader would take for several states."""
    count = len(transitions.states)
    left = np.bincount(transitions.origins, minlength=count) > 0
    reached = np.bincount(transitions.destinations + 1, minlength=count + 1)[1:] > 0
    met = {text for _, text in _texts(transitions.states, np.flatnonzero(reached))}
    for state, label in _texts(transitions.states, np.flatnonzero(left & ~reached)):
        is_plain = label in met or (isinstance(start, str) and start == label)
        if not is_plain and (
            _WILDCARD.fullmatch(label) or _lists_states(label, transitions.states)
        ):
            raise _shorthand(transitions, transitions.origins == state, label, "several states")
    for state, label in _texts(transitions.states, np.flatnonzero(reached & ~left)):
        if _STAYING.fullmatch(label):
            raise _shorthand(transitions, transitions.destinations == state, label, "staying put")
        if re.match(MISSING, label) and not is_terminal[state]:
            entries = (transitions.destinations == state) & ~transitions.ends
            if entries.any():
                raise two_readings(
                    f"{transitions.place(int(entries.argmax()))}: the next state {label!r}",
                    f"the episode ends: give --terminal {label} (terminal= in Python)",
                    "it is not known: fill it in",
                )
    actions = dict(_texts(transitions.actions, np.arange(len(transitions.actions))))
    symbols = [action for action, label in actions.items() if not re.search(r"\w", label)]
    if len(symbols) == 1 and actions[symbols[0]] == "*":
        starred = transitions.choices == symbols[0]
        if np.isin(transitions.origins[starred], transitions.origins[~starred]).any():
            raise _shorthand(transitions, starred, "*", "several actions")


def _texts(labels: Labels, positions: Ints) -> list[tuple[int, str]]:
    positions = positions[:_MOST_CHECKED]
    found = zip(positions.tolist(), labels[positions].tolist(), strict=True)
    return [
        (position, part)
        for position, label in found
        for part in (label if isinstance(label, tuple) else [label])
        if isinstance(part, str)
    ]


def _lists_states(label: str, states: Labels) -> bool:
    parts = re.split(r"\s*(?:[|,;/+&–]|(?<=\w)-|\.\.+| (?:or|and|to) )\s*", label)
    if len(parts) < 2 or len(states) > _MOST_CHECKED:
        return False
    return bool((LabelIndex(states).find_all(parts) != NOT_FOUND).all())


def _shorthand(transitions: Transitions, entries: Bools, label: str, meaning: str) -> InputError:
    return two_readings(
        f"{transitions.place(int(entries.argmax()))}: the label {show([label])}",
        f"it stands for {meaning}: write out a row for each, with its own label",
        "it is a label like any other: rename it",
    )
