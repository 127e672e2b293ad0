"""The rules of Tetris, written to be read. The kernel is tested against them move by move."""

from functools import cache
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Bools

WIDTH = 10
PIECE_CELLS = 4
MOST_ROTATIONS = 4
PIECES = ("####", "##/##", "###/.#.", ".##/##.", "##./.##", "###/#..", "###/..#")


class Move(NamedTuple):
    """A rotation of the current piece, and the column of its left edge."""

    rotation: int
    column: int

    @property
    def action(self) -> int:
        return self.rotation * WIDTH + self.column


class Position(NamedTuple):
    """The board after a move, with what some features need to know about that move.

    `cells` is indexed by row, from the floor, and column. It has `PIECE_CELLS` spare rows above
    the board, which hold the piece that ends the game.
    """

    cells: Bools
    landing_height: float = 0.0
    eroded_cells: int = 0

    @property
    def board(self) -> Bools:
        return self.cells[:-PIECE_CELLS]

    @property
    def is_over(self) -> bool:
        return bool(self.cells[-PIECE_CELLS:].any())


def empty_position(height: int) -> Position:
    return Position(np.zeros((height + PIECE_CELLS, WIDTH), bool))


@cache
def rotations(piece: int) -> tuple[Bools, ...]:
    """Return the distinct turns of a piece, each indexed like a board."""
    upright = np.array([[mark == "#" for mark in row] for row in PIECES[piece].split("/")[::-1]])
    turns: list[Bools] = []
    for quarters in range(MOST_ROTATIONS):
        turn = np.rot90(upright, quarters)
        if not any(np.array_equal(turn, earlier) for earlier in turns):
            turns.append(turn)
    return tuple(turns)


@cache
def moves(piece: int) -> tuple[Move, ...]:
    """Return the 9, 17 or 34 moves of a piece. Ties between them go to the first."""
    return tuple(
        Move(rotation, column)
        for rotation, shape in enumerate(rotations(piece))
        for column in range(WIDTH - shape.shape[1] + 1)
    )


def land(position: Position, piece: int, move: Move) -> Bools:
    """Return the cells where the piece comes to rest, having dropped straight down."""
    shape = rotations(piece)[move.rotation]
    rows, columns = shape.shape
    shaft = position.cells[:, move.column : move.column + columns]
    row = len(position.board)
    while row > 0 and not (shaft[row - 1 : row - 1 + rows] & shape).any():
        row -= 1
    landed = np.zeros_like(position.cells)
    landed[row : row + rows, move.column : move.column + columns] = shape
    return landed


def play_move(position: Position, piece: int, move: Move) -> tuple[Position, int]:
    """Return the next position and the number of lines cleared."""
    landed = land(position, piece, move)
    cells = position.cells | landed
    full = cells.all(axis=1)
    lines = int(full.sum())
    after = Position(
        cells=np.vstack([cells[~full], np.zeros((lines, WIDTH), bool)]),
        landing_height=float(np.flatnonzero(landed.any(axis=1)).mean()),
        eroded_cells=lines * int(landed[full].sum()),
    )
    return after, lines


def legal_moves(position: Position, piece: int, *, exclude_fatal: bool) -> tuple[Move, ...]:
    """Return the moves on offer. Fatal ones are never excluded when there is nothing else."""
    if not exclude_fatal:
        return moves(piece)
    is_high = [any(column) for column in position.board[-PIECE_CELLS:].T.tolist()]

    def is_safe(move: Move) -> bool:
        width = rotations(piece)[move.rotation].shape[1]
        has_room = not any(is_high[move.column : move.column + width])
        return has_room or not play_move(position, piece, move)[0].is_over

    return tuple(filter(is_safe, moves(piece))) or moves(piece)
