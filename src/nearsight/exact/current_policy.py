"""The current policy of an iteration over policies."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.exact.backups import kernels
from nearsight.exact.bellman import CALL, RIVAL, VECTOR_STEPS, Bellman, ValueBounds, magnitude
from nearsight.exact.chains import follow
from nearsight.exact.linear_systems import Equations, LinearSystem

if TYPE_CHECKING:
    from nearsight.exact.kernels import SparseRows

_LONG_ROW, MANY_ACTIONS = 6, 12


def skipping_pays(model: Model) -> bool:
    """A few short rows are read faster than they are ruled out."""
    has_long_rows = model.transitions.nnz >= _LONG_ROW * model.n_rows
    return has_long_rows or model.n_rows >= MANY_ACTIONS * model.n_states


class CurrentPolicy:
    """A policy packed for fast evaluation, which gives way to each greedy policy in turn."""

    def __init__(self, bellman: Bellman) -> None:
        self._bellman, model = bellman, bellman.model
        self._chain = _empty_chain(bellman)
        self._held = np.full(model.n_states, NO_ACTION, np.int64)
        self._threads = bellman.threads.for_share(model.n_states / model.n_rows)
        self._system: LinearSystem | None = None
        self._exit_probabilities, self._switches = np.full(model.n_states, 1 - bellman.discount), 0
        self._ceilings = _ActionElimination(bellman) if skipping_pays(model) else None
        self.sweep_work = bellman.pass_work * model.n_states // model.n_rows + CALL

    def begin(self, values: Floats) -> ValueBounds:
        """Take up the policy that is greedy for `values`."""
        bellman = self._bellman
        best, rows = np.empty(len(values)), np.empty_like(self._held)
        rewards, first_row = bellman.table.rewards, bellman.model.first_row
        bellman.threads.run(kernels().richest_rows, rewards, first_row, best, rows)
        self._adopt(rows)
        return self.improve(values) if values.any() else bellman.bounds(values, best, rows)

    def follow(self, values: Floats) -> tuple[Floats, float]:
        """Return a backup of the policy, and the width of its bounds on the policy's values."""
        bellman = self._bellman
        backed_up, least, greatest = follow(self._chain, self._threads, bellman.discount, values)
        bellman.counter.spend(self.sweep_work)
        return backed_up, bellman.remaining.width(least, greatest)

    def solve(self, values: Floats, shrink: float) -> tuple[Floats, float]:
        """Shrink the policy's residual by a linear solve. Also return how far the values moved."""
        system = self.factored()
        if system.is_exact:
            # Unlike a correction, this keeps every digit of the faint values far from a reward.
            solved = cast(Floats, system.solve(self._chain.rewards, 0.0))
        else:
            residual = self.follow(values)[0] - values
            correction = system.solve(residual, shrink)
            solved = values + (residual if correction is None else correction)
        return solved, float(np.abs(solved - values).sum())

    def improve(self, values: Floats) -> ValueBounds:
        """Switch to the policy that is greedy for `values`."""
        return self._bellman.bounds(values, *self.greedy(values))

    def greedy(self, values: Floats) -> tuple[Floats, Ints]:
        """Do as `improve`, but return only the backups and the rows."""
        bellman = self._bellman
        if self._ceilings is None:
            best, rows = bellman.greedy(values, bellman.discount)
            bellman.counter.work += bellman.pass_work
        else:
            best, rows = self.follow(values)[0], self._held.copy()
            self._ceilings.challenge(values, best, rows)
        bellman.counter.work += VECTOR_STEPS * len(values) + 10 * CALL
        self._adopt(rows)
        return best, rows

    def _adopt(self, rows: Ints) -> None:
        table, chain = self._bellman.table, self._chain
        copy = chain.probabilities is not table.probabilities
        adopted = self._threads.run(kernels().adopt_rows, table, rows, self._held, chain, copy)
        self._switches += sum(adopted)

    def factored(self) -> LinearSystem:
        bellman, discount = self._bellman, self._bellman.discount
        if bellman.model.can_end:
            endings = np.where(self._held == NO_ACTION, 1.0, bellman.model.endings[self._held])
            self._exit_probabilities[:] = 1 - discount + discount * endings
        if self._system is None:
            equations = Equations(self._chain, discount, self._exit_probabilities)
            self._system = LinearSystem(
                equations, self._threads, bellman.counter, bellman.pass_work
            )
        elif self._switches:
            self._system.refresh(self._switches)
        self._switches = 0
        return self._system


class _ActionElimination:
    """A ceiling on every row's backup.

    A backup rises by no more than the values do. So a row's last backup, plus the greatest rise
    since then, often shows that it cannot win, and its transitions need not be read.
    """

    def __init__(self, bellman: Bellman) -> None:
        self._bellman, self._rivals = bellman, np.empty((bellman.model.n_rows, 2), np.uint32)
        # When all values are 0, each backup is a reward.
        self._seen: Floats = np.zeros(bellman.model.n_states)
        self._ceilings, self._drift = bellman.table.rewards.copy(), 0.0

    def challenge(self, values: Floats, best: Floats, rows: Ints) -> None:
        """Make `rows`, whose backups are `best`, greedy for `values`."""
        bellman, n_rows = self._bellman, len(self._ceilings)
        self._drift += self._most_added(values - self._seen, values)
        self._seen = values
        future = self._most_added(values, values)
        caps = kernels().RowCeilings(self._ceilings, self._drift, future, self._rivals)
        step = bellman.table, bellman.model.first_row, bellman.discount, values, best, rows
        read = sum(bellman.threads.run(kernels().challenge, *step, caps))
        bellman.counter.work += 2 * n_rows + RIVAL * read + bellman.pass_work * read // n_rows

    def _most_added(self, change: Floats, values: Floats) -> float:
        """Limit what a `change` up to `values` adds to any backup, with room for rounding."""
        bellman, rise = self._bellman, float(change.max())
        # Of a fall, only the part that no row escapes by ending can be counted on.
        steps = bellman.remaining.longest if rise > 0 else bellman.remaining.shortest
        scale = magnitude(values) + magnitude(change) + abs(self._drift)
        return rise * (1 - 1 / (1 + steps)) + 2 * bellman.rounding * scale


def _empty_chain(bellman: Bellman) -> SparseRows:
    """Give each state a slot that any of its rows fits, unless that nearly doubles the memory."""
    sizes = np.minimum(np.diff(bellman.first_entry), bellman.longest_row)
    starts, room = np.cumsum(sizes, dtype=np.uint32) - sizes, int(sizes.sum())
    chain = bellman.table._replace(starts=starts, stops=starts.copy(), rewards=np.zeros(len(sizes)))
    if room > len(chain.probabilities) / 2:
        return chain
    return chain._replace(successors=np.empty(room, np.uint32), probabilities=np.empty(room))
