"""Features of states that are numbers, laid out over a range in each dimension."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError
from nearsight.core.simulator import state_vector
from nearsight.jit.kernel_cache import kernel
from nearsight.learners.features.base import Features, States


@dataclass(frozen=True, kw_only=True)
class RangedFeatures(Features):
    """Features whose `ranges` are given, or else taken from a sample of states."""

    ranges: Sequence[Sequence[float]] | None = None

    def __post_init__(self) -> None:
        if self.ranges is None:
            return
        try:
            ranges = tuple((float(low), float(high)) for low, high in self.ranges)
        except (TypeError, ValueError, OverflowError):
            ranges = ()
        if not ranges or not all(0 < high - low < np.inf for low, high in ranges):
            raise InputError(
                "ranges must hold one finite pair (low, high) for each dimension, "
                f"with low < high, got {self.ranges}"
            )
        object.__setattr__(self, "ranges", ranges)

    def _fit(self, states: States) -> Self:
        points = self._points(states)
        if self.ranges is not None:
            return self
        low, high = points.min(axis=0), self._upper_ends(points)
        return replace(self, ranges=np.c_[low, np.where(high > low, high, low + 1 + abs(low))])

    def _reads_numbers(self) -> bool:
        return True

    def _upper_ends(self, points: Floats) -> Floats:
        return points.max(axis=0)

    def _box(self) -> Floats:
        return np.array(self.ranges, dtype=float)

    def _points(self, states: States) -> Floats:
        """Return the states as an array of shape (n, dimensions)."""
        name = type(self).__name__
        try:
            points = np.ascontiguousarray(states, dtype=float)
        except (TypeError, ValueError):
            vectors = [state_vector(state) for state in states]
            if len(set(map(len, vectors))) > 1:
                raise InputError(f"{name} needs equally long states; pad them") from None
            points = np.array(vectors)
        points = points.reshape(len(points), int(np.prod(points.shape[1:])))
        if not np.isfinite(points).all():
            first = points[~np.isfinite(points).all(axis=1)][0]
            raise InputError(f"{name} needs finite states, got {first.tolist()}")
        if self.ranges is not None and len(self.ranges) != points.shape[1]:
            raise InputError(
                f"{name} has ranges for {len(self.ranges)} dimensions, "
                f"but the states have {points.shape[1]}"
            )
        return points


@kernel()
def require_dimensions(points: Floats, box: Floats) -> None:
    """Guard the kernels, which a compiled caller reaches without any other check."""
    if points.shape[1] != len(box):
        raise InputError("a state must have one number for each of the features' ranges")
