"""What `evaluate` takes as a policy, and how it finds its problem."""

import json

import pytest
from typer.testing import CliRunner

from nearsight.cli import app

COSTS = ["--discount", "0.5", "--column", "reward=Cost"]


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture
def plant(tmp_path):
    path = tmp_path / "plant.csv"
    path.write_text("s,a,sp,p,Cost\n=on,cheap,=on,1,1\n=on,dear,=on,1,3\n")
    (tmp_path / "habit.csv").write_text("state,action\n=on,dear\n")
    return path


@pytest.mark.parametrize(("policy", "cost"), [("out", 2), ("out/policy.csv", 2), ("habit.csv", 6)])
def test_a_policy_may_be_a_folder_or_a_table(plant, tmp_path, policy, cost):
    run("solve", plant, *COSTS, "--minimize", "--out", tmp_path / "out")
    result = run("evaluate", plant, *COSTS, "--minimize", "--policy", tmp_path / policy, "--json")
    record = json.loads(result.stdout)
    assert (record["score"]["mean"], record["minimize"]) == (pytest.approx(cost), True)


def test_a_cost_that_is_maximised_gets_a_note(plant, tmp_path, caplog):
    words = ["evaluate", plant, *COSTS, "--policy", tmp_path / "habit.csv"]
    assert "cost at discount" in run(*words, "--minimize").stdout
    assert not caplog.text
    run(*words)
    assert "add --minimize" in caplog.text


@pytest.mark.parametrize("command", [["solve"], ["tune"], ["bounds", "--features", "one-hot"]])
def test_a_cost_that_is_minimised_gets_no_note(plant, command, caplog):
    assert run(*command, plant, *COSTS, "--minimize").exit_code == 0
    assert "add --minimize" not in caplog.text


def test_an_environments_id_is_told_its_prefix():
    assert "gym:CartPole-v1" in run("evaluate", "CartPole-v1", "--policy", "policy.json").stderr
