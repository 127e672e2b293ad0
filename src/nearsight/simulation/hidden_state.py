"""What a state holds that a policy may not see: recorded data, and what `observe` hides."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass, replace
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, Label, State
from nearsight.core.errors import InputError
from nearsight.core.notes import note
from nearsight.core.simulator import Simulator
from nearsight.core.states import (
    StateCodec,
    parts_of,
    rebuilt,
    state_label,
    state_like,
    state_vector,
)
from nearsight.core.streams import TERMINATED
from nearsight.jit.digest import digest
from nearsight.simulation.play import random_play

_Place = tuple[int, ...]
_STEPS, _EPISODE_STEPS = 200, 50
# A shorter series is more likely a table of settings, such as a mean for each week of the year.
_SHORTEST_RECORDING, _MOST_COLUMNS = 100, 50


def note_replayed_data(simulator: Simulator) -> None:
    """Say so if the state seems to hold a position in recorded data, and nothing hides it."""
    if simulator.observe is not None or not simulator.explicit_states:
        return
    length = max(map(len, filter(_is_irregular, _series_read_by(simulator.step))), default=0)
    if not length:
        return
    moves = [
        (dict(_leaves(one.origin)), dict(_leaves(one.destination)))
        for one in _random_play(simulator, state_label)
        if one.ending != TERMINATED
    ]
    for place in moves[0][0] if moves else ():
        advances = [after.get(place) == before.get(place, np.nan) + 1 for before, after in moves]
        if np.mean(advances) > 0.9:
            note(
                f"the state counts steps, and step reads a series of {length:,} numbers. If that "
                "is recorded data, then the policy sees its future, and the score is too high; "
                "give the Simulator observe, to show only what is known when deciding"
            )
            return


def _series_read_by(function: Callable[..., Any]) -> list[Floats]:
    """Return the long arrays, lists and data frames of numbers that a function's code refers to."""
    found: list[Floats] = []

    def look_into(holder: Any) -> None:
        is_sequence = isinstance(holder, list | tuple)
        parts = holder if is_sequence else getattr(holder, "__dict__", {}).values()
        arrays = [part for part in parts if isinstance(part, np.ndarray)]
        for table in [holder] * (is_sequence or hasattr(holder, "to_numpy")) + arrays:
            found.extend(_long_columns(table))

    digest(function, look_into)
    return found


def _long_columns(table: Any) -> Iterator[Floats]:
    with suppress(TypeError, ValueError):  # It has no length, or its rows differ.
        if len(table) >= _SHORTEST_RECORDING:
            for column in np.asarray(table).reshape(len(table), -1).T[:_MOST_COLUMNS]:
                with suppress(TypeError, ValueError):  # It holds dates or text.
                    yield column.astype(float)


def _is_irregular(series: Floats) -> bool:
    """Measurements often change direction, which a formula or a cumulative table seldom does."""
    changes = np.diff(series)
    return bool(np.mean(changes[1:] * changes[:-1] < 0) > 0.15)


def state_finder(simulator: Simulator, limits: Callable[[State], Any]) -> Callable[[Any], State]:
    """Return a function from an observation to a state that allows the same actions.

    It fills in each number of a state that one of the observation's shows, in any units.
    `limits` describes what a state allows, and must not depend on the other numbers.
    """
    observe: Any = simulator.observe
    states = [one.origin for one in _random_play(simulator, StateCodec.copy)]
    seen = np.array([state_vector(observe(state)) for state in states])
    leaves = [dict(_leaves(state_label(state))) for state in states]
    sources = {
        place: source
        for place in set.intersection(*map(set, leaves))
        if (source := _source(np.array([own[place] for own in leaves], float), seen))
    }

    def filled(label: Label, place: _Place, numbers: Floats) -> Label:
        if isinstance(label, tuple) or is_dataclass(label):
            parts = enumerate(parts_of(label))
            return rebuilt(label, [filled(part, (*place, at), numbers) for at, part in parts])
        if place not in sources:
            return label
        column, slope, offset, is_whole = sources[place]
        value = float(slope * numbers[column] + offset)
        return round(value) if is_whole and isinstance(label, int) else value

    def find(observation: Any) -> State:
        return state_like(states[0], filled(state_label(states[0]), (), state_vector(observation)))

    if not all(np.allclose(limits(find(observe(state))), limits(state)) for state in states):
        raise InputError(
            "the actions that are allowed depend on parts of the state that observe leaves out, "
            "so the observation alone does not tell them; let observe return those parts too"
        )
    return find


def _source(values: Floats, seen: Floats) -> tuple[int, float, float, bool] | None:
    """Find a column that gives the values, as it is or else times a slope plus an offset."""
    is_whole = not (values % 1).any()
    for column in np.flatnonzero((seen == values[:, None]).all(axis=0)):
        return int(column), 1.0, 0.0, is_whole
    for column in np.flatnonzero(np.ptp(seen, axis=0) * np.ptp(values)):
        slope, offset = np.polyfit(seen[:, column], values, 1)
        if np.allclose(slope * seen[:, column] + offset, values):
            return int(column), slope, offset, is_whole
    return None


def _random_play(simulator: Simulator, record: Callable[[State], Any]) -> Iterator[Any]:
    short = replace(simulator, max_steps=min(simulator.max_steps or _STEPS, _EPISODE_STEPS))
    return islice(random_play(short, _EPISODE_STEPS, record), _STEPS)


def _leaves(label: Label, place: _Place = ()) -> Iterator[tuple[_Place, Any]]:
    """Yield each number of a state's label, with its position at each depth."""
    if isinstance(label, tuple) or is_dataclass(label):
        for at, part in enumerate(parts_of(label)):
            yield from _leaves(part, (*place, at))
    elif isinstance(label, Real):
        yield place, label
