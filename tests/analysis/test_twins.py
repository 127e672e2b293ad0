"""Actions that do the same are no choice."""

import numpy as np
import pytest

import nearsight as ns
from nearsight.report.explanations import margin_sentence, range_sentence


def shop(added=(0, 0, 0)):
    """When the shelf is empty, action 1 does what action 0 does."""

    def outcomes(stock, action):
        if stock == 0 and action < 2:
            return [(0.25, 2, -1), (0.75, 0, -1)][:: 1 - 2 * action]
        sale, pay = [0.9, 0.5, 0.1][action], [1, 1.7, -3][action] * stock + added[action]
        return [(sale, (stock - 1) % 3, pay), (1 - sale, stock, pay)]

    return ns.Model.from_function(outcomes, start=2, actions=3)


@pytest.mark.parametrize("goal", [{"discount": 0.9}, {"average": True}, {"horizon": 4}])
def test_twins_are_not_close_calls_and_do_not_end_ranges(goal):
    best = ns.solve(shop(), **goal)
    why = ns.explain(shop(), best)
    assert 2 in (why.choices[0], why.runners_up[0])
    assert "ties" not in margin_sentence(why)
    assert "except where another does the same" in range_sentence(why)
    for action, ends in why.reward_ranges.items():
        assert ends[0] < 0 < ends[1]
        for end in filter(np.isfinite, ends):
            for share in (0.99, 1.01):
                model = shop(share * end * np.eye(3)[action])
                values = ns.explain(model, best.policy, **goal).margins
                steps = range(1, goal.get("horizon", 0))
                later = [ns.explain(model, best.policy, step=s, **goal).margins for s in steps]
                assert (np.min([values, *later]) >= 0) == (share < 1)


def test_there_is_no_choice_once_nothing_can_be_earned():
    model = ns.Model.from_function(
        lambda place, action: [(1, 1 + action, action * (place == 0))], start=0, actions=2
    )
    why = ns.explain(model, ns.solve(model, discount=1))
    assert why.runners_up.tolist() == [0, -1, -1]
    assert why.reward_ranges == {0: (-np.inf, 1), 1: (-1, np.inf)}
    ending = ns.solve(model, horizon=2, final_rewards=[0, 0, 5])
    assert (ns.explain(model, ending).runners_up >= 0).all()
