"""What an environment says of itself is checked against how it plays."""

import pickle
from dataclasses import replace
from pathlib import Path

import cloudpickle
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils import EzPickle
from small_models import dense_optimal_values

import nearsight as ns
from nearsight.environments import table_checks
from nearsight.environments.reading import make_env, read_environment
from nearsight.learners.counted_model import CountedModel


class Corridor(gymnasium.Env):
    """Walking costs 1, and the third step ends it. Jumping to the end pays 5, unless masked."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def __init__(self, starts=(0,), masked=False):
        self.starts, self.info = starts, {"action_mask": np.array([1, 0])} if masked else {}
        self.P = {
            s: {0: [(1.0, min(s + 1, 3), -1, s >= 2)], 1: [(1.0, 3, 5, True)]} for s in range(4)
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.starts[int(self.np_random.random() * len(self.starts))]
        return self.at, self.info

    def step(self, action):
        _, self.at, reward, ended = self.P[self.at][action][0]
        return self.at, reward, ended, False, self.info


class Windy(FrozenLakeEnv):
    """Slips the same ways as its table says, but less often."""

    def step(self, action):
        if self.np_random.random() < 0.8:
            return super().step(action)
        _, self.s, reward, ended = self.P[self.s][action][len(self.P[self.s][action]) // 2]
        return self.s, reward, ended, False, {}


class Paying(gymnasium.Env, EzPickle):
    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(1)

    def __init__(self):
        EzPickle.__init__(self)
        self.wage, self.age = 1.0, 0

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1), {}

    def step(self, action):
        self.age += 1
        return np.zeros(1), self.wage, self.age == 3, False, {}


def optimum(model, discount=0.95):
    return dense_optimal_values(model, discount) @ model.start


@pytest.mark.parametrize(
    ("name", "value"),
    [("FrozenLake-v1", 0.180471578), ("CliffWalking-v1", -9.733158334), ("Taxi-v4", 1.729930017)],
)
def test_gymnasiums_tables_have_their_known_values(name, value):
    model = read_environment(gymnasium.make(name))
    assert (optimum(model), model.notes) == (pytest.approx(value, abs=1e-8), ())
    assert model.n_rows == model.n_states * len(model.actions)


def test_a_bare_table_is_a_model():
    table = gymnasium.make("FrozenLake-v1").unwrapped.P
    assert optimum(ns.read_model(table, start=0)) == pytest.approx(0.180471578)
    assert ns.solve(table, discount=0.95).values[0] == pytest.approx(0.180471578, abs=1e-6)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (wrappers.TransformReward(FrozenLakeEnv(), lambda r: r - 0.04), "pays -0.04"),
        (wrappers.TransformReward(FrozenLakeEnv(map_name="8x8"), lambda r: 2 * r), "pays 2"),
        (Windy(), "other frequencies"),
        (wrappers.FlattenObservation(FrozenLakeEnv()), "change the observations"),
        (gymnasium.make("Taxi-v4", fickle_passenger=True), "where by P"),
    ],
)
def test_a_table_that_play_contradicts_is_not_used(env, cause):
    simulator = read_environment(env)
    assert isinstance(simulator, ns.Simulator)
    assert cause in simulator.notes[0]


def test_either_reading_can_be_forced():
    model = read_environment(Windy(), kind="model")
    assert optimum(model) == pytest.approx(0.180471578)
    assert "not for the environment" in model.notes[0]
    assert isinstance(read_environment(Corridor(), kind="simulator"), ns.Simulator)
    broken = Corridor()
    del broken.P[3][1]
    with pytest.raises(ns.InputError, match="every state and action"):
        read_environment(broken, kind="model")


@pytest.mark.parametrize(
    ("starts", "expected"),
    [((0,), [1, 0, 0, 0]), ((0, 2), [0.5, 0, 0.5, 0]), ((0, 0, 0, 1), [0.75, 0.25, 0, 0])],
)
def test_the_start_is_the_one_that_reset_gives(starts, expected):
    env = Corridor(starts)
    env.initial_state_distrib = np.full(4, 0.25)
    assert read_environment(env).start == pytest.approx(expected, abs=0.01 * (len(starts) > 2))


def test_masked_actions_are_left_out_of_the_table():
    assert optimum(read_environment(Corridor(masked=True)), 0.5) == pytest.approx(-1.75)


def test_true_probabilities_are_not_doubted():
    rng = np.random.default_rng(0)
    for chances in rng.dirichlet([0.3] * 4, (30, 20)):
        assert not table_checks._are_unlikely((rng.multinomial(50, own), own) for own in chances)


@pytest.mark.slow
def test_a_model_counted_from_play_is_near_the_optimum_and_is_scored_by_play():
    env = wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda reward: reward - 0.04)
    found = ns.solve(env, discount=0.95, solver=CountedModel(iterations=2), eval_steps=4000, rng=0)
    assert found.score.stderr > 0
    table = {
        s: {a: [(p, to, r - 0.04, end) for p, to, r, end in own] for a, own in row.items()}
        for s, row in env.unwrapped.P.items()
    }
    true = ns.read_model(table, start=0)
    assert optimum(true) == pytest.approx(-0.139317, abs=1e-6)
    policy = dict.fromkeys(range(16), 0) | dict(found.policy)
    assert ns.evaluate(true, policy, discount=0.95).mean > -0.15


@pytest.mark.slow
def test_a_fickle_passenger_is_served_about_as_well_as_by_the_plain_policy():
    env, solver = gymnasium.make("Taxi-v4", fickle_passenger=True), CountedModel(iterations=4)
    found = ns.solve(env, discount=0.95, solver=solver, eval_steps=5000, rng=0, jobs=1)
    assert found.score.mean > 2.27 - 3 * found.score.stderr > 1.5


def test_a_counted_policy_obeys_masks_and_takes_a_bare_observation():
    simulator = read_environment(Corridor(masked=True), kind="simulator")
    solver = CountedModel(iterations=1, steps=20)
    found = ns.solve(simulator, discount=0.5, solver=solver, eval_episodes=4)
    assert (found.score.mean, found.policy.action(1)) == (-1.75, 0)
    assert found.policy.action((3, np.array([False, True]))) == 1


class Unlisted(Corridor):
    """Has no table to show, and masks the jump as Stable-Baselines3 asks."""

    observation_space = spaces.Box(0, 3, (), int)

    def action_masks(self):
        return [True, False]


def masked_in_observations():
    space = spaces.Dict(at=spaces.Discrete(4), action_mask=spaces.MultiBinary(2))
    return wrappers.TransformObservation(
        Corridor(), lambda at: {"at": at, "action_mask": np.array([1, 0], np.int8)}, space
    )


@pytest.mark.parametrize("make", [Unlisted, masked_in_observations])
def test_a_simulator_obeys_a_mask_wherever_it_is_kept(make):
    simulator, solver = read_environment(make()), CountedModel(iterations=1, steps=20)
    assert simulator.discrete_states
    assert ns.solve(simulator, discount=0.5, solver=solver, eval_episodes=4).score.mean == -1.75


def test_a_policy_that_was_saved_without_masks_acts_as_it_did():
    path = Path(__file__).parents[1] / "fixtures" / "policy-v1-action-values.json"
    simulator = replace(read_environment(Unlisted()), actions=("left", "right"))
    policy = ns.load_policy(path, simulator)
    for cell in range(4):
        masked = (cell, np.array([True, False]))
        assert policy.action(masked) == policy.action(cell) == ns.load_policy(path).action(cell)


def earnings(env, travel=lambda simulator: simulator):
    simulator = travel(read_environment(env))
    return ns.evaluate(simulator, lambda _: 0, discount=1, episodes=4).mean


@pytest.mark.parametrize(
    "travel", [lambda own: own, lambda own: pickle.loads(cloudpickle.dumps(own))]
)
def test_copies_play_as_the_environment_was_set_up(travel):
    core = Paying()
    core.wage = 7.0
    assert earnings(core, travel) == 21
    assert earnings(wrappers.TransformReward(core, lambda reward: reward + core.age), travel) == 27
    assert core.age == 0


def test_a_module_in_the_current_folder_may_register_an_environment(tmp_path, monkeypatch):
    entry = "gymnasium.envs.toy_text:FrozenLakeEnv"
    (tmp_path / "ponds.py").write_text(
        f"import gymnasium\ngymnasium.register('Pond-v0', {entry!r})"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    assert make_env("ponds:Pond-v0", {}).observation_space.n == 16
    with pytest.raises(ns.InputError, match="cannot make ponds:Pond-v0 with map_name='9x9'"):
        make_env("ponds:Pond-v0", {"map_name": "9x9"})
