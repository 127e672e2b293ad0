"""Ranking the names of episodes. There may be millions, too many to make categories of."""

import numpy as np
import polars as pl

from nearsight.core.aliases import Ints
from nearsight.models.distinct_rows import first_rows, number_hashes


def rank_names(names: pl.Series, *, trimmed: bool) -> Ints:
    """Number texts from 0 in their sorted order, so that the order of the rows cannot matter."""
    hashes = names.hash().to_numpy()
    opens = np.append(True, hashes[1:] != hashes[:-1])
    if 2 * np.count_nonzero(opens) < len(hashes):
        firsts = np.flatnonzero(opens)
        ranks = _ranks(names.gather(firsts), trimmed)
        return np.repeat(ranks, np.diff(firsts, append=len(hashes)))
    numbers = number_hashes(hashes)
    return _ranks(names.gather(first_rows(numbers, int(numbers.max()) + 1)), trimmed).take(numbers)


def _ranks(names: pl.Series, trimmed: bool) -> Ints:
    names = names.str.strip_chars() if trimmed else names
    if (names[1:] > names[:-1]).all():
        return np.arange(len(names), dtype=np.int32)
    return names.rank("dense").to_numpy().astype(np.int32) - 1
