"""Choose a method from what the model is seen to do, and switch when it disappoints."""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Floats, Ints
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.exact.bellman import Bellman
from nearsight.exact.brackets import Bracket
from nearsight.exact.chains import narrow_band
from nearsight.exact.graphs import state_graph, steps_to
from nearsight.exact.launch import is_small
from nearsight.exact.methods import (
    PLAIN_POLICIES,
    gauss_seidel,
    modified_policy_iteration,
    policy_iteration,
)

# Sweeps double the cost of a banded policy, and most models finish without them.
_PLAIN_BANDED_POLICIES = 10
# Reordering copies the model, which is not worth the memory beyond this size.
_MAX_REORDERED_TRANSITIONS = 2**25
# Where every state is this few steps from the best, order tells a sweep little.
_SHALLOW = 16


def auto(bellman: Bellman, values: Floats, tolerance: float) -> Bracket:
    """Use policy iteration where a linear solve is cheap, and sweeps where they contract fast."""
    if is_small(bellman.model):
        # The last digits cost only a policy or two more.
        return policy_iteration(bellman, values, 0.0, plain_policies=PLAIN_POLICIES)
    if _is_banded(bellman):
        return policy_iteration(bellman, values, tolerance, plain_policies=_PLAIN_BANDED_POLICIES)
    found = modified_policy_iteration(bellman, values, tolerance, impatient=True)
    return found if found.is_tight(tolerance) else _solve_slow_model(bellman, found, tolerance)


def _solve_slow_model(bellman: Bellman, found: Bracket, tolerance: float) -> Bracket:
    """Put the states in the order in which value spreads from the best of them."""
    model, values = bellman.model, found.lower_values()
    if model.transitions.nnz > _MAX_REORDERED_TRANSITIONS:
        return _sweep_then_solve(bellman, values, tolerance, backwards_every=2)
    distances = steps_to(state_graph(model), values == values.max())
    if np.isfinite(distances).all() and distances.max() <= _SHALLOW:
        return policy_iteration(bellman, values, tolerance)
    order = np.argsort(distances, kind="stable")
    reordered, old_rows = reorder(model, order)
    inner = Bellman(reordered, bellman.discount, bellman.jobs, bellman.effort)
    found = _sweep_then_solve(inner, values[order], tolerance, backwards_every=8)
    place = np.argsort(order)
    rows = np.where(found.rows == NO_ACTION, NO_ACTION, old_rows[found.rows])
    return replace(found, rows=rows[place], backed_up=found.backed_up[place])


def _sweep_then_solve(
    bellman: Bellman, values: Floats, tolerance: float, *, backwards_every: int
) -> Bracket:
    if not _is_banded(bellman):
        # A sparse factorisation costs about as much as this many sweeps.
        patience = math.sqrt(len(values))
        found = gauss_seidel(
            bellman, values, tolerance, backwards_every=backwards_every, patience=patience
        )
        if found.is_tight(tolerance):
            return found
        values = found.backed_up
    return policy_iteration(bellman, values, tolerance, plain_policies=0)


def _is_banded(bellman: Bellman) -> bool:
    return narrow_band(bellman.first_entry, bellman.table.successors) is not None


def reorder(model: Model, order: Ints) -> tuple[Model, Ints]:
    """Return the model with its states in `order`, and the old index of each of its rows."""
    counts = np.diff(model.first_row)[order]
    first_row = np.concatenate([[0], np.cumsum(counts)])
    old_rows = np.arange(model.n_rows) + np.repeat(model.first_row[order] - first_row[:-1], counts)
    moved = model.transitions[old_rows]
    successors = np.argsort(order).astype(moved.indices.dtype)[moved.indices]
    reordered = replace(
        model,
        states=model.states[order],
        start=model.start[order],
        transitions=csr_array((moved.data, successors, moved.indptr), shape=moved.shape),
        rewards=model.rewards[old_rows],
        endings=model.endings[old_rows],
        first_row=first_row,
        row_actions=model.row_actions[old_rows],
    )
    return reordered, old_rows
