"""Growing a small tree that loses little, given what each action loses in each of some states.

Leaves are proposed for many regions of the states. A tree over those is grown too large and cut
back, and after each change its tests and leaves are chosen again in turn, as in tree alternating
optimisation (Carreira-Perpiñán and Tavallali, 2018).
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Bools, Floats
from nearsight.core.simulator import Simulator
from nearsight.learners.actor_critic.controls import Controls, controls_of
from nearsight.learners.trees.policy import action_points, lists_numbers
from nearsight.learners.trees.tree import (
    Amount,
    Node,
    Split,
    Term,
    Test,
    branches,
    count_leaves,
    variants,
)

_PASSES, _REGIONS = 3, 150
_TESTS, _LEVELS, _CAPS, _CONSTANTS = 800, 24, 6, 64
# Fewer numbers than this are choices, and not amounts of something.
_FEWEST_AMOUNTS = 4
# With more cells than these, a state has too many sums, and too many differences, to try each.
_MOST_SUMMED, _MOST_SUBTRACTED = 12, 6
# A forbidden action loses this many times as much as the worst allowed one.
_FORBIDDEN = 3.0
# A sum, or a leaf that is not constant, must do this much better to be preferred.
_PLAINNESS = 1.01


class Sample(NamedTuple):
    """Some states, with a row for each in every array.

    Attributes
    ----------
    numbers, weights, limits
        The tree's inputs, the share of time, and what is allowed, as `heads` describes it.
    amounts
        The numbers of the action that the original policy takes.
    regrets
        What each listed action loses against that one. It has no columns if that is not known.
    """

    numbers: Floats
    weights: Floats
    limits: Floats
    amounts: Floats
    regrets: Floats

    def joined(self, other: "Sample", most: int, rng: np.random.Generator) -> "Sample":
        both = Sample(*map(np.concatenate, zip(self, other, strict=True)))
        keys = np.column_stack([both.numbers, both.limits])
        _, first, places = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        kept, weights = thinned(np.bincount(places.ravel(), both.weights), most, rng)
        return Sample(*(array[first[kept]] for array in both))._replace(weights=weights)


def thinned(weights: Any, most: int, rng: np.random.Generator) -> tuple[Any, Floats]:
    """Keep some positions, with weights whose sums are unbiased. This is priority sampling."""
    priorities = weights / (1 - rng.random(len(weights)))
    floor = np.partition(priorities, -most - 1)[-most - 1] if len(weights) > most else 0.0
    kept = np.flatnonzero(priorities > floor)
    return kept, np.maximum(weights[kept], floor)


class ActionComponent(NamedTuple):
    """One number of an action: its usual values, and their spacing if it is an amount.

    The `stride` is 0 for any real amount, and None for a choice.
    """

    values: Floats
    stride: float | None

    @classmethod
    def listed(cls, values: Floats) -> "ActionComponent":
        stride = float(np.diff(values).min()) if len(values) >= _FEWEST_AMOUNTS else 0.0
        is_even = stride >= 1 and not (stride % 1 or values[0] % stride or np.ptp(np.diff(values)))
        return cls(values, stride if is_even else None)


class Grower:
    """Fits trees to one sample, whose first inputs are so many `cells` of the state."""

    def __init__(self, sample: Sample, cells: int, offer: Simulator) -> None:
        controls, points = controls_of(offer), action_points(offer)
        self.sample, self._cells, self._options = sample, cells, controls.options
        self.dials = _dials(sample, controls, points, lists_numbers(offer))
        self._weights = (sample.weights / sample.weights.sum()).astype(np.float32)[:, None]
        self._table = self._loss_table(points) if len(points) else None
        self._tests = list(self._all_tests())
        terms, thresholds = map(np.array, zip(*self._tests, strict=True))
        self._passes = (terms @ sample.numbers.T <= thresholds[:, None]).astype(np.float32)
        self._plainness = np.where(np.abs(terms).sum(axis=1) > 1, _PLAINNESS, 1.0)

    def trees(self, max_leaves: int, rng: np.random.Generator) -> list[Node]:
        """Return trees with at most `max_leaves`, half as many, and so on."""
        sample, everywhere = self.sample, np.ones(len(self._weights), bool)
        heaviest = sample.amounts[np.argsort(-sample.weights)].tolist()
        usual = list(dict.fromkeys(map(tuple, heaviest)))[:_CONSTANTS]
        self._leaves = [tuple(map(self._constant, amounts)) for amounts in usual]
        others, regions = sample.amounts.copy(), [everywhere]
        best: Node = 0
        for _ in range(_PASSES):
            self._propose([*regions, *self._narrowed(regions, rng)], others)
            grown = self._grown(self._refined(0, everywhere), max_leaves)
            overgrown = self._pruned(self._grown(grown, 2 * max_leaves), max_leaves)
            best = min(self._refined(best, everywhere), grown, overgrown, key=self._loss)
            regions = [everywhere]
            for leaf, rows in self._regions(best, everywhere):
                regions.append(rows)
                others[rows] = np.hstack([self._given([one]) for one in self._leaves[leaf]])[rows]
        sizes = [max_leaves >> halvings for halvings in range(max_leaves.bit_length())]
        return [self._spelled(best := self._pruned(best, size)) for size in sizes]

    def moves(self, node: Node) -> Iterator[Node]:
        """Yield a node with one of its numbers a little higher or lower, and its branches."""
        yield from branches(node)
        if isinstance(node, Split):
            term, threshold = node.test
            values = self.sample.numbers @ term
            for change in _both_ways(_spacing(values) or float(values.std()) / 10):
                moved = _short(threshold + change)
                if values.min() <= moved < values.max():
                    yield node._replace(test=Test(term, moved))
            return
        for at, (amount, (values, stride)) in enumerate(zip(node, self.dials, strict=True)):
            for change in _both_ways(0.0 if stride is None else stride or np.ptp(values) / 50):
                high = float(np.clip(_short(amount.high + change), values[0], values[-1]))
                changed = [self._constant(high)]
                if amount.low < amount.high:
                    changed = [amount._replace(level=_short(amount.level + change))]
                    changed += [amount._replace(high=high)] * (high > amount.low)
                yield from ((*node[:at], one, *node[at + 1 :]) for one in changed)

    # What may be tested, and what may be done

    def _terms(self, *, of_leaves: bool) -> Iterator[Term]:
        numbers, units = self.sample.numbers, np.eye(self.sample.numbers.shape[1], dtype=int)
        varied = np.flatnonzero(np.ptp(numbers, axis=0))
        cells = units[varied[varied < self._cells]]
        terms = list(units[varied])
        if of_leaves:
            terms = [*cells, *-cells] if len(cells) <= _MOST_SUMMED else []
        elif len(cells) <= _MOST_SUBTRACTED:
            terms += [one - other for one, other in combinations(cells, 2)]
        for start, end in combinations(range(len(cells) + 1), 2):
            is_tried = len(cells) <= _MOST_SUMMED and (start == 0 or end == len(cells))
            if end - start > 1 and (is_tried or end - start == len(cells)):
                terms.append(cells[start:end].sum(axis=0))
        return (tuple(term.tolist()) for term in terms)

    def _all_tests(self) -> Iterator[Test]:
        terms = list(self._terms(of_leaves=False))
        yield Test((0,) * self.sample.numbers.shape[1], 0.0)  # in case nothing varies
        for term in terms:
            values = self.sample.numbers @ term
            for threshold in _spread(values, min(max(_TESTS // len(terms), 4), 100)):
                if threshold < values.max():
                    yield Test(term, _short(threshold))

    def _constant(self, value: float) -> Amount:
        return Amount((0,) * self.sample.numbers.shape[1], value, value, value)

    def _amounts(self, at: int) -> list[Amount]:
        (values, stride), own = self.dials[at], self.sample.amounts[:, at]
        amounts = list(map(self._constant, _spread(values, _CONSTANTS)))
        if stride is None or not (acts := own > values[0]).any():
            return amounts
        low, caps = float(values[0]), {float(values[-1]), *_spread(own[acts], _CAPS)}
        for term in self._terms(of_leaves=True):
            sums = self.sample.numbers @ term
            rounding = 0.0 if stride == 1 and _spacing(sums) else stride
            levels = map(_short, _spread((own + sums)[acts], _LEVELS))
            amounts += [Amount(term, x, low, cap, rounding) for x, cap in product(levels, caps)]
        return amounts

    def _given(self, amounts: Sequence[Amount]) -> Floats:
        """Return what each amount comes to, with a row for each state."""
        terms, level, low, high, stride = map(np.array, zip(*amounts, strict=True))
        given = level - self.sample.numbers @ terms.T
        if stride.any():
            given = np.where(stride, np.floor(given / np.maximum(stride, 1)) * stride, given)
        return given.clip(low, high, out=given)

    # What that loses

    def _mismatch(self, given: Sequence[Floats]) -> Any:
        """Where regrets are not known, an action loses by its distance from the original's."""
        total = 0.0
        for (values, stride), own, amounts in zip(
            self.dials, self.sample.amounts.T, given, strict=True
        ):
            gaps = np.abs(amounts - own[:, None])
            total = total + (gaps > 0 if stride is None else gaps / (np.ptp(values) or 1.0))
        return total / len(given)

    def _loss_table(self, points: Floats) -> Floats:
        """Return a column for each listed action, and last one for numbers that are none."""
        regrets = (
            self.sample.regrets if self.sample.regrets.size else self._mismatch(list(points.T))
        )
        is_known = np.isfinite(regrets) & (self.sample.limits > 0)
        table = np.where(is_known, regrets / (regrets[is_known].max() or 1.0), _FORBIDDEN)
        self._columns = np.full([len(dial.values) for dial in self.dials], len(points))
        self._columns[self._places(list(points.T))] = np.arange(len(points))
        return np.pad(table, [(0, 0), (0, 1)], constant_values=_FORBIDDEN).astype(np.float32)

    def _places(self, given: Sequence[Floats]) -> tuple[Any, ...]:
        return tuple(
            ((amounts - values[0]) / stride).astype(int) if stride else values.searchsorted(amounts)
            for (values, stride), amounts in zip(self.dials, given, strict=True)
        )

    def _losses(self, given: Sequence[Floats]) -> Any:
        """Return weighted losses, from an array for each number of the action."""
        if self._table is not None:
            columns = self._columns[self._places(given)]
            return self._weights * np.take_along_axis(self._table, columns, axis=1)
        *masks, ends = np.split(self.sample.limits, self._options.cumsum(), axis=1)
        forbidden: Any = False
        for mask, choices in zip(masks, given, strict=False):
            forbidden = forbidden | (np.take_along_axis(mask, choices.astype(int), axis=1) == 0)
        for low, high, amounts in zip(*np.split(ends.T, 2), given[len(masks) :], strict=True):
            forbidden = forbidden | (amounts < low[:, None]) | (amounts > high[:, None])
        return self._weights * np.where(forbidden, _FORBIDDEN, self._mismatch(given)).astype("f")

    def _narrowed(self, regions: Sequence[Bools], rng: np.random.Generator) -> Iterator[Bools]:
        for number in range(_REGIONS):
            tests = rng.integers(len(self._tests), size=1 + number % 2)
            sides = self._passes[tests] == rng.integers(2, size=(len(tests), 1))
            yield regions[int(rng.integers(len(regions)))] & sides.all(axis=0)

    def _propose(self, regions: Sequence[Bools], others: Floats) -> None:
        """Add each region's best leaf. Each number of it is chosen with the others held fixed."""
        masks, best = np.array(regions, np.float32), []
        for at in range(len(self.dials)):
            amounts, given = self._amounts(at), list(others.T[:, :, None])
            given[at] = self._given(amounts)
            plainness: Any = [_PLAINNESS ** np.count_nonzero(one.term) for one in amounts]
            totals = masks @ self._losses(given) * plainness
            best.append([amounts[place] for place in totals.argmin(axis=1)])
        self._leaves = list(dict.fromkeys([*self._leaves, *zip(*best, strict=True)]))
        plainness = [_PLAINNESS ** any(any(one.term) for one in leaf) for leaf in self._leaves]
        losses = self._losses([self._given(one) for one in zip(*self._leaves, strict=True)])
        self._leaf_losses = losses * np.array(plainness, np.float32)
        self._splits: dict[bytes, tuple[float, Split]] = {}

    # Trees whose tests and leaves are positions in the lists of those

    def _row_losses(self, node: Node) -> Any:
        if not isinstance(node, Split):
            return self._leaf_losses[:, node]
        return np.where(self._passes[node.test], *map(self._row_losses, branches(node)))

    def _loss(self, node: Node) -> float:
        return float(self._row_losses(node).sum())

    def _regions(self, node: Node, rows: Bools) -> Iterator[tuple[int, Bools]]:
        if isinstance(node, Split):
            passes = self._passes[node.test] > 0
            yield from self._regions(node.passed, rows & passes)
            yield from self._regions(node.failed, rows & ~passes)
        else:
            yield node, rows

    def _refined(self, node: Node, rows: Bools) -> Node:
        """Choose each test given its branches, and each leaf given its states."""
        if not isinstance(node, Split):
            return int((rows @ self._leaf_losses).argmin())
        gains = self._passes @ (
            rows * (self._row_losses(node.failed) - self._row_losses(node.passed))
        )
        test = int((gains / self._plainness**0.01).argmax())
        passes = self._passes[test] > 0
        sides = [(node.passed, rows & passes), (node.failed, rows & ~passes)]
        refined = [self._refined(*side) for side in sides if side[1].any()]
        return refined[0] if refined[0] == refined[-1] else Split(test, *refined)

    def _best_split(self, rows: Bools) -> tuple[float, Split]:
        if (key := rows.tobytes()) not in self._splits:
            losses = self._leaf_losses[rows]
            passed, whole = self._passes[:, rows] @ losses, losses.sum(axis=0)
            gains = whole.min() - passed.min(axis=1) - (whole - passed).min(axis=1)
            test = int((gains / self._plainness).argmax())
            leaves = int(passed[test].argmin()), int((whole - passed[test]).argmin())
            self._splits[key] = float(gains[test]), Split(test, *leaves)
        return self._splits[key]

    def _grown(self, node: Node, leaves: int) -> Node:
        everywhere = np.ones(len(self._weights), bool)
        for _ in range(leaves - count_leaves(node)):
            splits = [self._best_split(rows) for _, rows in self._regions(node, everywhere)]
            place = max(range(len(splits)), key=lambda at: splits[at][0])
            larger = variants(node, partial(_in_place_of_leaf, splits[place][1]))
            node = self._refined(list(larger)[place], everywhere)
        return node

    def _pruned(self, node: Node, leaves: int) -> Node:
        while count_leaves(node) > leaves:
            smaller = min(variants(node, branches), key=self._loss)
            node = self._refined(smaller, np.ones(len(self._weights), bool))
        return node

    def _spelled(self, node: Node) -> Node:
        if isinstance(node, Split):
            return Split(self._tests[node.test], *map(self._spelled, branches(node)))
        return self._leaves[node]


def _in_place_of_leaf(new: Node, node: Node) -> list[Node]:
    return [] if branches(node) else [new]


def _dials(
    sample: Sample, controls: Controls, points: Floats, are_own: bool
) -> list[ActionComponent]:
    if len(points):
        dials = [ActionComponent.listed(np.unique(column)) for column in points.T]
        return dials if are_own else [ActionComponent(dials[0].values, None)]
    strides = [None] * len(controls.options) + list(map(float, controls.is_whole))
    return [
        ActionComponent(np.unique(own), stride)
        for own, stride in zip(sample.amounts.T, strides, strict=True)
    ]


def _spread(values: Floats, count: int) -> list[float]:
    """Return all the distinct values if they are few, and otherwise some quantiles."""
    if len(distinct := np.unique(values)) > count:
        distinct = np.unique(np.quantile(values, np.linspace(0, 1, count), method="nearest"))
    return distinct.tolist()


def _spacing(values: Floats) -> float:
    return 0.0 if (values % 1).any() else 1.0


def _both_ways(step: Any) -> tuple[float, ...]:
    return (step, -step) if step else ()


def _short(number: float) -> float:
    """Keep four digits of a fraction, so that a rule is easy to read."""
    return float(number if number % 1 == 0 else f"{number:.4g}")
