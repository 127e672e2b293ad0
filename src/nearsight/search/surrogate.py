"""A smooth estimate of the return everywhere, so that each trial also informs its neighbours.

It is a Gaussian process. It only decides what to run: no reported score or interval rests on it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints


class Noise(NamedTuple):
    """How runs scatter about the curve.

    Attributes
    ----------
    own
        The variance of one run's own noise, relative to that of the curve.
    shared, reach
        The variance of what a seed adds to its runs, relative to `own`, and the distance over
        which that changes. A seed may lift the whole curve, or have a curve of its own.
    """

    own: float
    shared: float
    reach: float

    def on_one_seed(self, distances: Floats) -> Floats:
        """Return the covariance of runs that are `distances` apart."""
        return self.own * (np.eye(len(distances)) + self.shared * np.exp(-distances / self.reach))


class Shape(NamedTuple):
    """How far a curve goes before it changes, by how much it does, and its noise."""

    length: float
    scale: float
    noise: Noise


# The shapes to choose among.
LENGTHS = (0.08, 0.15, 0.28, 0.5)
LIKELIEST_LENGTH = 0.2
NOISES = tuple(
    Noise(own, shared, reach)
    for own in (0.002, 0.015, 0.08, 0.35, 1.5)
    for shared, reach in ((0, math.inf), (3, math.inf), (100, math.inf), (4, 0.5), (30, 0.5))
)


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
    """

    def __init__(self, places: Floats, seen: Observations) -> None:
        scores = _standardised(seen.scores)
        distances = _distances(places[seen.positions], places)
        between = distances[:, seen.positions]
        shape = _likeliest_shape(seen, between, scores)
        self._places, self._shape = places, shape
        cross = _kernel(distances, shape.length)
        covariance = cross[:, seen.positions] + _noise_covariance(seen, between, shape.noise)
        whitened = np.linalg.solve(np.linalg.cholesky(covariance), np.c_[cross, scores])
        self._explained = whitened[:, :-1]
        self._variances = _kernel(np.zeros(1), 1.0) - (self._explained**2).sum(axis=0)
        self.means = whitened[:, -1] @ self._explained

    def paired_noise(self, first: int, second: int) -> float:
        """Return the standard deviation of the difference of two places' runs on one seed."""
        places = self._places[[first, second]]
        own, shared = self._shape.noise.on_one_seed(_distances(places, places))[0]
        return self._shape.scale * math.sqrt(2 * (own - shared))

    def doubts(self, leader: int, planned: Sequence[int] = ()) -> Floats:
        """Return the standard deviation of each place's lead over `leader`.

        It is what will remain once the `planned` places have run on one more seed.
        """
        rows = [leader, *planned]
        distances = _distances(self._places[rows], self._places)
        prior = _kernel(distances, self._shape.length)
        covariances = prior - self._explained[:, rows].T @ self._explained
        variances = self._variances + self._variances[leader] - 2 * covariances[0]
        if planned:
            with_leads = covariances[1:] - covariances[1:, [leader]]
            noise = self._shape.noise.on_one_seed(distances[1:, planned])
            gains = np.linalg.solve(covariances[1:, planned] + noise, with_leads)
            variances -= (with_leads * gains).sum(axis=0)
        return self._shape.scale * np.sqrt(np.maximum(variances, 0.0))


def _likeliest_shape(seen: Observations, distances: Floats, scores: Floats) -> Shape:
    """Choose by marginal likelihood, with a mild preference for middling lengths."""
    size = len(scores)
    noises = np.array([_noise_covariance(seen, distances, noise) for noise in NOISES])
    # With the scores as a border, a Cholesky factor's last row is the whitened scores.
    bordered = np.full((len(noises), size + 1, size + 1), 1e12)
    bordered[:, -1, :-1] = bordered[:, :-1, -1] = scores
    fits = []
    for length in LENGTHS:
        np.add(noises, _kernel(distances, length), out=bordered[:, :-1, :-1])
        factors = np.linalg.cholesky(bordered)
        variances = (factors[:, -1, :-1] ** 2).mean(axis=1) + 1e-12
        volumes = np.log(factors.diagonal(axis1=1, axis2=2)[:, :-1]).sum(axis=1)
        costs = size * np.log(variances) / 2 + volumes + math.log(length / LIKELIEST_LENGTH) ** 2
        best = int(np.argmin(costs.round(6)))
        fits.append((costs[best], Shape(length, math.sqrt(variances[best]), NOISES[best])))
    return min(fits)[1]


def _standardised(scores: Floats) -> Floats:
    """Compress the low scores, so that a cliff does not hide the differences near the top."""
    middle = np.median(scores)
    reach = 3 * (scores.max() - middle) or (middle - scores.min()) or 1.0
    above = (scores - middle) / reach
    compressed = np.maximum(above, 0) - np.log1p(np.maximum(-above, 0))
    return (compressed - compressed.mean()) / (compressed.std() or 1.0)


def _noise_covariance(seen: Observations, distances: Floats, noise: Noise) -> Floats:
    same_round = seen.rounds[:, None] == seen.rounds
    return noise.on_one_seed(distances) * same_round / np.sqrt(np.outer(seen.repeats, seen.repeats))


def _distances(first: Floats, second: Floats) -> Floats:
    return np.linalg.norm(first[:, None] - second, axis=2)


def _kernel(distances: Floats, length: float) -> Floats:
    """Matérn 5/2, plus a constant for the unknown level of the curve."""
    scaled = math.sqrt(5) * distances / length
    return 1 + (1 + scaled + scaled**2 / 3) * np.exp(-scaled)
