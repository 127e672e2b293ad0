from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from made_up_results import solution_of
from pages import cell_of

from nearsight.core.labels import label_array
from nearsight.core.policy import Layout, TabularPolicy
from nearsight.core.results import Score
from nearsight.core.statistics import exact_score
from nearsight.report.plots.policies import EMPTY, lay_out
from nearsight.report.rules import StateGrid, describe_policy

SQUARE = list(product(range(6), range(6)))


def table(states, rule, **layout):
    actions = list(dict.fromkeys(map(rule, states)))
    choices = np.array([actions.index(rule(state)) for state in states])
    layout.setdefault(
        "components", ("age", "load", "crew")[: np.size(states[0])] * (np.ndim(states) > 1)
    )
    return TabularPolicy(label_array(list(states)), label_array(actions), choices, Layout(**layout))


@pytest.mark.parametrize(
    ("states", "rule", "words"),
    [
        (range(9), lambda s: "go", "Choose go in every state."),
        (
            range(9),
            lambda s: "fix" if s > 6 else "run",
            "run in states 0 to 6; fix in states 7 and up",
        ),
        (range(9), lambda s: (8 - s) * (s < 4), "enough to bring the state to 8 in states 0 to 3;"),
        (SQUARE, lambda s: max(7 - sum(s), 0), "age + load to 7 when age + load is 0 to 6;"),
        (SQUARE, lambda s: "ab"[s[1] > 3], "a when load is 0 to 3; b when load is 4 or more."),
        (
            SQUARE,
            lambda s: "ab"[min(s) > 3],
            "b when age is 4 or more and load is 4 or more; otherwise a",
        ),
        (SQUARE, lambda s: "ab"[sum(s) > 6], "Depending on load, it is 2 to 5, or never."),
        (
            SQUARE,
            lambda s: s[0] * (5 - s[1]),
            "0 to 25: more as age rises, and less as load rises.",
        ),
        (
            SQUARE,
            lambda s: "aab"[sum(s) % 3],
            "most often chooses a (67% of the states), then b (33%)",
        ),
        (
            [f"age {a}, load {b}" for a, b in SQUARE],
            lambda s: "ab"["age 5" in s],
            "b when age is 5.",
        ),
    ],
)
def test_a_policy_is_put_in_the_users_words(states, rule, words):
    assert words in describe_policy(StateGrid.of(table(states, rule)))


def test_states_are_named_in_the_users_order():
    policy = table(["broken", "new", "used"], lambda s: s[0], state_order=np.array([1, 2, 0]))
    assert describe_policy(StateGrid.of(policy)).startswith("Choose n in state new; u in")


def test_every_state_is_drawn_in_its_own_cell_of_its_own_slice():
    states = [(*pair, crew) for pair in SQUARE[:-1] for crew in (1, 2)]
    layout = lay_out(StateGrid.of(table(states, lambda s: s[0] + 10 * s[1] + 100 * s[2])))
    assert [panel.title for panel in layout.panels] == ["crew = 1", "crew = 2"]
    for age, load, crew in states:
        code = layout.panels[crew - 1].actions[load, age]
        assert layout.action.levels[code] == age + 10 * load + 100 * crew
    assert layout.panels[0].actions[5, 5] == EMPTY


@pytest.mark.parametrize(
    ("states", "cells"),
    [([0, 3, 4], [0, 1, 2, 3, 4]), ([-10, 0, 20], [-10, 0, 10, 20]), ([1, 10, 999], [1, 10, 999])],
)
def test_an_axis_of_whole_numbers_keeps_its_gaps(states, cells):
    layout = lay_out(StateGrid.of(table(states, lambda s: "go")))
    assert layout.axes[0].levels.tolist() == cells
    assert (layout.panels[0].actions[0] != EMPTY).tolist() == [cell in states for cell in cells]


def estimate(mean, **fields):
    return Score(mean=mean, stderr=5, interval=(mean - 10, mean + 10), kind="held_out", **fields)


@pytest.mark.parametrize(
    ("advice", "current", "first", "words"),
    [
        ("switch", 478, "Switch", "a gain of 128.0 (95% interval 118.0 to 138.0)"),
        ("stay", 650, "Stay", "worse by 44.0 (95% interval 34.0 to 54.0)"),
        ("unclear", 603, "The evidence", "an estimated gain of 3.0 (95% interval -7.0 to 13.0)"),
    ],
)
def test_the_advice_comes_first_with_its_worth(advice, current, first, words):
    found = solution_of(policy=table([0], lambda s: "go"), score=estimate(606), advice=advice)
    said = cell_of(
        replace(found, current=estimate(current), improvement=estimate(606 - current))
    ).texts
    assert said[0].startswith(first)
    assert words in said[1]
    assert said[2].startswith("Choose") == (advice == "switch")


def test_what_a_log_cannot_judge_is_named():
    score = estimate(1, unjudged_share=0.12, unjudged_states=tuple("abcde"))
    said = cell_of(solution_of(policy=table([0], lambda s: "go"), score=score)).text
    assert "12% of the policy's time, in states a, b, c and 2 more." in said


def test_a_plain_policy_for_a_horizon_says_that_it_ignores_the_step():
    found = solution_of(policy=table([0], lambda s: "go"), score=exact_score(1), horizon=5)
    assert "The policy does not depend on the step." in cell_of(found).texts
