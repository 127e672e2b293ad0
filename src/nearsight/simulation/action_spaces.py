"""The two action spaces of a simulator: a list of labels, and a box of numbers.

The closures here run as they are, and also compile.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nearsight.core.actions import Action, ActionSpace, Box
from nearsight.core.aliases import Floats, Ints, Label, State
from nearsight.core.errors import InputError, refuse
from nearsight.core.simulator import Simulator, action_labels
from nearsight.core.states import write_numbers
from nearsight.jit.forms import COMPILED_FORMS, item_at
from nearsight.jit.generators import new_generator
from nearsight.models.box_points import NONE_ALLOWED, BoxPoints

# So many points of a box are tried before a state is said to have no allowed action.
_TRIED_POINTS = 2000
# Halving a line this often finds the edge of the allowed actions to a millionth of its length.
_HALVINGS = 20
# Ends that depend on the state may lie this much further apart than a sample of states shows.
_MARGIN = 1.5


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
            if choice < 0 or (len(options) < count and not _is_among(choice, options)):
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
    legal, everything = mask_function(simulator), np.arange(len(action_labels(simulator)))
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


def mask_function(simulator: Simulator) -> Callable[[State], Any] | None:
    """Return the simulator's `legal`, or its `allowed` in that form."""
    allowed, label, count = simulator.allowed, labeller(simulator), len(action_labels(simulator))
    if allowed is None:
        return simulator.legal

    def mask(state: State) -> Any:
        flags = np.empty(count, np.bool_)
        for choice in range(count):
            flags[choice] = allowed(state, label(choice))
        return flags

    return mask


class BoxActions(BoxPoints, ActionSpace):
    """The actions of a `Box` that `allowed` accepts. Learners see each as a vector of floats."""

    def __init__(self, simulator: Simulator) -> None:
        box: Any = simulator.actions
        super().__init__(box, simulator.allowed, simulator.reset(new_generator(0)))
        self._has_joint_limits = simulator.allowed is not None

    def projector(self) -> Callable[[State, Floats, Floats], Action]:
        """Return ``project(state, ends, numbers)``, which gives an allowed action near a vector.

        The vector is clipped to the ends. If that is not allowed, it moves along the line to an
        allowed point until it is. Each number that can then go back does so, since it had no part
        in the limit. The vector is overwritten with the result.
        """
        decode, allowed = self.decoder(), self.allowed
        some_allowed, is_integer = self._anchor_finder(), bool(self.box.integer)

        def clip(state: State, ends: Floats, numbers: Floats) -> Action:
            _clip(numbers, ends)
            return decode(numbers)

        def project(state: State, ends: Floats, numbers: Floats) -> Action:
            action = clip(state, ends, numbers)
            if allowed(state, action):
                return action
            inside, wanted = some_allowed(state, ends, numbers), numbers.copy()
            line, share, stride = numbers - inside, 0.0, 1.0
            length = np.abs(line).sum()
            for _ in range(int(math.log2(1 + length)) + 3 if is_integer else _HALVINGS):
                stride /= 2
                _move_along(numbers, inside, line, share + stride)
                if allowed(state, decode(numbers)):
                    share += stride
            _move_along(numbers, inside, line, share)
            for at in range(len(numbers)):
                if line[at]:
                    kept, numbers[at] = numbers[at], wanted[at]
                    if not allowed(state, decode(numbers)):
                        numbers[at] = kept
            return decode(numbers)

        return project if self._has_joint_limits else clip

    def counts(self, ends: Floats) -> Floats:
        """Return how many whole values each number may take, given the ends in some states."""
        return 1 + np.ptp(ends, axis=1).max(axis=0) * (1 if self.is_fixed else _MARGIN) // 1

    def level_placer(self) -> Callable[[Floats, Ints, Floats], None]:
        """Return ``place(ends, levels, numbers)``, which turns levels into numbers, in place.

        Each number has so many `levels`, from its low end to its high end. Those of whole numbers
        are at least 1 apart, so the last may lie beyond the end.
        """
        least_stride = 1.0 if self.box.integer else 0.0

        def place(ends: Floats, levels: Ints, numbers: Floats) -> None:
            for at in range(len(levels)):
                stride = (ends[1, at] - ends[0, at]) / max(levels[at] - 1, 1)
                numbers[at] = ends[0, at] + max(stride, least_stride) * numbers[at]

        return place

    def _anchor_finder(self) -> Callable[[State, Floats, Floats], Floats]:
        """Return a function that finds an allowed point, given a vector that is not allowed."""
        decode, allowed, size = self.decoder(), self.allowed, self.size
        strides, is_integer = np.random.default_rng(0).random(size), bool(self.box.integer)

        def walk(state: State, start: Floats, goal: Floats, point: Floats) -> bool:
            """Go by single units, and so pass every total, such as the one that is required."""
            for at in range(size):
                point[at] = np.rint(start[at])
            for _ in range(_TRIED_POINTS):
                lagging, most_left = -1, 0.0
                for at in range(size):
                    left = abs(goal[at] - point[at]) / (abs(goal[at] - start[at]) + 0.5)
                    if left > most_left:
                        lagging, most_left = at, left
                if lagging < 0:
                    break
                point[lagging] += 1.0 if goal[lagging] > point[lagging] else -1.0
                if allowed(state, decode(point)):
                    return True
            return False

        def some_allowed(state: State, ends: Floats, numbers: Floats) -> Floats:
            point = np.zeros(size)
            for tried in range(_TRIED_POINTS):  # Nearest to 0; two corners; the middle; anywhere.
                if is_integer and 0 < tried < 3 and walk(state, numbers, ends[tried - 1], point):
                    return point
                for at in range(size if tried else 0):
                    share = (0.0, 0.0, 1.0, 0.5)[tried] if tried < 4 else tried * strides[at] % 1
                    point[at] = ends[0, at] + share * (ends[1, at] - ends[0, at])
                _clip(point, ends)
                if allowed(state, decode(point)):
                    return point
            refuse(NONE_ALLOWED, state, ends)
            return point

        return some_allowed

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


# Each of these has one form that is quick in Python, and another that is quick to compile.


def _clip(numbers: Floats, ends: Floats) -> None:
    np.minimum(np.maximum(numbers, ends[0]), ends[1], out=numbers)


def _clip_by_loop(numbers: Floats, ends: Floats) -> None:
    for at in range(len(numbers)):
        numbers[at] = min(max(numbers[at], ends[0, at]), ends[1, at])


def _move_along(numbers: Floats, start: Floats, line: Floats, share: float) -> None:
    np.add(start, share * line, out=numbers)


def _move_along_by_loop(numbers: Floats, start: Floats, line: Floats, share: float) -> None:
    for at in range(len(numbers)):
        numbers[at] = start[at] + share * line[at]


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


def _is_among(choice: int, options: Ints) -> bool:
    return choice in options


def _is_among_by_loop(choice: int, options: Ints) -> bool:
    found = False
    for at in range(len(options)):
        found |= options[at] == choice
    return found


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
    _clip: _clip_by_loop,
    _move_along: _move_along_by_loop,
    _position: _position_by_loop,
    _is_among: _is_among_by_loop,
    _refuse_choice: _refuse_choice_without_words,
    _true_positions: _true_positions_by_loop,
}
