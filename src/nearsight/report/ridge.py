"""A heat map of score over the planning discount and one other setting."""

from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from nearsight.core.aliases import Floats
from nearsight.core.search_results import Candidate, Tuning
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

# The score at each (planning discount, value of the setting); NaN where there is none.
Scores: TypeAlias = dict[tuple[float, float], float]

_PIXELS = 360
# A candidate colours no more than this share of the axes around it; the rest was not explored.
_REACH = 0.12


def ridge_figure(tuning: Tuning, setting: str, *, width: float = WIDTH) -> Figure:
    """Colour each place by the nearest candidate, so that no score is made up between them.

    A candidate that leaves the setting alone does not record its value, so it goes in a strip
    of its own above the map.
    """
    name = setting_name(setting)
    ylabel = name.capitalize() if name.isascii() else name
    figure, axes = new_figure(xlabel=DISCOUNT_LABEL, ylabel=ylabel, width=width, height=4.8)
    changed = [one for one in tuning.candidates if setting in one.settings]
    unchanged = [one for one in tuning.candidates if setting not in one.settings]
    set_discount_axis(axes, [one.planning_discount for one in tuning.candidates])
    set_positive_axis(axes, [one.settings[setting] for one in changed])

    palette = _add_color_bar(figure, axes, tuning)
    for panel, candidates, reach in (
        (axes, changed, _REACH),
        (_add_strip(axes), unchanged, np.inf),
    ):
        scores = _best_scores(tuning, candidates, setting)
        mesh = _nearest_scores(panel, scores, reach=(_REACH, reach))
        panel.pcolormesh(*mesh, cmap=palette.cmap, rasterized=True).set_norm(palette.norm)
        panel.grid(visible=False)
        winner = [_point(one, setting) for one in candidates if same_choice(one, tuning)]
        _mark_candidates(panel, scores)
        mark(panel, winner, winner_label(tuning), **WINNER_MARK)
    add_legend(figure)
    return figure


def _add_strip(axes: Axes) -> Axes:
    strip = axes.inset_axes((0, 1.03, 1, 0.1), sharex=axes, ylim=(-1, 1), frame_on=False)
    strip.set_yticks([0], ["default"], color=INK, size=FONT_SIZE - 1)
    strip.tick_params(left=False, bottom=False, labelbottom=False)
    return strip


def _add_color_bar(figure: Figure, axes: Axes, tuning: Tuning) -> ScalarMappable:
    low, high = score_range(tuning)
    palette = ScalarMappable(Normalize(low, high), "viridis_r" if tuning.minimize else "viridis")
    clipped = any(not low <= mean <= high for _, mean in finite_means(tuning))
    extend = ("max" if tuning.minimize else "min") if clipped else "neither"
    bar = figure.colorbar(palette, ax=axes, extend=extend, format=FuncFormatter(format_tick))
    bar.set_label(score_label(tuning), color=INK, size=FONT_SIZE)
    bar.ax.tick_params(labelcolor=INK, labelsize=FONT_SIZE - 1)
    return palette


def _mark_candidates(axes: Axes, scores: Scores) -> None:
    scored = [point for point, score in scores.items() if not np.isnan(score)]
    unscored = [point for point, score in scores.items() if np.isnan(score)]
    mark(axes, scored, "Candidate", marker="o", ms=4.5, mfc="white", mec=INK, mew=0.7)
    mark(axes, unscored, "No finite score", marker="x", ms=7, mew=1.8, color=RED)


def _point(candidate: Candidate, setting: str) -> tuple[float, float]:
    return candidate.planning_discount, candidate.settings.get(setting, 0.0)


def _best_scores(tuning: Tuning, candidates: list[Candidate], setting: str) -> Scores:
    """Give each point its best mean over any other settings."""
    best = min if tuning.minimize else max
    means: dict[tuple[float, float], list[float]] = {_point(one, setting): [] for one in candidates}
    for one in candidates:
        if one.mean is not None and np.isfinite(one.mean):
            means[_point(one, setting)].append(one.mean)
    return {point: best(found, default=np.nan) for point, found in means.items()}


def _nearest_scores(
    axes: Axes, scores: Scores, *, reach: tuple[float, float]
) -> tuple[Floats, Floats, Floats]:
    """Return the edges of a fine mesh, and the score of the point nearest to each of its cells."""
    from scipy.spatial import KDTree

    to_shares = axes.transScale + axes.transLimits
    edges = np.linspace(0, 1, _PIXELS + 1)
    centres = (edges[:-1] + edges[1:]) / 2
    cells = np.stack(np.meshgrid(centres, centres), axis=-1)
    points = to_shares.transform(list(scores))
    _, nearest = KDTree(points).query(cells)
    explored = np.linalg.norm((cells - points[nearest]) / reach, axis=-1) <= 1
    shades = np.where(explored, np.array(list(scores.values()))[nearest], np.nan)
    across, up = to_shares.inverted().transform(np.column_stack([edges, edges])).T
    return across, up, shades
