"""The planning discount at which given values have the least Bellman residual bound."""

import numpy as np
from numpy.typing import ArrayLike

from nearsight.core.aliases import Floats
from nearsight.core.model import Model
from nearsight.exact.backups import greedy
from nearsight.theory.assumptions import check_below_one
from nearsight.theory.bounds import residual_bound
from nearsight.theory.spans import check_model, check_values, range_over, reward_range

GRID_POINTS, ZOOM_POINTS, ZOOMS = 201, 11, 10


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
