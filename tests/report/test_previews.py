"""Which states a table lists, and where a map puts them."""

import pytest
from nearsight.report.tables import policy_table

import nearsight as ns
from nearsight.core.policy import policy_from_mapping
from nearsight.report.plots.panels import EMPTY, lay_out
from nearsight.report.rules import StateGrid


def test_a_long_table_lists_the_states_nearest_the_start():
    model = ns.Model.from_function(
        lambda seats, _: [(1, max(seats - 1, 0), 1)], start=50, actions=1
    )
    table = policy_table(ns.solve(model, discount=0.5, minimize=True), most=3, problem=model)
    assert table.columns[0].cells == ["48", "49", "50"]


@pytest.mark.parametrize(
    ("states", "cells"),
    [([0, 3, 4], [0, 1, 2, 3, 4]), ([-10, 0, 20], [-10, 0, 10, 20]), ([1, 10, 999], [1, 10, 999])],
)
def test_an_axis_of_whole_numbers_keeps_its_gaps(states, cells):
    layout = lay_out(StateGrid.of(policy_from_mapping(dict.fromkeys(states, "go"))))
    assert layout.axes[0].levels.tolist() == cells
    assert (layout.panels[0].actions[0] != EMPTY).tolist() == [cell in states for cell in cells]
