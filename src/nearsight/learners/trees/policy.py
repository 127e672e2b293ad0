"""The policy that a decision tree gives, and its saved form."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from nearsight.core.actions import Action, ArrayActions
from nearsight.core.aliases import Bools, Floats, Ints, Label, State
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.policy import NO_ACTION, Policy
from nearsight.core.problems import Binder, Outline
from nearsight.core.records import (
    Record,
    check_saved_actions,
    components_from_json,
    labels_to_json,
    tuple_from_json,
    weights_from_json,
)
from nearsight.core.simulator import Simulator, action_labels, has_listed_actions, is_masked
from nearsight.core.states import has_mask, listed_key
from nearsight.core.streams import Player
from nearsight.jit.forms import COMPILED_FORMS
from nearsight.jit.kernel_cache import kernel
from nearsight.learners.actor_critic.actor import observer, write_observation
from nearsight.learners.actor_critic.controls import Controls, controls_of
from nearsight.learners.actor_critic.policy import (
    actions_from_json,
    actions_to_json,
    has_limits,
    offer_the_same,
    offering,
)
from nearsight.learners.trees.tree import (
    Amount,
    Inputs,
    Node,
    Split,
    Test,
    Wording,
    count_leaves,
    needed_paths,
    paths,
)
from nearsight.simulation.action_spaces import action_space
from nearsight.simulation.hidden_state import state_finder

# A row of a tree's table: where to go if its test fails, or 0 in a leaf; four numbers; the term.
_JUMP, _LEVEL, _LOW, _HIGH, _STRIDE, _TERM = range(6)
_LARGEST_GRID, _FAR = 1_000_000, 1e15
UNCHECKED = (
    "without its problem the tree cannot check which actions are allowed; it chose none that is "
    "forbidden in the states that it visits"
)


@dataclass(frozen=True, eq=False, repr=False)
class TreePolicy(Policy):
    """Follows a tree. Where the problem forbids its action, it takes the nearest allowed one.

    Attributes
    ----------
    simulator
        Says what the actions are, and which of them a state allows.
    is_overruled
        Whether the tree is known to choose a forbidden action in states that it reaches.
    """

    root: Node
    inputs: Inputs
    simulator: Simulator
    is_overruled: bool = False

    @property
    def leaves(self) -> int:
        return count_leaves(self.root)

    @cached_property
    def uses_step(self) -> bool:
        return bool(self._arrays[0][:, _TERM + len(self.inputs.names)].any())

    @property
    def _may_use_step(self) -> bool:
        return self.uses_step

    def action(self, state: State, step: int | None = None) -> Action:
        controls, simulator = self._controls, self.simulator
        limits, is_paired = controls.limits[None].copy(), has_mask(state) and is_masked(simulator)
        numbers = self.inputs.numbers(
            [self.inputs.cells(state[0] if is_paired else state)], step or 0
        )
        if simulator.observe and has_limits(simulator):
            state = self._state_behind(state)
        if is_paired or not is_masked(simulator):
            controls.write_limits(state, limits, 0)
        return controls.decode(state, limits, 0, self.vectors(numbers, limits)[0][0])

    def vectors(self, numbers: Floats, limits: Any) -> tuple[Floats, Bools]:
        """Return an action's vector for each row, and whether the limits changed it."""
        vectors, changed = self._blank(len(numbers))
        follow(self._arrays, numbers, limits, vectors, changed)
        return vectors, changed

    def rules(self, wording: Wording | None = None) -> list[tuple[str, str]]:
        """Return conditions and actions, of which the first that holds applies."""
        words = wording or Wording(self.inputs)
        return [
            (words.condition(tests), self._leaf_text(leaf, words))
            for tests, leaf in needed_paths(self.root)
        ]

    def _leaf_text(self, leaf: Sequence[Amount], words: Wording) -> str:
        simulator, points = self.simulator, self._arrays[1]
        if len(points) and all(one.low == one.high for one in leaf):
            nearest = np.abs(points - [one.low for one in leaf]).sum(axis=1).argmin()
            return words.literal(action_labels(simulator)[nearest])
        parts = list(map(words.amount, leaf))
        if type(words) is Wording and isinstance(simulator.actions, ArrayActions):
            return simulator.actions.written(parts)
        return parts[0] if is_bare(simulator) else words.vector(parts)

    def _blank(self, rows: int) -> tuple[Floats, Bools]:
        size = len(self._controls.options) + len(self._controls.is_whole)
        return np.zeros((rows, size)), np.zeros(rows, bool)

    @cached_property
    def _controls(self) -> Controls:
        return controls_of(self.simulator)

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats, Ints]:
        table = np.array(list(_table_rows(self.root, 0)), float)
        return table, action_points(self.simulator), self._controls.options

    @cached_property
    def _state_behind(self) -> Callable[[Any], State]:
        def limits(state: State) -> Floats:
            self._controls.write_limits(state, row := self._controls.limits[None].copy(), 0)
            return row

        return state_finder(self.simulator, limits)

    def _player(self, simulator: Simulator) -> Player | None:
        if self.inputs.groups or not offer_the_same(self.simulator, simulator):
            return None
        controls, observe = controls_of(simulator), observer(simulator)
        write_limits, decode = controls.write_limits, controls.decode

        def decide(state: State, step: int, index: int, rng: Any, spare: Any, memory: Any) -> Any:
            arrays, numbers, limits, vectors, changed = memory
            first: Any = np.int64(0)  # Numba would compile once more for a literal.
            write_observation(observe(state), numbers, first)
            numbers[first, -1] = step
            write_limits(state, limits, first)
            follow(arrays, numbers, limits, vectors, changed)
            return decode(state, limits, first, vectors[first]), True

        def workspace() -> tuple[None, Any]:
            numbers, limits = np.zeros((1, self.inputs.width)), controls.limits[None].copy()
            return None, (self._arrays, numbers, limits, *self._blank(1))

        return Player(decide, workspace, compiles=simulator.explicit_states)

    def _record(self) -> Record:
        return {
            "kind": "tree",
            "actions": actions_to_json(self.simulator),
            "bare": is_bare(self.simulator),
            "masked": is_masked(self.simulator),
            "limited": has_limits(self.simulator),
            "overruled": self.is_overruled,
            "components": list(self.inputs.names),
            "groups": labels_to_json(self.inputs.groups),
            "tree": _node_to_json(self.root),
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self))  # A new copy has cached no closures yet.

    def __str__(self) -> str:
        *rules, (_, last) = self.rules()
        lines = [f"{'else ' * bool(at)}if {test}: {act}" for at, (test, act) in enumerate(rules)]
        return "\n".join([*lines, f"{'else' if rules else 'always'}: {last}"])

    def __repr__(self) -> str:
        return f"TreePolicy({self.leaves} leaves)"


def action_points(simulator: Simulator) -> Floats:
    """Return the numbers that stand for each listed action: its own, or else its position."""
    if not has_listed_actions(simulator):
        return np.empty((0, 1))
    labels = action_labels(simulator)
    numbers = labels if lists_numbers(simulator) else range(len(labels))
    return np.array(numbers, float).reshape(len(labels), -1)


def is_bare(simulator: Simulator) -> bool:
    """Whether an action is one number or label, and not a tuple or an array."""
    if has_listed_actions(simulator):
        return not isinstance(action_labels(simulator)[0], tuple)
    return getattr(action_space(simulator), "is_scalar", False)


def lists_numbers(simulator: Simulator) -> bool:
    """Whether the actions are a list of numbers, or of tuples of numbers that fit a small grid."""
    labels: Any = action_labels(simulator) if has_listed_actions(simulator) else ()
    rows = [one if isinstance(one, tuple) else (one,) for one in labels]
    are_numbers = all(isinstance(x, Real) and math.isfinite(x) for row in rows for x in row)
    if not (are_numbers and len(set(map(np.shape, labels))) == 1 and rows[0]):
        return False
    return math.prod(len(set(column)) for column in zip(*rows, strict=True)) <= _LARGEST_GRID


def offered_by(model: Model, labels: Sequence[Label]) -> tuple[Simulator, Bools]:
    """Return a simulator that offers these actions where a model does, and each state's mask."""
    places = {label: at for at, label in enumerate(labels)}
    choices = np.array([places.get(one, NO_ACTION) for one in model.actions.tolist()] + [NO_ACTION])
    masks = np.zeros((model.n_states, len(labels) + 1), bool)
    masks[model.row_states, choices[model.row_actions]] = True
    masks, simulator = np.ascontiguousarray(masks[:, :-1]), offering(labels, masked=False)
    short = np.flatnonzero(masks.any(axis=1) & ~masks.all(axis=1))
    by_state = dict(zip(model.states[short].tolist(), masks[short], strict=True))
    return replace(simulator, legal=_ListedMasks(by_state) if by_state else None), masks


@dataclass(frozen=True)
class _ListedMasks:
    """The legal actions of the states that do not allow all."""

    masks: dict[Label, Bools]

    def __call__(self, state: State) -> Bools:
        mask = self.masks.get(listed_key(state, self.masks))
        return np.ones_like(next(iter(self.masks.values()))) if mask is None else mask


def _table_rows(node: Node, first: int) -> Iterator[Sequence[float]]:
    if isinstance(node, Split):
        passed = list(_table_rows(node.passed, first + 1))
        jump = first + 1 + len(passed)
        yield jump, node.test.threshold, 0, 0, 0, *node.test.term
        yield from passed
        yield from _table_rows(node.failed, jump)
    else:
        yield from ((0, *amount[1:], *amount.term) for amount in node)


@kernel()
def follow(arrays: Any, numbers: Floats, limits: Any, vectors: Floats, changed: Bools) -> None:
    """Write the action for each row of inputs. `heads` explains vectors and rows of limits."""
    table, points, options = arrays
    amounts = np.empty(points.shape[1] if len(points) else vectors.shape[1])
    for row in range(len(numbers)):
        at = 0
        while table[at, _JUMP]:
            passes = _term(table, at, numbers, row) <= table[at, _LEVEL]
            at = at + 1 if passes else int(table[at, _JUMP])
        for part in range(len(amounts)):
            amount = table[at, _LEVEL] - _term(table, at, numbers, row)
            if table[at, _STRIDE]:
                amount = np.floor(amount / table[at, _STRIDE]) * table[at, _STRIDE]
            amounts[part] = min(max(amount, table[at, _LOW]), table[at, _HIGH])
            at += 1
        if len(points):
            changed[row] = _nearest_listed(amounts, points, limits[row], vectors[row])
        else:
            changed[row] = _nearest_vector(amounts, options, limits[row], vectors[row])


@kernel()
def _term(table: Floats, at: int, numbers: Floats, row: int) -> float:
    total = 0.0
    for column in range(numbers.shape[1]):
        if table[at, _TERM + column]:
            total += table[at, _TERM + column] * numbers[row, column]
    return total


@kernel()
def _nearest_listed(amounts: Floats, points: Floats, limits: Any, vector: Floats) -> bool:
    least = np.inf
    for option in range(len(points)):
        distance = 0.0
        for part in range(len(amounts)):
            distance += abs(points[option, part] - amounts[part])
        if limits[option] and distance < least:
            least, vector[0] = distance, option
    return least > 0


@kernel()
def _nearest_vector(amounts: Floats, options: Ints, limits: Any, vector: Floats) -> bool:
    start, size, is_changed = 0, len(amounts) - len(options), False
    for part in range(len(amounts)):
        if part < len(options):
            vector[part] = min(max(int(amounts[part]), 0), options[part] - 1)
            for option in range(options[part]):
                if not limits[start + int(vector[part])]:
                    vector[part] = option
            start += options[part]
        else:
            low, high = np.float64(limits[start]), np.float64(limits[start + size])
            vector[part] = min(max(amounts[part], low), high)
            start += 1
        is_changed |= vector[part] != amounts[part]
    return is_changed


COMPILED_FORMS[follow] = None


def _node_to_json(node: Node) -> Any:
    if not isinstance(node, Split):
        return [amount._asdict() for amount in node]
    passed, failed = map(_node_to_json, node[1:])
    return {**node.test._asdict(), "passed": passed, "failed": failed}


def _node_from_json(item: Any, width: int) -> Node:
    def read(kind: Any, fields: Record) -> Any:
        numbers = weights_from_json([fields[key] for key in kind._fields[1:]]).tolist()
        if len(term := fields["term"]) != width or set(term) - {-1, 0, 1}:
            raise InputError(f"each of its terms must be {width} signs")
        return kind(tuple(term), *map(float, numbers))

    if isinstance(item, list):
        return tuple(read(Amount, fields) for fields in item)
    return Split(
        read(Test, item), *(_node_from_json(item[key], width) for key in Split._fields[1:])
    )


def read_tree(record: Record) -> Binder:
    names, saved = components_from_json(record) or (), record["actions"]
    groups: Any = tuple_from_json(record["groups"])
    if not all(at in range(len(names)) and isinstance(labels, tuple) for at, labels in groups):
        raise InputError("each of its groups must be a component's position and a list of labels")
    inputs, is_overruled = Inputs(names, groups), bool(record["overruled"])
    root = _node_from_json(record["tree"], inputs.width)
    sizes, is_limited = {len(leaf) for _, leaf in paths(root)}, record["limited"]
    actions = saved
    if isinstance(saved, dict) and "arrays" not in saved:  # An end that is a function is null.
        far = np.full(() if record["bare"] else max(sizes), _FAR)
        ends = {"low": -far, "high": far}
        actions = saved | {key: end for key, end in ends.items() if saved[key] is None}
    alone = offering(actions_from_json({**record, "actions": actions}), masked=record["masked"])
    points = action_points(alone)
    if sizes != {
        (points if len(points) else TreePolicy(root, inputs, alone)._blank(1)[0]).shape[1]
    }:
        raise InputError("its leaves do not fit its actions")

    def bind(problem: Outline) -> TreePolicy:
        simulator = alone
        if problem.model and has_listed_actions(alone):
            check_saved_actions(problem.actions, action_labels(alone), in_order=False)
            simulator = offered_by(problem.model, action_labels(alone))[0]
        elif problem.simulator or (is_overruled and is_limited):
            simulator = problem.simulator_for("obeys limits that depend on the state")
            if (offered := actions_to_json(simulator)) != saved:
                raise InputError(
                    f"its actions are {saved!s:.200}, but the problem's are {offered!s:.200}"
                )
        elif is_limited:
            note(UNCHECKED)
        if problem.model or problem.simulator:
            inputs.numbers([inputs.cells(observer(simulator)(problem.some_state()))])
        return TreePolicy(root, inputs, simulator, is_overruled)

    return bind
