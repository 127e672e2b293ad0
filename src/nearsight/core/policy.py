"""Rules that choose actions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints, Label, Labels, State
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.signatures import accepts_state, call_text, check_takes_state, takes_step
from nearsight.core.states import state_label

NO_ACTION = -1


class Layout(NamedTuple):
    """How to show a table of states, with the fields of `Model` that say so."""

    components: tuple[str, ...] | None = None
    state_order: Ints | None = None
    action_order: Ints | None = None

    @classmethod
    def of(cls, model: Model) -> Layout:
        return cls(model.components, model.state_order, model.action_order)


PLAIN = Layout()


class Policy(ABC):
    """A rule that chooses an action in each state."""

    # The checksum of the log that it was learned from, on which no row is held out from it.
    _learned_from: str | None = None

    @abstractmethod
    def action(self, state: State) -> Label:
        """Return the action to take in `state`."""

    def actions(self, states: Iterable[State]) -> list[Label]:
        """Return the action to take in each of many states."""
        return list(map(self.action, states))

    def _choices_at(self, points: Floats, names: Sequence[str] | None) -> tuple[Ints, list[Label]]:
        """Decide at vectors whose numbers may have names. Return positions in a list of actions."""
        return np.arange(len(points)), list(map(self.action, points))


@dataclass(frozen=True)
class FunctionPolicy(Policy):
    """A user's plain function from state to action."""

    function: Callable[[State], Label]

    def action(self, state: State) -> Label:
        return self.function(state)


@dataclass(frozen=True)
class StepFunctionPolicy(Policy):
    """A user's function of the state and `step`, which `over_steps` turns into a schedule."""

    function: Callable[..., Label]

    def action(self, state: State) -> Label:
        return self._without_step(state)

    @cached_property
    def _without_step(self) -> Callable[[State], Label]:
        limit = f"{call_text(self.function)} is given the step only with a horizon on a model"
        if not accepts_state(self.function):
            raise InputError(f"{limit}; here a policy must be a function of the state alone")
        note(f"{limit}, so here step keeps its default throughout")
        return self.function


class TabularPolicy(Policy, Mapping[Label, Label]):
    """A policy that is also a read-only mapping from state labels to action labels.

    `choices` holds each state's position in `action_labels`, or `NO_ACTION` for a terminal state,
    which the mapping leaves out.
    """

    def __init__(
        self, states: Labels, actions: Labels, choices: Ints, layout: Layout = PLAIN
    ) -> None:
        self.states, self.action_labels, self.choices = states, actions, choices
        self.layout = layout

    @cached_property
    def _table(self) -> dict[Label, Label]:
        acting = self.choices != NO_ACTION
        chosen = self.action_labels[self.choices[acting]]
        return dict(zip(self.states[acting].tolist(), chosen.tolist(), strict=True))

    def action(self, state: State) -> Label:
        return self._table[self._listed(state)]

    def _listed(self, state: State) -> Label:
        """Return a state as the table has it, where an array or a dictionary is a tuple."""
        with suppress(TypeError):  # It cannot be hashed.
            if state in self._table:
                return state
        if (label := state_label(state)) in self._table:
            return label
        raise InputError(f"the policy has no action for state {state!r}: terminal or unknown")

    def __getitem__(self, state: Label) -> Label:
        return self._table[state]

    def __iter__(self) -> Iterator[Label]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        return f"TabularPolicy({self._table if len(self.states) <= 20 else f'{len(self)} states'})"


def policy_from_rows(model: Model, rows: Ints) -> TabularPolicy:
    """Label the choice of one row for each state, which is `NO_ACTION` in a terminal state."""
    choices = np.full(model.n_states, NO_ACTION, np.int32)
    acting = rows != NO_ACTION
    choices[acting] = model.row_actions[rows[acting]]
    return TabularPolicy(model.states, model.actions, choices, Layout.of(model))


def as_policy(given: Any, name: str = "policy") -> Policy:
    """Accept a policy, a mapping from state to action, or a function."""
    if isinstance(given, Policy):
        return given
    if isinstance(given, Mapping):
        return policy_from_mapping(given)
    if callable(given) and not isinstance(given, type):
        if takes_step(given):
            return StepFunctionPolicy(given)
        check_takes_state(given, name, ", or with a horizon of (state, step)")
        return FunctionPolicy(given)
    raise InputError(
        f"{name} must be a function or a mapping from state to action, or a Policy such as a "
        f"result's .policy; got a {type(given).__name__}"
    )


def policy_from_mapping(table: Mapping[Label, Label]) -> TabularPolicy:
    """Wrap a user's own table of actions."""
    for state, action in table.items():
        if not isinstance(action, Hashable):
            raise InputError(f"the action of state {state!r} must be one label, got {action!r}")
    states, actions = (np.fromiter(part, object, len(table)) for part in (table, table.values()))
    return TabularPolicy(states, actions, np.arange(len(table)))


def rows_of_policy(model: Model, policy: Policy | Mapping[Label, Label]) -> Ints:
    """Return the row that `policy` plays in each state, or `NO_ACTION` in a terminal one."""
    choices = _choices(model, policy)
    played = np.flatnonzero(model.row_actions == choices[model.row_states])
    rows = np.full(model.n_states, NO_ACTION, np.int64)
    rows[model.row_states[played]] = played
    stuck = np.flatnonzero((rows == NO_ACTION) & ~model.terminal)
    if stuck.size:
        state = model.states[stuck[:1]].tolist()[0]
        offered = model.actions[model.row_actions[model.row_states == stuck[0]]].tolist()
        action = policy.get(state) if isinstance(policy, Mapping) else policy.action(state)
        is_left_out = isinstance(policy, Mapping) and state not in policy
        raise InputError(
            f"the policy has no available action for state {state!r}: it "
            f"{'leaves that state out' if is_left_out else f'gives {action!r:.80}'}, "
            f"and the model offers {offered}"
        )
    return rows


def _choices(model: Model, policy: Policy | Mapping[Label, Label]) -> Ints:
    if (
        isinstance(policy, TabularPolicy)
        and policy.states is model.states
        and policy.action_labels is model.actions
    ):
        return policy.choices
    choose = policy.get if isinstance(policy, Mapping) else policy.action
    position = {action: index for index, action in enumerate(model.actions.tolist())}
    choices = np.full(model.n_states, NO_ACTION, np.int32)
    asked = model.row_states[model.row_actions != NO_ACTION]
    asked = asked[np.diff(asked, prepend=-1) > 0]
    choices[asked] = [
        position.get(action, NO_ACTION) if isinstance(action, Hashable) else NO_ACTION
        for action in map(choose, model.states[asked].tolist())
    ]
    return choices
