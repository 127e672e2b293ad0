from collections import Counter, deque
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np
import pytest

from nearsight import InputError
from nearsight.core.states import StateCodec, listed_key, write_numbers
from nearsight.jit.compiler import compiled


@dataclass
class Idle:
    jobs: int


@dataclass
class Busy:
    jobs: int


@dataclass(frozen=True)
class Shop:
    stock: int
    orders: tuple


@dataclass(frozen=True)
class Aged:
    stock: int
    age: int = field(compare=False)


class Up(NamedTuple):
    wear: int


class Down(NamedTuple):
    wear: int


Weather = Enum("Weather", "dry wet")

DIFFERENT = [
    *(1, "1", (1,), (1, 1), ((1,), 1), {1}),
    *({"a": 1}, {"b": 1}, {1: 1}, {"1": 1}, {"a": {"a": 1}}, {"a": {"b": 1}}, {"a": (1,)}),
    *(Counter(cheap=1), Counter(dear=1), Counter(cheap=1, dear=1)),
    *(Idle(1), Busy(1), (Idle(1), 1), (Busy(1), 1), Aged(1, 1), Aged(1, 2), Shop(1, (1,))),
    *(Up(2), Down(2), (Up(2), 1), (Down(2), 1)),
]


@pytest.mark.parametrize("example", DIFFERENT, ids=repr)
def test_different_states_have_different_keys_and_are_found_again(example):
    codec = StateCodec(example)
    keys = {codec.key(state): at for at, state in enumerate(DIFFERENT)}
    assert len(keys) == len(DIFFERENT)
    for at, state in enumerate(DIFFERENT):
        assert keys[codec.key(codec.copy(state))] == at
        if not isinstance(state, tuple):  # which could be another state's key
            assert keys[listed_key(state, keys)] == at


def test_equal_states_have_one_key_whatever_holds_them():
    codec = StateCodec((0, 0))
    assert {codec.key(each) for each in [(1, 2), [1.0, 2], np.array([1, 2]), deque([1, 2])]} == {
        (1, 2)
    }
    assert codec.key({"a": 1.0, "b": [2]}) == codec.key({"b": np.array([2]), "a": True})
    assert StateCodec(Up(0)).key((1,)) == Up(1)


@pytest.mark.parametrize(
    ("state", "names", "numbers"),
    [
        (3, ["state"], [3]),
        ((1, (2, True)), ["state_0", "state_1_0", "state_1_1"], [1, 2, 1]),
        (np.eye(2), ["state_0", "state_1", "state_2", "state_3"], [1, 0, 0, 1]),
        ({"b": Up(4), "a": Weather.wet}, ["a", "b_wear"], [1, 4]),
        (Shop(5, (6, 7)), ["stock", "orders_0", "orders_1"], [5, 6, 7]),
        ([Idle(2), np.float32(0.5)], ["state_0_jobs", "state_1"], [2, 0.5]),
    ],
)
def test_a_state_has_a_name_for_each_number_and_comes_back_from_its_key(state, names, numbers):
    codec = StateCodec(state)
    assert (list(codec.names), codec.numbers(state).tolist()) == (names, numbers)
    np.testing.assert_equal(codec.state(codec.key(state)), state)


def test_numbers_are_refused_if_they_would_mean_something_else():
    assert StateCodec(Counter(cheap=2, dear=2)).numbers(Counter(dear=1)).tolist() == [0, 1]
    for example, other in [({"a": 1}, {"b": 1}), (Idle(1), Busy(1))]:
        with pytest.raises(InputError, match="other keys or fields"):
            StateCodec(example).numbers(other)
    with pytest.raises(InputError, match="'rainy', which is no number"):
        StateCodec((1, 2)).numbers((1, "rainy"))


def test_numbers_are_written_alike_plain_and_compiled():
    state = 1, (2.5, True), np.arange(2)
    checked = StateCodec(state).write_numbers

    def write(state, vector, matrix):
        return write_numbers(state, vector), checked(state, matrix, 1, 1)

    for function in (write, compiled(write)):
        vector, matrix = np.zeros(5), np.zeros((2, 6))
        assert function(state, vector, matrix) == (5, 6)
        assert vector.tolist() == matrix[1, 1:].tolist() == [1, 2.5, 1, 0, 1]


@pytest.mark.parametrize(
    "state",
    [3, 2.5, (1, (True, 0.5)), {"b": [1, 2], "a": 0.0}, np.array([[1, 2], [3, 4]])],
    ids=repr,
)
def test_a_state_comes_back_from_its_numbers(state):
    codec = StateCodec(state)
    assert repr(codec.from_numbers(codec.numbers(state))) == repr(state)
