"""Finding the numbers of a state that only ever move one way, and affect nothing.

Such a clock or running total would take the network ever further from where it was fitted.
"""

from collections.abc import Callable

import numpy as np

from nearsight.core.aliases import Bools, Floats
from nearsight.core.states import StateCodec
from nearsight.simulation.lookahead import EVERY_ACTION, Visitor
from nearsight.simulation.lookahead_kernels import CHANCE, GOES_ON, HEAD, ORIGIN, REWARD, SLOT

_SAMPLED_STATES, _FURTHEST = 24, 1e6


class IdleClocks:
    """Tests each number afresh in every iteration, until it has once been seen to matter."""

    def __init__(self, codec: StateCodec, rng: np.random.Generator) -> None:
        self._codec, self._rng = codec, rng
        self._may_be_idle = np.ones(codec.size, bool)

    def idle_numbers(self, log: Floats, open_visitor: Callable[[], Visitor]) -> Bools:
        if not self._may_be_idle.any():
            return self._may_be_idle
        moves, starts = _moves(log), np.flatnonzero(log[:, SLOT] == ORIGIN)
        self._may_be_idle &= _is_one_way(moves)
        # A clock often matters only in rare states, such as those with a penalty.
        rewards = np.add.reduceat(log[:, CHANCE] * log[:, REWARD], starts)
        sampled = self._rng.integers(len(starts), size=_SAMPLED_STATES)
        points = log[starts[[rewards.argmin(), rewards.argmax(), *sampled]], HEAD:]
        directions = np.sign(moves.sum(axis=0)) * self._may_be_idle
        for number in np.flatnonzero(directions).tolist():
            self._may_be_idle[number] = self._is_idle(
                number, directions[number], points, open_visitor()
            )
        return self._may_be_idle & (directions != 0)

    def _is_idle(self, number: int, direction: float, points: Floats, visitor: Visitor) -> bool:
        """Whether giving the number other values, some far ahead, changes no other outcome."""
        changed = points.copy()
        changed[:, number] = np.roll(points[:, number], 3)
        changed[::2, number] += direction * np.geomspace(1, _FURTHEST, len(changed[::2])).round()
        try:
            logs = [
                np.vstack(
                    [visitor.log(self._codec.from_numbers(one), EVERY_ACTION) for one in each]
                )
                for each in (points, changed)
            ]
        except Exception:  # The simulator refuses such a state, so the number matters.
            return False
        before, after = (np.delete(log, HEAD + number, axis=1) for log in logs)
        return bool(_is_one_way(_moves(logs[0]))[number]) and np.array_equal(before, after)


def _moves(log: Floats) -> Floats:
    """Return how each outcome of a log changes the numbers of its state."""
    is_origin = log[:, SLOT] == ORIGIN
    origins = log[is_origin, HEAD:][is_origin.cumsum() - 1]
    return (log[:, HEAD:] - origins) * log[:, GOES_ON, None]


def _is_one_way(moves: Floats) -> Bools:
    return (moves.min(axis=0) >= 0) | (moves.max(axis=0) <= 0)
