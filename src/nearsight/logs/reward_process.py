"""The Markov chain that a policy makes of recorded transitions, and its value by each objective."""

import math
from collections.abc import Iterable
from itertools import repeat
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Bools, Floats
from nearsight.core.model import Model
from nearsight.exact.chains import Chain
from nearsight.exact.evaluation import policy_gains, policy_values
from nearsight.exact.graphs import steps_to
from nearsight.exact.horizon import horizon_values

# A linear solve is quicker than steps with few states, or with a chain that is slow to mix.
_FEW_STATES, _PATIENCE = 100, 300
_NEGLIGIBLE, _STEPS_PER_LOOK = 1e-9, 10


class RewardProcess(NamedTuple):
    """A Markov chain with rewards. What a row of `moves` lacks of 1 is its chance of ending."""

    moves: csr_array
    rewards: Floats

    def values(self, discount: float) -> Floats:
        return policy_values(self.model(), np.arange(len(self.rewards)), discount)

    def value(self, start: Floats, discount: float) -> float:
        """Return the expected return at a discount below 1."""
        if len(start) > _FEW_STATES:
            total, rest = self._by_steps(start, discount, math.inf, _PATIENCE)
            if rest < _NEGLIGIBLE:
                return total
        return float(start @ self.values(discount))

    def total(self, start: Floats, cutoff: int, longest: int) -> float:
        """Return the expected sum of the rewards.

        If the chain may never end, or lasts over `longest` steps on average, no log could show
        its total. Then only the first `cutoff` steps count.
        """
        total, rest = self._by_steps(start, 1.0, cutoff, cutoff)
        if rest < _NEGLIGIBLE:
            return total
        trapped = np.isinf(steps_to(self.moves, self.model().endings > _NEGLIGIBLE))
        ends = np.isinf(steps_to(self.moves, trapped))
        if start[~ends].any():
            return total
        ending = RewardProcess(self.moves[ends][:, ends], self.rewards[ends])
        length = start[ends] @ ending.timing(ends[ends]).values(1.0)
        return float(start[ends] @ ending.values(1.0)) if length <= longest else total

    def gain(self, start: Floats) -> float:
        """Return the long-run reward per step."""
        moves = self.moves.copy()
        # In the long run even a chance that is only rounding would join two classes.
        moves.data[moves.data < _NEGLIGIBLE / 1000] = 0
        moves.eliminate_zeros()
        model = self._replace(moves=moves).model()
        model.endings[model.endings < _NEGLIGIBLE] = 0
        return float(start @ policy_gains(model, np.arange(len(start)))[0])

    def visits(self, start: Floats, discount: float) -> Floats:
        """Return the discounted steps that are spent in each state."""
        return Chain.of(self.model(), np.arange(len(start)), discount).visits(start)

    def timing(self, counted: Bools) -> "RewardProcess":
        """Return the same chain, paying 1 for each step in the `counted` states."""
        return self._replace(rewards=counted.astype(float))

    def model(self) -> Model:
        size = len(self.rewards)
        return Model(
            states=np.arange(size),
            actions=np.arange(1),
            start=np.full(size, 1 / size),
            transitions=self.moves,
            rewards=self.rewards,
            endings=np.maximum(1 - self.moves @ np.ones(size), 0),
            first_row=np.arange(size + 1),
            row_actions=np.zeros(size, np.int32),
        )

    def _by_steps(
        self, start: Floats, discount: float, cutoff: float, steps: int
    ) -> tuple[float, float]:
        """Add up rewards until the distribution keeps its shape; the rest is a geometric series.

        Also return the discounted probability of going on beyond the steps that were counted.
        """
        total, distribution, forward = 0.0, start, (discount * self.moves).T.tocsr()
        for step in range(steps):
            reward, later = float(distribution @ self.rewards), forward @ distribution
            if step % _STEPS_PER_LOOK == 0:
                ratio = min(later.sum() / (distribution.sum() or 1), discount)
                if np.abs(later - ratio * distribution).sum() <= _NEGLIGIBLE:
                    rest = distribution.sum() * ratio ** (cutoff - step)
                    return total + reward * _sum_of_powers(ratio, cutoff - step), rest
            total, distribution = total + reward, later
        return total, distribution.sum()


def values_over_steps(
    rules: Iterable[tuple[RewardProcess, int]], discount: float, final_rewards: Floats
) -> Floats:
    """Return the values at step 0, given each chain and its number of steps, the last first."""
    values, rows = final_rewards, np.arange(len(final_rewards))
    for process, steps in rules:
        values = horizon_values(
            process.model(), repeat(rows, steps), discount, final_rewards=values
        )
    return values


def _sum_of_powers(ratio: float, count: float) -> float:
    if ratio > 1 - _NEGLIGIBLE and count < math.inf:
        return count
    return (1 - ratio**count) / (1 - ratio)
