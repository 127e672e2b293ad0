"""Learning from part of a log and scoring on the rest, with intervals for those scores."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from nearsight.core.aliases import SEVERITY, Floats, Label, Status
from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.notes import note
from nearsight.core.policy import Policy
from nearsight.core.results import Comparison, Score
from nearsight.core.solver import Fit, Run, part_of
from nearsight.core.statistics import compared, estimated_score
from nearsight.logs.counts import Counts
from nearsight.logs.held_out import FOLDS, Evaluator, HeldOut, decision_rules

# A log is split again only while all the repeats hold no more rows than this.
ROWS_FOR_REPEATS = 500_000

Learner: TypeAlias = Callable[[Counts, Run], Fit]
# The jackknife's groups, over all the folds of a repeat. Each costs a pass over its fold.
FEWEST_GROUPS, MOST_GROUPS, ROWS_FOR_GROUPS = 9, 24, 10_000_000
# Each step that cannot be judged may be off by this many standard deviations of the rewards.
UNJUDGED_DEVIATIONS = 2.0
# Past this share of a policy's time, the rows set no limit on its score.
MOST_UNJUDGED = 0.25


class Fold(NamedTuple):
    """Rows that are held out, and the counts of all the others."""

    held_out: HeldOut
    training: Counts

    def score(self, policy: Policy | None) -> float:
        return self.held_out.value(self.held_out.rules(policy))


class CrossValidation:
    """A log, split into folds once for all the candidates that are to be compared on them.

    Attributes
    ----------
    folds
        Those of each repeat in turn.
    """

    def __init__(self, evaluator: Evaluator, *, seed: int, most_repeats: int) -> None:
        self.evaluator, tally, rng = evaluator, evaluator.tally, np.random.default_rng(seed)
        repeats = min(max(ROWS_FOR_REPEATS // len(tally.log), 1), most_repeats)
        splits = (evaluator.blocks.split(rng) for _ in range(repeats))
        self.folds = [
            Fold(evaluator.held_out(split == fold), tally.count(split != fold))
            for split in splits
            for fold in range(FOLDS)
        ]

    def fits(self, learn: Learner, run: Run) -> Iterator[Fit]:
        """Learn from each fold's training rows."""
        for index, fold in enumerate(self.folds):
            progress = part_of(run.progress, "cross-validating", index, len(self.folds))
            progress("", 0.0)
            yield learn(fold.training, replace(run, progress=progress))

    def scores(self, learn: Learner, run: Run) -> tuple[Status, list[float] | None]:
        """Return the worst status, and each fold's score unless one of them diverged."""
        scores, statuses = [], set()
        for fold, fit in zip(self.folds, self.fits(learn, run), strict=True):
            if fit.policy is None:
                return "diverged", None
            statuses.add(fit.status)
            scores.append(fold.score(fit.policy))
        return max(statuses, key=SEVERITY.index), scores


def fold_score(scores: Floats) -> Score:
    """Summarise scores of shape (repeats, folds).

    Every repeat reuses the same rows, so more of them sharpen the estimate of the spread between
    folds, but do not divide it. For the interval, each counts as one degree of freedom more.
    """
    samples = sum(scores.shape) - 1
    deviation = fold_stderr(scores) * math.sqrt(samples)
    score = estimated_score(float(scores.mean()), deviation, samples, "held_out")
    return replace(score, samples=scores.size)


def fold_stderr(scores: Floats) -> float:
    return math.sqrt(scores.var(axis=1, ddof=1).mean() / scores.shape[1])


class Assessment(NamedTuple):
    """Rows, and one or two policies for them to judge. None is the recorded behaviour."""

    held_out: HeldOut
    policies: Sequence[Policy | None]


def whole_log_scores(
    evaluator: Evaluator, policies: Sequence[Policy | None], run: Run
) -> list[Score]:
    """Score policies from elsewhere by every row, as `estimated` does."""
    unseen = [unrecorded_states(evaluator, policy) for policy in policies]
    whole = evaluator.every_row
    in_sample = [_was_learned_from(whole, policy) for policy in policies]
    scores = estimated([Assessment(whole, policies)], in_sample, run)
    for index, states in enumerate(unseen):
        scores[index] = replace(scores[index], unjudged_states=states)
    return scores


def cross_fitted(
    validation: CrossValidation, policies: Sequence[Policy | None], final: Policy | None, run: Run
) -> Comparison:
    """Compare each fold's policy with current practice, on the rows that it never saw.

    The unjudged states are those where some fold must lack the `final` policy's action.
    """
    evaluator = validation.evaluator
    unseen = unrecorded_states(evaluator, run.current)
    assessments = [
        Assessment(fold.held_out, (policy, run.current))
        for fold, policy in zip(validation.folds, policies, strict=True)
    ]
    was_seen = run.current is not None and _was_learned_from(evaluator.every_row, run.current)
    new, current, improvement = estimated(assessments, [False, was_seen], run)
    new = replace(new, unjudged_states=_seldom_recorded(evaluator, final, FOLDS))
    return compared(new, replace(current, unjudged_states=unseen), improvement, run.discount)


def estimated(assessments: Sequence[Assessment], in_sample: list[bool], run: Run) -> list[Score]:
    """Average each policy's value over one assessment, or over the folds of some repeats.

    If there are two policies, the first's lead over the second follows their scores.
    `in_sample` marks those that were learned from the rows that judge them.
    """
    evaluator, first_repeat = assessments[0].held_out.evaluator, assessments[:FOLDS]
    groups = min(max(ROWS_FOR_GROUPS // len(evaluator.tally.log), FEWEST_GROUPS), MOST_GROUPS)
    rng, values, gaps, resampled, errors = np.random.default_rng(run.seed), [], [], [], []
    for index, (held_out, policies) in enumerate(assessments):
        run.progress("estimating", min(index / len(first_repeat), 1.0))
        played = [held_out.rules(policy) for policy in policies]
        values.append([held_out.value(rules) for rules in played])
        if index < len(first_repeat):
            resampled.append(held_out.jackknife(played, groups // len(first_repeat), rng))
            errors.append(np.transpose([held_out.pooled_errors(one) for one in played]))
            gaps.append([held_out.unjudged_time(rules) for rules in played])
    steps, shares = np.mean(gaps, axis=0).T
    margins = UNJUDGED_DEVIATIONS * evaluator.tally.log.rewards.std() * steps
    scores = []
    for signs in np.array([[1]] if len(in_sample) == 1 else [[1, 0], [0, 1], [1, -1]]):
        least = float(np.sum((np.array(errors) @ signs) ** 2)) / len(errors) ** 2
        score = _sampled(np.array(values) @ signs, [part @ signs for part in resampled], least)
        score = _widened(score, float(margins @ abs(signs)), float(max(shares * abs(signs))))
        scores.append(_in_sample(score, signs[in_sample]))
    return scores


def _seldom_recorded(evaluator: Evaluator, policy: Policy | None, least: int) -> tuple[Label, ...]:
    """Return the labelled states in which a policy's action has under `least` records."""
    tally, whole = evaluator.tally, evaluator.whole
    if policy is None or tally.points is not None:
        return ()
    lacking = np.zeros(len(tally.states), bool)
    for choices, _ in decision_rules(
        policy, tally, np.flatnonzero(tally.left), evaluator.objective
    ):
        played = choices[tally.pair_states] == tally.pair_actions
        lacking |= whole.by_state(whole.visits * played) < least
    return tuple(tally.states[lacking & tally.left].tolist())


def unrecorded_states(evaluator: Evaluator, policy: Policy | None) -> tuple[Label, ...]:
    """Note the states in which a policy's action was never recorded, or refuse it if all are."""
    unseen, states = _seldom_recorded(evaluator, policy, 1), np.count_nonzero(evaluator.tally.left)
    if len(unseen) == states:
        raise InputError(
            "the policy plays a recorded action in none of the log's states, so the log says "
            "nothing about it; check that both use the same labels"
        )
    if unseen:
        note(
            f"in {len(unseen):,} of the log's {states:,} states the policy's action was never "
            f"recorded, so the estimate follows the actions that were: {show(list(unseen))}"
        )
    return unseen


def _was_learned_from(whole: HeldOut, policy: Policy | None) -> bool:
    if learned := whole.was_seen_by(policy):
        note(
            "the policy seems to have been learned from rows of this log, so its score flatters "
            "it; use the score that solve or tune gave it, or a log of other rows"
        )
    return learned


def _sampled(values: Floats, resampled: Sequence[Floats], least_variance: float) -> Score:
    """Take the largest of the jackknife's variance, that between folds, and `least_variance`.

    A value is convex in the chance of staying in a good state, so that few samples of it run high.
    The interval reaches further on one side, by the jackknife's estimate of such bias.
    """
    folds = len(resampled)
    shifts = [part - values[index] for index, part in enumerate(resampled) if len(part)]
    variance = max(sum((len(one) - 1) * one.var() for one in shifts) / folds**2, least_variance)
    bias = float(sum((len(part) - 1) * part.mean() for part in shifts)) / folds
    if folds > 1:
        variance = max(variance, fold_stderr(values.reshape(-1, folds)) ** 2)
    samples = max(1 + sum(len(part) - 1 for part in shifts), folds)
    score = estimated_score(
        float(values.mean()), math.sqrt(variance * samples), samples, "held_out"
    )
    low, high = score.interval
    return replace(score, interval=(low - max(bias, 0), high - min(bias, 0)))


def _widened(score: Score, margin: float, share: float) -> Score:
    (low, high), margin = score.interval, math.inf if share > MOST_UNJUDGED else margin
    return replace(score, interval=(low - margin, high + margin), unjudged_share=share)


def _in_sample(score: Score, signs: Floats) -> Score:
    """Withdraw the end of the interval on the side where the truth may be any distance away."""
    if not signs.any():
        return score
    low = -math.inf if (signs > 0).any() else score.interval[0]
    high = math.inf if (signs < 0).any() else score.interval[1]
    return replace(score, kind="in_sample", interval=(low, high))
