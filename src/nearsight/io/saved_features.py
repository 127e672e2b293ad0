"""Labels, numbers and fitted features as they appear in a saved policy."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, Label
from nearsight.core.errors import InputError
from nearsight.learners.features import (
    Bins,
    Features,
    FeatureTable,
    OneHot,
    Polynomial,
    RadialBasis,
    TileCoding,
)
from nearsight.learners.features.base import check_size
from nearsight.learners.features.ranged import RangedFeatures

_RANGED: dict[str, Any] = {
    "polynomial": Polynomial,
    "bins": Bins,
    "radial-basis": RadialBasis,
    "tile-coding": TileCoding,
}


def labels_to_json(labels: Iterable[Label]) -> list[Any]:
    """Return labels as JSON values, a tuple as an array."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "iu":
        return labels.tolist()
    return [_label_to_json(label) for label in labels]


def _label_to_json(label: Any) -> Any:
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, tuple):
        return labels_to_json(label)
    if isinstance(label, frozenset):
        return {"set": sorted(labels_to_json(label), key=repr)}
    if label is None or isinstance(label, int | str):
        return label
    if isinstance(label, float) and math.isfinite(label):
        return label
    raise InputError(
        f"a policy with the label {label!r} cannot be saved; "
        "use finite numbers, text, or tuples or sets of them as labels"
    )


def labels_from_json(items: Any) -> list[Label]:
    """Read a list of distinct labels."""
    labels = list(_tuple_from_json(items))
    if not 0 < len(labels) == len(set(labels)):
        raise InputError("a list of labels is empty or has a repeat")
    return labels


def _tuple_from_json(items: Any) -> tuple[Label, ...]:
    if not isinstance(items, list):
        raise InputError("labels must be given as a list")
    return tuple(map(_label_from_json, items))


def _label_from_json(item: Any) -> Label:
    if isinstance(item, dict) and "set" in item:
        return frozenset(_tuple_from_json(item["set"]))
    return _tuple_from_json(item) if isinstance(item, list) else item


def weights_from_json(items: Any) -> Floats:
    """Read a vector or a matrix."""
    weights = np.array(items, dtype=object)
    finite = all(type(item) in (int, float) and math.isfinite(item) for item in weights.flat)
    if not (finite and weights.ndim in (1, 2)):
        raise InputError("its weights must be finite numbers, in lists of one length")
    return weights.astype(float)


def function_name(function: Callable[..., Any]) -> str:
    """Return what stands in a file for a simulator's function."""
    return getattr(function, "__name__", type(function).__name__)


def features_to_json(features: Features) -> dict[str, Any]:
    """Describe features by their settings. Those that need a user's code are refused."""
    for kind, family in _RANGED.items():
        if type(features) is family:
            return {"kind": kind, **asdict(features)}  # type: ignore[call-overload]
    if isinstance(features, FeatureTable):
        vectors = features.vectors
        check_size("the saved table of features", 1, math.prod(vectors.shape))
        labels = range(vectors.shape[0]) if features.labels is None else features.labels
        dense = vectors if isinstance(vectors, np.ndarray) else vectors.toarray()
        return {"kind": "table", "labels": labels_to_json(labels), "vectors": dense.tolist()}
    if isinstance(features, OneHot) and not callable(features.group):
        labels = () if features.labels is None else features.labels
        record = {"kind": "one-hot", "labels": labels_to_json(labels)}
        if isinstance(features.group, Mapping):
            record["states"] = labels_to_json(features.group)
            record["groups"] = labels_to_json(features.group.values())
        return record
    raise InputError(
        "a policy whose features come from a function cannot be saved, because a file holds no "
        "code; make it the features of the Simulator, or use built-in features or a table"
    )


def features_from_json(record: Mapping[str, Any]) -> tuple[Features, int]:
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
            states, groups = labels_from_json(record["states"]), _tuple_from_json(record["groups"])
            group = dict(zip(states, groups, strict=True))
        return OneHot(labels=labels, group=group), len(labels)
    raise InputError(f"it has features of the unknown kind {kind!r}")
