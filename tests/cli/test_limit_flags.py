import json
from pathlib import Path

import pytest
from pages import Page
from typer.testing import CliRunner

from nearsight.cli import app

# One state, in which more stock costs more and sells more of the demand.
SHOP = """state,action,next_state,probability,cost,sold,demand
open,low,open,1,1,8,10
open,mid,open,1,2,9,10
open,high,open,1,5,10,10
"""
PROBLEM = "shop.csv --column reward=cost --minimize --average"


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    (tmp_path / "shop.csv").write_text(SHOP)
    (tmp_path / "low.csv").write_text("state,action\nopen,low\n")
    monkeypatch.chdir(tmp_path)


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_several_values_of_a_limit_give_the_trade_off_beside_current_practice():
    shown = run(f"solve {PROBLEM} --at-least sold/demand=0.85,0.95 --current low.csv --out out")
    assert "Current practice misses the limit on sold/demand, at 0.8." in shown.stdout
    found = json.loads(Path("out/result.json").read_text())
    assert [one["policy"]["open"] for one in found["trade_off"]] == ["mid", "high"]
    assert (found["bound"], found["prices"]["sold/demand"]) == pytest.approx((1.5, 10))
    page = Page(Path("out/report.html").read_text())
    assert page.rows["measures"][1] == ["sold/demand", "at least 0.85", "0.9", "0.8", "10"]
    assert page.columns("trade-off")["Long-run cost per step"] == ["2", "5"]
    assert "margins" not in page.rows


def test_current_practice_that_meets_a_limit_but_for_rounding_is_not_said_to_miss_it():
    Path("shop.csv").write_text(SHOP.replace("1,8,10", "1,0.3,3"))  # 0.3 / 3 < 0.1
    shown = run(f"solve {PROBLEM} --at-least sold/demand=0.1 --current low.csv")
    assert "The policy keeps" in shown.stdout
    assert "misses" not in shown.stdout + shown.stderr


@pytest.mark.parametrize(
    "command", ["evaluate --policy low.csv", "compare --new low.csv --current low.csv", "tune"]
)
def test_a_measure_that_is_asked_for_is_shown(command):
    rows = [
        line.split()
        for line in run(f"{command} {PROBLEM} --measure sold/demand").stdout.splitlines()
    ]
    assert ["sold/demand", "0.8"] in [row[:2] for row in rows]


@pytest.mark.parametrize("limit", ["sold=0,95", "sold=95%", "sold", "sales=1"])
def test_a_mistyped_limit_is_refused(limit):
    result = run(f"solve {PROBLEM} --at-least {limit}")
    assert (result.exit_code, limit.partition("=")[0] in result.stderr) == (2, True)
