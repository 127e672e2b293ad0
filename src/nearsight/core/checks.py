"""Checks of single settings, which return a value in its plain Python type, and of functions."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from typing import Any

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


# How a user's function can be called


def takes_step(function: Callable[..., Any]) -> bool:
    """Tell whether a function takes the step after the state, under the name `step` or `t`.

    A `step` that defaults to something other than 0 or None is a setting, such as a step size.
    """
    if (signature := _signature(function)) is None:
        return False
    if named := signature.parameters.get("step"):
        is_fixed = isinstance(function, partial) and "step" in function.keywords
        is_clock = any(named.default is unset for unset in (named.empty, None, 0))
        return is_clock and not is_fixed and accepts_state(function, step=0)
    return list(signature.parameters)[1:2] == ["t"] and not accepts_state(function)


def with_step(function: Callable[..., Any]) -> Callable[[Any, int], Any]:
    """Return a function of the state and the step, whether or not this one takes the step."""
    if not takes_step(function):
        return lambda state, step: function(state)
    signature: Any = _signature(function)
    second = list(signature.parameters.values())[1]
    if second.name in ("step", "t") and second.kind != second.KEYWORD_ONLY:
        return function
    return lambda state, step: function(state, step=step)


def accepts_state(function: Callable[..., Any], **others: Any) -> bool:
    try:
        if signature := _signature(function):
            signature.bind(None, **others)
    except TypeError:
        return False
    return True


def check_takes_state(function: Callable[..., Any], name: str, alternative: str = "") -> None:
    if not accepts_state(function):
        raise InputError(
            f"{name} must be a function of the state alone{alternative}; got {call_text(function)}"
        )


def call_text(function: Callable[..., Any]) -> str:
    signature = _signature(function) or inspect.Signature()
    return f"{getattr(function, '__name__', 'function')}({', '.join(signature.parameters)})"


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    """Return a wrapper's own, unless it only passes its arguments on. Built-ins may have none."""
    for follow_wrapped in (False, True):
        with suppress(TypeError, ValueError):
            found = inspect.signature(function, follow_wrapped=follow_wrapped)
            if all(one.kind != one.VAR_POSITIONAL for one in found.parameters.values()):
                return found
    return None
