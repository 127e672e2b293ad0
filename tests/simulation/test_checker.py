import random
from dataclasses import dataclass
from itertools import count

import numpy as np
import pytest
from small_simulators import walk

from nearsight.core.errors import InputError
from nearsight.core.simulator import Simulator
from nearsight.simulation.checker import check_simulator


def paying(reward):
    return {"step": lambda state, action, rng: (state, reward(), False)}


def returning(*result):
    return {"step": lambda state, action, rng: result}


def remembering():
    memory = []

    def reset(rng):
        memory.clear()
        return 0.0

    def step(state, action, rng):
        memory.append(action)
        return state, len(memory), False

    return {"reset": reset, "step": step}


def popping(name, result):
    def function(state, *rest):
        state.append(0)
        return result(state)

    sound = {"reset": lambda rng: [0], "step": lambda state, action, rng: ([0], 0, False)}
    return sound | {"legal": None, "features": None, name: function}


MISTAKES = {
    "step uses np.random or random": paying(np.random.rand),
    "reset uses np.random or random": {"reset": lambda rng: random.random()},
    "step gave different results from the same seed": paying(count().__next__),
    "reset gave different results": {"reset": lambda rng: np.random.default_rng().random()},
    "reset seeds a generator of its own": {"reset": lambda rng: np.random.default_rng(0).random()},
    "step has hidden state.*explicit_states=False": remembering(),
    "step changed the state.*copy": popping("step", lambda state: (state, 0, False)),
    "features changed the state": popping("features", lambda state: [1.0]),
    "legal changed the state": popping("legal", lambda state: [True, True]),
    r"step must return \(next_state, reward, terminated\)": returning(0.0, 1.0),
    "but gave None": {"step": lambda state, action, rng: None},
    r"but gave \(0.0, 1, False, False, 2\)": returning(0.0, 1, False, False, 2),
    "the reward, must be a number": returning(0.0, np.ones(2), False),
    "must be True or False": returning(0.0, False, 2.5),
    "step gave the reward -inf.*legal": returning(0.0, -np.inf, False),
    "step gave the state nan": returning(np.nan, 0, False),
    "reset gave the state None": {"reset": lambda rng: None},
    "no action is legal.*terminated=True": {"legal": lambda state: [state < 2] * 2},
    "legal must return True or False": {"legal": lambda state: [0, 1]},
    "one boolean for each action": {"legal": lambda state: [True] * 3},
    "return a flat vector": {"features": lambda state: np.ones((2, 2))},
    "return 1 features": {"features": lambda state: np.ones(1 + (state > 2))},
    "keep features finite": {"features": lambda state: [np.nan if state < 0 else 1]},
    "features gave two answers": {"features": lambda state: [random.random()]},
    "lookahead must return": {"lookahead": lambda state, action: np.ones(3)},
    "lookahead gave .* return 3 features": {"lookahead": lambda state, action: (0, np.ones(2))},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_each_mistake_is_named_in_one_line(message):
    with pytest.raises(InputError, match=message) as caught:
        check_simulator(walk(**MISTAKES[message]), steps=100)
    assert "\n" not in str(caught.value)


def coin(reward, features):
    """Heads pays 2 and ends the game; tails leads to a state of 0 or 2."""

    def step(state, action, rng):
        heads = rng.random() < 0.5
        return 2.0 * (rng.random() < 0.5), 2 * heads, heads

    return Simulator(
        reset=lambda rng: 0.0,
        step=step,
        actions=1,
        features=lambda state: [1, state * state],
        lookahead=lambda state, action: (reward, features),
    )


def test_a_true_lookahead_passes():
    assert check_simulator(coin(1, [0.5, 1]), steps=50) is None


@pytest.mark.parametrize(
    ("reward", "features", "culprit"),
    [
        (2, [0.5, 1], "the reward to be 2"),
        (1, [1, 2], "feature 0 to be 1"),  # forgets the ending
        (1, [0.5, 0.5], "feature 1 to be 0.5"),  # takes the features of the mean state
    ],
)
def test_a_lookahead_that_disagrees_with_step_is_caught(reward, features, culprit):
    with pytest.raises(InputError, match=f"lookahead disagrees.*{culprit}"):
        check_simulator(coin(reward, features), steps=50)


@dataclass
class Shelf:
    items: dict


def test_states_may_be_objects_and_their_changes_are_seen():
    def simulator(step):
        return Simulator(reset=lambda rng: Shelf({"tea": 0}), step=step, actions=1)

    def careless(shelf, action, rng):
        shelf.items["tea"] += 1
        return shelf, 0, False

    check_simulator(simulator(lambda shelf, *_: (Shelf({"tea": 1}), 0, False)), steps=5)
    with pytest.raises(InputError, match="step changed the state"):
        check_simulator(simulator(careless))


def test_declared_hidden_state_passes():
    assert check_simulator(walk(**remembering(), explicit_states=False), steps=50) is None


@pytest.mark.parametrize("actions", [0, 2.5, 10**9, [], [1, 1], [[0, 1]], "ab", {"up", "down"}])
def test_actions_must_be_a_count_or_distinct_labels_in_order(actions):
    with pytest.raises(InputError, match="actions must be"):
        walk(actions=actions)


def test_an_array_of_actions_gives_plain_labels():
    assert walk(actions=np.linspace(0, 1, 3)).actions == [0, 0.5, 1]


@pytest.mark.parametrize("changes", [{"step": None}, {"features": "poly:2"}])
def test_the_rules_must_be_functions(changes):
    with pytest.raises(InputError, match="must be a function"):
        walk(**changes)
