"""Each bound against the exactly computed quantity that it limits."""

import numpy as np
import pytest
from hypothesis import given
from small_models import dense_optimal_values, model_of
from theory_cases import (
    ROUNDING,
    backup,
    discounts,
    random_case,
    reference_model,
    reward_limits,
    seeds,
    shares,
    span,
    stay_or_climb,
    stream,
    true_loss,
    true_values,
)

from nearsight import theory


def gain_in_value(model, planning, discount):
    return dense_optimal_values(model, discount) - dense_optimal_values(model, planning)


def planned_exactly(model, planning):
    return backup(model, dense_optimal_values(model, planning), planning)[1]


def test_the_split_of_the_reference_model():
    split = theory.split_loss(
        reference_model(), {0: 0, 1: 1, 2: 0}, planning_discount=0.5, discount=0.9
    )
    assert (split.loss, split.discount_error) == pytest.approx((1.069782, 3.582725), abs=1e-6)
    assert split.approximation_error == pytest.approx(0, abs=1e-9)
    assert split.bound == pytest.approx(3.582725 + 0.3 * 8, abs=1e-6)


@given(seeds, discounts, shares)
def test_the_split_bounds_the_loss_of_any_policy(seed, discount, share):
    model, fitted = random_case(seed)
    policy, planning = backup(model, fitted, 1)[1], share * discount
    split = theory.split_loss(model, policy, planning_discount=planning, discount=discount)
    assert split.loss == pytest.approx(true_loss(model, policy, discount), abs=ROUNDING)
    assert split.approximation_error == pytest.approx(
        true_loss(model, policy, planning), abs=ROUNDING
    )
    assert split.loss <= split.bound + ROUNDING


@given(seeds, discounts, shares)
def test_bounds_on_the_discount_error_hold(seed, discount, share):
    model, _ = random_case(seed)
    pair = {"planning_discount": share * discount, "discount": discount}
    gain = gain_in_value(model, *pair.values())
    rate, burst = theory.reward_rate(model, **pair)
    sparse = theory.sparse_reward_bound(**pair, rate=rate, burst=burst)
    limits = reward_limits(model)
    one_state = theory.sparse_reward_bound(
        **pair, rate=rate, burst=burst, every_state=False, min_reward=limits["min_reward"]
    )
    dense = theory.discount_error_bound(**pair, **limits)
    assert theory.reward_range(model) == tuple(limits.values())
    assert np.abs(gain).max() <= dense + ROUNDING
    assert gain.max() - ROUNDING <= sparse <= min(dense, one_state) + ROUNDING


@given(seeds, discounts, shares)
def test_the_residual_bound_holds_for_the_greedy_policy(seed, discount, share):
    model, fitted = random_case(seed)
    backed_up, policy = backup(model, fitted, share * discount)
    bound = theory.residual_bound(
        planning_discount=share * discount,
        discount=discount,
        residual_span=span(model, backed_up - fitted),
        **reward_limits(model),
    )
    trivial = theory.trivial_bound(discount=discount, **reward_limits(model))
    assert true_loss(model, policy, discount) <= min(bound, trivial) + ROUNDING


@given(seeds, discounts, shares)
def test_noisy_value_iteration_obeys_its_bound_at_every_iteration(seed, planning, size):
    model, values = random_case(seed)
    rng = np.random.default_rng(seed)
    start = span(model, dense_optimal_values(model, planning) - values)
    for done in range(12):
        backed_up, policy = backup(model, values, planning)
        bound = theory.approximation_error_bound(
            planning_discount=planning, error_span=2 * size, iterations=done, start_error=start
        )
        assert true_loss(model, policy, planning) <= bound + ROUNDING
        values = backed_up + rng.choice([-size, size], model.n_states) * ~model.terminal


@given(seeds, discounts, shares)
def test_noisy_policy_iteration_obeys_its_bound_at_every_iteration(seed, planning, size):
    model, values = random_case(seed)
    rng, policy = np.random.default_rng(seed), backup(model, values, 1)[1]
    start = max(0, true_loss(model, policy, planning))
    for done in range(8):
        bound = theory.approximation_error_bound(
            planning_discount=planning,
            error_span=2 * size,
            iterations=done,
            start_error=start,
            method="policy-iteration",
        )
        assert true_loss(model, policy, planning) <= bound + ROUNDING
        noise = rng.choice([-size, size], model.n_states) * ~model.terminal
        policy = backup(model, true_values(model, policy, planning) + noise, planning)[1]


@given(seeds, discounts, shares, shares)
def test_the_global_bound_holds_once_the_start_has_faded(seed, discount, share, epsilon):
    model, _ = random_case(seed)
    planning, limits = min(share * discount, 0.8), reward_limits(model)
    size = epsilon / 10 * (limits["max_reward"] - limits["min_reward"]) / (1 - planning)
    bias = np.random.default_rng(seed).choice([-size, size], model.n_states) * ~model.terminal
    values = np.zeros(model.n_states)
    for _ in range(100):
        values = backup(model, values, planning)[0] + bias
    bound = theory.global_bound(
        planning_discount=planning, discount=discount, epsilon=epsilon / 10, **limits
    )
    assert true_loss(model, backup(model, values, planning)[1], discount) <= bound + ROUNDING


def test_one_step_of_error_attains_the_approximation_bound():
    # From the optimal values 9 and 10, an error of span 1 makes staying look as good as climbing.
    policy = backup(stay_or_climb(), np.array([9.5, 9.5]), 0.9)[1]
    bound = theory.approximation_error_bound(
        planning_discount=0.9, error_span=1, iterations=1, start_error=0
    )
    assert bound == pytest.approx(true_loss(stay_or_climb(), policy, 0.9)) == 9


def test_two_streams_tied_at_the_planning_discount_attain_the_global_bound():
    model = model_of([(0, 0, 1, 1, 1), (0, 1, 2, 1, 0), (1, 0, 1, 1, 0), (2, 0, 2, 1, 1)])
    pair, policy = {"planning_discount": 0.5, "discount": 0.9}, {0: 0, 1: 0, 2: 0}
    split = theory.split_loss(model, policy, **pair)
    assert theory.global_bound(**pair, epsilon=0, max_reward=1) == pytest.approx(8)
    assert list(vars(split).values()) == pytest.approx([8, 8, 0, 8])


def test_a_cycle_that_pays_once_in_four_steps():
    model, pair = stream([1, 0, 0, 0], back_to=0), {"planning_discount": 0.5, "discount": 0.9}
    assert theory.reward_rate(model, **pair) == pytest.approx((0.25, 0.75), abs=1e-3)
    assert gain_in_value(model, 0.5, 0.9).max() == pytest.approx(2.088669, abs=1e-6)


def test_the_rate_found_beats_that_of_the_optimal_values():
    model, pair = reference_model(), {"planning_discount": 0.5, "discount": 0.9}
    values = dense_optimal_values(model, 0.9)
    rate, burst = (backup(model, values, 1)[0] - values).max(), np.ptp(values)
    assert (rate, burst) == pytest.approx((0.474909, 1.873032), abs=1e-6)
    assert theory.sparse_reward_bound(**pair, rate=rate, burst=burst) == pytest.approx(4.930581)
    rate, burst = theory.reward_rate(model, **pair)
    assert 3.582725 < theory.sparse_reward_bound(**pair, rate=rate, burst=burst) < 4.930581


@pytest.mark.parametrize("seed", range(8))
def test_no_discount_on_a_grid_has_a_smaller_residual_bound(seed):
    model, _ = random_case(seed)
    fitted = dense_optimal_values(model, 0.1 * seed)

    def bound(planning):
        residual_span = span(model, backup(model, fitted, planning)[0] - fitted)
        return theory.residual_bound(
            planning_discount=planning,
            discount=0.9,
            residual_span=residual_span,
            **reward_limits(model),
        )

    planning, least = theory.residual_bound_discount(model, fitted, discount=0.9)
    assert least == pytest.approx(bound(planning))
    assert least <= min(map(bound, np.linspace(0, 0.9, 181))) + 1e-6


@pytest.mark.parametrize("discount", [0.9, 1])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_waiting_for_a_larger_reward_stays_optimal_down_to_their_ratio(discount, scale):
    model = model_of([(0, 0, None, 1, scale), (0, 1, 1, 1, 0), (1, 0, None, 1, 1.6 * scale)])
    assert theory.blackwell_discount(model, discount=discount) == pytest.approx(1 / 1.6, abs=1e-6)


def test_optimality_regained_at_lower_discounts_does_not_count():
    # The second action's lead is (β - 0.4)(β - 0.7).
    model = model_of([(0, 0, None, 1, 0), (0, 1, 1, 1, 0.28), (1, 0, 2, 1, -1.1), (2, 0, 3, 1, 1)])
    assert true_loss(model, planned_exactly(model, 0.2), 0.9) == pytest.approx(0)
    assert theory.blackwell_discount(model, discount=0.9) == pytest.approx(0.7, abs=1e-6)


def test_a_model_without_choices_is_optimal_from_zero():
    assert theory.blackwell_discount(stream([1, -1], back_to=0), discount=0.9) == 0


def test_a_policy_that_never_ends_is_not_optimal_at_discount_1():
    model = model_of([(0, 0, 0, 1, -1), (0, 1, None, 1, -5)])
    assert theory.blackwell_discount(model, discount=1) == pytest.approx(0.8, abs=1e-6)
