"""Rules that choose actions."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from nearsight.core.aliases import Floats, Ints, Label, Labels, State
from nearsight.core.checks import (
    accepts_state,
    call_text,
    check_takes_state,
    takes_step,
    with_step,
)
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.records import Record, labels_to_json, states_to_json, unsavable
from nearsight.core.states import listed_key, without_dataclasses
from nearsight.core.streams import Player

if TYPE_CHECKING:
    from nearsight.core.simulator import Simulator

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
    """A rule that chooses an action in each state.

    Attributes
    ----------
    learned_from
        A fingerprint of the rows of the log that it was learned from, if it was.
    """

    learned_from: str | None = None
    _rule_compiles: ClassVar[bool] = False

    @abstractmethod
    def action(self, state: State, step: int | None = None) -> Label:
        """Return the action to take in `state`, after `step` earlier steps of the episode.

        Most policies ignore the step. Those that depend on it act as at step 0 if it is left out.
        """

    def actions(self, states: Iterable[State], step: int | None = None) -> list[Label]:
        """Return the action to take in each of many states."""
        if step is None:
            return list(map(self.action, states))
        rule = self._rule()
        return [rule(state, step) for state in states]

    @property
    def uses_step(self) -> bool:
        """Whether a policy that nearsight found may act differently at different steps."""
        return self._without_step() is not None

    def with_learned_from(self, fingerprint: str | None) -> Self:
        """Return a copy that names the log that it was learned from."""
        marked = copy.copy(self)
        vars(marked)["learned_from"] = fingerprint
        return marked

    def _rule(self) -> Callable[[State, int], Label]:
        """Return a function of the state and the step. A user's subclass may lack the step."""
        return with_step(self.action)

    def _player(self, simulator: Simulator) -> Player | None:
        """Return a faster way to play on a simulator than to ask `_rule` at every step."""
        return None

    @property
    def _may_use_step(self) -> bool:
        """Whether it must be asked at every step of a horizon, in order to be tabulated."""
        return takes_step(self.action)

    def _without_step(self) -> Policy | None:
        """Return a simpler form of a learned policy that depends on the step, if it is one."""
        return None

    def _record(self) -> Record:
        """Return what a saved file holds: the policy's `kind`, and the keys of that kind."""
        raise unsavable(f"a {type(self).__name__}")

    def _choices_at(self, points: Floats, names: Sequence[str] | None) -> tuple[Ints, list[Label]]:
        """Decide at vectors whose numbers may have names. Return positions in a list of actions."""
        return np.arange(len(points)), list(map(self.action, points))


@dataclass(frozen=True)
class FunctionPolicy(Policy):
    """A user's plain function from state to action."""

    function: Callable[..., Label]
    _rule_compiles: ClassVar[bool] = True
    _may_use_step = False

    def action(self, state: State, step: int | None = None) -> Label:
        return self.function(state)

    def _rule(self) -> Callable[[State, int], Label]:
        return with_step(self.function)

    def _record(self) -> Record:
        raise InputError(
            "this policy is your own function, which cannot be saved, because a file holds no "
            "code; call the function itself, or save the tree that simplify makes of it"
        )


class StepFunctionPolicy(FunctionPolicy):
    """A user's function of the state and the step. On a model, `over_steps` tabulates it."""

    _may_use_step = uses_step = True

    def action(self, state: State, step: int | None = None) -> Label:
        return self._of_state_alone(state) if step is None else self._rule()(state, step)

    @cached_property
    def _of_state_alone(self) -> Callable[[State], Label]:
        limit = f"on a model or a log, {call_text(self.function)} gets the step only with a horizon"
        if not accepts_state(self.function):
            raise InputError(f"{limit}; here a policy must be a function of the state alone")
        note(f"{limit}, so here step keeps its default throughout")
        return self.function


class TabularPolicy(Policy, Mapping[Label, Label]):
    """A policy that is also a read-only mapping from state labels to action labels.

    `choices` holds each state's position in `action_labels`, or `NO_ACTION` for a terminal state,
    which the mapping leaves out.
    """

    _may_use_step = False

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

    def action(self, state: State, step: int | None = None) -> Label:
        return self._table[self._listed(state)]

    def _listed(self, state: State) -> Label:
        """Return a state as the table has it, where an array or a dictionary is a tuple."""
        with suppress(TypeError):  # It cannot be hashed.
            if state in self._table:
                return state
        if (key := listed_key(state, self._table)) in self._table:
            return key
        raise InputError(f"the policy has no action for state {state!r}: terminal or unknown")

    def _record(self) -> Record:
        choices = [None if choice == NO_ACTION else choice for choice in self.choices.tolist()]
        return {"kind": "table", **self._labels_record(), "choices": choices}

    def _labels_record(self) -> Record:
        layout = {
            key: list(value) for key, value in self.layout._asdict().items() if value is not None
        }
        if any(map(is_dataclass, self.states[:1])) and len(set(map(type, self.states))) == 1:
            layout["components"] = [field.name for field in fields(self.states[0])]
        states, actions = states_to_json(self.states), labels_to_json(self.action_labels)
        return {"states": states, "actions": actions, **layout}

    def __getitem__(self, state: Label) -> Label:
        return self._table[state if state in self._table else without_dataclasses(state)]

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
        check_takes_state(given, name, ", or of (state, step)")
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
