"""What a search for states hands over, a block at a time."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from nearsight.core.aliases import Floats, Ints, Label, Labels, State


class Block(NamedTuple):
    """The rows of some states. States and actions are numbered in the order they were found.

    Attributes
    ----------
    states, first_row
        State ``states[i]`` owns rows ``first_row[i]:first_row[i + 1]``.
    actions, totals, endings, rewards
        For each row: its action, the sum of its weights, the sum of those that end the episode,
        and the weighted sum of its rewards, with whatever accrues.
    first_entry
        Row j owns entries ``first_entry[j]:first_entry[j + 1]``.
    next_states, weights
        For each entry: a state, which occurs once in a row, and its probability or rate.
    """

    states: Ints
    first_row: Ints
    actions: Ints
    totals: Floats
    endings: Floats
    rewards: Floats
    first_entry: Ints
    next_states: Ints
    weights: Floats


class TooManyStatesError(Exception):
    """A search has found as many states as it may, and another."""


class Search(Protocol):
    """Visits every state that can be reached. The starting states have the first numbers."""

    @property
    def n_found(self) -> int: ...

    @property
    def n_visited(self) -> int: ...

    @property
    def n_outcomes(self) -> int:
        """How many outcomes the visits have listed."""

    def advance(self, *, newest_first: bool) -> Block:
        """Visit some of the waiting states, for a fraction of a second."""

    def state(self, number: int) -> State:
        """Return a state as the user's functions take it."""

    def labels(self, numbers: Ints) -> list[Label]: ...

    def action(self, number: int) -> Label: ...

    def components(self) -> tuple[str, ...] | None:
        """Name the parts of the states, if all are tuples of one length."""

    def columns(self) -> Sequence[Labels]:
        """Return the values of each component, or else the labels, in the order found."""

    def sorted_states(self) -> tuple[Labels, Ints]:
        """Return the labels in rising order, and their numbers."""

    def actions(self) -> list[Label]:
        """Return the labels in the order of their numbers."""
