"""Playing windows of steps, and taking each step again with one number changed.

The closures here run as they are, and also compile. Both learners share their machine code.
"""

import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, State
from nearsight.core.errors import InputError, refuse
from nearsight.core.notes import note
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run, child_seed
from nearsight.core.states import StateCodec, read_numbers, state_vector, write_numbers
from nearsight.jit import compiler
from nearsight.jit.forms import COMPILED_FORMS
from nearsight.jit.generators import ScenarioGenerator, new_generator
from nearsight.learners.actor_critic.network import single
from nearsight.learners.boxes.kernels import GOES_ON, HEAD, IS_CUT, REWARD, Mapping, Window, decide
from nearsight.simulation.action_spaces import BoxActions
from nearsight.simulation.play import checked_step, transitions

# The steps of random play that show the first scales, and those of a rule that is to be imitated.
_FIRST_STEPS, _IMITATED_STEPS = 600, 5000
_FIRST_EPISODE, _IMITATED_EPISODE = 30, 200
# The outcomes of nudges are held for as many steps at a time as fit the processor's cache.
_HELD_NUMBERS = 2**17
# Compiled code loses a little memory with each error that it catches.
_MOST_REFUSALS = 500_000
_UNEQUAL_STATES = "every state must hold {} numbers, as the first did, but {!r} does not; pad them"
# Numba would compile a function once more for a literal argument.
_whole: Any = np.int64


class FirstPlay(NamedTuple):
    """Some play of the user's rule, or else at random, with a row for each step.

    Attributes
    ----------
    states, seen
        As in a `Window`.
    ends
        Shape (steps, 2, size): those of the `Box`.
    example, draws
        A state that `step` returned, and the most draws that it was seen to make.
    """

    states: Floats
    seen: Floats
    actions: Floats
    ends: Floats
    example: State
    draws: int

    @classmethod
    def of(cls, simulator: Simulator, run: Run) -> "FirstPlay":
        """Refuse states that are not a fixed count of numbers."""
        steps, length = (_FIRST_STEPS, _FIRST_EPISODE)
        if run.current is not None:
            steps, length = _IMITATED_STEPS, _IMITATED_EPISODE
        length = run.objective.steps or min(simulator.max_steps or length, length)
        played = transitions(simulator, run.current, seed=child_seed(run.seed, 1), max_steps=length)
        observe, find_ends = simulator.observe or _itself, BoxActions(simulator).end_finder()
        counter, rows, age, draws = ScenarioGenerator(np.full((1, 1), 0.5)), [], 0, 1
        for index, step in enumerate(islice(played, steps)):
            run.progress("learning", 0.0)
            state, seen = ([*state_vector(one), age] for one in (step.origin, observe(step.origin)))
            rows.append((state, seen, state_vector(step.action), find_ends(step.origin)))
            if (len(state), len(seen)) != (len(rows[0][0]), len(rows[0][1])):
                raise InputError(_UNEQUAL_STATES.format(len(rows[0][0]) - 1, step.origin))
            age = 0 if step.ending else age + 1
            if index % 50 == 0:
                counter.begin(0)
                example = simulator.step(step.origin, step.action, counter)[0]
                draws = max(draws, counter.cursor)
        states, seen_rows, actions, ends = map(np.array, zip(*rows, strict=True))
        return cls(states, seen_rows, actions, ends, example, draws)


class Group:
    """Paths that are played together, on one thread.

    Attributes
    ----------
    refusals
        For each number of a state, how often the simulator raised an error when it was nudged.
    """

    def __init__(self, window: Window, rng: np.random.Generator) -> None:
        self.window, self.rng = window, rng
        self.refusals = np.zeros(window.states.shape[2] - 1, np.int64)
        self.draws: Any = None

    def doubled(self) -> "Group":
        """Return a group with two paths for each of these. They part at their next draws."""
        group = Group(Window._make(array.repeat(2, axis=1) for array in self.window), self.rng)
        group.refusals = self.refusals
        return group

    @property
    def may_nudge(self) -> Bools:
        return self.refusals < _MOST_REFUSALS / len(self.refusals)


class WindowPlay:
    """Plays and nudges windows on one simulator.

    Attributes
    ----------
    levels
        How many each number of an action has, if the actor chooses among levels; or else empty.
    lowest, highest, is_whole
        What play has shown of each number of a state. A nudge never leaves that range.
    """

    def __init__(
        self, simulator: Simulator, first: FirstPlay, actor: Mapping, levels: Ints, run: Run
    ) -> None:
        self.simulator, self.levels, self._first, self._seed = simulator, levels, first, run.seed
        count = first.states.shape[1] - 1
        self.lowest, self.highest = np.full(count, np.inf), np.full(count, -np.inf)
        self.is_whole, self._codec = np.ones(count, bool), StateCodec(first.example)
        self.take_note_of(first.states)
        self._plain = self._sweep = _sweeper(simulator, run.objective.steps or 0)
        self.is_compiled = False
        if obstacle := self._compile(actor):
            self._sweep = self._plain
            note(f"the simulator runs as plain Python, which is much slower: {obstacle}")
        self.is_compiled = not obstacle

    def take_note_of(self, states: Floats) -> None:
        numbers = states[:, :-1]
        np.minimum(self.lowest, numbers.min(axis=0), out=self.lowest)
        np.maximum(self.highest, numbers.max(axis=0), out=self.highest)
        self.is_whole &= (numbers % 1 == 0).all(axis=0)
        # A state may begin as whole numbers, and compiled code needs the type it comes to have.
        example = self._codec.numbers(self._codec.example)
        self._example = self._codec.from_numbers(np.where(self.is_whole, example, 0.5))

    def new_group(self, actor: Mapping, number: int, steps: int, paths: int) -> Group:
        rng, first = new_generator(child_seed(self._seed, 2, number)), self._first
        count, controls, seen = len(self.is_whole), first.actions.shape[1], first.seen.shape[1]
        nudges = controls if len(self.levels) else controls + count
        width = HEAD + count + (seen - 1 if self.simulator.observe else 0)
        held = min(max(_HELD_NUMBERS // (paths * nudges * width), 1), steps)

        def zeros(width: int, kind: type = float) -> Any:
            return np.zeros((steps, paths, width), kind)

        window = Window(
            states=np.zeros((steps + 1, paths, count + 1)),
            seen=zeros(seen),
            noise=zeros(controls),
            restarts=np.zeros((steps, paths), bool),
            lower=zeros(actor.network.units, single),
            upper=zeros(actor.network.units, single),
            outputs=zeros(actor.network.outputs, single),
            wanted=zeros(controls),
            taken=zeros(controls),
            sizes=zeros(nudges),
            outcomes=zeros(HEAD + count),
            nudged=np.zeros((held, paths, nudges, width)),
        )
        window.states[-1, :, :-1] = [state_vector(self.simulator.reset(rng)) for _ in range(paths)]
        return Group(window, rng)

    def play(
        self, group: Group, actor: Mapping, restart_chance: float | Floats, copies: int = 1
    ) -> None:
        """Take each path on from where it stopped. The window's noise must have been drawn.

        With ``copies=2``, paths 0 and 1 share their draws, as do paths 2 and 3, and so on.
        """
        window, rng = group.window, group.rng
        steps, paths = window.restarts.shape
        window.states[0] = window.states[-1]
        window.restarts[:] = rng.random((steps, paths)) < restart_chance
        # At each step, the paths' draws fall in different strata, which steadies their mean.
        strata = rng.random((steps, paths // copies, self._first.draws), single).argsort(axis=1)
        draws = (strata + rng.random(strata.shape)) / strata.shape[1]
        group.draws = ScenarioGenerator(rows_of(draws.repeat(copies, axis=1)))
        self._run(group, actor, 0, 0)

    def nudge(self, group: Group, actor: Mapping) -> Iterator[tuple[int, int]]:
        """Make the nudges of the window's `sizes`. Yield each range of steps done, last first."""
        held = len(group.window.nudged)
        for end in range(len(group.window.restarts), 0, -held):
            self._run(group, actor, max(end - held, 0), end)
            yield max(end - held, 0), end

    def _run(self, group: Group, actor: Mapping, start: int, end: int) -> None:
        shared = actor, self.levels, self.lowest, self.highest, group.refusals
        arguments = self._example, group.window, shared, start, end, group.draws, group.rng
        try:
            self._sweep(*arguments)
        except Exception:  # A compiled error has no traceback, so Python plays the window again.
            if not self.is_compiled:
                raise
            self._plain(*arguments)

    def _compile(self, actor: Mapping) -> str:
        """Compile, and compare a small window with Python's. Return why that failed, if it did."""
        groups = [self.new_group(actor, 0, steps=4, paths=2) for _ in range(2)]
        self.play(groups[0], actor, 0.0)
        try:
            with warnings.catch_warnings(action="ignore"):
                self._sweep = compiler.compiled_once(self._plain, self._example)
                self.play(groups[1], actor, 0.0)
        except Exception as error:
            return compiler.obstacle(error)
        agrees = np.allclose(groups[1].window.outcomes, groups[0].window.outcomes, 1e-5, 1e-7)
        return "" if agrees else "compiled, it gives other results than Python does"


def rows_of(array: Any) -> Any:
    """Merge the axes of steps and paths."""
    return array.reshape(-1, array.shape[-1])


def _itself(state: State) -> State:
    return state


def _sweeper(simulator: Simulator, horizon: int) -> Callable[..., None]:
    """Return a function that nudges a range of steps or, if that is empty, plays the window."""
    space, reset, move = BoxActions(simulator), simulator.reset, checked_step(simulator)
    find_ends, project, controls = space.end_finder(), space.projector(), space.size
    observe, place = simulator.observe or _itself, space.level_placer()
    final_reward = simulator._final_reward or (lambda state, steps: 0.0)

    def take_step(state: State, action: Floats, outcome: Floats, terms: Any) -> None:
        """Write the outcome of the allowed action nearest to a vector."""
        (age, levels, draws, scenario), ends = terms, find_ends(state)
        place(ends, levels, action)
        draws.begin(scenario)
        reached, reward, terminated, truncated = move(state, project(state, ends, action), draws)
        if age + 1 == horizon and not terminated:
            reward, terminated = reward + final_reward(reached, age + 1), True
        outcome[REWARD], outcome[GOES_ON], outcome[IS_CUT] = reward, not terminated, truncated
        write_numbers(reached, outcome, 0, HEAD)

    def play(example: State, window: Window, shared: Any, draws: Any, rng: Any) -> None:
        states, seen, _, restarts, _, _, _, wanted, taken, _, outcomes, _ = window
        (steps, paths), count = restarts.shape, states.shape[2] - 1
        for now in range(steps):
            for path in range(paths):
                observation = observe(read_numbers(example, states[now, path]))
                write_numbers(observation, seen[now], path, 0)
                seen[now, path, -1] = states[now, path, -1]
            decide(shared[0], shared[1], window, now)
            for path in range(paths):
                action, outcome, age = taken[now, path], outcomes[now, path], states[now, path, -1]
                _copy(wanted[now, path], action)
                terms = _whole(age), shared[1], draws, now * paths + path
                take_step(read_numbers(example, states[now, path]), action, outcome, terms)
                following = states[now + 1, path]
                if outcome[GOES_ON] and not (outcome[IS_CUT] or restarts[now, path]):
                    _copy(outcome[HEAD:], following)
                    following[count] = age + 1
                else:
                    start, following[count] = reset(rng), 0
                    if write_numbers(start, following, 0, 0) != count:
                        refuse(_UNEQUAL_STATES, count, start)

    def nudge(example: State, step: Any, shared: Any, draws: Any, scenario: int) -> None:
        (numbers, wanted, sizes, outcomes), (_, levels, lowest, highest, refusals) = step, shared
        state, action, count = read_numbers(example, numbers), wanted.copy(), len(numbers) - 1
        terms = _whole(numbers[count]), levels, draws, scenario
        for at in range(controls):
            if sizes[at]:
                _copy(wanted, action)
                action[at] += sizes[at]
                take_step(state, action, outcomes[at], terms)
        for at in range(len(sizes) - controls):
            number, size, outcome = numbers[at], sizes[controls + at], outcomes[controls + at]
            size = size if lowest[at] <= number + size <= highest[at] else -size
            if size and lowest[at] <= number + size <= highest[at]:
                _copy(wanted, action)
                numbers[at] = number + size
                state, numbers[at] = read_numbers(example, numbers), number
                try:  # Play may never reach such a state, so the simulator may refuse it.
                    take_step(state, action, outcome, terms)
                    if len(outcome) > HEAD + count:
                        write_numbers(observe(state), outcome, 0, HEAD + count)
                except Exception:
                    size, refusals[at] = 0.0, refusals[at] + 1
            else:
                size = 0.0
            sizes[controls + at] = size

    def sweep(
        example: State, window: Window, shared: Any, start: int, end: int, draws: Any, rng: Any
    ) -> None:
        if start == end:
            play(example, window, shared, draws, rng)
        states, wanted, sizes, nudged = window.states, window.wanted, window.sizes, window.nudged
        for now in range(start, end):
            for path in range(states.shape[1]):
                at = now, path
                step = states[at], wanted[at], sizes[at], nudged[now - start, path]
                nudge(example, step, shared, draws, now * states.shape[1] + path)

    return sweep


def _copy(source: Floats, target: Floats) -> None:
    target[: len(source)] = source


def _copy_by_loop(source: Floats, target: Floats) -> None:
    for at in range(len(source)):
        target[at] = source[at]


COMPILED_FORMS[_copy] = _copy_by_loop
