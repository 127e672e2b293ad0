"""A vector of float32 numbers that a kernel can hold in a variable. Plain Python uses an array.

A function of `Lanes` exists only as machine code. These operations on `Lanes` serve the kernels
that must also run with compiling switched off.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from nearsight.jit.lanes import Lanes, StridedColumn
from nearsight.jit.lowering import compiled_form

LANES = 16


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("FloatLanes")


register_model(_LanesType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.FloatType(), LANES))
)


def _operand(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Turn an array into a column, and a float into one lane. An index stays as it is."""
    if isinstance(kind, types.Array):
        return StridedColumn.of(context, builder, kind, value)
    if isinstance(kind, types.Float):
        number = context.cast(builder, value, kind, types.float32)
        return Lanes(builder, builder.bitcast(number, ir.VectorType(number.type, 1)))
    return Lanes(builder, value) if isinstance(kind, _LanesType) else value


def _compiled_as(emit: Callable[..., Any], result: Any = None) -> Callable[[Any], Any]:
    """Have compiled code run `emit` on `Lanes`, in the place of the decorated function."""

    @intrinsic
    def instructions(_: Any, kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given = zip(kinds, cgutils.unpack_tuple(builder, values[0]), strict=True)
            made = emit(*(_operand(context, builder, kind, value) for kind, value in given))
            return context.get_dummy_value() if made is None else made.value

        return (result or _LanesType())(kinds), generate

    def register(plain: Any) -> Any:
        compiled_form(plain)(lambda *_: lambda *arguments: instructions(arguments))
        return plain

    return register


@_compiled_as(lambda vector, start: vector.shifted(start).load(0, LANES))
def load(vector: Any, start: int) -> Any:
    return vector.ravel()[start : start + LANES].copy()


@_compiled_as(lambda vector, start, lanes: vector.shifted(start).store(0, lanes), types.none)
def store(vector: Any, start: int, lanes: Any) -> None:
    vector[start : start + LANES] = lanes


@_compiled_as(lambda number: number.spread(LANES))
def spread(number: float) -> Any:
    return np.full(LANES, number, np.float32)


@_compiled_as(lambda first, second, addend: first.call("fmuladd", second.value, addend.value))
def multiply_add(first: Any, second: Any, addend: Any) -> Any:
    return first * second + addend


@_compiled_as(lambda lanes: lanes.call("sqrt"))
def square_root(lanes: Any) -> Any:
    return np.sqrt(lanes)


@_compiled_as(lambda numerator, denominator: numerator / denominator)
def divide(numerator: Any, denominator: Any) -> Any:
    return numerator / denominator
