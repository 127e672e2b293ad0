"""What is learned from a batch: advantages, then a better actor and a better critic.

This is proximal policy optimisation (Schulman et al., 2017), with generalised advantage estimation.
"""

import math

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.streams import GOING_ON
from nearsight.learners.actor_critic.heads import Head, Pulls, log_chance_of, write_slopes
from nearsight.learners.actor_critic.network import (
    Adam,
    Network,
    Singles,
    ascend,
    backward,
    forward,
    single,
    vectorised,
    vectorised_part,
)

# A step stops pulling once its action has become this much more, or less, likely than it was.
_CLIP = 0.2
# A batch is put aside once the policy has moved this far from the one that played it.
_MOST_DIVERGENCE = 0.1
_DEVIATION_RATE = 1e-3
_ROWS_AT_ONCE = 256


@vectorised
def advantages_of(errors: Floats, endings: Ints, decay: float) -> Floats:
    """Sum one-step errors forward to the next ending, fading by `decay` a step."""
    sums, later = np.empty(len(errors)), 0.0
    for step in range(len(errors) - 1, -1, -1):
        sums[step] = later = errors[step] + (decay * later if endings[step] == GOING_ON else 0.0)
    return sums


@vectorised
def values_of(network: Network, inputs: Singles) -> Floats:
    """Return the critic's output for each row, a few rows at a time, which stay in the cache."""
    values = np.empty(len(inputs))
    for start in range(0, len(inputs), _ROWS_AT_ONCE):
        outputs = forward(network, inputs[start : start + _ROWS_AT_ONCE])[0]
        for row in range(len(outputs)):
            values[start + row] = outputs[row, 0]
    return values


@vectorised
def improve_actor(
    network: Network,
    head: Head,
    optimisers: tuple[Adam, Adam],
    played: tuple[Singles, Floats, Floats, Floats],
    advantages: Floats,
    minibatches: Ints,
    rate: float,
    pulls: Pulls,
) -> float:
    """Make the actions with an advantage likelier, in place, by one step for each minibatch.

    `played` holds each step's inputs, limits, draws and log probability. Return the
    Kullback-Leibler divergence from the policy that played, as the last minibatch shows it.
    """
    all_inputs, limits, draws, log_chances = played
    divergence = 0.0
    for batch in range(len(minibatches)):
        steps = minibatches[batch]
        inputs, share = _rows(all_inputs, steps), 1 / len(steps)
        outputs, hidden = forward(network, inputs)
        deviation_slopes, divergence = np.zeros(len(head.log_deviations), single), 0.0
        for row in range(len(steps)):
            step, advantage = steps[row], advantages[steps[row]]
            log_ratio = log_chance_of(head, outputs[row], limits[step], draws[step])
            log_ratio = min(log_ratio - log_chances[step], 2.0)
            ratio = math.exp(log_ratio)
            divergence += share * (ratio - 1 - log_ratio)
            is_clipped = ratio > 1 + _CLIP if advantage > 0 else ratio < 1 - _CLIP
            weight = 0.0 if is_clipped else ratio * advantage
            write_slopes(
                head, outputs[row], limits[step], draws[step], weight, pulls, deviation_slopes
            )
        if batch and divergence > _MOST_DIVERGENCE:
            break
        ascend(network.weights, backward(network, inputs, hidden, outputs), optimisers[0], rate)
        ascend(head.log_deviations, deviation_slopes, optimisers[1], _DEVIATION_RATE)
    return divergence


@vectorised
def improve_critic(
    network: Network,
    optimiser: Adam,
    all_inputs: Singles,
    targets: Floats,
    minibatches: Ints,
    rate: float,
) -> None:
    """Lessen the squared errors of the values, in place, by one step for each minibatch."""
    for batch in range(len(minibatches)):
        steps = minibatches[batch]
        inputs = _rows(all_inputs, steps)
        values, hidden = forward(network, inputs)
        for row in range(len(steps)):
            values[row, 0] = targets[steps[row]] - values[row, 0]
        ascend(network.weights, backward(network, inputs, hidden, values), optimiser, rate)


@vectorised_part
def _rows(matrix: Singles, positions: Ints) -> Singles:
    rows = np.empty((len(positions), matrix.shape[1]), single)
    for row in range(len(positions)):
        for column in range(matrix.shape[1]):
            rows[row, column] = matrix[positions[row], column]
    return rows
