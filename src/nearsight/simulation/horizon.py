"""Restating a simulator for a horizon. The closures here run as they are, and also compile."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nearsight.core.actions import Action
from nearsight.core.aliases import State
from nearsight.core.errors import refuse
from nearsight.core.listed_outcomes import checked_outcome
from nearsight.core.objectives import Objective
from nearsight.core.simulator import Simulator, action_labels
from nearsight.simulation.play import checked_step


def cut_at_horizon(simulator: Simulator, objective: Objective) -> Simulator:
    """Return the simulator to score on: its episodes stop at a horizon, and pay final rewards."""
    if objective.steps is None:
        return simulator
    horizon, discount = objective.steps, float(objective.discount)
    if objective.final_rewards is None:
        return replace(simulator, max_steps=horizon)
    final = _checked_final(objective.final_rewards)

    def final_reward(state: State, steps: int) -> float:
        return discount * final(state) if steps == horizon else 0.0

    return replace(simulator, max_steps=horizon, _final_reward=final_reward)


def with_step_in_state(
    simulator: Simulator, steps: int, final_rewards: Callable[[State], float] | None
) -> Simulator:
    """Return the simulator to learn on: its states are ``(state, step)``, and its episodes end.

    Final rewards are paid by one more step, whatever its action. So the values learn them, and a
    saved policy can look ahead without their function. That step calls no other function of the
    user's, since those may be written for the horizon's periods alone.
    """
    reset, move = simulator.reset, checked_step(simulator)
    legal: Any = simulator.legal
    allowed: Any = simulator.allowed
    outcomes: Any = simulator.outcomes
    n_actions = len(action_labels(simulator)) if legal else 0
    last = steps if final_rewards else steps - 1
    final = _checked_final(final_rewards or (lambda state: 0.0))

    def step(timed: Any, action: Action, rng: np.random.Generator) -> Any:
        state, now = timed
        if now >= steps:
            return timed, final(state), True, False
        reached, reward, terminated, truncated = move(state, action, rng)
        return (reached, now + 1), reward, terminated or now == last, truncated

    def timed_outcomes(timed: Any, action: Action) -> Any:
        (state, now), listed = timed, []
        if now < steps:
            for item in outcomes(state, action):
                chance, reached, reward, terminated = checked_outcome(item, state)
                listed.append((chance, (reached, now + 1), reward, terminated or now == last))
        else:
            listed.append((1.0, (state, now + 1), final(state), True))
        return listed

    def legal_or_final(timed: Any) -> Any:
        if timed[1] >= steps:
            return np.ones(n_actions, np.bool_)
        mask = legal(timed[0])
        flags = np.empty(len(mask), np.bool_)  # Compiled, both branches must give one type.
        for choice in range(len(mask)):
            flags[choice] = mask[choice]
        return flags

    def timed_allowed(timed: Any, action: Action) -> bool:
        return timed[1] >= steps or bool(allowed(timed[0], action))

    return Simulator(
        reset=lambda rng: (reset(rng), 0),
        step=step,
        outcomes=outcomes and timed_outcomes,
        actions=simulator.actions,
        legal=legal and (legal_or_final if final_rewards else lambda timed: legal(timed[0])),
        allowed=allowed and timed_allowed,
        explicit_states=simulator.explicit_states,
        solver=simulator.solver,
    )


def _checked_final(final_rewards: Callable[[State], float]) -> Callable[[State], float]:
    def final(state: State) -> float:
        reward = final_rewards(state) + 0.0
        if not math.isfinite(reward):
            refuse("final_rewards gave {} in state {!r}; keep it finite", reward, state)
        return reward

    return final
