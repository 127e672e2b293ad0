"""Tuning against the clock, for a learner that keeps improving with more training.

A few planning discounts train for a moment. The better half train on, and so on until the baseline
and one rival are left. Short runs on fresh seeds then test whether the rival's lead is real, and
the leader trains for the rest of the time. So little is spent on bad discounts, and the training
that the returned policy got along the way is not lost.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from nearsight.core.aliases import Progress
from nearsight.core.notes import note
from nearsight.core.results import Point, Trial, Tuning, point_of
from nearsight.core.solver import FIRST_SHARE, MAIN_SHARE, child_seed
from nearsight.learners.divergence import horizon
from nearsight.learners.driver import Training
from nearsight.search.journal import Journal
from nearsight.search.space import Space, rounded_discount
from nearsight.search.trials import NoTimeError, SearchBudget, TrialRequest, TrialRunner
from nearsight.search.verdict import (
    FEWEST_PAIRS,
    MARGIN,
    SEARCH_SEEDS,
    Challenger,
    all_failed,
    confirmation,
    decide_with_noise,
)
from nearsight.tasks.task import Job

_MOST_RIVALS, _MOST_PAIRS = 4, 4
# Stands in for the horizon of discount 1, so that the first rival plans at 0.99.
_LONGEST_HORIZON = 316
# A run that is shorter than this tells nothing.
_LEAST_SECONDS, _LEAST_ITERATIONS = 0.5, 3


def halved_by_effort(
    job: Job, space: Space, first: Training, journal: Journal
) -> tuple[Tuning, Training]:
    """Return the verdict, and the run to train further. `first` is the baseline's, not begun."""
    runs = _PausedRuns(job, first)
    least = max(_LEAST_SECONDS, _LEAST_ITERATIONS * runs.seconds_an_iteration())
    if "seconds" not in journal.pacing:
        journal.pacing = {"seconds": job.run.seconds_left, "least": least}
    seconds, least = journal.pacing["seconds"], journal.pacing["least"]
    searching = FIRST_SHARE * seconds
    halving, confirming = searching * 2 / 3, searching / 3
    rivals = _rivals(space, int(halving / (2 * least)) - 1)
    if not rivals:
        raise NoTimeError("there was no time for a rival")
    pairs = min(int(confirming / (2 * least)), _MOST_PAIRS)
    pairs = pairs if pairs >= FEWEST_PAIRS else 0
    budget = SearchBudget(3 * len(rivals) + 2 * pairs + 1, MAIN_SHARE * seconds)
    with (
        TrialRunner(runs.trial, budget, journal, progress=job.run.progress) as runner,
        closing(runs),
    ):
        finalists = _halve(runner, runs, rivals, halving)
        runs.seconds = confirming / max(2 * pairs, 1)
        sides = [confirmation(point_of(one), pairs, job.run.seed) for one in finalists]
        requests = [request for pair in zip(*sides, strict=True) for request in pair]
        runner.run(requests, deadline=searching)
        found = _verdict(runner.trials, finalists, job.run.seed)
        if found.gain is not None and found.gain.stderr is not None:
            note(
                f"the gain is measured on training runs of {runs.seconds:.2g} s, "
                "which are shorter than the returned policy's"
            )
        return found, runs.survivor(Point(found.planning_discount))


def _rivals(space: Space, most: int) -> list[Point]:
    """Return the listed discounts, or else some whose horizons are evenly spaced in ratio."""
    if space.planning_discounts is not None:
        return [Point(one) for one in space.grid(0)[1:]] if most > 0 else []
    longest, count = min(horizon(space.discount), _LONGEST_HORIZON), min(most, _MOST_RIVALS)
    horizons = [longest ** (1 - number / (count + 1)) for number in range(1, count + 1)]
    discounts = dict.fromkeys(rounded_discount(1 - 1 / one) for one in horizons)
    return [Point(one) for one in discounts if one < space.discount]


def _halve(
    runner: TrialRunner, runs: "_PausedRuns", rivals: list[Point], seconds: float
) -> list[Trial]:
    """Return the last trials of the baseline, which is never dropped, and of its best rival."""
    rounds = 1 + math.ceil(math.log2(len(rivals)))
    for number in range(rounds):
        points = [runs.baseline, *rivals]
        runs.seconds += seconds / rounds / len(points)
        seed = child_seed(runs.seed, SEARCH_SEEDS, number)
        requests = [TrialRequest(one, seed, "continue" if number else "search") for one in points]
        baseline, *others = runner.run(requests)
        others.sort(key=lambda trial: (-_score(trial), -trial.planning_discount))
        rivals = [point_of(trial) for trial in others[: math.ceil(len(others) / 2)]]
        runs.keep_only([runs.baseline, *rivals])
    return [baseline, others[0]]


def _verdict(trials: Sequence[Trial], finalists: Sequence[Trial], seed: int) -> Tuning:
    """Return the leader of the long runs, and say `lower` only if the short ones agree."""
    baseline, rival = map(point_of, finalists)
    theirs, ours = map(_score, finalists)
    leads = ours > -math.inf and (theirs == -math.inf or ours - theirs > MARGIN * abs(theirs))
    if ours == theirs == -math.inf:
        raise all_failed(trials)
    challenger = Challenger(rival if ours > -math.inf else baseline, leads, [])
    decision = decide_with_noise(trials, baseline, challenger)
    # One long run's lead may be luck, so it must outweigh any loss in the short ones.
    leads = leads and (decision.gain is None or ours - theirs + decision.gain.mean > 0)
    if leads and decision.verdict != "lower":
        decision = decision._replace(verdict="unclear", chosen=rival)
    elif not leads and decision.chosen != baseline:
        decision = decision._replace(verdict="unclear", chosen=baseline)
    return decision.tuning(trials, seed, noisy=True)


def _score(trial: Trial) -> float:
    return -math.inf if trial.score is None else trial.score


class _PausedRuns:
    """One run for each planning discount, which each of its trials trains further.

    Attributes
    ----------
    seconds
        How long a run will have had in all, after its next trial.
    """

    def __init__(self, job: Job, first: Training) -> None:
        self.baseline, self.seed, self.seconds = Point(job.run.discount), job.run.seed, 0.0
        self._job, self._runs = job, {self.baseline: first}
        self._spent: dict[Training, float] = defaultdict(float)

    def seconds_an_iteration(self) -> float:
        """Time the baseline's second iteration, since the first pays for compiling."""
        first = self._runs[self.baseline].advance(0)
        started = time.monotonic()
        first.advance(1e-3, limit=MAIN_SHARE * self._job.run.seconds_left)
        return (time.monotonic() - started) / max(first.iterations - 1, 1)

    def trial(self, request: TrialRequest, checkpoint: Progress) -> Trial:
        if request.stage == "confirm":
            with closing(self._job.full_training(request.point, request.seed)) as training:
                return self._trained(training, request.seed)
        if request.point not in self._runs:
            self._runs[request.point] = self._job.full_training(request.point, self.seed)
        return self._trained(self._runs[request.point], request.seed)

    def keep_only(self, points: Sequence[Point]) -> None:
        for point in self._runs.keys() - points:
            self._runs.pop(point).close()

    def survivor(self, point: Point) -> Training:
        """Hand over a run. After a journal was resumed, it may have to begin again."""
        return self._runs.pop(point, None) or self._job.full_training(point, self.seed)

    def close(self) -> None:
        self.keep_only([])

    def _trained(self, training: Training, seed: int) -> Trial:
        task, own = self._job.task, training.run
        seconds, self._spent[training] = self.seconds - self._spent[training], self.seconds
        limit = MAIN_SHARE * own.seconds_left
        training.advance(0).advance(MAIN_SHARE * seconds, limit=limit)
        deadline = time.monotonic() + (1 - MAIN_SHARE) * seconds
        training.run = scoring = replace(own, seed=seed, deadline=deadline)
        fit = training.fit(task.chooser(training))
        training.run, training.steps = own, 0  # Each trial counts only its own steps.
        fresh = replace(scoring, seed=child_seed(seed, 0))
        score = None if fit.policy is None else task.score(fit.policy, fresh)
        return Trial(
            planning_discount=own.planning_discount,
            seed=seed,
            status=fit.status if score is None else "budget",
            score=None if score is None else score.mean,
            steps=fit.steps + (score.steps if score else 0),
            learning_curve=fit.learning_curve,
        )
