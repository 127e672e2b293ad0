"""Kernels: nearsight's own compiled functions, whose machine code is kept on disk."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

from nearsight.jit.lowering import INLINED, Pipeline


class _Cache(FunctionCache):
    """A damaged file or a full disk only costs a compilation."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(signature, context)
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


def kernel(**options: Any) -> Callable[[Any], Any]:
    """Like ``numba.njit(cache=True, nogil=True)``, but no fault of the cache stops it."""

    def compile_lazily(function: Any) -> Any:
        made = numba.njit(function, **{"nogil": True, "no_cfunc_wrapper": True, **options})
        with suppress(RuntimeError):  # There is no folder to write in.
            made._cache = _Cache(function)
        return made

    return compile_lazily


def specialised(function: Any, *examples: Any) -> Callable[..., Any]:
    """Return a kernel for arguments of exactly these types, which it does not check.

    Finding the types of nested named tuples can take longer than a small kernel does.
    """
    if not hasattr(function, "compile"):  # Compiling is switched off.
        return function
    return function.compile(tuple(map(numba.typeof, examples)))


# A kernel that allocates nothing need not count references to its arrays.
LEAN: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
lean_kernel = kernel(**LEAN, pipeline_class=Pipeline)
lean_part = numba.njit(**LEAN, **INLINED)


# The two processor instructions that kernels need and Numba does not offer


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> tuple[Any, Any]:
    """Ask the processor to start loading ``array[index]``. A bad index does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        instruction = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        for_reading, into_every_cache, as_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        builder.call(instruction, [address, for_reading, into_every_cache, as_data])

    return types.void(array, types.int64), generate


@intrinsic
def multiply_add(typing_context: Any, left: Any, right: Any, added: Any) -> tuple[Any, Any]:
    """Return ``left * right + added``, rounded only once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate
