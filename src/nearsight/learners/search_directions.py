"""The directions along which to vary a policy's weights, whatever the units of its features.

They are the principal components of the features that the policy meets in play, each scaled to
move its values by as much as those values vary already.
"""

from collections.abc import Iterator
from itertools import islice, product
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.simulator import Simulator
from nearsight.core.streams import GreedyPlay
from nearsight.learners.action_values.policies import LinearActionPolicy
from nearsight.simulation.greedy import GreedyPolicy
from nearsight.simulation.play import policy_streams, transitions

WeightedPolicy = GreedyPolicy | LinearActionPolicy

# Noisy scores cannot steer more dimensions than this in a budget of minutes.
MOST_DIRECTIONS = 32
_GREEDY_SAMPLES, _ACTION_SAMPLES = 2000, 1000
# As shares of the largest component: mere rounding, and too slight to be stretched in full.
_NEGLIGIBLE, _SLIGHT = 1e-5, 0.03


def search_directions(simulator: Simulator, policy: WeightedPolicy, seed: int) -> Floats:
    """Return at most `MOST_DIRECTIONS` rows, each like the policy's flattened weights."""
    if isinstance(policy, GreedyPolicy):
        return _of_state_values(simulator, policy, seed)
    return _of_action_values(simulator, policy, seed)


def _of_state_values(simulator: Simulator, policy: GreedyPolicy, seed: int) -> Floats:
    """A choice turns on the differences between nearby states, such as one and the next."""
    features, rewards = zip(*islice(_steps(simulator, policy, seed), _GREEDY_SAMPLES), strict=True)
    changes = np.diff(features, axis=0)
    size = _size(changes @ policy.weights) or np.std(rewards) or 1.0
    directions = size * _components(changes)
    if len(directions) == MOST_DIRECTIONS and policy.weights.any():
        # Some were left out, so make room for how much the future counts against the reward.
        directions[-1] = policy.weights
    return directions


def _steps(simulator: Simulator, policy: GreedyPolicy, seed: int) -> Iterator[tuple[Floats, float]]:
    """Yield features and a reward for each step. A domain's own rollouts show no states."""
    limit, feature_set = simulator.max_steps, policy.feature_set
    stream: Any
    if feature_set.rollouts is None:
        stream = policy_streams(simulator, policy, max_steps=limit)(seed)
    else:
        weights, weight = policy.weights, policy.lookahead_weight
        play = GreedyPlay(
            weights=weights, lookahead_weight=weight, max_steps=limit, planning_discount=1.0
        )
        stream = feature_set.rollouts(play, seed)
    while True:
        step = stream.advance(1, 1)
        row = step.features[0] if feature_set.rollouts else feature_set.function(stream.state)
        yield np.array(row, float), step.rewards[0]


def _of_action_values(simulator: Simulator, policy: LinearActionPolicy, seed: int) -> Floats:
    """Only contrasts between actions matter. Smooth ones come first, as for quantities."""
    describe = policy.features._function()
    played = transitions(
        simulator,
        policy,
        seed=seed,
        max_steps=simulator.max_steps,
        record=lambda state: np.array(describe(policy._seen(state)), float).ravel(),
    )
    rows = np.array([step.origin for step in islice(played, _ACTION_SAMPLES)])
    values, components, actions = rows @ policy.weights.T, _components(rows), len(policy.weights)
    size = _size(values - values.mean(axis=1, keepdims=True)) or 1.0
    pairs = product(range(1, max(actions, 2)), range(len(components)))
    chosen = sorted(pairs, key=lambda pair: pair[0] * (pair[1] + 1))[:MOST_DIRECTIONS]
    angles = np.pi * (np.arange(actions) + 0.5) / actions
    return size * np.array(
        [np.kron(np.cos(waves * angles), components[at]) for waves, at in chosen]
    )


def _components(rows: Floats) -> Floats:
    """Return the leading weight vectors whose values on `rows` are uncorrelated and of size 1."""
    scales = np.sqrt(np.mean(rows**2, axis=0))
    used = np.flatnonzero(scales)
    if not used.size:
        return np.eye(MOST_DIRECTIONS, len(scales))[: len(scales)]
    _, sizes, axes = np.linalg.svd(rows[:, used] / scales[used], full_matrices=False)
    kept = min(MOST_DIRECTIONS, int(np.sum(sizes > _NEGLIGIBLE * sizes[0])))
    stretch = np.sqrt(len(rows)) / np.maximum(sizes[:kept], _SLIGHT * sizes[0])
    components = np.zeros((kept, len(scales)))
    components[:, used] = stretch[:, None] * axes[:kept] / scales[used]
    return components


def _size(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
