"""The look and the axes of every plot. They are set on each figure, never on Matplotlib itself."""

import base64
import io
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator

from nearsight.core.aliases import Floats
from nearsight.core.notes import printable
from nearsight.report.wording import format_discount

INK, GREY, FAINT = "#1f2933", "#66727f", "#e4e8ec"
# These stay distinct under the common kinds of colour blindness.
COLORS = "#0b66b0", "#d98200", "#00876c", "#9a5ba6", "#c4391d", "#63b0e0"
BLUE, ORANGE, GREEN, PURPLE, RED, SKY = COLORS
WIDTH, PHONE_WIDTH = 7.5, 4.3  # inches
FONT_SIZE = 10
_SETTINGS: Any = {
    "svg.hashsalt": "nearsight",
    "svg.fonttype": "none",
    "svg.image_inline": True,
    "text.usetex": False,
}
# A score is an outlier once it lies this many times further from the best than all better ones.
_OUTLIER_RATIO = 6
_INCHES_PER_CHARACTER = 0.09
_MARGIN = 0.06
# Scores within this share of each other look level on any axis drawn here.
_LEVEL = 1e-4


def new_figure(
    *, xlabel: str, ylabel: str, title: str = "", width: float = WIDTH, height: float = 4.2
) -> tuple[Figure, Axes]:
    """Start a figure with one pair of axes. Its labels are plain text, never mathtext."""
    figure = blank_figure(width, height)
    axes = figure.add_subplot()
    style_axes(axes, xlabel=xlabel, ylabel=ylabel, title=title)
    return figure, axes


def blank_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained", facecolor="white")


def style_axes(axes: Axes, *, xlabel: str = "", ylabel: str = "", title: str = "") -> None:
    title, xlabel, ylabel = map(printable, (title, xlabel, ylabel))
    axes.set_facecolor("white")
    axes.set_prop_cycle(color=COLORS)
    axes.set_title(title, loc="left", color=INK, size=FONT_SIZE + 1, parse_math=False, wrap=True)
    axes.set_xlabel(xlabel, color=INK, size=FONT_SIZE, parse_math=False)
    axes.set_ylabel(ylabel, color=INK, size=FONT_SIZE, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=FONT_SIZE - 1)
    axes.grid(color=FAINT, linewidth=0.8)
    axes.set_axisbelow(True)


def percentage(share: float, _position: float) -> str:
    return f"{100 * share:.4g}%"


def add_legend(figure: Figure) -> None:
    """Name everything that has a label, once, under the axes, where it hides no data."""
    entries = {
        label: handle
        for axes in figure.findobj(Axes)
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    draw_legend(figure, [(handle, label) for label, handle in entries.items()])


def legend_columns(labels: Sequence[str], width: float) -> int:
    return max(1, int(width / (0.7 + 0.068 * max(map(len, labels), default=0))))


def draw_legend(figure: Figure, entries: Sequence[tuple[Any, str]]) -> None:
    legend = figure.legend(
        [handle for handle, _ in entries],
        [label for _, label in entries],
        loc="outside lower center",
        ncols=legend_columns([label for _, label in entries], figure.get_figwidth()),
        frameon=False,
        fontsize=FONT_SIZE - 1,
        labelcolor=INK,
        columnspacing=1.4,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def save_figure(figure: Figure, target: Path | io.BytesIO, **options: Any) -> None:
    """Write a figure. `options` go to Matplotlib's `savefig`."""
    with rc_context(_SETTINGS), warnings.catch_warnings():
        # A browser sets the text of an SVG, in fonts of its own for scripts that ours lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for text in figure.findobj(Text):
            text.set_usetex(False)
        figure.savefig(target, dpi=160, facecolor="white", **options)


def data_uri(figure: Figure) -> str:
    """Return a figure as the `src` of an image, which shares no ids or styles with its page."""
    # With no date and no random ids, the same figure is always the same bytes.
    save_figure(figure, image := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def set_discount_axis(axes: Axes, discounts: Collection[float]) -> None:
    """Space discounts by the logarithm of their horizon, with 1 one step beyond the last."""
    gaps = [1 - discount for discount in discounts if discount < 1]
    offset = min(gaps, default=0.1) / 2

    def stretch(discount: Floats) -> Floats:
        return -np.log(np.maximum(1 - discount + offset, offset / 100))

    def shrink(position: Floats) -> Floats:
        return 1 - (np.exp(-position) - offset)

    axes.set_xscale("function", functions=(stretch, shrink))
    ends = stretch(np.array([min(discounts), max(discounts)]))
    margin = _MARGIN * np.ptp(ends) or 0.5
    axes.set_xlim(*shrink(ends + np.array([-margin, margin])))
    ticks = _spaced_ticks(axes, discounts)
    axes.set_xticks(ticks, [format_discount(tick) for tick in ticks])


def _spaced_ticks(axes: Axes, discounts: Collection[float]) -> list[float]:
    """Choose the roundest discounts whose labels do not touch."""
    nines = [round(1 - 10.0**-digits, digits) for digits in range(16)]
    fives = [round(1 - 5 * 10.0**-digits, digits) for digits in range(1, 16)]
    others = [0.8, 0.7, 0.6, 0.3, 0.98, 0.85, 0.75]
    tried = sorted(discounts, key=lambda discount: len(format_discount(discount)))
    left, right = axes.get_xlim()
    axes_inches = 0.75 * axes.figure.bbox.width / axes.figure.dpi
    to_share = axes.transScale + axes.transLimits

    spans: dict[float, tuple[float, float]] = {}
    for tick in [max(discounts), *nines, *fives, *others, *tried]:
        if len(spans) >= 4 and tick not in (*nines, *fives, *others):
            break
        if not left <= tick <= min(right, max(discounts)):
            continue
        centre = to_share.transform((tick, 1))[0] * axes_inches
        reach = (len(format_discount(tick)) + 1.5) * _INCHES_PER_CHARACTER / 2
        if all(centre + reach < start or end < centre - reach for start, end in spans.values()):
            spans[tick] = (centre - reach, centre + reach)
    return sorted(spans)


def readable_range(
    scores: Collection[float], *, minimize: bool, baseline: float | None = None
) -> tuple[float, float]:
    """Return the range of the finite scores, but for terrible ones that would flatten the rest.

    The best two thirds always stay. So does the baseline, unless it dwarfs the best score.
    If all of those are level, the range reaches on to some that are not.
    """
    values = np.array(sorted(filter(np.isfinite, scores), reverse=not minimize))
    if not values.size:
        return 0.0, 0.0
    best = values[0]
    distances = np.abs(values - best)
    # Near ties are no reason to magnify: flat is then the truth.
    reach = max(distances[(2 * len(values) - 1) // 3], 0.005 * abs(best))
    if baseline is not None and abs(baseline - best) <= _OUTLIER_RATIO * abs(best):
        reach = max(reach, abs(baseline - best))
    for distance in distances:
        if reach == 0 or distance <= _OUTLIER_RATIO * reach:
            reach = max(reach, distance)
    if reach < distances[-1] and distances[distances <= reach][-1] <= _LEVEL * abs(best):
        # There is nothing to flatten on a plateau: its shape is in the steps down from it.
        steps = distances[distances > reach]
        reach = _OUTLIER_RATIO * max(steps[0], abs(best))
    kept = values[distances <= reach]
    return float(kept.min()), float(kept.max())


def set_score_axis(axes: Axes, low: float, high: float) -> None:
    """Show a range of scores, with a margin."""
    margin = max(_MARGIN * (high - low), _LEVEL * abs(high)) or 1.0
    axes.set_ylim(low - margin, high + margin)
    axes.yaxis.set_major_formatter(format_tick)


def set_positive_axis(axes: Axes, values: Collection[float]) -> None:
    """Show all of `values` up the side, on a logarithmic scale if that spreads them better."""
    low, high = min(values), max(values)
    if 0 < 3 * low <= high and np.median(list(values)) < low + (high - low) / 4:
        axes.set_yscale("log")
        multiples = (1, 1.5, 2, 3, 5, 7) if high < 30 * low else (1,)
        axes.yaxis.set_major_locator(LogLocator(subs=multiples))
        axes.minorticks_off()
        margin = (high / low) ** _MARGIN
        axes.set_ylim(low / margin, high * margin)
        axes.yaxis.set_major_formatter(format_tick)
    else:
        set_score_axis(axes, low, high)


def format_tick(value: float, position: float | None = None) -> str:
    """Write a tick in full, since an offset in the corner of a plot is easily missed."""
    return f"{value:z,.10g}".replace("-", "−")
