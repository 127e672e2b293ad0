"""What `explain` returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints, Label, Labels
from nearsight.core.model import Model
from nearsight.core.policy import Policy
from nearsight.core.results import Result, Solution

if TYPE_CHECKING:
    import polars as pl


class RangeEnd(NamedTuple):
    """One end of a reward range, and where another action takes over beyond it.

    `state` and `rival` are positions in the model's states and actions, or None.
    """

    amount: float
    state: int | None = None
    rival: int | None = None
    step: int = 0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explanation(Result):
    """Why a policy acts as it does on a model. Arrays follow `model.states` and `model.actions`.

    Attributes
    ----------
    step
        With a horizon, the step that actions, values and margins are for.
    choices, runners_up
        Shape (n_states,). The positions of the policy's action and of the best other one, or -1.
        An action with the same outcomes and reward is no other, nor is any once no reward is left.
    values
        The policy's own. For a long-run average they are relative values.
    action_values
        Shape (n_states, n_actions). The value of taking an action once and then following the
        policy; -inf where it is unavailable, or +inf for costs. For a long-run average they are
        relative, and infinite too for an action that changes the average for good.
    margins
        Shape (n_states,). How much better the policy's action is than the runner-up: negative if
        it is worse, and NaN if there is no other.
    occupancy
        Shape (n_states,). The share of discounted time spent in each state, from the start until
        the episode ends.
    """

    model: Model
    policy: Policy
    step: int
    choices: Ints
    runners_up: Ints
    values: Floats
    action_values: Floats
    margins: Floats
    occupancy: Floats
    _has_twins: bool
    _find_limits: Callable[[], list[tuple[RangeEnd, RangeEnd]]] = field(repr=False)

    @cached_property
    def reward_ranges(self) -> dict[Label, tuple[float, float]]:
        """What may be added to each action's rewards, or costs, with the policy still optimal.

        Nothing is added in a state where another action does the same.
        A policy that is not optimal has ranges that leave out 0, or are ``(nan, nan)``.
        """
        labels = self.model.actions.tolist()
        return {
            labels[action]: (self._limits[action][0].amount, self._limits[action][1].amount)
            for action in shown_order(self.model.action_order, len(labels)).tolist()
        }

    @cached_property
    def _limits(self) -> list[tuple[RangeEnd, RangeEnd]]:
        limits = self._find_limits()
        if not self.minimize:
            return limits
        return [(_negated(high), _negated(low)) for low, high in limits]

    def to_frame(self) -> pl.DataFrame:
        """Return a Polars frame with a row for each state, in the order the model was given in.

        After the state, or its components, come `action`, `value`, `runner_up`, `margin` and
        `share`.
        """
        import polars as pl

        from nearsight.core.labels import chosen_series, state_columns

        model = self.model
        columns = {
            "action": chosen_series(model.actions, self.choices),
            "value": self.values,
            "runner_up": chosen_series(model.actions, self.runners_up),
            "margin": pl.Series(self.margins, nan_to_null=True),
            "share": self.occupancy,
        }
        frame = pl.DataFrame(state_columns(model.states, model.components, columns) | columns)
        return frame if model.state_order is None else frame[model.state_order]

    def __repr__(self) -> str:
        return f"Explanation({self.model.n_states:,} states, {len(self.model.actions):,} actions)"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TreeExplanation(Result):
    """How a policy acts on a simulator. Arrays follow `states`, with the most visited first.

    Attributes
    ----------
    simplified
        What `simplify` gives: a tree that acts like the policy, and the scores of both.
    steps
        With a horizon, the step of each visit.
    occupancy
        The share of discounted time that the policy spent there, in a short play.
    actions, tree_actions
        What the policy chooses there, and what the tree does.
    """

    policy: Policy
    simplified: Solution
    states: Labels
    components: tuple[str, ...] | None
    steps: Ints | None
    occupancy: Floats
    actions: Labels
    tree_actions: Labels

    @property
    def agreement(self) -> float:
        """The share of the time in which the tree chooses exactly the policy's action."""
        return float(self.occupancy[self.actions == self.tree_actions].sum() / self.occupancy.sum())

    def to_frame(self) -> pl.DataFrame:
        """Return a Polars frame of each state, any `step`, `action`, `tree_action` and `share`."""
        import polars as pl

        from nearsight.core.labels import label_series, state_columns

        columns = {} if self.steps is None else {"step": pl.Series(self.steps)}
        columns["action"] = label_series(self.actions)
        columns["tree_action"] = label_series(self.tree_actions)
        columns["share"] = pl.Series(self.occupancy)
        return pl.DataFrame(state_columns(self.states, self.components, columns) | columns)

    def __str__(self) -> str:
        return str(self.simplified.policy)


def shown_order(order: Ints | None, count: int) -> Ints:
    """Return the positions of states or actions in the order to show them."""
    return np.arange(count) if order is None else order


def _negated(limit: RangeEnd) -> RangeEnd:
    return limit._replace(amount=0.0 - limit.amount)
