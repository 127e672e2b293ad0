"""Journals that each release left half finished."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import nearsight as ns
from nearsight.cli import app
from nearsight.search.journal import ENGINE

FIXTURES = Path(__file__).parents[1] / "fixtures"
COMMANDS = {
    f"{folder.name}/{name}": facts["command"]
    for folder in sorted(FIXTURES.glob("journals-v*"))
    for name, facts in json.loads((folder / "finished.json").read_text()).items()
}


def stored(name, folder):
    """Copy a journal. Return the copy, its header and its trials."""
    path = Path(shutil.copy(FIXTURES / f"{name}.jsonl", folder / "journal.jsonl"))
    header, *lines = map(json.loads, path.read_text().splitlines())
    return path, header, [line for line in lines if "generation" not in line]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if "shop.py" in command else ())
        for name, command in COMMANDS.items()
    ],
)
def test_the_same_command_succeeds_and_loses_no_stored_trial(name, tmp_path, monkeypatch):
    path, header, trials = stored(name, tmp_path)
    monkeypatch.chdir(FIXTURES / "journals-v1")  # where the problems are

    def tune():
        words = ["tune", *COMMANDS[name].split(), "--out", str(tmp_path), "--json"]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    begun, found, is_earlier = path.read_bytes(), tune(), header.get("engine") != ENGINE
    assert (finished := path.read_bytes()).startswith(begun)
    sign = -1 if found["minimize"] else 1
    kept = {(one["planning_discount"], one["seed"], one["score"]) for one in found["trials"]}
    for one in trials:
        assert (one["planning_discount"], one["seed"], one["score"] and sign * one["score"]) in kept
    earlier = [one for one in found["trials"] if one["stage"] == "earlier"]
    assert len(earlier) == is_earlier * len(trials) < len(found["trials"])
    assert sum("started afresh" in note for note in found["notes"]) == is_earlier
    searched = {one["planning_discount"] for one in found["trials"] if one["stage"] == "search"}
    assert {one["planning_discount"] for one in found["candidates"]} == searched
    if ".py" not in COMMANDS[name]:
        assert tune()["trials"] == found["trials"]
        assert path.read_bytes() == finished


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_users_own_scores_are_reused_by_any_engine(version, tmp_path):
    calls, path = [], tmp_path / "journal.jsonl"

    def run(planning_discount, seed):
        if len(calls) == 9:
            calls.append("stopped")
            raise KeyboardInterrupt
        calls.append((planning_discount, seed))
        return seed % 97 / 970 - (planning_discount - 0.7) ** 2

    with pytest.raises(KeyboardInterrupt):
        ns.search_discount(run, discount=0.99, max_trials=24, journal=path)
    header, *lines = path.read_text().splitlines(keepends=True)
    other = json.loads(header) | {"version": version, "engine": 0 if version == 3 else None}
    path.write_text("".join([json.dumps(other), "\n", *lines]))
    found = ns.search_discount(run, discount=0.99, max_trials=24, journal=path)
    calls.remove("stopped")
    assert [(one.planning_discount, one.seed) for one in found.trials] == calls
    assert len(set(calls)) == len(calls) <= 24
    again = ns.search_discount(run, discount=0.99, max_trials=24, journal=path)
    assert again.trials == found.trials
