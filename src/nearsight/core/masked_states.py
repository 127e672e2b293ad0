"""States that are an observation and a mask of actions, as some environments give."""

import numpy as np

from nearsight.core.aliases import Bools, Label, State
from nearsight.core.states import state_label, state_vector


def observed(state: State) -> Label:
    """Return a state's label, without the mask of actions that an environment adds to it."""
    return state_label(state[0] if has_mask(state) else state)


def has_mask(state: State) -> bool:
    return (
        isinstance(state, tuple) and len(state) == 2 and getattr(state[1], "dtype", 0) == np.bool_
    )


class MaskReader:
    """Finds the mask at the end of a state, whether or not the state has been flattened."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __call__(self, state: State) -> Bools:
        return state[1] if has_mask(state) else state_vector(state)[-self._count :] != 0
