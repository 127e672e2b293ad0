"""A simulator's `outcomes`: checking them, and drawing one. All here runs plain or compiled."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nearsight.core.aliases import Label, State
from nearsight.core.errors import refuse
from nearsight.jit.measures import fourth_flag, plain_length, with_measures_of

TOLERANCE = 1e-6


def checked_outcome(item: Any, state: State) -> tuple[float, State, float, bool]:
    """Return ``(probability, next_state, reward, terminated)``."""
    if not (3 <= plain_length(item) <= 4 and item[0] >= 0 and math.isfinite(item[2])):
        refuse(
            "outcomes must give items (probability, next_state, reward), with a probability of 0 "
            "or more and a finite reward, but in state {!r} gave {!r}",
            state,
            item,
        )
    return item[0] + 0.0, item[1], item[2] + 0.0, fourth_flag(item)


def check_total(total: float, state: State) -> None:
    if not abs(total - 1) <= TOLERANCE:
        refuse("the probabilities of outcomes sum to {:.8g} in state {!r}, not to 1", total, state)


def drawing_step(outcomes: Callable[[State, Label], Any]) -> Callable[..., Any]:
    """Return a `step` that picks one of the outcomes with one uniform number."""

    def step(state: State, action: Label, rng: np.random.Generator) -> Any:
        level, total = rng.random(), 0.0
        for item in outcomes(state, action):
            chance, reached, reward, terminated = checked_outcome(item, state)
            if chance > 0 and total <= level:
                drawn = with_measures_of(item, (reached, reward, terminated))
            total += chance
        check_total(total, state)
        return drawn

    step.drawn_from = outcomes  # type: ignore[attr-defined]
    return step
