"""The Bellman equations of a policy at a sample of states."""

from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.learners.hinge_layout import Values
from nearsight.simulation.hinges import Hinges
from nearsight.simulation.network_kernels import CHANCE, GOES_ON, HEAD, REWARD, SLOT
from nearsight.simulation.network_play import ORIGIN

# States this many standard deviations out count half, lest their large errors rule the fit.
FAR = 3.0


class Backups(NamedTuple):
    """Equation i is ``rewards[i] + sum(factors * value(points)) = 0``, over its rows.

    Attributes
    ----------
    starts
        Where each equation's rows begin, and then where the last end. The first row is its own
        state, with a factor of -1. The others are next states, with their discounted chances.
    leaks
        Minus the sum of an equation's factors: what discounting and endings take from a constant.
    shares
        How much each equation counts. They sum to about 1.
    """

    points: Floats
    factors: Floats
    starts: Ints
    rewards: Floats
    leaks: Floats
    shares: Floats

    @property
    def origins(self) -> Floats:
        return self.points[self.starts[:-1]]

    def residuals(self, values: Values) -> Floats:
        """Return the errors that are left with the best constant term."""
        errors = self._errors(values)
        return errors - self._constant(errors) * self.leaks

    def loss(self, values: Values) -> float:
        return float(self.residuals(values) ** 2 @ self.shares)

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
            leaks=self.leaks + np.add.reduceat(fixed, self.starts[:-1]),
        )

    def _errors(self, values: Values) -> Floats:
        terms = self.factors * values.hinges.values(values.weights, self.points)
        return self.rewards + np.add.reduceat(terms, self.starts[:-1])

    def _constant(self, errors: Floats, lean: float = 0.0) -> float:
        instrument = self.shares * (self.leaks + lean)
        return float(instrument @ errors / (instrument @ self.leaks))


def logged_states(log: Floats) -> Floats:
    """Return the numbers of the states of a `NetworkPlay`'s log."""
    return log[log[:, SLOT] == ORIGIN, HEAD:]


def value_ceiling(log: Floats, discount: float) -> float:
    """Return the most that any state is worth, if no reward is better than those of a log."""
    rewards, goes_on = log[:, REWARD], log[:, GOES_ON] > 0
    return rewards[goes_on].max(initial=0) / (1 - discount) + rewards[~goes_on].max(initial=0)


def backups_of(log: Floats, discount: float, hinges: Hinges) -> Backups:
    """Turn a log into equations, merging repeated states and equal neighbouring outcomes."""
    is_origin = log[:, SLOT] == ORIGIN
    starts, owners = np.flatnonzero(is_origin), is_origin.cumsum() - 1
    keys = np.einsum("ij,j->i", log[:, HEAD:], np.cos(np.arange(len(hinges.scale))) / hinges.scale)
    _, kept, counts = np.unique(keys[starts], return_index=True, return_counts=True)
    counts, kept = counts[kept.argsort()], np.sort(kept)
    chances, goes_on = log[:, CHANCE], log[:, GOES_ON] > 0
    rewards = np.add.reduceat(chances * log[:, REWARD], starts)[kept]
    endings = np.add.reduceat(chances * ~goes_on, starts)[kept]
    rows = np.flatnonzero(goes_on & (np.bincount(kept, minlength=len(starts)) > 0)[owners])
    factors = np.where(is_origin[rows], -1, discount * chances[rows])
    is_new = (
        is_origin[rows] | np.roll(is_origin[rows], 1) | (np.diff(keys[rows], prepend=np.nan) != 0)
    )
    rows, factors = rows[is_new], np.add.reduceat(factors, np.flatnonzero(is_new))
    reach = abs(hinges.standardised(log[starts[kept], HEAD:])).max(axis=1)
    # Common states are fitted well in any case, and rare ones are where a policy gets trapped.
    shares = np.sqrt(counts) / (1 + (reach / FAR) ** 2)
    return Backups(
        points=log[rows, HEAD:],
        factors=factors,
        starts=np.append(np.flatnonzero(is_origin[rows]), len(rows)),
        rewards=rewards,
        leaks=1 - discount + discount * endings,
        shares=shares / shares.sum(),
    )
