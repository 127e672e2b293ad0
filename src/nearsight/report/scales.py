"""Axes that keep the interesting part of a search readable."""

from collections.abc import Collection

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from nearsight.core.aliases import Floats
from nearsight.report.sentences import format_discount

# A score is an outlier once it lies this many times further from the best than all better ones.
_OUTLIER_RATIO = 6
_INCHES_PER_CHARACTER = 0.09
_MARGIN = 0.06
# Scores within this share of each other look level on any axis drawn here.
_LEVEL = 1e-4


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
