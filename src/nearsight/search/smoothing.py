"""A smooth estimate of the return everywhere, so that each trial also informs its neighbours.

It is a Gaussian process. It only decides what to run: no reported score or interval rests on it.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from nearsight.core.aliases import Floats, Ints

# The shapes to choose among. A length is how far the curve goes before it changes.
_LENGTHS, _LIKELIEST_LENGTH = (0.08, 0.15, 0.3, 0.6), 0.2
# The variance of a run's own noise, relative to that of the curve.
_OWN_NOISES = (0.004, 0.04, 0.25, 1.2)
# The variance that a seed adds to all its runs, relative to their own, and the distance over
# which that changes. A seed may add nothing, have a curve of its own, or lift the whole curve.
_SEED_NOISES = ((0, math.inf), (4, 0.5), (30, 0.5), (100, math.inf))


class Observations(NamedTuple):
    """Mean scores over `repeats` seeds, at rows of `places`. Those of one round share seeds."""

    places: Floats
    rounds: Ints
    repeats: Ints
    scores: Floats


class SmoothCurve:
    """The likeliest shape, fitted to scores. It has units of its own, which keep their order."""

    def __init__(self, seen: Observations) -> None:
        scores, distances = _standardised(seen.scores), cdist(seen.places, seen.places)
        in_one_round = np.equal.outer(seen.rounds, seen.rounds) / np.sqrt(
            np.outer(seen.repeats, seen.repeats)
        )
        self._places, least = seen.places, math.inf
        for length, (shared, reach) in product(_LENGTHS, _SEED_NOISES):
            curve = _kernel(distances, length)
            noise = (np.eye(len(scores)) + shared * np.exp(-distances / reach)) * in_one_round
            for own in _OWN_NOISES:
                factor = np.linalg.cholesky(curve + own * noise)
                whitened = solve_triangular(factor, scores, lower=True, check_finite=False)
                variance = np.mean(whitened**2) + 1e-12
                cost = len(scores) * math.log(variance) / 2 + np.log(factor.diagonal()).sum()
                cost += math.log(length / _LIKELIEST_LENGTH) ** 2
                if cost < least - 1e-6:
                    least, self.length, self._variance = cost, length, variance
                    self._factor, self._whitened = factor, whitened

    def means(self, places: Floats) -> Floats:
        # Rounded, so that the last digits of a matrix product never break a tie.
        return (self._whitened @ self._explained(places)).round(7)

    def deviations(self, places: Floats, leader: int) -> Floats:
        """Return the posterior standard deviation of each place's lead over one of them."""
        explained = self._explained(places)
        prior = _kernel(cdist(places[[leader]], places)[0], self.length)
        known = ((explained - explained[:, [leader]]) ** 2).sum(axis=0)
        return np.sqrt(self._variance * np.maximum(2 * (prior[leader] - prior) - known, 0)).round(7)

    def _explained(self, places: Floats) -> Floats:
        cross = _kernel(cdist(self._places, places), self.length)
        return solve_triangular(self._factor, cross, lower=True, check_finite=False)


def _standardised(scores: Floats) -> Floats:
    """Compress the low scores, so that a cliff does not hide the differences near the top."""
    middle = np.median(scores)
    reach = 3 * (scores.max() - middle) or (middle - scores.min()) or 1.0
    above = (scores - middle) / reach
    compressed = np.maximum(above, 0) - np.log1p(np.maximum(-above, 0))
    return (compressed - compressed.mean()) / (compressed.std() or 1.0)


def _kernel(distances: Floats, length: float) -> Floats:
    """Matérn 5/2, plus a constant for the unknown level of the curve."""
    scaled = math.sqrt(5) * distances / length
    return 1 + (1 + scaled + scaled**2 / 3) * np.exp(-scaled)
