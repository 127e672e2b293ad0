"""Make calls that simulators are full of act under Numba as they do in Python.

Only the functions that `Pipeline` compiles are affected.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import lower_builtin, overload, register_jitable, type_callable

from nearsight.core import states
from nearsight.jit.listing_idioms import add_listing_idioms
from nearsight.jit.measure_literals import PackMeasures
from nearsight.jit.sequences import matrix_product
from nearsight.jit.settings_objects import ReadSettings, constant_of
from nearsight.jit.vectors import Ragged, indexable, item_at, write_numbers

_NUMBERS = (types.Integer, types.Float, types.Boolean)


@overload(indexable, strict=False)
def _indexable(vector: Any) -> Any:
    if isinstance(vector, types.Tuple):
        return lambda vector: np.array(vector, np.float64)
    return lambda vector: vector


@overload(item_at, strict=False)
def _item_at(items: Any, position: Any) -> Any:
    def as_list(items: Any, position: int) -> Any:
        return [items.items[at] for at in range(items.starts[position], items.starts[position + 1])]

    is_ragged = getattr(items, "instance_class", None) is Ragged
    return as_list if is_ragged else lambda items, position: items[position]


@type_callable(write_numbers)
def _type_of_write(context: Any) -> Any:
    return lambda rows, row, column, value: types.intp if _is_numbers(value) else None


def _is_numbers(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return all(map(_is_numbers, kind))
    return isinstance(kind.dtype if isinstance(kind, types.Array) else kind, _NUMBERS)


@lower_builtin(write_numbers, types.Array, types.Integer, types.Integer, types.Any)
def _emit_write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the stores in place. This is the innermost loop, and a call would count references."""
    kinds, rows = signature.args, context.make_array(signature.args[0])(context, builder, values[0])
    row, first = (context.cast(builder, values[at], kinds[at], types.intp) for at in (1, 2))
    height, width = [first.type(1), *cgutils.unpack_tuple(builder, rows.shape)][-2:]
    cursor = cgutils.alloca_once(builder, first.type)
    start = builder.gep(rows.data, [builder.mul(row, width)])
    is_inside = builder.icmp_unsigned("<", row, height)
    room = builder.select(is_inside, width, width.type(0))

    def write(kind: Any, value: Any) -> None:
        if isinstance(kind, types.BaseTuple):
            for index, part in enumerate(kind):
                write(part, builder.extract_value(value, index))
        elif isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            shape = cgutils.unpack_tuple(builder, array.shape)
            with cgutils.loop_nest(builder, shape, first.type) as indices:
                pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
                write(kind.dtype, context.unpack_value(builder, kind.dtype, pointer))
        else:
            column = builder.load(cursor)
            with builder.if_then(builder.icmp_signed("<", column, room), likely=True):
                number = context.cast(builder, value, kind, types.float64)
                builder.store(number, builder.gep(start, [column]))
            builder.store(builder.add(column, column.type(1)), cursor)

    builder.store(first, cursor)
    write(kinds[3], values[3])
    return builder.load(cursor)


@overload(states.write_numbers, strict=False, jit_options={"forceinline": True})
def _write_numbers(state: Any, out: Any, row: Any = 0, column: Any = 0) -> Any:
    return lambda state, out, row=0, column=0: write_numbers(out, row, column, state)


def _float(number: Any) -> float:
    return float(number)


@overload(_float, strict=False)
def _float_by_type(number: Any) -> Any:
    return (lambda number: number * 1.0) if isinstance(number, types.Boolean) else _float


def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    return np.clip(a, a_min, a_max)


@overload(_clip, strict=False)
def _clip_by_type(a: Any, a_min: Any, a_max: Any) -> Any:
    if all(isinstance(kind, _NUMBERS) for kind in (a, a_min, a_max)):
        return lambda a, a_min, a_max: np.minimum(np.maximum(a, a_min), a_max)
    return _clip


def jitable_as(name: str, function: Any) -> Any:
    """Let compiled code call a function. Saved code is linked by name, so give a new one."""
    function.__qualname__ = name
    return register_jitable(function)


def _raising(function: Callable[[float], float]) -> Any:
    """Raise as `math` does, where Numba would quietly return NaN."""

    def raising(number: float) -> float:
        result = function(number)
        if math.isfinite(number) and not math.isfinite(result):
            raise ValueError
        return result

    return jitable_as(f"raising_{function.__name__}", raising)


_PARTIAL = (math.acos, math.asin, math.exp, math.log, math.log10, math.log1p, math.log2, math.sqrt)
_REPLACEMENTS = {id(float): _float, id(np.clip): _clip, id(np.dot): matrix_product}
_REPLACEMENTS |= {id(f): _raising(f) for f in _PARTIAL}


@register_pass(mutates_CFG=False, analysis_only=False)
class _ReplaceCalls(FunctionPass):
    _name = "nearsight_replace_calls"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        for block in code.blocks.values():
            for call in list(block.find_exprs("call")):
                if replacement := _REPLACEMENTS.get(id(constant_of(code, call.func))):
                    call.func = block.scope.redefine("$replacement", call.loc)
                    source = ir.Global(replacement.__name__, replacement, call.loc)
                    block.prepend(ir.Assign(source, call.func, call.loc))
        code._definitions = build_definitions(code.blocks)
        return True


class Pipeline(CompilerBase):
    """Numba's usual passes, after settings have been read and calls replaced."""

    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(ReadSettings, InlineClosureLikes)
        passes.add_pass_after(_ReplaceCalls, ReadSettings)
        passes.add_pass_after(PackMeasures, _ReplaceCalls)
        add_listing_idioms(passes)
        passes.finalize()
        return [passes]
