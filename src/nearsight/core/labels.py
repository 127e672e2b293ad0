"""The labels of states and actions: checking, finding, splitting and showing them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import fields, is_dataclass
from decimal import Decimal, InvalidOperation
from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nearsight.core.aliases import Ints, Label, Labels
from nearsight.core.errors import InputError
from nearsight.core.states import parts_of

if TYPE_CHECKING:
    import polars as pl

NOT_FOUND = -1
_MOST_SHOWN, _LONGEST_SHOWN = 8, 80
# The brackets, quotation marks and field names in the text of a tuple.
_DRESSING = re.compile(r"^(?:\w*\(|\w+=|[\s\['\"])+|[\s)\]'\"]+$")
# Many unknown labels are unlikely to be typing errors, and a long list is slow to search.
_MOST_STRAYS, _MOST_SEARCHED = 8, 10_000
_LIKENESS = 0.8


def show(labels: Labels | list[Any]) -> str:
    """List the first few labels, quoting those that are text."""
    first = labels[:_MOST_SHOWN]
    shown = ", ".join(map(_brief, first if isinstance(first, list) else first.tolist()))
    more = len(labels) - len(first)
    return f"{shown} and {more:,} more" if more else shown


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_pair(states: Labels, state: int, actions: Labels, action: int) -> str:
    return f"state {show(states[[state]])}, action {show(actions[[action]])}"


def component_headings(components: Sequence[str]) -> list[str]:
    """Name a column for each component, unlike the other columns of a policy's table."""
    taken = ("action", "value", "estimated_value", "from_step")
    return [f"state_{name}" if name.lower() in taken else name for name in components]


def check_labels(name: str, labels: Iterable[Label] | None, count: int) -> Labels:
    """Require `count` distinct labels. None stands for the numbers from 0."""
    if labels is None:
        return np.arange(count)
    given = [_plain(label) for label in labels]
    if unhashable := [label for label in given if not isinstance(label, Label)]:
        raise InputError(f"{name} must be numbers, text or tuples, got {show(unhashable)}")
    if len(given) != count:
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
    """Finds labels that were named elsewhere, where 7 may have become "7" or 7.0.

    A tuple is also found by its parts in any such spelling, or as text like "2, worn".
    """

    def __init__(self, labels: Labels) -> None:
        self._positions = {label: index for index, label in enumerate(labels.tolist())}

    def find(self, label: Label) -> int:
        """Return the position of `label`, or `NOT_FOUND`."""
        for spelling in _spellings(label):
            if spelling in self._positions:
                return self._positions[spelling]
        return self._tuples.get(_parts(label), NOT_FOUND) if self._tuples else NOT_FOUND

    @cached_property
    def _tuples(self) -> dict[tuple[Label, ...], int]:
        found: dict[tuple[Label, ...], int] = {}
        for label, position in self._positions.items():
            if isinstance(label, tuple) or is_dataclass(label):
                parts = _parts(label)
                found[parts] = NOT_FOUND if parts in found else position
        return found

    def find_all(self, labels: Iterable[Label]) -> Ints:
        return np.fromiter(map(self.find, labels), np.int64)


def find_any_case(names: Sequence[str], known: Labels) -> Ints:
    """Find headings among labels, also in another case if only one label then fits."""
    positions = LabelIndex(known).find_all(names)
    if (positions == NOT_FOUND).any() and known.dtype == object:
        spellings = {folded(str(label)): position for position, label in enumerate(known)}
        if len(spellings) == len(known):
            loose = [spellings.get(folded(name), NOT_FOUND) for name in names]
            positions = np.where(positions == NOT_FOUND, loose, positions)
    return positions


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


def two_readings(subject: str, first: str, second: str) -> InputError:
    """Word a refusal. Each reading says what the input may mean, and how to say so."""
    return InputError(f"{subject} is ambiguous. Either {first}; or {second}")


def match_labels(
    given: Iterable[Label], known: Labels, *, what: str, place: Callable[[int], str]
) -> Ints:
    """Return where each given label is among the `known` ones. Refuse others, and repeats."""
    labels = label_array(list(given))
    positions = LabelIndex(known).find_all(labels.tolist())
    if (unknown := np.flatnonzero(positions == NOT_FOUND)).size:
        hint = spelling_hint(labels[unknown[:1]], known) or f": {show(known)}"
        raise InputError(
            f"{place(unknown[0])} names {show(labels[unknown[:1]])}, "
            f"which is not among the {what}{hint}"
        )
    firsts = np.unique(positions, return_index=True)[1]
    if (repeats := np.delete(np.arange(len(labels)), firsts)).size:
        raise InputError(f"{place(repeats[0])} names {show(labels[repeats[:1]])} a second time")
    return positions


def merged_labels(groups: Iterable[Iterable[Label]]) -> Labels:
    """Return the labels of all the groups, each once, in the order and spelling first met."""
    merged: list[Label] = []
    for group in groups:
        index = LabelIndex(label_array(merged))
        merged += [label for label in dict.fromkeys(group) if index.find(label) == NOT_FOUND]
    return label_array(merged)


def spelling_hint(strays: Labels, known: Labels) -> str:
    """Return the end of a message that names the known labels which strays nearly spell, or ""."""
    if len(strays) > _MOST_STRAYS or len(known) > _MOST_SEARCHED:
        return ""
    spellings = {folded(label): label for label in known.tolist() if isinstance(label, str)}
    guesses = [
        f"{show([spellings[match]])} for {show([stray])}"
        for stray in strays.tolist()
        if isinstance(stray, str)
        for match in _near_miss(folded(stray), list(spellings))
    ]
    return f"; did you mean {', and '.join(guesses)}?" if guesses else ""


def folded(text: str) -> str:
    """Return text in a form that ignores case and Unicode's ways of writing one letter."""
    return unicodedata.normalize("NFKC", text).casefold()


def split_states(states: Labels, names: tuple[str, ...] | None) -> dict[str, Labels]:
    """Return each component's labels by its name, or the states whole under "state"."""
    given = states.tolist() if states.dtype == object else []
    if given and is_dataclass(given[0]) and len(set(map(type, given))) == 1:
        names = tuple(field.name for field in fields(given[0]))
        given = [tuple(getattr(state, name) for name in names) for state in given]
    lengths = {len(state) if isinstance(state, tuple) else 0 for state in given}
    if len(lengths) != 1 or not (count := lengths.pop()):
        return {names[0] if names and len(names) == 1 else "state": states}
    names = names or getattr(given[0], "_fields", None)
    if not names or len(names) != count:
        names = tuple(f"state_{index}" for index in range(count))
    return {name: label_array([state[at] for state in given]) for at, name in enumerate(names)}


def label_series(labels: Labels) -> "pl.Series":
    """Make a column of labels. Those of one plain type stay as they are, and others become text."""
    import polars as pl

    if labels.dtype != object:
        return pl.Series(labels)
    given = labels.tolist()
    is_plain = set(map(type, given)) in ({str}, {bool})
    return pl.Series(given if is_plain else list(map(str, given)))


def chosen_series(actions: Labels, choices: Ints) -> "pl.Series":
    """Make a column of the chosen actions, with null for a negative choice."""
    return label_series(actions).gather(label_series(choices).replace(NOT_FOUND, None))


def state_columns(
    states: Labels, names: tuple[str, ...] | None, taken: Collection[str]
) -> dict[str, "pl.Series"]:
    """Give each component of the states a column, with a name that is not `taken`."""
    return {
        f"state_{name}" if name in taken else name: label_series(part)
        for name, part in split_states(states, names).items()
    }


def _parts(label: Any) -> tuple[Label, ...]:
    """Flatten a tuple, a dataclass or text to parts that are equal however each was written."""
    if isinstance(label, tuple) or is_dataclass(label):
        return tuple(part for item in parts_of(label) for part in _parts(item))
    texts = [_DRESSING.sub("", text) for text in str(label).split(",")]
    return tuple(_plain_part(text) for text in texts if text)


def _plain_part(text: str) -> Label:
    try:
        return number if (number := Decimal(text)).is_finite() else text
    except InvalidOperation:
        return text.lower() if text.lower() in ("true", "false") else text


def _spellings(label: Label) -> Iterable[Label]:
    yield label
    yield str(label)
    if isinstance(label, str) and not label.isascii():
        yield from (unicodedata.normalize(form, label) for form in ("NFC", "NFD"))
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
    """Replace NumPy's scalars by Python's, and an array or a list by a tuple."""
    if isinstance(label, np.generic | np.ndarray):
        label = label.tolist()
    return tuple(map(_plain, label)) if isinstance(label, list) else label


def _near_miss(text: str, others: list[str]) -> list[str]:
    # Labels such as age_10 and age_11 differ on purpose.
    digits = re.findall(r"\d+", text)
    alike = [other for other in others if re.findall(r"\d+", other) == digits]
    return get_close_matches(text, alike, n=1, cutoff=_LIKENESS)
