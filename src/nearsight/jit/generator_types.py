"""The generators that compiled code draws from. Importing this module registers them.

They work in place on a NumPy generator's SFC64 state, and call NumPy's own C functions. So they
give the same numbers as NumPy, and there is little to compile.
"""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    get_cython_function_address,
    make_attribute_wrapper,
    models,
    overload_method,
    register_jitable,
    register_model,
    typeof_impl,
    unbox,
)

from nearsight.jit import distributions, generators
from nearsight.jit.distributions import CELL, DISTRIBUTIONS, chosen_position, fill_multinomial
from nearsight.jit.generators import WARM_UP, ScenarioGenerator, signature_of
from nearsight.jit.lowering import HELPER, INLINED, by_type, compiled_form, defined, helper

# SFC64's state is three words, a counter, and a word for any unused half of a draw.
_COUNTER, _HALF = 3, 4
# What a scenario needs. NumPy's table for binomial draws follows.
_CURSOR, _END, _WIDTH, _SPARE, _N_MARKS = range(5)
_Marks = ctypes.c_int64 * (_N_MARKS + 20)
_WORDS, _REALS = types.CPointer(types.uint64), types.CPointer(types.float64)
_POINTERS = {
    "bits": types.voidptr,
    "words": _WORDS,
    "starts": _WORDS,
    "cells": _REALS,
    "marks": types.CPointer(types.int64),
    "binomial_table": types.voidptr,
}
_u = np.uint64

binding.load_library_permanently(np.random._generator.__file__)  # type: ignore[attr-defined]
for _name in ("ndtri", "gammaincinv"):
    _address = get_cython_function_address("scipy.special.cython_special", _name)
    binding.add_symbol(f"nearsight_{_name}", _address)


class GeneratorType(types.Type):
    """Draws the numbers that NumPy would."""

    def __init__(self) -> None:
        super().__init__(type(self).__name__)


class ScenarioType(GeneratorType):
    """Draws the numbers that a `ScenarioGenerator` would."""


class _Borrowed:
    """The addresses by which compiled code works on a generator, for as long as that lives."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._marks, interface = _Marks(), rng.bit_generator.ctypes
        self.bits, self.words = interface.bit_generator.value, interface.state_address
        self.marks = ctypes.addressof(self._marks)
        self.binomial_table = self.marks + 8 * _N_MARKS
        self.cells = self.starts = 0
        self.is_scenario = isinstance(rng, ScenarioGenerator)
        if isinstance(rng, ScenarioGenerator):
            self._marks[_WIDTH], self._marks[_SPARE] = rng.width, len(rng.table) - 1
            self.cells, self.starts = rng.table.ctypes.data, rng.starts.ctypes.data


def borrowed(rng: np.random.Generator) -> _Borrowed:
    """Return what to pass to compiled code for a generator."""
    if not isinstance(rng, ScenarioGenerator):
        return _Borrowed(rng)
    rng.borrowed = rng.borrowed or _Borrowed(rng)
    return rng.borrowed


typeof_impl.register(_Borrowed)(
    lambda rng, _: (ScenarioType if rng.is_scenario else GeneratorType)()
)


def _unbox(kind: Any, rng: Any, c: Any) -> Any:
    struct = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    for name in _POINTERS:
        address = c.pyapi.object_getattr_string(rng, name)
        pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), getattr(struct, name).type)
        setattr(struct, name, pointer)
        c.pyapi.decref(address)
    return NativeValue(struct._getvalue())


class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, list(_POINTERS.items()))


for _kind in (GeneratorType, ScenarioType):
    register_model(_kind)(_Model)
    unbox(_kind)(_unbox)
for _name in _POINTERS:
    make_attribute_wrapper(GeneratorType, _name, _name)


def _method(choose: Callable[..., Any]) -> Any:
    """Add a method. `choose` has its name and signature, is given types, and returns the body."""
    name = choose.__name__.strip("_")
    return overload_method(GeneratorType, name, strict=False, jit_options=INLINED)(choose)


def _is_absent(argument: Any) -> bool:
    return argument is None or isinstance(argument, types.NoneType | types.Omitted)


# Bits and scenarios


@helper
def _next_word(words: Any) -> Any:
    a, b, c = words[0], words[1], words[2]
    drawn = a + b + words[_COUNTER]
    words[0], words[1] = b ^ (b >> _u(11)), c + (c << _u(3))
    words[2] = ((c << _u(24)) | (c >> _u(40))) + drawn
    words[_COUNTER] += _u(1)
    return drawn


@helper
def _next_double(words: Any) -> Any:
    return np.int64(_next_word(words) >> _u(11)) * 2.0**-53


@compiled_form(generators.reseed)
def _reseed(*_: Any) -> Any:
    def reseed(rng: Any, first: int, second: int, third: int) -> None:
        words = rng.words
        words[0], words[1], words[2], words[_COUNTER], words[_HALF] = first, second, third, 1, 0
        for _ in range(WARM_UP):
            _next_word(words)

    return reseed


@_method
def _begin(rng: Any, scenario: Any) -> Any:
    def begin(rng: Any, scenario: int) -> None:
        words, marks = rng.words, rng.marks
        for index in range(_HALF):
            words[index] = rng.starts[scenario * _HALF + index]
        words[_HALF], marks[_CURSOR] = 0, scenario * marks[_WIDTH]
        marks[_END] = marks[_CURSOR] + marks[_WIDTH]

    return begin


@_method
def _next_cell(rng: Any) -> Any:
    def next_cell(rng: Any) -> int:
        marks = rng.marks
        cell = marks[_CURSOR]
        marks[_CURSOR] = cell + 1
        if cell < marks[_END]:
            return CELL * cell
        at = CELL * marks[_SPARE]
        rng.cells[at], rng.cells[at + 1] = _next_double(rng.words), np.nan
        return at

    return next_cell


# Distributions

_real, _whole = types.float64, types.int64
_ndtri = types.ExternalFunction("nearsight_ndtri", _real(_real, types.intc))
_gammaincinv = types.ExternalFunction("nearsight_gammaincinv", _real(_real, _real, types.intc))
compiled_form(distributions.normal_quantile)(lambda _: lambda level: _ndtri(level, 0))
compiled_form(distributions.gamma_quantile)(lambda *_: lambda a, level: _gammaincinv(a, level, 0))
for _part in distributions.PARTS:
    register_jitable(**(HELPER if "quantile" in _part.__name__ else INLINED))(_part)


def _numpys(name: str, result: Any, *parameters: Any) -> Any:
    return types.ExternalFunction(f"random_{name}", result(types.voidptr, *parameters))


_bounded = _numpys("bounded_uint64", _whole, _whole, _whole, _whole, types.uint8)
_binomial = _numpys("binomial", _whole, _real, _whole, types.voidptr)
_hypergeometric = _numpys("hypergeometric", _whole, _whole, _whole, _whole)
_interval = _numpys("interval", _whole, _whole)
# The draws whose C functions do not take the method's parameters as floats, or are slower.
_SPECIAL_DRAWS = {
    "random": "_next_double(rng.words)",
    "uniform": "low + (high - low) * _next_double(rng.words)",
    "between": "_bounded(rng.bits, np.int64(low), np.int64(high) - np.int64(low) - 1, 0, 0)",
    "binomial": "_binomial(rng.bits, p, np.int64(n), rng.binomial_table)",
    "hypergeometric": "_hypergeometric(rng.bits, ngood, nbad, nsample)",
}


@by_type
def _entry(parameter: Any, index: Any, count: Any) -> Any:
    """Return a parameter's value for one of `count` draws."""

    def of_vector(parameter: Any, index: int, count: int) -> Any:
        if len(parameter) != count:
            raise ValueError("the parameters of a draw must have one length")
        return parameter[index]

    is_number = isinstance(parameter, types.Number)
    return (lambda parameter, index, count: parameter) if is_number else of_vector


def _add_distribution(name: str, distribution: distributions.Distribution) -> None:
    signature = signature_of(distribution)
    names = list(signature.parameters)[:-1]
    parameters, listed = f"rng, {str(signature)[1:-1]}", ", ".join(names)
    kind = _whole if distribution.kind is int else _real
    scope = globals() | {
        "kind": kind,
        "is_valid": helper(distribution.is_valid),
        "invert": distribution.invert and helper(distribution.invert),
        "numpys": _numpys(name, kind, *[_real] * len(names)),
    }

    def choose(rng: Any, *given: Any, **named: Any) -> Any:
        passed = signature.bind(*given, **named).arguments
        vectors = [one for one in names if hasattr(passed.get(one), "iterator_type")]
        if vectors or not _is_absent(passed.get("size")):
            size = f"len({vectors[0]})" if _is_absent(passed.get("size")) else "size"
            entries = ", ".join(f"_entry({one}, at, out.size)" for one in names)
            fill = f"for at in range(out.size): out.flat[at] = rng.{name}({entries})"
            return defined(parameters, f"out = np.empty({size}, kind)", fill, "return out", **scope)
        draw = _SPECIAL_DRAWS.get(name, f"numpys(rng.bits, {listed})")
        if isinstance(rng, ScenarioType) and distribution.invert:
            draw = f"kind(invert(rng, {listed}))"
        check = f"if not is_valid({listed}): raise ValueError('rng.{name} has a bad parameter')"
        return defined(parameters, check if names else "", f"return {draw}", **scope)

    choose.__signature__ = inspect.signature(defined(parameters, "pass"))  # type: ignore[attr-defined]
    choose.__name__ = name
    _method(choose)


for _name, _distribution in DISTRIBUTIONS.items():
    _add_distribution(_name, _distribution)


@_method
def _integers(rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False) -> Any:
    def below(rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False) -> Any:
        return rng.between(0, low + endpoint, size)

    def apart(rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False) -> Any:
        return rng.between(low, high + endpoint, size)

    def tops(rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False) -> Any:
        return rng.between(low, np.asarray(high) + endpoint, size)

    if _is_absent(high):
        return below
    return tops if isinstance(high, types.List | types.BaseTuple) else apart


@_method
def _choice(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    def number(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        return chosen_position(rng, a, p)

    def item(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        return a[chosen_position(rng, len(a), p)]

    return (number if isinstance(a, types.Integer) else item) if _is_absent(size) else None


@_method
def _multinomial(rng: Any, n: Any, pvals: Any) -> Any:
    return lambda rng, n, pvals: fill_multinomial(rng, n, pvals, np.zeros(len(pvals), np.int64))


@_method
def _shuffle(rng: Any, x: Any) -> Any:
    def shuffle(rng: Any, x: Any) -> None:
        for last in range(len(x) - 1, 0, -1):
            other = _interval(rng.bits, last)
            x[last], x[other] = x[other], x[last]

    return shuffle if getattr(x, "ndim", 1) == 1 else None


@_method
def _permutation(rng: Any, x: Any) -> Any:
    items = "np.arange(x)" if isinstance(x, types.Integer) else "np.asarray(x).copy()"
    return defined("rng, x", f"items = {items}", "rng.shuffle(items)", "return items", np=np)
