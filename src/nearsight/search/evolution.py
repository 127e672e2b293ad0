"""A direct search on weights by CMA-ES, for scores that are noisy and costly.

Every candidate of a generation is scored on the same two seeds. How well the two rankings agree
tells signal from noise, and so sets the effort that each candidate gets.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.seeds import child_seed
from nearsight.search.generations import GenerationRunner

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


def search_weights(
    runner: GenerationRunner, start: Floats, directions: Floats, *, effort: int, seed: int
) -> Floats:
    """Spend the runner's budget, and return the weights that the search settled on.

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
    # Noise keeps the centre wandering round the best weights, so its late mean is nearer to them.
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
