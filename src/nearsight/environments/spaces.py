"""Reading the spaces that an environment declares.

They are known by their attributes, so that those of Gymnasium, of the old Gym and of their
imitations are all read alike, and none of these libraries is imported.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from nearsight.core.actions import ArrayActions, Box, Field, Form, fields_of
from nearsight.core.aliases import Ints
from nearsight.core.errors import InputError

# A network gets an input for each value of a category, up to so many in all.
_MOST_CATEGORY_INPUTS = 1024


def is_discrete(space: Any) -> bool:
    return hasattr(space, "n") and not getattr(space, "shape", ())


def values_of(space: Any) -> range:
    """Return the values of a Discrete space."""
    start = int(getattr(space, "start", 0))
    return range(start, start + int(space.n))


def form_of(space: Any) -> Form | None:
    """Describe a space of arrays, or return None if it holds anything else, such as text."""
    if hasattr(space, "spaces"):
        names = sorted(space.spaces, key=str) if isinstance(space.spaces, Mapping) else None
        parts = [form_of(space.spaces[key]) for key in names or range(len(space.spaces))]
        if None in parts or type(space).__name__ == "OneOf":
            return None
        return dict(zip(names, parts, strict=True)) if names else tuple(parts)  # type: ignore[arg-type]
    if is_discrete(space):
        return Field(np.array(values_of(space)[0]), np.array(values_of(space)[-1]), is_choice=True)
    if hasattr(space, "nvec"):
        low = np.zeros_like(space.nvec) + getattr(space, "start", 0)
        return Field(low, low + space.nvec - 1, is_choice=True)
    if hasattr(space, "n"):
        return Field(np.zeros(space.shape, np.int8), np.ones(space.shape, np.int8), is_choice=True)
    if hasattr(space, "low") and hasattr(space, "high") and not isinstance(space, Box):
        kind = getattr(space, "dtype", float)
        return Field(np.array(space.low, kind), np.array(space.high, kind), is_choice=False)
    return None


def actions_of(space: Any, *, is_masked: bool) -> Any:
    """Return a space as the `actions` of a simulator, which it may be already."""
    if is_discrete(space):
        return values_of(space) if values_of(space).start else len(values_of(space))
    if (form := form_of(space)) is not None:
        return ArrayActions(form, is_masked=is_masked)
    is_listed = isinstance(space, Collection) and not hasattr(space, "spaces")
    if is_listed or isinstance(space, int | np.integer | Box):
        return space
    raise InputError(
        f"the environment's actions, {space!r:.200}, must be Discrete, Box, MultiDiscrete or "
        "MultiBinary, or a Dict or Tuple of those; wrap it in an ActionWrapper that takes one"
    )


def count_options(space: Any) -> list[int] | None:
    """Return the number of options of each choice in an action, or None if that is not declared."""
    form = form_of(space)
    return None if form is None else ArrayActions(form).options.tolist()


def count_observations(form: Form) -> float:
    """Return how many observations there can be, which is infinite unless all are whole numbers."""
    return math.prod(
        math.inf if one.low.dtype.kind == "f" else math.prod(_counts(one).tolist())
        for one in fields_of(form)
    )


def categories_of(form: Form | None) -> Ints:
    """Return the position, lowest value and number of values of each number that is a category."""
    rows: list[tuple[int, int, float]] = []
    start = 0
    for field in fields_of(form or ()):
        if field.is_choice:
            positions = range(start, start + field.low.size)
            rows += zip(positions, field.low.ravel(), _counts(field), strict=True)
        start += field.low.size
    table = np.array([row for row in rows if row[2] > 2], np.float64).reshape(-1, 3)
    table = table[np.argsort(table[:, 2], kind="stable")]
    return table[table[:, 2].cumsum() <= _MOST_CATEGORY_INPUTS].astype(np.int64)


def _counts(field: Field) -> np.ndarray:
    return np.ravel(field.high.astype(float) - field.low + 1)
