"""A task, a solver and a run, which a search varies from trial to trial."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from nearsight.core.search_results import Settings
from nearsight.core.solver import Run, Solver
from nearsight.search.axis import Axis
from nearsight.search.trials import Outcome
from nearsight.tasks.registry import AXES, loaded
from nearsight.tasks.task import Task


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """Calling it runs one trial. A trial's seed is all it takes to get its policy back.

    Attributes
    ----------
    lookahead_weight
        The user's or the problem's. None stands for the planning discount.
    asked
        The names of the axes that are searched only on request, and were requested.
    """

    task: Task
    solver: Solver
    run: Run
    lookahead_weight: float | None = None
    asked: Collection[str] = ()
    axes: tuple[Axis, ...] = ()

    def __call__(self, planning_discount: float, settings: Settings, seed: int) -> Outcome:
        solver, run = self.planned(planning_discount, settings, seed)
        return self.task.trial(solver, run)

    def leaves_open(self, setting: str) -> bool:
        """Whether the task reads this setting, and the user has not fixed it."""
        return setting in self.task.settings and setting not in self.run.settings

    def with_axes(self) -> Self:
        """Ask every registered axis whether it has a part in this job."""
        axes = tuple(filter(None, (loaded(entry).offered(self) for entry in AXES.values())))
        solver = self.solver
        for axis in axes:
            solver = axis.adapted(solver)
        return replace(self, solver=solver, axes=axes)

    def planned(
        self, planning_discount: float, settings: Settings, seed: int
    ) -> tuple[Solver, Run]:
        """Return the solver and the run of one candidate."""
        solver, run = self.solver, self.run
        weight = planning_discount if self.lookahead_weight is None else self.lookahead_weight
        if (start := run.warm_start) is not None:  # Values grow with the effective horizon.
            start = start * ((1 - run.planning_discount) / (1 - planning_discount))
        run = replace(
            run,
            planning_discount=planning_discount,
            lookahead_weight=weight,
            seed=seed,
            warm_start=start,
        )
        for axis in self.axes:
            if axis.name in settings:
                solver, run = axis.applied(settings[axis.name], solver, run)
        return solver, run
