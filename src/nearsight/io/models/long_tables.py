"""Models from tables that hold one transition a row."""

import re
from dataclasses import replace

import numpy as np

from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, LabelIndex, show, two_readings
from nearsight.core.notes import note
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import WIDE_STATES, Header
from nearsight.io.tables.labels import (
    note_unused_pairs,
    read_labels,
    read_states,
    state_columns,
    user_order,
)
from nearsight.io.tables.table import Table
from nearsight.io.tables.unused import ask_about_endings
from nearsight.models.assembly import Transitions
from nearsight.models.distinct_rows import number_rows
from nearsight.models.state_numbers import SUM_TOLERANCE

_WILDCARD = re.compile(r"\*|[(<\[]?(any|all|every|each)([ _](state|action|other)s?)?[)>\]]?", re.I)
_STAYING = re.compile(r"\*|[(<\[]?(same|self|unchanged)([ _]state)?[)>\]]?", re.I)
_MOST_CHECKED = 1000


def read_long_table(table: Table, *, separate_rewards: bool) -> Transitions:
    """Read transitions with probabilities, rates or counts."""
    header = table.header
    columns, action = state_columns(header), header.require("action")
    advice = f"{WIDE_STATES}; " * (len(columns.before) > 1)
    after = columns.after or [header.require("next_state", advice=advice)]
    used = [*columns.before, *after, action]
    kind, chance = chance_column(header, used)
    accrual = header.guess("reward_rate", used) if kind == "rate" else None
    has_other = separate_rewards or accrual is not None
    reward = header.find("reward") if has_other else reward_column(header)
    ending, outcome = header.find("terminated"), header.find("outcome")
    cells = Cells(table, labels=[*used, ending, outcome], numbers=[chance, reward, accrual])

    ends = cells.flags(ending)
    needed = ~ends | cells.filled(columns.after[0])
    states, (origins, destinations) = read_states(cells, columns, needed=needed)
    actions, choices = read_labels(cells, action)
    note_unused_pairs(cells, columns)
    if ending is None and header.besides(cells.used):
        ask_about_endings(cells, np.isin(destinations, origins) & (destinations != origins))
    moves = Transitions(
        states=states,
        actions=actions,
        origins=origins,
        choices=choices,
        destinations=np.where(needed, destinations, NOT_FOUND),
        probabilities=cells.numbers(chance),
        ends=ends,
        place=cells.place,
        rewards=None if reward is None else cells.numbers(reward, infinite=True),
        reward_rates=None if accrual is None else cells.numbers(accrual, infinite=True),
        are_rates=kind == "rate",
        components=columns.components(header) if len(columns.before) > 1 else None,
        state_order=user_order(table, columns.before[0], states, origins, destinations),
        action_order=user_order(table, action, actions, choices),
    )
    if (negative := moves.probabilities < 0).any():
        pair = moves.describe(int(negative.argmax()))
        cells.check(negative, chance, f"is a {kind} of {pair}, so it cannot be negative")
    if outcome is not None:
        return replace(moves, probabilities=_average_outcomes(cells, outcome, moves))
    if kind != "count":
        return moves
    note("the counts were divided by each pair's total, and are taken as exact probabilities")
    return replace(moves, probabilities=moves.shares())


def chance_column(header: Header, used: list[int]) -> tuple[str, int]:
    """Return the role and position of the column that says how likely a transition is."""
    roles = ("probability", "rate", "count")
    for role in sorted(roles, key=lambda role: not header.is_named(role)):
        if (column := header.guess(role, used)) is not None:
            return role, column
    return roles[0], header.require(roles[0], advice="recorded transitions are read as a log; ")


def reward_column(header: Header) -> int:
    advice = "give rewards that are in another table with --rewards FILE (rewards= in Python); "
    return header.require_reward(advice=advice)


def check_no_shorthand(moves: Transitions, start: object) -> None:
    """Ask about a label such as * or "a|b", which a reader would take for several states."""
    count = len(moves.states)
    left = np.bincount(moves.origins, minlength=count) > 0
    reached = np.bincount(moves.destinations + 1, minlength=count + 1)[1:] > 0
    met = {text for _, text in _texts(moves.states, np.flatnonzero(reached))}
    for state, label in _texts(moves.states, np.flatnonzero(left & ~reached)):
        is_plain = label in met or (isinstance(start, str) and start == label)
        if not is_plain and (_WILDCARD.fullmatch(label) or _lists_states(label, moves.states)):
            raise _shorthand(moves, moves.origins == state, label, "several states")
    for state, label in _texts(moves.states, np.flatnonzero(reached & ~left)):
        if _STAYING.fullmatch(label):
            raise _shorthand(moves, moves.destinations == state, label, "staying put")
    actions = dict(_texts(moves.actions, np.arange(len(moves.actions))))
    symbols = [action for action, label in actions.items() if not re.search(r"\w", label)]
    if len(symbols) == 1 and actions[symbols[0]] == "*":
        starred = moves.choices == symbols[0]
        if np.isin(moves.origins[starred], moves.origins[~starred]).any():
            raise _shorthand(moves, starred, "*", "several actions")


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


def _shorthand(moves: Transitions, entries: np.ndarray, label: str, meaning: str) -> InputError:
    return two_readings(
        f"{moves.place(int(entries.argmax()))}: the label {show([label])}",
        f"it stands for {meaning}: write out a row for each, with its own label",
        "it is a label like any other: rename it",
    )


def _average_outcomes(cells: Cells, column: int, moves: Transitions) -> Floats:
    """Weigh equally the alternative models of each pair, each of which must sum to 1."""
    outcomes, codes = cells.codes(column)
    rows, probabilities = moves.grouped[0], moves.probabilities
    if len(outcomes) == 1:
        return probabilities
    groups, firsts = number_rows([rows, codes], [len(rows), len(outcomes)])
    totals = np.bincount(groups, probabilities)
    if (wrong := (np.abs(totals - 1) > SUM_TOLERANCE) & (totals > 0)).any():
        total = totals[groups[wrong[groups].argmax()]]
        rule = f"names a model whose probabilities for this pair sum to {total:.6g} and not to 1"
        cells.check(wrong[groups], column, rule)
    name = cells.table.header.names[column]
    note(f"column {name!r} numbers {len(outcomes):,} alternative models, which were averaged")
    return probabilities / np.maximum(np.bincount(rows[firsts], totals > 0), 1)[rows]
