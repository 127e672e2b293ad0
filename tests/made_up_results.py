"""Results of searches, built from scores given by hand."""

from dataclasses import replace

import numpy as np

from nearsight.core.policy import TabularPolicy
from nearsight.core.results import Candidate, Solution, Trial, Tuning
from nearsight.core.statistics import exact_score, sample_score

AWKWARD_LABELS = ["<script>alert(1)</script>", "[bold]", "$x$", "=1+1", '"&amp;', "{{ 7 * 7 }}"]


def tuning_of(runs, *, minimize=False, **changes):
    """Map each discount, or (discount, lookahead weight), to a list of scores or an exact one.

    None is a run that diverged, and a string is the message of one that failed. The highest
    discount without a weight is the baseline.
    """
    trials = {key: _trials(key, scores) for key, scores in runs.items()}
    scores = {key: _score(scores) for key, scores in runs.items()}
    sign = -1 if minimize else 1
    best = max((key for key in runs if scores[key]), key=lambda key: sign * scores[key].mean)
    discount = max(key for key in runs if not isinstance(key, tuple))
    gain = None
    if scores[discount]:
        pairs = zip(np.ravel(runs[best]), np.ravel(runs[discount]), strict=False)
        gains = [sign * (float(a) - float(b)) for a, b in pairs if _scored(a) and _scored(b)]
        gain = _score(gains if isinstance(runs[best], list) else gains[0])
    tuning = Tuning(
        verdict="keep" if trials[best][0].planning_discount == discount else "lower",
        planning_discount=trials[best][0].planning_discount,
        settings=trials[best][0].settings,
        discount=discount,
        score=scores[best],
        baseline=scores[discount],
        gain=gain,
        candidates=tuple(_candidate(trials[key], scores[key], scores[best]) for key in runs),
        trials=tuple(trial for key in runs for trial in trials[key]),
        seed=7,
        steps=0,
        seconds=1.5,
        minimize=minimize,
    )
    return replace(tuning, **changes)


def solution_of(**changes):
    fields = {"policy": None, "status": "diverged", "score": None, "method": "lspi"}
    discounts = {"discount": 0.99, "planning_discount": 0.9, "lookahead_weight": 0.9}
    return Solution(**fields | changes, **discounts, iterations=12, steps=0, seconds=0.1)


def with_confirmation(tuning, runs):
    """Add runs on fresh seeds, given as for `tuning_of`."""
    fresh = [replace(trial, stage="confirm") for key in runs for trial in _trials(key, runs[key])]
    return replace(tuning, trials=(*tuning.trials, *fresh))


def with_learning_curves(tuning, curve_of):
    trials = [replace(trial, learning_curve=tuple(curve_of(trial))) for trial in tuning.trials]
    return replace(tuning, trials=tuple(trials))


def policy_of(states, actions):
    """Play the actions in turn."""
    choices = np.arange(len(states)) % len(actions)
    return TabularPolicy(np.array(states, object), np.array(actions, object), choices)


def _scored(score):
    return isinstance(score, int | float | np.number)


def _score(scores):
    if not isinstance(scores, list):
        return exact_score(scores) if _scored(scores) else None
    scored = list(filter(_scored, scores))
    return sample_score(scored, "simulated") if scored else None


def _trials(key, scores):
    discount, settings = (
        (key[0], {"lookahead_weight": key[1]}) if isinstance(key, tuple) else (key, {})
    )
    return [
        Trial(
            planning_discount=discount,
            settings=settings,
            seed=seed,
            stage="search",
            status="converged" if _scored(score) else "failed" if score else "diverged",
            score=score if _scored(score) else None,
            message=score if isinstance(score, str) else "",
        )
        for seed, score in enumerate(scores if isinstance(scores, list) else [scores])
    ]


def _candidate(trials, score, best):
    broken = [trial for trial in trials if trial.score is None]
    return Candidate(
        planning_discount=trials[0].planning_discount,
        settings=trials[0].settings,
        mean=score and score.mean,
        stderr=score and score.stderr,
        interval=score and score.interval,
        runs=len(trials),
        failures=len(broken),
        status=broken[0].status if broken else "converged",
        contender=bool(score) and best.interval[0] <= score.mean <= best.interval[1],
    )
