"""The best policy at discount 1, where loops may be free, lose for ever or gain for ever."""

from __future__ import annotations

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.notes import note
from nearsight.core.policy import NO_ACTION
from nearsight.exact.backups import LAST_DIGITS, best_rows, is_small
from nearsight.exact.bellman import Bellman, Optimum, magnitude
from nearsight.exact.ending_policies import best_ending_policy
from nearsight.exact.evaluation import first_label
from nearsight.exact.graphs import (
    end_components,
    merge_free_loops,
    only_rows,
    rows_sure_to_end,
    with_free_endings,
)


def solve_undiscounted(bellman: Bellman, method: str, tolerance: float) -> Optimum:
    """Maximise the total reward from every state."""
    if method == "auto" and not is_small(bellman.model):
        from nearsight.exact.components import solve_by_components

        if found := solve_by_components(bellman, tolerance):
            return found
    merged = merge_free_loops(bellman.model)
    rows, values, bound = _solve_around_traps(bellman.on(merged.model), method, tolerance)
    if bound is not None:
        bound += LAST_DIGITS * magnitude(values[np.isfinite(values)])
    return Optimum(merged.expand(rows), values[merged.groups], bound)


def _solve_around_traps(
    bellman: Bellman, method: str, tolerance: float
) -> tuple[Ints, Floats, float | None]:
    """Solve a model whose free loops are merged. Return rows, values and a bound on the loss.

    A state is trapped if every policy has some chance of never ending from it.
    """
    model = bellman.model
    safe = np.flatnonzero(rows_sure_to_end(model))
    if len(safe) == model.n_rows:
        best, bound = best_ending_policy(bellman, method, tolerance)
        if bound is None:
            _all_loops_lose(bellman, ~model.terminal)
        return best.rows, best.values, bound
    freed = only_rows(model, safe)
    trapped = freed.terminal & ~model.terminal
    _all_loops_lose(bellman, ~model.terminal)  # A loop that gains has a refusal of its own.
    hopeless = model.start[trapped].any() and not model.start[~freed.terminal].any()
    if hopeless or not _all_loops_lose(bellman, trapped):
        raise InputError(
            f"at discount 1 state {first_label(model, trapped)!r} has no finite return: it can "
            "neither end nor avoid endless cost; use a discount below 1, or mark terminal states"
        )
    note(f"at discount 1 no policy avoids an endless loss from {show(model.states[trapped])}")
    rows, values = best_rows(model, model.rewards)[1], np.where(trapped, -np.inf, 0.0)
    if not len(safe):
        return rows, values, 0.0
    rest = solve_undiscounted(bellman.on(freed), method, tolerance)
    rows = np.where(rest.rows == NO_ACTION, rows, safe[rest.rows])
    return rows, values + rest.values, rest.loss_bound


def _all_loops_lose(bellman: Bellman, states: Bools) -> bool:
    """Say whether every loop among `states` is proven to lose. One that gains is refused.

    Only the rows of loops take part, so that no large reward elsewhere can hide a small gain.
    """
    model = bellman.model
    looping = np.flatnonzero(end_components(model, states[model.row_states])[1])
    if not (model.rewards[looping] > 0).any():
        return True
    loops = only_rows(model, looping)
    stoppable = with_free_endings(loops, ~loops.terminal)
    return best_ending_policy(bellman.on(stoppable), "auto", 0.0)[1] is not None
