"""States and actions as rows of 64-bit words, which is how compiled code keeps them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from functools import partial
from typing import Any, Protocol

import numpy as np

from nearsight.core.aliases import Ints, Label, Labels
from nearsight.core.labels import label_array
from nearsight.core.states import label_order, parts_of, rebuilt, state_label
from nearsight.jit.lowering import defined, without_garbage_collection

_MOST_WORDS, _MOST_NAMES = 100, 100


class UnpackableError(Exception):
    """Values do not all have one shape that compiled code can hold."""


class _Source:
    """The text of the two functions that pack and unpack a value, as it is put together."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.misfits: list[str] = []
        self.scope: dict[str, Any] = {"np": np}

    def word(self, packed: str) -> str:
        """Add a word, and return the expression that reads it."""
        self.words.append(packed)
        return f"words[row, {len(self.words) - 1}]"

    def constant(self, value: Any) -> str:
        self.scope[name := f"constant_{len(self.scope)}"] = value
        return name


class _Part(Protocol):
    def write(self, path: str, source: _Source) -> str:
        """Have `source` pack the expression `path`, and return the expression that unpacks it."""

    def labels(self, columns: Iterator[Ints]) -> Iterable[Label]:
        """Take this part's columns of words, and return the label for each row."""

    def keys(self, columns: Iterator[Ints]) -> Iterator[Labels]:
        """Take this part's columns of words, and yield arrays that sort as its labels do."""


@dataclass(frozen=True)
class _Number:
    kind: type[bool | int | float]

    def write(self, path: str, source: _Source) -> str:
        if self.kind is float:
            source.misfits.append(f"{path} != {path}")
            word = source.word(f"np.float64({path} + 0.0).view(np.int64)")  # -0.0 becomes 0.0
            return f"np.int64({word}).view(np.float64)"
        whole = f"np.int64({path} != 0)" if self.kind is bool else f"np.int64({path})"
        source.misfits.append(f"{whole} != {path}")
        return source.word(whole) + (" != 0" if self.kind is bool else "")

    def labels(self, columns: Iterator[Ints]) -> Iterable[Label]:
        return next(self.keys(columns)).astype(self.kind, copy=False).tolist()

    def keys(self, columns: Iterator[Ints]) -> Iterator[Labels]:
        yield next(columns).view(np.float64 if self.kind is float else np.int64)


@dataclass(frozen=True)
class _Name:
    """Text or a member of an enumeration, kept as its position among those that were seen."""

    names: tuple[Label, ...]

    def write(self, path: str, source: _Source) -> str:
        *others, last = names = list(map(source.constant, self.names))
        position = "".join(f"{at} if {path} == {name} else " for at, name in enumerate(names))
        source.misfits.append(f"({position}-1) < 0")
        word = source.word(f"np.int64({position}-1)")
        choices = "".join(f"{name} if {word} == {at} else " for at, name in enumerate(others))
        return f"({choices}{last})"

    def labels(self, columns: Iterator[Ints]) -> Iterable[Label]:
        return map(self.names.__getitem__, next(columns).tolist())

    def keys(self, columns: Iterator[Ints]) -> Iterator[Labels]:
        yield next(columns)


@dataclass(frozen=True)
class _Group:
    """A tuple, a named tuple, a list, or an array of `dtype`."""

    kind: Any
    parts: tuple[_Part, ...]
    dtype: Any = None

    def write(self, path: str, source: _Source) -> str:
        source.misfits.append(f"len({path}) != {len(self.parts)}")
        items = "".join(f"{p.write(f'{path}[{at}]', source)}, " for at, p in enumerate(self.parts))
        if self.kind is np.ndarray:
            return f"np.array(({items}), {source.constant(self.dtype.type)})"
        if self.kind is list:
            return f"[{items}]"
        return f"({items})" if self.kind is tuple else f"{source.constant(self.kind)}({items})"

    def labels(self, columns: Iterator[Ints]) -> Iterable[Label]:
        rows = zip(*[part.labels(columns) for part in self.parts], strict=True)
        return map(partial(tuple.__new__, self.kind), rows) if hasattr(self.kind, "_make") else rows

    def keys(self, columns: Iterator[Ints]) -> Iterator[Labels]:
        for part in self.parts:
            yield from part.keys(columns)


@dataclass(frozen=True)
class _Record:
    """A dataclass, or a dictionary whose keys are text. Its parts are in the codec's order."""

    example: Any
    names: tuple[str, ...]
    parts: tuple[_Part, ...]

    def write(self, path: str, source: _Source) -> str:
        is_dictionary = isinstance(self.example, dict)
        members = {
            name: part.write(f"{path}[{name!r}]" if is_dictionary else f"{path}.{name}", source)
            for name, part in zip(self.names, self.parts, strict=True)
        }
        if is_dictionary:
            source.misfits.append(f"len({path}) != {len(self.parts)}")
            return "{" + ", ".join(f"{name!r}: {members[name]}" for name in self.example) + "}"
        given = ", ".join(f"{name}={member}" for name, member in members.items())
        return f"{source.constant(type(self.example))}({given})"

    def labels(self, columns: Iterator[Ints]) -> Iterable[Label]:
        rows = zip(*[part.labels(columns) for part in self.parts], strict=True)
        is_own_label = is_dataclass(state_label(self.example))
        return map(partial(rebuilt, self.example), rows) if is_own_label else rows

    def keys(self, columns: Iterator[Ints]) -> Iterator[Labels]:
        for part in self.parts:
            yield from part.keys(columns)


def _member_names(value: Any) -> tuple[str, ...]:
    if type(value) is dict and all(type(key) is str for key in value):
        return tuple(sorted(value))
    return tuple(field.name for field in fields(value)) if is_dataclass(value) else ()


def _part_for(samples: Sequence[Any]) -> _Part:
    first, kinds = samples[0], set(map(type, samples))
    if all(issubclass(kind, str | Enum) for kind in kinds) and len(kinds) == 1:
        names = list(type(first) if isinstance(first, Enum) else set(samples))
        if len(names) > _MOST_NAMES:
            raise UnpackableError(f"compiled code takes up to {_MOST_NAMES} names; number them")
        return _Name(tuple(names[at] for at in label_order(names)))
    for kind, members in ((bool, "b"), (int, "biu"), (float, "biuf")):
        if all(np.dtype(each).kind in members for each in kinds):
            return _Number(kind)
    if len(kinds) == len(set(map(_member_names, samples))) == 1 and _member_names(first):
        parts = map(_part_for, zip(*map(parts_of, samples), strict=True))
        return _Record(first, _member_names(first), tuple(parts))
    is_group = isinstance(first, tuple | list | np.ndarray) and len(kinds) == 1
    if not is_group or len(set(map(len, samples))) > 1 or not len(first):
        raise UnpackableError(
            f"compiled code needs numbers, text, or containers of one shape, not {first!r:.40}"
            + "".join(f" beside {kind.__name__}" for kind in kinds - {type(first)})
        )
    if not isinstance(first, np.ndarray):
        return _Group(type(first), tuple(map(_part_for, zip(*samples, strict=True))))
    table = np.array(samples)
    return _Group(np.ndarray, _part_for(_tuples(table.tolist())).parts, table.dtype)  # type: ignore[attr-defined]


def _tuples(nested: Any) -> Any:
    return tuple(map(_tuples, nested)) if isinstance(nested, list) else nested


class Packing:
    """How to pack values that are shaped like some samples.

    Attributes
    ----------
    pack
        ``pack(value)`` returns a tuple of `width` words, or raises if the value does not fit.
    unpack
        ``unpack(words, row)`` returns the value in a row of words. Both functions compile.
    """

    def __init__(self, samples: Sequence[Any]) -> None:
        self._whole, source = _part_for(samples), _Source()
        unpacked = self._whole.write("value", source)
        self.width = len(source.words)
        if self.width > _MOST_WORDS:
            raise UnpackableError(f"compiled code takes up to {_MOST_WORDS} numbers in a state")
        misfit = "ValueError('a label is of another type or length than the first')"
        self.pack: Callable[[Any], tuple[int, ...]] = defined(
            "value",
            f"if {' or '.join(source.misfits) or False}: raise {misfit}",
            f"return ({', '.join(source.words)},)",
            **source.scope,
        )
        self.unpack: Callable[[Ints, int], Any] = defined(
            "words, row", f"return {unpacked}", **source.scope
        )

    def packed(self, values: Sequence[Any]) -> Ints:
        return np.array([self.pack(value) for value in values], np.int64)

    def labels(self, words: Ints) -> list[Label]:
        """Return the label for each row of words."""
        # The collector would search a million new tuples for cycles, many times over.
        with without_garbage_collection():
            return list(self._whole.labels(iter(words.T)))

    def label_array(self, words: Ints) -> Labels:
        labels = self.labels(words)
        has_parts = isinstance(self._whole, _Group | _Record)
        return np.fromiter(labels, object) if has_parts else label_array(labels)

    def columns(self, words: Ints) -> list[Labels]:
        """Return the values of each component, or else the labels."""
        is_tuple = isinstance(self.labels(words[:1])[0], tuple)
        parts, remaining = self._whole.parts if is_tuple else [self._whole], iter(words.T)  # type: ignore[attr-defined]
        return [label_array(list(part.labels(remaining))) for part in parts]

    def order(self, words: Ints) -> Ints:
        """Return the positions that sort rows of words by their labels."""
        keys = list(map(_narrowed, self._whole.keys(iter(words.T))))
        return np.lexsort(keys[::-1])


def _narrowed(key: Labels) -> Labels:
    """NumPy sorts 16-bit numbers in linear time."""
    small = key.astype(np.int16) if key.dtype.kind == "i" else key
    return small if np.array_equal(small, key) else key
