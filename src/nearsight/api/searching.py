"""Finding the planning discount: of a problem, or of a learner that is the user's own."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from nearsight.api import finishing, settings
from nearsight.core.aliases import Progress, Rng, Status
from nearsight.core.errors import InputError
from nearsight.core.notes import note
from nearsight.core.problems import Problem
from nearsight.core.results import Trial, Tuning, point_of
from nearsight.core.solver import Solver, no_progress
from nearsight.search.journal import FilePath, Journal, open_journal
from nearsight.search.search import search, search_budget, search_record
from nearsight.search.space import Space
from nearsight.search.trials import SearchBudget, TrialRequest, TrialRunner
from nearsight.tasks.task import Job
from nearsight.tasks.tuning import tuned, with_axes


def tune(
    problem: Problem | Any,
    *,
    discount: float | None = None,
    average: bool = False,
    horizon: int | None = None,
    final_rewards: Any = None,
    planning_discounts: Sequence[float] | None = None,
    lookahead_weight: float | None = None,
    solver: Solver | str | None = None,
    tolerance: float | None = None,
    tune_lookahead: bool | None = None,
    tune_lambda: bool = False,
    iterate: Literal["best", "last"] = "best",
    minimize: bool = False,
    measures: str | Sequence[str] | None = None,
    actions: Any = None,
    min_count: int | None = None,
    count_penalty: float | None = None,
    current: Any = None,
    polish: bool = False,
    max_trials: int | None = None,
    max_seconds: float | None = None,
    eval_episodes: int | None = None,
    eval_steps: int | None = None,
    executor: Executor | None = None,
    journal: FilePath | None = None,
    rng: Rng = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Tuning:
    """Find the planning discount whose policy earns most, and return that policy.

    Parameters
    ----------
    planning_discounts
        The only candidates to try beside the baseline. By default all of [0, discount].
    tune_lookahead
        Whether to search the lookahead weight as well. By default it is searched if the policy
        looks ahead on fitted features, unless `lookahead_weight` is given.
    tune_lambda
        Search λ of λ-policy iteration as well.
    min_count, count_penalty
        As for `solve`, on a log. By default they are searched.
    max_trials
        The budget of training runs. The winner is trained and scored once more afterwards.
    max_seconds
        The time for the whole job. It goes to a good policy first, and to the verdict second.
    eval_episodes, eval_steps
        How much to play to score each run on a simulator. By default the returned policy gets
        the simulator's `eval_steps`, and a trial a fifth of that.
    executor
        Any `concurrent.futures.Executor` to run trials on; by default `jobs` local threads.
    journal
        A file that records each finished trial, so that the same call resumes after a crash.
    problem, discount, average, horizon, final_rewards, actions, lookahead_weight, solver, tolerance
        As for `solve`, and so are the others.

    Raises
    ------
    SolverError
        If every candidate diverged or failed.
    """
    started = time.monotonic()
    with (
        open_journal(journal) as book,
        settings.serial_algebra(),
        settings.open_job(
            problem,
            discount=discount,
            average=average,
            horizon=horizon,
            final_rewards=final_rewards,
            minimize=minimize,
            measures=measures,
            actions=actions,
            episodes=eval_episodes,
            steps=eval_steps,
            solver=solver,
            tolerance=tolerance,
            lookahead_weight=lookahead_weight,
            iterate=iterate,
            current=current,
            max_seconds=max_seconds,
            rng=book.seed(rng),
            jobs=jobs,
            progress=progress,
            min_count=min_count,
            count_penalty=count_penalty,
        ) as (job, notes),
    ):
        asked = {"trace_decay": tune_lambda}
        if tune_lookahead is not None or lookahead_weight is not None:
            asked["lookahead_weight"] = bool(tune_lookahead)
        job = with_axes(replace(job, asked=asked))
        task, run = job.task, job.run
        space = Space(discount=run.discount, planning_discounts=planning_discounts, axes=job.axes)
        if max_trials is None and max_seconds is None and planning_discounts is None:
            max_trials = task.usual_trials(space)
        budget = search_budget(space, max_trials, max_seconds, noisy=task.is_noisy)
        if journal is not None:
            _claim(book, job, space, budget)
        if polish:  # It loads Numba, which small models do without.
            from nearsight.tasks.polishing import before_polishing, polished

            found = tuned(before_polishing(job), space, budget, book, executor)
            found = polished(found, task, run, executor=executor, journal=book)
        else:
            found = tuned(job, space, budget, book, executor)
        winner = job.planned(point_of(found), run.seed)
        found = finishing.timed(finishing.completed(found, task, *winner), started, max_seconds)
        earlier = [replace(entry.trial, stage="earlier") for entry in book.earlier]
        found = replace(
            found, trials=(*earlier, *found.trials), seconds=book.seconds_before + found.seconds
        )
        return finishing.as_given(found, task, notes)


def _claim(journal: Journal, job: Job, space: Space, budget: SearchBudget) -> None:
    from nearsight.tasks.fingerprints import job_record  # It loads Numba too.

    journal.claim(search_record(space, budget, job.run.seed) | job_record(job))
    if journal.earlier:
        note(
            "the journal was begun by another release of nearsight or of Python, so the search "
            "started afresh; its trials are kept, marked as earlier, and left out of the verdict"
        )


def search_discount(
    run: Callable[[float, int], float],
    *,
    discount: float,
    planning_discounts: Sequence[float] | None = None,
    max_trials: int | None = None,
    max_seconds: float | None = None,
    executor: Executor | None = None,
    journal: FilePath | None = None,
    rng: Rng = None,
    progress: Progress | None = None,
) -> Tuning:
    """Find the discount to train any learner with, and say whether lowering it helps.

    Parameters
    ----------
    run
        ``run(planning_discount, seed)`` trains once and returns a score on the true objective,
        higher being better. To report a failed run, return NaN or raise `SolverError`. Any
        other exception stops the search.
    discount
        The true discount, which is the baseline and the highest candidate. It may be 1.
    planning_discounts
        The only candidates to try beside the baseline. By default all of [0, discount].
    max_trials, max_seconds
        The budget, confirmation included: 48 calls of `run` if neither is given. A call that
        has begun is never cut short.
    executor
        Any `concurrent.futures.Executor`. By default `run` is called in this thread.
    journal
        A file that records each finished trial, so that the same call resumes after a crash.
        It knows `run` only by name: delete it when the learner changes.
    rng
        A seed or a generator. The same seed gives the same result on any executor.
    progress
        ``progress(stage, share_done)`` is called between trials.

    Returns
    -------
    Tuning
        The verdict, the planning discount and the evidence. Its `policy` is None.
    """
    if not callable(run):
        raise InputError(f"run must be a function of (planning_discount, seed), got {run!r}")
    started = time.monotonic()
    space = Space(discount=discount, planning_discounts=planning_discounts)
    budget = search_budget(space, max_trials, max_seconds, noisy=True)
    with open_journal(journal) as book:
        seed = book.seed(rng)
        book.claim(search_record(space, budget, seed) | {"run": _name(run)})
        with TrialRunner(
            partial(_trial, run), budget, book, executor=executor, progress=progress or no_progress
        ) as runner:
            # The scores are the user's own, so any release can use them.
            runner.reuse(book.earlier)
            found = search(runner, space, seed, noisy=True)
    return replace(found, seconds=book.seconds_before + time.monotonic() - started)


def _trial(
    run: Callable[[float, int], float], request: TrialRequest, checkpoint: Progress
) -> Trial:
    planning_discount = request.point.planning_discount
    returned = run(planning_discount, request.seed)
    try:
        score = float(returned)
    except (TypeError, ValueError):
        raise InputError(
            f"run must return one number, or NaN for a failed run; at planning discount "
            f"{planning_discount} it returned a {type(returned).__name__}"
        ) from None
    status: Status = "budget" if math.isfinite(score) else "diverged"
    return Trial(planning_discount=planning_discount, seed=request.seed, status=status, score=score)


def _name(run: object) -> str:
    if isinstance(run, partial):
        return _name(run.func)
    return getattr(run, "__qualname__", type(run).__qualname__)
