"""Play is compiled once it is long, and then means just what it means in Python."""

import traceback
from collections import Counter
from functools import partial

import numba
import numpy as np
import pytest

import nearsight as ns
from nearsight.jit.compiler import compiled, compiled_once
from nearsight.jit.generators import new_generator
from nearsight.simulation.play import Play, rule_player

PRICES = [1, 2.5, 4]
LATE = 150_000
TABLE = np.zeros(LATE)


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def scaled(value, factor):
    return value * factor


def test_helpers_lists_partials_and_recursion_compile_to_the_same_numbers():
    tripled = partial(scaled, factor=3)

    def draw(rng):
        price = PRICES[rng.integers(3)] + rng.choice(PRICES, p=[0.2, 0.3, 0.5]) + rng.choice(4)
        return tripled(np.clip(price, 3, 9)) + factorial(rng.integers(1, 5))

    twin, first, second = compiled_once(draw), new_generator(0), new_generator(0)
    assert [twin(first) for _ in range(200)] == [draw(second) for _ in range(200)]


def test_other_numba_code_is_left_as_it_was():
    assert compiled(lambda x: np.clip(x, 0, 1))(2.0) == 1
    with pytest.raises(numba.TypingError):
        numba.njit(lambda x: np.clip(x, 0, 1))(2.0)
    assert numba.njit(lambda x: x * x)(2**32) == 0


@numba.njit
def unchecked_lookup(index):
    return TABLE[: LATE - 100][index]


def faulty_step(state, action, rng):
    clock, fault = state
    reward = 0.0
    if fault == 1:
        reward = TABLE[clock]
    elif fault == 2 and clock == LATE:
        raise RuntimeError("out of stock")
    elif fault == 3 and clock == LATE:
        reward = np.nan
    elif fault == 4:
        reward = unchecked_lookup(clock)
    return (clock + 1, action), reward, clock == LATE - 50 and fault == 4


def failure(fault, kind):
    """Play into a fault that lies too deep for any check made before compiling."""
    simulator = ns.Simulator(reset=lambda rng: (0, 0), step=faulty_step, actions=5)
    with pytest.raises(kind) as caught:
        ns.evaluate(simulator, lambda state: fault, horizon=LATE + 9, episodes=2, rng=0)
    return caught.value


@pytest.mark.parametrize(
    ("fault", "kind", "line"), [(1, IndexError, "TABLE[clock]"), (2, RuntimeError, "out of stock")]
)
def test_a_bug_in_compiled_code_is_raised_at_the_users_own_line(fault, kind, line):
    assert line in traceback.extract_tb(failure(fault, kind).__traceback__)[-1].line


def test_nan_in_compiled_code_is_refused_with_its_state():
    assert f"reward nan in state ({LATE}, 3)" in str(failure(3, ns.InputError))


def test_bounds_are_checked_even_in_functions_that_the_user_compiled():
    assert "out of bounds" in str(failure(4, IndexError))


def eager_play(step):
    """Play that compiles at once, as a learner's does."""
    simulator = ns.Simulator(reset=lambda rng: 0, step=step, actions=1)
    return Play(simulator, rule_player(simulator, None)._replace(is_eager=True))


def rewards_of(play, stretches, steps):
    stream = play.open(0, max_steps=None)
    return np.concatenate([stream.advance(steps, 1).rewards for _ in range(stretches)]).tolist()


def test_what_cannot_compile_runs_plain_and_says_why_once(caplog):
    costs = Counter([0, 0])
    assert rewards_of(eager_play(lambda t, action, rng: (t, costs[t], False)), 3, 1) == [2] * 3
    (message,) = caplog.messages
    assert "plain Python" in message
    assert "'costs'" in message
    assert "test_compiler.py, line" in message


def test_a_difference_that_first_shows_in_a_far_state_is_found(caplog):
    def step(t, action, rng):
        is_late = np.int64(t) >= 100
        return t + 1, is_late + is_late, False  # NumPy adds booleans by `or`, and Numba gives 2.

    play = eager_play(step)
    assert play.is_compiled
    assert rewards_of(play, 4, 80) == [0] * 100 + [1] * 220
    assert "gives other results" in caplog.text


def test_code_that_raises_once_stays_compiled_and_code_that_raises_often_does_not(caplog):
    def step(t, action, rng):
        return t + 1, 2 ** (-1 if t == 50 or t >= 1000 else 1), False

    play = eager_play(step)
    assert sum(rewards_of(play, 10, 100)) == 2 * 999 + 0.5
    assert play.is_compiled
    assert sum(rewards_of(play, 20, 100)[1000:]) == 500
    assert not play.is_compiled
    assert "an integer has a negative power" in caplog.text
