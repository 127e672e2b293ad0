"""Results as the JSON objects that `--json` prints."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.core.explanation import Explanation, shown_order
from nearsight.core.labels import split_states
from nearsight.core.policy import NO_ACTION, TabularPolicy
from nearsight.core.results import Comparison, Result, Solution, Tuning

if TYPE_CHECKING:
    from nearsight.analysis.variants import Variants

_OF_A_POLICY = (
    "warning", "score", "random_play", "current", "improvement", "advice", "planning_discount",
    "method", "steps", "seconds", "coverage", "polishing", "earlier_iterate",
)  # fmt: skip


def json_text(record: Mapping[str, Any]) -> str:
    """Write strict JSON, in which a number that is not finite is null."""
    lenient = json.dumps(record, default=_plain)
    return json.dumps(json.loads(lenient, parse_constant=lambda _: None))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return dict(value) if isinstance(value, Mapping) else str(value)


def objective_record(result: Result) -> dict[str, Any]:
    keys = "discount", "average", "horizon", "per_time", "uniform_start", "minimize", "notes"
    return _fields(result, *keys)


def solution_record(found: Solution) -> dict[str, Any]:
    own = _fields(found, "status", "lookahead_weight", "iterations", "loss_bound", "weights")
    own |= _fields(found, "parameters", "limits", "prices", "bound")
    own["trade_off"] = [solution_record(replace(one, trade_off=())) for one in found.trade_off]
    return _policy_record(found) | own


def tuning_record(found: Tuning) -> dict[str, Any]:
    own = _fields(found, "verdict", "settings", "baseline", "baseline_settings", "gain", "seed")
    own["predicted_discount"] = found.predicted_discount
    own["loss_bound"] = found.loss_bounds.get(found.planning_discount)
    return _policy_record(found) | own | _fields(found, "candidates", "trials")


def comparison_record(found: Comparison) -> dict[str, Any]:
    """Hold every field, since a log adds what it cannot judge."""
    return {key: item for key, item in vars(found).items() if key != "final_rewards"}


def explanation_record(why: Explanation, found: Solution) -> dict[str, Any]:
    model = why.model
    actions = shown_order(model.action_order, len(model.actions))
    columns = {
        "state": model.states,
        "action": action_labels(model.actions, why.choices),
        "value": why.values,
        "runner_up": action_labels(model.actions, why.runners_up),
        "margin": why.margins,
        "share": why.occupancy,
        "action_values": why.action_values[:, actions],
    }
    outcome = _fields(found, "score", "current", "improvement", "advice", "warning", "notes")
    return (
        objective_record(why)
        | outcome
        | {
            "step": why.step,
            "components": model.components,
            "actions": model.actions[actions],
            "reward_ranges": {str(action): ends for action, ends in why.reward_ranges.items()},
            "rows": rows_of(columns, shown_order(model.state_order, model.n_states)),
        }
    )


def named_values(found: Solution) -> tuple[str, Floats | None]:
    """Only a model gives true values."""
    if found.values is None and not isinstance(found, Tuning):
        return "estimated_value", found.fitted_values
    return "value", found.values


def action_labels(actions: Labels, choices: Ints) -> Labels:
    return np.where(choices == NO_ACTION, np.array(None), actions[choices].astype(object))


def rows_of(columns: dict[str, Any], order: Ints) -> list[dict[str, Any]]:
    cells = (column[order].tolist() for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def _policy_record(found: Solution) -> dict[str, Any]:
    record = _fields(found, *_OF_A_POLICY) | objective_record(found)
    policy = found.policy
    if found.horizon:
        record["depends_on_step"] = policy is not None and policy.uses_step
    if not isinstance(policy, TabularPolicy):
        return record
    order = shown_order(policy.layout.state_order, len(policy.states))
    keys = [str(state) for state in policy.states[order].tolist()]
    actions = action_labels(policy.action_labels, policy.choices)
    chosen = zip(keys, actions[order].tolist(), policy.choices[order].tolist(), strict=True)
    record["policy"] = {key: action for key, action, choice in chosen if choice != NO_ACTION}
    given = dict([named_values(found), ("relative_value", found.relative_values)])
    numbers = {name: values for name, values in given.items() if values is not None}
    for name, values in numbers.items():
        record[f"{name}s"] = dict(zip(keys, values[order].tolist(), strict=True))
    # A key in JSON is text, from which the parts of a tuple could not be read back.
    if keys and isinstance(policy.states[order[0]], tuple):
        record["components"] = list(split_states(policy.states, policy.layout.components))
        record["rows"] = rows_of({"state": policy.states, "action": actions} | numbers, order)
    return record


def _fields(result: Result, *keys: str) -> dict[str, Any]:
    return {key: getattr(result, key) for key in keys}


def tree_record(found: Any) -> dict[str, Any]:
    rules = [{"if": test or None, "action": action} for test, action in found.policy.rules()]
    return solution_record(found) | {"rules": rules}


def variants_record(variants: "Variants") -> dict[str, Any]:
    each = zip(variants.values, variants.changes, variants.solutions, strict=True)
    record: dict[str, Any] = {
        "vary": variants.name,
        "variants": [
            {"value": value, "changed_states": changed} | solution_record(found)
            for value, changed, found in each
        ],
    }
    if policies := variants.policies:
        actions = action_labels(policies[0].action_labels, variants.choices).T
        columns = {"state": policies[0].states, "actions": actions}
        record["changes"] = rows_of(columns, variants.changing_states)
    return record
