"""λ of λ-policy iteration."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from nearsight.core.errors import InputError
from nearsight.core.solver import Run, Solver
from nearsight.search.axis import Axis
from nearsight.tasks.job import Job
from nearsight.tasks.registry import new_solver

TRACE_DECAYS = (0.0, 0.2, 0.4, 0.6, 0.8, 0.9, 1.0)


@dataclass(frozen=True)
class TraceDecay(Axis):
    default: float
    name, title = "trace_decay", "λ"

    @classmethod
    def offered(cls, job: Job) -> Self | None:
        return cls(getattr(job.solver, cls.name, 0.0)) if cls.name in job.asked else None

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
