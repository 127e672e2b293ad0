from dataclasses import replace

import numpy as np
import pytest
from made_up_results import solution_of, tuning_of, with_confirmation

from nearsight.core.statistics import exact_score
from nearsight.report.tables import (
    candidate_table,
    score_facts,
    solution_facts,
    tuning_facts,
    value_heading,
)


@pytest.mark.parametrize(("minimize", "name"), [(False, "Score"), (True, "Cost")])
def test_a_cost_is_called_a_cost(minimize, name):
    for facts in (
        score_facts(exact_score(2), 0.99, minimize=minimize),
        solution_facts(solution_of(score=exact_score(2), minimize=minimize)),
        tuning_facts(tuning_of({0.99: 2}, minimize=minimize)),
    ):
        assert facts[f"{name} at discount 0.99"] == "2 (exact)"


def test_values_are_headed_by_what_they_measure():
    assert value_heading(solution_of(values=np.ones(2))) == "Value"
    assert value_heading(solution_of(values=np.ones(2), minimize=True)) == "Cost"
    assert value_heading(solution_of(minimize=True)) == "Estimated cost"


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
