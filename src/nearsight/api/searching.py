"""Finding the planning discount."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from nearsight.api import finishing, settings
from nearsight.api.given_policies import given_current
from nearsight.core.aliases import Progress, Rng
from nearsight.core.notes import collected_notes
from nearsight.core.problems import Problem
from nearsight.core.search_results import Tuning
from nearsight.core.solver import Solver
from nearsight.search.journal import open_journal
from nearsight.search.search import Terms
from nearsight.search.space import Space
from nearsight.tasks.fingerprints import job_record
from nearsight.tasks.pipeline import tuned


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
    tune_lookahead: bool = False,
    tune_lambda: bool = False,
    minimize: bool = False,
    min_count: int | None = None,
    count_penalty: float | None = None,
    current: Any = None,
    polish: bool = False,
    max_trials: int | None = None,
    max_seconds: float | None = None,
    eval_episodes: int | None = None,
    eval_steps: int | None = None,
    executor: Executor | None = None,
    journal: str | os.PathLike[str] | None = None,
    rng: Rng = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Tuning:
    """Find the planning discount whose policy earns most, and return that policy.

    Parameters
    ----------
    planning_discounts
        The only candidates to try beside the baseline. By default all of [0, discount].
    tune_lookahead, tune_lambda
        Search the lookahead weight, or λ of λ-policy iteration, as well.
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
    problem, discount, average, horizon, final_rewards, lookahead_weight, solver, tolerance
        As for `solve`, and so are `minimize`, `current`, `polish`, `rng`, `jobs` and `progress`.

    Raises
    ------
    SolverError
        If every candidate diverged or failed.
    """
    started, deadline = time.perf_counter(), settings.checked_deadline(max_seconds)
    with collected_notes() as notes, open_journal(journal) as book, settings.serial_algebra():
        objective = settings.checked_objective(
            problem,
            discount,
            average=average,
            horizon=horizon,
            final_rewards=final_rewards,
            minimize=minimize,
        )
        task = settings.opened_task(problem, objective, eval_episodes, eval_steps)
        run = replace(
            settings.new_run(task, book.seed(rng), jobs, progress),
            settings=settings.fixed_settings(
                task, {"min_count": min_count, "count_penalty": count_penalty}
            ),
            current=given_current(current, task.problem),
            deadline=deadline,
        )
        job = settings.new_job(
            task, settings.checked_solver(task, solver, tolerance), run, lookahead_weight
        )
        asked = {"lookahead_weight": tune_lookahead, "trace_decay": tune_lambda}
        job = replace(job, asked=[name for name in asked if asked[name]]).with_axes()
        space = Space(discount=run.discount, planning_discounts=planning_discounts, axes=job.axes)
        is_open = max_trials is None and max_seconds is None and planning_discounts is None
        terms = Terms(
            seed=run.seed,
            max_trials=task.usual_trials(space) if is_open else max_trials,
            max_seconds=max_seconds,
            executor=executor,
            journal=book,
            fingerprint={} if journal is None else job_record(job),
            progress=run.progress,
        )
        if polish:  # It loads Numba, which small models do without.
            from nearsight.tasks.polishing import before_polishing, polished

            found = tuned(before_polishing(job), space, terms)
            found = polished(found, task, run, executor=executor, journal=book)
        else:
            found = tuned(job, space, terms)
        winner = job.planned(found.planning_discount, found.settings, run.seed)
        found = finishing.completed(found, task, *winner)
        return finishing.as_given(finishing.timed(found, started, max_seconds), task, notes)
