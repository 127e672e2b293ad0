"""A simulator's functions, made to take actions by position and to refuse what cannot be used.

The closures here run as they are, and also compile.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nearsight.core.aliases import Ints, Label, State
from nearsight.core.simulator import Simulator, action_labels
from nearsight.jit.refusals import refuse
from nearsight.jit.vectors import item_at
from nearsight.simulation.primitives import true_positions

Move = Callable[[State, int, np.random.Generator], tuple[State, float, bool, bool]]


def labeller(simulator: Simulator) -> Callable[[int], Label]:
    """Return a function from an action's position to its label."""
    if isinstance(simulator.actions, int | np.integer):
        return lambda choice: int(choice)
    labels = list(simulator.actions)
    return lambda choice: item_at(labels, choice)


def mover(simulator: Simulator) -> Move:
    """Return a `checked_step` that takes an action's position."""
    step, label = checked_step(simulator), labeller(simulator)
    return lambda state, choice, rng: step(state, label(choice), rng)


def checked_step(simulator: Simulator) -> Callable[..., tuple[State, float, bool, bool]]:
    """Return a `step` that always gives ``(next_state, reward, terminated, truncated)``."""
    step = simulator.step

    def move(state: State, action: Label, rng: np.random.Generator) -> Any:
        result = step(state, action, rng)
        if not 3 <= len(result) <= 4:
            refuse(
                "step must return (next_state, reward, terminated), but in state {!r} gave {!r}",
                state,
                result,
            )
        if not math.isfinite(result[1]):
            refuse(
                "step gave the reward {} in state {!r}; keep rewards finite, and forbid actions "
                "with legal",
                result[1],
                state,
            )
        return result[0], result[1] + 0.0, bool(result[2]), len(result) == 4 and bool(result[-1])

    return move


def option_lister(simulator: Simulator) -> Callable[[State], Ints]:
    """Return a function from a state to the positions of its legal actions."""
    legal, everything = simulator.legal, np.arange(len(action_labels(simulator)))
    if legal is None:
        return lambda state: everything

    def options(state: State) -> Ints:
        mask = legal(state)
        if len(mask) != len(everything):
            refuse(
                "legal must return one boolean for each action, but in state {!r} gave {}",
                state,
                mask,
            )
        positions = true_positions(mask)
        if len(positions) == 0:
            refuse(
                "no action is legal in state {!r}, where legal gave {}; allow one, or have step "
                "return terminated=True on reaching it",
                state,
                mask,
            )
        return positions

    return options
