"""The model of a simulator, found by running its functions for each way their draws can fall."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, Label, Progress, State
from nearsight.core.errors import InputError
from nearsight.core.labels import show
from nearsight.core.listed_outcomes import check_result_form, fourth_flag, with_measures_of
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.simulator import Simulator
from nearsight.core.states import StateCodec, state_label
from nearsight.jit.compiler import interpreted
from nearsight.jit.digest import makes_generator, randomness_of
from nearsight.jit.generators import new_generator
from nearsight.models.definition import Definition
from nearsight.models.listed_draws import ListedDraws, TracedTape, UniformDraw, UnlistedDrawError
from nearsight.models.state_search import searched_model
from nearsight.models.tape import (
    CHANCE,
    CUT,
    LARGEST_CUT,
    TAPE_LENGTH,
    TRUNCATED,
    NegligibleRunError,
    TooManyDrawsError,
    begin,
    turn,
)

_EFFORT_OF_A_RUN = 10
# So many real runs check the first lists of outcomes, with this many for each.
_REAL_RUNS, _REAL_RUNS_EACH = 200, 10
_USE_RNG = "it must draw nothing except from its rng argument"
_OWN_FOLDER = str(Path(__file__).parent)
_OR_LEARN = "; or give the simulator to solve or tune as it is, to learn a policy"


class _Replays:
    """Runs a simulator's functions in Python, and puts their refusals into words."""

    def __init__(self, simulator: Simulator) -> None:
        self._reset, self._step = interpreted(simulator.reset), interpreted(simulator.step)
        self.tape = TracedTape()
        self.gave_up_loops = False
        self._rng, self._real_runs = new_generator(0), 0
        for name, function in (("reset", simulator.reset), ("step", simulator.step)):
            if makes_generator(function):
                raise InputError(f"{name} makes or seeds a generator of its own; {_USE_RNG}")

    def starts(self) -> list[tuple[State, float]]:
        read_randomness = randomness_of(self._reset)
        before = read_randomness()
        starts = self._listed(lambda rng: self._settled(self._reset(rng)))
        if read_randomness() != before:
            raise InputError(
                f"reset uses np.random or random, or a generator of its own; {_USE_RNG}"
            )
        return starts

    def outcomes(self, state: State, action: Any) -> list[tuple[Any, ...]]:
        runs = self._listed(lambda rng: self._checked(self._step(state, action, rng)))
        if self._real_runs < _REAL_RUNS:
            self._real_runs += _REAL_RUNS_EACH
            self._compare_with_play(state, action, [result for result, _ in runs])
        return [(chance, *result) for result, chance in runs]

    def _compare_with_play(self, state: State, action: Any, listed: list[Any]) -> None:
        """Refuse a step that can tell a listed draw from a real one, as with ``type(draw)``."""
        key, rewards = StateCodec(state).key, np.array([result[1] for result in listed])
        for _ in range(_REAL_RUNS_EACH):
            reached, reward, ended, *_ = self._checked(self._step(state, action, self._rng))
            rows = np.flatnonzero(np.isclose(rewards, reward, equal_nan=True))
            is_listed = (key(reached), ended) in (
                (key(listed[at][0]), listed[at][2]) for at in rows
            )
            # A state that holds NaN equals no other, and is refused later.
            if not is_listed and "nan" not in repr(reached):
                raise InputError(
                    "real play gives an outcome that listing the draws did not; step must remember "
                    f"nothing, and use rng only to draw numbers{_OR_LEARN}"
                )

    def _listed(self, run: Callable[[ListedDraws], Any]) -> list[tuple[Any, float]]:
        tape, runs = self.tape, []
        rng = ListedDraws(tape)
        begin(tape)
        while True:
            try:
                runs.append((self._unless_stopped(run, rng), tape[CHANCE]))
            except NegligibleRunError:
                tape[CUT] += tape[CHANCE]
                self.gave_up_loops = True
            except UnlistedDrawError as error:
                raise InputError(self._unlisted(error) + _OR_LEARN) from None
            except TooManyDrawsError as error:
                raise InputError(
                    f"the draws can fall in too many ways to list ({_line_of(error)}); draw a "
                    f"total in place of its parts, as with binomial{_OR_LEARN}"
                ) from None
            if not turn(tape):
                return runs

    def _unless_stopped(self, run: Callable[[ListedDraws], Any], rng: ListedDraws) -> Any:
        """Raise a draw's error, even if the user's code caught it or raised another."""
        self.tape.stop = None
        try:
            return run(rng)
        finally:
            if self.tape.stop:
                raise self.tape.stop

    def _checked(self, result: Any) -> Any:
        if fourth_flag(check_result_form(result)):
            self.tape[TRUNCATED] = True
        reward = float(result[1])
        for amount in result[-1].values() if isinstance(result[-1], dict) else ():
            if type(amount) is UniformDraw:
                float(amount)  # which it refuses
        ended = bool(result[2])
        return with_measures_of(
            result, (None if ended else self._settled(result[0]), reward, ended)
        )

    @staticmethod
    def _settled(state: State) -> State:
        """Hash a state, which a uniform draw that is left in it refuses."""
        is_numeric_array = isinstance(state, np.ndarray) and not state.dtype.hasobject
        if not is_numeric_array and isinstance(label := state_label(state), Label):
            hash(label)
        return state

    def _unlisted(self, error: UnlistedDrawError) -> str:
        name, entry = error.args
        if entry is None:
            return (
                f"the values of rng.{name} cannot be listed ({_line_of(error)}); draw with "
                "integers, choice, poisson, binomial or geometric, or compare random() with numbers"
            )
        return (
            f"the values of {_described(self.tape.callers[entry])} cannot be listed, because it is "
            "used for more than comparing with numbers; draw with integers or choice instead"
        )


def _line_of(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frames[0], *(one for one in frames if not one.filename.startswith(_OWN_FOLDER))][-1]
    return f"{Path(frame.filename).name}, line {frame.lineno}"


def _described(caller: tuple[str, Any, int]) -> str:
    name, code, line = caller
    return f"rng.{name} ({Path(code.co_filename).name}, line {line})"


def _compilable(step: Callable[..., Any]) -> Callable[..., Iterator[tuple[Any, ...]]]:
    def outcomes(state: State, action: Any, tape: Floats) -> Iterator[tuple[Any, ...]]:
        begin(tape)
        more = True
        while more:
            result = step(state, action, ListedDraws(tape))
            if fourth_flag(result):
                tape[TRUNCATED] = True
            chance, more = tape[CHANCE], turn(tape)
            yield with_measures_of(result, (chance, result[0], result[1], bool(result[2])))

    return outcomes


def simulated_model(simulator: Simulator, *, max_states: int, progress: Progress | None) -> Model:
    """Return the model that a simulator plays."""
    if not isinstance(simulator, Simulator):
        raise InputError(f"from_simulator takes a Simulator, got a {type(simulator).__name__}")
    if not simulator.explicit_states:
        raise InputError(
            "this simulator can only go on from its last state, as a Gymnasium environment does, "
            "so its states cannot be listed; give it to solve or tune as it is, to learn a policy"
        )
    for remark in simulator.notes:
        note(remark)
    replays, tape = _Replays(simulator), np.zeros(TAPE_LENGTH)
    source: dict[str, Any] = {"outcomes": simulator.outcomes, "actions": simulator.actions}
    if source["outcomes"] is None:
        source |= {
            "outcomes": replays.outcomes,
            "compilable": _compilable(simulator.step),
            "workspace": (tape,),
            "effort": _EFFORT_OF_A_RUN,
        }
    definition = Definition(
        starts=replays.starts(),
        legal=simulator.legal,
        duration=simulator.duration,
        allowed=simulator.allowed,
        **source,
    )
    model = searched_model(definition, max_states=max_states, progress=progress)
    if len(stuck := model.states[model.terminal]):
        raise InputError(
            f"no action is legal in state {show(stuck[:1])}; allow one, or have step return "
            "terminated=True on reaching it"
        )
    _note_omissions(replays, np.maximum(tape, replays.tape))
    return replace(model, discount=simulator.discount)


def _note_omissions(replays: _Replays, tape: Floats) -> None:
    if tape[LARGEST_CUT]:
        cut = [*map(_described, replays.tape.cut), *["a loop of draws"] * replays.gave_up_loops]
        note(
            f"the far tail was cut from {', '.join(cut) or 'a draw'}; that moves at most "
            f"{tape[LARGEST_CUT]:.1e} of the probability of any step"
        )
    if tape[TRUNCATED]:
        note("step truncates some episodes; in the model they go on")
