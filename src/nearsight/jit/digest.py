"""What a user's code depends on, and checksums of it that are the same in a later process."""

import hashlib
import inspect
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

# Lists the parts that identify a value, or returns None to leave that to the rules here.
Parts: TypeAlias = Callable[[Any], list[Any] | None]
_SHOWN_WHOLE = (str, bytes, Number, np.generic, range, PurePath, date, time, timedelta)
# A property may make a new object that has the same property, so they are followed only so far.
_DEEPEST_PROPERTY = 8


def digest(subject: Any, parts: Parts = lambda _: None) -> str:
    """Digest data by value, and a user's functions by their code and what it refers to.

    That includes the present value of each property whose name the code mentions.
    """
    walk = _Walk(parts)
    walk.add(subject)
    for _ in range(_DEEPEST_PROPERTY):
        if not (computed := walk.computed_attributes()):
            break
        walk.add(computed)
    return walk.checksum.hexdigest()[:16]


class _Walk:
    def __init__(self, parts: Parts) -> None:
        self.checksum, self._parts = hashlib.sha256(), parts
        self._seen: dict[int, tuple[int, Any]] = {}
        self._names: set[str] = set()
        self._owners: list[tuple[Any, set[str]]] = []

    def add(self, value: Any) -> None:
        write = self.checksum.update
        if value is None or isinstance(value, _SHOWN_WHOLE):
            write(f"{value!r},".encode())
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            write(f"{value.dtype}{value.shape}".encode())
            write(np.ascontiguousarray(value).view(np.uint8).data)
        elif id(value) in self._seen:
            write(b"<%d>" % self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            if isinstance(value, CodeType):
                self._names.update(value.co_names)
            elif is_users(type(value)):
                self._owners.append((value, set()))
            write(
                getattr(
                    value if callable(value) else None, "__qualname__", type(value).__qualname__
                ).encode()
            )
            for part in self._parts(value) or _parts(value):
                self.add(part)
            write(b"<end>")

    def computed_attributes(self) -> list[Any]:
        """Read what has not been read yet. Its source may be a file, or anything else unseen."""
        found = []
        for owner, read in self._owners:
            for name in sorted(self._names - read):
                if _is_computed(owner, name):
                    with suppress(Exception):
                        found.append((name, getattr(owner, name)))
            read |= self._names
        return found


def _is_computed(owner: Any, name: str) -> bool:
    if name.startswith("__") or name in getattr(owner, "__dict__", ()):
        return False
    if not hasattr(type(owner), name):
        return hasattr(type(owner), "__getattr__")
    found = inspect.getattr_static(owner, name, None)
    return hasattr(found, "__get__") and not isinstance(found, FunctionType)


def _parts(value: Any) -> list[Any]:
    value = getattr(value, "py_func", value) if callable(value) else value
    match value:
        case np.ndarray():
            return value.ravel().tolist()
        case Mapping():
            return list(value.items())
        case list() | tuple() | deque():
            return list(value)
        case set() | frozenset():
            return sorted(map(repr, value))
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case FunctionType() if is_users(value):
            return [value.__code__, referenced_values(value, opens=is_users)]
        case FunctionType():
            return [value.__defaults__, value.__kwdefaults__, list(enclosed_values(value))]
        case property():
            return [value.fget]
        case type():
            return [_attributes(kind) for kind in value.__mro__ if is_users(kind)]
    return _parts_of_object(value)


def _parts_of_object(value: Any) -> list[Any]:
    kind = type(value)
    if hasattr(kind, "tocsr"):
        rows = value.tocsr()
        return [rows.data, rows.indices, rows.indptr]
    if hasattr(kind, "__array__"):  # A table of pandas or Polars, with its labels
        labels: Any = (getattr(value, name, None) for name in ("index", "columns"))
        return [np.asarray(value), *(list(one) for one in labels if hasattr(one, "__len__"))]
    if is_dataclass(value):
        state = _attributes(value) if is_users(kind) else None
        return [kind, *(getattr(value, field.name) for field in fields(value)), state]
    if hasattr(kind, "get_params"):
        return [value.get_params()]
    if isinstance(value, SimpleNamespace) or is_users(kind):
        return [kind, _attributes(value)]
    if hasattr(kind, "rvs") and hasattr(value, "dist"):  # A frozen distribution of SciPy
        return [value.dist.name, value.args, value.kwds]
    owner = getattr(value, "__self__", None)
    return [getattr(value, "__wrapped__", None), None if isinstance(owner, ModuleType) else owner]


def _attributes(owner: Any) -> dict[str, Any]:
    """Leave out Python's own bookkeeping, such as line numbers."""
    return {
        name: value
        for name, value in getattr(owner, "__dict__", {}).items()
        if not name.startswith("__") or (isinstance(value, FunctionType) and name != "__repr__")
    }


def is_users(code: FunctionType | ModuleType | type) -> bool:
    """Tell code that may be edited between runs from that of Python and installed packages."""
    name = str(code.__name__ if isinstance(code, ModuleType) else code.__module__)
    if (package := name.split(".")[0]) == "nearsight" or package in sys.stdlib_module_names:
        return False
    return "site-packages" not in (getattr(sys.modules.get(name), "__file__", None) or "")


def holds_settings(value: Any) -> bool:
    """Whether it is a user's module, class, dictionary or object, for which Numba has no type."""
    if isinstance(value, ModuleType):
        return is_users(value)
    if isinstance(value, type):
        is_typed = issubclass(value, tuple | Enum | BaseException) or hasattr(value, "class_type")
        return is_users(value) and not is_typed
    if isinstance(value, tuple | int | float | str | Enum) or hasattr(type(value), "_numba_type_"):
        return False
    return type(value) in (dict, SimpleNamespace) or is_dataclass(value) or is_users(type(value))


def global_names(code: CodeType) -> Iterator[str]:
    """Yield the globals and attributes that code mentions, its nested functions included."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from global_names(constant)


def used_globals(function: FunctionType) -> dict[str, Any]:
    scope = function.__globals__
    return {name: scope[name] for name in global_names(function.__code__) if name in scope}


def enclosed_values(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        contents = None
        with suppress(ValueError):  # not assigned yet
            contents = cell.cell_contents
        yield contents


def referenced_values(
    function: FunctionType, opens: Callable[[ModuleType], bool] = lambda _: True
) -> list[Any]:
    """List globals, enclosed values and defaults, and what they lead to as in ``pkg.params.X``.

    Only the modules that `opens` accepts are looked into.
    """
    names = set(global_names(function.__code__))
    found = [*used_globals(function).values(), *enclosed_values(function)]
    found += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    opened = set()
    for value in found:  # It grows as modules are opened.
        if isinstance(value, ModuleType) and value not in opened and opens(value):
            opened.add(value)
            found += [vars(value)[name] for name in sorted(names & vars(value).keys())]
    return found


def randomness_of(subject: Any) -> Callable[[], list[Any]]:
    """Return a function that reads the global generators, and any that a user's code can reach."""
    found: list[Any] = []

    def collect(value: Any) -> list[Any] | None:
        owner = value.__self__ if inspect.ismethod(value) or inspect.isbuiltin(value) else value
        if isinstance(owner, np.random.Generator | np.random.RandomState | random.Random):
            found.append(owner)
            return [None]
        return [value.random_state] if hasattr(type(value), "rvs") else None

    def read(generator: Any) -> Any:
        if isinstance(generator, np.random.Generator):
            return pickle.dumps(generator.bit_generator.state)
        if isinstance(generator, np.random.RandomState):
            return pickle.dumps(generator.get_state())
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()

    _Walk(collect).add([random.random, np.random.mtrand._rand, subject])
    return lambda: list(map(read, found))


def makes_generator(function: Any) -> bool:
    """Whether a function's own code makes or seeds a generator."""
    names = set(global_names(function.__code__)) if hasattr(function, "__code__") else set()
    return bool(names & {"default_rng", "RandomState", "Random"}) or {"random", "seed"} <= names
