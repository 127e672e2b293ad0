"""Gauss-Seidel sweeps in a good order, and at discount 1 one strong component at a time."""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Floats, Ints
from nearsight.core.policy import NO_ACTION
from nearsight.exact import component_kernels as kernels
from nearsight.exact.backups import EPSILON, LAST_DIGITS, Threads, row_advantages, unsigned
from nearsight.exact.bellman import Bellman, Optimum, magnitude
from nearsight.exact.graphs import (
    closed_classes,
    end_components,
    merge_free_loops,
    signed,
)
from nearsight.exact.kernels import SparseRows
from nearsight.exact.linear_systems import Equations, LinearSystem

# The kernel returns after this many states, so that Python can notice Ctrl-C.
_STATES_PER_CALL = 50_000
# Small components that settle slowly may together cost this many sweeps of the whole model.
_SPARE_SWEEPS = 20
# Changes below this share of the tolerance do not count, however small the value.
_NEGLIGIBLE = 1e-12
_MOST_POLICIES = 200
# A linear solve shrinks a residual by between these shares.
_ROUGH, _FINEST = 0.05, 1e-8
# The first policy that never ends is solved at this distance from discount 1, later ones nearer.
_FIRST_DAMPING, _LEAST_DAMPING = 1e-3, 1e-12


class _Sweeps:
    """What the kernels work on. Only as much memory is touched as a component needs."""

    def __init__(self, bellman: Bellman, order: Ints, components: Ints) -> None:
        self._bellman, model = bellman, bellman.model
        n_states, n_rows, entries = model.n_states, model.n_rows, model.transitions.nnz
        parts = bellman.table, model.first_row, np.ascontiguousarray(model.endings)
        self.model = kernels.Ordered(*parts, bellman.discount, order, components)
        self.solved = kernels.Solved(
            np.zeros(n_states), np.zeros(n_states), np.full(n_states, NO_ACTION, np.int64)
        )
        self.part = kernels.Part(
            first_row=np.empty(n_states + 1, np.uint32),
            rows=_empty_rows(n_rows, entries),
            policy=_empty_rows(n_states, entries),
            origins=np.empty(n_rows, np.uint32),
            exits=np.empty(n_rows),
            sizes=np.empty(n_rows),
            places=np.empty(n_states, np.uint32),
            chosen=np.empty(n_states, np.uint32),
            values=np.empty(n_states),
            errors=np.empty(n_states),
            changes=np.empty(n_states),
            spare_work=np.array([_SPARE_SWEEPS * (n_rows + entries)], float),
            rows_swept=np.zeros(1),
        )

    @property
    def passes(self) -> int:
        """How many passes over all the model's rows the sweeps come to."""
        return round(self.part.rows_swept[0] / len(self.part.origins))

    def order_by_value(self, begin: int, end: int) -> None:
        """Reorder the stretch that was packed last, and estimate its values."""
        part, size, states = self.part, end - begin, self.model.order[begin:end]
        into = self._matrix(part.rows, part.first_row[size], size).tocsc()
        rows = kernels.Rows(unsigned(into.indptr), unsigned(into.indices), into.data, into.data)
        owners = np.arange(size, dtype=np.uint32).repeat(np.diff(part.first_row[: size + 1]))
        order, slots = np.empty(size, np.uint32), np.zeros(size, np.uint32)
        heap = kernels.Heap(np.empty(size + 1), np.empty(size + 1, np.uint32), slots)
        # A discount makes every row leave a little, which shows no way to go.
        kernels.order_by_value(part, rows, owners, 2 * (1 - self.model.discount), heap, order)
        self.solved.values[states] = part.values[:size]
        states[:] = states[order]

    def solve_by_policies(self, begin: int, end: int, floor: float, tolerance: float) -> bool:
        """Solve a stretch in which sweeps are slow and no loop is free. Say if that is proven."""
        part, solved = self.part, self.solved
        states, size = self.model.order[begin:end], end - begin
        components = self.model.components.copy()
        components[states] = len(components)
        model = self.model._replace(components=components)
        inherited = kernels.pack(model, np.uint64(begin), np.uint64(end), solved, part)[2]
        values, errors = part.values[:size], part.errors[:size]
        values[:] = solved.values[states]
        has_rows = np.diff(part.first_row[: size + 1]).all()
        if not (has_rows and self._iterate(values, floor, 1.0)):
            return False
        residual = kernels.pose_errors(model.table, part, np.uint64(size), tolerance)
        solved.values[states], solved.rows[states] = values + 0.0, part.origins[part.chosen[:size]]
        is_proven = self._iterate(errors, 0.9 * residual, 0.0)
        solved.errors[states] = inherited + errors
        return is_proven and errors.max() < kernels.LONGEST * residual

    def _iterate(self, values: Floats, floor: float, falls: float) -> bool:
        """Do as `kernels.settle`, with a linear solve after each few greedy sweeps."""
        part, size, counter = self.part, len(values), self._bellman.counter
        borders, successors, probabilities, rewards = part.policy
        starts, stops = borders[:size], borders[1 : size + 1]
        chain = SparseRows(starts, stops, successors, probabilities, rewards[:size])
        held, exits, threads = np.full(size, -1), np.empty(size), Threads(np.arange(size + 1), 1)
        system, damping, left = None, _FIRST_DAMPING, 1e-150
        counter.use("policy-iteration")
        for _ in range(_MOST_POLICIES):
            enough = max(floor, falls * LAST_DIGITS * magnitude(values))
            if kernels.settle(part, np.uint64(size), values, enough, falls, 0.0):
                return True
            if not np.isfinite(values).all():
                break
            kernels.copy_policy(part, np.uint64(0), np.uint64(size))
            switches = int(np.count_nonzero(held != part.chosen[:size]))
            held[:], exits[:] = part.chosen[:size], part.exits[part.chosen[:size]]
            moves = self._matrix(part.policy, size, size)
            if is_endless := (closed_classes(moves, exits) >= 0).any():
                # A discount lets the values of a loop fall far enough for the policy to leave it.
                discounted = Equations(chain, 1 - damping, damping + (1 - damping) * exits)
                system, damping = LinearSystem(discounted, threads, counter), damping / 30
            elif system is None:
                system = LinearSystem(Equations(chain, 1.0, exits), threads, counter)
            elif switches:
                system.refresh(switches)
            if switches and system.is_exact and not is_endless:
                # Unlike a correction, this keeps every digit of faint values.
                values[:] = system.solve(chain.rewards, 0.0)
                continue
            residual = chain.rewards + moves @ values - values
            # The forcing term of Eisenstat and Walker: solve as finely as the last solve paid off.
            before, left = left, max(magnitude(residual), enough)
            shrink = min(min(left / before, 1.0) ** 2, _ROUGH) if switches else 0.0
            correction = system.solve(residual, max(shrink, enough / left / 8, _FINEST))
            if correction is None or damping < _LEAST_DAMPING:
                break
            values += correction
            system = None if is_endless else system
        return False

    def _matrix(self, rows: kernels.Rows, n_rows: int, size: int) -> csr_array:
        borders = rows.first_entry[: n_rows + 1]
        used, like = slice(borders[-1]), self._bellman.model.transitions
        parts = rows.probabilities[used], signed(rows.successors[used], like), signed(borders, like)
        return csr_array(parts, shape=(n_rows, size))


def _empty_rows(n_rows: int, entries: int) -> kernels.Rows:
    indices = np.empty(n_rows + 1, np.uint32), np.empty(entries, np.uint32)
    return kernels.Rows(*indices, np.empty(entries), np.empty(n_rows))


def swept_values(bellman: Bellman, values: Floats, tolerance: float, direction: int) -> Floats:
    """Sweep a discounted model for as long as that goes well.

    The `direction` is 1 for the states' own order, -1 for its reverse, and 0 for order of value.
    """
    bellman.counter.use("gauss-seidel")
    terminal = bellman.model.terminal
    order = np.flatnonzero(~terminal)[:: direction or 1].astype(np.uint32)
    sweeps = _Sweeps(bellman, order, terminal.astype(np.uint32))
    stretch = np.uint64(0), np.uint64(len(order))
    kernels.pack(sweeps.model, *stretch, sweeps.solved, sweeps.part)
    if not direction:
        sweeps.order_by_value(0, len(order))
        kernels.pack(sweeps.model, *stretch, sweeps.solved, sweeps.part)
        values = sweeps.solved.values
    swept, floor = values[order], tolerance * (1 - bellman.discount) / 4
    kernels.settle(sweeps.part, stretch[1], swept, floor, 1.0, np.inf)
    bellman.counter.iterations += sweeps.passes
    sweeps.solved.values[order] = swept
    return sweeps.solved.values


def solve_by_components(bellman: Bellman, tolerance: float) -> Optimum | None:
    """Maximise the total reward, or return None if some value may not be finite."""
    try:
        return _solve_refined(bellman, tolerance, is_merged=False)
    except _FreeLoopError:
        pass
    merged = merge_free_loops(bellman.model, bellman.components[1])
    smaller = bellman.on(merged.model)
    if merged.model.n_states == bellman.model.n_states:
        smaller.components = bellman.components
    found = _solve_refined(smaller, tolerance, is_merged=True)
    return found and Optimum(
        merged.expand(found.rows), found.values[merged.groups], found.loss_bound
    )


class _FreeLoopError(Exception):
    """A component may have a loop that pays nothing, which must first be merged."""


def _solve_refined(bellman: Bellman, tolerance: float, *, is_merged: bool) -> Optimum | None:
    found = _solve_in_order(bellman, _NEGLIGIBLE * tolerance, tolerance, is_merged=is_merged)
    if found is None or not tolerance < cast(float, found.loss_bound) < np.inf:
        return found
    # Rounding has added up along the episodes. Paying each row its advantage gives a model with
    # the same best policies, whose own values are only the errors.
    model = bellman.model
    if not is_merged and end_components(model, model.rewards == 0, bellman.components[1])[1].any():
        raise _FreeLoopError  # To stay in it would no longer be worth 0.
    gains, _ = row_advantages(model, model.rewards, found.values, 1.0)
    remainder = bellman.on(replace(model, rewards=gains))
    remainder.components = bellman.components
    # The bound was in proportion to the rounding, which shows how much finer is fine enough.
    rounding = EPSILON * magnitude(found.values)
    floor = rounding * tolerance / cast(float, found.loss_bound) / 100
    rest = _solve_in_order(remainder, floor, tolerance, is_merged=True)
    if rest is None:
        return found
    bound = cast(float, rest.loss_bound) + LAST_DIGITS * magnitude(found.values)
    return Optimum(rest.rows, found.values + rest.values, bound)


def _solve_in_order(
    bellman: Bellman, floor: float, tolerance: float, *, is_merged: bool
) -> Optimum | None:
    """Sweep each component. From the first that is slow to the last cycle, iterate on policies."""
    model, counter, n_states = bellman.model, bellman.counter, bellman.model.n_states
    order, components = bellman.components
    sweeps, place, outcome = _Sweeps(bellman, order, components), 0, kernels.SOLVED
    values, errors, rows = sweeps.solved
    counter.use("topological-value-iteration")
    while place < n_states:
        counter.count(done=place / n_states)
        asked = place, min(place + _STATES_PER_CALL, n_states), sweeps.model, floor, tolerance
        is_ordered = outcome == kernels.NEEDS_ORDER
        place, end, outcome = kernels.solve_components(
            *asked, is_merged, is_ordered, sweeps.solved, sweeps.part
        )
        if outcome == kernels.NEEDS_MERGING:
            raise _FreeLoopError
        if outcome == kernels.NEEDS_ORDER:
            sweeps.order_by_value(place, end)
        if outcome != kernels.TOO_SLOW:
            continue
        if end - place == 1:
            return None
        end = np.flatnonzero(np.diff(components[order]) == 0)[-1] + 2
        states = order[place:end]
        if not is_merged:
            is_slow = np.zeros(n_states, bool)
            is_slow[states] = True
            is_free = (model.rewards == 0) & is_slow[model.row_states]
            if end_components(model, is_free, components)[0].max() < n_states - 1:
                raise _FreeLoopError
        is_acting = ~model.terminal[states]
        states[:] = np.append(states[~is_acting], states[is_acting])
        if not sweeps.solve_by_policies(end - np.count_nonzero(is_acting), end, floor, tolerance):
            return None
        place = end
    counter.iterations += sweeps.passes
    return Optimum(rows, values, 2 * float(errors.max()))
