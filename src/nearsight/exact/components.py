"""Topological value iteration: discount 1, one strongly connected component at a time."""

from dataclasses import replace
from typing import cast

import numpy as np

from nearsight.exact import component_kernels as kernels
from nearsight.exact.backups import LAST_DIGITS, row_advantages
from nearsight.exact.bellman import Bellman, Optimum, magnitude
from nearsight.exact.graphs import (
    end_components,
    merge_free_loops,
)
from nearsight.exact.ordered_sweeps import Sweeps

# The kernel returns after this many states, so that Python can notice Ctrl-C.
_STATES_PER_CALL = 50_000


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
    found = _solve_in_order(bellman, tolerance, tolerance, is_merged=is_merged)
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
    rest = _solve_in_order(remainder, tolerance, 1e6 * tolerance, is_merged=True)
    if rest is None:
        return found
    bound = cast(float, rest.loss_bound) + LAST_DIGITS * magnitude(found.values)
    return Optimum(rest.rows, found.values + rest.values, bound)


def _solve_in_order(
    bellman: Bellman, tolerance: float, scale: float, *, is_merged: bool
) -> Optimum | None:
    """Sweep each component. From the first that is slow to the last cycle, iterate on policies."""
    model, counter, n_states = bellman.model, bellman.counter, bellman.model.n_states
    order, components = bellman.components
    sweeps, place, outcome = Sweeps(bellman, order, components), 0, kernels.SOLVED
    values, errors, rows = sweeps.solved
    counter.use("topological-value-iteration")
    while place < n_states:
        counter.count(done=place / n_states)
        asked = place, min(place + _STATES_PER_CALL, n_states), sweeps.model, scale, is_merged
        is_ordered = outcome == kernels.NEEDS_ORDER
        place, end, outcome = kernels.solve_components(
            *asked, is_ordered, sweeps.solved, sweeps.part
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
        if not sweeps.solve_by_policies(end - np.count_nonzero(is_acting), end, scale):
            return None
        place = end
    counter.iterations += sweeps.passes
    return Optimum(rows, values, 2 * float(errors.max()))
