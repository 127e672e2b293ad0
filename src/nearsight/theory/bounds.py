"""The bounds of Petrik and Scherrer that need only numbers.

Rewards may have any sign. Where episodes can end, the range of rewards must include 0, which is
what an ended episode goes on earning; `reward_range` gives a model's. The bounds for rewards that
come rarely take the place of the paper's Theorem 10.
"""

from __future__ import annotations

import math
from numbers import Real
from typing import Literal

from nearsight.core.checks import check_count, check_fraction, check_planning_discount
from nearsight.core.errors import InputError

# Small enough that no product in any bound overflows.
LARGEST = 1e100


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


def sparse_reward_bound(
    *,
    planning_discount: float,
    discount: float,
    rate: float,
    burst: float,
    every_state: bool = True,
    min_reward: float = 0.0,
) -> float:
    """Bound how far the optimal value at `discount` lies above that at the planning discount.

    Parameters
    ----------
    rate, burst
        Under every policy, the first m rewards sum to at most ``burst + rate * m`` in
        expectation, for every m. `reward_rate` finds a model's.
    every_state
        False if that is known from one starting state only. The bound is then for that state.
    min_reward
        No reward is less. Only the bound for one state needs it.

    Notes
    -----
    Lowering the discount takes the weight ``γ^i - β^i`` from step i. These weights rise to one
    peak and fall, so a burst is lost at most once, at the peak, and the bound is
    ``rate (1/(1-γ) - 1/(1-β)) + burst * peak``. From one state, the allowance of all the steps
    before the peak can be saved up for it too.
    """
    gap = horizon_gap(planning_discount, discount)
    check_number("rate", rate)
    check_number("burst", burst, least=0)
    step, peak = _peak(planning_discount, discount)
    if every_state:
        return rate * gap + burst * peak
    later = step + 1
    tail = discount**later / (1 - discount) - planning_discount**later / (1 - planning_discount)
    extra_rate = (
        check_number("rate", rate, least=check_number("min_reward", min_reward)) - min_reward
    )
    return peak * (burst + extra_rate * later) + extra_rate * tail + min_reward * gap


def break_even_epsilon(
    *,
    planning_discount: float,
    discount: float,
    rate: float,
    burst: float,
    every_state: bool = True,
    min_reward: float = 0.0,
) -> float:
    """Return the error per step above which the lower discount is predicted to pay.

    Notes
    -----
    Section 5 supposes an approximation error of ``ε/(1-β)``, with ε in units of reward. Above
    this ε, lowering the discount saves more of it than `sparse_reward_bound` costs. That compares
    two upper bounds, so it guarantees no improvement.
    """
    gap = horizon_gap(planning_discount, discount)
    if gap == 0:
        raise InputError(
            f"a break-even error needs a planning_discount below the discount, {discount}"
        )
    cost = sparse_reward_bound(
        planning_discount=planning_discount,
        discount=discount,
        rate=rate,
        burst=burst,
        every_state=every_state,
        min_reward=min_reward,
    )
    return cost / gap


def _peak(low: float, high: float) -> tuple[int, float]:
    """Return the step at which ``high**step - low**step`` is largest, and that weight."""
    if low in (0, high):
        return 1, high - low
    # Logarithms of ratios near 1 are taken by log1p, so that neighbouring discounts work too.
    spread = math.log1p((high - low) / low) if high < 2 * low else math.log(high) - math.log(low)
    before = max(1, math.floor(math.log1p(spread / -math.log(high)) / spread))
    weights = {step: -(high**step) * math.expm1(-spread * step) for step in (before, before + 1)}
    return max(weights.items(), key=lambda item: item[1])


def check_below_one(name: str, value: object) -> float:
    """Require a discount in [0, 1)."""
    discount = check_fraction(name, value)
    if discount == 1:
        raise InputError(
            f"this bound does not apply at {name} 1, where the horizon is endless; "
            "use a value below 1, or score the policy with evaluate"
        )
    return discount


def check_discounts(planning_discount: object, discount: object) -> None:
    """Require ``0 <= planning_discount <= discount < 1``."""
    check_planning_discount(planning_discount, check_below_one("discount", discount))


def check_number(name: str, value: object, *, least: float = -LARGEST) -> float:
    """Require a number from `least` to `LARGEST`."""
    if not isinstance(value, Real) or not least <= float(value) <= LARGEST:
        raise InputError(f"{name} must be a number from {least:g} to {LARGEST:g}, got {value}")
    return float(value)


def check_reward_span(min_reward: float, max_reward: float) -> float:
    """Require an ordered range of rewards, and return its width."""
    if check_number("min_reward", min_reward) > check_number("max_reward", max_reward):
        raise InputError(
            f"max_reward {max_reward} is below min_reward {min_reward}; "
            "give the least reward as min_reward"
        )
    return max_reward - min_reward
