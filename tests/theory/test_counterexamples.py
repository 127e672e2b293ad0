"""Statements of the paper that are false as printed, each beside the repair that holds."""

import math

import numpy as np
import pytest
from small_models import dense_optimal_values, model_of
from theory_cases import backup, stay_or_climb, stream, true_loss

from nearsight import theory
from nearsight.domains.tetris import rules
from nearsight.paper import printed
from nearsight.paper.figures import two_state_example

PAIR = {"planning_discount": 0.5, "discount": 0.9}


def gain_in_value(model, planning, discount):
    return dense_optimal_values(model, discount) - dense_optimal_values(model, planning)


def theorem_10(planning, discount, spacing, head, early_reward):
    regular = 1 / (1 - discount**spacing) - 1 / (1 - planning**spacing)
    return discount**head * regular + early_reward


def head_length(planning, discount):
    return -math.log(1 - discount) / math.log(discount / planning)


@pytest.mark.parametrize(
    ("rows", "policy", "loss", "discount_error"),
    [
        ([(0, 0, 0, 1, 0), (0, 1, 1, 1, 1), (1, 0, 0, 1, -1.5)], {0: 1, 1: 0}, 35 / 19, 1 / 3),
        ([(0, 0, None, 1, -1), (0, 1, 1, 1, 0), (1, 0, None, 1, -1.8)], {0: 1, 1: 0}, 0.62, 0.1),
    ],
)
def test_with_costs_the_loss_exceeds_the_sum_of_its_parts(rows, policy, loss, discount_error):
    split = theory.split_loss(model_of(rows), policy, **PAIR)
    assert list(vars(split).values())[:3] == pytest.approx([loss, discount_error, 0])
    assert split.bound >= loss


def test_with_both_signs_the_loss_can_be_twice_theorem_2():
    model = model_of([(0, 0, 1, 1, 1), (0, 1, 2, 1, -1), (1, 0, 1, 1, -1), (2, 0, 2, 1, 1)])
    split = theory.split_loss(model, {0: 0, 1: 0, 2: 0}, **PAIR)
    rewards = {"min_reward": -1, "max_reward": 1}
    assert split.approximation_error == pytest.approx(0)
    assert split.loss == pytest.approx(2 * theory.discount_error_bound(**PAIR, **rewards))
    assert split.loss == pytest.approx(theory.global_bound(**PAIR, epsilon=0, **rewards))


def test_equation_1_fails_after_finitely_many_iterations():
    loss = true_loss(stay_or_climb(), backup(stay_or_climb(), np.zeros(2), 0.9)[1], 0.9)
    exact = {"planning_discount": 0.9, "error_span": 0}
    assert theory.approximation_error_bound(**exact) == 0
    assert theory.approximation_error_bound(**exact, iterations=0, start_error=1) == pytest.approx(
        loss
    )
    assert loss == pytest.approx(9)


def test_half_the_largest_reward_does_not_meet_assumption_4_for_policy_iteration():
    value = dense_optimal_values(stream([1], back_to=0), 0.9)[0]
    assert value - 1 / 2 == pytest.approx(9.5)
    assert value - 1 / 2 > theory.trivial_bound(discount=0.9, max_reward=1) / 2 == pytest.approx(5)


def test_fitted_values_escape_lemma_7():
    model, feature, values = stream([1, 1], back_to=1), np.array([1.0, 2.0]), np.zeros(2)
    for _ in range(100):
        values = feature * (feature @ backup(model, values, 0.9)[0]) / 5
    assert values == pytest.approx([16490.709423, 32981.418845])
    assert dense_optimal_values(model, 0.9) == pytest.approx([10, 10])


@pytest.mark.parametrize(
    ("discount", "loss", "as_printed", "repaired"), [(0.9, 9, 5.1, 9.09), (0.95, 19, 15.1, 19.09)]
)
def test_the_printed_bellman_bounds_fall_below_the_loss(discount, loss, as_printed, repaired):
    model, fitted = stay_or_climb(), np.array([5, 4.9])
    backed_up, policy = backup(model, fitted, 0.9)
    given = {"planning_discount": 0.9, "discount": discount, "max_reward": 1}
    assert backed_up - fitted == pytest.approx([-0.5, 0.51])
    assert true_loss(model, policy, discount) == pytest.approx(loss)
    assert printed.global_bellman_bound(**given, residual=0.51) == pytest.approx(as_printed)
    assert theory.residual_bound(**given, residual_span=1.01) == pytest.approx(repaired)


def test_the_residual_bound_of_a_greedy_policy_fails_for_another_lookahead_weight():
    model, fitted = stay_or_climb(), np.array([9.0, 10.0])
    policy = backup(model, fitted, 0)[1]
    assert backup(model, fitted, 0.9)[0] == pytest.approx(fitted)
    found = theory.certify(model, policy, discount=0.9, fitted_values=fitted, lookahead_weight=0)
    assert found.residual == pytest.approx(true_loss(model, policy, 0.9)) == 9


def test_in_the_two_state_example_the_loose_bound_is_on_a_loss_of_zero():
    model, values = two_state_example(), np.array([1, 2]) / (1 - 0.999)
    backed_up, policy = backup(model, values, 0.999)
    bound = printed.bellman_bound(planning_discount=0.999, residual=(backed_up - values).max())
    assert bound / (dense_optimal_values(model, 0.999) - values).max() == pytest.approx(1000)
    assert true_loss(model, policy, 0.999) == pytest.approx(0, abs=1e-6)


def test_five_squares_break_assumption_8_but_keep_to_the_rate_of_tetris():
    position, cleared = rules.empty_position(20), []
    for column in range(0, 10, 2):
        position, lines = rules.play_move(
            position, rules.PIECES.index("##/##"), rules.Move(0, column)
        )
        cleared.append(lines)
    assert cleared == [0, 0, 0, 0, 2]  # In these ten half-steps the assumption allows one line.
    assert sum(cleared) == 0.4 * len(cleared)


def test_theorem_10_fails_from_one_state_when_rewards_start_late():
    gain = gain_in_value(stream([0, 0, 1], back_to=2), 0.25, 0.5)[0]
    assert head_length(0.25, 0.5) == pytest.approx(1)
    assert (gain, theorem_10(0.25, 0.5, 1, 1, 0)) == pytest.approx((5 / 12, 1 / 3))
    pair = {"planning_discount": 0.25, "discount": 0.5}
    assert theory.sparse_reward_bound(**pair, rate=1, burst=0, every_state=False) >= gain


def test_theorem_10_fails_at_the_discounts_of_tetris():
    count = np.arange(1, 1000)
    steps = np.maximum(5 * count, 48 + count)
    gain = (0.99**steps - 0.89**steps).sum()
    as_printed = theorem_10(0.89, 0.99, 5, head_length(0.89, 0.99), 0)
    assert (gain, as_printed) == pytest.approx((17.536419, 11.745114))
    pair = {"planning_discount": 0.89, "discount": 0.99}
    assert theory.sparse_reward_bound(**pair, rate=0.2, burst=0, every_state=False) >= gain


def test_theorem_10_fails_over_all_states_of_a_cycle():
    model, pair = stream([1, 0, 0], back_to=0), {"planning_discount": 0.192, "discount": 0.96}
    gain = gain_in_value(model, 0.192, 0.96).max()
    assert head_length(0.192, 0.96) == pytest.approx(2)
    assert (gain, theorem_10(0.192, 0.96, 3, 2, 1)) == pytest.approx((8.135338, 8.067389))
    assert theorem_10(0.192, 0.96, 3, 0, 0) < gain  # nor is the plain difference a bound
    rate, burst = theory.reward_rate(model, **pair)
    assert theory.sparse_reward_bound(**pair, rate=rate, burst=burst) >= gain


def test_the_papers_numbers_for_tetris_mix_two_planning_discounts():
    assert head_length(0.89, 0.99) == pytest.approx(43.247743)
    assert head_length(0.9, 0.99) == pytest.approx(48.317716)
    gap = theory.discount_error_bound(planning_discount=0.89, discount=0.99, max_reward=1)
    assert gap == pytest.approx(90.909091)
    assert theorem_10(0.89, 0.99, 2.5, 0, 0) / gap == pytest.approx(0.399795, abs=1e-6)
    assert theorem_10(0.89, 0.99, 2.5, 48, 0) / gap == pytest.approx(0.246790, abs=1e-6)
    assert theorem_10(0.89, 0.99, 2.5, 48, 19) / gap == pytest.approx(0.455790, abs=1e-6)
    early = sum(0.99 ** (2.5 * count) for count in range(19))
    assert theorem_10(0.89, 0.99, 2.5, 48, early) / gap == pytest.approx(0.415074, abs=1e-6)
