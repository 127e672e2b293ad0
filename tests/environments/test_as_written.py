"""Environments are taken as their authors wrote them, and are never changed."""

import os
import random
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import nearsight as ns

BRIEFLY = {"solver": ns.ActorCritic(iterations=12), "eval_steps": 1000, "rng": 0}


class Echo:
    """The old interface, with no spaces. It pays 1 for the sign of a number, for ten steps."""

    def reset(self):
        self.clock, self.number = 0, np.random.normal()  # noqa: NPY002
        return [self.number]

    def step(self, action):
        reward = float((action == "up") == (self.number > 0))
        self.clock, self.number = self.clock + 1, random.gauss(0, 1)
        return [self.number], reward, self.clock == 10, {}


class Uncopyable(Echo):
    """Holds a running generator, as a SimPy model does."""

    def __init__(self):
        self.process = (tick for tick in range(10**9))

    def step(self, action):
        next(self.process)
        return super().step(action)


def children():
    tasks = Path(f"/proc/{os.getpid()}/task")
    return {pid for task in tasks.glob("*/children") for pid in task.read_text().split()}


def test_a_plain_object_is_solved_alike_each_time_and_nothing_of_the_users_changes():
    env, others = Uncopyable(), children()
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    found, again = (
        ns.solve(env, discount=1, actions=["up", "down"], jobs=jobs, **BRIEFLY) for jobs in (1, 2)
    )
    assert (found.method, found.warning, found.score) == ("actor-critic", None, again.score)
    assert found.score.mean > 9.5
    assert found.random_play.mean == pytest.approx(5, abs=0.6)
    assert [found.policy.action([number], step=3) for number in (1, -1)] == ["up", "down"]
    assert (next(env.process), set(vars(env))) == (0, {"process"})
    assert before == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002
    assert children() <= others


def test_actions_are_asked_for_where_none_are_declared():
    with pytest.raises(ns.InputError, match=r"Echo has no action_space.*actions=3"):
        ns.solve(Echo, discount=1)


def test_a_wrappers_statistics_are_untouched():
    env = wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
    count = env.obs_rms.count
    ns.evaluate(env, lambda _: 0, discount=1, episodes=3)
    assert env.obs_rms.count == count


def test_under_an_average_a_clock_is_a_break_in_the_recording():
    score = ns.evaluate(Echo, lambda seen: "up", average=True, actions=["up", "down"], steps=4000)
    assert score.mean == pytest.approx(0.5, abs=0.05)


class Year(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1), spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.hour = 0
        return np.zeros(1), {}

    def step(self, action):
        self.hour += 1
        return np.zeros(1), 1, False, self.hour == 8760, {}


def test_an_environment_that_truncates_itself_is_played_to_the_end():
    assert ns.evaluate(Year, lambda _: 0, discount=1, episodes=2).mean == 8760


def test_the_time_limit_of_a_table_is_the_horizon_at_discount_1_and_is_reported_below_it():
    lake = ns.read_environment(gymnasium.make("FrozenLake-v1", map_name="8x8"))
    assert ns.solve(lake, discount=1).score.mean == pytest.approx(0.641, abs=5e-4)
    found = ns.solve(lake, discount=0.99)
    within = ns.evaluate(lake, found.policy, discount=0.99, horizon=100).mean
    assert within < 0.9 * found.score.mean
    assert f"within it, the policy earns {within:.4g}" in found.notes[-1]


class Panel(gymnasium.Env):
    """Pays for setting every control to its goal, in units of millions. One dial is masked."""

    observation_space = spaces.Dict(side=spaces.Discrete(3), noise=spaces.Box(-1, 1, (2,)))
    action_space = spaces.Dict(
        dials=spaces.MultiDiscrete([3, 4]),
        rest=spaces.Tuple([spaces.Box(0, 20, (1,), np.int32), spaces.MultiBinary(1)]),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(3))
        return {"side": self.side, "noise": self.np_random.uniform(-1, 1, 2)}, {}

    def action_masks(self):
        return [1, 1, 1, 1, 1, 1, 0, 1, 1]

    def step(self, action):
        assert self.action_space.contains(action)
        (first, second), (amount, switch) = action["dials"], action["rest"]
        assert second != 3
        reward = (first == self.side) + second + switch[0] - abs(amount[0] - 14) / 4
        return self.reset()[0], 1e6 * reward, True, False, {}


@pytest.mark.slow
def test_nested_actions_are_learned_within_their_mask_and_saved(tmp_path):
    ns.save_policy(ns.solve(Panel, discount=1, **BRIEFLY).policy, tmp_path / "panel.json")
    policy, seen = ns.load_policy(tmp_path / "panel.json"), {"side": 1, "noise": np.zeros(2)}
    for state in (seen, (seen, Panel().action_masks())):
        action = policy.action(state)
        assert Panel.action_space.contains(action)
        assert (*action["dials"], *action["rest"][1]) == (1, 2, 1)
        assert abs(action["rest"][0][0] - 14) <= 1


class Lottery(Year):
    def __init__(self):
        self.prize = np.random.default_rng().random()

    def step(self, action):
        return np.zeros(1), self.prize, True, False, {}


def test_a_maker_that_draws_its_settings_is_scored_over_all_that_it_makes():
    first, again = (
        ns.evaluate(Lottery, lambda _: 0, discount=1, episodes=300, rng=0) for _ in "ab"
    )
    assert first == again
    assert first.mean == pytest.approx(0.5, abs=0.06)
    one = Lottery()
    assert ns.evaluate(one, lambda _: 0, discount=1, episodes=5).mean == pytest.approx(one.prize)


class Faulty(Year):
    action_space = spaces.Box(0, 1)

    def __init__(self, fault):
        self.fault = fault

    def step(self, action):
        self.hour += 1
        observation, reward = self.fault() if self.hour == 90 else (0.0, 1.0)
        return np.full(1, observation), reward, self.hour == 100, False, {}


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: 1 / 0, r"(?s)test_as_written.py.*1 / 0.*ZeroDivisionError"),
        (lambda: (0.0, np.nan), r"test_as_written.py.*reward nan.*step 90"),
        (lambda: (np.nan, 0.0), r"test_as_written.py.*\[nan\], after 90 steps"),
        (spin, r"(?s)hangs.*in spin"),
        (lambda: os._exit(3), "process died"),
    ],
)
def test_a_fault_is_reported_with_its_place_and_leaves_no_worker(fault, message):
    others, started = children(), time.monotonic()
    with pytest.raises(ns.InputError, match=message):
        ns.solve(Faulty(fault), discount=1, max_seconds=3)
    assert time.monotonic() - started < 50
    assert children() <= others


@pytest.mark.slow
def test_trials_resume_from_a_journal_and_give_the_same_result_on_a_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    env = gymnasium.make("CartPole-v1")
    settings = {"discount": 1, "planning_discounts": [0.5], "max_trials": 2, "eval_steps": 300}
    tune = partial(ns.tune, env, solver=ns.ActorCritic(iterations=2), rng=0, **settings)
    first, resumed = (tune(journal=tmp_path / "trials.jsonl") for _ in "ab")
    assert resumed.trials == first.trials  # Even their seconds, since none is run again.
    local = {"host": "127.0.0.1", "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, scheduler_kwargs=scheduler, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        remote = tune(executor=client.get_executor())
    assert [one.score for one in remote.trials] == [one.score for one in first.trials]


class Door:
    """Three rooms, numbered from 1. It pays for naming the room, and a right answer is quick."""

    def reset(self):
        self.room = random.randint(1, 3)
        return {"room": self.room, "lit": True}

    def step(self, action):
        is_right = action == self.room
        return self.reset(), is_right, False, {"hours": 2 - is_right, "TimeLimit.truncated": False}


def test_an_environment_has_durations_and_its_table_keeps_the_keys_of_observations(tmp_path):
    door = ns.read_environment(Door, actions=[1, 2, 3], duration="hours")
    wrong = ns.evaluate(door, lambda seen: 1, average=True, steps=4000, rng=0)
    assert wrong.mean == pytest.approx((1 / 3) / (5 / 3), abs=0.03)
    assert list(wrong.measures) == ["hours"]
    solver = ns.CountedModel(iterations=2, steps=100)
    found = ns.solve(Door, actions=[1, 2, 3], average=True, solver=solver, eval_steps=200, rng=0)
    ns.export_policy(found, path := tmp_path / "rule.sql")
    assert 'WHEN "lit" = TRUE AND "room" = 2 THEN 2' in path.read_text()


@pytest.mark.slow
def test_a_tree_shows_a_dictionary_of_actions_as_step_takes_it():
    class Doors(Door):
        action_space = spaces.Dict(room=spaces.Discrete(3, start=1))

        def step(self, action):
            return super().step(action["room"])

    small = ns.simplify(Doors, lambda seen: {"room": 3}, horizon=2, max_leaves=1, steps=100, rng=0)
    assert str(small.policy) == "always: {room: 3}"
