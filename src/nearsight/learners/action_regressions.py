"""One regression for each action, from a state's features to the targets of its rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import diags_array

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError, import_extra
from nearsight.core.labels import show
from nearsight.learners.action_policies import (
    ActionValuePolicy,
    LinearActionPolicy,
    RegressorPolicy,
)
from nearsight.learners.divergence import horizon
from nearsight.learners.experience import Experience
from nearsight.learners.features.base import check_size
from nearsight.learners.projection import projection_onto


class ActionValues(NamedTuple):
    """A `table` of shape (n_states, n_actions), and the maker of the policy greedy for it."""

    table: Floats
    policy: Callable[..., ActionValuePolicy]
    weights: Floats | None = None


# Fits the rewards plus a weight times the given values of next states.
Backup: TypeAlias = Callable[[Floats, float], ActionValues]


def linear_values(experience: Experience, weights: Floats) -> ActionValues:
    """Return the values of weights of shape (n_actions, n_features)."""
    policy = partial(LinearActionPolicy, weights=weights)
    return ActionValues(experience.features @ weights.T, policy, weights)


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
) -> Callable[[Floats], ActionValues]:
    """Return the linear regression, factorised once for all the targets to come."""
    cautious, roots = cautious_weights(experience, planning_discount), np.sqrt(experience.weights)
    projections = {
        action: projection_onto(diags_array(roots[rows], format="csr") @ experience.examples(rows))
        for action, rows in enumerate(experience.rows_by_action)
        if rows.size
    }

    def regress(targets: Floats) -> ActionValues:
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

    def back_up(values: Floats, weight: float) -> ActionValues:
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
        return ActionValues(table, partial(RegressorPolicy, regressors=models))

    return back_up
