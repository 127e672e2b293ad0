"""A Markov decision process whose probabilities are known."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, Labels

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """One sparse row for each available (state, action) pair, grouped by state.

    Build one with `read_model` or `Model.from_arrays`, which check their input.
    A state without rows is terminal and worth 0.

    Attributes
    ----------
    states, actions
        The labels, in order. Every array over states follows `states`.
    start
        Shape (n_states,). The distribution over which a policy's values are averaged.
    discount
        The default of a built-in model, or None.
    transitions
        Shape (n_rows, n_states), float64. Row i sums to ``1 - endings[i]``.
    rewards, endings
        Shape (n_rows,). The expected reward, and the probability that the episode ends.
    first_row
        Shape (n_states + 1,), int64. State s owns rows ``first_row[s]:first_row[s + 1]``.
    row_actions
        Shape (n_rows,). Each row's position in `actions`, rising within a state.
    """

    states: Labels
    actions: Labels
    start: Floats
    transitions: csr_array
    rewards: Floats
    endings: Floats
    first_row: Ints
    row_actions: Ints
    discount: float | None = None

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_rows(self) -> int:
        return len(self.rewards)

    @cached_property
    def terminal(self) -> Bools:
        """Which states have no rows."""
        return np.diff(self.first_row) == 0

    @cached_property
    def row_states(self) -> Ints:
        """Each row's position in `states`."""
        return np.repeat(np.arange(self.n_states, dtype=np.int32), np.diff(self.first_row))

    def _negated(self) -> Model:
        return replace(self, rewards=-self.rewards)

    def __repr__(self) -> str:
        return (
            f"Model({self.n_states:,} states, {len(self.actions):,} actions, "
            f"{self.transitions.nnz:,} transitions)"
        )
