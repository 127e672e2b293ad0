"""A board in each lane, with a bit mask for each column, and what a move does to them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Ints
from nearsight.domains.tetris.rules import PIECE_CELLS, PIECES, WIDTH, moves, rotations
from nearsight.jit.lanes import (
    LANES,
    Lanes,
    count_bits,
    fold,
    largest,
    repeat_while_any,
    where,
)

# The rows of a table of boards, in the order of `Boards.fields`.
_HEIGHTS, LINES, N_FIELDS = WIDTH, 2 * WIDTH, 2 * WIDTH + 4
# The rows of a piece's table of moves.
_MASKS, _BOTTOMS = 0, WIDTH
_SHAPE, _EXTRA_ROWS, MOVE_NUMBER, _N_MOVE_FIELDS = range(2 * WIDTH, 2 * WIDTH + 4)
MOVE_SLOTS = 5 * LANES
OUT_OF_REACH = 99
_EVERY_NIBBLE = 0x1111


class Boards(NamedTuple):
    """Positions after a move. Bit r of a column is its cell in row r, counted from the floor.

    `wall` is a column that is filled to the top of the board.
    """

    columns: list[Lanes]
    heights: list[Lanes]
    lines: Lanes
    filled_cells: Lanes
    twice_landing_height: Lanes
    eroded_cells: Lanes
    wall: Lanes

    @classmethod
    def read(cls, field: Callable[[int], Lanes], wall: Lanes) -> Boards:
        values = [field(row) for row in range(N_FIELDS)]
        lines, filled, landing, eroded = values[LINES:]
        return cls(values[:_HEIGHTS], values[_HEIGHTS:LINES], lines, filled, landing, eroded, wall)

    def fields(self) -> list[Lanes]:
        last_move = [self.lines, self.filled_cells, self.twice_landing_height, self.eroded_cells]
        return [*self.columns, *self.heights, *last_move]


def move_tables() -> Ints:
    """Describe each piece's moves, one to a slot. Spare slots repeat the last, and lose the tie."""
    tables = np.zeros((len(PIECES), _N_MOVE_FIELDS, MOVE_SLOTS), np.int32)
    tables[:, _BOTTOMS:_SHAPE] = OUT_OF_REACH
    tables[:, MOVE_NUMBER] = np.arange(MOVE_SLOTS)
    for piece, table in enumerate(tables):
        for slot in range(MOVE_SLOTS):
            rotation, left = moves(piece)[min(slot, len(moves(piece)) - 1)]
            shape = rotations(piece)[rotation]
            table[_EXTRA_ROWS, slot] = len(shape) - 1
            for offset, cells in enumerate(shape.T):
                rows = np.flatnonzero(cells)
                table[_MASKS + left + offset, slot] = mask = (1 << rows).sum()
                table[_BOTTOMS + left + offset, slot] = rows[0]
                table[_SHAPE, slot] |= mask << 4 * offset
    return tables


def after_moves(before: Boards, move: Callable[[int], Lanes]) -> Boards:
    """Drop a piece in each lane and clear the full rows."""
    landing = largest(top - move(_BOTTOMS + at) for at, top in enumerate(before.heights))
    columns = [column | move(_MASKS + at) << landing for at, column in enumerate(before.columns)]
    full = fold(operator.and_, columns)

    def clear_lowest_row(state: list[Lanes]) -> list[Lanes]:
        uncleared, lines, _, *cells = state
        below = (uncleared - 1) & ~uncleared
        lines = where(uncleared > 0, lines + 1, lines)
        own_cells = count_bits([move(_SHAPE) & (full >> landing) * _EVERY_NIBBLE])
        lowered = [column & below | column >> 1 & ~below for column in cells]
        return [uncleared >> 1 & ~below, lines, lines * own_cells, *lowered]

    zero = full.like(0)
    _, lines, eroded, *columns = repeat_while_any(
        operator.itemgetter(0), clear_lowest_row, [full, zero, zero, *columns]
    )
    return Boards(
        columns=columns,
        heights=[column.bit_length() for column in columns],
        lines=lines,
        filled_cells=before.filled_cells + PIECE_CELLS - lines * WIDTH,
        twice_landing_height=landing + landing + move(_EXTRA_ROWS),
        eroded_cells=eroded,
        wall=before.wall,
    )
