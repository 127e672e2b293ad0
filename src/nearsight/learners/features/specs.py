"""The ways in which a user may say which features to use."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse

from nearsight.core.aliases import State
from nearsight.core.errors import InputError
from nearsight.learners.features.base import Features, Matrix
from nearsight.learners.features.lookup import FeatureFunction, FeatureTable, OneHot
from nearsight.learners.features.smooth import Polynomial, RadialBasis
from nearsight.learners.features.tiles import Bins, TileCoding

FeaturesLike: TypeAlias = (
    Features | str | Callable[[State], Any] | Mapping[Any, Any] | Matrix | Sequence[Any]
)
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
