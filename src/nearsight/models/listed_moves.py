"""A model as a list of transitions, which is what every form of table comes to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Bools, Floats, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import describe_pair
from nearsight.core.model import Model
from nearsight.core.outcomes import ENDED, MOST_OUTCOMES, Outcomes
from nearsight.models.arrays import weighted_means
from nearsight.models.assembly import Pairs, model_fields
from nearsight.models.distinct_rows import number_rows
from nearsight.models.uniformisation import uniformised


@dataclass(frozen=True, kw_only=True, eq=False)
class Moves:
    """One entry for each transition, in any order. The other fields are those of `Pairs`.

    Attributes
    ----------
    origins, choices, destinations
        Positions in `states` and `actions`. An entry that ends may have -1 for a destination.
    chances
        Probabilities, or rates if `are_rates`.
    rewards, reward_rates
        What the transition pays, and what its pair accrues in a unit of time.
    place
        Gives the words that locate an entry in its source.
    """

    states: Labels
    actions: Labels
    origins: Ints
    choices: Ints
    destinations: Ints
    chances: Floats
    ends: Bools
    place: Callable[[int], str] = lambda _: "the table"
    rewards: Floats | None = None
    reward_rates: Floats | None = None
    are_rates: bool = False
    components: tuple[str, ...] | None = None
    state_order: Ints | None = None
    action_order: Ints | None = None
    state_rewards: Floats | None = None
    cost_evidence: str | None = None

    @cached_property
    def grouped(self) -> tuple[Ints, Ints]:
        """The number of each entry's pair, and each pair's first entry."""
        return number_rows([self.origins, self.choices], [len(self.states), len(self.actions)])

    def describe(self, entry: int) -> str:
        return describe_pair(self.states, self.origins[entry], self.actions, self.choices[entry])

    def shares(self) -> Floats:
        """Return each entry's share of its pair's total, which turns counts into probabilities."""
        rows = self.grouped[0]
        totals = np.bincount(rows, self.chances)[rows]
        return np.divide(self.chances, totals, out=np.zeros(len(rows)), where=totals > 0)

    def model(self, *, terminal: Any = None, start: Any = None) -> Model:
        pairs = self.pairs()
        if not self.are_rates:
            return Model._from_pairs(pairs, terminal=terminal, start=start)
        steps, rate = uniformised(replace(pairs, rewards=self._per_time(pairs), outcomes=None))
        return Model(**model_fields(steps, terminal=terminal, start=start), event_rate=rate)

    def pairs(self) -> Pairs:
        (rows, firsts), ends, chances = self.grouped, self.ends, self.chances
        paid = np.zeros(len(rows)) if self.rewards is None else self.rewards
        moves = (np.where(ends, 0, chances), (rows, np.maximum(self.destinations, 0)))
        outcomes = None
        if len(rows) <= MOST_OUTCOMES:
            reached = np.where(ends, ENDED, self.destinations)
            outcomes = Outcomes(self.origins, self.choices, reached, chances, paid)
        return Pairs(
            states=self.states,
            actions=self.actions,
            row_states=self.origins[firsts],
            row_actions=self.choices[firsts],
            transitions=csr_array(moves, shape=(len(firsts), len(self.states))),
            rewards=weighted_means(paid, chances, rows, len(firsts)),
            endings=np.bincount(rows[ends], chances[ends], len(firsts)).astype(np.float64),
            place=lambda row: self.place(firsts[row]),
            components=self.components,
            state_order=self.state_order,
            action_order=self.action_order,
            outcomes=outcomes,
            state_rewards=self.state_rewards,
            cost_evidence=self.cost_evidence,
        )

    def _per_time(self, pairs: Pairs) -> Floats:
        rows, firsts = self.grouped
        from_jumps = pairs.rewards * np.bincount(rows, self.chances)
        if self.reward_rates is None:
            return from_jumps
        if (differs := self.reward_rates != self.reward_rates[firsts][rows]).any():
            entry = int(differs.argmax())
            raise InputError(
                f"{self.place(entry)}: {self.describe(entry)} has another reward rate than before; "
                "it accrues while the state lasts, so repeat it on each of the pair's rows"
            )
        return from_jumps + self.reward_rates[firsts]
