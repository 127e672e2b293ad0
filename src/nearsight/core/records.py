"""Labels and numbers as they appear in the JSON record of a saved policy."""

import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from nearsight.core.aliases import Floats, Label, Labels
from nearsight.core.errors import InputError
from nearsight.core.states import without_dataclasses

Record: TypeAlias = Mapping[str, Any]


def labels_to_json(labels: Iterable[Label]) -> list[Any]:
    """Return labels as JSON values, a tuple as an array."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "iu":
        return labels.tolist()
    return [_label_to_json(label) for label in labels]


def states_to_json(states: Labels) -> list[Any]:
    """Write frozen dataclasses as their values, unless only their classes tell them apart."""
    with suppress(InputError):
        return labels_to_json(states)
    plain = list(map(without_dataclasses, states))
    return labels_to_json(plain if len(set(plain)) == len(plain) else states)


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
    labels = list(tuple_from_json(items))
    if not 0 < len(labels) == len(set(labels)):
        raise InputError("a list of labels is empty or has a repeat")
    return labels


def tuple_from_json(items: Any) -> tuple[Label, ...]:
    if not isinstance(items, list):
        raise InputError("labels must be given as a list")
    return tuple(map(_label_from_json, items))


def _label_from_json(item: Any) -> Label:
    if isinstance(item, dict) and "set" in item:
        return frozenset(tuple_from_json(item["set"]))
    return tuple_from_json(item) if isinstance(item, list) else item


def weights_from_json(items: Any) -> Floats:
    """Read a vector or a matrix."""
    weights = np.array(items, dtype=object)
    finite = all(type(item) in (int, float) and math.isfinite(item) for item in weights.flat)
    if not (finite and weights.ndim in (1, 2)):
        raise InputError("its weights must be finite numbers, in lists of one length")
    return weights.astype(float)


def components_from_json(record: Record) -> tuple[str, ...] | None:
    if (names := record.get("components")) is None:
        return None
    are_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not (are_text and 0 < len(set(names)) == len(names)):
        raise InputError("its components must be a list of distinct names")
    return tuple(names)


def check_saved_actions(
    saved: Sequence[Label], offered: Sequence[Label], *, in_order: bool, every: bool = False
) -> None:
    """Require that a problem offers the saved actions, and if `every`, that it offers no others."""
    match = set(saved) == set(offered) if every else set(saved) <= set(offered)
    if not match or (in_order and list(saved) != list(offered)):
        raise InputError(
            f"its actions are {reprlib.repr(saved)} ({len(saved)} in all), "
            f"but the problem's are {reprlib.repr(offered)} ({len(offered)})"
        )


def unsavable(what: str) -> InputError:
    return InputError(
        f"{what} cannot be saved, because a file holds no code; "
        "use linear features with no regressor, or keep the policy in memory"
    )
