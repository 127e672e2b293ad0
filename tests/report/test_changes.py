"""Today's action beside the new one, and what each change is worth."""

from dataclasses import replace

import numpy as np
import pytest
from pages import page_of
from small_models import random_model

import nearsight as ns


def amounts(cells):
    return [float(cell.replace(",", "")) for cell in cells]


def stalls(*rewards):
    """States that are never left. Action 0 pays nothing in each, and action 1 these rewards."""
    stay = np.eye(len(rewards))
    paid = np.column_stack([np.zeros(len(rewards)), rewards])
    return ns.Model.from_arrays([stay, stay], paid, action_axis=0, actions=["idle", "work"])


def test_only_the_differences_are_listed_and_the_most_valuable_first():
    model = stalls(3, -1, 6)
    found = ns.solve(model, discount=0.5, current=lambda _: "idle")
    page = page_of(found, problem=model, title="Stalls", unit="EUR")
    assert page.rows["changes"] == [
        ["State", "Today", "New", "Gain (EUR)", "Share of steps today"],
        ["2", "idle", "work", "4", "33%"],
        ["0", "idle", "work", "2", "33%"],
    ]
    assert page.texts[:2] == ["Stalls", "Switch to the new policy."]
    assert "a gain of 6 EUR" in page.text


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("objective", [{"discount": 0.9}, {"average": True}, {"horizon": 4}])
def test_the_changes_add_up_to_the_improvement(objective, minimize):
    model = random_model(4, can_end=False)
    worst = ns.solve(model, discount=0.9, minimize=not minimize).policy
    found = ns.solve(model, current=worst, minimize=minimize, **objective)
    worth = page_of(found, problem=model).columns("changes")["Saving" if minimize else "Gain"]
    assert min(amounts(worth)) >= 0
    assert sum(amounts(worth)) == pytest.approx(found.improvement.mean, rel=1e-3)


def test_notes_on_reading_come_below_the_decision():
    model = replace(stalls(1), notes=("a column was left out",))
    names = list(page_of(ns.solve(model, discount=0.5, current={0: "idle"}), problem=model).rows)
    assert names.index("decision") < names.index("changes") < names.index("notes")


def test_expected_rewards_alone_give_no_spread():
    model = stalls(1, 2)
    assert "spread" not in page_of(ns.solve(model, discount=0.5), problem=model).rows


def test_steps_of_different_lengths_get_no_margins_that_ignore_them():
    table = {"state": ["a", "a"], "action": ["fast", "slow"], "next_state": ["a", "a"]}
    table |= {"probability": [1, 1], "reward": [2, 5], "hours": [1, 4]}
    model = ns.read_model(table, columns={"duration": "hours"})
    page = page_of(ns.solve(model, average=True, current={"a": "slow"}), problem=model)
    assert page.rows["changes"][1] == ["a", "slow", "fast", "100%"]
    assert "margins" not in page.rows


def test_a_long_table_lists_the_states_nearest_the_start():
    model = ns.Model.from_function(lambda n, _: [(1, max(n - 1, 0), 1)], start=500, actions=1)
    page = page_of(ns.solve(model, discount=0.5), problem=model)
    assert amounts(page.columns("policy")["State"]) == list(range(201, 501))
