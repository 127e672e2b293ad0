"""The learners, with default settings, on small problems that are easy to get wrong.

Each learned policy is scored without noise, on the exact model of its simulator.
"""

from dataclasses import replace

import numpy as np
import pytest

import nearsight as ns


def exact_scores(simulator, policy, **objective):
    """Return what the policy earns, and what the best policy does."""
    model = ns.Model.from_simulator(simulator)
    return ns.evaluate(model, policy, **objective).mean, ns.solve(model, **objective).score.mean


def test_negative_binomial_demand_is_planned_for_as_it_is():
    def step(stock, order, rng):
        left = min(stock + order, 30) - rng.negative_binomial(3, 0.3)
        return max(left, 0), -2.0 * left if left > 0 else 3.0 * left, False

    shop = ns.Simulator(reset=lambda rng: 0, step=step, actions=31)
    found = ns.solve(shop, average=True, eval_steps=20_000, rng=0)
    assert found.policy.action(0) == 7
    assert found.score.mean == pytest.approx(-9.34, rel=0.03)


def machine_outcomes(is_worn, serviced):
    if serviced:
        return [(1.0, 0, -30.0)]
    if is_worn:
        return [(0.02, 0, -10_000.0), (0.98, 1, 0.0)]
    return [(0.2, 1, 0.0), (0.8, 0, 0.0)]


def machine_step(is_worn, serviced, rng):
    if serviced:
        return 0, -30.0, False
    if not is_worn:
        return int(rng.random() < 0.2), 0.0, False
    return (0, -10_000.0, False) if rng.random() < 0.02 else (1, 0.0, False)


@pytest.mark.parametrize("dynamics", [{"step": machine_step}, {"outcomes": machine_outcomes}])
def test_linear_values_see_a_failure_with_a_chance_of_two_percent(dynamics):
    machine = ns.Simulator(
        reset=lambda rng: 0, actions=2, features=lambda is_worn: np.eye(2)[is_worn], **dynamics
    )
    policy = ns.solve(machine, discount=0.95, eval_steps=2000, rng=0).policy
    earned, best = exact_scores(machine, policy, discount=0.95)
    assert earned == pytest.approx(best)
    assert best == pytest.approx(-95.8, abs=0.05)


def test_the_default_learner_sees_a_failure_that_needs_two_rare_draws():
    def step(is_worn, serviced, rng):
        if serviced:
            return 0, -30.0, False
        if not is_worn:
            return int(rng.random() < 0.2), 0.0, False
        if rng.random() < 0.01 and rng.random() < 0.005:
            return 0, -2_000_000.0, False
        return 1, 0.0, False

    machine = ns.Simulator(reset=lambda rng: 0, step=step, actions=2)
    policy = ns.solve(machine, discount=0.95, eval_steps=2000, rng=0).policy
    assert policy.actions([0, 1]) == [0, 1]


def wear_step(wear, renewed, rng):
    if renewed:
        return 0, -50.0, False
    return min(wear + (rng.random() < 0.3), 5), 20.0 - wear, False


RESALE = {"horizon": 12, "final_rewards": lambda wear: 500.0 - 100 * wear}
WEARING = ns.Simulator(reset=lambda rng: 0, step=wear_step, actions=2)


@pytest.mark.parametrize(
    "simulator", [WEARING, replace(WEARING, features=lambda wear: np.eye(6)[wear])]
)
def test_a_horizon_is_learned_with_its_final_rewards(simulator, tmp_path):
    found = ns.solve(simulator, **RESALE, eval_episodes=2000, rng=0)
    earned, best = exact_scores(WEARING, found.policy, **RESALE)
    assert best == pytest.approx(654, abs=0.5)
    assert earned == pytest.approx(best, rel=1e-3)
    assert found.score.mean == pytest.approx(best, rel=0.01)
    ns.save_policy(found.policy, tmp_path / "policy.json")
    loaded = ns.load_policy(tmp_path / "policy.json", simulator)
    for step in (0, 11):
        assert loaded.actions(range(6), step=step) == found.policy.actions(range(6), step=step)


def test_a_policy_that_needs_the_step_says_so_once_if_it_is_left_out(caplog):
    policy = ns.solve(WEARING, **RESALE, eval_episodes=100, rng=0).policy
    assert [policy.action(3), policy.action(3)] == [policy.action(3, step=0)] * 2
    assert caplog.text.count("depends on the step") == 1


def test_a_policy_depends_on_the_step_only_where_that_pays(caplog):
    def step(weather, guess, rng):
        return int(rng.random() < 0.5), float(guess == weather), False

    guessing = ns.Simulator(reset=lambda rng: 0, step=step, actions=2)
    policy = ns.solve(guessing, horizon=5, eval_episodes=100, rng=0).policy
    assert policy.actions([0, 1]) == [0, 1]
    assert "depends on the step" not in caplog.text


def test_stock_is_built_up_before_a_short_season():
    def step(state, order, rng):
        week, stock = state
        left = min(stock + order, 60) - rng.poisson(9.0 if 44 <= week <= 49 else 2.0)
        return ((week + 1) % 52, max(left, 0)), -0.2 * left if left > 0 else 12.0 * left, False

    shop = ns.Simulator(reset=lambda rng: (0, 0), step=step, actions=5)
    policy = ns.solve(shop, average=True, eval_steps=2000, rng=0).policy
    earned, best = exact_scores(shop, policy, average=True)
    assert earned == pytest.approx(best, rel=0.01)


def test_effort_is_spread_before_a_deadline():
    def step(state, effort, rng):
        day, tasks = state
        tasks -= rng.random() < 0.3 * effort
        cost = (0.0, 1.0, 3.0, 7.0)[effort] + 200.0 * (day == 29 and tasks > 0)
        return (day + 1, tasks), -cost, day == 29 or tasks == 0

    project = ns.Simulator(reset=lambda rng: (0, 12), step=step, actions=4)
    policy = ns.solve(project, discount=1, eval_steps=2000, rng=0).policy
    earned, best = exact_scores(project, policy, discount=1)
    assert best == pytest.approx(-54.80, abs=0.01)
    assert earned == pytest.approx(best, rel=0.01)


def test_a_clock_that_affects_nothing_changes_no_action():
    def step(state, order, rng):
        clock, stock = state
        left = min(stock + order, 20) - rng.poisson(3.0)
        return (clock + 1, max(left, 0)), -1.0 * left if left > 0 else 9.0 * left, False

    shop = ns.Simulator(reset=lambda rng: (0, 0), step=step, actions=8)
    policy = ns.solve(shop, average=True, eval_steps=2000, rng=0).policy
    for clock in (0, 100, 1_000_000):
        assert [policy.action((clock, stock)) for stock in range(7)] == [5, 4, 3, 2, 1, 0, 0]
