"""Learning where actions are a `Box`, against optima that can be worked out by hand."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from saved_cases import DELIVERIES

import nearsight as ns
from nearsight.core.objectives import Average
from nearsight.core.policy import as_policy
from nearsight.core.solver import Run
from nearsight.jit import compiler
from nearsight.simulation import scoring

QUICK = {"rng": 0, "eval_steps": 2000, "iterate": "last"}


@pytest.fixture
def plain(monkeypatch):
    """Compiling takes longer than a short run does in Python."""

    def refuse(*arguments):
        raise NotImplementedError("not in this test")

    monkeypatch.setattr(compiler, "compiled_once", refuse)


def steer(position, push, rng):
    return position + push + rng.normal(), -(position**2) - push**2, False


STEERING = ns.Simulator(reset=lambda rng: 0, step=steer, actions=ns.Box(-100.0, 100.0))
GAIN = (5**0.5 - 1) / 2  # by the Riccati equation


def test_slopes_find_the_riccati_gain_in_a_box_that_is_far_too_wide(tmp_path):
    solver = ns.PathwiseGradient(iterations=90)
    found = ns.solve(STEERING, average=True, solver=solver, jobs=1, **QUICK)
    for position in (-1.5, 0.0, 1.0):
        assert found.policy.action(position) == pytest.approx(-GAIN * position, abs=0.06)
    ns.save_policy(found.policy, tmp_path / "policy.json")
    for copy in (
        ns.load_policy(tmp_path / "policy.json"),
        pickle.loads(pickle.dumps(found.policy)),
    ):
        assert copy.action(0.7) == found.policy.action(0.7)


def test_the_number_of_jobs_changes_nothing():
    solver = ns.PathwiseGradient(iterations=6)
    one, two = (ns.solve(STEERING, average=True, solver=solver, jobs=n, **QUICK) for n in (1, 2))
    assert one.policy.action(0.3) == two.policy.action(0.3)


@pytest.mark.slow
def test_slopes_reach_back_from_final_rewards_and_the_policy_uses_the_step():
    """Pushes of x / (1 + steps left) share the way evenly with the final penalty."""
    moving = replace(STEERING, step=lambda x, push, rng: (x + push, -(push**2), False))
    moving = replace(moving, reset=lambda rng: rng.uniform(-4, 4))
    goal = {"horizon": 3, "final_rewards": lambda x: -(x**2)}
    found = ns.solve(moving, **goal, solver=ns.PathwiseGradient(iterations=100), **QUICK)
    pushes = [found.policy.action(x, step=step) for step, x in enumerate((2.0, 1.5, 1.0))]
    assert pushes == pytest.approx([-0.5] * 3, abs=0.06)


def test_comparisons_see_a_set_up_cost(tmp_path):
    found = ns.solve(DELIVERIES, average=True, solver=ns.PairedComparisons(iterations=70), **QUICK)
    ns.save_policy(found.policy, tmp_path / "policy.json")
    policy = ns.load_policy(tmp_path / "policy.json", DELIVERIES)
    assert [policy.action(stock) for stock in (0, 2, 4)] == [6, 0, 0]


def test_comparisons_recover_from_a_first_policy_that_runs_away():
    """Random orders are six times the demand. With exponential demand, the least cost is known."""

    def refill(stock, order, rng):
        left = stock + order - rng.exponential(10.0)
        return left, -(60 * (order > 0) + max(left, -12 * left)), False

    tank = ns.Simulator(reset=lambda rng: 0.0, step=refill, actions=ns.Box(0.0, 120.0))
    solver, batch = ns.PairedComparisons(iterations=100), (2 * 60 * 10) ** 0.5
    found = ns.solve(tank, average=True, solver=solver, **QUICK | {"eval_steps": 50_000})
    assert -found.score.mean == pytest.approx(batch + 10 * np.log(13 / (1 + batch / 10)), rel=0.04)


@pytest.mark.slow
def test_the_trial_does_not_choose_slopes_where_they_fail():
    found = ns.solve(DELIVERIES, average=True, rng=0, eval_steps=2000)
    assert found.method != "pathwise-gradient"
    assert found.score.mean == pytest.approx(-5, abs=0.02)


@pytest.mark.usefixtures("plain")
@pytest.mark.parametrize("solver", [ns.PathwiseGradient, ns.PairedComparisons])
def test_step_is_only_given_whole_actions_that_are_allowed(solver):
    wrong = []

    def most(stock):
        return np.minimum(stock, 4)

    def is_allowed(stock, sent):
        return sum(sent) == min(most(stock).sum(), 3)

    def step(stock, sent, rng):
        is_whole = type(sent) is tuple and {type(one) for one in sent} == {int}
        if not (is_whole and is_allowed(stock, sent) and min(*sent, *most(stock) - sent) >= 0):
            wrong.append((stock, sent))
        return np.minimum(stock - sent + rng.integers(3, size=3), 6), -float(stock @ stock), False

    box = ns.Box(0, most, integer=True)
    problem = ns.Simulator(
        reset=lambda rng: np.full(3, 2), step=step, actions=box, allowed=is_allowed
    )
    ns.solve(problem, discount=0.5, solver=solver(iterations=2), **QUICK | {"eval_steps": 200})
    assert wrong == []


@pytest.mark.usefixtures("plain")
def test_a_state_that_the_simulator_refuses_is_skipped():
    def step(tanks, moved, rng):
        if abs(sum(tanks) - 10) > 1e-9:
            raise ValueError("water is conserved")
        return (tanks[0] - moved, tanks[1] + moved), -((moved - 0.1 * tanks[0]) ** 2), False

    box = ns.Box(lambda tanks: -tanks[1], lambda tanks: tanks[0])
    problem = ns.Simulator(reset=lambda rng: (10.0, 0.0), step=step, actions=box)
    found = ns.solve(problem, discount=0.5, solver=ns.PathwiseGradient(iterations=3), **QUICK)
    assert found.score.mean > found.random_play.mean


@pytest.mark.usefixtures("plain")
@pytest.mark.slow
def test_a_rule_that_learning_does_not_match_is_returned():
    solver, best = ns.PairedComparisons(iterations=1), lambda position: -GAIN * position
    found = ns.solve(STEERING, average=True, solver=solver, current=best, **QUICK)
    assert found.policy.action(1.0) == -GAIN
    assert any("current one" in note for note in found.notes)


def test_a_solver_for_listed_actions_refuses_a_large_box():
    large = replace(STEERING, step=lambda x, push, rng: (x, 0.0, False), actions=ns.Box(0, [1] * 9))
    with pytest.raises(ns.InputError, match="holds too many"):
        ns.solve(large, average=True, solver=ns.NeuralPolicyIteration())


def test_a_list_too_long_for_the_time_points_to_a_box():
    with pytest.raises(ns.InputError, match=r"8,704 actions are too many.*Box"):
        ns.solve(replace(STEERING, actions=8704), average=True, max_seconds=60)
    with pytest.raises(ns.InputError, match="Box"):
        replace(STEERING, actions=15**10)


def test_an_iterate_whose_states_overflow_ranks_last():
    policies = [as_policy(lambda position, gain=gain: gain * position) for gain in (1.0, -GAIN)]
    wide = replace(STEERING, actions=ns.Box(-1e300, 1e300))
    run = Run.planned(discount=Average(), planning_discount=1.0)
    assert scoring.best_policy(wide, policies, 8000, run)[0] == 1
