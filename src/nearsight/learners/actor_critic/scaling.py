"""From an observation's numbers, in the user's units, to a network's inputs."""

from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.learners.actor_critic.network import Singles, single, vectorised

# An input is clipped at this many standard deviations from its mean.
FARTHEST = 10.0
# Running moments rest mostly on the latest one in so many of all the batches.
_FORGETTING = 8


class Scaling(NamedTuple):
    """Gives the input ``(number - centre) * factor`` for each number, then those listed below.

    Attributes
    ----------
    centre, factor
        Shape (n,). A factor of 0 hides a number.
    categories
        Shape (m, 3). Each row holds the position of a number that names a category, its lowest
        value, and how many values it has. It adds one input for each, of which one is 1.
    knots
        A rising row for each of the last few numbers. Each knot adds an input. The two on either
        side of a number share a total of 1, so that they can make any piecewise linear function.
    """

    centre: Floats
    factor: Floats
    categories: Ints
    knots: Floats = np.empty((0, 0))

    @property
    def width(self) -> int:
        """The number of inputs."""
        return len(self.centre) + int(self.categories[:, 2].sum()) + self.knots.size


class Moments:
    """The running mean and standard deviation of rows of numbers, in which later rows weigh more.

    Early play wanders far from where a good policy goes, and must not set the scale for ever.
    """

    def __init__(self, size: int) -> None:
        self.mean, self.deviation, self._batches = np.zeros(size), np.zeros(size), 0

    def add(self, rows: Floats) -> None:
        self._batches += 1
        share, shift = (
            _FORGETTING / (self._batches + _FORGETTING - 1),
            rows.mean(axis=0) - self.mean,
        )
        within = (1 - share) * self.deviation**2 + share * rows.var(axis=0)
        self.deviation = np.sqrt(within + share * (1 - share) * shift**2)
        self.mean = self.mean + share * shift

    def scaling(self, categories: Ints) -> Scaling:
        """Standardise each number, and hide those that vary only by rounding."""
        varies = self.deviation > 1e-9 * np.abs(self.mean)
        return Scaling(self.mean, varies / np.where(varies, self.deviation, 1), categories)


def knots_among(rows: Floats, count: int) -> Floats:
    """Place knots at each column's quantiles, closer in its tails. Whole numbers get whole ones."""
    if count < 3:  # Two would only repeat the number itself.
        return np.empty((0, 0))
    shares = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    quantiles = np.quantile(rows, shares, axis=0, method="nearest").T
    spread = np.maximum(rows.std(axis=0), 1e-9 * (1 + abs(rows).max(axis=0)))
    apart = np.outer(np.where((rows % 1 == 0).all(axis=0), 1, spread / count), range(count))
    # Knots that are too close are spread out, within the column's range if there is room.
    rising = np.maximum.accumulate(quantiles - apart, axis=1)
    rising = np.minimum(rising, np.maximum(quantiles[:, -1:] - apart[:, -1:], quantiles[:, :1]))
    return np.ascontiguousarray(rising + apart)


@vectorised
def scaled(scaling: Scaling, rows: Floats, width: int) -> Singles:
    """Return a row of `width` inputs for each row of numbers."""
    centre, factor, categories, knots = scaling
    inputs = np.zeros((len(rows), width), single)
    for row in range(len(rows)):
        for at in range(len(centre)):
            standard = (rows[row, at] - centre[at]) * factor[at]
            inputs[row, at] = min(max(standard, -FARTHEST), FARTHEST)
        start = len(centre)
        for category in range(len(categories)):
            value = rows[row, categories[category, 0]] - categories[category, 1]
            if 0 <= value < categories[category, 2]:
                inputs[row, start + int(value)] = 1
            start += categories[category, 2]
        for at in range(len(knots)):
            place, below = len(centre) - len(knots) + at, 0
            number = rows[row, place] if factor[place] else centre[place]
            for knot in range(1, knots.shape[1] - 1):
                below += number >= knots[at, knot]
            share = (number - knots[at, below]) / (knots[at, below + 1] - knots[at, below])
            share = min(max(share, 0.0), 1.0)
            inputs[row, start + below], inputs[row, start + below + 1] = 1 - share, share
            start += knots.shape[1]
    return inputs
