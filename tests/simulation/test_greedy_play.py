from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_simulators import in_plain_python, open_greedy, take, walk

from nearsight.core.errors import InputError
from nearsight.core.policy import Policy
from nearsight.core.simulator import Simulator, feature_sets
from nearsight.core.states import state_vector
from nearsight.core.streams import GOING_ON, TERMINATED, TRUNCATED
from nearsight.simulation.greedy import GreedyPolicy
from nearsight.simulation.play import collect_transitions, policy_streams


@pytest.fixture(autouse=True)
def _plain():
    with in_plain_python():
        yield


class Asking(Policy):
    def __init__(self, choose):
        self.choose = choose

    def action(self, state):
        return self.choose(state)


def one_state(step, actions=2, **changes):
    return Simulator(
        reset=lambda rng: 0, step=step, actions=actions, features=lambda state: [1.0], **changes
    )


def greedy(simulator, weights):
    return GreedyPolicy(
        simulator=simulator,
        feature_set=feature_sets(simulator)["own"],
        features="own",
        weights=np.array(weights, float),
        lookahead_weight=0.9,
    )


def test_actions_meet_the_same_luck_however_many_numbers_they_draw():
    def step(state, action, rng):
        reward = 1000 * rng.normal() + 0.001 * (action == 3)
        rng.random(action)
        return state, reward, False

    assert greedy(one_state(step, actions=8), [0]).action(0) == 3


def test_lookahead_cannot_foresee_the_real_draw():
    guess = one_state(lambda state, action, rng: (state, action == (rng.random() < 0.5), False))
    opener = open_greedy(guess, [0])
    first_steps = [take(opener(seed), 2).rewards for seed in range(200)]
    assert np.mean(first_steps) == pytest.approx(0.5, abs=0.1)


def test_errors_are_not_flattered_by_the_samples_that_chose_the_action():
    noise = one_state(lambda state, action, rng: (state, rng.normal(size=9)[action], False), 9)
    errors = take(open_greedy(noise, [0], planning_discount=0.5)(0), 100).errors
    assert errors.mean() == pytest.approx(0, abs=0.1)  # the best of nine samples would be 0.37


@pytest.mark.parametrize(
    ("flags", "max_steps", "ending", "error"),
    [
        ((False,), None, GOING_ON, 1 + 5 - 10),
        ((False,), 1, TRUNCATED, 1 + 5 - 10),
        ((False, True), None, TRUNCATED, 1 + 5 - 10),
        ((True,), None, TERMINATED, 1 - 10),
        ((True, True), 1, TERMINATED, 1 - 10),
    ],
)
def test_only_termination_ends_value(flags, max_steps, ending, error):
    loop = one_state(lambda state, action, rng: (state, 1, *flags), max_steps=max_steps)
    stretch = take(open_greedy(loop, [10], planning_discount=0.5)(0), 3)
    assert stretch.endings.tolist() == [ending] * 3
    assert stretch.errors.tolist() == [error] * 3
    assert stretch.features.tolist() == [[1]] * 3


def test_exploration_is_uniform_over_legal_actions_and_leaves_errors_greedy():
    paying = one_state(
        lambda state, action, rng: (state, action, False),
        actions=[1, 2, 7],
        legal=lambda state: np.array([True, True, False]),
    )
    stretch = take(open_greedy(paying, [0], planning_discount=0.5, exploration=0.4)(0), 2000)
    assert set(stretch.rewards) == {1, 2}
    assert np.mean(stretch.rewards == 1) == pytest.approx(0.2, abs=0.03)
    assert set(stretch.errors) == {2}


def test_the_lookahead_weight_chooses_and_the_planning_discount_backs_up():
    invest = one_state(
        lambda state, action, rng: (state, 1.0 - action, False),
        lookahead=lambda state, action: (1.0 - action, [float(action)]),
    )
    settings = {"lookahead_weight": 1, "planning_discount": 0.25}
    stretch = take(open_greedy(invest, [2], **settings)(0), 1)
    assert (stretch.rewards[0], stretch.errors[0]) == (0, 0.25 * 2 - 2)


def test_rounding_does_not_break_a_tie():
    tied = one_state(lambda state, action, rng: (state, [0.3, 0.1 + 0.2][action], False))
    assert greedy(tied, [0]).action(0) == 0


@pytest.mark.parametrize(
    "opener",
    [
        open_greedy(walk(max_steps=4), [0, -1, 0]),
        policy_streams(walk(), Asking(lambda state: "right"), max_steps=2),
    ],
)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 3)), min_size=1, max_size=3))
def test_a_stream_keeps_its_limits_and_plays_the_same_wherever_it_pauses(opener, limits):
    stream, rewards = opener(5), []
    for steps, episodes in limits:
        stretch = stream.advance(steps, episodes)
        assert 1 <= len(stretch.rewards) <= steps
        assert np.count_nonzero(stretch.endings[:-1]) < episodes
        rewards += stretch.rewards.tolist()
    assert rewards == take(opener(5), len(rewards)).rewards.tolist()


def test_a_stream_plays_what_the_policy_says():
    simulator = walk()
    policy = greedy(simulator, [0, 0.3, -1])
    asked, played = (
        take(policy_streams(simulator, one, max_steps=1000)(3), 100).rewards
        for one in (Asking(policy.action), policy)
    )
    assert np.array_equal(asked, played)


def test_a_policy_looks_ahead_in_its_own_simulator_wherever_it_plays():
    signs = {"gains": 1, "costs": -1}  # a dictionary keeps both plain
    gains = one_state(lambda state, action, rng: (state, signs["gains"] * action, False), [1, 2])
    costs = replace(gains, step=lambda state, action, rng: (state, signs["costs"] * action, False))
    stream = policy_streams(gains, greedy(costs, [0]), max_steps=None)(0)
    assert take(stream, 2).rewards.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": lambda state, action, rng: (state, np.nan, False)}, "the reward nan in state"),
        ({"step": lambda state, action, rng: (state, 0)}, "step must return"),
        ({"features": lambda state: [1, np.inf, 0]}, "features must be finite"),
        ({"features": lambda state: [1]}, "must give 3 numbers or features"),
        ({"lookahead": lambda state, action: (np.nan, np.ones(3))}, "lookahead gave the reward"),
        ({"legal": lambda state: [False, False]}, "no action is legal in state"),
        ({"legal": lambda state: [True]}, "one boolean for each action"),
        ({"explicit_states": False}, "use LSPI or FittedQIteration"),
    ],
)
def test_what_cannot_be_played_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        take(open_greedy(walk(**changes), [0, 0, 0])(0), 1)


def test_overflowing_weights_are_not_blamed_on_the_simulator():
    opener = open_greedy(walk(reset=lambda rng: 2.0), [1e308] * 3, planning_discount=0.9)
    assert not np.isfinite(take(opener(0), 1).errors).any()


@pytest.mark.parametrize("action", ["left", "up"])
def test_an_illegal_or_unknown_action_is_refused(action):
    opener = policy_streams(walk(reset=lambda rng: -3.0), Asking(lambda _: action), max_steps=5)
    with pytest.raises(InputError, match=rf"chose '{action}' in state -3.0.*\['right'\]"):
        take(opener(0), 1)


def test_streams_that_share_hidden_state_do_not_disturb_each_other():
    clock = [0]

    def reset(rng):
        clock[0] = 0
        return 0

    def step(state, action, rng):
        clock[0] += 1
        return clock[0], clock[0], clock[0] == 3

    hidden = Simulator(reset=reset, step=step, actions=1, explicit_states=False)
    streams = list(map(policy_streams(hidden, Asking(lambda _: 0), max_steps=9), range(2)))
    rewards = [take(stream, 1).rewards[0] for _ in range(4) for stream in streams]
    assert rewards == [1, 1, 2, 2, 3, 3, 1, 1]


def test_a_log_of_play_chains_states_within_episodes_and_obeys_the_mask():
    log = collect_transitions(walk(max_steps=12), None, steps=600, seed=0)
    within = np.diff(log.episodes) == 0
    assert np.array_equal(log.destinations[:-1][within], log.origins[1:][within])
    assert np.allclose(log.rewards[~log.terminated], 0.1 * log.destinations[~log.terminated, 0])
    assert np.array_equal(log.terminated, log.rewards > 0.4)
    assert np.bincount(log.episodes).max() == 12
    assert set(log.actions[log.choices[log.origins[:, 0] <= -2]]) == {"right"}


def test_a_log_of_play_explores_at_the_given_rate():
    right = Asking(lambda state: "right")
    log = collect_transitions(walk(legal=None), right, steps=2000, exploration=0.5, seed=0)
    assert np.mean(log.choices == 0) == pytest.approx(0.25, abs=0.04)


def test_nested_states_flatten_whatever_the_order_of_their_keys():
    assert state_vector({"b": (1, np.eye(2)), "a": True}).tolist() == [1, 1, 1, 0, 0, 1]
    with pytest.raises(InputError, match="'rainy', which is no number"):
        state_vector((1, "rainy"))
