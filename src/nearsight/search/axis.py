"""A setting that is searched beside the planning discount."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from nearsight.core.solver import Run, Solver


class Axis(ABC):
    """All that a search knows of a setting.

    Attributes
    ----------
    name, title
        Its key in a candidate's settings, and its name in prose.
    """

    name: ClassVar[str]
    title: ClassVar[str]

    @abstractmethod
    def values(self, planning_discount: float) -> Sequence[float]:
        """Return those that may be tried, the default first."""

    @abstractmethod
    def place(self, planning_discount: float, value: float) -> float:
        """Return a coordinate along which returns vary about as fast as over discounts 0 to 1."""

    def departures(self, planning_discount: float) -> Sequence[float]:
        """Return the values that a first round tries."""
        return self.values(planning_discount)

    def applied(self, value: float, solver: Solver, run: Run) -> tuple[Solver, Run]:
        """Put a value into effect; by default it is left for the task to read."""
        return solver, replace(run, settings={**run.settings, self.name: value})

    def adapted(self, solver: Solver) -> Solver:
        """Return the form of a solver that has this setting, or refuse it."""
        return solver

    def record(self) -> Any:
        """Return the JSON value by which a journal knows the axis again."""
        return True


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
