"""A slippery square grid with its goal in a corner."""

import numpy as np

from nearsight.core.checks import check_count, check_fraction
from nearsight.core.model import Model
from nearsight.domains.regular import check_size, regular_model

_HEADINGS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}


def grid(*, size: int = 20, success: float = 0.8) -> Model:
    """Reach the bottom right corner, at a cost of 1 a step. The discount is 0.999.

    The state in a row and column is ``row * size + column``, and the last one is terminal.
    The actions are "up", "right", "down" and "left". A step into a wall stays in place.

    Parameters
    ----------
    size
        The length of a side.
    success
        The probability of stepping ahead. The rest is shared by the two sides.
    """
    size = check_count("size", size, least=2)
    success = check_fraction("success", success)
    check_size("grid", 12 * size**2)
    rows, columns = np.divmod(np.arange(size**2 - 1, dtype=np.int32), size)
    neighbours = np.column_stack(
        [
            np.clip(rows + down, 0, size - 1) * size + np.clip(columns + right, 0, size - 1)
            for down, right in _HEADINGS.values()
        ]
    )
    ahead_and_aside = [[way, (way - 1) % 4, (way + 1) % 4] for way in range(4)]
    return regular_model(
        neighbours[:, ahead_and_aside],
        np.array([success, (1 - success) / 2, (1 - success) / 2]),
        np.array(-1.0),
        actions=np.array(list(_HEADINGS), object),
        discount=0.999,
        terminal_states=1,
    )
