"""Saying why a search has found too many states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nearsight.core.aliases import Labels
from nearsight.core.errors import InputError

_MOST_NAMED = 6


def too_many_states(
    columns: Sequence[Labels], names: Sequence[str] | None, *, early: int
) -> InputError:
    """Name the components that still took new values after the first `early` states."""
    growing = [
        (name, values)
        for name, column in zip(names or ["the state"], columns, strict=True)
        if len(values := _distinct(column)) > len(_distinct(column[:early]))
    ]
    cause = "no component keeps growing, but they combine in too many ways"
    if growing:
        shown = ", ".join(f"{name} ({_extent(values)})" for name, values in growing[:_MOST_NAMED])
        more = f" and {len(growing) - _MOST_NAMED} more" if len(growing) > _MOST_NAMED else ""
        cause = f"still growing: {shown}{more}"
    hint = _likely_slip([value for _, values in growing for value in values[:100]])
    return InputError(
        f"there are more than {len(columns[0]):,} states; {cause}. {hint}Put caps on the states, "
        "or raise max_states; if there are too many to list, tune learns a policy on a Simulator"
    )


def _distinct(column: Labels) -> list[Any]:
    return list(set(column)) if column.dtype == object else np.unique(column).tolist()


def _extent(values: list[Any]) -> str:
    if all(isinstance(value, int | float) for value in values):
        return f"{min(values)!r:.24} to {max(values)!r:.24}"
    return f"{len(values):,} values"


def _likely_slip(values: list[Any]) -> str:
    if any(isinstance(value, float) and not value.is_integer() for value in values):
        return "Rounding can split a state in many, so count in whole units. "
    if any(hash(value) == object.__hash__(value) for value in values if value is not None):
        return "Objects without __eq__ all differ, so use tuples or frozen dataclasses. "
    return ""
