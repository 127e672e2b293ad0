"""`ActorCritic` on simulators, compiled and plain, against optima worked out by hand."""

import pickle
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import nearsight as ns

BRIEF = ns.ActorCritic(iterations=25)


def hint_reset(rng):
    """The state is a hint, and the target, which is the hint plus noise that cannot be known."""
    hint = 1000 * rng.random()
    return hint, hint + rng.normal(0, 100)


def aim(state, action, rng):
    return hint_reset(rng), -abs(action - state[1]) * 1e6, False


AIMING = ns.Simulator(
    reset=hint_reset, step=aim, actions=ns.Box(0.0, 1000.0), observe=lambda state: state[0]
)


@pytest.fixture(scope="module")
def aimed():
    return ns.solve(AIMING, average=True, solver=BRIEF, eval_steps=20_000, rng=0, jobs=2)


def test_it_learns_from_the_observation_alone_in_any_units(aimed):
    least_miss = 100 * np.sqrt(2 / np.pi)
    assert 0.97 * least_miss < -aimed.score.mean / 1e6 < 1.15 * least_miss
    assert aimed.policy.action(400.0) == pytest.approx(400, abs=50)
    assert not any("plain Python" in said for said in aimed.notes)


def test_a_saved_or_pickled_actor_acts_alike_without_its_simulator(aimed, tmp_path):
    ns.save_policy(aimed.policy, tmp_path / "policy.json")
    hints = [-1e9, 0.0, 333.0, 1e9]
    expected = aimed.policy.actions(hints)
    assert ns.load_policy(tmp_path / "policy.json").actions(hints) == expected
    assert pickle.loads(pickle.dumps(aimed.policy)).actions(hints) == expected
    assert 0 <= min(expected) <= max(expected) <= 1000
    with pytest.raises(ns.InputError, match="its actions are"):
        ns.load_policy(tmp_path / "policy.json", replace(AIMING, actions=ns.Box(0.0, 5.0)))


def test_the_number_of_jobs_changes_nothing(aimed):
    again = ns.solve(AIMING, average=True, solver=BRIEF, eval_steps=20_000, rng=0, jobs=1)
    assert (again.score, again.learning_curve) == (aimed.score, aimed.learning_curve)


def wear_out(wear, action, rng):
    """Wear grows with chance 0.3. Running pays 20 less the wear, and renewing costs 50."""
    if action == "renew":
        return 0, float(Fraction(-50)), False  # A fraction does not compile.
    return min(wear + (rng.random() < 0.3), 5), 20.0 - wear, False


@pytest.mark.slow
def test_a_plain_simulator_with_a_horizon_learns_to_use_the_step():
    machine = ns.Simulator(
        reset=lambda rng: 0,
        step=wear_out,
        actions=["run", "renew"],
        legal=lambda wear: np.array([True, wear > 0]),
    )
    objective = {"horizon": 12, "final_rewards": lambda wear: 500.0 - 100 * wear}
    found = ns.solve(
        machine, solver=ns.ActorCritic(iterations=50), eval_steps=6000, rng=0, **objective
    )
    assert found.score.mean > 0.95 * 654
    assert [found.policy.action(2, step=step) for step in (3, 11)] == ["run", "renew"]
    assert found.policy.action(0, step=11) == "run"


def release(state, amount, rng):
    day, level, _ = state
    return (day + 1, level - amount + rng.random(), ("rain",) * (day % 3)), amount, False


def reservoir(observe):
    return ns.Simulator(
        reset=lambda rng: (0, 5 * rng.random(), ()),
        step=release,
        actions=ns.Box(0.0, lambda state: state[1]),
        observe=observe,
    )


def test_limits_on_the_state_are_kept_from_the_observation_or_refused():
    settings = {
        "discount": 0.5,
        "solver": ns.ActorCritic(iterations=3),
        "eval_steps": 500,
        "rng": 0,
    }
    policy = ns.solve(reservoir(lambda state: {"share": state[1] / 100}), **settings).policy
    assert policy.action({"share": 0.0001}) == pytest.approx(0.01)
    blind = ns.solve(reservoir(lambda state: state[0] % 7), **settings).policy
    with pytest.raises(ns.InputError, match="let observe return those parts"):
        blind.action(3)


def test_it_starts_from_the_current_rule():
    solver = ns.ActorCritic(iterations=1)
    found = ns.solve(
        AIMING, average=True, solver=solver, current=lambda hint: hint, eval_steps=2000
    )
    assert found.policy.actions([100.0, 900.0]) == pytest.approx([100, 900], abs=60)


PRICES = np.random.default_rng(0).normal(50, 10, 365)
SEASON = 50 + 10 * np.sin(np.arange(365) / 58)


@pytest.mark.parametrize(
    ("series", "observe", "is_noted"),
    [(PRICES, None, True), (list(PRICES), None, True), (SEASON, None, False), (PRICES, abs, False)],
)
def test_a_state_that_indexes_recorded_data_is_noticed(series, observe, is_noted):
    market = ns.Simulator(
        reset=lambda rng: 0,
        step=lambda day, action, rng: ((day + 1) % 365, action * series[day], False),
        actions=2,
        observe=observe,
    )
    solver = ns.CountedModel(iterations=1, steps=10)
    found = ns.solve(market, discount=0.5, solver=solver, eval_episodes=2)
    assert any("recorded data" in said for said in found.notes) == is_noted
