"""Weights, tables of features, and the policy for spreadsheets."""

import codecs
import csv
import pickle

import numpy as np
import pytest

from nearsight import InputError, Model
from nearsight.core.policy import NO_ACTION, TabularPolicy
from nearsight.io.policies.tables import read_policy_table
from nearsight.io.spreadsheet import write_policy_csv
from nearsight.io.tables.keyed import read_feature_table, read_weights


def test_weights_are_a_number_a_line(write):
    path = write("\ufeff# mine\r\n-1.5\r\n\r\n 2e3  # holes\r\n−1")
    assert read_weights(path).tolist() == [-1.5, 2000, -1]


@pytest.mark.parametrize(
    ("text", "message"),
    [("1\n\n1,5", "line 3"), ("nan", "line 1"), ("1\n#DIV/0!\n", "line 2"), ("\n", "no weights")],
)
def test_bad_weights_are_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_weights(write(text))


def test_features_are_found_by_label_however_it_is_typed(write):
    table = read_feature_table(write("Basis\n;one;State;age\n0;1;10;0,5\n1;1;2;3\n"))
    assert {state: vector.tolist() for state, vector in table.items()} == {2: [1, 3], 10: [1, 0.5]}
    assert pickle.loads(pickle.dumps(table))["10"].tolist() == [1, 0.5]
    assert 3 not in table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4", "no state column"),
        ("state\n1", "no features"),
        ("state,x\n1,2\n1,3", "line 3, column 'state'.* repeats"),
        ("state,x\n1,high", "line 2, column 'x'"),
    ],
)
def test_a_bad_table_of_features_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_feature_table(write(text))


def test_a_spreadsheet_gets_no_formulas_and_keeps_negative_numbers(tmp_path):
    states = np.array(["=1+1", "-2+3", "-4", -5, "a,\nb"], object)
    choices = np.array([0, 1, 1, 1, NO_ACTION])
    policy = TabularPolicy(states, np.array(["@go", -1], object), choices)
    write_policy_csv(tmp_path / "p.csv", policy, np.array([-1.5, 0.1, 2, 3, -0.0]))
    assert (tmp_path / "p.csv").read_bytes().startswith(codecs.BOM_UTF8)
    with (tmp_path / "p.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["state", "action", "value"],
            ["'=1+1", "'@go", "-1.5"],
            ["'-2+3", "-1", "0.1"],
            ["-4", "-1", "2.0"],
            ["-5", "-1", "3.0"],
            ["a,\nb", "", "0.0"],
        ]


def model_with(states, actions):
    moves, rewards = [np.eye(len(states))] * len(actions), np.zeros(len(states))
    return Model.from_arrays(moves, rewards, action_axis=0, states=states, actions=actions)


def test_the_spreadsheet_reads_back_as_the_same_policy(tmp_path, caplog):
    model = model_with(["=1+1", "'tis", -5, "007", (0, 1), "end"], ["@go", -1])
    policy = TabularPolicy(model.states, model.actions, np.array([0, 1, 1, 0, 1, NO_ACTION]))
    write_policy_csv(tmp_path / "p.csv", policy, np.zeros(6))
    assert dict(read_policy_table(tmp_path / "p.csv", model, {})) == dict(policy)
    assert not caplog.text


def test_a_table_of_actions_may_use_the_problems_column_names(write, caplog):
    columns = {"state": "Zustand", "reward": "Kosten"}
    path = write("Zustand;Action\n2;0\n1;go\n3;go\n")
    policy = read_policy_table(path, model_with([1, 2], ["go", 0]), columns)
    assert dict(policy) == {1: "go", 2: 0, 3: "go"}
    assert "states that the problem lacks: 3" in caplog.text
    with pytest.raises(InputError, match=r"line 3.*repeats"):
        read_policy_table(write("s,a\n1,go\n1,0"), model_with([1, 2], ["go", 0]), {})
