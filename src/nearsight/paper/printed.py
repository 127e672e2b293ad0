"""Formulas exactly as the paper prints them. THESE ARE NOT BOUNDS.

They exist only to redraw Figures 4 and 5. A policy's loss can exceed either, so nothing outside
this package may use them; `nearsight.theory.residual_bound` is the repair of both.
"""

from nearsight.theory import discount_error_bound


def bellman_bound(*, planning_discount: float, residual: float) -> float:
    """Section 4's Bellman error bound. It limits the error of the values, but not the loss."""
    return residual / (1 - planning_discount)


def global_bellman_bound(
    *, planning_discount: float, discount: float, residual: float, max_reward: float
) -> float:
    """Section 4's global bound, which inherits that fault."""
    shift = discount_error_bound(
        planning_discount=planning_discount, discount=discount, max_reward=max_reward
    )
    return bellman_bound(planning_discount=planning_discount, residual=residual) + shift
