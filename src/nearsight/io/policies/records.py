"""Reading each kind of saved policy, and binding it to a problem.

A reader only looks at the file's contents. What it returns may run a user's code, whose errors
must not pass for faults of the file.
"""

from pkgutil import resolve_name

import numpy as np

from nearsight.core.aliases import Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.policy import NO_ACTION, Layout, Policy, TabularPolicy, rows_of_policy
from nearsight.core.problems import Binder, Outline
from nearsight.core.records import (
    Record,
    check_saved_actions,
    components_from_json,
    labels_from_json,
)
from nearsight.core.schedule import ScheduledPolicy
from nearsight.learners.counted_model import ObservedPolicy

# Each kind is read by a function beside its class, which is imported only when it is needed.
READERS = {
    "table": "io.policies.records:_read_table",
    "schedule": "io.policies.records:_read_table",
    "action-values": "learners.action_values.policies:read_action_values",
    "state-values": "learners.features.binding:read_state_values",
    "network-values": "learners.neural.policy:read_network_values",
    "actor": "learners.actor_critic.policy:read_actor",
    "rule": "learners.policy_search.rules:read_rule",
    "grid": "learners.boxes.grid:read_grid",
    "by-step": "learners.horizon:read_by_step",
    "priced": "learners.prices:read_priced",
    "tree": "learners.trees.policy:read_tree",
}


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
        policy = ScheduledPolicy.from_record(record, states, actions, layout)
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
