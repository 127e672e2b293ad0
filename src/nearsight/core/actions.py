"""The actions that a simulator offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nearsight.core.aliases import Floats, State
from nearsight.core.errors import InputError
from nearsight.core.records import Record
from nearsight.core.states import state_vector

# Whatever a simulator's `step` takes.
Action: TypeAlias = Any

MOST_ACTIONS = 100_000
USE_A_BOX = (
    "if the actions are quantities or vectors of them, give their ranges instead, as in "
    "actions=Box((0, 0), (30, 30), integer=True)"
)

# An end beyond this stands for no end, as the largest number of a type often does.
_FARTHEST_END = 1e9


@dataclass(frozen=True, eq=False)
class Box:
    """Actions that are numbers, or tuples of numbers, between two ends.

    Parameters
    ----------
    low, high
        The ends, which are included. Each is a number, a sequence of numbers, or a function of the
        state that returns one of those. If both are numbers, `step` gets a number, and otherwise
        it gets a tuple.
    integer
        Whether only whole numbers are allowed. `step` then gets them as `int`.

    Examples
    --------
    >>> release = Box(0.0, lambda level: level)
    >>> shipments = Box((0, 0, 0), (9, 9, 9), integer=True)
    """

    low: Any
    high: Any
    integer: bool = False

    def __post_init__(self) -> None:
        for name, end in (("low", self.low), ("high", self.high)):
            if not (callable(end) or np.asarray(end).dtype.kind in "biuf"):
                raise InputError(
                    f"{name} of a Box must be a number, a sequence of numbers or a function of the "
                    f"state, got {end!r:.80}"
                )


class ActionSpace(ABC):
    """Samples and checks actions. Its methods return closures, which run plain or compiled."""

    @abstractmethod
    def sampler(self) -> Callable[[State, np.random.Generator], Action]:
        """Return a function that picks at random among the actions allowed in a state."""

    @abstractmethod
    def checker(self) -> Callable[[State, Action], Action]:
        """Return a function that refuses an action or returns it in the form that `step` takes."""


# Actions that are arrays, or dictionaries and tuples of them, as in Gymnasium's spaces


@dataclass(frozen=True, eq=False)
class Field:
    """One array of an action. It has the shape and type of its ends, which are included.

    Attributes
    ----------
    is_choice
        Whether each number names one of some options, instead of a quantity.
    """

    low: np.ndarray
    high: np.ndarray
    is_choice: bool


Form: TypeAlias = Field | Mapping[str, "Form"] | tuple["Form", ...]


class ArrayActions(ActionSpace):
    """Learners see such an action as a vector: each choice's position, and then the quantities.

    Attributes
    ----------
    options
        The number of options of each choice. A mask has one entry for every option.
    low, high, is_whole
        Describe the quantities. An end may be infinite.
    """

    def __init__(self, form: Form, *, is_masked: bool = False) -> None:
        self.form, self.is_masked = form, is_masked
        choices = [one for one in fields_of(form) if one.is_choice]
        amounts = [one for one in fields_of(form) if not one.is_choice]
        self.options = _joined(one.high - one.low + 1.0 for one in choices).astype(np.int64)
        low, high = _joined(one.low for one in amounts), _joined(one.high for one in amounts)
        self.low = np.where(low < -_FARTHEST_END, -np.inf, low)
        self.high = np.where(high > _FARTHEST_END, np.inf, high)
        whole = (np.full(one.low.size, one.low.dtype.kind != "f") for one in amounts)
        self.is_whole = _joined(whole).astype(bool)

    def decoder(self) -> Callable[[Floats], Action]:
        """Return a function from a vector to what `step` takes."""
        return _decoder(self.form, {True: 0, False: len(self.options)})

    def vector(self, action: Action) -> Floats:
        """Undo the decoder, and bring any quantities within their ends."""
        numbers, fields = state_vector(action), list(fields_of(self.form))
        is_choice = _joined(np.full(one.low.size, one.is_choice) for one in fields).astype(bool)
        positions = numbers[is_choice] - _joined(one.low for one in fields if one.is_choice)
        return np.append(positions, numbers[~is_choice].clip(self.low, self.high))

    def written(self, parts: Sequence[str], key_text: Callable[[Any], str] = str) -> str:
        """Like the decoder, for a vector of formulas. An array is written as a list."""
        choices, quantities = iter(parts), iter(parts[len(self.options) :])

        def array(lows: Any, items: Iterator[str]) -> str:
            if np.ndim(lows):
                return f"[{', '.join(array(row, items) for row in lows)}]"
            text, start = next(items), int(lows) if items is choices else 0
            return str(start + int(text)) if text.isdigit() else f"{start} + " * bool(start) + text

        def nested(form: Form) -> str:
            if isinstance(form, Mapping):
                return f"{{{', '.join(f'{key_text(key)}: {nested(form[key])}' for key in form)}}}"
            if isinstance(form, tuple):
                return f"({', '.join(map(nested, form))}{',' * (len(form) == 1)})"
            return array(form.low, choices if form.is_choice else quantities)

        return nested(self.form)

    def sampler(self) -> Callable[[State, np.random.Generator], Action]:
        decode, options, starts = self.decoder(), self.options, self.options.cumsum() - self.options
        low, high, margin = self.low, self.high, self.is_whole / 2
        is_bounded = np.isfinite(high - low)
        width = np.where(is_bounded, high - low + 2 * margin, 0)
        anchor = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0))

        def sample(state: State, rng: np.random.Generator) -> Action:
            keys = 1 + rng.random(options.sum())
            keys *= state[1] if self.is_masked else 1
            picks = [
                keys[at : at + count].argmax() for at, count in zip(starts, options, strict=True)
            ]
            even, normal = width * rng.random(len(low)) - margin, rng.normal(size=len(low))
            amounts = np.clip(anchor + np.where(is_bounded, even, normal), low, high)
            return decode(np.append(picks, np.where(self.is_whole, np.rint(amounts), amounts)))

        return sample

    def checker(self) -> Callable[[State, Action], Action]:
        """Leave a rule's actions to the environment, which may well clip them itself."""
        return lambda state, action: action

    def record(self) -> Record:
        return _to_json(self.form)

    @classmethod
    def from_record(cls, record: Record, *, is_masked: bool) -> "ArrayActions":
        return cls(_from_json(record), is_masked=is_masked)

    def __repr__(self) -> str:
        return f"ArrayActions({len(self.options)} choices, {len(self.low)} quantities)"


def fields_of(form: Form) -> Iterator[Field]:
    if isinstance(form, Field):
        yield form
    else:
        for part in form.values() if isinstance(form, Mapping) else form:
            yield from fields_of(part)


def _joined(arrays: Iterator[np.ndarray]) -> Floats:
    return np.concatenate([np.empty(0), *map(np.ravel, arrays)])


def _decoder(form: Form, starts: dict[bool, int]) -> Callable[[Floats], Action]:
    """`starts` says where the next choice and the next quantity are, and is moved on."""
    if isinstance(form, Mapping):
        named = {name: _decoder(part, starts) for name, part in form.items()}
        return lambda vector: {name: decode(vector) for name, decode in named.items()}
    if isinstance(form, tuple):
        parts = [_decoder(part, starts) for part in form]
        return lambda vector: tuple(decode(vector) for decode in parts)
    low, start = form.low, starts[form.is_choice]
    end = starts[form.is_choice] = start + low.size
    if not form.is_choice:
        return lambda vector: vector[start:end].astype(low.dtype).reshape(low.shape)
    if low.ndim:
        return lambda vector: low + vector[start:end].astype(low.dtype).reshape(low.shape)
    return lambda vector: int(low) + int(vector[start])


def _to_json(form: Form) -> Record:
    if isinstance(form, Mapping):
        return {"dict": {name: _to_json(part) for name, part in form.items()}}
    if isinstance(form, tuple):
        return {"tuple": [_to_json(part) for part in form]}
    # JSON has no infinity, so the largest number of the type stands for it.
    low, high = (np.nan_to_num(end).tolist() for end in (form.low, form.high))
    return {"low": low, "high": high, "type": form.low.dtype.name, "choice": form.is_choice}


def _from_json(record: Record) -> Form:
    if "dict" in record:
        return {name: _from_json(part) for name, part in dict(record["dict"]).items()}
    if "tuple" in record:
        return tuple(map(_from_json, record["tuple"]))
    low, high = (np.array(record[end], str(record["type"])) for end in ("low", "high"))
    if low.dtype.kind not in "biuf" or low.shape != high.shape or not (low <= high).all():
        raise InputError("the ends of its actions must be numbers of one shape, the lower first")
    return Field(low, high, bool(record["choice"]))
