"""The search without noise: a coarse grid, then ever smaller steps around its best peaks."""

import math
from collections.abc import Mapping

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.results import Point, point_of
from nearsight.search.space import Space
from nearsight.search.trials import TrialRequest, TrialRunner
from nearsight.search.verdict import Decision, decide_exactly, tied

GRID_SIZE = 17
FINEST_SIZE = 129
# Return against discount often has several peaks, and the grid may only graze the highest.
PEAKS = 3


def search_exactly(runner: TrialRunner, space: Space, seed: int, resolution: float) -> Decision:
    """Run each candidate once, all on the same seed. Scores within `resolution` are tied."""
    size = min(GRID_SIZE, max(2, math.ceil(0.6 * runner.max_trials / space.variants_per_discount)))
    grid = [*space.first_round(size), *space.rival_baselines()]
    grid = list(dict.fromkeys(grid))[: runner.max_trials]
    ran = runner.run([TrialRequest(point, seed) for point in grid], deadline=runner.max_seconds)
    refine(runner, space, seed, spacing=1 / (size - 1))
    complete = len(ran) == len(grid)
    return decide_exactly(runner.trials, space.discount, complete=complete, resolution=resolution)


def refine(runner: TrialRunner, space: Space, seed: int, *, spacing: float, spare: int = 0) -> None:
    """Climb from the best peaks of the trials so far, until only `spare` trials are left."""
    points = space.lattice(FINEST_SIZE, [trial.planning_discount for trial in runner.trials])
    places, position = space.places(points), {point: at for at, point in enumerate(points)}
    step, is_on_a_ridge = spacing / 2, False
    while step > 0.5 / FINEST_SIZE and runner.trials_left > spare:
        scores = {
            position[point_of(trial)]: -math.inf if trial.score is None else trial.score
            for trial in runner.trials
        }
        peaks = _peaks(places, scores, reach=2.5 * step)[: 1 if is_on_a_ridge else PEAKS]
        around = [index for peak in peaks for index in _neighbours(places, peak, step)]
        new: list[Point] = [points[index] for index in around if index not in scores]
        requests = [TrialRequest(point, seed) for point in dict.fromkeys(new)]
        ran = runner.run(requests[: runner.trials_left - spare], deadline=runner.max_seconds)
        # On one axis the peak is now bracketed. On several, it may lie further along a ridge.
        top = max(scores.values())
        climbed = any(trial.score is not None and trial.score > top for trial in ran)
        if not (is_on_a_ridge := climbed and bool(space.axes)):
            step /= 2


def _peaks(places: Floats, scores: Mapping[int, float], *, reach: float) -> list[int]:
    """Return the best candidates that no near one beats, taking one from each plateau."""
    ranked = sorted(scores, key=lambda index: -scores[index])
    peaks: list[int] = []
    for rank, index in enumerate(ranked):
        distances = np.linalg.norm(places[ranked[:rank]] - places[index], axis=1)
        level = any(tied(scores[index], scores[peak]) for peak in peaks)
        if scores[index] > -math.inf and not level and (distances > reach).all():
            peaks.append(index)
    return peaks


def _neighbours(places: Floats, centre: int, step: float) -> list[int]:
    """Return the candidate nearest to a step each way along each axis."""
    neighbours = []
    for axis, direction in enumerate(np.eye(places.shape[1])):
        for sign in (-1, 1):
            misses = np.linalg.norm(places - (places[centre] + sign * step * direction), axis=1)
            # A setting's values are further apart than the step, so insist on moving.
            moved = sign * (places[:, axis] - places[centre, axis]) > (0.01 if axis else 0.0)
            if moved.any():
                neighbours.append(int(np.argmin(np.where(moved, misses, np.inf))))
    return neighbours
