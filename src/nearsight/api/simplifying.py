"""Turning a policy into a small decision tree."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from nearsight.api import finishing, settings
from nearsight.core.aliases import Progress, Rng
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError, LimitError
from nearsight.core.explanation import TreeExplanation
from nearsight.core.labels import label_array
from nearsight.core.log import Log
from nearsight.core.measures import Limit, checked_limits, checked_names
from nearsight.core.notes import note
from nearsight.core.problems import Problem
from nearsight.core.results import TREE_METHOD, Comparison, Result, Solution, solution_of
from nearsight.core.simulator import Simulator, is_masked
from nearsight.core.solver import Run
from nearsight.core.states import component_names, state_label
from nearsight.simulation.workers import supervising
from nearsight.tasks.simplifying import original_of, shortfall, simplest_tree, visits

MOST_LEAVES = 64
# A tree that surely gives up more than this share of the score comes with a warning.
_NOTABLE_LOSS = 0.02


def simplify(
    problem: Problem | Any,
    policy: Any,
    *,
    max_leaves: int = 8,
    discount: float | None = None,
    average: bool = False,
    horizon: int | None = None,
    final_rewards: Any = None,
    minimize: bool = False,
    actions: Any = None,
    measures: str | Sequence[str] | None = None,
    at_least: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    max_seconds: float | None = None,
    rng: Rng = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Solution:
    """Find a small decision tree that acts like a policy, and say what it gives up.

    Parameters
    ----------
    problem
        A model, a simulator or an environment.
    policy
        A policy in any form that `evaluate` takes. A result of `solve` or `tune` brings its own
        objective and limits, unless others are given here.
    max_leaves
        The most rules that the tree may have, up to 64.
    at_least, at_most
        Limits that the tree must meet, as for `solve`. If no tree does, that is an error.
    max_seconds
        About how long to take. With less time, fewer trees are tried, on less play.
    discount, average, horizon, final_rewards, minimize, actions, measures
        As for `evaluate`, and so are the other arguments.

    Returns
    -------
    Solution
        Its `policy` is the tree, and `current` is the score of the original. Its `improvement` is
        negative by what the tree gives up, and its `warning` says if that is much.
    """
    started = time.monotonic()
    max_leaves = check_count("max_leaves", max_leaves, most=MOST_LEAVES)
    limits, *others = checked_limits(at_least, at_most)
    if others:
        raise InputError("simplify takes one value for each limit")
    goal: dict[str, Any] = {"discount": discount, "average": average, "horizon": horizon}
    if isinstance(policy, Solution):
        limits, minimize = limits or policy.limits, minimize or policy.minimize
        if discount is None and horizon is None and not average:
            goal = {name: getattr(policy, name) for name in goal}
            final_rewards = policy.final_rewards if final_rewards is None else final_rewards
    if policy is None:
        raise InputError("give a policy to simplify, such as the result of solve")
    with settings.open_job(
        problem,
        **goal,
        final_rewards=final_rewards,
        minimize=minimize,
        actions=actions,
        measures=[*(one.name for one in limits), *checked_names(measures)],
        episodes=episodes,
        steps=steps,
        max_seconds=max_seconds,
        rng=rng,
        jobs=jobs,
        progress=progress,
        current=policy,
    ) as (job, notes):
        if isinstance(job.task.problem, Log):
            raise InputError("simplify must try out its trees, so it needs a model or a simulator")
        run = replace(job.run, objective=replace(job.run.objective, limits=limits))
        assert run.current is not None
        with settings.serial_algebra():
            original = original_of(job.task, run.current, run)
            tree, task = simplest_tree(original, max_leaves), original.task
            last = replace(original.run, current=original.policy)
            beside = task.against_current(job.solver, original.played(tree), last)
        assert beside is not None
        if tree.is_overruled:
            note(
                "the tree's rules sometimes give a forbidden action; its score counts on the "
                "nearest allowed one being taken instead, and it cannot be exported"
            )
        found = solution_of(
            replace(run, lookahead_weight=run.discount),
            policy=tree,
            score=task.reported(beside.new),
            current=task.reported(beside.current),
            current_policy=run.current,
            improvement=beside.improvement,
            warning=_warning(beside, limits, max_leaves),
            limits=limits,
            method=TREE_METHOD,
            steps=beside.new.steps,
        )
        return finishing.as_given(finishing.timed(found, started, max_seconds), job.task, notes)


def explain_by_tree(simulator: Simulator, policy: Any, **arguments: Any) -> TreeExplanation:
    """Simplify a policy, and set the tree's actions beside its own in the states that it visits."""
    found = simplify(simulator, policy, **arguments)
    tree, original = found.policy, found.current_policy
    assert tree is not None
    assert original is not None
    run = Run.planned(discount=found._objective, planning_discount=found.discount)
    with supervising():
        seen, shares = zip(*visits(simulator, original, run, seed=0), strict=True)
    states = [visit.seen[0] if is_masked(simulator) else visit.seen for visit in seen]
    return TreeExplanation(
        policy=original,
        simplified=found,
        states=label_array(list(map(state_label, states))),
        components=component_names(states[0]),
        steps=np.array([visit.step for visit in seen]) if found.horizon else None,
        occupancy=np.array(shares),
        actions=label_array([state_label(visit.action) for visit in seen]),
        tree_actions=label_array([state_label(tree.action(one.seen, one.step)) for one in seen]),
        **{field.name: getattr(found, field.name) for field in fields(Result)},
    )


def _warning(beside: Comparison, limits: Sequence[Limit], max_leaves: int) -> str | None:
    """Refuse a tree that misses a limit on the fresh seeds, and say if it gives up much."""
    none = f"no tree with up to {max_leaves} {'leaf' if max_leaves == 1 else 'leaves'} was found"
    if shortfall(beside.new, limits, margin=2.0):
        reached = (f"{one.name} = {beside.new.measures[one.name].mean:.4g}" for one in limits)
        raise LimitError(
            f"{none} that surely has {' and '.join(map(str, limits))}; the nearest has "
            f"{' and '.join(reached)}; allow more leaves, or ease the limits"
        )
    gain, size = beside.improvement, abs(beside.current.mean)
    if beside.new.abandoned_after or gain.mean == -float("inf"):
        return f"{none} that always ends its episodes; allow more leaves, or keep the original"
    # An original that misses a limit is no measure of what a tree within it could earn.
    is_fair = not shortfall(beside.current, limits, margin=-2.0)
    if is_fair and -gain.mean > _NOTABLE_LOSS * size and not gain.interval[1] >= 0:
        return (
            f"{none} that comes close to the original: the best gives up {-gain.mean:.3g}, on a "
            f"score of size {size:.4g}; allow more leaves, or keep the original"
        )
    return None
