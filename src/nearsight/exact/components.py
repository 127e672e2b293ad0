"""Topological value iteration: discount 1, one strongly connected component at a time."""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Floats, Ints
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.exact import component_kernels as kernels
from nearsight.exact.backups import LAST_DIGITS, row_advantages
from nearsight.exact.bellman import Bellman, Optimum, magnitude
from nearsight.exact.ending_policies import best_ending_policy
from nearsight.exact.graphs import merge_free_loops, rows_of_states, rows_sure_to_end

# The kernel returns after this many states, so that Python can notice Ctrl-C.
_STATES_PER_CALL = 50_000
# Small components that settle slowly may together cost this many sweeps of the whole model.
_SPARE_SWEEPS = 20
# Changes below this share of the tolerance do not count, however small the value.
_NEGLIGIBLE = 1e-12


def solve_by_components(bellman: Bellman, tolerance: float) -> Optimum | None:
    """Maximise the total reward, or return None if some value may not be finite."""
    merged = merge_free_loops(bellman.model, bellman.components[1])
    smaller = bellman.on(merged.model)
    if merged.model.n_states == bellman.model.n_states:
        smaller.components = bellman.components
    found = _solve_merged(smaller, tolerance) if merged.model.can_end else None
    return found and Optimum(
        merged.expand(found.rows), found.values[merged.groups], found.loss_bound
    )


def _solve_merged(bellman: Bellman, tolerance: float) -> Optimum | None:
    model, (order, components) = bellman.model, bellman.components
    places = np.empty_like(order)
    places[order] = np.arange(model.n_states, dtype=order.dtype)
    parts = bellman.table, model.first_row, np.ascontiguousarray(model.endings)
    ordered = kernels.Ordered(*parts, order, places, components[order])
    found = _solve_in_order(bellman, ordered, tolerance, _NEGLIGIBLE * tolerance)
    if found is None or not tolerance < cast(float, found.loss_bound) < np.inf:
        return found
    # Rounding has added up along the episodes. Paying each row its advantage gives a model with
    # the same best policies, whose own values are only the errors.
    gains, _ = row_advantages(model, model.rewards, found.values, 1.0)
    remainder = bellman.on(replace(model, rewards=gains))
    ordered = ordered._replace(table=remainder.table)
    rest = _solve_in_order(remainder, ordered, tolerance, _NEGLIGIBLE**0.5 * tolerance)
    if rest is None:
        return found
    bound = cast(float, rest.loss_bound) + LAST_DIGITS * magnitude(found.values)
    return Optimum(rest.rows, found.values + rest.values, bound)


def _solve_in_order(
    bellman: Bellman, ordered: kernels.Ordered, tolerance: float, floor: float
) -> Optimum | None:
    """Sweep each component. From the first that is slow to the last cycle, iterate on policies."""
    model, counter, n_states = bellman.model, bellman.counter, bellman.model.n_states
    places, part, end = ordered.places, _empty_part(model), 0
    values, errors, rows = solved = kernels.Solved(
        np.zeros(n_states), np.zeros(n_states), np.full(n_states, NO_ACTION, np.int64)
    )
    counter.use("topological-value-iteration")
    while end < n_states:
        counter.count(done=end / n_states)
        asked = end, min(end + _STATES_PER_CALL, n_states)
        begin, end = kernels.solve_components(*asked, ordered, floor, solved, part)
        if begin == end:
            continue
        if end - begin == 1:
            return None
        end = np.flatnonzero(ordered.components[1:] == ordered.components[:-1])[-1] + 2
        members = np.flatnonzero((begin <= places) & (places < end) & ~model.terminal)
        slow, exits, old_rows = _with_exits(model, members, values[places])
        if not rows_sure_to_end(slow).all():
            return None
        best, bound = best_ending_policy(bellman.on(slow), "auto", tolerance / 4)
        if bound is None:
            return None
        inner, inherited = places[members], errors[places[exits]].max(initial=0.0)
        values[inner], rows[inner] = best.values[: len(inner)], old_rows[best.rows[: len(inner)]]
        errors[inner] = inherited + bound + LAST_DIGITS * magnitude(best.values)
    return Optimum(rows[places], values[places] + 0.0, 2 * float(errors.max()))


def _with_exits(model: Model, members: Ints, values: Floats) -> tuple[Model, Ints, Ints]:
    """Return the model of some states, their exits, and the old index of each of its rows.

    The exits follow the `members`, and each has one row, which pays its value and ends.
    """
    old_rows, first_row = rows_of_states(model, members)
    moves = model.transitions[old_rows]
    is_exit = np.zeros(model.n_states, bool)
    is_exit[moves.indices], is_exit[members] = True, False
    exits = np.flatnonzero(is_exit)
    states, places = np.append(members, exits), np.empty(model.n_states, moves.indices.dtype)
    places[states] = np.arange(len(states))
    borders = np.pad(moves.indptr, (0, len(exits)), "edge")
    shape = len(borders) - 1, len(states)
    component = Model(
        states=model.states[states],
        actions=model.actions,
        start=model.start[states],
        transitions=csr_array((moves.data, places[moves.indices], borders), shape=shape),
        rewards=np.append(model.rewards[old_rows], values[exits]),
        endings=np.append(model.endings[old_rows], np.ones(len(exits))),
        first_row=np.append(first_row, len(old_rows) + 1 + np.arange(len(exits))),
        row_actions=np.append(model.row_actions[old_rows], np.full(len(exits), NO_ACTION)),
    )
    return component, exits, old_rows


def _empty_part(model: Model) -> kernels.Part:
    """Make room for the whole model. Only as much memory is touched as a component needs."""
    return kernels.Part(
        first_row=np.empty(model.n_states + 1, np.uint32),
        first_entry=np.zeros(model.n_rows + 1, np.uint32),
        successors=np.empty(model.transitions.nnz, np.uint32),
        probabilities=np.empty(model.transitions.nnz),
        rewards=np.empty(model.n_rows),
        sizes=np.empty(model.n_rows),
        origins=np.empty(model.n_rows, np.uint32),
        changes=np.empty(model.n_states),
        spare_work=np.array([_SPARE_SWEEPS * (model.n_rows + model.transitions.nnz)], float),
    )
