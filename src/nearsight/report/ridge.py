"""A heat map of score over the planning discount and one other setting."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from nearsight.core.aliases import Floats
from nearsight.core.search_results import Tuning
from nearsight.report.candidates import finite_means, same_choice
from nearsight.report.plots import (
    DISCOUNT_LABEL,
    WINNER_MARK,
    mark,
    score_label,
    score_range,
    winner_label,
)
from nearsight.report.scales import format_tick, set_discount_axis, set_positive_axis
from nearsight.report.sentences import setting_name
from nearsight.report.style import FONT_SIZE, INK, RED, WIDTH, add_legend, new_figure

_PIXELS = 240
# A candidate colours no more than this share of the axes around it; the rest was not explored.
_REACH = 0.15


def ridge_figure(tuning: Tuning, setting: str, *, width: float = WIDTH) -> Figure:
    """Colour each place by the nearest candidate, so that no score is made up between them."""
    name = setting_name(setting)
    ylabel = name.capitalize() if name.isascii() else name
    figure, axes = new_figure(xlabel=DISCOUNT_LABEL, ylabel=ylabel, width=width, height=4.6)
    scores = _best_scores(tuning, setting)
    set_discount_axis(axes, [discount for discount, _ in scores])
    set_positive_axis(axes, [value for _, value in scores])
    axes.grid(visible=False)

    low, high = score_range(tuning)
    mesh = axes.pcolormesh(
        *_nearest_scores(axes, scores),
        cmap="viridis_r" if tuning.minimize else "viridis",
        vmin=low,
        vmax=high,
        rasterized=True,
    )
    clipped = any(score < low or score > high for score in scores.values())
    extend = ("max" if tuning.minimize else "min") if clipped else "neither"
    bar = figure.colorbar(mesh, ax=axes, extend=extend, format=FuncFormatter(format_tick))
    bar.set_label(score_label(tuning), color=INK, size=FONT_SIZE)
    bar.ax.tick_params(labelcolor=INK, labelsize=FONT_SIZE - 1)

    scored = [point for point, score in scores.items() if not np.isnan(score)]
    unscored = [point for point, score in scores.items() if np.isnan(score)]
    winner = [
        (candidate.planning_discount, candidate.settings[setting])
        for candidate in tuning.candidates
        if same_choice(candidate, tuning) and setting in candidate.settings
    ]
    mark(axes, scored, "Candidate", marker="o", ms=4.5, mfc="white", mec=INK, mew=0.7)
    mark(axes, unscored, "No finite score", marker="x", ms=7, mew=1.8, color=RED)
    mark(axes, winner, winner_label(tuning), **WINNER_MARK)
    add_legend(figure)
    return figure


def _best_scores(tuning: Tuning, setting: str) -> dict[tuple[float, float], float]:
    """Give each point tried its best mean over any other settings, or NaN if it has none."""
    unscored = [(candidate, np.nan) for candidate in tuning.candidates]
    return {
        (candidate.planning_discount, candidate.settings[setting]): mean
        for candidate, mean in [*unscored, *reversed(finite_means(tuning))]
        if setting in candidate.settings
    }


def _nearest_scores(
    axes: Axes, scores: dict[tuple[float, float], float]
) -> tuple[Floats, Floats, Floats]:
    """Return the edges of a fine mesh, and the score of the point nearest to each of its cells."""
    from scipy.spatial import KDTree

    to_shares = axes.transScale + axes.transLimits
    edges = np.linspace(0, 1, _PIXELS + 1)
    centres = (edges[:-1] + edges[1:]) / 2
    cells = np.stack(np.meshgrid(centres, centres), axis=-1)
    points = to_shares.transform(list(scores))
    _, nearest = KDTree(points).query(cells)
    explored = np.abs(cells - points[nearest]).max(axis=-1) <= _REACH
    shades = np.where(explored, np.array(list(scores.values()))[nearest], np.nan)
    across, up = to_shares.inverted().transform(np.column_stack([edges, edges])).T
    return across, up, shades
