"""The measures of a model given as code. Each is the reward of the same model, searched again."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nearsight.core.aliases import Label, State
from nearsight.core.errors import InputError
from nearsight.core.listed_outcomes import Name, fourth_flag, measure
from nearsight.core.measures import parts_of
from nearsight.core.model import MOST_OUTCOMES
from nearsight.models.definition import Definition

# Given a definition and whether it may be compiled, returns the fields of its model.
Searcher = Callable[[Definition, bool], dict[str, Any]]


def measured_fields(
    definition: Definition, found: Collection[str], search: Searcher, *, n_transitions: int
) -> dict[str, Any]:
    """Return the fields `measures`, `duration` and `durations` of a model."""
    texts, duration = sorted(found), definition.duration
    if duration is not None and parts_of(duration, texts)[1]:
        raise InputError(f"duration must name one measure, and not the ratio {duration!r}")
    names = tuple(map(Name.of, texts))
    fields: dict[str, Any] = {"measures": {}, "duration": duration}
    for position, text in enumerate(texts):
        # Only a plain search keeps the duration of each outcome, which a discount needs.
        is_by_outcome = text == duration and n_transitions <= MOST_OUTCOMES
        paid = search(_paying(definition, names, position), not is_by_outcome)
        fields["measures"][text] = paid["rewards"]
        if is_by_outcome:
            fields["durations"] = paid["outcomes"]
    return fields


def _paying(definition: Definition, names: tuple[Name, ...], position: int) -> Definition:
    """Restate the outcomes. The position is an argument, so one compilation serves all measures."""
    plain, fast = definition.outcomes, definition.compilable or definition.outcomes
    is_duration = names[position].text == definition.duration

    def outcomes(state: State, action: Label) -> Iterator[tuple[Any, ...]]:
        for item in plain(state, action):
            amount = measure(item, names[position])
            if not np.isfinite(amount) or (is_duration and amount < 0):
                rule = "finite, and 0 or more" if is_duration else "finite"
                raise InputError(f"{names[position].text!r} is {amount}, and must be {rule}")
            yield item[0], item[1], amount, fourth_flag(item)

    def compilable(state: State, action: Label, chosen: Any, *workspace: Any) -> Iterator[Any]:
        for item in fast(state, action, *workspace):
            yield item[0], item[1], measure(item, names[chosen[0]]), fourth_flag(item)

    workspace = np.array([position]), *definition.workspace
    return replace(
        definition, outcomes=outcomes, compilable=compilable, workspace=workspace, reward_rate=None
    )
