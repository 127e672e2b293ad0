"""Compile a dictionary of measures to a tuple of pairs ``(key, number)``, which needs no memory.

The keys are constants, so looking one up costs nothing, and a measure that nobody reads is never
computed. Every such dictionary in a function gets the keys of all, so that they have one type.
"""

from collections import defaultdict
from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.extending import overload

from nearsight.jit.measures import Name, fourth_flag, measure, plain_length, with_measures_of
from nearsight.jit.settings_objects import constant_of

_PAIR = types.Tuple((types.int64, types.float64))
_INLINED = {"strict": False, "jit_options": {"forceinline": True}}


def _has_measures(result: Any) -> bool:
    last = result[len(result) - 1] if isinstance(result, types.BaseTuple) and len(result) else None
    if isinstance(last, types.DictType | types.LiteralStrKeyDict):
        raise TypeError("write the dictionary of measures in the function that returns it")
    return isinstance(last, types.UniTuple) and last.dtype == _PAIR and len(result) > 3


@overload(plain_length, **_INLINED)
def _plain_length(result: Any) -> Any:
    return (lambda result: len(result) - 1) if _has_measures(result) else lambda result: len(result)


@overload(fourth_flag, **_INLINED)
def _fourth_flag(result: Any) -> Any:
    if not isinstance(result, types.BaseTuple):
        return lambda result: len(result) > 3 and bool(result[3])
    if len(result) - _has_measures(result) > 3:
        return lambda result: bool(result[3])
    return lambda result: False


@overload(measure, **_INLINED)
def _measure(result: Any, name: Any) -> Any:
    def looked_up(result: Any, name: Any) -> float:
        pairs, found = result[-1], 0.0
        for at in range(len(pairs)):
            if pairs[at][0] == name.key:
                found = pairs[at][1]
        return found

    return looked_up if _has_measures(result) else lambda result, name: 0.0


@overload(with_measures_of, **_INLINED)
def _with_measures_of(result: Any, items: Any) -> Any:
    if _has_measures(result):
        return lambda result, items: items + result[-1:]
    return lambda result, items: items


def _pair(key: int, number: Any) -> tuple[int, float]:
    return key, number + 0.0


@overload(_pair, **_INLINED)
def _compiled_pair(key: Any, number: Any) -> Any:
    return lambda key, number: (key + 0, types.float64(number + 0.0))


@register_pass(mutates_CFG=False, analysis_only=False)
class PackMeasures(FunctionPass):
    """Replace each dictionary that is only ever the fourth or fifth, and last, item of a tuple."""

    _name = "nearsight_pack_measures"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        code._definitions = build_definitions(code.blocks)
        placed = [(block, one) for block in code.blocks.values() for one in block.body]
        uses = defaultdict(list)
        for _, one in placed:
            for variable in one.list_vars():
                if not (isinstance(one, ir.Assign) and variable is one.target):
                    uses[variable.name].append(one)
        found = [
            (block, one, entries)
            for block, one in placed
            if (entries := _entries(code, one)) is not None
            and _only_ends_results(one.target.name, uses, frozenset())
        ]
        names = sorted({name for *_, entries in found for name in entries}) or [""]
        for block, one, entries in found:
            _pack(block, one, entries, names)
        code._definitions = build_definitions(code.blocks)
        return bool(found)


def _entries(code: Any, statement: Any) -> dict[str, Any] | None:
    """Return the variables in a literal dictionary by name, leaving out any fixed text."""
    if not isinstance(statement, ir.Assign) or getattr(statement.value, "op", "") != "build_map":
        return None
    items = [(constant_of(code, key), value) for key, value in statement.value.items]
    if not all(isinstance(name, str) for name, _ in items):
        return None
    return {name: value for name, value in items if not isinstance(constant_of(code, value), str)}


def _only_ends_results(name: str, uses: dict[str, list[Any]], seen: frozenset[str]) -> bool:
    def is_such_a_use(statement: Any) -> bool:
        value = statement.value if isinstance(statement, ir.Assign) else None
        if isinstance(value, ir.Var):
            copy = statement.target.name
            return copy in seen or _only_ends_results(copy, uses, seen | {name})
        items = value.items if value and getattr(value, "op", "") == "build_tuple" else ()
        return len(items) in (4, 5) and items[-1].name == name

    return all(map(is_such_a_use, uses[name]))


def _pack(block: Any, statement: Any, entries: dict[str, Any], names: list[str]) -> None:
    place = statement.loc

    def assigned(value: Any) -> Any:
        variable = block.scope.redefine("$measure", place)
        block.body.insert(position + len(added), ir.Assign(value, variable, place))
        added.append(variable)
        return variable

    added: list[Any] = []
    position = next(at for at, one in enumerate(block.body) if one is statement)
    make, zero = assigned(ir.Global("_pair", _pair, place)), assigned(ir.Const(0.0, place))
    pairs = []
    for name in names:
        key = assigned(ir.Const(Name.of(name).key, place))
        pairs.append(assigned(ir.Expr.call(make, [key, entries.get(name, zero)], (), place)))
    statement.value = ir.Expr.build_tuple(pairs, place)
