"""What the bounds need to know of a model: its range of rewards, its reward rate and residuals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.exact.backups import greedy
from nearsight.theory.bounds import (
    check_below_one,
    check_discounts,
    residual_bound,
    sparse_reward_bound,
)

BACKUPS = 200
GRID_POINTS, ZOOM_POINTS, ZOOMS = 201, 11, 10


class Range(NamedTuple):
    least: float
    most: float

    @property
    def span(self) -> float:
        return self.most - self.least


def range_over(model: Model, numbers: Floats) -> Range:
    """Return the extremes of `numbers`, and of 0 if the model's episodes can end."""
    if model.can_end:
        return Range(float(numbers.min(initial=0)), float(numbers.max(initial=0)))
    return Range(float(numbers.min()), float(numbers.max()))


def reward_range(model: Model) -> tuple[float, float]:
    """Return the model's `min_reward` and `max_reward`. If episodes can end, 0 counts too."""
    least, most = range_over(check_model(model), model.rewards)
    return least, most


def check_model(model: object) -> Model:
    """Require known probabilities, in discrete time."""
    if not isinstance(model, Model):
        raise InputError(
            f"bounds need a Model, whose probabilities are known, got a {type(model).__name__}"
        )
    if model.event_rate or model.duration:
        raise InputError(
            "the bounds count steps, and this model is in continuous time; solve gives a proven "
            "loss_bound for it, and tune the true return at each planning discount"
        )
    return model


def check_values(model: Model, fitted_values: ArrayLike) -> Floats:
    """Require a finite number for each state, and count those of terminal states as 0."""
    values = np.asarray(fitted_values)
    rule = f"fitted_values must be {model.n_states} finite numbers, in the order of the states"
    if values.shape != (model.n_states,) or values.dtype.kind not in "iuf":
        raise InputError(f"{rule}; got shape {values.shape} of {values.dtype}")
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        raise InputError(f"{rule}; got {values[bad[0]]} at position {bad[0]}")
    return np.where(model.terminal, 0.0, values.astype(float))


class RewardRate(NamedTuple):
    """From any state, no policy expects more than ``burst + rate * m`` in its first m steps."""

    rate: float
    burst: float


def reward_rate(model: Model, *, planning_discount: float, discount: float) -> tuple[float, float]:
    """Return a `rate` and a `burst` that hold for the model, for `sparse_reward_bound`.

    Many pairs hold. This is the one, of those met, whose bound at these discounts is least.
    It is never worse than the largest reward with no burst, which gives Theorem 2.

    Notes
    -----
    For any vector h, rewards telescope to ``rate = max(L h - h)`` and ``burst = span(h)``, where
    L is the undiscounted backup. The vectors tried are those of damped value iteration.
    """
    check_discounts(planning_discount, discount)
    rate, burst = tightest(reward_rates(check_model(model)), planning_discount, discount)
    return rate, burst


def reward_rates(model: Model) -> list[RewardRate]:
    """List valid pairs, which trade a falling rate for a rising burst."""
    potential, found = np.zeros(model.n_states), []
    for _ in range(BACKUPS):
        gain = greedy(model, potential, 1.0)[0] - potential
        found.append(RewardRate(range_over(model, gain).most, range_over(model, potential).span))
        # Half steps settle even where the model is periodic.
        potential = potential + gain / 2
    return found


def tightest(found: list[RewardRate], planning_discount: float, discount: float) -> RewardRate:
    return min(found, key=lambda pair: window_bound(pair, planning_discount, discount))


def window_bound(pair: RewardRate, planning_discount: float, discount: float) -> float:
    return sparse_reward_bound(
        planning_discount=planning_discount,
        discount=discount,
        rate=pair.rate,
        burst=pair.burst,
    )


def residual_bound_discount(
    model: Model, fitted_values: ArrayLike, *, discount: float
) -> tuple[float, float]:
    """Return the planning discount that minimises `residual_bound`, and that bound.

    The values are held fixed, and the bound is on the policy that is greedy for them with the
    returned discount as its lookahead weight.

    Notes
    -----
    The bound is neither smooth nor convex, so the paper's subgradient method can stop in the wrong
    valley. This covers the range with a grid and then narrows in on the best point.
    """
    discount = check_below_one("discount", discount)
    fitted = check_values(check_model(model), fitted_values)
    # Even steps in the logarithm of the horizon put the points where the bound moves fastest.
    grid = np.append(1 - np.geomspace(1, 1 - discount, GRID_POINTS)[:-1], discount).tolist()
    bounds: dict[float, float] = {}
    for _ in range(ZOOMS):
        bounds |= {point: greedy_residual_bound(model, fitted, point, discount) for point in grid}
        tried = sorted(bounds)
        best = tried.index(min(tried, key=bounds.__getitem__))
        around = tried[max(best - 1, 0) : best + 2]
        grid = np.linspace(around[0], around[-1], ZOOM_POINTS).tolist()
    return min(bounds.items(), key=lambda item: item[1])


def greedy_residual_bound(
    model: Model, fitted: Floats, planning_discount: float, discount: float
) -> float:
    min_reward, max_reward = reward_range(model)
    residuals = greedy(model, fitted, planning_discount)[0] - fitted
    return residual_bound(
        planning_discount=planning_discount,
        discount=discount,
        residual_span=range_over(model, residuals).span,
        max_reward=max_reward,
        min_reward=min_reward,
    )
