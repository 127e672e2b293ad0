import inspect
import math
import random
from collections import Counter, namedtuple
from dataclasses import make_dataclass

import numpy as np
import pytest
from coded_models import lost_sales, rows_of
from numba import njit
from scipy import stats

import nearsight as ns


def drawing(draw, **given):
    """A simulator whose first step goes to the state `draw(rng)`."""

    def step(state, action, rng):
        return (draw(rng), 0.0, False) if state == "start" else (state, 0.0, True)

    return ns.Simulator(**{"reset": lambda rng: "start", "step": step, "actions": 1} | given)


def chances_of(draw):
    return rows_of(ns.Model.from_simulator(drawing(draw)))["start", 0][0]


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda rng: rng.integers(4), stats.randint(0, 4)),
        (lambda rng: rng.integers(-2, high=3, endpoint=True), stats.randint(-2, 4)),
        (lambda rng: rng.choice(3), stats.randint(0, 3)),
        (lambda rng: rng.poisson(4.5), stats.poisson(4.5)),
        (lambda rng: rng.poisson(0), stats.randint(0, 1)),
        (lambda rng: rng.poisson(lam=900), stats.poisson(900)),
        (lambda rng: rng.binomial(30, 0.1), stats.binom(30, 0.1)),
        (lambda rng: rng.binomial(5, 1), stats.randint(5, 6)),
        (lambda rng: rng.binomial(2000, 0.7), stats.binom(2000, 0.7)),
        (lambda rng: rng.binomial(2000, 0.999), stats.binom(2000, 0.999)),
        (lambda rng: rng.geometric(0.3), stats.geom(0.3)),
        (lambda rng: rng.poisson([1.0, 0.5]).sum(), stats.poisson(1.5)),
        (lambda rng: rng.binomial(rng.poisson(3), 0.5), stats.poisson(1.5)),
        (lambda rng: (rng.random(4) < 0.3).sum(), stats.binom(4, 0.3)),
        (lambda rng: rng.integers(0, 2, 3).sum(), stats.binom(3, 0.5)),
        (lambda rng: rng.choice([0, 1], 3, p=[0.6, 0.4]).sum(), stats.binom(3, 0.4)),
        (lambda rng: rng.choice([0, 0, 0, 1, 1], 2, replace=False).sum(), stats.hypergeom(5, 2, 2)),
        (lambda rng: next(n for n in range(1, 999) if rng.random() < 0.4), stats.geom(0.4)),
    ],
)
def test_draws_have_their_distributions(draw, law):
    found = chances_of(draw)
    assert list(found.values()) == pytest.approx(law.pmf(list(found)), rel=1e-9, abs=1e-10)
    assert sum(found.values()) == pytest.approx(1, abs=1e-13)


def next_event(rng):
    clock = rng.random() * 10
    for event, rate in enumerate([1, 0, 2, 7]):
        clock -= rate
        if clock < 0:
            return event
    raise AssertionError


@pytest.mark.parametrize(
    "draw",
    [
        next_event,
        lambda rng: rng.choice(4, p=[0.1, 0, 0.2, 0.7]),
        lambda rng: np.searchsorted(np.cumsum([0.1, 0, 0.2, 0.7]), rng.random()),
        lambda rng: (rng.uniform(5, 6) > np.array([5.1, 5.1, 5.3])).sum(),
        lambda rng: 3 if (u := 1 - rng.random()) <= 0.7 else 2 if np.float64(0.9) > u else 0,
    ],
)
def test_one_uniform_draw_is_held_to_its_earlier_answers(draw):
    assert chances_of(draw) == pytest.approx({0: 0.1, 2: 0.2, 3: 0.7})


def test_only_endless_draws_are_cut_and_that_is_noted():
    rare = ns.Model.from_simulator(
        drawing(lambda rng: rng.binomial(20, 0.01) + (rng.random() < 1e-20))
    )
    assert (rare.n_states, rare.notes) == (23, ())
    line = inspect.currentframe().f_lineno + 1
    (note,) = ns.Model.from_simulator(drawing(lambda rng: rng.geometric(0.5))).notes
    assert f"rng.geometric (test_from_simulator.py, line {line})" in note
    assert f"at most {0.5**40:.1e}" in note


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(),
        lambda rng: rng.permutation(3),
        lambda rng: rng.random(),
        lambda rng: (1, 2 * rng.uniform(0, 3)),
        lambda rng: int(rng.random() * 3),
        lambda rng: np.log(rng.random()) < -1,
        lambda rng: math.sqrt(rng.random()) < 0.5,
        lambda rng: rng.random() < rng.random(),
        lambda rng: np.array([1.0, rng.random()]),
        lambda rng: rng.integers(2**32),
    ],
)
def test_other_draws_are_refused_by_their_line(draw):
    place = rf"\(test_from_simulator.py, line {draw.__code__.co_firstlineno}\)"
    with pytest.raises(ns.InputError, match=f"state 'start', action 0: .*{place}.* tune "):
        chances_of(draw)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"step": lambda s, a, rng: (s, rng.random(), False)}, "rng.random .* cannot be listed"),
        ({"step": lambda s, a, rng: (s, 0)}, r"step must return \(next_state"),
        ({"step": lambda s, a, rng: (s, 0, np.random.rand() < 1e-9)}, "draw nothing except"),  # noqa: NPY002
        ({"reset": lambda rng: rng.normal()}, "rng.normal cannot be listed"),
        ({"legal": lambda s: [s == "start"]}, "no action is legal in state 1"),
        ({"explicit_states": False}, "only go on from its last state"),
    ],
)
def test_what_has_no_model_is_refused(given, words):
    with pytest.raises(ns.InputError, match=words):
        ns.Model.from_simulator(drawing(lambda rng: 1, **given))


def test_a_random_reset_is_the_start_distribution():
    simulator = drawing(None, reset=lambda rng: rng.integers(2) + rng.integers(2), discount=0.5)
    model = ns.Model.from_simulator(simulator)
    assert (model.start.tolist(), model.discount) == ([0.25, 0.5, 0.25], 0.5)


def test_listed_outcomes_are_used_in_the_place_of_step():
    simulator = drawing(
        lambda rng: rng.normal(), outcomes=lambda state, action: [(1.0, "start", 2.0, False)]
    )
    assert rows_of(ns.Model.from_simulator(simulator)) == {("start", 0): ({"start": 1}, 2, 0)}


def test_draws_inside_the_users_own_kernels_are_followed():
    demand = njit(lambda rng: rng.binomial(2, 0.5))
    assert chances_of(lambda rng: demand(rng)) == {0: 0.25, 1: 0.5, 2: 0.25}


@pytest.mark.parametrize(
    ("wrap", "components"),
    [
        (lambda n: np.array([n, 0]), ("state_0", "state_1")),
        (lambda n: {0: n, "day": 0}, ("0", "day")),
    ],
)
def test_an_exact_policy_plays_on_its_simulator(wrap, components):
    def step(state, order, rng):
        sold = min(state[0], rng.poisson(1.5))
        return wrap(min(state[0] - sold + order, 4)), 2.0 * sold - order, rng.random() < 0.2

    shop = ns.Simulator(reset=lambda rng: wrap(0), step=step, actions=3, discount=1)
    model = ns.Model.from_simulator(shop)
    assert (model.states.tolist(), model.components) == ([(n, 0) for n in range(5)], components)
    solution = ns.solve(model)
    played = ns.evaluate(shop, solution.policy, episodes=2000, rng=0)
    assert played.mean == pytest.approx(solution.score.mean, abs=4 * played.stderr)


@pytest.mark.parametrize(
    ("lead_time", "demand", "most", "cost"),
    [
        (1, lambda rng: rng.geometric(1 / 6) - 1, 15, 9.82),
        (2, lambda rng: rng.poisson(5), 18, 4.40),
    ],
)
def test_lost_sales_has_its_published_optimum(lead_time, demand, most, cost):
    simulator = lost_sales(lead_time, 4, demand, most_order=8, most_stock=most)
    solution = ns.solve(ns.Model.from_simulator(simulator), average=True)
    assert -solution.score.mean == pytest.approx(cost, abs=0.005)


def value_of(step, start, **given):
    simulator = ns.Simulator(reset=lambda rng: start, step=step, **{"actions": 1} | given)
    return ns.solve(ns.Model.from_simulator(simulator), discount=1).score.mean


def test_a_counter_that_drops_its_zeros_keeps_its_states_apart():
    def sell(stock, kind, rng):
        left = stock - Counter([kind])
        return left, {"cheap": 1, "dear": 10}[kind], not left

    kinds = ["cheap", "dear"]
    start, legal = Counter(cheap=2, dear=2), lambda stock: [stock[kind] > 0 for kind in kinds]
    assert value_of(sell, start, actions=kinds, legal=legal) == pytest.approx(22)


@pytest.mark.parametrize(
    ("idle", "busy"),
    [
        ({"a": 1}, {"b": 1}),
        ({"a": 1}, (1,)),
        *(
            tuple(make(name, ["jobs"])(1) for name in ("Idle", "Busy"))
            for make in (make_dataclass, namedtuple)
        ),
        tuple((namedtuple(name, "jobs")(1), 0) for name in ("Idle", "Busy")),
    ],
)
def test_states_with_equal_values_and_other_names_are_not_merged(idle, busy):
    def step(state, action, rng):
        is_busy = repr(state) == repr(busy)
        return busy, 10 if is_busy else 1, is_busy

    assert value_of(step, idle) == pytest.approx(11)


@pytest.mark.parametrize(
    ("reward", "mean"),
    [
        (lambda rng: rng.integers(3) * rng.random() == 0, 1 / 3),
        (lambda rng: rng.integers(3) * rng.random() != 0, 2 / 3),
        (lambda rng: isinstance(rng.random(), float), 1),
        (lambda rng: rng.integers([0, 1], [3, 4]).sum(), 3),
        (lambda rng: rng.choice([[1, 3], [5, 9]], axis=1)[1], 7),
        (lambda rng: rng.choice(3, 2, replace=False, shuffle=False)[0], 0.5),
    ],
)
def test_unusual_uses_of_draws_have_their_true_means(reward, mean):
    assert value_of(lambda state, action, rng: (0, reward(rng), True), 0) == pytest.approx(mean)


DICE = np.random.default_rng(1)


def forgiving(state, action, rng):
    try:
        return 0, rng.normal(), True
    except Exception:
        return 0, 0.0, True


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"step": forgiving}, "rng.normal cannot be listed"),
        ({"step": lambda s, a, rng: (s, type(rng.random()) is float, True)}, "real play gives"),
        ({"step": lambda s, a, rng: (s, DICE.random() < 1e-9, True)}, "a generator of its own"),
        (
            {"step": lambda s, a, rng: (s, np.random.default_rng().random() < 1e-9, True)},
            "of its own",
        ),
        ({"reset": lambda rng: random.randrange(5)}, "reset uses np.random or random"),
    ],
)
def test_draws_that_listing_cannot_follow_are_refused(given, cause):
    usual = {"reset": lambda rng: 0, "step": lambda s, a, rng: (s, 0, True), "actions": 1}
    with pytest.raises(ns.InputError, match=cause):
        ns.Model.from_simulator(ns.Simulator(**usual | given))


def test_a_rare_draw_from_another_generator_is_refused_before_learning():
    def step(state, action, rng):
        return 0, -1000.0 * (DICE.random() < 1e-6), False

    with pytest.raises(ns.InputError, match="a generator of its own"):
        ns.check_simulator(ns.Simulator(reset=lambda rng: 0, step=step, actions=1))


def test_a_policy_for_a_horizon_takes_an_array():
    simulator = ns.Simulator(
        reset=lambda rng: np.zeros(2, int), step=lambda s, a, rng: (1 - s, a, False), actions=2
    )
    policy = ns.solve(ns.Model.from_simulator(simulator), horizon=3).policy
    assert policy.action(np.ones(2, int), step=1) == 1


def test_one_outcome_past_the_limit_is_refused_in_the_first_step():
    calls = []

    def outcomes(state, action):
        calls.append(state)
        return [(1 / 50_001, at, 0.0) for at in range(50_001)]

    with pytest.raises(ns.InputError, match="over 50,000 outcomes"):
        ns.solve(ns.Simulator(reset=lambda rng: 0, outcomes=outcomes, actions=2), discount=0.9)
    assert len(calls) == 1
