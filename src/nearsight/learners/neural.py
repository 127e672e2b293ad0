"""The solver that needs no features."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from nearsight.core.checks import check_count, check_fraction
from nearsight.core.errors import InputError
from nearsight.core.iterates import Course, Iterate, SimulatorSolver
from nearsight.core.objectives import Average
from nearsight.core.simulator import Simulator, action_labels, state_vector
from nearsight.core.solver import Fit, Run
from nearsight.jit.generators import new_generator
from nearsight.learners.neural_iteration import Learner, Plan
from nearsight.learners.state_values import ACTION_VALUE_SOLVERS

ITERATIONS, TRIAL_ITERATIONS = 45, 22
MOST_UNITS, MOST_SCENARIOS, MOST_NUMBERS = 512, 1024, 1000
# By default a decision looks at about this many next states, within these numbers of scenarios.
_LOOKS, _FEWEST_SCENARIOS, _USUAL_SCENARIOS = 512, 16, 64


@dataclass(frozen=True, kw_only=True)
class NeuralPolicyIteration(SimulatorSolver):
    """Policy iteration on a simulator whose states are numbers, with values in a small network.

    It finds its own scaling and features. Each iteration plays the greedy policy, and lessens
    that policy's Bellman residuals at the states met by a Gauss-Newton step.

    Parameters
    ----------
    iterations
        None runs for as long as `max_seconds` allows, or else 45 (22 in a trial of `tune`).
    units
        The most hinges in the network, rounded up to a multiple of 16.
    scenarios
        The most with which to try each action. None means 16 to 64, fewer with more actions.
    exploration
        The chance of another action than the greedy one while learning; mostly a runner-up.
    """

    _name: ClassVar[str] = "neural-policy-iteration"

    iterations: int | None = None
    units: int = 64
    scenarios: int | None = None
    exploration: float = 0.2

    def __post_init__(self) -> None:
        if self.iterations is not None:
            check_count("iterations", self.iterations, most=10**9)
        if self.scenarios is not None:
            check_count("scenarios", self.scenarios, most=MOST_SCENARIOS)
        check_count("units", self.units, most=MOST_UNITS)
        check_fraction("exploration", self.exploration)

    def _on_simulator(self, simulator: Simulator, run: Run) -> Course:
        if not simulator.explicit_states:
            raise InputError(
                "NeuralPolicyIteration must look ahead, and this simulator cannot step from a "
                f"state of our choosing; {ACTION_VALUE_SOLVERS}"
            )
        size = len(state_vector(simulator.reset(new_generator(0))))
        if not 0 < size <= MOST_NUMBERS:
            raise InputError(
                f"NeuralPolicyIteration takes states of 1 to {MOST_NUMBERS:,} numbers, and these "
                f"hold {size:,}; give the simulator features and use FittedValueIteration"
            )
        usual = min(
            max(_LOOKS // len(action_labels(simulator)), _FEWEST_SCENARIOS), _USUAL_SCENARIOS
        )
        plan = Plan(self.units, self.scenarios or usual, self.exploration)
        return Course(
            iterates=_iterates(simulator, plan, run),
            cap=self.iterations or (TRIAL_ITERATIONS if run.is_trial else ITERATIONS),
            is_open_ended=self.iterations is None,
        )


def _iterates(simulator: Simulator, plan: Plan, run: Run) -> Iterator[Iterate]:
    learner = Learner(simulator, plan, run)
    while True:
        batch, policy = learner.improve(), learner.policy()
        earned = (
            batch.earned / batch.steps if isinstance(run.objective, Average) else batch.mean_return
        )
        yield Iterate(
            partial(Fit, policy=policy, weights=policy.weights),
            steps=batch.steps,
            mean_return=earned,
        )
