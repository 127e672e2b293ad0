"""Compile a plain function with Numba, together with every plain function that it calls.

The user's own functions are never changed: Numba is given copies that see converted globals.
"""

import inspect
import re
import sys
import uuid
from collections.abc import Callable, Set
from contextvars import ContextVar, copy_context
from dataclasses import is_dataclass
from enum import Enum
from functools import cache, partial
from itertools import chain
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from nearsight.core import states
from nearsight.jit.desugaring import desugared
from nearsight.jit.digest import (
    digest,
    enclosed_values,
    holds_settings,
    is_users,
    referenced_values,
    used_globals,
)
from nearsight.jit.forms import COMPILED_FORMS, Ragged

# Numba has its own versions of these libraries' functions, or `overloads` has.
_LIBRARIES = {"numba", "numpy", "scipy", "random", "math", "cmath", "builtins", "_operator"}
_LIBRARIES |= {"_heapq", "copy", "dataclasses", "itertools"}
_LONGEST_TUPLE, _LONGEST_INLINED = 100, 600
_THIS_PROCESS = uuid.uuid4().hex
# By `code_key`. Each is kept with its original, so that no identity in its key is used again.
_copies: dict[tuple[str, bool], tuple[Any, Any]] = {}
# The length of the tuples that the code being compiled makes from lists.
_tuple_length = ContextVar("tuple_length", default=0)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of `function` that checks bounds and releases the GIL.

    It compiles when first called, with the values that globals and closures have now.
    """
    return _compiled_copy(function, entry=True)


def compiled_once(function: Callable[..., Any], state: Any = None) -> Callable[..., Any]:
    """Like `compiled`, but keep the machine code for later processes, and pass on generators.

    Only the first argument may change its type between calls. A generator must be SFC64.
    `state` shows how long the function's tuples are.
    """
    from nearsight.jit.entries import Entry

    context = copy_context()
    context.run(_tuple_length.set, _longest_flat_tuple(state))
    made = context.run(compiled, function)
    if inspect.isfunction(made):  # NUMBA_DISABLE_JIT is set.
        return function
    return Entry(made, context, cache(lambda cls: context.copy().run(converted, cls).kind))


def _longest_flat_tuple(state: Any) -> int:
    if isinstance(state, dict) or is_dataclass(state):
        return max(map(_longest_flat_tuple, states.parts_of(state)), default=0)
    if not isinstance(state, tuple):
        return 0
    return max(map(_longest_flat_tuple, state), default=0) or len(state)


def code_key(value: Any) -> str:
    """Identify all that `compiled` freezes, so that equal keys can share machine code."""
    return digest(value, _frozen_parts)


def _frozen_parts(value: Any) -> list[Any] | None:
    if getattr(value, "__func__", None) is states.StateCodec.write_numbers:
        return [states.write_numbers]
    if function := _source(value):
        names, owner = list(used_globals(function)), getattr(function, "bound_to", None)
        return [function.__code__, names, referenced_values(function), owner]
    match value:
        case CodeType():
            body = value.co_code, value.co_exceptiontable, value.co_consts, value.co_argcount
            return [*body, value.co_names, value.co_varnames, value.co_freevars]
        case ModuleType():
            return [value.__name__]
        case tuple():
            return [getattr(value, "_fields", None), *value]
        case Set():
            return [list(value)]  # A loop over it is compiled in this order.
        case np.dtype() | slice() | Enum():
            return [repr(value)]
        case type() if issubclass(value, tuple):
            return [getattr(value, name, None) for name in ("_fields", "_field_defaults")]
        case type() if issubclass(value, Enum):
            return [repr(list(value))]
        case type() if is_users(value) and not hasattr(value, "class_type"):
            return None
        case type() if is_dataclass(value):
            return [
                _source_file(value.__module__),
                *filter(COMPILED_FORMS.__contains__, filter(_source, vars(value).values())),
            ]
        case staticmethod() | classmethod():
            return [value.__func__]
        case MethodType() if holds_settings(value.__self__):
            return [value.__func__, value.__self__]
    if holds_settings(value) and not isinstance(value, dict):
        return [type(value), object.__getstate__(value)]
    if not callable(value) or isinstance(value, partial):
        return None
    home = str(getattr(value, "__module__", None) or type(value).__module__)
    if (package := home.split(".")[0]) == "nearsight":  # a kernel, or a function with an overload
        function = getattr(value, "py_func", None)
        code = function and [function.__code__, referenced_values(function)]
        return [_source_file(home), getattr(value, "__name__", None), code]
    if package in _LIBRARIES and not hasattr(value, "_dispatcher"):
        return [home, getattr(value, "__name__", None) or repr(value)]
    # Whatever else can be called may hide anything, and is only equal to itself.
    return [_THIS_PROCESS, id(value)]


@cache
def _source_file(module: str) -> str:
    return digest(Path(str(sys.modules[module].__file__)).read_bytes())


def obstacle(error: Exception) -> str:
    """Pick the cause and the place out of one of Numba's long reports."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    causes = [line for line in lines if not line.startswith(("Failed in", "- ", "During"))]
    cause = causes[0] if causes else type(error).__name__
    if cause.startswith("No implementation") and (call := re.search(r">>> (.+)", text)):
        cause = f"Numba has no {call[1]}"
    if re.match(r"Numba has no (write|read)_numbers\(.*Enum<", cause):
        cause = "a state holds an Enum; use whole numbers in its place"
    if types := re.match(r"Cannot unify (.+) for 'state", cause):
        cause = f"states come in two types, {types[1]}; give them one"
    cause = re.sub(r"of type Module\(<module ('.+?').*", r"of module \1", cause)[:200].rstrip(":.")
    for file, line in re.findall(r'File "(.+?)", line (\d+)', text):
        if not re.search(r"(^|/)(numba|nearsight/(jit|simulation))/", Path(file).as_posix()):
            return f"{cause} ({Path(file).name}, line {line})"
    return cause


def _source(value: Any) -> Any:
    """Return the plain function to compile for `value`, if there is one."""
    if type(value).__name__ == "CPUDispatcher" and value not in COMPILED_FORMS:
        value = value.py_func  # compiled again, to check its bounds
    if isinstance(value, FunctionType) and str(value.__module__).split(".")[0] not in _LIBRARIES:
        return COMPILED_FORMS.get(value, value)
    return None


def _compiled_copy(function: Any, *, entry: bool = False) -> Any:
    """Return the copy that Numba compiles. Python can call it only if it is an `entry`."""
    from numba import njit

    from nearsight.jit.overloads import added_names
    from nearsight.jit.passes import RewritingPipeline

    length = _tuple_length.get()
    if (key := (f"{code_key(function)}_{length}", entry)) not in _copies:
        scope = {"__name__": __name__, **added_names(length)}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        code, defaults = _all_positional(function)
        copy = FunctionType(code, scope, None, defaults, cells)
        # Saved machine code is found by this name, so other code must have another.
        copy.__qualname__ = f"{function.__name__}_{key[0]}"
        vars(copy)["convert"] = converted
        vars(copy).update({"bound_to": function.bound_to} if hasattr(function, "bound_to") else {})
        is_small = not entry and len(function.__code__.co_code) < _LONGEST_INLINED
        options = {
            "forceinline": is_small,
            "no_cpython_wrapper": not entry,
            "no_cfunc_wrapper": True,
        }
        # Registered before its globals are converted, because it may be one of them.
        made = njit(copy, boundscheck=True, nogil=True, pipeline_class=RewritingPipeline, **options)
        _copies[key] = made, (function, referenced_values(function))
        scope |= {name: converted(value) for name, value in used_globals(function).items()}
        for cell, value in zip(cells, enclosed_values(function), strict=True):
            cell.cell_contents = converted(value)
    return _copies[key][0]


def _all_positional(function: FunctionType) -> tuple[CodeType, tuple[Any, ...]]:
    """Numba has no keyword-only arguments. A required one among them defaults to None."""
    code = desugared(function.__code__)
    count = code.co_argcount + code.co_kwonlyargcount
    last = map((function.__kwdefaults__ or {}).get, code.co_varnames[code.co_argcount : count])
    defaults = (*(function.__defaults__ or ()), *last)
    return code.replace(co_argcount=count, co_kwonlyargcount=0), defaults


def converted(value: Any, as_record: bool = False) -> Any:
    """Turn a global into the nearest thing that Numba can freeze.

    A dictionary or a dataclass is left for `passes` to read, unless it is wanted as a record.
    """
    from nearsight.jit.records import DICTIONARY, Constant, RecordClass, members_of, unify_constants

    if isinstance(value, type) and is_dataclass(value):
        return RecordClass(f"{value.__name__}_{code_key(value)}", value, converted).registered()
    if as_record and (members := members_of(value)) is not None:
        kind = DICTIONARY if isinstance(value, dict) else converted(type(value)).kind
        return Constant(kind, {name: converted(one, True) for name, one in members.items()})
    if getattr(value, "__func__", None) is states.StateCodec.write_numbers:
        return states.write_numbers  # Compiled states have one type, so there is nothing to check.
    if function := _source(value):
        return _compiled_copy(function)
    if isinstance(value, partial) and (plain := _without_partial(value)):
        return _compiled_copy(plain)
    if isinstance(value, MethodType) and holds_settings(value.__self__):
        return _compiled_copy(_without_self(value))
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is tuple:
        unify_constants(items := tuple(converted(item, True) for item in value))
        return items
    if not isinstance(value, list):
        return value
    if value and all(isinstance(item, int | float) for item in value):
        numbers = np.array(value)  # one type for all, or they could not be indexed
        return tuple(numbers.tolist()) if len(value) <= _LONGEST_TUPLE else numbers
    return _ragged(value) or converted(tuple(value))


def _ragged(groups: list[Any]) -> Ragged | None:
    """Pack sets of numbers or names, or tuples of them too many or too unlike for one type."""
    if not all(type(group) in (tuple, frozenset) for group in groups):
        return None
    lengths, items = [len(group) for group in groups], list(chain(*groups))
    alike = len(set(lengths)) < 2 and frozenset not in map(type, groups)
    if (alike and len(groups) <= _LONGEST_TUPLE) or len(set(map(type, items))) != 1:
        return None
    is_plain = isinstance(items[0], int | float | np.number | str)
    return Ragged(np.array(items), np.cumsum([0, *lengths])) if is_plain else None


def _without_partial(bound: partial[Any]) -> Callable[..., Any] | None:
    """Rewrite a `functools.partial` whose keywords are its function's last arguments."""
    function, leading = bound.func, bound.args
    if not (source := _source(function)):
        return None
    names = list(inspect.signature(source).parameters)
    last = names[len(names) - len(bound.keywords) :]
    if set(last) != set(bound.keywords):
        return None
    trailing = tuple(bound.keywords[name] for name in last)
    return lambda *given: function(*(leading + given + trailing))


def _without_self(method: Any) -> Callable[..., Any]:
    """Rewrite a method as a function, in which `self` is read while compiling."""
    function: Any = FunctionType(
        method.__code__, method.__globals__, None, method.__defaults__, method.__closure__
    )
    function.bound_to, function.__kwdefaults__ = method.__self__, method.__kwdefaults__
    return lambda *given: function(None, *given)


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that runs wholly in Python, so that it can be handed any object."""
    return _opened(function, {})


def _opened(value: Any, copies: dict[Any, FunctionType]) -> Any:
    if not _reaches_kernel(value, set()):
        return value
    plain = getattr(value, "py_func", value)
    if plain not in copies:
        scope, cells = {**plain.__globals__}, tuple(CellType() for _ in plain.__closure__ or ())
        copy = FunctionType(plain.__code__, scope, None, plain.__defaults__, cells)
        # Recorded before its globals are opened, because it may be one of them.
        copy.__kwdefaults__, copies[plain] = plain.__kwdefaults__, copy
        scope |= {name: _opened(each, copies) for name, each in used_globals(plain).items()}
        for cell, each in zip(cells, enclosed_values(plain), strict=True):
            cell.cell_contents = _opened(each, copies)
    return copies[plain]


def _reaches_kernel(value: Any, seen: set[Any]) -> bool:
    if not isinstance(value, FunctionType):
        return type(value).__name__ == "CPUDispatcher"
    if value in seen or not (is_users(value) or value.__module__.startswith("nearsight.")):
        return False
    seen.add(value)
    called = [*used_globals(value).values(), *enclosed_values(value)]
    return any(_reaches_kernel(each, seen) for each in called)
