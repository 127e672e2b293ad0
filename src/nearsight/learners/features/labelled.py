"""Features of the listed states of a model or a log."""

from numbers import Real

import numpy as np
from scipy.sparse import csr_array, diags_array

from nearsight.core.aliases import Bools, Floats, Labels
from nearsight.core.errors import InputError
from nearsight.learners.features.base import Features, Matrix, indicator_matrix
from nearsight.learners.features.grids import RangedFeatures
from nearsight.learners.features.lookup import FeatureTable, OneHot


def labelled_matrix(
    features: Features,
    states: Labels,
    terminal: Bools | None = None,
    components: tuple[str, ...] | None = None,
) -> Matrix:
    """Return one row for each state. A terminal state's is zero, and needs no entry in a table.

    Features of numbers see each state's rank in label order, or its label if all are tuples
    of numbers. Where states have `components`, one that is no number is seen as its rank.
    """
    acting = np.arange(len(states)) if terminal is None else np.flatnonzero(~terminal)
    if isinstance(features, RangedFeatures):
        points = _by_component(states)[acting] if components else _coordinates(states[acting])
        if points is None:
            ranks = _ranks(states)
            features, points = features._fit(ranks), ranks[acting]
        rows = features._fit(points)._matrix(points)
    elif isinstance(features, FeatureTable) and features.labels is None:
        if features.vectors.shape[0] != len(states):
            raise InputError(
                f"the matrix of features has {features.vectors.shape[0]:,} rows; "
                f"it needs one for each of the {len(states):,} states"
            )
        rows = features.vectors[acting]
    elif isinstance(features, OneHot) and features.group is None and features.labels is None:
        rows = csr_array(diags_array(np.ones(len(acting))))
    else:
        labels = states[acting].tolist()
        rows = features._fit(labels)._matrix(labels)
    if len(acting) == len(states):
        return rows
    return indicator_matrix(acting[:, None], len(states)).T.tocsr() @ rows


def _coordinates(states: Labels) -> Floats | None:
    if states.dtype != object:
        return None
    for label in states:
        if not isinstance(label, tuple) or len(label) != len(states[0]):
            return None
        if not all(isinstance(part, Real) for part in label):
            return None
    return np.array(states.tolist(), dtype=float)


def _by_component(states: Labels) -> Floats:
    """Return a column for each component, and for each part of one that is itself a tuple."""
    columns = []
    for values in zip(*states, strict=True):
        kinds = set(map(type, values))
        if all(issubclass(kind, Real) for kind in kinds):
            columns.append(np.array(values, float))
        elif all(issubclass(kind, tuple) for kind in kinds) and len(set(map(len, values))) == 1:
            columns.extend(_by_component(np.fromiter(values, object)).T)
        else:
            ranks = {value: rank for rank, value in enumerate(dict.fromkeys(values))}
            columns.append(np.array([ranks[value] for value in values], float))
    return np.reshape(columns, (len(columns), len(states))).T


def _ranks(states: Labels) -> Floats:
    ranks = np.arange(len(states), dtype=float)
    if states.dtype.kind in "iuf" or all(isinstance(label, Real) for label in states):
        ranks[np.argsort(states)] = ranks.copy()
    return ranks
