"""States that are an observation and a mask of actions, as some environments give."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nearsight.core.aliases import Bools, Label, State
from nearsight.core.simulator import Simulator
from nearsight.core.states import state_label, state_vector

MASK_KEY = "action_mask"


def has_mask(state: State) -> bool:
    return (
        isinstance(state, tuple) and len(state) == 2 and getattr(state[1], "dtype", 0) == np.bool_
    )


def is_masked(simulator: Simulator) -> bool:
    """Tell whether a simulator's states are pairs of an observation and a mask."""
    return isinstance(simulator.legal, MaskReader) or getattr(simulator.actions, "is_masked", False)


def observed(state: State) -> Label:
    """Return a state's label, without the mask of actions that an environment adds to it."""
    return state_label(state[0] if has_mask(state) else state)


def flat_mask(mask: Any, options: Sequence[int] | None) -> Bools:
    """Return one boolean for each option of each choice, from a mask in any of its usual forms."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask, key=str)]
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        mask = np.concatenate([flat_mask(part, None) for part in mask if part is not None])
    flags = np.array(mask, bool).ravel()
    if options and 2 * len(flags) == sum(options) == 2 * len(options):
        # Of binary choices, it says which may be 1.
        return np.column_stack([np.ones_like(flags), flags]).ravel()
    return flags


class MaskReader:
    """Finds the mask at the end of a state, whether or not the state has been flattened."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __call__(self, state: State) -> Bools:
        return state[1] if has_mask(state) else state_vector(state)[-self._count :] != 0
