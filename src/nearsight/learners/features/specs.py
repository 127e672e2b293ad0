"""The ways in which a user or a saved policy may say which features to use."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse

from nearsight.core.aliases import State
from nearsight.core.errors import InputError
from nearsight.core.records import Record, labels_from_json, tuple_from_json
from nearsight.learners.features.base import Features, Matrix
from nearsight.learners.features.grids import (
    Bins,
    Polynomial,
    RadialBasis,
    RangedFeatures,
    TileCoding,
)
from nearsight.learners.features.lookup import FeatureFunction, FeatureTable, OneHot

FeaturesLike: TypeAlias = (
    Features | str | Callable[[State], Any] | Mapping[Any, Any] | Matrix | Sequence[Any]
)
_RANGED: dict[str, Any] = {one._kind: one for one in (Polynomial, Bins, RadialBasis, TileCoding)}
SPECS = "poly:DEGREE, bins:COUNT, radial:COUNT, tiles:COUNT, tiles:COUNT:TILINGS or onehot"


def parse_features(spec: str, *, own: Sequence[str] = ()) -> Features:
    """Read a spec such as ``poly:2``. `own` names a problem's own sets, for the error message."""
    kind, *parts = spec.split(":")
    numbers = [int(part) for part in parts if part.isdecimal() and len(part) < 20]
    match kind, numbers if len(numbers) == len(parts) else None:
        case "poly", [degree]:
            return Polynomial(degree)
        case "bins", [count]:
            return Bins(count)
        case "radial", [count]:
            return RadialBasis(count)
        case "tiles", [count]:
            return TileCoding(count)
        case "tiles", [count, tilings]:
            return TileCoding(count, tilings=tilings)
        case "onehot" | "one-hot", []:
            return OneHot()
    raise InputError(f"unknown features {spec!r}; use {', '.join([*own, SPECS])}")


def as_features(features: FeaturesLike, *, own: Sequence[str] = ()) -> Features:
    """Accept features, a spec, a function, a mapping from state to vector, or a matrix."""
    if isinstance(features, Features):
        return features
    if isinstance(features, str):
        return parse_features(features, own=own)
    if isinstance(features, Mapping):
        return FeatureTable(vectors=list(features.values()), labels=list(features))
    if isinstance(features, np.ndarray | Sequence) or issparse(features):
        return FeatureTable(vectors=features)
    if callable(features) and not isinstance(features, type):
        return FeatureFunction(features)
    raise InputError(
        "features must be an object such as Polynomial(2), a name such as 'poly:2', a function, "
        f"a mapping from state to vector or a matrix, got {features!r}"
    )


def features_from_json(record: Record) -> tuple[Features, int]:
    """Rebuild fitted features, and count them."""
    kind = record["kind"]
    if kind in _RANGED:
        ranged: RangedFeatures = _RANGED[kind](**{k: v for k, v in record.items() if k != "kind"})
        if ranged.ranges is None:
            raise KeyError("ranges")
        return ranged, ranged._matrix([[low for low, _ in ranged.ranges]]).shape[1]
    if kind == "table":
        table = FeatureTable(labels=labels_from_json(record["labels"]), vectors=record["vectors"])
        return table, table.vectors.shape[1]
    if kind == "one-hot":
        labels, group = labels_from_json(record["labels"]), None
        if "groups" in record:
            states, groups = labels_from_json(record["states"]), tuple_from_json(record["groups"])
            group = dict(zip(states, groups, strict=True))
        return OneHot(labels=labels, group=group), len(labels)
    raise InputError(f"it has features of the unknown kind {kind!r}")


def function_name(function: Callable[..., Any]) -> str:
    """Return what stands in a file for a simulator's function."""
    return getattr(function, "__name__", type(function).__name__)
