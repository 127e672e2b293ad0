"""Each feature as its definition reads, for one position. `features` has the fast twins."""

import numpy as np

from nearsight.core.aliases import Bools, Ints
from nearsight.domains.tetris.rules import Position


def _at_or_under_a_filled_cell(position: Position) -> Bools:
    return np.logical_or.accumulate(position.board[::-1])[::-1]


def _hole_cells(position: Position) -> Bools:
    return _at_or_under_a_filled_cell(position) & ~position.board


def _between_walls(position: Position) -> Bools:
    return np.pad(position.board, [(0, 0), (1, 1)], constant_values=True)


def constant(position: Position) -> int:
    return 1


def heights(position: Position) -> Ints:
    return _at_or_under_a_filled_cell(position).sum(axis=0)


def height_differences(position: Position) -> Ints:
    return np.abs(np.diff(heights(position)))


def max_height(position: Position) -> int:
    return heights(position).max()


def holes(position: Position) -> int:
    return int(_hole_cells(position).sum())


def landing_height(position: Position) -> float:
    return position.landing_height


def eroded_cells(position: Position) -> int:
    return position.eroded_cells


def row_transitions(position: Position) -> int:
    return int(np.diff(_between_walls(position), axis=1).sum())


def column_transitions(position: Position) -> int:
    return int(np.diff(position.board, axis=0, prepend=True, append=False).sum())


def wells(position: Position) -> int:
    walled = _between_walls(position)
    total = 0
    for row, column in np.argwhere(~position.board & walled[:, :-2] & walled[:, 2:]):
        while row >= 0 and not position.board[row, column]:
            total, row = total + 1, row - 1
    return total


def hole_depth(position: Position) -> int:
    above_a_hole = np.logical_or.accumulate(_hole_cells(position))
    return int((position.board & above_a_hole).sum())


def rows_with_holes(position: Position) -> int:
    return int(_hole_cells(position).any(axis=1).sum())


def diversity(position: Position) -> int:
    return len({step for step in np.diff(heights(position)) if -2 <= step <= 2})
