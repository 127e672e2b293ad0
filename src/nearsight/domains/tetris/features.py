"""The features of a board in each lane, and the sets that they form.

To add one, write it here, write its twin of the same name in `readable_features`, and list it
in a set. The kernel needs no change.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.domains.tetris import readable_features
from nearsight.domains.tetris.boards import Boards
from nearsight.domains.tetris.rules import Position, empty_position
from nearsight.jit.lanes import (
    Lanes,
    count_bits,
    largest,
    repeat_while_any,
    total,
    union,
)

Feature = Callable[[Boards], list[Lanes]]


def constant(boards: Boards) -> list[Lanes]:
    return [boards.lines.like(1)]


def heights(boards: Boards) -> list[Lanes]:
    return boards.heights


def height_differences(boards: Boards) -> list[Lanes]:
    return [abs(left.to_floats() - right.to_floats()) for left, right in pairwise(boards.heights)]


def max_height(boards: Boards) -> list[Lanes]:
    return [largest(boards.heights)]


def holes(boards: Boards) -> list[Lanes]:
    return [total(boards.heights) - boards.filled_cells]


def landing_height(boards: Boards) -> list[Lanes]:
    return [boards.twice_landing_height.to_floats() * 0.5]


def eroded_cells(boards: Boards) -> list[Lanes]:
    return [boards.eroded_cells]


def row_transitions(boards: Boards) -> list[Lanes]:
    walled = [boards.wall, *boards.columns, boards.wall]
    return [count_bits(left ^ right for left, right in pairwise(walled))]


def column_transitions(boards: Boards) -> list[Lanes]:
    return [count_bits(column ^ (column + column + 1) for column in boards.columns)]


def wells(boards: Boards) -> list[Lanes]:
    """Sink every well cell a row at a time, counting it until it meets a filled cell."""
    walled = [boards.wall, *boards.columns, boards.wall]
    empties = [~column & boards.wall for column in boards.columns]
    cells = [walled[at] & empty & walled[at + 2] for at, empty in enumerate(empties)]

    def sink(state: list[Lanes]) -> list[Lanes]:
        count, *sinking = state
        lower = [cell >> 1 & empty for cell, empty in zip(sinking, empties, strict=True)]
        return [count + count_bits(sinking), *lower]

    start = [boards.lines.like(0), *cells]
    return repeat_while_any(lambda state: union(state[1:]), sink, start)[:1]


def hole_depth(boards: Boards) -> list[Lanes]:
    # Adding 1 clears the solid run at the foot of a column.
    return [count_bits(column & (column + 1) for column in boards.columns)]


def rows_with_holes(boards: Boards) -> list[Lanes]:
    one, stacks = boards.lines.like(1), zip(boards.columns, boards.heights, strict=True)
    return [count_bits([union(((one << top) - 1) ^ column for column, top in stacks)])]


def diversity(boards: Boards) -> list[Lanes]:
    # The steps from -2 to 2 mark the five lowest bits, and no other step wraps round to them.
    one = boards.lines.like(1)
    steps = union(one << (left - right + 2 & 31) for left, right in pairwise(boards.heights))
    return [count_bits([steps & 0b11111])]


_SKYLINE = (heights, height_differences, max_height)
_DELLACHERIE_THIERY = (
    constant,
    landing_height,
    eroded_cells,
    row_transitions,
    column_transitions,
    holes,
    wells,
    hole_depth,
    rows_with_holes,
    diversity,
)
FEATURE_SETS: dict[str, tuple[Feature, ...]] = {
    "bertsekas": (constant, *_SKYLINE, holes),
    "dellacherie-thiery": _DELLACHERIE_THIERY,
    "combined": (*_DELLACHERIE_THIERY, *_SKYLINE),
}
_START_WEIGHTS: dict[str, dict[Feature, float]] = {
    "bertsekas": {max_height: -10.0, holes: -1.0},
    "dellacherie-thiery": {holes: -0.1},
    "combined": {holes: -0.1},
}


def lane_features(feature_set: str, boards: Boards) -> list[Lanes]:
    return [value for feature in FEATURE_SETS[feature_set] for value in feature(boards)]


def _readable(feature: Feature, position: Position) -> Floats:
    return np.atleast_1d(getattr(readable_features, feature.__name__)(position)).astype(float)


def position_features(feature_set: str, position: Position) -> Floats:
    return np.concatenate([_readable(feature, position) for feature in FEATURE_SETS[feature_set]])


def start_weights(feature_set: str) -> Floats:
    weights, position = _START_WEIGHTS[feature_set], empty_position(4)
    return np.concatenate(
        [
            np.full_like(_readable(feature, position), weights.get(feature, 0.0))
            for feature in FEATURE_SETS[feature_set]
        ]
    )
