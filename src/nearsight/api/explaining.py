"""Explaining a policy: exactly on a model, and by a tree on a simulator."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from nearsight.analysis.explanations import explain_policy
from nearsight.api import finishing, settings
from nearsight.api.settings import given_policy
from nearsight.core.aliases import Progress, Rng
from nearsight.core.errors import InputError
from nearsight.core.explanation import Explanation, TreeExplanation
from nearsight.core.log import Log
from nearsight.core.model import Model
from nearsight.core.policy import policy_from_rows, rows_of_policy
from nearsight.core.results import Solution, solution_of
from nearsight.core.schedule import ScheduledPolicy, over_steps
from nearsight.core.simulator import Simulator


def explain(
    model: Model | Any,
    solution: Solution | Any,
    *,
    step: int = 0,
    discount: float | None = None,
    average: bool = False,
    horizon: int | None = None,
    final_rewards: Any = None,
    minimize: bool = False,
    rng: Rng = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Explanation | TreeExplanation:
    """Say why a policy acts as it does, how close each choice is, and when it would change.

    On a simulator it returns a `TreeExplanation` instead: a small tree that acts like the policy,
    and the states that the policy visits most.

    Parameters
    ----------
    model
        A `Model`, a `Simulator` or an environment.
    solution
        The result of `solve` or `tune`, which brings its own objective; or a policy in any form
        that `evaluate` takes. It need not be optimal.
    step
        With a horizon, the step to give action values and margins for, counted from 0.
    discount, average, horizon, final_rewards, minimize, rng, jobs, progress
        As for `solve`. With a result, leave out those that name an objective.
    """
    goal: dict[str, Any] = {"average": average, "horizon": horizon, "minimize": minimize}
    if isinstance(solution, Solution):
        if discount is not None or final_rewards is not None or any(goal.values()):
            raise InputError("a result has its own objective; for another, explain its .policy")
        objective = solution._objective
    else:
        objective = settings.checked_objective(model, discount, final_rewards=final_rewards, **goal)
    model = explainable(model, average=objective.is_average)
    if isinstance(model, Simulator):
        from nearsight.api.simplifying import explain_by_tree

        if step:
            raise InputError("on a simulator the tree covers every step; leave step out")
        goal |= {"discount": discount, "final_rewards": final_rewards}
        return explain_by_tree(model, solution, **goal, rng=rng, jobs=jobs, progress=progress)
    if model.duration and objective.steps is None:
        timed = settings.opened_task(model, objective).problem
        model = timed._negated() if objective.minimize else timed
    policy = given_policy(solution, model, "solution")
    bound = settings.opened_task(model, objective).objective
    objective = bound.with_final_costs_negated()
    _check_step(step, objective.steps)
    return explain_policy(model, policy, objective, step=step, jobs=settings.checked_jobs(jobs))


def explainable(problem: Any, *, average: bool = False) -> Model | Simulator:
    problem = settings.checked_problem(problem, average=average)
    if isinstance(problem, Log):
        raise InputError(
            "explain needs a model or a simulator, not a Log; solve --out reports on any problem"
        )
    return problem


def _check_step(step: int, steps: int | None) -> None:
    if steps is None and step != 0:
        raise InputError("step applies only with a horizon; leave it out")
    if steps is not None and not (isinstance(step, Integral) and 0 <= step < steps):
        raise InputError(f"step must be a whole number from 0 to {steps - 1:,}, got {step!r}")


def given_solution(
    model: Any, policy: Any, current: Any, objective: Mapping[str, Any], notes: Sequence[str]
) -> Solution:
    """Score a policy that was not solved for, so that it can be reported like one that was."""
    with settings.open_job(model, current=current, rng=0, **objective) as (job, _):
        task, run = job.task, job.run
        policy = over_steps(model, given_policy(policy, model), objective["horizon"])
        if not isinstance(policy, ScheduledPolicy):
            policy = policy_from_rows(model, rows_of_policy(model, policy))
        found = solution_of(run, policy=policy, score=task.score(policy, run), method="given")
        return finishing.as_given(finishing.completed(found, task, job.solver, run), task, notes)
