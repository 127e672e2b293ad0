"""Kernels whose machine code is kept on disk, where any folder allows it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Any], Any]:
    """Like ``numba.njit(cache=True, nogil=True)``, which fails if it finds nowhere to write."""

    def compile_lazily(function: Any) -> Any:
        with suppress(RuntimeError):
            return numba.njit(function, cache=True, **{"nogil": True, **options})
        return numba.njit(function, **{"nogil": True, **options})

    return compile_lazily


def specialised(function: Any, *examples: Any) -> Callable[..., Any]:
    """Return a kernel for arguments of exactly these types, which it does not check.

    Finding the types of nested named tuples can take longer than a small kernel does.
    """
    if not hasattr(function, "compile"):  # Compiling is switched off.
        return function
    return function.compile(tuple(map(numba.typeof, examples)))
