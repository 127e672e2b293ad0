from functools import partial

import numpy as np
import pytest

from nearsight.core.streams import GOING_ON, TERMINATED, Budget, Stretch
from nearsight.simulation.estimators import steady_ending_score
from nearsight.simulation.rollouts import Batch, play


class Coin:
    """Pays 1 a step, and ends with a fixed chance."""

    def __init__(self, chance, seed):
        self.chance, self.rng = chance, np.random.default_rng(seed)

    def advance(self, steps, episodes):
        endings = (self.rng.random(min(steps, 500)) < self.chance).astype(np.int8)
        endings = endings[: np.searchsorted(endings.cumsum(), episodes) + 1]
        return Stretch(np.ones(len(endings)), endings)


def test_long_episodes_get_a_fair_mean_and_an_honest_interval():
    spend = partial(play, partial(Coin, 1 / 400), Budget(steps=2000), discount=1.0)
    scores = [steady_ending_score(spend(seed=seed)) for seed in range(1500)]
    assert np.mean([score.mean for score in scores]) == pytest.approx(400, rel=0.04)
    assert np.mean([score.interval[0] <= 400 <= score.interval[1] for score in scores]) >= 0.95


@pytest.mark.parametrize("budget", [Budget(episodes=301), Budget(steps=70_001)])
def test_a_budget_is_spent_exactly_and_alike_on_any_number_of_threads(budget):
    one, three = (
        play(partial(Coin, 0.01), budget, discount=0.99, seed=5, jobs=jobs) for jobs in (1, 3)
    )
    assert (one.earned, one.steps, one.episodes) == (three.earned, three.steps, three.episodes)
    assert budget.size == (one.episodes if budget.episodes else one.steps)


def test_an_interruption_stops_every_thread():
    def interrupt(stage, done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        play(partial(Coin, 0), Budget(episodes=9), discount=1.0, seed=0, jobs=2, progress=interrupt)


@pytest.mark.parametrize("cuts", [[1], [3, 4, 5], [7, 20]])
def test_normal_equations_do_not_depend_on_where_stretches_stop(cuts):
    rng = np.random.default_rng(0)
    endings = (np.arange(30) % 13 == 6).astype(np.int8)
    steps = Stretch(rng.random(30), endings, rng.random((30, 2)), rng.random(30))
    whole, pieces = Batch(0.9, error_decay=0.8), Batch(0.9, error_decay=0.8)
    whole.add(steps)
    for piece in zip(*(np.split(part, cuts) for part in steps[:4]), strict=True):
        pieces.add(Stretch(*piece))
    assert pieces.moments == pytest.approx(whole.moments)
    assert pieces.mean_return == pytest.approx(whole.mean_return)


def test_lambda_errors_do_not_cross_an_ending():
    endings = np.array([GOING_ON, TERMINATED, GOING_ON], np.int8)
    batch = Batch(discount=0.5, error_decay=0.5)
    batch.add(Stretch(np.array([1.0, 2.0, 7.0]), endings, np.eye(3), np.array([1.0, 2.0, 4.0])))
    assert batch.moments.tolist() == [2, 2, 4]
    assert (batch.finished, batch.unfinished, batch.episodes) == (2, 7, 1)
