"""Models from the tables that some Gymnasium environments publish, such as Taxi's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nearsight.core.aliases import Label, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import label_array
from nearsight.core.model import Model
from nearsight.core.notes import keeps_notes
from nearsight.models.assembly import Transitions


def is_gym_table(value: Any) -> bool:
    """Tell whether ``value[state][action]`` lists (probability, next state, reward, terminated)."""
    for _ in ("state", "action", "outcome"):
        if isinstance(value, str) or not isinstance(value, Mapping | Sequence):
            return False
        parts = value.values() if isinstance(value, Mapping) else value
        value = next((part for part in parts if not hasattr(part, "__len__") or len(part)), None)
    return isinstance(value, tuple | list) and len(value) == 4


@keeps_notes
def table_model(table: Any) -> Model:
    """Read such a table alone, which says nothing of the start."""
    return table_moves(table).model()


def table_moves(
    table: Any,
    states: Labels | None = None,
    actions: Labels | None = None,
    *,
    is_whole: bool = False,
) -> Transitions:
    """List the outcomes. States and actions are the table's keys, unless they are given."""
    try:
        return _moves(table, states, actions, is_whole)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            "P[state][action] must list (probability, next state, reward, terminated) for every "
            f"state and action: {error!r}"
        ) from None


def _moves(
    table: Any, states: Labels | None, actions: Labels | None, is_whole: bool
) -> Transitions:
    state_at = _positions(_keys(table) if states is None else states.tolist())
    action_at = _positions([] if actions is None else actions.tolist())
    listed = [
        (state_at[state], action_at.setdefault(action, len(action_at)), *outcome)
        for state in list(state_at)
        for action in (list(action_at) if is_whole else _keys(table[state]))
        for outcome in table[state][action]
    ]
    origins, choices, probabilities, reached, rewards, ends = zip(*listed, strict=True)
    if states is None:
        for state in reached:
            state_at.setdefault(state, len(state_at))
    return Transitions(
        states=label_array(list(state_at)),
        actions=label_array(list(action_at)),
        origins=np.array(origins, np.int32),
        choices=np.array(choices, np.int32),
        destinations=np.array([state_at[state] for state in reached], np.int32),
        probabilities=np.array(probabilities, np.float64),
        rewards=np.array(rewards, np.float64),
        ends=np.array(ends, bool),
    )


def _keys(level: Any) -> list[Label]:
    return list(level if isinstance(level, Mapping) else range(len(level)))


def _positions(labels: list[Label]) -> dict[Label, int]:
    return {label: position for position, label in enumerate(labels)}
