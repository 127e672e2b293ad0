import datetime
import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import model_of
from value_cases import corridor, fit, indicators

import nearsight as ns
from nearsight import evaluate, load_policy, read_log, save_policy, solve
from nearsight.core.errors import InputError
from nearsight.core.policy import TabularPolicy
from nearsight.io.policies import files
from nearsight.io.policies.files import check_savable
from nearsight.learners.action_values.fitted_q import FittedQIteration
from nearsight.learners.action_values.lspi import LSPI
from nearsight.learners.features import OneHot, RadialBasis
from nearsight.learners.linear.program import ApproximateLP
from nearsight.learners.linear.solver import FittedValueIteration

FIXTURES = Path(__file__).parents[1] / "fixtures"
BEST = ["left", "right", "right", "right"]
scalars = st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
labels = st.lists(scalars | st.tuples(scalars, st.tuples(scalars)), min_size=1, unique=True)


def table(states, actions, choices):
    return TabularPolicy(
        np.fromiter(states, object), np.fromiter(actions, object), np.array(choices)
    )


def fixture(kind):
    return FIXTURES / f"policy-v1-{kind}.json"


def edited(kind, path, /, **changes):
    record = {**json.loads(fixture(kind).read_text()), **changes}
    path.write_text(json.dumps({key: value for key, value in record.items() if value is not ...}))
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.json"


@given(states=labels, actions=labels)
def test_labels_come_back_as_they_were_given(tmp_path_factory, states, actions):
    path = tmp_path_factory.getbasetemp() / "labels.json"
    policy = table(states, actions, np.arange(len(states)) % (len(actions) + 1) - 1)
    save_policy(policy, path)
    loaded = load_policy(path)
    assert repr(list(loaded.items())) == repr(list(policy.items()))
    assert loaded.states.tolist() == states


@pytest.mark.parametrize(
    "features",
    [
        None,
        "poly:3",
        "bins:4",
        "tiles:4:2",
        "onehot",
        RadialBasis(np.int64(4), width=0.4),
        OneHot(group=dict(enumerate("abcd"))),
        np.eye(4),
        {state: indicators(state) for state in range(4)},
    ],
)
@pytest.mark.parametrize("solver", [ApproximateLP, LSPI])
def test_a_linear_policy_comes_back_the_same(path, solver, features):
    simulator, solver = corridor(features=indicators), solver(features, steps=100)
    check_savable(simulator, solver)
    policy = fit(solver, simulator, 0.7).policy
    save_policy(policy, path)
    text, loaded = path.read_text(), load_policy(path, simulator)
    np.testing.assert_array_equal(loaded.weights, policy.weights)
    assert list(map(loaded.action, range(4))) == BEST
    save_policy(loaded, path)
    assert path.read_text() == text


@pytest.mark.parametrize("kind", ["table", "state-values", "action-values"])
def test_files_of_the_first_version_still_open(kind):
    simulator = corridor(features=indicators) if kind == "state-values" else None
    assert list(map(load_policy(fixture(kind), simulator).action, range(4))) == BEST


def test_a_loaded_policy_keeps_to_the_simulators_legal_actions():
    simulator = corridor(legal=lambda state: np.array([True, False]))
    assert load_policy(fixture("action-values"), simulator).action(3) == "left"


@pytest.mark.parametrize(
    ("kind", "problem", "message"),
    [
        ("table", model_of([(0, 0, 0, 1, 1)]), "no available action for state 0"),
        ("table", corridor(actions=2), "its actions are"),
        ("state-values", None, "give the simulator"),
        ("state-values", model_of([(0, 0, 0, 1, 1)]), "give the simulator"),
        ("state-values", corridor(), "features 'own', which the simulator lacks"),
        ("state-values", corridor(features=lambda state: [1]), "4 weights, for 1 features"),
        ("state-values", corridor(features=indicators, actions=2), "its actions are"),
        ("action-values", corridor(actions=2), "its actions are"),
        ("action-values", corridor(reset=lambda rng: (0, 0), step=lambda *_: (0, 0, 1)), "have 2"),
    ],
)
def test_a_problem_that_does_not_match_is_refused(kind, problem, message):
    with pytest.raises(InputError, match=message):
        load_policy(fixture(kind), problem)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("table", {"version": 2}, "version 2.*upgrade"),
        ("table", {"version": "1"}, "the version in"),
        ("table", {"format": ...}, "not a saved policy"),
        ("table", {"kind": "forest"}, "unknown kind 'forest'"),
        ("table", {"choices": ...}, "lacks the key 'choices'"),
        ("table", {"choices": [0, 1, 2, 0, 0]}, "a position in actions"),
        ("table", {"choices": [0]}, "for each state"),
        ("table", {"states": [0, 0, 1, 2, 3]}, "repeat"),
        ("table", {"states": [{}]}, "malformed"),
        ("state-values", {"weights": [1, 2, 3, float("nan")]}, "finite numbers"),
        ("state-values", {"weights": [1, 2, 3, "4"]}, "finite numbers"),
        ("state-values", {"lookahead_weight": -1}, "lookahead_weight must be"),
        ("action-values", {"weights": [[1, 2]]}, "one list for each action"),
        ("action-values", {"weights": [[1], [2]]}, "1 weights, for 2 features"),
        ("action-values", {"features": {"kind": "bins", "count": 2}}, "lacks the key 'ranges'"),
        ("action-values", {"features": {"kind": "function", "name": "f"}}, "function named 'f'"),
        ("action-values", {"components": ["x", "x"]}, "distinct names"),
        ("action-values", {"legal": True}, "no function legal"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_by_name(path, kind, changes, message):
    with pytest.raises(InputError, match=message) as refusal:
        load_policy(edited(kind, path, **changes), corridor(features=indicators))
    assert str(path) in str(refusal.value)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2),
    lambda part: st.lists(part, max_size=4) | st.dictionaries(st.just("kind"), part),
    max_leaves=6,
)


@pytest.mark.parametrize("kind", ["table", "state-values", "action-values"])
@given(value=json_values)
def test_any_value_of_any_key_is_either_usable_or_refused(tmp_path_factory, kind, value):
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    for key in json.loads(fixture(kind).read_text()):
        try:
            policy = load_policy(edited(kind, path, **{key: value}), corridor(features=indicators))
            action = policy.action(0)
        except InputError:
            continue
        assert action in ("left", "right")


@pytest.mark.parametrize("content", [b"", b'{"format": "nearsight-po', b"\x80\x04", b"[" * 10**5])
def test_what_is_not_json_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a saved policy"):
        load_policy(path)


def test_missing_and_oversized_files_are_refused(path, monkeypatch):
    with pytest.raises(InputError, match="cannot read"):
        load_policy(path)
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="limit of 10 bytes"):
        load_policy(fixture("table"))


def test_an_error_in_a_users_code_is_not_blamed_on_the_file():
    with pytest.raises(KeyError):
        load_policy(fixture("state-values"), corridor(features=lambda state: {}[state]))


def test_a_refused_save_leaves_the_old_file(path):
    path.write_text("old")
    with pytest.raises(InputError, match=r"label datetime\.date"):
        save_policy(table([datetime.date(2020, 1, 1)], [0], [0]), path)
    assert [item.read_text() for item in path.parent.iterdir()] == ["old"]


def test_what_cannot_be_saved_is_known_before_training():
    tree = pytest.importorskip("sklearn.tree").DecisionTreeRegressor()
    solvers = [
        FittedQIteration(tree),
        FittedValueIteration(indicators),
        LSPI(OneHot(group=lambda state: state // 2)),
    ]
    for solver in solvers:
        check_savable(model_of([(0, 0, 0, 1, 1)]), solver)  # where every policy is a table
        with pytest.raises(InputError, match="cannot be saved"):
            check_savable(corridor(), solver)
    with pytest.raises(InputError, match="cannot be saved"):
        check_savable(corridor(actions=[min, max]), None)


@pytest.fixture(scope="module")
def signs():
    """A log that pays for naming the sign of x, in which v is noise."""
    x, v, action = np.random.default_rng(0).uniform(-1, 1, (3, 200))
    action = np.where(action > 0, 1, -1)
    columns = {"x": x, "v": v, "a": action, "r": action * x, "next_x": v, "next_v": x}
    frame = pd.DataFrame(columns)
    return frame, solve(read_log(frame), discount=0, solver=LSPI("poly:1"), rng=0)


def test_a_policy_from_a_log_reads_states_by_name_before_and_after_saving(signs, path):
    save_policy(signs[1].policy, path)
    for policy in (signs[1].policy, load_policy(path)):
        assert policy.components == ("x", "v")
        named = {"v": -0.5, "x": 0.5}
        states = [named, pd.Series(named), [0.5, -0.5], pd.Series([0.5, -0.5])]
        assert list(map(policy.action, states)) == [1] * 4
        with pytest.raises(InputError, match="made of 'x', 'v', and was given 'x', 'speed'"):
            policy.action({"x": 0.5, "speed": 0})


def test_another_logs_columns_are_matched_by_name(signs, path):
    frame, policy = signs[0], signs[1].policy
    save_policy(policy, path)
    log, swapped = read_log(frame), read_log(frame[frame.columns[::-1]])
    assert "vector states ['v', 'x']" in repr(swapped)
    score = evaluate(swapped, load_policy(path, swapped), discount=0, rng=0)
    assert score.mean == pytest.approx(evaluate(log, policy, discount=0, rng=0).mean)
    renamed = read_log(frame.rename(columns={"v": "w", "next_v": "next_w"}))
    with pytest.raises(InputError, match="same names"):
        load_policy(path, renamed)
    with pytest.raises(InputError, match="same names"):
        evaluate(renamed, policy, discount=0)


def test_a_policy_loads_against_its_own_environment_only(path):
    cartpole, solver = gymnasium.make("CartPole-v1"), LSPI(iterations=1, steps=100)
    save_policy(solve(cartpole, discount=0.9, solver=solver, eval_steps=100, rng=0).policy, path)
    assert load_policy(path, cartpole).action([0, 0, 0, 0]) in (0, 1)
    for problem, message in [
        (gymnasium.make("MountainCar-v0"), "its actions are"),
        (gymnasium.make("Blackjack-v1"), "4 dimensions, but the states have 3"),
        (model_of([(0, 0, 0, 1, 1)]), "its actions are"),
        (model_of([(0, 0, 0, 1, 1), (0, 1, 0, 1, 1)]), "4 dimensions, but the states have 1"),
        ("tetris", "must be a Model, a Simulator"),
    ]:
        with pytest.raises(InputError, match=message):
            load_policy(path, problem)


def test_a_mapping_is_saved_as_a_table(path):
    habit = {"new": "run", np.int64(2): "run", (0, 1): "mend"}
    save_policy(habit, path)
    assert dict(load_policy(path)) == habit


def test_what_is_no_policy_is_not_saved(signs, path):
    for given_, message in [(signs[1], r"\.policy"), ({}, "empty"), ({0: {}}, "label")]:
        with pytest.raises(InputError, match=message):
            save_policy(given_, path)


def test_a_folder_of_results_stands_for_its_policy(tmp_path):
    ns.save_policy({"worn": "repair"}, tmp_path / "policy.json")
    assert dict(ns.load_policy(tmp_path)) == {"worn": "repair"}
