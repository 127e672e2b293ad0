"""Horizons: final rewards that go unpaid, rules of the step, and a schedule's table."""

import csv
from functools import cache, partial, wraps
from pathlib import Path

import pytest

import nearsight as ns
from nearsight.io import spreadsheet

COUNTDOWN = ns.Model.from_function(
    lambda days, _: [(1, days - 1, 0)], start=2, actions=lambda days: ["hold"] * (days > 0)
)
# The state alternates, and the reward is the action.
SWING = ns.Model.from_function(lambda side, paid: [(1, 1 - side, paid)], start=0, actions=3)


def late(state, step):
    return 2 if step >= 3 else state


@pytest.mark.parametrize(
    ("model", "horizon", "final", "paid"),
    [
        (COUNTDOWN, 2, lambda days: 50, 0),
        (COUNTDOWN, 2, lambda days: 50 * (days == 0), 0),
        (COUNTDOWN, 5, {1: 50, 2: 50}, 0),
        (COUNTDOWN, 1, lambda days: 50 / days, 50),
        (SWING, 100, {0: 0, 1: 50}, 0),
        (SWING, 101, {0: 0, 1: 50}, 50),
    ],
)
def test_final_rewards_are_paid_or_else_noted(model, horizon, final, paid):
    found = ns.solve(model, horizon=horizon, final_rewards=final)
    assert found.score.mean - ns.solve(model, horizon=horizon).score.mean == pytest.approx(paid)
    assert any("the last transition" in note for note in found.notes) == (not paid)


@pytest.mark.parametrize(
    ("rule", "total"),
    [
        (late, 5),
        (cache(late), 5),
        (lambda state, *, step=0: late(state, step), 5),
        (partial(late, step=3), 10),
        (wraps(late)(lambda state: 2), 10),
        (lambda step: step, 2),
    ],
)
def test_a_rule_is_given_the_step_if_it_asks(rule, total):
    assert ns.evaluate(SWING, rule, horizon=5).mean == total
    assert ns.explain(SWING, rule, horizon=5).values[0] == total
    assert ns.solve(SWING, horizon=5, planning_discount=0.5, current=rule).current.mean == total


def test_without_a_horizon_a_rule_of_the_step_is_refused_or_noted():
    with pytest.raises(ns.InputError, match=r"late\(state, step\) .* only with a horizon"):
        ns.evaluate(SWING, late, discount=0.5)
    found = ns.solve(SWING, discount=0.5, current=lambda state, step=0: 1 - step)
    assert found.current.mean == pytest.approx(2)
    assert any("keeps its default" in note for note in found.notes)


@pytest.mark.parametrize("function", [lambda: 0, lambda state, day: 0, lambda a, b, step: 0])
@pytest.mark.parametrize("name", ["current", "final_rewards"])
def test_a_function_of_other_arguments_is_refused(name, function):
    with pytest.raises(ns.InputError, match=f"{name} must be a function of the state alone"):
        ns.solve(SWING, horizon=2, **{name: function})


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda state: 150, "gives 150"),
        (lambda state: [1], r"gives \[1\]"),
        ({0: 1}, "state 1: it leaves that state out"),
        (lambda state, step: step, "at step 3, .* gives 3"),
    ],
)
def test_an_unavailable_action_is_named(rule, words):
    with pytest.raises(ns.InputError, match=words):
        ns.evaluate(SWING, rule, horizon=4)


def test_a_schedules_table_has_every_change_and_is_never_read_as_step_0(tmp_path, monkeypatch):
    model = ns.read_model(Path(__file__).parents[2] / "examples/machine.csv")
    path = tmp_path / "policy.csv"
    found = ns.solve(model, horizon=12)

    def written():
        spreadsheet.write_policy_csv(path, found.policy, found.values)
        with pytest.raises(ns.InputError, match="change with the step"):
            ns.evaluate(model, path, horizon=12)
        return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))

    def tabled(state, step):
        return [r for r in rows if r["state"] == state and int(r["from_step"]) <= step][-1]

    rows = written()
    for state in found.policy:
        for step in range(12):
            assert tabled(state, step)["action"] == found.policy.action(state, step)
    assert all((row["value"] == "") == (row["from_step"] != "0") for row in rows)
    monkeypatch.setattr(spreadsheet, "MAX_SHEET_ROWS", model.n_states)
    assert {row["state"]: row["action_at_step_0"] for row in written()} == dict(found.policy)


@pytest.mark.parametrize(
    "solver", [None, ns.RuleSearch(lambda week, sold: sold, sold=(0, 1))], ids=["default", "rule"]
)
def test_a_step_written_for_the_horizon_alone_is_never_played_past_it(solver):
    prices = [1.0, 2.0, 3.0]
    season = ns.Simulator(
        reset=lambda rng: 0,
        step=lambda week, sold, rng: (week + 1, prices[week] * sold, False),
        actions=2,
    )
    found = ns.solve(season, horizon=3, solver=solver, max_seconds=3, rng=0)
    assert found.score.mean == pytest.approx(sum(prices))
