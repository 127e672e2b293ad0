"""Evaluating a policy with a network: Gauss-Newton steps on its squared Bellman residuals.

The expectation in a residual is a sum over listed outcomes, so it is free of the bias that
sampled residuals have. A step takes the whole future into account, however slowly states mix.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from nearsight.core.aliases import Floats, Ints
from nearsight.jit.float_lanes import LANES
from nearsight.learners.neural.equations import Backups
from nearsight.learners.neural.kernels import add_slopes
from nearsight.learners.neural.network import Values

# The most offsets and directions that one step moves. Its cost grows with the square.
MOST_MOVED = 1100
_RIDGE, _WEIGHT_DAMPING = 1e-6, 1e-3
_DAMPINGS = (0.25, 1.0, 4.0)
_LEAST_DAMPING, _MOST_DAMPING = 1e-5, 1e3
_CHUNK = 512
_LEAN, _LEAN_POWER = 1.0, 2

Mapper = Callable[..., Iterator[Any]]


def refitted(values: Values, backups: Backups, damping: float, mapper: Mapper) -> Values:
    """Fit the weights alone, leaning towards the temporal-difference solution as far as needed.

    Least residuals flatten values that the network cannot follow, such as those at the edge of a
    cliff. So the more of the rewards that is left unexplained, the more the residuals are made
    orthogonal to the features of their own states, rather than to their own slopes.
    """
    hinges, weights = values
    flat = backups.loss(Values(hinges, np.zeros(len(weights))))
    lean = _LEAN * min(backups.loss(values) / flat, 1) ** _LEAN_POWER if flat else 0.0
    gram, moments = _normal_equations(values, backups, np.arange(0), mapper, lean)
    ridge = _RIDGE * abs(gram.diagonal()) + (_RIDGE + _WEIGHT_DAMPING * damping) * _typical(gram)
    change = np.linalg.lstsq(gram + np.diag(ridge), moments)[0]
    return backups.levelled(Values(hinges, weights + np.append(0, change)), lean)


def retrained(
    values: Values,
    batches: tuple[Backups, Backups],
    damping: float,
    rng: np.random.Generator,
    mapper: Mapper,
) -> tuple[Values, float]:
    """Move the weights and the hinges by a damped Gauss-Newton step on the first batch.

    Of three dampings near the last, the one that does best on the second is used, and returned.
    """
    (hinges, weights), (backups, held_out) = values, batches
    (count, width), size = hinges.units.shape, len(weights) - 1
    moved = rng.permutation(count)[: MOST_MOVED // width // LANES * LANES]
    gram, moments = _normal_equations(values, backups, moved, mapper)
    typical, loss = _typical(gram[:size, :size]), backups.loss(values)

    def step(damping: float) -> tuple[float, float, Values]:
        ridge = _RIDGE * (typical + gram.diagonal())
        ridge[:size] += _WEIGHT_DAMPING * damping * typical
        ridge[size:] += damping * loss
        change, units = _solved(gram, moments, ridge), hinges.units.copy()
        units[moved] += change[size:].reshape(width, len(moved)).T
        found = Values(replace(hinges, units=units), weights + np.append(0, change[:size]))
        return held_out.loss(found), damping, found

    dampings = np.clip(np.multiply(_DAMPINGS, damping), _LEAST_DAMPING, _MOST_DAMPING)
    _, damping, found = min(mapper(step, dampings), key=lambda tried: tried[0])
    return refitted(found, backups, damping, mapper), damping


def _typical(gram: Floats) -> float:
    return float(np.median(abs(gram.diagonal()))) + 1e-12


def _normal_equations(
    values: Values, backups: Backups, moved: Ints, mapper: Mapper, lean: float = 0.0
) -> tuple[Floats, Floats]:
    """Regress the residuals on their slopes: in the weights, and then in the `moved` hinges.

    The constant is eliminated, since it has a scale of its own. With `lean`, so much of the slopes
    of the states' own values is added to the instruments.
    """
    (hinges, weights), count = values, len(values.hinges.units)
    order = np.concatenate([moved, np.setdiff1d(np.arange(count), moved)])
    units = np.ascontiguousarray(hinges.units[order].T, np.float32)
    inner, roots, exit_chances = (
        len(units) * len(moved),
        np.sqrt(backups.importance),
        backups.exit_chances,
    )
    extra = (
        np.column_stack([exit_chances / exit_chances.max(), -backups.residuals(values)])
        * roots[:, None]
    )

    def products(first: int) -> Floats:
        last = min(first + _CHUNK, len(roots))
        starts, part = backups.starts[first : last + 1], slice(first, last)
        table = np.zeros((last - first, len(weights) + inner + 1), np.float32)

        def add(table: Floats, rows: Any, owners: Ints, factors: Floats) -> None:
            inputs = hinges.standardised(backups.points[rows]).astype(np.float32)
            terms = owners, (factors * roots[first + owners]).astype(np.float32)
            add_slopes(table, inputs, terms, units, (len(moved), hinges.band))

        rows, owners = slice(starts[0], starts[-1]), np.arange(last - first)
        add(table, rows, owners.repeat(np.diff(starts)), backups.factors[rows])
        table[:, -2:], instruments = extra[part], table
        if lean:
            instruments = table.copy()
            add(instruments, starts[:-1], owners, np.full(len(owners), -lean))
            instruments[:, -2] = (
                roots[part] * (exit_chances[part] + lean) / (exit_chances.max() + lean)
            )
        return instruments.T @ table

    total = np.zeros((len(weights) + inner + 1,) * 2)
    for part in mapper(products, range(0, len(roots), _CHUNK)):
        total += part
    total -= np.outer(total[:, -2], total[-2] / total[-2, -2])
    columns = np.r_[count + inner : len(total) - 2, order.argsort(), count : count + inner]
    outputs = np.tile(weights[len(weights) - count :][moved], len(units))
    scales = np.append(np.ones(len(weights) - 1), outputs)
    return total[np.ix_(columns, columns)] * np.outer(scales, scales), total[columns, -1] * scales


def _solved(gram: Floats, moments: Floats, ridge: Floats) -> Floats:
    for boost in 10.0 ** np.arange(8):
        try:
            return cho_solve(cho_factor(gram + np.diag(boost * ridge)), moments)
        except (np.linalg.LinAlgError, ValueError):  # The sums were rounded to float32.
            continue
    return np.zeros(len(moments))
