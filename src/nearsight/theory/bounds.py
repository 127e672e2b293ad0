"""The bounds of Petrik and Scherrer's sections 3 and 4 that need only numbers.

Rewards may have any sign. Where episodes can end, the range of rewards must include 0, which is
what an ended episode goes on earning; `reward_range` gives a model's.
"""

import math
from typing import Literal

from nearsight.core.checks import check_count, check_fraction
from nearsight.core.errors import InputError
from nearsight.theory.assumptions import (
    check_below_one,
    check_discounts,
    check_number,
    check_reward_span,
)


def horizon_gap(planning_discount: float, discount: float) -> float:
    """Return ``1/(1 - discount) - 1/(1 - planning_discount)``, free of cancellation."""
    check_discounts(planning_discount, discount)
    return (discount - planning_discount) / ((1 - planning_discount) * (1 - discount))


def discount_error_bound(
    *, planning_discount: float, discount: float, max_reward: float, min_reward: float = 0.0
) -> float:
    """Bound the largest change in optimal value caused by lowering the discount.

    Notes
    -----
    Theorem 2: ``(1/(1-γ) - 1/(1-β)) max|r|``. This bounds values, not a policy's loss, which
    can be twice as large when rewards have both signs; `global_bound` bounds the loss.
    """
    check_reward_span(min_reward, max_reward)
    return horizon_gap(planning_discount, discount) * max(max_reward, -min_reward)


def trivial_bound(*, discount: float, max_reward: float, min_reward: float = 0.0) -> float:
    """Bound the loss of any policy at all, by ``(max_reward - min_reward)/(1 - discount)``.

    Notes
    -----
    Lemma 7, as it is proved: for the values of a policy. Fitted values obey no such limit.
    Where episodes can end, the range of rewards must include 0.
    """
    return check_reward_span(min_reward, max_reward) / (1 - check_below_one("discount", discount))


def approximation_error_bound(
    *,
    planning_discount: float,
    error_span: float,
    iterations: int | None = None,
    start_error: float | None = None,
    method: Literal["value-iteration", "policy-iteration"] = "value-iteration",
) -> float:
    """Bound what the greedy policy of an approximate solver loses at the planning discount.

    Parameters
    ----------
    error_span
        A limit on the largest less the least one-step error, in every iteration, counting an
        error of 0 after an ending. Twice the largest absolute error always serves.
    iterations
        How many were run. None gives the limit, which a finite run may exceed.
    start_error
        Needed with `iterations`. For value iteration, the span of the optimal values less the
        starting ones; for policy iteration, the first policy's loss. `trivial_bound` at the
        planning discount serves for policy iteration, and for value iteration from zero.

    Notes
    -----
    Equation 1: the limit is ``β error_span/(1-β)²``, and the start fades like ``β^iterations``.
    """
    horizon = 1 / (1 - check_below_one("planning_discount", planning_discount))
    limit = planning_discount * check_number("error_span", error_span, least=0) * horizon**2
    start_weights = {"value-iteration": planning_discount * horizon, "policy-iteration": 1.0}
    if method not in start_weights:
        raise InputError(f"method must be {' or '.join(start_weights)}, got {method!r}")
    if iterations is None and start_error is None:
        return limit
    fading = planning_discount ** check_count("iterations", iterations, least=0)
    start = start_weights[method] * check_number("start_error", start_error, least=0)
    return (1 - fading) * limit + fading * start


def global_bound(
    *,
    planning_discount: float,
    discount: float,
    epsilon: float,
    max_reward: float,
    min_reward: float = 0.0,
) -> float:
    """Bound the loss at `discount` of approximate planning at a lower one, in the limit.

    Parameters
    ----------
    epsilon
        Assumption 4: no one-step error exceeds ``epsilon (max_reward - min_reward)/(1-β)``.
        With 0 this bounds the loss of exact planning.
    max_reward, min_reward
        The range of rewards, which must include 0 where episodes can end.

    Notes
    -----
    Section 3.2: ``(max_reward - min_reward)(1/(1-γ) - 1/(1-β) + 2βε/(1-β)³)``, for a policy
    whose lookahead weight is β. It can exceed `trivial_bound`.
    """
    span = check_reward_span(min_reward, max_reward)
    gap = horizon_gap(planning_discount, discount)
    error_share = 2 * check_number("epsilon", epsilon, least=0) / (1 - planning_discount)
    return span * (
        gap + approximation_error_bound(planning_discount=planning_discount, error_span=error_share)
    )


def global_bound_discount(*, discount: float, epsilon: float) -> float:
    """Return the planning discount at which `global_bound` is least.

    Notes
    -----
    Proposition 6. It minimises a bound, not the loss. At discount 1 there is no bound, and the
    result is only a heuristic.
    """
    discount = check_fraction("discount", discount)
    if check_number("epsilon", epsilon, least=0) >= 0.5:
        return 0.0
    root = (1 - 2 * epsilon) / (1 + 2 * epsilon + math.sqrt(4 * epsilon**2 + 6 * epsilon))
    return min(root, discount)


def epsilon_threshold(*, discount: float) -> float:
    """Return the epsilon above which `global_bound_discount` is below a positive `discount`.

    Notes
    -----
    Proposition 6: ``(1-γ)²/(2(1+2γ))``.
    """
    discount = check_fraction("discount", discount)
    return (1 - discount) ** 2 / (2 * (1 + 2 * discount))


def residual_bound(
    *,
    planning_discount: float,
    discount: float,
    residual_span: float,
    max_reward: float,
    min_reward: float = 0.0,
) -> float:
    """Bound the loss at `discount` of the policy that is greedy for some values.

    Parameters
    ----------
    residual_span
        The largest less the least Bellman residual of those values at the planning discount.
        Like the range of rewards, it must include 0 where episodes can end.

    Notes
    -----
    Section 4, repaired: ``β residual_span/(1-β) + (max_reward - min_reward)(1/(1-γ) - 1/(1-β))``,
    for a policy whose lookahead weight is β. With equal discounts it is the Bellman error bound.
    """
    shift = horizon_gap(planning_discount, discount) * check_reward_span(min_reward, max_reward)
    span = check_number("residual_span", residual_span, least=0)
    return planning_discount * span / (1 - planning_discount) + shift
