"""Compiled arithmetic gives what Python gives, or raises so that Python takes over."""

import math  # noqa: F401
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nearsight as ns
from nearsight.jit.compiler import compiled_once

WHOLE = [
    *(f"({{i}} {sign} {{i}})" for sign in ("+", "-", "*", "*", "//", "%", "&", "^")),
    *("({i} ** ({i} % 9))", "({i} << {i} % 70)", "({i} >> {i} % 70)", "pow({i}, 3)"),
    *("(-{i})", "abs({i})", "min({i}, {i})", "max({i}, {i}, {i})", "sum([{i}, {i}])"),
    *("int({x})", "round({x})", "math.floor({x})", "round({i}, -2)", "divmod({i}, {i})[0]"),
    "({i} if {x} < {x} else {i})",
]
REAL = [
    *(f"({{x}} {sign} {{x}})" for sign in ("+", "-", "*", "/", "//", "%")),
    *("({i} * {x})", "(float({i}) / {i})", "min({x}, {x})", "max({x}, {x})", "abs({x})"),
    *("round({x}, 2)", "round({x}, -1)", "math.sqrt({x})", "math.log({x})", "math.exp({x})"),
    *("({x} ** 0.5 + 0.0)", "(1.0 * 2 ** ({i} % 9 - 1))"),
]
LEAVES = {"i": ["i", "j", "i", "j", "3", "-7", "50_000"], "x": ["x", "y", "0.5", "1.05"]}
INTEGERS = st.integers(-50, 50) | st.integers(-(2**63), 2**63 - 1) | st.integers(-(2**33), 2**33)
REALS = st.floats(-50, 50) | st.integers(-9999, 9999).map(lambda n: n / 1000) | st.floats()


def expression(rng, kind, depth):
    if depth == 0:
        return f"({rng.choice(LEAVES[kind])})"
    text = rng.choice(WHOLE if kind == "i" else REAL)
    for inner in "ix":
        while f"{{{inner}}}" in text:
            text = text.replace(f"{{{inner}}}", expression(rng, inner, rng.randrange(depth)), 1)
    return text


def generated(kind, templates):
    """Return a function that works out one of many expressions, their texts, and its twin."""
    rng = random.Random(0)
    texts = [text.format(i="i", x="x").replace("i,", "j,", 1) for text in templates]
    texts += [expression(rng, kind, 3) for _ in range(25)]
    lines = [f"if which == {at}: return {text}" for at, text in enumerate(texts)]
    exec("\n ".join(["def work(which, i, j, x, y):", *lines, "raise KeyError"]), scope := globals())
    return scope["work"], texts, compiled_once(scope["work"])


@pytest.fixture(scope="module", params=[("i", WHOLE), ("x", REAL)], ids=["whole", "real"])
def program(request):
    return generated(*request.param)


@settings(max_examples=60)
@given(INTEGERS, INTEGERS, REALS, REALS)
def test_long_runs_of_generated_arithmetic_never_differ(program, i, j, x, y):
    plain, texts, fast = program
    answered = 0
    for which, text in [*enumerate(texts)] * 10:
        try:
            found = fast(which, i, j, x, y)
        except (ArithmeticError, ValueError):
            continue
        expected, answered = plain(which, i, j, x, y), answered + 1
        if isinstance(expected, int):
            assert found == expected, (text, i, j, x, y)
            i, j = j, expected
        else:
            assert found == pytest.approx(expected, 1e-13, 0, True), (text, i, j, x, y)
            x, y = y, expected if abs(expected) < 1e9 else x
    assert answered > len(texts)


@given(st.integers(-(10**6), 10**6), st.integers(0, 3), st.sampled_from([1, 1.05, 0.95, 1 / 3]))
@settings(max_examples=300)
def test_rounding_agrees_with_python_and_with_numpy_or_is_left_to_them(count, digits, factor):
    number, fast = count * 5 / 10 ** (digits + 1) * factor, ROUND
    if round(number, digits) == round(np.float64(number), digits):
        assert fast(number, digits) == round(number, digits)
    else:
        with pytest.raises(ArithmeticError):
            fast(number, digits)


ROUND = compiled_once(lambda number, digits: round(number, digits))


def test_small_integers_of_numpy_do_not_widen():
    fast = compiled_once(lambda counts: counts[0] + counts[1])
    assert fast(np.array([60, 60], np.int8)) == 120
    with pytest.raises(OverflowError):
        fast(np.array([100, 100], np.int8))


def flags_added(which, levels, number):
    first, second, _ = levels
    if which == 0:
        return (levels[0] > 0) + (number > 0)
    if which == 1:
        return (first > 0) + (second > 5) + (second - first > 0)
    if which == 2:
        return (levels.sum() > 0) + (np.exp(number) > 1)
    if which == 3:
        return int(first > 0) + (second > 0) + sum([level > 0 for level in levels])
    return (number > 0) + (float(first) > 0) + (len(levels) > 0)


def test_booleans_add_up_as_numpy_or_python_would_add_them():
    fast, levels = compiled_once(flags_added), np.array([1, 2, 3])
    for which in range(5):
        assert fast(which, -levels, -1.0) == flags_added(which, -levels, -1.0)
    for which in (0, 1, 2):
        assert flags_added(which, levels, 1.0) is np.True_
        with pytest.raises(ArithmeticError, match="count them"):
            fast(which, levels, 1.0)
    assert [fast(which, levels, 1.0) for which in (3, 4)] == [5, 3]


def score(reward, steps):
    """The total of a long run, which is compiled while nothing has yet gone wrong."""
    simulator = ns.Simulator(
        reset=lambda rng: 0, step=lambda t, action, rng: (t + 1, reward(t, rng), False), actions=1
    )
    return ns.evaluate(simulator, lambda t: 0, horizon=steps, episodes=2, rng=0).mean


LATE = 120_000


@pytest.mark.parametrize(
    "reward",
    [
        lambda t, rng: 100 * 2 ** (LATE - 1 - t) if t >= LATE else 0,
        lambda t, rng: t**4 / (50_000**4 // 7 + t**4) if t >= LATE else 0,
    ],
    ids=["negative power", "overflow"],
)
def test_arithmetic_that_first_goes_wrong_late_is_scored_as_python_would(reward):
    exact = sum(reward(t, None) for t in range(LATE, LATE + 10))
    assert score(reward, LATE + 10) == pytest.approx(exact)


def unassigned(t, rng):
    if t < LATE:
        reward = 1.0
    return reward


@pytest.mark.parametrize(
    ("reward", "error"),
    [(lambda t, rng: rng.binomial(3, t / LATE), ValueError), (unassigned, UnboundLocalError)],
)
def test_a_mistake_that_is_first_met_late_raises_pythons_own_error(reward, error):
    with pytest.raises(error):
        score(reward, LATE + 10)
