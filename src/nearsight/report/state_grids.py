"""A policy's states as points on a grid of components, for describing and drawing it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, Ints, Labels
from nearsight.core.explanation import shown_order
from nearsight.core.labels import split_states
from nearsight.core.policy import NO_ACTION, TabularPolicy

_LONGEST_LABEL = 40
_NUMBER = re.compile(r"\d+")


@dataclass(frozen=True, eq=False)
class Component:
    """The distinct `levels` of a state's part or of the action, and each state's place in them.

    Numbers rise, and other labels come in the order of their first use.
    """

    name: str
    levels: Labels
    codes: Ints

    @classmethod
    def of(cls, name: str, labels: Labels) -> "Component":
        if labels.dtype == object and all(map(_is_number, labels)):
            labels = labels.astype(float)
        if labels.dtype != object:
            return cls(name, *np.unique(labels, return_inverse=True))
        places: dict[Any, int] = {}
        codes = np.array([places.setdefault(label, len(places)) for label in labels], int)
        return cls(name, np.fromiter(places, object, len(places)), codes)

    @property
    def is_numeric(self) -> bool:
        return self.levels.dtype.kind in "iuf"

    def text(self, code: int | np.integer) -> str:
        return brief_label(self.levels.item(code))

    def taken(self, kept: Any) -> "Component":
        """Keep some of the states, and only the levels that they have."""
        used, codes = np.unique(self.codes[kept], return_inverse=True)
        return Component(self.name, self.levels[used], codes)


@dataclass(frozen=True, eq=False)
class StateGrid:
    """States in the order to show them, and the action in each.

    Attributes
    ----------
    shares
        The share of time in each, if that is known.
    is_sample
        Whether these are states met in play, and not all that there are.
    """

    components: list[Component]
    action: Component
    shares: Floats | None = None
    is_sample: bool = False

    @classmethod
    def of(cls, policy: TabularPolicy, shares: Floats | None = None) -> "StateGrid":
        states = acting_states(policy)
        parts = split_states(policy.states[states], policy.layout.components)
        if list(parts) == ["state"]:
            parts = _numbers_within(parts["state"]) or parts
        action = action_component(policy, policy.choices[states])
        return cls(components_of(parts), action, None if shares is None else shares[states])

    @property
    def varying(self) -> list[Component]:
        return [part for part in self.components if len(part.levels) > 1] or self.components[:1]

    def action_shares(self) -> Floats:
        totals = np.bincount(self.action.codes, self.shares, len(self.action.levels))
        return totals / (totals.sum() or 1)


def _numbers_within(states: Labels) -> dict[str, Labels] | None:
    """Take apart text such as "age 3, load 7", if all of it differs only in its numbers."""
    if not (len(states) and isinstance(states[0], str)):
        return None
    words = _NUMBER.split(states[0])
    pattern = re.compile(r"(\d{1,9})".join(map(re.escape, words)))
    found = [isinstance(state, str) and pattern.fullmatch(state) for state in states]
    if len(words) < 3 or not all(found):
        return None
    numbers = np.array([match.groups() for match in found if match]).astype(int)
    if len(np.unique(numbers, axis=0)) < len(states):
        return None
    names = [re.sub(r"^[\W_]+|[\W_]+$", "", word) for word in words[:-1]]
    if not all(names) or len(set(names)) < len(names) or words[-1][-1:].isalpha():
        names = [f"number {place}" for place in range(1, len(words))]
    return dict(zip(names, numbers.T, strict=True))


def components_of(parts: Mapping[str, Labels]) -> list[Component]:
    return [Component.of(name, labels) for name, labels in parts.items()]


def groups_of(parts: Sequence[Component]) -> Ints:
    """Number the combinations of levels that occur, in order."""
    groups = np.zeros(len(parts[0].codes), np.int64)
    for part in parts:
        groups = np.unique(groups * len(part.levels) + part.codes, return_inverse=True)[1]
    return groups


def acting_states(policy: TabularPolicy) -> Ints:
    """Return the positions of the states that are not terminal, in the order to show them."""
    order = shown_order(policy.layout.state_order, len(policy.states))
    return order[policy.choices[order] != NO_ACTION]


def action_component(policy: TabularPolicy, choices: Ints) -> Component:
    order = shown_order(policy.layout.action_order, len(policy.action_labels))
    offered = Component.of("action", policy.action_labels[order])
    return replace(offered, codes=offered.codes[np.argsort(order)]).taken(choices)


def label_text(label: Any) -> str:
    """Write a label as a user would: 3 for 3.0, and a tuple without quotes or field names."""
    if isinstance(label, tuple):
        return f"({', '.join(map(label_text, label))})"
    return f"{label:.12g}" if isinstance(label, float) else str(label)


def brief_label(label: Any) -> str:
    text = label_text(label)
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..."


def _is_number(label: object) -> bool:
    is_real = isinstance(label, int | float | np.number) and not isinstance(label, bool)
    return is_real and abs(label) < 2**53  # type: ignore[arg-type]
