import numpy as np
import pytest

import nearsight as ns
from nearsight.simulation.estimators import BLOCKS, RUNS, steady_score


@pytest.mark.parametrize("flip", [0.3, 1e-2, 3e-3, 1e-3])
def test_intervals_cover_however_slowly_the_chain_mixes(flip):
    """Two states that pay 0 and 1, and runs of 2,000 steps that all start in the first."""
    flips = np.random.default_rng(0).random((200, RUNS, BLOCKS * 100), np.float32) < flip
    blocks = np.logical_xor.accumulate(flips, axis=2).reshape(200, RUNS, BLOCKS, 100).mean(axis=3)
    low, high = np.array([steady_score(one).interval for one in blocks]).T
    assert np.mean((low <= 0.5) & (high >= 0.5)) >= 0.93
    assert flip < 1e-2 or np.median(high - low) < 0.4


def clock(reward, ends_at=None, **settings):
    def step(age, action, rng):
        return age + 1, reward(age), age == ends_at

    return ns.Simulator(reset=lambda rng: 0, step=step, actions=1, **settings)


def test_a_long_warm_up_is_outwaited_if_the_budget_is_ours(caplog):
    warming = clock(lambda age: min(age / 250, 1.0), eval_steps=RUNS * 400)
    assert ns.evaluate(warming, lambda age: 0, average=True).mean == pytest.approx(1, abs=0.001)
    hurried = ns.evaluate(warming, lambda age: 0, average=True, steps=RUNS * 200)
    assert hurried.interval == (-np.inf, np.inf)
    assert "had not settled" in caplog.text


def test_after_an_ending_every_step_earns_nothing():
    assert ns.evaluate(clock(lambda age: 5.0, ends_at=30), lambda age: 0, average=True).mean == 0


@pytest.mark.parametrize(
    ("reward", "total"), [(lambda age: 1.0, 3000), (lambda age: float(age == 2999), 1)]
)
def test_long_episodes_are_played_whole_unless_endings_are_declared_steady(reward, total):
    fixed = clock(reward, ends_at=2999, max_steps=None, eval_steps=20_000)
    assert ns.evaluate(fixed, lambda age: 0, discount=1).interval == (total, total)
