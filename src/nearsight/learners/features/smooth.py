"""Dense features: products of one smooth factor for each dimension."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from numba import njit

from nearsight.core.aliases import Floats, Ints, State
from nearsight.core.checks import check_count, check_positive
from nearsight.jit.kernel_cache import kernel
from nearsight.learners.features.base import States, check_size
from nearsight.learners.features.ranged import RangedFeatures, require_dimensions

MAX_DEGREE = 100
MAX_CENTRES = 4096
# In place of a width, this tells the kernel that the factors are polynomials.
LEGENDRE = 0.0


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
