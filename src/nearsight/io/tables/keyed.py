"""Second tables, whose rows are found by the states and actions of a first."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, LabelIndex, component_headings, show, spelling_hint
from nearsight.core.notes import note
from nearsight.io.tables.cells import Cells
from nearsight.io.tables.columns import Columns, Header, without_flags
from nearsight.io.tables.labels import StateColumns, read_states
from nearsight.io.tables.sources import open_table
from nearsight.io.tables.table import Table

_KEYS = ("state", "action", "next_state")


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


def locate(cells: Cells, columns: list[int], known: Labels) -> Ints:
    """Return the position of each row's label among the `known` ones, and refuse any other."""
    labels, (codes,) = read_states(cells, StateColumns(columns, []))
    positions = LabelIndex(known).find_all(labels.tolist())[codes]
    if (unknown := positions == NOT_FOUND).any():
        hint = spelling_hint(labels[codes[unknown][:1]], known)
        cells.check(unknown, columns[0], "must be a label that the transitions use", hint)
    return positions.astype(np.int32)


@without_flags()
def read_state_values(
    source: Any, states: Labels, components: tuple[str, ...] | None = None
) -> Floats:
    """Return the numbers of a table of states, in the order of `states`. Those left out get 0."""
    table = open_keyed(numbers_as_columns(source, "value", states), {}, components)
    header = table.header
    keys = key_columns(header)
    others = [column for column in header.besides(keys) if header.names[column]]
    # A policy's table has its actions too.
    others = [column for column in others if column != header.find("action")]
    if len(others) != 1:
        raise InputError(
            f"{header.source} must have one column of numbers beside the state, "
            f"and has {header.show(others) or 'none'}"
        )
    cells = Cells(table, labels=keys, numbers=others)
    positions = locate(cells, keys, states)
    cells.check_distinct(positions, keys[0], "state")
    values = np.zeros(len(states))
    values[positions] = cells.numbers(others[0])
    if len(positions) < len(states):
        note(f"{header.source} leaves out {show(np.delete(states, positions))}, which get 0")
    return values


@without_flags()
def read_start(source: Any, states: Labels, components: tuple[str, ...] | None) -> Floats:
    """Return the probabilities of a table of states, in the order of `states`. Repeats add up."""
    table = open_keyed(source, {}, components)
    keys, chance = key_columns(table.header), table.header.require("probability")
    cells = Cells(table, labels=keys, numbers=[chance])
    chances = cells.numbers(chance)
    cells.check(chances < 0, chance, "cannot be negative")
    return np.bincount(locate(cells, keys, states), chances, len(states)).astype(np.float64)
