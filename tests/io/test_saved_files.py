"""Each kind of saved policy opens, acts as it did when it was saved, and is saved the same."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from saved_cases import DELIVERIES, LOG, PARTS, outcomes
from value_cases import corridor

import nearsight as ns

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def load(tmp_path):
    def opened(kind, problem=None):
        path = FIXTURES / f"policy-v1-{kind}.json"
        policy = ns.load_policy(path, problem)
        ns.save_policy(policy, tmp_path / "again.json")
        again, first = (json.loads(own.read_text()) for own in (tmp_path / "again.json", path))
        assert {key: again[key] for key in first} == first
        return policy

    return opened


def test_a_schedule_invests_while_the_steps_left_repay_it(load):
    policy = load("schedule")
    for cost, step in product(range(12), range(8)):
        assert policy.action(cost, step=step) == ("invest" if 7 - step > cost else "idle")


def test_tuples_keep_their_components_and_their_order(load):
    policy = load("tuples")
    assert dict(policy) == {(0, "good"): "run", (1, "good"): "fix", (1, "poor"): "run"}
    assert policy.layout.components == ("age", "grade")
    assert policy.states[policy.layout.state_order][0] == (1, "poor")


def test_a_policy_still_knows_the_log_that_it_was_learned_from(load):
    log = ns.read_log(LOG)
    policy = load("from-log", log)
    assert dict(policy) == {"a": "y", "b": "y"}
    assert ns.evaluate(log, policy, discount=0.9).kind != "held_out"
    assert ns.evaluate(log, dict(policy), discount=0.9).kind == "held_out"


def test_a_counted_table_takes_the_first_action_where_it_has_none(load):
    policy = load("counted", corridor())
    assert [policy.action(cell) for cell in (0, 1, 2, 3, 9)] == ["left", *["right"] * 3, "left"]


@pytest.mark.parametrize(
    ("kind", "simulator", "renewed"),
    [
        ("network-values", PARTS, "- - r - - - - fr - f f fr - f f f - - - f - - - - -"),
        (
            "network-outcomes",
            replace(PARTS, outcomes=outcomes),
            "- - r r r - fr fr - - f fr - - - f - - - - f - - - -",
        ),
    ],
)
def test_a_network_renews_the_same_parts(load, kind, simulator, renewed):
    chosen = map(load(kind, simulator).action, product(range(5), repeat=2))
    assert ["".join(sorted(parts)) or "-" for parts in chosen] == renewed.split()


def test_an_actor_pushes_a_cart_under_its_pole_with_no_environment_at_hand(load):
    policy = load("actor")
    assert [policy.action([0, 0, lean, 5 * lean], step=0) for lean in (-0.1, 0.1)] == [0, 1]


@pytest.mark.parametrize("kind", ["grid", "actor-levels"])
def test_a_policy_for_a_box_orders_only_when_nothing_is_left(load, kind):
    assert [*map(load(kind, DELIVERIES).action, (0, 2, 4))] == [6, 0, 0]
