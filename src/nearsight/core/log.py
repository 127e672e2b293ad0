"""Recorded transitions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from nearsight.core.aliases import Bools, Floats, Ints, Labels
from nearsight.core.labels import show


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Log:
    """Transitions in the order they were recorded. Build one with `read_log`.

    `states`, `actions`, `components` and ``len(log)`` are public. The rest is storage.

    Attributes
    ----------
    states
        The labels, in order; None when a state is a vector of numbers.
    actions
        The labels, in order.
    components
        The names of a vector's numbers, in order; None if states are labels or have no names.
    origins, destinations
        The state each transition left and reached: positions in `states`, of shape (n,),
        or vectors, of shape (n, dimensions). A terminated row's destination means nothing.
    choices
        Shape (n,). Positions in `actions`.
    rewards, terminated
        Shape (n,). Only `terminated` ends value; a truncated row bootstraps like any other.
    episodes
        Shape (n,). Rising from 0, so that an episode's rows are adjacent; None when the log
        marks no episodes, by number, by endings or by truncation.
    periods
        Shape (n,). The rank of each row's time among all; None without a time column.
    is_panel
        Whether each next state was taken from the episode's next row.
    settled
        The names of the settings by which the user has said how the rows are to be read.
    state_order, action_order, cost_evidence, notes
        As in `Model`.
    """

    states: Labels | None
    actions: Labels
    origins: NDArray[Any]
    choices: Ints
    rewards: Floats
    destinations: NDArray[Any]
    terminated: Bools
    episodes: Ints | None = None
    periods: Ints | None = None
    is_panel: bool = False
    settled: tuple[str, ...] = ()
    components: tuple[str, ...] | None = None
    state_order: Ints | None = None
    action_order: Ints | None = None
    cost_evidence: str | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rewards)

    def _negated(self) -> Log:
        return replace(self, rewards=-self.rewards, cost_evidence=None)

    def __repr__(self) -> str:
        states = "vector" if self.states is None else f"{len(self.states):,}"
        order = f" [{show(list(self.components))}]" if self.components else ""
        return (
            f"Log({len(self):,} transitions, {states} states{order}, {len(self.actions):,} actions)"
        )
