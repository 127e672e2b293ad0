"""Checking what a caller gave, and filling in what it left to the problem."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from nearsight.core.checks import check_count, check_fraction, check_positive
from nearsight.core.errors import InputError
from nearsight.core.log import Log
from nearsight.core.simulator import Simulator, feature_sets
from nearsight.core.solver import Problem, Solver
from nearsight.core.streams import Budget
from nearsight.exact.solver import ExactSolver

MOST_JOBS = 1024


def checked_problem(problem: Any) -> Problem:
    """Accept a problem, or a Gymnasium environment as a model or else as a simulator."""
    if isinstance(problem, Problem):
        return problem
    from nearsight.io.gym_simulators import gym_problem, is_gym_env

    if is_gym_env(problem):
        return gym_problem(problem)
    raise InputError(
        "the problem must be a Model, a Simulator, a Log or a Gymnasium environment, not a "
        f"{type(problem).__name__}; open a file with read_model or read_log"
    )


def checked_discount(problem: Problem, discount: float | None) -> float:
    if discount is None and (discount := getattr(problem, "discount", None)) is None:
        raise InputError("this problem has no discount of its own; give one, as in --discount 0.99")
    return check_fraction("discount", discount)


def checked_lookahead_weight(problem: Problem, weight: float | None) -> float | None:
    """Return the caller's or the problem's weight. None stands for the planning discount."""
    if weight is None and isinstance(problem, Simulator):
        weight = problem.lookahead_weight
    return None if weight is None else check_positive("lookahead_weight", weight, or_zero=True)


def checked_jobs(jobs: int | None) -> int:
    """Use every core that this process may run on, unless told to use fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(MOST_JOBS if jobs is None else check_count("jobs", jobs), cores or 1)


def default_solver(problem: Problem, *, has_features: bool = False) -> Solver:
    """Return the most exact kind of solver that the problem allows."""
    if isinstance(problem, Simulator):
        if problem.solver is not None:
            return problem.solver
        looks_ahead = problem.explicit_states and (has_features or bool(feature_sets(problem)))
    elif has_features or problem.states is None:
        looks_ahead = not isinstance(problem, Log)
    else:
        return ExactSolver()
    from nearsight.approximate.fitted_values import FittedValueIteration
    from nearsight.approximate.lspi import LSPI

    return FittedValueIteration() if looks_ahead else LSPI()


def checked_solver(
    problem: Problem, solver: Solver | str | None, tolerance: float = ExactSolver.tolerance
) -> Solver:
    """Accept a solver, or the name of an exact method."""
    check_positive("tolerance", tolerance)
    if solver is None or solver == "auto":
        solver = default_solver(problem)
        if isinstance(solver, ExactSolver):
            solver = solver.method
    if isinstance(solver, str):
        solver = ExactSolver(method=solver, tolerance=tolerance)
    if not isinstance(solver, Solver):
        raise InputError(
            "solver must be one such as FittedValueIteration(Polynomial(2)), or the name of an "
            f"exact method; got {solver!r}"
        )
    is_counted = isinstance(problem, Log) and problem.states is not None
    if not (is_counted and isinstance(solver, ExactSolver)):
        solver._check(problem)
    return solver


def check_min_count(problem: Problem, min_count: int | None) -> None:
    if min_count is not None and not isinstance(problem, Log):
        raise InputError("min_count applies only to a log; leave it out")


def scoring_budget(episodes: int | None, steps: int | None) -> Budget | None:
    return None if episodes is steps is None else Budget(episodes=episodes, steps=steps)


@contextmanager
def serial_algebra(solver: Solver | None) -> Iterator[None]:
    """Keep BLAS to one thread. Ours already fill the cores, and its own would alter sums."""
    if isinstance(solver, ExactSolver):
        yield
        return
    from threadpoolctl import threadpool_limits

    import_module("scipy.linalg")  # It brings a BLAS of its own, which must be there to be limited.
    with threadpool_limits(1):
        yield
