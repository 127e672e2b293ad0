"""What a search may try, and how far apart its candidates are."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.checks import check_fraction, check_planning_discount
from nearsight.core.errors import InputError
from nearsight.core.results import Point
from nearsight.core.solver import Run, Solver

# Spacing by horizon alone would put almost nothing below 0.5, where scarce data often peaks.
HORIZON_SHARE = 0.5
# Stands in for the endless horizon of discount 1.
LONGEST_HORIZON = 100
# Coarser grids are picked from this one, so that no two candidates are nearly the same.
LATTICE_SIZE = 33
MOST_FIXED = 1000


class Axis(ABC):
    """A setting that is searched beside the planning discount.

    Attributes
    ----------
    name, title
        Its key in a candidate's settings, and its name in prose.
    offsets_the_discount
        Whether it can do part of what a lower discount does.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    offsets_the_discount: ClassVar[bool] = False

    @abstractmethod
    def values(self, planning_discount: float) -> Sequence[float]:
        """Return those that may be tried, the default first."""

    @abstractmethod
    def place(self, planning_discount: float, value: float) -> float:
        """Return a coordinate along which returns vary about as fast as over discounts 0 to 1."""

    def departures(self, planning_discount: float) -> Sequence[float]:
        """Return the values that a first round tries."""
        return self.values(planning_discount)

    def applied(self, value: float, solver: Solver, run: Run) -> tuple[Solver, Run]:
        """Put a value into effect; by default it is left for the task to read."""
        return solver, replace(run, settings={**run.settings, self.name: value})

    def adapted(self, solver: Solver) -> Solver:
        """Return the form of a solver that has this setting, or refuse it."""
        return solver

    def record(self) -> Any:
        """Return the JSON value by which a journal knows the axis again."""
        return True


@dataclass(frozen=True, kw_only=True)
class Space:
    """The candidates of a search. `baseline`, at `discount` with no settings, is always one.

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

    def is_undiscounted(self, point: Point) -> bool:
        """Whether a candidate plans at the true discount, and so may stand for the baseline."""
        return point.planning_discount == self.discount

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
        rounded = {rounded_discount(one) for one in [*spread.tolist(), *self.suggested]}
        lower = [one for one in rounded if 0 <= one < self.discount]
        return [self.discount, *sorted(lower, reverse=True)]

    def lattice(self, size: int, also: Iterable[float] = ()) -> list[Point]:
        """Return every candidate at `size` planning discounts, and at those `also` named."""
        points = []
        for at in sorted({*self.grid(size), *also}, reverse=True):
            choices = [[None, *self._changes(axis, at, axis.values)] for axis in self.axes]
            points += [Point.of(at, dict(filter(None, one))) for one in itertools.product(*choices)]
        return points

    def rival_baselines(self) -> list[Point]:
        """Return the settings that the true discount must try before a lower one gets credit."""
        return [
            Point(self.discount, (change,))
            for axis in self.axes
            if axis.offsets_the_discount
            for change in self._changes(axis, self.discount, axis.values)
        ]

    def first_variants(self, planning_discount: float) -> list[Point]:
        """Return the default settings, and a first departure from them along each axis."""
        return [Point(planning_discount)] + [
            Point(planning_discount, (change,))
            for axis in self.axes
            for change in self._changes(axis, planning_discount, axis.departures)
        ]

    @property
    def variants_per_discount(self) -> int:
        return len(self.first_variants(self.discount / 2))

    def first_round(self, size: int) -> list[Point]:
        """Return the first variants on a grid of planning discounts, the baseline first.

        They are well spread even if time runs out part of the way through.
        """
        grid = self.grid(size)
        coarse_first = [*grid[::4], *grid[2::4], *grid[1::2]]
        points = [point for one in coarse_first for point in self.first_variants(one)]
        return sorted(points, key=lambda point: len(point.settings))

    def place(self, point: Point) -> list[float]:
        """Return coordinates in which returns vary about as fast along every axis."""
        at, settings = point.planning_discount, dict(point.settings)
        return [float(horizon_scale(np.array(at), self.discount))] + [
            axis.place(at, settings.get(axis.name, axis.values(at)[0]))
            for axis in sorted(self.axes, key=lambda axis: axis.name)
        ]

    def places(self, points: Iterable[Point]) -> Floats:
        return np.array([self.place(point) for point in points])

    @staticmethod
    def _changes(
        axis: Axis, at: float, values: Callable[[float], Sequence[float]]
    ) -> list[tuple[str, float]]:
        default = axis.values(at)[0]
        return [(axis.name, value) for value in dict.fromkeys(values(at)) if value != default]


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


def rounded_discount(planning_discount: float) -> float:
    """Keep two digits of the distance from 1, as in 0.84 and 0.9975."""
    return round(1 - float(f"{1 - planning_discount:.2g}"), 15)
