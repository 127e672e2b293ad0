"""Results that must not depend on the unit of the rewards, or of time."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import csr_array
from small_models import model_of

import nearsight as ns

OBJECTIVES = [{"discount": 0.99}, {"discount": 1}, {"average": True}, {"horizon": 30}]


def replacement(n_states, wear, price):
    """Keep an engine that ages by up to three steps at a time, or replace it."""
    ages = np.arange(n_states)
    after = np.column_stack([ages, 0 * ages]).reshape(-1, 1)
    following = np.minimum(after + np.arange(4), n_states - 1).ravel()
    parts = np.tile([0.3, 0.4, 0.2, 0.1], len(after)), following, 4 * np.arange(len(after) + 1)
    rewards = -wear * after.reshape(-1, 2) - [0, price]
    return ns.Model.from_arrays(csr_array(parts), rewards, action_axis=1)


def ending(model, chance=0.01):
    moves = model.transitions * (1 - chance)
    return replace(model, transitions=moves, endings=np.full(model.n_rows, chance))


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
@pytest.mark.parametrize("n_states", [30, 900])
@pytest.mark.parametrize("scale", [1e-30, 1e-7, 1e12])
def test_the_policy_is_the_same_in_any_unit_of_reward(objective, n_states, scale):
    model = ns.domains.garnet(n_states=n_states, n_successors=2)
    model = ending(model) if objective.get("discount") == 1 else model
    scaled = replace(model, rewards=scale * model.rewards)
    plain, found = ns.solve(model, **objective), ns.solve(scaled, **objective)
    assert (found.status, found.notes) == ("converged", ())
    assert found.policy == plain.policy
    assert found.values / scale == pytest.approx(plain.values, abs=1e-5)
    assert found.loss_bound <= 1e-6 * scale
    margins = ns.explain(model, plain).margins
    assert ns.explain(scaled, found).margins / scale == pytest.approx(margins, abs=1e-6)


def test_a_worse_action_shows_a_negative_margin_in_a_tiny_unit():
    model = model_of([(0, 0, 0, 1, 1e-9), (0, 1, 0, 1, 3e-9)])
    assert ns.explain(model, {0: 0}, discount=0.5).margins / 1e-9 == pytest.approx([-2])


def test_one_huge_penalty_does_not_loosen_the_default_tolerance():
    model = ns.domains.garnet(n_states=900)
    rewards = np.where(np.arange(model.n_rows) % 4 == 3, -1e12, model.rewards)
    assert ns.solve(replace(model, rewards=rewards)).loss_bound <= 1e-6


@pytest.mark.parametrize("tolerance", [None, 1e-6, 1e-13])
def test_a_solve_stops_once_rounding_keeps_it_from_improving(tolerance):
    found = ns.solve(replacement(30_000, 0.001, 3500), discount=0.9999, tolerance=tolerance)
    assert found.iterations < 200
    assert found.loss_bound <= 1e-6
    assert (found.status == "converged") == (tolerance != 1e-13)


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_a_given_tolerance_is_absolute_and_the_status_agrees_with_the_bound(objective):
    model = ns.domains.garnet(n_states=30)
    model = ending(model) if objective.get("discount") == 1 else model
    found = ns.solve(replace(model, rewards=1e13 * model.rewards), tolerance=1e-6, **objective)
    assert found.loss_bound > 1e-6
    assert found.status == "not_converged"
    assert "floating point" in found.notes[0]


@pytest.mark.parametrize("fast", [1e3, 1e6, 1e10])
def test_the_bound_holds_in_continuous_time_with_very_fast_events(fast):
    model = ns.Model.from_function(
        lambda state, action: [(fast if state else 1.0, 1 - state, 0)],
        start=0,
        actions=1,
        rates=True,
        reward_rate=lambda state, action: 1.0 + state,
    )
    interest, rate = Fraction(-math.log(0.9999)), Fraction(fast)
    exact = (interest + rate + 2) / (interest * (interest + rate + 1))
    found = ns.solve(model, discount=0.9999)
    assert found.status == "converged"
    assert abs(Fraction(found.values[0]) - exact) <= found.loss_bound <= 1e-6
    assert ns.evaluate(model, found.policy, discount=0.9999).mean == pytest.approx(exact, abs=1e-7)
    assert ns.explain(model, found).values[0] == pytest.approx(exact, abs=1e-7)


@pytest.mark.parametrize("chance", [1e-3, 1e-9, 1e-11, 1e-15])
@pytest.mark.parametrize("ruin", [1, None], ids=["absorbed", "ended"])
def test_any_chance_of_ruin_outweighs_a_better_average(chance, ruin):
    risk = [(0, 1, 0, 1 - chance, 2), (0, 1, ruin, chance, 2)]
    model = model_of([(0, 0, 0, 1, 1), *risk, (1, 2, 1, 1, 0)])
    found = ns.solve(model, average=True)
    why = ns.explain(model, found)
    assert (found.status, found.policy[0], why.margins[0]) == ("converged", 0, np.inf)
    assert why.reward_ranges[0] == pytest.approx((-1, np.inf))


def test_a_horizon_policy_takes_a_state_that_is_an_array():
    def step(stock, sold, rng):
        return stock - [sold, 0], float(sold), False

    shop = ns.Simulator(
        reset=lambda rng: np.array([1, 7]), step=step, actions=2, legal=lambda s: [True, s[0] > 0]
    )
    policy = ns.solve(ns.Model.from_simulator(shop), horizon=2).policy
    assert policy.action(np.array([1, 7]), step=1) == 1
    assert policy.action(np.array([1, 7]), step=None) == policy.action((1, 7), step=0)
    assert policy.actions([np.array([1, 7])], step=1) == [1]
    assert ns.evaluate(shop, policy, horizon=5, episodes=10).mean == 1


@pytest.mark.parametrize("method", ["auto", "policy-iteration"])
def test_a_first_policy_that_ends_at_once_is_still_improved(method):
    def outcomes(state, action):
        return [(1, state, 5.0, True) if action == "sell" else (1, state, 1.0, False)]

    model = ns.Model.from_function(outcomes, start=0, actions=["sell", "rent"])
    found = ns.solve(model, discount=0.9, solver=method)
    assert (found.status, found.fitted_values[0]) == ("converged", pytest.approx(10))
