"""Sixteen float32 numbers that compiled code works on at once. Plain Python uses arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from nearsight.jit.lowering import compiled_form

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("FloatLanes")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _compiled_as(emit: Callable[..., Any], result: Any = None) -> Callable[[Any], Any]:
    """Have compiled code emit the instructions of ``emit(context, builder, types, values)``."""

    @intrinsic
    def instructions(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(context, builder, arguments, cgutils.unpack_tuple(builder, values[0]))

        return (result or _LanesType())(arguments), generate

    def register(plain: Any) -> Any:
        compiled_form(plain)(lambda *_: lambda *arguments: instructions(arguments))
        return plain

    return register


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    data = context.make_array(kinds[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _VECTOR.as_pointer())


def _llvm(name: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
        signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
        function = cgutils.get_or_insert_function(builder.module, signature, f"{name}.v{LANES}f32")
        return builder.call(function, values)

    return emit


def _emit_spread(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    number = context.cast(builder, values[0], kinds[0], types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _emit_store(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    builder.store(values[2], _address(context, builder, kinds, values), align=4)
    return context.get_dummy_value()


@_compiled_as(
    lambda context, builder, *rest: builder.load(_address(context, builder, *rest), align=4)
)
def load(vector: Any, start: int) -> Any:
    return vector.ravel()[start : start + LANES].copy()


@_compiled_as(_emit_store, types.none)
def store(vector: Any, start: int, lanes: Any) -> None:
    vector[start : start + LANES] = lanes


@_compiled_as(_emit_spread)
def spread(number: float) -> Any:
    return np.full(LANES, number, np.float32)


@_compiled_as(_llvm("llvm.fmuladd"))
def multiply_add(first: Any, second: Any, addend: Any) -> Any:
    return first * second + addend


@_compiled_as(_llvm("llvm.sqrt"))
def square_root(lanes: Any) -> Any:
    return np.sqrt(lanes)


@_compiled_as(lambda context, builder, kinds, values: builder.fdiv(*values))
def divide(numerator: Any, denominator: Any) -> Any:
    return numerator / denominator
