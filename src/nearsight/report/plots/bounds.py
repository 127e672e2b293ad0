"""Plots of a model's bounds, and of a solver's one-step errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from nearsight.report.plots.style import (
    BLUE,
    COLORS,
    GREY,
    INK,
    ORANGE,
    RED,
    add_legend,
    format_tick,
    new_figure,
)
from nearsight.theory.error_analysis import ErrorAnalysis, ErrorTrace
from nearsight.theory.losses import BoundRow


def bounds_figure(rows: Sequence[BoundRow]) -> Figure:
    """Draw the true loss, its two parts and each bound. A missing loss leaves a marked gap."""
    figure, axes = new_figure(
        xlabel="planning discount",
        ylabel="loss in the worst state",
        title="What the policy loses, and what can be proven",
        height=5.2,
    )
    grid = [row.planning_discount for row in rows]
    for name, style in (("loss", "-o"), ("discount_error", "--"), ("approximation_error", ":")):
        sizes = np.array([getattr(row, name) for row in rows], float)
        axes.plot(
            grid, sizes, style, color=INK, markersize=4, label=name.replace("_", " "), zorder=3
        )
    bounds = [row.bounds or {} for row in rows]
    for index, name in enumerate(next(filter(None, bounds), {})):
        sizes = np.array([found.get(name) for found in bounds], float)
        style = ".-" if index < len(COLORS) else ".-."
        color = GREY if name == "trivial" else COLORS[index % len(COLORS)]
        axes.plot(grid, sizes, style, color=color, linewidth=1, markersize=3, label=f"{name} bound")
    if trivial := max(found.get("trivial", 0) for found in bounds):
        # The axis is logarithmic down to a little below the losses, and linear from there to 0.
        worst = max(*(row.loss or 0 for row in rows), trivial / 1e4)
        least = int(np.floor(np.log10(worst / 5)))
        axes.set_yscale("symlog", linthresh=10.0**least, linscale=0.5)
        ticks = [0, *10.0 ** np.arange(least, np.log10(2.5 * trivial))]
        axes.set_yticks(ticks, [format_tick(tick) for tick in ticks])
        axes.set_ylim(-(10.0**least) / 10, 2.5 * trivial)
    _mark_gaps(axes, rows)
    add_legend(figure)
    return figure


def error_figures(analysis: ErrorAnalysis) -> dict[str, Figure]:
    """Draw the errors by iteration, by horizon and by size, for the runs that did not diverge."""
    traces = [trace for trace in analysis.traces if not trace.diverged and trace.settled.rms > 0]
    if not traces:
        return {}
    return {
        "errors-by-iteration": _by_iteration(traces),
        "errors-by-horizon": _by_horizon(traces),
        "errors-distribution": _distribution(traces),
    }


def _mark_gaps(axes: Axes, rows: Sequence[BoundRow]) -> None:
    """Say, along the top edge, why a planning discount has no loss on the scale."""
    gaps = {
        ("diverged", "x"): [row for row in rows if row.status == "diverged"],
        ("loss undefined", "+"): [r for r in rows if r.loss is None and r.status != "diverged"],
        ("loss without limit", "^"): [row for row in rows if row.loss == np.inf],
    }
    look: dict[str, Any] = {"color": RED, "mew": 1.8, "transform": axes.get_xaxis_transform()}
    for (label, marker), found in gaps.items():
        if at := [row.planning_discount for row in found]:
            axes.plot(at, [0.97] * len(at), marker, label=label, **look)


def _by_iteration(traces: Sequence[ErrorTrace]) -> Figure:
    figure, axes = new_figure(
        xlabel="iteration", ylabel="root mean square", title="The one-step error while learning"
    )
    for trace in traces:
        sizes = [step.rms for step in trace.iterations]
        axes.plot(range(1, len(sizes) + 1), sizes, label=_name(trace))
    axes.set(xscale="log", ylim=(0, None))
    add_legend(figure)
    return figure


def _by_horizon(traces: Sequence[ErrorTrace]) -> Figure:
    figure, axes = new_figure(
        xlabel="planning discount, spaced by the logarithm of its horizon",
        ylabel="one-step error, once settled",
        title="Does the error grow with the horizon?",
    )
    horizons = np.array([1 / (1 - trace.planning_discount) for trace in traces])
    largest = [trace.settled.largest for trace in traces]
    axes.loglog(horizons, largest, "o-", color=BLUE, label="largest")
    typical = [trace.settled.rms for trace in traces]
    axes.loglog(horizons, typical, "o-", color=ORANGE, label="root mean square")
    supposed = largest[0] * horizons / horizons[0]
    axes.loglog(horizons, supposed, "--", color=GREY, label="in proportion, as the paper assumes")
    axes.set_xticks(horizons, [f"{trace.planning_discount:g}" for trace in traces])
    axes.xaxis.set_minor_locator(NullLocator())
    add_legend(figure)
    return figure


def _distribution(traces: Sequence[ErrorTrace]) -> Figure:
    figure, axes = new_figure(
        xlabel="fitted value minus its target",
        ylabel="share of states below",
        title="The one-step errors of the last iteration, without the outermost 1%",
    )
    shares = np.linspace(0.005, 0.995, 199)
    for trace in traces:
        axes.plot(np.quantile(trace.last_errors, shares), shares, label=_name(trace))
    add_legend(figure)
    return figure


def _name(trace: ErrorTrace) -> str:
    return f"planning at {trace.planning_discount:g}"
