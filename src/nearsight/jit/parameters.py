"""Numbers that compiled code reads as it runs, so that changing them needs no new compilation.

They lie in one table, which machine code finds by name. So that code can be kept on disk, and it
depends only on which row of the table each set of them has.
"""

import ctypes
import heapq
import mmap
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from nearsight.core.errors import InputError
from nearsight.jit.forms import COMPILED_FORMS

MOST_NUMBERS, _MOST_ROWS = 32, 16_384
_SYMBOL = "nearsight_parameters"
# Mapped memory is shared with worker processes that are forked.
_memory = mmap.mmap(-1, 8 * _MOST_ROWS * MOST_NUMBERS)
_table = np.frombuffer(_memory, np.float64).reshape(_MOST_ROWS, MOST_NUMBERS)
binding.add_symbol(_SYMBOL, ctypes.addressof(ctypes.c_char.from_buffer(_memory)))
_free_rows, _lock = list(range(_MOST_ROWS)), threading.RLock()


class Parameters:
    """Some numbers, for as long as this object lives.

    Attributes
    ----------
    values
        An array to write them to.
    read
        ``read(position)`` returns one of them, in plain or compiled code.
    """

    def __init__(self, size: int) -> None:
        if size > MOST_NUMBERS:
            raise InputError(f"limits on a simulator may use {MOST_NUMBERS} measures at most")
        with _lock:
            row = heapq.heappop(_free_rows)
        values, first = _table[row, :size], row * MOST_NUMBERS
        values[:] = 0.0
        self.values = values
        self.read: Callable[[int], float] = lambda position: values.item(position)
        COMPILED_FORMS[self.read] = lambda position: _table_entry(first + position)
        weakref.finalize(self, _release, row, self.read)


def _release(row: int, read: Callable[[int], float]) -> None:
    del COMPILED_FORMS[read]
    with _lock:
        heapq.heappush(_free_rows, row)


@intrinsic
def _table_entry(typing: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table = builder.module.globals.get(_SYMBOL)
        table = table or ir.GlobalVariable(builder.module, ir.DoubleType(), _SYMBOL)
        return builder.load(builder.gep(table, arguments))

    return types.float64(types.int64), emit
