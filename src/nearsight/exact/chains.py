"""The Markov chain of one policy, and the linear solve for its values."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import SolverError
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.exact import backups
from nearsight.exact.backups import Threads, advantages, kernels, packed, repeated_backups
from nearsight.exact.bellman import (
    RemainingSteps,
    WorkCounter,
    central_shift,
    longest_row,
    magnitude,
    relative_rounding,
)
from nearsight.exact.linear_systems import Equations, LinearSystem
from nearsight.exact.small_systems import SmallSystem, small_system

if TYPE_CHECKING:
    from nearsight.exact.kernels import SparseRows

# The rate of contraction is measured over this many sweeps.
_SWEEPS_PER_LOOK = 8
# A chain that needs more sweeps than this is cheaper to solve another way.
_PATIENCE = 250
# Over a longer horizon, summing the last change would magnify its rounding too much.
_LONGEST_SWEPT = 1e5
# NumPy copies up to this many entries before SciPy has checked its arguments.
_FEW_ENTRIES = 15_000
# Up to this many states, nothing is faster than a direct solve.
_TINY_STATES = 200
_SHRINK = 1e-7
# After a correction this small a share of the values, the next would be lost in rounding.
_NEGLIGIBLE = 1e-8
_MAX_CORRECTIONS = 10
# In longer episodes than this, a residual says nothing about the error.
_LONGEST_CHECKED = 1e12
_TOO_LONG = "a policy's episodes are too long to evaluate in floating point; lower the discount"


@dataclass(frozen=True, eq=False)
class Chain:
    """One row for each state. At discount 1, every state must be able to reach an ending."""

    moves: csr_array
    rewards: Floats
    endings: Floats
    discount: float
    jobs: int = 1

    @classmethod
    def of(cls, model: Model, rows: Ints, discount: float, jobs: int = 1) -> Chain:
        acting = rows != NO_ACTION
        moves = _selected(model.transitions, rows, acting)
        if acting.all():
            return cls(moves, model.rewards[rows], model.endings[rows], discount, jobs)
        rewards, endings, played = np.zeros(len(rows)), np.ones(len(rows)), rows[acting]
        rewards[acting], endings[acting] = model.rewards[played], model.endings[played]
        return cls(moves, rewards, endings, discount, jobs)

    def stopped_at(self, states: Bools) -> Chain:
        """Return the chain in which `states` are terminal."""
        moves = _selected(self.moves, np.arange(len(states)), ~states)
        rewards, endings = np.where(states, 0.0, self.rewards), np.where(states, 1.0, self.endings)
        return Chain(moves, rewards, endings, self.discount, self.jobs)

    def values(self, guess: Floats | None = None) -> Floats:
        return self.total(self.rewards, guess)

    def total(self, rewards: Floats, guess: Floats | None = None) -> Floats:
        """Solve ``v = rewards + discount * moves @ v``, the cheapest way that suits the chain."""
        if not rewards.any():
            return np.zeros(len(rewards))
        start = np.zeros(len(rewards)) if guess is None else np.array(guess, float)
        values = self._by_sweeps(rewards, start)
        if values is None:
            values = self._by_corrections(rewards, start)
        return np.where(self.endings == 1, rewards, _finite(values)) + 0.0  # That clears -0.0.

    def rough_total(self, rewards: Floats, share: float) -> Floats:
        """Do as `total`, but leave a residual of up to that share of the largest reward."""
        found = None if self._is_small else self._unchecked_system.solve(rewards, share)
        return _finite(_found(self._system.solve(rewards, share) if found is None else found))

    def visits(self, start: Floats, *, precision: float = 1e-13) -> Floats:
        """Return the expected discounted visits to each state, from the distribution `start`."""
        visits = _found(self._system.solve_transposed(np.array(start, float), precision))
        return np.maximum(_finite(visits), 0.0)

    def settle(self, rewards: Floats, values: Floats) -> tuple[Floats, float, float] | None:
        """Sweep until every value changes alike, but for rounding. None if that is slow.

        Returns the values, and the least and the greatest of their last changes.
        """
        rounding = relative_rounding(longest_row(self.moves))
        rewards, ended = np.ascontiguousarray(rewards, float), [0.0] if self.endings.any() else []
        before = np.inf
        for _ in range(_PATIENCE):
            values, least, greatest = self._follow(rewards, values)
            spread = max([greatest, *ended]) - min([least, *ended])
            target = rounding * magnitude(values)
            if spread <= target:
                return values, least, greatest
            rate = min(spread / before, 1.0) ** (1 / _SWEEPS_PER_LOOK)
            if not spread * rate**_PATIENCE <= target:
                break
            before = spread
        return None

    @property
    def _is_small(self) -> bool:
        return len(self.rewards) <= backups.SMALL_STATES

    @cached_property
    def _packed(self) -> SparseRows:
        return packed(self.moves, self.rewards)

    @cached_property
    def _threads(self) -> Threads:
        return Threads(self.moves.indptr, self.jobs)

    @cached_property
    def _exit_probabilities(self) -> Floats:
        """The share of value that each step loses."""
        return 1 - self.discount + self.discount * self.endings

    def _by_sweeps(self, rewards: Floats, values: Floats) -> Floats | None:
        if len(rewards) <= _TINY_STATES or "_system" in vars(self):
            return None
        horizon = RemainingSteps.of(self.discount, self.endings.min(), self.endings.max())
        if horizon.longest > _LONGEST_SWEPT or not (settled := self.settle(rewards, values)):
            return None
        return settled[0] + central_shift(*horizon.remainder(*settled[1:]))

    def _follow(self, rewards: Floats, values: Floats) -> tuple[Floats, float, float]:
        """Sweep until the next look. Return the least and the greatest of the last changes too."""
        if self._is_small:
            before = repeated_backups(self._discounted, rewards, values, _SWEEPS_PER_LOOK - 1)
            change = (values := repeated_backups(self._discounted, rewards, before)) - before
            return values, change.min(), change.max()
        chain = self._packed._replace(rewards=rewards)
        for _ in range(_SWEEPS_PER_LOOK):
            values, least, greatest = follow(chain, self._threads, self.discount, values)
        return values, least, greatest

    @cached_property
    def _discounted(self) -> csr_array:
        moves = copy(self.moves)
        moves.data = self.discount * moves.data
        return moves

    def _by_corrections(self, rewards: Floats, values: Floats) -> Floats:
        """Solve for the error that the residual shows, until it is negligible."""
        for _ in range(_MAX_CORRECTIONS):
            if self._system.is_exact:
                return _found(self._system.solve(rewards, 0.0))
            correction = _found(self._system.solve(self._residual(rewards, values), _SHRINK))
            values = values + correction
            if magnitude(correction) <= _NEGLIGIBLE * magnitude(values):
                return values
        raise SolverError(_TOO_LONG)

    def _residual(self, rewards: Floats, values: Floats) -> Floats:
        states = np.arange(len(values), dtype=np.int32)
        return advantages(self.moves, states, rewards, self.endings, values, self.discount)[0]

    @cached_property
    def _system(self) -> LinearSystem | SmallSystem:
        if self._is_small and (
            small := small_system(self.moves, self.discount, self._exit_probabilities)
        ):
            return small
        system = self._unchecked_system
        trusted = not self._is_small and (system.is_exact or self._has_short_episodes(system))
        if not (trusted or system.make_exact()):
            raise SolverError(_TOO_LONG)
        return system

    @cached_property
    def _unchecked_system(self) -> LinearSystem:
        equations = Equations(self._packed, self.discount, self._exit_probabilities)
        return LinearSystem(equations, self._threads, WorkCounter())

    def _has_short_episodes(self, system: LinearSystem) -> bool:
        """Any steps whose residual is below 1/2 are at least half the expected steps."""
        if self._exit_probabilities.min() * _LONGEST_CHECKED >= 1:
            return True
        ones = np.ones(len(self.rewards))
        steps = system.solve(ones, 0.1)
        if steps is None or not magnitude(steps) < _LONGEST_CHECKED:
            return False
        return magnitude(self._residual(ones, steps)) < 0.5


def follow(
    chain: SparseRows, threads: Threads, discount: float, values: Floats
) -> tuple[Floats, float, float]:
    """Return one backup of a chain, with the least and the greatest change."""
    backed_up = np.empty_like(values)
    lows, highs = zip(
        *threads.run(kernels().follow, chain, discount, values, backed_up), strict=True
    )
    return backed_up, min(lows), max(highs)


def _found(solution: Floats | None) -> Floats:
    if solution is None:
        raise SolverError(_TOO_LONG)
    return solution


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise SolverError("a policy's values overflow; scale the rewards or lower the discount")
    return values


def _selected(transitions: csr_array, rows: Ints, acting: Bools) -> csr_array:
    """Give each acting state its row of `transitions`, and an empty row to each of the others."""
    starts = transitions.indptr[rows]
    lengths = (transitions.indptr[rows + 1] - starts) * acting
    borders = np.zeros(len(rows) + 1, starts.dtype)
    lengths.cumsum(out=borders[1:])
    if borders[-1] >= _FEW_ENTRIES:
        moves = transitions[rows[acting]]
        return csr_array((moves.data, moves.indices, borders), shape=(len(rows), len(rows)))
    entries = np.arange(borders[-1]) + (starts - borders[:-1]).repeat(lengths)
    moves = copy(_empty_square(len(rows)))
    moves.data, moves.indices = transitions.data[entries], transitions.indices[entries]
    moves.indptr = borders
    return moves


@lru_cache(maxsize=1)
def _empty_square(n_states: int) -> csr_array:
    """To fill a copy of this is quicker than SciPy's checks of a new matrix."""
    return csr_array((n_states, n_states))
