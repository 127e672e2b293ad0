"""From finished trials to a decision."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import SEVERITY
from nearsight.core.errors import SolverError
from nearsight.core.results import Candidate, Point, Score, Trial, Tuning, Verdict, point_of
from nearsight.core.solver import child_seed
from nearsight.core.statistics import TIE, exact_score, sample_score
from nearsight.search.trials import TrialRequest

# A gain shown to be under this share of the baseline's size is not worth a change.
MARGIN, EXACT_MARGIN = 0.001, 1e-5
# Fewer pairs than this can agree by luck too easily when scores take few values.
FEWEST_PAIRS = 3
# The paths of the seeds that choose a challenger, and of those that test it.
SEARCH_SEEDS, CONFIRM_SEEDS = 0, 1
NOISE_REACH = 4.0
NO_GAIN = exact_score(0.0)


class Decision(NamedTuple):
    """The verdict, the candidate to return, and the evidence, as in `Tuning`."""

    verdict: Verdict
    chosen: Point
    score: Score
    baseline: Point
    baseline_score: Score | None
    gain: Score | None
    contenders: Collection[Point]

    def tuning(self, trials: Sequence[Trial], seed: int, *, noisy: bool) -> Tuning:
        return Tuning(
            verdict=self.verdict,
            planning_discount=self.chosen.planning_discount,
            settings=dict(self.chosen.settings),
            discount=self.baseline.planning_discount,
            score=self.score,
            baseline=self.baseline_score,
            baseline_settings=dict(self.baseline.settings),
            gain=self.gain,
            candidates=tuple(summarise(trials, self, noisy=noisy)),
            trials=tuple(trials),
            seed=seed,
            steps=sum(trial.steps for trial in trials),
            status="budget",
        )


class Challenger(NamedTuple):
    """The best candidate below the true discount, and those that cannot be told from it.

    `leads` says whether it looks better than the baseline over all trials. That is only a guess.
    """

    point: Point
    leads: bool
    contenders: Sequence[Point]


def confirmation(point: Point, pairs: int, seed: int) -> list[TrialRequest]:
    """Ask for runs on seeds that played no part in the choice."""
    return [
        TrialRequest(point, child_seed(seed, CONFIRM_SEEDS, at), "confirm") for at in range(pairs)
    ]


def by_point(trials: Iterable[Trial]) -> dict[Point, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[point_of(trial)].append(trial)
    return dict(groups)


def finite_scores(trials: Iterable[Trial]) -> list[float]:
    """Return the scores that can be averaged. Where there is noise, any other run has failed."""
    return [one.score for one in trials if one.score is not None and math.isfinite(one.score)]


def failure_rate(trials: Sequence[Trial]) -> float:
    return 1 - len(finite_scores(trials)) / len(trials)


def has_diverged(baseline_trials: Sequence[Trial]) -> bool:
    return failure_rate(baseline_trials) > 0.5


def unreliable_points(trials: Sequence[Trial], baseline: Point) -> set[Point]:
    """Return those that fail more often than the baseline; if that diverged, all that ever fail."""
    groups = by_point(trials)
    allowed = 0.0 if has_diverged(groups[baseline]) else failure_rate(groups[baseline])
    return {point for point, runs in groups.items() if failure_rate(runs) > allowed}


def all_failed(trials: Sequence[Trial]) -> SolverError:
    first = trials[0]
    return SolverError(
        f"no planning discount gave a score in {len(trials)} trials; "
        f"at {first.planning_discount}, {first.message or f'the score was {first.score}'}"
    )


def tied(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=TIE)


def decide_exactly(
    trials: Sequence[Trial], discount: float, *, complete: bool, resolution: float
) -> Decision:
    """Choose among exact scores. A search cut short cannot say that nothing lower helps."""
    scores = {point_of(trial): trial.score for trial in trials if trial.score is not None}
    if not scores:
        raise all_failed(trials)

    def best_of(points: Collection[Point]) -> list[Point]:
        """Return all that tie for the top, the highest discount and the fewest settings first."""
        top = max(scores[point] for point in points)
        best = [one for one in points if tied(scores[one], top) or top - scores[one] <= resolution]
        return sorted(best, key=lambda point: (-point.planning_discount, len(point.settings)))

    best = best_of(scores)
    undiscounted = [point for point in scores if point.planning_discount == discount]
    baseline = best_of(undiscounted)[0] if undiscounted else None
    is_slight = baseline and math.isclose(scores[baseline], scores[best[0]], rel_tol=EXACT_MARGIN)
    chosen = baseline if baseline and is_slight else best[0]
    score = exact_score(scores[chosen])
    if chosen.planning_discount == discount:
        return Decision(
            "keep" if complete else "unclear", chosen, score, chosen, score, NO_GAIN, best
        )
    if baseline is None:
        return Decision("lower", chosen, score, Point(discount), None, None, best)
    gain = exact_score(scores[chosen] - scores[baseline])
    return Decision("lower", chosen, score, baseline, exact_score(scores[baseline]), gain, best)


def decide_with_noise(
    trials: Sequence[Trial], baseline: Point, challenger: Challenger, *, has_rivals: bool = True
) -> Decision:
    """Judge the challenger, which is the baseline itself if no lower discount gave a score.

    Failing less often comes before scoring higher.
    """
    (point, leads, contenders), groups = challenger, by_point(trials)
    ours, theirs = groups[point], groups[baseline]
    score = _fresh_score(ours)
    if point == baseline:
        has_tried = any(one.planning_discount < baseline.planning_discount for one in groups)
        verdict: Verdict = "unclear" if has_rivals and not has_tried else "keep"
        return Decision(verdict, baseline, score, baseline, score, NO_GAIN, [])
    if has_diverged(theirs):
        return Decision("lower", point, score, baseline, None, None, contenders)

    reference, worst = _fresh_score(theirs), min(finite_scores(trials))
    fresh, searched = (_gains(ours, theirs, stage, worst) for stage in ("confirm", "search"))
    gain = _gain_score(fresh, searched)
    change = Decision("lower", point, score, baseline, reference, gain, contenders)
    stay = Decision("keep", baseline, reference, baseline, reference, gain, contenders)
    riskier = failure_rate(ours) - failure_rate(theirs)
    is_ahead = riskier < 0 or (riskier == 0 and leads)
    is_slight = riskier == 0 and gain.interval[1] <= MARGIN * abs(reference.mean)
    if riskier <= 0 and gain.interval[0] > TIE * abs(reference.mean):
        return change._replace(contenders=[one for one in contenders if one != baseline])
    if is_ahead and not is_slight:
        return change._replace(verdict="unclear", contenders=[*contenders, baseline])
    if riskier > 0 or len(fresh) < FEWEST_PAIRS:
        return stay._replace(verdict="unclear", gain=_gain_score([], []))
    return stay._replace(gain=NO_GAIN, contenders=[]) if gain.interval[1] < 0 else stay


def _gains(ours: Sequence[Trial], theirs: Sequence[Trial], stage: str, worst: float) -> list[float]:
    """Subtract scores on the same seed. A failed run counts as the worst score seen."""
    first, second = (
        {run.seed: (finite_scores([run]) or [worst])[0] for run in runs if run.stage == stage}
        for runs in (ours, theirs)
    )
    return [first[seed] - second[seed] for seed in first if seed in second]


def _gain_score(fresh: Sequence[float], searched: Sequence[float]) -> Score:
    if len(fresh) >= FEWEST_PAIRS:
        return sample_score(fresh, "simulated")
    gains = fresh or searched
    return Score(
        mean=float(np.mean(gains)) if gains else 0.0,
        stderr=None,
        interval=(-math.inf, math.inf),
        kind="simulated",
        samples=len(gains),
    )


def _fresh_score(runs: Sequence[Trial]) -> Score:
    """Use the seeds that played no part in the choice, if the budget allowed any."""
    fresh = finite_scores(run for run in runs if run.stage == "confirm")
    return sample_score(fresh or finite_scores(runs), "simulated")


def summarise(trials: Sequence[Trial], decision: Decision, *, noisy: bool) -> list[Candidate]:
    """Gather the search trials by candidate, in order of planning discount."""
    groups = by_point(trial for trial in trials if trial.stage == "search")
    near = [
        one for one in decision.contenders if not noisy or _is_near(one, decision.chosen, trials)
    ]
    contenders = {decision.chosen, *near}
    return [
        _candidate(point, groups[point], contender=point in contenders, noisy=noisy)
        for point in sorted(groups)
    ]


def _is_near(point: Point, winner: Point, trials: Sequence[Trial]) -> bool:
    """Judge by the scores themselves, since the smooth curve glides over a cliff."""
    ours, theirs = (finite_scores(by_point(trials).get(one, [])) for one in (point, winner))
    if not (ours and theirs):
        return False
    # The winner's upper half shows its noise, without the runs that went astray.
    typical = float(np.median(theirs))
    return float(np.median(ours)) >= typical - max(
        NOISE_REACH * (max(theirs) - typical), MARGIN * abs(typical)
    )


def _candidate(point: Point, runs: Sequence[Trial], *, contender: bool, noisy: bool) -> Candidate:
    scores = finite_scores(runs) if noisy else [run.score for run in runs if run.score is not None]
    score = None
    if scores:
        score = sample_score(scores, "simulated") if noisy else exact_score(scores[0])
    return Candidate(
        planning_discount=point.planning_discount,
        settings=dict(point.settings),
        mean=score.mean if score else None,
        stderr=score.stderr if score else None,
        interval=score.interval if score and score.stderr is not None else None,
        runs=len(runs),
        failures=len(runs) - len(scores),
        status=max((run.status for run in runs), key=SEVERITY.index),
        contender=contender,
    )
