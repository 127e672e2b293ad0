"""Features of states that are numbers: polynomials, bumps, bins and tiles over their ranges."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import ClassVar, Self

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from nearsight.core.aliases import Floats, Ints, State
from nearsight.core.checks import check_count, check_positive
from nearsight.core.errors import InputError
from nearsight.core.records import Record
from nearsight.core.states import state_vector
from nearsight.jit.kernel_cache import kernel
from nearsight.learners.features.base import (
    MAX_FEATURES,
    Features,
    States,
    check_size,
    indicator_matrix,
)

MAX_DEGREE = 100
MAX_CENTRES = 4096
# In place of a width, this tells the kernel that the factors are polynomials.
LEGENDRE = 0.0
MAX_TILINGS = 256


@dataclass(frozen=True, kw_only=True)
class RangedFeatures(Features):
    """Features whose `ranges` are given, or else taken from a sample of states."""

    ranges: Sequence[Sequence[float]] | None = None
    _kind: ClassVar[str]

    def __post_init__(self) -> None:
        if self.ranges is None:
            return
        try:
            ranges = tuple((float(low), float(high)) for low, high in self.ranges)
        except (TypeError, ValueError, OverflowError):
            ranges = ()
        if not ranges or not all(0 < high - low < np.inf for low, high in ranges):
            raise InputError(
                "ranges must hold one finite pair (low, high) for each dimension, "
                f"with low < high, got {self.ranges}"
            )
        object.__setattr__(self, "ranges", ranges)

    def _fit(self, states: States) -> Self:
        points = self._points(states)
        if self.ranges is not None:
            return self
        low, high = points.min(axis=0), self._upper_ends(points)
        return replace(self, ranges=np.c_[low, np.where(high > low, high, low + 1 + abs(low))])

    def _record(self) -> Record:
        return {"kind": self._kind, **asdict(self)}

    def _reads_numbers(self) -> bool:
        return True

    def _upper_ends(self, points: Floats) -> Floats:
        return points.max(axis=0)

    def _box(self) -> Floats:
        return np.array(self.ranges, dtype=float)

    def _points(self, states: States) -> Floats:
        """Return the states as an array of shape (n, dimensions)."""
        name = type(self).__name__
        try:
            points = np.ascontiguousarray(states, dtype=float)
        except (TypeError, ValueError):
            vectors = [state_vector(state) for state in states]
            if len(set(map(len, vectors))) > 1:
                raise InputError(f"{name} needs equally long states; pad them") from None
            points = np.array(vectors)
        points = points.reshape(len(points), int(np.prod(points.shape[1:])))
        if not np.isfinite(points).all():
            first = points[~np.isfinite(points).all(axis=1)][0]
            raise InputError(f"{name} needs finite states, got {first.tolist()}")
        if self.ranges is not None and len(self.ranges) != points.shape[1]:
            raise InputError(
                f"{name} has ranges for {len(self.ranges)} dimensions, "
                f"but the states have {points.shape[1]}"
            )
        return points


@kernel()
def require_dimensions(points: Floats, box: Floats) -> None:
    """Guard the kernels, which a compiled caller reaches without any other check."""
    if points.shape[1] != len(box):
        raise InputError("a state must have one number for each of the features' ranges")


class _Products(RangedFeatures):
    """Feature j is the product over dimensions d of factor ``terms[j, d]``; factor 0 is 1."""

    @abstractmethod
    def _layout(self, dimensions: int) -> tuple[Ints, float]:
        """Return the terms, and the width of the factors."""

    @cached_property
    def _arguments(self) -> tuple[Floats, Ints, int, float]:
        box = self._box()
        terms, width = self._layout(len(box))
        return box, terms, int(terms.max()) + 1, width

    def _matrix(self, states: States) -> Floats:
        n_features = len(self._arguments[1])
        check_size(type(self).__name__, n_features, len(states) * n_features)
        return _products(self._points(states), *self._arguments)

    def _function(self) -> Callable[[State], Floats]:
        box, terms, n_factors, width = self._arguments

        def features(state: State) -> Floats:
            point = np.asarray(state, np.float64).ravel().reshape(1, -1)
            return _products(point, box, terms, n_factors, width)[0]

        return features


@dataclass(frozen=True)
class Polynomial(_Products):
    """All polynomials up to a total degree, the constant first.

    They are products of Legendre polynomials over `ranges`, which span the same functions as
    plain powers and stay well conditioned.

    Parameters
    ----------
    degree
        From 0 to 100. With d dimensions there are ``comb(degree + d, d)`` features.
    ranges
        A pair (low, high) for each dimension; by default, those of the states seen.
    """

    degree: int
    _kind = "polynomial"

    def __post_init__(self) -> None:
        check_count("degree", self.degree, least=0, most=MAX_DEGREE)
        super().__post_init__()

    def _layout(self, dimensions: int) -> tuple[Ints, float]:
        n_features = math.comb(self.degree + dimensions, dimensions)
        check_size("Polynomial", n_features, n_features * dimensions)
        terms = np.zeros((n_features, dimensions), np.int32)
        # A term picks `degree` dimensions, with repeats; a pick of 0 stands for none.
        picks = np.array(list(combinations_with_replacement(range(dimensions + 1), self.degree)))
        for pick in picks.T:
            terms[pick > 0, pick[pick > 0] - 1] += 1
        return terms, LEGENDRE


@dataclass(frozen=True)
class RadialBasis(_Products):
    """A constant, then Gaussian bumps centred on an even grid.

    Parameters
    ----------
    count
        Centres along each dimension, from one end of its range to the other. With d dimensions
        there are ``1 + count**d`` features.
    width
        A bump's standard deviation, in units of the distance between centres.
    ranges
        A pair (low, high) for each dimension; by default, those of the states seen.
    """

    count: int
    _: KW_ONLY
    width: float = 0.7
    _kind = "radial-basis"

    def __post_init__(self) -> None:
        check_count("count", self.count, least=2, most=MAX_CENTRES)
        check_positive("width", self.width)
        super().__post_init__()

    def _layout(self, dimensions: int) -> tuple[Ints, float]:
        n_features = 1 + int(self.count) ** dimensions
        check_size("RadialBasis", n_features, n_features * dimensions)
        terms = np.zeros((n_features, dimensions), np.int32)
        terms[1:] = 1 + np.indices((self.count,) * dimensions, np.int32).reshape(dimensions, -1).T
        return terms, float(self.width)


@njit(inline="always")
def _fill_legendre(factors: Floats, share: float) -> None:
    position = 2 * share - 1
    lower = 0.0
    for degree in range(len(factors) - 1):
        current = factors[degree]
        factors[degree + 1] = ((2 * degree + 1) * position * current - degree * lower) / (
            degree + 1
        )
        lower = current


@njit(inline="always")
def _fill_bumps(factors: Floats, share: float, width: float) -> None:
    count = len(factors) - 1
    for centre in range(count):
        distance = (share * (count - 1) - centre) / width
        factors[1 + centre] = math.exp(-0.5 * distance * distance)


@kernel()
def _products(points: Floats, box: Floats, terms: Ints, n_factors: int, width: float) -> Floats:
    require_dimensions(points, box)
    rows = np.ones((len(points), len(terms)))
    factors = np.ones(n_factors)
    for row in range(len(points)):
        for dimension in range(len(box)):
            low, high = box[dimension, 0], box[dimension, 1]
            share = (points[row, dimension] - low) / (high - low)
            if width == LEGENDRE:
                _fill_legendre(factors, share)
            else:
                _fill_bumps(factors, share, width)
            for term in range(len(terms)):
                rows[row, term] *= factors[terms[term, dimension]]
    return rows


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
    _kind = "bins"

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
    _kind = "tile-coding"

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
