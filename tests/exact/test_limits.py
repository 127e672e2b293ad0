"""Limits on a model, against every deterministic policy and against the whole linear program."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import linprog

import nearsight as ns

OBJECTIVES = {
    "discounted": {"discount": 0.9},
    "average": {"average": True},
    "total": {"discount": 1},
    "horizon": {"horizon": 2, "discount": 0.9, "final_rewards": lambda state: state / 4},
}


def random_model(seed, *, ends=False, n_states=4):
    """Some actions stay put, so a policy may have several recurrent classes."""

    def outcomes(state, action):
        rng = np.random.default_rng([seed, state, action])
        reward, use, output = rng.random(3)
        measures, going_on = {"use": use, "output": output}, 0.8 if ends else 1.0
        reached = rng.integers(n_states, size=2) if action else [(state + 1) % n_states, state]
        for chance, to in zip(rng.dirichlet([1, 1]), reached, strict=True):
            yield going_on * chance, int(to), reward, False, measures
        yield 1 - going_on, 0, reward, True, measures

    return ns.Model.from_function(outcomes, start=0, actions=2)


def every_score(model, objective):
    steps, size = objective.get("horizon"), model.n_states
    for plan in product((0, 1), repeat=size * (steps or 1)):
        by_step = lambda state, step, plan=plan: plan[step * size + state]  # noqa: E731
        yield ns.evaluate(model, by_step if steps else dict(enumerate(plan)), **objective)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", OBJECTIVES)
def test_no_deterministic_policy_within_two_limits_is_better(name, seed):
    objective = OBJECTIVES[name]
    model = random_model(seed, ends=name == "total", n_states=3 if name == "horizon" else 5)
    scores = list(every_score(model, objective))
    example = sorted(scores, key=lambda score: score.mean)[len(scores) // 3].measures
    most, least = 1.02 * example["use"].mean, 0.98 * example["output/use"].mean
    best = max(
        one.mean
        for one in scores
        if one.measures["use"].mean <= most and one.measures["output/use"].mean >= least
    )
    found = ns.solve(model, **objective, at_most={"use": most}, at_least={"output/use": least})
    assert found.score.mean == pytest.approx(best, rel=1e-5)
    assert found.score.measures["use"].mean <= most
    assert found.bound == pytest.approx(found.score.mean + found.loss_bound)


def test_the_bound_and_the_price_are_those_of_the_program_over_occupancies():
    model = random_model(7, n_states=12)
    most = 0.9 * ns.solve(model, discount=0.9).score.measures["use"].mean
    flows = np.eye(12)[model.row_states].T - 0.9 * model.transitions.toarray().T
    program = linprog(-model.rewards, [model.measures["use"]], [most], flows, model.start)
    found = ns.solve(model, discount=0.9, at_most={"use": most})
    assert found.bound == pytest.approx(-program.fun)
    assert found.prices["use"] == pytest.approx(-program.ineqlin.marginals[0], rel=1e-4)


JOBS = {
    "state": [0, 0, 0],
    "action": ["slow", "usual", "fast"],
    "next_state": [0, 0, 0],
    "probability": [1, 1, 1],
    "cost": [1, 4, 5],
    "done_in_time": [2, 3, 4],
    "jobs": [4, 4, 4],
}
ON_TIME = "done_in_time/jobs"


def solve_jobs(**limits):
    model = ns.read_model(JOBS, columns={"reward": "cost"}, measures=["done_in_time", "jobs"])
    return ns.solve(model, average=True, minimize=True, **limits)


def test_a_policy_that_is_best_at_no_price_is_found():
    found = solve_jobs(at_least={ON_TIME: 0.75})
    assert (found.policy[0], found.score.mean, found.bound) == ("usual", 4, pytest.approx(3))
    assert found.prices == {ON_TIME: pytest.approx((5 - 1) / (1 - 0.5))}


def test_a_limit_that_is_met_anyway_has_no_price():
    found = solve_jobs(at_least={ON_TIME: 0.4})
    assert (found.score.mean, found.prices) == (1, {ON_TIME: 0})


def test_several_values_give_a_trade_off_without_those_that_cannot_be_met():
    found = solve_jobs(at_least={ON_TIME: [0.5, 0.7, 1.0, 1.1]})
    assert [one.score.mean for one in found.trade_off] == [1, 4, 5]
    assert any("at least 1.1" in note for note in found.notes)


def test_current_practice_that_misses_a_limit_is_to_be_left_though_it_is_cheaper():
    found = solve_jobs(at_least={ON_TIME: 0.75}, current={0: "slow"})
    assert (found.advice, found.improvement.mean) == ("switch", -3)
    assert found.current.measures[ON_TIME].mean == 0.5


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"at_most": {ON_TIME: 0.2}}, "best that can be reached is 0.5$"),
        ({"at_least": {ON_TIME: 0.9}, "at_most": {"done_in_time": 3}}, "together with.* 3.6$"),
        ({"at_least": {ON_TIME: 0.8}, "at_most": {ON_TIME: 0.9}}, "at random, but not by any"),
        ({"at_least": {"done/jobs": 0.8}}, "no measure 'done/jobs'; use one of 'done_in_time'"),
        ({"at_least": {ON_TIME: "95%"}}, "a finite number"),
        ({"at_least": 0.95}, "must map names"),
        ({"at_least": {ON_TIME: [0, 1], "jobs": [0, 1]}}, "only one limit"),
        ({"at_least": {ON_TIME: 0.5}, "planning_discount": 0.5}, "solved exactly"),
    ],
)
def test_refusals_say_what_is_possible(limits, message):
    with pytest.raises(ns.InputError, match=message):
        solve_jobs(**limits)


def test_a_log_is_refused():
    log = ns.read_log({"state": [0, 0], "action": [0, 1], "reward": [1, 2], "next_state": [0, 0]})
    with pytest.raises(ns.InputError, match="a log cannot"):
        ns.solve(log, discount=0.9, at_most={"use": 1})


def test_many_states_that_change_at_the_same_price_are_shared_out():
    def outcomes(state, action):
        return [(1.0, (state + 1) % 500, float(action), {"use": action})]

    model = ns.Model.from_function(outcomes, start=0, actions=2)
    assert ns.solve(model, average=True, at_most={"use": 0.3}).score.mean == pytest.approx(
        0.3, 0.01
    )
