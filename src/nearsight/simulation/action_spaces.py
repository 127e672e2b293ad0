"""The two action spaces of a simulator: a list of labels, and a box of numbers.

The closures here run as they are, and also compile.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nearsight.core.actions import Action, ActionSpace, Box
from nearsight.core.aliases import Floats, Ints, Label, State
from nearsight.core.errors import InputError
from nearsight.core.simulator import Simulator, action_labels
from nearsight.core.states import write_numbers
from nearsight.jit.compiler import COMPILED_FORMS
from nearsight.jit.generators import new_generator
from nearsight.jit.refusals import refuse
from nearsight.jit.tuples import tuple_like
from nearsight.jit.vectors import item_at

# So many points of a box are tried before a state is said to have no allowed action.
_TRIED_POINTS = 2000
# Halving a line this often finds the edge of the allowed actions to a millionth of its length.
_HALVINGS = 20


def action_space(simulator: Simulator) -> ActionSpace:
    if isinstance(simulator.actions, ActionSpace):
        return simulator.actions
    return BoxActions(simulator) if isinstance(simulator.actions, Box) else ListedActions(simulator)


class ListedActions(ActionSpace):
    """Actions that have positions in a list. A position is called a choice."""

    def __init__(self, simulator: Simulator) -> None:
        self.labels = action_labels(simulator)
        self._label, self._options = labeller(simulator), option_lister(simulator)

    def sampler(self) -> Callable[[State, np.random.Generator], Action]:
        label, list_options = self._label, self._options

        def sample(state: State, rng: np.random.Generator) -> Action:
            options = list_options(state)
            return label(options[int(rng.random() * len(options))])

        return sample

    def checker(self) -> Callable[[State, Action], Action]:
        label, list_options, count = self._label, self._options, len(self.labels)
        labels = None if self.labels == range(count) else list(self.labels)

        def checked(state: State, action: Action) -> Action:
            choice, options = _position(labels, count, action), list_options(state)
            if choice < 0 or (len(options) < count and choice not in options):
                _refuse_choice(action, state, labels, options)
            return label(choice)

        return checked


def labeller(simulator: Simulator) -> Callable[[int], Label]:
    """Return a function from an action's position to its label."""
    if isinstance(simulator.actions, int | np.integer):
        return lambda choice: int(choice)
    labels = list(action_labels(simulator))
    return lambda choice: item_at(labels, choice)


def option_lister(simulator: Simulator) -> Callable[[State], Ints]:
    """Return a function from a state to the positions of its legal actions."""
    legal, everything = _mask_function(simulator), np.arange(len(action_labels(simulator)))
    if legal is None:
        return lambda state: everything

    def options(state: State) -> Ints:
        mask = legal(state)
        if len(mask) != len(everything):
            refuse(
                "legal must return one boolean for each action, but in state {!r} gave {}",
                state,
                mask,
            )
        positions = _true_positions(mask)
        if len(positions) == 0:
            refuse(
                "no action is legal in state {!r}, where legal gave {}; allow one, or have step "
                "return terminated=True on reaching it",
                state,
                mask,
            )
        return positions

    return options


def _mask_function(simulator: Simulator) -> Callable[[State], Any] | None:
    allowed, label, count = simulator.allowed, labeller(simulator), len(action_labels(simulator))
    if allowed is None:
        return simulator.legal

    def mask(state: State) -> Any:
        flags = np.empty(count, np.bool_)
        for choice in range(count):
            flags[choice] = allowed(state, label(choice))
        return flags

    return mask


class BoxActions(ActionSpace):
    """The actions of a `Box` that `allowed` accepts. Learners see each as a vector of floats.

    Attributes
    ----------
    size
        How many numbers an action has.
    is_scalar
        Whether `step` takes a bare number instead of a tuple.
    """

    def __init__(self, simulator: Simulator) -> None:
        self.box: Any = simulator.actions
        self.allowed = simulator.allowed or (lambda state, action: True)
        state = simulator.reset(new_generator(0))
        ends = [end(state) if callable(end) else end for end in (self.box.low, self.box.high)]
        self.size = max(np.size(end) for end in ends)
        self.is_scalar = not any(np.ndim(end) for end in ends)
        self.end_finder()(state)

    def end_finder(self) -> Callable[[State], Floats]:
        """Return a function from a state to two rows, the low ends and the high ends."""
        low, high = _as_function(self.box.low), _as_function(self.box.high)
        size, is_integer = self.size, bool(self.box.integer)

        def find_ends(state: State) -> Floats:
            ends = np.empty((2, size))
            counts = write_numbers(low(state), ends, 0, 0), write_numbers(high(state), ends, 1, 0)
            for side in range(2):
                if counts[side] != size and counts[side] != 1:
                    refuse("in state {!r}, an end of the Box lacks its {} numbers", state, size)
                for at in range(counts[side], size):
                    ends[side, at] = ends[side, 0]
            for at in range(size):
                if is_integer:
                    ends[0, at], ends[1, at] = np.ceil(ends[0, at]), np.floor(ends[1, at])
                if not 0 <= ends[1, at] - ends[0, at] < np.inf:
                    refuse(
                        "in state {!r} the Box is empty or infinite: its ends are {}; give finite "
                        "ends, with low at most high",
                        state,
                        ends,
                    )
            return ends

        return find_ends

    def decoder(self) -> Callable[[Floats], Action]:
        """Return a function from a vector to what `step` takes. Whole numbers are rounded."""
        example = (0,) * self.size
        if self.is_scalar and self.box.integer:
            return lambda numbers: int(np.rint(numbers[0]))
        if self.is_scalar:
            return lambda numbers: float(numbers[0])
        if self.box.integer:
            return lambda numbers: tuple_like(example, np.rint(numbers).astype(np.int64))
        return lambda numbers: tuple_like(example, numbers)

    def projector(self) -> Callable[[State, Floats, Floats], Action]:
        """Return ``project(state, ends, numbers)``, which gives an allowed action near a vector.

        The vector is clipped to the ends. If that is not allowed, it moves along the line to an
        allowed point until it is. The vector is overwritten with the result.
        """
        decode, allowed, size = self.decoder(), self.allowed, self.size
        shares = np.random.default_rng(0).random((_TRIED_POINTS, size))
        shares[:3] = [[0.0], [1.0], [0.5]]

        def some_allowed(state: State, ends: Floats) -> Floats:
            point = np.empty(size)
            for tried in range(len(shares)):
                for at in range(size):
                    point[at] = ends[0, at] + shares[tried, at] * (ends[1, at] - ends[0, at])
                if allowed(state, decode(point)):
                    return point
            refuse("found no allowed action in state {!r}, between the ends {}", state, ends)
            return point

        def project(state: State, ends: Floats, numbers: Floats) -> Action:
            for at in range(size):
                numbers[at] = min(max(numbers[at], ends[0, at]), ends[1, at])
            if not allowed(state, decode(numbers)):
                inside, outside = some_allowed(state, ends), numbers.copy()
                for _ in range(_HALVINGS):
                    for at in range(size):
                        numbers[at] = (inside[at] + outside[at]) / 2
                    moved = inside if allowed(state, decode(numbers)) else outside
                    for at in range(size):
                        moved[at] = numbers[at]
                for at in range(size):
                    numbers[at] = inside[at]
            return decode(numbers)

        return project

    def sampler(self) -> Callable[[State, np.random.Generator], Action]:
        find_ends, project, size = self.end_finder(), self.projector(), self.size
        margin = 0.5 if self.box.integer else 0.0

        def sample(state: State, rng: np.random.Generator) -> Action:
            ends, numbers = find_ends(state), np.empty(size)
            for at in range(size):
                width = ends[1, at] - ends[0, at] + 2 * margin
                numbers[at] = ends[0, at] - margin + rng.random() * width
            return project(state, ends, numbers)

        return sample

    def checker(self) -> Callable[[State, Action], Action]:
        find_ends, decode, allowed = self.end_finder(), self.decoder(), self.allowed
        size, is_integer = self.size, bool(self.box.integer)

        def checked(state: State, action: Action) -> Action:
            ends, numbers = find_ends(state), np.zeros(size)
            fits = write_numbers(action, numbers, 0, 0) == size
            for at in range(size):
                fits = fits and ends[0, at] <= numbers[at] <= ends[1, at]
                fits = fits and not (is_integer and numbers[at] % 1)
            if not (fits and allowed(state, decode(numbers))):
                refuse(
                    "the policy chose {!r} in state {!r}, which is outside the Box or not allowed",
                    action,
                    state,
                )
            return decode(numbers)

        return checked


def _as_function(end: Any) -> Callable[[State], Any]:
    numbers = None if callable(end) else np.array(end, np.float64).ravel()
    return end if callable(end) else lambda state: numbers


# Each of these has one form that is quick in Python, and another that is quick to compile.


def _position(labels: Sequence[Label] | None, count: int, action: Action) -> int:
    """Return where an action is among the labels, which by default count from 0; or else -1."""
    with suppress(ValueError):
        return (labels or range(count)).index(action)
    return -1


def _position_by_loop(labels: Any, count: int, action: Action) -> int:
    if labels is None:
        return int(action) if 0 <= action < count and action % 1 == 0 else -1
    for choice in range(count):
        if item_at(labels, choice) == action:
            return choice
    return -1


def _refuse_choice(action: Action, state: State, labels: Any, options: Ints) -> None:
    legal = [labels[option] if labels else option for option in options.tolist()]
    raise InputError(
        f"the policy chose {action!r} in state {state!r}, where the legal actions are {legal}"
    )


def _refuse_choice_without_words(action: Action, state: State, labels: Any, options: Ints) -> None:
    raise InputError


def _true_positions(mask: Any) -> Ints:
    return np.flatnonzero(mask)


def _true_positions_by_loop(mask: Any) -> Ints:
    positions, count = np.empty(len(mask), np.int64), 0
    for index in range(len(mask)):
        if mask[index]:
            positions[count] = index
            count += 1
    return positions[:count]


COMPILED_FORMS |= {
    _position: _position_by_loop,
    _refuse_choice: _refuse_choice_without_words,
    _true_positions: _true_positions_by_loop,
}
