"""From a network's outputs to a distribution over actions.

An action is a vector of *choices*, each among some options, followed by *quantities*, each between
two ends. A choice has one output for each option, and is drawn from their softmax. A quantity has
one output, the mean of a normal distribution. The draw is scaled, clipped to the ends, and rounded
if it must be whole. Listed actions are a single choice, and a `Box` is all quantities.

What a state allows is one row of *limits*: 1 or 0 for each option, then each quantity's low end,
and then each high end.
"""

import math
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.learners.actor_critic.network import Singles, single, vectorised_part

# Of half the usual range of a quantity.
_FIRST_DEVIATION = 0.5
# A mean far beyond an end has no gradient, since all its draws are clipped alike. So beyond this
# many standard deviations it is pulled back, with this strength.
_SLACK, _PULL = 2.0, 0.01
# A quantity goes on trying its neighbours unaided, so its entropy counts for less than a choice's.
_QUANTITY_ENTROPY = 0.1


class Head(NamedTuple):
    """The form of a distribution over actions.

    Attributes
    ----------
    options
        The number of options of each choice.
    centre, spread, is_whole
        A quantity is ``centre + spread * draw``, before it is clipped and rounded.
    log_deviations
        Those of each quantity's draw. They are learned, but are the same in all states.
    """

    options: Ints
    centre: Floats
    spread: Floats
    is_whole: Bools
    log_deviations: Singles

    @classmethod
    def spanning(cls, options: Ints, low: Floats, high: Floats, is_whole: Bools) -> "Head":
        """Let draws from -1 to 1 cover each quantity's usual range, or 2 units if it has no end."""
        start = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1.0))
        spread = np.where(np.isfinite(high), high - start, 2.0) / 2
        deviations = np.full(len(low), math.log(_FIRST_DEVIATION), single)
        return cls(options, start + spread, np.where(spread > 0, spread, 1), is_whole, deviations)

    @property
    def outputs(self) -> int:
        return int(self.options.sum()) + len(self.centre)

    @property
    def components(self) -> int:
        return len(self.options) + len(self.centre)


class Pulls(NamedTuple):
    """How strongly learning favours two things beside reward.

    Attributes
    ----------
    entropy
        Keeping its choices random, so that it goes on exploring.
    mask
        Preferring allowed options by itself, so that it can act where it is not shown the mask.
    """

    entropy: float
    mask: float


@vectorised_part
def likeliest(head: Head, outputs: Singles, limits: Floats, action: Floats) -> None:
    """Write the action that a policy takes once it has stopped exploring."""
    options, start = head.options, 0
    for choice in range(len(options)):
        best = -1
        for at in range(start, start + options[choice]):
            if limits[at] and (best < 0 or outputs[at] > outputs[best]):
                best = at
        action[choice] = max(best - start, 0)
        start += options[choice]
    for at in range(len(action) - len(options)):
        action[len(options) + at] = _quantity(head, at, outputs[start + at], limits)


@vectorised_part
def sample(head: Head, outputs: Singles, limits: Floats, draws: Floats, action: Floats) -> float:
    """Turn standard normal `draws` into the head's own, in place, and write the action they give.

    Return the logarithm of their probability, up to a constant.
    """
    options, _, _, _, log_deviations = head
    start, log_chance = 0, 0.0
    for choice in range(len(options)):
        end = start + options[choice]
        _softmax(outputs, limits, start, end)
        left, picked = 0.5 * math.erfc(draws[choice] / math.sqrt(2)), start
        for at in range(start, end):
            if outputs[at] > 0 and left >= 0:
                left, picked = left - outputs[at], at
        draws[choice] = action[choice] = picked - start
        log_chance += math.log(outputs[picked])
        start = end
    for at in range(len(log_deviations)):
        place = len(options) + at
        log_chance -= draws[place] ** 2 / 2 + log_deviations[at]
        draws[place] = outputs[start + at] + math.exp(log_deviations[at]) * draws[place]
        action[place] = _quantity(head, at, draws[place], limits)
    return log_chance


@vectorised_part
def log_chance_of(head: Head, outputs: Singles, limits: Floats, draws: Floats) -> float:
    """Return what `sample` would have, and replace the options' outputs by their probabilities."""
    options, log_deviations = head.options, head.log_deviations
    start, log_chance = 0, 0.0
    for choice in range(len(options)):
        _softmax(outputs, limits, start, start + options[choice])
        log_chance += math.log(outputs[start + int(draws[choice])] + 1e-30)
        start += options[choice]
    for at in range(len(log_deviations)):
        error = (draws[len(options) + at] - outputs[start + at]) * math.exp(-log_deviations[at])
        log_chance -= error**2 / 2 + log_deviations[at]
    return log_chance


@vectorised_part
def write_slopes(
    head: Head,
    outputs: Singles,
    limits: Floats,
    draws: Floats,
    weight: float,
    pulls: Pulls,
    deviation_slopes: Singles,
) -> None:
    """Differentiate ``weight * log_chance`` and the pulls, after a call of `log_chance_of`.

    Each output is replaced by its slope. Those of the log deviations are added to the last array.
    """
    options, centre, spread, _, log_deviations = head
    start = 0
    for choice in range(len(options)):
        end, entropy, masked = start + options[choice], single(0), 0.0
        for at in range(start, end):
            if outputs[at] > 0:
                entropy -= outputs[at] * np.log(outputs[at])
        for at in range(start, end):
            if outputs[at] > 0:
                outputs[at] *= pulls.entropy * (-np.log(outputs[at]) - entropy) - weight
            else:
                outputs[at] *= pulls.mask
                masked += outputs[at]
        outputs[start + int(draws[choice])] += weight - masked
        start = end
    for at in range(len(centre)):
        mean, deviation = outputs[start + at], math.exp(log_deviations[at])
        error = (draws[len(options) + at] - mean) / deviation
        low = (limits[start + at] - centre[at]) / spread[at]
        high = (limits[start + len(centre) + at] - centre[at]) / spread[at]
        excess = mean - min(max(mean, low - _SLACK * deviation), high + _SLACK * deviation)
        outputs[start + at] = (weight * error - _PULL * excess / deviation) / deviation
        deviation_slopes[at] += weight * (error**2 - 1) + _QUANTITY_ENTROPY * pulls.entropy


@vectorised_part
def _quantity(head: Head, at: int, draw: float, limits: Floats) -> float:
    _, centre, spread, is_whole, _ = head
    low, high = limits[at - 2 * len(centre)], limits[at - len(centre)]
    value = centre[at] + spread[at] * draw
    if is_whole[at]:
        value, low, high = np.rint(value), np.ceil(low), np.floor(high)
    return min(max(value, low), high)


@vectorised_part
def _softmax(outputs: Singles, limits: Floats, start: int, end: int) -> None:
    """Replace the outputs of one choice by probabilities.

    An option that is not allowed gets minus its odds against the likeliest one, down to -1.
    """
    top, total = single(-np.inf), single(0)
    for at in range(start, end):
        if limits[at]:
            top = max(top, outputs[at])
    for at in range(start, end):
        outputs[at] = np.exp(min(max(outputs[at] - top, single(-30)), single(0)))
        total += outputs[at] if limits[at] else single(0)
    for at in range(start, end):
        outputs[at] /= total if limits[at] else single(-1)
    if total == 0:  # Where a mask allows nothing, the first option stands for doing nothing.
        outputs[start] = 1
