"""The search with noise: rounds on shared seeds among the contenders, then a confirmation."""

import math
from collections.abc import Sequence

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.search_results import Trial
from nearsight.core.seeds import child_seed
from nearsight.search.refinement import FINEST_SIZE, refine
from nearsight.search.space import LATTICE_SIZE, Lattice, Point, Space, coarse_first
from nearsight.search.surrogate import Observations, Surrogate
from nearsight.search.trials import Request, TrialRunner
from nearsight.search.verdict import (
    FEWEST_PAIRS,
    Challenger,
    Decision,
    all_failed,
    by_point,
    decide_with_noise,
    failure_rate,
    finite_scores,
    unreliable_points,
)

SEARCH_SEEDS, CONFIRM_SEEDS = 0, 1
LARGEST_GRID = 13
SMALLEST_ROUND = 4
# Beyond this many candidates, a round grows by using more seeds.
WIDEST_ROUND = 8
# How many standard deviations of doubt count in a candidate's favour.
OPTIMISM = 2.0
# The confirmation is sized to show the expected gain at this many standard errors.
CLARITY = 5.0
# The most of a time budget to spend on the first round, before the pace of trials is known.
FIRST_ROUND_TIME = 0.5


def search_with_noise(runner: TrialRunner, space: Space, seed: int, *, fine: bool) -> Decision:
    """Choose a challenger on some seeds and compare it with the baseline on others."""
    race = Race(runner, space, seed, fine=fine)
    race.run()
    ranking = race.ranking()
    if not ranking:
        raise all_failed(runner.trials)
    challengers = [point for point in ranking if point != space.baseline]
    seeds = [child_seed(seed, CONFIRM_SEEDS, index) for index in range(race.pairs)]
    challenger = race.review(_confirm(runner, space.baseline, challengers, seeds))
    decision = decide_with_noise(runner.trials, space.baseline, challenger)
    return decision._replace(verdict="keep") if len(race.lattice.points) == 1 else decision


class Race:
    """Rounds of trials, each on new seeds, among the candidates that may yet be the best.

    Attributes
    ----------
    pairs
        How many fresh seeds to leave for the confirmation.
    """

    def __init__(self, runner: TrialRunner, space: Space, seed: int, *, fine: bool) -> None:
        self._runner, self._space, self._seed = runner, space, seed
        self._rounds: list[list[Trial]] = []
        self._deterministic = False
        self.pairs = _pair_limits(runner.max_trials)[1]
        self._grid = _first_round(space, runner.max_trials, runner.max_trials - 2 * self.pairs)
        discounts = [point.planning_discount for point in self._grid]
        # A narrow peak falls between coarse candidates. With more axes, fine ones are too many.
        coarse = Lattice(space, LATTICE_SIZE, discounts)
        self.lattice = Lattice(space, FINEST_SIZE, discounts) if fine and not space.axes else coarse
        self._fine_points = set(self.lattice.points) - set(coarse.points)

    def run(self) -> None:
        self._play(self._grid, repeats=1)
        while len(self.lattice.points) > 1 and (spare := self._spare_trials()) > 1:
            if len(self._rounds) > 2 and _looks_deterministic(self._runner.trials):
                self._refine()
                return
            size = max(SMALLEST_ROUND, len(self._runner.trials) // 16 * 2)
            size = spare if spare < size + 2 else size
            points = self._promising(min(size, WIDEST_ROUND))
            if not self._play(points, repeats=max(1, size // len(points))):
                return

    def ranking(self) -> list[Point]:
        """Return the candidates that have scored, the best first and the unreliable last."""
        groups = by_point(self._runner.trials)
        unreliable = unreliable_points(self._runner.trials, self._space.baseline)
        suspects = _between_unreliable(list(groups), unreliable) - {self._space.baseline}

        def standing(point: Point) -> tuple[float, bool, float]:
            risk = failure_rate(groups[point]) if point in unreliable else 0.0
            return risk, point in suspects, -self._estimates[self.lattice.position[point]]

        return sorted((point for point in groups if finite_scores(groups[point])), key=standing)

    def review(self, challenger: Point) -> Challenger:
        """Place a challenger among the rest, now that its confirmation has run."""
        trials, position = self._runner.trials, self.lattice.position
        doubts: Floats = np.zeros(len(position))
        if not self._deterministic:
            self._absorb([trial for trial in trials if trial.stage == "confirm"])
            doubts = self._surrogate.doubts(position[challenger])
        estimate = self._estimates[position[challenger]]
        close = self._estimates + OPTIMISM * doubts >= estimate
        unreliable = unreliable_points(trials, self._space.baseline)
        contenders = [
            one for one in self.ranking() if close[position[one]] and one not in unreliable
        ]
        leads = estimate > self._estimates[position[self._space.baseline]]
        return Challenger(challenger, bool(leads), contenders)

    def _play(self, points: Sequence[Point], *, repeats: int) -> bool:
        """Run one round and update the estimates. Return whether there was time for any of it."""
        path = (SEARCH_SEEDS, len(self._rounds))
        seeds = [child_seed(self._seed, *path, repeat) for repeat in range(repeats)]
        requests = [Request(point, seed) for seed in seeds for point in points]
        share = 1.0 if self._rounds else FIRST_ROUND_TIME
        trials = self._runner.run(requests, deadline=share * self._runner.max_seconds)
        self._absorb(trials)
        self.pairs = self._pairs_needed()
        return bool(trials)

    def _absorb(self, trials: list[Trial]) -> None:
        self._rounds.append(trials)
        self._surrogate = Surrogate(self.lattice.places, self._observations())
        self._estimates = self._surrogate.means

    def _observations(self) -> Observations:
        """Give failed runs, and the lucky runs of unreliable candidates, the worst score seen."""
        worst = min(finite_scores(self._runner.trials), default=0.0)
        unreliable = unreliable_points(self._runner.trials, self._space.baseline)
        rows = []
        for number, trials in enumerate(self._rounds):
            for point, runs in by_point(trials).items():
                scores = [] if point in unreliable else finite_scores(runs)
                mean = (sum(scores) + worst * (len(runs) - len(scores))) / len(runs)
                rows.append((self.lattice.position[point], number, len(runs), mean))
        return Observations(*map(np.array, zip(*rows, strict=True)))

    def _promising(self, size: int) -> list[Point]:
        """Choose the leader, then each time the candidate with the best hope of beating it."""
        position = self.lattice.position
        leader = position[(self.ranking() or [self._space.baseline])[0]]
        chosen = [leader]
        if len(self._rounds) == 1 and leader != position[self._space.baseline]:
            chosen.append(position[self._space.baseline])
        unreliable = unreliable_points(self._runner.trials, self._space.baseline)
        # Where runs fail, fine candidates would offer one untried, lucky neighbour after another.
        barred = [position[point] for point in unreliable and unreliable | self._fine_points]
        while len(chosen) < size:
            hopes = self._estimates + OPTIMISM * self._surrogate.doubts(leader, chosen)
            hopes[chosen + barred] = -math.inf
            # Rounded, so that the last digits of a matrix product never break a tie.
            best = int(np.argmax(hopes.round(7)))
            hopeless = hopes[best] < self._estimates[leader] and len(chosen) >= max(2, size // 2)
            if hopes[best] == -math.inf or hopeless:
                break
            chosen.append(best)
        return [self.lattice.points[index] for index in chosen]

    def _spare_trials(self) -> int:
        return self._runner.trials_left - 2 * self.pairs

    def _pairs_needed(self) -> int:
        """A clear gain needs few fresh seeds, which leaves more trials for finding the best."""
        fewest, most = _pair_limits(len(self._runner.trials) + self._runner.trials_left)
        baseline = self.lattice.position[self._space.baseline]
        rivals = [self.lattice.position[point] for point in self.ranking()]
        rival = next((index for index in rivals if index != baseline), baseline)
        lead = abs(self._estimates[rival] - self._estimates[baseline])
        needed = (CLARITY * self._surrogate.paired_noise(rival, baseline) / max(lead, 1e-9)) ** 2
        return min(max(fewest, math.ceil(needed)), most)

    def _refine(self) -> None:
        """Spend the rest on new candidates, since running one again tells nothing new."""
        runner, self.pairs = self._runner, FEWEST_PAIRS
        spacing = 1 / max(len(self._grid) - 1, 1)
        refine(runner, self._space, runner.trials[0].seed, spacing=spacing, spare=2 * self.pairs)
        groups = by_point(runner.trials)
        self.lattice = Lattice(self._space, 2, [point.planning_discount for point in groups])
        scores = [finite_scores(groups.get(point, [])) for point in self.lattice.points]
        self._estimates = np.array([max(found, default=-math.inf) for found in scores])
        self._deterministic = True


def _first_round(space: Space, budget: int, most: int) -> list[Point]:
    """Spread a quarter of the budget over the planning discounts, the baseline first."""
    size = min(max(budget // 4, 5), LARGEST_GRID, most)
    discounts = space.grid(size)
    varied = [
        point for one in discounts[1:-1:2] or discounts for point in space.first_variants(one)
    ]
    points = list(dict.fromkeys([*map(Point, coarse_first(discounts)), *varied]))
    return points[: max(most, len(discounts) if space.planning_discounts else 0)]


def _pair_limits(budget: int) -> tuple[int, int]:
    """Return the fewest and the most fresh seeds to confirm with."""
    if budget < 4 * FEWEST_PAIRS:
        pairs = FEWEST_PAIRS if budget >= 3 * FEWEST_PAIRS else int(budget >= 5)
        return pairs, pairs
    most = max(budget // 6, FEWEST_PAIRS)
    return max(min(budget // 8, 6), budget // 16, FEWEST_PAIRS), most


def _between_unreliable(points: Sequence[Point], unreliable: set[Point]) -> set[Point]:
    """Return those whose neighbours on both sides fail, and which may only have been lucky."""
    line = sorted(points, key=lambda point: (point.settings, point.planning_discount))
    return {
        point
        for lower, point, higher in zip(line, line[1:], line[2:], strict=False)
        if lower.settings == higher.settings and {lower, higher} <= unreliable
    }


def _looks_deterministic(trials: Sequence[Trial]) -> bool:
    """Whether repeated runs all agree, and not merely because there are few possible scores."""
    groups = by_point(trials).values()
    repeats = sum(len(finite_scores(runs[1:])) for runs in groups)
    agree = all(run.score == runs[0].score for runs in groups for run in runs)
    return agree and repeats >= 3 and len(set(finite_scores(trials))) > 3


def _confirm(
    runner: TrialRunner, baseline: Point, challengers: Sequence[Point], seeds: Sequence[int]
) -> Point:
    """Run the first challenger and then the baseline on fresh seeds, and return the former.

    If it proves unreliable, the next takes its place while the budget allows.
    """
    challenger, seeds = baseline, seeds[: runner.trials_left // 2]
    for challenger in challengers:
        seeds = seeds[: runner.trials_left // 2]
        runner.run([Request(challenger, seed, "confirm") for seed in seeds])
        reliable = challenger not in unreliable_points(runner.trials, baseline)
        if reliable or runner.trials_left < 2 * FEWEST_PAIRS:
            break
    runner.run([Request(baseline, seed, "confirm") for seed in seeds])
    return challenger
