"""Pictures of a policy, of the spread of its returns, and of its trade-off with a limit.

A policy is a strip for states of one component, a map for two, and slices for more.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from nearsight.core.aliases import Bools, Floats, Ints, Labels
from nearsight.core.notes import printable
from nearsight.core.policy import NO_ACTION, TabularPolicy
from nearsight.core.results import Score
from nearsight.core.schedule import ScheduledPolicy
from nearsight.report.plots import style
from nearsight.report.plots.style import COLORS, FONT_SIZE, GREY, INK, WIDTH, style_axes
from nearsight.report.rules import Component, StateGrid, acting_states, action_component, groups_of
from nearsight.report.sections import Picture
from nearsight.report.wording import capitalized, listed

BUSY_SHARE = 0.95
_PALETTE = (*COLORS, "#e3c93c", "#6b4226", "#f0a3c0")
_OTHERS = "#aab2ba"
_SMALL = FONT_SIZE - 1
_INCHES_A_LETTER, _INCHES_A_ROW = 0.075, 0.2
_MOST_ROWS, _MOST_BARS = 40, 40

EMPTY = -1
MOST_PANELS = 6
_MOST_CELLS, _MOST_SAMPLED_CELLS, _MOST_STEPS, _MOST_POINTS = 400, 30, 200, 2_000_000
# A component with this many levels is as fit for an axis as any with more.
_ENOUGH_LEVELS = 8
_MOST_STRETCH = 10


class MapPanel(NamedTuple):
    """Arrays have a row for each level of the second axis. Actions are codes, or `EMPTY`."""

    title: str
    actions: Ints
    shares: Floats | None


@dataclass(frozen=True, eq=False)
class Panels:
    """One or two axes, whose levels are the cells, and a caption for what was left out."""

    axes: list[Component]
    action: Component
    panels: list[MapPanel]
    caption: str


def lay_out(grid: StateGrid, series: Component | None = None) -> Panels:
    """Choose the axes and the slices. `series` tells apart several policies over the states."""
    parts = grid.varying
    telling = sorted(parts, key=lambda part: _fitness(part, grid.action), reverse=True)[:2]
    axes = [part for part in parts if part in telling]
    fixed = [part for part in parts if part not in telling]
    axes = [_with_gaps(axis) for axis in axes]
    if series and len(axes) == 1:
        axes.insert(0, series)
    remarks = []
    most = _MOST_SAMPLED_CELLS if grid.is_sample else _MOST_CELLS
    cells = [_binned(axis, most) for axis in axes]
    if grid.is_sample:
        remarks.append("These states are a sample of those met; a blank cell had none.")
    if cells != axes or (grid.is_sample and fixed):
        usual = "median" if grid.action.is_amount else "most frequent"
        remarks.append(f"A cell that holds several states shows their {usual} action.")
    slices = {"": np.ones(len(grid.action.codes), bool)}
    apart = series if series not in axes else None
    if fixed and not grid.is_sample:
        slices, count = _slices(fixed, grid.shares, 1 if apart else MOST_PANELS)
        if count > len(slices):
            kind = "most visited" if grid.shares is not None else "largest"
            kind += " is" if len(slices) == 1 else " are"
            names = listed([part.name for part in fixed])
            remarks.append(f"Of {count:,} slices by {names}, only the {kind} shown.")
    if apart:
        slices = {
            f"{apart.name} = {apart.text(code)}{title and ', '}{title}": at & (apart.codes == code)
            for title, at in slices.items()
            for code in range(len(apart.levels))
        }
    panels = [_panel(title, grid, cells, kept) for title, kept in slices.items()]
    return Panels(cells, grid.action, panels, " ".join(remarks))


def by_step(policy: ScheduledPolicy) -> Panels:
    """Lay out a choice of steps: many if they make an axis, and else a few where it changes."""
    schedule = policy.schedule
    steps: Ints = np.arange(schedule.steps)
    if len(StateGrid.of(policy).varying) > 1:
        steps = _evenly(np.union1d(schedule.key_steps, schedule.change_steps), MOST_PANELS)
        steps[-1] = schedule.steps - 1
    most = int(np.clip(_MOST_POINTS // len(policy.states), MOST_PANELS, _MOST_STEPS))
    steps = _evenly(steps, most)
    choices = np.array([schedule.choices_at(step) for step in steps.tolist()])
    return side_by_side(policy, choices, "step", steps)


def side_by_side(policy: TabularPolicy, choices: Ints, name: str, levels: Labels) -> Panels:
    """Lay out several rows of choices over a policy's states, one for each of `levels`."""
    anywhere = TabularPolicy(
        policy.states, policy.action_labels, choices.max(axis=0), policy.layout
    )
    grid, states = StateGrid.of(anywhere), acting_states(anywhere)
    if len(grid.varying) > 1:
        kept = _evenly(np.arange(len(levels)), MOST_PANELS)
        choices, levels = choices[kept], levels[kept]
    rows, places = np.nonzero(choices[:, states] != NO_ACTION)
    parts = [replace(part, codes=part.codes[places]) for part in grid.components]
    action = action_component(policy, choices[rows, states[places]])
    return lay_out(StateGrid(parts, action), Component(name, levels, rows))


def _evenly(items: Ints, most: int) -> Ints:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def _fitness(part: Component, action: Component) -> tuple[int, float]:
    """Prefer many levels, and then those that tell most about the action."""
    coarse = _binned(part, _ENOUGH_LEVELS)
    pairs = np.bincount(coarse.codes * len(action.levels) + action.codes)
    own = np.bincount(coarse.codes)
    return len(coarse.levels), sum(
        sign * (counts * np.log(np.maximum(counts, 1))).sum()
        for sign, counts in ((1, pairs), (-1, own))
    )


def _with_gaps(part: Component) -> Component:
    """Add the whole numbers that are skipped, unless that leaves slivers, as 1, 10, 999 would."""
    levels = part.levels
    is_whole = part.is_numeric and ((np.abs(levels) < 2**53) & (levels == levels.round())).all()
    if not is_whole or len(levels) < 3:
        return part
    offsets = levels.astype(np.int64) - int(levels[0])
    stride = np.gcd.reduce(offsets)
    if offsets[-1] // stride >= max(_MOST_SAMPLED_CELLS, _MOST_STRETCH * len(levels)):
        return part
    filled = (int(levels[0]) + np.arange(0, offsets[-1] + 1, stride)).astype(levels.dtype)
    return Component(part.name, filled, (offsets // stride)[part.codes])


def _binned(part: Component, most: int) -> Component:
    """Merge neighbouring levels, each group named by its first."""
    if len(part.levels) <= most:
        return part
    width = -(-len(part.levels) // most)
    return Component(part.name, part.levels[::width], part.codes // width)


def _slices(
    fixed: list[Component], shares: Floats | None, most: int
) -> tuple[dict[str, np.ndarray], int]:
    groups = groups_of(fixed)
    weights = np.bincount(groups, shares)
    slices = {}
    for group in np.sort(np.argsort(-weights, kind="stable")[:most]):
        first = (kept := groups == group).argmax()
        slices[", ".join(f"{part.name} = {part.text(part.codes[first])}" for part in fixed)] = kept
    return slices, len(weights)


def _panel(title: str, grid: StateGrid, axes: list[Component], kept: np.ndarray) -> MapPanel:
    shape = [len(axis.levels) for axis in reversed(axes)]
    cells = np.ravel_multi_index([axis.codes[kept] for axis in reversed(axes)], shape)
    count = len(grid.action.levels)
    pairs = np.sort(cells * count + grid.action.codes[kept])
    if grid.action.is_amount:
        _, first, sizes = np.unique(pairs // count, return_index=True, return_counts=True)
        pairs = pairs[first + sizes // 2]
    else:
        pairs, votes = np.unique(pairs, return_counts=True)
        pairs = pairs[np.argsort(votes, kind="stable")]  # The last to be written has most votes.
    actions = np.full(np.prod(shape), EMPTY)
    actions[pairs // count] = pairs % count
    shares: Any = (
        None if grid.shares is None else np.bincount(cells, grid.shares[kept], len(actions))
    )
    rows = (-1, shape[-1])
    return MapPanel(title, actions.reshape(rows), None if shares is None else shares.reshape(rows))


def policy_picture(layout: Panels) -> Picture:
    outline = f" An outline holds {BUSY_SHARE:.0%} of the time spent in its panel."
    caption = (layout.caption + (outline if has_outlines(layout) else "")).strip()
    return Picture(partial(policy_figure, layout), "The action in each state", caption)


def policy_figure(layout: Panels, *, width: float = WIDTH) -> Figure:
    """Colour each state by its action, and show where the time is spent if that is known."""
    colors = _colors(layout.action)
    draw = _draw_strip if len(layout.axes) == 1 else _draw_maps
    figure = draw(layout, colors, width)
    action = layout.action
    if not action.is_amount:
        count = min(len(action.levels), len(_PALETTE))
        named = np.flatnonzero((colors[:-1] != to_rgba_array(_OTHERS)).any(axis=1))[:count]
        prefix = "" if action.name == "action" else f"{action.name} = "
        entries = [(Patch(color=colors[code]), prefix + action.text(code)) for code in named]
        if len(action.levels) > count:
            entries.append((Patch(color=_OTHERS), "other actions"))
        style.draw_legend(figure, entries)
    elif len(layout.axes) == 2:
        scale = ScalarMappable(_scale(action), "viridis")
        bar = figure.colorbar(scale, ax=figure.axes, location="bottom", aspect=40, shrink=0.7)
        bar.set_label(capitalized(action.name), color=INK, size=FONT_SIZE)
        bar.ax.tick_params(labelsize=_SMALL, labelcolor=INK)
        bar.locator = MaxNLocator(6, integer=action.levels.dtype.kind != "f")
    return figure


def _margins(layout: Panels, width: float) -> float:
    """Return the inches needed below the cells, where names may have to slant."""
    across = layout.axes[0]
    slant = 0.0 if across.is_numeric else 0.7 * _INCHES_A_LETTER * _longest_tick(across)
    return 0.7 + slant + _legend_inches(layout.action, width)


def _legend_inches(action: Component, width: float) -> float:
    if action.is_amount:
        return 0.4
    names = [action.text(code) for code in range(min(len(action.levels), len(_PALETTE) + 1))]
    return 0.25 * -(-len(names) // style.legend_columns(names, width)) + 0.1


def _scale(action: Component) -> Normalize:
    return Normalize(action.levels[0], action.levels[-1])


def _colors(action: Component) -> Floats:
    """Return a colour for each action, and a last, clear one for `EMPTY`."""
    if action.is_amount:
        colors = colormaps["viridis"](_scale(action)(action.levels))
    else:
        colors = to_rgba_array([_OTHERS] * len(action.levels))
        usual = np.sort(np.argsort(-np.bincount(action.codes), kind="stable")[: len(_PALETTE)])
        colors[usual] = to_rgba_array(_PALETTE[: len(usual)])
    return np.vstack([colors, np.zeros(4)])


def _draw_strip(layout: Panels, colors: Floats, width: float) -> Figure:
    (part,), (panel,), action = layout.axes, layout.panels, layout.action
    if not part.is_numeric and len(part.levels) <= _MOST_ROWS and not action.is_amount:
        return _draw_column(layout, colors, width)
    heights = [2.2 if action.is_amount else 0.6, *([] if panel.shares is None else [1.1])]
    figure = style.blank_figure(width, sum(heights) + _margins(layout, width))
    strips = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    edges = np.arange(len(part.levels) + 1) - 0.5
    if action.is_amount:
        style_axes(strips[0], ylabel=capitalized(action.name))
        amounts = np.where(panel.actions[0] == EMPTY, np.nan, action.levels[panel.actions[0]])
        strips[0].stairs(amounts, edges, baseline=None, color=style.BLUE, lw=2)
        strips[0].yaxis.set_major_locator(MaxNLocator(6, integer=action.levels.dtype.kind != "f"))
    else:
        _draw_cells(strips[0], panel, action, colors, (width - 1, heights[0]))
        strips[0].set_yticks([])
        strips[0].set_ylabel(capitalized(action.name))
    if panel.shares is not None:
        style_axes(strips[1], ylabel="Time spent")
        strips[1].stairs(panel.shares[0], edges, fill=True, color=GREY)
        strips[1].yaxis.set_major_formatter(style.percentage)
    strips[0].set_xlim(edges[0], edges[-1])
    _label(strips[-1].xaxis, part, width - 1)
    return figure


def _draw_column(layout: Panels, colors: Floats, width: float) -> Figure:
    """Stand the strip on end, so that states' names can be read."""
    (part,), (panel,) = layout.axes, layout.panels
    height = len(part.levels) * (0.36 if len(part.levels) <= 10 else _INCHES_A_ROW + 0.02)
    figure = style.blank_figure(
        width,
        height + _legend_inches(layout.action, width) + 0.5 * (panel.shares is not None) + 0.2,
    )
    strips = figure.subplots(1, 1 + (panel.shares is not None), sharey=True, squeeze=False)[0]
    column = panel._replace(actions=panel.actions.T)
    _draw_cells(strips[0], column, layout.action, colors, (width / 3, height))
    strips[0].set_xticks([])
    strips[0].invert_yaxis()
    _label(strips[0].yaxis, part, height)
    if panel.shares is not None:
        style_axes(strips[1], xlabel="Time spent")
        strips[1].barh(np.arange(len(part.levels)), panel.shares[0], color=GREY, height=0.6)
        strips[1].grid(False, axis="y")
        strips[1].xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5]))
        strips[1].xaxis.set_major_formatter(style.percentage)
    return figure


def _draw_maps(layout: Panels, colors: Floats, width: float) -> Figure:
    (across, up), count = layout.axes, len(layout.panels)
    columns = min(count, 1 if width < 5 and count < 3 else 2 if width < 5 or count == 4 else 3)
    rows, inches = -(-count // columns), (width - 0.8) / columns
    height = min(0.45 * len(up.levels) + 0.2, 0.9 * inches, 4.2)
    figure = style.blank_figure(
        width, rows * (height + 0.3 * (count > 1)) + _margins(layout, width)
    )
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for place, (axes, panel) in enumerate(zip(grid, layout.panels, strict=False)):
        _draw_cells(axes, panel, layout.action, colors, (inches, height))
        if has_outlines(layout) and panel.shares is not None and panel.shares.any():
            _outline(axes, _busiest(panel.shares))
        if place + columns >= count:
            axes.tick_params(labelbottom=True)
            _label(axes.xaxis, across, inches)
        if place % columns == 0:
            _label(axes.yaxis, up, height)
    for axes in grid[count:]:
        axes.remove()
    if not up.is_numeric:
        grid[0].invert_yaxis()
    return figure


def has_outlines(layout: Panels) -> bool:
    panel = layout.panels[0]
    return len(layout.axes) == 2 and panel.shares is not None and panel.actions.size > 30


def _draw_cells(
    axes: Axes, panel: MapPanel, action: Component, colors: Floats, inches: tuple[float, float]
) -> None:
    style_axes(axes, title=panel.title)
    axes.title.set_fontsize(_SMALL)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    axes.imshow(colors[panel.actions], origin="lower", aspect="auto", interpolation="none")
    rows, columns = panel.actions.shape
    wide, high = inches[0] / columns, inches[1] / rows
    if min(wide, high) > 0.08:
        axes.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, color="white", lw=0.6)
        axes.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, color="white", lw=0.6)
    if high < 0.16 or wide < 0.16:
        return
    texts = {code: action.text(code) for code in np.unique(panel.actions) if code != EMPTY}
    if _INCHES_A_LETTER * max(map(len, texts.values()), default=0) < wide:
        for (row, column), code in np.ndenumerate(panel.actions):
            ink = "white" if colors[code, :3] @ (0.3, 0.59, 0.11) < 0.55 else INK
            look = {"ha": "center", "va": "center", "size": _SMALL - 1, "parse_math": False}
            axes.text(column, row, texts.get(code, ""), look, color=ink)


def _busiest(shares: Floats) -> Bools:
    falling = np.sort(shares, axis=None)[::-1]
    return shares >= falling[np.cumsum(falling).searchsorted(BUSY_SHARE * shares.sum())]


def _outline(axes: Axes, marked: Bools) -> None:
    for axis in (0, 1):
        draw = partial(axes.vlines if axis else axes.hlines, capstyle="projecting", clip_on=False)
        edges = np.nonzero(np.diff(marked, axis=axis, prepend=False, append=False))
        at, along = edges[axis] - 0.5, edges[1 - axis]
        for layer, (color, width) in enumerate([("white", 3.4), (INK, 1.4)], 3):
            draw(at, along - 0.5, along + 0.5, color=color, lw=width, zorder=layer)


def _label(axis: Axis, part: Component, inches: float) -> None:
    count, is_across = len(part.levels), axis is axis.axes.xaxis
    longest = _longest_tick(part)
    slanted = is_across and not part.is_numeric and count * longest * _INCHES_A_LETTER > inches
    each = (longest + 2) * _INCHES_A_LETTER if is_across and not slanted else _INCHES_A_ROW
    ticks = np.arange(count)
    if count > (room := max(2, int(inches / each))):
        ticks = ticks[:: -(-count // room)]
        if part.is_numeric:
            locator = MaxNLocator(min(room, 8), integer=True, steps=[1, 2, 5])
            rounded = np.isin(part.levels, locator.tick_values(part.levels[0], part.levels[-1]))
            if np.count_nonzero(rounded) > 2 and np.ptp(np.diff(np.flatnonzero(rounded))) == 0:
                ticks = np.flatnonzero(rounded)
    look: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axis.set_ticks(ticks, [_tick(part, code) for code in ticks], parse_math=False, **look)
    axis.set_label_text(printable(part.name), color=INK, size=FONT_SIZE, parse_math=False)


def _longest_tick(part: Component) -> int:
    return max(
        len(_tick(part, code)) for code in np.linspace(0, len(part.levels) - 1, 40).astype(int)
    )


def _tick(part: Component, code: int | np.integer) -> str:
    if part.levels.dtype.kind == "f" and abs(part.levels[code]) < 1000:
        return f"{part.levels[code]:.3g}"
    return text if len(text := part.text(code)) <= 22 else f"{text[:19]}..."


def spread_figure(returns: Floats, mean: float, measure: str, runs: str, *, width: float) -> Figure:
    """Draw a histogram of the returns, with their expected value."""
    figure, axes = style.new_figure(
        xlabel=measure, ylabel=f"Share of {runs}", width=width, height=3.0
    )
    # A few extreme episodes would squeeze the rest into one bar.
    low, high = np.quantile(returns, [0.001, 0.999])
    if low == high:
        low, high = returns.min(), returns.max()
    bars = min(_MOST_BARS, max(8, 2 * int(len(returns) ** 0.5)))
    weights = np.full(len(returns), 1 / len(returns))
    axes.hist(np.clip(returns, low, high), bars, weights=weights, color=style.SKY, rwidth=0.92)
    axes.axvline(mean, color=style.ORANGE, linewidth=2, label="Mean")
    for end in np.quantile(returns, [0.05, 0.95]):
        axes.axvline(end, color=INK, linewidth=1, linestyle="--", label="Middle nine in ten")
    axes.yaxis.set_major_formatter(style.percentage)
    axes.locator_params(axis="x", nbins=int(width))
    style.add_legend(figure)
    return figure


def trade_off_figure(
    scores: Sequence[Score], current: Score | None, measure: str, objective: str, *, width: float
) -> Figure:
    """Draw the objective against a measure, for each policy found and for current practice."""
    figure, axes = style.new_figure(xlabel=measure, ylabel=objective, width=width, height=3.6)

    def mark(points: Sequence[Score], label: str, color: str, look: str) -> None:
        points = sorted(points, key=lambda score: score.measures[measure].mean)
        across = [score.measures[measure] for score in points]
        xs, ys = [score.mean for score in across], [score.mean for score in points]
        axes.plot(xs, ys, look, color=color, label=label)
        axes.hlines(ys, *np.transpose([score.interval for score in across]), color=color, lw=1)
        axes.vlines(xs, *np.transpose([score.interval for score in points]), color=color, lw=1)

    mark(scores, "The best found for each limit", style.BLUE, "o-")
    if current:
        mark([current], "Current practice", style.ORANGE, "D")
    axes.locator_params(axis="x", nbins=int(width))
    style.add_legend(figure)
    return figure
