"""What `solve`, `tune` and `explain` all do with their flags."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from nearsight.cli import output
from nearsight.cli.opening import open_problem
from nearsight.cli.options import ObjectiveFlags, PlanningFlags, RunFlags, SolverFlags
from nearsight.cli.policy_files import open_policy
from nearsight.cli.problem_flags import ProblemFlags
from nearsight.cli.solvers import choose_solver
from nearsight.core.aliases import Progress
from nearsight.core.notes import collected_notes
from nearsight.core.problems import Problem


@dataclass(frozen=True)
class Opened:
    """A problem, the arguments of a verb for it, and the notes so far."""

    problem: Problem
    arguments: dict[str, Any]
    notes: list[str]

    def run(self, verb: Callable[..., Any], **more: Any) -> Any:
        found = verb(self.problem, **self.arguments | more)
        return replace(found, notes=tuple(dict.fromkeys([*self.notes, *found.notes])))


@dataclass(frozen=True)
class Request:
    name: str
    objective: ObjectiveFlags
    planning: PlanningFlags
    solver_flags: SolverFlags
    problem_flags: ProblemFlags
    run: RunFlags

    @contextmanager
    def working(self) -> Iterator[Opened]:
        """Open the problem, and show progress until the block ends."""
        with output.working() as progress, collected_notes() as notes:
            yield Opened(*self.opened(progress), notes)

    def opened(self, progress: Progress) -> tuple[Problem, dict[str, Any]]:
        problem = open_problem(self.name, self.problem_flags, minimize=self.objective.minimize)
        arguments = asdict(self.planning) | self.objective.arguments()
        return problem, arguments | {
            "solver": choose_solver(problem, self.solver_flags),
            "current": open_policy(self.planning.current, problem, self.problem_flags),
            "rng": self.run.seed,
            "jobs": self.run.jobs,
            "progress": progress,
        }
