"""One regression for each action, from a state's features to the targets of its rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import diags_array

from nearsight.approximate.action_policies import (
    ActionValuePolicy,
    LinearActionPolicy,
    RegressorPolicy,
    predicted_values,
)
from nearsight.approximate.divergence import horizon
from nearsight.approximate.experience import Experience
from nearsight.approximate.features.base import check_size
from nearsight.approximate.projection import projection_onto
from nearsight.core.aliases import Floats
from nearsight.core.errors import import_extra


class ActionValues(NamedTuple):
    """A `table` of shape (n_states, n_actions), and the maker of the policy greedy for it."""

    table: Floats
    policy: Callable[..., ActionValuePolicy]
    weights: Floats | None = None


Regression: TypeAlias = Callable[[Floats], ActionValues]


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


def least_squares(experience: Experience, planning_discount: float) -> Regression:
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


def by_regressor(experience: Experience, regressor: Any, seed: int) -> Regression:
    """Return the regression by fresh copies of a scikit-learn regressor."""
    clone = import_extra("sklearn.base", extra="sklearn").clone
    features = experience.features
    check_size("the regressor's input", features.shape[1], features.shape[0] * features.shape[1])
    inputs = features if isinstance(features, np.ndarray) else features.toarray()
    unseeded = [
        name
        for name, value in regressor.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    template = clone(regressor).set_params(**dict.fromkeys(unseeded, seed))
    takes_weights = import_extra("sklearn.utils.validation", extra="sklearn").has_fit_parameter
    weighted = takes_weights(template, "sample_weight") and (experience.weights != 1).any()

    def fitted(rows: Any, targets: Floats) -> Any:
        options = {"sample_weight": experience.weights[rows]} if weighted else {}
        model = clone(template)
        model.fit(inputs[experience.model.row_states[rows]], targets[rows], **options)
        return model

    def regress(targets: Floats) -> ActionValues:
        models = [
            fitted(rows, targets) if rows.size else None for rows in experience.rows_by_action
        ]
        policy = partial(RegressorPolicy, regressors=models)
        return ActionValues(predicted_values(models, inputs), policy)

    return regress
