"""Steps written as people write them give the same results compiled."""

import math
from typing import NamedTuple

import numpy as np
import pytest

import nearsight as ns
from nearsight.jit.compiler import compiled_once
from nearsight.jit.generators import new_generator

HOLDING, COSTS, LEAD_TIME = [1.0, 2.0, 3.0], {0: 0.5, 1: 4}, 3


class Machine(NamedTuple):
    age: int
    price: float


def shortfall(left, *, penalty=9.0):
    return max(left, -penalty * left)


def starred(state, order, rng):
    stock, *pipeline = state
    left = stock - rng.poisson(1)
    return (max(left, 0) + pipeline[0], *pipeline[1:], order), shortfall(left, penalty=4)


def starred_list(state, order, rng):
    stock, *pipeline = state
    pipeline.append(order)
    if stock > 4:
        return (0,) * (LEAD_TIME - 1) + (order,), 0.0
    return (stock + pipeline.pop(0), *pipeline), COSTS.get(order, 9.0) + COSTS[stock % 2]


def nested(state, order, rng):
    stock, pipeline = state
    return (stock + pipeline[0], tuple(list(pipeline)[1:]) + (order,)), math.comb(4, order)  # noqa: RUF005


def generators(state, mended, rng):
    worn = tuple(0 if at == mended else old + (rng.random() < 0.5) for at, old in enumerate(state))
    cost = sum(price * wear for price, wear in zip(HOLDING, worn))  # noqa: B905
    return worn, cost + any(wear > 1 for wear in worn) + all(wear < 3 for wear in worn)


def arrays(state, served, rng):
    jobs = np.array(state) + rng.multinomial(3, [0.2, 0.5, 0.3])
    jobs[served] = 0
    return tuple(jobs.tolist()), jobs @ jobs + np.dot(jobs, HOLDING)


def replaced(state, action, rng):
    if action == 0:
        return state._replace(age=0, price=1), 0.0
    return state._replace(age=state.age + 1), state.price


STARTS = {
    starred: (0, 0, 0),
    starred_list: (0, 0, 0),
    nested: (0, (0, 0)),
    generators: (0, 0, 0),
    arrays: (0, 0, 0),
    replaced: Machine(0, 2.5),
}


@pytest.mark.parametrize("step", STARTS, ids=lambda step: step.__name__)
def test_a_step_compiles_to_the_same_play(step):
    state = STARTS[step]
    fast, ours, theirs = compiled_once(step, state), new_generator(0), new_generator(0)
    for action in np.random.default_rng(0).integers(3, size=60).tolist():
        found, (state, reward) = fast(state, action, ours), step(state, action, theirs)
        assert found == (state, pytest.approx(reward))


def test_a_method_makes_tuples_as_long_as_each_simulators_states(caplog):
    class Line:
        def shifted(self, items):
            return tuple(items)

        def step(self, state, action, rng):
            return self.shifted([*list(state)[1:], action]), state[0], False

    def score(start):
        simulator = ns.Simulator(reset=lambda rng: start, step=Line().step, actions=2)
        return ns.evaluate(simulator, lambda state: 1, horizon=9, steps=10**6, rng=0).mean

    assert (score((0, 0)), score((0, 0, 0, 0))) == (7, 5)
    assert "plain Python" not in caplog.text
