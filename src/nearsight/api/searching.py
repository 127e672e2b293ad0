"""Finding the planning discount."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Literal

from nearsight.api import finishing, settings
from nearsight.core.aliases import Progress, Rng
from nearsight.core.notes import collected_notes, note
from nearsight.core.problems import Problem
from nearsight.core.results import Tuning, point_of
from nearsight.core.solver import Solver
from nearsight.search.journal import Journal, open_journal
from nearsight.search.search import search_budget, search_record
from nearsight.search.space import Space
from nearsight.search.trials import SearchBudget
from nearsight.simulation.workers import supervising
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
        collected_notes() as notes,
        supervising(),
        open_journal(journal) as book,
        settings.serial_algebra(),
    ):
        job = settings.open_job(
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
        )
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
