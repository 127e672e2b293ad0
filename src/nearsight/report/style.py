"""The one look of every plot. It is set on each figure, so a user's own plots keep theirs."""

import base64
import io
import os
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearsight.core.files import written_atomically

INK, GREY, FAINT = "#1f2933", "#66727f", "#e4e8ec"
# These stay distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PURPLE, RED, SKY = COLORS = (
    "#0b66b0",
    "#d98200",
    "#00876c",
    "#9a5ba6",
    "#c4391d",
    "#63b0e0",
)
WIDTH = 7.5  # inches
FONT_SIZE = 10


def new_figure(
    *, xlabel: str, ylabel: str, title: str = "", width: float = WIDTH, height: float = 4.2
) -> tuple[Figure, Axes]:
    """Start a figure with one pair of axes. Its labels are plain text, never mathtext."""
    figure = Figure(figsize=(width, height), layout="constrained", facecolor="white")
    axes = figure.add_subplot(facecolor="white")
    axes.set_prop_cycle(color=COLORS)
    axes.set_title(title, loc="left", color=INK, size=FONT_SIZE + 1, parse_math=False, wrap=True)
    axes.set_xlabel(xlabel, color=INK, size=FONT_SIZE, parse_math=False)
    axes.set_ylabel(ylabel, color=INK, size=FONT_SIZE, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=FONT_SIZE - 1)
    axes.grid(color=FAINT, linewidth=0.8)
    axes.set_axisbelow(True)
    return figure, axes


def add_legend(figure: Figure) -> None:
    """Name everything that has a label, once, under the axes, where it hides no data."""
    entries = {
        label: handle
        for axes in figure.findobj(Axes)
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    legend = figure.legend(
        entries.values(),
        entries.keys(),
        loc="outside lower center",
        ncols=max(1, int(figure.get_figwidth() / 2.1)),
        frameon=False,
        fontsize=FONT_SIZE - 1,
        labelcolor=INK,
        columnspacing=1.4,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure atomically, in the format that the suffix of `path` names."""
    with written_atomically(path) as draft:
        draft.write_bytes(_rendered(figure, Path(path).suffix.removeprefix(".")))


def data_uri(figure: Figure) -> str:
    """Return a figure as the `src` of an image, which shares no ids or styles with its page."""
    return "data:image/svg+xml;base64," + base64.b64encode(_rendered(figure, "svg")).decode()


def _rendered(figure: Figure, suffix: str) -> bytes:
    image = io.BytesIO()
    # With no date and no random ids, the same figure is always the same bytes.
    metadata = {"Date": None} if suffix == "svg" else None
    with rc_context({"svg.hashsalt": "nearsight"}):
        figure.savefig(image, format=suffix, dpi=160, facecolor="white", metadata=metadata)
    return image.getvalue()
