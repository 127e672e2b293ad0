"""Features of states of any type: looked up by label, or computed by a user's function."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse

from nearsight.core.aliases import Floats, Label, State
from nearsight.core.errors import InputError
from nearsight.core.records import Record, labels_to_json
from nearsight.core.states import state_label
from nearsight.jit.kernel_cache import kernel
from nearsight.learners.features.base import (
    Features,
    Matrix,
    States,
    check_size,
    indicator_matrix,
)


def lookup_key(state: State) -> Label:
    """Make a state hashable, in the same way whichever container holds its parts."""
    state = tuple(state.ravel().tolist()) if isinstance(state, np.ndarray) else state_label(state)
    if isinstance(state, tuple):
        return lookup_key(state[0]) if len(state) == 1 else tuple(map(lookup_key, state))
    try:
        hash(state)
    except TypeError:
        raise InputError(
            f"cannot look up the state {state!r}; give a function as the features"
        ) from None
    return state


def _positions(labels: Sequence[Label]) -> dict[Label, int]:
    positions = {lookup_key(label): position for position, label in enumerate(labels)}
    if not 0 < len(positions) == len(labels):
        raise InputError("the features' labels must be one or more, and distinct")
    return positions


@dataclass(frozen=True, kw_only=True)
class OneHot(Features):
    """One indicator for each state, or for each group of states.

    Parameters
    ----------
    group
        A function or mapping from a state to the label of its group, for state aggregation.
        By default each state is a group of its own, and the features are exact.
    labels
        The groups that get a feature, in order; by default, those of the states seen.
        The features of a state in any other group are all 0.
    """

    group: Callable[[State], Label] | Mapping[Any, Label] | None = None
    labels: Sequence[Label] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (self.group is None or callable(self.group) or isinstance(self.group, Mapping)):
            raise InputError(f"group must be a function or a mapping, got {self.group!r}")

    @cached_property
    def _columns(self) -> dict[Label, int]:
        return _positions(() if self.labels is None else self.labels)

    def _group_of(self, state: State) -> Label:
        if not isinstance(self.group, Mapping):
            return lookup_key(state if self.group is None else self.group(state))
        label = lookup_key(state)
        if label not in self.group:
            raise InputError(f"the mapping given as group has no entry for state {label!r}")
        return lookup_key(self.group[label])

    def _fit(self, states: States) -> Self:
        if self.labels is not None:
            return self
        return replace(self, labels=tuple(dict.fromkeys(map(self._group_of, states))))

    def _matrix(self, states: States) -> csr_array:
        columns = np.array([self._columns.get(self._group_of(state), -1) for state in states], int)
        return indicator_matrix(columns[:, None], len(self._columns))

    @cached_property
    def _points(self) -> Floats | None:
        """The states that have a feature, as vectors, if floats can stand for them."""
        try:
            points = np.array(list(self._columns)).reshape(len(self._columns), -1)
        except ValueError:
            return None
        exact = points.dtype.kind in "biuf" and (abs(points) < 2**53).all()
        return points.astype(float) if exact and self.group is None else None

    def _record(self) -> Record:
        if callable(self.group):
            return super()._record()
        record = {
            "kind": "one-hot",
            "labels": labels_to_json(() if self.labels is None else self.labels),
        }
        if self.group is not None:
            record["states"] = labels_to_json(self.group)
            record["groups"] = labels_to_json(self.group.values())
        return record

    def _reads_numbers(self) -> bool:
        return self._points is not None

    def _function(self) -> Callable[[State], Floats]:
        if (points := self._points) is not None:
            return lambda state: _matches(np.asarray(state, np.float64).ravel(), points)
        columns = np.arange(len(self._columns))
        return lambda state: 1.0 * (columns == self._columns.get(self._group_of(state), -1))


@kernel()
def _matches(point: Floats, points: Floats) -> Floats:
    """Mark the row that equals `point`. Unlike a look-up in a dictionary, this compiles."""
    if len(point) != points.shape[1]:
        raise InputError("a state must have as many numbers as the labels of OneHot")
    row = np.ones(len(points))
    for index in range(len(points)):
        for dimension in range(len(point)):
            row[index] *= points[index, dimension] == point[dimension]
    return row


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FeatureTable(Features):
    """A row of `vectors` for each of `labels`; without labels, for each state by position."""

    vectors: Any
    labels: Sequence[Label] | None = None

    def __post_init__(self) -> None:
        vectors = checked_rows(self.vectors, self.labels, "the table of features")
        object.__setattr__(self, "vectors", vectors)

    @cached_property
    def _rows(self) -> dict[Label, int]:
        return _positions(range(self.vectors.shape[0]) if self.labels is None else self.labels)

    def _row_of(self, state: State) -> int:
        label = lookup_key(state)
        if label not in self._rows:
            raise InputError(f"the table of features has no row for state {label!r}; add one")
        return self._rows[label]

    def _matrix(self, states: States) -> Matrix:
        stored_per_row = self.vectors.size // self.vectors.shape[0]
        check_size("the table of features", self.vectors.shape[1], len(states) * stored_per_row)
        return self.vectors[np.array([self._row_of(state) for state in states], int)]

    def _function(self) -> Callable[[State], Floats]:
        if issparse(self.vectors):
            return lambda state: self.vectors[[self._row_of(state)]].toarray()[0]
        return lambda state: self.vectors[self._row_of(state)]

    def _record(self) -> Record:
        vectors = self.vectors
        check_size("the saved table of features", 1, math.prod(vectors.shape))
        labels = range(vectors.shape[0]) if self.labels is None else self.labels
        dense = vectors.toarray() if issparse(vectors) else vectors
        return {"kind": "table", "labels": labels_to_json(labels), "vectors": dense.tolist()}

    def __repr__(self) -> str:
        return "FeatureTable({:,} states, {:,} features)".format(*self.vectors.shape)


@dataclass(frozen=True)
class FeatureFunction(Features):
    """A user's function from a state to a vector of numbers."""

    function: Callable[[State], Floats]

    def _matrix(self, states: States) -> Matrix:
        n_features = np.size(self.function(states[0]))
        check_size("the feature function", n_features, len(states) * n_features)
        # Copied, because a function may hand back the same buffer each time.
        vectors = [_copied(self.function(state)) for state in states]
        return checked_rows(vectors, states, "the feature function")

    def _function(self) -> Callable[[State], Floats]:
        return self.function


def _copied(vector: Any) -> Any:
    return vector.copy() if isinstance(vector, np.ndarray | list) else vector


def checked_rows(vectors: Any, states: States | None, source: str) -> Matrix:
    """Require one equally long, finite vector for each state."""
    try:
        rows = csr_array(vectors, dtype=float) if issparse(vectors) else np.asarray(vectors, float)
    except (TypeError, ValueError, OverflowError):
        rows = np.empty(0)
    if rows.ndim == 1:
        rows = rows.reshape(-1, 1)
    if rows.ndim != 2 or 0 in rows.shape or (states is not None and len(states) != rows.shape[0]):
        raise InputError(f"{source} must give each state an equally long vector of numbers")
    broken = np.flatnonzero(~np.isfinite(rows.sum(axis=1)))
    if broken.size:
        state = int(broken[0]) if states is None else lookup_key(states[broken[0]])
        raise InputError(f"{source} gives state {state!r} a number that is not finite")
    return rows
