"""States as keys, as numbers and as named components.

A state is a number, a string, an array, a tuple, a list, a dictionary or a dataclass, nested to any
depth. Its parts always come in one order: a dictionary's by sorted key, a dataclass's by field.
We call a dictionary, a dataclass or a named tuple a *record*, because its parts have names.
"""

import copy
from collections import Counter, deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, Label, State
from nearsight.core.errors import InputError

_PLAIN = frozenset({int, float, str, bool})
_NUMBERS = frozenset({int, float, bool, np.int64, np.float64, np.bool_})
_SEQUENCES = (tuple, list, deque)

MASK_KEY = "action_mask"


class StateCodec:
    """Copies, keys and flattens the states of one problem, which it knows from an example.

    Examples
    --------
    >>> codec = StateCodec({"stock": 3, "orders": (0, 2)})
    >>> codec.key({"stock": 1, "orders": (2, 5)})
    ((2, 5), 1)
    >>> codec.key({"backlog": 1})
    "{'backlog': 1}"
    >>> codec.names
    ('orders_0', 'orders_1', 'stock')
    """

    def __init__(self, example: State) -> None:
        self.example = self.copy(example)
        self._form, self._key_form = _form(example), _form(example, _is_own_key)
        self._named_tuples: dict[tuple[int, ...], type] = {}

    @staticmethod
    def copy(state: State) -> State:
        """Return a state that no change to the original can reach."""
        is_flat = isinstance(state, tuple) and _PLAIN.issuperset(map(type, state))
        return state if is_flat else copy.deepcopy(state)

    def key(self, state: State) -> Label:
        """Return a hashable label that no different state has.

        That is the `state_label`, unless the state has other keys or classes than the example.
        Its values alone would then not identify it, so it is written out, as in ``"Busy(jobs=1)"``.
        """
        label = state_label(state)
        if not isinstance(label, tuple) or self._agrees(_form(state, _is_own_key), self._key_form):
            return label
        return _written_out(state)

    def state(self, key: Label) -> State:
        """Undo `key`, for a state of the example's form."""
        return state_like(self.example, key)

    @property
    def components(self) -> tuple[str, ...] | None:
        """The names of the items of a key, or None if keys are not tuples."""
        return component_names(self.example)

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each of a state's numbers."""
        is_record = _part_names(self.example) is not None
        return tuple(_number_names(self.example, "" if is_record else "state"))

    @property
    def size(self) -> int:
        """How many numbers a state holds. A state that holds anything else is refused."""
        return len(_numbers(self.example))

    def numbers(self, state: State) -> Floats:
        """Return a state's numbers as a new vector, in the order of `names`."""
        return state_vector(self._completed(state))

    def from_numbers(self, numbers: Floats) -> State:
        """Undo `numbers`. A whole number takes the type that the example has in its place."""
        return read_numbers(self.example, np.ravel(numbers))

    def write_numbers(self, state: State, out: Floats, row: int = 0, column: int = 0) -> int:
        """Like the function `write_numbers`, but refuse records unlike the example's."""
        return write_numbers(self._completed(state), out, row, column)

    def _fits(self, state: State) -> bool:
        return self._agrees(_form(state), self._form)

    def _agrees(self, form: Any, wanted: Any, place: tuple[int, ...] = ()) -> bool:
        """Compare forms. A plain tuple equals a named one, but only one class in each place."""
        if form == wanted:
            return True
        kind: Any
        (kind, inner), (wanted_kind, wanted_inner) = form or (None, {}), wanted or (None, {})
        if wanted_kind is None and hasattr(kind, "_fields"):
            wanted_kind = self._named_tuples.setdefault(place, kind)
        return (kind == wanted_kind or (kind is None and hasattr(wanted_kind, "_fields"))) and all(
            self._agrees(inner.get(at), wanted_inner.get(at), (*place, at))
            for at in {*inner, *wanted_inner}
        )

    def _completed(self, state: State) -> State:
        """Return a state whose numbers mean what the example's do."""
        if self._form is None or self._fits(state):
            return state
        if self._fits(completed := _with_zero_counts(state, self.example)):
            return completed
        if _form(state) is None:  # a key, or a vector that is already flat
            return state
        raise InputError(
            f"the state {state!r:.200} has other keys or fields than {self.example!r:.200}, so its "
            "numbers mean something else; give every state the same ones, with 0 where unused"
        )


# Keys


def state_label(state: State) -> Label:
    """Return a state's values as nested tuples, without the names of its parts.

    Named tuples and frozen dataclasses stay as they are. Only `StateCodec.key` tells records with
    equal values apart.
    """
    if isinstance(state, np.ndarray | np.generic):
        state = state.tolist()
    if type(state) in _PLAIN:
        return state
    if isinstance(state, _SEQUENCES):
        parts = tuple(state if _PLAIN.issuperset(map(type, state)) else map(state_label, state))
        return state._make(parts) if hasattr(state, "_make") else parts
    if _has_parts(state):
        if not _is_own_key(state):
            return tuple(map(state_label, parts_of(state)))
        if any(isinstance(part, np.generic) for part in parts_of(state)):
            return rebuilt(state, list(map(state_label, parts_of(state))))
    return frozenset(state) if isinstance(state, set) else state


def listed_key(state: State, keys: Container[Label]) -> Label:
    """Return the key under which a table lists a state, where no example is at hand.

    The state may also be given as its key. If it is not listed, the result is not in `keys`.
    """
    label = state_label(state)
    may_be_text = isinstance(label, tuple) and (label not in keys or _form(state, _is_own_key))
    if may_be_text and (written := _written_out(state)) in keys:
        return written
    return label if label in keys else without_dataclasses(label)


def without_dataclasses(label: Label) -> Label:
    """Replace each frozen dataclass in a label by a tuple of its values, as a saved table does."""
    if isinstance(label, tuple) or is_dataclass(label):
        return tuple(map(without_dataclasses, parts_of(label)))
    return label


def state_like(example: Any, label: Any) -> State:
    """Undo `state_label`, for a state of the same form as `example`."""
    if isinstance(example, np.ndarray):
        return np.array(label, example.dtype)
    if isinstance(example, set):
        return set(label)
    if not isinstance(label, tuple) or not isinstance(state_label(example), tuple):
        return label
    # A state of varying length has no example for each part.
    samples = parts_of(example)
    return rebuilt(
        example, list(map(state_like, samples, label)) if len(samples) == len(label) else label
    )


def component_names(state: Any) -> tuple[str, ...] | None:
    """Name the items of a state's label; None if that is no tuple."""
    if not isinstance(label := state_label(state), tuple):
        return None
    return tuple(map(str, _part_names(state) or (f"state_{at}" for at in range(len(label)))))


def label_order(labels: Sequence[Any]) -> Ints:
    """Return the positions that sort labels. Numbers come before text, and text before tuples."""
    positions = range(len(labels))
    try:
        return np.array(sorted(positions, key=labels.__getitem__), np.int64)
    except TypeError:
        return np.array(sorted(positions, key=lambda at: _sort_key(labels[at])), np.int64)


def _sort_key(label: Any) -> tuple[int, Any]:
    if isinstance(label, Real):
        return 0, label
    if isinstance(label, str):
        return 1, label
    if isinstance(label, tuple):
        return 2, tuple(map(_sort_key, label))
    if is_dataclass(label):
        return 4, (type(label).__name__, _sort_key(tuple(parts_of(label))))
    return 3, _position(label) if isinstance(label, Enum) else 0


def _is_own_key(state: Any) -> bool:
    """Whether it is a dataclass that is hashable, and equal only to one with equal fields."""
    if not is_dataclass(state):
        return False
    try:
        hash(state)
    except TypeError:
        return False
    is_compared = type(state).__dataclass_params__.eq  # type: ignore[union-attr]
    return bool(is_compared) and all(field.compare for field in fields(state))


def _written_out(state: Any) -> str:
    """Like `repr`, but the same for equal states, whatever their types of number and sequence."""
    if isinstance(state, np.ndarray | np.generic):
        state = state.tolist()
    if isinstance(state, int | float) and state % 1 == 0:
        return str(int(state))
    if isinstance(state, Set):
        return "{" + ", ".join(sorted(map(_written_out, state))) + "}" if state else "set()"
    if not _has_parts(state):
        return repr(state)
    names, texts = _part_names(state), [_written_out(part) for part in parts_of(state)]
    if names is None:
        return f"({', '.join(texts)})"
    if isinstance(state, Mapping):
        return "{" + ", ".join(map("{}: {}".format, map(_written_out, names), texts)) + "}"
    kind = type(state).__qualname__.rpartition("<locals>.")[2]
    return f"{kind}({', '.join(map('{}={}'.format, names, texts))})"


# Numbers


def state_vector(state: State) -> Floats:
    """Copy the numbers of a state into one flat vector."""
    if isinstance(state, np.ndarray) and state.dtype.kind in "biuf":
        return state.astype(np.float64).ravel()
    return np.array(_numbers(state), np.float64)


def write_numbers(state: State, out: Floats, row: int = 0, column: int = 0) -> int:
    """Write a state's numbers into a vector, or along a row of a matrix. It also compiles.

    Return the column after the last number. Nothing is written beyond the array, so a caller
    compares the result with its width.
    """
    numbers, rows = _numbers(state), out if out.ndim == 2 else out[None]
    if (end := column + len(numbers)) <= rows.shape[1] and row < len(rows):
        rows[row, column:end] = numbers
    return end


def read_numbers(example: State, numbers: Floats) -> State:
    """Return a state of the example's form with a vector's first numbers. It also compiles."""
    return _from_numbers(example, iter(numbers.tolist()))


def _numbers(state: Any) -> list[Any]:
    if isinstance(state, np.ndarray):
        listed = state.ravel().tolist()
        return listed if state.dtype.kind in "biuf" else _numbers(listed)
    if _has_parts(state):
        numbers: list[Any] = []
        for part in parts_of(state):
            numbers += [part] if type(part) in _NUMBERS else _numbers(part)
        return numbers
    if isinstance(state, Enum) and not isinstance(state, int):
        return [_position(state)]
    if hasattr(state, "__array__") and not isinstance(state, str | bytes):
        return _numbers(np.asarray(state))
    if hasattr(state, "__float__") and not isinstance(state, str | bytes):
        return [float(state)]
    raise InputError(
        f"the state holds {state!r:.80}, which is no number; make states of numbers, arrays, "
        "tuples, dictionaries and dataclasses, or give the simulator features"
    )


def _from_numbers(example: Any, numbers: Iterator[float]) -> State:
    if isinstance(example, np.ndarray):
        array = np.fromiter(numbers, np.float64, example.size).reshape(example.shape)
        is_exact = example.dtype.kind == "f" or (array.astype(example.dtype) == array).all()
        return array.astype(example.dtype) if is_exact else array
    if _has_parts(example):
        return rebuilt(example, [_from_numbers(part, numbers) for part in parts_of(example)])
    number = next(numbers)
    if isinstance(example, Enum):
        kind = type(example)
        return kind(int(number)) if isinstance(example, int) else list(kind)[int(number)]
    if isinstance(example, bool | np.bool_) and number in (0, 1):
        return bool(number)
    is_whole = isinstance(example, int | np.integer | np.bool_) and number.is_integer()
    return int(number) if is_whole else number


def _number_names(state: Any, stem: str) -> Iterator[str]:
    if isinstance(state, np.ndarray):
        state = state.ravel().tolist() if state.ndim else state.item()
    if not _has_parts(state):
        yield stem
        return
    parts = parts_of(state)
    for name, part in zip(_part_names(state) or range(len(parts)), parts, strict=True):
        yield from _number_names(part, f"{stem}_{name}" if stem else str(name))


def _position(member: Enum) -> int:
    return list(type(member)).index(member)


# States that are an observation and a mask of actions, as some environments give


def has_mask(state: State) -> bool:
    return (
        isinstance(state, tuple) and len(state) == 2 and getattr(state[1], "dtype", 0) == np.bool_
    )


def observed(state: State) -> Label:
    """Return a state's label, without the mask of actions that an environment adds to it."""
    return state_label(state[0] if has_mask(state) else state)


def flat_mask(mask: Any, options: Sequence[int] | None) -> Bools:
    """Return one boolean for each option of each choice, from a mask in any of its usual forms."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask, key=str)]
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        mask = np.concatenate([flat_mask(part, None) for part in mask if part is not None])
    flags = np.array(mask, bool).ravel()
    if options and 2 * len(flags) == sum(options) == 2 * len(options):
        # Of binary choices, it says which may be 1.
        return np.column_stack([np.ones_like(flags), flags]).ravel()
    return flags


class MaskReader:
    """Finds the mask at the end of a state, whether or not the state has been flattened."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __call__(self, state: State) -> Bools:
        return state[1] if has_mask(state) else state_vector(state)[-self._count :] != 0


# Parts


def rebuilt(example: Any, parts: Sequence[Any]) -> State:
    """Return a container of the example's kind that holds other parts."""
    if isinstance(example, _SEQUENCES):
        return getattr(example, "_make", type(example))(parts)
    state = (
        dict(example)
        if isinstance(example, Mapping) and not isinstance(example, dict)
        else copy.copy(example)
    )
    for name, part in zip(_part_names(example) or (), parts, strict=True):
        if isinstance(state, dict):
            state[name] = part
        else:
            object.__setattr__(state, name, part)  # as a frozen dataclass does itself
    return state


def _has_parts(state: Any) -> bool:
    return isinstance(state, (*_SEQUENCES, Mapping)) or hasattr(type(state), "__dataclass_fields__")


def parts_of(state: Any) -> Sequence[Any]:
    """Return the items of a sequence, or the values of a record, in their fixed order."""
    if isinstance(state, _SEQUENCES):
        return state
    if isinstance(state, Mapping):
        return [state[key] for key in sorted(state, key=str)]
    return [getattr(state, name) for name in _field_names(state)]


def _part_names(state: Any) -> tuple[Any, ...] | None:
    """Return a record's keys or fields, and None for anything else."""
    if isinstance(state, Mapping):
        return tuple(sorted(state, key=str))
    return _field_names(state) if is_dataclass(state) else getattr(state, "_fields", None)


def _field_names(state: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(state))


def _form(state: Any, is_whole: Callable[[Any], bool] = lambda _: False) -> Any:
    """Describe a state's records, which its label leaves out. None means that it has none.

    A form is a pair: the keys or the class, and the forms of the parts, by position. Records
    that `is_whole` accepts are passed over.
    """
    if type(state) in _PLAIN or not _has_parts(state) or is_whole(state):
        return None
    parts = parts_of(state)
    nested = () if _PLAIN.issuperset(map(type, parts)) else enumerate(parts)
    inner = {at: form for at, part in nested if (form := _form(part, is_whole))}
    if isinstance(state, Mapping):
        return _part_names(state), inner
    if _part_names(state) is not None:
        return type(state), inner
    return (None, inner) if inner else None


def _with_zero_counts(state: Any, example: Any) -> State:
    """Put back the keys that a `Counter` drops when their counts reach zero."""
    if isinstance(state, Counter) and isinstance(example, Mapping):
        return dict.fromkeys(example, 0) | state
    if not (_has_parts(state) and _has_parts(example)) or len(parts_of(state)) != len(
        parts_of(example)
    ):
        return state
    return rebuilt(state, list(map(_with_zero_counts, parts_of(state), parts_of(example))))
