"""What `step` and `outcomes` return: reading it, checking it, and drawing one of the outcomes.

The functions that play calls at every step run plain or compiled.
"""

import hashlib
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Label, State
from nearsight.core.errors import InputError, refuse

TOLERANCE = 1e-6
MOST_LISTED = 50_000


class Name(NamedTuple):
    """A measure's name, and the number by which compiled code knows it."""

    text: str
    key: int

    @classmethod
    def of(cls, text: str) -> "Name":
        return cls(text, int.from_bytes(hashlib.sha256(text.encode()).digest()[:7]))


def plain_length(result: Any) -> int:
    """Return the number of items, without a last dictionary."""
    count = len(result)
    return count - (count > 3 and isinstance(result[-1], dict))


def fourth_flag(result: Any) -> bool:
    """Return a step's `truncated` or an outcome's `terminated`, which is False if left out."""
    return len(result) > 3 and not isinstance(result[3], dict) and bool(result[3])


def measure(result: Any, name: Name) -> float:
    """Return a named number, which is 0 if it is left out."""
    given = result[-1].get(name.text, 0.0) if isinstance(result[-1], dict) else 0.0
    if not _is_number(given):
        raise InputError(f"the measure {name.text!r} must be a number, got {given!r:.80}")
    return float(given)


def with_measures_of(result: Any, items: tuple[Any, ...]) -> Any:
    """Return the items, and then the dictionary that ends `result` if there is one."""
    return (*items, result[-1]) if isinstance(result[-1], dict) else items


def names_in(entries: Mapping[Any, Any]) -> list[str]:
    """Return the names of the entries that are numbers. Any others are not measures."""
    return [name for name, given in entries.items() if isinstance(name, str) and _is_number(given)]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Real | np.bool_)


def check_result_form(result: Any) -> Any:
    """Return what `step` gave, if each item is of the right kind. This does not compile."""
    if not isinstance(result, tuple | list) or plain_length(result) not in (3, 4):
        fault = "step must return (next_state, reward, terminated)"
    elif not is_scalar(result[1]):
        fault = "step's second item, the reward, must be a number"
    elif not all(is_scalar(flag) and flag in (0, 1) for flag in result[2 : plain_length(result)]):
        fault = "step's third item, terminated, and any fourth must be True or False"
    else:
        return result
    raise InputError(f"{fault}, but gave {' '.join(repr(result).split()):.80}")


def is_scalar(value: Any) -> bool:
    return _is_number(value) or getattr(value, "shape", None) == ()


# Outcomes


def checked_outcome(item: Any, state: State) -> tuple[float, State, float, bool]:
    """Return ``(probability, next_state, reward, terminated)``."""
    if not (3 <= plain_length(item) <= 4 and item[0] >= 0 and math.isfinite(item[2])):
        refuse(
            "outcomes must give items (probability, next_state, reward), with a probability of 0 "
            "or more and a finite reward, but in state {!r} gave {!r}",
            state,
            item,
        )
    return item[0] + 0.0, item[1], item[2] + 0.0, fourth_flag(item)


def check_total(total: float, state: State) -> None:
    if not abs(total - 1) <= TOLERANCE:
        refuse("the probabilities of outcomes sum to {:.8g} in state {!r}, not to 1", total, state)


def drawing_step(outcomes: Callable[[State, Label], Any]) -> Callable[..., Any]:
    """Return a `step` that picks one of the outcomes with one uniform number."""

    def step(state: State, action: Label, rng: np.random.Generator) -> Any:
        level, total, count = rng.random(), 0.0, 0
        for item in outcomes(state, action):
            chance, reached, reward, terminated = checked_outcome(item, state)
            if chance > 0 and total <= level:
                drawn = with_measures_of(item, (reached, reward, terminated))
            total, count = total + chance, count + (chance > 0)
            if count > MOST_LISTED:
                refuse("over {:,} outcomes in state {!r}; give step instead", MOST_LISTED, state)
        check_total(total, state)
        return drawn

    step.drawn_from = outcomes  # type: ignore[attr-defined]
    return step
