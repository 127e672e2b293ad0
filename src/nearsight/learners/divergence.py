"""Telling values that run away from values that are merely large for a while."""

import numpy as np

# Multiples of what the rewards allow. The first ends a run before its numbers overflow;
# the second only counts once the run is over.
HOPELESS = 1e20
SUSPECT = 100.0


class GrowthWatch:
    """Follows the size of the values, and of their changes, from one iteration to the next."""

    def __init__(self, planning_discount: float, trace_decay: float) -> None:
        self._horizon = horizon(planning_discount)
        self._steps_per_iteration = min(horizon(planning_discount * trace_decay), 1e9)
        self._largest_reward = self._first_size = 0.0
        self._sizes: list[float] = []
        self._changes: list[float] = []

    def record(self, size: float, change: float, largest_reward: float) -> None:
        self._first_size = self._first_size or size
        self._sizes.append(size)
        self._changes.append(change)
        self._largest_reward = max(self._largest_reward, largest_reward)

    def hopeless(self) -> bool:
        """Whether to stop now."""
        size = self._sizes[-1] if self._sizes else 0.0
        return not (size <= HOPELESS * self._allowed() and size < np.inf)

    def diverged(self) -> bool:
        """Whether the values ended far too large, and were growing no slower than before."""
        if self.hopeless():
            return True
        span = len(self._sizes) // 4
        if not span:
            return False
        # Peaks over the last three quarters of the run, since growing values may oscillate.
        history = np.array([self._sizes[-3 * span :], self._changes[-3 * span :]])
        sizes, changes = history.reshape(2, 3, span).max(axis=2)
        growing = (sizes[1:] > 1.1 * sizes[:-1]).all() and changes[2] > 0.999 * changes[1]
        return bool(growing and sizes[2] > SUSPECT * self._allowed())

    def _allowed(self) -> float:
        """What exact backups could have made of the first values by now."""
        steps = min(self._horizon, len(self._sizes) * self._steps_per_iteration)
        return self._first_size + self._largest_reward * steps


def horizon(discount: float) -> float:
    """Return the sum of a discount's powers, which is infinite at 1."""
    return 1 / (1 - discount) if discount < 1 else np.inf
