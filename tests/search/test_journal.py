import json
import math
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from user_learners import findings, noisy_peak

from nearsight import InputError, search_discount
from nearsight.core.results import Point, Trial
from nearsight.search import trials
from nearsight.search.journal import Journal, open_journal
from nearsight.search.trials import SearchBudget, TrialRequest, TrialRunner


class Learner:
    """Counts its runs, and is interrupted after `limit` of them."""

    def __init__(self, limit=math.inf):
        self.runs, self.limit = 0, limit

    def __call__(self, planning_discount, seed):
        if self.runs >= self.limit:
            raise KeyboardInterrupt
        self.runs += 1
        return noisy_peak(planning_discount, seed)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out" / "journal.jsonl"


def resume(path, learner=None, **options):
    options = {"discount": 0.99, "max_trials": 20, "rng": 3} | options
    return search_discount(learner or Learner(), journal=path, **options)


def test_a_search_cut_at_any_byte_repeats_no_finished_trial_and_ends_the_same(path):
    whole, written = resume(path), path.read_bytes()
    ends = [index for index, byte in enumerate(written) if byte == ord("\n")]
    anywhere = np.random.default_rng(0).integers(len(written), size=15).tolist()
    for cut in [0, 5, 60, ends[0], ends[0] + 1, ends[4] - 1, ends[4], ends[4] + 1, *anywhere]:
        path.write_bytes(written[:cut])
        learner = Learner()
        assert findings(resume(path, learner)) == findings(whole)
        assert learner.runs == sum(end > cut for end in ends[1:])
        assert len([json.loads(line) for line in path.read_bytes().splitlines()]) == len(ends)


def test_a_search_without_a_seed_resumes_with_the_one_it_drew(path):
    with pytest.raises(KeyboardInterrupt):
        resume(path, Learner(limit=7), rng=None)
    learner = Learner()
    found = resume(path, learner, rng=None)
    assert learner.runs == len(found.trials) - 7
    assert findings(found) == findings(resume(None, rng=found.seed))


def test_a_time_budget_counts_the_time_before_an_interruption(path, monkeypatch):
    def timed(learner, journal):
        monkeypatch.setattr(trials.time, "monotonic", lambda: float(learner.runs))
        return resume(journal, learner, max_trials=None, max_seconds=40)

    with pytest.raises(KeyboardInterrupt):
        timed(Learner(limit=17), path)
    assert findings(timed(Learner(), path)) == findings(timed(Learner(), None))


HANGS_AFTER_FIVE = """
import sys
from user_learners import noisy_peak
from nearsight import search_discount

class Learner:
    runs = 0
    def __call__(self, planning_discount, seed):
        self.runs += 1
        if self.runs > 5:
            print("hanging", flush=True)
            sys.stdin.read()
        return noisy_peak(planning_discount, seed)

search_discount(Learner(), discount=0.99, max_trials=20, rng=3, journal=sys.argv[1])
"""


def test_a_journal_is_held_by_one_process_until_that_is_killed(path):
    command = [sys.executable, "-c", HANGS_AFTER_FIVE, path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as process:
        try:
            assert process.stdout.readline() == b"hanging\n"
            with pytest.raises(InputError, match="in use by another search"):
                resume(path)
        finally:
            process.kill()
    learner = Learner()
    found = resume(path, learner)
    assert learner.runs == len(found.trials) - 5
    assert findings(found) == findings(resume(None))


def test_two_searches_in_one_process_cannot_share_a_journal(path):
    with open_journal(path), pytest.raises(InputError, match="in use by another search"):
        resume(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"discount": 0.9}, "discount = 0.99, not 0.9;"),
        ({"rng": 4}, "seed = 3, not 4;"),
        ({"max_trials": 21}, "max_trials = 20, not 21;"),
        ({"learner": noisy_peak}, "run = 'Learner', not 'noisy_peak';"),
    ],
)
def test_a_journal_of_another_search_is_refused_untouched(path, change, message):
    resume(path)
    path.write_bytes(torn := path.read_bytes()[:-9])
    with pytest.raises(InputError, match=message):
        resume(path, **change)
    assert path.read_bytes() == torn


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"my notes", "not a journal"),
        (b"\n", "not a journal"),
        (b"[1, 2]\n", "not a journal"),
        (b"\xff\xfe\x00\x01\n", "not a journal"),
        (b'{"format": "nearsight-journal", "version": 4}\n', "format version 4"),
    ],
)
@pytest.mark.parametrize("rng", [None, 3])
def test_a_foreign_file_is_refused_untouched(tmp_path, content, message, rng):
    (path := tmp_path / "notes").write_bytes(content)
    with pytest.raises(InputError, match=message):
        resume(path, rng=rng)
    assert path.read_bytes() == content


def test_damage_before_the_last_line_is_reported_with_its_place(path):
    resume(path)
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(damaged := b"".join([*lines[:3], b"{}\n", *lines[3:]]))
    with pytest.raises(InputError, match="line 4, is damaged"):
        resume(path)
    assert path.read_bytes() == damaged


def test_a_search_that_finished_no_trial_does_not_claim_the_journal(path):
    with pytest.raises(KeyboardInterrupt):
        resume(path, Learner(limit=0))
    assert resume(path, discount=0.9).discount == 0.9


def test_a_path_that_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot write"):
        resume(tmp_path)


def test_blank_lines_are_no_damage(path):
    whole = resume(path)
    path.write_bytes(path.read_bytes() + b"\r\n\n")
    assert findings(resume(path, Learner(limit=0))) == findings(whole)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the size of files")
def test_a_full_disk_is_one_line_and_loses_no_finished_trial(path):
    code = (
        "import resource, sys, nearsight as ns; search = ns.search_discount\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"
        "try: search(lambda at, seed: at, discount=0.99, rng=3, journal=sys.argv[1])\n"
        "except ns.InputError as error: print(error)"
    )
    said = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    assert said.startswith("cannot write")
    assert len(Journal(path).entries) == path.read_bytes().count(b"\n") - 1 > 0


def test_infinite_scores_and_gaps_in_curves_come_back_from_strict_json(path):
    path.parent.mkdir()

    def run(request, checkpoint):
        score, curve = np.float32(-np.inf), np.array([np.nan, 1])
        facts = {"steps": np.int64(3), "message": "é\n", "learning_curve": curve}
        return Trial(planning_discount=1, seed=0, status="budget", score=score, **facts)

    first, again = (
        TrialRunner(run, SearchBudget(1), Journal(path)).run([TrialRequest(Point(1), 0)])
        for _ in range(2)
    )
    assert first == again
    assert again[0].learning_curve == (None, 1)
    for line in path.read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


def test_seconds_count_every_run_of_a_journal(path, monkeypatch):
    for learner in (Learner(limit=7), Learner(limit=5), Learner()):
        monkeypatch.setattr(trials.time, "monotonic", lambda learner=learner: learner.runs)
        with suppress(KeyboardInterrupt):
            found = resume(path, learner)
    assert found.seconds == len(found.trials) == 20
