"""What compiled code calls where Numba lacks a function, or has one that differs from Python's.

Most functions here are given the types of a call, and return the body to compile for them.
"""

import copy
import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from nearsight.jit import records
from nearsight.jit.kernel_cache import multiply_add
from nearsight.jit.lowering import by_type, compiled_form, defined, helper

NUMBERS = (types.Integer, types.Float, types.Boolean)

# Numbers


def _are_numbers(*kinds: Any) -> bool:
    return all(isinstance(kind, NUMBERS) for kind in kinds)


def _extreme(builtin: Callable[..., Any], beats: str) -> Any:
    def choose(*given: Any) -> Any:
        is_tuple = len(given) == 1 and isinstance(given[0], types.BaseTuple)
        kinds, items = (given[0], "given[0]") if is_tuple else (given, "given")
        if len(kinds) < 2 or not _are_numbers(*kinds):
            return lambda *given: builtin(*given)
        parts = [f"{items}[{at}]" for at in range(len(kinds))]
        lines = (f"if {part} {beats} best: best = {part}" for part in parts[1:])
        return defined("*given", f"best = {parts[0]}", *lines, "return best")

    choose.__name__ = builtin.__name__
    return by_type(choose)


@by_type
def _sum(items: Any, start: Any = 0) -> Any:
    def by_loop(items: Any, start: Any = 0) -> Any:
        total = start
        for item in items:
            total = total + item
        return total

    if not isinstance(items, types.BaseTuple):
        return by_loop
    terms = "".join(f" + items[{at}]" for at in range(len(items)))
    return defined("items, start=0", f"return start{terms}")


@by_type
def _round(number: Any, ndigits: Any = None) -> Any:
    def whole(number: int, ndigits: int) -> int:
        if ndigits >= 0:
            return number
        unit = 10**-ndigits
        units, rest = divmod(number, unit)
        return unit * (units + (2 * rest > unit or (2 * rest == unit and units % 2 == 1)))

    def real(number: float, ndigits: int) -> float:
        unit = float(10 ** abs(ndigits))
        scaled = number * unit if ndigits >= 0 else number / unit
        if ndigits >= 0:
            lost = multiply_add(number, unit, -scaled)
        else:
            lost = multiply_add(-scaled, unit, number)
        nearest = np.rint(scaled)
        # NumPy rounds the scaled number, and Python the exact one. Types do not show which it is.
        is_disputed = abs(scaled - nearest) == 0.5 and lost * (scaled - nearest) > 0
        if is_disputed or not abs(scaled) < 2.0**52:
            raise ArithmeticError("round meets a near tie; count in whole units")
        return nearest / unit if ndigits >= 0 else nearest * unit

    if ndigits is None:
        is_real = isinstance(number, types.Float)
        return (lambda number: round(number)) if is_real else lambda number: number + 0
    return real if isinstance(number, types.Float) else whole


@helper
def _power(base: Any, exp: Any) -> Any:
    return base**exp


@by_type
def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    if _are_numbers(a, a_min, a_max):
        return lambda a, a_min, a_max: np.minimum(np.maximum(a, a_min), a_max)
    return lambda a, a_min, a_max: np.clip(a, a_min, a_max)


@helper
def _comb(n: int, k: int) -> float:
    """The count is a float, since it soon outgrows 64 bits."""
    if n < 0 or k < 0:
        raise ValueError
    ways = 1.0 * (k <= n)
    for taken in range(min(k, n - k)):
        ways = ways * (n - taken) / (taken + 1)
    if ways == math.inf:
        raise OverflowError
    return ways


@helper
def _factorial(n: int) -> float:
    if not 0 <= n <= 170:
        raise ValueError
    ways = 1.0
    for factor in range(2, n + 1):
        ways *= factor
    return ways


@by_type
def matrix_product(first: Any, second: Any) -> Any:
    """Numba multiplies only arrays of floats."""
    if all(getattr(one, "ndim", 1) == 1 for one in (first, second)):
        return lambda first, second: np.sum(np.asarray(first) * np.asarray(second))
    return lambda first, second: np.dot(np.asarray(first) * 1.0, np.asarray(second) * 1.0)


# Sequences


@by_type
def _any(items: Any) -> Any:
    return lambda items: len([True for item in items if item]) > 0


@by_type
def _all(items: Any) -> Any:
    return lambda items: len([True for item in items if not item]) == 0


@by_type
def _product(*items: Any) -> Any:
    def longer(*items: Any) -> Any:
        rests = _product(*items[1:])
        return [(first, *rest) for first in items[0] for rest in rests]

    return longer if len(items) > 1 else lambda *items: [(first,) for first in items[0]]


@helper
def _min_by_key(pairs: Any) -> Any:
    if not len(pairs):
        raise ValueError
    best, least = pairs[0]
    for item, key in pairs:
        if key < least:
            best, least = item, key
    return best


@helper
def _max_by_key(pairs: Any) -> Any:
    if not len(pairs):
        raise ValueError
    best, greatest = pairs[0]
    for item, key in pairs:
        if key > greatest:
            best, greatest = item, key
    return best


@helper
def _sorted_by_key(pairs: Any, reverse: bool = False) -> Any:
    """An insertion sort, which is stable, and quick to compile."""
    for last in range(1, len(pairs)):
        pair, at = pairs[last], last
        while at and (pairs[at - 1][1] < pair[1] if reverse else pair[1] < pairs[at - 1][1]):
            pairs[at], at = pairs[at - 1], at - 1
        pairs[at] = pair
    return [item for item, _ in pairs]


@cache
def _tuple_maker(length: int) -> Any:
    """A list is taken to be as long as a state. If it is not, the step is played in Python."""

    def make(items: Any) -> Any:
        is_tuple = isinstance(items, types.BaseTuple)
        if not (length or is_tuple):
            return lambda items: list(items)
        count = len(items) if is_tuple else length
        is_indexed = is_tuple or isinstance(items, types.List | types.Array)
        return defined(
            "items",
            f"each = {'items' if is_indexed else 'list(items)'}",
            f"if len(each) != {count}: raise ValueError('a tuple is not as long as a state')",
            f"return ({''.join(f'each[{at}], ' for at in range(count))})",
        )

    return by_type(make)


@by_type
def _listed(items: Any) -> Any:
    """Leave a tuple as it is, since it needs no memory."""
    is_tuple = isinstance(items, types.BaseTuple)
    return (lambda items: items) if is_tuple else lambda items: list(items)


@by_type
def _joined(first: Any, second: Any) -> Any:
    def as_list(first: Any, second: Any) -> Any:
        count = len(first)
        return [
            first[at] if at < count else second[at - count] for at in range(count + len(second))
        ]

    if isinstance(first, types.BaseTuple) and isinstance(second, types.BaseTuple):
        return lambda first, second: first + second
    are_sequences = all(isinstance(one, types.BaseTuple | types.List) for one in (first, second))
    return as_list if are_sequences else None


def _replaced(old: Any, field: Any, new: Any) -> Any:
    """Keep a float a float, so that the states of all branches have one type."""
    if not (isinstance(old, types.BaseNamedTuple) and isinstance(field, types.StringLiteral)):
        return None
    at, parts = old.fields.index(field.literal_value), [f"old.{name}" for name in old.fields]
    parts[at] = "new + 0.0" if isinstance(old[at], types.Float) else "new"
    return defined("old, field, new", f"return kind({', '.join(parts)})", kind=old.instance_class)


compiled_form(_replaced, prefer_literal=True)(_replaced)


@helper
def require_assigned(is_assigned: bool) -> None:
    if not is_assigned:
        raise UnboundLocalError


# By the identity of the function that is called.
REPLACEMENTS = {
    id(function): replacement
    for function, replacement in {
        int: np.int64,
        float: np.float64,
        min: _extreme(min, "<"),
        max: _extreme(max, ">"),
        sum: _sum,
        round: _round,
        pow: _power,
        any: _any,
        all: _all,
        np.clip: _clip,
        np.dot: matrix_product,
        math.comb: _comb,
        math.factorial: _factorial,
        itertools.product: _product,
        copy.copy: records.shallow_copy,
        copy.deepcopy: records.deep_copy,
    }.items()
}


def added_names(length: int) -> dict[str, Any]:
    """Return `tuple`, for states of so many numbers, and the names that `desugaring` uses."""
    used = _joined, _listed, _replaced, matrix_product, _min_by_key, _max_by_key, _sorted_by_key
    named = {f"nearsight_{one.__name__.strip('_')}": one for one in used}
    return {"tuple": _tuple_maker(length), **named}
