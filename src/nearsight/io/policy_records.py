"""Reading each kind of saved policy, and binding it to a problem.

A reader only looks at the file's contents. What it returns may run a user's code, whose errors
must not pass for faults of the file.
"""

import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from nearsight.core.aliases import Floats, Ints, Label, Labels, State
from nearsight.core.checks import check_positive
from nearsight.core.errors import InputError
from nearsight.core.masked_states import MaskReader, has_mask
from nearsight.core.policy import NO_ACTION, Layout, Policy, TabularPolicy, rows_of_policy
from nearsight.core.problems import NO_PROBLEM, Outline
from nearsight.core.schedule import Schedule, ScheduledPolicy
from nearsight.core.simulator import Simulator, feature_sets
from nearsight.io.saved_features import (
    features_from_json,
    function_name,
    labels_from_json,
    weights_from_json,
)
from nearsight.io.saved_networks import network_from_json
from nearsight.learners.action_values.policies import LinearActionPolicy, sees_vectors
from nearsight.learners.counted_model import ObservedPolicy
from nearsight.learners.features import FeatureFunction, Features
from nearsight.learners.features.ranged import RangedFeatures
from nearsight.learners.simulator_features import bind_features, count_features
from nearsight.learners.state_values import check_lookahead
from nearsight.simulation.greedy import GreedyPolicy

Record: TypeAlias = Mapping[str, Any]
Binder: TypeAlias = Callable[[Outline], Policy]


class _UnmaskedPolicy(LinearActionPolicy):
    """Was learned from an environment's observations alone, and so is not shown their masks."""

    def _seen(self, state: State) -> State:
        return super()._seen(state[0] if has_mask(state) else state)


def read_record(record: Record) -> Binder:
    """Check a saved policy, and return a function that binds it to a problem."""
    match record["kind"]:
        case "table" | "schedule":
            return _read_table(record)
        case "state-values":
            return _read_state_values(record)
        case "network-values":
            return _read_network(record)
        case "action-values":
            return _read_action_values(record)
    raise InputError(f"it is of the unknown kind {record['kind']!r}")


def _read_table(record: Record) -> Binder:
    states, actions = (
        np.fromiter(labels_from_json(record[key]), object) for key in ("states", "actions")
    )
    orders = (
        _read_order(record, "state_order", states),
        _read_order(record, "action_order", actions),
    )
    layout = Layout(_read_components(record), *orders)
    policy: TabularPolicy
    if record["kind"] == "schedule":
        schedule = Schedule.from_lists(
            record["schedule"], n_states=len(states), n_actions=len(actions)
        )
        policy = ScheduledPolicy(states, actions, schedule, layout)
    else:
        choices, valid = record["choices"], {None, *range(len(actions))}
        if not isinstance(choices, list) or len(choices) != len(states) or set(choices) - valid:
            raise InputError("its choices must hold a position in actions, or null, for each state")
        positions = [NO_ACTION if choice is None else choice for choice in choices]
        policy = TabularPolicy(states, actions, np.array(positions, np.int32), layout)

    def bind(problem: Outline) -> Policy:
        if problem.model:
            rows_of_policy(problem.model, policy)
        elif problem.simulator:
            _check_actions(list(dict.fromkeys(policy.values())), problem, in_order=False)
            if record.get("complete") is False:
                return ObservedPolicy.of(policy, problem.simulator)
        return policy

    return bind


def _read_order(record: Record, key: str, labels: Labels) -> Ints | None:
    if record.get(key) is None:
        return None
    if sorted(record[key]) != list(range(len(labels))):
        raise InputError(f"its {key} must hold each position once")
    return np.array(record[key], int)


def _read_state_values(record: Record) -> Binder:
    actions, features, weights = _read_linear(record, by_name="own")
    weight = check_positive("lookahead_weight", record["lookahead_weight"], or_zero=True)

    def bind(problem: Outline) -> Policy:
        simulator = _require_simulator(problem, "looks ahead")
        _check_actions(actions, problem, in_order=True)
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
        )

    return bind


def _read_network(record: Record) -> Binder:
    actions, bound = labels_from_json(record["actions"]), network_from_json(record)

    def bind(problem: Outline) -> Policy:
        simulator = _require_simulator(problem, "looks ahead")
        _check_actions(actions, problem, in_order=True)
        return bound(simulator)

    return bind


def _read_action_values(record: Record) -> Binder:
    actions, saved, weights = _read_linear(record, by_name="function")
    needs_legal, components = record["legal"], _read_components(record)
    if weights.ndim != 2 or len(weights) != len(actions):
        raise InputError("its weights must hold one list for each action")

    def bind(problem: Outline) -> Policy:
        legal = problem.simulator.legal if problem.simulator else None
        if needs_legal and _require_simulator(problem, "plays legal actions").legal is None:
            raise InputError("it plays legal actions, and the simulator has no function legal")
        if problem.simulator or problem.model:
            # A log may have missed some actions, whereas a simulator shows them all.
            _check_actions(actions, problem, in_order=legal is not None, every=components is None)
        if isinstance(saved, str):
            simulator = _require_simulator(problem, "uses a function as its features")
            features = _own_function(simulator, saved, weights.shape[1])
        else:
            features = saved
        is_unmasked = isinstance(legal, MaskReader) and not needs_legal and components is None
        policy = (_UnmaskedPolicy if is_unmasked else LinearActionPolicy)(
            features=features,
            action_labels=actions,
            legal=None if is_unmasked else legal,
            weights=weights,
            components=components,
        )
        if problem is not NO_PROBLEM and sees_vectors(features):
            _check_dimensions(policy, problem.some_state())
        return policy

    return bind


def _read_components(record: Record) -> tuple[str, ...] | None:
    if (names := record.get("components")) is None:
        return None
    are_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not (are_text and 0 < len(set(names)) == len(names)):
        raise InputError("its components must be a list of distinct names")
    return tuple(names)


def _read_linear(record: Record, *, by_name: str) -> tuple[list[Label], str | Features, Floats]:
    """Return actions, features and weights. Features of the kind `by_name` are just a name."""
    actions, weights = labels_from_json(record["actions"]), weights_from_json(record["weights"])
    if record["features"]["kind"] == by_name:
        return actions, str(record["features"]["name"]), weights
    features, n_features = features_from_json(record["features"])
    if weights.shape[-1] != n_features:
        raise InputError(f"it has {weights.shape[-1]} weights, for {n_features} features")
    return actions, features, weights


def _require_simulator(problem: Outline, reason: str) -> Simulator:
    if problem.simulator is None:
        raise InputError(f"it {reason}, so give the simulator that it was made for as the problem")
    return problem.simulator


def _check_actions(
    actions: list[Label], problem: Outline, *, in_order: bool, every: bool = False
) -> None:
    """Require that the problem offers the actions, and if `every`, that it offers no others."""
    offered = problem.actions
    match = set(actions) == set(offered) if every else set(actions) <= set(offered)
    if not match or (in_order and actions != offered):
        raise InputError(
            f"its actions are {reprlib.repr(actions)} ({len(actions)} in all), "
            f"but the problem's are {reprlib.repr(offered)} ({len(offered)})"
        )


def _check_dimensions(policy: LinearActionPolicy, state: State) -> None:
    if isinstance(policy.features, RangedFeatures):
        policy.features._matrix([policy._seen(state)])
    else:
        policy.features._function()(policy._seen(state))


def _own_function(simulator: Simulator, name: str, n_features: int) -> Features:
    for own in feature_sets(simulator).values():
        if function_name(own.function) == name and count_features(simulator, own) == n_features:
            return FeatureFunction(own.function)
    raise InputError(
        f"it needs {n_features} features from a function named {name!r}; "
        "make that function the features of the Simulator"
    )
