"""The bounds that need only numbers."""

import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearsight import theory
from nearsight.core.errors import InputError

FIGURE_2 = {"discount": 0.9, "epsilon": 0.01, "max_reward": 10}
TETRIS = {"planning_discount": 0.89, "discount": 0.99, "rate": 0.4}
below_one = st.floats(0, 0.99)


def test_discount_error_is_the_gap_between_two_geometric_series():
    discounts = {"planning_discount": 0.5, "discount": 0.9}
    assert theory.discount_error_bound(**discounts, max_reward=1) == pytest.approx(10 - 2)
    assert theory.discount_error_bound(**discounts, max_reward=1, min_reward=-3) == pytest.approx(
        24
    )
    assert theory.discount_error_bound(**discounts, max_reward=-1, min_reward=-3) == pytest.approx(
        24
    )


def test_theorem_2_for_tetris():
    bound = theory.discount_error_bound(planning_discount=0.89, discount=0.99, max_reward=4)
    assert bound == pytest.approx(363.636364)


@pytest.mark.parametrize(("planning", "bound"), [(0, 90), (0.5, 80.8), (0.8, 70), (0.9, 180)])
def test_global_bound_of_figure_2(planning, bound):
    assert theory.global_bound(planning_discount=planning, **FIGURE_2) == pytest.approx(bound)


def test_figure_2_has_its_minimum_where_proposition_6_says():
    best = theory.global_bound_discount(discount=0.9, epsilon=0.01)
    assert best == pytest.approx(0.774236, abs=1e-6)
    assert theory.global_bound(planning_discount=best, **FIGURE_2) == pytest.approx(
        69.162681, abs=1e-6
    )


@pytest.mark.parametrize(
    ("epsilon", "root"),
    [
        (0, 1),
        (1e-4, 0.975704),
        (1e-3, 0.924515),
        (0.1, 0.4),
        (0.25, 0.177124),
        (0.5, 0),
        (1e90, 0),
    ],
)
def test_proposition_6_is_clipped_to_the_discounts_allowed(epsilon, root):
    assert theory.global_bound_discount(discount=1, epsilon=epsilon) == pytest.approx(
        root, abs=1e-6
    )
    assert theory.global_bound_discount(discount=0.3, epsilon=epsilon) == pytest.approx(
        min(root, 0.3), abs=1e-6
    )


@given(below_one, st.floats(0, 1))
def test_no_planning_discount_beats_proposition_6(discount, epsilon):
    def bound(planning):
        return theory.global_bound(
            planning_discount=planning, discount=discount, epsilon=epsilon, max_reward=1
        )

    best = theory.global_bound_discount(discount=discount, epsilon=epsilon)
    assert bound(best) <= min(map(bound, np.linspace(0, discount, 50))) + 1e-9


@pytest.mark.parametrize(
    ("discount", "threshold"), [(0.5, 0.0625), (0.9, 0.00178571), (0.99, 1.67785e-5)]
)
def test_a_lower_discount_is_chosen_exactly_above_the_threshold(discount, threshold):
    assert theory.epsilon_threshold(discount=discount) == pytest.approx(threshold, rel=1e-5)
    assert theory.global_bound_discount(discount=discount, epsilon=threshold * 0.999) == discount
    assert theory.global_bound_discount(discount=discount, epsilon=threshold * 1.001) < discount


@pytest.mark.parametrize(("method", "start"), [("value-iteration", 12), ("policy-iteration", 3)])
def test_approximation_bound_moves_from_its_start_to_equation_1(method, start):
    def bound(**run):
        return theory.approximation_error_bound(
            planning_discount=0.8, error_span=0.1, method=method, **run
        )

    assert bound() == pytest.approx(0.8 * 0.1 / 0.2**2)
    assert bound(iterations=0, start_error=3) == pytest.approx(start)
    assert bound(iterations=2, start_error=3) == pytest.approx(0.64 * start + 0.36 * 2)
    assert bound(iterations=500, start_error=3) == pytest.approx(bound())


@pytest.mark.parametrize("error", [0.1, 1, 5])
def test_equation_1_is_weaker_than_the_trivial_bound_past_a_known_discount(error):
    crossing = 1 / (1 + 2 * error)
    standard = theory.approximation_error_bound(planning_discount=crossing, error_span=2 * error)
    assert standard == pytest.approx(theory.trivial_bound(discount=crossing, max_reward=1))


@pytest.mark.parametrize(
    ("planning", "discount", "rate", "burst", "window", "prefix"),
    [
        (0.5, 0.9, 0.25, 0.75, 2.453, 2.666),
        (0.89, 0.99, 0.4, 0, 36.363636, 38.165966),
        (0.89, 0.99, 0.4, 18, 49.414899, 51.217229),
    ],
)
def test_sparse_reward_bounds(planning, discount, rate, burst, window, prefix):
    given = {"planning_discount": planning, "discount": discount, "rate": rate, "burst": burst}
    assert theory.sparse_reward_bound(**given) == pytest.approx(window, abs=1e-6)
    assert theory.sparse_reward_bound(**given, every_state=False) == pytest.approx(prefix, abs=1e-6)


@given(below_one, st.floats(0, 1))
def test_a_burst_alone_costs_the_largest_weight_that_any_step_loses(discount, share):
    planning, steps = share * discount, np.arange(2000)
    bound = theory.sparse_reward_bound(
        planning_discount=planning, discount=discount, rate=0, burst=1
    )
    assert bound == pytest.approx((discount**steps - planning**steps).max(), abs=1e-12)


def test_neighbouring_discounts_have_a_tiny_sparse_bound():
    planning = math.nextafter(0.9, 0)
    bound = theory.sparse_reward_bound(planning_discount=planning, discount=0.9, rate=1, burst=1)
    assert 0 < bound < 1e-13


@pytest.mark.parametrize("min_reward", [0, -2])
def test_saving_the_whole_allowance_for_the_peak_attains_the_bound_from_one_state(min_reward):
    steps, rate, burst = np.arange(400), 0.25, 0.75
    rewards = np.where(steps < 3, min_reward, rate)
    rewards[3] = burst + 4 * rate - 3 * min_reward
    bound = theory.sparse_reward_bound(
        planning_discount=0.5,
        discount=0.9,
        rate=rate,
        burst=burst,
        every_state=False,
        min_reward=min_reward,
    )
    assert bound == pytest.approx(rewards @ (0.9**steps - 0.5**steps))


def test_break_even_epsilon_for_tetris():
    assert theory.break_even_epsilon(**TETRIS, burst=0, every_state=False) == pytest.approx(
        0.419826, 1e-5
    )
    assert theory.break_even_epsilon(**TETRIS, burst=18) == pytest.approx(0.543564, 1e-5)


@pytest.mark.parametrize(
    ("bound", "given"),
    [
        (theory.discount_error_bound, {"planning_discount": 0.5, "max_reward": 1}),
        (theory.trivial_bound, {"max_reward": 1}),
        (theory.global_bound, {"planning_discount": 0.5, "epsilon": 0.1, "max_reward": 1}),
        (theory.residual_bound, {"planning_discount": 0.5, "residual_span": 1, "max_reward": 1}),
        (theory.sparse_reward_bound, {"planning_discount": 0.5, "rate": 1, "burst": 1}),
        (theory.break_even_epsilon, {"planning_discount": 0.5, "rate": 1, "burst": 1}),
    ],
)
def test_at_discount_1_a_bound_says_that_it_does_not_apply(bound, given):
    with pytest.raises(InputError, match="does not apply at discount 1"):
        bound(discount=1, **given)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"planning_discount": 0.95}, "must not exceed the discount"),
        ({"epsilon": -0.1}, "epsilon must be"),
        ({"epsilon": math.nan}, "epsilon must be"),
        ({"max_reward": math.inf}, "max_reward must be"),
        ({"max_reward": -1}, "give the least reward as min_reward"),
    ],
)
def test_broken_assumptions_are_named(change, message):
    with pytest.raises(InputError, match=message):
        theory.global_bound(**{"planning_discount": 0.5, **FIGURE_2, **change})


def test_a_finite_run_needs_its_starting_error():
    with pytest.raises(InputError, match="start_error"):
        theory.approximation_error_bound(planning_discount=0.5, error_span=1, iterations=3)


def test_bounds_from_numbers_load_no_compiler():
    script = (
        "import sys; from nearsight.theory import global_bound, sparse_reward_bound; "
        "sys.exit('numba' in sys.modules or 'scipy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
