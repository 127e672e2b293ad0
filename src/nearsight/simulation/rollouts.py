"""Summing what streams of episodes play, in memory that does not grow with the play."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from nearsight.core.aliases import Floats, Ints, Progress
from nearsight.core.pool import Pool
from nearsight.core.solver import child_seed, no_progress
from nearsight.core.streams import GOING_ON, TRUNCATED, Budget, Stream, Stretch
from nearsight.jit.kernel_cache import kernel, lean_kernel

UNLIMITED = 2**62
# The columns of a row of totals, which all add up when rows are pooled. A score is what was
# earned over `COUNT`: episodes for a return, and steps for an average. The columns from `EARNED`
# onwards are those of `amounts`, discounted, so the measures begin at `MEASURED`.
COUNT, STEPS, TRUNCATIONS, ABANDONED, UNDISCOUNTED, EARNED, MEASURED = range(7)
# Work is divided among streams whatever the number of threads, so that results ignore it.
_MOST_STREAMS, _LEAST_STEPS_A_STREAM = 64, 16_384
# Arithmetic on subnormal numbers is slow, so a weight this small is taken for 0.
_TINY = 1e-100

# Up to this many features, BLAS spends longer rearranging them than multiplying them.
_NARROW = 48
# Sums vectorise only if their terms may be reordered.
_reordering = kernel(fastmath={"reassoc", "contract"})


class Rates(NamedTuple):
    """What was earned over a number of episodes or steps, and the steps that were played."""

    earned: float
    over: float
    steps: int

    @property
    def mean(self) -> float:
        return self.earned / self.over


def amounts(stretch: Stretch, n_measures: int) -> Floats:
    """Return what is scored at each step: a column of rewards, and one for each measure."""
    if not n_measures or stretch.measures is None:
        return stretch.rewards.reshape(-1, 1)
    return np.column_stack([stretch.rewards, stretch.measures])


class EpisodeTotals:
    """Sums one stream by episode. `running` is the row of the episode that is still going on.

    If it `is_timed`, the discount is per unit of the first measure.
    """

    def __init__(self, discount: float, n_measures: int = 0, *, is_timed: bool = False) -> None:
        self._discount, self._n_measures, self._is_timed = float(discount), n_measures, is_timed
        self.running, self._weight = np.zeros(MEASURED + n_measures), 1.0

    def add(self, stretch: Stretch) -> Floats:
        """Return a row of totals for each episode that ends in the stream's next stretch."""
        paid, discounting = amounts(stretch, self._n_measures), (self._discount, self._is_timed)
        rows = np.empty((np.count_nonzero(stretch.endings != GOING_ON), len(self.running)))
        totals = self._weight, self.running, rows
        self._weight = _sum_episodes(paid, stretch.endings, *discounting, totals)
        return rows


@lean_kernel
def _sum_episodes(
    paid: Floats,
    endings: Ints,
    discount: float,
    is_timed: bool,
    totals: tuple[float, Floats, Floats],
) -> float:
    """Add to the running row, move it to `rows` at each ending, and return the next weight."""
    (weight, running, rows), ended = totals, 0
    for step in range(len(endings)):
        running[STEPS] += 1
        running[UNDISCOUNTED] += paid[step, 0]
        for column in range(paid.shape[1]):
            running[EARNED + column] += weight * paid[step, column]
        factor = discount ** paid[step, 1] if is_timed else discount
        weight = weight * factor if weight > _TINY else 0.0
        if endings[step] != GOING_ON:
            running[COUNT], running[TRUNCATIONS] = 1.0, endings[step] == TRUNCATED
            for column in range(len(running)):
                rows[ended, column], running[column] = running[column], 0.0
            ended, weight = ended + 1, 1.0
    return weight


class Batch:
    """The returns of the episodes that ended and, when learning, the normal equations.

    Attributes
    ----------
    episodes, terminated, truncated
        How many ended in any way, by the simulator's rules, and by a time limit.
    finished, unfinished
        What those episodes earned in all, and what the ones still going on have earned.
    largest_reward
        The size of the largest reward.
    gram, moments
        ``Φᵀ Φ`` and ``Φᵀ e`` in float64, for features Φ and errors e summed forward with
        `error_decay`. The regression's right-hand side is ``moments + gram @ weights``.
    """

    def __init__(
        self, discount: float, error_decay: float | None = None, centres: bool = False
    ) -> None:
        self.discount, self.error_decay, self._centres = discount, error_decay, centres
        self.steps = self.episodes = self.truncated = 0
        self.finished = self.unfinished = self.largest_reward = 0.0
        self.gram: Any = 0.0
        self.moments: Any = 0.0
        self._unit_moments: Any = 0.0
        self._episode_totals, self._error_sum = EpisodeTotals(discount), 0.0
        self._trace: Any = 0.0

    def add(self, stretch: Stretch) -> None:
        """Count the next stretch of one stream."""
        self.steps += len(stretch.rewards)
        ended = self._episode_totals.add(stretch)
        self.episodes += len(ended)
        self.truncated += int(ended[:, TRUNCATIONS].sum())
        self.finished += float(ended[:, EARNED].sum())
        self.unfinished = float(self._episode_totals.running[EARNED])
        self.largest_reward = float(np.abs(stretch.rewards).max(initial=self.largest_reward))
        features, errors = stretch.features, stretch.errors
        if self.error_decay is None or features is None or errors is None:
            return
        if self._centres:
            ones = summed_forward(np.ones(len(errors)), stretch.endings, self.error_decay)
            self._unit_moments += self._trace * ones[0] + ones.astype(features.dtype) @ features
            self._error_sum += errors.sum()
        if self.error_decay:
            errors = summed_forward(errors, stretch.endings, self.error_decay)
            self.moments += self._trace * errors[0]
            self._extend_trace(features, stretch.endings, self.error_decay)
        gram, moments = normal_equations(features, errors)
        self.gram += gram
        self.moments += moments

    def _extend_trace(self, features: Floats, endings: Ints, decay: float) -> None:
        """Remember the unfinished episode's features, which share in the errors yet to come."""
        ended = np.flatnonzero(endings)
        unfinished = features[ended[-1] + 1 :] if ended.size else features
        earlier = 0.0 if ended.size else self._trace * decay ** len(features)
        self._trace = earlier + decay ** np.arange(len(unfinished), 0, -1) @ unfinished

    def merge(self, other: "Batch") -> None:
        """Count another stream's batch."""
        self.steps += other.steps
        self.episodes += other.episodes
        self.truncated += other.truncated
        self.finished += other.finished
        self._unit_moments += other._unit_moments
        self._error_sum += other._error_sum
        self.unfinished += other.unfinished
        self.largest_reward = max(self.largest_reward, other.largest_reward)
        self.gram += other.gram
        self.moments += other.moments

    @property
    def terminated(self) -> int:
        return self.episodes - self.truncated

    @property
    def centred_moments(self) -> Floats:
        """`moments` with the mean taken from every error, if the batch was told to centre."""
        return self.moments - self._error_sum / self.steps * self._unit_moments

    @property
    def earned(self) -> float:
        """The sum of all returns, finished or not."""
        return self.finished + self.unfinished

    @property
    def mean_return(self) -> float:
        """A quick estimate for learning curves; NaN if there is none.

        Undiscounted episodes that outlast the budget count too, or good policies would look bad.
        """
        if self.discount == 1 and self.unfinished and not self.truncated:
            return self.earned / (self.episodes + 1)
        return self.finished / self.episodes if self.episodes else math.nan


@kernel()
def summed_forward(errors: Floats, endings: Ints, decay: float) -> Floats:
    """Turn one-step errors into those of λ-returns, as far as the stretch goes."""
    sums, later = np.empty(len(errors)), 0.0
    for step in range(len(errors) - 1, -1, -1):
        later = errors[step] + (decay * later if endings[step] == GOING_ON else 0.0)
        sums[step] = later
    return sums


def stream_shares(budget: Budget) -> list[int]:
    """Divide a budget among streams."""
    if budget.steps is None:
        count = min(budget.size, _MOST_STREAMS)
    else:  # A power of two keeps the usual numbers of threads equally busy.
        wanted = min(max(budget.steps // _LEAST_STEPS_A_STREAM, 1), _MOST_STREAMS)
        count = 1 << (wanted.bit_length() - 1)
    return [(budget.size + index) // count for index in range(count)]


def play(
    open_stream: Callable[[int], Stream],
    budget: Budget,
    *,
    discount: float,
    seed: int,
    jobs: int = 1,
    progress: Progress = no_progress,
    error_decay: float | None = None,
    centres: bool = False,
) -> Batch:
    """Spend a budget on streams opened from seeds, and sum what they saw.

    Parameters
    ----------
    discount
        Returns are summed at this discount.
    error_decay
        The planning discount times λ. When given, the batch holds normal equations.
    """
    shares = stream_shares(budget)
    spent = [0] * len(shares)

    def play_share(index: int) -> Batch:
        stream, batch = open_stream(child_seed(seed, index)), Batch(discount, error_decay, centres)
        while left := shares[index] - spent[index]:
            limits = (UNLIMITED, left) if budget.steps is None else (left, UNLIMITED)
            batch.add(stream.advance(*limits))
            spent[index] = batch.episodes if budget.steps is None else batch.steps
            pool.checkpoint()
        return batch

    def report() -> None:
        progress("playing", sum(spent) / budget.size)

    total = Batch(discount, error_decay, centres)
    with Pool(min(jobs, len(shares)), report=report) as pool:
        for batch in pool.map(play_share, range(len(shares))):
            total.merge(batch)
    return total


# The normal equations of one stretch


def normal_equations(features: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Return ``features.T @ features`` and ``errors @ features``, in float64."""
    is_by_column = features.strides[0] == features.itemsize
    if features.dtype == np.float32 and is_by_column and features.shape[1] <= _NARROW:
        return _narrow_equations(features.T, errors)
    moments = errors.astype(features.dtype) @ features
    return (features.T @ features).astype(float), moments.astype(float)


@_reordering
def _narrow_equations(columns: Floats, errors: Floats) -> tuple[Floats, Floats]:
    moments, short_errors = np.empty(len(columns)), errors.astype(np.float32)
    for index in range(len(columns)):
        column, total = np.ascontiguousarray(columns[index]), np.float32(0)
        for at in range(len(column)):
            total += column[at] * short_errors[at]
        moments[index] = total
    return _narrow_gram(columns), moments


@_reordering
def _narrow_gram(columns: Floats) -> Floats:
    """Take three columns against three at a time, so that each load serves three products."""
    size = len(columns)
    gram = np.empty((size + 2, size + 2))
    for top in range(0, size, 3):
        a, b, c = _three(columns, top)
        for left in range(top, size, 3):
            x, y, z = _three(columns, left)
            ax = ay = az = bx = by = bz = cx = cy = cz = np.float32(0)
            for at in range(len(a)):
                ax, ay, az = ax + a[at] * x[at], ay + a[at] * y[at], az + a[at] * z[at]
                bx, by, bz = bx + b[at] * x[at], by + b[at] * y[at], bz + b[at] * z[at]
                cx, cy, cz = cx + c[at] * x[at], cy + c[at] * y[at], cz + c[at] * z[at]
            for cell, total in enumerate((ax, ay, az, bx, by, bz, cx, cy, cz)):
                row, column = top + cell // 3, left + cell % 3
                gram[row, column] = gram[column, row] = total
    return gram[:size, :size]


@numba.njit(inline="always")
def _three(columns: Floats, first: int) -> tuple[Floats, Floats, Floats]:
    """Return three columns, repeating the last past the end. None is copied."""
    last = len(columns) - 1
    return (
        np.ascontiguousarray(columns[first]),
        np.ascontiguousarray(columns[min(first + 1, last)]),
        np.ascontiguousarray(columns[min(first + 2, last)]),
    )
