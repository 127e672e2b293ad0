"""The plain search is the readable twin of the compiled one."""

import enum
import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest

import nearsight as ns
from nearsight.models import blocks, compiled_search, state_search


@pytest.fixture
def compiling(monkeypatch):
    """Compile after one short block, with so little room that everything has to grow."""

    def start():
        monkeypatch.setattr("nearsight.models.plain_search._BLOCK_EFFORT", 300)
        monkeypatch.setattr(state_search, "COMPILING_EFFORT", 0)
        monkeypatch.setattr(state_search, "_COMPILED_BREADTH", 1000)
        monkeypatch.setattr(blocks, "_WORTH_A_KERNEL", 0)
        for name in ("_FIRST_STATES", "_FIRST_LINES", "_FIRST_ENTRIES"):
            monkeypatch.setattr(compiled_search, name, 4)

    return start


def assert_same(found, wanted):
    assert found.outcomes is None, "it was not compiled"
    assert found.states.tolist() == wanted.states.tolist()
    assert repr(found.states[-1]) == repr(wanted.states[-1])
    assert found.actions.tolist() == wanted.actions.tolist()
    assert (found.components, found.notes) == (wanted.components, wanted.notes)
    for name in ("start", "rewards", "endings", "first_row", "row_actions"):
        np.testing.assert_array_equal(getattr(found, name), getattr(wanted, name))
    for name in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(*(getattr(m.transitions, name) for m in (found, wanted)))


class Mode(enum.Enum):
    RUN = 2
    IDLE = 1


class Plant(NamedTuple):
    age: int
    level: float
    broken: bool
    mode: Mode


def wear(plant, move):
    older = min(plant.age + move[0], 60 if plant.age < 100 else 10**9)
    if plant.age == 190:
        yield 0.5, plant, 0.0, False
    yield 0.1, plant, -5.0, True
    yield (
        0.3,
        Plant(older, -plant.level, not plant.broken, Mode.RUN),
        1.0 / (plant.age - 290),
        False,
    )
    yield 0.0, Plant(-1, 0.0, False, Mode.RUN), 0.0, False
    for _ in range(3):
        yield 0.2, plant._replace(age=older, level=move[1] / 2, mode=Mode.IDLE), plant.level, False


def moves(plant):
    return [(1, setting) for setting in range(plant.age % 100 // 20 + 1, -1, -1)]


def plant_model(age, **given):
    start = Plant(age, 0.0, False, Mode.RUN)
    return ns.Model.from_function(wear, start=start, actions=moves, **given)


def test_a_function_gives_the_same_model_to_the_last_bit(compiling):
    plain = plant_model(0)
    compiling()
    assert_same(plant_model(0), plain)


def test_late_mistakes_are_named_as_in_python(compiling):
    compiling()
    with pytest.raises(ns.InputError, match=r"age=190.*action \(1, 5\) has prob.* sum to 1.5"):
        plant_model(100)
    with pytest.raises(ZeroDivisionError) as caught:
        plant_model(200)
    assert "age=290" in caught.value.__notes__[0]
    with pytest.raises(
        ns.InputError, match=r"than 9,000 states; still growing: age \(380 to \d+\)\."
    ):
        plant_model(380, max_states=9000)


def trade(state, order, rng):
    after, clock = state.copy(), 2 * rng.random() - 1
    after[0] = min(max(state[0] + order - rng.geometric(0.99), 0), 5)
    if clock < -0.5:
        after[1] = min(rng.binomial(state[0], 0.6), 2)
    elif 0.25 >= clock:  # noqa: SIM300
        after[1] = rng.choice(3, p=(0.5, 0.0, 0.5)) * rng.integers(2)
    return after, float(state[0] - order), state[1] == 2, state[0] == 5


def test_a_simulator_gives_the_same_model_to_the_last_bit(compiling):
    simulator = ns.Simulator(
        reset=lambda rng: np.array([rng.integers(2), 0]),
        step=trade,
        actions=[2, 0],
        legal=lambda state: (state[0] < 5, True),
    )
    plain = ns.Model.from_simulator(simulator)
    compiling()
    assert_same(ns.Model.from_simulator(simulator), plain)
    assert "truncates" in plain.notes[1]


@dataclass(frozen=True)
class Shelf:
    stock: int
    is_open: bool


@pytest.mark.parametrize(
    ("start", "read", "make"),
    [
        (Shelf(0, True), lambda shelf: shelf.stock, lambda stock: Shelf(stock, stock > 3)),
        ({"z": 0, "a": 1}, lambda shelf: shelf["z"], lambda stock: {"z": stock, "a": stock % 2}),
    ],
    ids=["dataclass", "dictionary"],
)
def test_records_give_the_same_model_compiled(compiling, start, read, make):
    def step(shelf, order, rng):
        return make((read(shelf) + order + rng.integers(3)) % 40), 1.0, False

    simulator = ns.Simulator(reset=lambda rng: start, step=step, actions=2)
    plain = ns.Model.from_simulator(simulator)
    compiling()
    assert_same(ns.Model.from_simulator(simulator), plain)


def test_a_tuple_made_from_a_list_compiles(compiling):
    def events(jobs, action):
        after = list(jobs)
        after[action] = (after[action] + 1) % 20
        return [(2.0, tuple(after), 1), (0.5, (jobs[1], jobs[0]), 0)]

    def build():
        return ns.Model.from_function(
            events, start=(0, 0), actions=2, rates=True, reward_rate=lambda jobs, _: jobs[0]
        )

    plain = build()
    compiling()
    assert_same(build(), plain)


SHIFTS, WALLS, CHANCES = {"up": 1, "down": -1}, {(2, 2), (3, 1)}, {0: 0.25, 2: 0.75}


def gusts(cell, shift):
    if cell in WALLS:
        return [(1, cell, 0)]
    return [(0.5, ((cell[0] + shift) % 9, cell[1]), 0.5), (0.5, cell[::-1], -1.0)]


def sail(cell, heading):
    first, *rest = cell
    for turns, heads in itertools.product(range(2), range(3)):
        for drift, chance in CHANCES.items():
            share = chance * math.comb(2, heads) / 4 / math.factorial(2)
            moved = tuple((part + turns * drift) % 9 for part in cell)
            paid = sum(part * heads for part in rest) - first
            yield from ((share * p, to, r + paid) for p, to, r in gusts(moved, SHIFTS[heading]))


def test_everyday_python_that_numba_lacks_compiles(compiling):
    plain = ns.Model.from_function(sail, start=(0, 0), actions=list(SHIFTS))
    compiling()
    assert_same(ns.Model.from_function(sail, start=(0, 0), actions=list(SHIFTS)), plain)


@pytest.mark.parametrize(
    ("outcomes", "reason"),
    [
        (lambda n, a: [(1, min(n + 1, 400), Fraction(2))], "Fraction"),
        (lambda n, a: [(1, min(n + 1, 400), 2 * (2**62 * (n > 300) * 4 > 0))], "outgrows its bits"),
    ],
)
def test_what_does_not_compile_rightly_is_built_in_python(compiling, outcomes, reason):
    compiling()
    model = ns.Model.from_function(outcomes, start=0, actions=1)
    assert (model.n_states, model.rewards[-1]) == (401, 2)
    assert "plain Python" in model.notes[0]
    assert reason in model.notes[0]
