"""The chain walk of Lagoudakis and Parr."""

import numpy as np

from nearsight.core.checks import check_count, check_fraction
from nearsight.core.model import Model
from nearsight.domains.regular import check_size, regular_model


def chain_walk(*, n_states: int = 50, success: float = 0.9) -> Model:
    """Walk "left" or "right" along a line on which two states pay 1. The discount is 0.9.

    The paying states lie a fifth of the way in from each end: 9 and 40 of 50, or 1 and 2 of 4.

    Parameters
    ----------
    n_states
        The length of the line. A step off either end stays in place.
    success
        The probability of stepping the chosen way rather than the other.
    """
    n_states = check_count("n_states", n_states, least=4)
    success = check_fraction("success", success)
    check_size("chain walk", 4 * n_states)
    states = np.arange(n_states)[:, None]
    inset = max(1, n_states // 5 - 1)
    return regular_model(
        np.clip(states[:, None] + [-1, 1], 0, n_states - 1),
        np.array([[success, 1 - success], [1 - success, success]]),
        np.isin(states, [inset, n_states - 1 - inset]).astype(float),
        actions=np.array(["left", "right"], object),
        discount=0.9,
    )
