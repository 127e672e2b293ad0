"""Named numbers beside the reward, their ratios, and limits on them."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from nearsight.core.errors import InputError


def parts_of(name: str, known: Collection[str]) -> tuple[str, str | None]:
    """Read a measure's name, or a ratio ``a/b``. Return its numerator and any denominator."""
    if name in known:
        return name, None
    for at in (at for at, letter in enumerate(name) if letter == "/"):
        above, below = name[:at].strip(), name[at + 1 :].strip()
        if above in known and below in known:
            return above, below
    if known:
        raise InputError(
            f"there is no measure {name!r}; use one of {', '.join(map(repr, known))}, or a ratio "
            "of two, written a/b"
        )
    raise InputError(
        f"there is no measure {name!r}, or any other; end what step or outcomes gives with a "
        "dictionary of numbers, or name a table's column with --measure (measures= in Python)"
    )


def checked_names(given: Any) -> tuple[str, ...]:
    """Accept the name of a measure or a ratio, or several."""
    names = () if given is None else given if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f'measures must be names, as in ["sold/demand"]; got {given!r:.80}')
    return tuple(dict.fromkeys(names))


@dataclass(frozen=True)
class Limit:
    """The least or the most that a measure, or a ratio of two, may score.

    Where policies are ranked by playing them, each unit of shortfall costs the `penalty`.
    """

    name: str
    value: float
    is_lower: bool
    penalty: float = field(default=0.0, repr=False)

    @property
    def sign(self) -> float:
        """1 if more of the measure helps to meet the limit, and -1 if less does."""
        return 1.0 if self.is_lower else -1.0

    @property
    def size(self) -> float:
        """The unit in which shortfalls of different limits are compared."""
        return abs(self.value) or 1.0

    @property
    def rule(self) -> str:
        return f"{'at least' if self.is_lower else 'at most'} {self.value:.6g}"

    def weights(self, known: Collection[str]) -> tuple[dict[str, float], float]:
        """Return weights and a floor: the limit holds if the weighted measures total at least that.

        Examples
        --------
        >>> Limit("sold/demand", 0.9, is_lower=True).weights(["sold", "demand"])
        ({'sold': 1.0, 'demand': -0.9}, 0.0)
        """
        above, below = parts_of(self.name, known)
        if below is None:
            return {above: self.sign}, self.sign * self.value
        weights = {above: self.sign}
        weights[below] = weights.get(below, 0.0) - self.sign * self.value
        return weights, 0.0

    def __str__(self) -> str:
        return f"{self.name} {self.rule}"


def checked_limits(at_least: Any, at_most: Any) -> list[tuple[Limit, ...]]:
    """Return the limits to solve under: one set, or one for each of a limit's several values."""
    options = [*_options("at_least", at_least), *_options("at_most", at_most)]
    varied = [one for one in options if len(one) > 1]
    if len(varied) > 1:
        raise InputError(
            f"only one limit may have several values, but {varied[0][0].name!r} and "
            f"{varied[1][0].name!r} both do"
        )
    count = max(map(len, options), default=1)
    return [tuple(one[min(at, len(one) - 1)] for one in options) for at in range(count)]


def _options(setting: str, given: Any) -> list[list[Limit]]:
    if given is None:
        return []
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(
            f'{setting} must map names of measures to numbers, as in {{"sold/demand": 0.95}}; '
            f"got {given!r:.80}"
        )
    options = []
    for name, value in given.items():
        values = list(value) if isinstance(value, Iterable) else [value]
        if not values or not all(isinstance(one, Real) and math.isfinite(one) for one in values):
            raise InputError(
                f"{setting} must give {name!r} a finite number, or a list of them; "
                f"got {value!r:.80}"
            )
        is_lower = setting == "at_least"
        options.append([Limit(name, float(one), is_lower) for one in dict.fromkeys(values)])
    return options
