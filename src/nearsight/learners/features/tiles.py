"""Sparse features: which cell of a grid, or of several shifted grids, holds the state."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from nearsight.core.aliases import Floats, Ints, State
from nearsight.core.checks import check_count
from nearsight.jit.kernel_cache import kernel
from nearsight.learners.features.base import MAX_FEATURES, States, check_size, indicator_matrix
from nearsight.learners.features.ranged import RangedFeatures, require_dimensions

MAX_TILINGS = 256


class _Grids(RangedFeatures):
    @abstractmethod
    def _layout(self) -> tuple[int, int, int]:
        """Return the cells that span a range, the cells along a grid's side, and the grids."""

    def _upper_ends(self, points: Floats) -> Floats:
        # A whole number owns the unit above it, so that equal cells hold equally many.
        return points.max(axis=0) + (points == np.floor(points)).all(axis=0)

    def _n_features(self) -> int:
        _, side, tilings = self._layout()
        n_features = tilings * side ** len(self._box())
        check_size(type(self).__name__, n_features)
        return n_features

    def _matrix(self, states: States) -> csr_array:
        count, side, tilings = self._layout()
        n_features = self._n_features()
        check_size(type(self).__name__, n_features, len(states) * tilings)
        cells = _cells(self._points(states), self._box(), count, side, tilings)
        return indicator_matrix(cells, n_features)

    def _function(self) -> Callable[[State], Floats]:
        count, side, tilings = self._layout()
        box, n_features = self._box(), self._n_features()

        def features(state: State) -> Floats:
            point = np.asarray(state, np.float64).ravel().reshape(1, -1)
            row = np.zeros(n_features)
            for cell in _cells(point, box, count, side, tilings)[0]:
                row[cell] = 1.0
            return row

        return features


@dataclass(frozen=True)
class Bins(_Grids):
    """One indicator for each cell of an even grid. They sum to 1, so they span the constant.

    Parameters
    ----------
    count
        Cells along each dimension. With d dimensions there are ``count**d`` features.
    ranges
        A pair (low, high) for each dimension; by default, those of the states seen.
        A state outside them falls in the nearest cell.
    """

    count: int

    def __post_init__(self) -> None:
        check_count("count", self.count, most=MAX_FEATURES)
        super().__post_init__()

    def _layout(self) -> tuple[int, int, int]:
        return int(self.count), int(self.count), 1


@dataclass(frozen=True)
class TileCoding(_Grids):
    """Indicators for the cells of several grids, each shifted by a part of a cell.

    Parameters
    ----------
    count
        Cells that span each dimension; a grid has one more, to allow for its shift.
        With d dimensions there are ``tilings * (count + 1)**d`` features.
    tilings
        The number of grids, which is also the number of features that are 1.
    ranges
        A pair (low, high) for each dimension; by default, those of the states seen.
        A state outside them falls in the nearest cell.
    """

    count: int
    _: KW_ONLY
    tilings: int = 8

    def __post_init__(self) -> None:
        check_count("count", self.count, most=MAX_FEATURES)
        check_count("tilings", self.tilings, most=MAX_TILINGS)
        super().__post_init__()

    def _layout(self) -> tuple[int, int, int]:
        return int(self.count), int(self.count) + 1, int(self.tilings)


@njit(inline="always")
def _shift(tiling: int, dimension: int, tilings: int) -> float:
    """Odd multiples keep the grids' corners off the diagonal, which would streak the values."""
    return (tiling * (2 * dimension + 1)) % tilings / tilings


@kernel()
def _cells(points: Floats, box: Floats, count: int, side: int, tilings: int) -> Ints:
    require_dimensions(points, box)
    cells = np.empty((len(points), tilings), np.int32)
    for row in range(len(points)):
        for tiling in range(tilings):
            cell = tiling
            for dimension in range(len(box)):
                low, high = box[dimension, 0], box[dimension, 1]
                place = (points[row, dimension] - low) * count / (high - low)
                place += _shift(tiling, dimension, tilings)
                # Written so that NaN, too, gives a cell that exists.
                cell = cell * side + (int(min(place, side - 1)) if place > 0 else 0)
            cells[row, tiling] = cell
    return cells
