"""The linear equations of a small Markov chain, by LAPACK or SuperLU and so without Numba."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from nearsight.core.aliases import Floats, Ints
from nearsight.exact.bellman import magnitude

# Up to this many states a dense solve is quickest. Beyond it OpenBLAS also starts threads, which
# on a busy machine mostly wait for each other.
_DENSE_STATES = 100
_DENSEST_SPARSE = 0.1
# SuperLU costs as much for each state as a band whose two half-widths have this product.
_WIDEST_BAND = 1500
# If each step loses this share of the value, too few digits can cancel to need a check.
_SAFE_EXIT = 1e-4


class SmallSystem(NamedTuple):
    """Stands in for a `LinearSystem`, and ignores `shrink` since it solves directly."""

    forwards: Callable[[Floats], Floats]
    backwards: Callable[[Floats], Floats]
    is_exact: bool = True

    def solve(self, right: Floats, shrink: float) -> Floats:
        return self.forwards(right)

    def solve_transposed(self, right: Floats, shrink: float) -> Floats:
        return self.backwards(right)


def small_system(moves: csr_array, discount: float, exits: Floats) -> SmallSystem | None:
    """Factor ``I - discount * moves``, whose rows sum to `exits`.

    Returns None if digits would be lost, which shows in the probability of exiting not being 1.
    """
    n_states, states = len(exits), np.arange(len(exits))
    owners = states.repeat(moves.indptr[1:] - moves.indptr[:-1])
    offsets = owners - moves.indices
    onward = discount * moves.data * (offsets != 0)
    entries = np.concatenate([exits + np.bincount(owners, onward, n_states), -onward])
    places = np.concatenate([states, owners]), np.concatenate([states, moves.indices])
    # SuperLU raises RuntimeError on a zero pivot.
    with suppress(np.linalg.LinAlgError, RuntimeError):
        if n_states > _DENSE_STATES / 2 and _is_narrow(band := _band(offsets), n_states):
            system = _banded(n_states, entries, *places, *band)
        elif n_states <= _DENSE_STATES or len(entries) > _DENSEST_SPARSE * n_states**2:
            system = _dense(n_states, entries, *places)
        else:
            system = _sparse(n_states, entries, *places)
        if exits.min() >= _SAFE_EXIT or magnitude(system.forwards(exits) - 1) < 1e-11:
            return system
    return None


def _band(offsets: Ints) -> tuple[int, int]:
    return int(offsets.max(initial=0)), -int(offsets.min(initial=0))


def _is_narrow(band: tuple[int, int], n_states: int) -> bool:
    return (band[0] + 1) * (band[1] + 1) <= _WIDEST_BAND and sum(band) <= max(n_states / 4, 60)


def _dense(n_states: int, entries: Floats, rows: Ints, columns: Ints) -> SmallSystem:
    matrix = np.bincount(rows * n_states + columns, entries, n_states**2).reshape(n_states, -1)
    return SmallSystem(partial(np.linalg.solve, matrix), partial(np.linalg.solve, matrix.T))


def _banded(
    n_states: int, entries: Floats, rows: Ints, columns: Ints, below: int, above: int
) -> SmallSystem:
    """Factor the transpose, whose columns the diagonal dominates, so that no rows are swapped."""
    from scipy.linalg.lapack import dgbtrf, dgbtrs

    height = 2 * above + below + 1
    places = rows * (height - 1) + columns + (above + below)
    band = np.bincount(places, entries, n_states * height).reshape(n_states, height).T
    factors, pivots, failure = dgbtrf(band, above, below, overwrite_ab=True)
    if failure:
        raise np.linalg.LinAlgError

    def solve(right: Floats, trans: int) -> Floats:
        return dgbtrs(factors, above, below, right, pivots, trans=trans)[0]

    return SmallSystem(partial(solve, trans=1), partial(solve, trans=0))


def _sparse(n_states: int, entries: Floats, rows: Ints, columns: Ints) -> SmallSystem:
    from scipy.sparse.linalg import splu

    matrix = csc_array((entries, (rows, columns)), shape=(n_states, n_states))
    # The diagonal dominates, so pivoting would only add fill.
    solve = splu(matrix, diag_pivot_thresh=0.0, relax=1, panel_size=4).solve
    return SmallSystem(solve, partial(solve, trans="T"))
