"""Noisy curves of return against planning discount, whose true values are known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

DISCOUNT = 0.99
# Each has mean 0 and standard deviation 1.
NOISES = {
    "normal": lambda rng: rng.normal(),
    "skewed down": lambda rng: 1 - rng.exponential(),
    "skewed up": lambda rng: rng.exponential() - 1,
}


@dataclass(frozen=True)
class Task:
    """A learner, and the true mean of its scores at any array of planning discounts."""

    run: Callable[[float, int], float]
    truth: Callable
    discount: float = DISCOUNT

    def regret(self, planning_discount):
        best = self.truth(np.linspace(0, self.discount, 4000)).max()
        return float(best - self.truth(planning_discount))

    def gain(self, planning_discount):
        return float(self.truth(planning_discount) - self.truth(self.discount))


def noisy(truth, noise="normal"):
    """Add noise that pairing seeds cannot cancel, which is the hardest case for the search."""

    def run(planning_discount, seed):
        rng = np.random.default_rng([seed, round(planning_discount * 1e9)])
        return float(truth(planning_discount) + NOISES[noise](rng))

    return Task(run, truth)


def log_horizon(planning_discount):
    """Rise from 0 to 1 as the planning discount does from 0 to `DISCOUNT`."""
    return np.log1p(-planning_discount) / np.log1p(-DISCOUNT)


def bump(centre, width):
    return lambda at: np.exp(-0.5 * ((log_horizon(at) - centre) / width) ** 2)


def flat(rng):
    return lambda at: 0.0 * at


def rising(rng):
    slope = rng.uniform(0.5, 6)
    return lambda at: slope * log_horizon(at)


def one_peak(rng, gain=2.0):
    """Peak between 0.5 and 0.96, exactly `gain` above the baseline."""
    shape = bump(rng.uniform(0.15, 0.7), rng.uniform(0.08, 0.2))
    return lambda at: gain * (shape(at) - shape(DISCOUNT)) / (1 - shape(DISCOUNT))


def two_peaks(rng):
    """Peaks of 6 and 3, either way round; the higher is the narrower."""
    high, low = rng.permutation([rng.uniform(0.1, 0.3), rng.uniform(0.55, 0.8)])
    higher, lower = bump(high, rng.uniform(0.05, 0.08)), bump(low, rng.uniform(0.08, 0.12))
    return lambda at: np.maximum(6 * higher(at), 3 * lower(at))


def cliff(rng):
    """A gentle rise to an edge between 0.75 and 0.97, past which learning falls apart."""
    edge = rng.uniform(0.3, 0.75)
    return lambda at: (
        5 * log_horizon(at) / edge - 30 / (1 + np.exp((edge + 0.08 - log_horizon(at)) / 0.02))
    )
