"""The table of a solver's losses and bounds."""

import numpy as np
import pytest
from hypothesis import given, settings
from theory_cases import ROUNDING, random_case, reference_model, seeds, shares, stream

from nearsight.exact.solver import ExactSolver
from nearsight.learners.linear.solver import FittedValueIteration
from nearsight.report.plots.bounds import bounds_figure
from nearsight.theory.losses import bound_profile


@settings(max_examples=25)
@given(seeds, shares, shares)
def test_nothing_in_the_table_is_below_what_it_bounds(seed, share, weight):
    model, feature = random_case(seed)
    solver = FittedValueIteration(feature[:, None], iterations=1 + seed % 7)
    (row,) = bound_profile(model, solver, [0.9 * share], discount=0.9, lookahead_weight=weight)
    assert min(row.bounds.values()) >= row.loss - ROUNDING
    assert row.part_bounds["theorem_2"] >= row.discount_error - ROUNDING
    assert row.part_bounds["bellman"] >= row.approximation_error - ROUNDING


def test_exact_planning_on_the_reference_model_loses_only_by_its_discount():
    low, true = bound_profile(reference_model(), ExactSolver(), [0.5, 0.9], discount=0.9)
    assert (low.loss, low.part_bounds["theorem_2"]) == pytest.approx((1.069782, 8))
    assert low.bounds["global"] == pytest.approx(1.3 * 8, abs=1e-4)
    assert true.loss == true.discount_error == 0


def test_the_bounds_of_remark_5():
    solver = FittedValueIteration(np.ones((2, 1)))
    (row,) = bound_profile(stream([0, 1], back_to=0), solver, [0.5], discount=0.9)
    # Residuals of a half either way make ε a quarter. Rewards and costs each come at a rate of a
    # half, which cancel, in bursts of a half.
    assert row.bounds["global"] == pytest.approx(8 + 2 * 0.5 * 0.25 / 0.5**3)
    assert row.bounds["sparse"] == pytest.approx(0.9**3 - 0.5**3 + 1)


def test_a_diverged_fit_has_no_bounds_and_leaves_a_gap_in_the_plot():
    solver = FittedValueIteration(np.array([[1.0], [2.0]]))
    rows = bound_profile(stream([1, 2], back_to=1), solver, [0.5, 0.9], discount=0.9)
    assert (rows[1].status, rows[1].loss, rows[1].bounds) == ("diverged", None, None)
    *lines, mark = bounds_figure(rows).axes[0].lines
    assert (mark.get_label(), list(mark.get_xdata())) == ("diverged", [0.9])
    assert len(lines) == 3 + len(rows[0].bounds)
    assert all(np.isnan(line.get_ydata()).tolist() == [False, True] for line in lines)
