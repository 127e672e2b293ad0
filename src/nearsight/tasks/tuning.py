"""Tuning any task: predict, search, decide, and train the winner to be returned."""

import math
from concurrent.futures import Executor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

from nearsight.core.aliases import Progress
from nearsight.core.errors import InputError, SolverError
from nearsight.core.notes import note
from nearsight.core.results import Point, Solution, Trial, Tuning, point_of
from nearsight.core.solver import FIRST_SHARE, MAIN_SHARE, SIDE_SHARE
from nearsight.core.statistics import exact_score, unbounded
from nearsight.learners.driver import Training
from nearsight.search.journal import Journal
from nearsight.search.search import TIMED_TRIALS, search
from nearsight.search.space import Space
from nearsight.search.trials import NoTimeError, SearchBudget, TrialRequest, TrialRunner
from nearsight.search.verdict import Decision
from nearsight.tasks.axes import AXES
from nearsight.tasks.task import Job
from nearsight.tasks.timed_tuning import halved_by_effort

# How many of the baseline's latest iterates a winner of shorter trials has to beat.
_RIVALS = 3
# The share of the time for which the baseline trains first, so that there is a policy.
_HEAD_START = 0.3


def with_axes(job: Job) -> Job:
    """Ask every registered axis whether it has a part in this job."""
    if job.solver._ranks_by_play:
        raise InputError(f"{job.solver._name} has no planning discount to tune; use solve")
    axes = tuple(filter(None, (kind.offered(job) for kind in AXES)))
    solver = job.solver
    for axis in axes:
        solver = axis.adapted(solver)
    return replace(job, solver=solver, axes=axes)


def tuned(
    job: Job, space: Space, budget: SearchBudget, journal: Journal, executor: Executor | None
) -> Tuning:
    """Return the verdict and the winner's policy. Under a deadline, a policy comes first."""
    task, seconds = job.task, job.run.seconds_left
    job = replace(job, run=task.before_search(job.solver, job.run))
    with ExitStack() as stack:
        first = stack.enter_context(closing(job.full_training(space.baseline, job.run.seed)))
        is_only_timed = seconds < math.inf and budget.trials == TIMED_TRIALS
        try:
            if first.is_open_ended and is_only_timed and not (executor or space.axes):
                found, survivor = halved_by_effort(job, space, first, journal)
                return _joined(found, task.finish(job.solver, survivor))
            head_start = _head_start(job, first)
            journal.pacing = journal.pacing or _pacing(job, head_start, seconds)
            predicted, cutoff = journal.pacing.get("predicted"), journal.pacing.get("cutoff")
            space = replace(space, suggested=() if predicted is None else (predicted,))
            budget = budget._replace(cutoff=cutoff or math.inf)
            searched = _searched(job, space, budget, journal, executor)
        except NoTimeError:
            return _unsearched(job, space, first)
        while True:
            found, final = _with_winner(job, task.decide(searched, job, space), head_start)
            if final.policy is not None:
                return _joined(replace(found, predicted_discount=predicted), final)
            searched = task.without(searched, found)


def _head_start(job: Job, first: Training) -> Training | None:
    """Train the baseline in full first, if time may run out or if trials are only short runs."""
    if first.is_open_ended or job.run.deadline < math.inf:
        seconds = job.run.seconds_left
        with suppress(InputError, SolverError):  # Its trial will say why, and others may do better.
            return first.advance(_HEAD_START * seconds, limit=MAIN_SHARE * seconds)
    return None


def _pacing(job: Job, first: Training | None, seconds: float) -> dict[str, float | None]:
    """Return the paper's prediction, if there is time for its pilot, and the search's seconds."""
    spent = seconds - job.run.seconds_left if seconds < math.inf else 0.0
    is_over = first is None or first.status is not None
    predicted = None
    if is_over and spent <= SIDE_SHARE * seconds:
        predicted = job.task.predicted_discount(job.solver, job.run, job.lookahead_weight)
    if first is None or seconds == math.inf:
        return {"predicted": predicted, "cutoff": None}
    needed = 2 * spent + SIDE_SHARE * seconds if is_over else math.inf
    reserve = min(needed, FIRST_SHARE * seconds)
    return {"predicted": predicted, "cutoff": max(job.run.seconds_left - reserve, 1e-9)}


def _searched(
    job: Job, space: Space, budget: SearchBudget, journal: Journal, executor: Executor | None
) -> Tuning:
    task, run = job.task, job.run
    trial = replace(run.for_worker(), role="trial")
    run_trial = partial(_trial, replace(job, run=trial))
    with TrialRunner(
        run_trial, budget, journal, jobs=run.jobs, executor=executor, progress=run.progress
    ) as runner:
        resolution = task.resolution(job.solver)
        return search(runner, space, run.seed, noisy=task.is_noisy, resolution=resolution)


def _trial(job: Job, request: TrialRequest, checkpoint: Progress) -> Trial:
    solver, run = job.planned(request.point, request.seed)
    return job.task.trial(solver, replace(run, progress=checkpoint))


def _with_winner(job: Job, found: Tuning, first: Training | None) -> tuple[Tuning, Solution]:
    """Train the winner again from its best trial's seed, or carry on from the head start."""
    task, winner = job.task, point_of(found)
    if first is not None and winner == Point(found.discount):
        return found, task.finish(job.solver, first)
    scores = {one.seed: one.score for one in _trials_of(found) if one.score is not None}
    training = job.full_training(winner, max(scores, key=scores.__getitem__))
    # Trials were shorter than the head start, or this run may be, so it has to prove itself.
    is_unfinished = first is not None and (first.is_open_ended or first.status is None)
    rivals = first.fits()[-_RIVALS:] if first is not None and is_unfinished else []
    fit = task.chosen_fit(training, rivals)
    if first is None or fit.policy is None or all(fit.policy is not one.policy for one in rivals):
        return found, task.finish(job.planned(winner, training.run.seed)[0], training, fit)
    if found.verdict != "keep":
        note(
            f"planning at {found.planning_discount:g} did better in short training runs, "
            "but not in a full one"
        )
        found = replace(found, verdict="unclear")
    found = replace(found, planning_discount=found.discount, settings={}, baseline_settings={})
    return found, task.finish(job.solver, first, fit)


def _trials_of(found: Tuning) -> list[Trial]:
    return [one for one in found.trials if point_of(one) == point_of(found)]


def _joined(found: Tuning, final: Solution) -> Tuning:
    """Add to a search's verdict all that its winner's own run says of the policy."""
    if final.policy is None:
        raise SolverError(f"planning at {found.planning_discount:g} diverged, and time ran out")
    comparable = [trial for trial in found.trials if not trial.settings] + _trials_of(found)
    runs: list[Trial | Solution] = [*comparable, final]
    bounds = {one.planning_discount: one.loss_bound for one in runs if one.loss_bound is not None}
    known = {name: value for name, value in vars(final).items() if value is not None}
    known |= {"steps": found.steps + final.steps, "fitted_values": None, "loss_bounds": bounds}
    joined = replace(found, **known)
    if (found.planning_discount, found.settings) == (found.discount, found.baseline_settings):
        return replace(joined, baseline=joined.score)  # One setting is shown with one score.
    return joined


def _unsearched(job: Job, space: Space, first: Training) -> Tuning:
    """Return the baseline's policy, as the one trial of a search that had no time for others."""
    first.run = replace(first.run, role="alone")
    final = job.task.finish(job.solver, first)
    if (score := final.score) is None:
        raise SolverError("the baseline diverged, and there was no time to try another discount")
    note("there was time for a policy, but not to try other planning discounts")
    trial = Trial(
        planning_discount=space.discount, seed=job.run.seed, status=final.status, score=score.mean
    )
    gain = replace(unbounded(exact_score(0.0)), kind=score.kind)
    decision = Decision("unclear", space.baseline, score, space.baseline, score, gain, [])
    return _joined(decision.tuning([trial], job.run.seed, noisy=job.task.is_noisy), final)
