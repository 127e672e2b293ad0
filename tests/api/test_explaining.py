from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from small_models import model_of

import nearsight as ns


class Shelf(NamedTuple):
    stock: int
    value: str


@pytest.fixture
def shop():
    """Selling pays 3 and ends; keeping pays 1 a step. The last state is terminal."""
    model = model_of([(0, 0, 0, 1, 1), (0, 1, 2, 1, 3), (1, 1, 2, 1, 3)], start=[1, 0, 0])
    states = np.fromiter([Shelf(2, "high"), Shelf(1, "low"), Shelf(0, "low")], object)
    actions = np.array(["keep", "sell"], object)
    return replace(model, states=states, actions=actions, state_order=np.array([2, 1, 0]))


def test_a_frame_has_the_users_order_and_a_column_for_each_component(shop):
    frame = ns.explain(shop, ns.solve(shop, discount=0.75)).to_frame()
    assert frame.columns == [
        "stock",
        "state_value",
        "action",
        "value",
        "runner_up",
        "margin",
        "share",
    ]
    assert frame.rows() == [
        (0, "low", None, 0, None, None, 0),
        (1, "low", "sell", 3, None, None, 0),
        (2, "high", "keep", pytest.approx(4), "sell", pytest.approx(1), 1),
    ]


def test_a_tuning_or_a_bare_policy_is_explained_like_a_solution(shop):
    tuned = ns.explain(shop, ns.tune(shop, discount=0.75, planning_discounts=[0.5]))
    given = ns.explain(shop, lambda shelf: "keep" if shelf.stock == 2 else "sell", discount=0.75)
    for why in (tuned, given):
        assert why.reward_ranges["keep"] == (pytest.approx(-0.25), np.inf)
        assert why.reward_ranges["sell"] == (-np.inf, pytest.approx(1))


def test_final_costs_reach_the_last_step(shop):
    solution = ns.solve(shop, horizon=2, final_rewards=[5, 0, 0], minimize=True)
    assert ns.explain(shop, solution, step=1).action_values[:2].tolist() == [[6, 3], [np.inf, 3]]


@pytest.mark.parametrize("objective", [{"discount": 0.6}, {"average": True}])
def test_in_continuous_time_a_range_is_of_reward_per_unit_of_time(objective):
    model = replace(model_of([(0, 0, 0, 1, 2), (0, 1, 0, 1, 1.5)]), event_rate=4.0)
    why = ns.explain(model, ns.solve(model, **objective))
    assert why.reward_ranges[1][1] == pytest.approx(4 * 0.5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"step": 3}, "from 0 to 2"), ({"step": 0.5}, "whole"), ({"discount": 0.5}, "own objective")],
)
def test_settings_that_do_not_fit_the_result_are_refused(shop, settings, cause):
    with pytest.raises(ns.InputError, match=cause):
        ns.explain(shop, ns.solve(shop, horizon=3), **settings)


def test_a_log_cannot_be_explained():
    log = ns.read_log(Path(__file__).parents[2] / "examples" / "machine_log.csv")
    with pytest.raises(ns.InputError, match="needs a model"):
        ns.explain(log, lambda state: "run", discount=0.9)
