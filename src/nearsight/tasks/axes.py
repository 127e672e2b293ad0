"""The settings that `tune` searches beside the planning discount.

A solver has a lookahead weight and λ. A log has a penalty and a least count, which guard a plan
against its luck. Each class in `AXES` has ``offered(job)``, which gives an axis or None.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from nearsight.core.errors import InputError
from nearsight.core.log import Log
from nearsight.core.solver import Run, Solver
from nearsight.logs.pessimism import noise_of
from nearsight.search.space import Axis
from nearsight.tasks.registry import new_solver
from nearsight.tasks.task import Job

# These play greedily for linear state values, whose scale the weight can correct.
_LOOK_AHEAD_ON_FEATURES = ("fitted-value-iteration", "lambda-policy-iteration", "approximate-lp")
# Multiples of the ridge's weight: close together near it, where returns are steep. The last all
# but ignores the reward, and ranks actions by their next values alone.
RIDGE_MULTIPLES = (0.35, 0.55, 0.7, 0.8, 0.87, 0.93, 1.0, 1.08, 1.18, 1.35, 1.65, 3.0, 10.0)
TRACE_DECAYS = (0.0, 0.2, 0.4, 0.6, 0.8, 0.9, 1.0)
PENALTIES = (0.0, 0.5, 1.0, 1.75, 3.0)
# What is played unless the folds show that another does better.
USUAL_PENALTY = 1.75
MIN_COUNTS = (2, 5, 10, 20, 50)


@dataclass(frozen=True)
class LookaheadWeight(Axis):
    """The weight of the next state's value. A `default` of None is the planning discount."""

    discount: float
    default: float | None
    name, title = "lookahead_weight", "lookahead weight"
    offsets_the_discount = True

    @classmethod
    def offered(cls, job: Job) -> Self | None:
        problem = job.task.problem
        # A log is too noisy for another setting, and continuous time has no next step to weight.
        is_usual = job.solver._name in _LOOK_AHEAD_ON_FEATURES and not (
            isinstance(problem, Log) or getattr(problem, "event_rate", None)
        )
        is_searched = job.asked.get(cls.name, is_usual)
        return cls(job.run.discount, job.lookahead_weight) if is_searched else None

    def values(self, planning_discount: float) -> Sequence[float]:
        default = planning_discount if self.default is None else self.default
        return [default, *(self._weight(planning_discount, one) for one in RIDGE_MULTIPLES)]

    def departures(self, planning_discount: float) -> Sequence[float]:
        return [self._weight(planning_discount, one) for one in (1.0, RIDGE_MULTIPLES[-1])]

    def place(self, planning_discount: float, value: float) -> float:
        multiple = max(value / self._ridge(planning_discount), 0.1)
        return 0.25 * math.asinh(math.log(multiple) / 0.25)

    def applied(self, value: float, solver: Solver, run: Run) -> tuple[Solver, Run]:
        return solver, replace(run, lookahead_weight=value)

    def _ridge(self, planning_discount: float) -> float:
        """Values shrink with the planning discount; this weight makes up for it."""
        anchor = self.default or self.discount or 1.0
        share = planning_discount / self.discount if self.discount else 1.0
        return anchor / max(share, 0.25)

    def _weight(self, planning_discount: float, multiple: float) -> float:
        return float(f"{multiple * self._ridge(planning_discount):.3g}")


@dataclass(frozen=True)
class TraceDecay(Axis):
    """λ of λ-policy iteration."""

    default: float
    name, title = "trace_decay", "λ"

    @classmethod
    def offered(cls, job: Job) -> Self | None:
        return cls(getattr(job.solver, cls.name, 0.0)) if job.asked.get(cls.name) else None

    def values(self, planning_discount: float) -> Sequence[float]:
        return [self.default, *TRACE_DECAYS]

    def departures(self, planning_discount: float) -> Sequence[float]:
        return [0.6 if self.default < 0.4 else 0.0]

    def place(self, planning_discount: float, value: float) -> float:
        return 0.4 * value

    def applied(self, value: float, solver: Any, run: Run) -> tuple[Solver, Run]:
        return replace(solver, trace_decay=value), run

    def adapted(self, solver: Any) -> Solver:
        if solver._name == "fitted-value-iteration":
            given = {field.name: getattr(solver, field.name) for field in fields(solver)}
            return replace(new_solver("lambda-policy-iteration"), **given, trace_decay=0.0)
        if not hasattr(solver, self.name):
            raise InputError(
                f"the {solver._name} solver has no λ to tune; use lambda-policy-iteration"
            )
        return solver


@dataclass(frozen=True)
class Choices(Axis):
    """An axis of a few listed values, the default first, evenly spaced in their order of size."""

    choices: tuple[float, ...]

    def values(self, planning_discount: float) -> Sequence[float]:
        return self.choices

    def place(self, planning_discount: float, value: float) -> float:
        return 0.15 * sorted(self.choices).index(value)

    def record(self) -> Any:
        return self.choices


class CountPenalty(Choices):
    name, title = "count_penalty", "count penalty"

    @classmethod
    def offered(cls, job: Job) -> Self | None:
        """Offer it where outcomes vary, and some pairs were seen more often than others."""
        task: Any = job.task
        if not job.leaves_open(cls.name):
            return None
        if task.problem.states is None or task.counts.visits.min() == task.counts.visits.max():
            return None
        return cls(PENALTIES) if noise_of(task.counts, task.objective).deviation else None

    def departures(self, planning_discount: float) -> Sequence[float]:
        return [USUAL_PENALTY, 0.5]


@dataclass(frozen=True)
class MinCount(Choices):
    """`first_tried` are those of a first round. The rest are reached by refining."""

    first_tried: tuple[float, ...]
    name, title = "min_count", "minimum count"

    @classmethod
    def offered(cls, job: Job) -> Self | None:
        """Offer each count that rules out pairs which the one before allows."""
        task: Any = job.task
        if not job.leaves_open(cls.name) or task.problem.states is None:
            return None
        telling, allowed = [], len(task.counts.visits)
        for min_count in MIN_COUNTS:
            if (playable := len(task.counts.playable(min_count))) < allowed:
                telling.append(min_count)
                allowed = playable
        # The count penalty does much the same, and more gently.
        first = [telling[len(telling) // 2]] if telling else []
        return cls((1, *telling), tuple(first)) if telling else None

    def departures(self, planning_discount: float) -> Sequence[float]:
        return self.first_tried


AXES = CountPenalty, MinCount, LookaheadWeight, TraceDecay
