from dataclasses import replace

import numpy as np
import pytest
from made_up_results import solution_of, tuning_of, with_confirmation
from nearsight.report.facts import score_facts, tuning_facts
from nearsight.report.tables import value_columns

from nearsight.core.statistics import exact_score, sample_score
from nearsight.report.searches import candidate_table


@pytest.mark.parametrize(
    ("objective", "name"),
    [
        ({}, "Return at discount 0.99"),
        ({"minimize": True}, "Cost at discount 0.99"),
        ({"per_time": True}, "Return at discount 0.99 per unit of time"),
        ({"average": True}, "Long-run reward per step"),
        ({"average": True, "per_time": True, "minimize": True}, "Long-run cost per unit of time"),
        ({"horizon": 12}, "Return over 12 steps at discount 0.99"),
    ],
)
def test_a_score_is_named_for_its_objective(objective, name):
    assert score_facts(exact_score(2), solution_of(**objective)) == {name: "2 (exact)"}


def test_values_are_headed_by_what_they_measure():
    def headings(**fields):
        return list(value_columns(solution_of(**fields)))

    level, uneven = np.ones(2), np.arange(2.0)
    assert headings(values=level) == ["Value"]
    assert headings(fitted_values=level, minimize=True) == ["Estimated cost"]
    assert headings(values=level, relative_values=uneven, average=True) == ["Relative value"]
    assert headings(values=uneven, relative_values=uneven, average=True)[0] == "Reward per step"


def test_a_baseline_that_is_kept_has_one_score():
    final = sample_score([7, 8, 9], "simulated")
    tuning = tuning_of({0.5: [1, 2, 3], 1: [4, 5, 6]}, score=final)
    assert not any("5.00" in fact for fact in tuning_facts(tuning).values())
    assert cells(candidate_table(tuning))["Return"] == ["2.00", "8.00"]


def cells(table):
    return {column.heading: column.cells for column in table.columns}


def test_an_interval_takes_three_runs_with_a_score():
    table = candidate_table(tuning_of({0.5: [1, 9], 0.7: [1, None, 9], 1: [4, 5, 6]}))
    assert cells(table)["95% interval"] == ["n/a", "n/a", "2.52 to 7.48"]
    assert "95% interval" not in cells(candidate_table(tuning_of({0.5: [1, 9], 1: [2]})))


def test_the_table_says_that_it_leaves_out_the_confirmation():
    tuning = tuning_of({0.5: [3], 1: [2]})
    assert not candidate_table(tuning).remark
    confirmed = with_confirmation(tuning, {0.5: [3, 4, 5], 1: [1, 2, 3]})
    assert "search's runs. The verdict rests on 6 more" in candidate_table(confirmed).remark


def test_columns_that_say_nothing_are_left_out():
    tuning = tuning_of({0.5: 3, 1: 2})
    assert list(cells(candidate_table(tuning))) == ["Planning discount", "Return", "Role"]
    unsettled = tuple(replace(one, status="not_converged") for one in tuning.candidates)
    assert "Status" in cells(candidate_table(replace(tuning, candidates=unsettled)))


def test_a_short_table_keeps_the_contenders_the_failures_and_both_ends():
    runs = {step / 100: step % 7 for step in range(40)} | {0.11: 9, 0.12: 9, 0.13: None, 1: 1}
    table = candidate_table(tuning_of(runs), most=8)
    shown = cells(table)["Planning discount"]
    assert len(shown) == 8
    assert {"0", "0.11", "0.12", "0.13", "0.39", "1"} <= set(shown)
    assert [shown[row] for row in table.stressed] == ["0.11"]
    assert table.remark == "Left out: 33 of 41 candidates; --json has them all."


@pytest.mark.parametrize("most", [0, 2, 3, 16, 41, 99])
def test_a_plateau_of_ties_crowds_out_neither_the_baseline_nor_the_slope(most):
    runs = {step / 100: min(step, 5) for step in range(40)} | {1: 4}
    shown = cells(candidate_table(tuning_of(runs), most=most))["Planning discount"]
    assert len(set(shown)) == len(shown) == min(max(most, 2), 41)
    assert {"0.05", "1"} <= set(shown)
    assert most < 16 or {"0", "0.04"} <= set(shown)
