"""What a `Box` allows, and how it is refused, projected on and listed."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nearsight as ns
from nearsight.simulation.action_spaces import BoxActions


def counter(box, allowed=None):
    """Its state counts the steps, up to 5."""
    return ns.Simulator(
        reset=lambda rng: 0,
        step=lambda state, action, rng: (min(state + 1, 5), float(np.sum(action)), False),
        actions=box,
        allowed=allowed,
    )


@pytest.mark.parametrize(
    ("box", "allowed", "words"),
    [
        (ns.Box(0, lambda state: 2 - state), None, "state 3 the Box is empty"),
        (ns.Box(0.2, 0.8, integer=True), None, "state 0 the Box is empty"),
        (ns.Box(0, np.inf), None, "state 0 the Box is empty or infinite"),
        (ns.Box((0, 0), (1, 1, 1)), None, "state 0, each end of the Box must be one number or 3"),
        (ns.Box(0, lambda state: [1] * (2 + state)), None, "state 1, each end"),
        (ns.Box(0, lambda state: None), None, "state 0 the ends of the Box are 0 and None"),
        (ns.Box(0, (3, 3)), lambda state, action: state != 4, "no allowed action in state 4"),
    ],
)
def test_a_faulty_box_is_refused_with_its_state(box, allowed, words):
    with pytest.raises(ns.InputError, match=words):
        ns.solve(counter(box, allowed), discount=0.9)


@pytest.mark.parametrize("action", [(4, 0), (0.5, 0), (2, 2), (1,)])
def test_a_rule_may_not_leave_the_allowed_actions(action):
    problem = counter(ns.Box(0, (3, 3), integer=True), lambda state, action: sum(action) < 4)
    with pytest.raises(ns.InputError, match="outside the Box or not allowed"):
        ns.evaluate(problem, lambda state: action, discount=0.5)


LIMITS = [
    lambda state, action: sum(action) <= 7,
    lambda state, action: sum(action) >= 20,
    lambda state, action: sum(one**2 for one in action) <= 9,
]
WHOLE_LIMITS = [lambda state, action: sum(action) == 11, lambda state, action: sum(action) % 6 == 1]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(-20, 20), min_size=3, max_size=3),
    st.sampled_from([*product(LIMITS, (False, True)), *product(WHOLE_LIMITS, [True])]),
)
def test_a_projection_is_allowed_and_leaves_allowed_actions_alone(numbers, limit):
    space = BoxActions(counter(ns.Box(-2, (9, 9, 9), limit[1]), limit[0]))
    project, ends = space.projector(), space.end_finder()(0)
    action = project(0, ends, np.array(numbers))
    assert space.checker()(0, action) == action == project(0, ends, np.array(action, float))


@pytest.mark.parametrize("integer", [False, True])
def test_an_excess_is_taken_in_proportion_from_the_numbers_that_cause_it(integer):
    box = ns.Box(0, (99, 99, 99), integer)
    space = BoxActions(counter(box, lambda state, action: sum(action[1:]) <= 30))
    action = space.projector()(0, space.end_finder()(0), np.array([50.0, 40.0, 20.0]))
    assert action == pytest.approx((50, 20, 10), abs=1e-3)


def test_a_model_lists_the_allowed_whole_actions_of_each_state():
    box = ns.Box(0, lambda state: (state, 2), integer=True)
    problem = counter(box, lambda state, action: action[0] != action[1])
    built = ns.Model.from_function(
        lambda state, action: [(1.0, *problem.step(state, action, None)[:2])],
        start=0,
        actions=box,
        allowed=problem.allowed,
    )
    for model in (built, ns.Model.from_simulator(problem)):
        assert model.n_rows == sum(3 * (state + 1) - min(state + 1, 3) for state in range(6))
        policy = ns.solve(model, discount=0.5).policy
        assert [policy[state] for state in (0, 1, 5)] == [(0, 2), (1, 2), (5, 2)]


def test_a_model_obeys_allowed_for_listed_actions():
    model = ns.Model.from_simulator(counter([1, 2, 3], lambda state, action: action <= state + 1))
    assert [ns.solve(model, discount=0.5).policy[state] for state in range(4)] == [1, 2, 3, 3]


@pytest.mark.parametrize(
    ("box", "words"),
    [(ns.Box(0, 1), "real numbers"), (ns.Box(0, [9] * 9, integer=True), "too many to list")],
)
def test_a_model_refuses_a_box_that_cannot_be_listed(box, words):
    with pytest.raises(ns.InputError, match=words):
        ns.Model.from_simulator(counter(box))
