"""Policies that play the legal action of the highest fitted value, and so need no lookahead."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearsight.approximate.features import Features, Matrix
from nearsight.core.aliases import Bools, Floats, Ints, Label, State
from nearsight.core.errors import InputError
from nearsight.core.policy import Policy


@dataclass(frozen=True, kw_only=True, eq=False)
class ActionValuePolicy(Policy):
    """Greedy for fitted action values; a tie goes to the first action.

    Attributes
    ----------
    features
        Already fitted. Those made from a function, such as a simulator's own, are a
        `FeatureFunction`.
    actions
        The labels, in the order of the values.
    legal
        The simulator's function of that name, if it has one.
    """

    features: Features
    actions: Sequence[Label]
    legal: Callable[[State], Bools] | None = field(default=None, repr=False)

    @abstractmethod
    def _values(self, rows: Matrix) -> Floats:
        """Turn rows of features into action values, of shape (n, n_actions)."""

    def _choices(self, states: Floats) -> Ints:
        """Return the position of the best action in each of many states, where all are legal."""
        return self._values(self.features._matrix(states)).argmax(axis=1)

    def action(self, state: State) -> Label:
        values = self._values(self.features._matrix([state]))[0]
        if self.legal is None:
            return self.actions[int(values.argmax())]
        allowed = np.flatnonzero(self.legal(state))
        if not allowed.size:
            raise InputError(f"no action is legal in state {state!r}; end the episode before it")
        return self.actions[int(allowed[values[allowed].argmax()])]


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearActionPolicy(ActionValuePolicy):
    """Values an action by its row of `weights`, which has shape (n_actions, n_features)."""

    weights: Floats = field(repr=False)

    def _values(self, rows: Matrix) -> Floats:
        if rows.shape[1] != self.weights.shape[1]:
            raise InputError(
                f"the policy has weights for {self.weights.shape[1]} features, "
                f"but the state has {rows.shape[1]}"
            )
        return rows @ self.weights.T


@dataclass(frozen=True, kw_only=True, eq=False)
class RegressorPolicy(ActionValuePolicy):
    """Values each action by a fitted regressor of its own, or by None if it was never tried."""

    regressors: Sequence[Any] = field(repr=False)

    def _values(self, rows: Matrix) -> Floats:
        return predicted_values(self.regressors, rows)


def predicted_values(regressors: Sequence[Any], rows: Matrix) -> Floats:
    """Return one column of predictions for each regressor, and minus infinity for None."""
    # Many regressors refuse sparse input.
    inputs = rows if isinstance(rows, np.ndarray) else rows.toarray()
    values = np.full((len(inputs), len(regressors)), -np.inf)
    for action, regressor in enumerate(regressors):
        if regressor is not None:
            values[:, action] = np.ravel(regressor.predict(inputs))
    return values
