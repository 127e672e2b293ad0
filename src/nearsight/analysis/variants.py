"""The solutions of one problem for several values of a parameter, side by side."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nearsight.core.aliases import Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.explanation import shown_order
from nearsight.core.labels import label_array
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION, Layout, Policy, TabularPolicy, rows_of_policy
from nearsight.core.results import Solution
from nearsight.core.schedule import ScheduledPolicy

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Variants:
    """`follow_on` says that each solution's current practice, if any, is the policy before it."""

    name: str
    values: list[Any]
    solutions: list[Solution]
    follow_on: bool

    @cached_property
    def policies(self) -> list[TabularPolicy]:
        """The policies over all their states and actions; none unless each is a table."""
        tables = [one.policy for one in self.solutions if isinstance(one.policy, TabularPolicy)]
        if len(tables) < len(self.solutions):
            return []
        states, at = _united([(one.states, one.layout.state_order) for one in tables])
        actions, codes = _united([(one.action_labels, one.layout.action_order) for one in tables])
        policies = []
        for table, places, positions in zip(tables, at, codes, strict=True):
            choices = np.full(len(states), NO_ACTION)
            choices[places] = np.append(positions, NO_ACTION)[table.choices]
            policies.append(
                TabularPolicy(states, actions, choices, Layout(table.layout.components))
            )
        return policies

    @cached_property
    def choices(self) -> Ints:
        """Shape (n_values, n_states)."""
        return np.array([policy.choices for policy in self.policies])

    @property
    def changes(self) -> list[int | None]:
        """For each value, in how many states the action differs from that of the value before."""
        if not self.policies:
            return [None] * len(self.values)
        before, after = self.choices[:-1], self.choices[1:]
        return [None, *((before != after) & (np.minimum(before, after) >= 0)).sum(axis=1).tolist()]

    @property
    def changing_states(self) -> Ints:
        highest = self.choices.max(axis=0)
        return np.flatnonzero(((self.choices != highest) & (self.choices >= 0)).any(axis=0))

    def to_frame(self) -> pl.DataFrame:
        import polars as pl

        from nearsight.core.labels import chosen_series, state_columns

        first = self.policies[0]
        columns = {
            f"{self.name}={value}": chosen_series(first.action_labels, choices)
            for value, choices in zip(self.values, self.choices, strict=True)
        }
        return pl.DataFrame(state_columns(first.states, first.layout.components, columns) | columns)


def carried_over(policy: Policy | None, problem: Any) -> Policy | None:
    """Return a policy as a start for another model, if that has the same states and allows it."""
    if not (isinstance(policy, TabularPolicy) and isinstance(problem, Model)):
        return None
    if isinstance(policy, ScheduledPolicy):  # Backward induction has no use for a start.
        return None
    if np.array_equal(policy.states, problem.states) and np.array_equal(
        policy.action_labels, problem.actions
    ):
        policy = TabularPolicy(problem.states, problem.actions, policy.choices)
    try:
        rows_of_policy(problem, policy)
    except InputError:
        return None
    return policy


def _united(lists: list[tuple[Labels, Ints | None]]) -> tuple[Labels, list[Ints]]:
    """Return every label once, in the order to show them, and where each list's own are."""
    first, order = lists[0][0], shown_order(lists[0][1], len(lists[0][0]))
    if all(np.array_equal(labels, first) for labels, _ in lists):
        return first[order], [np.argsort(order)] * len(lists)
    places: dict[Any, int] = {}
    for labels, own in lists:
        for label in labels[shown_order(own, len(labels))].tolist():
            places.setdefault(label, len(places))
    found = [np.array([places[label] for label in labels.tolist()]) for labels, _ in lists]
    return label_array(list(places)), found
