"""A simulator written for its horizon alone: each function looks up data by the period."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
from typer.testing import CliRunner

import nearsight as ns
from nearsight.cli import app

PRICES, CAPS = [1.0, 3.0, 2.0], [2, 1, 2]


@dataclass(frozen=True)
class Shelf:
    week: int
    stock: int


def outcomes(shelf, sold):
    sold = min(sold, shelf.stock)
    paid = PRICES[shelf.week] * sold
    return [(1.0, Shelf(shelf.week + 1, shelf.stock - sold), paid, {"sold": sold})]


def step(shelf, sold, rng):
    _, reached, paid, measures = outcomes(shelf, sold)[0]
    return reached, paid, False, measures


def allowed(shelf, sold):
    return sold <= CAPS[shelf.week]


def reset(rng):
    return Shelf(0, 4)


SHOP = ns.Simulator(reset=reset, step=step, actions=3, allowed=allowed)


@pytest.mark.parametrize(
    "shop",
    [
        ns.Simulator(reset=reset, outcomes=outcomes, actions=3, allowed=allowed),
        pytest.param(
            replace(SHOP, allowed=None, legal=lambda shelf: np.arange(3) <= CAPS[shelf.week]),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_final_rewards_ask_nothing_else_of_the_state_after_the_horizon(shop):
    solver = ns.FittedValueIteration(ns.Polynomial(2), iterations=8, steps=300)
    found = ns.solve(
        shop,
        horizon=3,
        final_rewards=lambda shelf: 1.5 * shelf.stock,
        solver=solver,
        eval_episodes=5,
        rng=0,
    )
    assert found.score.mean == 3 + 2 * 2 + 1.5


class Weekly(ns.Policy):
    def action(self, state, step=None):
        return int(state.week == 1)


def test_a_report_plays_only_the_horizon_and_names_the_fields_of_a_dataclass(tmp_path):
    score = ns.evaluate(SHOP, Weekly(), horizon=3, episodes=5, rng=0)
    found = ns.Solution(policy=Weekly(), score=score, discount=1, planning_discount=1, horizon=3)
    ns.write_report(found, page := tmp_path / "report.html", problem=SHOP)
    assert "The action in each state" in page.read_text()


@pytest.mark.slow
def test_a_saved_actor_finds_what_is_allowed_without_knowing_the_horizon(tmp_path):
    shop = replace(SHOP, observe=lambda shelf: (shelf.week, shelf.stock))
    solver = ns.ActorCritic(iterations=1, steps=64)
    found = ns.solve(shop, horizon=3, solver=solver, eval_episodes=5, rng=0)
    ns.save_policy(found.policy, path := tmp_path / "policy.json")
    assert ns.load_policy(path, shop).action((1, 4), step=1) <= CAPS[1]


def test_a_listed_simulator_has_an_exact_score_and_a_table_that_can_be_saved(tmp_path):
    def weekly(shelf, sold):
        chance, reached, paid, measures = outcomes(shelf, sold)[0]
        return [(chance, replace(reached, week=reached.week % 3), paid, measures)]

    shop = ns.Simulator(reset=reset, outcomes=weekly, actions=3, allowed=allowed)
    found = ns.solve(shop, horizon=3, at_most={"sold": 3})
    assert found.score.mean == pytest.approx(3 + 2 * 2)
    assert not any("play longer" in note for note in found.notes)
    ns.save_policy(found.policy, path := tmp_path / "policy.json")
    for problem in (shop, ns.Model.from_simulator(shop)):
        loaded = ns.load_policy(path, problem)
        assert loaded.action(Shelf(1, 4), step=1) == 1
    assert ns.evaluate(problem, loaded, horizon=3).mean == pytest.approx(found.score.mean)


def test_the_command_says_that_a_tuned_rule_of_the_step_depends_on_it(tmp_path):
    (code := tmp_path / "late.py").write_text(
        "import nearsight as ns\n"
        "def rule(state, step, start):\n"
        "    return int(step >= start)\n"
        "def play(state, action, rng):\n"
        "    return state + 1, action * (state - 1.5), False\n"
        "search = ns.RuleSearch(rule, start=(0, 4))\n"
        "game = ns.Simulator(reset=lambda rng: 0, step=play, actions=2, solver=search)\n"
    )
    words = ["solve", f"{code}:game", "--horizon", "4", "--eval-steps", "200", "--json"]
    found = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)
    assert (found["parameters"], found["depends_on_step"]) == ({"start": 2}, True)
    assert not any("does not depend on the step" in note for note in found["notes"])


def priced(shelf):
    return PRICES[shelf.week], shelf.stock


def features(shelf):
    return np.array([1.0, PRICES[shelf.week] * shelf.stock, shelf.stock])


def one_a_week(shelf):
    return min(CAPS[shelf.week], 1)


@pytest.mark.slow
def test_an_actor_does_not_observe_the_state_after_the_horizon():
    shop = replace(SHOP, allowed=None, observe=priced)
    solver = ns.ActorCritic(iterations=20)
    assert ns.solve(shop, horizon=3, solver=solver, eval_episodes=5, rng=0).score.mean == 6 + 4


@pytest.mark.parametrize(
    "solver",
    [
        ns.CountedModel(iterations=1, steps=300),
        ns.LSPI(ns.OneHot(), iterations=1, steps=300),
    ],
)
def test_learners_from_play_keep_to_what_is_allowed_and_stop_at_the_horizon(solver, tmp_path):
    found = ns.solve(SHOP, horizon=3, solver=solver, eval_episodes=5, rng=0)
    assert found.score.mean == 1 + 3 + 2 * 2
    ns.save_policy(found.policy, path := tmp_path / "policy.json")
    assert ns.load_policy(path, SHOP).action(Shelf(1, 3)) == 1


def test_a_counted_model_does_not_repeat_the_last_reward_for_ever():
    def sell(state, sold, rng):
        week, stock = state
        sold = min(sold, stock)
        return (week + 1, stock - sold), PRICES[week] * sold, False, week == 2

    shop = ns.Simulator(reset=lambda rng: (0, 1), step=sell, actions=2)
    solver = ns.CountedModel(iterations=1, steps=300)
    assert ns.solve(shop, discount=1, solver=solver, eval_episodes=5, rng=0).score.mean == 3


@pytest.mark.slow
def test_features_need_not_cover_the_state_after_the_horizon():
    solver = ns.FittedValueIteration(iterations=8, steps=300)
    shop = replace(SHOP, features=features)
    assert ns.solve(shop, horizon=3, solver=solver, eval_episodes=5, rng=0).score.mean >= 7


@pytest.mark.slow
def test_neither_a_lookahead_nor_the_current_rule_is_asked_past_the_horizon():
    def lookahead(shelf, sold):
        _, reached, paid, _ = outcomes(shelf, sold)[0]
        return paid, np.array([1.0, reached.stock])

    found = ns.solve(
        replace(SHOP, features=lambda shelf: np.array([1.0, shelf.stock]), lookahead=lookahead),
        horizon=3,
        final_rewards=lambda shelf: 1.5 * shelf.stock,
        current=one_a_week,
        solver=ns.FittedValueIteration(iterations=8, steps=300),
        eval_episodes=5,
        rng=0,
    )
    assert found.score.mean == 3 + 2 * 2 + 1.5


def test_a_table_has_a_column_for_each_field_of_a_dataclass_and_is_read_back(tmp_path):
    (code := tmp_path / "pumps.py").write_text(
        "from dataclasses import dataclass\n"
        "import nearsight as ns\n"
        "@dataclass(frozen=True)\n"
        "class Pump:\n"
        "    wear: int\n"
        "    site: str\n"
        "def outcomes(pump, action):\n"
        "    wear = 0 if action == 'fix' else min(pump.wear + 1, 1)\n"
        "    return [(1.0, Pump(wear, pump.site), 3 * (action == 'run' and not pump.wear))]\n"
        "model = ns.Model.from_function(outcomes, start=Pump(0, 'dam'), actions=['run', 'fix'])\n"
    )
    job, table = [f"{code}:model", "--average", "--json"], tmp_path / "plan" / "policy.csv"
    CliRunner().invoke(app, ["solve", *job, "--out", str(table.parent)], catch_exceptions=False)
    rows = [line.split(",")[:3] for line in table.read_text("utf-8-sig").splitlines()]
    assert rows == [["wear", "site", "action"], ["0", "dam", "run"], ["1", "dam", "fix"]]
    scored = CliRunner().invoke(app, ["evaluate", *job, "--policy", str(table)])
    assert json.loads(scored.stdout)["score"]["mean"] == pytest.approx(1.5)
