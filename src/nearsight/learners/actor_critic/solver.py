"""The solver for problems that can only be played."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from nearsight.core.checks import check_count
from nearsight.core.iterates import Iterate, Iterations, SimulatorSolver
from nearsight.core.pool import Pool
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Fit, Run
from nearsight.learners.actor_critic.collecting import STREAMS, collecting
from nearsight.learners.actor_critic.imitation import demonstration
from nearsight.learners.actor_critic.learner import Learner
from nearsight.learners.actor_critic.policy import ActorPolicy
from nearsight.simulation.horizon import cut_at_horizon

# These play about a million steps, and a tenth of that.
ITERATIONS, TRIAL_ITERATIONS = 240, 90
MOST_UNITS = 1024


@dataclass(frozen=True, kw_only=True)
class ActorCritic(SimulatorSolver):
    """Learn a policy network from play, by proximal policy optimisation.

    It never looks ahead, so it suits environments and simulators with `observe`. It takes actions
    of any kind, and finds its own scales for observations, rewards and actions.

    Parameters
    ----------
    iterations
        The most batches to learn from. None runs for as long as `max_seconds` allows, or else
        for about a million steps.
    steps
        The steps of play in a batch. None lets them grow as learning goes on.
    units
        The width of each network's two hidden layers.
    """

    _name: ClassVar[str] = "actor-critic"
    _takes_box: ClassVar[bool] = True

    iterations: int | None = None
    steps: int | None = None
    units: int = 64

    def __post_init__(self) -> None:
        if self.iterations is not None:
            check_count("iterations", self.iterations)
        if self.steps is not None:
            check_count("steps", self.steps, least=2 * STREAMS, most=10**6)
        check_count("units", self.units, most=MOST_UNITS)

    def _on_simulator(self, simulator: Simulator, run: Run) -> Iterations:
        simulator = cut_at_horizon(simulator, run.objective)
        return Iterations(
            iterates=self._iterates(Learner(simulator, self.units, run), simulator, run),
            cap=self.iterations or (TRIAL_ITERATIONS if run.is_trial else ITERATIONS),
            is_open_ended=self.iterations is None,
        )

    def _iterates(self, learner: Learner, simulator: Simulator, run: Run) -> Iterator[Iterate]:
        if run.current is not None:
            learner.start_from(demonstration(simulator, run))
        with (
            Pool(run.jobs, report=partial(run.progress, "learning", 0.0)) as pool,
            collecting(simulator, learner.actor, run, pool) as collect,
        ):
            while True:
                steps = self.steps or learner.batch_steps
                played = collect(learner.actor, steps, learner.persistence)
                learner.learn(played, pool)
                earned = played.rewards if run.objective.is_average else played.returns
                yield Iterate(
                    partial(Fit, policy=ActorPolicy.of(learner.averaged(), simulator)),
                    steps=len(played.rewards),
                    mean_return=float(earned.mean()) if len(earned) else math.nan,
                )
