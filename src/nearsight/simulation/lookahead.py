"""One step of lookahead for linear state values, exact or sampled.

The closures here run as they are, and also compile.
"""

import math
from collections.abc import Callable
from typing import Any

from nearsight.core.aliases import Floats, Ints, State
from nearsight.core.errors import InputError
from nearsight.core.simulator import FeatureSet, Simulator
from nearsight.jit.generators import draws_made, rewind
from nearsight.jit.refusals import refuse
from nearsight.simulation.dynamics import labeller, mover
from nearsight.simulation.fixed_scenarios import fixed_scenarios
from nearsight.simulation.primitives import dot

# Values this close are tied and the first action wins, however the sums were rounded.
TIE = 1e-12


# A generator, and whether to take it through the fixed scenarios or let it run on.
Sampler = tuple[Any, bool]
# backup(state, choice, weights, scale, sampler) averages reward + scale * value(next).
Backup = Callable[[State, int, Floats, float, Sampler], float]


def linear_value(features: Any, weights: Floats, state: State) -> float:
    """Weigh the features that were found in or just after `state`."""
    if len(features) != len(weights):
        refuse(
            "found {} features for {} weights; every state needs one feature for each weight",
            len(features),
            len(weights),
        )
    value = dot(features, weights)
    if math.isnan(value):
        refuse("features must be finite, but are {} in or just after state {!r}", features, state)
    return value


def backup_of(simulator: Simulator, feature_set: FeatureSet) -> Backup:
    """Return the backup of the features' own lookahead, or else a sampled one."""
    if feature_set.lookahead is not None:
        return _exact_backup(simulator, feature_set.lookahead)
    if not simulator.explicit_states:
        raise InputError(
            "this simulator cannot step from a state of our choosing, so state values cannot "
            "look ahead; use LSPI or FittedQIteration, which learn action values"
        )
    return _sampled_backup(simulator, feature_set)


def _exact_backup(simulator: Simulator, lookahead: Callable[..., Any]) -> Backup:
    label = labeller(simulator)

    def backup(state: State, choice: int, weights: Floats, scale: float, sampler: Sampler) -> float:
        reward, features = lookahead(state, label(choice))
        if not math.isfinite(reward):
            refuse("lookahead gave the reward {} in state {!r}; keep it finite", reward, state)
        return reward + scale * linear_value(features, weights, state)

    return backup


def _sampled_backup(simulator: Simulator, feature_set: FeatureSet) -> Backup:
    move, describe, starts = mover(simulator), feature_set.function, fixed_scenarios()

    def backup(state: State, choice: int, weights: Floats, scale: float, sampler: Sampler) -> float:
        rng, is_fixed = sampler
        total = 0.0
        for sample in range(len(starts)):
            if is_fixed:  # so that every action meets the same luck
                rewind(rng, starts[sample])
            drawn = draws_made(rng) if sample == 0 else 0
            reached, reward, terminated, _ = move(state, choice, rng)
            total += reward
            if not terminated:
                total += scale * linear_value(describe(reached), weights, state)
            if sample == 0 and drawn == draws_made(rng):  # nothing was left to chance
                return total
        return total / len(starts)

    return backup


def chooser(backup: Backup) -> Callable[[State, Ints, Floats, float, Sampler], int]:
    """Return a function that picks the first best of a state's legal actions."""

    def choose(state: State, options: Ints, weights: Floats, scale: float, sampler: Sampler) -> int:
        best, highest = options[0], -math.inf
        for choice in options:
            value = backup(state, choice, weights, scale, sampler)
            if value - TIE * abs(value) > highest:
                best, highest = choice, value
        return best

    return choose
