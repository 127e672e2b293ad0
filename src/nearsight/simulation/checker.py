"""A first look at a simulator: the usual mistakes and how to mend them, and its measures."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from enum import Enum
from itertools import islice
from numbers import Real
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Label, Rng, State
from nearsight.core.checks import check_count
from nearsight.core.errors import InputError
from nearsight.core.listed_outcomes import check_result_form, is_scalar, names_in
from nearsight.core.measures import parts_of
from nearsight.core.simulator import FeatureSet, Simulator, feature_sets
from nearsight.core.solver import child_seed, root_seed
from nearsight.jit.digest import makes_generator, randomness_of
from nearsight.jit.generators import new_generator
from nearsight.simulation.action_spaces import action_space
from nearsight.simulation.hosting import host_of
from nearsight.simulation.play import Transition, checked_step, random_play

_USE_RNG = "draw every random number from the rng argument"
_OTHER_GENERATORS = "np.random or random, or a generator of its own, which ignore the seed"
BRIEF_STEPS = 40
_LOOKAHEADS_CHECKED = 12
# A lookahead passes at the first of these sample sizes whose mean it is this close to.
_SAMPLES_AND_STDERRS = ((20, 0), (400, 4), (20_000, 6))

# Random play looks for measures for the first number of steps, and for the second if it needs to.
_FIRST_STEPS, _MOST_STEPS = 40, 2000
_EPISODE_STEPS = 500


class _PlayedStep(NamedTuple):
    """A step that was played, with all it takes to play it again."""

    state: State
    action: Label
    seed: int
    result: Any
    terminated: bool


def check_simulator(simulator: Simulator, *, steps: int = 300, rng: Rng = 0) -> None:
    """Play at random, and raise an `InputError` that says how to mend the first mistake found.

    It looks for hidden state, changed arguments, ignored seeds, wrong types and shapes, NaN,
    states with no legal action, and a lookahead that disagrees with `step`. An exception in the
    simulator's own code passes through.

    Parameters
    ----------
    steps
        How many to play. Mistakes in states that they do not reach are missed.
    """
    if not isinstance(simulator, Simulator):
        raise InputError(f"check_simulator needs a Simulator, got {type(simulator).__name__}")
    sets = feature_sets(simulator).values()
    visits = check_play(simulator, sets, steps=check_count("steps", steps), seed=root_seed(rng))
    for feature_set in sets:
        if feature_set.lookahead is not None and simulator.explicit_states:
            endings = [visit for visit in visits if visit.terminated][:2]
            for visit in endings + visits[:: max(1, steps // _LOOKAHEADS_CHECKED)]:
                _check_expectation(simulator, feature_set.function, feature_set.lookahead, visit)


def check_briefly(simulator: Simulator) -> None:
    """Catch what would pass for sound play, such as a reward in the place of `terminated`."""
    if _is_built_in(simulator) or host_of(simulator):  # An environment is checked at every step.
        return
    if simulator.explicit_states:
        check_play(simulator, [], steps=BRIEF_STEPS)
    else:
        _play(simulator, BRIEF_STEPS, seed=0)


def _is_built_in(simulator: Simulator) -> bool:
    rules = filter(None, (simulator.reset, simulator.step, simulator.legal))
    return all(str(getattr(one, "__module__", "")).startswith("nearsight.domains") for one in rules)


def check_play(
    simulator: Simulator, sets: Iterable[FeatureSet], *, steps: int, seed: int = 0
) -> list[_PlayedStep]:
    """Make the checks that are quick and that no sound simulator fails by chance."""
    read_others = randomness_of([simulator.reset, simulator.step])
    visits, trace = _play(simulator, steps, seed)
    others, again = read_others(), _play(simulator, steps, seed)[1]
    # Generators that are seeded from rng end both plays alike.
    is_unseeded = read_others() != others
    for (name, first), (_, second) in zip(trace, again, strict=False):
        if first != second and is_unseeded:
            raise InputError(f"{name} uses {_OTHER_GENERATORS}; {_USE_RNG}")
        if first != second:
            raise InputError(
                f"{name} gave different results from the same seed; {_USE_RNG}, and keep "
                "nothing from one episode to the next"
            )
    if simulator.explicit_states:
        if is_unseeded:
            raise InputError(f"reset or step uses {_OTHER_GENERATORS}; {_USE_RNG}")
        _check_no_hidden_state(simulator, visits)
        _check_seed_is_used(simulator, visits)
        for feature_set in sets:
            _check_features(feature_set, visits)
    return visits


def _play(simulator: Simulator, steps: int, seed: int) -> tuple[list[_PlayedStep], list[Any]]:
    """Play at random. Also return what each call gave, in a form that can be compared."""
    sample, picker = action_space(simulator).sampler(), new_generator(seed)
    visits: list[_PlayedStep] = []
    trace: list[tuple[str, Any]] = []
    state, age = None, 0
    for index in range(steps):
        if age == 0:
            state = simulator.reset(new_generator(child_seed(seed, index, 0)))
            _check_state("reset", state)
            trace.append(("reset", _contents(state)))
        _check_legal(simulator, state)
        action = _leaving_unchanged("allowed or an end of the Box", sample, state, picker)
        before = copy.deepcopy(state) if simulator.explicit_states else state
        step_seed = child_seed(seed, index, 1)
        result = _step(simulator, state, action, step_seed)
        visits.append(_PlayedStep(before, action, step_seed, _contents(result), result[2]))
        trace.append(("step", visits[-1].result))
        state, age = result[0], age + 1
        if result[2] or result[3] or age == simulator.max_steps:
            age = 0
    return visits, trace


def _check_legal(simulator: Simulator, state: State) -> None:
    if simulator.legal is not None:
        mask = _leaving_unchanged("legal", simulator.legal, state)
        if np.asarray(mask).dtype != bool or np.ndim(mask) != 1:
            raise InputError(
                f"legal must return True or False for each action, but gave {_shown(mask)}; "
                "write a comparison, such as np.arange(n) <= limit"
            )


def _step(simulator: Simulator, state: State, action: Label, seed: int) -> tuple[Any, ...]:
    def watched_step(*arguments: Any) -> Any:
        if simulator.explicit_states:
            return _well_formed(_leaving_unchanged("step", simulator.step, *arguments))
        return _well_formed(simulator.step(*arguments))

    return checked_step(replace(simulator, step=watched_step))(state, action, new_generator(seed))


def _well_formed(result: Any) -> Any:
    _check_state("step", check_result_form(result)[0])
    return result


def _check_state(name: str, state: State) -> None:
    def holds_nan(part: Any) -> bool:
        return any(map(holds_nan, part)) if isinstance(part, list) else part != part

    if state is None or holds_nan(_contents(state)):
        raise InputError(f"{name} gave the state {_shown(state)}; return one without None or NaN")


def _check_no_hidden_state(simulator: Simulator, visits: list[_PlayedStep]) -> None:
    move = checked_step(simulator)
    for visit in reversed(visits):
        again = move(visit.state, visit.action, new_generator(visit.seed))
        if _contents(again) != visit.result:
            raise InputError(
                f"step has hidden state: from {_shown(visit.state)} the same action and seed "
                "gave another result later; put all that it remembers into the state, or pass "
                "explicit_states=False"
            )


def _check_seed_is_used(simulator: Simulator, visits: list[_PlayedStep]) -> None:
    """Catch a generator that is seeded anew in each call, which repeats like no chance at all."""
    calls: list[tuple[str, Any, tuple[Any, ...]]] = [
        ("reset", simulator.reset, ()),
        ("step", simulator.step, (visits[0].state, visits[0].action)),
    ]
    for name, function, arguments in calls:
        if makes_generator(function):
            rng = new_generator(0)
            function(*arguments, rng)
            if rng.random() == new_generator(0).random():
                raise InputError(f"{name} seeds a generator of its own; {_USE_RNG}")


def _check_features(feature_set: FeatureSet, visits: list[_PlayedStep]) -> None:
    size = len(_vector("features", feature_set.function(visits[0].state), visits[0].state))
    calls: list[tuple[str, Callable[[State, Label], Any]]] = [
        ("features", lambda state, action: feature_set.function(state))
    ]
    if (lookahead := feature_set.lookahead) is not None:
        calls.append(("lookahead", lambda *pair: _expected_features(lookahead(*pair))))
    for name, call in calls:
        vectors = [
            _vector(name, _leaving_unchanged(name, call, state, action), state, size)
            for state, action, *_ in visits
        ]
        for (state, action, *_), vector in zip(visits[::-1], vectors[::-1], strict=True):
            if not np.array_equal(call(state, action), vector):
                raise InputError(
                    f"{name} gave two answers in state {_shown(state)}; make it depend on its "
                    "arguments alone, with no randomness or memory"
                )


def _expected_features(result: Any) -> Any:
    if not (isinstance(result, tuple | list) and len(result) == 2 and is_scalar(result[0])):
        raise InputError(
            f"lookahead must return (expected reward, expected features), not {_shown(result)}"
        )
    if not np.isfinite(result[0]):
        raise InputError(f"lookahead gave the reward {result[0]}; keep it finite")
    return result[1]


def _vector(name: str, features: Any, state: State, size: int | None = None) -> Floats:
    try:
        vector = np.array(features, dtype=np.float64)
    except (TypeError, ValueError):
        vector = np.empty(0)
    if vector.ndim != 1 or not vector.size:
        fix = "return a flat vector of numbers, such as np.array([1.0, x, x * x])"
    elif size not in (None, vector.size):
        fix = f"return {size} features, as for the first state"
    elif not np.isfinite(vector).all():
        fix = "keep features finite"
    else:
        return vector
    raise InputError(f"{name} gave {_shown(features)} in state {_shown(state)}; {fix}")


def _check_expectation(
    simulator: Simulator,
    describe: Callable[..., Any],
    lookahead: Callable[..., Any],
    visit: _PlayedStep,
) -> None:
    """Compare the lookahead with samples of `step`: a few, and many if those leave a doubt."""
    reward, features = lookahead(visit.state, visit.action)
    claimed, rng = np.array([reward, *features], np.float64), new_generator(visit.seed)

    def sample() -> list[float]:
        reached, reward, ended, *_ = simulator.step(visit.state, visit.action, rng)
        return [reward, *(np.zeros(len(features)) if ended else describe(reached))]

    for count, reach in _SAMPLES_AND_STDERRS:
        samples = np.array([sample() for _ in range(count)], np.float64)
        means, stderrs = samples.mean(axis=0), samples.std(axis=0) / np.sqrt(count)
        # The second term allows for outcomes too rare to have been drawn.
        wrong = np.abs(claimed - means) > reach * stderrs + 1e-3 * (1 + np.abs(means))
        if not wrong.any():
            return
    index = int(wrong.argmax())
    raise InputError(
        f"lookahead disagrees with step for action {visit.action!r} in state "
        f"{_shown(visit.state)}: it expects {f'feature {index - 1}' if index else 'the reward'} "
        f"to be {claimed[index]:.4g}, but step averages {means[index]:.4g}; average the features "
        "themselves, as zeros after an ending, or leave lookahead out to have it sampled"
    )


def _leaving_unchanged(name: str, function: Callable[..., Any], state: State, *rest: Any) -> Any:
    before = _contents(state)
    result = function(state, *rest)
    if _contents(state) != before:
        raise InputError(
            f"{name} changed the state it was given, from {_shown(before)} to "
            f"{_shown(_contents(state))}; work on a copy, as in state = state.copy()"
        )
    return result


def _contents(value: Any, depth: int = 8) -> Any:
    """Copy what a value holds into nested lists, which can be compared."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Real | str | bytes | Enum | range | type | FunctionType | ModuleType):
        return value
    if value is None or depth == 0:
        return None
    if isinstance(value, set | frozenset):
        return frozenset(value)
    if isinstance(value, Mapping):
        value = list(value.items())
    parts = value if isinstance(value, Collection) else [value.__getstate__()]
    return [_contents(part, depth - 1) for part in parts]


def _shown(value: Any) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 80 else f"{text[:77]}..."


# Finding the measures


def with_measures_found(simulator: Simulator, asked: Iterable[str]) -> Simulator:
    """Return the simulator with its measures' names. Refuse any name asked for that it lacks."""
    wanted = [*filter(None, [simulator.duration]), *asked]
    if not wanted and _is_built_in(simulator):
        return simulator
    played = random_play(simulator, _EPISODE_STEPS if wanted else _FIRST_STEPS)
    found = _names(islice(played, _FIRST_STEPS))
    parts = {part.strip() for name in wanted if name not in found for part in name.split("/")}
    if not parts <= found or (found and simulator.explicit_states):
        found |= _names(islice(played, _MOST_STEPS))
    # A measure of a rare event may not have come up, but its name is in the code.
    code = getattr(simulator.outcomes or simulator.step, "__code__", None)
    found |= parts & set(_texts(code))
    names = sorted(found, key=lambda name: (name != simulator.duration, name))
    for name in wanted:
        parts_of(name, names)
    return replace(simulator, _measures=tuple(names)) if names else simulator


def _names(played: Iterable[Transition]) -> set[str]:
    last_items = (one.result[-1] for one in played)
    return {name for item in last_items if isinstance(item, dict) for name in names_in(item)}


def _texts(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType | tuple):
        for part in constant.co_consts if isinstance(constant, CodeType) else constant:
            yield from _texts(part)
