"""Where to put a network's hinges, given the states that it must value."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.simulation.hinges import Hinges

MOST_PRODUCTS = 100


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


def blank_values(points: Floats, count: int, rng: np.random.Generator) -> Values:
    """Return values of zero, with random hinges that bend among the states."""
    centre, scale = spread_of(points)
    size = len(centre)
    band = size if size * (size + 1) <= 2 * MOST_PRODUCTS else max(1, MOST_PRODUCTS // size)
    hinges = Hinges(centre=centre, scale=scale, band=band, units=np.empty((0, 1 + size)))
    return widened(Values(hinges, np.zeros(len(hinges))), points, count, rng)


def has_drifted(hinges: Hinges, points: Floats) -> bool:
    """Whether the states now lie elsewhere, or spread otherwise, than the hinges were laid for."""
    centre, scale = spread_of(points)
    shift, stretch = abs(centre - hinges.centre) / scale, abs(np.log2(scale / hinges.scale))
    return bool(((shift > 2) | (stretch > 1))[np.ptp(points, axis=0) > 0].any())


def relaid(hinges: Hinges, points: Floats, rng: np.random.Generator) -> Values:
    """Return values of zero, standardised afresh, with the hinges that still bend there."""
    along = hinges.standardised(points[:: 1 + len(points) // 2000]) @ hinges.units.T
    kept = hinges.units[(along / np.hypot(1, along)).std(axis=0) > 0.3]
    blank = blank_values(points, 0, rng).hinges
    offsets = kept @ hinges.standardised(blank.centre[None])[0]
    blank = replace(
        blank, units=np.column_stack([offsets, kept[:, 1:] * blank.scale / hinges.scale])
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
    along = (
        hinges.standardised(points[rng.integers(len(points), size=256 + added)])[:, 1:]
        @ directions.T
    )
    lengths = np.maximum(along.std(axis=0), 0.3 * np.linalg.norm(directions, axis=1))
    units = np.column_stack([-along[:added].diagonal(), directions]) / lengths[:, None]
    hinges = replace(hinges, units=np.vstack([hinges.units, units]))
    return Values(hinges, np.append(values.weights, np.zeros(added)))
