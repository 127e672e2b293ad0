"""Policies that depend on the step as well as the state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np

from nearsight.core.aliases import Ints, Label, Labels, State
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.policy import (
    NO_ACTION,
    PLAIN,
    FunctionPolicy,
    Layout,
    Policy,
    TabularPolicy,
    policy_from_rows,
    rows_of_policy,
)
from nearsight.core.records import Record

MAX_STEPS = 1_000_000
# A change takes about as much memory as this many choices in a whole vector.
_CHANGE_SIZE = 9


@dataclass(frozen=True, kw_only=True, eq=False)
class Schedule:
    """Each state's choice at each step: a position among the actions, or `NO_ACTION`.

    It keeps whole vectors at a few key steps and only the changes in between.

    Attributes
    ----------
    key_steps, key_choices
        Shapes (n_keys,) and (n_keys, n_states). The steps rise from 0.
    change_steps, change_states, change_choices
        From that step on, that state makes that choice. In order of step, then of state.
    """

    steps: int
    key_steps: Ints
    key_choices: Ints
    change_steps: Ints
    change_states: Ints
    change_choices: Ints

    @classmethod
    def from_lists(cls, record: Mapping[str, Any], *, n_states: int, n_actions: int) -> Schedule:
        """Rebuild a schedule from `as_lists`, and refuse one that is not sound."""
        steps = check_count("the schedule's steps", record.get("steps"), most=MAX_STEPS)
        key_steps = _read(record, "key_steps", range(steps))
        change_steps = _read(record, "change_steps", range(1, steps))
        choices = range(NO_ACTION, n_actions)
        schedule = cls(
            steps=steps,
            key_steps=key_steps,
            key_choices=_read(record, "key_choices", choices, (len(key_steps), n_states)),
            change_steps=change_steps,
            change_states=_read(record, "change_states", range(n_states), change_steps.shape),
            change_choices=_read(record, "change_choices", choices, change_steps.shape),
        )
        places = change_steps * np.int64(n_states) + schedule.change_states
        rising = (np.diff(key_steps) > 0).all() and (np.diff(places) > 0).all()
        if not rising or 0 not in key_steps or np.isin(change_steps, key_steps).any():
            raise InputError("the schedule's steps must rise from 0, with no choice given twice")
        return schedule

    def as_lists(self) -> dict[str, Any]:
        """Return the fields as JSON can hold them."""
        return {part.name: np.asarray(getattr(self, part.name)).tolist() for part in fields(self)}

    @property
    def is_stationary(self) -> bool:
        return len(self.key_steps) == 1 and not len(self.change_steps)

    def choices_at(self, step: int) -> Ints:
        """Return every state's choice at `step`."""
        key = self._key_before(step)
        limits = np.array([self.key_steps[key], step], self.change_steps.dtype)
        since = slice(*self.change_steps.searchsorted(limits, "right"))
        states, latest = np.unique(self.change_states[since][::-1], return_index=True)
        choices = self.key_choices[key].astype(np.int32)
        choices[states] = self.change_choices[since][::-1][latest]
        return choices

    def choice(self, state: int, step: int) -> int:
        """Return the choice at `step` of the state in position `state`."""
        key, (places, choices) = self._key_before(step), self._changes_by_state
        origin = int(state) * self.steps
        latest = places.searchsorted(origin + int(step), "right") - 1
        if latest >= 0 and places[latest] > origin + int(self.key_steps[key]):
            return int(choices[latest])
        return int(self.key_choices[key, state])

    def stretches_backwards(self, steps: int | None = None) -> Iterator[tuple[Ints, int]]:
        """Yield the choices, and for how many steps they hold, from the last step to the first.

        `steps` leaves out all but that many first steps.
        """
        end = self.steps if steps is None else steps
        self._key_before(end - 1)
        begins = np.union1d(self.key_steps, self.change_steps)
        for begin in begins[begins < end][::-1].tolist():
            yield self.choices_at(begin), end - begin
            end = begin

    def changes(self) -> Iterator[tuple[int, Ints, Ints]]:
        """Yield each step at which any states change their choices, those states, and to what."""
        before = self.choices_at(0)
        for step in np.union1d(self.key_steps, self.change_steps)[1:].tolist():
            choices = self.choices_at(step)
            changed = np.flatnonzero(choices != before)
            yield step, changed, choices[changed]
            before = choices

    @cached_property
    def _changes_by_state(self) -> tuple[Ints, Ints]:
        places = self.change_states * np.int64(self.steps) + self.change_steps
        order = np.argsort(places)
        return places[order], self.change_choices[order]

    def _key_before(self, step: int) -> int:
        if not isinstance(step, int | np.integer) or not 0 <= step < self.steps:
            raise InputError(
                f"step must be a whole number from 0 to {self.steps - 1:,}, since the policy "
                f"was planned for {self.steps:,} steps; got {step!r}"
            )
        return int(self.key_steps.searchsorted(np.int32(step), "right")) - 1


class ScheduleRecorder:
    """Gathers a `Schedule` from the last step to the first, as backward induction finds it."""

    def __init__(self, steps: int, n_actions: int) -> None:
        self._steps, self._type = steps, np.min_scalar_type(-max(n_actions, 1))
        self._keys: list[tuple[int, Ints]] = []
        self._changes: list[tuple[int, Ints, Ints]] = []
        self._since_key = 0

    def record(self, step: int, choices: Ints, changed: Ints) -> None:
        """Note the `choices` at `step`, and the states that chose otherwise one step earlier."""
        self._since_key += len(changed)
        if self._since_key * _CHANGE_SIZE >= len(choices):
            self._keys.append((step, choices.astype(self._type)))
            self._since_key = 0
        elif len(changed):
            made = choices[changed].astype(self._type)
            self._changes.append((step, changed.astype(np.int32), made))

    def finish(self, first_choices: Ints) -> Schedule:
        key_steps, keys = zip((0, first_choices.astype(self._type)), *self._keys[::-1], strict=True)
        none = 0, np.empty(0, np.int32), np.empty(0, self._type)
        steps, states, choices = zip(none, *self._changes[::-1], strict=True)
        return Schedule(
            steps=self._steps,
            key_steps=np.array(key_steps, np.int32),
            key_choices=np.array(keys),
            change_steps=np.repeat(np.array(steps, np.int32), list(map(len, states))),
            change_states=np.concatenate(states),
            change_choices=np.concatenate(choices),
        )


def schedule_of(choices_at: Callable[[int], Ints], steps: int, n_actions: int) -> Schedule:
    """Ask for every state's choice at each step, from the last step to the first."""
    recorder, later = ScheduleRecorder(steps, n_actions), choices_at(steps - 1)
    for step in range(steps - 1, 0, -1):
        choices = choices_at(step - 1)
        recorder.record(step, later, np.flatnonzero(choices != later))
        later = choices
    return recorder.finish(later)


class ScheduledPolicy(TabularPolicy):
    """A policy for a fixed number of steps, counted from 0. As a mapping, it is step 0."""

    def __init__(
        self, states: Labels, actions: Labels, schedule: Schedule, layout: Layout = PLAIN
    ) -> None:
        super().__init__(states, actions, schedule.choices_at(0), layout)
        self.schedule = schedule

    @classmethod
    def from_record(cls, record: Record, states: Labels, actions: Labels, layout: Layout) -> Self:
        """Read a saved policy, given the labels that it shares with any saved table."""
        sizes = {"n_states": len(states), "n_actions": len(actions)}
        return cls(states, actions, Schedule.from_lists(record["schedule"], **sizes), layout)

    def action(self, state: State, step: int | None = None) -> Label:
        """Return the action to take in `state` after `step` earlier steps, by default none."""
        position = self._positions[self._listed(state)]
        return self.action_labels.item(self.schedule.choice(position, 0 if step is None else step))

    def actions(self, states: Iterable[State], step: int | None = None) -> list[Label]:
        return [self.action(state, step) for state in states]

    @property
    def uses_step(self) -> bool:
        return not self.schedule.is_stationary

    def _rule(self) -> Callable[[State, int], Label]:
        """Play that outlasts the plan goes on as at its last step."""
        last = self.schedule.steps - 1
        return lambda state, step: self.action(state, min(step, last))

    def _record(self) -> Record:
        return {"kind": "schedule", **self._labels_record(), "schedule": self.schedule.as_lists()}

    @cached_property
    def _positions(self) -> dict[Label, int]:
        return {state: position for position, state in enumerate(self.states.tolist())}

    def __repr__(self) -> str:
        return f"ScheduledPolicy({len(self):,} states, {self.schedule.steps:,} steps)"


def over_steps(model: Model, policy: Policy, steps: int | None) -> Policy:
    """With a horizon, turn a policy that takes the step into a schedule."""
    if steps is None or not policy._may_use_step:
        return policy
    rule = policy._rule()

    def choices_at(step: int) -> Ints:
        try:
            rows = rows_of_policy(model, FunctionPolicy(lambda state: rule(state, step)))
        except InputError as error:
            raise InputError(f"at step {step:,}, {error}") from None
        return policy_from_rows(model, rows).choices

    steps = check_count("horizon", steps, most=MAX_STEPS)
    schedule = schedule_of(choices_at, steps, len(model.actions))
    return ScheduledPolicy(model.states, model.actions, schedule, Layout.of(model))


def scheduled_rows(model: Model, policy: ScheduledPolicy, steps: int) -> Iterator[Ints]:
    """Yield the rows that `policy` plays in its first `steps` steps, from last to first."""
    for choices, length in policy.schedule.stretches_backwards(steps):
        table = TabularPolicy(policy.states, policy.action_labels, choices)
        yield from repeat(rows_of_policy(model, table), length)


def _read(
    record: Mapping[str, Any], name: str, allowed: range, shape: tuple[int, ...] | None = None
) -> Ints:
    cells = np.array(record.get(name), object)
    shaped = cells.ndim == 1 if shape is None else cells.shape == shape
    if not shaped or not all(type(cell) is int and cell in allowed for cell in cells.flat):
        layout = "a list" if shape is None else f"an array of shape {shape}"
        raise InputError(
            f"the schedule's {name} must be {layout} of whole numbers "
            f"from {allowed.start} to {allowed.stop - 1}"
        )
    return cells.astype(np.min_scalar_type(-allowed.stop - 1) if "choices" in name else np.int32)
