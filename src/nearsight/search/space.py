"""What a search may try, and how far apart its candidates are."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.checks import check_fraction, check_planning_discount
from nearsight.core.errors import InputError
from nearsight.core.search_results import Settings
from nearsight.search.axis import Axis

# Spacing by horizon alone would put almost nothing below 0.5, where scarce data often peaks.
HORIZON_SHARE = 0.5
# Stands in for the endless horizon of discount 1.
LONGEST_HORIZON = 100
# Coarser grids are picked from this one, so that no two candidates are nearly the same.
LATTICE_SIZE = 33
MOST_FIXED = 1000


class Point(NamedTuple):
    """A planning discount, and the settings that differ from their defaults, sorted by name."""

    planning_discount: float
    settings: tuple[tuple[str, float], ...] = ()

    @classmethod
    def of(cls, planning_discount: float, settings: Settings) -> "Point":
        return cls(planning_discount, tuple(sorted(settings.items())))


@dataclass(frozen=True, kw_only=True)
class Space:
    """The candidates of a search. The baseline, at `discount` with no settings, is always one.

    Attributes
    ----------
    planning_discounts
        The only ones to try beside `discount`; None searches all of [0, discount].
    suggested
        Planning discounts to add to the first grid. Ignored when they are fixed.
    axes
        The settings that are searched too.
    """

    discount: float
    planning_discounts: Sequence[float] | None = None
    suggested: Sequence[float] = ()
    axes: Sequence[Axis] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "discount", check_fraction("discount", self.discount))
        if self.planning_discounts is not None:
            fixed = _checked_list(self.planning_discounts, self.discount)
            object.__setattr__(self, "planning_discounts", fixed)

    @property
    def baseline(self) -> Point:
        return Point(self.discount)

    def record(self) -> dict[str, Any]:
        """Describe it for a journal."""
        axes = {axis.name: axis.record() for axis in self.axes}
        return {
            "discount": self.discount,
            "planning_discounts": self.planning_discounts,
            "axes": axes,
        }

    def grid(self, size: int) -> list[float]:
        """Return the fixed planning discounts, or `size` spread evenly and the suggested ones.

        They fall from `discount`.
        """
        if self.planning_discounts is not None:
            return sorted({self.discount, *self.planning_discounts}, reverse=True)
        dense = self.discount * (1 - np.linspace(1, 0, 2000) ** 3)
        places = np.linspace(0, 1, size)[:-1] if size > 3 else np.arange(1, size) / size
        if size < LATTICE_SIZE:
            places = np.round(places * (LATTICE_SIZE - 1)) / (LATTICE_SIZE - 1)
        spread = np.interp(places, horizon_scale(dense, self.discount), dense)
        rounded = {_rounded(one) for one in [*spread.tolist(), *self.suggested]}
        lower = [one for one in rounded if 0 <= one < self.discount]
        return [self.discount, *sorted(lower, reverse=True)]

    def variants(self, planning_discount: float) -> list[Point]:
        """Return every candidate at one planning discount, that with default settings first."""
        choices = [self._changes(axis, planning_discount, axis.values) for axis in self.axes]
        combinations = itertools.product(*([None, *changes] for changes in choices))
        return [Point.of(planning_discount, dict(filter(None, chosen))) for chosen in combinations]

    def first_variants(self, planning_discount: float) -> list[Point]:
        """Return the default settings, and a first departure from them along each axis."""
        return [Point(planning_discount)] + [
            Point(planning_discount, (change,))
            for axis in self.axes
            for change in self._changes(axis, planning_discount, axis.departures)
        ]

    def place(self, point: Point) -> list[float]:
        """Return coordinates in which returns vary about as fast along every axis."""
        at, settings = point.planning_discount, dict(point.settings)
        return [float(horizon_scale(np.array(at), self.discount))] + [
            axis.place(at, settings.get(axis.name, axis.values(at)[0]))
            for axis in sorted(self.axes, key=lambda axis: axis.name)
        ]

    @staticmethod
    def _changes(
        axis: Axis, at: float, values: Callable[[float], Sequence[float]]
    ) -> list[tuple[str, float]]:
        default = axis.values(at)[0]
        return [(axis.name, value) for value in dict.fromkeys(values(at)) if value != default]


class Lattice:
    """Every candidate at `size` planning discounts and at those `also` named, with its place."""

    def __init__(self, space: Space, size: int, also: Sequence[float] = ()) -> None:
        discounts = sorted({*space.grid(size), *also}, reverse=True)
        self.points = [point for one in discounts for point in space.variants(one)]
        self.places = np.array([space.place(point) for point in self.points])
        self.position = {point: index for index, point in enumerate(self.points)}


def coarse_first(grid: Sequence[float]) -> list[float]:
    """Order a grid so that it is well spread even if time runs out part of the way through."""
    return [*grid[::4], *grid[2::4], *grid[1::2]]


def horizon_scale(planning_discounts: Floats, discount: float) -> Floats:
    """Map [0, discount] onto [0, 1], in part by the logarithm of the effective horizon."""
    if discount < 1e-9:
        return np.ones_like(planning_discounts)
    pole = 1 + (discount == 1) / LONGEST_HORIZON
    by_horizon = np.log1p(-planning_discounts / pole) / math.log1p(-discount / pole)
    return HORIZON_SHARE * by_horizon + (1 - HORIZON_SHARE) * planning_discounts / discount


def _checked_list(planning_discounts: object, discount: float) -> tuple[float, ...]:
    if isinstance(planning_discounts, str) or not isinstance(planning_discounts, Iterable):
        raise InputError(
            f"planning_discounts must be a list of numbers, got {planning_discounts!r}"
        )
    fixed = {check_planning_discount(one, discount) for one in planning_discounts}
    if len(fixed) > MOST_FIXED:
        raise InputError(f"list at most {MOST_FIXED:,} planning discounts, not {len(fixed):,}")
    return tuple(sorted(fixed))


def _rounded(planning_discount: float) -> float:
    """Keep two digits of the distance from 1, as in 0.84 and 0.9975."""
    return round(1 - float(f"{1 - planning_discount:.2g}"), 15)
