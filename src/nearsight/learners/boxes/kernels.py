"""The parts of learning from windows that know no user's code, and so are compiled only once.

A *window* is a few steps of each of several paths. A *nudge* changes one number of an action or of
a state, and takes the step again on the same draws.
"""

from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.jit.forms import COMPILED_FORMS
from nearsight.learners.actor_critic.network import (
    Network,
    Singles,
    backward,
    forward,
    single,
    vectorised,
)
from nearsight.learners.actor_critic.scaling import Scaling, scaled

# The columns of an outcome. The next state's numbers follow, and then any that `observe` gave.
REWARD, GOES_ON, IS_CUT, HEAD = range(4)


class Mapping(NamedTuple):
    """A network in the user's units: it gives ``centre + spread * network(scaled(numbers))``."""

    network: Network
    scaling: Scaling
    centre: Floats
    spread: Floats


class Window(NamedTuple):
    """What a window holds. The axes of each array are the step, the path and then the numbers.

    Attributes
    ----------
    states, seen
        The numbers of each state and of what the policy sees, and last the step of the episode.
        `states` has one more row, to go on from.
    noise, restarts
        Drawn beforehand: how each action departs from the actor's own, and where a path is cut.
    lower, upper, outputs
        What the actor's layers gave. Where it chooses among levels, the last are probabilities.
    wanted, taken
        Each action as the actor gave it, and as it was once moved within its limits.
    sizes
        Those of the nudges of the action, and then of the state. It is 0 where none is made.
    outcomes, nudged
        The outcome of each step, and for some of the steps at a time, that of each nudge.
    """

    states: Floats
    seen: Floats
    noise: Floats
    restarts: Bools
    lower: Singles
    upper: Singles
    outputs: Singles
    wanted: Floats
    taken: Floats
    sizes: Floats
    outcomes: Floats
    nudged: Floats


@vectorised
def decide(actor: Mapping, levels: Ints, window: Window, now: int) -> None:
    """Write the action that each path wants at one step.

    Without `levels`, the noise is added to the actor's numbers. With them, it is uniform, and picks
    a level of each number.
    """
    network, scaling, centre, spread = actor
    outputs, (lower, upper) = forward(network, scaled(scaling, window.seen[now], network.inputs))
    noise, wanted = window.noise[now], window.wanted[now]
    for path in range(len(outputs)):
        start = 0
        for at in range(wanted.shape[1]):
            if len(levels):
                wanted[path, at] = _pick(outputs[path], start, levels[at], noise[path, at])
                start += levels[at]
            else:
                wanted[path, at] = centre[at] + spread[at] * outputs[path, at] + noise[path, at]
    _keep(lower, window.lower[now])
    _keep(upper, window.upper[now])
    _keep(outputs, window.outputs[now])


@vectorised
def _pick(outputs: Singles, start: int, count: int, luck: float) -> int:
    """Replace some outputs by their softmax, and draw one of them."""
    top, total, picked = single(-np.inf), single(0), -1
    for at in range(start, start + count):
        top = max(top, outputs[at])
    for at in range(start, start + count):
        outputs[at] = np.exp(max(outputs[at] - top, single(-30)))
        total += outputs[at]
    for at in range(start, start + count):
        outputs[at] /= total
        picked, luck = picked + (luck >= 0), luck - outputs[at]
    return picked


@vectorised
def _keep(source: Singles, target: Singles) -> None:
    for row in range(len(source)):
        for at in range(source.shape[1]):
            target[row, at] = source[row, at]


@vectorised
def mapped(mapping: Mapping, rows: Floats) -> Floats:
    """Return a row of the mapping's values for each row of numbers."""
    network, scaling, centre, spread = mapping
    outputs = forward(network, scaled(scaling, rows, network.inputs))[0]
    values = np.empty(outputs.shape)
    for row in range(len(rows)):
        for at in range(len(centre)):
            values[row, at] = centre[at] + spread[at] * outputs[row, at]
    return values


@vectorised
def fitting_gradient(mapping: Mapping, rows: Floats, targets: Floats, weights: Floats) -> Singles:
    """Return the direction that lessens the weighted squared errors."""
    network, scaling, centre, spread = mapping
    inputs = scaled(scaling, rows, network.inputs)
    errors, hidden = forward(network, inputs)
    for row in range(len(rows)):
        for at in range(len(centre)):
            error = (targets[row, at] - centre[at]) / spread[at] - errors[row, at]
            errors[row, at] = weights[row, at] * error
    return backward(network, inputs, hidden, errors)


COMPILED_FORMS[decide] = None
