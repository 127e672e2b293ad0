"""The actions that a simulator offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nearsight.core.aliases import State
from nearsight.core.errors import InputError

# Whatever a simulator's `step` takes.
Action: TypeAlias = Any

MOST_ACTIONS = 100_000
USE_A_BOX = (
    "if the actions are quantities or vectors of them, give their ranges instead, as in "
    "actions=Box((0, 0), (30, 30), integer=True)"
)


@dataclass(frozen=True, eq=False)
class Box:
    """Actions that are numbers, or tuples of numbers, between two ends.

    Parameters
    ----------
    low, high
        The ends, which are included. Each is a number, a sequence of numbers, or a function of the
        state that returns one of those. If both are numbers, `step` gets a number, and otherwise
        it gets a tuple.
    integer
        Whether only whole numbers are allowed. `step` then gets them as `int`.

    Examples
    --------
    >>> release = Box(0.0, lambda level: level)
    >>> shipments = Box((0, 0, 0), (9, 9, 9), integer=True)
    """

    low: Any
    high: Any
    integer: bool = False

    def __post_init__(self) -> None:
        for name, end in (("low", self.low), ("high", self.high)):
            if not (callable(end) or np.asarray(end).dtype.kind in "biuf"):
                raise InputError(
                    f"{name} of a Box must be a number, a sequence of numbers or a function of the "
                    f"state, got {end!r:.80}"
                )


class ActionSpace(ABC):
    """Samples and checks actions. Its methods return closures, which run plain or compiled."""

    @abstractmethod
    def sampler(self) -> Callable[[State, np.random.Generator], Action]:
        """Return a function that picks at random among the actions allowed in a state."""

    @abstractmethod
    def checker(self) -> Callable[[State, Action], Action]:
        """Return a function that refuses an action or returns it in the form that `step` takes."""
