"""How typed functions become machine code: helpers are only linked, and arithmetic is checked.

Numba optimises each function and generates its machine code, and then does both again inside every
caller. Here that happens once, in the function that Python calls.

Where Python's arithmetic would raise, or give a number that 64 bits cannot hold, compiled code
raises. Its caller then plays that part again in Python.
"""

import gc
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.errors import UnsupportedError
from numba.core.ir import Var
from numba.core.ir_utils import build_definitions
from numba.core.lowering import Lower
from numba.core.typed_passes import BaseNativeLowering, NativeLowering
from numba.core.unsafe.eh import exception_check
from numba.extending import overload, register_jitable

_PACKAGE = Path(__file__).parents[1]
_WITH_OVERFLOW = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
# The largest is a little short of 2**63, since it is compared as a float.
_LOWEST, _LARGEST = -(2**63), 9.2e18
_TOO_LARGE = OverflowError, ("an integer outgrows its bits",)
_TWO_TRUTHS = ArithmeticError, ("NumPy adds True and True to True; to count them, use int()",)
_BINARY = {"binop", "inplace_binop"}
_TAKING_APART = {"getitem", "static_getitem", "exhaust_iter", "getiter", "iternext", "pair_first"}
_NOT_FINITE = ArithmeticError, ("a result is not a finite real number",)


def is_checked(file: str) -> bool:
    """Whether a file's code is a user's, or stands in for the built-ins that such code calls."""
    return not Path(file).is_relative_to(_PACKAGE) or Path(file).stem == "overloads"


class _CheckedLower(Lower):
    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        signature, operands = self.fndesc.calltypes[expr], (expr.lhs, expr.rhs)
        kind = signature.return_type
        if kind in (types.int64, types.uint64):
            left, right = (self._load(one, kind) for one in operands)
            if name := _WITH_OVERFLOW.get(op):
                checked = getattr(
                    self.builder, f"{'s' if kind.signed else 'u'}{name}_with_overflow"
                )
                result, overflowed = cgutils.unpack_tuple(self.builder, checked(left, right), 2)
                self._raise_if(overflowed, *_TOO_LARGE)
            else:
                self._check_operands(op, left, right, expr.static_rhs)
                result = super().lower_binop(kind, expr, op)
            self._check_width(result, operands)
            if self._adds_truths(expr) and any(map(self._comes_from_numpy, operands)):
                self._raise_if(self.builder.icmp_signed(">", result, result.type(1)), *_TWO_TRUTHS)
            return self.context.cast(self.builder, result, kind, resty)
        result = super().lower_binop(resty, expr, op)
        if op is operator.pow:
            self._check_finite(result, resty, operands)
        return result

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        if expr.op == "unary" and expr.fn is operator.neg:
            self._check_negatable(expr.value)
        return super().lower_expr(resty, expr)

    def lower_call(self, resty: Any, expr: Any) -> Any:
        function = getattr(self.typeof(expr.func.name), "typing_key", None)
        if function is exception_check:
            raise UnsupportedError("try does not compile", expr.loc)
        given = self.typeof(expr.args[0].name) if len(expr.args) == 1 else None
        kind, is_math = self.fndesc.calltypes[expr].return_type, _is_in(function, math)
        is_cast = isinstance(self.typeof(expr.func.name), types.NumberClass)
        if (is_cast or is_math or function is round) and kind == types.int64:
            if isinstance(given, types.Float):
                self._check_size(self._load(expr.args[0], types.float64))
        elif function is abs:
            self._check_negatable(expr.args[0])
        result = super().lower_call(resty, expr)
        if is_math:
            self._check_finite(result, resty, expr.args)
        return result

    def _check_operands(self, op: Any, left: Any, right: Any, known: Any) -> None:
        builder, whole = self.builder, left.type
        if op is operator.pow:
            is_negative = builder.icmp_signed("<", right, whole(0))
            self._raise_if(is_negative, ArithmeticError, ("an integer has a negative power",))
            base, exponent = (builder.sitofp(one, ir.DoubleType()) for one in (left, right))
            if isinstance(known, int) and known > 0:
                self._check_size(base, _LARGEST ** (1 / known))
            else:
                power = builder.module.declare_intrinsic("llvm.pow", [base.type])
                self._check_size(builder.call(power, [base, exponent]))
        elif op in (operator.lshift, operator.rshift):
            self._raise_if(builder.icmp_unsigned(">", right, whole(63)), *_TOO_LARGE)
            if op is operator.lshift:
                restored = builder.ashr(builder.shl(left, right), right)
                self._raise_if(builder.icmp_signed("!=", restored, left), *_TOO_LARGE)
        elif op is operator.floordiv:
            self._raise_if(builder.icmp_signed("==", left, whole(_LOWEST)), *_TOO_LARGE)

    def _check_width(self, result: Any, operands: Any) -> None:
        """NumPy keeps small integers small, where Numba widens them."""
        kinds = [self.typeof(one.name) for one in operands]
        if small := [one for one in kinds if isinstance(one, types.Integer) and one.bitwidth < 64]:
            kind = max(small)
            offset = self.builder.sub(result, result.type(kind.minval))
            span = result.type(kind.maxval - kind.minval)
            self._raise_if(self.builder.icmp_unsigned(">", offset, span), *_TOO_LARGE)

    def _adds_truths(self, expr: Any) -> bool:
        """Whether it is a sum of booleans alone, which Python counts and NumPy joins by `or`."""

        def is_truth(variable: Any) -> bool:
            is_boolean = isinstance(self.typeof(variable.name), types.Boolean)
            made = self._definitions[variable.name] if variable.is_temp else ()
            return is_boolean or any(map(self._adds_truths, made))

        is_sum = getattr(expr, "op", None) in _BINARY and expr.fn in (operator.add, operator.iadd)
        return is_sum and is_truth(expr.lhs) and is_truth(expr.rhs)

    def _comes_from_numpy(self, variable: Any) -> bool:
        """Whether this function works a variable out from an array, or with NumPy's functions.

        Numba has one type for a number of Python's and one of NumPy's, so only its origin tells.
        """
        names = [variable.name]
        for name in names:  # It grows.
            for made in self._definitions[name]:
                operation = getattr(made, "op", None)
                if operation == "call" and _is_numpys(self.typeof(made.func.name)):
                    return True
                if isinstance(made, Var):
                    sources = [made]
                elif operation in _BINARY:
                    sources = [made.lhs, made.rhs]
                else:
                    sources = [made.value] if operation in _TAKING_APART else []
                names += {source.name for source in sources} - set(names)
        return any(isinstance(self.typeof(name), types.Array) for name in names)

    @cached_property
    def _definitions(self) -> Any:
        return build_definitions(self.blocks)

    def _check_negatable(self, variable: Any) -> None:
        if self.typeof(variable.name) == types.int64:
            number = self.loadvar(variable.name)
            is_lowest = self.builder.icmp_signed("==", number, number.type(_LOWEST))
            self._raise_if(is_lowest, *_TOO_LARGE)

    def _check_size(self, number: Any, bound: float = _LARGEST) -> None:
        self._raise_if(self.builder.not_(self._is_below(number, bound)), *_TOO_LARGE)

    def _check_finite(self, result: Any, kind: Any, operands: Any) -> None:
        """Raise where finite numbers gave infinity or NaN."""
        kinds = [self.typeof(one.name) for one in operands]
        if kind == types.float64 and all(isinstance(one, types.Number) for one in kinds):
            is_new = self.builder.not_(self._is_below(result, math.inf))
            for one in operands:
                was_finite = self._is_below(self._load(one, types.float64), math.inf)
                is_new = self.builder.and_(is_new, was_finite)
            self._raise_if(is_new, *_NOT_FINITE)

    def _is_below(self, number: Any, bound: float) -> Any:
        size = self.builder.module.declare_intrinsic("llvm.fabs", [number.type])
        return self.builder.fcmp_ordered("<", self.builder.call(size, [number]), number.type(bound))

    def _load(self, variable: Any, kind: Any) -> Any:
        value, given = self.loadvar(variable.name), self.typeof(variable.name)
        return self.context.cast(self.builder, value, given, kind)

    def _raise_if(self, condition: Any, error: type[Exception], message: tuple[str]) -> None:
        with self.builder.if_then(condition, likely=False):
            self.return_exception(error, message, self.loc)


def _is_numpys(function: Any) -> bool:
    """Whether it is the type of a function of NumPy's, or of a method of an array."""
    key = getattr(function, "typing_key", None)
    is_method = isinstance(getattr(function, "this", None), types.Array)
    return is_method or isinstance(key, np.ufunc) or getattr(key, "__module__", "") == "numpy"


def _is_in(function: Any, module: Any) -> bool:
    return getattr(function, "__self__", None) is module


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Leave it all to the optimisation of the final module."""
        module.data_layout = self._codegen._data_layout


class _HelperLibrary(_Library):
    """Holds code that is only ever linked into its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _WholeLibrary(_Library):
    """Keeps its helpers private, so that saved code never meets another's under the same name."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr and function.name[:3] == "_ZN":
                # An "internal" name would still reach the loader, which would then hand this
                # copy, with its arguments optimised away, to any kernel that is loaded later.
                function.linkage = "private"
        super()._optimize_final_module()


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(BaseNativeLowering):
    _name = "nearsight_lowering"

    @property
    def lowering_class(self) -> Any:
        def lower(context: Any, library: Any, description: Any, code: Any, metadata: Any) -> Any:
            kind = _CheckedLower if is_checked(code.func_id.filename) else Lower
            return kind(context, library, description, code, metadata)

        return lower

    def run_pass(self, state: Any) -> bool:
        is_helper = state.flags.no_compile = state.flags.no_cpython_wrapper
        kind = _HelperLibrary if is_helper else _WholeLibrary
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        super().run_pass(state)
        if is_helper:
            # Numba files a function under its entry point, which must be built in and unique.
            state["cr"] = state["cr"]._replace(cfunc=object().__sizeof__)
            state.targetctx.insert_user_function(state.cr.cfunc, state.cr.fndesc, [state.library])
        return True


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


class Pipeline(CompilerBase):
    """Numba's usual passes, with the lowering that this module describes."""

    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.passes = [
            (_Lowering if one is NativeLowering else one, text) for one, text in passes.passes
        ]
        self.add_passes(passes)
        passes.finalize()
        return [passes]

    def compile_extra(self, function: Any) -> Any:
        """Compile without looking for garbage, which would take a tenth of the time."""
        with without_garbage_collection():
            return super().compile_extra(function)

    def add_passes(self, passes: Any) -> None:
        """Subclasses add their own."""


# The options of a function that only compiled code calls.
HELPER = {"pipeline_class": Pipeline, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
INLINED = {**HELPER, "forceinline": True}


def helper(function: Any) -> Any:
    """Let compiled code call a plain function."""
    return register_jitable(**INLINED)(function)


def compiled_form(function: Any, *, prefer_literal: bool = False) -> Callable[[Any], Any]:
    """Decorate a function that is given the types of a call, and returns the body to compile."""
    return overload(function, strict=False, jit_options=INLINED, prefer_literal=prefer_literal)


def by_type(choose: Any) -> Any:
    """Like `compiled_form`, for a function that only compiled code calls."""
    return compiled_form(choose)(choose)


def defined(parameters: str, *lines: str, **scope: Any) -> Any:
    """Make a function from text, since Numba cannot loop over things of different types."""
    text = "\n ".join([f"def generated({parameters}):", *lines])
    exec(text, scope := {**scope, "__name__": __name__})
    return scope["generated"]
