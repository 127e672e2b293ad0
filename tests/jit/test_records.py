"""States that are dataclasses or dictionaries."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import pytest

import nearsight as ns
from nearsight.core.states import read_numbers, state_vector, write_numbers
from nearsight.jit.compiler import compiled_once
from nearsight.jit.generators import new_generator


@dataclass(frozen=True)
class Part:
    wear: int = 0
    price: float = 2

    @property
    def is_worn(self):
        return self.wear > 2

    def aged(self, by=1):
        return replace(self, wear=self.wear + by)


@dataclass
class Shop:
    part: Part
    stock: np.ndarray
    is_open: bool = True


PARTS = [Part(0, 1.5), Part(1, 4.0)]
START = {"stock": 0, "cash": 0, "due": (0, 0)}
TARIFFS = {
    0: {"fixed": 1.0, "each": 2.0},
    1: {"fixed": 0.0, "each": 3.0},
    2: {"each": 1.0, "fixed": 5.0},
}


def frozen(part, action, rng):
    if part.is_worn:
        return (PARTS[action % 2] if action else Part()), -part.price
    return replace(part.aged(by=rng.integers(2)), price=part.price * 1.5), 1.0


def copied(shop, action, rng):
    shop = copy.deepcopy(shop)
    shop.stock[action % 2] += rng.poisson(1)
    if action == 2:
        shop.is_open = not shop.is_open
        shop.part = shop.part.aged()
    return shop, shop.stock.sum() * shop.is_open


def literal(state, action, rng):
    if state["stock"] > 5:
        return dict(START), 0.0
    first, second = state["due"]
    cost = TARIFFS[action]["fixed"] + TARIFFS[action]["each"] * first
    return {
        "due": (second, action),
        "cash": state["cash"] - cost,
        "stock": state["stock"] + first,
    }, cost


def changed(state, action, rng):
    after = state.copy()
    after["stock"] += action
    after.update(cash=after["cash"] + 0.5)
    after = {**after, "due": (action, 0)} | {"stock": after["stock"] % 7}
    return dict(after, cash=min(after["cash"], 3)), state.get("debt", 1) + ("cash" in state)


def by_name(queues, action, rng):
    queues = dict(queues)
    longest = max(("left", "right"), key=lambda name: queues[name])
    queues["left" if action else "right"] += 2
    queues[longest] -= 1
    order = sorted([3, 1, 2], key=lambda item: -abs(item - action), reverse=True)
    return queues, sum(queues.values()) + order[0] + sum(
        n for side, n in queues.items() if side == "left"
    )


STARTS = {
    frozen: Part(),
    copied: Shop(Part(), np.zeros(2, int)),
    literal: START,
    changed: START,
    by_name: {"left": 0, "right": 0},
}


@pytest.mark.parametrize("step", STARTS, ids=lambda step: step.__name__)
def test_a_step_on_records_compiles_to_the_same_play(step):
    state = STARTS[step]
    fast, ours, theirs = compiled_once(step, state), new_generator(0), new_generator(0)
    for action in np.random.default_rng(0).integers(3, size=40).tolist():
        (found, paid), (state, reward) = fast(state, action, ours), step(state, action, theirs)
        assert type(found) is type(state)
        assert (state_vector(found).tolist(), paid) == (state_vector(state).tolist(), reward)


def test_a_helper_that_changes_its_argument_is_not_compiled_to_change_a_copy():
    def restock(state):
        state["stock"] = 9

    def step(state):
        after = dict(state)
        restock(after)
        return after["stock"]

    with pytest.raises(Exception, match="setitem"):
        compiled_once(step)(START)


def test_numbers_come_in_the_same_order_compiled():
    def round_trip(state, out):
        write_numbers(state, out)
        return read_numbers(state, out + 1)

    state = {"b": Shop(Part(1, 2.5), np.array([3, 4]), False), "a": (5, [6, 7])}
    found = compiled_once(round_trip)(state, out := np.zeros(8))
    assert out.tolist() == state_vector(state).tolist() == [5, 6, 7, 1, 2.5, 3, 4, 0]
    assert state_vector(found).tolist() == (out + 1).tolist()


def test_the_default_learner_compiles_a_dictionary_that_holds_a_dataclass():
    def step(state, action, rng):
        if action == "renew":
            return {"part": Part()}, -5.0, False
        part = state["part"].aged(rng.random() < 0.5 and state["part"].wear < 5)
        return {"part": part}, -part.wear, False

    machine = ns.Simulator(reset=lambda rng: {"part": Part()}, step=step, actions=["run", "renew"])
    found = ns.solve(machine, average=True, rng=0)
    best = ns.solve(ns.Model.from_simulator(machine), average=True)
    assert not [remark for remark in found.notes if "plain Python" in remark]
    assert found.score.mean == pytest.approx(best.score.mean, rel=0.02)
    assert found.policy.action({"part": Part(4)}) == "renew"
