"""The tables and names in a notebook's cell, which the terminal and the page share."""

from dataclasses import replace

import numpy as np
import pytest
from made_up_results import policy_of, solution_of, tuning_of, with_confirmation
from pages import cell_of

from nearsight.core.statistics import exact_score, sample_score

SOLVED = {"policy": policy_of([0, 1], ["go"]), "score": exact_score(2)}


@pytest.mark.parametrize(
    ("objective", "name"),
    [
        ({}, "return at discount 0.99"),
        ({"minimize": True}, "cost at discount 0.99"),
        ({"per_time": True}, "return at discount 0.99 per unit of time"),
        ({"average": True}, "long-run reward per step"),
        ({"average": True, "per_time": True, "minimize": True}, "long-run cost per unit of time"),
        ({"horizon": 12}, "return over 12 steps at discount 0.99"),
    ],
)
def test_a_score_is_named_for_its_objective(objective, name):
    assert f"The policy's {name} is 2 (exact)." in cell_of(solution_of(**SOLVED, **objective)).texts


def test_values_are_headed_by_what_they_measure():
    def headings(**fields):
        return cell_of(solution_of(**SOLVED, **fields)).rows["policy"][0][2:]

    level, uneven = np.ones(2), np.arange(2.0)
    assert headings(values=level) == ["Value"]
    assert headings(fitted_values=level, minimize=True) == ["Estimated cost"]
    assert headings(values=level, relative_values=uneven, average=True) == ["Relative value"]
    assert headings(values=uneven, relative_values=uneven, average=True)[0] == "Reward per step"


def test_a_warning_leads_and_random_play_stands_beside_the_score():
    cell = cell_of(solution_of(**SOLVED, warning="it may be poor", random_play=exact_score(3)))
    assert cell.texts[0] == "It may be poor."
    assert "is 2 (exact). Choosing actions at random gives 3 (exact)." in cell.text


def candidates(tuning):
    return cell_of(tuning).columns("candidates")


def test_a_baseline_that_is_kept_has_one_score():
    tuning = tuning_of({0.5: [1, 2, 3], 1: [4, 5, 6]}, score=sample_score([7, 8, 9], "simulated"))
    assert "5.00" not in cell_of(tuning).text
    assert candidates(tuning)["Return"] == ["2.00", "8.00"]


def test_an_interval_takes_three_runs_with_a_score():
    tuning = tuning_of({0.5: [1, 9], 0.7: [1, None, 9], 1: [4, 5, 6]})
    assert candidates(tuning)["95% interval"] == ["n/a", "n/a", "2.52 to 7.48"]
    assert "95% interval" not in candidates(tuning_of({0.5: [1, 9], 1: [2]}))


def test_the_table_says_that_it_leaves_out_the_confirmation():
    confirmed = with_confirmation(tuning_of({0.5: [3], 1: [2]}), {0.5: [3, 4, 5], 1: [1, 2, 3]})
    assert "The verdict rests on 6 more" in cell_of(confirmed).text


def test_columns_that_say_nothing_are_left_out():
    tuning = tuning_of({0.5: 3, 1: 2})
    assert list(candidates(tuning)) == ["Planning discount", "Return", "Role"]
    unsettled = tuple(replace(one, status="not_converged") for one in tuning.candidates)
    assert "Status" in candidates(replace(tuning, candidates=unsettled))
