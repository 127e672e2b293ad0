"""Reading the dictionary that may end a step's result or an outcome, plain or compiled.

`typed_forms` holds the compiled forms.
"""

import hashlib
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.errors import InputError
from nearsight.jit.forms import COMPILED_FORMS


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


COMPILED_FORMS |= dict.fromkeys((plain_length, fourth_flag, measure, with_measures_of))
