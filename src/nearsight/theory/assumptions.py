"""What the bounds assume of their inputs, checked."""

from numbers import Real

from nearsight.core.checks import check_fraction, check_planning_discount
from nearsight.core.errors import InputError

# Small enough that no product in any bound overflows.
LARGEST = 1e100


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
