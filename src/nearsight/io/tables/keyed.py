"""Small tables of numbers that go with a problem: rewards, a start, final rewards and features.

They come as a list, with a column for each key, or as a grid of states by actions. The weights of
features have no keys, and come a number to a line.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from nearsight.core.aliases import Floats, Ints, Label, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import (
    NOT_FOUND,
    LabelIndex,
    component_headings,
    find_any_case,
    match_labels,
    show,
    spelling_hint,
)
from nearsight.core.notes import note
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import TOTAL, Columns, Header, without_flags
from nearsight.io.tables.labels import StateColumns, read_states
from nearsight.io.tables.numbers import numbers_in
from nearsight.io.tables.sources import open_table
from nearsight.io.tables.table import Table, existing_file, reading
from nearsight.io.tables.unused import ask_about_amounts

_KEYS = ("state", "action", "next_state")
# The model's labels for each role.
Known: TypeAlias = Mapping[str, Labels]
MAX_WEIGHT_BYTES = 100_000_000
# What a failed formula leaves in a spreadsheet's cell is no comment.
_COMMENT = re.compile(r"#(?!(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)\s*$).*")


class KeyedNumbers(NamedTuple):
    """Numbers, and for each role the positions of the labels that they belong to."""

    keys: dict[str, Ints]
    numbers: Floats


def open_keyed(source: Any, columns: Columns, components: Sequence[str] | None) -> Table:
    """Open a table in which a state is one column, or a column for each of its `components`."""
    table = open_table(source, columns)
    for names in (component_headings(components), components) if components else ():
        if table.header.positions(names) and not table.header.is_named("state"):
            return open_table(table, {**columns, "state": list(names)})
    return table


def key_columns(header: Header) -> list[int]:
    """Return the columns of the state, which may be a first one without a name."""
    if found := header.find_all("state"):
        return found
    return [header.require("state") if header.names[0] else 0]


def numbers_as_columns(source: Any, name: str, states: Labels) -> Any:
    """Turn a Series, or a mapping from states or pairs to numbers, into columns."""
    is_series = hasattr(source, "iloc") and source.ndim == 1
    is_mapping = isinstance(source, Mapping) and all(isinstance(n, Real) for n in source.values())
    if not (is_series or is_mapping) or not len(source):
        return source
    if is_series and None not in source.index.names:
        return source.rename(name)
    keys, numbers = zip(*source.items(), strict=True)
    is_state = not isinstance(keys[0], tuple) or LabelIndex(states).find(keys[0]) != NOT_FOUND
    levels = [keys] if is_state else zip(*keys, strict=False)
    return {**dict(zip(_KEYS, levels, strict=False)), name: numbers}


def read_listed_states(cells: Cells, columns: list[int]) -> tuple[Labels, Ints]:
    """Return the states of a table that lists each once, in order, and the row of each."""
    states, (positions,) = read_states(cells, StateColumns(columns, []))
    cells.check_distinct(positions, columns[0], "state")
    return states, np.argsort(positions)


def read_list(
    table: Table,
    keys: Mapping[str, list[int]],
    column: int,
    known: Known,
    *,
    are_rewards: bool = False,
) -> KeyedNumbers:
    """Read the numbers of one `column`, given the columns of each key. Rewards may be infinite."""
    used = [own for columns in keys.values() for own in columns]
    cells = _without_remarks(table, used, [column], known[next(iter(keys))])
    positions = {role: _locate(cells, columns, known[role]) for role, columns in keys.items()}
    is_first = pl.DataFrame(positions).select(pl.struct(pl.all()).is_first_distinct()).to_series()
    if not is_first.all():
        raise InputError(
            f"{cells.place((~is_first).arg_true()[0])} repeats the {table.header.show(used)} of an "
            f"earlier row{_told_apart(cells, used)}; keep one row for each"
        )
    if are_rewards:
        ask_about_amounts(cells, column, keys.get("state", []))
    return KeyedNumbers(positions, cells.numbers(column, infinite=are_rewards))


def grid_roles(table: Table, known: Known) -> tuple[str, str] | None:
    """Return the roles down the side and along the top of a grid, or None if it is no grid."""
    side = _side_column(table.header)
    tops = [name for column, name in enumerate(table.header.names) if name and column != side]
    sides = table.sample[:, side].drop_nulls().to_list()

    def matches(names: list[str], role: str) -> int:
        return int(np.count_nonzero(find_any_case(names, known[role]) != NOT_FOUND))

    actions_on_top = matches(tops, "action")
    if matches(tops, "state") * matches(sides, "action") > actions_on_top * matches(sides, "state"):
        return "action", "state"
    return ("state", "action") if actions_on_top else None


def read_grid(table: Table, roles: tuple[str, str], known: Known) -> KeyedNumbers:
    """Read a cell for each state and action. The result is NaN where a cell is blank."""
    header, (down, across) = table.header, roles
    keys = header.find_all("state") if header.is_named("state") else [_side_column(header)]
    others = [column for column in header.besides(keys) if header.names[column]]
    found = find_any_case([header.names[column] for column in others], known[across])
    # A column of numbers with an unknown heading is refused, since it may be a misspelt label.
    labels = {
        column: header.names[column] if position == NOT_FOUND else known[across][position]
        for column, position in zip(others, found, strict=True)
        if position != NOT_FOUND or _holds_numbers(table, column)
    }
    columns = list(labels)
    tops = match_labels(
        labels.values(),
        known[across],
        what=f"{across}s that have transitions",
        place=lambda index: table.place(-1, columns[index]),
    )
    cells = _without_remarks(table, keys, columns, known[down])
    sides = _locate(cells, keys, known[down], any_case=True)
    cells.check_distinct(sides, keys[0], down)
    numbers = [cells.numbers(column, infinite=True, blank=np.nan) for column in columns]
    positions = {down: np.tile(sides, len(tops)), across: np.repeat(tops, len(sides))}
    return KeyedNumbers(positions, np.concatenate(numbers))


@without_flags()
def read_state_values(
    source: Any, states: Labels, components: tuple[str, ...] | None = None
) -> Floats:
    """Return the numbers of a table of states, in the order of `states`. Those left out get 0."""
    table = open_keyed(numbers_as_columns(source, "value", states), {}, components)
    header, keys = table.header, key_columns(table.header)
    # A policy's table has its actions too.
    others = [c for c in header.besides([*keys, header.find("action")]) if header.names[c]]
    others = [column for column in others if _holds_numbers(table, column)] or others
    if len(others) != 1:
        raise InputError(
            f"{header.source} must have one column of numbers beside the state, "
            f"and has {header.show(others) or 'none'}"
        )
    listed = read_list(table, {"state": keys}, others[0], {"state": states})
    positions = listed.keys["state"]
    if len(positions) < len(states):
        note(f"{header.source} leaves out {show(np.delete(states, positions))}, which get 0")
    return np.bincount(positions, listed.numbers, len(states)).astype(np.float64)


@without_flags()
def read_start(source: Any, states: Labels, components: tuple[str, ...] | None) -> Floats:
    """Return the probabilities of a table of states, in the order of `states`. Repeats add up."""
    table = open_keyed(source, {}, components)
    keys, column = key_columns(table.header), table.header.require("probability")
    cells = _without_remarks(table, keys, [column], states)
    probabilities = cells.numbers(column)
    cells.check(probabilities < 0, column, "cannot be negative")
    return np.bincount(_locate(cells, keys, states), probabilities, len(states)).astype(np.float64)


def _without_remarks(table: Table, keys: list[int], numbers: list[int], known: Labels) -> Cells:
    """Load some columns. Under a single key, only the `known` labels tell a total from a row."""
    cells = Cells(table, labels=keys, numbers=numbers)
    if len(keys) == 1:
        cells.drop_remarks(keys[0], numbers, lambda texts: find_any_case(texts, known) != NOT_FOUND)
    return cells


def _locate(cells: Cells, columns: list[int], known: Labels, *, any_case: bool = False) -> Ints:
    """Return the position of each row's label among the `known` ones, and refuse any other."""
    labels, (codes,) = read_states(cells, StateColumns(columns, []))
    given = labels.tolist()
    are_words = any_case and all(isinstance(label, str) for label in given)
    found = find_any_case(given, known) if are_words else LabelIndex(known).find_all(given)
    positions = found[codes]
    if (unknown := positions == NOT_FOUND).any():
        hint = spelling_hint(labels[codes[unknown][:1]], known)
        cells.check(unknown, columns[0], "must be a label that the transitions use", hint)
    return positions.astype(np.int32)


def _told_apart(cells: Cells, keys: list[int]) -> str:
    """Name an unused column in which the rows with the same keys differ, if there is one."""
    sample = cells.table.sample
    telling = [column for column in cells.unused() if sample[:, [*keys, column]].is_unique().all()]
    return f", from which only {cells.table.header.show(telling)} tells it" if telling else ""


def _side_column(header: Header) -> int:
    """Return the column of a grid's row labels: the one called state, or else the first."""
    return (header.positions(["state"]) or [0])[0]


def _holds_numbers(table: Table, column: int) -> bool:
    numbers = numbers_in(table.sample[:, column].drop_nulls())
    return 2 * numbers.count() > len(numbers) and not TOTAL.fullmatch(table.header.names[column])


# Features and their weights


class VectorsByState(Mapping[Label, Floats]):
    """Feature vectors by state. It finds 7 as "7" too, since each file types its own labels."""

    def __init__(self, states: Labels, vectors: Floats) -> None:
        self._states, self._vectors, self._index = states, vectors, LabelIndex(states)

    def __getitem__(self, state: Label) -> Floats:
        position = self._index.find(state)
        if position == NOT_FOUND:
            raise KeyError(state)
        return self._vectors[position]

    def __iter__(self) -> Iterator[Label]:
        return iter(self._states.tolist())

    def __len__(self) -> int:
        return len(self._states)


@without_flags()
def read_feature_table(source: Any) -> VectorsByState:
    """Read a `state` column, and every other named column as a feature."""
    table = open_table(source)
    header = table.header
    if header.find("state") is None:
        raise InputError(
            f"{header.source} has no state column; a table of features starts with a line of "
            "names, such as state,constant,age"
        )
    state = header.require("state")
    features = [column for column, name in enumerate(header.names) if name and column != state]
    if not features:
        raise InputError(f"{header.source} has no features; add a column for each, beside state")
    cells = Cells(table, labels=[state], numbers=features)
    states, rows = read_listed_states(cells, [state])
    vectors = np.column_stack([cells.numbers(column) for column in features])
    return VectorsByState(states, vectors[rows])


def read_weights(source: str | os.PathLike[str]) -> Floats:
    """Read a number a line. Blank lines, and anything after a #, are skipped."""
    path = existing_file(source)
    if path.stat().st_size > MAX_WEIGHT_BYTES:
        raise InputError(f"{path} has more than {MAX_WEIGHT_BYTES:,} bytes, the limit for weights")
    with reading(path), path.open(encoding="utf-8-sig") as file:
        texts = (_COMMENT.sub("", text).strip() for text in file)
        weights = [_weight(text, f"{path}, line {n}") for n, text in enumerate(texts, 1) if text]
    if not weights:
        raise InputError(f"{path} holds no weights; write one number a line")
    return np.array(weights)


def _weight(text: str, place: str) -> float:
    try:
        weight = float(text.replace("−", "-"))
    except ValueError:
        weight = math.nan
    if not math.isfinite(weight):
        raise InputError(
            f"{place} must be one finite number with a decimal point, got {text[:60]!r}; "
            "start a title or a comment with #"
        )
    return weight
