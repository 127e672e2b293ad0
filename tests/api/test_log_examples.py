import runpy
from pathlib import Path

import pytest

from nearsight import read_log, tune

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_machine_log_leads_to_an_optimal_policy():
    assert runpy.run_path(EXAMPLES / "from_log.py")["main"]() == pytest.approx(1)


def test_caution_that_changes_no_action_is_not_reported():
    log = read_log(EXAMPLES / "machine_log.csv")
    found = tune(log, discount=0.95, planning_discounts=[0.8], max_trials=8, rng=0)
    assert (found.verdict, found.settings, found.baseline) == ("keep", {}, found.score)
