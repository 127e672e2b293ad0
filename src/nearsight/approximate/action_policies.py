"""Policies that play the legal action of the highest fitted value, and so need no lookahead."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearsight.approximate.features import Features, Matrix, OneHot
from nearsight.approximate.features.ranged import RangedFeatures
from nearsight.core.aliases import Bools, Floats, Label, State
from nearsight.core.errors import InputError
from nearsight.core.policy import Policy
from nearsight.core.simulator import state_vector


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

    def action(self, state: State) -> Label:
        seen = state_vector(state) if sees_vectors(self.features) else state
        row = np.asarray(self.features._function()(seen), float).reshape(1, -1)
        values = self._values(row)[0]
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


def sees_vectors(features: Features) -> bool:
    """Whether features take a state's numbers; those with a user's code take the state itself."""
    plain_one_hot = isinstance(features, OneHot) and features.group is None
    return plain_one_hot or isinstance(features, RangedFeatures)


def predicted_values(regressors: Sequence[Any], rows: Matrix) -> Floats:
    """Return one column of predictions for each regressor, and minus infinity for None."""
    # Many regressors refuse sparse input.
    inputs = rows if isinstance(rows, np.ndarray) else rows.toarray()
    values = np.full((len(inputs), len(regressors)), -np.inf)
    for action, regressor in enumerate(regressors):
        if regressor is not None:
            values[:, action] = np.ravel(regressor.predict(inputs))
    return values
