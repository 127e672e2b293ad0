"""Rewrite a function's intermediate code, so that everyday Python compiles and means the same.

Numba has no type for the dictionaries, objects and modules in which users keep settings. So
``costs["holding"]``, ``self.rate`` and ``helpers.demand`` are looked up while compiling.
"""

import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Iterator
from operator import contains
from types import ModuleType
from typing import Any

from numba import types
from numba.core import analysis, ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.typed_passes import NopythonTypeInference
from numba.core.untyped_passes import InlineClosureLikes

from nearsight.jit import records, typed_forms  # noqa: F401
from nearsight.jit.digest import holds_settings
from nearsight.jit.lowering import Pipeline, is_checked
from nearsight.jit.overloads import REPLACEMENTS, require_assigned
from nearsight.jit.records import DICTIONARY, RecordClass

_UNKNOWN = object()


class _Code:
    """One function's intermediate code, with the ways to read and edit it."""

    def __init__(self, code: Any) -> None:
        self.code, self._added = code, defaultdict[int, list[Any]](list)
        self.convert = code.func_id.func.convert

    def statements(self, kind: Any = ir.Inst) -> list[Any]:
        blocks = self.code.blocks.values()
        return [one for block in blocks for one in block.body if isinstance(one, kind)]

    def assignments(self, *operations: str) -> list[Any]:
        assignments = self.statements(ir.Assign)
        return [one for one in assignments if getattr(one.value, "op", "") in operations]

    def definition(self, variable: Any) -> Any:
        return guard(get_definition, self.code, variable)

    def source(self, variable: Any) -> Any:
        """Return the variable that a temporary one is a copy of, or else itself."""
        first, *others = self.code._definitions[variable.name]
        is_copy = variable.is_temp and isinstance(first, ir.Var)
        is_sure = is_copy and all(getattr(one, "name", "") == first.name for one in others)
        return self.source(first) if is_sure else variable

    def flow(self) -> tuple[Any, dict[int, set[str]]]:
        """Return the graph of the blocks, and the variables that are live as each begins."""
        blocks = self.code.blocks
        graph, names = analysis.compute_cfg_from_blocks(blocks), analysis.compute_use_defs(blocks)
        live = {label: set(used) for label, used in names.usemap.items()}
        waiting = list(blocks)
        while waiting:  # Numba's own analysis leaves out what has not been assigned.
            label = waiting.pop()
            for earlier, _ in graph.predecessors(label):
                if added := live[label] - names.defmap[earlier] - live[earlier]:
                    live[earlier] |= added
                    waiting.append(earlier)
        return graph, live

    def uses(self) -> dict[str, list[Any]]:
        """List the statements that read each variable."""
        found = defaultdict(list)
        for one in self.statements():
            for variable in _read_by(one):
                found[variable.name].append(one)
        return found

    def constant(self, given: Any) -> Any:
        """Return what a variable or an expression is sure to hold, or else `_UNKNOWN`."""
        source = self.definition(given)
        if isinstance(source, ir.Global | ir.FreeVar | ir.Const):
            return source.value
        if isinstance(source, ir.Arg) and source.index == 0:
            return getattr(self.code.func_id.func, "bound_to", _UNKNOWN)
        if getattr(source, "op", "") not in ("getattr", "getitem"):
            return _UNKNOWN
        owner = self.constant(source.value)
        if source.op == "getitem":
            key = self.constant(source.index)
            is_known = type(owner) is dict and type(key) in (str, int)
            return owner.get(key, _UNKNOWN) if is_known else _UNKNOWN
        owner = owner.cls if isinstance(owner, RecordClass) else owner
        if isinstance(owner, ModuleType):
            return getattr(owner, source.attr, _UNKNOWN)
        found = getattr(owner, source.attr, _UNKNOWN) if holds_settings(owner) else _UNKNOWN
        # `code_key` does not look into a module that an object holds.
        return _UNKNOWN if isinstance(found, ModuleType) else found

    def method_called(self, call: Any, *names: str) -> Any:
        """Return the expression that reads the method, if `call` is to one with such a name."""
        read = self.definition(call.value.func)
        return read if getattr(read, "op", "") == "getattr" and read.attr in names else None

    def before(self, statement: Any, value: Any, target: Any = None) -> Any:
        """Compute an expression, or load a Python value, just before a statement."""
        if not isinstance(value, ir.Expr | ir.Const):
            value = ir.Global(getattr(value, "__name__", "added"), value, statement.loc)
        scope = next(iter(self.code.blocks.values())).scope
        target = target or scope.redefine("$added", statement.loc)
        self._added[id(statement)].append(ir.Assign(value, target, statement.loc))
        return target

    def call(self, statement: Any, function: Any, *arguments: Any) -> Any:
        return ir.Expr.call(self.before(statement, function), list(arguments), (), statement.loc)

    def record(self, statement: Any, kind: str, members: dict[str, Any]) -> Any:
        values = self.before(statement, ir.Expr.build_tuple(list(members.values()), statement.loc))
        return self.call(statement, records.maker(kind, tuple(members)), values)

    def replace(self, statement: Any, new: Any) -> None:
        for block in self.code.blocks.values():
            block.body = [new if one is statement else one for one in block.body]
        self._added[id(new)] = self._added.pop(id(statement), [])

    def commit(self) -> None:
        for block in self.code.blocks.values():
            block.body = [each for one in block.body for each in (*self._added[id(one)], one)]
        self._added.clear()
        self.code._definitions = build_definitions(self.code.blocks)


def _is_temporary(value: Any) -> bool:
    return isinstance(value, ir.Var) and value.is_temp


def _read_by(statement: Any) -> list[Any]:
    if not isinstance(statement, ir.Assign):
        return statement.list_vars()
    value = statement.value
    if isinstance(value, ir.Var):
        return [value]
    return value.list_vars() if isinstance(value, ir.Expr) else []


# Settings


def _read_settings(code: _Code) -> None:
    reads = [
        (one, found)
        for one in code.assignments("getattr", "getitem")
        if holds_settings(owner := code.constant(one.value.value)) or isinstance(owner, RecordClass)
        if not (type(owner) is dict and one.value.op == "getattr")
        if (found := code.constant(one.value)) is not _UNKNOWN
    ]
    for one, found in reads:
        one.value = ir.Global(one.target.name, code.convert(found), one.loc)


def _read_tables(code: _Code) -> None:
    """Supply ``chances.items()``, ``moves[action]``, ``costs.get(key)`` and ``cell in walls``."""
    for one in code.assignments("call"):
        read = code.method_called(one, "items", "keys", "values", "get")
        if read and type(table := code.constant(read.value)) is dict:
            if read.attr == "get":
                one.value = code.call(one, code.convert(_look_up(table)), *one.value.args)
            else:
                listed = code.convert(list(getattr(table, read.attr)()))
                one.value = ir.Global(read.attr, listed, one.loc)
    for one in code.assignments("getitem"):
        if type(table := code.constant(one.value.value)) is dict:
            one.value = code.call(one, code.convert(_look_up(table)), one.value.index)
    for one in code.assignments("binop"):
        table = code.constant(one.value.lhs)
        if one.value.fn is contains and isinstance(table, set | frozenset | dict):
            one.value.lhs = code.before(one, code.convert(list(table)))
    for one in code.assignments("getiter"):
        if type(table := code.constant(one.value.value)) is dict:
            one.value.value = code.before(one, code.convert(list(table)))


def _look_up(table: dict[Any, Any]) -> Any:
    keys, values = list(table), list(table.values())

    def look_up(wanted: Any, default: Any = None) -> Any:
        for position in range(len(keys)):
            if keys[position] == wanted:
                return values[position]
        if default is None:
            raise KeyError
        return default

    return look_up


def _clear_settings(code: _Code) -> None:
    """Drop the settings and methods that are no longer read, and make records of the rest."""
    uses = code.uses()
    for one in code.assignments("getattr"):
        if not uses[one.target.name]:
            one.value = ir.Const(None, one.loc)
    uses = code.uses()
    for one in code.statements(ir.Assign):
        if isinstance(one.value, ir.Global | ir.FreeVar):
            if not uses[one.target.name]:
                one.value = ir.Const(None, one.loc)
            elif records.members_of(one.value.value) is not None:
                one.value = ir.Global(one.value.name, code.convert(one.value.value, True), one.loc)


def _replace_calls(code: _Code) -> None:
    for one in code.assignments("call"):
        is_of_text = any(isinstance(code.constant(each), str) for each in one.value.args)
        replacement = REPLACEMENTS.get(id(code.constant(one.value.func)))
        if replacement and not is_of_text:  # as in float("inf")
            one.value.func = code.before(one, replacement)


# Records


def _make_records(code: _Code) -> None:
    """Make records for literal dictionaries, `dict`, `dataclasses.replace` and dataclasses."""
    changed = {target.name for _, target, key, _ in _changes(code) if _is_named(code, key)}
    uses = code.uses()
    literals = [
        (one, {code.constant(key): value for key, value in one.value.items})
        for one in code.assignments("build_map")
    ]
    measures = [each for one, each in literals if _only_ends_results(one.target.name, uses)]
    for one, members in literals:
        is_measures = any(members is each for each in measures)
        if is_measures:  # All get the same names, so that they have one type. Text is no measure.
            zero = code.before(one, ir.Const(0.0, one.loc))
            given = [pair for each in measures for pair in each.items()]
            names = [name for name, value in given if type(code.constant(value)) is not str]
            members = {name: members.get(name, zero) for name in sorted(names, key=str)}
        is_wanted = members or is_measures or one.target.name in changed
        if is_wanted and all(type(name) is str for name in members):
            one.value = code.record(one, DICTIONARY, members)
    for one in code.assignments("call"):
        function, call = code.constant(one.value.func), one.value
        if call.vararg or call.varkwarg:
            continue
        if isinstance(function, RecordClass) and (fields := _fields(code, one, function.cls)):
            one.value = code.record(one, function.kind, fields)
        elif (function is dict and (call.args or call.kws)) or function is dataclasses.replace:
            one.value = code.record(one, DICTIONARY, dict(call.kws))
            if call.args:
                one.value = code.call(one, records.merged, *call.args, code.before(one, one.value))


def _fields(code: _Code, call: Any, cls: Any) -> dict[str, Any] | None:
    """Return a variable for each field of a new instance, unless the class makes it otherwise."""
    fields = dataclasses.fields(cls)
    if hasattr(cls, "__post_init__") or cls.__init__.__code__.co_filename != "<string>":
        return None
    given = dict(inspect.signature(cls).bind(*call.value.args, **dict(call.value.kws)).arguments)
    for field in fields:
        if field.name not in given:
            if field.default is dataclasses.MISSING:
                return None
            given[field.name] = code.before(call, code.convert(field.default, True))
    return {field.name: given[field.name] for field in fields}


def _only_ends_results(name: str, uses: dict[str, list[Any]], *seen: str) -> bool:
    """Whether a variable is only ever the fourth or fifth, and last, item of a tuple."""

    def is_such_a_use(statement: Any) -> bool:
        value = statement.value if isinstance(statement, ir.Assign) else None
        if isinstance(value, ir.Var):
            copy = statement.target.name
            return copy in seen or _only_ends_results(copy, uses, name, *seen)
        items: Any = value.items if value and getattr(value, "op", "") == "build_tuple" else ()
        return len(items) in (4, 5) and items[-1].name == name

    return all(map(is_such_a_use, uses[name]))


def _changes(code: _Code) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Yield each statement that changes an object, the object, the key if any, and the value."""
    for one in code.statements(ir.SetItem):
        yield one, code.source(one.target), one.index, one.value
    for one in code.statements(ir.SetAttr):
        yield one, code.source(one.target), ir.Const(one.attr, one.loc), one.value
    for one in code.assignments("call"):
        if (read := code.method_called(one, "update")) and len(one.value.args) < 2:
            yield one, read.value, None, one.value


def _is_named(code: _Code, key: Any) -> bool:
    return key is None or isinstance(key, ir.Const) or type(code.constant(key)) is str


def _rebind_records(code: _Code) -> None:
    """Turn ``new["stock"] = 0`` into ``new = stored(new, "stock", 0)``, where none can tell."""
    changes = list(_changes(code))
    named = {target.name for _, target, key, _ in changes if _is_named(code, key)}
    for one, target, key, value in changes:
        sources = [code.definition(each) for each in code.code._definitions[target.name]]
        makers = [code.constant(each.func) for each in sources if getattr(each, "op", "") == "call"]
        is_record = any(getattr(each, "__name__", "") in ("make", "merged") for each in makers)
        is_set = set in makers or any(getattr(each, "op", "") == "build_set" for each in sources)
        if is_set or not (is_record or target.name in named) or not _is_own(code, target, one):
            continue
        if key is not None:
            key = code.before(one, key) if isinstance(key, ir.Const) else key
            changed = code.call(one, records.stored, target, key, value)
            code.replace(one, ir.Assign(changed, target, one.loc))
            continue
        updates = [*value.args, code.before(one, code.record(one, DICTIONARY, dict(value.kws)))]
        for update in updates:
            code.before(one, code.call(one, records.merged, target, update), target)
        one.value = ir.Const(None, one.loc)


def _is_own(code: _Code, variable: Any, statement: Any) -> bool:
    """Whether at a statement a variable holds a new object, that no other name leads to."""
    graph, live = code.flow()
    blocks, assignments = code.code.blocks, code.statements(ir.Assign)
    ((home, at),) = (
        (label, at)
        for label, block in blocks.items()
        for at, one in enumerate(block.body)
        if one is statement
    )
    aliases = [variable.name]
    for name in aliases:  # It grows.
        copies = (
            one for one in assignments if isinstance(one.value, ir.Var) and one.value.name == name
        )
        aliases += {one.target.name for one in copies} - set(aliases)
    needed = set().union(*(live[label] for label, _ in graph.successors(home)))
    for one in blocks[home].body[:at:-1]:
        needed -= {one.target.name} if isinstance(one, ir.Assign) else set()
        needed |= {each.name for each in _read_by(one)}
    earlier = [one for label in graph.dominators()[home] - {home} for one in blocks[label].body]
    sources = {
        id(one): code.definition(one.value) if _is_temporary(one.value) else one.value
        for one in assignments
        if one.target.name == variable.name and not isinstance(one.value, ir.Arg)
    }
    are_new = all(getattr(one, "op", "") in ("call", "binop") for one in sources.values())
    is_made = variable.name not in code.code.arg_names or any(
        id(one) in sources for one in (*earlier, *blocks[home].body[:at])
    )
    return are_new and is_made and not variable.is_temp and needed.isdisjoint(aliases[1:])


# Mistakes


def _check_assignments(code: _Code) -> None:
    """Raise on reading a variable that was never assigned, which Numba takes to be 0."""
    if not is_checked(code.code.func_id.filename):
        return
    graph, live = code.flow()
    first = code.code.blocks[graph.entry_point()].body[0]
    for name in sorted(live[graph.entry_point()]):
        if name.startswith("$"):
            continue
        flag = code.before(first, ir.Const(False, first.loc))
        for one in code.uses()[name]:
            code.before(one, code.call(one, require_assigned, flag))
        for one in code.statements(ir.Assign):
            if one.target.name == name:
                code.before(one, ir.Const(True, one.loc), flag)


@register_pass(mutates_CFG=False, analysis_only=False)
class _Rewrite(FunctionPass):
    _name = "nearsight_rewrite"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = _Code(state.func_ir)
        code.commit()
        for rewrite in _REWRITES:
            rewrite(code)
            code.commit()
        # The functions that were converted may have registered overloads.
        state.typingctx.refresh()
        state.targetctx.refresh()
        return True


_REWRITES = (
    _read_settings,
    _read_tables,
    _make_records,
    _rebind_records,
    _replace_calls,
    _clear_settings,
    _check_assignments,
)


@register_pass(mutates_CFG=False, analysis_only=False)
class _WidenReturnedLists(FunctionPass):
    """Let one branch return ``[(1, state, 0)]`` and another ``[(0.5, state, -1.5), ...]``.

    Numba finds the type that holds both, but cannot convert a list to it once the list is built.
    """

    _name = "nearsight_widen_returned_lists"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        if not isinstance(state.return_type, types.List):
            return False
        code = _Code(state.func_ir)
        for returned in code.assignments("cast"):
            name = returned.value.value.name
            if (
                getattr(code.definition(name), "op", "") == "build_list"
                and len(code.uses()[name]) == 1
            ):
                for each in (name, returned.target.name):
                    del state.typemap[each]
                    state.typemap[each] = state.return_type
        return True


class RewritingPipeline(Pipeline):
    """For functions with an attribute `convert`, which prepares the values that they read."""

    def add_passes(self, passes: Any) -> None:
        passes.add_pass_after(_Rewrite, InlineClosureLikes)
        passes.add_pass_after(_WidenReturnedLists, NopythonTypeInference)
