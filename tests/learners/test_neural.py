import pickle
from collections import OrderedDict
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_simulators import take

import nearsight as ns
from nearsight.core.policy import FunctionPolicy, as_policy
from nearsight.learners.neural.equations import backups_of
from nearsight.learners.neural.fitting import _normal_equations
from nearsight.learners.neural.network import Values, blank_values
from nearsight.simulation.lookahead_kernels import ORIGIN
from nearsight.simulation.play import policy_streams
from nearsight.simulation.scenarios import cubature_rules, spread_scenarios

WEAR = (0.6, 0.3, 0.1)


def after(age, parts, wear):
    """A machine whose parts, a set, may be renewed. An age of 9 is a costly breakdown."""
    for part in parts:
        age = age // 2 if part == 0 else 0
    age = min(age + wear, 9)
    return age, -0.3 * age - 1.5 * len(parts) - 2.0 * (1 in parts) - 20.0 * (age == 9)


def step(age, parts, rng):
    reached, reward = after(age, parts, rng.choice(3, p=WEAR))
    return reached, reward, False


def outcomes(age, parts):
    return [(chance, *after(age, parts, wear)) for wear, chance in enumerate(WEAR)]


ACTIONS = [frozenset(), frozenset({0}), frozenset({1})]
MACHINE = ns.Simulator(reset=lambda rng: 0, step=step, actions=ACTIONS, eval_steps=2000)
MODEL = ns.Model.from_function(outcomes, start=0, actions=ACTIONS)


def learned(simulator=MACHINE, iterations=18, **settings):
    solver = ns.NeuralPolicyIteration(iterations=iterations, units=16)
    return ns.solve(simulator, solver=solver, **{"average": True, "rng": 0} | settings)


@pytest.fixture(scope="module")
def policy():
    return learned().policy


def exact_average(policy):
    return ns.evaluate(MODEL, policy.action, average=True).mean


def test_it_finds_the_best_average_from_step_alone(policy, caplog):
    assert exact_average(policy) == pytest.approx(ns.solve(MODEL, average=True).score.mean, 1e-3)
    assert policy.play().is_compiled


def test_scenarios_are_the_distinct_outcomes_with_their_chances(policy):
    assert policy.scenarios.chances == pytest.approx(WEAR, abs=1e-3)


def test_results_do_not_depend_on_the_threads():
    first, second = (learned(iterations=2, jobs=jobs).weights for jobs in (1, 2))
    assert np.array_equal(first, second)


def test_it_begins_from_the_users_rule():
    def rule(age):
        return ACTIONS[2 * (age > 4)]

    assert exact_average(learned(iterations=1, current=rule).policy) > -1.02 * abs(
        ns.evaluate(MODEL, rule, average=True).mean
    )


def test_listed_outcomes_and_endings_give_the_exact_values_in_plain_python(caplog):
    chances = OrderedDict(stay=0.75, leave=0.25)  # It does not compile.

    def waiting(state, action):
        return [(chance, state, 1.0 + action, name == "leave") for name, chance in chances.items()]

    simulator = ns.Simulator(
        reset=lambda rng: (1, 2.0), outcomes=waiting, actions=2, eval_steps=200
    )
    found = learned(simulator, iterations=4, average=False, discount=0.8).policy
    assert found.action((1, 2.0)) == 1
    assert found.features.vector((1, 2.0)) @ found.weights == pytest.approx(2 / (1 - 0.8 * 0.75))
    assert "plain Python" in caplog.text


class Asking(ns.Policy):
    """Hides a policy's own way to play, so that it is asked for each action in plain Python."""

    def __init__(self, choose):
        self.action = choose

    action = None


@pytest.mark.parametrize("synchronised", [False, True])
def test_compiled_play_takes_the_actions_that_the_policy_names(policy, synchronised):
    how = {"max_steps": 30, "synchronised": synchronised}
    asked = policy_streams(MACHINE, Asking(policy.action), **how)(4)
    played = policy_streams(MACHINE, policy, **how)(4)
    assert take(played, 200).rewards.tolist() == take(asked, 200).rewards.tolist()


def test_a_rule_of_the_state_and_the_step_plays_the_same_once_it_is_compiled():
    shop = ns.Simulator(
        reset=lambda rng: 0, step=lambda n, a, rng: (n + 2, a * rng.random(), False), actions=3
    )

    def rule(n, step):
        return (n + step // 2) % 3

    played = policy_streams(shop, as_policy(rule), max_steps=50)(1)
    asked = take(policy_streams(shop, Asking(rule), max_steps=50)(1), 1000)
    assert played.is_compiled
    assert take(played, 1000).rewards.tolist() == asked.rewards.tolist()


def test_synchronised_policies_meet_the_same_luck_however_much_they_draw():
    def noisy(state, action, rng):
        return state, rng.random(1 + action)[0], False

    simulator = ns.Simulator(reset=lambda rng: 0, step=noisy, actions=2)
    rules = FunctionPolicy(lambda _: 0), FunctionPolicy(lambda _: 1)
    first, second = (
        take(policy_streams(simulator, rule, max_steps=7, synchronised=True)(0), 500).rewards
        for rule in rules
    )
    assert first.tolist() == second.tolist()
    assert len(set(first)) == 500
    assert first.mean() == pytest.approx(0.5, abs=0.05)


def test_the_policy_survives_a_file_and_a_pickle(policy, tmp_path):
    actions = policy.actions(range(10))
    ns.save_policy(policy, tmp_path / "policy.json")
    assert ns.load_policy(tmp_path / "policy.json", MACHINE).actions(range(10)) == actions
    assert pickle.loads(cloudpickle.dumps(policy)).actions(range(10)) == actions
    with pytest.raises(ns.InputError, match="its states hold 1 numbers, and the simulator's 2"):
        ns.load_policy(
            tmp_path / "policy.json",
            replace(MACHINE, reset=lambda rng: (0, 0), step=lambda s, a, rng: (s, 0, False)),
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"reset": lambda rng: "new", "step": lambda s, a, rng: (s, 0, False)},
            "give the simulator features",
        ),
        (
            {"reset": lambda rng: (), "step": lambda s, a, rng: ((*s, 1), 0, False)},
            "1 to 1,000 numbers",
        ),
        ({"reset": lambda rng: (1,), "step": lambda s, a, rng: ((*s, 1), 0, False)}, "pad them"),
        ({"step": None, "outcomes": lambda s, a: [(0.9, s, 0)]}, "sum to 0.9 in state 0"),
        ({"step": None, "outcomes": lambda s, a: [(1, s)]}, "outcomes must give items"),
        ({"explicit_states": False}, "use LSPI"),
    ],
)
def test_what_cannot_be_learned_is_refused(changes, message):
    with pytest.raises(ns.InputError, match=message):
        learned(replace(MACHINE, **changes))


def random_values(size, rng):
    hinges, weights = blank_values(rng.normal(3, 2, (50, size)), np.ones(size), 16, rng)
    return Values(hinges, rng.normal(size=len(weights)))


@given(st.integers(1, 20), st.integers(1, 40))
def test_the_kernel_values_states_as_their_features_do(size, count):
    rng = np.random.default_rng(size)
    (hinges, weights), points = random_values(size, rng), rng.normal(3, 2, (count, size))
    expected = hinges.matrix(points) @ weights
    assert hinges.values(weights, points) + weights[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("size", [2, 15])
def test_the_normal_equations_hold_the_slope_of_the_loss(size):
    rng = np.random.default_rng(0)
    hinges, weights = values = random_values(size, rng)
    log = np.column_stack(
        [np.tile([[ORIGIN, 0], [0, 0.3], [0, 0.7]], (20, 1)), rng.normal(size=(60, 2 + size))]
    )
    log[:, 3] = np.arange(60) != 4
    backups, moved = backups_of(log, 0.9, hinges), rng.permutation(16)
    _, moments = _normal_equations(values, backups, moved, map)
    change = 1e-3 * rng.normal(size=len(moments))

    def loss(change):
        units = hinges.units.copy()
        units[moved] += change[len(weights) - 1 :].reshape(-1, 16).T
        return backups.loss(
            Values(replace(hinges, units=units), weights + np.append(0, change[: len(weights) - 1]))
        )

    assert loss(-change) - loss(change) == pytest.approx(4 * moments @ change, rel=0.01)


def test_a_few_scenarios_match_the_means_of_several_draws_and_of_a_rare_event():
    levels, chances = spread_scenarios(2048, 3, np.random.default_rng(0))
    table = np.column_stack([levels**2, levels.prod(axis=1), levels[:, 1] < 1e-4])
    rows, weights, _ = next(
        one for one in cubature_rules(table / table.std(axis=0), chances) if one[2] < 5e-4
    )
    assert len(rows) <= 12
    assert weights @ table[rows, :4] == pytest.approx([1 / 3] * 3 + [1 / 8], rel=0.01)
    assert weights @ table[rows, 4] == pytest.approx(1e-4, rel=0.25)


def test_it_finds_a_goal_that_random_play_never_reaches():
    def step(place, heading, rng):
        """Only a steady march gets along the corridor; any other move slides back."""
        place = min(place + 1, 24) if heading == 2 and rng.random() < 0.9 else max(place - 1, 0)
        return place, -1.0, place == 24

    corridor = ns.Simulator(reset=lambda rng: 0, step=step, actions=3, max_steps=200)
    solver = ns.NeuralPolicyIteration(iterations=30)
    found = ns.solve(corridor, discount=1, solver=solver, eval_episodes=50, rng=0)
    assert found.score.mean == pytest.approx(-24 / 0.8, rel=0.1)
