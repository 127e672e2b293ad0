"""The solvers that train an actor for a `Box` by taking steps again on the same draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from nearsight.core.actions import Box
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError
from nearsight.core.iterates import Iterate, Iterations, SimulatorSolver
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Fit, Run
from nearsight.learners.actor_critic.policy import ActorPolicy
from nearsight.learners.boxes.comparisons import ComparisonLearner
from nearsight.learners.boxes.learner import MOST_UNITS, WindowLearner
from nearsight.learners.boxes.slopes import SlopeLearner
from nearsight.learners.boxes.windows import FirstPlay

ITERATIONS, TRIAL_ITERATIONS = 120, 80


@dataclass(frozen=True, kw_only=True)
class WindowSolver(SimulatorSolver):
    _learner: ClassVar[type[WindowLearner]]
    _takes_box: ClassVar[bool] = True

    iterations: int | None = None
    units: int | None = None

    def __post_init__(self) -> None:
        if self.iterations is not None:
            check_count("iterations", self.iterations)
        if self.units is not None:
            check_count("units", self.units, most=MOST_UNITS)

    def _on_simulator(
        self, simulator: Simulator, run: Run, first: FirstPlay | None = None
    ) -> Iterations:
        if not (isinstance(simulator.actions, Box) and simulator.explicit_states):
            raise InputError(
                f"{type(self).__name__} needs actions that are a Box, and a step that can be taken "
                "from any state; leave out the solver"
            )
        return Iterations(
            iterates=self._iterates(simulator, run, first),
            cap=self.iterations or (TRIAL_ITERATIONS if run.is_trial else ITERATIONS),
            is_open_ended=self.iterations is None,
        )

    def _iterates(
        self, simulator: Simulator, run: Run, first: FirstPlay | None
    ) -> Iterator[Iterate]:
        learner = self._learner(simulator, first or FirstPlay.of(simulator, run), self.units, run)
        while True:
            steps, earned = learner.improve()
            fit = partial(Fit, policy=ActorPolicy.of(learner.result(), simulator))
            yield Iterate(
                fit, steps=steps, mean_return=earned if run.objective.is_average else None
            )


@dataclass(frozen=True, kw_only=True)
class PathwiseGradient(WindowSolver):
    """Train a policy network for a `Box` by the slopes of `step`.

    It changes each number of an action and of a state a little, and takes the step again on the
    same draws. So `step` need not be differentiable, and whole numbers stay whole. It suits
    rewards that change gradually with the action, and cannot see a jump such as a set-up cost.

    Parameters
    ----------
    iterations
        The most to run. None runs for as long as `max_seconds` allows, or else for 120.
    units
        The width of the network's two hidden layers. None lets it grow with the action's length.
    """

    _name: ClassVar[str] = "pathwise-gradient"
    _learner: ClassVar[type[WindowLearner]] = SlopeLearner


@dataclass(frozen=True, kw_only=True)
class PairedComparisons(WindowSolver):
    """Train a policy network for a `Box` by comparing each action with others on the same draws.

    It changes one number of the action at a time, by any amount, and a value network judges the
    two results. It suits set-up costs, and numbers that name things, such as the queue to serve.
    A number takes one of at most 33 evenly spaced levels between its ends.

    Parameters
    ----------
    iterations, units
        As for `PathwiseGradient`.
    """

    _name: ClassVar[str] = "paired-comparisons"
    _learner: ClassVar[type[WindowLearner]] = ComparisonLearner
