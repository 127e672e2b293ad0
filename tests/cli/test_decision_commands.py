"""`explain`, `compare`, `--current` and `--vary`, and what leads in the terminal."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nearsight import domains, read_log, save_policy, solve
from nearsight.cli import app, terminal
from nearsight.cli.opening import choose_solver
from nearsight.cli.options import SolverFlags
from nearsight.core.policy import FunctionPolicy
from nearsight.io.spreadsheet import write_policy_csv

EXAMPLES = Path(__file__).parents[2] / "examples"
MACHINE = [EXAMPLES / "machine.csv", "--discount", 0.95]
SHOP = """
import nearsight as ns

def make(price=3, shelves=2):
    states = [(shelf, "open") for shelf in range(shelves)]
    stays = [[float(a == b) for b in states] for a in states]
    rewards = [[shelf + 1, price] for shelf, _ in states]
    return ns.Model.from_arrays(
        [stays, stays], rewards, action_axis=0, states=states, actions=["keep", "=sell"]
    )

def habit(state):
    return "keep"
"""


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def record(*words):
    return json.loads(run(*words, "--json").stdout)


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(SHOP)
    monkeypatch.chdir(tmp_path)


def test_the_terminal_gives_the_decision_then_the_verdict_and_no_table():
    words = "tune", "shop.py:make", "--discount", 0.5, "--current", "shop.py:habit"
    lines = [line for line in run(*words).stdout.splitlines() if line]
    assert lines[0] == "Switch to the new policy."
    assert "(a mean over all states) is 6, against 3 for current practice" in lines[1]
    assert lines[2] == "Choose =sell in every state."
    assert lines[3].startswith("Keep planning at discount 0.5")
    assert not any("Role" in line for line in lines)
    assert "Role" in run(*words, "--verbose").stdout


def test_a_comparison_takes_a_function_or_a_table():
    Path("run.csv").write_text("state,action\nnew,run\nused,run\nworn,run\nbroken,wait\n")
    Path("fix.py").write_text(
        "rule = {'new': 'run', 'used': 'run', 'worn': 'run', 'broken': 'replace'}.get"
    )
    found = record("compare", *MACHINE, "--new", "fix.py:rule", "--current", "run.csv")
    alone = record("evaluate", *MACHINE, "--policy", "run.csv")
    assert (found["advice"], found["current"]) == ("switch", alone["score"])
    assert found["improvement"]["mean"] == found["new"]["mean"] - found["current"]["mean"]


def test_tuple_states_can_be_read_back_from_json():
    found = record("solve", "shop.py:make", "--discount", 0.5)
    assert found["components"] == ["state_0", "state_1"]
    assert found["rows"][1] == {"state": [1, "open"], "action": "=sell", "value": pytest.approx(6)}


def test_a_given_policy_is_explained_and_saved():
    words = "explain", "shop.py:make", "--average", "--policy", "shop.py:habit"
    assert "another action is better in 2 states" in run(*words, "--out", "out").stdout
    found = json.loads(Path("out/explanation.json").read_text())
    assert [row["margin"] for row in found["rows"]] == [-2, -1]
    assert found["reward_ranges"] == {"keep": [2, None], "=sell": [None, -2]}
    assert "0,open,keep,0.0,'=sell,-2.0,0.5" in Path("out/explanation.csv").read_text()
    assert "long-run reward per step" in Path("out/explanation.html").read_text()


def test_a_later_step_is_explained_by_its_own_actions():
    shown = run("explain", MACHINE[0], "--horizon", 12, "--step", 11).stdout.splitlines()
    assert shown[0] == "Choose run in states new, used and worn; wait in state broken."
    assert shown[1] == "That is for step 11."


def test_varying_a_parameter_shows_where_the_policy_changes():
    found = record(
        "solve", "shop.py:make", "--discount", 0.5, "--vary", "price=0,1.5,3", "--out", "v"
    )
    assert [one["changed_states"] for one in found["variants"]] == [None, 1, 1]
    assert [one["score"]["mean"] for one in found["variants"]] == pytest.approx([3, 3.5, 6])
    assert found["variants"][1]["improvement"]["mean"] == pytest.approx(0.5)
    assert found["changes"][1] == {"state": [1, "open"], "actions": ["keep", "keep", "=sell"]}
    assert {path.suffix for path in Path("v").glob("[!.]*")} == {".json", ".csv", ".html"}


def test_a_state_that_only_some_values_have_is_no_change():
    shown = run("solve", "shop.py:make", "--horizon", 2, "--vary", "shelves=1,3").stdout
    assert "the action at step 0 changes in no state" in shown


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("solve shop.py:make --vary price=1", "different values"),
        ("solve shop.py:make --vary price", "repair_cost=70,100,130"),
        ("solve shop.py:make --vary cost=1,2", "price, shelves"),
        ("solve shop.py:make --vary price=1,2 --set price=1", "both"),
        ("solve shop.py:make --current shop.py", "shop.py:rule"),
        ("compare shop.py:make --new shop.py:habit", "current"),
        ("explain shop.py:make --step 1", "horizon"),
    ],
)
def test_a_slip_gets_one_line(words, cause):
    result = run(*words.split(), "--discount", 0.5)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_notes_reach_json_and_the_report():
    Path("m.csv").write_text("state,action,next_state,probability,reward\na,go,a,0.999,1\n")
    (note,) = record("solve", "m.csv", "--discount", 0.5, "--out", "out")["notes"]
    assert "rescaled" in note
    assert note in Path("out/report.html").read_text()


RULE = """
import nearsight as ns

def step(level, action, rng):
    return float(rng.random()), -((action[0] - level) ** 2) - action[1], False

def rule(level, gain):
    return gain * level, 0.0

problem = ns.Simulator(
    reset=lambda rng: 0.5, step=step, actions=ns.Box((0.0, 0.0), (1.0, 1.0)), eval_steps=500,
    solver=ns.RuleSearch(rule, gain=(0, 1)),
)
"""


def test_a_policy_with_vector_actions_is_described_by_component():
    Path("rule.py").write_text(RULE)
    assert record("solve", "rule.py:problem", "--discount", 0.5, "--out", "out")["parameters"] == {
        "gain": 1
    }
    page = Path("out/report.html").read_text()
    assert "action_1 is always 0" in page


def test_a_policy_that_is_the_users_own_function_loses_no_result(monkeypatch):
    def keep_current(problem, *, current, **settings):
        return replace(solve(problem, **settings), policy=FunctionPolicy(current))

    monkeypatch.setattr("nearsight.solve", keep_current)
    record("solve", "shop.py:make", "--discount", 0.5, "--current", "shop.py:habit", "--out", "out")
    assert {path.name for path in Path("out").glob("[!.]*")} == {"result.json", "report.html"}


def test_a_budget_of_steps_keeps_the_default_learner():
    solver = choose_solver(domains.inventory(), SolverFlags(steps=200))
    assert type(solver) is type(choose_solver(domains.inventory(), SolverFlags(iterations=3)))
    assert solver._name != "lspi"


def test_a_fault_in_drawing_loses_no_result(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: 1 / 0)
    run_without_raising = CliRunner().invoke
    run_without_raising(app, ["tune", "shop.py:make", "--discount", "0.5", "--out", "out"])
    assert {"policy.json", "policy.csv", "result.json"} <= {p.name for p in Path("out").iterdir()}
    assert not Path("out/report.html").exists()


def test_a_notebooks_backend_and_tex_do_not_break_a_run():
    Path("matplotlibrc").write_text("text.usetex: True\n")
    inherited = os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline", "PATH": ""}
    command = [sys.executable, "-m", "nearsight", "tune", "shop.py:make", "--discount", "0.5"]
    subprocess.run([*command, "--out", "out"], env=inherited, check=True, capture_output=True)
    assert Path("out/report.html").exists()


def test_only_a_long_run_shows_signs_of_life_in_a_pipe(monkeypatch, capfd):
    with terminal.working() as progress:
        progress("solving", 0.5)
    assert not capfd.readouterr().err
    monkeypatch.setattr(terminal, "FIRST_SIGN", 0.01)
    said = ""
    with terminal.working() as progress:
        progress("solving", 0.5)
        for _ in range(3000):
            if "solving, 50% done" in (said := said + capfd.readouterr().err):
                break
            time.sleep(0.01)
    assert "solving, 50% done" in said


@pytest.mark.parametrize("saved", ["out", "out/policy.csv"])
def test_a_log_does_not_vouch_for_the_policy_that_it_taught(saved):
    log = EXAMPLES / "machine_log.csv", "--discount", 0.95
    found = solve(read_log(log[0]), discount=0.95)
    Path("out").mkdir()
    save_policy(found.policy, "out/policy.json")
    write_policy_csv(Path("out/policy.csv"), found.policy, None)
    judged = record("compare", *log, "--new", saved)
    assert (found.advice, judged["advice"]) == ("switch", "unclear")
    assert judged["new"]["kind"] == "in_sample"
