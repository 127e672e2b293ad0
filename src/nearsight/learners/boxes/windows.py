"""Playing a window, and nudging each of its steps. The closures here run plain or compiled."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, State
from nearsight.core.errors import refuse
from nearsight.core.notes import note
from nearsight.core.simulator import Simulator
from nearsight.core.states import read_numbers, write_numbers
from nearsight.jit import compiler
from nearsight.learners.boxes.kernels import (
    GOES_ON,
    HEAD,
    REWARD,
    Nudges,
    Window,
    carry_back,
    decide,
)
from nearsight.simulation.action_spaces import BoxActions
from nearsight.simulation.play import checked_step

# Numba would compile a function once more for a literal argument.
_whole: Any = np.int64
_UNEQUAL_STATES = "every state must hold {} numbers, as the first did, but {!r} does not; pad them"


def sweeper(simulator: Simulator, horizon: int) -> Callable[..., None]:
    """Return a function that plays a window forwards, and then finds its slopes backwards.

    A `horizon` of 0 means that there is none.
    """
    space, reset, move = BoxActions(simulator), simulator.reset, checked_step(simulator)
    find_ends, project, controls = space.end_finder(), space.projector(), space.size
    observe = simulator.observe or (lambda state: state)
    final_reward = simulator._final_reward or (lambda state, steps: 0.0)

    def take_step(state: State, age: int, action: Floats, draws: Any, outcome: Floats) -> bool:
        """Write the outcome of the allowed action nearest to a vector. Tell if it is truncated."""
        reached, reward, terminated, truncated = move(
            state, project(state, find_ends(state), action), draws
        )
        if age + 1 == horizon and not terminated:
            reward, terminated = reward + final_reward(reached, age + 1), True
        outcome[REWARD], outcome[GOES_ON] = reward, not terminated
        write_numbers(reached, outcome, 0, HEAD)
        return truncated

    def play(example: State, window: Window, now: int, path: int, draws: Any, rng: Any) -> None:
        numbers, following = window.states[now, path], window.states[now + 1, path]
        action, outcome = window.taken[now, path], window.outcomes[now, path]
        count = len(numbers) - 1
        _copy(window.wanted[now, path], action)
        draws.begin(now * window.states.shape[1] + path)
        age = _whole(numbers[count])
        truncated = take_step(read_numbers(example, numbers), age, action, draws, outcome)
        if outcome[GOES_ON] and not (truncated or window.restarts[now, path]):
            _copy(outcome[HEAD : HEAD + count], following)
            following[count] = age + 1
        else:
            start, following[count] = reset(rng), 0
            if write_numbers(start, following, 0, 0) != count:
                refuse(_UNEQUAL_STATES, count, start)

    def nudge(
        example: State, window: Window, now: int, path: int, draws: Any, nudges: Nudges
    ) -> None:
        numbers, wanted = window.states[now, path].copy(), window.wanted[now, path]
        sizes, outcomes, count = window.sizes[now, path], window.nudged[path], len(numbers) - 1
        _, lowest, highest, is_moved, refusals = nudges
        state, action, age = read_numbers(example, numbers), wanted.copy(), _whole(numbers[count])
        scenario = now * window.states.shape[1] + path
        for at in range(controls):
            _copy(wanted, action)
            action[at] += sizes[at]
            draws.begin(scenario)
            take_step(state, age, action, draws, outcomes[at])
        for at in range(count):
            number, size, outcome = numbers[at], sizes[controls + at], outcomes[controls + at]
            if not lowest[at] <= number + size <= highest[at]:
                size = -size
            if is_moved[at] and size and lowest[at] <= number + size <= highest[at]:
                _copy(wanted, action)
                numbers[at] = number + size
                state, numbers[at] = read_numbers(example, numbers), number
                draws.begin(scenario)
                try:  # Play may never reach such a state, so the simulator may refuse it.
                    take_step(state, age, action, draws, outcome)
                    write_numbers(observe(state), outcome, 0, HEAD + count)
                except Exception:
                    size, refusals[at] = 0.0, refusals[at] + 1
            else:
                size = 0.0
            sizes[controls + at] = size

    def sweep(example: State, window: Window, learning: Any, draws: Any, rng: Any) -> None:
        actor, critic, nudges, discount, trace_decay = learning
        states, seen = window.states, window.seen
        steps, paths = window.restarts.shape
        for now in range(steps):
            for path in range(paths):
                seen[now, path, -1] = states[now, path, -1]
                state = read_numbers(example, states[now, path])
                write_numbers(observe(state), seen[now], path, 0)
            decide(actor, window, now)
            for path in range(paths):
                play(example, window, now, path, draws, rng)
        for now in range(steps - 1, -1, -1):
            for path in range(paths):
                nudge(example, window, now, path, draws, nudges)
            carry_back(actor, critic, window, now, nudges.is_moved, discount, trace_decay)

    return sweep


def _copy(source: Floats, target: Floats) -> None:
    target[: len(source)] = source


def _copy_by_loop(source: Floats, target: Floats) -> None:
    for at in range(len(source)):
        target[at] = source[at]


compiler.COMPILED_FORMS[_copy] = _copy_by_loop


def fastest_form(sweep: Callable[..., None], arguments: Callable[[], Any]) -> Callable[..., None]:
    """Return the compiled sweep if it plays a small window as Python does, or else `sweep`."""
    expected, found = arguments(), arguments()
    sweep(*expected)
    try:
        with warnings.catch_warnings(action="ignore"):
            fast = compiler.compiled_once(sweep, copy.deepcopy(found[0]))
            fast(*found)
    except Exception as error:
        obstacle = compiler.obstacle(error)
    else:
        if np.allclose(found[1].outcomes, expected[1].outcomes, 1e-5, 1e-7):
            return fast
        obstacle = "compiled, it gives other results than Python does"
    note(f"the simulator runs as plain Python, which is much slower: {obstacle}")
    return sweep
