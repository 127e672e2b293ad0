"""The parts of a gradient through `step` that know no user's code, and so are compiled once.

A *window* is a few steps of each of several paths. A *nudge* changes one number of an action or of
a state, and takes the step again on the same draws. A *costate* is the slope of all later rewards
with respect to the numbers of a state.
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
    hidden_slopes,
    layers,
    single,
    vectorised,
)
from nearsight.learners.actor_critic.scaling import Scaling, scaled

# The columns of an outcome. The next state's numbers follow, and then what the policy saw.
REWARD, GOES_ON, HEAD = range(3)


class Mapping(NamedTuple):
    """A network in the user's units: it gives ``centre + spread * network(scaled(numbers))``."""

    network: Network
    scaling: Scaling
    centre: Floats
    spread: Floats


class Nudges(NamedTuple):
    """How to nudge. Each array has an entry for each number of a state, unless it says otherwise.

    Attributes
    ----------
    sizes
        For the numbers of an action, and then for those of a state.
    lowest, highest
        The range that play has shown, which a nudge never leaves.
    is_moved
        Whether an action has been seen to affect the number. Others, such as a clock or a price,
        need no slope, and are left alone.
    refusals
        How often the simulator raised an error in a state that was nudged there.
    """

    sizes: Floats
    lowest: Floats
    highest: Floats
    is_moved: Bools
    refusals: Ints


class Window(NamedTuple):
    """What a window holds. The axes of each array are the step, the path and then the numbers.

    Attributes
    ----------
    states
        Their numbers, and last the step of the episode. It has one more row, to go on from.
    seen
        The numbers that the policy was shown.
    noise, dither, restarts
        Drawn beforehand: what is added to the policy's actions to explore, and to round them at
        random, and where a path starts afresh.
    wanted, taken
        Each action before and after it was moved within its limits.
    sizes
        Those of the nudges, with their signs. It is 0 for a nudge that was not made.
    outcomes, nudged
        The outcome of each step. For one step at a time, the outcome of each nudge of each path.
    slopes, costates
        The slopes of the return with respect to the wanted action and to the state.
    """

    states: Floats
    seen: Floats
    noise: Floats
    dither: Floats
    restarts: Bools
    wanted: Floats
    taken: Floats
    sizes: Floats
    outcomes: Floats
    nudged: Floats
    slopes: Floats
    costates: Floats
    lower: Singles
    upper: Singles


@vectorised
def mapped(mapping: Mapping, rows: Floats) -> tuple[Floats, tuple[Singles, Singles]]:
    """Return the mapping's values for rows of numbers, and its hidden layers' activations."""
    network, scaling, centre, spread = mapping
    outputs, hidden = forward(network, scaled(scaling, rows, network.inputs))
    values = np.empty(outputs.shape)
    for row in range(len(rows)):
        for at in range(len(centre)):
            values[row, at] = centre[at] + spread[at] * outputs[row, at]
    return values, hidden


@vectorised
def decide(actor: Mapping, window: Window, now: int) -> None:
    """Write the action that each path wants at one step."""
    means, (lower, upper) = mapped(actor, window.seen[now])
    noise, dither, sizes = window.noise[now], window.dither[now], window.sizes[now]
    for path in range(len(means)):
        for unit in range(lower.shape[1]):
            window.lower[now, path, unit] = lower[path, unit]
            window.upper[now, path, unit] = upper[path, unit]
        for at in range(means.shape[1]):
            real = means[path, at] + noise[path, at]
            window.wanted[now, path, at] = wanted = real + dither[path, at]
            if dither[path, at]:  # Compare the two whole numbers on either side of the real one.
                sizes[path, at] = 1.0 if np.rint(wanted) <= real else -1.0


@vectorised
def carry_back(
    actor: Mapping,
    critic: Mapping,
    window: Window,
    now: int,
    is_moved: Bools,
    discount: float,
    trace_decay: float,
) -> None:
    """Turn the nudges of one step into slopes and costates, given the costates of the next."""
    outcomes, nudged, sizes = window.outcomes[now], window.nudged, window.sizes[now]
    paths, controls = window.slopes.shape[1:]
    count = len(is_moved)
    later = _later_costates(critic, window, now, trace_decay)
    changes, output_slopes = np.zeros(sizes.shape), np.zeros((paths, controls), single)
    for path in range(paths):
        base, costate = outcomes[path], later[path]
        for nudge in range(controls + count):
            if sizes[path, nudge]:
                other, change = nudged[path, nudge], 0.0
                if base[GOES_ON] or other[GOES_ON]:
                    for at in range(count):
                        change += costate[at] * (other[HEAD + at] - base[HEAD + at])
                if path == 0:
                    for at in range(count):
                        is_moved[at] |= other[HEAD + at] != base[HEAD + at]
                change = other[REWARD] - base[REWARD] + discount * change
                changes[path, nudge] = change / sizes[path, nudge]
        for at in range(controls):
            window.slopes[now, path, at] = changes[path, at]
            output_slopes[path, at] = changes[path, at] * actor.spread[at]
    feedback = _input_slopes(actor, (window.lower[now], window.upper[now]), output_slopes)
    for path in range(paths):
        seen, slopes = window.seen[now, path], feedback[path]
        for number in range(count):
            size, response = sizes[path, controls + number], 0.0
            if size:
                other = nudged[path, controls + number, HEAD + count :]
                for at in range(len(other)):
                    response += slopes[at] * (other[at] - seen[at])
                response /= size
            window.costates[now, path, number] = changes[path, controls + number] + response


@vectorised
def _later_costates(critic: Mapping, window: Window, now: int, trace_decay: float) -> Floats:
    """Blend the costates that each path went on to have with the critic's estimates of them."""
    paths, count = window.costates.shape[1:]
    reached = np.empty((paths, count + 1))
    for path in range(paths):
        for at in range(count):
            reached[path, at] = window.outcomes[now, path, HEAD + at]
        reached[path, count] = window.states[now, path, count] + 1
    later = mapped(critic, reached)[0]
    for path in range(paths if now + 1 < len(window.costates) else 0):
        if window.states[now + 1, path, count]:  # It is the same episode.
            for at in range(count):
                if window.sizes[now + 1, path, at - count]:
                    later[path, at] += trace_decay * (
                        window.costates[now + 1, path, at] - later[path, at]
                    )
    return later


@vectorised
def _input_slopes(actor: Mapping, hidden: tuple[Singles, Singles], slopes: Singles) -> Singles:
    first, _, _, direct = layers(actor.network)
    inputs = np.dot(hidden_slopes(actor.network, hidden, slopes)[1], first[:-1].T)
    directly = np.dot(slopes, direct[:-1].T)
    for row in range(len(inputs)):
        for at in range(inputs.shape[1]):
            inputs[row, at] = (inputs[row, at] + directly[row, at]) * actor.scaling.factor[at]
    return inputs


@vectorised
def actor_gradient(actor: Mapping, window: Window, pulls: Floats) -> Singles:
    """Return the gradient of the return. An action beyond its limits is pulled back a little."""
    steps, paths, controls = window.slopes.shape
    slopes, rows = np.empty((steps, paths, controls), single), steps * paths
    for now in range(steps):
        for path in range(paths):
            for at in range(controls):
                excess = window.wanted[now, path, at] - window.taken[now, path, at]
                pull = pulls[at] * min(max(excess / actor.spread[at], -3.0), 3.0)
                slopes[now, path, at] = (window.slopes[now, path, at] - pull) * actor.spread[at]
    inputs = scaled(actor.scaling, window.seen.reshape(rows, -1), actor.network.inputs)
    hidden = window.lower.reshape(rows, -1), window.upper.reshape(rows, -1)
    return backward(actor.network, inputs, hidden, slopes.reshape(rows, -1))


@vectorised
def fitting_gradient(mapping: Mapping, rows: Floats, targets: Floats, counts: Bools) -> Singles:
    """Return the direction that lessens the squared errors of the targets that count."""
    network, scaling, centre, spread = mapping
    inputs = scaled(scaling, rows, network.inputs)
    errors, hidden = forward(network, inputs)
    for row in range(len(rows)):
        for at in range(len(centre)):
            error = (targets[row, at] - centre[at]) / spread[at] - errors[row, at]
            errors[row, at] = error if counts[row, at] else 0
    return backward(network, inputs, hidden, errors)


COMPILED_FORMS.update(dict.fromkeys((decide, carry_back)))
