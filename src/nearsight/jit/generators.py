"""Random generators that can be wound back or scripted, as plain Python sees them.

`generator_types` gives compiled code the same operations, with the same numbers.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearsight.jit import inversion
from nearsight.jit.inversion import CELL

Words = NDArray[np.uint64]
# SFC64 is seeded by discarding this many numbers.
WARM_UP = 12
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def new_generator(seed: int) -> np.random.Generator:
    """Return the generator that a stream hands to a simulator."""
    return np.random.Generator(np.random.SFC64(seed))


def words_of(rng: np.random.Generator) -> Words:
    """Return an SFC64 generator's state: three words, a counter, and any unused half of a draw."""
    state = rng.bit_generator.state
    return np.array([*state["state"]["state"], state["has_uint32"], state["uinteger"]], np.uint64)


def rewind(rng: np.random.Generator, words: Any) -> None:
    """Put a generator into a state that `words_of` gave."""
    rng.bit_generator.state = {
        "bit_generator": "SFC64",
        "state": {"state": words[:4]},
        "has_uint32": words[4],
        "uinteger": words[5],
    }


def draws_made(rng: np.random.Generator) -> int:
    """Return a number that changes with every draw."""
    state = rng.bit_generator.state
    return 2 * int(state["state"]["state"][3]) - state["has_uint32"]


def reseed(rng: np.random.Generator, first: int, second: int, third: int) -> None:
    """Start a sequence that is independent of those for any other three numbers."""
    rewind(rng, np.array([first, second, third, 1, 0, 0], np.uint64))
    rng.bit_generator.random_raw(WARM_UP)


def each(rng: Any, draw: Callable[..., Any], first: Any, second: Any, size: Any) -> Any:
    """Draw one number, or an array of them if a size or an array of parameters is given."""
    if size is None and np.isscalar(first) and np.isscalar(second):
        return draw(rng, first, second)
    shape = np.broadcast(first, second).shape if size is None else size
    firsts, seconds = np.broadcast_to(first, shape), np.broadcast_to(second, shape)
    drawn = [draw(rng, *pair) for pair in zip(firsts.flat, seconds.flat, strict=True)]
    return np.reshape(drawn, firsts.shape)[()]


def chosen_position(rng: Any, count: int, p: Any) -> int:
    """Pick one of `count` options as NumPy does, evenly or with the probabilities `p`."""
    if p is None:
        return rng.integers(0, count)
    total = least = 0.0
    for chance in p:
        total, least = total + chance, min(least, chance)
    if len(p) != count or least < 0 or not abs(total - 1) < 1e-7:
        raise ValueError("p must be probabilities, one for each option")
    draw, below = rng.random(), 0.0
    for position in range(count - 1):
        below += p[position]
        if draw < below / total:
            return position
    return count - 1


class CommonDraws:
    """The methods of `numpy.random.Generator` that a scenario answers by inversion."""

    def random(self, size: Any = None) -> Any:
        return each(self, inversion.uniform, 0.0, 1.0, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return each(self, inversion.uniform, low, high, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return each(self, inversion.normal, loc, scale, size)

    def standard_normal(self, size: Any = None) -> Any:
        return each(self, inversion.normal, 0.0, 1.0, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return each(self, inversion.lognormal, mean, sigma, size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return each(self, inversion.exponential, scale, 0.0, size)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return each(self, inversion.poisson, lam, 0.0, size)

    def geometric(self, p: Any, size: Any = None) -> Any:
        return each(self, inversion.geometric, p, 0.0, size)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return each(self, inversion.binomial, n, p, size)

    def multinomial(self, n: Any, pvals: Any) -> Any:
        """Draw one count after another, as NumPy does."""
        counts, left, share = np.zeros(len(pvals), np.int64), n, 1.0
        for at in range(len(pvals) - 1):
            if left > 0:
                counts[at] = self.binomial(left, min(pvals[at] / share, 1.0))
                left, share = left - counts[at], share - pvals[at]
        counts[-1] = left
        return counts

    def integers(self, low: Any, high: Any = None, size: Any = None, endpoint: Any = False) -> Any:
        if high is None:
            return each(self, inversion.integer, 0, np.add(low, endpoint), size)
        return each(self, inversion.integer, low, np.add(high, endpoint), size)


COMMON_DRAWS = {name: method for name, method in vars(CommonDraws).items() if callable(method)}


def _split_mix(seeds: Words) -> Words:
    """Return the first four numbers of SplitMix64 for each seed of a column."""
    words = seeds + np.arange(1, 5, dtype=np.uint64) * _MIXERS[0]
    for shift, mixer in zip((30, 27), _MIXERS[1:], strict=True):
        words = (words ^ words >> np.uint64(shift)) * mixer
    return words ^ words >> np.uint64(31)


class ScenarioGenerator(np.random.Generator):
    """Stands in for a simulator's `rng`, and draws what the scenario at hand dictates.

    Row i of `levels` holds the uniform numbers for the first common draws of scenario i. Any
    further or other draws are random, but the same whenever that scenario is played.
    """

    def __init__(self, levels: NDArray[Any]) -> None:
        super().__init__(np.random.SFC64(0))
        count, self.width = levels.shape
        # The last cell serves the draws that a scenario has no number for.
        self.table = np.full((count * self.width + 1, CELL), np.nan)
        self.table[:-1, 0] = levels.ravel()
        self.cells = self.table.ravel().data
        self.starts = np.zeros((count, 6), np.uint64)
        self.starts[:, :4] = _split_mix(levels[:, :1].astype(np.float64).view(np.uint64))
        self.cursor = self.end = 0

    def begin(self, scenario: int) -> None:
        """Go to the start of a scenario."""
        rewind(self, self.starts[scenario])
        self.cursor = scenario * self.width
        self.end = self.cursor + self.width

    def next_cell(self) -> int:
        self.cursor += 1
        if self.cursor <= self.end:
            return CELL * (self.cursor - 1)
        self.table[-1, :2] = np.random.Generator.random(self), np.nan
        return CELL * (len(self.table) - 1)

    def choice(  # type: ignore[override]
        self, a: Any, size: Any = None, replace: Any = True, p: Any = None, **rest: Any
    ) -> Any:
        if size is not None or rest:
            return super().choice(a, size, replace, p, **rest)
        options = np.asarray(a)
        position = chosen_position(self, len(options) if options.ndim else a, p)
        return options[position] if options.ndim else position


def _or_numpys(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    names = set(inspect.signature(method).parameters)
    most = len(names - {"self", "endpoint"})

    def draw(rng: ScenarioGenerator, *arguments: Any, **keywords: Any) -> Any:
        unusual = len(arguments) > most or (keywords and not keywords.keys() <= names)
        return (getattr(np.random.Generator, name) if unusual else method)(
            rng, *arguments, **keywords
        )

    return draw


for _name, _method in COMMON_DRAWS.items():
    setattr(ScenarioGenerator, _name, _or_numpys(_name, _method))
