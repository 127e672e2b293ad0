"""`nearsight bounds` and `nearsight paper`, as a user runs them."""

import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nearsight.cli import app

THEORY = Path(__file__).parents[2] / "docs" / "theory.md"
NUMBERS = "--epsilon 0.01 --max-reward 10"
# Waiting a step raises the reward from 1 to 1.6.
WAITING = "state,action,next_state,probability,reward\n0,0,2,1,1\n0,1,1,1,0\n1,0,2,1,1.6\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "waiting.csv").write_text(WAITING)
    return tmp_path


def run(line, *, code=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def record(line):
    return json.loads(run(f"{line} --json").stdout)


def test_numbers_alone_give_the_minimum_of_figure_2():
    found = record(f"bounds --discount 0.9 {NUMBERS} --planning-discount 0.5")
    assert found["planning_discount"] == pytest.approx(0.774236, abs=1e-6)
    assert [row["bound"] for row in found["rows"]] == pytest.approx([80.8, found["bound"], 180])
    assert "69.162681" in run(f"bounds --discount 0.9 {NUMBERS}").stdout


@pytest.mark.parametrize("subject", [NUMBERS, "waiting.csv", "waiting.csv --features poly:1"])
def test_at_discount_1_no_bound_is_shown_and_the_reason_is(subject):
    text = run(f"bounds {subject} --discount 1").stdout
    assert "No bound applies at discount 1" in text
    assert not re.search(r"\b(inf|infinity|nan)\b", text, re.IGNORECASE)
    assert record(f"bounds {subject} --discount 1")["bound"] is None


def test_no_discount_below_0_is_favoured():
    assert "below 0" not in run(f"bounds --discount 0 {NUMBERS}").stdout


@pytest.mark.parametrize("subject", [NUMBERS, "waiting.csv", "garnet --errors --features bins:5"])
def test_the_manual_names_every_key_and_file(subject, folder):
    def keys(value):
        if isinstance(value, dict):
            return set(value) | keys(list(value.values()))
        return set().union(*map(keys, value)) if isinstance(value, list) else set()

    names = keys(record(f"bounds {subject} --discount 0.8 --out out"))
    names |= {path.name for path in (folder / "out").glob("[!.]*")}
    manual = THEORY.read_text(encoding="utf-8")
    assert not {name for name in names if f"`{name}`" not in manual}


def test_a_policy_that_never_ends_loses_without_limit(folder):
    (folder / "loop.csv").write_text(f"{WAITING.splitlines()[0]}\n0,0,0,1,-1\n0,1,1,1,-5\n")
    assert "no limit" in run("bounds loop.csv --discount 1 --out out").stdout


def test_a_model_gets_its_true_loss_below_each_bound_and_a_plot(folder):
    found = record("bounds waiting.csv --discount 0.9 --planning-discount 0.5,0.7 --out out")
    assert [row["loss"] for row in found["rows"]] == pytest.approx([0.9 * 1.6 - 1, 0])
    assert min(found["rows"][0]["bounds"].values()) == pytest.approx(0.9 * 1.6 - 1)
    assert (found["planning_discount"], found["bound"]) == pytest.approx((0.7, 0))
    assert sorted(path.name for path in (folder / "out").glob("[!.]*")) == [
        "bounds.png",
        "result.json",
    ]
    assert "Sandwich" in run("bounds waiting.csv --discount 0.9").stdout


def test_costs_are_bounded_as_negative_rewards():
    found = record("bounds waiting.csv --discount 0.9 --planning-discount 0.5 --minimize")
    assert found["rows"][0]["loss"] == pytest.approx(0.9 * 1.6 - 1)


def test_errors_are_measured_by_iteration(folder):
    line = "bounds garnet --errors --features bins:5 --iterations 12 --discount 0.8"
    found = record(f"{line} --out out")
    assert [trace["planning_discount"] for trace in found["traces"]] == [0.5, 0.7, 0.8]
    assert {len(trace["iterations"]) for trace in found["traces"]} == {12}
    assert len(list((folder / "out").glob("errors-*.png"))) == 3
    assert "(Assumption 4) that the one-step error grows" in (text := run(line).stdout)
    assert "below the power assumed" in " ".join(text.split())


def test_a_figure_comes_with_its_data_and_its_assumptions(folder):
    (written,) = record("paper --figure 4 --out out")["figures"]
    assert "Assumed" in written["caption"]
    assert sorted(path.name for path in (folder / "out").glob("[!.]*")) == [
        "figure4.csv",
        "figure4.png",
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bounds --discount 0.9", "--epsilon"),
        (f"bounds --discount 1.5 {NUMBERS}", "between 0 and 1"),
        (f"bounds --discount 0.9 {NUMBERS} --planning-discount 0.95", "must not exceed"),
        (f"bounds --discount 0.9 {NUMBERS} --features poly:2", "need a PROBLEM"),
        ("bounds --discount 1 --epsilon 0.1 --max-reward nan", "max_reward"),
        ("bounds garnet --epsilon 0.1", "are measured"),
        ("bounds waiting.csv", "--discount"),
        ("bounds inventory", "--errors"),
        ("bounds garnet --errors", "features"),
        ("paper --figure 7", "no figure 7"),
    ],
)
def test_a_mistake_is_named(line, message):
    assert message in run(line, code=2).stderr
