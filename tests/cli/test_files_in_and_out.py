import errno
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import fastexcel
import pytest
from typer.testing import CliRunner

import nearsight as ns
from nearsight.cli import app

EXAMPLES = Path(__file__).parents[2] / "examples"
MACHINE = ["solve", EXAMPLES / "machine.csv", "--discount", 0.9]


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def record(*words):
    result = run(*words, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_the_maintenance_workbook_gives_a_policy_and_gets_it_as_a_workbook(tmp_path):
    words = [EXAMPLES / "maintenance.xlsx", "--discount", 0.99, "--minimize"]
    solved = record("solve", *words, "--out", tmp_path)
    plan = fastexcel.read_excel(tmp_path / "policy.xlsx").load_sheet(0).to_polars()
    assert plan["state"].to_list() == ["New", "Good", "Worn", "Poor", "Failed"]
    assert plan["action"].to_list() == ["Run", "Service", "Service", "Replace", "Replace"]
    again = record("evaluate", *words, "--policy", tmp_path / "policy.xlsx")
    assert again["score"]["mean"] == pytest.approx(solved["score"]["mean"])


def test_the_customer_panel_gives_a_policy_and_its_notes(tmp_path):
    words = ["solve", EXAMPLES / "customers.csv", "--discount", 0.97]
    assert "--early-exit" in run(*words).stderr
    solved = record(*words, "--early-exit", "terminated", "--out", tmp_path)
    assert solved["policy"] == {"new": "coupon", "regular": "none", "lapsing": "coupon"}
    assert "followed by a gap" in solved["notes"][0]
    assert "followed by a gap" in (tmp_path / "report.html").read_text("utf-8")


def test_a_folder_named_like_a_file_is_pointed_out(tmp_path, caplog):
    record(*MACHINE, "--out", tmp_path / "plan.ods")
    assert "plan.ods will be a folder" in caplog.text


@pytest.mark.parametrize("saved", ["plan.xlsx", "plan/policy.csv"])
def test_components_have_a_column_each_and_text_stays_text(tmp_path, saved):
    rows = ["=1+1,0.1234567891234,007,007,2,1,5", "007,2,-x,007,2,1,1", "007,2,+y,007,2,1,2"]
    (model := tmp_path / "m.csv").write_text(
        "\n".join(["tag,value,a,next_tag,next_value,p,r", *rows])
    )
    solved = record("solve", model, "--discount", 0.5, "--out", tmp_path / "plan.xlsx")
    sheet = fastexcel.read_excel(tmp_path / "plan.xlsx").load_sheet(0).to_polars()
    assert sheet.columns == ["tag", "state_value", "action", "value"]
    assert sheet["tag", "action"].rows() == [("=1+1", "007"), ("007", "+y")]
    again = record("evaluate", model, "--discount", 0.5, "--policy", tmp_path / saved)
    assert (again["score"]["mean"], again["notes"]) == (pytest.approx(solved["score"]["mean"]), [])


def test_a_read_only_folder_is_refused_before_any_training(tmp_path, monkeypatch):
    def refuse(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    monkeypatch.setattr(ns, "solve", pytest.fail)
    assert "Read-only file system" in run(*MACHINE, "--out", tmp_path).stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no full device")
def test_a_full_disk_under_the_output_is_one_line():
    command = [sys.executable, "-m", "nearsight", *map(str, MACHINE)]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "error: cannot write the output: No space left on device\n",
    )


@pytest.mark.parametrize(
    "losing",
    [
        "try: interrupt()\nexcept BaseException: raise ImportError",
        "try: interrupt()\nexcept BaseException: pass",
        "class Fragile:\n    __del__ = lambda _: interrupt()\nFragile()",
    ],
    ids=["changed", "caught", "in a destructor"],
)
def test_ctrl_c_is_never_lost(losing, tmp_path):
    opening = "import signal, time\ninterrupt = lambda: signal.raise_signal(signal.SIGINT)"
    (tmp_path / "slow.py").write_text(f"{opening}\n{losing}\ntime.sleep(60)")
    command = [sys.executable, "-m", "nearsight", "solve", "slow.py:problem"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "interrupted\n")


def test_a_learned_policy_is_scored_exactly_on_the_listed_model(tmp_path):
    (tmp_path / "walk.py").write_text(
        "import nearsight as ns\n"
        "def step(state, action, rng):\n"
        "    return {'at': action}, state['at'] - action / 2, False\n"
        "walk = ns.Simulator(reset=lambda rng: {'at': 0}, step=step, actions=2,\n"
        "                    features=lambda state: [float(state['at'])])\n"
    )
    (tmp_path / "policy.json").write_text(
        json.dumps(
            {"format": "nearsight-policy", "version": 1, "kind": "state-values"}
            | {"actions": [0, 1], "features": {"kind": "own", "name": "own"}}
            | {"weights": [1.0], "lookahead_weight": 1.0}
        )
    )
    words = [f"{tmp_path / 'walk.py'}:walk", "--discount", 0.5, "--exact", "--policy", tmp_path]
    # It always moves to 1, for -1/2 and then 1/2 in each step.
    score = record("evaluate", *words)["score"]
    assert (score["kind"], score["mean"]) == ("exact", pytest.approx(0))
    assert record("explain", *words)
    assert record("compare", *words, "--current", tmp_path)["improvement"]["mean"] == 0
