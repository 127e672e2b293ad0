"""The plots of a search: returns, loss bounds, a heat map over two settings, and learning."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation

from nearsight.core.aliases import Floats
from nearsight.core.results import Candidate, Score, Trial, Tuning
from nearsight.core.statistics import sample_score
from nearsight.report.plots import style
from nearsight.report.plots.style import BLUE, GREEN, GREY, INK, ORANGE, RED, WIDTH
from nearsight.report.verdicts import (
    finite_loss_bounds,
    is_baseline,
    own_trials,
    same_choice,
    score_name,
    setting_name,
    shown_interval,
)
from nearsight.report.wording import INTERVAL, capitalized, format_discount

Scored: TypeAlias = list[tuple[Candidate, float]]
Confirmed: TypeAlias = list[tuple[Candidate, Score]]
# The score at each (planning discount, value of the setting); NaN where there is none.
Scores: TypeAlias = dict[tuple[float, float], float]

_PIXELS = 360
# A candidate colours no more than this share of the axes around it; the rest was not explored.
_REACH = 0.12
DISCOUNT_LABEL = "Planning discount (spaced by horizon)"
WINNER_MARK: dict[str, Any] = {"marker": "*", "ms": 17, "color": ORANGE, "mec": INK, "mew": 0.7}
BASELINE_MARK: dict[str, Any] = {"marker": "s", "ms": 11, "mfc": "none", "mec": INK, "mew": 1.2}
# Candidates with no place on the scale sit in a shaded band along its bad edge. The band's height
# and the places of its two lanes are shares of the axes.
_BAND, _FAILURE_LANE, _OFF_SCALE_LANE = 0.12, 0.035, 0.085
# The confirmation stands this many inches to the right of the search's runs, to hide none of them.
_BESIDE = 0.16


def returns_figure(tuning: Tuning, *, width: float = WIDTH) -> Figure:
    """Plot each candidate's mean score and interval against its planning discount."""
    figure, axes = style.new_figure(
        xlabel=DISCOUNT_LABEL, ylabel=_score_label(tuning), width=width, height=4.6
    )
    discounts = [tuning.discount, *(candidate.planning_discount for candidate in tuning.candidates)]
    if tuning.predicted_discount is not None:
        discounts.append(tuning.predicted_discount)
    style.set_discount_axis(axes, discounts)

    low, high = _score_range(tuning)
    shown = [(candidate, mean) for candidate, mean in _finite_means(tuning) if low <= mean <= high]
    confirmed = _confirmed_to_scale(tuning, shown)
    _fit_score_axis(axes, shown, confirmed, low, high)
    _draw_curve(axes, shown)
    _draw_candidates(axes, tuning, shown)
    _draw_confirmation(axes, confirmed)
    if len(shown) < len(tuning.candidates) or any(one.failures for one, _ in shown):
        _draw_band(axes, tuning, low, high)
    _draw_references(axes, tuning, shown, confirmed)
    style.add_legend(figure)
    return figure


def loss_bounds_figure(tuning: Tuning, *, width: float = WIDTH) -> Figure:
    """Plot how far from optimal the policy of each planning discount can be at most."""
    figure, axes = style.new_figure(
        xlabel=DISCOUNT_LABEL, ylabel="Loss bound (lower is better)", width=width, height=3.4
    )
    bounds = finite_loss_bounds(tuning)
    style.set_discount_axis(axes, [tuning.discount, *bounds])
    style.set_positive_axis(axes, bounds.values())
    axes.plot(list(bounds), list(bounds.values()), "o-", color=GREEN, ms=5, label="Proven bound")
    if (chosen := tuning.planning_discount) in bounds:
        _mark(axes, [(chosen, bounds[chosen])], _winner_label(tuning), **WINNER_MARK)
    style.add_legend(figure)
    return figure


def _score_label(tuning: Tuning) -> str:
    """Label an axis of scores."""
    return capitalized(score_name(tuning)) + (" (lower is better)" if tuning.minimize else "")


def _winner_label(tuning: Tuning) -> str:
    """Label the returned candidate without claiming more than the verdict does."""
    role = "Best guess" if tuning.verdict == "unclear" else "Winner"
    return f"{role}: {format_discount(tuning.planning_discount)}"


def _score_range(tuning: Tuning) -> tuple[float, float]:
    """Return the range of means worth drawing to scale, which holds the winner's."""
    scored = _finite_means(tuning)
    baseline = next((mean for candidate, mean in scored if is_baseline(candidate, tuning)), None)
    ends = style.readable_range(
        [mean for _, mean in scored], minimize=tuning.minimize, baseline=baseline
    )
    winner = [mean for candidate, mean in scored if same_choice(candidate, tuning)]
    return min([*ends, *winner]), max([*ends, *winner])


def _mark(axes: Axes, points: Sequence[tuple[float, float]], label: str, **look: Any) -> None:
    """Draw points with one entry in the legend, or nothing if there are none."""
    if points:
        axes.plot(*zip(*points, strict=True), linestyle="", label=label, zorder=3, **look)


def _confirmed_to_scale(tuning: Tuning, shown: Scored) -> Confirmed:
    """Leave out the fresh runs of a candidate that is itself off the scale."""
    drawn = [candidate for candidate, _ in shown]
    return [(candidate, score) for candidate, score in _confirmations(tuning) if candidate in drawn]


def _fit_score_axis(
    axes: Axes, shown: Scored, confirmed: Confirmed, low: float, high: float
) -> None:
    """Make room for the confirmation, and for typical intervals; the widest can be vast."""
    fresh = [end for _, score in confirmed for end in shown_interval(score) or [score.mean]]
    ends = [(end, mean) for candidate, mean in shown for end in shown_interval(candidate) or ()]
    ends = [(end, mean) for end, mean in ends if math.isfinite(end)]
    if ends:
        room = max((high - low) / 5, median(abs(end - mean) for end, mean in ends))
        low = max(low - room, min(low, min(ends)[0]))
        high = min(high + room, max(high, max(ends)[0]))
    style.set_score_axis(axes, min([low, *fresh]), max([high, *fresh]))


def _draw_curve(axes: Axes, shown: Scored) -> None:
    best_at = {candidate.planning_discount: mean for candidate, mean in reversed(shown)}
    discounts = sorted(best_at)
    axes.plot(
        discounts, [best_at[discount] for discount in discounts], color=style.SKY, linewidth=1.2
    )

    bars = [
        (candidate.planning_discount, *np.clip(interval, *axes.get_ylim()))
        for candidate, _ in shown
        if (interval := shown_interval(candidate)) and candidate.stderr
    ]
    if bars:
        at, lows, highs = zip(*bars, strict=True)
        axes.vlines(at, lows, highs, color=GREY, linewidth=1, alpha=0.7)
        axes.plot([], [], "|", color=GREY, ms=11, label=INTERVAL)


def _draw_candidates(axes: Axes, tuning: Tuning, shown: Scored) -> None:
    winners, contenders, unsettled, others = [], [], [], []
    for candidate, mean in shown:
        point = (candidate.planning_discount, mean)
        if same_choice(candidate, tuning):
            winners.append(point)
        elif candidate.contender:
            contenders.append(point)
        else:
            others.append(point)
        if candidate.status == "not_converged":
            unsettled.append(point)
    _mark(axes, others, "Candidate", marker="o", ms=5.5, mfc="white", mec=BLUE, mew=1.2)
    _mark(axes, contenders, "Contender", marker="o", ms=7, color=BLUE)
    _mark(axes, winners, _winner_label(tuning), **WINNER_MARK)
    _mark(axes, unsettled, "Did not converge", marker="D", ms=9, mfc="none", mec=RED, mew=0.8)


def _draw_confirmation(axes: Axes, confirmed: Confirmed) -> None:
    inches = min(_BESIDE, axes.figure.bbox.width / axes.figure.dpi / 40)
    beside = axes.transData + ScaledTranslation(inches, 0, axes.figure.dpi_scale_trans)
    look: dict[str, Any] = {"color": GREEN, "transform": beside, "clip_on": False}
    for candidate, score in confirmed:
        if interval := shown_interval(score):
            at = [candidate.planning_discount] * 2
            axes.plot(at, interval, marker="_", ms=7, mew=2, linewidth=2, zorder=3, **look)
    means = [(candidate.planning_discount, score.mean) for candidate, score in confirmed]
    has_bars = any(shown_interval(score) for _, score in confirmed)
    label = f"Fresh seeds, {INTERVAL}" if has_bars else "Fresh seeds"
    _mark(axes, means, label, marker="D", ms=7, mec="white", mew=0.7, **look)


def _draw_band(axes: Axes, tuning: Tuning, low: float, high: float) -> None:
    """Mark, along the bad edge, the candidates that broke down or lie far off the scale."""
    bottom, top = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if bottom <= tick <= top])
    border, far_edge = (top, bottom) if tuning.minimize else (bottom, top)
    inward = (far_edge - border) / (1 - _BAND)
    edge = far_edge - inward
    axes.set_ylim(min(edge, far_edge), max(edge, far_edge))
    axes.axhspan(edge, border, color=style.FAINT, alpha=0.6, linewidth=0)

    def lane(candidates: list[Candidate], share: float) -> list[tuple[float, float]]:
        return [(candidate.planning_discount, edge + share * inward) for candidate in candidates]

    candidates = tuning.candidates
    far = [one for one in candidates if one.mean is not None and not low <= one.mean <= high]
    arrow = "^" if tuning.minimize else "v"
    _mark(axes, lane(far, _OFF_SCALE_LANE), "Far worse: off the scale", marker=arrow, color=GREY)
    diverged = [one for one in candidates if one.status == "diverged"]
    failed = [one for one in candidates if one.failures and one.status != "diverged"]
    for broken, status, marker in ((diverged, "diverged", "x"), (failed, "failed", "+")):
        label = f"Runs {status}" if any(one.mean is not None for one in broken) else status.title()
        _mark(axes, lane(broken, _FAILURE_LANE), label, marker=marker, ms=7, mew=1.8, color=RED)

    for one in filter(lambda candidate: is_baseline(candidate, tuning), candidates):
        if one.mean is None or one in far:
            points = lane([one], _FAILURE_LANE if one.mean is None else _OFF_SCALE_LANE)
            _mark(axes, points, _baseline_label(tuning), **BASELINE_MARK)


def _draw_references(axes: Axes, tuning: Tuning, shown: Scored, confirmed: Confirmed) -> None:
    for candidate, mean in shown:
        if is_baseline(candidate, tuning):
            # The line is the level to beat, and the verdict takes that from the fresh seeds.
            fresh = [score.mean for one, score in confirmed if one is candidate]
            level, color = (fresh[0], GREEN) if fresh else (mean, INK)
            axes.axhline(level, color=color, linewidth=0.8, linestyle="--", zorder=1)
            _mark(axes, [(tuning.discount, mean)], _baseline_label(tuning), **BASELINE_MARK)
    if tuning.predicted_discount is not None:
        label = f"Paper's prediction: {tuning.predicted_discount:.4g}"
        axes.axvline(tuning.predicted_discount, color=style.PURPLE, linestyle=":", label=label)


def _baseline_label(tuning: Tuning) -> str:
    return f"Baseline: {format_discount(tuning.discount)}"


def ridge_figure(tuning: Tuning, setting: str, *, width: float = WIDTH) -> Figure:
    """Colour each place by the nearest candidate, so that no score is made up between them.

    A candidate that leaves the setting alone does not record its value, so it goes in a strip
    of its own above the map.
    """
    name = setting_name(setting)
    ylabel = name.capitalize() if name.isascii() else name
    figure, axes = style.new_figure(xlabel=DISCOUNT_LABEL, ylabel=ylabel, width=width, height=4.8)
    changed = [one for one in tuning.candidates if setting in one.settings]
    unchanged = [one for one in tuning.candidates if setting not in one.settings]
    style.set_discount_axis(axes, [one.planning_discount for one in tuning.candidates])
    style.set_positive_axis(axes, [one.settings[setting] for one in changed])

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
        _mark(panel, winner, _winner_label(tuning), **WINNER_MARK)
    style.add_legend(figure)
    return figure


def _add_strip(axes: Axes) -> Axes:
    strip = axes.inset_axes((0, 1.03, 1, 0.1), sharex=axes, ylim=(-1, 1), frame_on=False)
    strip.set_yticks([0], ["default"], color=INK, size=style.FONT_SIZE - 1)
    strip.tick_params(left=False, bottom=False, labelbottom=False)
    return strip


def _add_color_bar(figure: Figure, axes: Axes, tuning: Tuning) -> ScalarMappable:
    low, high = _score_range(tuning)
    palette = ScalarMappable(Normalize(low, high), "viridis_r" if tuning.minimize else "viridis")
    clipped = any(not low <= mean <= high for _, mean in _finite_means(tuning))
    extend = ("max" if tuning.minimize else "min") if clipped else "neither"
    bar = figure.colorbar(palette, ax=axes, extend=extend, format=FuncFormatter(style.format_tick))
    bar.set_label(_score_label(tuning), color=INK, size=style.FONT_SIZE)
    bar.ax.tick_params(labelcolor=INK, labelsize=style.FONT_SIZE - 1)
    return palette


def _mark_candidates(axes: Axes, scores: Scores) -> None:
    scored = [point for point, score in scores.items() if not np.isnan(score)]
    unscored = [point for point, score in scores.items() if np.isnan(score)]
    _mark(axes, scored, "Candidate", marker="o", ms=4.5, mfc="white", mec=INK, mew=0.7)
    _mark(axes, unscored, "No finite score", marker="x", ms=7, mew=1.8, color=RED)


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


def learning_figure(tuning: Tuning, *, width: float = WIDTH) -> Figure:
    """Plot every run of the winner and of the baseline, with the mean of each in bold."""
    figure, axes = style.new_figure(
        xlabel="Iteration", ylabel=_score_label(tuning), width=width, height=3.6
    )
    ends: list[float] = []
    for label, color, runs in learning_runs(tuning):
        iterations = np.arange(1, runs.shape[1] + 1)
        scored = np.ma.masked_invalid(runs)
        axes.plot(iterations, scored.T, color=color, linewidth=0.7, alpha=0.25)
        axes.plot(iterations, scored.mean(axis=0), ".-", color=color, lw=2, label=label, zorder=3)
        ends += style.readable_range(scored.compressed(), minimize=tuning.minimize)
    style.set_score_axis(axes, min(ends), max(ends))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    style.add_legend(figure)
    return figure


def learning_runs(tuning: Tuning) -> list[tuple[str, str, Floats]]:
    """Return the label, the colour and the learning curves of the winner and the baseline."""
    compared = []
    for candidate in tuning.candidates:
        if same_choice(candidate, tuning):
            label, color = _winner_label(tuning), ORANGE
        elif is_baseline(candidate, tuning):
            label, color = _baseline_label(tuning), INK
        else:
            continue
        runs = _curves(candidate, own_trials(tuning))
        if np.isfinite(runs).any():
            compared.append((label, color, runs))
    return compared


def _curves(candidate: Candidate, trials: list[Trial]) -> Floats:
    """Return shape (n_runs, n_iterations), with NaN where a run has no score."""
    curves = [trial.learning_curve for trial in trials if same_choice(trial, candidate)]
    runs = np.full((len(curves), max(map(len, curves), default=0)), np.nan)
    for run, curve in zip(runs, curves, strict=True):
        run[: len(curve)] = np.array(curve, float)
    return runs


def _finite_means(tuning: Tuning) -> Scored:
    """Pair each candidate that can be drawn with its mean, best first."""
    scored = [
        (candidate, candidate.mean)
        for candidate in tuning.candidates
        if candidate.mean is not None and math.isfinite(candidate.mean)
    ]
    return sorted(scored, key=lambda pair: pair[1], reverse=not tuning.minimize)


def _confirmations(tuning: Tuning) -> Confirmed:
    """Pair each candidate that scored on fresh seeds with the mean of those runs."""
    fresh = [
        (trial, trial.score)
        for trial in tuning.trials
        if trial.stage == "confirm" and trial.score is not None and math.isfinite(trial.score)
    ]
    return [
        (candidate, sample_score(scores, "simulated"))
        for candidate in tuning.candidates
        if (scores := [score for trial, score in fresh if same_choice(trial, candidate)])
    ]
