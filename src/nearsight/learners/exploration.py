"""Gathering a simulator's transitions, round after round, for the action-value solvers."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nearsight.core.aliases import Bools, Label, Progress, State
from nearsight.core.log import Log
from nearsight.core.objectives import Average, Objective
from nearsight.core.policy import Policy
from nearsight.core.seeds import child_seed
from nearsight.core.simulator import Simulator, action_labels
from nearsight.core.solver import Fit, Run
from nearsight.logs.counts import Counts, Tally
from nearsight.simulation.dynamics import option_lister
from nearsight.simulation.transitions import collect_transitions

FINALISTS = 3
_COLUMNS = ("origins", "choices", "rewards", "destinations", "terminated")


class Explorer(Policy):
    """Follows a policy or, with the chance `exploration`, plays a random legal action.

    A log holds only vectors, while `legal` and a user's features need states as the simulator
    gives them. If `keep_states`, it keeps each that it is asked about.
    """

    def __init__(
        self, simulator: Simulator, *, exploration: float, keep_states: bool, seed: int
    ) -> None:
        self._simulator, self._exploration, self._seed = simulator, exploration, seed
        self._keep_states = keep_states or simulator.legal is not None
        self._labels, self._list_options = action_labels(simulator), option_lister(simulator)
        self._rng = np.random.default_rng(seed)
        self._policy: Policy | None = None
        self._logs: list[Log] = []
        self._states: list[State] = []

    def action(self, state: State) -> Label:
        if self._keep_states:
            self._states.append(copy.copy(state))
        if self._policy is not None and self._rng.random() >= self._exploration:
            return self._policy.action(state)
        options = self._list_options(state)
        return self._labels[options[int(self._rng.random() * len(options))]]

    def play(self, policy: Policy | None, steps: int, progress: Progress) -> Log:
        """Record one more round, at random if there is no policy yet."""
        self._policy, seed = policy, child_seed(self._seed, len(self._logs))
        log = collect_transitions(self._simulator, self, steps=steps, seed=seed, progress=progress)
        self._logs.append(log)
        # An episode may have been played beyond the last step recorded.
        del self._states[sum(map(len, self._logs)) :]
        return log

    def counts(self) -> tuple[Counts, list[State] | None, Bools | None]:
        """Count all the rounds. Also return each counted state and its legal actions, if kept."""
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(log, name) for log in self._logs]) for name in _COLUMNS
        }
        tally = Tally(replace(self._logs[0], episodes=None, **columns))
        if not self._keep_states:
            return tally.count(), None, None
        asked = np.zeros(len(tally.states), int)
        asked[tally.log.origins] = np.arange(len(tally.log))
        states = [self._states[row] for row in asked]
        legal = np.zeros((len(states), len(self._labels)), bool)
        for position in np.flatnonzero(tally.left):
            legal[position, self._list_options(states[position])] = True
        # A step that was cut off in a state never asked about has nothing to bootstrap from.
        complete = np.flatnonzero(tally.log.terminated | tally.left[tally.log.destinations])
        return tally.count(complete) if complete.size else tally.count(), states, legal


def play_off(simulator: Simulator, fits: Sequence[Fit], *, steps: int, run: Run) -> tuple[Fit, int]:
    """Return the one of the last few fits that earns most, and the steps it took to find out.

    The last wins a tie, and wins if episodes are too long to compare.
    """
    finalists = [fit for fit in fits[::-1][:FINALISTS] if fit.policy is not None]
    if fits[-1].policy is None or len(finalists) == 1:
        return fits[-1], 0
    returns: list[float] = []
    for fit in finalists:
        log = collect_transitions(
            simulator, fit.policy, steps=steps, seed=run.seed, progress=run.progress
        )
        returns.append(mean_return(log, run.objective))
        if math.isnan(returns[-1]):
            return fits[-1], steps * len(returns)
    return finalists[int(np.argmax(returns))], steps * len(returns)


def mean_return(log: Log, objective: Objective) -> float:
    """Average a round's episodes but the last, which was cut short; NaN if there is no other."""
    if isinstance(objective, Average):
        return float(log.rewards.mean())
    if log.episodes is None or log.episodes[-1] == 0:
        return math.nan
    ages = np.arange(len(log)) - np.searchsorted(log.episodes, log.episodes)
    return float(np.bincount(log.episodes, log.rewards * objective.discount**ages)[:-1].mean())
