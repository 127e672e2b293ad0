"""A redrawn figure, with its caption and its data."""

import csv
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nearsight.report.plots.style import FONT_SIZE, GREY, save_figure
from nearsight.report.sections import ShownTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHARACTERS_AN_INCH = 16


@dataclass(frozen=True, kw_only=True)
class Drawing:
    """`columns` holds the plotted numbers, and `caption` says what had to be assumed."""

    figure: "Figure"
    columns: Mapping[str, Sequence[float]]
    caption: str
    summary: ShownTable | None = None

    def write_picture(self, path: Path) -> None:
        """Write the figure with its caption beneath it."""
        figure = self.figure
        # Fix the layout first, or the legend would follow the caption down.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for legend in figure.legends:
            legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        text = textwrap.fill(self.caption, int(figure.get_figwidth() * _CHARACTERS_AN_INCH))
        figure.text(0.01, -0.02, text, va="top", size=FONT_SIZE - 2, color=GREY, parse_math=False)
        save_figure(figure, path, bbox_inches="tight")

    def write_data(self, path: Path) -> None:
        with path.open("w", newline="") as file:
            rows = zip(*self.columns.values(), strict=True)
            csv.writer(file, lineterminator="\n").writerows([self.columns, *rows])
