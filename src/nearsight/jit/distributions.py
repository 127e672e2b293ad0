"""The distributions of `numpy.random.Generator`: their parameters, and how a scenario draws them.

A scenario draws by inversion, from its own uniform numbers. Each number is in a cell of
``rng.cells``, followed by the last draw that was made from it and that draw's parameters. A
lookahead makes the same draws for every action in every state, so most are remembered.

Everything here runs as it is, and also compiles.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

CELL = 5
_QUANTILE, _FIRST, _SECOND, _DRAWN = range(1, CELL)
# Counts further than this many standard deviations below the mean have no chance.
_REACH = 10.0
_LARGEST_COUNT = 9e18
_FEW, _SCATTER = 1000, 1e6 * math.pi


def normal_quantile(level: float) -> float:
    from scipy.special import ndtri

    return float(ndtri(level))


def gamma_quantile(shape: float, level: float) -> float:
    from scipy.special import gammaincinv

    return float(gammaincinv(shape, level))


def count_quantile(level: float, count: float, chance: float, base: float, slope: float) -> float:
    """Climb from a count that has `chance`, by ``P(k + 1) / P(k) = (base + slope k) / (k + 1)``."""
    while level > chance:
        level, chance = level - chance, chance * (base + slope * count) / (count + 1)
        if not chance > 0:
            break
        count += 1
    return count


def poisson_quantile(level: float, mean: float, _: float) -> float:
    count = (mean - _REACH * math.sqrt(mean)) // 1 if mean > _REACH**2 else 0.0
    logarithm = count * math.log(mean) - math.lgamma(count + 1) if count else 0.0
    return count_quantile(level, count, math.exp(logarithm - mean), mean, 0.0)


def binomial_quantile(level: float, trials: float, p: float) -> float:
    if p == 1:
        return trials
    # With a chance near 1 the skew is to the left, so the reach is widened by a few counts.
    count = max(0.0, (trials * p - _REACH * (1 + math.sqrt(trials * p * (1 - p)))) // 1)
    logarithm, odds = (trials - count) * math.log1p(-p), p / (1 - p)
    if count:
        ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
        logarithm += ways + count * math.log(p)
    return min(count_quantile(level, count, math.exp(logarithm), trials * odds, -odds), trials)


def negative_binomial_quantile(level: float, n: float, p: float) -> float:
    # It is a Poisson count, whose mean is a gamma variate.
    lowest_mean = gamma_quantile(n, 1e-18) * (1 - p) / p
    count = max(0.0, (lowest_mean - _REACH * math.sqrt(lowest_mean)) // 1)
    logarithm = n * math.log(p)
    if count:
        ways = math.lgamma(count + n) - math.lgamma(count + 1) - math.lgamma(n)
        logarithm += ways + count * math.log1p(-p)
    return count_quantile(level, count, math.exp(logarithm), n * (1 - p), 1 - p)


# The functions that the inverses call. `generator_types` compiles them.
PARTS: list[Callable[..., Any]] = [count_quantile]


def _remembering(quantile: Callable[[float, float, float], float]) -> Callable[..., float]:
    identity = float(len(PARTS))

    def draw(rng: Any, first: float, second: float) -> float:
        cells, at = rng.cells, rng.next_cell()
        is_alike = cells[at + _FIRST] == first and cells[at + _SECOND] == second
        if not (is_alike and cells[at + _QUANTILE] == identity):
            cells[at + _DRAWN] = quantile(cells[at], first + 0.0, second + 0.0)
            cells[at + _QUANTILE], cells[at + _FIRST], cells[at + _SECOND] = identity, first, second
        return cells[at + _DRAWN]

    PARTS.extend((quantile, draw))
    return draw


_normal = _remembering(lambda level, _, __: normal_quantile(level))
_exponential = _remembering(lambda level, _, __: -math.log1p(-level))
_gamma = _remembering(lambda level, shape, _: gamma_quantile(shape, level) if shape else 0.0)
_poisson = _remembering(poisson_quantile)
_binomial = _remembering(binomial_quantile)
_negative_binomial = _remembering(negative_binomial_quantile)


def _level(rng: Any) -> float:
    return rng.cells[rng.next_cell()]


def _position(rng: Any, count: int) -> int:
    level = _level(rng)
    if count > _FEW:  # Evenly spaced levels would give every draw the same last digits.
        level += (level * _SCATTER % 1 - 0.5) * min(level, 1 - level) / _FEW
    return int(count * level)


def _beta(rng: Any, a: float, b: float) -> float:
    first, second = _gamma(rng, a, 0.0), _gamma(rng, b, 0.0)
    return first / (first + second) if first + second else 1.0 * (_level(rng) < a / (a + b))


def _laplace(rng: Any, loc: float, scale: float) -> float:
    level = _level(rng)
    return loc + scale * (math.log(2 * level) if level < 0.5 else -math.log(2 - 2 * level))


def _triangular(rng: Any, left: float, mode: float, right: float) -> float:
    level, width = _level(rng), right - left
    if level * width <= mode - left:
        return left + math.sqrt(level * width * (mode - left))
    return right - math.sqrt((1 - level) * width * (right - mode))


PARTS += [_level, _position]


class Distribution(NamedTuple):
    """One method of a generator.

    Attributes
    ----------
    is_valid
        Whether NumPy accepts some parameters. Their names and defaults are NumPy's.
    invert
        ``invert(rng, *parameters)`` draws from a scenario's uniform numbers. Without it, NumPy
        draws from the scenario's random bits.
    kind
        The type of a draw.
    """

    is_valid: Callable[..., bool]
    invert: Callable[..., float] | None = None
    kind: type = float


DISTRIBUTIONS = {
    "random": Distribution(lambda: True, lambda rng: _level(rng)),
    "uniform": Distribution(
        lambda low=0.0, high=1.0: 0 <= high - low < math.inf,
        lambda rng, low, high: low + (high - low) * _level(rng),
    ),
    # This is `integers`, once its high end is known and excluded.
    "between": Distribution(
        lambda low, high: int(low) < int(high) and high * 1.0 - low < _LARGEST_COUNT,
        lambda rng, low, high: int(low) + _position(rng, int(high) - int(low)),
        int,
    ),
    "standard_normal": Distribution(lambda: True, lambda rng: _normal(rng, 0.0, 0.0)),
    "normal": Distribution(
        lambda loc=0.0, scale=1.0: scale >= 0,
        lambda rng, loc, scale: loc + scale * _normal(rng, 0.0, 0.0),
    ),
    "lognormal": Distribution(
        lambda mean=0.0, sigma=1.0: sigma >= 0,
        lambda rng, mean, sigma: math.exp(mean + sigma * _normal(rng, 0.0, 0.0)),
    ),
    "standard_exponential": Distribution(lambda: True, lambda rng: _exponential(rng, 0.0, 0.0)),
    "exponential": Distribution(
        lambda scale=1.0: scale >= 0, lambda rng, scale: scale * _exponential(rng, 0.0, 0.0)
    ),
    "weibull": Distribution(
        lambda a: a >= 0, lambda rng, a: _exponential(rng, 0.0, 0.0) ** (1 / a) if a else 0.0
    ),
    "pareto": Distribution(
        lambda a: a > 0, lambda rng, a: math.expm1(_exponential(rng, 0.0, 0.0) / a)
    ),
    "rayleigh": Distribution(
        lambda scale=1.0: scale >= 0,
        lambda rng, scale: scale * math.sqrt(2 * _exponential(rng, 0.0, 0.0)),
    ),
    "standard_gamma": Distribution(
        lambda shape: shape >= 0, lambda rng, shape: _gamma(rng, shape, 0.0)
    ),
    "gamma": Distribution(
        lambda shape, scale=1.0: shape >= 0 and scale >= 0,
        lambda rng, shape, scale: scale * _gamma(rng, shape, 0.0),
    ),
    "chisquare": Distribution(lambda df: df > 0, lambda rng, df: 2 * _gamma(rng, df / 2, 0.0)),
    "standard_t": Distribution(
        lambda df: df > 0,
        lambda rng, df: _normal(rng, 0.0, 0.0) * math.sqrt(df / 2 / _gamma(rng, df / 2, 0.0)),
    ),
    "beta": Distribution(lambda a, b: a > 0 and b > 0, _beta),
    "power": Distribution(lambda a: a > 0, lambda rng, a: _level(rng) ** (1 / a)),
    "triangular": Distribution(
        lambda left, mode, right: left <= mode <= right and left < right, _triangular
    ),
    "laplace": Distribution(lambda loc=0.0, scale=1.0: scale >= 0, _laplace),
    "logistic": Distribution(
        lambda loc=0.0, scale=1.0: scale >= 0,
        lambda rng, loc, scale: loc - scale * math.log(1 / _level(rng) - 1),
    ),
    "gumbel": Distribution(
        lambda loc=0.0, scale=1.0: scale >= 0,
        lambda rng, loc, scale: loc - scale * math.log(-math.log(_level(rng))),
    ),
    "poisson": Distribution(
        lambda lam=1.0: 0 <= lam < _LARGEST_COUNT, lambda rng, lam: _poisson(rng, lam, 0.0), int
    ),
    "binomial": Distribution(
        lambda n, p: 0 <= n < _LARGEST_COUNT and 0 <= p <= 1,
        lambda rng, n, p: _binomial(rng, int(n), p),
        int,
    ),
    "negative_binomial": Distribution(
        lambda n, p: n > 0 and 0 < p <= 1 and (n + 10 * math.sqrt(n)) / p < _LARGEST_COUNT,
        lambda rng, n, p: _negative_binomial(rng, n, p),
        int,
    ),
    "geometric": Distribution(
        lambda p: 0 < p <= 1,
        lambda rng, p: 1 + _exponential(rng, 0.0, 0.0) // (-math.log1p(-p) if p < 1 else math.inf),
        int,
    ),
    "f": Distribution(lambda dfnum, dfden: dfnum > 0 and dfden > 0),
    "noncentral_chisquare": Distribution(lambda df, nonc: df > 0 and nonc >= 0),
    "noncentral_f": Distribution(lambda dfnum, dfden, nonc: dfnum > 0 and dfden > 0 and nonc >= 0),
    "standard_cauchy": Distribution(lambda: True),
    "vonmises": Distribution(lambda mu, kappa: kappa >= 0),
    "wald": Distribution(lambda mean, scale: mean > 0 and scale > 0),
    "hypergeometric": Distribution(
        lambda ngood, nbad, nsample: (
            0 <= ngood < 1e9 and 0 <= nbad < 1e9 and 0 <= nsample <= ngood + nbad
        ),
        kind=int,
    ),
    "logseries": Distribution(lambda p: 0 <= p < 1, kind=int),
    "zipf": Distribution(lambda a: a > 1, kind=int),
}


def chosen_position(rng: Any, count: int, p: Any) -> int:
    """Pick one of `count` options as NumPy does, evenly or with the probabilities `p`."""
    if p is None:
        return rng.between(0, count)
    total, is_valid = 0.0, len(p) == count
    for chance in p:
        total, is_valid = total + chance, is_valid and chance >= 0
    if not (is_valid and abs(total - 1) < 1e-7):
        raise ValueError("p must be probabilities, one for each option")
    draw, below = rng.random(), 0.0
    for position in range(count - 1):
        below += p[position]
        if draw < below / total:
            return position
    return count - 1


def fill_multinomial(rng: Any, n: int, pvals: Any, counts: Any) -> Any:
    """Draw one count after another into an array of zeros, as NumPy does."""
    left, share = n, 1.0
    for at in range(len(pvals) - 1):
        if left > 0:
            counts[at] = rng.binomial(left, min(pvals[at] / share, 1.0))
        left, share = left - counts[at], share - pvals[at]
    if left < 0 or share < -1e-12 or not 0 <= pvals[len(pvals) - 1] <= 1:
        raise ValueError("n must be 0 or more, and pvals must be probabilities")
    counts[-1] = left
    return counts


PARTS += [chosen_position, fill_multinomial]
