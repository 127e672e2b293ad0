"""Operations that have one form for Python and another for compiled code.

This module does not import Numba. `typed_forms` holds the forms that depend on types.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from nearsight.core.aliases import Floats, State
from nearsight.core.errors import InputError, refuse
from nearsight.core.listed_outcomes import fourth_flag, measure, plain_length, with_measures_of
from nearsight.core.states import read_numbers, write_numbers


class Ragged(NamedTuple):
    """Sets, or tuples of several lengths, as compiled code holds them."""

    items: Any
    starts: Any


def item_at(items: Any, position: int) -> Any:
    """Return ``items[position]``. Compiled, an item of a `Ragged` is a list."""
    return items[position]


def tuple_like(example: tuple[Any, ...], numbers: Floats) -> State:
    """Return the numbers of a vector as a tuple, which is as long as the example."""
    return tuple(numbers.tolist())


def rounded_like(example: tuple[Any, ...], numbers: Floats) -> tuple[int, ...]:
    """Like `tuple_like`, but round each number to an `int`."""
    return tuple(map(round, numbers.tolist()))


def _refuse_without_words(message: str, first: object, second: object) -> None:
    raise InputError  # Compiled code cannot format. A replay in Python finds the words.


# What to compile in the place of a function. None leaves it to an overload, or to its own kernel.
COMPILED_FORMS: dict[Any, Callable[..., Any] | None] = {
    refuse: _refuse_without_words,
    **dict.fromkeys((item_at, tuple_like, rounded_like, read_numbers, write_numbers)),
    **dict.fromkeys((plain_length, fourth_flag, measure, with_measures_of)),
}
