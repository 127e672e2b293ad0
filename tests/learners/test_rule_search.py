import itertools
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import nearsight as ns


def sell(stock, order, rng):
    stock = min(stock + order, 30)
    demand = rng.poisson(4.0)
    left = max(stock - demand, 0)
    return left, -(20.0 * (order > 0) + left + 9.0 * max(demand - stock, 0)), False


def reorder(stock, point, *, level):
    return max(level - stock, 0) if stock <= point else 0


SHOP = ns.Simulator(reset=lambda rng: 0, step=sell, actions=31, eval_steps=10_000)
SEARCH = ns.RuleSearch(reorder, point=(0, 12), level=(5, 30))


def test_whole_ends_find_the_best_reorder_rule_of_all():
    model = ns.Model.from_simulator(SHOP)
    exact = {
        (point, level): ns.evaluate(model, partial(reorder, point=point, level=level), average=True)
        for point, level in itertools.product(range(6), range(10, 21))
    }
    found = ns.solve(SHOP, average=True, solver=SEARCH, rng=0)
    assert [type(value) for value in found.parameters.values()] == [int, int]
    best = max(score.mean for score in exact.values())
    assert exact[tuple(found.parameters.values())].mean == pytest.approx(best, rel=0.002)
    assert found.policy.action(0) == found.parameters["level"]


def test_real_ends_find_the_gain_of_the_riccati_equation():
    def step(position, force, rng):
        return position + force + rng.normal(), -(position**2) - force**2, False

    def steer(position, gain, drift):
        return min(max(drift - gain * position, -20.0), 20.0)

    cart = ns.Simulator(
        reset=lambda rng: 0.0, step=step, actions=ns.Box(-20, 20), eval_steps=10_000
    )
    solver = ns.RuleSearch(steer, gain=(0.0, 1.9), drift=(-1.0, 3.0))
    found = ns.solve(cart, average=True, solver=solver, rng=0)
    assert found.parameters == pytest.approx({"gain": (5**0.5 - 1) / 2, "drift": 0}, abs=0.02)


def test_a_rule_may_take_the_step_and_is_told_when_its_range_binds():
    def step(state, action, rng):
        return state + 1, float(action == "sell") * (state - 5.5), False

    def rule(state, step, start):
        return "sell" if step >= start else "wait"

    market = ns.Simulator(reset=lambda rng: 0, step=step, actions=["wait", "sell"], eval_steps=200)
    free, bound = (
        ns.solve(market, horizon=10, solver=ns.RuleSearch(rule, start=(0, high)), rng=0)
        for high in (9, 4)
    )
    assert (free.parameters, free.score.mean) == ({"start": 6}, 8)
    assert [free.policy.action(0, step=step) for step in (5, 6)] == ["wait", "sell"]
    assert "start = 4 is at the end of its range" in " ".join(bound.notes)


def test_values_that_choose_forbidden_actions_are_passed_over():
    found = ns.solve(
        SHOP, average=True, solver=ns.RuleSearch(reorder, point=(0, 12), level=(5, 90)), rng=0
    )
    assert found.parameters["level"] < 20
    assert "passed over" in " ".join(found.notes)
    with pytest.raises(ns.InputError, match="legal actions"):
        ns.solve(SHOP, average=True, solver=ns.RuleSearch(reorder, point=(0, 2), level=(50, 52)))


@pytest.mark.slow
def test_a_limit_is_met_by_the_cheapest_rule_that_can():
    def step(state, order, rng):
        demand = rng.random()
        return 0, -order, False, {"short": float(demand > order)}

    stall = ns.Simulator(
        reset=lambda rng: 0, step=step, actions=ns.Box(0.0, 1.0), eval_steps=20_000
    )
    solver = ns.RuleSearch(lambda state, order: order, order=(0.0, 1.0))
    found = ns.solve(stall, average=True, solver=solver, at_most={"short": 0.1}, rng=0)
    assert 0.9 <= found.parameters["order"] < 0.92


def test_a_slow_simulator_keeps_to_max_seconds():
    slow = replace(SHOP, step=lambda *arguments: time.sleep(1e-4) or sell(*arguments))
    found = ns.solve(slow, average=True, solver=SEARCH, max_seconds=2, rng=0)
    assert found.steps < 100_000


def test_a_saved_rule_is_bound_again_to_the_simulators_own(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "policy-v1-rule.json"
    policy = ns.load_policy(stored, replace(SHOP, solver=SEARCH))
    assert policy.actions([2, 3]) == [13, 0]
    ns.save_policy(policy, tmp_path / "again.json")
    assert ns.load_policy(tmp_path / "again.json", replace(SHOP, solver=SEARCH)) == policy
    with pytest.raises(ns.InputError, match="RuleSearch of that rule"):
        ns.load_policy(stored, SHOP)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({}, "name each parameter"),
        ({"point": (0, 3)}, "level"),
        ({"point": (0, 3), "level": (1, 2), "cap": (1, 2)}, "cap"),
        ({"point": (3, 0), "level": (1, 2)}, "point must be two finite numbers"),
        ({"point": 3, "level": (1, 2)}, "point must be two finite numbers"),
    ],
)
def test_ranges_that_do_not_fit_the_rule_are_refused(ranges, message):
    with pytest.raises(ns.InputError, match=message):
        ns.RuleSearch(reorder, **ranges)


def test_a_rule_has_no_planning_discount_to_tune():
    with pytest.raises(ns.InputError, match="use solve"):
        ns.tune(SHOP, average=True, solver=SEARCH)


def offer(fare, accept, rng):
    return rng.random(), (fare - 0.2) * accept, False, {"rides": accept}


TAXI = ns.Simulator(reset=lambda rng: 0.5, step=offer, actions=2, eval_steps=2000)
PICKY = ns.RuleSearch(lambda fare, least: int(fare >= least), least=(0.0, 1.0))


def test_values_are_compared_even_if_compiling_used_up_the_time():
    found = ns.solve(TAXI, average=True, solver=PICKY, max_seconds=0.01, rng=0)
    assert found.parameters["least"] == pytest.approx(0.2, abs=0.15)


@pytest.mark.slow
def test_a_limit_that_was_missed_for_lack_of_time_says_so():
    with pytest.raises(ns.InputError, match="give a larger max_seconds"):
        ns.solve(TAXI, average=True, solver=PICKY, at_least={"rides": 2}, max_seconds=0.01, rng=0)


def test_saving_a_function_says_what_to_do_instead(tmp_path):
    found = ns.solve(TAXI, average=True, solver=PICKY, current=lambda fare: 1, max_seconds=0.01)
    with pytest.raises(ns.InputError, match="your own function"):
        ns.save_policy(found.current_policy, tmp_path / "policy.json")
