"""State values as a small network: a quadratic in the standardised state, plus smooth hinges."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints, State
from nearsight.core.states import state_vector
from nearsight.learners.neural.kernels import GROUP, ValueNetwork, network_values

# The most products of two numbers in the quadratic. Beyond that, only neighbours are multiplied.
MOST_PRODUCTS = 100


@dataclass(frozen=True, kw_only=True, eq=False)
class Hinges:
    """Features of ``z = (state - centre) / scale``.

    They are 1; each ``z[i]``; each ``z[i] * z[j]`` with ``i <= j < i + band``; and for each row
    of `units`, the hinge ``sqrt(1 + h²)`` with ``h = unit[0] + unit[1:] @ z``.
    Where `counted` is 0 and not 1, a number of the state is ignored, and its z is 0.
    """

    centre: Floats
    scale: Floats
    band: int
    units: Floats
    counted: Floats

    def __repr__(self) -> str:
        return f"Hinges({len(self.units)} units on {len(self.centre)} numbers)"

    def __len__(self) -> int:
        return 1 + len(self.centre) + len(self.pairs[0]) + len(self.units)

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        first, gap = np.indices((len(self.centre), self.band)).reshape(2, -1)
        inside = first + gap < len(self.centre)
        return first[inside], (first + gap)[inside]

    def standardised(self, points: Floats) -> Floats:
        """Return z for each row, after a column of ones."""
        inputs = (points - self.centre) * (self.counted / self.scale)
        return np.column_stack([np.ones(len(points)), inputs])

    def matrix(self, points: Floats) -> Floats:
        """Return the features of each row."""
        inputs, (first, second) = self.standardised(points), self.pairs
        products = inputs[:, 1 + first] * inputs[:, 1 + second]
        return np.hstack([inputs, products, np.hypot(1, inputs @ self.units.T)])

    def vector(self, state: State) -> Floats:
        return self.matrix(state_vector(state)[None])[0]

    def network(self, weights: Floats, lookahead_weight: float = 1.0) -> ValueNetwork:
        """Lay out the weighted sum of the features for the kernels."""
        size, count, (first, second) = len(self.centre), len(self.units), self.pairs
        linear, products, outputs = np.split(weights[1:], [size, size + len(first)])
        quadratic = np.zeros((size, 1 + self.band), np.float32)
        quadratic[:, 0], quadratic[first, 1 + second - first] = linear, products
        units = np.zeros((count + -count % GROUP, size + 2), np.float32)
        units[:count, :-1], units[:count, -1] = self.units, outputs
        scaling = np.array([self.centre, self.counted / self.scale, self.counted])
        return ValueNetwork(float(lookahead_weight), float(weights[0]), scaling, quadratic, units)

    def values(self, weights: Floats, points: Floats) -> Floats:
        """Return ``matrix(points) @ weights`` less the constant, to the precision of float32."""
        return network_values(self.network(weights), np.ascontiguousarray(points, np.float64))


class Values(NamedTuple):
    """A value function."""

    hinges: Hinges
    weights: Floats


def spread_of(points: Floats) -> tuple[Floats, Floats]:
    """Return a centre and a scale for each component."""
    centre, scale = points.mean(axis=0), points.std(axis=0)
    # A component that has hardly moved may yet do so, by one of its usual steps.
    least = np.ptp(points, axis=0) / 8
    return centre, np.where(least > 0, np.maximum(scale, least), np.maximum(abs(centre) / 10, 1))


def blank_values(points: Floats, counted: Floats, count: int, rng: np.random.Generator) -> Values:
    """Return values of zero, with random hinges that bend among the states."""
    centre, scale = spread_of(points)
    size = len(centre)
    band = size if size * (size + 1) <= 2 * MOST_PRODUCTS else max(1, MOST_PRODUCTS // size)
    hinges = Hinges(
        centre=centre, scale=scale, band=band, units=np.empty((0, 1 + size)), counted=counted
    )
    return widened(Values(hinges, np.zeros(len(hinges))), points, count, rng)


def has_drifted(hinges: Hinges, points: Floats) -> bool:
    """Whether the states now lie elsewhere, or spread otherwise, than the hinges were laid for."""
    centre, scale = spread_of(points)
    shift, stretch = abs(centre - hinges.centre) / scale, abs(np.log2(scale / hinges.scale))
    return bool(((shift > 2) | (stretch > 1))[np.ptp(points, axis=0) * hinges.counted > 0].any())


def relaid(hinges: Hinges, points: Floats, counted: Floats, rng: np.random.Generator) -> Values:
    """Return values of zero, standardised afresh, with the hinges that still bend there."""
    along = hinges.standardised(points[:: 1 + len(points) // 2000]) @ hinges.units.T
    kept = hinges.units[(along / np.hypot(1, along)).std(axis=0) > 0.3]
    blank = blank_values(points, counted, 0, rng).hinges
    offsets = kept @ hinges.standardised(blank.centre[None])[0]
    blank = replace(
        blank,
        units=np.column_stack([offsets, kept[:, 1:] * hinges.counted * blank.scale / hinges.scale]),
    )
    return widened(Values(blank, np.zeros(len(blank))), points, len(hinges.units), rng)


def widened(values: Values, points: Floats, count: int, rng: np.random.Generator) -> Values:
    """Add random hinges, with weights of zero, until there are `count`."""
    hinges = values.hinges
    added, size = count - len(hinges.units), len(hinges.centre)
    # Some involve few components, and some are sums of like things, such as stocks.
    directions = rng.normal(size=(added, size)) ** 3
    ends = np.sort(rng.integers(size, size=(added, 2, 1)), axis=1)
    runs = ((ends[:, 0] <= np.arange(size)) & (np.arange(size) <= ends[:, 1])) * hinges.scale
    directions[::3] = runs[::3]
    directions = directions * hinges.counted + 1e-9
    along = (
        hinges.standardised(points[rng.integers(len(points), size=256 + added)])[:, 1:]
        @ directions.T
    )
    lengths = np.maximum(along.std(axis=0), 0.3 * np.linalg.norm(directions, axis=1))
    units = np.column_stack([-along[:added].diagonal(), directions]) / lengths[:, None]
    hinges = replace(hinges, units=np.vstack([hinges.units, units]))
    return Values(hinges, np.append(values.weights, np.zeros(added)))
