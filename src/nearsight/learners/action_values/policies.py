"""Policies that play the legal action of the highest fitted value, and so need no lookahead."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, Label, State
from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.policy import Policy
from nearsight.core.problems import NO_PROBLEM, Binder, Outline
from nearsight.core.records import (
    Record,
    check_saved_actions,
    components_from_json,
    labels_from_json,
    labels_to_json,
    weights_from_json,
)
from nearsight.core.simulator import Simulator, feature_sets
from nearsight.core.states import MaskReader, has_mask, state_vector
from nearsight.learners.features import FeatureFunction, Features, Matrix, OneHot
from nearsight.learners.features.binding import count_features
from nearsight.learners.features.grids import RangedFeatures
from nearsight.learners.features.specs import features_from_json, function_name
from nearsight.simulation.action_spaces import mask_function


@dataclass(frozen=True, kw_only=True, eq=False)
class ActionValuePolicy(Policy):
    """Greedy for fitted action values; a tie goes to the first action.

    Attributes
    ----------
    features
        Already fitted. Those made from a function, such as a simulator's own, are a
        `FeatureFunction`.
    action_labels
        In the order of the values.
    legal
        Gives a boolean for each action, if the simulator has `legal` or `allowed`.
    components
        The names of a state's numbers, in order, if the policy was learned from a log.
        A state given as a mapping is then read by these names.
    """

    features: Features
    action_labels: Sequence[Label]
    legal: Callable[[State], Bools] | None = field(default=None, repr=False)
    components: tuple[str, ...] | None = None

    @abstractmethod
    def _values(self, rows: Matrix) -> Floats:
        """Turn rows of features into action values, of shape (n, n_actions)."""

    def action(self, state: State, step: int | None = None) -> Label:
        row = np.asarray(self.features._function()(self._seen(state)), float).reshape(1, -1)
        values = self._values(row)[0]
        if self.legal is None:
            return self.action_labels[int(values.argmax())]
        allowed = np.flatnonzero(self.legal(state))
        if not allowed.size:
            raise InputError(f"no action is legal in state {state!r}; end the episode before it")
        return self.action_labels[int(allowed[values[allowed].argmax()])]

    def _seen(self, state: State) -> State:
        """Return a state in the form that the features take."""
        if self.components is not None and (names := _names_in(state)) is not None:
            _check_names(self.components, names)
            return state_vector([state[name] for name in self.components])
        return state_vector(state) if sees_vectors(self.features) else state

    def _choices_at(self, points: Floats, names: Sequence[str] | None) -> tuple[Ints, list[Label]]:
        if self.components is not None and names is not None:
            _check_names(self.components, names)
            points = points[:, [names.index(name) for name in self.components]]
        if self.legal is not None:
            return super()._choices_at(points, None)
        return self._values(self.features._matrix(points)).argmax(axis=1), list(self.action_labels)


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

    def _record(self) -> Record:
        features = self.features
        return {
            "kind": "action-values",
            "actions": labels_to_json(self.action_labels),
            "features": {"kind": "function", "name": function_name(features.function)}
            if isinstance(features, FeatureFunction)
            else features._record(),
            "legal": self.legal is not None,
            **({} if self.components is None else {"components": list(self.components)}),
            "weights": self.weights.tolist(),
        }


class _UnmaskedPolicy(LinearActionPolicy):
    """Was learned from an environment's observations alone, and so is not shown their masks."""

    def _seen(self, state: State) -> State:
        return super()._seen(state[0] if has_mask(state) else state)


@dataclass(frozen=True, kw_only=True, eq=False)
class RegressorPolicy(ActionValuePolicy):
    """Values each action by a fitted regressor of its own, or by None if it was never tried."""

    regressors: Sequence[Any] = field(repr=False)

    def _values(self, rows: Matrix) -> Floats:
        return predicted_values(self.regressors, rows)


def _names_in(state: State) -> list[Any] | None:
    """Return the keys of a mapping, or of a pandas row unless they are mere positions."""
    if not hasattr(state, "keys"):
        return None
    names = list(state.keys())
    is_positional = hasattr(state, "iloc") and names == list(range(len(names)))
    return None if is_positional else names


def _check_names(components: Sequence[str], names: Collection[Any]) -> None:
    if set(names) != set(components):
        raise InputError(
            f"the policy was learned from states made of {show(list(components))}, and was given "
            f"{show(list(names))}; use the same names, in any order"
        )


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


def read_action_values(record: Record) -> Binder:
    """Check a saved `LinearActionPolicy`, and return a function that binds it to a problem."""
    actions, weights = labels_from_json(record["actions"]), weights_from_json(record["weights"])
    saved = _read_features(record["features"], weights.shape[-1])
    needs_legal, components = record["legal"], components_from_json(record)
    if weights.ndim != 2 or len(weights) != len(actions):
        raise InputError("its weights must hold one list for each action")

    def bind(problem: Outline) -> Policy:
        legal = mask_function(problem.simulator) if problem.simulator else None
        if needs_legal and problem.simulator_for("plays legal actions") and legal is None:
            raise InputError(
                "it plays legal actions, and the simulator has no function legal or allowed"
            )
        if problem.simulator or problem.model:
            # A log may have missed some actions, whereas a simulator shows them all.
            check_saved_actions(
                actions, problem.actions, in_order=legal is not None, every=components is None
            )
        if isinstance(saved, str):
            simulator = problem.simulator_for("uses a function as its features")
            features = _own_function(simulator, saved, weights.shape[1])
        else:
            features = saved
        is_unmasked = isinstance(legal, MaskReader) and not needs_legal and components is None
        policy = (_UnmaskedPolicy if is_unmasked else LinearActionPolicy)(
            features=features,
            action_labels=actions,
            legal=None if is_unmasked else legal,
            weights=weights,
            components=components,
        )
        if problem is not NO_PROBLEM and sees_vectors(features):
            _check_dimensions(policy, problem.some_state())
        return policy

    return bind


def _read_features(record: Record, n_weights: int) -> str | Features:
    """Return the saved features, or only the name of a simulator's function."""
    if record["kind"] == "function":
        return str(record["name"])
    features, n_features = features_from_json(record)
    if n_weights != n_features:
        raise InputError(f"it has {n_weights} weights, for {n_features} features")
    return features


def _check_dimensions(policy: LinearActionPolicy, state: State) -> None:
    if isinstance(policy.features, RangedFeatures):
        policy.features._matrix([policy._seen(state)])
    else:
        policy.features._function()(policy._seen(state))


def _own_function(simulator: Simulator, name: str, n_features: int) -> Features:
    for own in feature_sets(simulator).values():
        if function_name(own.function) == name and count_features(simulator, own) == n_features:
            return FeatureFunction(own.function)
    raise InputError(
        f"it needs {n_features} features from a function named {name!r}; "
        "make that function the features of the Simulator"
    )
