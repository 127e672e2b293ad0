"""Problems in workbooks: a table on one sheet, or a matrix on each beside a sheet of rewards."""

import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearsight.core.errors import InputError
from nearsight.core.labels import label_array, show, spelling_hint, two_readings
from nearsight.io.models.transitions import TableTransitions
from nearsight.io.models.wide_tables import WideBlock, block_transitions, read_block
from nearsight.io.tables.columns import (
    HEAD_LINES,
    TOTAL,
    Columns,
    is_number,
    names_cost,
    plain_name,
)
from nearsight.io.tables.labels import unify_labels
from nearsight.io.tables.sheets import (
    Sheet,
    SheetTable,
    note_numbers_outside,
    note_other_sheets,
    read_sheets,
    table_sheet,
)
from nearsight.io.tables.table import Table
from nearsight.models.state_numbers import SUM_TOLERANCE

_REWARD_SHEET = re.compile(r"(reward|cost)s?(matrix|table)?")
_AMOUNT_SHEET = re.compile(r"(reward|cost|revenue|income|profit|duration|time)s?(matrix|table)?")
_TURNED_CORNER = re.compile(r"(to|next)\b.*\b(from|current)\b", re.I)
# A state, an action, a next state, and a probability or a reward.
_ROLES_OF_A_TABLE = 4
# The labels of rows must be within this many columns of the left.
_SIDE_COLUMNS = 10


class ModelSheets(NamedTuple):
    """The sheets that are used: one table or several matrices, and perhaps a sheet of rewards."""

    transitions: Table | list[SheetTable]
    rewards: Sheet | None


def open_workbook(source: Any, columns: Columns, sheet: str | None) -> ModelSheets:
    """Decide what each sheet is, and name those that are not used."""
    sheets = read_sheets(source, sheet)
    rewards = reward_sheet(sheets) if len(sheets) > 1 else None
    others = [sheet for sheet in sheets if sheet is not rewards]
    if max(sheet.known_roles(columns)[0] for sheet in others) < _ROLES_OF_A_TABLE:
        corners = {sheet: corner for sheet in others if (corner := _best_corner(sheet, _shared))}
        plain = [sheet for sheet in others if sheet not in corners]
        if rewards is not None:
            _check_named_sheets(rewards, plain)
        is_wide = len(corners) < 2 and any(
            sheet.known_roles(columns)[0] > 1
            and sheet.table(columns).header.guess("action") is not None
            for sheet in others
        )
        if corners and not is_wide:
            _ask_about_sheets(plain, "rename the sheet Notes")
            note_other_sheets(sheets, [*corners, rewards])
            return ModelSheets([own.table({}, at) for own, at in corners.items()], rewards)
    chosen = table_sheet(others, columns)
    if chosen.table(columns).header.find("reward") is not None:
        rewards = None
    only = f"give --sheet {shlex.quote(chosen.name)} (sheet= in Python)"
    unused = [sheet for sheet in sheets if sheet not in (chosen, rewards)]
    _ask_about_sheets(unused, "rename the sheet Notes" if rewards else only)
    note_other_sheets(sheets, [chosen, rewards])
    table = chosen.table(columns)
    note_numbers_outside(table)
    return ModelSheets(table, rewards)


def reward_sheet(sheets: list[Sheet]) -> Sheet | None:
    found = [sheet for sheet in sheets if _REWARD_SHEET.fullmatch(plain_name(sheet.name))]
    if len(found) > 1:
        raise two_readings(
            f"{found[0].path}, which has both the sheets {show([sheet.name for sheet in found])},",
            "only one of them counts: rename the other",
            "they add up: put what is left after costs on one sheet, called Rewards",
        )
    return found[0] if found else None


def read_matrices(tables: list[SheetTable]) -> TableTransitions:
    """Read a square matrix of probabilities from each action's sheet."""
    if len(tables) > 1:
        tables = [replace(table, group=f"the matrices in {table.sheet.path}") for table in tables]
    for table in tables:
        _check_one_matrix(table)
    note_numbers_outside(*tables)
    sides = [table.texts[:, 0].drop_nulls().str.strip_chars() for table in tables]
    states = {state for side in sides for state in side if not TOTAL.fullmatch(state)}
    blocks = [read_block(table, states, labels=[0]) for table in tables]
    for block in blocks:
        _check_square(block)
    names = pl.Series([table.sheet.name.strip() for table in tables])
    actions, positions = unify_labels(blocks[0].cells, 0, names, len(names))
    choices = np.repeat(positions, [len(block.cells) for block in blocks])
    return block_transitions(blocks, 0, choices, actions)[0]


def reward_table(sheet: Sheet, transitions: TableTransitions, columns: Columns) -> Table:
    """Find the rewards on a sheet, where they are states by actions, or else listed."""
    states, actions = (
        _folded(map(str, own.tolist())) for own in (transitions.states, transitions.actions)
    )

    def matches(top: set[str], side: set[str]) -> int:
        upright, turned = (
            len(top & a) * len(side & b) for a, b in ((actions, states), (states, actions))
        )
        return max(upright, turned)

    table = sheet.table(columns)
    costs = [name for name in table.header.names if names_cost(sheet.name) and names_cost(name)]
    if costs and table.header.find("reward") is None and table.header.find_all("state"):
        table = sheet.table({**columns, "reward": costs[0]})
    if table.header.find("reward") is None or not table.header.find_all("state"):
        corner = _best_corner(sheet, matches)
        if corner is None and table.header.find("reward") is None and not costs:
            raise InputError(
                f"{table.header.source} must be labelled by the states, "
                f"{show(transitions.states)}, and the actions, {show(transitions.actions)}; "
                "a matrix's action is the name of its sheet"
            )
        table = sheet.table(columns, corner)
    note_numbers_outside(table)
    return table


def _check_one_matrix(table: SheetTable) -> None:
    """Refuse a sheet whose headings come again, further down or to the right."""
    tops = [name for name in table.header.names[1:] if name]
    repeats = [
        pl.nth(n) == name for n, name in enumerate(table.header.names) if n and name in tops[:3]
    ]
    # Under the headings 0 and 1, a state's own row may hold just those numbers.
    has_no_state = ~pl.nth(0).is_in(tops).fill_null(False)
    is_stacked = table.texts.filter(has_no_state, *repeats).height > 0
    if is_stacked or len(tops) >= 2 * len(set(tops)) - 1 > 1:
        raise InputError(
            f"{table.header.source} holds several matrices; put each on a sheet of its own, named "
            "for its action"
        )


def _check_square(block: WideBlock) -> None:
    """Refuse a label that only one side has, and ask if the matrix may be meant the other way."""
    cells, matrix, tops = block
    texts, codes = cells.codes(0)
    sides = set(texts)
    rowless = [top for top in tops if top not in sides]
    if rowless and (is_stray := ~texts.is_in(tops).to_numpy()[codes]).any():
        stray = texts[int(codes[is_stray][0])]
        hint = spelling_hint(label_array(rowless[:1]), label_array([stray]))
        raise InputError(
            f"{cells.place(is_stray.argmax(), 0)} has a row for {stray!r} but no column, and "
            f"{rowless[0]!r} has a column but no row; a matrix must be square{hint}"
        )
    cells.check_distinct(codes, 0, "state")
    header = cells.table.header
    # Unless its columns sum to 1 as well as its rows, a matrix shows which way round it is.
    is_two_way = all(np.allclose(matrix.sum(axis), 1, atol=SUM_TOLERANCE) for axis in (0, 1))
    if (
        _TURNED_CORNER.match(header.names[0])
        and is_two_way
        and not np.array_equal(matrix, matrix.T)
    ):
        raise two_readings(
            f"{header.source}, whose corner says {header.names[0]!r},",
            "each row is the state that is left: clear the corner",
            "each column is: transpose the matrix, and clear the corner",
        )


def _ask_about_sheets(unused: list[Sheet], remedy: str) -> None:
    """Stop at an unused sheet of numbers that is named as if they were paid, or took time."""
    for sheet in unused:
        if _AMOUNT_SHEET.fullmatch(plain_name(sheet.name)) and not np.isnan(sheet.numbers).all():
            raise two_readings(
                f"the sheet {sheet.name!r} of {sheet.path}, which would not be used,",
                "its numbers count: work them into the rewards, or durations into a table of "
                "rates, and delete it",
                f"it has no bearing: {remedy}",
            )


def _check_named_sheets(rewards: Sheet, plain: list[Sheet]) -> None:
    named = _folded(cell for row in rewards.head for cell in row[1:])
    for sheet in plain:
        if sheet.name.strip().casefold() in named and not np.isnan(sheet.numbers).all():
            raise InputError(
                f"{sheet.path}, sheet {sheet.name!r}, has no matrix that can be found; "
                "label its columns and its rows with the same states"
            )


def _shared(top: set[str], side: set[str]) -> int:
    """Score a row and a column as the labels of a matrix, most of which they would share."""
    count = len(top & side)
    return count if 2 * count >= min(len(top), len(side)) else 0


def _best_corner(
    sheet: Sheet, score: Callable[[set[str], set[str]], int]
) -> tuple[int, int] | None:
    """Find the first cell whose row to the right and column below score best as labels."""
    best, best_score = None, 0
    rows = [[cell.casefold() for cell in row] for row in sheet.head]
    for column in range(min(sheet.texts.width - 1, _SIDE_COLUMNS)):
        lower = sheet.texts[HEAD_LINES : 100 * HEAD_LINES, column].drop_nulls()
        side = _folded(lower.str.strip_chars())
        scores = []
        for row, below in reversed(list(pairwise([*rows, []]))):
            # In a list of records, a row can share labels with a column by chance. Headings have
            # no number in their corner, and none of the side's words beneath them.
            is_record = (column and is_number(row[column])) or any(
                top in side and cell in side and not is_number(cell)
                for top, cell in list(zip(row, below, strict=False))[column + 1 :]
            )
            scores.append(0 if is_record else score(set(row[column + 1 :]) - {""}, side))
            side |= {row[column]} - {""}
        if max(scores) > best_score:
            best, best_score = (int(np.argmax(scores[::-1])), column), max(scores)
    return best


def _folded(texts: Iterable[str]) -> set[str]:
    return {text.casefold() for text in texts} - {""}
