"""A redrawn figure, with its caption and its data."""

import csv
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from nearsight.core.files import written_atomically
from nearsight.report.style import FONT_SIZE, GREY, save_figure
from nearsight.report.tables import Table

CAPTION_CHARACTERS_AN_INCH = 16


@dataclass(frozen=True, kw_only=True)
class Drawing:
    """`columns` holds the plotted numbers, and `caption` says what had to be assumed."""

    figure: Figure
    columns: Mapping[str, Sequence[float]]
    caption: str
    summary: Table | None = None


def write_drawing(drawing: Drawing, folder: Path, name: str) -> tuple[Path, Path]:
    """Write the picture, with its caption beneath, and the data. Return the two paths."""
    picture, table = folder / f"{name}.png", folder / f"{name}.csv"
    _hang_caption(drawing.figure, drawing.caption)
    with rc_context({"savefig.bbox": "tight"}):
        save_figure(drawing.figure, picture)
    with written_atomically(table) as draft, draft.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(drawing.columns)
        writer.writerows(zip(*drawing.columns.values(), strict=True))
    return picture, table


def _hang_caption(figure: Figure, caption: str) -> None:
    """Write below the figure, having fixed its layout so that nothing follows the new edge down."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for legend in figure.legends:
        legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
    text = textwrap.fill(caption, int(figure.get_figwidth() * CAPTION_CHARACTERS_AN_INCH))
    figure.text(0.01, -0.02, text, va="top", size=FONT_SIZE - 2, color=GREY, parse_math=False)
