"""Making a tuple from an array, which compiled code can do only if it knows the length."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload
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


def rounded_like(example: tuple[Any, ...], numbers: Any) -> tuple[int, ...]:
    """Like `tuple_like`, but round each number to an `int`."""
    return tuple(map(round, numbers.tolist()))


@intrinsic
def _rounded(_: Any, example: Any, numbers: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def item(at: int) -> Any:
            arguments = values[1], context.get_constant(types.intp, at)
            return context.compile_internal(
                builder, _rounded_item, types.int64(numbers, types.intp), arguments
            )

        return context.make_tuple(builder, signature.return_type, [*map(item, range(len(example)))])

    return types.UniTuple(types.int64, len(example))(example, numbers), emit


def _rounded_item(numbers: Any, at: int) -> int:
    return int(np.rint(numbers[at]))


overload(rounded_like, strict=False)(lambda *_: lambda example, numbers: _rounded(example, numbers))
COMPILED_FORMS.update(dict.fromkeys((tuple_like, rounded_like)))
