"""Reading each kind of saved policy, and binding it to a problem.

A reader only looks at the file's contents. What it returns may run a user's code, whose errors
must not pass for faults of the file.
"""

from pkgutil import resolve_name

import numpy as np

from nearsight.core.aliases import Floats, Ints, Label, Labels, State
from nearsight.core.errors import InputError
from nearsight.core.masked_states import MaskReader, has_mask
from nearsight.core.policy import NO_ACTION, Layout, Policy, TabularPolicy, rows_of_policy
from nearsight.core.problems import NO_PROBLEM, Binder, Outline
from nearsight.core.records import (
    Record,
    check_saved_actions,
    components_from_json,
    labels_from_json,
    weights_from_json,
)
from nearsight.core.schedule import Schedule, ScheduledPolicy
from nearsight.core.simulator import Simulator, feature_sets
from nearsight.learners.action_values.policies import LinearActionPolicy, sees_vectors
from nearsight.learners.counted_model import ObservedPolicy
from nearsight.learners.features import FeatureFunction, Features
from nearsight.learners.features.binding import count_features
from nearsight.learners.features.grids import RangedFeatures
from nearsight.learners.features.specs import features_from_json, function_name

# Each kind is read by a function beside its class, which is imported only when it is needed.
READERS = {
    "table": "io.policies.records:_read_table",
    "schedule": "io.policies.records:_read_table",
    "action-values": "io.policies.records:_read_action_values",
    "state-values": "learners.features.binding:read_state_values",
    "network-values": "learners.neural.policy:read_network_values",
    "by-step": "learners.horizon:read_by_step",
}


class _UnmaskedPolicy(LinearActionPolicy):
    """Was learned from an environment's observations alone, and so is not shown their masks."""

    def _seen(self, state: State) -> State:
        return super()._seen(state[0] if has_mask(state) else state)


def read_record(record: Record) -> Binder:
    """Check a saved policy, and return a function that binds it to a problem."""
    if record["kind"] not in READERS:
        raise InputError(f"it is of the unknown kind {record['kind']!r}")
    reader = resolve_name(f"nearsight.{READERS[record['kind']]}")
    return reader(record, read_record) if "policy" in record else reader(record)


def _read_table(record: Record) -> Binder:
    states, actions = (
        np.fromiter(labels_from_json(record[key]), object) for key in ("states", "actions")
    )
    orders = (
        _read_order(record, "state_order", states),
        _read_order(record, "action_order", actions),
    )
    layout = Layout(components_from_json(record), *orders)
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
            check_saved_actions(
                list(dict.fromkeys(policy.values())), problem.actions, in_order=False
            )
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


def _read_action_values(record: Record) -> Binder:
    actions, saved, weights = _read_linear(record, by_name="function")
    needs_legal, components = record["legal"], components_from_json(record)
    if weights.ndim != 2 or len(weights) != len(actions):
        raise InputError("its weights must hold one list for each action")

    def bind(problem: Outline) -> Policy:
        legal = problem.simulator.legal if problem.simulator else None
        if needs_legal and problem.simulator_for("plays legal actions").legal is None:
            raise InputError("it plays legal actions, and the simulator has no function legal")
        if problem.simulator or problem.model:
            # A log may have missed some actions, whereas a simulator shows them all.
            check_saved_actions(
                actions, problem.actions, in_order=legal is not None, every=components is None
            )
        if isinstance(saved, str):
            simulator = problem.simulator_for("uses a function as its features")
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


def _read_linear(record: Record, *, by_name: str) -> tuple[list[Label], str | Features, Floats]:
    """Return actions, features and weights. Features of the kind `by_name` are just a name."""
    actions, weights = labels_from_json(record["actions"]), weights_from_json(record["weights"])
    if record["features"]["kind"] == by_name:
        return actions, str(record["features"]["name"]), weights
    features, n_features = features_from_json(record["features"])
    if weights.shape[-1] != n_features:
        raise InputError(f"it has {weights.shape[-1]} weights, for {n_features} features")
    return actions, features, weights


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
