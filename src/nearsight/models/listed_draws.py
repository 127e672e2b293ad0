"""What a simulator is handed in the place of a generator, to list the outcomes of its draws.

The methods are written for single numbers, and compile as they stand. In Python, their decorators
add arrays, and remember the user's lines for messages.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from nearsight.core.listed_outcomes import is_scalar
from nearsight.models.tape import (
    CURSOR,
    CUT,
    TAPE_LENGTH,
    NegligibleRunError,
    TooManyDrawsError,
    binomial,
    equally_likely,
    geometric,
    is_below,
    poisson,
    uniform,
    weighted,
)

_NUMBERS = {int, float, np.int64, np.float64}


class UnlistedDrawError(Exception):
    """A draw takes too many values to list. The arguments are its method's name, and its entry."""


class TracedTape(list[float]):
    """A tape for Python, which also knows who made each entry.

    Attributes
    ----------
    callers
        For the place of an entry: the method, and the code and line that called it.
    cut
        Those of the draws whose tails were cut, in order.
    stop
        The error that stopped the latest run, in case the user's code caught it.
    """

    def __init__(self) -> None:
        super().__init__([0.0] * TAPE_LENGTH)
        self.callers: dict[int, tuple[str, Any, int]] = {}
        self.cut: dict[tuple[str, Any, int], None] = {}
        self.stop: Exception | None = None

    def refuse(self, name: str, entry: int | None) -> NoReturn:
        self.stop = UnlistedDrawError(name, entry)
        raise self.stop

    def watched(self, method: Callable[..., Any], *given: Any, **named: Any) -> Any:
        """Call a method that makes an entry, and keep any error that should stop the run."""
        try:
            return method(*given, **named)
        except (TooManyDrawsError, NegligibleRunError) as error:
            self.stop = error
            raise


def _with_numbers(method: Callable[..., Any]) -> Callable[..., Any]:
    """Leave arrays to NumPy, which comes back with one item at a time, and refuse other draws."""

    @functools.wraps(method)
    def checked(draw: "UniformDraw", other: Any) -> Any:
        if other is draw and method.__name__ in ("__lt__", "__gt__"):
            return False  # np.searchsorted asks this.
        is_array = isinstance(other, np.ndarray) and other.ndim
        return NotImplemented if is_array else draw.tape.watched(method, draw, float(other))

    return checked


@dataclass(eq=False, slots=True)
class UniformDraw:
    """``scale * u + shift``, where the uniform draw u is known only by how it has compared."""

    tape: Any
    at: int
    scale: float
    shift: float

    @_with_numbers
    def __lt__(self, other: float) -> bool:
        return self.shift < other if self.scale == 0 else _falls_short(self, other)

    @_with_numbers
    def __le__(self, other: float) -> bool:
        return self.shift <= other if self.scale == 0 else _falls_short(self, other)

    @_with_numbers
    def __gt__(self, other: float) -> bool:
        return self.shift > other if self.scale == 0 else not _falls_short(self, other)

    @_with_numbers
    def __ge__(self, other: float) -> bool:
        return self.shift >= other if self.scale == 0 else not _falls_short(self, other)

    @_with_numbers
    def __add__(self, other: float) -> "UniformDraw":
        return UniformDraw(self.tape, self.at, self.scale, self.shift + other)

    @_with_numbers
    def __sub__(self, other: float) -> "UniformDraw":
        return UniformDraw(self.tape, self.at, self.scale, self.shift - other)

    @_with_numbers
    def __rsub__(self, other: float) -> "UniformDraw":
        return UniformDraw(self.tape, self.at, -self.scale, other - self.shift)

    @_with_numbers
    def __mul__(self, other: float) -> "UniformDraw":
        return UniformDraw(self.tape, self.at, self.scale * other, self.shift * other)

    @_with_numbers
    def __truediv__(self, other: float) -> "UniformDraw":
        return UniformDraw(self.tape, self.at, self.scale / other, self.shift / other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "UniformDraw":
        return UniformDraw(self.tape, self.at, -self.scale, -self.shift)

    def __eq__(self, other: Any) -> Any:
        if type(other) is UniformDraw:
            return other is self or self._refuse()
        if not is_scalar(other):
            return NotImplemented
        return self.scale == 0 and self.shift == other

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for a float with `isinstance`."""
        return float

    def _refuse(self, *_: Any) -> NoReturn:
        TracedTape.refuse(self.tape, "random", self.at)

    __float__ = __int__ = __index__ = __bool__ = __hash__ = __abs__ = __round__ = _refuse
    __pow__ = __rpow__ = __rtruediv__ = __floordiv__ = __mod__ = __format__ = _refuse

    def __getattr__(self, name: str) -> Any:
        """NumPy computes ``np.log(draw)`` as ``draw.log()``."""
        if name.startswith("_"):
            raise AttributeError(name)
        return self._refuse


def _falls_short(draw: UniformDraw, other: float) -> bool:
    return is_below(draw.tape, draw.at, (other - draw.shift) / draw.scale) == (draw.scale > 0)


def _drawing(method: Callable[..., Any]) -> Callable[..., Any]:
    """Note the caller's line, and make a draw for each item of arrays and of `size`."""
    names = list(inspect.signature(method).parameters)[1:]
    n_parameters = len([name for name in names if name != "endpoint"])

    @functools.wraps(method)
    def draw(rng: "ListedDraws", *given: Any, **named: Any) -> Any:
        tape, frame = rng.tape, sys._getframe(1)
        caller, cut = (method.__name__, frame.f_code, frame.f_lineno), tape[CUT]
        first = int(tape[CURSOR])
        tape.callers[first] = caller
        if named or len(given) > n_parameters or not _NUMBERS.issuperset(map(type, given)):
            named |= zip([*names[:n_parameters], "size", "dtype", "endpoint"], given, strict=False)
            drawn = _each(functools.partial(tape.watched, method, rng), **named)
            tape.callers |= dict.fromkeys(range(first, int(tape[CURSOR])), caller)
        else:
            drawn = tape.watched(method, rng, *given)
        if tape[CUT] > cut:
            tape.cut[caller] = None
        return drawn

    return draw


def _each(draw: Callable[..., Any], size: Any = None, dtype: Any = None, **named: Any) -> Any:
    arrays = {name: np.asarray(value) for name, value in named.items() if value is not None}
    shape = np.broadcast_shapes(*(each.shape for each in arrays.values())) if size is None else size
    columns = {name: np.broadcast_to(each, shape).ravel().tolist() for name, each in arrays.items()}
    count = int(np.prod(shape))
    drawn = [draw(**{name: column[at] for name, column in columns.items()}) for at in range(count)]
    if size is None and not shape:
        return drawn[0]
    if drawn and isinstance(drawn[0], UniformDraw):
        return np.fromiter(drawn, object).reshape(shape)
    return np.array(drawn, dtype or int).reshape(shape)


def _choosing(method: Callable[..., Any]) -> Callable[..., Any]:
    """Choose from any array, and several items, with or without replacement."""

    @functools.wraps(method)
    def choice(
        rng: "ListedDraws",
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        pick = functools.partial(rng.tape.watched, method, rng)
        items = np.arange(a) if np.ndim(a) == 0 else np.asarray(a)
        chances = np.asarray(() if p is None else p, float)
        if p is not None and len(chances) != items.shape[axis]:
            raise ValueError("p must have one probability for each option")
        left, count = np.arange(items.shape[axis]), 1 if size is None else int(np.prod(size))
        positions: list[int] = []
        if not (replace or shuffle) and p is None:  # NumPy's order is that of Floyd's algorithm.
            for last in range(len(left) - count, len(left)):
                position = pick(left[: max(last + 1, 0)])
                positions.append(last if position in positions else position)
        while len(positions) < count:
            shares = (
                None
                if p is None
                else (chances[left] / (chances[left].sum() if positions else 1)).tolist()
            )
            positions.append(pick(left, p=shares))
            left = left if replace else left[left != positions[-1]]
        return items.take(
            positions[0] if size is None else np.array(positions, int).reshape(size), axis
        )

    return choice


@dataclass(eq=False, slots=True)
class ListedDraws:
    """The draws of `numpy.random.Generator` whose values can be listed."""

    tape: Any

    @_drawing
    def random(self) -> UniformDraw:
        return UniformDraw(self.tape, uniform(self.tape), 1.0, 0.0)

    @_drawing
    def uniform(self, low: float = 0.0, high: float = 1.0) -> UniformDraw:
        return UniformDraw(self.tape, uniform(self.tape), high - low + 0.0, low + 0.0)

    @_drawing
    def integers(self, low: int, high: int | None = None, endpoint: bool = False) -> np.int64:
        if high is None:
            return np.int64(equally_likely(self.tape, int(low) + endpoint))
        return np.int64(int(low) + equally_likely(self.tape, int(high) - int(low) + endpoint))

    @_choosing
    def choice(self, a: Any, size: None = None, replace: bool = True, p: Any = None) -> Any:
        if size is not None:
            raise ValueError("choice has a size")
        items = np.arange(a) if isinstance(a, int) else a
        if p is None:
            return items[equally_likely(self.tape, len(items))]
        return items[weighted(self.tape, len(items), p)]

    @_drawing
    def poisson(self, lam: float = 1.0) -> int:
        return poisson(self.tape, lam)

    @_drawing
    def binomial(self, n: int, p: float) -> int:
        return binomial(self.tape, int(n), p)

    @_drawing
    def geometric(self, p: float) -> int:
        return geometric(self.tape, p)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.random.Generator, name):
            raise AttributeError(f"a generator has no attribute {name!r}")
        self.tape.refuse(name, None)
