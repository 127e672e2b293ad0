"""The compiled forms of nearsight's own operations on states, labels and measures.

Importing this module registers them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.cpython.listobj import ListInstance
from numba.extending import intrinsic

from nearsight.core import listed_outcomes
from nearsight.core.states import read_numbers, write_numbers
from nearsight.jit import forms
from nearsight.jit.lowering import compiled_form, defined
from nearsight.jit.overloads import NUMBERS
from nearsight.jit.records import DICTIONARY, DictionaryType, RecordType, values_of


@compiled_form(forms.item_at)
def _item_at(items: Any, position: Any) -> Any:
    def as_list(items: Any, position: int) -> Any:
        return [items.items[at] for at in range(items.starts[position], items.starts[position + 1])]

    def as_it_is(items: Any, position: int) -> Any:
        return items[position]

    return as_list if getattr(items, "instance_class", None) is forms.Ragged else as_it_is


@compiled_form(forms.tuple_like)
def _tuple_like(example: Any, numbers: Any) -> Any:
    items = "".join(f"numbers[{at}], " for at in range(len(example)))
    return defined("example, numbers", f"return ({items})")


@compiled_form(forms.rounded_like)
def _rounded_like(example: Any, numbers: Any) -> Any:
    items = "".join(f"np.int64(np.rint(numbers[{at}])), " for at in range(len(example)))
    return defined("example, numbers", f"return ({items})", np=np)


# A state's numbers


def _parts(kind: Any) -> list[tuple[int, Any]] | None:
    """Return the position and type of each part of a tuple or record, in the codec's order."""
    if not isinstance(kind, RecordType):
        return list(enumerate(kind)) if isinstance(kind, types.BaseTuple) else None
    names = list(kind.members)
    ordered = sorted(names) if kind.kind == DICTIONARY else names
    return [(names.index(name), kind.members[name]) for name in ordered]


def _holds_numbers(kind: Any) -> bool:
    if (parts := _parts(kind)) is not None:
        return all(_holds_numbers(part) for _, part in parts)
    return isinstance(kind.dtype if isinstance(kind, types.Array | types.List) else kind, NUMBERS)


def _for_each_item(
    context: Any, builder: Any, kind: Any, value: Any, emit: Callable[[Any], Any]
) -> None:
    """Emit a loop over the numbers of a list, or of an array in the order of its rows."""
    if isinstance(kind, types.List):
        items = ListInstance(context, builder, kind, value)
        with cgutils.for_range(builder, items.size) as loop:
            emit(items.getitem(loop.index))
        return
    array = context.make_array(kind)(context, builder, value)
    shape = cgutils.unpack_tuple(builder, array.shape)
    with cgutils.loop_nest(builder, shape, cgutils.intp_t) as indices:
        pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
        emit(context.unpack_value(builder, kind.dtype, pointer))


@intrinsic
def _write(_: Any, state: Any, out: Any, row: Any, column: Any) -> Any:
    """Emit the stores in place. This is the innermost loop, and a call would count references."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows, (row, first) = context.make_array(out)(context, builder, values[1]), values[2:]
        height, width = [first.type(1), *cgutils.unpack_tuple(builder, rows.shape)][-2:]
        cursor = cgutils.alloca_once_value(builder, first)
        start = builder.gep(rows.data, [builder.mul(row, width)])
        room = builder.select(builder.icmp_unsigned("<", row, height), width, width.type(0))

        def write(kind: Any, value: Any) -> None:
            if (parts := _parts(kind)) is not None:
                for at, part in parts:
                    write(part, builder.extract_value(value, at))
            elif not isinstance(kind, NUMBERS):
                _for_each_item(context, builder, kind, value, lambda item: write(kind.dtype, item))
            else:
                column = builder.load(cursor)
                with builder.if_then(builder.icmp_signed("<", column, room), likely=True):
                    number = context.cast(builder, value, kind, out.dtype)
                    builder.store(number, builder.gep(start, [column]))
                builder.store(builder.add(column, column.type(1)), cursor)

        write(state, values[0])
        return builder.load(cursor)

    return (types.intp(state, out, types.intp, types.intp), emit) if _holds_numbers(state) else None


@compiled_form(write_numbers)
def _write_numbers(state: Any, out: Any, row: Any = 0, column: Any = 0) -> Any:
    return lambda state, out, row=0, column=0: _write(state, out, row, column)


def _read_number(example: Any, numbers: Any, start: int) -> tuple[Any, int]:
    return numbers[start], start + 1


def _read_items(example: Any, numbers: Any, start: int) -> tuple[Any, int]:
    items = example.copy()
    for at in range(len(items)):
        items[at] = numbers[start + at]
    return items, start + len(items)


def _read_array(example: Any, numbers: Any, start: int) -> tuple[Any, int]:
    array = np.empty(example.shape, example.dtype)
    flat = array.reshape(array.size)
    for at in range(len(flat)):
        flat[at] = numbers[start + at]
    return array, start + len(flat)


@intrinsic
def _read(_: Any, example: Any, numbers: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.get_constant(types.intp, 0)

        def read(kind: Any, value: Any) -> Any:
            nonlocal start
            if (parts := _parts(kind)) is not None:
                for at, part in parts:
                    member = read(part, builder.extract_value(value, at))
                    value = builder.insert_value(value, member, at)
                return value
            reader, made = _read_number, types.float64
            if isinstance(kind, types.Array):
                reader, made = _read_array, kind.copy(layout="C", readonly=False)
            elif isinstance(kind, types.List):
                reader, made = _read_items, kind.copy(reflected=False)
            call = types.Tuple([made, types.intp])(kind, numbers, types.intp)
            pair = context.compile_internal(builder, reader, call, [value, values[1], start])
            start = builder.extract_value(pair, 1)
            return context.cast(builder, builder.extract_value(pair, 0), made, kind)

        return read(example, values[0])

    return (example(example, numbers), emit) if _holds_numbers(example) else None


compiled_form(read_numbers)(lambda *_: lambda example, numbers: _read(example, numbers))


# Measures


def _has_measures(result: Any) -> bool:
    last = result[len(result) - 1] if isinstance(result, types.BaseTuple) and len(result) else None
    if isinstance(last, types.DictType | types.LiteralStrKeyDict):
        raise TypeError("the names of measures must be fixed text")
    return isinstance(last, DictionaryType) and len(result) > 3


@compiled_form(listed_outcomes.plain_length)
def _plain_length(result: Any) -> Any:
    return (lambda result: len(result) - 1) if _has_measures(result) else lambda result: len(result)


@compiled_form(listed_outcomes.fourth_flag)
def _fourth_flag(result: Any) -> Any:
    if not isinstance(result, types.BaseTuple):
        return lambda result: len(result) > 3 and bool(result[3])
    if len(result) - _has_measures(result) > 3:
        return lambda result: bool(result[3])
    return lambda result: False


@compiled_form(listed_outcomes.measure)
def _measure(result: Any, name: Any) -> Any:
    members = result[len(result) - 1].members if _has_measures(result) else {}
    lines = [
        f"if name.key == {listed_outcomes.Name.of(text).key}: "
        + (
            f"return values_of(result[-1])[{at}] + 0.0"
            if isinstance(kind, NUMBERS)
            else "raise TypeError"
        )
        for at, (text, kind) in enumerate(members.items())
    ]
    return defined("result, name", *lines, "return 0.0", values_of=values_of)


@compiled_form(listed_outcomes.with_measures_of)
def _with_measures_of(result: Any, items: Any) -> Any:
    if _has_measures(result):
        return lambda result, items: items + result[-1:]
    return lambda result, items: items
