"""Binding features to a simulator."""

from collections.abc import Mapping
from itertools import islice

import numpy as np

from nearsight.core.aliases import State
from nearsight.core.errors import InputError
from nearsight.core.simulator import FeatureSet, Simulator, feature_sets, state_vector
from nearsight.jit.generators import new_generator
from nearsight.learners.features import Features, FeaturesLike, as_features
from nearsight.simulation.episodes import transitions

# The random play that fixes the features' ranges. Its seed is constant, so that all the runs
# of a search use the same features.
SAMPLE_STEPS = 5000
SAMPLE_SEED = 0


def chosen_features(simulator: Simulator, features: FeaturesLike | None) -> str | Features:
    """Return the name of one of the simulator's own sets, or else features yet to be fitted."""
    own = list(feature_sets(simulator))
    if features is None:
        if not own:
            raise InputError(
                "the simulator has no features of its own; give some, such as 'poly:2'"
            )
        return own[0]
    if isinstance(features, str) and features in own:
        return features
    return as_features(features, own=own)


def bind_features(
    simulator: Simulator, features: FeaturesLike | None
) -> tuple[str | Features, FeatureSet]:
    """Return what a saved policy names, and the feature set that it stands for."""
    chosen = chosen_features(simulator, features)
    if isinstance(chosen, str):
        return chosen, feature_sets(simulator)[chosen]
    states = random_states(simulator, SAMPLE_STEPS, SAMPLE_SEED)
    fitted = chosen._fit(states)
    # The function for one state is lean, so let the checks for a batch speak first.
    fitted._matrix(states[:1])
    function = fitted._function()
    if fitted._reads_numbers() and not _is_array_like(states[0]):
        return fitted, FeatureSet(function=lambda state: function(state_vector(state)))
    return fitted, FeatureSet(function=function)


def count_features(simulator: Simulator, feature_set: FeatureSet) -> int:
    """Return the length of a starting state's features."""
    return np.size(feature_set.function(simulator.reset(new_generator(SAMPLE_SEED))))


def random_states(simulator: Simulator, count: int, seed: int) -> list[State]:
    """Return the states met in `count` steps of uniformly random play."""
    played = transitions(simulator, None, seed=seed, max_steps=simulator.max_steps)
    return [transition.origin for transition in islice(played, count)]


def _is_array_like(state: State) -> bool:
    if isinstance(state, tuple | list):
        return all(map(np.isscalar, state))
    return not isinstance(state, Mapping)
