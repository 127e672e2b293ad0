import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from small_simulators import take

from nearsight.core.errors import InputError
from nearsight.core.policy import Policy
from nearsight.environments.reading import make_env, read_environment
from nearsight.simulation.checker import check_simulator
from nearsight.simulation.play import collect_transitions, policy_streams


class Lean(Policy):
    def action(self, state):
        return int(state[2] > 0)


class Counter(gymnasium.Env):
    """Counts in an array that it reuses. Its actions are -1 and 0, and pay their own value."""

    action_space = spaces.Discrete(2, start=-1)
    observation_space = spaces.Dict(
        count=spaces.Box(0, 9, (1,)),
        extra=spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([4, 5])]),
    )

    def reset(self, *, seed=None, options=None):
        self.observation = {"extra": (2, np.array([3, 4])), "count": np.zeros(1)}
        return self.observation, {}

    def step(self, action):
        self.observation["count"] += 1
        return self.observation, action, False, False, {}


@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1", "Taxi-v4"])
def test_environments_pass_the_checker_and_survive_pickling(name):
    simulator = read_environment(gymnasium.make(name), kind="simulator")
    check_simulator(simulator, steps=100)
    copy = pickle.loads(pickle.dumps(simulator))
    logs = [collect_transitions(each, None, steps=50, seed=1) for each in (simulator, copy)]
    assert np.array_equal(logs[0].destinations, logs[1].destinations)


def test_nested_observations_are_copied_and_a_time_limit_only_truncates():
    simulator = read_environment(gymnasium.wrappers.TimeLimit(Counter(), 3))
    log = collect_transitions(simulator, None, steps=30, seed=0)
    assert simulator.max_steps == 3
    assert log.origins[:4].tolist() == [[count, 2, 3, 4] for count in (0, 1, 2, 0)]
    assert log.destinations[2, 0] == 3
    assert not log.terminated.any()
    assert np.array_equal(log.rewards, log.actions[log.choices])


def test_action_masks_are_obeyed_and_can_be_read_from_a_log():
    simulator, taxi = (
        read_environment(gymnasium.make("Taxi-v4"), kind="simulator"),
        gymnasium.make("Taxi-v4").unwrapped,
    )
    log = collect_transitions(simulator, None, steps=300, seed=0)
    assert log.rewards.min() > -10  # the fine for an illegal pickup
    for state in log.origins:
        assert np.array_equal(simulator.legal(state), taxi.action_mask(int(state[0])))


def test_streams_are_undisturbed_by_interleaving_and_by_changing_threads():
    opener = policy_streams(read_environment(gymnasium.make("CartPole-v1")), Lean(), max_steps=None)
    streams = [opener(seed) for seed in range(4)]
    with ThreadPoolExecutor(3) as pool:
        rounds = [list(pool.map(lambda s: take(s, 15).endings, streams)) for _ in range(8)]
    assert np.array_equal(np.hstack(rounds), [take(opener(s), 120).endings for s in range(4)])


def test_each_thread_that_steps_the_simulator_has_its_own_environment():
    simulator, rng = read_environment(Counter()), np.random.default_rng(0)
    simulator.step(simulator.reset(rng), 0, rng)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(simulator.reset, rng).result()
    assert simulator.step(None, 0, rng)[0]["count"] == 2


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("CartPol-v1", {}, "cannot make CartPol-v1.*CartPole"),
        ("CartPole-v1", {"colour": 1}, "cannot make CartPole-v1.*colour"),
    ],
)
def test_unusable_environments_are_refused(name, settings, message):
    with pytest.raises(InputError, match=message):
        read_environment(make_env(name, settings))
