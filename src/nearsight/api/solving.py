"""Solving at one planning discount."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from nearsight.api import finishing, settings
from nearsight.core.aliases import Progress, Rng
from nearsight.core.checks import check_planning_discount
from nearsight.core.errors import InputError, LimitError
from nearsight.core.measures import Limit, checked_limits, checked_names
from nearsight.core.notes import note
from nearsight.core.problems import Problem
from nearsight.core.results import Point, Solution
from nearsight.core.solver import Run, Solver
from nearsight.tasks.task import Task


def solve(
    problem: Problem | Any,
    *,
    discount: float | None = None,
    average: bool = False,
    horizon: int | None = None,
    final_rewards: Any = None,
    planning_discount: float | None = None,
    lookahead_weight: float | None = None,
    solver: Solver | str | None = None,
    tolerance: float | None = None,
    iterate: Literal["best", "last"] = "best",
    minimize: bool = False,
    measures: str | Sequence[str] | None = None,
    at_least: Mapping[str, float | Sequence[float]] | None = None,
    at_most: Mapping[str, float | Sequence[float]] | None = None,
    actions: Any = None,
    min_count: int | None = None,
    count_penalty: float | None = None,
    current: Any = None,
    polish: bool = False,
    max_seconds: float | None = None,
    eval_episodes: int | None = None,
    eval_steps: int | None = None,
    rng: Rng = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Solution:
    """Find a policy at one planning discount, and score it by the true objective.

    Parameters
    ----------
    problem
        A `Model`, a `Simulator`, a `Log` or an environment, or a class or function that makes one.
    discount
        What returns are scored at, from 0 to 1. Required unless the problem has its own, or
        another objective is asked for.
    average
        Score the long-run reward per step. The default is then to plan at 1, on relative values.
    horizon, final_rewards
        Score the first so many steps, at `discount` or else 1, and then pay the state reached
        its final reward: from a function, a mapping or, if states are listed, an array.
    planning_discount
        What values are fitted with, from 0 to `discount`, which is the default.
    lookahead_weight
        The policy maximises ``reward + lookahead_weight * value(next)``. The default is the
        problem's own, or else the planning discount.
    solver
        Such as ``FittedValueIteration(Polynomial(2))``, or a name that ``--method`` takes, such
        as "policy-iteration" or "lspi". By default a model or a labelled log is solved exactly,
        and a simulator by its own solver, by fitted value iteration if it has features, or else
        by `NeuralPolicyIteration`. An environment, or a simulator with `observe`, is left to
        `ActorCritic`, or to `CountedModel` if its observations are few.
    tolerance
        The most that an exact solver's policy may lose, and its values be off, in any state.
        The default is 1e-6, or less if rewards are small, or more if values are too large for it.
    iterate
        Which policy to return from an iterative solver that has not converged: the one that
        scores best among its iterations, or the last, as the paper does.
    minimize
        Treat the rewards of a model or a log as costs. Scores and values are then costs too.
    actions
        For an environment that has no `action_space`: how many there are, a list, or a `Box`.
    measures
        Ratios of measures, such as "sold/demand", to list in each score beside the measures.
    at_least, at_most
        Limits on measures or their ratios, by the same objective: ``{"sold/demand": 0.95}``.
        If one limit has a list of values, the result's `trade_off` has a solution for each.
    min_count
        In a log, pairs seen fewer times than this are not chosen. The default is 1.
    count_penalty
        In a log, how heavily to charge pairs for having been seen rarely. The default is 0.
    current
        What is done now: a function, a mapping or a policy. A learner starts from it, and the
        result is compared with it.
    polish
        On a simulator, follow learning with a direct search on the policy's weights, which is
        kept if it wins on fresh seeds. It starts from `current` if that has the same features.
    max_seconds
        The time for the whole job. The best iterate so far is returned when it is up.
    eval_episodes, eval_steps
        How much to play when scoring on a simulator; by default its own `eval_steps`.
    rng
        A seed or a generator. The same seed gives the same result whatever `jobs` is.
    jobs
        The most threads to use; by default one for each core.
    progress
        ``progress(stage, share_done)`` is called as the work goes on.

    Returns
    -------
    Solution
        Check its `status`: a solver that diverged may leave no policy and no score.
    """
    started = time.monotonic()
    limit_sets = checked_limits(at_least, at_most)
    if polish and limit_sets[0]:
        raise InputError("polish knows nothing of limits; leave it out")
    with settings.open_job(
        problem,
        discount=discount,
        average=average,
        horizon=horizon,
        final_rewards=final_rewards,
        minimize=minimize,
        measures=[*(one.name for one in limit_sets[0]), *checked_names(measures)],
        actions=actions,
        episodes=eval_episodes,
        steps=eval_steps,
        solver=solver,
        tolerance=tolerance,
        lookahead_weight=lookahead_weight,
        iterate=iterate,
        current=current,
        max_seconds=max_seconds,
        rng=rng,
        jobs=jobs,
        progress=progress,
        min_count=min_count,
        count_penalty=count_penalty,
    ) as (job, notes):
        task, deadline = job.task, job.run.deadline
        if polish:  # It loads Numba, which small models do without.
            from nearsight.tasks.polishing import before_polishing, polished

            job = before_polishing(job)
        if planning_discount is None:
            planning_discount = job.run.discount
        elif job.solver._ranks_by_play:
            raise InputError(f"{job.solver._name} has no planning discount; leave it out")
        planning_discount = check_planning_discount(planning_discount, job.run.discount)
        chosen, planned = job.planned(Point(planning_discount), job.run.seed)
        if limit_sets[0]:
            is_given = solver not in (None, "auto")
            solved = _each_within(limit_sets, task, chosen if is_given else None, planned)
        else:
            found, run = task.solve(chosen, planned), replace(planned, deadline=deadline)
            found = polished(found, task, run) if polish else found
            solved = [finishing.completed(found, task, chosen, run)]
        first, *others = (
            finishing.as_given(finishing.timed(one, started, max_seconds), task, notes)
            for one in solved
        )
        return replace(first, trade_off=(first, *others)) if others else first


def _each_within(
    limit_sets: Sequence[tuple[Limit, ...]], task: Task, solver: Solver | None, run: Run
) -> list[Solution]:
    """Solve under each set of limits that can be met. If none can, refuse the last."""
    solved: list[Solution] = []
    for number, limits in enumerate(limit_sets):
        own = run.within(1 / (len(limit_sets) - number))
        own = replace(own, objective=replace(run.objective, limits=limits))
        try:
            found = replace(task.within_limits(solver, own), limits=limits)
        except LimitError as error:
            if not solved and number == len(limit_sets) - 1:
                raise
            note(str(error))
        else:
            solved.append(finishing.completed(found, task, solver or task.default_solver(), own))
    return solved
