"""The actor, which turns an observation into an action, and how it plays in the play loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, State
from nearsight.core.errors import refuse
from nearsight.core.simulator import Simulator, is_masked
from nearsight.core.states import write_numbers
from nearsight.core.streams import Player
from nearsight.jit.forms import COMPILED_FORMS
from nearsight.jit.kernel_cache import specialised
from nearsight.learners.actor_critic.controls import Controls
from nearsight.learners.actor_critic.heads import Head, likeliest, sample
from nearsight.learners.actor_critic.network import Network, forward, vectorised
from nearsight.learners.actor_critic.scaling import Scaling, scaled
from nearsight.simulation.workers import is_worker


class Actor(NamedTuple):
    """A rule from an observation's numbers, followed by the step, to an action's vector.

    Attributes
    ----------
    last_step
        Later steps count as this one, since the network has seen none of them. In learning it is
        a horizon's last step, since `observe` need not cover the state after that.
    """

    scaling: Scaling
    network: Network
    head: Head
    last_step: int


class Tape(NamedTuple):
    """What an actor saw and did, with a row for each step.

    Attributes
    ----------
    seen, reached
        An observation's numbers and its step: before each step, and after one that is cut off.
    limits
        As `heads` describes them.
    noise
        Standard normal draws, by which it explores. With no rows, it takes the likeliest action,
        and uses the first row of the other arrays at every step.
    draws, log_chances
        As `sample` gives them.
    action
        The vector of the latest action.
    """

    seen: Floats
    reached: Floats
    limits: Floats
    noise: Floats
    draws: Floats
    log_chances: Floats
    action: Floats

    @classmethod
    def blank(cls, actor: Actor, controls: Controls, noise: Floats | None = None) -> "Tape":
        noise = np.empty((0, actor.head.components)) if noise is None else noise
        steps = max(len(noise), 1)
        seen, reached = np.zeros((2, steps, len(actor.scaling.centre)))
        limits = controls.limits[None].repeat(steps, axis=0)
        draws = np.empty((steps, noise.shape[1]))
        return cls(seen, reached, limits, noise, draws, np.empty(steps), np.empty(noise.shape[1]))


@vectorised
def act(actor: Actor, tape: Tape, row: int, step: int) -> None:
    """Write the action for a row whose observation and limits are written."""
    scaling, network, head, last_step = actor
    tape.seen[row, -1] = min(step, last_step)
    outputs = forward(network, scaled(scaling, tape.seen[row : row + 1], network.inputs))[0][0]
    action, limits, draws = tape.action, tape.limits[row], tape.draws[row]
    if len(tape.noise):
        for at in range(len(draws)):
            draws[at] = tape.noise[row, at]
        tape.log_chances[row] = sample(head, outputs, limits, draws, action)
    else:
        likeliest(head, outputs, limits, action)


def observer(simulator: Simulator) -> Callable[[State], Any]:
    """Return a function from a state to what the network may see of it."""
    if is_masked(simulator):
        return lambda state: state[0]
    return simulator.observe or (lambda state: state)


def write_observation(observation: Any, rows: Floats, row: int) -> None:
    """Fill a row but for its last number, which is the step."""
    if _write(observation, rows, row, 0) != rows.shape[1] - 1:
        refuse(
            "every observation must hold {} numbers, but one is {!r:.200}",
            rows.shape[1] - 1,
            observation,
        )


def actor_player(
    simulator: Simulator, controls: Controls, memory: Callable[[], tuple[Actor, Tape]]
) -> Player:
    """Return a player for any actor and tape. Learning and scoring share its compiled code."""
    observe, write_limits, decode = observer(simulator), controls.write_limits, controls.decode
    compiles = simulator.explicit_states and not is_worker()
    choose = act if compiles else specialised(act, *memory(), 0, 0)

    def decide(state: State, step: int, index: int, rng: Any, spare: Any, memory: Any) -> Any:
        actor, tape = memory
        row = index if len(tape.noise) else 0
        write_observation(observe(state), tape.seen, row)
        write_limits(state, tape.limits, row)
        choose(actor, tape, row, step)
        return decode(state, tape.limits, row, tape.action), True

    def on_truncation(state: State, step: int, index: int, memory: Any) -> None:
        actor, tape = memory
        if len(tape.noise) and step <= actor.last_step:
            write_observation(observe(state), tape.reached, index)
            tape.reached[index, -1] = step

    return Player(
        decide,
        lambda: (None, memory()),
        compiles=compiles,
        on_truncation=on_truncation,
    )


def _write(observation: Any, rows: Floats, row: int, column: int) -> int:
    """Like `write_numbers`, but quicker in Python for arrays, and dictionaries of them."""
    if type(observation) is np.ndarray and (end := column + observation.size) <= rows.shape[1]:
        rows[row, column:end] = observation.ravel()
        return end
    if not isinstance(observation, dict):
        return write_numbers(observation, rows, row, column)
    for key in sorted(observation, key=str):
        column = _write(observation[key], rows, row, column)
    return column


COMPILED_FORMS |= {
    act: None,
    _write: lambda observation, rows, row, column: write_numbers(observation, rows, row, column),
}
