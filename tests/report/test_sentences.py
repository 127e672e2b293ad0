import math
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_results import tuning_of

from nearsight.core.results import Score
from nearsight.core.statistics import exact_score, sample_score
from nearsight.report.verdicts import verdict_sentence
from nearsight.report.wording import format_bound, format_discount, format_number, format_score

NOISY = Score(mean=12.3456, stderr=0.25, interval=(11.8, 12.9), kind="simulated")


@pytest.mark.parametrize(
    ("score", "words"),
    [
        (exact_score(-21613.8123), "-21,613.8 (exact)"),
        (exact_score(1234567.8), "1,234,568 (exact)"),
        (exact_score(-math.inf), "-infinity (exact)"),
        (NOISY, "12.35 (95% interval 11.80 to 12.90)"),
        (replace(NOISY, kind="held_out"), "12.35 (held-out estimate, 95% interval 11.80 to 12.90)"),
        (replace(NOISY, interval=(11.8, math.inf)), "12.35 (95% interval 11.80 or more)"),
        (replace(NOISY, interval=(-math.inf, 12.9)), "12.35 (95% interval 12.90 or less)"),
        (sample_score([3.0], "simulated"), "3 (too few samples for an interval)"),
        (None, "n/a"),
    ],
)
def test_a_score_says_how_far_it_can_be_trusted(score, words):
    assert format_score(score) == words


@given(st.floats(-1e300, 1e300), st.floats(0, 1e300))
def test_rounding_loses_far_less_than_a_standard_error(value, stderr):
    read_back = float(format_number(value, stderr).replace(",", ""))
    assert abs(read_back - value) <= max(stderr / 10, 1e-3 * abs(value))


def test_a_discount_near_one_is_not_rounded_to_one():
    assert format_discount(0.99999999) == "0.99999999"
    assert format_discount(0.1 + 0.2) == "0.3"


def test_a_gain_comes_with_its_interval():
    # The paired gains are 4, 5 and 6, and Student's factor for three samples is 4.303.
    assert verdict_sentence(tuning_of({0.8: [14, 16, 18], 1: [10, 11, 12]})) == (
        "Plan at discount 0.8 rather than at 1: that raises the return by 5.00 "
        "(95% interval 2.52 to 7.48), from 11.00 to 16.0."
    )


def test_costs_are_cut_rather_than_raised():
    sentence = verdict_sentence(tuning_of({0.8: 7, 0.9: 10}, minimize=True))
    assert "cuts the cost by 3 (exact), from 10 to 7" in sentence
    assert "return" not in sentence


@pytest.mark.parametrize("verdict", ["lower", "keep", "unclear"])
@pytest.mark.parametrize("baseline", [[1, 2], None])
def test_a_held_out_score_is_never_called_the_return(verdict, baseline):
    tuning = tuning_of({0.8: [3, 5], 1: baseline}, verdict=verdict)
    sentence = verdict_sentence(replace(tuning, score=replace(tuning.score, kind="held_out")))
    assert sentence.count("return") == sentence.count("held-out estimate of return") == 1


@pytest.mark.parametrize(("baseline", "fate"), [(None, "diverged"), ("out of memory", "failed")])
def test_a_baseline_without_a_score_is_explained(baseline, fate):
    assert verdict_sentence(tuning_of({0.7: 5, 0.99: baseline})) == (
        f"Plan at discount 0.7, where the return is 5 (exact); the baseline at 0.99 {fate}."
    )


def test_an_endless_baseline_gives_no_infinite_gain():
    assert verdict_sentence(tuning_of({0.7: -5, 1: -math.inf})) == (
        "Plan at discount 0.7: the return is -5 (exact), against -infinity at 1."
    )


def test_keeping_the_discount_can_still_gain_from_other_settings():
    sentence = verdict_sentence(tuning_of({0.5: 1, 0.9: 2, (0.9, 1.3): 5}))
    assert sentence.startswith("Keep planning at discount 0.9 with lookahead weight 1.3:")
    assert "better than with the default settings by 3 (exact)" in sentence


def test_an_unclear_verdict_shows_its_doubt_and_promises_nothing():
    sentence = verdict_sentence(tuning_of({0.8: [10, 13, 13], 1: [11, 11, 11]}, verdict="unclear"))
    assert sentence.startswith("The search could not tell whether a discount below 1 helps")
    assert "an estimated gain of 1.0 (95% interval -3.3 to 5.3)" in sentence


def test_a_best_guess_that_lost_on_fresh_seeds_is_not_said_to_raise_anything():
    loss = Score(mean=-1.0, stderr=2.0, interval=(-5, 3), kind="simulated")
    sentence = verdict_sentence(tuning_of({0.8: 2, 1: 1}, verdict="unclear", gain=loss))
    assert "an estimated gain of -1.0 (95% interval -5.0 to 3.0)" in sentence


def test_an_unclear_verdict_that_stays_credits_the_gain_to_the_rival():
    tuning = tuning_of({0.8: [1, 2], 1: [2, 3]}, verdict="unclear", gain=replace(NOISY, mean=12.0))
    assert "stay at 1 for now" in verdict_sentence(tuning)
    assert "its best rival has an estimated gain of 12.00" in verdict_sentence(tuning)


def test_a_rival_that_was_never_measured_is_given_no_gain():
    unknown = Score(mean=0.0, stderr=None, interval=(-math.inf, math.inf), kind="simulated")
    tuning = tuning_of({0.8: [1, 2], 1: [2, 3]}, verdict="unclear", gain=unknown)
    assert "gain" not in verdict_sentence(tuning)


def test_settings_kept_out_of_caution_are_not_called_better():
    loss = Score(mean=-1.0, stderr=2.0, interval=(-5, 3), kind="held_out")
    assert "better" not in verdict_sentence(tuning_of({0.9: 2, (0.9, 1.3): 5}, gain=loss))


def test_words_and_a_solution_cell_need_no_plotting_library():
    code = "import sys, nearsight as ns; ns.solve; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_importing_and_drawing_change_no_environment_variable():
    code = (
        "import os, sys; before = dict(os.environ)\n"
        "import nearsight.cli, nearsight.report.html\n"
        "sys.exit(before != dict(os.environ))"
    )
    inherited = os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    assert subprocess.run([sys.executable, "-c", code], env=inherited).returncode == 0


@given(st.floats(0, 1e30, allow_subnormal=False))
def test_a_bound_holds_as_printed(bound):
    assert bound * (1 - 1e-12) <= float(format_bound(bound).replace(",", "")) <= bound * 1.0011
