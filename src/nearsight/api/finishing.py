"""Results as users get them: beside current practice, with their notes, and costs as costs."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from nearsight.core.measures import Limit
from nearsight.core.notes import note
from nearsight.core.objectives import Horizon
from nearsight.core.results import (
    Advice,
    Candidate,
    Comparison,
    Found,
    Score,
    Solution,
    Trial,
    Tuning,
    amended,
    objective_fields,
)
from nearsight.core.schedule import ScheduledPolicy
from nearsight.core.solver import Run, Solver
from nearsight.core.statistics import missed_limits, slack
from nearsight.tasks.task import Task

Shown = TypeVar("Shown", bound=Solution | Comparison)

_OF_A_SOLUTION = (
    *("score", "current", "bound", "final_rewards"),
    *("values", "relative_values", "fitted_values", "weights"),
)
_SIGNED_FIELDS: dict[type, tuple[str, ...]] = {
    Comparison: ("new", "current", "final_rewards"),
    Solution: _OF_A_SOLUTION,
    Candidate: ("mean", "interval"),
    Trial: ("score", "learning_curve", "fold_scores"),
    Tuning: (*_OF_A_SOLUTION, "baseline", "candidates", "trials"),
}
# An overrun of less than this many seconds, or this share of the budget, needs no excuse.
_SLACK_SECONDS, _SLACK_SHARE = 2.0, 0.15
# Analysts also say "discount" for a rate of interest, and a factor is seldom this low.
_LIKELY_A_RATE = 0.2


def completed(found: Found, task: Task, solver: Solver, run: Run) -> Found:
    """Compare the policy with current practice, and say what limits it and its score."""
    if (policy := found.policy) is None:
        return found
    if 0 < (discount := task.objective.discount) <= _LIKELY_A_RATE:
        note(
            f"a discount of {discount:g} all but ignores the future; "
            f"for interest of {100 * discount:g}%, give {1 / (1 + discount):.6g}"
        )
    could_use_step = policy.uses_step or isinstance(policy, ScheduledPolicy)
    if task.objective.steps is not None and not could_use_step:
        note(
            "the policy does not depend on the step, so it cannot act differently as the end nears"
        )
    _note_score_within_time_limit(found, task, run)
    score = found.score and task.reported(found.score)
    found = amended(found, score=score, current_policy=run.current)
    if found.advice or (beside := task.against_current(solver, policy, run)) is None:
        return _held_to(run.objective.limits, found)
    current = task.reported(beside.current)
    found = replace(found, current=current, improvement=beside.improvement, advice=beside.advice)
    return _held_to(run.objective.limits, found)


def _note_score_within_time_limit(found: Found, task: Task, run: Run) -> None:
    """Under a discount, the time limit of an environment's table is left out of its model."""
    limit, objective = getattr(task.problem, "time_limit", None), task.objective
    if not (limit and found.score and found.policy) or objective.is_average or objective.steps:
        return
    horizon = Horizon(steps=limit, discount=objective.discount)
    within = replace(task, objective=horizon).score(found.policy, replace(run, objective=horizon))
    if not math.isclose(within.mean, found.score.mean, rel_tol=1e-3):
        note(
            f"the score ignores the environment's limit of {limit:,} steps; within it, the policy "
            f"earns {signed(within, task).mean:.4g}"
        )


def _held_to(limits: Sequence[Limit], found: Found) -> Found:
    """Advise a switch if current practice misses a limit, however much more it earns."""
    for limit, measured in missed_limits(limits, found.current).items():
        note(f"current practice misses the limit of {limit}: it has {measured.mean:.4g}")
        is_sure = found.current and slack(limit, found.current, "best") < 0
        advice: Advice = "switch" if is_sure or found.advice == "switch" else "unclear"
        found = replace(found, advice=advice)
    return found


def timed(found: Found, started: float, max_seconds: float | None) -> Found:
    seconds = time.monotonic() - started
    if max_seconds is not None and seconds > max_seconds + max(
        _SLACK_SECONDS, _SLACK_SHARE * max_seconds
    ):
        note(
            f"it took {seconds:,.0f} s, which is over max_seconds, because compiling, "
            "one iteration, an exact solve and a first score always run to their end"
        )
    return amended(found, seconds=seconds)


def as_given(result: Shown, task: Task, notes: Sequence[str]) -> Shown:
    """Name the objective, and turn rewards back into the costs that they were."""
    if result.warning:
        note(result.warning)
    said = tuple(dict.fromkeys(filter(None, [result.warning, *task.problem.notes, *notes])))
    result = amended(result, notes=said, **objective_fields(task.objective, task.problem))
    return signed(result, task)


def signed(result: Any, task: Task) -> Any:
    if task.objective.measures:
        result = _listing(result, task.objective.measures)
    return _negated(result) if task.objective.minimize else result


def _listing(result: Any, names: Sequence[str]) -> Any:
    """Add the ratios that were asked for to the measures of a result's scores."""
    if isinstance(result, Score):
        return (
            replace(result, measures=result.measures.listing(names)) if result.measures else result
        )
    scores = {name: getattr(result, name, None) for name in ("score", "new", "current")}
    return replace(result, **{name: _listing(one, names) for name, one in scores.items() if one})


def _negated(value: Any, name: str = "") -> Any:
    if value is None:
        return None
    if isinstance(value, Score):
        return value._negated()
    if type(value) in _SIGNED_FIELDS:
        names = _SIGNED_FIELDS[type(value)]
        return replace(value, **{name: _negated(getattr(value, name), name) for name in names})
    if callable(value):
        return lambda state: 0.0 - value(state)
    if isinstance(value, tuple):
        return tuple(map(_negated, value[::-1] if name == "interval" else value))
    return 0.0 - value  # Unlike -value, this never gives -0.0.
