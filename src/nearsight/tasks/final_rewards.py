"""What the state that a horizon ends in pays, from any of the forms that users give it in."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from nearsight.core.aliases import Bools, Floats, Labels, State
from nearsight.core.checks import check_takes_state
from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.objectives import Objective
from nearsight.core.states import listed_key, state_label

_REMEDY = "to pay on ending, add the amount to the reward of the last transition"


def bound_to_states(objective: Objective, problem: Any, terminal: Bools) -> Objective:
    """Turn final rewards into an array over the states of a model or a labelled log."""
    if objective.steps is None or objective.final_rewards is None:
        return objective
    states = problem.states
    rewards = _listed(objective.final_rewards, problem, terminal)
    if (wrong := ~np.isfinite(rewards)).any():
        raise InputError(f"final_rewards must be finite, and is not in {show(states[wrong])}")
    unpaid, rewards = states[terminal & (rewards != 0)], np.where(terminal, 0.0, rewards)
    if unpaid.size:
        note(f"an episode that has ended gets no final reward, as in {show(unpaid)}; {_REMEDY}")
    elif isinstance(problem, Model) and _is_never_paid(problem, rewards, objective.steps):
        note(
            f"no final reward is ever paid: by step {objective.steps:,} every episode has ended, "
            f"or is in a state that has none; {_REMEDY}"
        )
    return objective.with_final_rewards(0.0 - rewards if objective.minimize else rewards)


def bound_to_function(objective: Objective) -> Objective:
    """Turn final rewards into a function, for states that are not listed."""
    if (given := objective.final_rewards) is None:
        return objective
    if isinstance(given, Mapping):
        given = partial(_looked_up, {state_label(state): paid for state, paid in given.items()})
    if not callable(given):
        raise InputError(
            "where states are not listed, final_rewards must be a function of the state, as in "
            f"file.py:name, or a mapping; got {given!r:.60}"
        )
    check_takes_state(given, "final_rewards")
    return objective.with_final_rewards(partial(_negated, given) if objective.minimize else given)


def _listed(given: Any, problem: Any, terminal: Bools) -> Floats:
    from nearsight.models.state_numbers import numbers_by_state

    states: Labels = problem.states
    if isinstance(given, str | os.PathLike):
        from nearsight.io.tables.keyed import read_state_values

        return read_state_values(given, states, problem.components)
    if callable(given):
        check_takes_state(given, "final_rewards")
        ended = _where_defined(given, states[terminal])
        given = {state: given(state) for state in states[~terminal].tolist()} | ended
    positions, numbers = numbers_by_state("final_rewards", given, states)
    if (missing := np.setdiff1d(np.flatnonzero(~terminal), positions)).size:
        note(f"final_rewards leaves out {show(states[missing])}, which get 0")
    rewards = np.zeros(len(states))
    rewards[positions] = numbers
    return rewards


def _where_defined(function: Callable[[State], float], states: Labels) -> dict[State, float]:
    """Ask about terminal states only to warn, since the function need not cover them."""
    rewards = {}
    for state in states.tolist():
        with suppress(Exception):
            if np.isfinite(reward := float(function(state))):
                rewards[state] = reward
    return rewards


def _is_never_paid(model: Model, rewards: Floats, steps: int) -> bool:
    """Tell whether there are final rewards, and no policy can go from the start to one."""
    paying = rewards != 0
    seen: dict[int, int] = {}
    while steps:
        if (key := hash(paying.tobytes())) in seen:  # The sets repeat, so skip whole periods.
            steps, seen = (steps - 1) % (seen[key] - steps) + 1, {}
        seen[key], steps = steps, steps - 1
        leading = model.row_states[model.transitions @ paying.astype(float) > 0]
        paying = np.bincount(leading, minlength=model.n_states) > 0
    return bool(rewards.any() and not model.start[paying].any())


def _looked_up(table: Mapping[Any, float], state: State) -> float:
    return table.get(listed_key(state, table), 0.0)


def _negated(function: Callable[[State], float], state: State) -> float:
    return -function(state)
