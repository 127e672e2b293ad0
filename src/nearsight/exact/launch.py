"""Hand a model to the kernels, and share its states among threads."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from itertools import pairwise
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.pool import interrupts_held
from nearsight.exact.work import ROW

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from nearsight.exact.kernels import Rows

# Up to this size NumPy is at most a few times slower, and done long before Numba has loaded.
SMALL_STATES = 800
SMALL_TRANSITIONS = 500_000
# Waking a thread costs about as much as this many transitions.
TRANSITIONS_PER_THREAD = 150_000
MAX_TRANSITIONS = 2**32 - 1


def is_small(model: Model) -> bool:
    return model.n_states <= SMALL_STATES and model.transitions.nnz <= SMALL_TRANSITIONS


def kernels() -> ModuleType:
    """Load the kernels, and Numba with them, on first use."""
    from nearsight.exact import kernels

    return kernels


def elimination() -> ModuleType:
    from nearsight.exact import elimination

    return elimination


def unsigned(indices: Ints) -> Ints:
    return indices.view(np.uint32) if indices.dtype == np.int32 else indices.astype(np.uint32)


def packed(transitions: csr_array, rewards: Floats) -> Rows:
    """View a matrix in the one set of types that the kernels are compiled for."""
    if transitions.nnz > MAX_TRANSITIONS:
        raise InputError(
            f"the model has {transitions.nnz:,} transitions; the limit is {MAX_TRANSITIONS:,}"
        )
    borders = unsigned(transitions.indptr)
    return kernels().Rows(
        borders[:-1],
        borders[1:],
        unsigned(transitions.indices),
        transitions.data,
        np.ascontiguousarray(rewards, float),
    )


class Threads:
    """Runs a kernel on ranges of states that hold about equally many transitions.

    These are Python's threads, since Numba's own may not be entered from two threads at once.
    They exit when this object is collected.
    """

    def __init__(self, first_entry: Ints, jobs: int) -> None:
        self._first_entry = first_entry
        self._ranges = self._split(jobs, 1.0)
        self._pool = ThreadPoolExecutor(len(self._ranges))

    def for_share(self, share: float) -> Threads:
        """Return as many of these threads as pay for a kernel that reads only that share."""
        fewer = copy(self)
        fewer._ranges = self._split(len(self._ranges), share)
        return fewer

    def _split(self, jobs: int, share: float) -> list[tuple[int, int]]:
        n_states, transitions = len(self._first_entry) - 1, int(self._first_entry[-1])
        work = int(share * transitions) + ROW * n_states
        count = max(1, min(jobs, work // TRANSITIONS_PER_THREAD))
        shares = np.array([transitions * part // count for part in range(1, count)], np.uint32)
        cuts = np.searchsorted(self._first_entry, shares).tolist() if count > 1 else []
        return list(pairwise([0, *cuts, n_states]))

    def run(self, kernel: Callable[..., Any], *arguments: object) -> list[Any]:
        own, *others = self._ranges
        if not others:
            return [kernel(*own, *arguments)]
        with interrupts_held():
            pending = [self._pool.submit(kernel, *states, *arguments) for states in others]
            return [kernel(*own, *arguments), *(future.result() for future in pending)]
