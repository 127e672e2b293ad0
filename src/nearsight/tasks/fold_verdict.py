"""The verdict of a search whose trials are cross-validations on the same folds.

The winner's own score has selection bias, so what is reported is the score of choosing: on each
fold, that of the candidate which the other folds prefer.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.results import Score
from nearsight.core.search_results import Candidate, Tuning, Verdict
from nearsight.core.statistics import TIE
from nearsight.logs.cross_validation import fold_score, fold_stderr
from nearsight.logs.folds import FOLDS
from nearsight.search.space import Point
from nearsight.search.trials import point_of
from nearsight.search.verdict import MARGIN, all_failed
from nearsight.tasks.fold_choice import FoldScores, Preference

# Gives each fold's score of choosing among some candidates.
Choosing: TypeAlias = Callable[[FoldScores], Floats]


def fold_scores(searched: Tuning) -> FoldScores:
    """Gather the trials that have scores. A tie goes to the higher discount and lower settings."""
    scored = [trial for trial in searched.trials if trial.score is not None]
    if not scored:
        raise all_failed(searched.trials)
    scored.sort(key=lambda trial: (-trial.planning_discount, sorted(trial.settings.items())))
    return {point_of(one): np.array(one.fold_scores).reshape(-1, FOLDS) for one in scored}


def at_discount(scores: FoldScores, discount: float) -> FoldScores:
    return {point: folds for point, folds in scores.items() if point.planning_discount == discount}


def judged_on_folds(searched: Tuning, preference: Preference, choosing: Choosing) -> Tuning:
    """Decide afresh from each trial's fold scores."""
    scores, plain = fold_scores(searched), Point(searched.discount)
    verdict = _verdict(scores, preference, choosing)
    among = at_discount(scores, searched.discount) if verdict == "keep" else scores
    chosen, baseline = preference.best(among), scores.get(plain)
    fair = scores[plain] if chosen == plain else choosing(among)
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
    kept = found.planning_discount, found.settings
    candidates = tuple(
        replace(one, mean=score.mean, stderr=score.stderr, interval=score.interval, contender=True)
        if (one.planning_discount, one.settings) == kept
        else one
        for one in found.candidates
    )
    baseline = found.baseline if found.settings else score
    return replace(found, score=score, baseline=baseline, candidates=candidates)


def struck_out(searched: Tuning, winner: Tuning) -> Tuning:
    """Fail a candidate that did well on the folds, but cannot be fitted on the whole log."""
    choice = winner.planning_discount, winner.settings

    def struck(one: Any, **changes: Any) -> Any:
        same = (one.planning_discount, one.settings) == choice
        return replace(one, status="diverged", **changes) if same else one

    message = "it diverged on the whole log"
    return replace(
        searched,
        trials=tuple(struck(one, score=None, message=message) for one in searched.trials),
        candidates=tuple(struck(one, failures=1) for one in searched.candidates),
    )


def by_other_folds_scores(scores: FoldScores) -> Floats:
    """Choose as version 1.0 did. The other folds' policies learned from the fold that judges."""
    table = np.array(list(scores.values()))
    elsewhere = table @ (1 - np.eye(FOLDS))
    return np.take_along_axis(table, elsewhere.argmax(axis=0)[None], axis=0)[0]


def _verdict(scores: FoldScores, preference: Preference, choosing: Choosing) -> Verdict:
    """A gain that other settings give at the true discount too is no credit to a lower one."""
    baseline = preference.space.baseline
    if not (undiscounted := at_discount(scores, baseline.planning_discount)):
        return "lower"
    if (winner := preference.best(scores)) in undiscounted:
        return "keep"
    best, rival = scores[winner], scores[preference.best(undiscounted)]
    fair, size = choosing(scores), abs(rival.mean())
    references = [choosing(undiscounted), *([scores[baseline]] if baseline in scores else [])]
    if all(fold_score(fair - other).interval[0] > TIE * size for other in references):
        return "lower"
    return "keep" if fold_score(best - rival).interval[1] <= MARGIN * size else "unclear"


def _with_folds(candidate: Candidate, scores: FoldScores, chosen: Point) -> Candidate:
    folds = scores.get(Point.of(candidate.planning_discount, candidate.settings))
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
