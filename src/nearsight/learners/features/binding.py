"""Binding features to a simulator, for a solver or for a saved policy."""

from itertools import islice

import numpy as np

from nearsight.core.aliases import Floats, State
from nearsight.core.checks import check_positive
from nearsight.core.errors import InputError, refuse
from nearsight.core.problems import Binder, Outline
from nearsight.core.records import Record, check_saved_actions, labels_from_json, weights_from_json
from nearsight.core.simulator import FeatureSet, Simulator, feature_sets
from nearsight.core.states import state_vector, write_numbers
from nearsight.jit.generators import new_generator
from nearsight.learners.features.base import Features
from nearsight.learners.features.specs import FeaturesLike, as_features, features_from_json
from nearsight.simulation.greedy import GreedyPolicy, scenarios_from_json
from nearsight.simulation.play import SAMPLED_EPISODE_STEPS, transitions

# The random play that fixes the features' ranges. Its seed is constant, so that all the runs
# of a search use the same features.
SAMPLE_STEPS, LONGEST_SAMPLE = 5000, 10_000
SAMPLE_SEED = 0
ACTION_VALUE_SOLVERS = "use LSPI or FittedQIteration (--method lspi), which learn action values"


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
    fitted = chosen._fit(states + _states_of_a_long_episode(simulator))
    # The function for one state is lean, so let the checks for a batch speak first.
    fitted._matrix(states[:1])
    function = fitted._function()
    if not fitted._reads_numbers():
        return fitted, FeatureSet(function=function)
    size = len(state_vector(states[0]))

    def of_numbers(state: State) -> Floats:
        numbers = np.empty(size)
        if write_numbers(state, numbers, 0, 0) != size:
            refuse("every state must hold {} numbers, but one is {!r}; pad them", size, state)
        return function(numbers)

    return fitted, FeatureSet(function=of_numbers)


def count_features(simulator: Simulator, feature_set: FeatureSet) -> int:
    """Return the length of a starting state's features."""
    return np.size(feature_set.function(simulator.reset(new_generator(SAMPLE_SEED))))


def random_states(simulator: Simulator, count: int, seed: int) -> list[State]:
    """Return the states met in `count` steps of uniformly random play."""
    limit = simulator.max_steps or SAMPLED_EPISODE_STEPS
    return [
        step.origin
        for step in islice(transitions(simulator, None, seed=seed, max_steps=limit), count)
    ]


def _states_of_a_long_episode(simulator: Simulator) -> list[State]:
    """Return a sample of one episode that is longer than those of `random_states`, if it ends."""
    played = islice(
        transitions(simulator, None, seed=SAMPLE_SEED, max_steps=simulator.max_steps),
        LONGEST_SAMPLE,
    )
    states = []
    for step in played:
        states.append(step.origin)
        if step.ending:
            return states[SAMPLED_EPISODE_STEPS:][::-10]
    return []


def check_features(features: FeaturesLike | None) -> None:
    """Check a solver's setting. A name must wait for the problem, which may have such a set."""
    if not (features is None or isinstance(features, str)):
        as_features(features)


def check_lookahead(solver_name: str, simulator: Simulator, features: FeaturesLike | None) -> None:
    """Refuse a simulator on which state values give no policy, and features that it lacks."""
    if simulator.observe is not None:
        raise InputError(
            f"{solver_name} looks ahead from the whole state, which observe hides; "
            "leave out the solver"
        )
    if not simulator.explicit_states:
        own = feature_sets(simulator)
        chosen = chosen_features(simulator, features) if own else None
        if not (isinstance(chosen, str) and own[chosen].lookahead):
            raise InputError(
                f"{solver_name} must look ahead, and this simulator cannot step from a state of "
                f"our choosing; {ACTION_VALUE_SOLVERS}"
            )
    chosen_features(simulator, features)


def record_features_choice(chosen: str | Features) -> Record:
    return {"kind": "own", "name": chosen} if isinstance(chosen, str) else chosen._record()


def read_features_choice(record: Record) -> str | Features:
    return str(record["name"]) if record["kind"] == "own" else features_from_json(record)[0]


def read_state_values(record: Record) -> Binder:
    actions, weights = labels_from_json(record["actions"]), weights_from_json(record["weights"])
    features = read_features_choice(record["features"])
    weight = check_positive("lookahead_weight", record["lookahead_weight"], or_zero=True)
    scenarios = scenarios_from_json(record.get("scenarios"))

    def bind(problem: Outline) -> GreedyPolicy:
        simulator = problem.simulator_for("looks ahead")
        check_saved_actions(actions, problem.actions, in_order=True)
        if isinstance(features, str) and features not in feature_sets(simulator):
            raise InputError(f"it needs the features {features!r}, which the simulator lacks")
        check_lookahead("it", simulator, features)
        feature_set = bind_features(simulator, features)[1]
        if weights.shape != (n_features := count_features(simulator, feature_set),):
            raise InputError(f"it has {weights.size} weights, for {n_features} features")
        return GreedyPolicy(
            simulator=simulator,
            feature_set=feature_set,
            features=features,
            weights=weights,
            lookahead_weight=weight,
            scenarios=scenarios,
        )

    return bind
