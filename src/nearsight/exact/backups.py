"""One step of lookahead on a model."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.exact.launch import Threads, is_small, kernels, packed

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from nearsight.exact.kernels import Rows

EPSILON = float(np.finfo(float).eps)
# Backups that differ by no more than this share are tied, and the first action wins.
TIE = 2 * EPSILON
_BLOCK_TRANSITIONS = 2**20


def action_values(model: Model, values: Floats, weight: float) -> Floats:
    """Return ``reward + weight * expected next value`` for each row."""
    return model.rewards + weight * (model.transitions @ values)


def greedy(model: Model, values: Floats, weight: float, *, jobs: int = 1) -> tuple[Floats, Ints]:
    """Return each state's best action value and the first row that ties with it."""
    return Lookahead(model, jobs).greedy(values, weight)


def best_rows(model: Model, scores: Floats) -> tuple[Floats, Ints]:
    """Return the best of each state's scores, one a row, and the first row that ties with it."""
    acting = ~model.terminal
    firsts = model.first_row[:-1][acting]
    best, rows = np.zeros(model.n_states), np.full(model.n_states, NO_ACTION, np.int64)
    best[acting] = np.maximum.reduceat(scores, firsts)
    bars = best - TIE * np.abs(np.where(np.isfinite(best), best, 0.0))
    tied = np.flatnonzero(~(scores < bars[model.row_states]))
    rows[acting] = tied[np.searchsorted(tied, firsts)]
    return best, rows


class Lookahead:
    """A model made ready for many greedy steps."""

    def __init__(self, model: Model, jobs: int) -> None:
        self.model, self.jobs = model, jobs

    @cached_property
    def table(self) -> Rows:
        return packed(self.model.transitions, self.model.rewards)

    @cached_property
    def first_entry(self) -> Ints:
        """Where each state's transitions begin."""
        return self.model.transitions.indptr[self.model.first_row].astype(np.uint32)

    @cached_property
    def threads(self) -> Threads:
        return Threads(self.first_entry, self.jobs)

    def greedy(self, values: Floats, weight: float) -> tuple[Floats, Ints]:
        model = self.model
        if is_small(model):
            return best_rows(model, action_values(model, values, weight))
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

    Summing differences of values keeps the digits that subtracting two large sums would lose.
    """
    own = values[owners]
    leaked = (1 - discount + discount * endings) * own
    gains, sizes = rewards - leaked, np.abs(rewards) + np.abs(leaked)
    lengths = np.diff(transitions.indptr)
    block = max(1, _BLOCK_TRANSITIONS * len(own) // max(transitions.nnz, 1))
    for first in range(0, len(own), block):
        rows = slice(first, first + block)
        counts = lengths[rows]
        entries = slice(transitions.indptr[first], transitions.indptr[first + len(counts)])
        row_of = np.repeat(np.arange(len(counts)), counts)
        steps = values[transitions.indices[entries]] - own[rows][row_of]
        steps *= discount * transitions.data[entries]
        gains[rows] += np.bincount(row_of, steps, len(counts))
        sizes[rows] += np.bincount(row_of, np.abs(steps), len(counts))
    return gains, (lengths + 4) * EPSILON * sizes


def row_advantages(
    model: Model, rewards: Floats, values: Floats, discount: float
) -> tuple[Floats, Floats]:
    """Return `advantages` for a model's rows, as if they paid `rewards`."""
    return advantages(model.transitions, model.row_states, rewards, model.endings, values, discount)
