"""The two processor instructions that the kernels need and Numba does not offer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _typed_prefetch(typing_context: Any, array: Any, index: Any) -> tuple[Any, Any]:
    """Ask the processor to start loading ``array[index]``. A bad index does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        instruction = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        for_reading, into_every_cache, as_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        builder.call(instruction, [address, for_reading, into_every_cache, as_data])

    return types.void(array, types.int64), generate


def _typed_multiply_add(typing_context: Any, left: Any, right: Any, added: Any) -> tuple[Any, Any]:
    """Return ``left * right + added``, rounded only once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


prefetch = intrinsic(_typed_prefetch)
multiply_add = intrinsic(_typed_multiply_add)
