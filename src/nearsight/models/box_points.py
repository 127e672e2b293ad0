"""The points of a `Box` in each state. The closures here run as they are, and also compile."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nearsight.core.actions import MOST_ACTIONS, Action, Box
from nearsight.core.aliases import Floats, State
from nearsight.core.errors import InputError, refuse
from nearsight.core.states import write_numbers
from nearsight.jit.forms import COMPILED_FORMS, rounded_like, tuple_like


class BoxPoints:
    """A `Box` and its `allowed`, which are known from one state.

    Attributes
    ----------
    size
        How many numbers an action has.
    is_scalar
        Whether an action is a bare number instead of a tuple.
    is_fixed
        Whether the ends are the same in every state.
    """

    def __init__(self, box: Box, allowed: Callable[..., Any] | None, state: State) -> None:
        self.box, self.allowed = box, allowed or (lambda state, action: True)
        ends = [end(state) if callable(end) else end for end in (box.low, box.high)]
        if not all(np.asarray(end).dtype.kind in "biuf" and np.size(end) for end in ends):
            raise InputError(
                f"in state {state!r} the ends of the Box are {ends[0]!r:.80} and {ends[1]!r:.80}; "
                "each must be a number or a sequence of numbers"
            )
        self.size = max(np.size(end) for end in ends)
        self.is_scalar = not any(np.ndim(end) for end in ends)
        self.is_fixed = not (callable(box.low) or callable(box.high))
        self.end_finder()(state)

    def end_finder(self) -> Callable[[State], Floats]:
        """Return a function from a state to two rows, the low ends and the high ends."""
        low, high = _as_function(self.box.low), _as_function(self.box.high)
        size, is_integer = self.size, bool(self.box.integer)

        def find_ends(state: State) -> Floats:
            ends = np.empty((2, size))
            counts = write_numbers(low(state), ends, 0, 0), write_numbers(high(state), ends, 1, 0)
            for side in range(2):
                if counts[side] != size and counts[side] != 1:
                    refuse(_WRONG_LENGTH, state, size)
                if counts[side] < size:
                    ends[side].fill(ends[side, 0])
            if not _round_inwards(ends, is_integer):
                refuse(_EMPTY_OR_INFINITE, state, ends)
            return ends

        return find_ends

    def decoder(self) -> Callable[[Floats], Action]:
        """Return a function from a vector to what `step` takes. Whole numbers are rounded."""
        example = (0,) * self.size
        if self.is_scalar and self.box.integer:
            return lambda numbers: int(np.rint(numbers[0]))
        if self.is_scalar:
            return lambda numbers: float(numbers[0])
        if self.box.integer:
            return lambda numbers: rounded_like(example, numbers)
        return lambda numbers: tuple_like(example, numbers)

    def lister(self) -> Callable[[State], list[Action]]:
        """Return a function that lists the allowed actions of a state, in sorted order."""
        find_ends, decode = self.end_finder(), self.decoder()
        allowed, size = self.allowed, self.size
        if not self.box.integer:
            raise InputError(
                "a Box of real numbers cannot be listed; give it integer=True, or solve the "
                "simulator as it is"
            )

        def list_actions(state: State) -> list[Action]:
            ends, actions, count = find_ends(state), [], 1.0
            for at in range(size):
                count *= ends[1, at] - ends[0, at] + 1
            if count > MOST_ACTIONS:
                refuse(_TOO_MANY, state, count)
            point = ends[0].copy()
            for _ in range(int(count)):
                if allowed(state, decode(point)):
                    actions.append(decode(point))
                at = size - 1
                while at > 0 and point[at] == ends[1, at]:
                    point[at], at = ends[0, at], at - 1
                point[at] += 1
            if not actions:
                refuse(NONE_ALLOWED, state, ends)
            return actions

        return list_actions


def _round_inwards(ends: Floats, is_integer: bool) -> bool:
    """Make the ends whole if they must be. Return whether the box is then finite, and not empty."""
    if is_integer:
        ends[0], ends[1] = np.ceil(ends[0]), np.floor(ends[1])
    return all(-math.inf < low <= high < math.inf for low, high in zip(*ends.tolist(), strict=True))


def _round_inwards_by_loop(ends: Floats, is_integer: bool) -> bool:
    is_sound = True
    for at in range(ends.shape[1]):
        if is_integer:
            ends[0, at], ends[1, at] = np.ceil(ends[0, at]), np.floor(ends[1, at])
        is_sound &= 0 <= ends[1, at] - ends[0, at] < np.inf
    return is_sound


COMPILED_FORMS[_round_inwards] = _round_inwards_by_loop


def _as_function(end: Any) -> Callable[[State], Any]:
    numbers = None if callable(end) else np.array(end, np.float64).ravel()
    return end if callable(end) else lambda state: numbers


_WRONG_LENGTH = "in state {!r}, each end of the Box must be one number or {}, and one is not"
_EMPTY_OR_INFINITE = (
    "in state {!r} the Box is empty or infinite: its ends are {}; give finite ends, with low at "
    "most high"
)
_TOO_MANY = (
    "in state {!r} the Box holds {:.3g} actions, which are too many to list; solve the simulator "
    "as it is"
)
NONE_ALLOWED = "found no allowed action in state {!r}, between the ends {}"
