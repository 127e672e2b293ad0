"""Laying a policy out in panels of cells: two components across each, and the rest held fixed."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.core.policy import NO_ACTION, TabularPolicy
from nearsight.core.schedule import ScheduledPolicy
from nearsight.report.rules import Component, StateGrid, acting_states, action_component, groups_of
from nearsight.report.wording import listed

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
