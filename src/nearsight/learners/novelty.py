"""Exploring a problem of few states, by heading for whatever has been tried least."""

from collections.abc import Sequence

from nearsight.core.aliases import Label

# The share of a state's novelty that is seen from one step before it.
_REACH = 0.95


class NoveltySeeker:
    """Q-learning that seeks the most novel pair within reach. One never tried has novelty 1."""

    def __init__(self) -> None:
        self._novelty: dict[Label, dict[int, float]] = {}
        self._tries: dict[tuple[Label, int], int] = {}

    def choose(self, state: Label, options: Sequence[int]) -> int:
        own = self._novelty.setdefault(state, {})
        return max(options, key=lambda option: own.setdefault(option, 1.0))

    def learn(self, state: Label, choice: int, next_state: Label, *, ended: bool) -> None:
        """Take in the outcome of a step from a state that `choose` was asked about."""
        tries = self._tries[state, choice] = self._tries.get((state, choice), 0) + 1
        own, ahead = self._novelty[state], self._novelty.get(next_state)
        onward = max(ahead.values()) if ahead else 1.0
        seen = max(0.25 / tries, 0.0 if ended or next_state == state else _REACH * onward)
        own[choice] += (seen - own[choice]) * (1.0 if tries == 1 else 0.5)
