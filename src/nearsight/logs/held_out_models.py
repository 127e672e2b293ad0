"""Models of some rows of a log, through which a policy that did not learn from them is followed.

A model turns a policy into a Markov reward process, which has a value by each objective.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.model import Model
from nearsight.core.objectives import Objective
from nearsight.core.policy import NO_ACTION
from nearsight.exact.chains import Chain
from nearsight.exact.evaluation import policy_gains, policy_values
from nearsight.exact.graphs import steps_to
from nearsight.exact.horizon import horizon_values
from nearsight.logs.counts import Counts, scaled_rows

# A linear solve is quicker than steps with few states, or with a chain that is slow to mix.
_FEW_STATES, _PATIENCE = 100, 300
_NEGLIGIBLE, _STEPS_PER_LOOK = 1e-9, 10
NEIGHBOURS = 5
# An action is recorded near a vector if it is among so many nearest pairs for each action.
NEARBY_PER_ACTION = 10
# For the average reward, a pair that moved this often borrows no other action's destinations.
_ENOUGH_MOVES = 5
# A pair borrows at most so many transitions from its state, and half as many once seen so often.
MOST_BORROWED, HALVING_VISITS = 4.0, 10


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


class HeldOutModel(ABC):
    """Turns a policy's choices into a Markov chain.

    Choices are positions among the log's actions, one for each of its states. `NO_ACTION`
    follows the recorded behaviour.

    Attributes
    ----------
    needed
        The log's states whose choices are read.
    start
        The distribution over the chain's states from which a score is taken.
    """

    needed: Ints
    start: Floats

    @abstractmethod
    def chain(self, choices: Ints) -> RewardProcess: ...

    @abstractmethod
    def unjudged(self, choices: Ints) -> Bools:
        """Mark the chain's states in which these rows have no record of the action chosen."""

    @abstractmethod
    def over_chain(self, amounts: Floats) -> Floats:
        """Turn a number for each of the log's states into one for each of the chain's."""


class Smoothing(NamedTuple):
    """What the whole of a labelled log shows, and a fold need not estimate.

    Attributes
    ----------
    rewards, endings
        Each pair's, if they never vary.
    novelty
        The chance that a transition is the only one of its kind. So many transitions' worth of
        the state's other destinations are mixed into each pair's, since a chain built from a
        sample or two falls into short cycles, whose value is mostly noise.
    likeness
        The same for a log in which the actions of a state have much the same outcomes, endings
        included. It fades as a pair is seen more.
    """

    rewards: Floats | None = None
    endings: Floats | None = None
    novelty: float = 0.0
    likeness: float = 0.0

    @classmethod
    def of(cls, whole: Counts) -> "Smoothing":
        moves, log = whole.moves.data, whole.tally.log
        novelty = np.count_nonzero(moves == 1) / max(moves.sum(), 1)
        rewards, endings = (_fixed_by_pair(whole, one) for one in (log.rewards, log.terminated))
        return cls(rewards, endings, novelty, _likeness(whole))


class LabelledModel(HeldOutModel):
    """Follows a policy through the counts of labelled states.

    Where the counts lack the policy's action, the state's other transitions stand in for it.
    Where they lack the state, one extra state stands in, which has all their transitions.
    """

    def __init__(
        self, counts: Counts, start: Floats, smoothing: Smoothing, objective: Objective
    ) -> None:
        tally, goes_on = counts.tally, objective.is_average
        n_pairs, n_states = counts.moves.shape
        self.needed = np.flatnonzero(tally.left)
        self._pair_states = tally.pair_states
        self._keys = tally.pair_states * len(tally.actions) + tally.pair_actions
        self._first_keys = np.arange(n_states + 1) * len(tally.actions)
        # The rows of all that follows: each pair, each state's pairs pooled, and all pooled.
        self._pooled_rows = n_pairs + np.arange(n_states + 1)
        self._visits = visits = _with_pooled(counts, counts.visits)
        self._missing = missing = counts.unknown
        self.start = np.r_[np.where(missing, 0, start), start[missing].sum()]
        self._moves = _pooled_moves(counts, missing)
        self._absorbing = np.r_[tally.absorbing, False]
        self._waits = objective.final_rewards is not None

        stand_ins = np.r_[n_pairs + tally.pair_states, self._pooled_rows]
        sources = np.where(visits > 0, np.arange(len(visits)), stand_ins)
        samples = np.maximum(visits[sources], 1)
        endings = _with_pooled(counts, counts.endings)
        moved = visits - endings
        # The least chance of following another action into a trap would be fatal to an average.
        may_borrow = ~(goes_on & (moved >= _ENOUGH_MOVES))
        prior = may_borrow * smoothing.likeness / (1 + samples / HALVING_VISITS)
        self._weights = samples + prior

        def mean_of(totals: Floats) -> Floats:
            usual = totals[stand_ins] / np.maximum(visits[stand_ins], 1)
            return (totals[sources] + prior * usual) / self._weights

        self._rewards = mean_of(_with_pooled(counts, counts.rewards))
        going_on = 1 - mean_of(endings)
        if smoothing.rewards is not None:
            self._rewards[:n_pairs] = smoothing.rewards
        if smoothing.endings is not None:
            going_on[:n_pairs] = 1 - smoothing.endings

        borrowed = np.where(moved > 0, np.maximum(may_borrow * smoothing.novelty, prior), 1.0)
        self._own_shares = going_on / (moved + borrowed)
        self._pooled_shares = self._own_shares * borrowed / np.maximum(moved[stand_ins], 1)

    def chain(self, choices: Ints) -> RewardProcess:
        rows = self._rows(choices)
        shares = np.c_[self._own_shares[rows], self._pooled_shares[rows]]
        moves = _mixture(np.c_[rows, self._pooled_rows], shares, len(self._visits)) @ self._moves
        if self._waits:
            moves = moves + diags_array(self._absorbing * 1.0, format="csr")
        return RewardProcess(moves, self._rewards[rows])

    def unjudged(self, choices: Ints) -> Bools:
        rows = self._rows(choices)
        return ((rows == self._pooled_rows) | (self._visits[rows] == 0)) & ~self._absorbing

    def over_chain(self, amounts: Floats) -> Floats:
        return np.r_[amounts, np.average(amounts, weights=self._visits[self._pooled_rows[:-1]])]

    def values(self, choices: Ints, discount: float) -> Floats:
        """Return the value of each of the log's states, at a discount below 1."""
        values = self.chain(choices).values(discount)
        return np.where(self._missing, values[-1], values[:-1])

    def row_weights(self, choices: Ints) -> Floats:
        """Return how much one transition of each pair counts in its state's step."""
        states, rows = self._pair_states, self._rows(choices)
        is_pooled = self.unjudged(choices)
        is_played = rows[states] == np.arange(len(states))
        pooled = 1 / np.maximum(self._visits[self._pooled_rows], 1)
        return np.where(is_pooled[states], pooled[states], is_played / self._weights[rows[states]])

    def _rows(self, choices: Ints) -> Ints:
        choices = np.r_[choices, NO_ACTION]
        keys = self._first_keys + choices
        pairs = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        return np.where((choices >= 0) & (self._keys[pairs] == keys), pairs, self._pooled_rows)


class NeighbourModel(HeldOutModel):
    """Follows a policy from each vector to the nearest ones from which its action was taken.

    Averages of recorded transitions cannot diverge, and favour no solver's features.
    An action that the counts lack is stood in for by the nearest transitions of any action.
    """

    def __init__(self, counts: Counts, points: Floats, start: Floats) -> None:
        tally, pairs = counts.tally, np.flatnonzero(counts.visits)
        self._visits, self._states = counts.visits[pairs], tally.pair_states[pairs]
        moves = scaled_rows(counts.moves[pairs], 1 / self._visits)
        self.needed = np.union1d(moves.indices, np.flatnonzero(start))
        self._moves, self.start = moves[:, self.needed], start[self.needed]
        self._rewards = counts.rewards[pairs] / self._visits

        origins = points[self._states]
        spread = np.where(np.ptp(origins, axis=0) > 0, origins.std(axis=0), np.inf)
        self._origins, self._queries = origins / spread, points[self.needed] / spread
        self._actions, self._n_actions = tally.pair_actions[pairs], len(tally.actions)
        found = [
            _nearest(self._origins, self._actions == action, self._queries)
            for action in range(self._n_actions)
        ]
        self._neighbours, self._shares = map(np.array, zip(*found, strict=True))

    def chain(self, choices: Ints) -> RewardProcess:
        played = choices[self.needed], np.arange(len(self.needed))
        if (played[0] == NO_ACTION).all():
            mixture = self._recorded_behaviour
        else:
            mixture = _mixture(self._neighbours[played], self._shares[played], len(self._rewards))
        return RewardProcess(mixture @ self._moves, mixture @ self._rewards)

    def unjudged(self, choices: Ints) -> Bools:
        from scipy.spatial import KDTree

        chosen = choices[self.needed]
        nearest = self._neighbours[chosen, np.arange(len(chosen)), 0]
        rank = min(NEARBY_PER_ACTION * self._n_actions, len(self._origins))
        reach = KDTree(self._origins).query(self._queries, [rank])[0][:, 0]
        distances = np.linalg.norm(self._origins[nearest] - self._queries, axis=1)
        return (self._actions[nearest] != chosen) | (distances > reach * (1 + 1e-9))

    def over_chain(self, amounts: Floats) -> Floats:
        return amounts[self.needed]

    @cached_property
    def _recorded_behaviour(self) -> csr_array:
        """Go to the nearest states, and take each one's actions as often as they were taken."""
        _, firsts, owners = np.unique(self._states, return_index=True, return_inverse=True)
        frequencies = self._visits / np.bincount(owners, self._visits)[owners]
        found = _nearest(self._origins[firsts], np.ones(len(firsts), bool), self._queries)
        by_state = _mixture(owners[:, None], frequencies, len(firsts)).T
        return csr_array(_mixture(*found, len(firsts)) @ by_state)


def _fixed_by_pair(whole: Counts, column: Any) -> Floats | None:
    """Return each pair's value, if many pairs were seen again and never with another."""
    values, pairs = np.empty(len(whole.visits)), whole.tally.row_pairs
    values[pairs] = column
    repeated = np.mean(whole.visits > 1) >= 0.5
    return values if repeated and (values[pairs] == column).all() else None


def _likeness(whole: Counts) -> float:
    """Estimate by moments the weight of a Dirichlet prior that each state gives its pairs.

    Under weight k, two outcomes of a pair match with chance ``(1 + k * between) / (1 + k)``, where
    `between` is that chance for two of the state's pairs. Noisy actions give a large weight even if
    they lead to different places, so it is scaled by how much they overlap.
    """
    outcomes, visits, states = whole.outcomes(), whole.visits, whole.tally.pair_states
    others = whole.by_state(visits)[states] - visits
    if not (telling := (visits > 1) & (others > 0)).any():
        return 0.0
    own = outcomes.power(2).sum(axis=1)
    within = np.mean((own - visits)[telling] / (visits * (visits - 1.0))[telling])
    shares = telling / np.maximum(visits * others, 1) / telling.sum()
    weighted, pooled = (
        _mixture(states[:, None], each, len(whole.tally.states)).T.tocsr() @ outcomes
        for each in (shares, np.ones(len(states)))
    )
    between = max(weighted.multiply(pooled).sum() - shares @ own, 0.0)
    weight = min((1 - within) / max(within - between, 1e-9), MOST_BORROWED)
    return float(weight * between / max(within, between, 1e-9))


def _mixture(columns: Ints, shares: Floats, width: int) -> csr_array:
    """Put each row of `shares` in the columns that the same row of `columns` lists."""
    starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
    return csr_array(
        (shares.ravel(), columns.ravel().astype(np.int32), starts), (len(columns), width)
    )


def _with_pooled(counts: Counts, totals: Floats | Ints) -> Floats:
    return np.r_[totals, counts.by_state(totals), totals.sum()]


def _pooled_moves(counts: Counts, missing: Bools) -> csr_array:
    """Stack the moves as `_with_pooled` does totals. Those to missing states go to the last."""
    moves, (n_pairs, n_states) = counts.moves, counts.moves.shape
    targets = np.where(missing, n_states, np.arange(n_states)).astype(np.int32)[moves.indices]
    by_pair = csr_array((moves.data * 1.0, targets, moves.indptr), (n_pairs, n_states + 1))
    owners = _mixture(counts.tally.pair_states[:, None], np.ones(n_pairs), n_states)
    by_state = owners.T.tocsr() @ by_pair
    return vstack([by_pair, by_state, csr_array(by_state.sum(axis=0)[None])], format="csr")


def _nearest(origins: Floats, eligible: Bools, queries: Floats) -> tuple[Ints, Floats]:
    """Return each query's nearest eligible origins, and shares that fall with their distance."""
    from scipy.spatial import KDTree

    pool = np.flatnonzero(eligible) if eligible.any() else np.arange(len(origins))
    distances, found = KDTree(origins[pool]).query(queries, NEIGHBOURS)
    # An exact match takes all, and a neighbour that a small pool lacks is infinitely far.
    closeness = 1 / (distances**2 + 1e-24)
    return pool[found % len(pool)], closeness / closeness.sum(axis=1, keepdims=True)
