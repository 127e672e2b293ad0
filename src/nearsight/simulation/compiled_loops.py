"""Compiling a play loop, and checking all through a run that it plays as plain Python does."""

import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nearsight.core.aliases import State
from nearsight.core.errors import InputError
from nearsight.core.notes import note
from nearsight.core.simulator import Simulator
from nearsight.core.states import state_vector
from nearsight.core.streams import Player
from nearsight.jit import compiler
from nearsight.jit.generators import new_generator

# Play that has looked at so many next states is likely to go on long enough to repay compiling.
LOOKS_WORTH_COMPILING = 100_000
# The steps that are compared straight after compiling, and the next states they may look at.
_FIRST_STEPS, _FIRST_LOOKS = 40, 4000
# Python is some hundred times slower, so comparing one step in this many costs about 1%.
_STEPS_BETWEEN_CHECKS = 20_000
# A state or a reward is also checked when it is this many times the largest so far.
_RECORD = 1.5
# Compiled code is given up once it has raised so often, in stretches with this share of the steps.
_FEW_FAILURES, _FAILED_SHARE = 3, 0.1
_DIFFERS = "compiled, it gives other results than Python does"


class Played(NamedTuple):
    """Where a call of the play loop got to.

    Attributes
    ----------
    n_steps
        The steps that it played.
    largest_reward, extreme_states
        The size of the largest reward; the state before the one that paid it, and that one.
    """

    state: State
    episode: int
    step: int
    n_steps: int
    largest_reward: float
    extreme_states: tuple[State, State]


@dataclass
class _Compilation:
    """What the process knows about one piece of code, which it compiles at most once."""

    fast: Callable[..., Any] | None = None
    obstacle: str = ""
    plain_looks: int = 0
    unchecked_steps: int = 0
    largest_reward: float = 0.0
    largest_state: float = 0.0
    failures: int = 0
    failed_steps: int = 0
    compiled_steps: int = 0

    def count_failure(self, error: Exception, steps: int) -> None:
        """Record a stretch that Python had to play again, and stop trying if that is common."""
        self.failures, self.failed_steps = self.failures + 1, self.failed_steps + steps
        is_common = self.failed_steps > _FAILED_SHARE * self.compiled_steps
        if self.failures >= _FEW_FAILURES and is_common:
            self.fast, self.obstacle = None, compiler.obstacle(error)


_by_code_key: dict[str, _Compilation] = {}
# A simulator that fills a cache or counts its calls has a new key each time, and would fail anew.
_self_changing: WeakKeyDictionary[Simulator, _Compilation] = WeakKeyDictionary()
_COMPILING = threading.RLock()


class CheckedLoop:
    """A player's loop, which runs compiled for as long as that agrees with Python."""

    def __init__(self, plain: Callable[..., Any], simulator: Simulator, player: Player) -> None:
        self.plain, self._simulator, self._player = plain, simulator, player
        self._code, self._has_noted = _self_changing.get(simulator) or _Compilation(), False
        if player.compiles and not self._code.obstacle:
            self._key = compiler.code_key(plain)
            self._code = _by_code_key.setdefault(self._key, self._code)

    def compile(self) -> bool:
        """Compile the loop unless that has been tried, and return whether it runs compiled."""
        code = self._code
        if self._player.compiles and not (code.fast or code.obstacle):
            with _COMPILING:
                if not (code.fast or code.obstacle):
                    code.fast, code.obstacle = self._compiled()
                if code.obstacle and compiler.code_key(self.plain) != self._key:
                    _self_changing[self._simulator] = code
        if code.obstacle and self._player.is_eager and not self._has_noted:
            self._has_noted = True
            note(f"the simulator runs as plain Python, which is much slower: {code.obstacle}")
        return code.fast is not None

    def run(self, *arguments: Any) -> Played:
        """Play a stretch. Compiled errors have no traceback, so Python plays that stretch again."""
        code, failure, rng = self._code, None, arguments[3]
        if code.plain_looks > LOOKS_WORTH_COMPILING and not code.fast:
            self.compile()
        if fast := code.fast:
            rng_before = rng.bit_generator.state
            try:
                played = Played(*fast(*arguments))
            except Exception as error:
                failure = error
            else:
                if all(self._agrees(fast, state, played.step) for state in self._due(played)):
                    code.compiled_steps += played.n_steps
                    return played
                code.fast, code.obstacle = None, _DIFFERS
            rng.bit_generator.state = rng_before
        played = Played(*self.plain(*arguments))
        code.plain_looks += played.n_steps * self._player.looks
        if isinstance(failure, IndexError):  # missed by a function that the user compiled
            failure.add_note("in a function of the simulator; NUMBA_DISABLE_JIT=1 shows the line")
            raise failure
        if failure:
            code.count_failure(failure, played.n_steps)
        return played

    def _compiled(self) -> tuple[Callable[..., Any] | None, str]:
        """Return the compiled loop, or else the reason that there is none."""
        state, player = self._simulator.reset(new_generator(0)), self._player
        steps = min(_FIRST_STEPS, max(_FIRST_LOOKS // player.looks, 1))
        expected = _sample(self._simulator, self.plain, state, player, steps)
        try:
            with warnings.catch_warnings(action="ignore"):
                fast = compiler.compiled_once(self.plain, state)
                found = _sample(self._simulator, fast, state, player, steps)
        except IndexError:  # Python missed it in a function that the user compiled.
            return fast, ""
        except Exception as error:
            return None, compiler.obstacle(error)
        return (fast, "") if _are_close(found, expected) else (None, _DIFFERS)

    def _due(self, played: Played) -> list[State]:
        """Pick a thin sample of states to check, and those more extreme than any before."""
        code, due = self._code, []
        size = max(map(abs, _numbers(played.state).tolist()), default=0.0)
        code.unchecked_steps += played.n_steps
        if code.unchecked_steps > _STEPS_BETWEEN_CHECKS or size > _RECORD * code.largest_state:
            code.unchecked_steps, code.largest_state = 0, max(size, code.largest_state)
            due.append(played.state)
        if played.largest_reward > _RECORD * code.largest_reward:
            code.largest_reward = played.largest_reward
            due.append(played.extreme_states[1])
        return due

    def _agrees(self, fast: Callable[..., Any], state: State, step: int) -> bool:
        try:
            found = _sample(self._simulator, fast, state, self._player, 1, step)
        except Exception:  # Python takes over wherever compiled code raises.
            return True
        return _are_close(found, _sample(self._simulator, self.plain, state, self._player, 1, step))


def blank_play(simulator: Simulator, steps: int) -> tuple[Any, Any, Any]:
    """Return the arrays that the play loop fills: rewards, endings and measures."""
    return np.zeros(steps), np.zeros(steps, np.int8), np.zeros((steps, len(simulator._measures)))


def _sample(
    simulator: Simulator, loop: Any, state: State, player: Player, steps: int, step: int = 0
) -> Any:
    """Play a few steps on a fixed seed, and return all the numbers that came of them."""
    out = blank_play(simulator, steps)
    longest = min(
        simulator.max_steps or _FIRST_STEPS, _FIRST_STEPS * 3 // 4
    )  # A horizon must hold.
    counts = 0, step, steps, longest if steps > 1 else 0, -1
    reached = loop(state, counts, out, new_generator(0), *player.workspace())[0]
    return np.concatenate([*map(np.ravel, out), _numbers(reached)])


def _numbers(state: State) -> Any:
    with suppress(InputError, OverflowError):
        return state_vector(state)
    return np.empty(0)


def _are_close(found: Any, expected: Any) -> bool:
    return found.shape == expected.shape and np.allclose(found, expected, 1e-5, 1e-7, True)
