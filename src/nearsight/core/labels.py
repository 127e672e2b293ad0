"""Finding the states that a user names, and showing labels in messages."""

from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from nearsight.core.aliases import Ints, Label, Labels
from nearsight.core.errors import InputError

NOT_FOUND = -1
_MOST_SHOWN, _LONGEST_SHOWN = 8, 80


def show(labels: Labels | list[Any]) -> str:
    """List the first few labels, quoting those that are text."""
    first = labels[:_MOST_SHOWN]
    shown = ", ".join(map(_brief, first if isinstance(first, list) else first.tolist()))
    more = len(labels) - len(first)
    return f"{shown} and {more:,} more" if more else shown


def describe_pair(states: Labels, state: int, actions: Labels, action: int) -> str:
    return f"state {show(states[[state]])}, action {show(actions[[action]])}"


def check_labels(name: str, labels: Iterable[Label] | None, count: int) -> Labels:
    """Require `count` distinct labels. None stands for the numbers from 0."""
    if labels is None:
        return np.arange(count)
    given = [_plain(label) for label in labels]
    if len(given) != count or not all(isinstance(label, Label) for label in given):
        raise InputError(f"{name} must hold {count:,} labels, got {len(given):,}: {show(given)}")
    last_seen = {label: index for index, label in enumerate(given)}
    repeated = [label for index, label in enumerate(given) if last_seen[label] != index]
    if repeated:
        raise InputError(f"{name} must be distinct, but these repeat: {show(repeated)}")
    return label_array(given)


def label_array(labels: list[Any]) -> Labels:
    """Pack labels so that `.tolist()` gives the same values in the same types."""
    if all(type(label) is int and abs(label) < 2**63 for label in labels):
        return np.array(labels, np.int64)
    floats = all(type(label) is float for label in labels)
    return np.fromiter(labels, np.float64 if floats else object, len(labels))


class LabelIndex:
    """Finds labels that were named elsewhere, where 7 may have become "7" or 7.0."""

    def __init__(self, labels: Labels) -> None:
        self._positions = {label: index for index, label in enumerate(labels.tolist())}

    def find(self, label: Label) -> int:
        """Return the position of `label`, or `NOT_FOUND`."""
        for spelling in _spellings(label):
            if spelling in self._positions:
                return self._positions[spelling]
        return NOT_FOUND

    def find_all(self, labels: Iterable[Label]) -> Ints:
        return np.fromiter(map(self.find, labels), np.int64)


def find_states(states: Labels, named: Any, *, role: str) -> Ints:
    """Return the positions of one label or several, and refuse any that is not a state."""
    index = LabelIndex(states)
    single = isinstance(named, str) or not isinstance(named, Iterable)
    if isinstance(named, tuple) and index.find(named) != NOT_FOUND:
        single = True
    labels = [_plain(label) for label in ([named] if single else named)]
    if not all(isinstance(label, Label) for label in labels):
        raise InputError(f"{role} must be state labels, got {show(labels)}")
    positions = index.find_all(labels)
    unknown = [labels[place] for place in np.flatnonzero(positions == NOT_FOUND)]
    if unknown:
        raise InputError(
            f"{role} names {show(unknown)}, which the model lacks; its states are {show(states)}"
        )
    return positions


def _spellings(label: Label) -> Iterable[Label]:
    yield label
    yield str(label)
    try:
        number = Decimal(str(label))
    except InvalidOperation:
        return
    if number.is_finite():
        # A Decimal equals, and hashes like, the integer of any size that it spells.
        yield number
        if number != number.to_integral_value():
            yield float(number)


def _brief(label: object) -> str:
    text = repr(label)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label
