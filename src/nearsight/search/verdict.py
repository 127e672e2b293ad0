"""From finished trials to a decision."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import SEVERITY
from nearsight.core.errors import SolverError
from nearsight.core.results import Score
from nearsight.core.search_results import Candidate, Trial, Tuning, Verdict
from nearsight.core.statistics import TIE, exact_score, sample_score
from nearsight.search.space import Point
from nearsight.search.trials import point_of

# A gain shown to be under this share of the baseline's size is not worth a change.
MARGIN = 0.001
# Fewer pairs than this can agree by luck too easily when scores take few values.
FEWEST_PAIRS = 3
NOISE_REACH = 4.0
NO_GAIN = exact_score(0.0)


class Decision(NamedTuple):
    """The verdict, the candidate to return, and the evidence, as in `Tuning`."""

    verdict: Verdict
    chosen: Point
    score: Score
    baseline: Score | None
    gain: Score | None
    contenders: Collection[Point]

    def tuning(self, trials: Sequence[Trial], seed: int, *, noisy: bool) -> Tuning:
        """Set it beside the trials, of which the first is the baseline's."""
        return Tuning(
            verdict=self.verdict,
            planning_discount=self.chosen.planning_discount,
            settings=dict(self.chosen.settings),
            discount=trials[0].planning_discount,
            score=self.score,
            baseline=self.baseline,
            gain=self.gain,
            candidates=tuple(summarise(trials, self, noisy=noisy)),
            trials=tuple(trials),
            seed=seed,
            steps=sum(trial.steps for trial in trials),
            seconds=0.0,
        )


class Challenger(NamedTuple):
    """The best candidate other than the baseline, and those that cannot be told from it.

    `leads` says whether it looks better than the baseline over all trials. That is only a guess.
    """

    point: Point
    leads: bool
    contenders: Sequence[Point]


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
    trials: Sequence[Trial], baseline: Point, *, complete: bool, resolution: float
) -> Decision:
    """Choose among exact scores. A search cut short cannot say that nothing lower helps."""
    scores = {point_of(trial): trial.score for trial in trials if trial.score is not None}
    if not scores:
        raise all_failed(trials)
    top = max(scores.values())
    best = [
        point for point, score in scores.items() if tied(score, top) or top - score <= resolution
    ]
    chosen = max(best, key=lambda point: (point.planning_discount, -len(point.settings)))
    verdict: Verdict = "keep" if complete else "unclear"
    if chosen.planning_discount < baseline.planning_discount:
        verdict = "lower"
    score = exact_score(scores[chosen])
    if baseline not in scores:
        return Decision(verdict, chosen, score, None, None, best)
    gain = 0.0 if chosen == baseline else scores[chosen] - scores[baseline]
    return Decision(verdict, chosen, score, exact_score(scores[baseline]), exact_score(gain), best)


def decide_with_noise(trials: Sequence[Trial], baseline: Point, challenger: Challenger) -> Decision:
    """Judge the challenger, which is the baseline itself if nothing else gave a score."""
    groups = by_point(trials)
    ours, theirs = groups[challenger.point], groups[baseline]
    if challenger.point == baseline:
        score = _fresh_score(theirs)
        return Decision(
            "keep" if len(groups) > 1 else "unclear", baseline, score, score, NO_GAIN, []
        )
    if has_diverged(theirs):
        score = _fresh_score(ours)
        decision = Decision("lower", challenger.point, score, None, None, challenger.contenders)
    else:
        decision = _compared(challenger, ours, theirs, worst=min(finite_scores(trials)))
    lower = challenger.point.planning_discount < baseline.planning_discount
    return decision if lower else decision._replace(verdict="keep")


def _compared(
    challenger: Challenger, ours: Sequence[Trial], theirs: Sequence[Trial], *, worst: float
) -> Decision:
    """Weigh the challenger's runs against the baseline's. Failing less often comes first."""
    (point, leads, contenders), baseline = challenger, point_of(theirs[0])
    score, reference = _fresh_score(ours), _fresh_score(theirs)
    fresh, earlier = (_gains(ours, theirs, stage, worst) for stage in ("confirm", "search"))
    gain = _gain_score(fresh, earlier)
    riskier = failure_rate(ours) - failure_rate(theirs)
    ahead = riskier < 0 or (riskier == 0 and leads)
    slight = riskier == 0 and gain.interval[1] <= MARGIN * abs(reference.mean)
    if riskier <= 0 and gain.interval[0] > TIE * abs(reference.mean):
        rivals = [rival for rival in contenders if rival != baseline]
        return Decision("lower", point, score, reference, gain, rivals)
    if ahead and not slight:
        return Decision("unclear", point, score, reference, gain, [*contenders, baseline])
    if riskier > 0 or len(fresh) < FEWEST_PAIRS:
        return Decision("unclear", baseline, reference, reference, _gain_score([], []), contenders)
    if gain.interval[1] < 0:
        return Decision("keep", baseline, reference, reference, NO_GAIN, [])
    return Decision("keep", baseline, reference, reference, gain, contenders)


def _gains(ours: Sequence[Trial], theirs: Sequence[Trial], stage: str, worst: float) -> list[float]:
    """Subtract scores on the same seed. A failed run counts as the worst score seen."""
    first, second = (
        {run.seed: (finite_scores([run]) or [worst])[0] for run in runs if run.stage == stage}
        for runs in (ours, theirs)
    )
    return [first[seed] - second[seed] for seed in first if seed in second]


def _gain_score(fresh: Sequence[float], earlier: Sequence[float]) -> Score:
    if len(fresh) >= FEWEST_PAIRS:
        return sample_score(fresh, "simulated")
    gains = fresh or earlier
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
    """Judge by the scores themselves, since the surrogate smooths over a cliff."""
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
