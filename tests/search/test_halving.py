import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from user_learners import draws, findings, noisy_peak, peak, search_with_settings

from nearsight import InputError, SolverError, search_discount
from nearsight.search import trials
from nearsight.tasks.axes import LookaheadWeight, TraceDecay


def searches(run, count, max_trials=48, **options):
    return [
        search_discount(run, discount=0.99, max_trials=max_trials, rng=seed, **options)
        for seed in range(count)
    ]


def skewed(curve):
    return lambda at, seed: curve(at) + 1 - draws(at, seed).exponential()


def test_noise_alone_is_seldom_called_a_gain():
    found = searches(skewed(lambda at: 0), 60, max_trials=24)
    assert sum(one.verdict == "lower" for one in found) <= 4
    assert np.mean([one.gain.mean for one in found]) == pytest.approx(0, abs=0.25)


@pytest.mark.slow
def test_a_gain_of_two_deviations_is_found_and_covered_by_its_interval():
    def curve(at):
        return 2 * peak(at, 0.7)

    found = [one for one in searches(skewed(curve), 60, max_trials=80) if one.verdict == "lower"]
    gains = [(one.gain.interval, curve(one.planning_discount) - curve(0.99)) for one in found]
    assert len(found) >= 48
    assert sum(not low <= gain <= high for (low, high), gain in gains) <= 5


def test_a_candidate_beyond_a_cliff_is_no_contender():
    def run(at, seed):
        return -5000 + 30 * draws(at, seed).normal() - 90_000 * (0.8 < at < 0.9 or at < 0.3)

    contenders = [one for found in searches(run, 6) for one in found.candidates if one.contender]
    assert len(contenders) > 12
    assert min(one.mean for one in contenders) > -5500


def test_the_higher_of_two_peaks_is_found():
    run = skewed(lambda at: max(6 * peak(at, 0.4, 0.1), 3 * peak(at, 0.93, 0.04)))
    assert sum(one.planning_discount < 0.6 for one in searches(run, 14, max_trials=80)) >= 12


def test_a_curve_that_rises_to_the_discount_means_keep():
    found = searches(skewed(lambda at: -10 * math.log(1 - at)), 5)
    assert {(one.verdict, one.planning_discount) for one in found} == {("keep", 0.99)}


def test_a_gain_shown_to_be_under_the_margin_means_keep():
    found = searches(lambda at, seed: 1e6 + draws(at, seed).normal(), 5)
    assert {(one.verdict, one.planning_discount) for one in found} == {("keep", 0.99)}


def test_pairing_cancels_what_a_seed_adds_to_every_run():
    def run(at, seed):
        return 100 * np.random.default_rng(seed).normal() + noisy_peak(at, seed)

    for found in searches(run, 5):
        assert found.verdict == "lower"
        assert peak(found.planning_discount) > 0.8


def test_weak_candidates_are_dropped_and_the_winner_is_scored_on_fresh_seeds():
    (found,) = searches(noisy_peak, 1, max_trials=80)
    near = [one.runs for one in found.candidates if peak(one.planning_discount) > 0.5]
    assert sum(near) > 0.7 * sum(one.runs for one in found.candidates)
    assert all(peak(one.planning_discount) > 0.5 for one in found.candidates if one.contender)

    fresh = [trial for trial in found.trials if trial.stage == "confirm"]
    earlier = {trial.seed for trial in found.trials if trial.stage == "search"}
    assert earlier.isdisjoint(trial.seed for trial in fresh)
    ours = [trial.score for trial in fresh if trial.planning_discount == found.planning_discount]
    assert found.score.mean == pytest.approx(np.mean(ours))
    assert found.gain.mean == pytest.approx(found.score.mean - found.baseline.mean)


def test_a_candidate_that_often_diverges_does_not_win_on_its_lucky_runs():
    def run(at, seed):
        if at < 0.6:
            return 100 if draws(at, seed).random() < 0.5 else math.nan
        return noisy_peak(at, seed)

    found = searches(run, 12, max_trials=60)
    assert all(one.planning_discount >= 0.6 for one in found)
    assert sum(one.verdict == "lower" for one in found) >= 9


def test_failures_that_strike_every_candidate_alike_are_not_a_gain():
    def run(at, seed):
        rng = draws(at, seed)
        return math.nan if rng.random() < 0.15 else rng.normal()

    assert sum(one.verdict == "lower" for one in searches(run, 20)) <= 2


@pytest.mark.parametrize("failure", [math.nan, -math.inf, SolverError("it blew up")])
def test_a_diverged_baseline_means_lower_and_its_failures_are_recorded(failure):
    def run(at, seed):
        if at > 0.95 and isinstance(failure, Exception):
            raise failure
        return failure if at > 0.95 else noisy_peak(at, seed)

    (found,) = searches(run, 1)
    assert (found.verdict, found.baseline, found.gain) == ("lower", None, None)
    baseline = found.candidates[-1]
    assert (baseline.mean, baseline.failures, baseline.contender) == (None, baseline.runs, False)
    assert found.trials[0].score is None
    assert found.trials[0].message


def test_the_baseline_is_kept_when_nothing_else_scores():
    (found,) = searches(lambda at, seed: noisy_peak(at, seed) if at == 0.99 else math.nan, 1)
    assert (found.verdict, found.planning_discount) == ("keep", 0.99)


@pytest.mark.parametrize("error", [InputError("bad features"), ZeroDivisionError("a bug")])
def test_other_errors_stop_the_search_with_their_traceback(error):
    def broken_learner(at, seed):
        raise error

    with pytest.raises(type(error)) as caught:
        searches(broken_learner, 1)
    assert caught.traceback[-1].name == "broken_learner"


def test_a_learner_that_returns_no_number_is_told_so():
    with pytest.raises(InputError, match=r"must return one number.*NoneType"):
        searches(lambda at, seed: None, 1)


def test_a_deterministic_learner_is_refined_rather_than_repeated():
    (found,) = searches(lambda at, seed: -abs(at - 0.65), 1)
    assert (found.verdict, found.planning_discount) == ("lower", 0.65)
    assert found.gain.interval == pytest.approx((0.34, 0.34))
    assert max(one.runs for one in found.candidates) <= 4


@pytest.mark.parametrize("level", [0.0, 0.1, -5e9])
def test_a_constant_learner_means_keep(level):
    assert searches(lambda at, seed: level, 1)[0].verdict == "keep"


@given(
    max_trials=st.integers(3, 30),
    discount=st.sampled_from([0, 0.01, 0.5, 0.99, 1]),
    fixed=st.sampled_from([None, (), (0.5,), (0, 0.9)]),
    failing=st.sampled_from([0, 0.4]),
    seed=st.integers(0, 99),
)
def test_any_budget_is_kept_and_gives_a_coherent_result(max_trials, discount, fixed, failing, seed):
    def run(at, seed):
        return math.nan if draws(at, seed + 1).random() < failing else noisy_peak(at, seed)

    fixed = fixed and [share * discount for share in fixed]
    try:
        found = search_discount(
            run, discount=discount, planning_discounts=fixed, max_trials=max_trials, rng=seed
        )
    except SolverError:
        assert failing
        return
    assert len(found.trials) <= max_trials
    assert found.trials[0].planning_discount == discount
    assert found.planning_discount in {c.planning_discount for c in found.candidates if c.contender}
    assert found.verdict != "keep" or found.planning_discount == discount
    if found.verdict == "lower":
        assert found.planning_discount < discount
        assert found.baseline is None or found.gain.interval[0] > 0


@pytest.mark.parametrize("max_trials", [2, 3, 5, 8])
def test_a_budget_too_small_to_confirm_is_unclear(max_trials):
    assert {one.verdict for one in searches(noisy_peak, 4, max_trials)} == {"unclear"}


def test_the_result_does_not_depend_on_the_units_of_the_scores():
    (plain,), (scaled,) = searches(noisy_peak, 1), searches(lambda *at: 1e-9 * noisy_peak(*at), 1)
    assert [one.runs for one in plain.candidates] == [one.runs for one in scaled.candidates]
    assert (plain.verdict, plain.planning_discount) == (scaled.verdict, scaled.planning_discount)


def test_the_reported_seed_repeats_a_search():
    first = search_discount(noisy_peak, discount=1, max_trials=20)
    again = search_discount(noisy_peak, discount=1, max_trials=20, rng=first.seed)
    assert findings(first) == findings(again)


def test_a_time_budget_is_used_and_leaves_room_to_confirm(monkeypatch):
    calls = []
    monkeypatch.setattr(trials.time, "monotonic", lambda: 60.0 * len(calls))

    def run(at, seed):
        calls.append(at)
        return noisy_peak(at, seed)

    for minutes in (25, 100):
        calls.clear()
        found = search_discount(run, discount=0.99, max_seconds=60 * minutes, rng=0)
        assert minutes - 2 <= len(calls) <= minutes
        assert sum(trial.stage == "confirm" for trial in found.trials) >= 6
    assert found.verdict == "lower"


def with_settings(curve, seed=1, **space):
    def run(at, seed, **settings):
        noise = np.random.default_rng([seed, abs(hash((at, *settings.values())))]).normal()
        return curve(at, **settings) + noise

    return search_with_settings(run, noisy=True, seed=seed, discount=1, **space)


def test_a_lower_discount_gets_no_credit_for_what_a_weight_gives_the_baseline_too():
    def curve(at, lookahead_weight=1.0):
        return 3 * math.log(max(at * lookahead_weight, 0.1))

    found = [with_settings(curve, seed, axes=[LookaheadWeight(1, 1.0)]) for seed in range(10)]
    assert sum(one.verdict == "lower" for one in found) <= 1
    assert all(one.baseline_settings == {"lookahead_weight": 10} for one in found)


def test_the_gain_is_measured_against_the_baselines_own_best_weight():
    def curve(at, lookahead_weight=1.0):
        return 20 * (lookahead_weight > 5) + 10 * peak(at, 0.7, 0.1)

    found = with_settings(curve, axes=[LookaheadWeight(1, 1.0)])
    assert found.verdict == "lower"
    gain = curve(found.planning_discount, **found.settings) - 20
    assert gain > 7
    assert (found.baseline.mean, found.gain.mean) == pytest.approx((20, gain), abs=1.5)


def test_the_search_follows_the_ridge_of_the_lookahead_weight():
    def curve(at, lookahead_weight=1.0):
        return 20 * peak(at * lookahead_weight, 0.92, 0.1) * peak(at, 0.7, 0.2)

    found = with_settings(curve, axes=[LookaheadWeight(1, 1.0)])
    assert found.verdict == "lower"
    assert curve(found.planning_discount, **found.settings) > 18


def test_a_winner_at_the_discount_with_other_settings_means_keep():
    def curve(at, trace_decay=0.0):
        return 30 * (at == 1) + 10 * peak(trace_decay, 0.6, 0.2)

    found = with_settings(curve, axes=[TraceDecay(0.0)], planning_discounts=[0.9])
    assert (found.verdict, found.planning_discount) == ("keep", 1)
    assert found.settings == found.baseline_settings == {"trace_decay": 0.6}
