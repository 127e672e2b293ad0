"""Small trees in the place of policies, and explaining by them."""

import json
import pickle
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import nearsight as ns
from nearsight.cli import app
from nearsight.io.python_files import load_problem
from nearsight.simulation.play import policy_streams

ROOT = Path(__file__).parents[2]
SHOP = f"{ROOT / 'examples' / 'shop.py'}:problem"


def lost_sales(state, order, rng):
    left = state[0] - rng.poisson(3.0)
    return (max(left, 0) + state[1], order), -max(left, -9.0 * left), False


def top_up(state):
    return min(max(12 - state[0] - state[1], 0), 6)


def restocking(stock, order):
    for demand in range(4):
        left = stock + order - demand
        yield 0.25, max(left, 0), -(6.0 * (order > 0) + max(left, -8 * left) / 2)


def small_shop():
    return ns.Model.from_function(restocking, start=0, actions=lambda stock: range(13 - stock))


def one_shot(chances, rewards):
    """Return a model in which one state is drawn, and one action taken."""
    return ns.Model.from_function(
        lambda state, action: [(1.0, state, rewards[state][action], True)],
        start=dict(enumerate(chances)),
        actions=list(rewards[0]),
    )


@pytest.fixture(scope="module")
def explained():
    shop = ns.Simulator(reset=lambda rng: (0, 0), step=lost_sales, actions=ns.Box(0, 8, True))
    return shop, ns.explain(shop, top_up, average=True, rng=0)


def test_a_reorder_rule_is_recovered_from_a_table():
    shop = small_shop()
    best = ns.solve(shop, average=True)
    small = ns.simplify(shop, best, rng=0)
    assert small.average
    assert small.policy.leaves == 2
    assert small.improvement.mean == pytest.approx(0, abs=1e-9)
    assert small.warning is None
    assert ns.evaluate(shop, small, average=True).mean == pytest.approx(best.score.mean)


def test_a_rare_state_outweighs_a_common_one_where_mistakes_cost_more():
    model = one_shot([0.9, 0.1], [{"a": 1.0, "b": 0.99}, {"a": -50.0, "b": 1.0}])
    small = ns.simplify(model, {0: "a", 1: "b"}, discount=1, max_leaves=1)
    assert str(small.policy) == "always: b"
    assert small.improvement.mean == pytest.approx(-0.9 * 0.01)


def test_it_says_when_no_small_tree_will_do():
    rewards = [{"a": state % 2, "b": 1 - state % 2} for state in range(40)]
    model = one_shot([1 / 40] * 40, rewards)
    small = ns.simplify(model, ns.solve(model, discount=1), max_leaves=4, rng=0)
    assert small.policy.leaves <= 4
    assert "no tree with up to 4 leaves" in small.warning


def test_costs_stay_costs():
    model = one_shot([0.5, 0.5], [{"a": 1.0, "b": 2.0}, {"a": 9.0, "b": 1.0}])
    small = ns.simplify(model, ns.solve(model, discount=1, minimize=True), max_leaves=1)
    assert (small.score.mean, small.current.mean, small.improvement.mean) == (1.5, 1.0, -0.5)


def test_a_schedule_becomes_a_tree_that_tests_the_step():
    shop = small_shop()
    best = ns.solve(shop, horizon=6)
    small = ns.simplify(shop, best, rng=0)
    assert "step <=" in str(small.policy)
    assert ns.evaluate(shop, small, horizon=6).mean == pytest.approx(small.score.mean)
    assert small.score.mean == pytest.approx(best.score.mean, rel=0.005)


def test_a_tree_keeps_the_limits_of_a_result_or_is_refused():
    shop = load_problem(SHOP)
    found = ns.solve(shop, average=True, at_least={"sold/demand": 0.95})
    small = ns.simplify(shop, found, max_leaves=2, rng=0)
    assert small.limits == found.limits
    assert small.score.measures["sold/demand"].mean >= 0.95
    assert small.score.mean == pytest.approx(found.score.mean, rel=0.01)
    # Ordering nothing costs least here, but a tree is to be like its original.
    unlimited = ns.simplify(shop, found.policy, average=True, rng=0)
    assert unlimited.score.measures["sold/demand"].mean == pytest.approx(0.95, abs=0.01)
    with pytest.raises(ns.InputError, match=r"no tree with up to 1 leaf .* orders at most 0\.1"):
        ns.simplify(shop, found, max_leaves=1, at_least={"sold": 3.8}, at_most={"orders": 0.1})


@pytest.mark.slow
def test_a_simulator_is_explained_by_a_tree_and_its_usual_states(explained):
    shop, why = explained
    assert str(why) == "always: 12 - state_0 - state_1, kept between 0 and 6"
    assert why.agreement == pytest.approx(1)
    assert why.simplified.improvement.mean == 0
    frame = why.to_frame()
    assert frame["share"].is_sorted(descending=True)
    assert frame["action"].to_list() == list(map(top_up, frame["state_0", "state_1"].rows()))
    assert "The states visited most" in why._repr_html_()
    assert policy_streams(shop, why.simplified.policy, max_steps=None)(0).is_compiled


def test_a_saved_tree_acts_the_same(explained, tmp_path):
    shop, why = explained
    ns.save_policy(why.simplified.policy, path := tmp_path / "tree.json")
    stored, states = ROOT / "tests/fixtures/policy-v1-tree.json", list(product(range(15), range(7)))
    copies = ns.load_policy(path), ns.load_policy(path, shop)
    for policy in (*copies, pickle.loads(pickle.dumps(copies[0]))):
        assert policy.actions(states) == list(map(top_up, states))
    assert ns.load_policy(stored).actions(range(6)) == [15, 14, 13, 0, 0, 0]
    with pytest.raises(ns.InputError, match="its actions are"):
        ns.load_policy(path, replace(shop, actions=9))
    record = json.loads(path.read_text())
    for key, value in {"tree": [], "components": ["one"], "groups": [[7, [1]]]}.items():
        path.write_text(json.dumps(record | {key: value}))
        with pytest.raises(ns.InputError, match="cannot use the policy"):
            ns.load_policy(path)


def test_a_tree_never_takes_a_forbidden_action_and_then_is_not_exported(tmp_path):
    model = ns.Model.from_function(
        lambda state, action: [(1.0, (state + 1) % 6, 1.0)],
        start=0,
        actions=lambda state: ["odd" if state % 2 else "even"],
    )
    small = ns.simplify(model, ns.solve(model, average=True), max_leaves=2, rng=0)
    assert small.policy.actions(range(6)) == ["even", "odd"] * 3
    with pytest.raises(ns.InputError, match="forbidden action"):
        ns.export_policy(small, tmp_path / "rule.py")


def test_a_leaf_is_not_saved_by_leaning_on_what_is_forbidden():
    machine = ns.read_model(ROOT / "examples" / "machine.csv")
    best = ns.solve(machine, discount=0.95)
    tree = ns.simplify(machine, best, rng=0).policy
    assert not tree.is_overruled
    assert tree.actions(best.policy) == list(best.policy.values())


@pytest.mark.slow
def test_real_amounts_with_an_end_that_depends_on_the_state():
    def step(stock, catch, rng):
        left = stock - catch
        return min(left * (1 + rng.random()) + 0.1, 10.0), catch, False

    fishery = ns.Simulator(reset=lambda rng: 5.0, step=step, actions=ns.Box(0.0, lambda x: x))
    small = ns.simplify(fishery, lambda x: max(x - 5.5, 0.0), discount=0.9, steps=20_000, rng=0)
    stocks = np.linspace(5, 10, 11)
    assert small.policy.actions(stocks) == pytest.approx(np.maximum(stocks - 5.5, 0), abs=0.02)


def test_bad_requests_are_refused():
    with pytest.raises(ns.InputError, match="max_leaves"):
        ns.simplify(small_shop(), lambda stock: 0, average=True, max_leaves=0)
    log = ns.read_log(ROOT / "examples" / "machine_log.csv")
    with pytest.raises(ns.InputError, match="needs a model or a simulator"):
        ns.simplify(log, lambda state: "run", discount=0.9)


def test_the_commands_go_from_a_limit_to_a_file(tmp_path):
    def run(*words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)

    limit = "--average", "--at-least", "sold/demand=0.95"
    shown = run("simplify", SHOP, *limit, "--max-leaves", 2, "--out", tmp_path).stdout
    assert "It keeps sold/demand at least 0.95." in shown
    assert len(json.loads((tmp_path / "result.json").read_text())["rules"]) == 2
    assert run("export", tmp_path, "--out", tmp_path / "rule.sql").exit_code == 0
    assert (tmp_path / "rule.sql").read_text().startswith("CASE\n  WHEN state <=")
    today = SHOP.replace(":problem", ":today")
    printed = run("explain", SHOP, "--average", "--policy", today, "--json").stdout
    assert json.loads(printed)["agreement"] > 0.99
    network = ROOT / "tests/fixtures/policy-v1-network-values.json"
    refused = run("export", network, "--out", tmp_path / "network.py")
    assert refused.exit_code == 2
    assert "simplify" in refused.stderr


def test_a_rule_that_repeats_the_next_one_is_not_shown(tmp_path):
    def leaf(action):
        return [{"term": [0, 0, 0], "level": action, "low": action, "high": action, "stride": 0}]

    inner = {"term": [0, 1, 0], "threshold": 2, "passed": leaf(0), "failed": leaf(1)}
    record = {"format": "nearsight-policy", "version": 1, "kind": "tree", "actions": [0, 1]}
    record |= dict.fromkeys(["masked", "limited", "overruled"], False)
    record |= {"bare": True, "components": ["price", "day"], "groups": []}
    record["tree"] = {"term": [1, 0, 0], "threshold": 4, "passed": inner, "failed": leaf(1)}
    (path := tmp_path / "policy.json").write_text(json.dumps(record))
    assert str(ns.load_policy(path)) == "if price <= 4 and day <= 2: 0\nelse: 1"


@pytest.mark.slow
def test_little_time_still_gives_a_tree_and_its_forbidden_actions_are_noted():
    split = ns.Simulator(
        reset=lambda rng: 8.0,
        step=lambda budget, spent, rng: (rng.uniform(5, 10), sum(spent), False),
        actions=ns.Box((0.0, 0.0), (10.0, 10.0)),
        allowed=lambda budget, spent: sum(spent) <= budget,
    )
    small = ns.simplify(
        split,
        lambda budget: (budget / 2, budget / 2),
        average=True,
        max_leaves=1,
        max_seconds=1,
        rng=0,
    )
    assert small.score.mean == pytest.approx(7.5, abs=0.3)
    assert small.score.steps < 8_000_000
    assert any("forbidden action" in note for note in small.notes)
