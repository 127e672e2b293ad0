"""One interface to any environment: Gymnasium's, the old Gym's, or a plain object's.

An `Adapter` changes the environment and the global generators freely, so it is only ever made in
a worker process.
"""

import gc
import inspect
import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from nearsight.core.actions import Action
from nearsight.core.aliases import Bools, State
from nearsight.core.errors import InputError
from nearsight.core.simulator import Simulator
from nearsight.core.states import MASK_KEY, flat_mask
from nearsight.environments.spaces import count_options
from nearsight.simulation.hosting import episode_seed

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MOST_OBJECTS_SEARCHED = 100_000


def is_environment(value: object) -> bool:
    """Tell whether `value` is an object that can be reset and stepped, and not a class of them."""
    methods = (getattr(value, name, None) for name in ("reset", "step"))
    is_object = not (inspect.isclass(value) or inspect.ismodule(value))
    return is_object and not isinstance(value, Simulator) and all(map(callable, methods))


def layers(env: Any) -> list[Any]:
    """Return the wrappers from the outside in, and then the environment itself."""
    inner = getattr(env, "__dict__", {}).get("env")
    return [env, *layers(inner)] if inner is not env and is_environment(inner) else [env]


@dataclass(frozen=True, eq=False)
class AdapterMaker:
    """Makes an `Adapter` of the user's environment, or of one that their function makes.

    Attributes
    ----------
    clock
        The step at which the environment's endings only mean that its time is up, if any.
    remakes
        Whether each episode is played in a newly made environment.
    """

    given: Any
    clock: int | None = None
    remakes: bool = False

    def __call__(self) -> "Adapter":
        # NumPy then seeds a generator that is given no seed from `random`, which can be repeated.
        np.random.bit_generator.randbits = random.getrandbits  # type: ignore[attr-defined]
        return Remaker(self) if self.remakes else Adapter(self.made(0), self.clock)

    def made(self, seed: int) -> Any:
        if is_environment(self.given):
            return self.given
        _seed_globally(seed)
        if not is_environment(made := self.given()):
            raise InputError(
                f"{getattr(self.given, '__name__', 'the function')} must make an environment, with "
                f"the methods reset and step, but it returned a {type(made).__name__}"
            )
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        # Gymnasium's `EzPickle` builds an environment anew, and would lose later settings.
        settings = [
            {
                name: value
                for name, value in getattr(layer, "__dict__", {}).items()
                if _is_setting(value)
            }
            for layer in layers(self.given)
        ]
        return (
            AdapterMaker,
            (self.given, self.clock, self.remakes),
            settings if is_environment(self.given) else None,
        )

    def __setstate__(self, settings: list[dict[str, Any]]) -> None:
        for layer, own in zip(layers(self.given), settings, strict=False):
            getattr(layer, "__dict__", {}).update(own)


def _is_setting(value: object) -> bool:
    return isinstance(value, int | float | str | np.generic | np.ndarray)


class Adapter:
    """Plays an environment as a simulator with hidden state.

    A state is an observation, or ``(observation, mask)`` if there is a mask after `reset`.
    """

    def __init__(self, env: Any, clock: int | None = None) -> None:
        self.env, self._layers, self._clock, self._age = env, layers(env), clock, 0
        if getattr(self._layers[-1], "__dict__", {}).get("render_mode") == "human":
            self._layers[-1].render_mode = None
        self._takes_seed = all(_takes_seed(layer.reset) for layer in self._layers) and any(
            "seed" in inspect.signature(layer.reset).parameters for layer in self._layers
        )
        self._mask_method = self.attribute("action_masks")
        self._options = count_options(self.attribute("action_space"))
        self._generators: list[Any] = []
        # A generator that `reset` replaces needs no seed from us.
        self._begin(0)
        earlier = {id(one): one for one in _generators_of(self._layers)}
        opening = self._begin(0)
        self._generators = [one for one in _generators_of(self._layers) if id(one) in earlier]
        self.is_masked = self._options != [] and self._mask(*opening) is not None

    def attribute(self, name: str) -> Any:
        """Return the attribute of the outermost layer that has it, or None."""
        found = (getattr(layer, name, None) for layer in self._layers)
        return next((value for value in found if value is not None), None)

    def _seed(self, seed: int) -> None:
        """Seed whatever the environment may draw from."""
        _seed_globally(seed)
        for number, generator in enumerate(self._generators):
            _reseed(generator, (number + 2) << 32 | seed)
        if not self._takes_seed and callable(method := getattr(self.env, "seed", None)):
            method(seed)

    def _begin(self, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
        """Return the first observation and info of a new episode."""
        if seed is not None:
            self._seed(seed)
        result, self._age = self.env.reset(seed=seed) if self._takes_seed else self.env.reset(), 0
        if result is None:
            raise InputError(
                f"{place_of(self._layers[-1].reset)} must return the first observation"
            )
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if is_pair and isinstance(result[1], Mapping | None) and not self._is_observation(result):
            return result[0], result[1] or {}
        return result, {}

    def restart(self, seed: int | None) -> State:
        observation, info = self._begin(seed)
        return (observation, self._mask(observation, info)) if self.is_masked else observation

    def reset(self, rng: np.random.Generator) -> State:
        return self.restart(episode_seed(rng))

    def step(self, state: State, action: Action, rng: Any) -> tuple[Any, ...]:
        """Play on from the hidden state. The numbers in the last item, `info`, are measures."""
        result = self.env.step(action)
        if type(result) is not tuple or len(result) != 5:
            result = self._as_five(result)
        observation, reward, terminated, truncated, info = result
        self._age, info = self._age + 1, info if isinstance(info, dict) else {}
        if not (isinstance(reward, float) and math.isfinite(reward)):
            reward = self._as_number(reward, action)
        if self._age == self._clock:
            terminated, truncated = False, terminated or truncated
        if self.is_masked:
            mask = self._mask(observation, info)
            if mask is None and not (terminated or truncated):
                raise InputError(f"the environment gives an {MASK_KEY} in reset; give one in step")
            observation = (
                observation,
                np.zeros(sum(self._options or ()), bool) if mask is None else mask,
            )
        return observation, float(reward), bool(terminated), bool(truncated), info

    def remote_step(self, action: Action) -> tuple[Any, ...]:
        """Like `step`, with nothing in `info` that another process might not be able to take."""
        *result, info = self.step(None, action, None)
        return *result, {
            name: one for name, one in info.items() if isinstance(one, Real | np.bool_)
        }

    def _is_observation(self, pair: Any) -> bool:
        space = self.attribute("observation_space")
        return isinstance(getattr(space, "spaces", None), tuple) and space.contains(pair)

    def _as_five(self, result: Any) -> tuple[Any, ...]:
        """Put what `step` returned in an older or shorter form into Gymnasium's."""
        match result:
            case (observation, reward, terminated, truncated, info):
                return observation, reward, terminated, truncated, info
            case (observation, reward, done, bool() | np.bool_() as truncated):
                return observation, reward, done, truncated, {}
            case (observation, reward, done, info):
                info = dict(info) if isinstance(info, Mapping) else {}
                is_cut = info.pop("TimeLimit.truncated", False) and done  # It is no measure.
                return observation, reward, done and not is_cut, is_cut, info
            case (observation, reward, done):
                return observation, reward, done, False, {}
            case (observation, reward):
                return observation, reward, False, False, {}
        raise InputError(
            f"{place_of(self._layers[-1].step)} must return (observation, reward, terminated, "
            f"truncated, info) or (observation, reward, done, info), but returned {result!r:.200}"
        )

    def _as_number(self, reward: Any, action: Action) -> float:
        try:
            number = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise InputError(
                f"{place_of(self._layers[-1].step)} gave the reward {reward!r:.80} for the action "
                f"{action!r:.200}, at step {self._age} of an episode; a reward must be one finite "
                "number"
            )
        return number

    def _mask(self, observation: Any, info: Mapping[str, Any]) -> Bools | None:
        """Find the mask where Gymnasium, RLlib or Stable-Baselines3 would look for it."""
        for holder in (info, observation):
            if isinstance(holder, dict) and MASK_KEY in holder:
                return flat_mask(holder[MASK_KEY], self._options)
        if callable(self._mask_method):
            return flat_mask(self._mask_method(), self._options)
        return None


class Remaker(Adapter):
    """Plays each episode in a new environment, for a maker that draws its settings at random."""

    def __init__(self, source: AdapterMaker) -> None:
        super().__init__(source.made(0), source.clock)
        self._source, self._generators = source, []

    def restart(self, seed: int | None) -> State:
        # Another seed than the episode's, so that its draws are independent of the settings.
        self.env = self._source.made(2**31 - 1 - (seed or 0))
        self._layers = layers(self.env)
        self._mask_method = self.attribute("action_masks")
        return super().restart(seed)


def _takes_seed(reset: Callable[..., Any]) -> bool:
    parameters = inspect.signature(reset).parameters
    return "seed" in parameters or any(one.kind == one.VAR_KEYWORD for one in parameters.values())


def place_of(method: Any) -> str:
    code = getattr(method, "__code__", None)
    where = f' (File "{code.co_filename}", line {code.co_firstlineno})' if code else ""
    return f"the environment's {getattr(method, '__name__', 'method')}{where}"


def _seed_globally(seed: int) -> None:
    # Not the environment's own seed, or a generator that it seeds would draw the same numbers.
    np.random.seed(seed + 2**31)  # noqa: NPY002
    random.seed(1 << 32 | seed)


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed if isinstance(generator, random.Random) else divmod(seed, 2**32))


def _generators_of(owners: list[Any]) -> list[Any]:
    """Find the generators that these objects hold, or that their classes and modules do.

    Every worker starts with them in the same state, and would otherwise play the same episodes.
    """
    classes = [kind for owner in owners for kind in type(owner).__mro__]
    scopes = [*map(vars, classes), *(getattr(one.step, "__globals__", {}) for one in owners)]
    queue = [*owners, *(one for scope in scopes for one in scope.values() if _is_generator(one))]
    seen = {id(one): one for one in queue}
    queue = list(seen.values())
    for holder in queue:
        if (
            isinstance(holder, (type, ModuleType, *_GENERATORS))
            or len(queue) > _MOST_OBJECTS_SEARCHED
        ):
            continue
        is_function = isinstance(holder, FunctionType)
        for held in (holder.__closure__ or ()) if is_function else gc.get_referents(holder):
            if id(held) not in seen and (gc.is_tracked(held) or _is_generator(held)):
                seen[id(held)] = held
                queue.append(held)
    return list(filter(_is_generator, queue))


def _is_generator(value: object) -> bool:
    return isinstance(value, _GENERATORS)
