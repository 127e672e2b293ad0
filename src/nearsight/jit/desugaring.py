"""Restate Python that Numba has no bytecode for, from the function's source.

Names that begin with ``nearsight_`` are defined in `overloads`.
"""

import ast
import linecache
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, reduce
from pathlib import Path
from types import CodeType
from typing import Any

# These give the same answer for a list as for a generator.
_EXHAUSTING = {"all", "any", "list", "max", "min", "sorted", "sum", "tuple"}
_PACKAGE = Path(__file__).parents[1]


def desugared(code: CodeType) -> CodeType:
    """Return code that does the same in plainer syntax, if the source is at hand and unchanged."""
    if Path(code.co_filename).is_relative_to(_PACKAGE):
        return code
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename))
    return _desugared_functions(source, code.co_filename).get(code, code)


@lru_cache(maxsize=16)
def _desugared_functions(source: str, file: str) -> dict[CodeType, CodeType]:
    def functions(tree: ast.Module) -> dict[Any, list[CodeType]]:
        found = defaultdict(list)
        for code in _functions_in(compile(tree, file, "exec", dont_inherit=True)):
            found[_identity(code)].append(code)
        return found

    try:
        with warnings.catch_warnings(action="ignore"):
            before = functions(tree := ast.parse(source))
            after = functions(ast.fix_missing_locations(_Desugaring().visit(tree)))
    except (SyntaxError, ValueError):
        return {}
    matched = [
        (olds, after[place]) for place, olds in before.items() if len(olds) == len(after[place])
    ]
    return {old: new for group in matched for old, new in zip(*group, strict=True)}


def _identity(code: CodeType) -> tuple[Any, ...]:
    return code.co_name, code.co_firstlineno, code.co_freevars, code.co_argcount


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            if inner.co_name not in ("<genexpr>", "<listcomp>"):
                yield inner
            yield from _functions_in(inner)


class _Desugaring(ast.NodeTransformer):
    def __init__(self) -> None:
        self._function: ast.AST = ast.Pass()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self._function = self._function, node
        self.generic_visit(node)
        self._function = outer
        return node

    def visit_Call(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        if getattr(node.func, "id", "") in _EXHAUSTING:
            node.args = list(map(_eager, node.args))
        for one in node.args:
            if isinstance(one, ast.Starred):
                one.value = _call("tuple", _eager(one.value))
        match node:
            case ast.Call(ast.Name("min" | "max" | "sorted" as name), [_, *_]) if _key_of(node):
                node.func = ast.Name(f"nearsight_{name}_by_key", ast.Load())
                node.args = [_keyed_items(node)]
                node.keywords = [one for one in node.keywords if one.arg != "key"]
            case ast.Call(ast.Attribute(owner, "tolist"), [], []):
                return _call("list", owner)
            case ast.Call(ast.Attribute(owner, "_replace"), [], changes):
                for one in changes:
                    owner = _call("nearsight_replaced", owner, ast.Constant(one.arg), one.value)
                return owner
        return node

    def visit_Tuple(self, node: ast.Tuple) -> ast.AST:
        """``(first, *rest)`` becomes a sum of parts."""
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store) or ast.Starred not in map(type, node.elts):
            return node
        parts = (
            _call("nearsight_listed", _eager(one.value))
            if isinstance(one, ast.Starred)
            else ast.copy_location(ast.Tuple([one], ast.Load()), one)
            for one in node.elts
        )
        return _call("tuple", reduce(lambda *pair: _call("nearsight_joined", *pair), parts))

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        """``{**old, "stock": 0}`` becomes ``dict(old) | {"stock": 0}``."""
        self.generic_visit(node)
        parts: list[Any] = [
            ast.Dict([key], [value]) if key else _call("dict", value)
            for key, value in zip(node.keys, node.values, strict=True)
        ]
        if None not in node.keys:
            return node
        return ast.copy_location(reduce(lambda a, b: ast.BinOp(a, ast.BitOr(), b), parts), node)

    def visit_BinOp(self, node: Any) -> ast.AST:
        """In a sum of tuples, only the whole is as long as a state, so the parts stay lists."""
        self.generic_visit(node)
        match node:
            case ast.BinOp(left, ast.MatMult(), right):
                return _call("nearsight_matrix_product", left, right)
            case ast.BinOp(ast.Tuple(items) as left, ast.Mult()):
                node.left = ast.copy_location(ast.List(items, ast.Load()), left)
                return _call("tuple", node)
            case ast.BinOp(left, ast.Add(), right) if _untupled(left) or _untupled(right):
                parts = (_untupled(left) or left, _untupled(right) or right)
                return _call("tuple", _call("nearsight_joined", *parts))
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        node.value = _eager(node.value)
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        """``yield from items`` becomes a loop."""
        if not isinstance(node.value, ast.YieldFrom):
            return self.generic_visit(node)
        loop = _statement("for {0} in _: yield {0}", node, f"_item_{node.lineno}")
        loop.iter = self.visit(_eager(node.value.value))
        return loop

    def visit_Assign(self, node: Any) -> Any:
        """``first, *rest = items`` becomes an index and a slice, which compile for a tuple."""
        self.generic_visit(node)
        targets = getattr(node.targets[0], "elts", [])
        stars = [at for at, target in enumerate(targets) if isinstance(target, ast.Starred)]
        if not stars or len(node.targets) > 1:
            return node
        (star,), name = stars, f"_items_{node.lineno}"
        after = range(star + 1 - len(targets), 0)
        places = [*range(star), f"{star}:{after[0] if after else ''}", *after]
        whole = _statement("{} = _", node, name)
        parts = _statement("_ = {}", node, "".join(f"{name}[{place}], " for place in places))
        targets[star] = targets[star].value
        if _is_used_as_list(getattr(targets[star], "id", ""), self._function):
            parts.value.elts[star] = _call("list", parts.value.elts[star])
        whole.value, parts.targets = _call("nearsight_listed", _eager(node.value)), node.targets
        return [whole, parts]


def _is_used_as_list(name: str, function: ast.AST) -> bool:
    """Whether a variable is changed, added to or compared. Otherwise a tuple does, far faster."""

    def is_it(node: Any) -> bool:
        is_slice = isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice)
        return getattr(node.value if is_slice else node, "id", None) == name

    def needs_list(node: Any) -> bool:
        is_write = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
        is_other = isinstance(node, ast.Attribute | ast.BinOp | ast.AugAssign | ast.Compare)
        return (is_write or is_other) and any(map(is_it, ast.iter_child_nodes(node)))

    return any(map(needs_list, ast.walk(function)))


def _key_of(call: ast.Call) -> Any:
    return next((one.value for one in call.keywords if one.arg == "key"), None)


def _keyed_items(call: ast.Call) -> Any:
    """Turn the arguments of ``min(items, key=f)`` into ``[(item, f(item)) for item in items]``."""
    key, name = _key_of(call), "_item"
    value: ast.expr = ast.Call(key, [ast.Name(name, ast.Load())], [])
    if isinstance(key, ast.Lambda) and len(key.args.args) == 1:
        name, value = key.args.args[0].arg, key.body
    items = call.args[0] if len(call.args) == 1 else ast.List(call.args, ast.Load())
    pair = ast.Tuple([ast.Name(name, ast.Load()), value], ast.Load())
    loop = ast.comprehension(ast.Name(name, ast.Store()), items, [], 0)
    return ast.copy_location(ast.ListComp(pair, [loop]), call)


def _untupled(node: ast.AST) -> Any:
    """Return the items of ``tuple(items)``, or else None."""
    match node:
        case ast.Call(ast.Name("tuple"), [items], []):
            return _call("nearsight_listed", items)
    return None


def _eager(node: Any) -> Any:
    """Turn a generator expression into a list comprehension."""
    is_lazy = isinstance(node, ast.GeneratorExp)
    return ast.copy_location(ast.ListComp(node.elt, node.generators), node) if is_lazy else node


def _call(name: str, *arguments: Any) -> Any:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), [*arguments], []), arguments[0])


def _statement(template: str, place: ast.AST, text: str) -> Any:
    (statement,) = ast.parse(template.format(text)).body
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement
