"""A page shows a policy on a simulator, however its states and actions are nested."""

import numpy as np
import pytest

import nearsight as ns


class Always(ns.Policy):
    def __init__(self, chosen):
        self.chosen = chosen

    def action(self, state, step=None):
        return self.chosen


def page_of(problem, new, current, folder):
    beside = ns.compare(problem, new, current, discount=0.5, steps=100, rng=0)
    found = ns.Solution(
        policy=new,
        score=beside.new,
        current_policy=current,
        improvement=beside.improvement,
        discount=0.5,
        planning_discount=0.5,
    )
    ns.write_report(found, folder / "report.html", problem=problem)
    return (folder / "report.html").read_text()


def test_a_nested_state_is_shown_by_its_numbers(tmp_path):
    def reset(rng):
        return {"stock": int(rng.integers(4)), "due": (0, 1)}

    shop = ns.Simulator(
        reset=reset, step=lambda _, order, rng: (reset(rng), order, False), actions=2
    )
    page = page_of(shop, Always(1), Always(0), tmp_path)
    assert "The action in each state" in page
    assert "due_1" in page


def test_an_action_that_is_a_dictionary_of_arrays_is_shown_by_its_numbers(tmp_path):
    spaces = pytest.importorskip("gymnasium.spaces")

    class Mixer:
        action_space = spaces.Dict(flows=spaces.Box(0, 1, (2,)), valve=spaces.Discrete(3))

        def reset(self):
            return 0.5

        def step(self, action):
            return 0.5, float(action["valve"]), False

    policy = Always({"flows": np.array([0.25, 0.75], np.float32), "valve": 2})
    page = page_of(Mixer(), policy, policy, tmp_path)
    assert "action_1 is always 0.75; action_2 is always 2" in page
