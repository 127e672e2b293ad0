"""The weight of the next state's value in the greedy step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from nearsight.core.solver import Run, Solver
from nearsight.search.axis import Axis
from nearsight.tasks.job import Job

# Multiples of the ridge's weight: close together near it, where returns are steep.
RIDGE_MULTIPLES = (0.35, 0.55, 0.7, 0.8, 0.87, 0.93, 1.0, 1.08, 1.18, 1.35, 1.65)


@dataclass(frozen=True)
class LookaheadWeight(Axis):
    """`default` is a constant, or None for the planning discount itself."""

    discount: float
    default: float | None
    name, title = "lookahead_weight", "lookahead weight"

    @classmethod
    def offered(cls, job: Job) -> Self | None:
        return cls(job.run.discount, job.lookahead_weight) if cls.name in job.asked else None

    def values(self, planning_discount: float) -> Sequence[float]:
        default = planning_discount if self.default is None else self.default
        return [default, *(self._weight(planning_discount, one) for one in RIDGE_MULTIPLES)]

    def departures(self, planning_discount: float) -> Sequence[float]:
        return [self._weight(planning_discount, 1.0)]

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
