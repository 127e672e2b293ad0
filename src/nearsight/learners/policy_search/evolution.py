"""A direct search on a vector of parameters by CMA-ES, for scores that are noisy and costly.

Every candidate of a generation is scored on the same two seeds. How well the two rankings agree
tells signal from noise, and so sets the effort that each candidate gets.
"""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import count, repeat
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from nearsight.core.aliases import Floats, Progress
from nearsight.core.pool import Pool
from nearsight.core.solver import child_seed, no_progress

# From parameters, a seed, about how many steps to play and a `Progress` that can stop the play,
# to a score and the steps that it took. A higher score is better, and NaN is the worst.
ScoreParameters: TypeAlias = Callable[[Floats, int, int, Progress], tuple[float, int]]

_POPULATION, _SEEDS = 24, 2
# The effort never grows so high that the whole budget would buy fewer generations than this.
_FEWEST_GENERATIONS = 30
# At this correlation between the seeds' rankings, their mean holds as much signal as noise.
_WANTED_AGREEMENT, _EFFORT_GAIN = 1 / 3, 0.5
_PROBES, _MOST_HALVINGS = 8, 10
_MOST_TIED_GENERATIONS = 4
_SMALLEST_STEP = 1e-4
_SLOWEST_CENTRE_RATE, _AVERAGED_SHARE = 0.3, 1 / 3
_PROBING, _SAMPLING, _PLAYING = range(3)


class GenerationJournal(Protocol):
    generations: list[Any]

    def add_generation(self, record: Any) -> None: ...


class _OutOfTimeError(Exception):
    pass


class GenerationRunner:
    """Scores each generation once, within a budget of `steps` or `seconds`.

    Leaving its `with` block stops any candidates that are still being scored.

    Attributes
    ----------
    generations, steps, clock
        Spent so far. On resuming they come from the journal, seconds included, so that a time
        budget leads to the same decisions again.
    """

    def __init__(
        self,
        score: ScoreParameters,
        *,
        steps: float = math.inf,
        seconds: float = math.inf,
        jobs: int = 1,
        executor: Executor | None = None,
        journal: GenerationJournal | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self.generations, self.steps, self.clock = 0, 0, 0.0
        self._max_steps, self._max_seconds = steps, seconds
        self._journal, self._progress = journal, progress
        self._pool = Pool(jobs, executor=executor, report=self._report)
        self._task = partial(_on_each_seed, score, self._pool.checkpoint)
        records = journal.generations if journal else []
        self._journalled = {record["candidates"]: record for record in records}
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.__exit__(*error)

    @property
    def steps_left(self) -> float:
        """How many more the budget allows, at the pace so far."""
        left = self._max_steps - self.steps
        if self.steps and self.clock:
            left = min(left, (self._max_seconds - self.clock) * self.steps / self.clock)
        return max(left, 0)

    def run(self, candidates: Floats, seeds: Sequence[int], effort: int) -> Floats | None:
        """Return scores, a row a candidate and a column a seed; None if the time ran out."""
        # Other candidates, as from a start that was trained for another time, find no record.
        key = hashlib.sha256(repr((candidates.tolist(), seeds, effort)).encode()).hexdigest()[:16]
        if record := self._journalled.get(key):
            self._started = time.monotonic() - record["clock"]
        else:
            try:
                self._report()
                played = list(self._pool.map(self._task, candidates, repeat(seeds), repeat(effort)))
            except _OutOfTimeError:
                self._pool.drop_waiting()
                return None
            record = {
                "candidates": key,
                # JSON has neither infinity nor NaN.
                "scores": [[x if math.isfinite(x) else str(x) for x, _ in row] for row in played],
                "steps": sum(steps for row in played for _, steps in row),
                "clock": time.monotonic() - self._started,
            }
            if self._journal:
                self._journal.add_generation(record)
        self.generations, self.clock = self.generations + 1, record["clock"]
        self.steps += record["steps"]
        scores = np.array(record["scores"], float)
        return np.where(np.isnan(scores), -np.inf, scores)

    def _report(self) -> None:
        seconds = time.monotonic() - self._started
        if seconds >= self._max_seconds:
            raise _OutOfTimeError
        done = max(self.steps / self._max_steps, seconds / self._max_seconds)
        self._progress("polishing", min(done, 1.0))


def _on_each_seed(
    score: ScoreParameters,
    checkpoint: Progress,
    candidate: Floats,
    seeds: Sequence[int],
    effort: int,
) -> list[tuple[float, int]]:
    played = (score(candidate, seed, effort, checkpoint) for seed in seeds)
    return [(float(value), int(steps)) for value, steps in played]


def race(runner: GenerationRunner, candidates: Floats, seed: int) -> Floats:
    """Spend the runner's steps on successive halving, and return the best row of `candidates`.

    The first row wins a tie, or if there is no time.
    """
    totals, rounds = np.zeros(len(candidates)), math.ceil(math.log2(len(candidates)))
    for number in range(rounds):
        effort = int(runner.steps_left / ((rounds - number) * len(candidates) * _SEEDS))
        scores = runner.run(candidates, _seeds(seed, _PLAYING, number), max(effort, 1))
        if scores is None:
            break
        totals += max(effort, 1) * scores.mean(axis=1)
        kept = np.argsort(-totals, kind="stable")[: math.ceil(len(candidates) / 2)]
        candidates, totals = candidates[kept], totals[kept]
    return candidates[0]


def search_parameters(
    runner: GenerationRunner, start: Floats, directions: Floats, *, effort: int, seed: int
) -> Floats:
    """Spend the runner's budget, and return the parameters that the search settled on.

    Parameters
    ----------
    directions
        Shape (n, len(start)): the changes to search along. Each should be about equally large
        in effect, and as large as any that could help.
    effort
        The fewest steps for each candidate and seed.
    """
    step = _first_step(runner, start, directions, effort, seed)
    path = list(_centres(runner, start, step * directions, effort, seed))
    if not path:
        return start
    # Noise keeps the centre wandering round the optimum, so its late mean is nearer to them.
    centres, spent = map(np.array, zip(*path, strict=True))
    late = np.maximum(spent - (1 - _AVERAGED_SHARE) * spent[-1], 0)
    return np.average(centres, axis=0, weights=np.diff(late, prepend=0))


def _first_step(
    runner: GenerationRunner, start: Floats, directions: Floats, effort: int, seed: int
) -> float:
    """Halve the step until a quarter of the candidates match the start, within the noise."""
    rng = np.random.default_rng(child_seed(seed, _PROBING))
    step = 1 / math.sqrt(len(directions))
    for halving in range(_MOST_HALVINGS):
        if runner.steps_left < _POPULATION * _SEEDS * effort:
            break
        probes = start + step * rng.standard_normal((_PROBES, len(directions))) @ directions
        scores = runner.run(np.vstack([start, probes]), _seeds(seed, _PROBING, halving), effort)
        if scores is None or not np.isfinite(scores[0]).all():
            break
        gains = scores[1:] - scores[0]
        gains = gains[np.isfinite(gains).all(axis=1)]
        if len(gains) >= _PROBES / 2:
            noise = np.median(np.abs(gains[:, 0] - gains[:, 1])) / 2
            if np.sort(gains.mean(axis=1))[-(_PROBES // 4)] + noise >= 0:
                break
        step /= 2
    return step


def _centres(
    runner: GenerationRunner, start: Floats, directions: Floats, least_effort: int, seed: int
) -> Iterator[tuple[Floats, int]]:
    """Yield the centre of the candidates after each generation, and the steps spent by then."""
    strategy = _strategy(len(directions), child_seed(seed, _SAMPLING))
    effort, cost, ties = float(least_effort), _POPULATION * _SEEDS * least_effort, 0
    for generation in count():
        has_settled = ties == _MOST_TIED_GENERATIONS or strategy.stds.max() < _SMALLEST_STEP
        if has_settled or runner.steps_left < cost:
            return
        points, before = strategy.ask(), runner.steps
        candidates = start + np.array(points)[:, : len(directions)] @ directions
        scores = runner.run(candidates, _seeds(seed, _PLAYING, generation), round(effort))
        if scores is None:
            return
        cost, ties = runner.steps - before, ties + 1 if (scores == scores[0]).all() else 0
        if ties:
            strategy.sigma, effort = 2 * strategy.sigma, 2 * effort
        else:
            agreement = _agreement(scores)
            # In noise, candidates must stray far to be told apart, but the centre need not follow.
            strategy.sp.cmean = max(max(agreement, 0) ** 2, _SLOWEST_CENTRE_RATE)
            strategy.tell(points, _ranks(-scores.mean(axis=1)).tolist())
            yield start + strategy.mean[: len(directions)] @ directions, runner.steps
            effort *= math.exp(_EFFORT_GAIN * (_WANTED_AGREEMENT - agreement))
        most = (runner.steps + runner.steps_left) / (_FEWEST_GENERATIONS * scores.size)
        effort = max(min(effort, most), least_effort)


def _strategy(dimensions: int, seed: int) -> Any:
    import cma

    rng = np.random.default_rng(seed)
    options = {
        "popsize": _POPULATION,
        "randn": lambda *shape: rng.standard_normal(shape),
        "seed": math.nan,  # which leaves NumPy's global generator alone
        "verbose": -10,  # which prints nothing, and neither reads nor writes a file
    }
    # It needs two dimensions, so a lone direction gets an idle one beside it.
    return cma.CMAEvolutionStrategy(np.zeros(max(dimensions, 2)), 1.0, options)


def _seeds(seed: int, *path: int) -> list[int]:
    return [child_seed(seed, *path, index) for index in range(_SEEDS)]


def _ranks(values: Floats) -> Floats:
    from scipy.stats import rankdata

    return rankdata(values, axis=0)


def _agreement(scores: Floats) -> float:
    """Return the rank correlation of the two seeds' scores, or 0 if one seed ties them all."""
    first, second = (_ranks(scores) - (len(scores) + 1) / 2).T
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1))
