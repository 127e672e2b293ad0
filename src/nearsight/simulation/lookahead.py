"""One step of lookahead, whatever form the values take.

The outcomes of each legal action are written as rows of numbers. A kernel that knows the values
totals them, and the best action is played. A learner may also ask for a log of those rows.
The closures here run as they are, and also compile.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints, State
from nearsight.core.errors import InputError, refuse
from nearsight.core.listed_outcomes import MOST_LISTED, check_total, checked_outcome
from nearsight.core.simulator import FeatureSet, Simulator, action_labels
from nearsight.core.states import write_numbers
from nearsight.core.streams import Player
from nearsight.jit.generators import ScenarioGenerator, new_generator
from nearsight.simulation.action_spaces import labeller, option_lister
from nearsight.simulation.lookahead_kernels import (
    CHANCE,
    GOES_ON,
    HEAD,
    ORIGIN,
    REWARD,
    SLOT,
    KnownChoices,
    known_choice,
    ranked_slot,
)
from nearsight.simulation.play import LoopStream, Play, checked_step

# In place of a choice, these ask a `Visitor` for the greedy action, or for a log of every action.
GREEDY, EVERY_ACTION = -1, -2
# Enough rows to fill the processor's vectors, and few enough to stay in its cache.
_BATCH_ROWS = 512
_LOG_NUMBERS, _MOST_NUMBERS = 2**19, 2**25
_USUAL_OUTCOMES = 16
# The entries of `_Memory.marks`: rows logged, the choice that is asked for, and the one made.
_LOGGED, _ASKED, _CHOSEN = range(3)
# Numba would compile a function once more for a literal argument.
_whole: Any = np.int64


class Scenarios(NamedTuple):
    """The draws with which a step is tried: a row of uniform numbers for each, and its chance."""

    levels: Floats
    chances: Floats

    @classmethod
    def none(cls) -> "Scenarios":
        """Return what a lookahead needs that draws nothing, such as one through `outcomes`."""
        return cls(np.empty((0, 1)), np.empty(0))


class StateValues(NamedTuple):
    """A value function, as a lookahead uses it.

    Attributes
    ----------
    feature_set, width
        What describes a state in a row, and in how many numbers.
    total
        The kernel ``total(rows, count, parameters, totals)``. It writes each slot's expected
        ``reward + lookahead_weight * value(next)``.
    parameters
        Given the most rows, returns that argument of the kernel, for one stream.
    """

    feature_set: FeatureSet
    width: int
    total: Callable[[Floats, int, Any, Floats], None]
    parameters: Callable[[int], Any]
    known: KnownChoices


class Learning(NamedTuple):
    """How to play in order to learn.

    Attributes
    ----------
    at_random, runner_up
        The chances of playing a random legal action, and one of the next best actions.
    logged
        The chance that a state is logged, with the outcomes of its greedy action.
    scenarios
        Those of the log, if not the policy's own.
    """

    at_random: float = 0.0
    runner_up: float = 0.0
    logged: float = 0.0
    scenarios: Scenarios | None = None


class _Memory(NamedTuple):
    """One stream's workspace. `spans` are the ranges of scenarios for choosing and for the log."""

    learning: tuple[float, float, float]
    spans: tuple[tuple[int, int], tuple[int, int]]
    chances: Floats
    most_outcomes: int
    parameters: Any
    known: KnownChoices
    rows: Floats
    totals: Floats
    log: Floats
    marks: Ints


def lookahead_player(
    world: Simulator,
    planner: Simulator,
    values: StateValues,
    scenarios: Scenarios,
    learning: Learning,
) -> Player:
    """Return a player that has the legal actions of `world`, and looks ahead in `planner`."""
    own, levels, chances = len(scenarios.chances), *scenarios
    spans = (0, own), (0, own)
    if learning.scenarios is not None:
        levels, chances = _joined(scenarios, learning.scenarios)
        spans = (0, own), (own, len(chances))
    n_actions, width = len(action_labels(world)), HEAD + values.width
    most = max(len(chances), 1)
    if planner.outcomes is not None:
        most = min(MOST_LISTED, _MOST_NUMBERS // width)
    batch = min(_BATCH_ROWS, _LOG_NUMBERS // width) + 1
    logged = 1 + most + (_LOG_NUMBERS // width if learning.logged else 0)

    def workspace() -> tuple[ScenarioGenerator, _Memory]:
        return ScenarioGenerator(levels), _Memory(
            learning=(float(learning.at_random), float(learning.runner_up), float(learning.logged)),
            spans=spans,
            chances=np.array(chances),
            most_outcomes=most,
            parameters=values.parameters(batch + most),
            known=values.known,
            rows=np.zeros((batch + most, width)),
            totals=np.empty(n_actions),
            log=np.zeros((logged + 1, width)),
            marks=np.array([0, GREEDY, 0], np.int64),
        )

    decide = _decider(world, planner, values)
    looks = looks_of(world, values.feature_set, scenarios)
    return Player(decide, workspace, looks, is_eager=bool(learning.logged))


def looks_of(simulator: Simulator, feature_set: FeatureSet, scenarios: Scenarios) -> int:
    """Return about how many next states a decision looks at."""
    outcomes = 1 if feature_set.lookahead else len(scenarios.chances) or _USUAL_OUTCOMES
    return len(action_labels(simulator)) * outcomes


def _joined(first: Scenarios, second: Scenarios) -> Scenarios:
    width = max(first.levels.shape[1], second.levels.shape[1])
    levels = [
        np.pad(one.levels, [(0, 0), (0, width - one.levels.shape[1])], constant_values=0.5)
        for one in (first, second)
    ]
    return Scenarios(np.vstack(levels), np.append(first.chances, second.chances))


def _decider(world: Simulator, planner: Simulator, values: StateValues) -> Callable[..., Any]:
    list_options, label, total = option_lister(world), labeller(world), values.total
    describe, list_outcomes = values.feature_set.function, _lister(planner, values.feature_set)

    def decide(state: State, step: int, index: int, rng: Any, spare: Any, memory: _Memory) -> Any:
        learning, spans, chances, most, parameters, known, rows, totals, log, marks = memory
        at_random, runner_up, logged = learning
        first = marks[_LOGGED] if index else _whole(0)
        _write_head(log, first, _whole(ORIGIN), 0.0, 0.0, False)
        _write_description(log, first, describe(state), state)
        asked, draw = marks[_ASKED], rng.random() if at_random or runner_up else 1.0
        is_logged = logged > 0 and rng.random() < logged
        greedy = known_choice(known, log, first, _whole(-1)) if asked == GREEDY else max(asked, 0)
        choice, end = greedy, first
        if greedy < 0 or is_logged or draw < at_random + runner_up:
            options, count = list_options(state), _whole(0)
            if greedy < 0 or draw < runner_up:
                trial = spare, chances, spans[0], most
                for slot in range(len(options)):
                    count = list_outcomes(state, label(options[slot]), slot, trial, rows, count)
                    if count + most >= len(rows) or slot == len(options) - 1:
                        total(rows, count, parameters, totals)
                        count = _whole(0)
                slot = ranked_slot(totals, len(options), _whole(0))
                if slot < 0:
                    refuse(_NOT_FINITE, state, "")
                choice = greedy = known_choice(known, log, first, options[slot])
            if draw < runner_up:  # The second best half of the time, the third best a quarter...
                rank = _whole(1 - math.log2(1 - rng.random()))
                choice = options[ranked_slot(totals, len(options), rank)]
            elif draw < at_random + runner_up:
                choice = options[_whole(rng.random() * len(options))]
            if is_logged:
                trial, end = (spare, chances, spans[1], most), first + 1
                for option in options:
                    if option == greedy or (asked == EVERY_ACTION and end + most < len(log)):
                        end = list_outcomes(state, label(option), option, trial, log, end)
            if asked == EVERY_ACTION:
                choice = options[0]
        marks[_LOGGED], marks[_CHOSEN] = end, choice
        return label(choice), end + most + 1 < len(log)

    return decide


_NOT_FINITE = "states and features must be finite, but just after state {!r} one is NaN or huge{}"


def _write_head(
    rows: Floats, row: int, slot: int, chance: float, reward: float, terminated: bool
) -> None:
    rows[row, SLOT], rows[row, CHANCE] = slot, chance
    rows[row, REWARD], rows[row, GOES_ON] = reward, not terminated


def _write_description(rows: Floats, row: int, numbers: Any, state: State) -> None:
    if write_numbers(numbers, rows, row, _whole(HEAD)) != rows.shape[1]:
        refuse(
            "every state must give {} numbers or features, as the first did, but {!r} or a state "
            "just after it does not; pad them",
            rows.shape[1] - HEAD,
            state,
        )


def _lister(simulator: Simulator, feature_set: FeatureSet) -> Callable[..., int]:
    """Return ``list_outcomes(state, action, slot, trial, rows, count)``, the most exact there is.

    It writes from row `count` on, and returns the new count. `trial` is a `ScenarioGenerator`, its
    chances, the range of them to use, and the most rows to write.
    """
    describe, step = feature_set.function, checked_step(simulator)
    lookahead: Any = feature_set.lookahead
    outcomes: Any = simulator.outcomes

    def expected(state: State, action: Any, slot: int, trial: Any, rows: Floats, count: int) -> int:
        reward, features = lookahead(state, action)
        if not math.isfinite(reward):
            refuse("lookahead gave the reward {} in state {!r}; keep it finite", reward, state)
        _write_head(rows, count, slot, 1.0, reward + 0.0, False)
        _write_description(rows, count, features, state)
        return count + 1

    def listed(state: State, action: Any, slot: int, trial: Any, rows: Floats, count: int) -> int:
        first, most, total = count, trial[3], 0.0
        for item in outcomes(state, action):
            chance, reached, reward, terminated = checked_outcome(item, state)
            if chance > 0:
                if count - first == most:
                    refuse("over {:,} outcomes in state {!r}; give step instead", most, state)
                _write_head(rows, count, slot, chance, reward, terminated)
                if not terminated:
                    _write_description(rows, count, describe(reached), state)
                count, total = count + 1, total + chance
        check_total(total, state)
        return count

    def sampled(state: State, action: Any, slot: int, trial: Any, rows: Floats, count: int) -> int:
        rng, chances, (first, last), _ = trial
        for scenario in range(first, last):
            rng.begin(scenario)
            reached, reward, terminated, _ = step(state, action, rng)
            _write_head(rows, count, slot, chances[scenario], reward, terminated)
            if not terminated:
                _write_description(rows, count, describe(reached), state)
            count += 1
        return count

    if lookahead is None and not simulator.explicit_states:
        raise InputError(
            "this simulator cannot step from a state of our choosing, so state values cannot "
            "look ahead; use LSPI or FittedQIteration, which learn action values"
        )
    return expected if lookahead else listed if outcomes else sampled


def latest_log(stream: LoopStream) -> Floats:
    """Return the rows that a stream logged in its latest stretch."""
    return stream.memory.log[: stream.memory.marks[_LOGGED]].copy()


class Visitor:
    """Plays one step of a lookahead from any state. It is for one thread at a time."""

    def __init__(self, play: Play) -> None:
        self._stream = play.open(0, max_steps=None)
        self._usual = type(play.simulator.reset(new_generator(0)))

    def choice(self, state: State, asked: int = GREEDY) -> int:
        """Return the position of the action that is played."""
        stream = self._stream
        stream.state, stream.step, stream.memory.marks[_ASKED] = state, 0, asked
        # A state of another type, such as a list for a tuple, is not worth compiling for.
        stream.advance(1, 1, plain=type(state) is not self._usual)
        return int(stream.memory.marks[_CHOSEN])

    def log(self, state: State, asked: int = GREEDY) -> Floats:
        """Return the state's row, and then those of the outcomes of the action that is asked."""
        self.choice(state, asked)
        return latest_log(self._stream)

    @property
    def is_log_full(self) -> bool:
        """Whether the latest log may lack some actions."""
        memory = self._stream.memory
        return bool(memory.marks[_LOGGED] + memory.most_outcomes >= len(memory.log))
