"""The coverage of intervals, on samples drawn directly from known distributions."""

import numpy as np
import pytest

from nearsight.core.statistics import errors_of, ratio_score, with_tails
from nearsight.simulation.estimators import BLOCKS, RUNS, steady_score


def interval(samples):
    counts = np.ones(len(samples))
    return with_tails(ratio_score(samples, counts), errors_of(samples, counts)).interval


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng, size: rng.pareto(1.5, size) + 1, 3),
        (lambda rng, size: rng.pareto(1.2, size) + 1, 6),
        (lambda rng, size: rng.lognormal(0, 2, size), np.e**2),
        (lambda rng, size: rng.normal(size=size) + 1000 * (rng.random(size) < 0.005), 5),
    ],
)
def test_a_mean_of_skewed_losses_is_seldom_understated(draw, mean):
    losses = draw(np.random.default_rng(0), (400, 1000))
    assert np.mean([interval(one)[1] < mean for one in losses]) <= 0.05


def test_light_tails_cost_little_width():
    samples = np.random.default_rng(0).normal(size=2000)
    low, high = interval(samples)
    assert high - low == pytest.approx(2 * 1.96 * samples.std() / 2000**0.5, rel=0.06)


@pytest.mark.parametrize("flip", [0.3, 1e-2, 3e-3, 1e-3])
def test_intervals_cover_however_slowly_the_chain_mixes(flip):
    """Two states that pay 0 and 1, and runs of 2,000 steps that all start in the first."""
    flips = np.random.default_rng(0).random((200, RUNS, BLOCKS * 100), np.float32) < flip
    blocks = np.logical_xor.accumulate(flips, axis=2).reshape(200, RUNS, BLOCKS, 100).mean(axis=3)
    low, high = np.array([steady_score(one).interval for one in blocks]).T
    assert np.mean((low <= 0.5) & (high >= 0.5)) >= 0.93
    assert flip < 1e-2 or np.median(high - low) < 0.4
