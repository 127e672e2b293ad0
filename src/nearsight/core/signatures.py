"""How a user's function can be called."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from nearsight.core.errors import InputError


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
