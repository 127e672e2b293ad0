"""How play becomes a score: one estimator for returns, and one for long-run averages.

An estimator holds rows of totals (see `rollouts`), and a score is a ratio of two of their columns.
Two estimators with the same seed and size meet the same random numbers row by row, so the
difference of their rows scores the difference of their policies.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from nearsight.core.aliases import Floats, Progress
from nearsight.core.errors import InputError
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy
from nearsight.core.pool import Pool
from nearsight.core.results import Measures, Score
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run, child_seed
from nearsight.core.statistics import (
    CONFIDENCE,
    TIE,
    errors_of,
    few_carry_the_variance,
    ratio_score,
    sample_score,
    unbounded,
    widened,
    with_tails,
)
from nearsight.core.streams import TERMINATED, TRUNCATED, Budget, Stream
from nearsight.simulation.horizon import cut_at_horizon
from nearsight.simulation.play import policy_streams
from nearsight.simulation.rollouts import (
    ABANDONED,
    COUNT,
    EARNED,
    MEASURED,
    STEPS,
    TRUNCATIONS,
    UNDISCOUNTED,
    UNLIMITED,
    Batch,
    EpisodeTotals,
    Rates,
    amounts,
    stream_shares,
)

# A step that is discounted below this no longer counts.
NEGLIGIBLE = 1e-9
# Fewer episodes than this are too often all alike, by luck.
ENOUGH_EPISODES = 30
_PILOT_SHARE = 0.05
# If endings come at a steady rate, one episode in 500 million lasts this many times the mean.
_LONGEST_IN_MEANS = 20
# Beyond this many episodes in a stream, several share a row, which keeps the memory bounded.
_MOST_ROWS_A_STREAM = 512
# The mean duration is taken from at least the first number of steps. If time has stopped passing
# after the second, it is taken to stand still.
_FEWEST_TIMED_STEPS, _STANDSTILL = 200, 100_000

RUNS, BLOCKS, WARM_UP_BLOCKS = 8, 20, 4
# Blocks are summed in up to this many rows, which is enough to show the shape of the tails.
_ROWS_A_BLOCK = 16
# The correlation of neighbouring blocks below which runs have settled, and above which they
# wander like a random walk. The test of slowly mixing chains holds the coverage that these give.
_SETTLED, _WANDERING = 0.25, 0.63
_WARM_UP_WINDOWS, _MOST_WINDOWS = 20, 1000


@dataclass(frozen=True, kw_only=True)
class Effort:
    """How much to play for a score.

    Attributes
    ----------
    steps, episodes
        The steps to begin with, unless a number of episodes or long runs is given.
    most_steps
        Play is doubled while its samples cannot be trusted, as long as it stays within this.
    patience
        An episode that is still going on after this many steps is abandoned.
    faded
        An episode is over once its discount is below this.
    """

    steps: int
    episodes: int | None = None
    most_steps: float = 0
    patience: int = UNLIMITED
    faded: float = NEGLIGIBLE


def episode_limit(
    simulator: Simulator, objective: Objective, faded: float = NEGLIGIBLE
) -> int | None:
    """Return the length past which an episode is cut off, or its discount is below `faded`."""
    limits = objective.steps_that_count(faded), objective.steps or simulator.max_steps
    return min(filter(None, limits), default=None)


class Estimator(ABC):
    """The play of one policy so far, or of random actions if the policy is None.

    Attributes
    ----------
    rows
        The totals of that play.
    abandoned_after
        As in `Score`.
    """

    def __init__(
        self, simulator: Simulator, policy: Policy | None, effort: Effort, run: Run, paired: bool
    ) -> None:
        self._simulator, self._effort, self._run = simulator, effort, run
        self._streams = partial(policy_streams, simulator, policy, synchronised=paired)
        self._names, self._is_timed = simulator._measures, simulator.duration is not None
        self.rows: Floats = np.zeros((0, MEASURED + len(self._names)))
        self.abandoned_after: int | None = None
        self._pilot_steps = 0

    @abstractmethod
    def first_size(self) -> int:
        """Return the size of play that the effort's steps pay for."""

    @abstractmethod
    def extend(self, size: int, progress: Progress) -> None:
        """Play on to a size, which after the first call is twice the last."""

    @staticmethod
    @abstractmethod
    def score_of(rows: Floats) -> Score:
        """Summarise this estimator's rows, or their difference from another's."""

    @abstractmethod
    def needs_more_play(self, rows: Floats) -> bool:
        """Whether such rows are too few, or too uneven, to give a close and sure interval."""

    @abstractmethod
    def rough_rates(self, steps: int) -> Rates:
        """Play one stream for about so many steps, for a mean without an interval."""

    @abstractmethod
    def samples(self, window: int) -> Iterator[float]:
        """Yield the returns of episodes, or the means of a long run's windows of steps."""

    @property
    def steps(self) -> int:
        return self._pilot_steps + int(self.rows[..., STEPS].sum())

    def score(self) -> Score:
        score = replace(
            self.score_of(self.rows),
            steps=self.steps,
            truncated=int(self.rows[..., TRUNCATIONS].sum()),
            abandoned_after=self.abandoned_after,
            measures=self._measures(),
        )
        return unbounded(score) if self.abandoned_after else score

    def rows_less(self, other: "Estimator") -> Floats:
        """Return rows of what this policy earned more than another, on the same seeds."""
        rows = self.rows.copy()
        rows[..., UNDISCOUNTED:] -= other.rows[..., UNDISCOUNTED:]
        return rows

    def _measures(self) -> Measures:
        of = partial(_measure_score, type(self).score_of, self.rows, self._names)
        return Measures({name: of(name) for name in self._names}, of if self._names else None)

    def _rates(self, totals: Floats, over: float, steps: float) -> Rates:
        """Return what was earned, less the penalty of each limit that was missed."""
        earned, by_name = totals[EARNED], dict(zip(self._names, totals[MEASURED:], strict=True))
        for limit in self._run.objective.limits:
            weights, floor = limit.weights(self._names)
            slack = sum(weight * by_name[name] for name, weight in weights.items()) - floor * over
            earned += limit.penalty * min(slack, 0.0)
        return Rates(earned, over, int(steps))

    def _checkpoint(self) -> None:
        self._run.progress("playing", 0.0)


class Episodes(Estimator):
    """The mean return of whole episodes. Its size is their number."""

    def first_size(self) -> int:
        """Measure how long episodes are. Averaging those that fit would favour short ones."""
        if self._effort.episodes:
            return self._effort.episodes
        pilot = self._one_stream(math.ceil(self._effort.steps * _PILOT_SHARE))
        if self._is_abandoned(pilot):
            self.rows, self.abandoned_after = pilot, self._effort.patience
            return UNLIMITED
        self._pilot_steps = int(pilot[:, STEPS].sum())
        length = self._pilot_steps / pilot[:, COUNT].sum()
        patience = max(self._effort.patience, int(_LONGEST_IN_MEANS * length))
        self._effort = replace(self._effort, patience=patience)
        return max(int((self._effort.steps - self._pilot_steps) / length), 2)

    def extend(self, size: int, progress: Progress) -> None:
        if self.abandoned_after:
            return
        before, open_stream = int(self.rows[:, COUNT].sum()), self._opener()
        shares = stream_shares(Budget(episodes=size - before))
        done = [0] * len(shares)

        def play_share(index: int) -> Floats:
            stream = open_stream(child_seed(self._run.seed, before, index))
            rows = np.zeros((min(shares[index], _MOST_ROWS_A_STREAM), self.rows.shape[1]))
            for ended in self._ended(stream, shares[index], pool.checkpoint):
                np.add.at(rows, (done[index] + np.arange(len(ended))) % len(rows), ended)
                done[index] += len(ended)
                if self._is_abandoned(ended):
                    break
            return rows[: done[index]]

        def report() -> None:
            progress("playing", sum(done) / sum(shares))

        played = [self.rows]
        with Pool(min(self._run.jobs, len(shares)), report=report) as pool:
            for rows in pool.map(play_share, range(len(shares))):
                played.append(rows)
                if self._is_abandoned(rows):
                    self.abandoned_after = self._effort.patience
                    break
        self.rows = np.concatenate(played)

    @staticmethod
    def score_of(rows: Floats) -> Score:
        earned, counts = rows[:, EARNED], rows[:, COUNT]
        score = with_tails(ratio_score(earned, counts), errors_of(earned, counts))
        return replace(score, samples=int(counts.sum()))

    def needs_more_play(self, rows: Floats) -> bool:
        # A rare loss that came late, and was discounted away, might as well have come early.
        return len(rows) < ENOUGH_EPISODES or any(
            few_carry_the_variance(errors_of(rows[:, column], rows[:, COUNT]))
            for column in (EARNED, UNDISCOUNTED)
        )

    def rough_rates(self, steps: int) -> Rates:
        totals = self._one_stream(steps).sum(axis=0)
        return self._rates(totals, totals[COUNT], totals[STEPS])

    def samples(self, window: int) -> Iterator[float]:
        for ended in self._ended(self._opener()(self._run.seed), UNLIMITED, self._checkpoint):
            if self._is_abandoned(ended):
                return
            yield from ended[:, EARNED].tolist()

    def _opener(self) -> Callable[[int], Stream]:
        limit = self._simulator.max_steps or UNLIMITED
        longest = min(limit, self._steps_that_count, self._effort.patience)
        return self._streams(max_steps=longest if longest < UNLIMITED else None)

    @cached_property
    def _steps_that_count(self) -> int:
        """With durations, play to see how many steps the discount takes to fade, and allow more."""
        objective, faded = self._run.objective, self._effort.faded
        if not (self._is_timed and 0 < objective.discount < 1):
            return objective.steps_that_count(faded) or UNLIMITED
        fading = math.log(faded) / math.log(objective.discount)
        stream = self._streams(max_steps=self._simulator.max_steps or _STANDSTILL)(self._run.seed)
        steps, elapsed = 0, 0.0
        while steps < _FEWEST_TIMED_STEPS or elapsed < 3 * fading:
            durations = amounts(stream.advance(steps + 8, UNLIMITED), len(self._names))[:, 1]
            steps, elapsed = steps + len(durations), elapsed + durations.sum()
            if steps > _STANDSTILL and durations.sum() <= TIE * fading:
                raise _standstill(self._simulator)
            self._checkpoint()
        return math.ceil(1.5 * fading * steps / elapsed) + 16

    def _totals(self) -> EpisodeTotals:
        return EpisodeTotals(self._run.discount, len(self._names), is_timed=self._is_timed)

    def _one_stream(self, steps: int) -> Floats:
        """Play so many steps and finish the episode. Return the totals in a few rows."""
        stream, totals = self._opener()(self._run.seed), self._totals()
        rows, left = [], steps
        while left > 0 or totals.running[STEPS]:
            stretch = stream.advance(*((left, UNLIMITED) if left > 0 else (UNLIMITED, 1)))
            left -= len(stretch.rewards)
            if len(ended := self._marked(totals.add(stretch))):
                rows.append(ended.sum(axis=0))
            self._checkpoint()
        return np.array(rows)

    def _ended(
        self, stream: Stream, episodes: int, checkpoint: Callable[[], None]
    ) -> Iterator[Floats]:
        """Play so many episodes, and yield the rows of those that end in each stretch."""
        totals = self._totals()
        while episodes:
            ended = self._marked(totals.add(stream.advance(UNLIMITED, episodes)))
            episodes -= len(ended)
            checkpoint()
            yield ended

    def _marked(self, ended: Floats) -> Floats:
        """Tell the reasons for a truncation apart. One at a horizon or a faded discount is none."""
        ended[:, TRUNCATIONS] *= ended[:, STEPS] < self._steps_that_count
        ended[:, ABANDONED] = ended[:, TRUNCATIONS] * (ended[:, STEPS] >= self._effort.patience)
        return ended

    @staticmethod
    def _is_abandoned(rows: Floats) -> bool:
        return bool(rows[:, ABANDONED].any())


class LongRuns(Estimator):
    """The reward per step of a few long runs, each less a warm-up. Its size is a block's steps.

    The runs are independent, so their spread gives an interval however slowly the chain mixes.
    What they share is the start, and the blocks within a run show whether it has been forgotten.
    The rows have the shape (runs, rows of a run, columns).
    """

    _runs: Sequence["_Replication"] = ()

    def first_size(self) -> int:
        block = math.ceil(self._effort.steps / (RUNS * BLOCKS))
        # Rounding up to a whole number of equal rows should add little play.
        self._rows_a_block = min(math.ceil(block / _ROWS_A_BLOCK), _ROWS_A_BLOCK)
        return math.ceil(block / self._rows_a_block) * self._rows_a_block

    def extend(self, size: int, progress: Progress) -> None:
        if not self._runs:
            open_stream = self._opener(BLOCKS * size)
            self._runs = [
                _Replication(open_stream(child_seed(self._run.seed, index)), len(self._names))
                for index in range(self._effort.episodes or RUNS)
            ]
        runs, n_rows = self._runs, BLOCKS * self._rows_a_block

        def report() -> None:
            progress("playing", sum(one.steps for one in runs) / (len(runs) * BLOCKS * size))

        def play_run(one: _Replication) -> Floats:
            rows = one.rows(n_rows, size // self._rows_a_block, pool.checkpoint)
            rows[:, UNDISCOUNTED:] *= not one.has_ended  # In the long run, it then earns 0.
            if one.has_ended and self._is_timed:
                rows[:, MEASURED] = rows[:, COUNT]
            return rows

        with Pool(min(self._run.jobs, len(runs)), report=report) as pool:
            self.rows = np.array(list(pool.map(play_run, runs)))
        if self._is_timed:
            if not _counted(self.rows)[..., MEASURED].any():
                raise _standstill(self._simulator)
            self.rows[..., UNDISCOUNTED:] = _over(self.rows, slice(UNDISCOUNTED, None), MEASURED)

    @staticmethod
    def score_of(rows: Floats) -> Score:
        return with_tails(steady_score(_block_means(rows)), _errors_after(rows, WARM_UP_BLOCKS))

    def needs_more_play(self, rows: Floats) -> bool:
        return self._simulator.explicit_states and (
            block_correlation(_block_means(rows)) >= _SETTLED
            # A rare loss in the warm-up counts too, but the first block may be odd by right.
            or few_carry_the_variance(_errors_after(rows, 1))
        )

    def rough_rates(self, steps: int) -> Rates:
        run = _Replication(self._opener(steps)(self._run.seed), len(self._names))
        (totals,) = run.rows(1, steps, self._checkpoint)
        return self._rates(totals, self._length(totals), run.steps)

    def samples(self, window: int) -> Iterator[float]:
        run = _Replication(self._opener(_MOST_WINDOWS * window)(self._run.seed), len(self._names))
        for number in range(1, _MOST_WINDOWS):
            totals = run.rows(number, window, self._checkpoint)[-1]
            if run.has_ended:
                return
            if number > _WARM_UP_WINDOWS:
                yield totals[EARNED] / self._length(totals)

    def _length(self, totals: Floats) -> float:
        """Return the steps or the time that a row of totals took."""
        return max(totals[MEASURED if self._is_timed else COUNT], TIE)

    def _opener(self, steps: int) -> Callable[[int], Stream]:
        # A simulator that hides its state is played an episode at a time, and so needs a limit.
        return self._streams(max_steps=None if self._simulator.explicit_states else steps + 1)


class _Replication:
    """One stream, which is played no further than its first ending."""

    def __init__(self, stream: Stream, n_measures: int) -> None:
        self._stream, self._n_measures = stream, n_measures
        self._rows, self._width = np.zeros((0, MEASURED + n_measures)), 0
        self.steps, self.has_ended = 0, False

    def rows(self, count: int, width: int, checkpoint: Callable[[], None]) -> Floats:
        """Play on to fill `count` rows of `width` steps, which is a multiple of the last width."""
        rows = np.zeros((count, self._rows.shape[1]))
        np.add.at(rows, np.arange(len(self._rows)) * self._width // width, self._rows)
        while self.steps < count * width and not self.has_ended:
            stretch = self._stream.advance(count * width - self.steps, 1)
            first, played = self.steps // width, len(stretch.rewards)
            starts = np.arange(first * width - self.steps, played, width).clip(0)
            filled = rows[first : first + len(starts)]
            filled[:, EARNED:] += np.add.reduceat(amounts(stretch, self._n_measures), starts)
            filled[0, STEPS] += played
            filled[0, TRUNCATIONS] += stretch.endings[-1] == TRUNCATED
            self.steps, self.has_ended = self.steps + played, stretch.endings[-1] == TERMINATED
            checkpoint()
        rows[:, COUNT] = width
        self._rows, self._width = rows, width
        return rows.copy()


def _measure_score(
    score_of: Callable[[Floats], Score],
    rows: Floats,
    names: Sequence[str],
    above: str,
    below: str | None = None,
) -> Score:
    """Score a measure, or a ratio of two, as if it were the reward."""
    column, scored = MEASURED + names.index(above), rows[..., :MEASURED].copy()
    if below is None:
        scored[..., EARNED] = rows[..., column]
    elif _counted(rows)[..., (divisor := MEASURED + names.index(below))].sum():
        scored[..., EARNED:] = _over(rows, slice(column, column + 1), divisor)
    else:
        return unbounded(replace(score_of(scored), mean=math.nan))
    return score_of(scored)


def _over(rows: Floats, columns: slice, divisor: int) -> Floats:
    """Return amounts whose means are the ratios of the columns' totals to the divisor's.

    They vary from row to row as the ratios' estimates do, to first order (the delta method).
    """
    totals = _counted(rows).reshape(-1, rows.shape[-1]).sum(axis=0)
    ratios = totals[columns] / totals[divisor]
    errors = rows[..., columns] - ratios * rows[..., divisor, None]
    return ratios * rows[..., COUNT, None] + errors * (totals[COUNT] / totals[divisor])


def _counted(rows: Floats) -> Floats:
    """Leave out the warm-up, if the rows are those of long runs."""
    return rows[:, rows.shape[1] * WARM_UP_BLOCKS // BLOCKS :] if rows.ndim == 3 else rows


def _standstill(simulator: Simulator) -> InputError:
    return InputError(
        f"time stands still: under a policy that was played, the duration {simulator.duration!r} "
        "stays 0; make sure that every policy lets time pass"
    )


def _block_means(rows: Floats) -> Floats:
    blocks = rows.reshape(len(rows), BLOCKS, -1, rows.shape[-1]).sum(axis=2)
    return blocks[..., EARNED] / blocks[..., COUNT]


def _errors_after(rows: Floats, blocks: int) -> Floats:
    kept = rows[:, rows.shape[1] * blocks // BLOCKS :]
    return errors_of(kept[..., EARNED].ravel(), kept[..., COUNT].ravel())


def block_correlation(blocks: Floats) -> float:
    """Return how alike neighbouring blocks are after the warm-up, within runs."""
    kept = blocks[:, WARM_UP_BLOCKS:]
    deviations = kept - kept.mean(axis=1, keepdims=True)
    if np.abs(deviations).max() <= TIE * np.abs(kept).max():
        return 0.0
    return float((deviations[:, 1:] * deviations[:, :-1]).sum() / (deviations**2).sum())


def steady_score(blocks: Floats) -> Score:
    """Summarise the mean rewards of blocks, of shape (runs, `BLOCKS`)."""
    kept, correlation = blocks[:, WARM_UP_BLOCKS:], block_correlation(blocks)
    by_run, by_block = sample_score(kept.mean(axis=1), "simulated"), sample_score(kept, "simulated")
    # Runs agree exactly if nothing is left to chance, though a cycle may have been cut anywhere.
    wider = min(by_run, by_block, key=lambda score: score.interval[0])
    score = replace(wider, samples=by_run.samples)
    if correlation < _SETTLED:
        return score
    if correlation >= _WANDERING:
        return unbounded(score)
    # The start may not be forgotten, so allow for more of the drift from it.
    drift = abs(float(blocks[:, :WARM_UP_BLOCKS].mean()) - score.mean) * correlation / _WANDERING
    return widened(score, drift, drift)


def steady_ending_score(batch: Batch) -> Score:
    """Estimate the return of episodes too long to play many of, if they end at a steady rate.

    The number of endings K is then Poisson, which gives an exact interval even when K is 0.
    Dividing by K + 1 is biased by a factor of ``1 - exp(-E[K])`` only; dividing by K would flatter.
    """
    from scipy.special import gammaincinv

    endings, tail = batch.episodes, (1 - CONFIDENCE) / 2
    mean = batch.earned / (endings + 1)
    near = batch.earned / float(gammaincinv(endings + 1, 1 - tail))
    if endings:
        far = batch.earned / float(gammaincinv(endings, tail))
    else:
        far = math.copysign(math.inf, batch.earned)
    return Score(
        mean=mean,
        stderr=abs(mean) / math.sqrt(endings) if endings else None,
        interval=(min(near, far), max(near, far)),
        kind="simulated",
        samples=endings,
        truncated=batch.truncated,
        steps=batch.steps,
    )


def estimator(
    simulator: Simulator, policy: Policy | None, effort: Effort, run: Run, *, paired: bool = False
) -> Estimator:
    """Return the estimator for the run's objective. `paired` ones meet the same random numbers."""
    kind = LongRuns if run.objective.is_average else Episodes
    return kind(cut_at_horizon(simulator, run.objective), policy, effort, run, paired)
