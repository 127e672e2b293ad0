"""Each action space as a head sees it: the choices and quantities that make up an action."""

from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from nearsight.core.actions import Action, ActionSpace, ArrayActions
from nearsight.core.aliases import Bools, Floats, Ints, State
from nearsight.core.simulator import Simulator, is_masked
from nearsight.core.states import state_vector
from nearsight.simulation.action_spaces import (
    BoxActions,
    ListedActions,
    action_space,
    labeller,
    option_lister,
)

_NO_CHOICES, _NO_QUANTITIES = np.empty(0, np.int64), np.empty(0)


class Controls(NamedTuple):
    """`write_limits` and `decode` run plain or compiled. `heads` explains rows of limits.

    Attributes
    ----------
    options, is_whole
        How many options each choice has, and which quantities are whole numbers.
    limits
        The row of limits that holds unless `write_limits` changes it.
    write_limits
        ``write_limits(state, limits, row)`` writes what a state allows into a row of a matrix.
    decode
        ``decode(state, limits, row, vector)`` returns what `step` takes, and an allowed one.
    encode
        Turns what `step` takes back into a vector, in plain Python.
    decode_rounds
        Whether `decode` does the rounding. It needs the unrounded numbers to choose which ones
        to lower when an action breaks a joint limit.
    """

    options: Ints
    is_whole: Bools
    limits: Floats
    write_limits: Callable[[State, Floats, int], None]
    decode: Callable[[State, Floats, int, Floats], Action]
    encode: Callable[[Action], Floats] = state_vector
    decode_rounds: bool = False

    @property
    def head_rounds(self) -> Bools:
        """Which quantities the head must round."""
        return self.is_whole & (not self.decode_rounds)

    def ends(self, limits: Floats) -> tuple[Floats, Floats]:
        """Return each quantity's lowest low end, and its highest high end, in rows of limits."""
        low, high = np.split(limits[:, self.options.sum() :], 2, axis=1)
        return low.min(axis=0), high.max(axis=0)


def controls_of(simulator: Simulator, levels: Ints = _NO_CHOICES) -> Controls:
    """Given `levels`, each number of a `Box` is a choice among so many, and not a quantity."""
    if isinstance(space := action_space(simulator), BoxActions) and len(levels):
        return _of_levels(space, levels)
    return _controls(space, simulator)


def _of_levels(space: BoxActions, levels: Ints) -> Controls:
    find_ends, place, project = space.end_finder(), space.level_placer(), space.projector()

    def decode(state: State, limits: Floats, row: int, vector: Floats) -> Action:
        ends = find_ends(state)
        place(ends, levels, vector)
        return project(state, ends, vector)

    return Controls(
        levels, _NO_QUANTITIES.astype(bool), np.ones(levels.sum()), _keep_limits, decode
    )


@singledispatch
def _controls(space: ActionSpace, simulator: Simulator) -> Controls:
    raise NotImplementedError


@_controls.register
def _of_list(space: ListedActions, simulator: Simulator) -> Controls:
    label, list_options = labeller(simulator), option_lister(simulator)

    def write_options(state: State, limits: Floats, row: int) -> None:
        limits[row].fill(0)
        for option in list_options(state):
            limits[row, option] = 1

    write_limits = _write_mask if is_masked(simulator) else write_options
    return Controls(
        np.array([len(space.labels)]),
        _NO_QUANTITIES.astype(bool),
        np.ones(len(space.labels)),
        write_limits if simulator.legal or simulator.allowed else _keep_limits,
        lambda state, limits, row, vector: label(int(vector[0])),
        lambda action: np.array([space.labels.index(action)], float),
    )


@_controls.register
def _of_box(space: BoxActions, simulator: Simulator) -> Controls:
    find_ends, project, size = space.end_finder(), space.projector(), space.size
    decode_vector = space.decoder()

    def write_limits(state: State, limits: Floats, row: int) -> None:
        ends = find_ends(state)
        for at in range(size):
            limits[row, at], limits[row, size + at] = ends[0, at], ends[1, at]

    def decode_allowed(state: State, limits: Floats, row: int, vector: Floats) -> Action:
        return project(state, limits[row].reshape(2, size), vector)

    is_fixed = not (callable(space.box.low) or callable(space.box.high))
    return Controls(
        _NO_CHOICES,
        np.full(size, bool(space.box.integer)),
        find_ends(None).ravel() if is_fixed else np.zeros(2 * size),
        _keep_limits if is_fixed else write_limits,
        decode_allowed
        if simulator.allowed
        else lambda state, limits, row, vector: decode_vector(vector),
        decode_rounds=True,
    )


@_controls.register
def _of_arrays(space: ArrayActions, simulator: Simulator) -> Controls:
    decode, count = space.decoder(), space.options.sum()
    return Controls(
        space.options,
        space.is_whole,
        np.concatenate([np.ones(count), space.low, space.high]),
        _write_mask if space.is_masked else _keep_limits,
        lambda state, limits, row, vector: decode(vector),
        space.vector,
    )


def _write_mask(state: State, limits: Floats, row: int) -> None:
    limits[row, : len(state[1])] = state[1]


def _keep_limits(state: State, limits: Floats, row: int) -> None:
    pass
