"""Build the models in which every action has the same number of outcomes in every state."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.model import Model

MAX_TRANSITIONS = 200_000_000


def check_size(name: str, transitions: int) -> None:
    if transitions > MAX_TRANSITIONS:
        raise InputError(
            f"this {name} would have {transitions:,} transitions and the limit is "
            f"{MAX_TRANSITIONS:,}; ask for a smaller one"
        )


def regular_model(
    successors: Ints,
    chances: Floats,
    rewards: Floats,
    *,
    actions: Labels,
    discount: float,
    terminal_states: int = 0,
) -> Model:
    """Join arrays that broadcast to (state, action, outcome). Terminal states come last."""
    acting, n_actions, n_outcomes = np.broadcast_shapes(successors.shape, chances.shape)
    n_states, n_rows = acting + terminal_states, acting * n_actions

    def flat(array: NDArray[Any], *shape: int) -> NDArray[Any]:
        whole = array if array.shape == shape else np.broadcast_to(array, shape).copy()
        return whole.ravel()

    parts = (
        flat(chances, acting, n_actions, n_outcomes),
        flat(successors, acting, n_actions, n_outcomes).astype(np.int32, copy=False),
        np.arange(0, (n_rows + 1) * n_outcomes, n_outcomes, dtype=np.int32),
    )
    transitions = csr_array(parts, shape=(n_rows, n_states))
    transitions.sum_duplicates()
    transitions.eliminate_zeros()
    return Model(
        states=np.arange(n_states),
        actions=actions,
        start=np.full(n_states, 1 / n_states),
        transitions=transitions,
        rewards=flat(rewards, acting, n_actions).astype(float, copy=False),
        endings=np.zeros(n_rows),
        first_row=np.minimum(np.arange(n_states + 1), acting) * n_actions,
        row_actions=np.tile(np.arange(n_actions, dtype=np.int32), acting),
        discount=discount,
    )
