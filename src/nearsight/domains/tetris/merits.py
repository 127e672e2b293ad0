"""How good a move looks to the greedy player, and which of a piece's moves looks best."""

import math

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.streams import GreedyPlay
from nearsight.domains.tetris.boards import MOVE_NUMBER, MOVE_SLOTS, Boards, after_moves
from nearsight.domains.tetris.features import lane_features
from nearsight.domains.tetris.rules import PIECE_CELLS
from nearsight.jit.lanes import (
    LANES,
    Lanes,
    Scalar,
    StridedColumn,
    Variable,
    dot,
    largest,
    smallest,
    where,
)

# The entries of `prices`. Those of the features follow that of a line, less the constant's.
FATAL_PRICE, FATAL_LINE_PRICE, LINE_PRICE, FEATURE_PRICES = range(4)
# Far beyond any safe move's merit, and a power of two so that fatal moves still rank by lines.
_PROHIBITIVE = 2.0**100
SHORT_ROWS = 15


def prices_of(play: GreedyPlay, *, exclude_fatal: bool) -> Floats:
    """Return what a fatal move, a line and each feature add to a move's merit."""
    constant, *weights = play.lookahead_weight * play.weights
    # Scaling by a power of two changes no choice, and keeps huge weights within float32.
    scale = 2.0 ** -math.frexp(max(1.0, abs(constant), *np.abs(weights)))[1]
    # Every safe move earns the constant, so it is charged to the fatal ones instead.
    fatal = [-constant * scale, scale]
    if exclude_fatal:
        fatal = [-2 * PIECE_CELLS * _PROHIBITIVE, _PROHIBITIVE]
    return np.array([*fatal, scale, *np.multiply(weights, scale)], np.float32)


def is_fatal(boards: Boards) -> Lanes:
    return largest(boards.heights) > boards.wall.bit_length()


def merits(feature_set: str, boards: Boards, fatal: Lanes, prices: StridedColumn) -> Lanes:
    price = prices.single if len(fatal) == 1 else prices.broadcast
    _, *features = lane_features(feature_set, boards)
    if_safe = dot([boards.lines, *features], lambda at: price(LINE_PRICE + at))
    if_fatal = boards.lines.to_floats() * price(FATAL_LINE_PRICE) + price(FATAL_PRICE)
    return where(fatal, if_fatal, if_safe)


class Leaders:
    """The best merit that each lane has seen, and the slot of the first move that had it."""

    def __init__(self, ints: Lanes) -> None:
        self._merits, self._slots = Variable(ints.to_floats().like(-math.inf)), Variable(ints)

    def consider(self, merit: Lanes, slots: Lanes) -> None:
        self._slots.set(where(merit > self._merits.get(), slots, self._slots.get()))
        self._merits.set(largest([merit, self._merits.get()]))

    def winner(self) -> tuple[Scalar, Scalar]:
        """Return the first best slot and its merit."""
        merit, slots = self._merits.get(), self._slots.get()
        best = merit.across(largest)
        first = where(best > merit, slots.like(MOVE_SLOTS), slots).across(smallest)
        return first.to_index().first(), best.first()


def best_move(
    feature_set: str,
    position: StridedColumn,
    moves: StridedColumn,
    count: Scalar,
    prices: StridedColumn,
    wall: Lanes,
    *,
    is_low: bool,
) -> Scalar:
    """Try every move, eight at a time, and return the slot of the best.

    A low stack fits in 16 bits. The empty rows left out would add the same to every merit.
    """
    leaders = Leaders(moves.load(MOVE_NUMBER))
    with moves.loop(count.type(0), count, LANES) as at:
        move = moves.shifted(at).load
        after = after_moves(Boards.read(position.broadcast, wall), move)
        fatal = is_fatal(after)
        if is_low:
            columns = [column.to_shorts() for column in after.columns]
            after = after._replace(columns=columns, wall=wall.to_shorts())
        leaders.consider(merits(feature_set, after, fatal, prices), move(MOVE_NUMBER))
    return leaders.winner()[0]
