import math

import numpy as np
import pytest

import nearsight as ns


def loop(reward, ending=0.0, **settings):
    return ns.Simulator(
        reset=lambda rng: 0,
        step=lambda state, action, rng: (0, reward, rng.random() < ending),
        actions=1,
        **settings,
    )


def test_a_policy_that_never_ends_is_counted_as_truncated():
    score = ns.evaluate(loop(-1.0, max_steps=50), {0: 0}, discount=1, episodes=3)
    assert (score.mean, score.truncated, score.steps) == (-50, 3, 150)


def test_an_endless_discounted_episode_stops_once_nothing_counts():
    score = ns.evaluate(loop(1.0, max_steps=None), {0: 0}, discount=0.9, steps=2000)
    assert (score.mean, score.truncated) == (pytest.approx(10), 0)


def test_a_budget_in_steps_does_not_favour_short_episodes():
    game = loop(1.0, ending=0.05)
    means = [ns.evaluate(game, {0: 0}, discount=1, steps=50, rng=seed).mean for seed in range(600)]
    assert np.mean(means) == pytest.approx(20, abs=3 * np.std(means) / math.sqrt(600))


def test_with_no_ending_seen_only_a_lower_limit_is_claimed(caplog):
    score = ns.evaluate(
        loop(1.0, max_steps=None, steady_endings=True), {0: 0}, discount=1, steps=1000
    )
    assert (score.samples, score.stderr) == (0, None)
    assert score.interval == (pytest.approx(1000 / -math.log(0.025)), math.inf)
    assert "no episode ended" in caplog.text
