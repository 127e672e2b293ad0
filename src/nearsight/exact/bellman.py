"""The Bellman operator, and what one backup proves about the optimal values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints, Progress
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.core.schedule import Schedule
from nearsight.core.solver import no_progress
from nearsight.exact.backups import EPSILON, ROW, Lookahead, kernels, reduce_rows
from nearsight.exact.graphs import ordered_components, ranges

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Methods are compared by counted work, which unlike seconds is the same on every run. Its unit is
# reading one transition, and these are rough multiples of that, as measured.
# Calling a kernel from Python.
CALL = 10_000
# Listing a row that might win, and fetching it out of turn.
RIVAL = 8
# For each state, the arithmetic on whole vectors that goes with a Krylov or a greedy step.
VECTOR_STEPS = 14
# Ordering a chain, or eliminating it, costs this many sweeps, and this for each rerouted step.
FACTORING_SWEEPS, UPDATE = 8, 4


class Optimum(NamedTuple):
    """The rows of a best policy, with `values` within `loss_bound` of its own and the optimal ones.

    Only the average reward has `relative_values`, and only a finite horizon a `schedule`.
    """

    rows: Ints
    values: Floats
    loss_bound: float | None
    relative_values: Floats | None = None
    schedule: Schedule | None = None


class Bellman(Lookahead):
    """A model at one discount, with the work done on it. At discount 1 a step bounds nothing."""

    def __init__(
        self, model: Model, discount: float, jobs: int = 1, counter: WorkCounter | None = None
    ) -> None:
        super().__init__(model, jobs)
        self.discount, self.counter = float(discount), counter or WorkCounter()
        self.remaining = RemainingSteps.of_model(model, discount)
        self.longest_row = longest_row(model.transitions)
        self.rounding = relative_rounding(self.longest_row)
        self.pass_work = model.transitions.nnz + ROW * model.n_rows

    def on(self, model: Model) -> Bellman:
        """Return the operator of another model, whose work counts with this one's."""
        if model is self.model:
            return self
        return Bellman(model, self.discount, self.jobs, self.counter)

    @cached_property
    def components(self) -> tuple[Ints, Ints]:
        """The states in topological order, and each one's strongly connected component."""
        return ordered_components(self.first_entry, self.table.successors)

    @cached_property
    def can_be_absorbed(self) -> bool:
        """Whether an episode can end, or there is a state that no row leaves."""
        if self.model.can_end:
            return True
        borders, successors = self.first_entry, self.table.successors
        states = np.flatnonzero(successors[borders[:-1]] == np.arange(self.model.n_states))
        states = states[successors[borders[states + 1] - 1] == states]
        entries, joined = ranges(borders.astype(np.int64), states)
        leaves = successors[entries] != states.repeat(np.diff(joined))
        return not reduce_rows(np.logical_or, leaves, joined).all()

    def step(self, values: Floats) -> ValueBounds:
        return self.bounds(values, *self.greedy(values, self.discount))

    def bounds(self, values: Floats, backed_up: Floats, rows: Ints) -> ValueBounds:
        found = bounds_of(values, backed_up, rows, self.remaining, self.rounding)
        self.counter.count(found.width)
        return found

    def sweep(self, values: Floats, *, backwards: bool) -> tuple[float, float]:
        """Back up `values` in place. Return the sizes of the largest and the total change."""
        self.counter.work += self.pass_work
        self.counter.count()
        first_row = self.model.first_row
        return kernels().sweep_in_place(self.table, first_row, self.discount, values, backwards)


@dataclass(frozen=True)
class RemainingSteps:
    """The least and greatest discounted number of steps that can follow a first one.

    If a backup changes every value by between `least` and `greatest`, all later backups together
    add between `least` and `greatest` times that number (the bounds of MacQueen and Porteus).
    Where an episode can end, the least number is 0, and so the range takes in 0.
    """

    shortest: float
    longest: float

    @classmethod
    def of(cls, discount: float, least_ending: float, most_ending: float) -> RemainingSteps:
        def steps(ending: float) -> float:
            exiting = 1 - discount + discount * ending
            return discount * max(1 - ending, 0.0) / exiting if exiting > 0 else math.inf

        return cls(steps(float(most_ending)), steps(float(least_ending)))

    @classmethod
    def of_model(cls, model: Model, discount: float) -> RemainingSteps:
        most_ending = 1.0 if model.terminal.any() else model.endings.max()
        return cls.of(discount, model.endings.min(initial=1.0), most_ending)

    def within(self, steps: int) -> RemainingSteps:
        """Count only the next `steps` steps."""

        def cut(length: float) -> float:
            if length in (0, math.inf):
                return min(length, steps)
            return -length * math.expm1(-steps * math.log1p(1 / length))

        return RemainingSteps(cut(self.shortest), cut(self.longest))

    def remainder(self, least: float, greatest: float) -> tuple[float, float]:
        low = least * (self.shortest if least > 0 else self.longest)
        high = greatest * (self.longest if greatest > 0 else self.shortest)
        return low, high

    def width(self, least: float, greatest: float) -> float:
        low, high = self.remainder(least, greatest)
        return high - low


@dataclass(frozen=True, eq=False)
class ValueBounds:
    """The optimal values and those of `rows` lie in ``backed_up + [low, high]``.

    `rounding` is the part of that width which no further backup can remove.
    """

    rows: Ints
    backed_up: Floats
    low: float
    high: float
    rounding: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def is_tight(self, tolerance: float) -> bool:
        """Whether it is within `tolerance`, or as near as floating point allows."""
        return self.width <= max(tolerance, 2 * self.rounding)

    @property
    def is_near_rounding(self) -> bool:
        """Whether the rounding in a linear solve could be all that keeps it this wide."""
        return self.width <= 1000 * self.rounding

    def estimate(self) -> Floats:
        return self._shifted(central_shift(self.low, self.high))

    def lower_values(self) -> Floats:
        return self._shifted(self.low)

    def _shifted(self, shift: float) -> Floats:
        return np.where(self.rows == NO_ACTION, 0.0, self.backed_up + shift)


def central_shift(low: float, high: float) -> float:
    """Return the middle of a range, or 0 if that is in it, so that exact values stay exact."""
    return 0.0 if low <= 0 <= high else (low + high) / 2


def longest_row(transitions: csr_array) -> int:
    return int((transitions.indptr[1:] - transitions.indptr[:-1]).max(initial=0))


def relative_rounding(row_length: int) -> float:
    """Limit the error of a backup, as a share of the largest value.

    It covers the sum over a row, that row's own sum being a little off, and a tie.
    """
    return (row_length + 4) * EPSILON


def magnitude(values: Floats) -> float:
    return float(max(values.max(initial=0), -values.min(initial=0)))


def bounds_of(
    values: Floats, backed_up: Floats, rows: Ints, remaining: RemainingSteps, rounding: float
) -> ValueBounds:
    """Bound the optimum from one greedy step, given the model's `relative_rounding`."""
    change = backed_up - values
    least, greatest = float(change.min()), float(change.max())
    error = rounding * (magnitude(values) + max(greatest, -least))
    low, high = remaining.remainder(least - error, greatest + error)
    margin = error + 4 * EPSILON * max(high, -low)
    floor = 2 * (margin + error * remaining.longest)
    return ValueBounds(rows, backed_up, low - margin, high + margin, floor)


class WorkCounter:
    """What a solve has done so far. It reports how far the bound has come.

    Attributes
    ----------
    iterations
        Passes over all of a model's rows.
    """

    def __init__(self, progress: Progress = no_progress, tolerance: float = 1.0) -> None:
        self.iterations, self.work = 0, 0
        self._progress, self._tolerance = progress, tolerance
        self._widest, self._done = tolerance, 0.0
        self._methods: dict[str, None] = {}

    @property
    def method(self) -> str:
        """The methods that were used, in the order of their first use."""
        return " + ".join(self._methods)

    def use(self, method: str) -> None:
        self._methods[method] = None

    def count(self, width: float | None = None, *, done: float = 0.0) -> None:
        """Count a pass that left bounds this wide, or after which this share is done."""
        self.iterations += 1
        self._done = max(self._done, done)
        if width is not None and self._tolerance < width < math.inf:
            self._widest = max(self._widest, width)
            whole = math.log(self._widest) - math.log(self._tolerance)
            self._done = max(self._done, math.log(self._widest / width) / max(whole, 1.0))
        self.report()

    def spend(self, work: int) -> None:
        self.work += work
        self.report()

    def report(self) -> None:
        self._progress("solving", self._done)
