"""Checking what a caller gave, and filling in what it left to the problem."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from nearsight.core.aliases import Progress, Rng
from nearsight.core.checks import check_count, check_fraction, check_positive
from nearsight.core.errors import InputError
from nearsight.core.log import Log
from nearsight.core.measures import checked_names
from nearsight.core.notes import collected_notes, note
from nearsight.core.objectives import Average, Horizon, Objective
from nearsight.core.policy import FunctionPolicy, Policy, TabularPolicy, as_policy
from nearsight.core.problems import Problem, outline
from nearsight.core.results import Solution
from nearsight.core.schedule import MAX_STEPS
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run, Solver, no_progress, root_seed
from nearsight.core.states import state_like
from nearsight.core.streams import Budget
from nearsight.environments.reading import checked_problem, within_time_limit
from nearsight.exact.discounted import METHODS
from nearsight.exact.solver import ExactSolver
from nearsight.simulation.workers import supervising
from nearsight.tasks.registry import SOLVERS, new_solver, new_task
from nearsight.tasks.task import Job, Task


@contextmanager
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
) -> Iterator[tuple[Job, list[str]]]:
    """Check a verb's arguments, and yield its job with the list that receives the job's notes.

    The job's run plans at the true discount. Any worker processes end with the block.
    """
    seconds = math.inf if max_seconds is None else check_positive("max_seconds", max_seconds)
    deadline = time.monotonic() + seconds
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
    with collected_notes() as notes, supervising(deadline):
        task = opened_task(problem, objective, episodes, steps, actions, measures)
        weight = task.lookahead_weight() if lookahead_weight is None else lookahead_weight
        if weight is not None:
            weight = check_positive("lookahead_weight", weight, or_zero=True)
        run = Run.planned(
            discount=task.objective,
            planning_discount=task.objective.discount,
            lookahead_weight=weight,
            settings=_fixed_settings(task, task_settings),
            seed=root_seed(rng),
            jobs=checked_jobs(jobs),
            progress=progress or no_progress,
            current=None if current is None else given_policy(current, task.problem, "current"),
            deadline=deadline,
            iterate=iterate,
        )
        solver = _checked_solver(task, solver, tolerance)
        with serial_algebra(solver):
            yield Job(task=task, solver=solver, run=run, lookahead_weight=weight), notes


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


def _checked_solver(task: Task, solver: Solver | str | None, tolerance: float | None) -> Solver:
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


# Every form in which a user may give a policy


def given_policy(given: Any, problem: Problem, name: str = "policy") -> Policy:
    """Accept a result, a path or a data frame, and whatever `as_policy` does."""
    if isinstance(given, Solution):
        if given.policy is None:
            raise InputError(f"the result given as {name} has no policy")
        return given.policy
    if isinstance(given, str | os.PathLike):
        return read_policy(Path(given), problem, {})
    if hasattr(given, "columns") and not callable(given):
        from nearsight.io.policies.tables import read_policy_table

        return read_policy_table(given, problem, {})
    return as_policy(given, name)


def read_listed_policy(path: Path, model: Problem, simulator: Simulator) -> Policy:
    """Read a policy for a simulator's model. It may still look ahead with the simulator."""
    from nearsight.io.policies.files import load_policy, policy_file

    if policy_file(path).suffix.lower() != ".json":
        return read_policy(path, model, {})
    policy, example = load_policy(path, simulator), outline(simulator).some_state()
    if isinstance(policy, TabularPolicy):
        return policy
    return FunctionPolicy(lambda label: policy.action(state_like(example, label)))


def read_policy(path: Path, problem: Problem, columns: Any) -> Policy:
    """Read a saved policy, a folder of results, or a table with the problem's `columns`."""
    from nearsight.io.policies.files import load_policy, policy_file

    path = policy_file(path)
    if path.suffix.lower() == ".json":  # which spares the usual case from loading Polars
        return load_policy(path, problem)
    from nearsight.io.policies.tables import read_policy_table
    from nearsight.io.tables.sources import TABLE_SUFFIXES

    if path.suffix.lower() not in TABLE_SUFFIXES:
        return load_policy(path, problem)
    policy = read_policy_table(path, problem, columns)
    # A table cannot say which log it was learned from, but its twin in a folder of results can.
    for twin in (path.with_suffix(".json"), path.with_suffix("") / "policy.json"):
        if twin.is_file():
            with suppress(InputError):
                return policy.with_learned_from(load_policy(twin).learned_from)
    return policy
