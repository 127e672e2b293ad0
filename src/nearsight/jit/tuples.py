"""Making a tuple from an array, which compiled code can do only if it knows the length."""

from typing import Any

from numba.extending import overload
from numba.np.unsafe.ndarray import to_fixed_tuple

from nearsight.jit.compiler import COMPILED_FORMS


def tuple_like(example: tuple[Any, ...], numbers: Any) -> tuple[Any, ...]:
    """Return the numbers of a vector as a tuple, which is as long as the example."""
    return tuple(numbers.tolist())


@overload(tuple_like)
def _compiled_tuple_like(example: Any, numbers: Any) -> Any:
    length = len(example)

    def made(example: Any, numbers: Any) -> Any:
        return to_fixed_tuple(numbers, length)

    return made


COMPILED_FORMS[tuple_like] = None
