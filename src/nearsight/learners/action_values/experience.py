"""A model, a log or play as the examples of a regression, and that regression for each action."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import diags_array

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError, import_extra
from nearsight.core.labels import show
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.learners.action_values.policies import (
    ActionValuePolicy,
    LinearActionPolicy,
    RegressorPolicy,
)
from nearsight.learners.divergence import horizon
from nearsight.learners.features import Features, Matrix, OneHot, Polynomial, RadialBasis
from nearsight.learners.features.base import MAX_ENTRIES, check_size
from nearsight.learners.least_squares import projection_onto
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


class ActionValueTable(NamedTuple):
    """A `table` of shape (n_states, n_actions), and the maker of the policy greedy for it."""

    table: Floats
    policy: Callable[..., ActionValuePolicy]
    weights: Floats | None = None


# Fits the rewards plus a weight times the given values of next states.
Backup: TypeAlias = Callable[[Floats, float], ActionValueTable]


def linear_values(experience: Experience, weights: Floats) -> ActionValueTable:
    """Return the values of weights of shape (n_actions, n_features)."""
    policy = partial(LinearActionPolicy, weights=weights)
    return ActionValueTable(experience.features @ weights.T, policy, weights)


def cautious_weights(experience: Experience, planning_discount: float) -> Floats:
    """Return weights that give the worst value to what was never tried, and are 0 elsewhere.

    Least squares alone would give it 0, which is a lure wherever rewards are costs.
    """
    features, model = experience.features, experience.model
    unused = np.array(
        [abs(experience.examples(rows)).sum(axis=0) == 0 for rows in experience.rows_by_action]
    )
    worst = min(model.rewards.min(), 0) * min(horizon(planning_discount), experience.weights.sum())
    if not (worst and unused.any()):
        return np.zeros(unused.shape)
    if isinstance(features, np.ndarray):
        return unused * projection_onto(features).weights(np.full(len(features), worst))
    return unused * worst / (features.sum(axis=1).max() or 1.0)


def least_squares(
    experience: Experience, planning_discount: float
) -> Callable[[Floats], ActionValueTable]:
    """Return the linear regression, factorised once for all the targets to come."""
    cautious, roots = cautious_weights(experience, planning_discount), np.sqrt(experience.weights)
    projections = {
        action: projection_onto(diags_array(roots[rows], format="csr") @ experience.examples(rows))
        for action, rows in enumerate(experience.rows_by_action)
        if rows.size
    }

    def regress(targets: Floats) -> ActionValueTable:
        weights, scaled = cautious.copy(), roots * targets
        for action, projection in projections.items():
            weights[action] += projection.weights(scaled[experience.rows_by_action[action]])
        return linear_values(experience, weights)

    return regress


def by_least_squares(experience: Experience, planning_discount: float) -> Backup:
    regress = least_squares(experience, planning_discount)
    return lambda values, weight: regress(experience.backups(values, weight))


def by_regressor(experience: Experience, regressor: Any, seed: int) -> Backup:
    """Return the fit to backups by fresh copies of a scikit-learn regressor.

    It sees a log's own rows. Weights on merged rows are not the same to it: leaves and neighbours
    are counted in rows, and a pipeline takes no weights.
    """
    clone = import_extra("sklearn.base", extra="sklearn").clone
    features, plain = experience.features, experience.plain_rows()
    model_rows = np.arange(experience.model.n_rows) if plain is None else plain.model_rows
    examples = max(features.shape[0], len(model_rows))
    check_size("the regressor's input", features.shape[1], examples * features.shape[1])
    inputs = features if isinstance(features, np.ndarray) else features.toarray()
    unseeded = [
        name
        for name, value in regressor.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    template = clone(regressor).set_params(**dict.fromkeys(unseeded, seed))
    groups = [np.flatnonzero(np.isin(model_rows, rows)) for rows in experience.rows_by_action]
    states = experience.model.row_states[model_rows]

    def back_up(values: Floats, weight: float) -> ActionValueTable:
        targets = experience.backups(values, weight)
        if plain is not None:
            own = plain.rewards + weight * np.where(plain.terminated, 0, values[plain.destinations])
            # The model may hold more than its rows' means, such as a penalty on rare pairs.
            means = np.bincount(model_rows, own) / np.bincount(model_rows)
            targets = own + (targets - means)[model_rows]
        models = [clone(template) if rows.size else None for rows in groups]
        table = np.full((len(inputs), len(models)), -np.inf)
        for action, (model, rows) in enumerate(zip(models, groups, strict=True)):
            if model is None:
                continue
            try:
                model.fit(inputs[states[rows]], targets[rows])
                table[:, action] = np.ravel(model.predict(inputs))
            except ValueError as error:
                label = show(experience.model.actions[[action]])
                raise InputError(
                    f"the regressor fails on the {len(rows):,} rows of action {label}: {error}"
                ) from error
        return ActionValueTable(table, partial(RegressorPolicy, regressors=models))

    return back_up
