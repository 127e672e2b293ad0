"""`--out` replaces or removes only what nearsight wrote, and nobody has edited since."""

import shutil
import stat
from pathlib import Path

import pytest
from typer.testing import CliRunner

import nearsight as ns
from nearsight.cli import app

ROOT = Path(__file__).parents[2]
SOLVE = "solve machine.csv --discount 0.9"
HABIT = "state,action\nnew,run\nused,run\nworn,run\nbroken,replace\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples" / "machine.csv", tmp_path)
    (tmp_path / "log.csv").write_text("x,a,r,next_x\n" + "0.5,0,1,1.5\n1.5,0,0,0.5\n" * 9)
    (tmp_path / "habit.csv").write_text(HABIT)
    monkeypatch.chdir(tmp_path)


def succeeds(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr


def contents():
    return {path: path.read_bytes() for path in Path().rglob("[!.]*") if path.is_file()}


def is_refused(line, name):
    before = contents()
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert (result.exit_code, contents()) == (2, before)
    assert name in result.stderr


@pytest.mark.parametrize(
    ("line", "name"),
    [
        *((SOLVE, name) for name in ("policy.csv", "policy.json", "report.html", "result.json")),
        ("solve inventory", "policy.csv"),
        ("tune machine.csv --discount 0.9", "returns.png"),
        ("tune machine.csv --discount 0.9", "journal.jsonl"),
        ("solve grid --discount 0.9 --vary size=2,3", "variants.csv"),
        ("explain machine.csv --discount 0.9", "explanation.html"),
        ("evaluate machine.csv --discount 0.9 --policy habit.csv", "score.json"),
        ("compare machine.csv --average --new habit.csv --current habit.csv", "comparison.json"),
        ("evaluate tetris --policy habit.csv --replay game.gif", "game.gif"),
        ("bounds machine.csv --discount 0.9", "bounds.png"),
        ("paper --figure 3", "figure3.csv"),
    ],
)
@pytest.mark.parametrize("text", ['{"mine": 1}', "1,2\n3,4\n"])
def test_a_users_own_file_stops_the_command(line, name, text):
    Path(name).write_text(text)
    is_refused(f"{line} --out .", name)


def test_a_users_workbook_is_left_beside_the_results():
    succeeds(f"{SOLVE} --out first.xlsx")
    kept = Path("first.xlsx").rename("policy.xlsx").read_bytes()
    succeeds(f"{SOLVE} --current policy.xlsx --out .")
    assert Path("policy.xlsx").read_bytes() == kept


@pytest.mark.parametrize("current", ["plan.xlsx", "plan/policy.csv", "plan"])
def test_an_input_is_never_replaced_even_if_nearsight_wrote_it(current):
    succeeds(f"{SOLVE} --out plan.xlsx")
    is_refused(f"{SOLVE} --current {current} --out plan.xlsx", current)


def test_a_link_is_not_written_through():
    Path("policy.csv").symlink_to("habit.csv")
    is_refused(f"{SOLVE} --out .", "policy.csv")


def test_a_command_runs_again_into_its_folder_until_a_file_is_edited():
    succeeds(f"{SOLVE} --out plan")
    Path("plan/policy.csv").chmod(0o600)
    Path("plan").rename("moved")
    succeeds("solve machine.csv --discount 0.5 --out moved")
    assert stat.S_IMODE(Path("moved/policy.csv").stat().st_mode) == 0o600
    with Path("moved/report.html").open("a") as page:
        page.write("Approved.")
    is_refused(f"{SOLVE} --out moved", "report.html")


def test_a_reused_folder_keeps_no_table_of_another_problem():
    succeeds(f"{SOLVE} --out .")
    succeeds("solve log.csv --discount 0.5 --out .")
    assert not Path("policy.csv").exists()


def test_a_file_that_appears_during_the_run_is_kept(monkeypatch):
    solve = ns.solve

    def solve_while_the_user_saves(*arguments, **settings):
        Path("policy.csv").write_text(HABIT)
        return solve(*arguments, **settings)

    monkeypatch.setattr(ns, "solve", solve_while_the_user_saves)
    succeeds(f"{SOLVE} --out .")
    assert Path("policy.csv").read_text() == HABIT
    assert "service" in Path("policy-new.csv").read_text()


@pytest.mark.parametrize(("release", "out"), [("1.0", "plan"), ("1.1", "plan.xlsx")])
def test_the_folder_of_an_earlier_release_is_reused_unless_it_was_edited(release, out):
    shutil.copytree(ROOT / "tests" / "fixtures" / f"results-{release}", ".", dirs_exist_ok=True)
    table = Path("plan/policy.csv")
    written = table.read_bytes()
    table.write_bytes(written.replace(b"service", b"run", 1))
    is_refused(f"{SOLVE} --out {out}", "policy.csv")
    table.write_bytes(written)
    succeeds(f"solve machine.csv --discount 0.5 --out {out}")
    assert table.read_bytes() != written
