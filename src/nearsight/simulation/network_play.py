"""Greedy play for a network's values, and the log of outcomes from which they are learned."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints, State
from nearsight.core.simulator import Simulator, action_labels
from nearsight.jit.generators import ScenarioGenerator
from nearsight.jit.refusals import refuse
from nearsight.jit.vectors import write_numbers
from nearsight.simulation.checker import check_play
from nearsight.simulation.dynamics import option_lister
from nearsight.simulation.network_kernels import (
    HEAD,
    Network,
    Scratch,
    memo_row,
    ranked_slot,
    total_outcomes,
)
from nearsight.simulation.outcome_rows import (
    MOST_OUTCOMES,
    UNEVEN_STATES,
    Lister,
    Scenarios,
    outcome_lister,
)
from nearsight.simulation.play_loop import Player
from nearsight.simulation.rehearsal import REHEARSED_STEPS, loop_streams

# The `SLOT` of the row of a log that holds a state. The rows of its outcomes follow.
ORIGIN = -1
# Of the exploring actions, this share is uniformly random. The rest are runners-up.
_UNIFORM_SHARE = 0.15
# The exploration at which every action is uniformly random.
AT_RANDOM = 1 / _UNIFORM_SHARE
# Enough outcomes to fill the lanes, and few enough to stay in the processor's cache.
_BATCH_ROWS = 512
_LOG_ROWS, _MEMO_NUMBERS, _REHEARSED_SCENARIOS = 2**16, 2**18, 3
_USUAL_OUTCOMES = 16
_NOT_FINITE = "{} that follows {!r} is NaN, infinite or huge; keep the numbers of states finite"
# The entries of `_Memory.marks`: the rows logged, and an action to take whatever the values say.
_LOGGED, _FORCED = range(2)
# Numba would compile a function once more for a literal argument.
_whole: Any = np.int64


class Planner(NamedTuple):
    """What a network's policy looks ahead with."""

    simulator: Simulator
    network: Network
    scenarios: Scenarios


class Learning(NamedTuple):
    """How to play in order to learn.

    Attributes
    ----------
    logged
        The chance that a state is logged, with the outcomes of its greedy action.
    scenarios
        Those of the log, if not the planner's own.
    """

    exploration: float = 0.0
    logged: float = 0.0
    scenarios: Scenarios | None = None


class _Memory(NamedTuple):
    """One thread's equipment.

    Attributes
    ----------
    style
        The chances of exploring and of logging, and the ranges of scenarios for choices and logs.
    memo
        Rows of 1 + a state's greedy action, then its numbers. Discrete states recur.
    """

    style: tuple[float, float, tuple[int, int], tuple[int, int]]
    network: Network
    chances: Floats
    rows: Floats
    totals: Floats
    scratch: Scratch
    memo: Floats
    log: Floats
    marks: Ints


class NetworkPlay:
    """Opens streams in `world`, whose features, if `shown`, are the choice and the best total."""

    def __init__(
        self, world: Simulator, planner: Planner, learning: Learning, *, compiled: bool = True
    ) -> None:
        self._world, self._planner, self._learning = world, planner, learning
        self._own = threading.local()
        decide = _decider(option_lister(world), outcome_lister(planner.simulator))
        looks = len(action_labels(world)) * (len(planner.scenarios.chances) or _USUAL_OUTCOMES)
        self.player = Player(decide, self._equip, looks)
        self.open = loop_streams(world, self.player, self._understudy if compiled else None)
        self.is_compiled = self.open.keywords["fast"] is not None

    def drain(self) -> Floats:
        """Return what this thread has logged since it last asked."""
        memory = self._equip()[1]
        rows, memory.marks[_LOGGED] = memory.log[: memory.marks[_LOGGED]].copy(), 0
        return rows

    def visitor(self) -> Callable[[State, int], int]:
        """Return a function that plays one step from a state, and says which action it took.

        That is the one it is given, unless that is negative.
        """
        stream = self.open(0, player=self.player._replace(width=1), max_steps=None)

        def visit(state: State, choice: int) -> int:
            stream.state, self._equip()[1].marks[_FORCED] = state, choice
            return int(stream.advance(1, 1).features[0, 0])  # type: ignore[index]

        return visit

    def _understudy(self) -> Player:
        check_play(self._world, [], steps=REHEARSED_STEPS)
        simulator, network, scenarios = self._planner
        slopes = np.ones_like(network.quadratic)
        few = Scenarios(*(part[:_REHEARSED_SCENARIOS] for part in scenarios))
        planner = Planner(simulator, network._replace(quadratic=slopes, lookahead_weight=1.0), few)
        play = NetworkPlay(self._world, planner, Learning(AT_RANDOM), compiled=False)
        return play.player._replace(width=1)

    def _equip(self) -> tuple[ScenarioGenerator, _Memory]:
        if not hasattr(self._own, "equipment"):
            self._own.equipment = self._equipment()
        return self._own.equipment

    def _equipment(self) -> tuple[ScenarioGenerator, _Memory]:
        (simulator, network, own), (exploration, logged, richer) = self._planner, self._learning
        levels, chances = (
            own if richer is None else map(np.concatenate, zip(own, richer, strict=True))
        )
        spans = (0, len(own.chances)), (0 if richer is None else len(own.chances), len(chances))
        size, most = len(network.quadratic), MOST_OUTCOMES if simulator.outcomes else len(chances)
        return ScenarioGenerator(levels), _Memory(
            style=(float(exploration), float(logged), *spans),
            network=network,
            chances=np.array(chances),
            rows=np.empty((_BATCH_ROWS + most, HEAD + size)),
            totals=np.empty(len(action_labels(self._world))),
            scratch=Scratch.sized(_BATCH_ROWS + most, size),
            memo=np.zeros((_MEMO_NUMBERS // size + 2, 1 + size)),
            log=np.empty((_LOG_ROWS + most + 1 if logged else 0, HEAD + size)),
            marks=np.array([0, -1], np.int64),
        )


def _decider(list_options: Callable[[State], Ints], list_outcomes: Lister) -> Callable[..., int]:
    def decide(state: State, out: Any, index: int, rng: Any, spare: Any, memory: _Memory) -> int:
        style, network, chances, rows, totals, scratch, memo, log, marks = memory
        exploration, logged, choosing, logging = style
        if write_numbers(memo, 0, 1, state) != memo.shape[1]:
            refuse(UNEVEN_STATES, memo.shape[1] - 1, state)
        row, out.errors[index] = memo_row(memo), 0.0
        luck = rng.random() / exploration if exploration else 1.0
        choice = greedy = marks[_FORCED] if marks[_FORCED] >= 0 else _whole(memo[row, 0]) - 1
        if greedy < 0 or luck < 1:
            options, count = list_options(state), _whole(0)
            for slot in range(len(options)):
                count = list_outcomes(
                    state, options[slot], slot, (spare, chances, choosing), rows, count
                )
                if count >= _BATCH_ROWS or slot == len(options) - 1:
                    total_outcomes(rows, count, network, scratch, totals)
                    count = _whole(0)
            slot = ranked_slot(totals, len(options), _whole(0))
            if slot < 0:
                refuse(_NOT_FINITE, "a state", state)
            greedy, out.errors[index], memo[row, 0] = options[slot], totals[slot], options[slot] + 1
            if luck < _UNIFORM_SHARE:
                slot = _whole(rng.random() * len(options))
            elif luck < 1:  # The second best, or less and less often one further down.
                slot = ranked_slot(totals, len(options), _whole(1 / (rng.random() + 0.1) + 0.1))
            choice = options[slot]
        count = marks[_LOGGED]
        if logged and rng.random() < logged and count < _LOG_ROWS:
            write_numbers(log, count, 0, (ORIGIN, 0, 0, 1, state))
            marks[_LOGGED] = list_outcomes(
                state, greedy, index, (spare, chances, logging), log, count + 1
            )
        write_numbers(out.features, index, 0, choice)
        return choice

    return decide
