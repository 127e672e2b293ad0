"""The one form in which action-value solvers see a model, a log or a simulator's play."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.learners.features import Features, Matrix, OneHot, Polynomial, RadialBasis
from nearsight.learners.features.base import MAX_ENTRIES
from nearsight.logs.counts import Counts

# An action replaces another only if it is better by this share of its value's size.
_TIE = 1e-11
# Vectors are told apart one by one if there are few, and each was seen this often on average.
_MOST_ONE_HOT, _VISITS_FOR_ONE_HOT = 2000, 10
_CENTRES_BY_DIMENSIONS = {1: 12, 2: 7}
_MOST_QUADRATIC_DIMENSIONS = 16


class PlainRows(NamedTuple):
    """Single transitions, each with the row of the model that it was counted into."""

    model_rows: Ints
    rewards: Floats
    destinations: Ints
    terminated: Bools


@dataclass(frozen=True, kw_only=True, eq=False)
class Experience:
    """A model's rows as the examples of a regression. A log's rows are those of its counts.

    Attributes
    ----------
    features
        Shape (n_states, n_features).
    weights
        Shape (n_rows,). How many transitions each row stands for.
    legal
        Shape (n_states, n_actions). A state with no legal action is worth 0.
    counts, min_count
        What the model was counted from, if it was.
    """

    model: Model
    features: Matrix
    weights: Floats
    legal: Bools
    counts: Counts | None = None
    min_count: int = 1

    def plain_rows(self) -> PlainRows | None:
        """Return the transitions behind the model, in the order that they were recorded."""
        if self.counts is None:
            return None
        tally, rows = self.counts.tally, self.counts.rows
        model_rows = np.full(len(tally.pair_states), -1)
        model_rows[self.counts.playable(self.min_count)] = np.arange(self.model.n_rows)
        owners, log = model_rows[tally.row_pairs[rows]], tally.log
        columns: list[Any] = [
            owners,
            log.rewards[rows],
            log.destinations[rows],
            log.terminated[rows],
        ]
        return PlainRows(*(column[owners >= 0] for column in columns))

    @cached_property
    def rows_by_action(self) -> list[Ints]:
        actions = np.maximum(self.model.row_actions, 0)  # any will do for a terminal reward
        return [np.flatnonzero(actions == action) for action in range(len(self.model.actions))]

    @cached_property
    def largest_reward(self) -> float:
        return float(np.abs(self.model.rewards).max())

    def examples(self, rows: Ints) -> Matrix:
        """Return the features of the states that some rows leave."""
        return self.features[self.model.row_states[rows]]

    def backups(self, values: Floats, weight: float) -> Floats:
        """Return each row's reward, plus `weight` times the value of where it leads."""
        return self.model.rewards + weight * (self.model.transitions @ values)

    def greedy(self, action_values: Floats, choices: Ints | None = None) -> tuple[Floats, Ints]:
        """Return each state's best value and action. A tie keeps the action in `choices`.

        At discount 1, that is what stops a policy from trading its exit for an endless wait.
        """
        states, allowed = np.arange(len(self.legal)), np.where(self.legal, action_values, -np.inf)
        best = allowed.argmax(axis=1)
        values = allowed[states, best]
        acting = values != -np.inf
        values[~acting] = 0
        if choices is not None:
            best = np.where(allowed[states, choices] >= values - _TIE * abs(values), choices, best)
        return values, np.where(acting, best, NO_ACTION)


def every_action(model: Model, *, legal: bool) -> Bools:
    """Return one flag for each state and action, if a table of their values would fit."""
    if model.n_states * len(model.actions) > MAX_ENTRIES:
        raise InputError(
            f"action-value solvers are limited to {MAX_ENTRIES:,} states times actions, got "
            f"{model.n_states:,} times {len(model.actions):,}; use an exact method, or fewer steps"
        )
    return np.full((model.n_states, len(model.actions)), legal)


def default_features(points: Floats, visits: float) -> Features:
    """Choose features for the distinct vectors among `visits` states, by their number and size."""
    n_points, dimensions = points.shape
    if n_points <= min(_MOST_ONE_HOT, visits / _VISITS_FOR_ONE_HOT):
        return OneHot()
    if dimensions in _CENTRES_BY_DIMENSIONS:
        return RadialBasis(_CENTRES_BY_DIMENSIONS[dimensions])
    return Polynomial(2 if dimensions <= _MOST_QUADRATIC_DIMENSIONS else 1)
