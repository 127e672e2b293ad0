"""Scores and their intervals from samples, and the advice that follows from them."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from nearsight.core.aliases import Floats
from nearsight.core.measures import Limit
from nearsight.core.results import Advice, Comparison, Score

CONFIDENCE = 0.95
# Scores this close, relative to their size, differ only by rounding.
TIE = 1e-9
# After k rare events, the exact Poisson limit lies about this many events beyond Student's.
_SKEW_EVENTS = 2.3
# A stretch of play holds no event of a kind, one time in 40, when this many were to be expected.
_MISSED_EVENTS = -math.log((1 - CONFIDENCE) / 2)
# The tail is the most extreme twentieth of the samples, within these numbers.
_SHORTEST_TAIL, _LONGEST_TAIL = 5, 32
# A tail with a shape of 1 has no mean, and a few dozen samples cannot tell that from this.
_HEAVIEST_SHAPE = 0.9


def exact_score(value: float) -> Score:
    """Wrap a value that has no sampling error."""
    return Score(mean=value, stderr=0.0, interval=(value, value), kind="exact")


def estimated_score(
    mean: float, deviation: float, samples: int, kind: Literal["simulated", "held_out"]
) -> Score:
    """Give the mean of independent samples its standard error and Student interval."""
    from scipy.special import stdtrit

    if samples < 2:
        return Score(mean=mean, stderr=None, interval=(-math.inf, math.inf), kind=kind, samples=1)
    stderr = deviation / math.sqrt(samples)
    reach = stderr * float(stdtrit(samples - 1, (1 + CONFIDENCE) / 2))
    interval = (mean - reach, mean + reach)
    return Score(mean=mean, stderr=stderr, interval=interval, kind=kind, samples=samples)


def sample_score(samples: ArrayLike, kind: Literal["simulated", "held_out"]) -> Score:
    """Summarise one or more independent samples."""
    values = np.asarray(samples, dtype=float)
    deviation = float(values.std(ddof=1)) if values.size > 1 else math.nan
    return estimated_score(float(values.mean()), deviation, values.size, kind)


def ratio_score(totals: Floats, counts: Floats) -> Score:
    """Estimate ``sum(totals) / sum(counts)`` from independent samples, by the delta method."""
    deviation = len(totals) * float(errors_of(totals, counts).std(ddof=len(totals) > 1))
    return estimated_score(float(totals.sum() / counts.sum()), deviation, len(totals), "simulated")


def errors_of(totals: Floats, counts: Floats) -> Floats:
    """Return how far each sample pulls ``sum(totals) / sum(counts)``, leaving out rounding."""
    errors = totals - counts * (totals.sum() / counts.sum())
    return np.where(np.abs(errors) > TIE * np.abs(totals), errors, 0.0) / counts.sum()


def with_tails(score: Score, errors: Floats) -> Score:
    """Widen a Student interval on each side, for skew or for a heavy tail.

    Student's interval is too short where a few samples carry the variance, because play that met
    too few of them looks both better and surer than it should. If the tails are light, both
    allowances soon become small beside the standard error.
    """
    below, above = (max(_skew_allowance(one), _tail_allowance(one)) for one in (-errors, errors))
    return widened(score, below, above)


def few_carry_the_variance(errors: Floats) -> bool:
    """Whether under a dozen rare events carry it, or a tail so heavy as to double the interval."""
    reach = 2 * math.sqrt((errors**2).sum())
    return any(
        _skew_allowance(one) > reach / 3 or _tail_allowance(one) > reach
        for one in (-errors, errors)
    )


def _skew_allowance(errors: Floats) -> float:
    """Return a multiple of the size of the high errors that carry the variance."""
    high = errors[errors > 0]
    return _SKEW_EVENTS * float((high**3).sum() / (errors**2).sum()) if high.size else 0.0


def _tail_allowance(errors: Floats) -> float:
    """Return what errors beyond the highest one seen could add, if their tail is Pareto's.

    Its shape is taken to be Hill's estimate, plus the standard error of that.
    """
    tail = np.sort(errors[errors > 0])[-1 - min(len(errors) // 20, _LONGEST_TAIL) :]
    if len(tail) <= _SHORTEST_TAIL:
        return 0.0
    logs = np.log(tail[1:] / tail[0])
    shape = min(logs.mean() * (1 + 1 / math.sqrt(len(logs))), _HEAVIEST_SHAPE)
    return float(_MISSED_EVENTS * tail[-1] * shape / (1 - shape))


def widened(score: Score, below: float, above: float) -> Score:
    """Move the ends of a score's interval outwards."""
    return replace(score, interval=(score.interval[0] - below, score.interval[1] + above))


def unbounded(score: Score) -> Score:
    """Withdraw the interval of a score whose samples cannot be trusted to limit it."""
    return replace(score, stderr=None, interval=(-math.inf, math.inf))


def unpaired_difference(new: Score, current: Score) -> Score:
    """Combine two intervals, each of which may be lopsided, by their reach on either side."""
    mean = new.mean - current.mean
    below = math.hypot(new.mean - new.interval[0], current.interval[1] - current.mean)
    above = math.hypot(new.interval[1] - new.mean, current.mean - current.interval[0])
    known = new.stderr is not None and current.stderr is not None
    return Score(
        mean=mean,
        stderr=math.hypot(new.stderr or 0, current.stderr or 0) if known else None,
        interval=(mean - below, mean + above),
        kind="simulated",
        samples=min(new.samples, current.samples),
        steps=min(new.steps, current.steps),
    )


def compared(new: Score, current: Score, improvement: Score, discount: float) -> Comparison:
    """Advise a switch only if the whole interval of the improvement lies above rounding."""
    low, high = improvement.interval
    rounding = TIE * abs(current.mean) if math.isfinite(current.mean) else 0.0
    advice: Advice = "switch" if low > rounding else "stay" if high <= rounding else "unclear"
    return Comparison(
        new=new, current=current, improvement=improvement, advice=advice, discount=discount
    )


def slack(limit: Limit, score: Score, at: Literal["mean", "worst", "best"] = "mean") -> float:
    """Return how far within a limit its measure is: on average, or at an end of its interval.

    It is negative if the limit is missed by more than rounding, or if the measure is unknown.
    """
    measured = score.measures[limit.name]
    value = measured.mean if at == "mean" else measured.interval[limit.is_lower == (at == "best")]
    within = limit.sign * (value - limit.value) + TIE * limit.size
    return -math.inf if math.isnan(within) else within


def missed_limits(limits: Iterable[Limit], score: Score | None) -> dict[Limit, Score]:
    """Return the limits that a score is known to miss, each with the score of its measure."""
    missed = {one: score.measures[one.name] for one in limits if score and slack(one, score) < 0}
    return {limit: found for limit, found in missed.items() if not math.isnan(found.mean)}
