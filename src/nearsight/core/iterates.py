"""A solver is a generator of iterates. Caps, time, progress and divergence are the driver's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

from nearsight.core.aliases import Status
from nearsight.core.model import Model
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Fit, Run, Solver

# Picks one of a run's fits, and says how many steps that took. They come oldest first, and those
# that diverged have no policy.
Chooser: TypeAlias = Callable[[Sequence[Fit]], tuple[Fit, int]]


class Growth(NamedTuple):
    """How large the values are, how far they have just moved, and the largest reward in play."""

    size: float
    change: float
    largest_reward: float


class Iterate(NamedTuple):
    """One iteration.

    Attributes
    ----------
    fit
        Builds its policy. It may be called much later, or never.
    status
        Given when there is nothing more to do.
    growth
        Given if the values could run away.
    steps
        The transitions that it simulated.
    mean_return
        The estimated return of that play, for the learning curve; NaN if there is none.
    """

    fit: Callable[[], Fit]
    status: Status | None = None
    growth: Growth | None = None
    steps: int = 0
    mean_return: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Iterations:
    """A solver's iterates on one problem, none of them computed yet.

    Within an iteration, `run.progress` is told the share of that iteration which is done.

    Attributes
    ----------
    cap, status
        The most iterations, and the status of a run that stops without having settled.
    is_open_ended
        Whether more iterations keep helping, so that a time budget replaces the cap.
    is_direct
        Whether it is one solve, which counts its own iterations and names its own stages.
    trace_decay
        λ, which says how fast values may rightly grow.
    """

    iterates: Iterator[Iterate]
    cap: int
    status: Status = "budget"
    stage: str = "learning"
    is_open_ended: bool = False
    is_direct: bool = False
    trace_decay: float = 0.0

    @classmethod
    def direct(cls, solve: Callable[[], Fit]) -> "Iterations":
        """Wrap a method that has nothing to show until it is done."""

        def iterates(solve: Callable[[], Fit]) -> Iterator[Iterate]:
            fit = solve()
            del solve  # It holds the model in a cycle with the driver, until a full collection.
            yield Iterate(lambda: fit, fit.status, steps=fit.steps)

        return cls(iterates=iterates(solve), cap=1, stage="solving", is_direct=True)


class ModelSolver(Solver, ABC):
    @abstractmethod
    def _on_model(self, model: Model, run: Run) -> Iterations:
        """Refuse at once what cannot be solved, and leave all the work to the iterates."""


class SimulatorSolver(Solver, ABC):
    # Whether it takes a `Box` as it is. Other solvers are given a list of its points.
    _takes_box: ClassVar[bool] = False

    @abstractmethod
    def _on_simulator(self, simulator: Simulator, run: Run) -> Iterations:
        """Refuse at once what cannot be solved, and leave all the work to the iterates."""
