"""A short cut for the `bertsekas` features, which depend on the columns' heights alone.

A move that clears no line changes only the columns that it touches, so its merit is the current
position's, `merit_now`, plus a few terms.
The lanes are a *panel*: one rotation at eight adjacent columns.
The few moves that do clear a line are handed back, to be scored in full.
"""

import math
import operator
from functools import cache
from itertools import zip_longest

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.domains.tetris.boards import OUT_OF_REACH, Boards
from nearsight.domains.tetris.features import height_differences
from nearsight.domains.tetris.merits import FATAL_PRICE, FEATURE_PRICES, Leaders
from nearsight.domains.tetris.rules import PIECE_CELLS, PIECES, WIDTH, Move, moves, rotations
from nearsight.jit.lanes import (
    LANES,
    Lanes,
    Scalar,
    StridedColumn,
    Variable,
    dot,
    fold,
    largest,
    union,
    where,
)

SKYLINE_FEATURES = "bertsekas"
_SPAN = range(PIECE_CELLS)
# A panel's integers. `_ROW_CELLS` begins a count of the piece's cells in each of its rows.
_LEFT, _RIGHT, _FIRST_SLOT, _PLAYABLE, _ROW_CELLS, _SLOTS = 0, 1, 2, 3, 4, 8
PANEL_INTS = _SLOTS + LANES
# A panel's vectors: the piece's outline, then the price of each term that changes.
_BOTTOMS, _LEFT_TOP, _RIGHT_TOP, _TOP, _FIXED, _TERM_PRICES = 0, 4, 5, 6, 7, 8
PANEL_VECTORS = _TERM_PRICES + 13
# The scratch row: heights, then their differences, each with blanks to either side.
_HEIGHTS, _DIFFERENCES, SCRATCH = 1, 17, 32
_MAX_HEIGHT_PRICE = FEATURE_PRICES + 2 * WIDTH - 1


@cache
def _panels() -> list[tuple[int, Move]]:
    """Return each panel's piece and first move. A rotation's two panels overlap."""
    return [
        (piece, Move(rotation, left))
        for piece in range(len(PIECES))
        for rotation, shape in enumerate(rotations(piece))
        for left in sorted({0, max(WIDTH + 1 - shape.shape[1] - LANES, 0)})
    ]


def panel_ranges() -> Ints:
    """Piece p has panels ``result[p]:result[p + 1]``."""
    return np.searchsorted([piece for piece, _ in _panels()], range(len(PIECES) + 1))


def panel_ints() -> Ints:
    table = np.zeros((len(_panels()), PANEL_INTS), np.int32)
    for row, (piece, move) in zip(table, _panels(), strict=True):
        shape, slot = rotations(piece)[move.rotation], moves(piece).index(move)
        playable = min(WIDTH + 1 - shape.shape[1], LANES)
        row[:_ROW_CELLS] = move.column, move.column + shape.shape[1], slot, 2**playable - 1
        row[_ROW_CELLS : _ROW_CELLS + len(shape)] = shape.sum(axis=1)
        row[_SLOTS:] = slot + np.arange(LANES)
    return table


def panel_vectors(prices: Floats) -> Floats:
    fixed, per_price = _affine_panels(len(prices))
    return (fixed + per_price @ prices[FEATURE_PRICES:]).astype(np.float32)


@cache
def _affine_panels(n_prices: int) -> tuple[Floats, Floats]:
    """The panels are affine in the prices, so one product rebuilds them for each new batch."""
    fixed = _priced_panels(np.zeros(n_prices))
    units = [_priced_panels(unit) for unit in np.eye(n_prices)[FEATURE_PRICES:]]
    return fixed, np.nan_to_num(np.stack(units, axis=-1)) - np.nan_to_num(fixed[..., None])


def _priced_panels(prices: Floats) -> Floats:
    *per_column, max_height, hole = prices[FEATURE_PRICES:]
    # Holes are the sum of the heights less the filled cells, so they join the heights' prices.
    height = np.pad(np.add(per_column[:WIDTH], hole), (0, LANES))
    left_edge = np.pad(per_column[WIDTH:], (1, LANES))
    table = np.zeros((len(_panels()), PANEL_VECTORS, LANES))
    for panel, (piece, move) in zip(table, _panels(), strict=True):
        shape = rotations(piece)[move.rotation]
        rows, width = shape.shape
        tops = rows - shape[::-1].argmax(axis=0)
        columns = move.column + np.arange(width + 1)[:, None] + np.arange(LANES)
        heights, edges = height[columns[:-1]], left_edge[columns]
        fixed = tops @ heights + np.abs(np.diff(tops)) @ edges[1:-1] - PIECE_CELLS * hole
        panel[_BOTTOMS:_LEFT_TOP] = OUT_OF_REACH
        panel[_BOTTOMS : _BOTTOMS + width] = shape.argmax(axis=0)[:, None]
        panel[_LEFT_TOP:_FIXED] = [[tops[0]], [tops[-1]], [rows]]
        panel[_FIXED] = np.where(columns[-1] <= WIDTH, fixed, -math.inf)
        term_prices = panel[_TERM_PRICES:]
        term_prices[:width] = -heights
        term_prices[PIECE_CELLS : PIECE_CELLS + width + 1] = -edges
        term_prices[-4:] = heights.sum(axis=0), edges[0], edges[-1], np.full(LANES, max_height)
    return table


def _write_rows_lacking(columns: list[Lanes], lacking: StridedColumn) -> None:
    """Write to `lacking[k]` the rows that k more cells would fill, adding up in binary."""
    zero, addends, digits = columns[0].like(0), columns, []
    while addends:
        digit, carries = addends[0], []
        for one, other in zip_longest(addends[1::2], addends[2::2], fillvalue=zero):
            carries.append(one & other | digit & (one ^ other))
            digit ^= one ^ other
        digits.append(digit)
        addends = carries
    lacking.store(0, zero)
    for cells in range(1, PIECE_CELLS + 1):
        matches = (d if WIDTH - cells >> place & 1 else ~d for place, d in enumerate(digits))
        lacking.store(cells, fold(operator.and_, matches))


def _clears_a_line(landing: Lanes, panel: StridedColumn, lacking: StridedColumn) -> Lanes:
    counts = (panel.single(_ROW_CELLS + row).first() for row in _SPAN)
    landings = union(lacking.shifted(cells).single(0) >> row for row, cells in enumerate(counts))
    return (landings.spread() >> landing.to_ints() & 1) > 0


def best_quiet_move(
    before: Boards,
    merit_now: Lanes,
    panels: tuple[Scalar, Scalar],
    ints: StridedColumn,
    vectors: StridedColumn,
    prices: StridedColumn,
    scratch: StridedColumn,
) -> tuple[Scalar, Scalar, Scalar]:
    """Return the slot and merit of the best move that clears no line, and a bit for each other."""
    lacking = ints.new_column(PIECE_CELLS + 1)
    _write_rows_lacking(before.columns, lacking)
    for start, values in (_HEIGHTS, before.heights), (_DIFFERENCES, height_differences(before)):
        for column, value in enumerate(values):
            scratch.store(start + column, value.to_floats())
    tallest = largest(before.heights).to_floats().spread()
    ceiling = before.wall.bit_length().to_floats().spread()

    leaders, clearing = Leaders(ints.load(_SLOTS)), Variable(ints.lane_of(panels[0]).like(0))
    with ints.loop(*panels) as at:
        panel = ints.shifted((ints.lane_of(at) * PANEL_INTS).first())
        vector = vectors.shifted((ints.lane_of(at) * (PANEL_VECTORS * LANES)).first()).load
        left, right = (scratch.shifted(panel.single(side).first()).load for side in (_LEFT, _RIGHT))
        landing = largest(left(_HEIGHTS + column) - vector(_BOTTOMS + column) for column in _SPAN)
        top = landing + vector(_TOP)
        terms = [
            *(left(_HEIGHTS + column) for column in _SPAN),
            *(left(_DIFFERENCES + edge) for edge in range(-1, PIECE_CELLS)),
            landing,
            abs(landing + vector(_LEFT_TOP) - left(_HEIGHTS - 1)),
            abs(landing + vector(_RIGHT_TOP) - right(_HEIGHTS)),
            largest([top - tallest, top.like(0)]),
        ]
        merit = merit_now + dot(terms, lambda term: vector(_TERM_PRICES + term), chains=2)
        merit = where(top > ceiling, prices.broadcast(FATAL_PRICE), merit + vector(_FIXED))
        clears = _clears_a_line(landing, panel, lacking)
        leaders.consider(where(clears, merit.like(-math.inf), merit), panel.load(_SLOTS))
        playable = ints.lane_of(clears.bits()) & panel.single(_PLAYABLE)
        clearing.set(clearing.get() | playable.to_index() << panel.single(_FIRST_SLOT).to_index())
    return (*leaders.winner(), clearing.get().first())
