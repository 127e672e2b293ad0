"""Models from tables that have a column for each next state."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import folded
from nearsight.core.notes import note
from nearsight.io.models.long_tables import reward_column
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import TOTAL, count_known
from nearsight.io.tables.labels import order_met, read_labels, unify_labels, user_order
from nearsight.io.tables.numbers import any_number
from nearsight.io.tables.table import Table
from nearsight.models.assembly import Transitions
from nearsight.models.distinct_rows import number_rows
from nearsight.models.state_numbers import SUM_TOLERANCE

_PREFIX = re.compile(r"^(?:(?:to|next|state|prob|pr|p)[ _.:]*|->\s*|→\s*)+[(\[]?(.+?)[)\]]?$", re.I)


class Block(NamedTuple):
    """Probabilities with a row for each row of `cells`, and the next state of each column."""

    cells: Cells
    probabilities: Floats
    next_states: list[str]


def is_wide(table: Table) -> bool:
    """Tell whether a table's columns are named for the states in its rows."""
    header = table.header
    states, state = _listed_states(table), _state_column(table)
    names = [name for column, name in enumerate(header.names) if name and column != state]
    if len(set(names)) < len(names) and not header.find_all("state"):
        return False
    hits = len(states & set(_states_named(names, states)))
    # Beside the states there are an action and a reward, or nothing in a bare matrix.
    needed = min(len(states), len(names) - 2) if header.find_all("action") else len(names) + 1
    return hits > 0 and 2 * hits >= needed and not _is_long(table)


def read_wide_table(table: Table, *, separate_rewards: bool) -> Transitions:
    """Read a row for each pair: its state, action and reward, and each next state's probability."""
    header = table.header
    action = header.guess("action")
    if action is None or header.names[action] in _listed_states(table):
        raise InputError(
            f"{header.source} looks like one matrix of probabilities, with no action column; stack "
            "the matrices of all actions under the columns state, action and reward, or put each "
            "on a sheet of a workbook, beside a sheet called Rewards or Costs"
        )
    state = _state_column(table)
    reward = header.find("reward") if separate_rewards else reward_column(header)
    if separate_rewards and reward is not None and header.names[reward] in _listed_states(table):
        reward = None
    listed = table.collect(table.rows.select(table.text(state).unique())).to_series()
    block = read_block(table, set(listed.drop_nulls()), labels=[state, action], reward=reward)
    cells = block.cells
    actions, choices = read_labels(cells, action)
    moves, rows = block_moves([block], state, [choices], actions)
    pairs = number_rows([rows.origins, choices], [len(moves.states), len(actions)])[0]
    cells.check_distinct(pairs, action, "pair")
    moves = replace(moves, action_order=user_order(table, action, actions, choices))
    if reward is None:
        return moves
    possible = block.probabilities.sum(axis=1) > 0
    if (idle := ~possible & cells.filled(reward)).any():
        note(
            f"{cells.place(idle.argmax())} has a reward but no probabilities, so it is unavailable"
        )
    paid = cells.numbers(reward, needed=possible, infinite=True)
    return replace(moves, rewards=paid[rows.of_entries])


def read_block(
    table: Table, states: Collection[str], *, labels: list[int], reward: int | None = None
) -> Block:
    """Read the columns named for `states`, and any others that their sums fall short without."""
    header = table.header
    others = [column for column in header.besides([*labels, reward]) if header.names[column]]
    names = dict(zip(others, _states_named([header.names[c] for c in others], states), strict=True))
    known = [column for column in others if names[column] in states]
    strays = [
        column
        for column in others
        if names[column] not in states
        and not TOTAL.fullmatch(names[column])
        and _holds_chances(table.sample[:, column])
    ]
    cells = Cells(table, labels=labels, numbers=[reward, *known, *strays])
    probabilities = np.array([cells.numbers(column, blank=0.0) for column in known + strays]).T
    probabilities = probabilities.reshape(len(cells), -1)
    sums, rest = (
        probabilities[:, : len(known)].sum(axis=1),
        probabilities[:, len(known) :].sum(axis=1),
    )
    if strays and (rest[np.abs(sums - 1) > SUM_TOLERANCE] == 0).all():
        note(f"these columns of {header.source} are not used: {header.show(strays)}")
        strays, probabilities = [], probabilities[:, : len(known)]
    columns = known + strays
    if (negative := probabilities < 0).any():
        index = negative.any(axis=0).argmax()
        cells.check(
            negative[:, index], columns[index], "is a probability, so it cannot be negative"
        )
    totals = probabilities.sum(axis=1)
    if (
        (probabilities > 1).any()
        and (probabilities % 1 == 0).all()
        and not np.isin(totals, (0, 100)).all()
    ):
        raise InputError(
            f"{cells.place((totals > 1).argmax())} seems to hold counts; divide each row by its "
            "total, or list the transitions under state, action, next_state and count"
        )
    next_states = [names[column] for column in columns]
    if len(set(next_states)) < len(columns):
        again = next(c for n, c in enumerate(columns) if names[c] in next_states[:n])
        raise InputError(f"{table.place(-1, again)} names {names[again]!r} a second time")
    return Block(cells, probabilities, next_states)


class Rows(NamedTuple):
    """The state of each row of some blocks, one after another, and the row of each entry."""

    origins: Ints
    of_entries: Ints


def block_moves(
    blocks: list[Block], state: int, choices: list[Ints], actions: np.ndarray
) -> tuple[Transitions, Rows]:
    """List the entries that are not 0, given the state's column and each row's action."""
    coded = [block.cells.codes(state) for block in blocks]
    texts = [own for own, _ in coded] + [pl.Series(b.next_states, dtype=pl.String) for b in blocks]
    n_leading = sum(len(own) for own, _ in coded)
    states, positions = unify_labels(blocks[0].cells, state, pl.concat(texts), n_leading)
    parts = np.split(positions, np.cumsum([len(own) for own in texts])[:-1])
    origins = np.concatenate([own[codes] for own, (_, codes) in zip(parts, coded, strict=False)])
    first_rows = np.cumsum([0, *(len(block.cells) for block in blocks)])
    rows, destinations, probabilities = [], [], []
    for block, reached, first in zip(blocks, parts[len(blocks) :], first_rows, strict=False):
        row, column = np.nonzero(block.probabilities)
        rows.append(row + first)
        destinations.append(reached[column])
        probabilities.append(block.probabilities[row, column])
    entries = np.concatenate(rows)
    if not entries.size:
        raise InputError(f"{blocks[0].cells.table.header.source} holds no probabilities")
    moves = Transitions(
        states=states,
        actions=actions,
        origins=origins[entries],
        choices=np.concatenate(choices)[entries],
        destinations=np.concatenate(destinations),
        probabilities=np.concatenate(probabilities),
        ends=np.zeros(len(entries), bool),
        place=_placer(blocks, first_rows, entries),
        state_order=order_met(len(states), origins, positions[n_leading:]),
    )
    return moves, Rows(origins, entries)


def _placer(blocks: list[Block], first_rows: Ints, entries: Ints) -> Callable[[int], str]:
    def place(entry: int) -> str:
        block = int(np.searchsorted(first_rows, entries[entry], "right")) - 1
        return blocks[block].cells.place(entries[entry] - first_rows[block])

    return place


def _is_long(table: Table) -> bool:
    """Tell whether a next state has a column of its own, which no state is named like."""
    header, states = table.header, _listed_states(table)
    return any(header.names[column] not in states for column in header.find_all("next_state"))


def _state_column(table: Table) -> int:
    return (table.header.find_all("state") or [0])[0]


def _listed_states(table: Table) -> set[str]:
    return set(table.sample[:, _state_column(table)].drop_nulls())


def _states_named(names: list[str], states: Collection[str]) -> list[str]:
    """Return the state that each column is named for, also in another case if only one fits."""
    spellings = {folded(state): state for state in states}
    if len(spellings) < len(states):
        spellings = {}
    bare = (_state_named(name, states) for name in names)
    return [
        name if name in states or count_known([name], {}) else spellings.get(folded(name), name)
        for name in bare
    ]


def _state_named(name: str, states: Collection[str]) -> str:
    """Return the state that a column is named for, as in "worn", "to_worn" or "P(worn)"."""
    if name in states or not (match := _PREFIX.match(name)):
        return name
    # A prefix that is set apart can be told even from the name of a state that has no row.
    return match[1] if match[1] in states or not name[match.start(1) - 1].isalnum() else name


def _holds_chances(cells: pl.Series) -> bool:
    text = pl.lit(cells.drop_nulls())
    numbers = pl.select(any_number(text)).to_series()
    return not numbers.has_nulls() and numbers.is_between(0, 1).all()
