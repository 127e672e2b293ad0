"""Dataclasses, and dictionaries whose keys are text, as values in compiled code.

Like a tuple, such a record needs no memory, and never changes. `passes` turns a change to a local
record into a new one. Importing this module registers the types.
"""

import inspect
import operator
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed, lower_constant
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import (
    NativeValue,
    box,
    infer_getattr,
    intrinsic,
    lower_cast,
    lower_getattr_generic,
    models,
    overload_method,
    register_model,
    typeof_impl,
    unbox,
)

from nearsight.jit.lowering import INLINED, by_type, compiled_form, defined

DICTIONARY = "dict"
# For each operator, the methods that answer it with the instance on the left, and on the right.
_OPERATORS = {
    operator.lt: ("__lt__", "__gt__"),
    operator.le: ("__le__", "__ge__"),
    operator.gt: ("__gt__", "__lt__"),
    operator.ge: ("__ge__", "__le__"),
    **dict.fromkeys((operator.add, operator.iadd), ("__add__", "__radd__")),
    **dict.fromkeys((operator.sub, operator.isub), ("__sub__", "__rsub__")),
    **dict.fromkeys((operator.mul, operator.imul), ("__mul__", "__rmul__")),
    **dict.fromkeys((operator.truediv, operator.itruediv), ("__truediv__", "__rtruediv__")),
}


class RecordClass(NamedTuple):
    """A dataclass, the name that saved code knows it by, and what compiles its methods."""

    kind: str
    cls: type
    convert: Callable[[Any], Any]

    def registered(self) -> "RecordClass":
        _classes[self.kind] = self
        if any(name in vars(self.cls) for names in _OPERATORS.values() for name in names):
            _add_operators()
        return self


_classes: dict[str, RecordClass] = {}


class RecordType(types.Type):
    """The class of a record, and the type of each member. Numbers widen as they do in tuples."""

    def __init__(self, kind: str, members: Iterable[tuple[str, Any]]) -> None:
        self.kind, self.members = kind, {name: types.unliteral(one) for name, one in members}
        super().__init__(f"{kind}{self.members}")

    @property
    def key(self) -> Any:
        return self.kind, *self.members.items()

    @property
    def as_tuple(self) -> Any:
        return types.Tuple(list(self.members.values()))

    def is_like(self, other: Any) -> bool:
        is_record = isinstance(other, RecordType)
        return is_record and self.kind == other.kind and self.members.keys() == other.members.keys()

    def unify(self, context: Any, other: Any) -> Any:
        if not self.is_like(other):
            return None
        names = min(list(self.members), list(other.members))
        unified = [context.unify_pairs(self.members[name], other.members[name]) for name in names]
        return None if None in unified else record_type(self.kind, zip(names, unified, strict=True))

    def can_convert_to(self, context: Any, other: Any) -> Any:
        if not self.is_like(other):
            return None
        ways = [context.can_convert(one, other.members[name]) for name, one in self.members.items()]
        return None if None in ways else max([Conversion.safe, *ways])


class DictionaryType(RecordType):
    pass


class DataclassType(RecordType):
    pass


def record_type(kind: str, members: Iterable[tuple[str, Any]]) -> RecordType:
    return (DictionaryType if kind == DICTIONARY else DataclassType)(kind, members)


def members_of(value: Any) -> dict[str, Any] | None:
    """Return the members of a Python value, if it is a record."""
    if type(value) is dict and all(type(key) is str for key in value):
        return value
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return None


def type_of(value: Any, kind_of: Callable[[type], str]) -> Any:
    """Like `numba.typeof`, for values that may hold records. Every integer has 64 bits."""
    if type(value) is int:
        return types.int64
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([type_of(one, kind_of) for one in value], type(value))
    if (members := members_of(value)) is None:
        return numba.typeof(value)
    kind = DICTIONARY if type(value) is dict else kind_of(type(value))
    return record_type(kind, [(name, type_of(one, kind_of)) for name, one in members.items()])


class Constant:
    """A record that compiled code reads from a global, with its members converted."""

    def __init__(self, kind: str, members: dict[str, Any]) -> None:
        self.members, self.numba_type = members, None
        with suppress(ValueError):  # It holds something that has no type.
            self.numba_type = record_type(
                kind, zip(members, map(numba.typeof, members.values()), strict=True)
            )


typeof_impl.register(Constant)(lambda constant, _: constant.numba_type)


def unify_constants(items: tuple[Any, ...]) -> None:
    """Give records one type if they can have one, so that a tuple of them can be indexed."""
    if items and all(isinstance(one, Constant) and one.numba_type for one in items):
        shared = cpu_target.typing_context.unify_types(*(one.numba_type for one in items))
        for one in items:
            one.numba_type = shared or one.numba_type


# Storage


class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: RecordType) -> None:
        super().__init__(manager, kind, [(f"m{at}", one) for at, one in enumerate(kind.as_tuple)])


def unpacked(builder: Any, kind: RecordType, value: Any) -> dict[str, Any]:
    """Emit the reading of a record's members."""
    return {name: builder.extract_value(value, at) for at, name in enumerate(kind.members)}


def _packed(context: Any, builder: Any, kind: RecordType, values: Iterable[Any]) -> Any:
    return cgutils.make_anonymous_struct(builder, list(values), context.get_value_type(kind))


@lower_cast(RecordType, RecordType)
def _cast(context: Any, builder: Any, given: RecordType, wanted: RecordType, value: Any) -> Any:
    values = unpacked(builder, given, value)
    cast = (
        context.cast(builder, values[name], given.members[name], one)
        for name, one in wanted.members.items()
    )
    return _packed(context, builder, wanted, cast)


@lower_constant(RecordType)
def _constant(context: Any, builder: Any, kind: RecordType, constant: Constant) -> Any:
    values = [
        context.get_constant_generic(builder, one, constant.members[name])
        for name, one in kind.members.items()
    ]
    return impl_ret_borrowed(context, builder, kind, _packed(context, builder, kind, values))


def _python_values(names: list[str], record: Any) -> tuple[Any, ...]:
    return tuple(record[name] if type(record) is dict else getattr(record, name) for name in names)


def _python_record(kind: str, names: list[str], values: tuple[Any, ...]) -> Any:
    if kind == DICTIONARY:
        return dict(zip(names, values, strict=True))
    record: Any = object.__new__(_classes[kind].cls)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(record, name, value)
    return record


def _call_python(c: Any, function: Any, argument: Any) -> Any:
    loaded = c.pyapi.unserialize(c.pyapi.serialize_object(function))
    result = c.pyapi.call_function_objargs(loaded, [argument])
    c.pyapi.decref(loaded)
    return result


def _unbox(kind: RecordType, record: Any, c: Any) -> Any:
    values = _call_python(c, partial(_python_values, list(kind.members)), record)
    native = c.unbox(kind.as_tuple, values)
    c.pyapi.decref(values)
    parts = cgutils.unpack_tuple(c.builder, native.value, len(kind.members))
    return NativeValue(_packed(c.context, c.builder, kind, parts), native.is_error, native.cleanup)


def _box(kind: RecordType, value: Any, c: Any) -> Any:
    parts = unpacked(c.builder, kind, value).values()
    values = c.box(kind.as_tuple, c.context.make_tuple(c.builder, kind.as_tuple, list(parts)))
    record = _call_python(c, partial(_python_record, kind.kind, list(kind.members)), values)
    c.pyapi.decref(values)
    return record


for _family in (DictionaryType, DataclassType):
    register_model(_family)(_Model)
    unbox(_family)(_unbox)
    box(_family)(_box)


# Making and changing


@cache
def maker(kind: str, names: tuple[str, ...]) -> Any:
    """Return the compiled function from a tuple of values to a record."""

    @intrinsic
    def make(_: Any, values: Any) -> Any:
        made = record_type(kind, zip(names, values, strict=True))

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            parts = cgutils.unpack_tuple(builder, arguments[0], len(names))
            return impl_ret_borrowed(context, builder, made, _packed(context, builder, made, parts))

        return made(made.as_tuple), emit

    return make


@intrinsic
def values_of(_: Any, record: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = list(unpacked(builder, record, arguments[0]).values())
        values = context.make_tuple(builder, record.as_tuple, parts)
        return impl_ret_borrowed(context, builder, record.as_tuple, values)

    return record.as_tuple(record), emit


@intrinsic
def merged(_: Any, old: Any, changes: Any) -> Any:
    """Return a record with some members replaced. Only a dictionary takes new ones."""
    if not (isinstance(old, RecordType) and isinstance(changes, DictionaryType)):
        return None
    new = record_type(old.kind, (old.members | changes.members).items())

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = unpacked(builder, old, arguments[0]) | unpacked(builder, changes, arguments[1])
        record = _packed(context, builder, new, values.values())
        return impl_ret_borrowed(context, builder, new, record)

    return (new(old, changes), emit) if old.kind == DICTIONARY or old.is_like(new) else None


def _for_each_key(record: Any, key: Any, parameters: str, result: str, missing: str) -> Any:
    """Return a function that gives `result` for the member that `key` names, which is at `{0}`."""
    names = list(record.members)
    is_known = isinstance(key, types.StringLiteral)
    if is_known and key.literal_value in names:
        lines = [f"return {result.format(names.index(key.literal_value))}"]
    else:
        tried = enumerate(() if is_known else names)
        lines = [
            *(f"if key == {name!r}: return {result.format(at)}" for at, name in tried),
            missing,
        ]
    makers = {f"only_{at}": maker(DICTIONARY, (name,)) for at, name in enumerate(names)}
    return defined(parameters, *lines, values_of=values_of, merged=merged, **makers)


def stored(record: Any, key: Any, value: Any) -> Any:
    """Return the record after ``record[key] = value``. Anything else is changed in place."""
    if not isinstance(record, RecordType):
        return defined("record, key, value", "record[key] = value", "return record")
    if isinstance(key, types.StringLiteral):
        only = maker(DICTIONARY, (key.literal_value,))
        return lambda record, key, value: merged(record, only((value,)))
    changed = "merged(record, only_{0}((value,)))"
    return _for_each_key(record, key, "record, key, value", changed, "raise KeyError")


compiled_form(stored, prefer_literal=True)(stored)


@by_type
def deep_copy(value: Any) -> Any:
    if isinstance(value, RecordType):
        make = maker(value.kind, tuple(value.members))
        return lambda value: make(deep_copy(values_of(value)))
    if type(value) in (types.Tuple, types.UniTuple):
        parts = "".join(f"deep_copy(value[{at}]), " for at in range(len(value)))
        return defined("value", f"return ({parts})", deep_copy=deep_copy)
    if isinstance(value, types.List) and value.dtype.mutable:
        return lambda value: [deep_copy(item) for item in value]
    return lambda value: shallow_copy(value)


@by_type
def shallow_copy(value: Any) -> Any:
    return (lambda value: value.copy()) if value.mutable else lambda value: value


# Dictionaries


@compiled_form(operator.getitem, prefer_literal=True)
def _item(record: Any, key: Any) -> Any:
    if isinstance(record, DictionaryType):
        return _for_each_key(record, key, "record, key", "values_of(record)[{0}]", "raise KeyError")
    return None


@compiled_form(operator.contains)
def _contains(record: Any, key: Any) -> Any:
    if isinstance(record, DictionaryType):
        return _for_each_key(record, key, "record, key", "True", "return False")
    return None


@compiled_form(len)
def _length(record: Any) -> Any:
    return (lambda record: len(values_of(record))) if isinstance(record, DictionaryType) else None


def _union(old: Any, changes: Any) -> Any:
    return (lambda old, changes: merged(old, changes)) if isinstance(old, DictionaryType) else None


compiled_form(operator.or_)(_union)
_method = partial(overload_method, DictionaryType, strict=False, jit_options=INLINED)


@_method("get", prefer_literal=True)
def _get(record: Any, key: Any, default: Any = None) -> Any:
    found, parameters = "values_of(record)[{0}]", "record, key, default=None"
    return _for_each_key(record, key, parameters, found, "return default")


@_method("items")
def _items(record: Any) -> Any:
    pairs = "".join(
        f"(names[{at}], values_of(record)[{at}]), " for at in range(len(record.members))
    )
    return defined("record", f"return ({pairs})", names=tuple(record.members), values_of=values_of)


_method("keys")(lambda record: defined("record", "return names", names=tuple(record.members)))
_method("values")(lambda record: lambda record: values_of(record))
_method("copy")(lambda record: lambda record: record)


# Dataclasses


def _compiled_attribute(record: Any, name: str) -> tuple[Any, bool]:
    """Return a class's compiled method or property, or else None; and whether it is a property."""
    _, cls, convert = _classes[record.kind]
    found = inspect.getattr_static(cls, name, None)
    function = found.fget if isinstance(found, property) else found
    return convert(function) if inspect.isfunction(function) else None, function is not found


class _BoundMethod(types.BoundFunction):
    def get_impl_key(self, signature: Any) -> Any:
        return self.typing_key.get_impl_key(signature)


register_model(_BoundMethod)(lambda manager, method: manager[method.this])


@infer_getattr
class _Attributes(AttributeTemplate):
    key = DataclassType

    def generic_resolve(self, record: DataclassType, name: str) -> Any:
        if name in record.members:
            return record.members[name]
        function, is_property = _compiled_attribute(record, name)
        if function is None:
            return None
        if is_property:
            return numba.typeof(function).get_call_type(self.context, (record,), {}).return_type

        class Call(AbstractTemplate):
            key = numba.typeof(function)

            def generic(self, given: Any, named: Any) -> Any:
                return self.key.get_call_type(self.context, (record, *given), named).as_method()

        return _BoundMethod(Call, record)


@lower_getattr_generic(DataclassType)
def _attribute(context: Any, builder: Any, record: DataclassType, value: Any, name: str) -> Any:
    if name in record.members:
        member = unpacked(builder, record, value)[name]
        return impl_ret_borrowed(context, builder, record.members[name], member)
    getter = numba.typeof(_compiled_attribute(record, name)[0])
    signature = getter.get_call_type(context.typing_context, (record,), {})
    return context.get_function(getter, signature)(builder, [value])


@cache
def _add_operators() -> None:
    """Every operation takes longer to compile after this, so it waits until a class needs it."""
    for function, names in _OPERATORS.items():
        compiled_form(function)(_operator_chooser(*names))


def _operator_chooser(on_left: str, on_right: str) -> Callable[..., Any]:
    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, DataclassType) and (method := _compiled_attribute(left, on_left)[0]):
            return lambda left, right: method(left, right)
        if isinstance(right, DataclassType) and (method := _compiled_attribute(right, on_right)[0]):
            return lambda left, right: method(right, left)
        return None

    return choose
