import math
from dataclasses import replace
from itertools import pairwise

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_results import tuning_of, with_confirmation, with_learning_curves

from nearsight.report.plots.searches import (
    learning_figure,
    learning_runs,
    loss_bounds_figure,
    returns_figure,
    ridge_figure,
)
from nearsight.report.plots.style import (
    add_legend,
    data_uri,
    new_figure,
    readable_range,
    save_figure,
)


def marks(figure):
    """Map each label of the legend to its points."""
    lines = figure.axes[0].get_lines()
    return {line.get_label(): line.get_xydata() for line in lines if line.get_label()[0] != "_"}


def shares(figure, points):
    """Place points within the axes, from (0, 0) to (1, 1)."""
    axes = figure.axes[0]
    return (axes.transScale + axes.transLimits).transform(points)


def test_every_kind_of_candidate_is_marked_at_its_discount():
    runs = {0.3: "broke", 0.5: [1, 2], 0.7: [8, 9], 0.8: [9, 9.2], 0.9: [8.8, 9], 0.95: None}
    found = marks(returns_figure(tuning_of(runs | {1: [4, 5]}, predicted_discount=0.77)))
    assert {label: set(points[:, 0]) for label, points in found.items()} == {
        "Candidate": {0.5, 1},
        "Contender": {0.7, 0.9},
        "Winner: 0.8": {0.8},
        "Diverged": {0.95},
        "Failed": {0.3},
        "Baseline: 1": {1},
        "Paper's prediction: 0.77": {0.77},
    }
    assert found["Winner: 0.8"][0, 1] == pytest.approx(9.1)


def test_a_bar_spans_its_interval():
    tuning = tuning_of({0.5: [1, 2, 3] * 9, 1: [7, 8, 9] * 9})
    (bars,) = returns_figure(tuning).axes[0].collections
    drawn = sorted(tuple(segment[:, 1]) for segment in bars.get_segments())
    np.testing.assert_allclose(drawn, [candidate.interval for candidate in tuning.candidates])


def test_two_runs_get_no_bar_and_do_not_stretch_the_axis():
    axes = returns_figure(tuning_of({0.5: [10, 30], 1: [0, 20]})).axes[0]
    assert not axes.collections
    assert axes.get_ylim() == pytest.approx((10, 20), abs=1)


def test_the_confirmation_is_drawn_with_its_intervals_in_full():
    fresh = {0.5: [14, 15, 16], 1: [4, None, 5, 6]}
    figure = returns_figure(with_confirmation(tuning_of({0.5: [9], 1: [10]}), fresh))
    assert marks(figure)["Fresh seeds, 95% interval"].tolist() == [[0.5, 15], [1, 5]]
    bars = [line.get_ydata() for line in figure.axes[0].get_lines() if line.get_marker() == "_"]
    reach = 4.303 / math.sqrt(3)
    np.testing.assert_allclose(bars, np.add.outer([15, 5], [-reach, reach]), rtol=1e-3)
    bottom, top = figure.axes[0].get_ylim()
    assert bottom < np.min(bars) < np.max(bars) < top


def test_discounts_near_one_stay_apart_and_are_all_labelled():
    discounts = [0, 0.9, 0.99, 0.999, 1]
    figure = returns_figure(tuning_of(dict.fromkeys(discounts, 1.0)))
    assert np.diff(shares(figure, [(discount, 1) for discount in discounts])[:, 0]).min() > 0.1
    assert set(discounts) <= set(figure.axes[0].get_xticks())


@pytest.mark.parametrize("width", [4.3, 7.5])
@pytest.mark.parametrize("discounts", [[0, 1 - 1e-9, 1], [0.81, 0.82, 0.83], [0.1, 0.2], [0], [1]])
def test_labels_of_discounts_never_overlap(discounts, width):
    figure = returns_figure(tuning_of(dict.fromkeys(discounts, -1234567.0)), width=width)
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) >= min(2, len(discounts))
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("terrible", [-1e9, -math.inf])
@pytest.mark.parametrize("at", [0.1, 1])
def test_one_terrible_candidate_does_not_flatten_the_rest(sign, terrible, at):
    runs = {0.1: 11, 0.5: 10, 0.7: 14, 0.9: 12, 1: 11} | {at: terrible}
    figure = returns_figure(tuning_of({k: sign * v for k, v in runs.items()}, minimize=sign < 0))
    worst, best = shares(figure, [(0.5, sign * 10), (0.7, sign * 14)])[:, 1]
    ((discount, height),) = marks(figure)["Far worse: off the scale"]
    assert abs(best - worst) > 0.6
    assert discount == at
    assert sign * height < 10
    assert 0 < shares(figure, marks(figure)["Baseline: 1"])[0, 1] < 1


def test_a_poor_baseline_stays_to_scale_beside_a_plateau():
    assert readable_range([100, 99.9, 99.8, 50], minimize=False, baseline=50) == (50, 100)
    assert readable_range([100, 99.9, 99.8, 50], minimize=False) == (99.8, 100)


@pytest.mark.parametrize("steps", [[6_110, 17_585], [90_000]])
def test_a_level_plateau_is_drawn_with_the_steps_down_from_it(steps):
    costs = [4_570.7, 4_570.7 + 1e-9] * 5 + steps + [1e12]
    assert readable_range(costs, minimize=True, baseline=4_570.7) == (4_570.7, steps[-1])


@given(st.lists(st.floats(-1e12, 1e12), min_size=1))
def test_the_readable_range_holds_the_best_two_thirds_and_mirrors_for_costs(scores):
    low, high = readable_range(scores, minimize=False)
    assert high == max(scores)
    assert sum(score >= low for score in scores) >= 2 / 3 * len(scores)
    assert readable_range([-score for score in scores], minimize=True) == (-high, -low)


@settings(max_examples=15)
@given(
    st.dictionaries(
        st.integers(0, 9999).map(lambda count: count / 10_000),
        st.sampled_from([None, "broke", -math.inf])
        | st.floats(-1e15, 1e15)
        | st.lists(st.none() | st.floats(-1e6, 1e6), min_size=1, max_size=3),
        max_size=6,
    )
)
def test_every_candidate_is_marked_inside_the_axes(runs):
    figure = returns_figure(tuning_of(runs | {1: 0.0}))
    points = np.concatenate(list(marks(figure).values()))
    assert set(points[:, 0]) == {*runs, 1}
    assert np.all(np.abs(shares(figure, points) - 0.5) < 0.5)


def test_the_bold_learning_curve_averages_the_runs_that_have_a_score():
    tuning = tuning_of({0.8: [5, 6], 1: [1, 2]})
    assert not learning_runs(with_learning_curves(tuning, lambda trial: [None, math.nan]))
    tuning = with_learning_curves(tuning, lambda trial: [[1, None, 5], [3, 4]][trial.seed])
    assert marks(learning_figure(tuning))["Winner: 0.8"].tolist() == [[1, 2], [2, 4], [3, 5]]


def test_the_heat_map_shows_each_scattered_score_and_invents_none():
    scores = {(0.6, 1.5): 3, (0.76, 1.3): 9, (0.84, 1.05): 7, (0.95, 0.9): 4}
    figure = ridge_figure(tuning_of(scores | {(0.9, 1.5): None, 1: 2}), "lookahead_weight")
    shades = figure.axes[0].collections[0].get_array()

    def shade_at(point):
        across, up = (shares(figure, point) * len(shades)).astype(int)
        return shades[up, across]

    assert {point: shade_at(point) for point in scores} == scores
    assert set(shades.compressed()) == set(scores.values())
    assert shade_at((0.9, 1.5)) is shade_at((0.6, 0.9)) is np.ma.masked
    assert marks(figure)["Winner: 0.76"].tolist() == [[0.76, 1.3]]


def test_the_heat_map_keeps_a_winner_that_left_the_setting_alone():
    figure = ridge_figure(tuning_of({0.5: 9, (0.7, 1.2): 3, 1: 2}), "lookahead_weight")
    (strip,) = figure.axes[0].child_axes
    assert set(strip.collections[0].get_array().compressed()) == {9, 2}
    assert [text.get_text() for text in figure.legends[0].texts] == ["Candidate", "Winner: 0.5"]


def test_loss_bounds_are_drawn_in_order_without_the_infinite_ones():
    tuning = replace(tuning_of({0.5: 2, 0.9: 1}), loss_bounds={0.9: 4, 0.7: math.inf, 0.5: 0})
    assert marks(loss_bounds_figure(tuning))["Proven bound"].tolist() == [[0.5, 0], [0.9, 4]]


def test_labels_are_never_read_as_mathtext(tmp_path):
    broken_math = r"$\nosuchcommand{$"
    figure, axes = new_figure(xlabel=broken_math, ylabel=broken_math, title=broken_math)
    axes.plot([1, 2], label=broken_math)
    add_legend(figure)
    save_figure(figure, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_drawing_is_repeatable_and_leaves_matplotlib_as_it_was():
    before = repr(matplotlib.rcParams)
    tuning = tuning_of({0.5: [2, 3], 0.9: [1, 2]})
    assert data_uri(returns_figure(tuning)) == data_uri(returns_figure(tuning))
    assert repr(matplotlib.rcParams) == before
