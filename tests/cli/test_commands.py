import csv
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from nearsight.cli import app

EXAMPLES = Path(__file__).parents[2] / "examples"
MACHINE = EXAMPLES / "machine.csv"


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def record(*words):
    result = run(*words, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


def test_a_saved_policy_scores_what_solve_said(tmp_path):
    solved = record("solve", MACHINE, "--discount", 0.95, "--out", tmp_path)
    scored = record("evaluate", MACHINE, "--discount", 0.95, "--policy", tmp_path / "policy.json")
    assert scored["score"]["mean"] == pytest.approx(solved["score"]["mean"])
    rows = list(csv.DictReader((tmp_path / "policy.csv").read_text("utf-8-sig").splitlines()))
    assert {row["state"]: row["action"] for row in rows} == solved["policy"]
    assert json.loads((tmp_path / "result.json").read_text()) == solved


def test_weights_on_a_model_give_the_policy_that_was_fitted(tmp_path):
    common = "queue", "--features", "poly:2", "--discount", 0.9
    solved = record("solve", *common)
    (tmp_path / "w.txt").write_text("\n".join(map(str, solved["weights"])))
    assert record("evaluate", *common, "--weights", tmp_path / "w.txt")["score"] == solved["score"]


@pytest.mark.parametrize(
    ("file", "features", "verdict", "least"),
    [
        ("population", "poly:1", "lower", -22_000),
        ("population", "poly:2", "lower", -17_718),
        ("inventory1", "poly:2", "keep", 2345.5),
    ],
)
@pytest.mark.slow
def test_tuning_public_models(public_data, file, features, verdict, least):
    path = public_data / "draqla" / f"{file}.csv"
    found = record("tune", path, "--discount", 0.99, "--features", features)
    assert found["verdict"] == verdict
    assert found["score"]["mean"] > least
    diverges = (file, features) == ("population", "poly:2")
    assert (found["baseline"] is None) == diverges
    assert any(one["status"] == "diverged" for one in found["candidates"]) == diverges


def test_fixed_candidates_get_their_known_scores(public_data):
    path = public_data / "draqla" / "population.csv"
    flags = "--features", "poly:1", "--no-tune-lookahead"
    found = record(
        "tune", path, "--discount", 0.99, *flags, "--planning-discount", "0.6,0.7,0.8,0.9"
    )
    known = [-58_192.4, -25_305.0, -21_613.8, -25_138.7, -30_005.9]
    assert [one["mean"] for one in found["candidates"]] == pytest.approx(known, abs=0.06)


def test_labels_stay_text_in_the_terminal_the_report_and_the_spreadsheet(tmp_path):
    labels = ["<script>", "[bold]", "=1+1", "\x1b[2J"]
    rows = "".join(f"{label},go,{label},1,1\n" for label in labels)
    (tmp_path / "m.csv").write_text("state,action,next_state,probability,reward\n" + rows)
    shown = run("solve", tmp_path / "m.csv", "--discount", 0.5).stdout
    assert all(label in shown for label in labels[:3])
    assert "\x1b[2J" not in shown
    assert run("tune", tmp_path / "m.csv", "--discount", 0.5, "--out", tmp_path).exit_code == 0
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert "'=1+1" in (tmp_path / "policy.csv").read_text()
    assert Image.open(tmp_path / "returns.png").format == "PNG"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("tune missing.csv --discount 0.9", "missing.csv"),
        ("tune tetris --features pixels", "bertsekas"),
        ("solve queue --features pixels", "poly:DEGREE"),
        ("tune queue --discount 1.5", "between 0 and 1"),
        ("solve queue --discount 0.5 --planning-discount 0.9", "must not exceed"),
        ("tune queue --discount 0.5 --planning-discount 0.2,0.9", "must not exceed"),
        ("tune queue --planning-discount low", "0.7,0.8"),
        ("solve pong", "blackjack"),
        ("solve tetris --set width=8", "height"),
        ("solve tetris --set height", "joined by ="),
        ("solve tetris --set height=tall", "from 4 to 24"),
        ("solve queue --method newton", "lspi"),
        ("solve queue --iterations 3", "--iterations"),
        ("solve queue --terminal 3", "table files"),
        ("solve gym:Nothing-v0 --discount 1", "Nothing"),
        ("evaluate tetris", "--policy"),
        ("paper --figure 7", "1 to 6"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_2(words, cause):
    result = run(*words.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_divergence_exits_with_1_and_saves_no_policy(tmp_path):
    (tmp_path / "m.csv").write_text(
        "state,action,next_state,probability,reward\n1,a,2,1,1\n2,a,2,1,1"
    )
    (tmp_path / "f.csv").write_text("state,size\n1,1\n2,2")
    flags = "--discount", 0.99, "--features", tmp_path / "f.csv", "--out", tmp_path, "--json"
    result = run("solve", tmp_path / "m.csv", *flags)
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (1, "diverged")
    assert not (tmp_path / "policy.json").exists()


def test_an_error_in_a_users_code_shows_their_traceback(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import nearsight as ns\n"
        "print('chatter')\n"
        "def step(state, action, rng):\n"
        "    return state, {}['price'], False\n"
        "problem = ns.Simulator(reset=lambda rng: 0.0, step=step, actions=2, discount=0.9)\n"
    )
    result = run("tune", f"{tmp_path / 'mine.py'}:problem", "--json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert 'mine.py", line 4, in step' in result.stderr
    assert "cli" not in result.stderr.replace(str(tmp_path), "")


def test_a_replay_has_a_frame_for_every_piece(tmp_path):
    (tmp_path / "w.txt").write_text("0\n" * 20 + "-10\n-1\n")
    flags = "--weights", tmp_path / "w.txt", "--episodes", 2, "--replay", tmp_path / "game.gif"
    assert run("evaluate", "tetris", "--set", "height=6", *flags).exit_code == 0
    assert Image.open(tmp_path / "game.gif").n_frames >= 6


def test_a_log_gets_estimates_and_never_true_values():
    found = record("solve", EXAMPLES / "machine_log.csv", "--discount", 0.9)
    assert found["score"]["kind"] == "held_out"
    assert "values" not in found
    assert found["estimated_values"].keys() >= found["policy"].keys()


@pytest.mark.slow
def test_an_interrupted_search_ends_as_an_unbroken_one(tmp_path):
    budgets = "--iterations", 10, "--steps", 40_000, "--eval-steps", 100_000, "--max-trials", 24
    words = ["tune", "tetris", "--set", "height=8", *map(str, budgets)]
    journal = tmp_path / "journal.jsonl"
    command = [sys.executable, "-m", "nearsight", *words, "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (journal.exists() and journal.stat().st_size):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        lines = [line for line in process.communicate()[1].splitlines() if "after" not in line]
        assert (lines, process.returncode) == (["interrupted"], 130)
    resumed, unbroken = record(*words, "--out", tmp_path), record(*words)
    for key in ("verdict", "planning_discount", "score", "gain", "candidates"):
        assert resumed[key] == unbroken[key]


@pytest.mark.parametrize(
    ("words", "unloaded"),
    [
        (["--help"], {"numpy", "numba", "matplotlib", "polars", "scipy", "rich"}),
        (["solve", str(MACHINE), "--discount", "0.9"], {"numba", "matplotlib"}),
        (["solve", "blackjack"], {"numba", "matplotlib", "polars"}),
    ],
)
def test_a_command_loads_only_what_it_needs(words, unloaded):
    command = [sys.executable, "-X", "importtime", "-m", "nearsight", *words]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not unloaded & {line.rpartition("|")[2].strip() for line in imports.splitlines()}


def test_a_search_is_not_overwritten_by_a_solve(tmp_path):
    (tmp_path / "journal.jsonl").touch()
    result = run("solve", MACHINE, "--discount", 0.95, "--out", tmp_path)
    assert (result.exit_code, len(list(tmp_path.iterdir()))) == (2, 1)


@pytest.mark.parametrize("flag", ["--discount", "--planning-discount"])
def test_a_decimal_comma_is_answered_with_an_example(flag):
    result = run("tune", "queue", flag, "0,8")
    assert (result.exit_code, "such as 0." in result.stderr) == (2, True)


def test_json_is_alone_on_stdout_whatever_prints_and_whatever_the_encoding(tmp_path, monkeypatch):
    source = tmp_path / "noisy.py"
    source.write_text("import os, nearsight\nos.write(1, b'hi')\nit = nearsight.domains.queue()")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "nearsight", "solve"]
    assert json.loads(subprocess.check_output([*command, f"{source}:it", "--json"]))["policy"]
    assert b"--lambda" in subprocess.check_output([*command, "--help"])
