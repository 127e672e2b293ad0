"""The Bellman equations of a policy at a sample of states."""

from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.learners.neural.network import Hinges, Values
from nearsight.simulation.lookahead_kernels import (
    CHANCE,
    GOES_ON,
    HEAD,
    ORIGIN,
    REWARD,
    SLOT,
    row_keys,
)

# States this many standard deviations out count half, lest their large errors rule the fit.
FAR = 3.0
# Rewards are unusually bad below this quantile of those near the centre.
_BAD = 0.05
# Points along a ray from the centre, as multiples of a state: one before it, and three beyond.
_RAY = 1.4 ** np.arange(-1, 4)
# Each point is taken to be so many steps from the one before.
_STEPS = 10


class Backups(NamedTuple):
    """Equation i is ``rewards[i] + sum(factors * value(points)) = 0``, over its rows.

    Attributes
    ----------
    starts
        Where each equation's rows begin, and then where the last end. The first row is its own
        state, with a factor of -1. The others are next states, with their discounted chances.
    exit_chances
        Minus the sum of an equation's factors: what discounting and endings take from a constant.
    importance
        How much each equation counts. They sum to about 1.
    """

    points: Floats
    factors: Floats
    starts: Ints
    rewards: Floats
    exit_chances: Floats
    importance: Floats

    @property
    def origins(self) -> Floats:
        return self.points[self.starts[:-1]]

    def residuals(self, values: Values) -> Floats:
        """Return the errors that are left with the best constant term."""
        errors = self._errors(values)
        return errors - self._constant(errors) * self.exit_chances

    def loss(self, values: Values) -> float:
        return float(self.residuals(values) ** 2 @ self.importance)

    def levelled(self, values: Values, lean: float) -> Values:
        """Give values their best constant. Near a discount of 1, it holds the average reward."""
        constant = self._constant(self._errors(values), lean)
        return Values(values.hinges, np.append(constant, values.weights[1:]))

    def partway(self, values: Values, share: float) -> "Backups":
        """Return equations that ask for only a share of the residuals to go."""
        return self._replace(rewards=self.rewards - (1 - share) * self.residuals(values))

    def bootstrapped(self, values: Values, share: float, ceiling: float) -> "Backups":
        """Return equations in which a share of each next value is fixed, as in λ-policy iteration.

        Without that, a loop that never ends has no values, and nothing makes it look worse. And
        values above their `ceiling` would keep a policy from the endings that could correct them.
        """
        fixed = share * np.maximum(self.factors, 0)
        worth = values.weights[0] + values.hinges.values(values.weights, self.points)
        worth = np.minimum(worth, ceiling)
        return self._replace(
            factors=self.factors - fixed,
            rewards=self.rewards + np.add.reduceat(fixed * worth, self.starts[:-1]),
            exit_chances=self.exit_chances + np.add.reduceat(fixed, self.starts[:-1]),
        )

    def _errors(self, values: Values) -> Floats:
        terms = self.factors * values.hinges.values(values.weights, self.points)
        return self.rewards + np.add.reduceat(terms, self.starts[:-1])

    def _constant(self, errors: Floats, lean: float = 0.0) -> float:
        instrument = self.importance * (self.exit_chances + lean)
        return float(instrument @ errors / (instrument @ self.exit_chances))


def logged_states(log: Floats) -> Floats:
    """Return the numbers of the states in a lookahead's log."""
    return log[log[:, SLOT] == ORIGIN, HEAD:]


def value_ceiling(log: Floats, discount: float) -> float:
    """Return the most that any state is worth, if no reward is better than those of a log."""
    rewards, goes_on = log[:, REWARD], log[:, GOES_ON] > 0
    return rewards[goes_on].max(initial=0) / (1 - discount) + rewards[~goes_on].max(initial=0)


def backups_of(log: Floats, discount: float, hinges: Hinges) -> Backups:
    """Turn a log into equations, merging repeated states and equal neighbouring outcomes."""
    is_origin = log[:, SLOT] == ORIGIN
    starts, owners = np.flatnonzero(is_origin), is_origin.cumsum() - 1
    keys = row_keys(log, hinges.counted)
    _, kept, counts = np.unique(keys[starts], return_index=True, return_counts=True)
    counts, kept = counts[kept.argsort()], np.sort(kept)
    chances, goes_on = log[:, CHANCE], log[:, GOES_ON] > 0
    rewards = np.add.reduceat(chances * log[:, REWARD], starts)[kept]
    endings = np.add.reduceat(chances * ~goes_on, starts)[kept]
    rows = np.flatnonzero(goes_on & (np.bincount(kept, minlength=len(starts)) > 0)[owners])
    factors = np.where(is_origin[rows], -1, discount * chances[rows])
    is_new = is_origin[rows] | np.roll(is_origin[rows], 1) | (keys[rows] != np.roll(keys[rows], 1))
    rows, factors = rows[is_new], np.add.reduceat(factors, np.flatnonzero(is_new))
    reach = abs(hinges.standardised(log[starts[kept], HEAD:])).max(axis=1)
    # Common states are fitted well in any case, and rare ones are where a policy gets trapped.
    shares = np.sqrt(counts) / (1 + (reach / FAR) ** 2)
    return Backups(
        points=log[rows, HEAD:],
        factors=factors,
        starts=np.append(np.flatnonzero(is_origin[rows]), len(rows)),
        rewards=rewards,
        exit_chances=1 - discount + discount * endings,
        importance=shares / shares.sum(),
    )


def anchored(backups: Backups, values: Values, *, has_run_away: bool) -> Backups:
    """Add equations that make values fall along the ray of each far state that pays badly.

    They are added where values turn upwards beyond all the states met. If a path has run away,
    a state whose values rise already, and which drifts further out, loses its own equation too.
    """
    (hinges, weights), origins = values, backups.origins
    is_far = abs(hinges.standardised(origins)).max(axis=1) > FAR
    if is_far.all():
        return backups
    usual, shares = backups.rewards[~is_far], backups.importance[~is_far]
    bad = np.quantile(usual, _BAD, weights=shares, method="inverted_cdf")
    suspects = np.flatnonzero(is_far & (backups.rewards < bad))
    rays = hinges.centre + _RAY[:, None] * (origins[suspects, None] - hinges.centre)
    along = hinges.values(weights, rays.reshape(-1, origins.shape[1])).reshape(-1, len(_RAY))
    rises = np.diff(along) > 0
    is_trap = rises[:, 0] & has_run_away & _drifts_out(backups, values)[suspects]
    is_unmet = ((rays < origins.min(axis=0)) | (rays > origins.max(axis=0))).any(axis=2)
    # Otherwise values that rise already may be right, as when a long repair nears its end.
    rises &= is_trap[:, None] | (is_unmet[:, 1:] & ~rises[:, :1])
    ray, inner = np.nonzero(rises)
    tied, shares = suspects[ray], backups.importance.copy()
    shares[suspects[is_trap]] = 0
    ends = np.stack([rays[ray, inner + 1], rays[ray, inner]], axis=1)
    factors = np.column_stack(
        [-1 / _STEPS - backups.exit_chances[tied], np.full(len(tied), 1 / _STEPS)]
    )
    return Backups(
        points=np.vstack([backups.points, *ends]),
        factors=np.append(backups.factors, factors),
        starts=np.append(backups.starts, backups.starts[-1] + 2 * np.arange(1, len(tied) + 1)),
        rewards=np.append(backups.rewards, backups.rewards[tied]),
        exit_chances=np.append(backups.exit_chances, backups.exit_chances[tied]),
        importance=np.append(shares, backups.importance[tied]),
    )


def _drifts_out(backups: Backups, values: Values) -> Bools:
    """Whether each equation's next states are on average further from the centre than its own."""
    distances = np.linalg.norm(values.hinges.standardised(backups.points)[:, 1:], axis=1)
    firsts = backups.starts[:-1]
    moves = np.add.reduceat(backups.factors * distances, firsts)
    return moves + backups.exit_chances * distances[firsts] > 0
