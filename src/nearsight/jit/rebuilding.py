"""Making a state from its numbers, plain or compiled. It undoes `write_numbers`."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload

from nearsight.core.aliases import Floats, State
from nearsight.core.states import _from_numbers
from nearsight.jit.compiler import COMPILED_FORMS


def read_numbers(example: State, numbers: Floats) -> State:
    """Return a state of the example's form that holds the first numbers of a vector."""
    return _from_numbers(example, iter(numbers.tolist()))


def _read_number(example: Any, numbers: Floats, start: int) -> tuple[Any, int]:
    return numbers[start], start + 1


def _read_array(example: Any, numbers: Floats, start: int) -> tuple[Any, int]:
    array = np.empty(example.shape, example.dtype)
    flat, part = array.reshape(array.size), numbers[start:]
    for at in range(len(flat)):
        flat[at] = part[at]
    return array, start + len(flat)


def _can_read(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return all(map(_can_read, kind))
    return isinstance(kind, types.Number | types.Boolean | types.Array)


@intrinsic
def _read(_: Any, example: Any, numbers: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.get_constant(types.intp, 0)

        def read(kind: Any, value: Any) -> Any:
            nonlocal start
            if isinstance(kind, types.BaseTuple):
                parts = [read(one, builder.extract_value(value, at)) for at, one in enumerate(kind)]
                return context.make_tuple(builder, kind, parts)
            is_array = isinstance(kind, types.Array)
            made = kind.copy(layout="C", readonly=False) if is_array else types.float64
            pair = context.compile_internal(
                builder,
                _read_array if is_array else _read_number,
                types.Tuple([made, types.intp])(kind, numbers, types.intp),
                [value, values[1], start],
            )
            start = builder.extract_value(pair, 1)
            return context.cast(builder, builder.extract_value(pair, 0), made, kind)

        return read(example, values[0])

    return (example(example, numbers), emit) if _can_read(example) else None


overload(read_numbers, strict=False)(lambda *_: lambda example, numbers: _read(example, numbers))
COMPILED_FORMS[read_numbers] = None
