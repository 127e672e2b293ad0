"""The linear equations of a Markov chain: by elimination, by BiCGSTAB, or by both together."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Floats, Ints
from nearsight.exact.backups import ROW, Threads, elimination, unsigned
from nearsight.exact.bellman import FACTORING_SWEEPS, UPDATE, VECTOR_STEPS, WorkCounter, magnitude

if TYPE_CHECKING:
    from nearsight.exact.elimination import Reduction, Triangle
    from nearsight.exact.kernels import SparseRows

# The shares of a state's outflow below which elimination drops a new step. The first makes none.
_THRESHOLDS = (np.inf, 2e-2, 4e-3, 5e-4, 5e-5, 1e-6, 0.0)
# Exact elimination is tried first, for this many updates to each entry. At discount 1 it is worth
# more, since Krylov steps must then find every digit. It may run ahead of that pace by this share.
_CHEAP_UPDATES, _UNDISCOUNTED_UPDATES, _HEAD_START = 3, 16, 0.1
# Elimination keeps more once the Krylov steps have cost this many times its updates,
# and less when they have cost only this share of them.
_IMBALANCE, _SURPLUS = 20, 0.5
# An order serves until this share of the rows has changed, and inexact factors until this.
_STALE_ORDER, _STALE_FACTORS = 0.1, 0.003
_LEAST_STEPS, _MAX_RESTARTS = 40, 20
# A factor may have this many entries, or this many times the chain's, whichever is more.
MAX_ENTRIES, _MAX_GROWTH = 2**25, 8
# The kernel returns this often, so that Python can notice Ctrl-C.
_UPDATES_PER_CALL = 20_000_000


class LinearSystem:
    """Solves `Equations`, whose chain may be changed in place between solves.

    Elimination keeps only the larger of the steps that it creates, and BiCGSTAB makes up for the
    rest. Whenever that has cost several times the elimination, more steps are kept. So a chain
    that fills in little is solved directly, and one that mixes widely is never factored in full.
    """

    def __init__(
        self, equations: Equations, threads: Threads, counter: WorkCounter, cheap_work: int = 0
    ) -> None:
        """Exact elimination is always worth `cheap_work`."""
        self._cheap_updates = cheap_work // UPDATE
        self._equations, self._threads, self._counter = equations, threads, counter
        self._level, self._finest_level = 1, len(_THRESHOLDS) - 1
        self._chains = self._next_exact_try = 0
        # Rows replaced since ordering and since factoring, and the Krylov work on this chain.
        self._unordered = self._unfactored = self._krylov_work = 0
        self._reorder()
        self._factor_new_chain()

    def refresh(self, switches: int) -> None:
        """Catch up, after that many of the chain's rows have been replaced."""
        self._unordered += switches
        self._unfactored += switches
        krylov_work, self._krylov_work = self._krylov_work, 0
        update_work = UPDATE * self._factors.updates
        if krylov_work > _IMBALANCE * update_work:
            self._level = min(self._level + 1, self._finest_level)
        elif not self.is_exact and self._unfactored <= _STALE_FACTORS * len(self._order):
            return
        elif krylov_work < _SURPLUS * update_work and self._level > 1:
            self._level -= 1
        if self._unordered > _STALE_ORDER * len(self._order):
            self._reorder()
        self._factor_new_chain()

    @property
    def is_exact(self) -> bool:
        return self._factors.is_exact

    def make_exact(self) -> bool:
        """Keep every step if memory allows, and say whether it does."""
        if not self.is_exact:
            self._level = self._finest_level
            self._factor()
        return self.is_exact

    def solve(self, right: Floats, shrink: float) -> Floats | None:
        """Return a solution whose residual is at most `shrink` times `right`, or None."""
        exit_probabilities = self._equations.exit_probabilities
        if self.is_exact or np.ptp(exit_probabilities):
            return self._iterate(self._multiply, Factors.solve, right, shrink)
        # Where all states exit alike, the slowest error is a constant, which is removed exactly.
        found = self._iterate(self._multiply_centred, Factors.solve, right - right.mean(), shrink)
        if found is not None:
            found += (right - self._multiply(found)).mean() / exit_probabilities[0]
        return found

    def solve_transposed(self, right: Floats, shrink: float) -> Floats | None:
        return self._iterate(self._multiply_transposed, Factors.solve_transposed, right, shrink)

    def _iterate(
        self,
        multiply: Callable[[Floats], Floats],
        substitute: Callable[[Factors, Floats], Floats],
        right: Floats,
        shrink: float,
    ) -> Floats | None:
        if not (scale := magnitude(right)):
            return np.zeros(len(right))
        solution, residual = np.zeros(len(right)), right / scale
        for _ in range(_MAX_RESTARTS):
            step_work = self._sweep_work + self._factors.size + VECTOR_STEPS * len(right)
            if self.is_exact:
                self._counter.spend(step_work // 2)
                return substitute(self._factors, right)
            steps = _LEAST_STEPS + 2 * UPDATE * self._factors.updates // step_work
            iterates = bicgstab(multiply, partial(substitute, self._factors), residual)
            found, left = np.zeros_like(residual), residual
            for found, left in islice(iterates, steps):
                self._counter.spend(step_work)
                self._krylov_work += step_work
                if magnitude(left) <= shrink:
                    return (solution + found) * scale
            del iterates  # It holds the factors that are about to be replaced.
            if magnitude(left) < magnitude(residual):
                solution, residual = solution + found, left
            if self._unfactored or self._level < self._finest_level:
                self._level += not self._unfactored
                self._factor()
        return None

    def _reorder(self) -> None:
        self._order, self._unordered = upstream_first(self._equations.chain), 0
        self._sweep_work = self._equations.entries + (ROW - 1) * len(self._order)
        self._counter.spend(FACTORING_SWEEPS * self._sweep_work)

    def _factor_new_chain(self) -> None:
        """Try for exact factors on a budget, less and less often while that fails."""
        self._chains += 1
        if self._chains >= self._next_exact_try:
            each = _CHEAP_UPDATES if self._equations.discount < 1 else _UNDISCOUNTED_UPDATES
            if self._try_threshold(0.0, max(each * self._equations.entries, self._cheap_updates)):
                return
            self._next_exact_try = 2 * self._chains + 1
        self._factor()

    def _factor(self) -> None:
        while not self._try_threshold(_THRESHOLDS[self._level]):
            self._level = self._finest_level = self._level - 1

    def _try_threshold(self, threshold: float, most_updates: float = np.inf) -> bool:
        vars(self).pop("_factors", None)  # They are about to be overwritten.
        factors = self._equations.factorise(self._order, threshold, self._counter, most_updates)
        if factors:
            self._factors: Factors = factors
            self._krylov_work = self._unfactored = 0
            self._counter.spend(FACTORING_SWEEPS * self._sweep_work)
        return bool(factors)

    def _multiply(self, values: Floats) -> Floats:
        equations, product = self._equations, np.empty_like(values)
        parts = equations.chain, equations.discount, equations.exit_probabilities, values, product
        self._threads.run(elimination().net_outflows, *parts)
        return product

    def _multiply_centred(self, values: Floats) -> Floats:
        product = self._multiply(values)
        product -= product.mean()
        return product

    def _multiply_transposed(self, visits: Floats) -> Floats:
        equations, product = self._equations, self._equations.exit_probabilities * visits
        elimination().add_net_flows(equations.chain, equations.discount, visits, product)
        return product


def upstream_first(chain: SparseRows) -> Ints:
    """Order the states so that most of the flow goes from earlier ones to later ones."""
    n_states = len(chain.starts)
    order = np.empty(n_states, np.uint32)
    links = np.arange(n_states + elimination().BUCKETS, dtype=np.uint32)
    elimination().order_by_inflow(chain, np.zeros(n_states, np.int64), links, links.copy(), order)
    return order


@dataclass(frozen=True, eq=False)
class Factors:
    """`updates` counts the steps that were rerouted, and `is_exact` says that none was dropped."""

    reduction: Reduction
    updates: int
    is_exact: bool

    @property
    def size(self) -> int:
        return int(self.reduction.earlier.borders[-1]) + int(self.reduction.later.borders[-1])

    def solve(self, right: Floats) -> Floats:
        order, _, earlier, later, pivots, _ = self.reduction
        values = right / pivots
        elimination().substitute(earlier, order, values, False)
        elimination().substitute(later, order, values, True)
        return values

    def solve_transposed(self, right: Floats) -> Floats:
        values, (earlier, later) = right.copy(), self._transposes
        elimination().substitute(later, self.reduction.order, values, False)
        elimination().substitute(earlier, self.reduction.order, values, True)
        return values / self.reduction.pivots

    @cached_property
    def _transposes(self) -> list[Triangle]:
        order, places, earlier, later, _, _ = self.reduction
        transposes = []
        for borders, successors, probabilities in (earlier, later):
            parts = probabilities[: borders[-1]], places[successors[: borders[-1]]], borders
            flipped = csr_array(parts, shape=(len(order), len(order))).tocsc()
            rows = unsigned(flipped.indptr), order[flipped.indices], flipped.data
            transposes.append(elimination().Triangle(*rows))
        return transposes


@dataclass(eq=False)
class Equations:
    """``I - discount * moves`` of a chain, whose rows sum to `exit_probabilities`.

    Each factorisation overwrites the last, since fresh memory is slow to touch.
    """

    chain: SparseRows
    discount: float
    exit_probabilities: Floats
    _triangles: list[Triangle] = field(default_factory=list)

    @property
    def entries(self) -> int:
        return int((self.chain.stops - self.chain.starts).sum()) + len(self.exit_probabilities)

    def factorise(
        self, order: Ints, threshold: float, counter: WorkCounter, most_updates: float = math.inf
    ) -> Factors | None:
        """Eliminate in `order`, dropping new steps below `threshold`.

        Returns None if the factors outgrow memory or `most_updates`.
        """
        n_states, entries = len(order), self.entries
        triangles = self._triangles
        if not triangles:
            triangles += [_empty_triangle(n_states, 4 * entries) for _ in range(2)]
        places = np.empty_like(order)
        places[order] = np.arange(n_states, dtype=np.uint32)
        parts = order, places, *triangles, np.empty(n_states), self.exit_probabilities.copy()
        reduction = elimination().Reduction(*parts)
        problem = self.chain, self.discount, threshold
        scratch = np.zeros(n_states), np.empty(n_states + 1, np.uint32)
        place, updates, is_exact = 0, 0, True
        while place < n_states:
            if updates > most_updates * (place / n_states + _HEAD_START):
                return None
            allowed = int(min(most_updates * _HEAD_START / 2, _UPDATES_PER_CALL))
            begin = place
            place, done, dropped = elimination().eliminate(
                begin, allowed, *problem, reduction, *scratch
            )
            counter.spend(UPDATE * done)
            updates, is_exact = updates + done, is_exact and not dropped
            if place == begin:
                room = 2 * len(reduction.later.probabilities)
                if room > min(max(MAX_ENTRIES, _MAX_GROWTH * entries), 2**32 - 1):
                    return None
                triangles[:] = [_grown(each, each.borders[place], room) for each in triangles]
                reduction = reduction._replace(earlier=triangles[0], later=triangles[1])
        return Factors(reduction, updates, is_exact)


def _empty_triangle(n_states: int, room: int) -> Triangle:
    borders = np.zeros(n_states + 1, np.uint32)
    return elimination().Triangle(borders, np.empty(room, np.uint32), np.empty(room))


def _grown(triangle: Triangle, used: int, room: int) -> Triangle:
    grown = _empty_triangle(0, room)
    grown.successors[:used] = triangle.successors[:used]
    grown.probabilities[:used] = triangle.probabilities[:used]
    return grown._replace(borders=triangle.borders)


def bicgstab(
    multiply: Callable[[Floats], Floats], precondition: Callable[[Floats], Floats], right: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield a solution and its residual after each product, until the method breaks down.

    The arrays are updated in place.
    """
    solution, residual, direction = np.zeros(len(right)), right.copy(), right.copy()
    overlap = _dot(right, residual)
    while True:
        step = precondition(direction)
        image = multiply(step)
        length = _ratio(overlap, _dot(right, image))
        if not length:
            return
        _add(solution, length, step)
        residual -= length * image
        yield solution, residual
        step = precondition(residual)
        smoothed = multiply(step)
        damping = _ratio(_dot(smoothed, residual), _dot(smoothed, smoothed))
        if not damping:
            return
        _add(solution, damping, step)
        _add(residual, -damping, smoothed)
        del step, smoothed  # On a large sparse model, vectors are much of the memory.
        yield solution, residual
        overlap, earlier_overlap = _dot(right, residual), overlap
        _add(direction, -damping, image)
        del image
        direction *= _ratio(overlap * length, earlier_overlap * damping)
        direction += residual


def _add(total: Floats, factor: float, spent: Floats) -> None:
    """Add a multiple of `spent`, which is overwritten."""
    spent *= factor
    total += spent


def _dot(left: Floats, right: Floats) -> float:
    # BLAS would give a sum that depends on its number of threads.
    return float(np.einsum("i,i", left, right))


def _ratio(above: float, below: float) -> float:
    return above / below if below and math.isfinite(above / below) else 0.0
