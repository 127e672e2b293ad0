"""Bounds for rewards that come rarely, in place of the paper's Theorem 10."""

import math

from nearsight.core.errors import InputError
from nearsight.theory.assumptions import check_number
from nearsight.theory.bounds import horizon_gap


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
        raise InputError(f"nothing breaks even unless planning_discount is below {discount}")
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
