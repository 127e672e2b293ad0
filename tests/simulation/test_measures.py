"""Measures, and limits on them, on simulators and on the models that are made from code."""

import pickle
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from scipy import stats

import nearsight as ns

FILL = {"sold/demand": 0.9}


def shop(draw):
    def step(stock, order, rng):
        demand = draw(rng)
        sold = min(stock + order, demand)
        left = stock + order - sold
        return left, -left - 6.0 * (order > 0), False, {"sold": sold, "demand": demand}

    return ns.Simulator(
        reset=lambda rng: 0, step=step, actions=9, legal=lambda stock: np.arange(9) <= 8 - stock
    )


SHOP = shop(lambda rng: rng.integers(5))


def refill(stock):
    return 6 - stock if stock < 2 else 0


def covers(score, truth):
    return score.interval[0] - score.stderr <= truth <= score.interval[1] + score.stderr


@pytest.mark.parametrize("objective", [{"average": True}, {"discount": 0.9}, {"horizon": 7}])
def test_intervals_of_measures_and_ratios_hold_the_exact_values(objective):
    exact = ns.evaluate(ns.Model.from_simulator(SHOP), refill, **objective).measures
    played = ns.evaluate(SHOP, refill, **objective, steps=20_000, rng=0).measures
    steps = 1 if "average" in objective else objective.get("horizon", 10)
    assert exact["demand"].mean == pytest.approx(2 * steps)
    assert list(exact) == list(played) == ["demand", "sold"]
    assert all(covers(played[name], exact[name].mean) for name in ("sold", "sold/demand"))


def test_a_comparison_lists_what_was_asked_for_both_policies_and_can_be_pickled():
    found = ns.compare(
        SHOP, refill, lambda stock: 0, average=True, measures="sold/demand", steps=2000, rng=0
    )
    found = pickle.loads(pickle.dumps(found))
    assert next(iter(found.new.measures)) == "sold/demand"
    assert found.current.measures["sold/demand"].mean == 0 < found.new.measures["demand/sold"].mean


def test_branches_may_give_different_measures_and_still_compile():
    def step(state, action, rng):
        if rng.random() < 0.25:
            return state, 1.0, False, {"failures": True, "cause": "wear"}
        info = {"lost sales": 2, "hours": 0.5}
        return state, 1.0, False, info

    world = ns.Simulator(reset=lambda rng: 0, step=step, actions=1)
    score = ns.evaluate(world, lambda state: 0, average=True, rng=0)
    assert score.steps > 1_000_000  # Plain Python is given far fewer.
    assert list(score.measures) == ["failures", "hours", "lost sales"]
    assert covers(score.measures["failures"], 0.25)
    assert score.measures["lost sales/hours"].mean == pytest.approx(4)


def test_outcomes_carry_measures_into_play_and_into_a_compiled_search():
    def outcomes(state, action):
        for move in range(40):
            yield 1 / 40, (7 * state + move) % 30_000, 0.0, {"move": move, "odd": state % 2}

    model = ns.Model.from_function(outcomes, start=0, actions=1)
    assert (model.n_states, model.notes) == (30_000, ())
    assert np.allclose(model.measures["move"], 19.5)
    assert np.allclose(model.measures["odd"], model.states % 2)
    world = ns.Simulator(reset=lambda rng: 0, outcomes=outcomes, actions=1)
    assert covers(
        ns.evaluate(world, lambda s: 0, horizon=1, episodes=300, rng=0).measures["move"], 19.5
    )


def test_the_numbers_in_an_environments_info_are_measures():
    class Pump(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 1, (1,))
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return (
                np.zeros(1, np.float32),
                1.0,
                False,
                False,
                {"fuel": np.float32(3 * action), "id": "a"},
            )

    score = ns.evaluate(Pump(), lambda seen: 1, horizon=4, episodes=3, rng=0)
    assert {name: one.mean for name, one in score.measures.items()} == {"fuel": 12}


def test_a_measure_that_is_not_finite_is_refused():
    world = ns.Simulator(
        reset=lambda rng: 0, step=lambda *_: (0, 0.0, False, {"x": np.nan}), actions=1
    )
    with pytest.raises(ns.InputError, match="measures must be finite"):
        ns.evaluate(world, lambda state: 0, horizon=3)


def test_a_small_simulator_is_listed_and_solved_exactly():
    found = ns.solve(SHOP, average=True, at_least=FILL)
    best = ns.solve(ns.Model.from_simulator(SHOP), average=True, at_least=FILL)
    assert (found.score.kind, found.score.mean) == ("exact", best.score.mean)


def test_draws_that_cannot_be_listed_are_sampled_and_the_limit_confirmed():
    chances = np.diff(stats.expon.cdf(np.arange(60), scale=2))
    model = ns.Model.from_simulator(shop(lambda rng: rng.choice(59, p=chances / chances.sum())))
    found = ns.solve(shop(lambda rng: int(rng.exponential(2))), average=True, at_least=FILL, rng=0)
    truth = ns.evaluate(model, found.policy, average=True)
    assert found.score.measures["sold/demand"].interval[0] >= 0.9
    assert truth.measures["sold/demand"].mean >= 0.9
    assert truth.mean >= 1.02 * ns.solve(model, average=True, at_least=FILL).score.mean


@pytest.mark.slow
def test_a_rule_is_tuned_to_the_best_of_its_kind_within_the_limit():
    def rule(stock, low, high):
        return high - stock if stock < low else 0

    model = ns.Model.from_simulator(SHOP)
    scores = [
        ns.evaluate(model, lambda stock: rule(stock, low, high), average=True)  # noqa: B023
        for low in range(5)
        for high in range(4, 9)
    ]
    best = max(one.mean for one in scores if one.measures["sold/demand"].mean >= 0.9)
    search = ns.RuleSearch(rule, low=(0, 4), high=(4, 8))
    brief = replace(SHOP, eval_steps=20_000)
    found = ns.solve(brief, average=True, at_least=FILL, solver=search, rng=0)
    assert ns.evaluate(model, found.policy, average=True).mean == pytest.approx(best)


def offer(worth, accept, rng):
    return rng.random(), worth * accept, False, {"accepted": accept}


OFFERS = ns.Simulator(
    reset=lambda rng: 0.5,
    step=offer,
    actions=2,
    features=lambda worth: np.ones(1),
    eval_steps=50_000,
)
QUICK = ns.FittedValueIteration(iterations=2, steps=200)


def test_prices_teach_a_learner_to_accept_the_best_offers_and_are_saved(tmp_path):
    found = ns.solve(OFFERS, average=True, at_most={"accepted": 0.3}, solver=QUICK, rng=0)
    ns.save_policy(found.policy, tmp_path / "policy.json")
    stored = Path(__file__).parents[1] / "fixtures" / "policy-v1-priced.json"
    for policy in (
        found.policy,
        *(ns.load_policy(at, OFFERS) for at in (tmp_path / "policy.json", stored)),
    ):
        assert policy.actions([0.7, 0.71]) == [0, 1]
    assert found.prices["accepted"] == pytest.approx(0.7, abs=0.03)


def test_a_limit_that_learning_cannot_meet_is_refused_with_what_it_reached():
    with pytest.raises(ns.InputError, match=r"reached is accepted = 1$"):
        ns.solve(OFFERS, average=True, at_least={"accepted": 1.2}, solver=QUICK, rng=0)


def test_a_solver_that_lists_a_box_meets_a_limit_too():
    offers = replace(OFFERS, actions=ns.Box(0, 1, integer=True))
    found = ns.solve(offers, average=True, at_most={"accepted": 0.3}, solver=QUICK, rng=0)
    assert found.policy.actions([0.65, 0.75]) == [0, 1]
