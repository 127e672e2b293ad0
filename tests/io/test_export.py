"""Exported Python and SQL act as the policy does."""

import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pytest

import nearsight as ns
from nearsight.core.actions import ArrayActions, Field
from nearsight.core.states import state_vector
from nearsight.learners.actor_critic.actor import Actor
from nearsight.learners.actor_critic.controls import controls_of
from nearsight.learners.actor_critic.heads import Head
from nearsight.learners.actor_critic.network import Network
from nearsight.learners.actor_critic.policy import ActorPolicy, offering
from nearsight.learners.actor_critic.scaling import Scaling

AWKWARD = ["it's", '"; DROP TABLE t; --', "a\nb", '"""', "{x}\\", "größe", "1", "", "%s"]


@pytest.fixture
def in_python(tmp_path):
    def action_of(policy):
        ns.export_policy(policy, tmp_path / "rule.py")
        return runpy.run_path(tmp_path / "rule.py")["action"]

    return action_of


@pytest.fixture
def in_sql(tmp_path):
    def actions_of(policy, names, rows):
        ns.export_policy(policy, path := tmp_path / "rule.sql")
        columns = ", ".join('"' + name.replace('"', '""') + '"' for name in names)
        with closing(sqlite3.connect(":memory:")) as base:
            base.execute(f"CREATE TABLE t ({columns})")
            base.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(names))})", rows)
            query = f"SELECT {path.read_bytes().decode()} FROM t ORDER BY rowid"
            return [action for (action,) in base.execute(query)]

    return actions_of


def tree_of(rule, states, actions, components=None):
    model = ns.Model.from_function(
        lambda state, action: [(1.0, state, float(action == rule(state)), True)],
        start=dict.fromkeys(states, 1 / len(states)),
        actions=actions,
    )
    small = ns.simplify(replace(model, components=components), rule, discount=1, rng=0)
    return small.policy


def test_awkward_labels_stay_text_in_a_table(in_python, in_sql):
    table = dict(zip(AWKWARD, AWKWARD[::-1], strict=True)) | {1: 2.5, None: -3}
    assert {state: in_python(table)(state) for state in table} == table
    assert in_sql(table, ["state"], [(state,) for state in table]) == list(table.values())
    assert in_sql(table, ["state"], [("unknown",)]) == [None]


@pytest.mark.parametrize("names", [("order", "min"), ('a"b\n', "x); import os #"), ("step", "if")])
def test_awkward_labels_and_names_stay_text_in_a_tree(names, in_python, in_sql):
    def rule(state):
        return AWKWARD[0] if state[1] <= 1 else AWKWARD[1 + (state[0] in AWKWARD[1::2])]

    states = list(product(AWKWARD, range(4)))
    tree, wanted = tree_of(rule, states, AWKWARD[:3], names), list(map(rule, states))
    assert tree.leaves == 3
    assert tree.actions(states) == list(map(in_python(tree), states)) == wanted
    assert in_sql(tree, names, states) == wanted
    assert in_python(tree)(dict(zip(names, states[-1], strict=True))) == wanted[-1]


def test_amounts_are_rounded_and_capped_alike(in_python, in_sql, tmp_path):
    def rule(state):
        return min(max((9 - sum(state)) // 2 * 2, 0), 6), int(state[0] <= 2)

    tree = tree_of(rule, list(product(range(7), repeat=2)), list(product((0, 2, 4, 6), (0, 1))))
    assert "multiple of 2" in str(tree)
    states = np.random.default_rng(0).uniform(-3, 9, (200, 2))
    wanted = tree.actions(states)
    assert list(map(in_python(tree), states)) == wanted
    assert in_sql(tree, ["state_0", "state_1"], states.tolist()) == list(map(str, wanted))
    # Without site packages, only the standard library can be imported.
    subprocess.run([sys.executable, "-I", "-S", tmp_path / "rule.py"], check=True)


def test_a_schedule_takes_the_step(in_python, in_sql):
    plan = ns.solve(ns.domains.chain_walk(), horizon=7).policy
    pairs = list(product(plan, range(7)))
    wanted, action = [plan.action(*pair) for pair in pairs], in_python(plan)
    assert not plan.schedule.is_stationary
    assert [action(*pair) for pair in pairs] == in_sql(plan, ["state", "step"], pairs) == wanted


@dataclass
class Reading:
    level: float
    gauges: dict


ARRAYS = {
    "gear": Field(np.array([1, 0]), np.array([3, 4]), is_choice=True),
    "force": Field(np.full((2, 1), -np.inf), np.ones((2, 1)), is_choice=False),
}


@pytest.mark.parametrize(
    ("actions", "levels"),
    [
        (AWKWARD, []),
        (ns.Box(-1.0, 2.0), []),
        (ns.Box(-1.0, 2.0), [5]),
        (ns.Box((0, 0), (9, 4), True), []),
        (ns.Box((0, 0), (9, 4), True), [4, 5]),
        (ArrayActions(ARRAYS), []),
    ],
)
def test_an_actor_runs_as_plain_python(actions, levels, in_python):
    rng, simulator = np.random.default_rng(0), offering(actions, masked=False)
    controls = controls_of(simulator, np.array(levels, int))
    head = Head.spanning(controls.options, *controls.ends(controls.limits[None]), controls.is_whole)
    knots = np.sort(rng.normal(size=(3, 3)))
    scaling = Scaling(rng.normal(size=4), rng.random(4), np.array([[2, 0, 3]]), knots)
    sizes = scaling.width, 8, head.outputs
    network = Network(rng.normal(0, 0.3, Network.size(*sizes)).astype(np.float32), *sizes)
    policy = ActorPolicy(Actor(scaling, network, head, 5), simulator)
    action = in_python(policy)
    for step in range(30):
        state = Reading(rng.normal(), {"b": step % 4, "a": rng.normal(size=1)})
        found, wanted = action(state, step), policy.action(state, step)
        if actions is not AWKWARD:
            found, wanted = state_vector(found), pytest.approx(state_vector(wanted), abs=1e-4)
        assert found == wanted


def test_what_needs_code_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(ns.InputError, match="simplify"):
        ns.export_policy(lambda state: 0, tmp_path / "rule.py")
    with pytest.raises(ns.InputError, match=r"\.py or \.sql"):
        ns.export_policy({0: 1}, tmp_path / "rule.txt")
    with pytest.raises(ns.InputError, match="SQL cannot hold"):
        ns.export_policy({"a\0": 1}, tmp_path / "rule.sql")
    assert not list(tmp_path.iterdir())
