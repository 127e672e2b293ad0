"""The search with noise: successive halving on shared seeds, then a confirmation on fresh ones.

Each round runs half as many candidates as the last, on more seeds. They are chosen from a smooth
curve through all the scores so far, so a round may also try the neighbours of good candidates.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, product
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from nearsight.core.aliases import Floats, Ints
from nearsight.core.results import Point, Trial, point_of
from nearsight.core.solver import FIRST_SHARE, child_seed
from nearsight.search.refinement import refine
from nearsight.search.space import LATTICE_SIZE, Space
from nearsight.search.trials import TrialRequest, TrialRunner
from nearsight.search.verdict import (
    FEWEST_PAIRS,
    SEARCH_SEEDS,
    Challenger,
    Decision,
    all_failed,
    by_point,
    confirmation,
    decide_with_noise,
    failure_rate,
    finite_scores,
    unreliable_points,
)

FIRST_ROUND_SHARE, SMALLEST_GRID, LARGEST_GRID = 0.35, 4, 25
FINALISTS = 3
# How many posterior standard deviations count in a candidate's favour.
OPTIMISM = 2.0
# Candidates that are closer than this share of the curve's length tell nearly the same.
SPACING = 0.15

# The shapes to choose among. A length is how far the curve goes before it changes.
_LENGTHS, _LIKELIEST_LENGTH = (0.08, 0.15, 0.3, 0.6), 0.2
# The variance of a run's own noise, relative to that of the curve.
_OWN_NOISES = (0.004, 0.04, 0.25, 1.2)
# The variance that a seed adds to all its runs, relative to their own, and the distance over
# which that changes. A seed may add nothing, have a curve of its own, or lift the whole curve.
_SEED_NOISES = ((0, math.inf), (4, 0.5), (30, 0.5), (100, math.inf))


def search_with_noise(runner: TrialRunner, space: Space, seed: int) -> Decision:
    """Find the best candidate at the true discount and the best below it, and compare the two."""
    if not any(trial.stage == "confirm" for trial in runner.trials):
        _halve(runner, space, seed)
    if not (ranking := Standings(space, runner.trials).ranking()):
        raise all_failed(runner.trials)
    baseline = next(filter(space.is_undiscounted, ranking), space.baseline)
    lower = [point for point in ranking if not space.is_undiscounted(point)]
    challenger = _confirm(runner, baseline, lower, seed)
    reviewed = Standings(space, runner.trials).review(challenger, baseline)
    return decide_with_noise(runner.trials, baseline, reviewed, has_rivals=len(space.grid(2)) > 1)


def _halve(runner: TrialRunner, space: Space, seed: int) -> None:
    """Play rounds until only the confirmation's trials are left."""
    tried = by_point(runner.trials)
    grid = [point for point in _first_round(space, runner.max_trials) if point not in tried]
    requests = _on_seeds(grid[: runner.trials_left], 1, seed, 0)
    runner.run(requests, deadline=FIRST_SHARE * runner.max_seconds)
    width = len(by_point(runner.trials))
    for number in count(1):
        if _looks_deterministic(runner.trials):
            # Running a candidate again would tell nothing new.
            spacing = 1 / max(len(grid) - 1, 1)
            refine(runner, space, runner.trials[0].seed, spacing=spacing, spare=2 * FEWEST_PAIRS)
            return
        total = len(runner.trials) + runner.trials_left
        reserved = 2 * _pairs(total)
        if (spare := runner.trials_left - reserved) < 2 or width == 1 == len(space.lattice(2)):
            return
        width = max(math.ceil(width / 2), FINALISTS)
        rounds_left = 1 + math.ceil(math.log2(width / FINALISTS))
        if not (points := Standings(space, runner.trials).promising(width)[:spare]):
            return
        requests = _on_seeds(points, max(spare // rounds_left // len(points), 1), seed, number)
        if not runner.run(requests, deadline=runner.max_seconds * (1 - reserved / total)):
            return


class Standings:
    """What the trials so far say of every candidate."""

    def __init__(self, space: Space, trials: Sequence[Trial]) -> None:
        self._space, self._runs = space, by_point(trials)
        self._unreliable = unreliable_points(trials, space.baseline)
        # A narrow peak falls between coarse candidates. With more axes, fine ones are too many,
        # and where runs fail they would offer one untried, lucky neighbour after another.
        size = LATTICE_SIZE if space.axes or self._unreliable else 2 * LATTICE_SIZE - 1
        self._points = space.lattice(size, [point.planning_discount for point in self._runs])
        self._places = space.places(self._points)
        self._suspects = self._unreliable and self._unreliable | {
            one for one in self._points if _is_among_unreliable(one, self._runs, self._unreliable)
        }
        self._curve = SmoothCurve(self._observations(trials))
        self._means = dict(zip(self._points, self._curve.means(self._places), strict=True))
        if _looks_deterministic(trials):
            for point, runs in self._runs.items():
                self._means[point] = max(finite_scores(runs), default=-math.inf)

    def ranking(self) -> list[Point]:
        """Return the candidates that have scored, the best first and the unreliable last."""

        def standing(point: Point) -> tuple[float, bool, float]:
            risk = failure_rate(self._runs[point]) if point in self._unreliable else 0.0
            return risk, point in self._suspects, -self._means[point]

        return sorted((one for one in self._runs if finite_scores(self._runs[one])), key=standing)

    def promising(self, width: int) -> list[Point]:
        """Choose the next round. The baseline's settings get their own places in it."""
        reliable = [point for point in self._points if point not in self._suspects]
        lower = [point for point in reliable if not self._space.is_undiscounted(point)]
        if not (self._space.axes and lower):
            return self._best_of(reliable, width)
        own = max(width // 3, 2)
        undiscounted = list(filter(self._space.is_undiscounted, reliable))
        return self._best_of(lower, max(width - own, 2)) + self._best_of(undiscounted, own)

    def review(self, challenger: Point, baseline: Point) -> Challenger:
        """Place a challenger among the rest, now that its confirmation has run."""
        bounds, mean = self._upper_bounds(challenger), self._means[challenger]
        contenders = [
            one for one in self.ranking() if bounds[one] >= mean and one not in self._unreliable
        ]
        return Challenger(challenger, bool(mean > self._means[baseline]), contenders)

    def _best_of(self, points: Sequence[Point], width: int) -> list[Point]:
        """Choose the leader, and those with the highest upper confidence bounds that lie apart."""
        if not points:
            return []
        chosen = [next((one for one in self.ranking() if one in points), points[0])]
        bounds, place = self._upper_bounds(chosen[0]), self._space.place
        apart = 0.0 if self._space.planning_discounts else SPACING * self._curve.length
        for point in sorted(points, key=lambda point: -bounds[point]):
            if len(chosen) < width and all(
                math.dist(place(point), place(other)) > apart for other in chosen
            ):
                chosen.append(point)
        return chosen

    def _upper_bounds(self, leader: Point) -> dict[Point, float]:
        deviations = self._curve.deviations(self._places, self._points.index(leader))
        return {
            point: self._means[point] + OPTIMISM * deviation
            for point, deviation in zip(self._points, deviations, strict=True)
        }

    def _observations(self, trials: Sequence[Trial]) -> "Observations":
        """Give failed runs, and the lucky runs of unreliable candidates, the worst score seen."""
        worst, rows = min(finite_scores(trials), default=0.0), []
        for number, one_round in enumerate(_rounds(trials)):
            for point, runs in by_point(one_round).items():
                scores = [] if point in self._suspects else finite_scores(runs)
                mean = (sum(scores) + worst * (len(runs) - len(scores))) / len(runs)
                rows.append((self._space.place(point), number, len(runs), mean))
        return Observations(*map(np.array, zip(*rows, strict=True)))


def _first_round(space: Space, budget: int) -> list[Point]:
    """Spread candidates over the whole space, the baseline first."""
    most = budget - 2 * _pairs(budget)
    size = round(FIRST_ROUND_SHARE * most / space.variants_per_discount)
    size = min(max(size, SMALLEST_GRID), LARGEST_GRID, most)
    listed = len(space.grid(size)) if space.planning_discounts else 0
    return space.first_round(size)[: max(most, listed)]


def _on_seeds(points: Sequence[Point], repeats: int, seed: int, number: int) -> list[TrialRequest]:
    seeds = [child_seed(seed, SEARCH_SEEDS, number, repeat) for repeat in range(repeats)]
    return [TrialRequest(point, one) for one in seeds for point in points]


def _pairs(budget: int) -> int:
    """Return how many fresh seeds to confirm with, out of so many trials in all."""
    if budget < 3 * FEWEST_PAIRS:
        return int(budget >= 5)
    return max(min(budget // 6, 8), budget // 8, FEWEST_PAIRS)


def _rounds(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Group together the trials of seeds that ran the same candidates."""
    by_seed: dict[int, list[Trial]] = defaultdict(list)
    rounds: dict[frozenset[Point], list[Trial]] = defaultdict(list)
    for trial in trials:
        by_seed[trial.seed].append(trial)
    for runs in by_seed.values():
        rounds[frozenset(map(point_of, runs))] += runs
    return list(rounds.values())


def _is_among_unreliable(point: Point, tried: Iterable[Point], unreliable: set[Point]) -> bool:
    """Whether runs fail at discounts just above and just below, so its own may have been lucky."""
    line = sorted(one for one in tried if one.settings == point.settings)
    below, above = [one for one in line if one < point], [one for one in line if one > point]
    fails_below = not below or not unreliable.isdisjoint(below[-2:])
    return fails_below and not unreliable.isdisjoint(above[:2])


def _looks_deterministic(trials: Sequence[Trial]) -> bool:
    """Whether repeated runs all agree, and not merely because there are few possible scores."""
    groups = by_point(trials).values()
    repeats = [score for runs in groups for score in finite_scores(runs[1:])]
    agree = all(run.score == runs[0].score for runs in groups for run in runs)
    return agree and len(set(repeats)) >= 2 and len(set(finite_scores(trials))) > 3


def _confirm(runner: TrialRunner, baseline: Point, challengers: list[Point], seed: int) -> Point:
    """Run the first challenger and then the baseline on fresh seeds, and return the former.

    If it proves unreliable, the next takes its place while the budget allows.
    """
    challenger, pairs = baseline, _pairs(len(runner.trials) + runner.trials_left)
    # A confirmation that an earlier release began is finished with its own challenger.
    begun = by_point(trial for trial in runner.trials if trial.stage == "confirm")
    challengers = [point for point in begun if point != baseline][-1:] or challengers
    for challenger in challengers:
        done = len(begun.get(challenger, [])) + len(begun.get(baseline, []))
        pairs = min(pairs + done, (runner.trials_left + done) // 2)
        runner.run(confirmation(challenger, pairs, seed))
        is_reliable = challenger not in unreliable_points(runner.trials, baseline)
        if is_reliable or runner.trials_left < 2 * FEWEST_PAIRS:
            break
    runner.run(confirmation(baseline, pairs, seed))
    return challenger


# A smooth estimate of the return everywhere, so that each trial also informs its neighbours


class Observations(NamedTuple):
    """Mean scores over `repeats` seeds, at rows of `places`. Those of one round share seeds."""

    places: Floats
    rounds: Ints
    repeats: Ints
    scores: Floats


class SmoothCurve:
    """The likeliest Gaussian process for some scores, in units that only keep their order.

    It decides what to run. No reported score or interval rests on it.
    """

    def __init__(self, seen: Observations) -> None:
        scores, distances = _standardised(seen.scores), cdist(seen.places, seen.places)
        in_one_round = np.equal.outer(seen.rounds, seen.rounds) / np.sqrt(
            np.outer(seen.repeats, seen.repeats)
        )
        self._places, least = seen.places, math.inf
        for length, (shared, reach) in product(_LENGTHS, _SEED_NOISES):
            curve = _kernel(distances, length)
            noise = (np.eye(len(scores)) + shared * np.exp(-distances / reach)) * in_one_round
            for own in _OWN_NOISES:
                factor = np.linalg.cholesky(curve + own * noise)
                whitened = solve_triangular(factor, scores, lower=True, check_finite=False)
                variance = np.mean(whitened**2) + 1e-12
                cost = len(scores) * math.log(variance) / 2 + np.log(factor.diagonal()).sum()
                cost += math.log(length / _LIKELIEST_LENGTH) ** 2
                if cost < least - 1e-6:
                    least, self.length, self._variance = cost, length, variance
                    self._factor, self._whitened = factor, whitened

    def means(self, places: Floats) -> Floats:
        # Rounded, so that the last digits of a matrix product never break a tie.
        return (self._whitened @ self._explained(places)).round(7)

    def deviations(self, places: Floats, leader: int) -> Floats:
        """Return the posterior standard deviation of each place's lead over one of them."""
        explained = self._explained(places)
        prior = _kernel(cdist(places[[leader]], places)[0], self.length)
        known = ((explained - explained[:, [leader]]) ** 2).sum(axis=0)
        return np.sqrt(self._variance * np.maximum(2 * (prior[leader] - prior) - known, 0)).round(7)

    def _explained(self, places: Floats) -> Floats:
        cross = _kernel(cdist(self._places, places), self.length)
        return solve_triangular(self._factor, cross, lower=True, check_finite=False)


def _standardised(scores: Floats) -> Floats:
    """Compress the low scores, so that a cliff does not hide the differences near the top."""
    middle = np.median(scores)
    reach = 3 * (scores.max() - middle) or (middle - scores.min()) or 1.0
    above = (scores - middle) / reach
    compressed = np.maximum(above, 0) - np.log1p(np.maximum(-above, 0))
    return (compressed - compressed.mean()) / (compressed.std() or 1.0)


def _kernel(distances: Floats, length: float) -> Floats:
    """Matérn 5/2, plus a constant for the unknown level of the curve."""
    scaled = math.sqrt(5) * distances / length
    return 1 + (1 + scaled + scaled**2 / 3) * np.exp(-scaled)
