"""Models from tables that have a column for each next state."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, find_any_case, label_array, two_readings
from nearsight.io.models.long_tables import check_actions, reward_column
from nearsight.io.models.transitions import TableTransitions, measure_columns, with_other_columns
from nearsight.io.tables.cells import MISSING, Cells
from nearsight.io.tables.columns import TOTAL, cost_evidence, count_known, how_to_name, plain_name
from nearsight.io.tables.labels import order_met, read_labels, unify_labels, user_order
from nearsight.io.tables.numbers import numbers_in
from nearsight.io.tables.table import Table
from nearsight.io.tables.unused import holds_labels, question
from nearsight.models.distinct_rows import number_rows
from nearsight.models.state_numbers import SILENT_ROUNDING, SUM_TOLERANCE

_LAYOUTS = (
    "stack the matrices of all actions under the columns state, action and reward, or put each on "
    "a sheet of a workbook, beside a sheet called Rewards or Costs"
)
_NUMBERED = re.compile(r"(\D+?)(\d+|[ _.][^\W\d_]+)\W*")
_PROBABILITY_STEMS = ("p", "pr", "prob", "probability")
# Of this many columns that name no row, every subset is tried.
_MOST_STRAYS = 8
_PREFIX = re.compile(r"^(?:(?:to|next|state|prob|pr|p)[ _.:]*|->\s*|→\s*)+[(\[]?(.+?)[)\]]?$", re.I)


class WideBlock(NamedTuple):
    """Probabilities with a row for each row of `cells`, and the next state of each column."""

    cells: Cells
    probabilities: Floats
    next_states: list[str]


def is_wide(table: Table) -> bool:
    """Tell whether a table's columns are named for the states in its rows.

    Two other ways of laying out probabilities side by side are refused here, by name.
    """
    header, states = table.header, _listed_states(table)
    if any(header.names[column] not in states for column in header.find_all("next_state")):
        return False
    _refuse_bare_matrix(table)
    _ask_about_successor_lists(table, states)
    state = _state_column(table)
    names = [name for column, name in enumerate(header.names) if name and column != state]
    if len(set(names)) < len(names) and not header.find_all("state"):
        return False
    hits = len(states & set(_states_named(names, states)))
    # Beside the states there are an action and a reward, or nothing in a single matrix.
    needed = min(len(states), len(names) - 2) if header.find_all("action") else len(names) + 1
    return hits > 0 and 2 * hits >= needed


def read_wide_table(table: Table, *, separate_rewards: bool) -> TableTransitions:
    """Read a row for each pair: its state, action and reward, and each next state's probability."""
    header = table.header
    action = header.guess("action")
    if action is None or header.names[action] in _listed_states(table):
        raise InputError(
            f"{header.source} looks like one matrix of probabilities, with no action column; "
            f"{_LAYOUTS}"
        )
    state = _state_column(table)
    reward = header.find("reward") if separate_rewards else reward_column(header)
    if separate_rewards and reward is not None and header.names[reward] in _listed_states(table):
        reward = None
    listed = table.collect(table.rows.select(table.text(state).unique())).to_series()
    layers = [column for role in ("time", "outcome") for column in header.find_all(role)]
    block = read_block(
        table,
        set(listed.drop_nulls()),
        labels=[state, action, *layers],
        reward=reward,
        measures=measure_columns(header),
    )
    cells = block.cells
    check_actions(cells, action)
    actions, choices = read_labels(cells, action)
    transitions, origins, rows = block_transitions([block], state, choices, actions)
    transitions = replace(transitions, action_order=user_order(table, action, actions, choices))
    if reward is not None:
        possible = block.probabilities.sum(axis=1) > 0
        paid = cells.numbers(reward, needed=possible, infinite=True)
        idle = ~possible & np.isfinite(paid) & (paid != 0)
        transitions = replace(
            transitions,
            rewards=paid[rows],
            cost_evidence=cost_evidence(header, reward, paid),
            unpaid=(header.source, origins[idle], choices[idle]) if idle.any() else None,
        )
    transitions = with_other_columns(
        transitions, cells, rows, kind="probability", states=[state], reward=reward
    )
    if not layers:
        cells.check_distinct(
            number_rows([origins, choices], [len(transitions.states), len(actions)])[0],
            action,
            "pair",
        )
    return transitions


def read_block(
    table: Table,
    states: Collection[str],
    *,
    labels: list[int],
    reward: int | None = None,
    measures: Sequence[int] = (),
) -> WideBlock:
    """Read the columns named for `states`, and those of next states that have no row."""
    header = table.header
    others = [
        column for column in header.besides([*labels, reward, *measures]) if header.names[column]
    ]
    names = dict(zip(others, _states_named([header.names[c] for c in others], states), strict=True))
    strays = [
        column
        for column in others
        if names[column] not in states
        and not TOTAL.fullmatch(names[column])
        and _may_hold_probabilities(table.sample[:, column])
    ]
    columns = [column for column in others if names[column] in states]
    cells = Cells(table, labels=labels, numbers=[reward, *measures, *columns, *strays])
    if reward is None and len(labels) == 1:
        cells.drop_remarks(
            labels[0], columns + strays, lambda texts: np.isin(texts, list(names.values()))
        )
    probabilities = _probabilities(cells, columns)
    if strays:
        absorbing = _absorbing_columns(cells, probabilities.sum(axis=1), strays)
        cells.set_aside([column for column in strays if column not in absorbing])
        probabilities = np.hstack([probabilities, _probabilities(cells, absorbing)])
        columns += absorbing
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
    if (totals == 0).any():
        # A mark such as NA may stand for an unavailable row, but beside zeros it is an unknown.
        has_zero = np.any([cells.peek_numbers(column) == 0 for column in columns], axis=0)
        for column in columns:
            cells.numbers(column, needed=(totals == 0) & has_zero & cells.filled(column))
    next_states = [names[column] for column in columns]
    if len(set(next_states)) < len(columns):
        again = next(c for n, c in enumerate(columns) if names[c] in next_states[:n])
        raise InputError(f"{table.place(-1, again)} names {names[again]!r} a second time")
    return WideBlock(cells, probabilities, next_states)


def block_transitions(
    blocks: list[WideBlock], state: int, choices: Ints, actions: Labels
) -> tuple[TableTransitions, Ints, Ints]:
    """List the entries that are not 0, given the state's column and each row's action.

    Rows are counted through all the blocks. Also return each row's state, and each entry's row.
    """
    coded = [block.cells.codes(state) for block in blocks]
    texts = [own for own, _ in coded] + [pl.Series(b.next_states, dtype=pl.String) for b in blocks]
    n_leading = sum(len(own) for own, _ in coded)
    states, positions = unify_labels(blocks[0].cells, state, pl.concat(texts), n_leading)
    parts = np.split(positions, np.cumsum([len(own) for own in texts])[:-1])
    origins = np.concatenate([own[codes] for own, (_, codes) in zip(parts, coded, strict=False)])
    first_rows = np.cumsum([0, *(len(block.cells) for block in blocks)])
    entries = []
    for block, reached, first in zip(blocks, parts[len(blocks) :], first_rows, strict=False):
        row, column = np.nonzero(block.probabilities)
        entries.append((row + first, reached[column], block.probabilities[row, column]))
    rows, destinations, probabilities = map(np.concatenate, zip(*entries, strict=True))
    if not rows.size:
        raise InputError(f"{blocks[0].cells.table.header.source} holds no probabilities")

    def place(entry: int) -> str:
        block = int(np.searchsorted(first_rows, rows[entry], "right")) - 1
        return blocks[block].cells.place(rows[entry] - first_rows[block])

    transitions = TableTransitions(
        states=states,
        actions=actions,
        origins=origins[rows],
        choices=choices[rows],
        destinations=destinations,
        probabilities=probabilities,
        ends=np.zeros(len(rows), bool),
        place=place,
        state_order=order_met(len(states), origins, positions[n_leading:]),
    )
    return transitions, origins, rows


def _probabilities(cells: Cells, columns: list[int]) -> Floats:
    numbers = [cells.numbers(column, blank=0.0) for column in columns]
    for column, own in zip(columns, numbers, strict=True):
        cells.check(own < 0, column, "is a probability, so it cannot be negative")
    return np.array(numbers).T.reshape(len(cells), len(columns))


def _absorbing_columns(cells: Cells, totals: Floats, strays: list[int]) -> list[int]:
    """Choose the columns, of those that name no row, which bring the rows' `totals` nearest 1."""
    header = cells.table.header
    numbers = {column: np.nan_to_num(cells.peek_numbers(column)) for column in strays}
    whole = 100 if totals.max() > 2 else 1

    def misfit(columns: Iterable[int]) -> Floats:
        return np.abs(sum((numbers[column] for column in columns), totals) / whole - 1)

    sizes = range(len(strays) + 1) if len(strays) <= _MOST_STRAYS else (0, 1, len(strays))
    subsets = (subset for size in sizes for subset in combinations(strays, size))
    chosen = list(min(subsets, key=lambda subset: misfit(subset).sum()))
    possible = misfit(chosen) < 1
    before, after = (misfit(own)[possible].max(initial=0) for own in ([], chosen))
    # Rounding could explain so small a shortfall as well, unless the columns make it up exactly.
    doubtful = [column for column in chosen if not header.names[column].lower().startswith("to_")]
    if doubtful and before <= SUM_TOLERANCE and after > SILENT_ROUNDING:
        reading = f"it is a next state with no row: head it to_{header.names[doubtful[0]]}"
        raise question(header, doubtful[0], "brings the probabilities nearer to 1", reading)
    return chosen


def _refuse_bare_matrix(table: Table) -> None:
    header = table.header
    if len(header.names) < 2 or header.find_all("action") or len(table.sample) > len(header.names):
        return
    cells = numbers_in(table.sample.fill_null("0").unpivot()["value"])
    numbers = cells.to_numpy().reshape(table.sample.shape, order="F")
    if len(numbers) and np.allclose(numbers.sum(axis=1), 1, atol=SUM_TOLERANCE):
        raise InputError(
            f"{header.source} looks like one matrix of probabilities, but a model also needs a "
            f"state at the start of each row, actions and rewards; {_LAYOUTS}"
        )


def _ask_about_successor_lists(table: Table, states: Collection[str]) -> None:
    """Stop at columns such as next1, p1, next2, p2, where p1 is not the probability of state 1."""
    header, families = table.header, defaultdict(list)
    for column in header.unknown():
        if numbered := _NUMBERED.fullmatch(header.names[column]):
            families[plain_name(numbered[1])].append(column)
    probabilities = next((families[stem] for stem in _PROBABILITY_STEMS if stem in families), [])
    for stem, columns in families.items():
        if (
            len(columns) == len(probabilities) > 1
            and stem not in (*_PROBABILITY_STEMS, "r", "reward", "cost")
            and holds_labels(table, columns[0], label_array(list(states)))
        ):
            names = ",".join(header.names[column] for column in columns)
            raise two_readings(
                f"{header.source}, whose columns {header.show(columns)} hold states,",
                f"they are the next states, and {header.show(probabilities)} their probabilities: "
                "give each its own row, under the headings next_state and probability",
                f"they have no bearing: {how_to_name('ignore', names)}",
            )


def _state_column(table: Table) -> int:
    return (table.header.find_all("state") or [0])[0]


def _listed_states(table: Table) -> set[str]:
    return set(table.sample[:, _state_column(table)].drop_nulls())


def _states_named(names: list[str], states: Collection[str]) -> list[str]:
    """Return the state that each column is named for, or else its bare name."""
    known, bare = label_array(list(states)), [_state_named(name, states) for name in names]
    return [
        name if position == NOT_FOUND or count_known([name], {}) else known[position]
        for name, position in zip(bare, find_any_case(bare, known), strict=True)
    ]


def _state_named(name: str, states: Collection[str]) -> str:
    """Return the state that a column is named for, as in "worn", "to_worn" or "P(worn)"."""
    if name in states or not (match := _PREFIX.match(name)):
        return name
    # A prefix that is set apart can be told even from the name of a state that has no row.
    return match[1] if match[1] in states or not name[match.start(1) - 1].isalnum() else name


def _may_hold_probabilities(cells: pl.Series) -> bool:
    """Tell whether every cell is missing, or a number from 0 to 100."""
    filled = cells.drop_nulls()
    filled = filled.filter(~filled.str.contains(MISSING) & filled.str.contains(r"\w"))
    numbers = numbers_in(filled)
    return not numbers.has_nulls() and numbers.is_between(0, 100).all()
