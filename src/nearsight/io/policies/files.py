"""Saving policies as JSON, and binding them to a problem again.

A reader only looks at the file's contents. What it returns may run a user's code, whose errors
must not pass for faults of the file.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from nearsight.core.aliases import Ints, Label, Labels
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError
from nearsight.core.files import written_atomically
from nearsight.core.policy import NO_ACTION, Layout, Policy, TabularPolicy, rows_of_policy
from nearsight.core.problems import NO_PROBLEM, Binder, Outline, Problem, outline
from nearsight.core.records import (
    Record,
    check_saved_actions,
    components_from_json,
    labels_from_json,
    labels_to_json,
    states_to_json,
    unsavable,
)
from nearsight.core.schedule import ScheduledPolicy
from nearsight.core.solver import Solver
from nearsight.environments.reading import checked_problem
from nearsight.learners.counted_model import ObservedPolicy
from nearsight.learners.features import Features, OneHot, as_features
from nearsight.learners.features.binding import chosen_features
from nearsight.learners.features.lookup import lookup_key

FORMAT, VERSION = "nearsight-policy", 1
MAX_BYTES = 2**30
# Each kind is read by a function beside its class, which is imported only when it is needed.
READERS = {
    "table": "io.policies.files:_read_table",
    "schedule": "io.policies.files:_read_table",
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


def save_policy(policy: Policy | Mapping[Label, Label], path: str | os.PathLike[str]) -> None:
    """Write a policy, or a mapping from state to action, to a JSON file, whole or not at all.

    The file holds no code: a simulator's own features are saved by name.

    Raises
    ------
    InputError
        If the policy needs code to act, such as a regressor, or its labels are not numbers,
        text or tuples of them.
    """
    described = policy if isinstance(policy, Policy) else _as_table(policy)
    record = {"format": FORMAT, "version": VERSION, **described._record()}
    if described.learned_from:
        record["learned_from"] = described.learned_from
    encode = json.JSONEncoder(allow_nan=False, default=np.generic.item).encode
    text = "{\n" + ",\n".join(f'  "{key}": {encode(record[key])}' for key in record) + "\n}\n"
    if len(text) > MAX_BYTES:
        raise InputError(f"cannot write {path}: a saved policy is limited to {MAX_BYTES:,} bytes")
    with written_atomically(path) as draft:
        draft.write_text(text, encoding="utf-8")


def load_policy(path: str | os.PathLike[str], problem: Problem | Any = None) -> Policy:
    """Read a policy that `save_policy` wrote, or that of a folder of results.

    Parameters
    ----------
    problem
        What the policy is to play, in any form that `solve` takes; a mismatch is refused. It is
        required if the policy looks ahead with a simulator, or uses its features or its legal
        actions. A policy that looks ahead does so with this one, wherever it is played later.
    """
    problem = None if problem is None else checked_problem(problem)
    path = policy_file(path)
    record = _read_json(path)
    try:
        policy = _parsed(record)(NO_PROBLEM if problem is None else outline(problem))
    except InputError as error:
        raise type(error)(f"cannot use the policy in {path}: {error}") from None
    if isinstance(source := record.get("learned_from"), str):
        policy = policy.with_learned_from(source)
    return policy


def policy_file(path: str | os.PathLike[str]) -> Path:
    """Return the path itself, or the saved policy in it if it is a folder of results."""
    return Path(path, "policy.json") if Path(path).is_dir() else Path(path)


def check_savable(problem: Problem, solver: Solver | str | None) -> None:
    """Refuse, before any training, a job whose policy `save_policy` would refuse."""
    shown = outline(problem)
    labels_to_json(shown.actions)
    if shown.states is not None:
        states_to_json(shown.states)
        return
    if getattr(solver, "regressor", None) is not None:
        raise unsavable("a regressor")
    if (given := getattr(solver, "features", None)) is None:
        return
    features = chosen_features(shown.simulator, given) if shown.simulator else as_features(given)
    if isinstance(features, Features):
        features._record()
    if shown.simulator and isinstance(features, OneHot) and features.group is None:
        labels_to_json([lookup_key(shown.some_state())])


def _as_table(table: Any) -> TabularPolicy:
    if not isinstance(table, Mapping):
        raise InputError(
            "policy must be a Policy or a mapping from state to action, not a "
            f"{type(table).__name__}; a result holds its own in .policy"
        )
    if not table:
        raise InputError("the policy is an empty mapping; give an action for each state")
    labels_to_json(list(table.values()))  # refuses an action that could not be hashed below
    positions = {action: index for index, action in enumerate(dict.fromkeys(table.values()))}
    choices = np.array([positions[action] for action in table.values()])
    return TabularPolicy(np.fromiter(table, object), np.fromiter(positions, object), choices)


def _read_json(path: Path) -> Record:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES:,} bytes")
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a saved policy: {error}") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise InputError(f'{path} is not a saved policy: it lacks "format": "{FORMAT}"')
    version = check_count(f"the version in {path}", record.get("version"))
    if version > VERSION:
        raise InputError(
            f"{path} has format version {version}, and this nearsight reads up to {VERSION}; "
            "upgrade nearsight"
        )
    return record


def _parsed(record: Record) -> Binder:
    try:
        return read_record(record)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"it lacks the key {error}") from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"it is malformed ({error})") from None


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
