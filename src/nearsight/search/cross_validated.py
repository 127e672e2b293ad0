"""The verdict of a search whose trials are cross-validations on the same folds.

The winner's own score has selection bias, so what is reported is the score of choosing: on each
fold, that of the candidate which the other folds prefer.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError, SolverError
from nearsight.core.policy import Policy
from nearsight.core.results import Candidate, Point, Score, Tuning, Verdict, point_of
from nearsight.core.solver import Run
from nearsight.core.statistics import TIE
from nearsight.logs.counts import Counts
from nearsight.logs.cross_validation import CrossValidation, fold_score, fold_stderr
from nearsight.logs.held_out import FOLDS
from nearsight.search.space import Space
from nearsight.search.verdict import MARGIN, all_failed, tied

# A candidate is charged this many standard errors of its lead over the cautious one.
STANDARD_ERRORS = 2.0
SHORTLIST = 12

# Each is of shape (repeats, folds). The candidate that wins a tie comes first.
FoldScores: TypeAlias = Mapping[Point, Floats]
# Trains a candidate on the counts of so many folds. None is a run that diverged.
FoldTrainer: TypeAlias = Callable[[Point, Counts, int], Policy | None]


@dataclass(frozen=True)
class Preference:
    """The best mean wins; or if a `cautious` candidate is given, the surest lead over it."""

    space: Space
    cautious: Point | None = None

    def best(self, scores: FoldScores) -> Point:
        merits = {point: float(folds.mean()) for point, folds in scores.items()}
        if self.cautious is not None:
            usual = scores[self.nearest(scores, self.cautious)]
            for point, folds in scores.items():
                merits[point] -= STANDARD_ERRORS * fold_stderr(folds - usual)
        top = max(merits.values())
        return next(point for point in scores if tied(merits[point], top))

    def nearest(self, points: Iterable[Point], target: Point) -> Point:
        """Match the settings first, and then the planning discount."""
        aim = self.space.place(target)

        def distance(point: Point) -> tuple[float, float]:
            place = self.space.place(point)
            return math.dist(place[1:], aim[1:]), abs(place[0] - aim[0])

        return min(points, key=distance)


@dataclass(frozen=True, kw_only=True, eq=False)
class NestedChoice:
    """The choice made again for each fold, without any of its rows.

    Each of the other two folds trains a shortlist of candidates, and judges the other's. The
    shortlist is spread over the space, wherever the search went, since that saw every row.
    """

    learn: FoldTrainer
    run: Run
    validation: CrossValidation
    preference: Preference
    scores: FoldScores

    def picks(self, among: Collection[Point]) -> list[Point]:
        """Return the candidate that is chosen for each fold in turn."""
        allowed = [point for point in self._shortlist if point in among] or [next(iter(among))]
        picks = []
        for index in range(len(self.validation.folds)):
            inner = {
                point: self._inner_scores[point][index][None]
                for point in self.scores
                if point in allowed and point in self._inner_scores
            }
            usable = {point: pair for point, pair in inner.items() if np.isfinite(pair).all()}
            picks.append(self.preference.best(usable) if usable else allowed[0])
        return picks

    def earned(self, among: Collection[Point]) -> Floats:
        """Return each fold's score of the candidate chosen for it."""
        earned = [self.scores[pick].flat[index] for index, pick in enumerate(self.picks(among))]
        return np.reshape(earned, (-1, FOLDS))

    def policies(self, among: Collection[Point]) -> list[Policy | None]:
        """Train each fold's choice on all the rows outside it."""
        policies = []
        for fold, pick in zip(self.validation.folds, self.picks(among), strict=True):
            self.run.progress("estimating", 0.0)
            policies.append(self.learn(pick, fold.training, FOLDS - 1))
        return policies

    @cached_property
    def _shortlist(self) -> list[Point]:
        space, cautious = self.preference.space, self.preference.cautious
        size = min(SHORTLIST, len(self.scores))
        discounts = space.grid(max(size // space.variants_per_discount, 3))
        if cautious is not None:
            discounts.insert(1, cautious.planning_discount)
        spread = [point for one in discounts for point in space.first_variants(one)]
        wanted = [cautious or space.baseline, *spread]
        return list(dict.fromkeys(self.preference.nearest(self.scores, one) for one in wanted))

    @cached_property
    def _inner_scores(self) -> dict[Point, Floats]:
        """Of shape (all folds, 2): for each fold, the scores on the other two of its repeat."""
        run, shortlist, found = self.run, self._shortlist, {}
        for done, point in enumerate(shortlist if len(shortlist) > 1 else []):
            if not run.seconds_left:
                break
            run.progress("checking the choice", done / len(shortlist))
            with suppress(InputError, SolverError):  # One fold may be too little to learn from.
                found[point] = self._across_folds(point)
        return found

    def _across_folds(self, point: Point) -> Floats:
        folds = self.validation.folds
        scores = np.full((len(folds), 2), np.nan)
        for index, fold in enumerate(folds):
            policy = self.learn(point, fold.held_out.counts, 1)
            for step in (1, 2) if policy is not None else ():
                judge, outside = (
                    index - index % FOLDS + (index + one) % FOLDS for one in (step, -step)
                )
                scores[outside, step - 1] = folds[judge].score(policy)
        return scores


def fold_scores(searched: Tuning) -> FoldScores:
    """Gather the trials that have scores. A tie goes to the higher discount and lower settings."""
    scored = [trial for trial in searched.trials if trial.score is not None]
    if not scored:
        raise all_failed(searched.trials)
    scored.sort(key=lambda trial: (-trial.planning_discount, sorted(trial.settings.items())))
    return {point_of(one): np.array(one.fold_scores).reshape(-1, FOLDS) for one in scored}


def at_discount(scores: FoldScores, discount: float) -> FoldScores:
    return {point: folds for point, folds in scores.items() if point.planning_discount == discount}


def judged_on_folds(searched: Tuning, nested: NestedChoice) -> Tuning:
    """Decide afresh from each trial's fold scores."""
    scores, plain = nested.scores, Point(searched.discount)
    verdict = _verdict(nested)
    among = at_discount(scores, searched.discount) if verdict == "keep" else scores
    chosen, baseline = nested.preference.best(among), scores.get(plain)
    fair = scores[plain] if chosen == plain else nested.earned(among)
    return replace(
        searched,
        verdict=verdict,
        planning_discount=chosen.planning_discount,
        settings=dict(chosen.settings),
        score=fold_score(fair),
        baseline=None if baseline is None else fold_score(baseline),
        gain=None if baseline is None else fold_score(fair - baseline),
        candidates=tuple(_with_folds(one, scores, chosen) for one in searched.candidates),
    )


def as_baseline(found: Tuning) -> Tuning:
    """Give no credit to a winner whose policy turns out to be the baseline's."""
    gain = fold_score(np.zeros((1, FOLDS)))
    return replace(found, verdict="keep", planning_discount=found.discount, settings={}, gain=gain)


def with_score(found: Tuning, score: Score) -> Tuning:
    """Give the result its score. A setting that is kept has that score wherever it is shown."""
    if found.verdict != "keep":
        return replace(found, score=score)
    candidates = tuple(
        replace(one, mean=score.mean, stderr=score.stderr, interval=score.interval, contender=True)
        if point_of(one) == point_of(found)
        else one
        for one in found.candidates
    )
    baseline = found.baseline if found.settings else score
    return replace(found, score=score, baseline=baseline, candidates=candidates)


def struck_out(searched: Tuning, winner: Tuning) -> Tuning:
    """Fail a candidate that did well on the folds, but cannot be fitted on the whole log."""

    def struck(one: Any, **changes: Any) -> Any:
        same = point_of(one) == point_of(winner)
        return replace(one, status="diverged", **changes) if same else one

    message = "it diverged on the whole log"
    return replace(
        searched,
        trials=tuple(struck(one, score=None, message=message) for one in searched.trials),
        candidates=tuple(struck(one, failures=1) for one in searched.candidates),
    )


def _verdict(nested: NestedChoice) -> Verdict:
    """A gain that other settings give at the true discount too is no credit to a lower one."""
    scores, preference = nested.scores, nested.preference
    baseline = preference.space.baseline
    if not (undiscounted := at_discount(scores, baseline.planning_discount)):
        return "lower"
    if (winner := preference.best(scores)) in undiscounted:
        return "keep"
    best, rival = scores[winner], scores[preference.best(undiscounted)]
    fair, size = nested.earned(scores), abs(rival.mean())
    references = [nested.earned(undiscounted), *([scores[baseline]] if baseline in scores else [])]
    if all(fold_score(fair - other).interval[0] > TIE * size for other in references):
        return "lower"
    return "keep" if fold_score(best - rival).interval[1] <= MARGIN * size else "unclear"


def _with_folds(candidate: Candidate, scores: FoldScores, chosen: Point) -> Candidate:
    folds = scores.get(point_of(candidate))
    if folds is None:
        return replace(candidate, mean=None, stderr=None, interval=None, contender=False)
    score, shortfall = fold_score(folds), fold_score(scores[chosen] - folds)
    # Scores that swing wildly cannot be told from anything, which makes them no rival.
    lowest = scores[chosen].mean() - fold_stderr(scores[chosen])
    rounding = TIE * abs(score.mean)
    return replace(
        candidate,
        stderr=score.stderr,
        interval=score.interval,
        runs=folds.size,
        contender=bool(shortfall.interval[0] <= rounding and score.mean >= lowest - rounding),
    )
