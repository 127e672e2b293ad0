"""Short vectors that write LLVM code when Python does arithmetic on them.

A function of `Lanes` runs once, while Numba compiles. Its loops and comprehensions leave
straight vector code, which LLVM lowers to AVX2, NEON or whatever else the processor has.
The same function on a single lane leaves scalar code.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from numba.extending import intrinsic

# One number in the code that is being written.
Scalar: TypeAlias = ir.Value

LANES = 8
_BYTE, _SHORT, _INT, _FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()
_MANTISSA_BITS, _EXPONENT_OF_A_HALF = 23, 126


def _arithmetic(on_ints: str, on_floats: str = "") -> Callable[[Lanes, Lanes | float], Lanes]:
    def apply(self: Lanes, other: Lanes | float) -> Lanes:
        left, right = self, self.like(other)
        if left.is_float:
            emit = getattr(self.builder, on_floats)
            return self.wrap(emit(left.value, right.value, flags=["contract"]))
        if left.value.type != right.value.type:
            left, right = left.cast("zext", _INT), right.cast("zext", _INT)
        return self.wrap(getattr(self.builder, on_ints)(left.value, right.value))

    return apply


class Lanes:
    """A vector of integers, of float32 values or of truths."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    __add__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("lshr")

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __abs__(self) -> Lanes:
        return self.to_floats().call("fabs")

    def __gt__(self, other: Lanes | float) -> Lanes:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.wrap(compare(">", self.value, self.like(other).value))

    def __len__(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return bool(self.value.type.element == _FLOAT)

    def wrap(self, value: ir.Value) -> Lanes:
        return Lanes(self.builder, value)

    def like(self, other: Lanes | float) -> Lanes:
        """Give a Python number this vector's type."""
        if isinstance(other, Lanes):
            return other
        return self.wrap(ir.Constant(self.value.type, [other] * len(self)))

    def call(self, instruction: str, *others: ir.Value) -> Lanes:
        kind = self.value.type
        name = f"llvm.{instruction}.v{len(self)}{kind.element.intrinsic_name}"
        signature = ir.FunctionType(kind, [kind, *(other.type for other in others)])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.wrap(self.builder.call(function, [self.value, *others]))

    def cast(self, how: str, element: ir.Type, lanes: int | None = None) -> Lanes:
        kind = ir.VectorType(element, lanes or len(self))
        return self.wrap(getattr(self.builder, how)(self.value, kind))

    def to_floats(self) -> Lanes:
        return self.cast("sitofp", _FLOAT)

    def to_ints(self) -> Lanes:
        return self.cast("fptosi", _INT)

    def to_shorts(self) -> Lanes:
        """Keep 16 bits, which halves the work on many processors."""
        return self.cast("trunc", _SHORT)

    def bit_length(self) -> Lanes:
        """Exact below 2**24, and never too small."""
        if len(self) == 1:
            return self.like(32) - self.call("ctlz", cgutils.false_bit)
        # AVX2 cannot count leading zeros, but a float's exponent says the same.
        exponent = self.to_floats().cast("bitcast", _INT) >> _MANTISSA_BITS
        return largest([exponent - _EXPONENT_OF_A_HALF, self.like(0)])

    def shuffled(self, lanes: Iterable[int]) -> Lanes:
        sources = list(lanes)
        order = ir.Constant(ir.VectorType(_INT, len(sources)), sources)
        return self.wrap(self.builder.shuffle_vector(self.value, self.value, order))

    def spread(self, lanes: int = LANES) -> Lanes:
        """Copy the first lane into a full vector."""
        return self.shuffled([0] * lanes)

    def across(self, pick: Callable[[Sequence[Lanes]], Lanes]) -> Lanes:
        """Put in every lane what `pick` chooses from all of them."""
        result = self
        for distance in (1, 2, 4):
            result = pick([result, result.shuffled(lane ^ distance for lane in range(LANES))])
        return result

    def first(self) -> ir.Value:
        return self.builder.extract_element(self.value, _INT(0))

    def to_index(self) -> Lanes:
        """Widen to the integers that Numba counts with."""
        return self.cast("zext", cgutils.intp_t)

    def bits(self) -> ir.Value:
        """Join the lanes into one integer."""
        width = len(self) * self.value.type.element.width
        return self.builder.bitcast(self.value, ir.IntType(width))


def where(condition: Lanes, then: Lanes, otherwise: Lanes | float) -> Lanes:
    return then.wrap(then.builder.select(condition.value, then.value, then.like(otherwise).value))


def fold(combine: Callable[[Lanes, Lanes], Lanes], vectors: Iterable[Lanes]) -> Lanes:
    """Reduce in a balanced tree, whose branches the processor can overlap."""
    items = list(vectors)
    half = len(items) // 2
    return combine(fold(combine, items[:half]), fold(combine, items[half:])) if half else items[0]


def total(vectors: Iterable[Lanes]) -> Lanes:
    return fold(operator.add, vectors)


def union(vectors: Iterable[Lanes]) -> Lanes:
    return fold(operator.or_, vectors)


def largest(vectors: Iterable[Lanes]) -> Lanes:
    return fold(lambda left, right: where(left > right, left, right), vectors)


def smallest(vectors: Iterable[Lanes]) -> Lanes:
    return fold(lambda left, right: where(left > right, right, left), vectors)


def dot(vectors: Sequence[Lanes], weight: Callable[[int], Lanes], chains: int = 3) -> Lanes:
    """Sum products in a few chains, so that each addition fuses with a multiplication."""
    products = [vector.to_floats() * weight(at) for at, vector in enumerate(vectors)]
    return total(functools.reduce(operator.add, products[start::chains]) for start in range(chains))


def count_bits(vectors: Iterable[Lanes]) -> Lanes:
    """Count the set bits of several vectors, up to 255 in each lane."""
    items = list(vectors)
    lanes, element = len(items[0]), items[0].value.type.element
    if lanes == 1:
        return total(item.call("ctpop") for item in items)
    # Counting within bytes is the cheap part, so the bytes are added up only once.
    counts = total(
        item.cast("bitcast", _BYTE, lanes * element.width // 8).call("ctpop") for item in items
    ).cast("bitcast", element, lanes)
    for shift in range(element.width // 2, 0, -8):
        counts = counts + (counts >> shift)
    return (counts & 0xFF).cast("zext", _INT)


class Variable:
    """A vector that keeps its value from one turn of a compiled loop to the next."""

    def __init__(self, start: Lanes) -> None:
        self._builder = start.builder
        self._address = cgutils.alloca_once_value(start.builder, start.value)

    def get(self) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._address))

    def set(self, vector: Lanes) -> None:
        self._builder.store(vector.value, self._address)


def repeat_while_any(
    pending: Callable[[list[Lanes]], Lanes],
    step: Callable[[list[Lanes]], list[Lanes]],
    start: list[Lanes],
) -> list[Lanes]:
    """Apply `step` until `pending` is zero in every lane. Lanes that are done must not change."""
    builder, variables = start[0].builder, [Variable(vector) for vector in start]
    test, body, done = (builder.append_basic_block(name) for name in ("test", "body", "done"))
    builder.branch(test)
    builder.position_at_end(test)
    current = [variable.get() for variable in variables]
    builder.cbranch(cgutils.is_not_null(builder, pending(current).bits()), body, done)
    builder.position_at_end(body)
    for variable, vector in zip(variables, step(current), strict=True):
        variable.set(vector)
    builder.branch(test)
    builder.position_at_end(done)
    return current


class StridedColumn(NamedTuple):
    """One column of a table whose rows are `stride` apart, a distance known when compiling."""

    builder: ir.IRBuilder
    top: ir.Value
    stride: int

    @classmethod
    def of(cls, context: Any, builder: ir.IRBuilder, kind: Any, array: ir.Value) -> StridedColumn:
        """View a Numba array as one column."""
        return cls(builder, context.make_array(kind)(context, builder, array).data, 1)

    def shifted(self, offset: ir.Value | int) -> StridedColumn:
        distance = _INT(offset) if isinstance(offset, int) else offset
        return self._replace(top=self.builder.gep(self.top, [distance]))

    def _address(self, row: int, lanes: int) -> ir.Value:
        vector = ir.VectorType(self.top.type.pointee, lanes)
        return self.builder.bitcast(self.shifted(row * self.stride).top, vector.as_pointer())

    def load(self, row: int, lanes: int = LANES) -> Lanes:
        """Read this column and those to its right."""
        return Lanes(self.builder, self.builder.load(self._address(row, lanes), align=4))

    def single(self, row: int) -> Lanes:
        return self.load(row, 1)

    def broadcast(self, row: int) -> Lanes:
        return self.single(row).spread()

    def store(self, row: int, vector: Lanes) -> None:
        self.builder.store(vector.value, self._address(row, len(vector)), align=4)

    def lane_of(self, scalar: Scalar) -> Lanes:
        return Lanes(self.builder, self.builder.bitcast(scalar, ir.VectorType(scalar.type, 1)))

    def new_column(self, rows: int) -> StridedColumn:
        """Make room on the stack for so many integers."""
        return StridedColumn(self.builder, cgutils.alloca_once(self.builder, _INT, rows), 1)

    @contextmanager
    def loop(self, start: Scalar, stop: Scalar, step: int = 1) -> Iterator[Scalar]:
        """Make the block the body of a compiled loop, and give it the loop's counter."""
        with cgutils.for_range_slice(self.builder, start, stop, stop.type(step)) as (counter, _):
            yield counter


def inlined(*results: type[np.generic]) -> Callable[[Callable[..., Any]], Any]:
    """Expand a function in its caller. It sees arrays as windows, and strings as they are."""
    kinds = [numba.from_dtype(np.dtype(one)) for one in results]
    result = numba.types.Tuple(kinds) if len(kinds) > 1 else next(iter(kinds), numba.void)

    def decorate(function: Callable[..., Any]) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            def unwrap(kind: Any, value: ir.Value) -> Any:
                if isinstance(kind, numba.types.Array):
                    return StridedColumn.of(context, builder, kind, value)
                return kind.literal_value if isinstance(kind, numba.types.StringLiteral) else value

            answer = function(*map(unwrap, signature.args, values))
            is_several = isinstance(answer, tuple)
            return context.make_tuple(builder, result, answer) if is_several else answer

        @functools.wraps(function)
        def typer(_context: Any, *arguments: Any) -> Any:
            return result(*arguments), emit

        own = inspect.signature(function).parameters.values()
        first = inspect.Parameter("_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        typer.__signature__ = inspect.Signature([first, *own])  # type: ignore[attr-defined]
        return intrinsic(prefer_literal=True)(typer)

    return decorate
