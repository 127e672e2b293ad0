"""Tuning any task: predict, search, decide, and train the winner to be returned."""

import math
from contextlib import suppress
from dataclasses import replace

from nearsight.core.errors import InputError, SolverError
from nearsight.core.notes import note
from nearsight.core.results import Solution
from nearsight.core.search_results import Trial, Tuning
from nearsight.core.statistics import exact_score, unbounded
from nearsight.learners.driver import Training
from nearsight.search.search import Terms, search
from nearsight.search.space import Space
from nearsight.search.threads import Cancellation, trial_executor
from nearsight.search.trials import NoTimeError, point_of
from nearsight.search.verdict import Decision
from nearsight.tasks.job import Job

# Of a time budget: for the baseline's policy before the search, and for the winner's after it.
FIRST_SHARE, LAST_SHARE = 0.3, 0.45
_RIVALS = 3


def tuned(job: Job, space: Space, terms: Terms) -> Tuning:
    """Return the verdict and the winner's policy. Under a deadline, a policy comes first."""
    task, seconds = job.task, job.run.seconds_left
    terms.journal.check(terms.record(space, noisy=task.is_noisy))
    job = replace(job, run=task.before_search(job.solver, job.run))
    first = _head_start(job)
    pacing = terms.journal.pacing or _pacing(job, first, seconds)
    terms.journal.pacing, predicted = pacing, pacing["predicted"]
    space = replace(space, suggested=() if predicted is None else (predicted,))
    try:
        searched = _searched(job, space, replace(terms, cutoff=pacing["cutoff"] or math.inf))
    except NoTimeError:
        if first is None:
            raise
        return _unsearched(job, space, first)
    while True:
        found = task.decide(searched, job, space)
        found, final = _with_winner(job, found, first)
        if final.policy is not None:
            if _is_baseline(found):
                found = replace(
                    found, baseline=final.score or found.score
                )  # one setting, one score
            return _joined(replace(found, predicted_discount=predicted), final)
        searched = task.without(searched, found)


def _head_start(job: Job) -> Training | None:
    """Train the baseline in full first, if time may run out or if trials are only short runs."""
    training = job.task.training(job.solver, replace(job.run, role="winner"))
    if training.is_open_ended or job.run.deadline < math.inf:
        with suppress(InputError, SolverError):  # Its trial will say why, and others may do better.
            return training.advance(FIRST_SHARE * job.run.seconds_left)
    return None


def _pacing(job: Job, first: Training | None, seconds: float) -> dict[str, float | None]:
    """Return the paper's prediction, if there is time for its pilot, and the search's seconds."""
    spent = seconds - job.run.seconds_left if seconds < math.inf else 0.0
    is_over = first is None or first.status is not None
    predicted = None
    if is_over and spent <= 0.1 * seconds:
        predicted = job.task.predicted_discount(job.solver, job.run, job.lookahead_weight)
    if first is None or seconds == math.inf:
        return {"predicted": predicted, "cutoff": None}
    reserve = min(2 * spent + 0.1 * seconds if is_over else math.inf, LAST_SHARE * seconds)
    return {"predicted": predicted, "cutoff": max(job.run.seconds_left - reserve, 1e-9)}


def _searched(job: Job, space: Space, terms: Terms) -> Tuning:
    task, stop = job.task, Cancellation()
    run = replace(job.run, jobs=1, progress=stop, deadline=math.inf, role="trial")
    with trial_executor(terms.executor, job.run.jobs, stop) as executor:
        terms, resolution = replace(terms, executor=executor), task.resolution(job.solver)
        return search(
            replace(job, run=run), space, terms, noisy=task.is_noisy, resolution=resolution
        )


def _with_winner(job: Job, found: Tuning, first: Training | None) -> tuple[Tuning, Solution]:
    """Train the winner again from its best trial's seed, or carry on from the head start."""
    if first is not None and _is_baseline(found):
        return found, job.task.finish(job.solver, first)
    best = max(
        (one for one in _trials_of(found) if one.score is not None),
        key=lambda one: one.score or 0.0,
    )
    solver, run = job.planned(found.planning_discount, found.settings, best.seed)
    # Trials were shorter than the head start, or this run may be, so it has to prove itself.
    is_unfinished = first is not None and (first.is_open_ended or first.status is None)
    rivals = first.fits()[-_RIVALS:] if first is not None and is_unfinished else []
    final = job.task.finish(solver, job.task.training(solver, replace(run, role="winner")), rivals)
    if final.policy is not None and any(final.policy is rival.policy for rival in rivals):
        note(f"short runs favoured planning at {found.planning_discount:g}, but a full one did not")
        found = replace(found, verdict="unclear", planning_discount=found.discount, settings={})
    return found, final


def _is_baseline(found: Tuning) -> bool:
    return found.planning_discount == found.discount and not found.settings


def _trials_of(found: Tuning) -> list[Trial]:
    choice = found.planning_discount, found.settings
    return [one for one in found.trials if (one.planning_discount, one.settings) == choice]


def _joined(found: Tuning, final: Solution) -> Tuning:
    comparable = [trial for trial in found.trials if not trial.settings] + _trials_of(found)
    bounds = {
        one.planning_discount: one.loss_bound for one in comparable if one.loss_bound is not None
    }
    if final.loss_bound is not None:
        bounds[found.planning_discount] = final.loss_bound
    return replace(
        found,
        policy=final.policy,
        score=final.score or found.score,
        method=final.method,
        earlier_iterate=final.earlier_iterate,
        values=final.values,
        relative_values=final.relative_values,
        coverage=final.coverage,
        current=final.current or found.current,
        improvement=final.improvement or found.improvement,
        advice=final.advice or found.advice,
        steps=found.steps + final.steps,
        loss_bounds=bounds,
    )


def _unsearched(job: Job, space: Space, first: Training) -> Tuning:
    """Return the baseline's policy, as the one trial of a search that had no time for others."""
    first.run = replace(first.run, role="alone")
    final = job.task.finish(job.solver, first)
    if final.score is None:
        raise SolverError("the baseline diverged, and there was no time to try another discount")
    note("there was time for a policy, but not to try other planning discounts")
    trial = Trial(
        planning_discount=space.discount,
        settings={},
        seed=job.run.seed,
        stage="search",
        status=final.status,
        score=final.score.mean,
        steps=final.steps,
    )
    gain = replace(unbounded(exact_score(0.0)), kind=final.score.kind)
    decision = Decision("unclear", point_of(trial), final.score, final.score, gain, [])
    return _joined(
        decision.tuning([trial], job.run.seed, noisy=job.task.is_noisy), replace(final, steps=0)
    )
