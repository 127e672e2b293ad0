"""Problems in workbooks: a table on one sheet, or a matrix on each beside a sheet of rewards."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.errors import InputError
from nearsight.core.labels import label_array, show, spelling_hint, two_readings
from nearsight.core.notes import note
from nearsight.io.models.rewards import with_rewards
from nearsight.io.models.wide_tables import Block, block_moves, read_block
from nearsight.io.tables.columns import HEAD_LINES, TOTAL, Columns, names_cost, plain_name
from nearsight.io.tables.labels import unify_labels
from nearsight.io.tables.sheets import (
    Sheet,
    SheetTable,
    note_other_sheets,
    read_sheets,
    table_sheet,
)
from nearsight.io.tables.table import Table
from nearsight.models.assembly import Transitions

_REWARD_SHEET = re.compile(r"(reward|cost)s?(matrix|table)?")
_TURNED_CORNER = re.compile(r"(to|next)\b.*\b(from|current)\b", re.I)
# A state, an action, a next state, and a probability or a reward.
_ROLES_OF_A_TABLE = 4
# The labels of rows must be within this many columns of the left.
_SIDE_COLUMNS = 10


class Workbook(NamedTuple):
    """The sheets that are used: a `table` or `matrices`, and perhaps a sheet of `rewards`."""

    table: Table | None
    matrices: list[SheetTable]
    rewards: Sheet | None


def open_workbook(source: Any, columns: Columns, sheet: str | None) -> Workbook:
    """Decide what each sheet is, and name those that are not used."""
    sheets = read_sheets(source, sheet)
    rewards = reward_sheet(sheets) if len(sheets) > 1 else None
    others = [sheet for sheet in sheets if sheet is not rewards]
    if max(sheet.known_roles(columns)[0] for sheet in others) < _ROLES_OF_A_TABLE:
        corners = {sheet: corner for sheet in others if (corner := _square_corner(sheet))}
        if rewards is not None:
            _check_named_sheets(rewards, [sheet for sheet in others if sheet not in corners])
        wide = any(
            sheet.known_roles(columns)[0] > 1
            and sheet.table(columns).header.guess("action") is not None
            for sheet in others
            if len(corners) < 2
        )
        if corners and not wide:
            note_other_sheets(sheets, [*corners, rewards])
            return Workbook(None, [own.table({}, at) for own, at in corners.items()], rewards)
    chosen = table_sheet(others, columns)
    table = chosen.table(columns)
    if table.header.find("reward") is not None:
        rewards = None
    note_other_sheets(sheets, [chosen, rewards])
    table.note_numbers_outside()
    return Workbook(table, [], rewards)


def reward_sheet(sheets: list[Sheet]) -> Sheet | None:
    found = [sheet for sheet in sheets if _REWARD_SHEET.fullmatch(plain_name(sheet.name))]
    if len(found) > 1:
        raise two_readings(
            f"{found[0].path}, which has both the sheets {show([sheet.name for sheet in found])},",
            "only one of them counts: rename the other",
            "they add up: put what is left after costs on one sheet, called Rewards",
        )
    return found[0] if found else None


def read_matrices(tables: list[SheetTable]) -> Transitions:
    """Read a square matrix of probabilities from each action's sheet."""
    for table in tables:
        table.note_numbers_outside()
        if _TURNED_CORNER.match(corner := table.header.names[0]):
            note(
                f"{table.header.source} says {corner!r}, but its rows are taken as the states left"
            )
    sides = [table.collect(table.rows.select(table.text(0))).to_series() for table in tables]
    states = {state for side in sides for state in side.drop_nulls() if not TOTAL.fullmatch(state)}
    blocks = [_square(read_block(table, states, labels=[0])) for table in tables]
    names = sides[0].clear().extend_constant(None, len(tables))
    names = names.scatter(range(len(tables)), [table.sheet.name.strip() for table in tables])
    actions, positions = unify_labels(blocks[0].cells, 0, names, len(names))
    choices = [np.full(len(b.cells), action) for b, action in zip(blocks, positions, strict=True)]
    return block_moves(blocks, 0, choices, actions)[0]


def with_reward_sheet(moves: Transitions, sheet: Sheet, columns: Columns) -> Transitions:
    """Read rewards from a sheet, where they are states by actions, or else listed."""
    states, actions = (_folded(map(str, own.tolist())) for own in (moves.states, moves.actions))

    def matches(top: set[str], side: set[str]) -> int:
        upright, turned = (
            len(top & a) * len(side & b) for a, b in ((actions, states), (states, actions))
        )
        return max(upright, turned)

    table = sheet.table(columns)
    are_costs = names_cost(sheet.name)
    costs = [name for name in table.header.names if are_costs and names_cost(name)]
    if costs and table.header.find("reward") is None and table.header.find_all("state"):
        table = sheet.table({**columns, "reward": costs[0]})
    if table.header.find("reward") is None or not table.header.find_all("state"):
        corner = _best_corner(sheet, matches)
        if corner is None and table.header.find("reward") is None and not costs:
            raise InputError(
                f"{table.header.source} must be labelled by the states, {show(moves.states)}, and "
                f"the actions, {show(moves.actions)}; a matrix's action is the name of its sheet"
            )
        table = sheet.table(columns, corner)
    table.note_numbers_outside()
    evidence = f"{table.header.source} holds costs" if are_costs else None
    return replace(with_rewards(moves, table), cost_evidence=evidence)


def _square(block: Block) -> Block:
    """Drop totals and remarks from the rows, and refuse a label that only one side has."""
    cells, tops = block.cells, block.next_states
    texts, codes = cells.codes(0, needed=block.probabilities.any(axis=1) | cells.filled(0))
    is_stray = ~texts.is_in(tops).to_numpy()[codes]
    is_total = np.array([bool(TOTAL.fullmatch(text)) for text in texts])[codes]
    dropped = (codes < 0) | (is_stray & (is_total | ~block.probabilities.any(axis=1)))
    source = cells.table.header.source
    if remarks := texts.gather(codes[dropped & (codes >= 0)]).to_list():
        note(f"these rows of {source} are not used: {show(remarks)}")
    sides = set(texts)
    rowless = [top for top in tops if top not in sides]
    if rowless and (is_stray & ~dropped).any():
        row = int((is_stray & ~dropped).argmax())
        stray = texts[int(codes[row])]
        hint = spelling_hint(label_array(rowless[:1]), label_array([stray]))
        raise InputError(
            f"{cells.place(row, 0)} has a row for {stray!r} but no column, and "
            f"{rowless[0]!r} has a column but no row; a matrix must be square{hint}"
        )
    cells.keep(~dropped)
    cells.check_distinct(codes[~dropped], 0, "state")
    return block._replace(probabilities=block.probabilities[~dropped])


def _check_named_sheets(rewards: Sheet, plain: list[Sheet]) -> None:
    named = _folded(cell for row in rewards.head for cell in row[1:])
    for sheet in plain:
        if sheet.name.strip().casefold() in named and not np.isnan(sheet.numbers).all():
            raise InputError(
                f"{sheet.path}, sheet {sheet.name!r}, has no matrix that can be found; "
                "label its columns and its rows with the same states"
            )


def _square_corner(sheet: Sheet) -> tuple[int, int] | None:
    def shared(top: set[str], side: set[str]) -> int:
        count = len(top & side)
        return count if 2 * count >= min(len(top), len(side)) else 0

    return _best_corner(sheet, shared)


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
        for row in reversed(rows):
            scores.append(score(set(row[column + 1 :]) - {""}, side))
            side |= {row[column]} - {""}
        if max(scores) > best_score:
            best, best_score = (int(np.argmax(scores[::-1])), column), max(scores)
    return best


def _folded(texts: Iterable[str]) -> set[str]:
    return {text.casefold() for text in texts} - {""}
