"""The current policy of modified policy iteration."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.policy import NO_ACTION
from nearsight.exact.bellman import Bellman
from nearsight.exact.brackets import Bracket, magnitude
from nearsight.exact.chains import follow
from nearsight.exact.launch import kernels

if TYPE_CHECKING:
    from nearsight.exact.kernels import Rows


class Incumbent:
    """A policy packed for fast sweeps, and a ceiling on every rival row.

    A row's backup rises by no more than the values do. So its last backup, plus the greatest
    rise since then, often shows that it cannot win, and its transitions need not be read.
    """

    def __init__(self, bellman: Bellman) -> None:
        self._bellman, n_states = bellman, bellman.model.n_states
        self._chain = _empty_chain(bellman)
        self._held = np.full(n_states, NO_ACTION, np.int64)
        self._rivals = np.empty((bellman.model.n_rows, 2), np.uint32)
        # When all values are 0, each backup is a reward.
        self._seen: Floats = np.zeros(n_states)
        self._ceilings, self._drift = bellman.table.rewards.copy(), 0.0

    def begin(self, values: Floats) -> Bracket:
        """Take up the policy that is greedy for `values`."""
        bellman = self._bellman
        best, rows = np.empty_like(values), np.empty_like(self._held)
        rewards, first_row = bellman.table.rewards, bellman.model.first_row
        bellman.threads.run(kernels().richest_rows, rewards, first_row, best, rows)
        self._adopt(rows)
        return self.improve(values) if values.any() else bellman.bracket(values, best, rows)

    def follow(self, values: Floats) -> tuple[Floats, float]:
        """Return a backup of the policy, and the width that it brackets its values to."""
        bellman = self._bellman
        backed_up, least, greatest = follow(self._chain, bellman.threads, bellman.discount, values)
        bellman.effort.report()
        return backed_up, bellman.horizon.width(least, greatest)

    def improve(self, values: Floats) -> Bracket:
        """Switch to the policy that is greedy for `values`."""
        bellman = self._bellman
        self._drift += self._most_added(values - self._seen, values)
        self._seen = values
        future = self._most_added(values, values)
        caps = kernels().Caps(self._ceilings, self._drift, future, self._rivals)
        best, rows = self.follow(values)[0], self._held.copy()
        step = bellman.table, bellman.model.first_row, bellman.discount, values, best, rows
        bellman.threads.run(kernels().challenge, *step, caps)
        self._adopt(rows)
        return bellman.bracket(values, best, rows)

    def _most_added(self, change: Floats, values: Floats) -> float:
        """Limit what a `change` up to `values` adds to any backup, with room for rounding."""
        bellman, rise = self._bellman, float(change.max())
        # Of a fall, only the part that no row escapes by ending can be counted on.
        steps = bellman.horizon.longest if rise > 0 else bellman.horizon.shortest
        scale = magnitude(values) + magnitude(change) + abs(self._drift)
        return rise * steps / (1 + steps) + 2 * bellman.rounding * scale

    def _adopt(self, rows: Ints) -> None:
        table, chain = self._bellman.table, self._chain
        copy = chain.chances is not table.chances
        self._bellman.threads.run(kernels().adopt_rows, table, rows, self._held, chain, copy)


def _empty_chain(bellman: Bellman) -> Rows:
    """Give each state a slot that any of its rows fits, unless that nearly doubles the memory."""
    sizes = np.minimum(np.diff(bellman.first_entry), bellman.longest_row)
    starts, room = np.cumsum(sizes, dtype=np.uint32) - sizes, int(sizes.sum())
    chain = bellman.table._replace(starts=starts, stops=starts.copy(), rewards=np.zeros(len(sizes)))
    if room > len(chain.chances) / 2:
        return chain
    return chain._replace(successors=np.empty(room, np.uint32), chances=np.empty(room))
