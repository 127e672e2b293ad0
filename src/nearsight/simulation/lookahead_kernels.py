"""The parts of looking ahead that know no user's code, and so are compiled only once."""

from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.jit.forms import COMPILED_FORMS
from nearsight.jit.kernel_cache import lean_kernel, lean_part

# The columns of a row that holds an outcome. The numbers that describe its next state follow.
SLOT, CHANCE, REWARD, GOES_ON, HEAD = range(5)
# The `SLOT` of the row of a log that holds a state. The rows of its outcomes follow.
ORIGIN = -1
# Values this close are tied and the first action wins, however the sums were rounded.
TIE = 1e-12
_MIXER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
# A word of the cache holds a choice in these bits, and the rest of a state's key above them.
_CHOICE_BITS = np.uint64(2**17 - 1)
# An unsigned index spares Numba a test for negative ones.
_unsigned: Any = np.uintp
_signed: Any = np.int64


class KnownChoices(NamedTuple):
    """The states whose choice needs no lookahead, by their `row_key`.

    Attributes
    ----------
    counted
        For each number of a state, 1, or 0 if it is left out of the key.
    keys, choices
        A table that overrides the lookahead, sorted by key.
    cache
        Recent choices. Threads share it safely, because an entry is one word. If it is empty, no
        choice is ever known.
    """

    counted: Floats
    keys: Ints
    choices: Ints
    cache: Ints

    @classmethod
    def none(cls) -> "KnownChoices":
        return cls(np.empty(0), np.empty(0, np.uint64), np.empty(0, int), np.empty(0, np.uint64))

    @classmethod
    def of(cls, counted: Floats, points: Floats, choices: Ints) -> "KnownChoices":
        keys = row_keys(points, counted)
        order = keys.argsort()
        return cls(counted, keys[order], choices[order], np.zeros(2**17, np.uint64))


@lean_part
def row_key(rows: Floats, row: int, counted: Floats) -> Any:
    """Mix the last numbers of a row into 64 bits. Different states all but never share a key."""
    key, head = _MIXER, rows.shape[1] - len(counted)
    for index in range(len(counted)):
        number = rows[_unsigned(row), _unsigned(head + index)] * counted[index] + 0.0
        bits = np.float64(number).view(np.uint64)
        key = (key ^ bits ^ (bits >> _HALF)) * _MIXER
        key ^= key >> _HALF
    return key


def row_keys(rows: Floats, counted: Floats) -> Ints:
    keys = np.empty(len(rows), np.uint64)
    _write_keys(rows, counted, keys)
    return keys


@lean_kernel
def _write_keys(rows: Floats, counted: Floats, keys: Ints) -> None:
    for row in range(len(rows)):
        keys[row] = row_key(rows, row, counted)


@lean_kernel
def known_choice(known: KnownChoices, rows: Floats, row: int, found: int) -> int:
    """Return the choice for the state in a row. If none is known, keep and return `found`."""
    if not len(known.cache):
        return found
    key = row_key(rows, row, known.counted)
    word = known.cache[key & _CHOICE_BITS]
    if word & _CHOICE_BITS and word | _CHOICE_BITS == key | _CHOICE_BITS:
        return _signed(word & _CHOICE_BITS) - 1
    low, high = 0, len(known.keys)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if known.keys[middle] < key else (low, middle)
    if low < len(known.keys) and known.keys[low] == key:
        found = known.choices[low]
    known.cache[key & _CHOICE_BITS] = key & ~_CHOICE_BITS | np.uint64(found + 1)
    return found


@lean_kernel
def ranked_slot(totals: Floats, count: int, rank: int) -> int:
    """Strike out the `rank` best actions, and return the first best of the rest; -1 for NaN."""
    best = 0
    for place in range(min(rank + 1, count)):
        if place:
            totals[best] = -np.inf
        highest = -np.inf
        for slot in range(count):
            if np.isnan(totals[slot]):
                return -1
            if totals[slot] - TIE * abs(totals[slot]) > highest:
                best, highest = slot, totals[slot]
    return best


@lean_kernel
def total_linear_values(rows: Floats, count: int, values: Any, totals: Floats) -> None:
    """Total the outcomes of whole actions, whose rows hold features. Bad features give NaN."""
    (weights, lookahead_weight), total = values, 0.0
    for row in range(count):
        later = poison = 0.0
        for index in range(len(weights) if rows[row, GOES_ON] else 0):
            later += rows[row, HEAD + index] * weights[index]
            poison += rows[row, HEAD + index] * 0.0
        # Weights that have overflowed are the solver's fault, and the driver reports them.
        later = poison + (later if np.isfinite(later) else 1e300)
        total += rows[row, CHANCE] * (rows[row, REWARD] + lookahead_weight * later)
        if row + 1 == count or rows[row + 1, SLOT] != rows[row, SLOT]:
            totals[int(rows[row, SLOT])], total = total, 0.0


COMPILED_FORMS.update(dict.fromkeys((known_choice, ranked_slot, total_linear_values)))
