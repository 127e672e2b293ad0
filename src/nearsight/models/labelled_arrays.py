"""Frames, Series and mappings among the arguments of `Model.from_arrays`, matched by label.

They are told by their attributes, so that neither pandas nor Polars is imported.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints, Label, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import (
    NOT_FOUND,
    LabelIndex,
    check_labels,
    label_array,
    match_labels,
    merged_labels,
    show,
    two_readings,
)
from nearsight.core.notes import note
from nearsight.models.state_numbers import as_floats


class Arrays(NamedTuple):
    """The arguments of `Model.from_arrays`."""

    transitions: Any
    rewards: Any
    action_axis: int | None = None
    state_indices: Any = None
    action_indices: Any = None
    states: Iterable[Label] | None = None
    actions: Iterable[Label] | None = None


class _Axis:
    """The states or the actions, and the labels that frames know them by."""

    def __init__(self, what: str, given: Iterable[Label] | None) -> None:
        self.what = what
        self.given = None if given is None else list(given)
        self.known = None if self.given is None else check_labels(what, self.given, len(self.given))

    @property
    def labels(self) -> list[Label] | None:
        return self.known.tolist() if self.given is None and self.known is not None else self.given

    def learn(self, groups: list[list[Label] | None]) -> None:
        """Take the frames' labels, unless the caller gave the same ones. Others rename them."""
        named = [group for group in groups if group is not None]
        if named and not self.shares(named[0]):
            self.known = merged_labels(named)
            # Numbers from 0 are put in order, since a default index or an array means them too.
            if self.given is None and set(self.known.tolist()) == set(range(len(self.known))):
                self.known = np.sort(self.known)

    def shares(self, labels: list[Label] | None) -> bool:
        if labels is None or self.known is None:
            return False
        return bool((LabelIndex(self.known).find_all(labels) != NOT_FOUND).any())

    def positions(self, labels: list[Label] | None, count: int, place: str) -> Ints:
        if labels is not None and self.known is None:
            numbered = set(map(str, labels)) == set(map(str, range(count)))
            self.known = np.arange(count) if numbered else check_labels(place, labels, count)
            if not numbered and count > 1:
                order = f"{place}: {show(self.known)}"
                note(f"transitions has no labels, so its {self.what} are taken to be {order}")
        if labels is not None and self.known is not None:
            if self.shares(labels) or count != len(self.known):
                return match_labels(labels, self.known, what=self.what, place=lambda _: place)
            if self.given is not None and set(labels) == set(self.given):
                return np.argsort(LabelIndex(label_array(labels)).find_all(self.given))
            note(f"{place} share no label with the {self.what}, so they are taken in order")
        if self.known is not None and count != len(self.known):
            raise InputError(f"{place} number {count:,}, for {len(self.known):,} {self.what}")
        return np.arange(count)

    def size(self, count: int) -> int:
        return count if self.known is None else len(self.known)


def without_labels(given: Arrays) -> Arrays:
    """Put every labelled argument into one order, and return plain arrays and that order."""
    if not any(map(_has_labels, given[:2])):
        return given
    states, actions = _Axis("states", given.states), _Axis("actions", given.actions)
    moves = given.transitions
    if _is_series(moves):
        raise InputError("a Series of probabilities is a table; give it to read_model")
    if (_is_frame(moves) and not _is_square(moves)) or _has_levels(moves):
        given = _stacked(given, states, actions)
    elif _has_labels(moves):
        if given.action_axis not in (None, 0) and not _is_frame(moves):
            raise InputError("labelled matrices go one to an action, so leave action_axis out")
        actions.learn([list(moves) if isinstance(moves, Mapping) else None])
        if isinstance(moves, Mapping) and any(map(_is_mapping, moves.values())):
            raise InputError(
                "transitions must map each action to a matrix; for nested mappings, list their "
                "rows for read_model, or use Model.from_function"
            )
        frames = _by_action([moves] if _is_frame(moves) else moves, actions, "transitions")
        sides = [(_row_labels(frame), _column_labels(frame)) for frame in frames]
        _check_rows_are_known(sides)
        states.learn([rows or columns for rows, columns in sides])
        states.known = _with_next_states(states, [columns for _, columns in sides])
        plain = [_square(frame, states, "transitions", 0.0) for frame in frames]
        given = given._replace(transitions=plain[0] if _is_frame(moves) else plain)
        is_mixed = any(side and side != states.labels for pair in sides for side in pair)
        if is_mixed and not _has_labels(given.rewards) and states.given is None:
            note(
                f"rewards has no labels, so its states are taken to be {show(states.labels or [])}"
            )
    rewards = _plain_rewards(given, states, actions)
    return given._replace(rewards=rewards, states=states.labels, actions=actions.labels)


def _check_rows_are_known(sides: list[tuple[list[Label] | None, list[Label] | None]]) -> None:
    orders = {tuple(rows or columns or ()) for rows, columns in sides} - {()}
    if len(orders) > 1 and any(rows is None for rows, _ in sides):
        raise two_readings(
            "a matrix of transitions without labels on its rows",
            "its rows follow its own columns",
            "they follow another matrix. Give every frame an index of states",
        )


def _with_next_states(states: _Axis, columns: list[list[Label] | None]) -> Labels | None:
    """Add the states that are reached but have no row, as a cross-tabulation leaves them."""
    if states.known is None or states.given is not None:
        return states.known
    return merged_labels([states.known.tolist(), *(c for c in columns if c and states.shares(c))])


def _stacked(given: Arrays, states: _Axis, actions: _Axis) -> Arrays:
    """Read one frame whose columns are next states, and whose rows may be labelled pairs."""
    frame = given.transitions
    rows, columns = _row_labels(frame), _column_labels(frame)
    states.learn([columns])
    if rows is not None and _has_levels(frame) and given.state_indices is None:
        left, taken = _pair_levels(rows, states)
        states.known = _with_next_states(states, [left])
        actions.learn([taken])
        indices = [_repeated_positions(*side) for side in ((left, states), (taken, actions))]
        given = given._replace(state_indices=indices[0], action_indices=indices[1])
    elif rows is not None and states.shares(rows) and len(set(rows)) == len(rows):
        states.known = _with_next_states(states, [rows])
        return given._replace(transitions=_square(frame, states, "transitions", 0.0))
    return given._replace(transitions=_by_next_state(frame, states, "transitions", 0.0))


def _pair_levels(pairs: list[Any], states: _Axis) -> tuple[list[Label], list[Label]]:
    """Split labelled pairs into states and actions, whichever comes first."""
    first, second = (list(level) for level in zip(*pairs, strict=True))
    if states.known is None:
        return first, second
    index = LabelIndex(states.known)
    hits = [np.count_nonzero(index.find_all(set(level)) != NOT_FOUND) for level in (first, second)]
    return (second, first) if hits[1] > hits[0] else (first, second)


def _repeated_positions(labels: list[Label], axis: _Axis) -> Ints:
    distinct = list(dict.fromkeys(labels))
    positions = axis.positions(distinct, len(distinct), f"the {axis.what} of the index")
    return positions[LabelIndex(label_array(distinct)).find_all(labels)]


def _plain_rewards(given: Arrays, states: _Axis, actions: _Axis) -> Any:
    rewards = given.rewards
    if isinstance(rewards, Mapping | list | tuple) and _has_labels(rewards):
        if isinstance(rewards, Mapping) and not _has_actions_as_keys(rewards, states, actions):
            return _by_state(rewards, states, actions)
        parts = _by_action(rewards, actions, "rewards")
        if any(np.ndim(part) == 2 for part in parts):
            return [_square(part, states, "rewards", np.nan) for part in parts]
        vectors = [_by_state(part, states, actions) for part in parts]
        return np.column_stack(np.broadcast_arrays(*vectors, np.empty(states.size(1)))[:-1])
    if _has_levels(rewards) and (rewards.ndim == 1 or rewards.shape[1] == 1):
        return _by_pair(_row_labels(rewards) or [], _cell_values(rewards).ravel(), states, actions)
    if _has_levels(rewards) and given.state_indices is not None:
        paid = _by_next_state(rewards, states, "rewards", np.nan)
        places = _by_pair(_row_labels(rewards) or [], np.arange(len(paid)), states, actions)
        own = np.nan_to_num(places[given.state_indices, given.action_indices], nan=-1).astype(int)
        return np.where(own[:, None] < 0, np.nan, paid[own])
    if not _is_frame(rewards):
        is_by_row = given.state_indices is not None and not states.shares(_row_labels(rewards))
        return (
            rewards if is_by_row or not _is_series(rewards) else _by_state(rewards, states, actions)
        )
    rows, columns = _row_labels(rewards), _column_labels(rewards)
    cells = _cell_values(rewards)
    n_rows = None if given.state_indices is None else len(given.state_indices)
    if len(rewards) == n_rows != states.size(0):
        is_by_move = states.shares(columns) and rewards.shape[1] > 1
        return _by_next_state(rewards, states, "rewards", np.nan) if is_by_move else cells
    if not actions.shares(columns):
        if states.shares(columns) and actions.shares(rows):
            return _table(cells.T, (columns, states), (rows, actions), "rewards", np.nan)
        if cells.shape[1] == 1:
            return _table(cells, (rows, states), (None, _Axis("", None)), "rewards", np.nan)
        if getattr(given.transitions, "shape", None) == rewards.shape:
            return _square(rewards, states, "rewards", np.nan)
    return _table(cells, (rows, states), (columns, actions), "rewards", np.nan)


def _has_actions_as_keys(rewards: Mapping[Any, Any], states: _Axis, actions: _Axis) -> bool:
    keys, first = list(rewards), next(iter(rewards.values()), 0)
    if actions.shares(keys) and states.shares(keys) and np.ndim(first) < 2:
        if len(keys) == states.size(0) == actions.size(0):
            raise two_readings(
                "a mapping of rewards whose keys label both states and actions",
                "the keys are states",
                "they are actions. Give an array or a frame of shape (states, actions)",
            )
        return len(keys) == actions.size(0)
    return actions.shares(keys) or (np.ndim(first) > 0 and not states.shares(keys))


def _by_action(parts: Any, actions: _Axis, name: str) -> list[Any]:
    if not isinstance(parts, Mapping):
        names = [part.name if _is_series(part) else None for part in parts]
        if not all(isinstance(own, str) and actions.shares([own]) for own in names):
            return list(parts)
        parts = dict(
            zip(check_labels(f"the names of {name}", names, len(names)), parts, strict=True)
        )
    positions = actions.positions(list(parts), len(parts), f"the keys of {name}")
    if len(parts) < actions.size(0):
        raise InputError(f"{name} has {len(parts)} keys, for {actions.size(0)} actions")
    return [list(parts.values())[index] for index in np.argsort(positions)]


def _by_state(rewards: Any, states: _Axis, actions: _Axis) -> Floats:
    if not (isinstance(rewards, Mapping) or _is_series(rewards)):
        return as_floats("rewards", rewards)
    labels = list(rewards) if isinstance(rewards, Mapping) else _row_labels(rewards)
    values = [value for _, value in rewards.items()]
    if labels and all(isinstance(value, Mapping) for value in values):
        pairs = {(key, action): paid for key in labels for action, paid in rewards[key].items()}
        return _by_pair(list(pairs), list(pairs.values()), states, actions)
    if labels and not states.shares(labels) and all(isinstance(key, tuple) for key in labels):
        return _by_pair(labels, values, states, actions)
    positions = states.positions(labels, len(values), "the labels of rewards")
    given = as_floats("rewards", values)
    ordered = np.full((states.size(len(values)), *given.shape[1:]), np.nan)
    ordered[positions] = given
    return ordered


def _by_pair(pairs: list[Any], rewards: Any, states: _Axis, actions: _Axis) -> Floats:
    check_labels("the pairs of rewards", pairs, len(pairs))
    left, taken = _pair_levels(pairs, states)
    places = _repeated_positions(left, states), _repeated_positions(taken, actions)
    table = np.full((states.size(0), actions.size(0)), np.nan)
    table[places] = as_floats("rewards", rewards)
    return table


def _square(matrix: Any, states: _Axis, name: str, absent: float) -> Any:
    if not _is_frame(matrix):
        return matrix
    columns = _column_labels(matrix)
    rows = _row_labels(matrix) or (columns if _is_square(matrix) else None)
    return _table(_cell_values(matrix), (rows, states), (columns, states), name, absent)


def _by_next_state(frame: Any, states: _Axis, name: str, absent: float) -> Floats:
    return _table(
        _cell_values(frame), (None, _Axis("", None)), (_column_labels(frame), states), name, absent
    )


_Side = tuple[list[Label] | None, _Axis]


def _table(values: Floats, rows: _Side, columns: _Side, name: str, absent: float) -> Floats:
    sides = list(zip((rows, columns), values.shape, ("rows", "columns"), strict=True))
    places = [axis.positions(own, n, f"the {word} of {name}") for (own, axis), n, word in sides]
    table = np.full([axis.size(count) for (_, axis), count, _ in sides], absent)
    table[np.ix_(*places)] = values
    return table


def _cell_values(frame: Any) -> Floats:
    cells = frame.to_numpy()
    if cells.dtype == object and hasattr(frame, "isna"):
        cells = np.where(frame.isna(), np.nan, cells)
    return as_floats("a frame's cells", cells[:, 1:] if _has_label_column(frame) else cells)


def _row_labels(frame: Any) -> list[Label] | None:
    if _has_label_column(frame):
        return frame[frame.columns[0]].to_list()
    return _labels(frame.index) if hasattr(frame, "iloc") else None


def _column_labels(frame: Any) -> list[Label] | None:
    if _has_label_column(frame):
        return list(frame.columns[1:])
    return _labels(frame.columns) if _is_frame(frame) else None


def _is_square(frame: Any) -> bool:
    return frame.shape[0] == frame.shape[1] - _has_label_column(frame)


def _has_labels(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(_is_frame(item) or _is_series(item) for item in given)
    return _is_mapping(given) or _is_frame(given) or _is_series(given)


def _has_levels(given: Any) -> bool:
    """Tell whether the rows are labelled by pairs that are not themselves states."""
    if not hasattr(given, "iloc") or given.index.nlevels != 2:
        return False
    return given.ndim == 1 or given.columns.nlevels == 1


def _is_mapping(given: Any) -> bool:
    return isinstance(given, Mapping) and not hasattr(given, "shape")  # a sparse DOK has one


def _is_frame(given: Any) -> bool:
    return hasattr(given, "columns") and hasattr(given, "to_numpy")


def _is_series(given: Any) -> bool:
    return hasattr(given, "iloc") and given.ndim == 1


def _has_label_column(frame: Any) -> bool:
    """Tell whether text in the first column does for an index, as in a frame read from a file."""
    if (
        not _is_frame(frame)
        or 0 in frame.shape
        or (hasattr(frame, "iloc") and _labels(frame.index))
    ):
        return False
    return isinstance(frame[:1].to_numpy()[0, 0], str)


def _labels(index: Any) -> list[Label] | None:
    """Return None for the numbers or names that a library gives when the user gave none."""
    labels = index if isinstance(index, list) else index.tolist()
    unnamed = (list(range(len(labels))), [f"column_{place}" for place in range(len(labels))])
    is_default = isinstance(index, list) or type(index).__name__ == "RangeIndex"
    return None if is_default and labels in unnamed else labels
