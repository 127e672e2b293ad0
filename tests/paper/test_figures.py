"""The data of Figures 2 to 6, against closed forms."""

import csv

import numpy as np
import pytest

from nearsight.paper.figures import (
    DENSE,
    SPARSE,
    figure_2,
    figure_3,
    figure_4,
    figure_5,
    figure_6,
    value_errors,
)


def arrays(drawing):
    return [np.array(column) for column in drawing.columns.values()]


def test_figure_2_is_written_with_its_minimum(tmp_path):
    figure_2().write_picture(picture := tmp_path / "figure2.png")
    figure_2().write_data(table := tmp_path / "figure2.csv")
    with table.open() as file:
        least = min(csv.DictReader(file), key=lambda row: float(row["bound"]))
    assert float(least["planning_discount"]) == pytest.approx(0.774236, abs=1e-6)
    assert float(least["bound"]) == pytest.approx(69.162681, abs=1e-6)
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_figure_3_falls_from_a_half_to_zero():
    _, thresholds = arrays(figure_3())
    assert thresholds[[0, 100, -1]] == pytest.approx([0.5, 0.0625, 0])


def test_figure_4_is_the_horizon():
    discounts, bounds, _, ratios = arrays(figure_4())
    assert bounds == pytest.approx(1 / (1 - discounts) ** 2)
    assert ratios == pytest.approx(1 / (1 - discounts))
    assert ratios[[0, -1]] == pytest.approx([5, 200])


def test_figure_5_shows_each_reading_and_says_which_is_a_guarantee():
    drawing = figure_5()
    planning, rescaled, literal, held, repaired = arrays(drawing)
    horizon = 1 / (1 - planning)
    assert literal == pytest.approx(horizon**2 + 2 * (10 - horizon))
    assert (planning[rescaled.argmin()], rescaled.min()) == pytest.approx((0.8, 75))
    assert (held[0], planning[held.argmin()], held.min()) == pytest.approx((36, 0.65, 28.571429))
    assert repaired == pytest.approx(planning * horizon**2 + 10 - horizon)
    assert "false in general" in drawing.caption


@pytest.mark.parametrize(
    ("rewards", "errors"),
    [
        (SPARSE, [1.432561, 1.270798, 0.982794, 1.298431, 2.442345]),
        (DENSE, [10.654464, 10.138942, 8.555588, 5.878688, 0.494452]),
    ],
)
def test_the_chain_has_the_errors_of_its_projected_fixed_point(rewards, errors):
    assert value_errors(rewards, [0, 0.5, 0.8, 0.9, 0.95]) == pytest.approx(errors, abs=1e-6)


def test_in_figure_6_only_the_sparse_reward_favours_a_lower_discount():
    drawing = figure_6()
    planning, sparse, dense, _ = arrays(drawing)
    assert (planning[sparse.argmin()], sparse.min()) == pytest.approx((0.79, 0.982375), abs=1e-6)
    assert planning[dense.argmin()] == 0.95
    assert "Assumed" in drawing.caption
