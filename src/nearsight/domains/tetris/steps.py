"""The vector code of this package, as functions that a Numba loop can call.

A position is column `step` of `history`, a table of boards with rows `HISTORY_LENGTH` apart.
"""

import numpy as np

from nearsight.domains.tetris import merits, skyline
from nearsight.domains.tetris.boards import MOVE_SLOTS, Boards, after_moves
from nearsight.domains.tetris.features import lane_features
from nearsight.domains.tetris.rules import WIDTH
from nearsight.jit.lanes import LANES, Scalar, StridedColumn, Variable, dot, inlined, largest, total

STRETCH = 4096
# Room for the last position, and a stride that does not map every row to one cache set.
HISTORY_LENGTH = STRETCH + 2 * LANES
# In ordinary play, the highest column is seldom this far above the mean.
_TOWER = 5


def _position(history: StridedColumn, step: Scalar) -> StridedColumn:
    return history.shifted(step)._replace(stride=HISTORY_LENGTH)


def _move(moves: StridedColumn, slot: Scalar) -> StridedColumn:
    return moves.shifted(slot)._replace(stride=MOVE_SLOTS)


def _board(history: StridedColumn, step: Scalar, wall: Scalar) -> Boards:
    return Boards.read(_position(history, step).single, history.lane_of(wall))


@inlined(np.intp)
def best_move(
    name: str,
    history: StridedColumn,
    step: Scalar,
    wall: Scalar,
    moves: StridedColumn,
    count: Scalar,
    prices: StridedColumn,
) -> Scalar:
    """Return the slot of the move with the highest merit."""
    builder, walls = history.builder, history.lane_of(wall).spread()
    position, table = _position(history, step), _move(moves, count.type(0))
    is_high = largest(_board(history, step, wall).heights) > merits.SHORT_ROWS - 4
    slot = Variable(history.lane_of(count))
    with builder.if_else(is_high.first()) as branches:
        for branch, is_low in zip(branches, (False, True), strict=True):
            with branch:
                best = merits.best_move(name, position, table, count, prices, walls, is_low=is_low)
                slot.set(history.lane_of(best))
    return slot.get().first()


@inlined(np.intp, np.float32, np.intp)
def best_quiet_move(
    history: StridedColumn,
    step: Scalar,
    wall: Scalar,
    merit: Scalar,
    first: Scalar,
    stop: Scalar,
    ints: StridedColumn,
    vectors: StridedColumn,
    prices: StridedColumn,
    scratch: StridedColumn,
) -> tuple[Scalar, ...]:
    """See `skyline.best_quiet_move`."""
    before, vectors = _board(history, step, wall), vectors._replace(stride=LANES)
    now = history.lane_of(merit).spread()
    return skyline.best_quiet_move(before, now, (first, stop), ints, vectors, prices, scratch)


@inlined(np.float32)
def merit_at(
    name: str, history: StridedColumn, step: Scalar, wall: Scalar, prices: StridedColumn
) -> Scalar:
    """Return the merit of the move that led to a position."""
    board = _board(history, step, wall)
    return merits.merits(name, board, merits.is_fatal(board), prices).first()


@inlined(np.int32)
def danger_at(history: StridedColumn, step: Scalar, wall: Scalar) -> Scalar:
    """Return the mean height of the columns, or more if one towers over the others."""
    heights = _board(history, step, wall).heights
    mean = (total(heights).to_floats() * (1 / WIDTH)).to_ints()
    return largest([mean, largest(heights) - _TOWER]).first()


@inlined(np.bool_)
def make_move(
    history: StridedColumn, step: Scalar, wall: Scalar, moves: StridedColumn, slot: Scalar
) -> Scalar:
    """Write the next position, and return whether it ends the game."""
    after = after_moves(_board(history, step, wall), _move(moves, slot).single)
    for row, field in enumerate(after.fields()):
        _position(history, step).shifted(1).store(row, field)
    return merits.is_fatal(after).first()


@inlined()
def write_features(
    name: str,
    history: StridedColumn,
    step: Scalar,
    wall: Scalar,
    weights: StridedColumn,
    features: StridedColumn,
    values: StridedColumn,
) -> None:
    """Write eight positions' features, and their values less the constant's weight."""
    boards = Boards.read(_position(history, step).load, history.lane_of(wall).spread())
    columns = [feature.to_floats() for feature in lane_features(name, boards)]
    for row, feature in enumerate(columns):
        _position(features, step).store(row, feature)
    values.shifted(step).store(0, dot(columns[1:], lambda at: weights.broadcast(1 + at)))
