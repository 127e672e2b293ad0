"""The random generators that a simulator is handed, as plain Python sees them.

`generator_types` gives compiled code the same operations, with the same numbers.
"""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearsight.jit.distributions import (
    CELL,
    DISTRIBUTIONS,
    Distribution,
    chosen_position,
    fill_multinomial,
)
from nearsight.jit.forms import COMPILED_FORMS

Words = NDArray[np.uint64]
# SFC64 is seeded by discarding this many numbers.
WARM_UP = 12
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)
_NUMBERS = frozenset({int, float, np.int64, np.float64})


def new_generator(seed: int) -> np.random.Generator:
    """Return the generator that a stream hands to a simulator."""
    return np.random.Generator(np.random.SFC64(seed))


def reseed(rng: np.random.Generator, first: int, second: int, third: int) -> None:
    """Start a sequence that is independent of those for any other three numbers."""
    _set_state(rng, np.array([first, second, third, 1], np.uint64))
    rng.bit_generator.random_raw(WARM_UP)


COMPILED_FORMS[reseed] = None


def _set_state(rng: np.random.Generator, words: Words) -> None:
    rng.bit_generator.state = {
        "bit_generator": "SFC64",
        "state": {"state": words},
        "has_uint32": 0,
        "uinteger": 0,
    }


def _split_mix(seeds: Words) -> Words:
    """Return the first four numbers of SplitMix64 for each seed of a column."""
    words = seeds + np.arange(1, 5, dtype=np.uint64) * _MIXERS[0]
    for shift, mixer in zip((30, 27), _MIXERS[1:], strict=True):
        words = (words ^ words >> np.uint64(shift)) * mixer
    return words ^ words >> np.uint64(31)


class ScenarioGenerator(np.random.Generator):
    """Stands in for a simulator's `rng`, and draws what the scenario at hand dictates.

    Row i of `levels` holds the uniform numbers for the first draws of scenario i that can be made
    by inversion. Any other draws are random, but the same whenever that scenario is played.
    """

    between: Callable[..., Any]
    # Its addresses, once compiled code has asked for them.
    borrowed: Any = None

    def __init__(self, levels: NDArray[Any]) -> None:
        super().__init__(np.random.SFC64(0))
        count, self.width = levels.shape
        # The last cell serves the draws that a scenario has no number for.
        self.table = np.full((count * self.width + 1, CELL), np.nan)
        self.table[:-1, 0] = levels.ravel()
        self.cells = self.table.ravel().data
        self.starts = _split_mix(levels[:, :1].astype(np.float64).view(np.uint64))
        self.cursor = self.end = 0

    def begin(self, scenario: int) -> None:
        """Go to the start of a scenario."""
        _set_state(self, self.starts[scenario])
        self.cursor = scenario * self.width
        self.end = self.cursor + self.width

    def next_cell(self) -> int:
        self.cursor += 1
        if self.cursor <= self.end:
            return CELL * (self.cursor - 1)
        self.table[-1, :2] = np.random.Generator.random(self), np.nan
        return CELL * (len(self.table) - 1)

    def integers(  # type: ignore[override]
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = int, endpoint: Any = False
    ) -> Any:
        low, high = (0, low) if high is None else (low, high)
        high = np.add(high, 1) if endpoint else high
        drawn = self.between(low, high) if size is None else self.between(low, high, size)
        return np.int64(drawn) if dtype is int else np.asarray(drawn, dtype)[()]

    def choice(  # type: ignore[override]
        self, a: Any, size: Any = None, replace: Any = True, p: Any = None, *more: Any, **rest: Any
    ) -> Any:
        if size is not None or more or rest:
            return super().choice(a, size, replace, p, *more, **rest)
        options = np.asarray(a)
        position = chosen_position(self, len(options) if options.ndim else a, p)
        return options[position] if options.ndim else position

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        return list(map(new_generator, self.bit_generator.random_raw(n_children)))

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        if size is not None or np.ndim(n) or np.ndim(pvals) != 1:
            return super().multinomial(n, pvals, size)
        return fill_multinomial(self, n, pvals, np.zeros(len(pvals), np.int64))


def signature_of(distribution: Distribution) -> inspect.Signature:
    """Return a distribution's parameters, and then `size`."""
    size = inspect.Parameter("size", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
    return inspect.Signature([*inspect.signature(distribution.is_valid).parameters.values(), size])


def _by_inversion(name: str, distribution: Distribution) -> Callable[..., Any]:
    """Return the method of a scenario. Unusual arguments are left to NumPy, and so are errors."""
    numpys = getattr(np.random.Generator, "integers" if name == "between" else name)
    signature, invert = signature_of(distribution), distribution.invert
    is_valid, kind = distribution.is_valid, distribution.kind
    defaults = {name: one.default for name, one in signature.parameters.items() if name != "size"}
    later = [list(defaults.items())[count:] for count in range(len(defaults) + 1)]
    later_names = [frozenset(dict(pairs)) for pairs in later]

    def draw_one(rng: ScenarioGenerator, *given: Any) -> Any:
        return kind(invert(rng, *given)) if is_valid(*given) else numpys(rng, *given)  # type: ignore[misc]

    def draw(rng: ScenarioGenerator, *given: Any, **named: Any) -> Any:
        if (count := len(given)) <= len(defaults) and later_names[count].issuperset(named):
            numbers = (*given, *itertools.starmap(named.get, later[count]))
            if _NUMBERS.issuperset(map(type, numbers)):
                return draw_one(rng, *numbers)
        try:
            bound = signature.bind(*given, **named)
        except TypeError:
            return numpys(rng, *given, **named)
        bound.apply_defaults()
        *parameters, size = bound.args
        shape = np.broadcast_shapes(*map(np.shape, parameters)) if size is None else size
        columns = [np.broadcast_to(one, shape).ravel().tolist() for one in parameters]
        drawn: Any = np.empty(shape, kind)
        drawn.flat = [draw_one(rng, *[one[at] for one in columns]) for at in range(drawn.size)]
        return drawn.item() if size is None and not shape else drawn

    return draw


for _name, _distribution in DISTRIBUTIONS.items():
    if _distribution.invert:
        setattr(ScenarioGenerator, _name, _by_inversion(_name, _distribution))
