"""A smooth estimate of the return everywhere, so that each trial also informs its neighbours.

It is a Gaussian process. It only decides what to run: no reported score or interval rests on it.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints

# The shapes to choose among. Variances are relative to that of the curve itself.
LENGTHS = (0.08, 0.15, 0.28, 0.5)
NOISES = (0.002, 0.015, 0.06, 0.2, 0.6, 2.0)
SHARED_NOISES = (0.0, 1.0, 8.0, 200.0)
LIKELIEST_LENGTH = 0.2


class Observations(NamedTuple):
    """Mean scores over `repeats` seeds. Those of one round share their seeds."""

    positions: Ints
    rounds: Ints
    repeats: Ints
    scores: Floats


class Surrogate:
    """The estimate at each of `places`, in units of its own that keep the order of scores.

    Attributes
    ----------
    means
        Shape (n_places,).
    noise
        The standard deviation of one run, less the part that runs on one seed share.
    """

    def __init__(self, places: Floats, seen: Observations) -> None:
        self._places, self._seen = places, seen
        self._to_seen = _distances(places[seen.positions], places)
        scores = _standardised(seen.scores)
        self._length, self._noise, self._shared, variance = self._likeliest_shape(scores)
        self._scale = math.sqrt(variance)
        cross = _kernel(self._to_seen, self._length)
        own, shared = _noise_patterns(seen)
        covariance = cross[:, seen.positions] + self._noise * (own + self._shared * shared)
        whitened = np.linalg.solve(np.linalg.cholesky(covariance), np.c_[cross, scores])
        self._explained = whitened[:, :-1]
        self._variances = _kernel(np.zeros(1), 1.0) - (self._explained**2).sum(axis=0)
        self.means = whitened[:, -1] @ self._explained
        self.noise = self._scale * math.sqrt(self._noise)

    def doubts(self, leader: int, planned: Sequence[int] = ()) -> Floats:
        """Return the standard deviation of each place's lead over `leader`.

        It is what will remain once the `planned` places have run on one more seed.
        """
        rows = [leader, *planned]
        prior = _kernel(_distances(self._places[rows], self._places), self._length)
        covariances = prior - self._explained[:, rows].T @ self._explained
        variances = self._variances + self._variances[leader] - 2 * covariances[0]
        if planned:
            with_leads = covariances[1:] - covariances[1:, [leader]]
            noise = self._noise * (np.eye(len(planned)) + self._shared)
            gains = np.linalg.solve(covariances[1:, planned] + noise, with_leads)
            variances -= (with_leads * gains).sum(axis=0)
        return self._scale * np.sqrt(np.maximum(variances, 0.0))

    def _likeliest_shape(self, scores: Floats) -> tuple[float, float, float, float]:
        """Return the length, noise, shared noise and variance that best explain the scores."""
        size = len(scores)
        own, shared = _noise_patterns(self._seen)
        distances = self._to_seen[:, self._seen.positions]
        curves = {length: _kernel(distances, length) for length in LENGTHS}
        patterns = {share: own + share * shared for share in SHARED_NOISES}
        # With the scores as a border, a Cholesky factor's last row is the whitened scores.
        bordered = np.full((size + 1, size + 1), 1e12)
        bordered[-1, :-1] = bordered[:-1, -1] = scores
        fits = []
        for length, noise, share in itertools.product(LENGTHS, NOISES, SHARED_NOISES):
            bordered[:-1, :-1] = curves[length] + noise * patterns[share]
            factor = np.linalg.cholesky(bordered)
            variance = float(factor[-1, :-1] @ factor[-1, :-1]) / size + 1e-12
            cost = size * math.log(variance) / 2 + np.log(factor.diagonal()[:-1]).sum()
            cost += math.log(length / LIKELIEST_LENGTH) ** 2
            fits.append((round(cost, 6), (length, noise, share, variance)))
        return min(fits)[1]


def _standardised(scores: Floats) -> Floats:
    """Compress the low scores, so that a cliff does not hide the differences near the top."""
    middle = np.median(scores)
    reach = (scores.max() - middle) or (middle - scores.min()) or 1.0
    above = (scores - middle) / reach
    compressed = np.maximum(above, 0) - np.log1p(np.maximum(-above, 0))
    return (compressed - compressed.mean()) / (compressed.std() or 1.0)


def _noise_patterns(seen: Observations) -> tuple[Floats, Floats]:
    """Return the covariances of each run's own noise and of that which a seed gives to all."""
    same_round = seen.rounds[:, None] == seen.rounds
    return np.diag(1 / seen.repeats), same_round / np.sqrt(np.outer(seen.repeats, seen.repeats))


def _distances(first: Floats, second: Floats) -> Floats:
    return np.linalg.norm(first[:, None] - second, axis=2)


def _kernel(distances: Floats, length: float) -> Floats:
    """Matérn 5/2, plus a constant for the unknown level of the curve."""
    scaled = math.sqrt(5) * distances / length
    return 1 + (1 + scaled + scaled**2 / 3) * np.exp(-scaled)
