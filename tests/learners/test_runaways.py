import numpy as np
import pytest

from nearsight.learners.backups import backups_of
from nearsight.learners.hinge_layout import Values
from nearsight.learners.network_fit import refitted
from nearsight.learners.runaways import anchored
from nearsight.simulation.hinges import Hinges
from nearsight.simulation.network_play import ORIGIN

HINGES = Hinges(centre=np.zeros(1), scale=np.ones(1), band=1, units=np.empty((0, 2)))


def growing_queue():
    """Each job costs 1 a step, and none is ever served."""
    rows = [
        row
        for jobs in range(9)
        for row in ([ORIGIN, 0, 0, 1, jobs], [0, 0.5, -jobs, 1, jobs], [0, 0.5, -jobs, 1, jobs + 1])
    ]
    return backups_of(np.array(rows, float), 1 - 1e-7, HINGES)


def slope_at_the_end(values):
    return np.diff(HINGES.values(values.weights, np.array([[7.0], [8.0]])))[0]


def test_a_queue_that_runs_away_no_longer_confirms_rising_values():
    backups = growing_queue()
    false = refitted(Values(HINGES, np.zeros(3)), backups, 1e-6, map)
    assert backups.loss(false) == pytest.approx(0, abs=1e-4)
    assert slope_at_the_end(false) > 0
    mended = refitted(false, anchored(backups, false, has_run_away=True), 1e-6, map)
    assert slope_at_the_end(mended) < 0


@pytest.mark.parametrize(
    ("weights", "has_run_away", "is_changed"),
    [([0, -1, -1], True, False), ([0, 1, 1], False, False), ([0, -20, 1], False, True)],
    ids=["falling", "rising with no runaway", "turning up beyond the states met"],
)
def test_equations_are_added_only_against_a_lure(weights, has_run_away, is_changed):
    backups, values = growing_queue(), Values(HINGES, np.array(weights, float))
    found = anchored(backups, values, has_run_away=has_run_away)
    assert (len(found.rewards) > len(backups.rewards)) == is_changed
    assert np.array_equal(found.shares[:9], backups.shares)
