"""The return of episodes far too long to play out, by weighted-ensemble splitting.

Many copies of a game are played abreast, each with a weight. After every few steps they are sorted
into levels of danger, and each level is resampled to the same number of copies, which share its
weight. Rare, dangerous states thus get as much play as common ones, and the weighted rates of
reward and of endings stay those of ordinary play. Their ratio is the mean return of an episode.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.results import Score
from nearsight.core.statistics import ratio_score
from nearsight.jit.kernel_cache import kernel
from nearsight.simulation.rollouts import Rates

# A smaller ensemble is wasteful to run, and a larger one is slow to reach its steady state.
_FEWEST_COPIES, _MOST_COPIES, _STEPS_A_COPY = 8, 32, 12_000
_WARM_UP_SHARE, _PATIENCE = 0.2, 200_000


class Strides(NamedTuple):
    """What came of a few steps from each of many states. Arrays have an entry for each state.

    Attributes
    ----------
    endings
        How many episodes ended. Play goes on from a new start.
    danger
        A small whole number, higher when the state reached is nearer to an ending. A poor
        measure makes the estimate noisier, and does not move the rates that it estimates.
    steps
        In all.
    """

    rewards: Floats
    endings: Floats
    danger: Ints
    steps: int


@runtime_checkable
class Splittable(Protocol):
    """What a domain's `Stream` adds, to be scored by splitting. States are rows of an array."""

    def starts(self, count: int) -> Ints:
        """Return states from which episodes begin."""

    def advance_each(self, states: Ints) -> Strides:
        """Play a few steps from each state, independently, and overwrite it with the last."""


def split_rates(stream: Splittable, steps: int, rng: np.random.Generator) -> Rates:
    """Spend about `steps` steps. The endings are never 0, so that the ratio is finite."""
    copies = min(max(steps // _STEPS_A_COPY, _FEWEST_COPIES), _MOST_COPIES)
    rounds = _rounds(stream, copies, rng)
    # The copies all begin at the start, and nothing counts until they have spread to the end.
    warm_up, has_ended = 0, False
    while warm_up < _WARM_UP_SHARE * steps + (0 if has_ended else _PATIENCE):
        _, strides = next(rounds)
        warm_up, has_ended = warm_up + strides.steps, has_ended or bool(strides.endings.any())
    earned, endings, counted = 0.0, 0.0, 0
    while counted < (1 - _WARM_UP_SHARE) * steps:
        weights, strides = next(rounds)
        earned += float(weights @ strides.rewards)
        endings += float(weights @ strides.endings)
        counted += strides.steps
    # Where none was seen, count the one that was nearest: that of the lightest copy.
    return Rates(earned, endings or float(weights.min()), warm_up + counted)


def pooled_score(runs: Sequence[Rates]) -> Score:
    """Estimate the return from independent runs, with an interval that is even in its logarithm."""
    earned, endings, steps = np.array(runs).T
    score = ratio_score(earned, endings)
    mean = score.mean
    factor = math.exp((score.interval[1] - mean) / abs(mean)) if mean else 1.0
    low, high = sorted((mean / factor, mean * factor))
    return replace(score, interval=(low, high), steps=int(steps.sum()))


def _rounds(
    stream: Splittable, copies: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Strides]]:
    states, weights = stream.starts(copies), np.full(copies, 1 / copies)
    while True:
        strides = stream.advance_each(states)
        yield weights, strides
        parents, weights = resampled(strides.danger, weights, copies, rng.random())
        states = states.take(parents, axis=0)


@kernel()
def resampled(levels: Ints, weights: Floats, copies: int, offset: float) -> tuple[Ints, Floats]:
    """Draw `copies` from each occupied level, systematically; return their parents and weights.

    `offset` is uniform on [0, 1).
    """
    totals = np.zeros(levels.max() + 1)
    for parent, level in enumerate(levels):
        totals[level] += weights[parent]
    first = copies * (np.cumsum(totals > 0) - 1)
    parents, shares = np.empty(first[-1] + copies, np.int64), np.empty(first[-1] + copies)
    passed, drawn = np.zeros(len(totals)), np.zeros(len(totals), np.int64)
    for parent, level in enumerate(levels):
        passed[level] += weights[parent]
        due = copies * (passed[level] / totals[level])
        while offset < due - drawn[level]:
            parents[first[level] + drawn[level]] = parent
            shares[first[level] + drawn[level]] = totals[level] / copies
            drawn[level] += 1
    return parents, shares
