"""A hash table that numbers rows of words, in the order in which they are first seen."""

from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Ints
from nearsight.jit.kernel_cache import kernel

FULL, ABSENT = -2, -1
_SLOTS_FOR_A_ROW = 4
_TILED_WORDS = 4
_TILE = 4**_TILED_WORDS
_MIXER = 0x5851F42D4C957F2D

# These allocate nothing, and counting references to their arrays would take most of their time.
step = kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Table(NamedTuple):
    """Open addressing, which probes a tile further on each time.

    Attributes
    ----------
    words
        Shape (capacity, width + 1). The last column is for the caller, in the same cache line.
    slots
        The number of a row, or `ABSENT`. Its length is a power of two.
    filled
        Shape (1,). How many rows are in use.
    """

    words: Ints
    slots: Ints
    filled: Ints

    @property
    def used(self) -> Ints:
        return self.words[: self.filled[0], :-1]


def new_table(rows: Ints, capacity: int) -> Table:
    """Return a table that holds these distinct rows."""
    table = Table(
        words=np.zeros((capacity, rows.shape[1] + 1), np.int64),
        slots=np.full(1 << (_SLOTS_FOR_A_ROW * capacity - 1).bit_length(), ABSENT, np.int32),
        filled=np.zeros(1, np.int64),
    )
    _add_all(table, np.ascontiguousarray(rows))
    return table


@step
def home_of(slots: Ints, key: Any) -> int:
    """Return the first slot to try for a tuple or an array of words.

    The low bits of the last words are not mixed, so that neighbouring states share cache lines.
    """
    mixed = in_tile = 0
    for column in range(len(key)):
        low = key[column] & 3 if column >= len(key) - _TILED_WORDS else 0
        mixed = (mixed ^ (key[column] - low)) * _MIXER
        mixed ^= mixed >> 29
        in_tile = 4 * in_tile + low
    return ((mixed * _MIXER >> 32) + in_tile) & (len(slots) - 1)


@step
def holds(table: Table, number: int, keys: Ints, line: int) -> bool:
    for column in range(table.words.shape[1] - 1):
        if table.words[np.uintp(number), column] != keys[line, column]:
            return False
    return True


@step
def number_of(table: Table, keys: Ints, line: int) -> int:
    """Find or add ``keys[line]``. Return `FULL` if there is no room to add it."""
    words, slots, filled = table
    place = home_of(slots, keys[line, : words.shape[1] - 1])
    while slots[place] != ABSENT:
        if holds(table, np.int64(slots[place]), keys, line):
            return slots[place]
        place = (place + _TILE + 1) & (len(slots) - 1)
    number = filled[0]
    if number == len(words):
        return FULL
    for column in range(words.shape[1] - 1):
        words[number, column] = keys[line, column]
    slots[place], filled[0] = number, number + 1
    return number


@kernel(_nrt=False, no_cfunc_wrapper=True)
def _add_all(table: Table, rows: Ints) -> None:
    for line in range(len(rows)):
        number_of(table, rows, line)
