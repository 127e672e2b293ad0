"""What a search may try, and how far apart its candidates are."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.checks import check_fraction, check_planning_discount
from nearsight.core.errors import InputError
from nearsight.core.search_results import Settings

# Spacing by horizon alone would put almost nothing below 0.5, where scarce data often peaks.
HORIZON_SHARE = 0.5
# Stands in for the endless horizon of discount 1.
LONGEST_HORIZON = 100
# Coarser grids are picked from this one, so that no two candidates are nearly the same.
LATTICE_SIZE = 33
# Lookahead weights, as multiples of the ridge's: close together near it, where returns are steep.
RIDGE_MULTIPLES = (0.35, 0.55, 0.7, 0.8, 0.87, 0.93, 1.0, 1.08, 1.18, 1.35, 1.65)
TRACE_DECAYS = (0.0, 0.2, 0.4, 0.6, 0.8, 0.9, 1.0)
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
    tune_lookahead, lookahead_weight
        Whether to search the setting `lookahead_weight`, and its default: a constant, or None
        for the planning discount itself.
    tune_lambda, trace_decay
        Whether to search the setting `trace_decay`, and its default.
    choices
        Further settings by name, each with all its values, the default first.
    """

    discount: float
    planning_discounts: Sequence[float] | None = None
    suggested: Sequence[float] = ()
    tune_lookahead: bool = False
    lookahead_weight: float | None = None
    tune_lambda: bool = False
    trace_decay: float = 0.0
    choices: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "discount", check_fraction("discount", self.discount))
        if self.planning_discounts is not None:
            fixed = _checked_list(self.planning_discounts, self.discount)
            object.__setattr__(self, "planning_discounts", fixed)

    @property
    def baseline(self) -> Point:
        return Point(self.discount)

    @property
    def n_settings(self) -> int:
        """How many things are searched beside the planning discount."""
        return self.tune_lookahead + self.tune_lambda + len(self.choices)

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
        axes = self._axes(planning_discount)
        combinations = itertools.product(*(dict.fromkeys(values) for values in axes.values()))
        named = (zip(axes, values, strict=True) for values in combinations)
        changed = ({name: one for name, one in pairs if one != axes[name][0]} for pairs in named)
        return [Point.of(planning_discount, settings) for settings in changed]

    def first_variants(self, planning_discount: float) -> list[Point]:
        """Return the default settings, and a first departure from them along each axis."""
        departures = {name: list(values) for name, values in self.choices.items()}
        if self.tune_lookahead:
            departures["lookahead_weight"] = [self._weight(planning_discount, 1.0)]
        if self.tune_lambda:
            departures["trace_decay"] = [0.6 if self.trace_decay < 0.4 else 0.0]
        axes = self._axes(planning_discount)
        return [Point(planning_discount)] + [
            Point.of(planning_discount, {name: value})
            for name, values in departures.items()
            for value in values
            if value != axes[name][0]
        ]

    def place(self, point: Point) -> list[float]:
        """Return coordinates in which returns vary about as fast along every axis."""
        planning_discount = point.planning_discount
        values = self._defaults(planning_discount) | dict(point.settings)
        place = [float(horizon_scale(np.array(planning_discount), self.discount))]
        if self.tune_lookahead:
            multiple = max(values["lookahead_weight"] / self._ridge(planning_discount), 0.1)
            place.append(0.25 * math.asinh(math.log(multiple) / 0.25))
        if self.tune_lambda:
            place.append(0.4 * values["trace_decay"])
        for name, choices in self.choices.items():
            place.append(0.15 * sorted(choices).index(values[name]))
        return place

    def _defaults(self, planning_discount: float) -> dict[str, float]:
        weight = planning_discount if self.lookahead_weight is None else self.lookahead_weight
        defaults = {"lookahead_weight": weight, "trace_decay": self.trace_decay}
        return defaults | {name: values[0] for name, values in self.choices.items()}

    def _axes(self, planning_discount: float) -> dict[str, Sequence[float]]:
        """List the values of each searched setting, the default first."""
        axes = dict(self.choices)
        if self.tune_lookahead:
            axes["lookahead_weight"] = [
                self._weight(planning_discount, multiple) for multiple in RIDGE_MULTIPLES
            ]
        if self.tune_lambda:
            axes["trace_decay"] = TRACE_DECAYS
        defaults = self._defaults(planning_discount)
        return {name: [defaults[name], *values] for name, values in axes.items()}

    def _ridge(self, planning_discount: float) -> float:
        """Values shrink with the planning discount; this weight makes up for it."""
        anchor = self.lookahead_weight or self.discount or 1.0
        share = planning_discount / self.discount if self.discount else 1.0
        return anchor / max(share, 0.25)

    def _weight(self, planning_discount: float, multiple: float) -> float:
        return float(f"{multiple * self._ridge(planning_discount):.3g}")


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
