"""Scoring given policies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nearsight.api import finishing, settings
from nearsight.api.settings import given_policy
from nearsight.core.aliases import Progress, Rng
from nearsight.core.problems import Problem
from nearsight.core.results import Comparison, Score


def evaluate(
    problem: Problem | Any,
    policy: Any,
    *,
    discount: float | None = None,
    average: bool = False,
    horizon: int | None = None,
    final_rewards: Any = None,
    minimize: bool = False,
    actions: Any = None,
    measures: str | Sequence[str] | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    rng: Rng = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Score:
    """Score a policy: exactly on a model, by playing a simulator, or by estimate from a log.

    Parameters
    ----------
    policy
        A result or its policy, a subclass of `Policy`, a function or mapping from state to action,
        a data frame of states and actions, or the path of such a table or of a saved policy.
    episodes, steps
        How much to play on a simulator, in all; by default its own `eval_steps`.
    problem, discount, average, horizon, final_rewards, minimize, actions, measures
        As for `solve`.
    rng, jobs, progress
        As for `solve`.
    """
    with settings.open_job(
        problem,
        discount=discount,
        average=average,
        horizon=horizon,
        final_rewards=final_rewards,
        minimize=minimize,
        actions=actions,
        measures=measures,
        episodes=episodes,
        steps=steps,
        rng=rng,
        jobs=jobs,
        progress=progress,
    ) as (job, _):
        task = job.task
        score = task.score(given_policy(policy, task.problem), job.run)
        return finishing.signed(task.reported(score), task)


def compare(
    problem: Problem | Any,
    new: Any,
    current: Any = None,
    *,
    discount: float | None = None,
    average: bool = False,
    horizon: int | None = None,
    final_rewards: Any = None,
    minimize: bool = False,
    actions: Any = None,
    measures: str | Sequence[str] | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    rng: Rng = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Say by how much a policy beats current practice, and whether that is sure enough to switch.

    It is exact on a model, and paired on common random numbers on a simulator.

    Parameters
    ----------
    new, current
        Policies in any form that `evaluate` takes, as are the other arguments. On a log,
        `current` is by default the recorded behaviour.
    """
    with settings.open_job(
        problem,
        discount=discount,
        average=average,
        horizon=horizon,
        final_rewards=final_rewards,
        minimize=minimize,
        actions=actions,
        measures=measures,
        episodes=episodes,
        steps=steps,
        rng=rng,
        jobs=jobs,
        progress=progress,
        current=current,
    ) as (job, notes):
        task, run = job.task, job.run
        found = task.compare(given_policy(new, task.problem, "new"), run.current, run)
        found = replace(found, new=task.reported(found.new), current=task.reported(found.current))
        return finishing.as_given(found, task, notes)
