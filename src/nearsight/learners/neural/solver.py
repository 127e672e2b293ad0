"""The solver that needs no features."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import ClassVar

from nearsight.core.actions import USE_A_BOX
from nearsight.core.checks import check_count, check_fraction
from nearsight.core.errors import InputError
from nearsight.core.iterates import Iterate, Iterations, SimulatorSolver
from nearsight.core.notes import note
from nearsight.core.simulator import Simulator, action_labels
from nearsight.core.solver import Fit, Run
from nearsight.core.states import state_vector
from nearsight.jit.generators import new_generator
from nearsight.learners.horizon import learned_by_step
from nearsight.learners.neural.learner import Settings, ValueLearner
from nearsight.learners.neural.policy import MOST_UNITS
from nearsight.learners.neural.table import solved_table
from nearsight.simulation.action_spaces import option_lister
from nearsight.simulation.greedy import MOST_SAVED_SCENARIOS
from nearsight.simulation.play import transitions

ITERATIONS, TRIAL_ITERATIONS = 45, 22
MOST_NUMBERS = 1000
# A table is tried in this iteration, and again each time that the count has tripled.
_FIRST_TABLE = 9
# An exact table ends the run no sooner than this, so that play has had time to meet rare events.
_FINAL_TABLE = 27
# Learning anything from a long list takes a second for about so many of its actions.
_LONG_LIST, _ACTIONS_A_SECOND = 1000, 40


@dataclass(frozen=True, kw_only=True)
class NeuralPolicyIteration(SimulatorSolver):
    """Policy iteration on a simulator whose states are numbers, with values in a small network.

    It finds its own scaling and features. Each iteration plays the greedy policy, and fits the
    network to that policy's Bellman equations at the states that it meets. If the states turn out
    to be few, it lists them and solves the problem exactly.

    Parameters
    ----------
    iterations
        The most to run. None runs for as long as `max_seconds` allows. With no time budget, it
        runs until the policy stops changing, and for at most 45.
    steps
        How many states each iteration fits to. None lets them grow from 1,500 to 24,000.
    units
        The most hinges in the network, rounded up to a multiple of 16.
    scenarios
        The most with which to try each action. None means up to 64, and fewer if there are many
        actions or the simulator does not compile.
    exploration
        The chance of another action than the greedy one while learning; mostly a runner-up.
    """

    _name: ClassVar[str] = "neural-policy-iteration"

    iterations: int | None = None
    steps: int | None = None
    units: int = 64
    scenarios: int | None = None
    exploration: float = 0.2

    def __post_init__(self) -> None:
        limits = {"iterations": 10**9, "steps": 10**6, "scenarios": MOST_SAVED_SCENARIOS}
        for name, most in limits.items():
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), most=most)
        check_count("units", self.units, most=MOST_UNITS)
        check_fraction("exploration", self.exploration)

    def _on_simulator(self, simulator: Simulator, run: Run) -> Iterations:
        if not simulator.explicit_states or simulator.observe is not None:
            raise InputError(
                "NeuralPolicyIteration looks ahead from the whole state, which this simulator does "
                "not show; leave out the solver, or use LSPI"
            )
        if run.objective.steps is not None:
            return learned_by_step(self, simulator, run)
        size = len(state_vector(simulator.reset(new_generator(0))))
        if not 0 < size <= MOST_NUMBERS:
            raise InputError(
                f"NeuralPolicyIteration takes states of 1 to {MOST_NUMBERS:,} numbers, and these "
                f"hold {size:,}; give the simulator features and use FittedValueIteration"
            )
        _check_time_for_actions(simulator, run)
        may_settle = self.iterations is None and run.deadline == math.inf
        settings = Settings(self.units, self.scenarios, self.exploration, self.steps, may_settle)
        return Iterations(
            iterates=_iterates(simulator, settings, run),
            cap=self.iterations or (TRIAL_ITERATIONS if run.is_trial else ITERATIONS),
            is_open_ended=self.iterations is None,
        )


def _check_time_for_actions(simulator: Simulator, run: Run) -> None:
    """Refuse a long list of actions if there is no time to try them all in enough states."""
    if len(action_labels(simulator)) <= _LONG_LIST:
        return
    played, list_options = (
        transitions(simulator, None, seed=0, max_steps=10),
        option_lister(simulator),
    )
    count = max(len(list_options(step.origin)) for step in islice(played, 10))
    if count > max(_LONG_LIST, _ACTIONS_A_SECOND * run.seconds_left):
        raise InputError(f"{count:,} actions are too many to try within max_seconds; {USE_A_BOX}")
    if count > _LONG_LIST:
        note(f"trying {count:,} actions in every state is slow; {USE_A_BOX}")


def _iterates(simulator: Simulator, settings: Settings, run: Run) -> Iterator[Iterate]:
    learner, table, next_table = ValueLearner(simulator, settings, run), None, _FIRST_TABLE
    while True:
        batch = learner.improve()
        is_final = learner.has_settled
        if learner.iteration == next_table or (table and is_final):
            table, next_table = solved_table(learner), 3 * next_table
            is_final |= bool(table and table.is_exact and learner.iteration >= _FINAL_TABLE)
        elif table and learner.ending_rate and not table.is_exact:
            table = None  # The network may yet find a goal that lies beyond the table's box.
        policy = replace(learner.policy(), table=table and (table.points, table.choices))
        yield Iterate(
            partial(Fit, policy=policy, weights=policy.weights),
            "converged" if is_final else None,
            steps=batch.steps,
            mean_return=batch.earned / batch.steps
            if run.objective.is_average
            else batch.mean_return,
        )
