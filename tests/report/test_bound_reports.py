import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearsight.report.bounds import bound_column, bound_table, growth_sentence, loss_table
from nearsight.report.plots.bounds import bounds_figure
from nearsight.theory.error_analysis import ErrorGrowth
from nearsight.theory.losses import BoundRow

ROW = BoundRow(
    planning_discount=0.5,
    status="converged",
    loss=15_664.0,
    discount_error=3_192.0,
    approximation_error=3e-15,
    part_bounds={"theorem_2": 133_333.3, "bellman": 3e-15},
    bounds={"trivial": 160_000.0, "sandwich": 15_664.1},
)


def first_row(table):
    return {column.heading.replace("\n", " "): column.cells[0] for column in table.columns}


def test_rounding_noise_is_0_in_an_error_and_is_not_rounded_away_in_a_bound():
    shown = first_row(loss_table([ROW]))
    assert (shown["Approximation error"], shown["Bellman bound"]) == ("0", "<1e-07")
    assert shown["Theorem 2 bound"] == "133,400"
    assert first_row(bound_table([ROW]))["Sandwich"] == "15,670"


def test_small_losses_are_not_noise_when_the_values_are_small_too():
    row = BoundRow(planning_discount=0.5, status="converged", loss=3e-15, discount_error=1e-14)
    assert first_row(loss_table([row]))["Loss"] == "3e-15"


@given(st.floats(1e-100, 1e100))
def test_a_bound_is_never_rounded_down(bound):
    (cell,) = bound_column("Bound", [bound]).cells
    assert bound * (1 - 1e-12) <= float(cell.replace(",", "")) <= bound * 1.0011


def test_the_page_that_the_tables_point_to_explains_their_columns():
    assert "docs/theory.md" in bound_table([ROW]).remark
    page = (Path(__file__).parents[2] / "docs" / "theory.md").read_text(encoding="utf-8")
    headings = first_row(loss_table([ROW])) | first_row(bound_table([ROW]))
    keys = {heading.lower().removesuffix(" bound").replace(" ", "_") for heading in headings}
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_the_ticks_of_the_loss_never_overlap():
    figure = bounds_figure([ROW, replace(ROW, planning_discount=0.9, loss=0.0)])
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) >= 3
    assert all(lower.y1 < upper.y0 for lower, upper in pairwise(boxes))


def test_an_undefined_loss_is_told_from_a_diverged_fit_and_an_endless_loss():
    rows = [
        BoundRow(planning_discount=0.0, status="converged"),
        BoundRow(planning_discount=0.5, status="converged", loss=math.inf),
        BoundRow(planning_discount=1.0, status="diverged"),
    ]
    assert "return is undefined" in loss_table(rows).remark
    assert not loss_table(rows[1:]).remark
    lines = {line.get_label(): list(line.get_xdata()) for line in bounds_figure(rows).axes[0].lines}
    gaps = [lines[label] for label in ("loss undefined", "loss without limit", "diverged")]
    assert gaps == [[0], [0.5], [1]]


@pytest.mark.parametrize(
    ("exponent", "trend"), [(-0.14, "shrinks"), (0.05, "shows no clear change"), (0.3, "grows")]
)
def test_an_error_is_said_to_grow_only_if_it_does(exponent, trend):
    growth = ErrorGrowth(
        exponent=exponent, interval=(exponent - 0.1, exponent + 0.1), verdict="slower"
    )
    assert growth_sentence("It", growth).startswith(f"It {trend} as the horizon lengthens")
