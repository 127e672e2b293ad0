"""Numbering the distinct rows of columns of codes."""

import numpy as np

from nearsight.core.aliases import Ints

# Odd, so that multiplying by it keeps distinct hashes distinct.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# A few labels are mostly all met within this many rows.
_FIRST_LOOK = 10_000


def number_rows(codes: list[Ints], sizes: list[int]) -> tuple[Ints, Ints]:
    """Number the distinct rows in order. Return each row's number, and each number's first row."""
    keys, limit = codes[0], sizes[0]
    for column, size in zip(codes[1:], sizes[1:], strict=True):
        if limit * size >= 2**62:
            keys, limit = _ranked(keys, limit), len(keys)
        limit *= size
        keys = np.multiply(keys, size, dtype=np.int32 if limit < 2**31 else np.int64)
        keys += column
    numbers = _ranked(keys, limit)
    return numbers, first_rows(numbers, int(numbers.max()) + 1)


def first_rows(codes: Ints, count: int) -> Ints:
    """Return where each code is first met, or the length of `codes` if it never is."""
    firsts = np.full(count, len(codes), np.int32)
    for start, stop in ((0, _FIRST_LOOK), (_FIRST_LOOK, len(codes))):
        if (firsts == len(codes)).any():
            own = codes[start:stop]
            np.minimum.at(firsts, own, np.arange(start, start + len(own), dtype=np.int32))
    return firsts


def number_hashes(hashes: Ints) -> Ints:
    """Number distinct 64-bit hashes from 0, in no set order."""
    # Each hash claims a slot. Those that lose theirs try again, with other bits.
    bits = max(len(hashes).bit_length() - 2, 1)
    slots, holders = (hashes >> np.uint64(64 - bits)).view(np.int64), np.zeros(2**bits, np.uint64)
    holders[slots] = hashes
    numbers = _ranked(slots, len(holders))
    if (lost := np.flatnonzero(holders.take(slots) != hashes)).size:
        numbers[lost] = numbers.max() + 1 + number_hashes(hashes[lost] * _MIXER)
    return numbers


def _ranked(keys: Ints, limit: int) -> Ints:
    if limit > 4 * len(keys):
        return np.unique(keys, return_inverse=True)[1].astype(np.int32)
    seen = np.zeros(limit, bool)
    seen[keys] = True
    return (seen.cumsum(dtype=np.int32) - np.int32(1))[keys]
