from dataclasses import replace

import numpy as np
import pytest
from small_models import model_of, random_model

import nearsight as ns
from nearsight.analysis.spread import model_spread
from nearsight.core.model import ENDED, Outcomes


@pytest.mark.parametrize(
    "objective",
    [
        {"discount": 0.8},
        {"discount": 0},
        {"discount": 0.8, "minimize": True},
        {"horizon": 6, "final_rewards": lambda state: 3 * state, "minimize": True},
        {"average": True},
    ],
)
def test_the_returns_played_have_the_exact_score_as_their_mean(objective):
    model = random_model(4, can_end=False)
    solution = ns.solve(model, **objective)
    returns = model_spread(ns.explain(model, solution)).returns
    assert returns.mean() == pytest.approx(solution.score.mean, abs=4 * returns.std() / 100 + 1e-9)


def test_the_length_of_an_episode_has_its_geometric_spread():
    model = model_of([(0, 0, 0, 0.8, 1), (0, 0, None, 0.2, 1)])
    returns = model_spread(ns.explain(model, {0: 0}, discount=1)).returns
    assert returns.std() == pytest.approx(0.8**0.5 / 0.2, rel=0.1)


def test_a_bet_is_won_or_lost_and_never_pays_its_mean():
    zeros, chances = np.zeros(2, int), np.array([0.25, 0.75])
    bet = Outcomes(zeros, zeros, zeros + ENDED, chances, np.array([7.0, -1.0]))
    model = replace(model_of([(0, 0, None, 1, 1)]), outcomes=bet)
    returns = model_spread(ns.explain(model, {0: 0}, discount=1)).returns
    assert set(returns) == {7, -1}
    assert (returns == 7).mean() == pytest.approx(0.25, abs=0.05)
