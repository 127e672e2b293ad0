"""Checks of single settings. Each returns the value in its plain Python type."""

import math
from numbers import Integral, Real

from nearsight.core.errors import InputError


def check_fraction(name: str, value: object) -> float:
    """Require a number in [0, 1]."""
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be between 0 and 1, got {value}")
    return float(value)


def check_positive(name: str, value: object, *, or_zero: bool = False) -> float:
    """Require a finite number above zero."""
    number = float(value) if isinstance(value, Real) else math.nan
    if not (0 < number < math.inf or (or_zero and number == 0)):
        rule = "of 0 or more" if or_zero else "above 0"
        raise InputError(f"{name} must be a finite number {rule}, got {value}")
    return number


def check_count(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    """Require a whole number within limits."""
    if not isinstance(value, Integral) or int(value) < least or (most and int(value) > most):
        rule = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {rule}, got {value}")
    return int(value)


def check_planning_discount(planning_discount: object, discount: float) -> float:
    """Require a number in [0, discount]."""
    value = check_fraction("planning_discount", planning_discount)
    if value > discount:
        raise InputError(f"planning_discount must not exceed the discount {discount}, got {value}")
    return value
