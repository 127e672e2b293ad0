"""One step of lookahead on a model: in NumPy if it is small, and otherwise by kernels."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import cached_property
from itertools import pairwise
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse._sparsetools import csr_matvec

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.core.pool import Pool

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from nearsight.exact.kernels import SparseRows

EPSILON = float(np.finfo(float).eps)
# Backups that differ by no more than this share are tied, and the first action wins.
TIE = 2 * EPSILON
# The share of a value that is lost in storing it, and in turning rates into rewards for a step.
LAST_DIGITS = 4 * EPSILON
_BLOCK_TRANSITIONS = 2**17
# With this many actions in every state, NumPy is faster on a table than on ragged rows.
_WIDE = 16
# Up to this size NumPy is at most a few times slower, and done long before Numba has loaded.
SMALL_STATES = 800
SMALL_TRANSITIONS = 500_000
# Waking a thread costs about as much as this many transitions.
TRANSITIONS_PER_THREAD = 150_000
MAX_TRANSITIONS = 2**32 - 1
# Beginning and ending a row costs about as much as reading this many transitions.
ROW = 3
# Multiples of an irrational number fall evenly on every action, as a fixed stride would not.
_SAMPLED_PLACES = np.arange(1000) * 2**0.5 % 1


def action_values(model: Model, values: Floats, weight: float) -> Floats:
    """Return ``reward + weight * expected next value`` for each row."""
    return model.rewards + weight * (model.transitions @ values)


def repeated_backups(moves: csr_array, rewards: Floats, values: Floats, times: int = 1) -> Floats:
    """Repeat ``rewards + moves @ values``. On a small model, ``@`` spends longer on its checks."""
    matrix = (*moves.shape, moves.indptr, moves.indices, moves.data)
    for _ in range(times):
        csr_matvec(*matrix, values, values := rewards.copy())
    return values


def greedy(model: Model, values: Floats, weight: float, *, jobs: int = 1) -> tuple[Floats, Ints]:
    """Return each state's best action value and the first row that ties with it."""
    return Lookahead(model, jobs).greedy(values, weight)


def best_rows(model: Model, scores: Floats, width: int | None = None) -> tuple[Floats, Ints]:
    """Return the best of each state's scores, one a row, and the first row that ties with it.

    Knowing the model's `common_width` spares finding it.
    """
    width = common_width(model) if width is None else width
    if width and (width >= _WIDE or model.n_states <= SMALL_STATES):
        table, firsts = scores.reshape(-1, width), model.first_row[:-1]
        best = scores[firsts + table.argmax(axis=1)]
        return best, firsts + (table < _tie_bars(best)[:, None]).argmin(axis=1)
    acting, best = ~model.terminal, reduce_rows(np.maximum, scores, model.first_row)
    rows = np.full(model.n_states, NO_ACTION, np.int64)
    tied = np.flatnonzero(~(scores < _tie_bars(best)[model.row_states]))
    rows[acting] = tied[np.searchsorted(tied, model.first_row[:-1][acting])]
    return best, rows


def common_width(model: Model) -> int:
    """Return the number of rows in each state, or 0 if they differ."""
    width, rest = divmod(model.n_rows, model.n_states)
    return 0 if rest or (model.first_row[1:] - model.first_row[:-1] != width).any() else width


def _tie_bars(best: Floats) -> Floats:
    return best * (1 - np.copysign(TIE, best))


class Lookahead:
    """A model made ready for many greedy steps."""

    def __init__(self, model: Model, jobs: int) -> None:
        self.model, self.jobs = model, jobs

    @cached_property
    def table(self) -> SparseRows:
        return packed(self.model.transitions, self.model.rewards)

    @cached_property
    def first_entry(self) -> Ints:
        """Where each state's transitions begin."""
        return self.model.transitions.indptr[self.model.first_row].astype(np.uint32)

    @cached_property
    def threads(self) -> Threads:
        return Threads(self.first_entry, self.jobs)

    @cached_property
    def _width(self) -> int:
        return common_width(self.model)

    def greedy(self, values: Floats, weight: float) -> tuple[Floats, Ints]:
        model = self.model
        if is_small(model):
            scores = model.rewards
            if values.any():
                scores = repeated_backups(model.transitions, scores, weight * values)
            return best_rows(model, scores, self._width)
        values = np.ascontiguousarray(values, float)
        best, rows = np.empty(model.n_states), np.empty(model.n_states, np.int64)
        self.threads.run(
            kernels().back_up, self.table, model.first_row, float(weight), values, best, rows
        )
        return best, rows


def advantages(
    transitions: csr_array,
    owners: Ints,
    rewards: Floats,
    endings: Floats,
    values: Floats,
    discount: float,
) -> tuple[Floats, Floats]:
    """Return each row's backup minus its owner's value, and a limit on the rounding in that.

    Summing differences of values keeps the digits that subtracting two large sums would lose,
    and takes each row to sum to exactly 1 less its ending. Long doubles add more where they exist.
    """
    if len(values) > SMALL_STATES:
        return _compiled_advantages(packed(transitions, rewards), owners, endings, values, discount)
    wide, borders = values.astype(np.longdouble), transitions.indptr
    gains, errors = np.empty(len(owners)), np.empty(len(owners))
    block = max(1, _BLOCK_TRANSITIONS * len(owners) // max(transitions.nnz, len(owners)))
    for first in range(0, len(owners), block):
        rows, edges = slice(first, first + block), borders[first : first + block + 1]
        entries, lengths, own = slice(edges[0], edges[-1]), np.diff(edges), wide[owners[rows]]
        steps = wide[transitions.indices[entries]] - np.repeat(own, lengths)
        steps *= transitions.data[entries]
        exited = (1 - np.longdouble(discount)) * own + discount * (endings[rows] * own)
        gains[rows] = rewards[rows] - exited + discount * reduce_rows(np.add, steps, edges)
        sizes = np.abs(rewards[rows]) + np.abs(exited) + reduce_rows(np.add, np.abs(steps), edges)
        errors[rows] = (lengths + 4) * np.finfo(np.longdouble).eps * sizes
    return gains, errors + EPSILON * np.abs(gains)


def _compiled_advantages(
    table: SparseRows, owners: Ints, endings: Floats, values: Floats, discount: float
) -> tuple[Floats, Floats]:
    found, errors = np.empty(len(owners)), np.empty(len(owners))
    parts = unsigned(owners), np.ascontiguousarray(endings), np.ascontiguousarray(values)
    kernels().advantages(table, *parts, float(discount), found, errors)
    return found, errors


def reduce_rows(operation: np.ufunc, entries: NDArray[Any], borders: Ints) -> NDArray[Any]:
    """Combine the entries of each sparse row. An empty row gives 0."""
    filled = np.diff(borders) > 0
    combined = np.zeros(len(filled), entries.dtype)
    combined[filled] = operation.reduceat(entries, borders[:-1][filled] - borders[0])
    return combined


def row_advantages(
    model: Model, rewards: Floats, values: Floats, discount: float
) -> tuple[Floats, Floats]:
    """Return `advantages` for a model's rows, as if they paid `rewards`."""
    return advantages(model.transitions, model.row_states, rewards, model.endings, values, discount)


def sampled(count: int) -> Ints:
    """Return up to a thousand indices below `count`."""
    if count <= len(_SAMPLED_PLACES):
        return np.arange(count)
    return (_SAMPLED_PLACES * count).astype(int)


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


def packed(transitions: csr_array, rewards: Floats) -> SparseRows:
    """View a matrix in the one set of types that the kernels are compiled for."""
    if transitions.nnz > MAX_TRANSITIONS:
        raise InputError(
            f"the model has {transitions.nnz:,} transitions; the limit is {MAX_TRANSITIONS:,}"
        )
    borders = unsigned(transitions.indptr)
    return kernels().SparseRows(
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
        self._pool = Pool(len(self._ranges))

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
        pending = self._pool.map(lambda states: kernel(*states, *arguments), others)
        return [kernel(*own, *arguments), *pending]
