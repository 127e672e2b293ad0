import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from user_learners import peak, search_with_settings

from nearsight.core.errors import InputError, SolverError
from nearsight.tasks.axes import LookaheadWeight, MinCount, TraceDecay


def exactly(curve, **options):
    def run(at, seed, **settings):
        return curve(at, **settings)

    return search_with_settings(run, noisy=False, **options)


@given(st.floats(0.05, 0.95), st.sampled_from([0.99, 1]))
def test_a_single_peak_is_found_to_two_digits(centre, discount):
    found = exactly(lambda at: -abs(at - centre), discount=discount)
    assert found.verdict == "lower"
    assert found.planning_discount == pytest.approx(centre, abs=0.011)
    assert found.gain.mean == pytest.approx(found.score.mean + discount - centre)
    assert {candidate.runs for candidate in found.candidates} == {1}


def test_a_narrow_peak_that_the_grid_only_grazes_beats_a_broad_one():
    found = exactly(lambda at: max(peak(at, 0.9), 2 * peak(at, 0.43, 0.03)))
    assert max(trial.score for trial in found.trials[:17]) <= 1
    assert found.planning_discount == 0.43


@pytest.mark.parametrize("curve", [lambda at: at, lambda at: 7.0, lambda at: 7 - 1e-12 * at])
def test_ties_go_to_the_discount(curve):
    found = exactly(curve)
    assert (found.verdict, found.planning_discount, found.gain.mean) == ("keep", 0.99, 0)


def test_fixed_candidates_and_the_baseline_are_all_that_run():
    found = exactly(peak, planning_discounts=[0.7, 0.6])
    assert [one.planning_discount for one in found.candidates] == [0.6, 0.7, 0.99]
    assert [one.contender for one in found.candidates] == [False, True, False]


def test_a_budget_too_small_for_the_fixed_candidates_is_refused():
    with pytest.raises(InputError, match="too few to try 3"):
        exactly(peak, max_trials=2, planning_discounts=[0.7, 0.6])


def test_a_diverged_baseline_means_lower_and_an_unconverged_run_still_scores():
    found = exactly(lambda at: None if at > 0.9 else at)
    assert (found.verdict, found.planning_discount) == ("lower", 0.9)
    assert found.baseline is found.gain is None
    assert found.candidates[-1].status == "diverged"


def test_minus_infinity_is_a_score():
    found = exactly(lambda at: -math.inf if at < 0.5 or at == 1 else -at, discount=1)
    assert found.planning_discount == pytest.approx(0.5, abs=0.011)
    assert (found.baseline.mean, found.gain.mean) == (-math.inf, math.inf)
    assert exactly(lambda at: -math.inf, discount=1).gain.mean == 0


def test_a_winner_at_the_discount_with_other_settings_means_keep():
    found = exactly(
        lambda at, min_count=1: at + (min_count == 5), axes=[MinCount((1, 5, 9), (5, 9))]
    )
    assert (found.verdict, found.planning_discount) == ("keep", 0.99)
    assert found.settings == found.baseline_settings == {"min_count": 5}


def test_the_baseline_tries_every_weight_before_a_lower_discount_gets_credit():
    def curve(at, lookahead_weight=1.0):
        return 5 * (at < 0.9) + 3 * (lookahead_weight == 1.35 and at == 1)

    found = exactly(curve, discount=1, axes=[LookaheadWeight(1, 1.0)])
    assert (found.verdict, found.baseline.mean, found.gain.mean) == ("lower", 3, 2)
    assert found.baseline_settings == {"lookahead_weight": 1.35}


def test_the_climb_follows_a_ridge_in_two_settings():
    def curve(at, lookahead_weight=None, trace_decay=0.0):
        weight = at if lookahead_weight is None else lookahead_weight
        return -4 * (at * weight - 0.9) ** 2 - (at - 0.7) ** 2 - (trace_decay - 0.4) ** 2

    found = exactly(curve, axes=[LookaheadWeight(0.99, None), TraceDecay(0.0)])
    assert found.score.mean > 0.03 * curve(0.99)
    assert found.settings["trace_decay"] == 0.4


def test_a_search_out_of_time_does_not_say_keep():
    found = exactly(peak, max_seconds=1e-9)
    assert (found.verdict, len(found.trials)) == ("unclear", 1)


@pytest.mark.parametrize("noisy", [False, True])
def test_every_candidate_failing_is_an_error_that_gives_a_reason(noisy):
    def run(at, seed):
        raise SolverError("the program is infeasible")

    with pytest.raises(SolverError, match=r"no planning discount gave a score.*infeasible"):
        search_with_settings(run, noisy=noisy)


def test_an_exact_gain_too_small_to_show_means_keep():
    found = exactly(lambda at: 0.559416 + 4e-7 * (at < 0.9))
    assert (found.verdict, found.planning_discount) == ("keep", 0.99)
