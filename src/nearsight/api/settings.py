"""Checking what a caller gave, and filling in what it left to the problem."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

from nearsight.api.given_policies import given_current
from nearsight.core.aliases import Progress, Rng
from nearsight.core.checks import check_count, check_fraction, check_positive
from nearsight.core.errors import InputError
from nearsight.core.log import Log
from nearsight.core.measures import checked_names
from nearsight.core.notes import note
from nearsight.core.objectives import Average, Horizon, Objective
from nearsight.core.schedule import MAX_STEPS
from nearsight.core.solver import Run, Solver, no_progress, root_seed
from nearsight.core.streams import Budget
from nearsight.environments.reading import checked_problem, within_time_limit
from nearsight.exact.discounted import METHODS
from nearsight.exact.solver import ExactSolver
from nearsight.simulation.workers import report_hangs_by
from nearsight.tasks.registry import SOLVERS, new_solver, new_task
from nearsight.tasks.task import Job, Task


def open_job(
    problem: Any,
    *,
    discount: float | None = None,
    average: bool = False,
    horizon: int | None = None,
    final_rewards: Any = None,
    minimize: bool = False,
    actions: Any = None,
    measures: Any = None,
    episodes: int | None = None,
    steps: int | None = None,
    solver: Solver | str | None = None,
    tolerance: float | None = None,
    lookahead_weight: float | None = None,
    iterate: str = "best",
    current: Any = None,
    max_seconds: float | None = None,
    rng: Rng = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    **task_settings: float | None,
) -> Job:
    """Check a verb's arguments. The job's run plans at the true discount."""
    seconds = math.inf if max_seconds is None else check_positive("max_seconds", max_seconds)
    deadline = time.monotonic() + seconds
    report_hangs_by(deadline)
    if iterate not in ("best", "last"):
        raise InputError(f"iterate must be best or last, got {iterate!r}")
    objective = checked_objective(
        problem,
        discount,
        average=average,
        horizon=horizon,
        final_rewards=final_rewards,
        minimize=minimize,
    )
    task = opened_task(problem, objective, episodes, steps, actions, measures)
    weight = checked_lookahead_weight(task, lookahead_weight)
    run = Run.planned(
        discount=task.objective,
        planning_discount=task.objective.discount,
        lookahead_weight=weight,
        settings=_fixed_settings(task, task_settings),
        seed=root_seed(rng),
        jobs=checked_jobs(jobs),
        progress=progress or no_progress,
        current=given_current(current, task.problem),
        deadline=deadline,
        iterate=iterate,
    )
    solver = checked_solver(task, solver, tolerance)
    return Job(task=task, solver=solver, run=run, lookahead_weight=weight)


def checked_objective(
    problem: Any,
    discount: float | None,
    *,
    average: bool = False,
    horizon: int | None = None,
    final_rewards: Any = None,
    minimize: bool = False,
) -> Objective:
    """Build the one objective that the arguments ask for."""
    if average and horizon is not None:
        raise InputError("average and horizon are two objectives; give only one")
    if final_rewards is not None and horizon is None:
        raise InputError(
            "final_rewards are paid at the end of a horizon; give one, as in --horizon 12"
        )
    if average:
        if discount not in (None, 1):
            raise InputError("the average reward has no discount; leave it out, or plan with it")
        return Average(minimize=minimize)
    if horizon is not None:
        return Horizon(
            steps=check_count("horizon", horizon, most=MAX_STEPS),
            discount=1.0 if discount is None else check_fraction("discount", discount),
            final_rewards=final_rewards,
            minimize=minimize,
        )
    if discount is None and (discount := getattr(problem, "discount", None)) is None:
        raise InputError(
            "this problem has no discount of its own; give one, as in --discount 0.99, or ask "
            "for --average or a --horizon"
        )
    return Objective(discount=check_fraction("discount", discount), minimize=minimize)


def opened_task(
    problem: Any,
    objective: Objective,
    episodes: int | None = None,
    steps: int | None = None,
    actions: Any = None,
    measures: Any = None,
) -> Task:
    """Bind a problem to be maximised. `episodes` or `steps` say how much to play for a score."""
    budget = None if episodes is steps is None else Budget(episodes=episodes, steps=steps)
    problem = checked_problem(problem, actions=actions, average=objective.is_average)
    objective = within_time_limit(problem, objective)
    objective = replace(objective, measures=checked_names(measures))
    if objective.measures and isinstance(problem, Log):
        raise InputError(
            "a log cannot show what a new policy would do to a measure closely enough to hold it "
            "to a limit; give a model or a simulator, or leave out the measures and limits"
        )
    return new_task(problem, objective, budget).opened()


def checked_lookahead_weight(task: Task, weight: float | None) -> float | None:
    """Return the caller's or the problem's weight. None stands for the planning discount."""
    weight = task.lookahead_weight() if weight is None else weight
    return None if weight is None else check_positive("lookahead_weight", weight, or_zero=True)


def checked_jobs(jobs: int | None) -> int:
    """Use every core that this process may run on, unless told to use fewer."""
    cores = len(os.sched_getaffinity(0))
    return min(cores if jobs is None else check_count("jobs", jobs), cores)


def _fixed_settings(task: Task, given: Mapping[str, float | None]) -> dict[str, float]:
    """Return those that were given, if this kind of problem reads them."""
    fixed = {name: value for name, value in given.items() if value is not None}
    for name in sorted(fixed.keys() - task.settings.keys()):
        raise InputError(f"{name} applies only to a log; leave it out")
    return {name: task.settings[name](name, value) for name, value in fixed.items()}


def named_solver(problem: Any, name: str, *, has_features: bool = False) -> Solver:
    """Return the solver that `--method` calls `name`, with its default settings."""
    if (method := name.lower()) == "auto":
        task = new_task(problem, Objective(discount=1))
        return task.default_solver(has_features=has_features)
    if method in METHODS:
        return ExactSolver(method=method)
    if method not in SOLVERS:
        raise InputError(f"unknown method {name!r}; use one of {', '.join([*METHODS, *SOLVERS])}")
    return new_solver(method)


def checked_solver(
    task: Task, solver: Solver | str | None, tolerance: float | None = None
) -> Solver:
    """Accept a solver, or the name of a method."""
    if solver is None:
        solver = task.default_solver()
    elif isinstance(solver, str):
        solver = named_solver(task.problem, solver)
    if not isinstance(solver, Solver):
        raise InputError(
            "solver must be one such as FittedValueIteration(Polynomial(2)), or the name of a "
            f"method; got {solver!r}"
        )
    if tolerance is not None:
        check_positive("tolerance", tolerance)
        if isinstance(solver, ExactSolver):
            return replace(solver, tolerance=tolerance)
        note(f"tolerance is not used, because {solver._name} is not an exact solver")
    return solver


@contextmanager
def serial_algebra(solver: Solver | None = None) -> Iterator[None]:
    """Keep BLAS to one thread. Ours already fill the cores, and its own would alter sums."""
    if isinstance(solver, ExactSolver):
        yield
        return
    from threadpoolctl import threadpool_limits

    import_module("scipy.linalg")  # It brings a BLAS of its own, which must be there to be limited.
    with threadpool_limits(1):
        yield
