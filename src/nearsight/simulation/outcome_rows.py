"""Listing what may follow an action, as rows of numbers: over scenarios, or exactly.

The closures here run as they are, and also compile.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, State
from nearsight.core.listed_outcomes import check_total, checked_outcome
from nearsight.core.simulator import Simulator
from nearsight.jit.refusals import refuse
from nearsight.jit.vectors import write_numbers
from nearsight.simulation.dynamics import checked_step, labeller
from nearsight.simulation.network_kernels import HEAD

MOST_OUTCOMES = 50_000
UNEVEN_STATES = "every state must hold {} numbers, as the first did, but one is {!r}; pad them"


class Scenarios(NamedTuple):
    """The draws with which a step is tried: a row of uniform numbers for each, and its chance."""

    levels: Floats
    chances: Floats

    @classmethod
    def none(cls) -> "Scenarios":
        """Return what a simulator that lists its outcomes needs."""
        return cls(np.empty((0, 1)), np.empty(0))


# list_outcomes(state, choice, slot, trial, rows, count) writes from row `count` on, and returns
# the new count. `trial` is a `ScenarioGenerator`, its chances, and the range of them to use.
Lister = Callable[[State, int, int, Any, Floats, int], int]


def outcome_lister(simulator: Simulator) -> Lister:
    """Return a lister, which is exact if the simulator has `outcomes`."""
    return _over_scenarios(simulator) if simulator.outcomes is None else _over_outcomes(simulator)


def _over_scenarios(simulator: Simulator) -> Lister:
    step, label = checked_step(simulator), labeller(simulator)

    def list_outcomes(
        state: State, choice: int, slot: int, trial: Any, rows: Floats, count: int
    ) -> int:
        action, (rng, chances, (first, last)) = label(choice), trial
        for scenario in range(first, last):
            rng.begin(scenario)
            reached, reward, terminated, _ = step(state, action, rng)
            row = slot, chances[scenario], reward, not terminated, reached
            if write_numbers(rows, count, 0, row) != rows.shape[1]:
                refuse(UNEVEN_STATES, rows.shape[1] - HEAD, reached)
            count += 1
        return count

    return list_outcomes


def _over_outcomes(simulator: Simulator) -> Lister:
    outcomes: Any = simulator.outcomes
    label = labeller(simulator)

    def list_outcomes(
        state: State, choice: int, slot: int, trial: Any, rows: Floats, count: int
    ) -> int:
        first, total = count, 0.0
        for item in outcomes(state, label(choice)):
            chance, reached, reward, terminated = checked_outcome(item, state)
            row = slot, chance, reward, not terminated, reached
            if write_numbers(rows, count, 0, row) != rows.shape[1]:
                refuse(UNEVEN_STATES, rows.shape[1] - HEAD, reached)
            count, total = count + (chance > 0), total + chance
            if count - first > MOST_OUTCOMES:
                refuse("over {:,} outcomes in state {!r}; give step instead", MOST_OUTCOMES, state)
        check_total(total, state)
        return count

    return list_outcomes
