"""A decision tree over the numbers of a state, and how it is written out as rules."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearsight.core.aliases import Floats, Label, State
from nearsight.core.errors import InputError
from nearsight.core.states import StateCodec, parts_of, state_label, state_vector

# A sum of inputs: a sign for each, which is 1, -1 or 0.
Term: TypeAlias = tuple[int, ...]
# A `Split`, or a leaf: a tuple with an `Amount` for each number of the action.
Node: TypeAlias = Any
_MOST_SINGLED_OUT = 30


class Test(NamedTuple):
    """Passes if the term is at most the threshold."""

    term: Term
    threshold: float


class Split(NamedTuple):
    test: Any
    passed: Node
    failed: Node


class Amount(NamedTuple):
    """``level - term``, rounded down to a multiple of any `stride`, and kept from low to high."""

    term: Term
    level: float
    low: float
    high: float
    stride: float = 0.0


def paths(node: Node, passed: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Node]]:
    """Yield each leaf with the tests passed on its way. The first whose tests all pass applies."""
    if isinstance(node, Split):
        yield from paths(node.passed, (*passed, node.test))
        yield from paths(node.failed, passed)
    else:
        yield passed, node


def needed_paths(node: Node) -> list[tuple[tuple[Any, ...], Node]]:
    """Leave out each leaf whose states the next one would take, and give the same action."""
    kept: list[tuple[tuple[Any, ...], Node]] = []
    for tests, leaf in reversed(list(paths(node))):
        if not (kept and leaf == kept[0][1] and set(kept[0][0]) <= set(tests)):
            kept.insert(0, (tests, leaf))
    return kept


def count_leaves(node: Node) -> int:
    return sum(1 for _ in paths(node))


def variants(node: Node, changes: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Yield each tree that has one node replaced by one of its `changes`."""
    yield from changes(node)
    if isinstance(node, Split):
        yield from (node._replace(passed=one) for one in variants(node.passed, changes))
        yield from (node._replace(failed=one) for one in variants(node.failed, changes))


def branches(node: Node) -> Sequence[Node]:
    return node[1:] if isinstance(node, Split) else ()


def cells_of(state: State) -> tuple[Label, ...]:
    """Return the numbers and labels in a state, in the order of its codec."""
    label = state_label(state)
    if isinstance(label, tuple) or hasattr(label, "__dataclass_fields__"):
        parts = parts_of(label)
        is_flat = {int, float, str}.issuperset(map(type, parts))
        return tuple(parts) if is_flat else tuple(one for part in parts for one in cells_of(part))
    return (int(state_vector(label)[0]) if isinstance(label, Enum) else label,)


def cell_names(states: Sequence[State], components: Sequence[str] | None = None) -> tuple[str, ...]:
    """Name the cells of the longest state. `components` are the names of a label's parts."""
    state: Any = max(states, key=lambda one: len(cells_of(one)))
    names = StateCodec(state).names
    if components:
        is_split = isinstance(state, tuple) and len(state) == len(components)
        parts = zip(components, state if is_split else [state], strict=False)
        names = tuple(name for key, part in parts for name in StateCodec({key: part}).names)
    if len(set(names)) < len(names):
        return tuple(f"state_{at}" for at in range(len(names)))
    return names


class Inputs(NamedTuple):
    """What a tree sees: a number for each cell of the state, the step, and one for each group.

    Attributes
    ----------
    groups
        For cells that hold labels: the cell's position, and some labels. The input is 0 if the
        cell is one of them, and otherwise 1.
    """

    names: tuple[str, ...]
    groups: tuple[tuple[int, tuple[Label, ...]], ...] = ()

    @classmethod
    def of(cls, names: Sequence[str], rows: Sequence[Any], actions: Sequence[Label]) -> "Inputs":
        """Group the labels that go with each action, and let the first few stand alone too."""
        groups: list[tuple[int, tuple[Label, ...]]] = []
        for at in range(len(names)):
            column = [row[at] if at < len(row) else None for row in rows]
            if all(issubclass(kind, Real) for kind in set(map(type, column))):
                continue
            action_of = dict(zip(column, actions, strict=True))
            groups += [(at, (label,)) for label in list(action_of)[:_MOST_SINGLED_OUT]]
            for action in list(dict.fromkeys(action_of.values()))[:_MOST_SINGLED_OUT]:
                groups.append((at, tuple(one for one in action_of if action_of[one] == action)))
        return cls(tuple(names), tuple(dict.fromkeys(groups)))

    @property
    def width(self) -> int:
        return len(self.names) + 1 + len(self.groups)

    def cells(self, state: State) -> tuple[Label, ...]:
        """Also accept a dictionary from the names to the cells."""
        is_named = isinstance(state, Mapping) and state.keys() == set(self.names)
        return cells_of([state[name] for name in self.names] if is_named else state)

    def numbers(self, rows: Sequence[tuple[Label, ...]], steps: Any = 0) -> Floats:
        """Return a row of inputs for each row of cells."""
        size, labelled = len(self.names), {at for at, _ in self.groups}
        numbers = np.zeros((len(rows), self.width))
        for place, row in enumerate(rows):
            cells = (*row, *[None] * (size - len(row)))
            plain: list[Any] = [0 if at in labelled else cell for at, cell in enumerate(cells)]
            if len(plain) != size or not all(isinstance(x, Real) and x == x for x in plain):
                raise InputError(
                    f"the tree needs a value for each of {', '.join(self.names):.200}, but a state "
                    f"holds {row!r:.200}"
                )
            numbers[place] = [*plain, 0, *(cells[at] not in group for at, group in self.groups)]
        numbers[:, size] = steps
        return numbers


class Wording:
    """Writes a tree's conditions and amounts for people. Subclasses write them as code."""

    conjunction = " and "
    total: str | None = "sum(state)"

    def __init__(self, inputs: Inputs) -> None:
        self._groups = inputs.groups
        self.clock = "episode_step" if "step" in inputs.names else "step"
        self.names = [*map(self.name, inputs.names), self.clock]

    def name(self, name: str) -> str:
        return name

    def literal(self, label: Label) -> str:
        return str(label)

    def number(self, number: float) -> str:
        return str(int(number)) if number % 1 == 0 else repr(float(number))

    def among(self, name: str, labels: Sequence[Label]) -> str:
        return f"{name} is {' or '.join(map(self.literal, labels))}"

    def clipped(self, value: str, amount: Amount) -> str:
        low, high, stride = (self.number(round(one, 6)) for one in amount[2:])
        rounding = f", rounded down to a multiple of {stride}" if amount.stride else ""
        return f"{value}{rounding}, kept between {low} and {high}"

    def vector(self, parts: Sequence[str]) -> str:
        return f"({'; '.join(parts)})" if len(parts) > 1 else parts[0]

    def condition(self, tests: Sequence[Test]) -> str:
        """Of two tests on one term, the later is the tighter."""
        return self.conjunction.join(self._test(*test) for test in dict(tests).items())

    def amount(self, amount: Amount) -> str:
        if amount.low == amount.high:
            return self.number(amount.low)
        negated = tuple(-sign for sign in amount.term)
        return self.clipped(self._sum(negated, amount.level), amount)

    def _test(self, term: Term, threshold: float) -> str:
        if any(flags := term[len(self.names) :]):
            at, labels = self._groups[flags.index(1)]
            return self.among(self.names[at], labels)
        return f"{self._sum(term, 0)} <= {self.number(threshold)}"

    def _sum(self, term: Term, constant: float) -> str:
        """Write what is added first, as in ``20 - stock`` and ``stock - 20``."""
        parts, cells = [*zip(term, self.names, strict=False)], term[: len(self.names) - 1]
        if self.total and len(cells) > 3 and set(cells) in ({1}, {-1}):
            parts[: len(cells)] = [(cells[0], self.total)]
        parts.append((np.sign(constant), self.number(abs(constant))))
        added = " + ".join(text for sign, text in parts if sign > 0) or "0"
        return " - ".join([added, *(text for sign, text in parts if sign < 0)])
