"""Finding out what an environment is like, and making a simulator of it."""

from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Ints
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.simulator import Simulator
from nearsight.core.states import MaskReader, observed, state_vector
from nearsight.core.streams import TERMINATED
from nearsight.environments.adapter import Adapter, AdapterMaker, layers, place_of
from nearsight.environments.spaces import (
    actions_of,
    categories_of,
    count_observations,
    form_of,
    is_discrete,
)
from nearsight.jit.digest import digest
from nearsight.simulation.hosting import Host, host_of
from nearsight.simulation.play import policy_streams, transitions
from nearsight.simulation.workers import Workers

# More observations than this would seldom recur in play.
MOST_COUNTED = 20_000
_EVAL_STEPS = 25_000
# Undeclared observations are few if so many steps of random play meet no more than so many.
_SURVEYED_STEPS, _FEW_OBSERVATIONS = 2000, 100
_COMPARED_STEPS = 30
# An ending is a clock if it comes at the same step in this many episodes, of at most this length.
_CLOCKED_EPISODES, _LONGEST_CLOCK = 4, 20_000


class Facts(NamedTuple):
    """What it takes to make a simulator of an environment. `Host` explains the last three."""

    actions: Any
    is_masked: bool
    time_limit: int | None
    has_few_observations: bool
    has_table: bool
    identity: str
    place: str
    categories: Ints


class Survey:
    """Examines an environment, in a worker."""

    def __init__(self, source: AdapterMaker, actions: Any) -> None:
        self._source, self._adapter, self._given = source, source(), actions
        self._core = layers(self._adapter.env)[-1]

    def facts(self) -> Facts:
        adapter, core = self._adapter, self._core
        actions, space = self._actions(), adapter.attribute("observation_space")
        form = form_of(space)
        if form is None and getattr(space, "is_np_flattenable", True) is False:
            raise InputError(
                f"the environment's observations, {space}, vary in size; wrap it in an "
                "ObservationWrapper that gives a fixed vector"
            )
        if not isinstance(actions, int | np.integer) and not hasattr(actions, "__len__"):
            is_few = False
        elif form is None:
            is_few = self._meets_few_observations(actions)
        else:
            is_few = count_observations(form) <= MOST_COUNTED
        spaces = (getattr(core, f"{name}_space", None) for name in ("observation", "action"))
        has_table = all(map(is_discrete, spaces)) and hasattr(getattr(core, "P", 0), "__getitem__")
        limit = adapter.attribute("_max_episode_steps")
        return Facts(
            actions=actions,
            is_masked=adapter.is_masked,
            time_limit=int(limit) if limit else None,
            has_few_observations=is_few,
            has_table=has_table and not isinstance(core.P, np.ndarray) and self._given is None,
            identity=digest([type(core), getattr(getattr(core, "spec", None), "kwargs", None)]),
            place=place_of(core.step),
            categories=categories_of(form),
        )

    def published_model(self, is_trusted: bool) -> Model | str:
        from nearsight.environments.table_checks import published_model

        return published_model(self._adapter, is_trusted=is_trusted)

    def differs_when_remade(self) -> bool:
        """Whether environments from the same maker play differently on the same seeds."""

        def trace(seed: int) -> str:
            adapter = Adapter(self._source.made(seed))
            simulator = _simulator(adapter, self._actions(), adapter.is_masked)
            played = transitions(simulator, None, max_steps=_COMPARED_STEPS, record=observed)
            return repr([step[:4] for step in islice(played, _COMPARED_STEPS)])

        return trace(1) != trace(2) and trace(1) == trace(1)

    def _actions(self) -> Any:
        declared = map(self._adapter.attribute, ("action_space", "actions", "n_actions"))
        spaces = (one for one in (self._given, *declared) if one is not None and not callable(one))
        if (space := next(spaces, None)) is None:
            raise InputError(
                f"{type(self._core).__name__} has no action_space, so say what its step takes: "
                "actions=3 for 0, 1 and 2, a list such as actions=['wait', 'sell'], or "
                "actions=nearsight.Box(0.0, 1.0). The command's flag is --actions. Where there is "
                "no such argument, give read_environment(env, actions=...) as the problem"
            )
        return actions_of(space, is_masked=self._adapter.is_masked)

    def _meets_few_observations(self, actions: Any) -> bool:
        """Also true of observations that are not numbers, which can only be counted."""
        adapter = self._adapter
        simulator = _simulator(adapter, actions, adapter.is_masked)
        played = transitions(simulator, None, max_steps=_SURVEYED_STEPS, record=observed)
        seen = set()
        for step in islice(played, _SURVEYED_STEPS):
            seen.add(step.origin)
            try:
                if (state_vector(step.origin) % 1).any() or len(seen) > _FEW_OBSERVATIONS:
                    return False
            except InputError:
                return True
        return True


def hosted_simulator(source: AdapterMaker, facts: Facts, duration: str | None) -> Simulator:
    """Return a simulator whose `reset` and `step` play the environment in workers."""
    host = Host(Workers(source), facts.identity, facts.place, facts.categories)
    return replace(
        _simulator(host, facts.actions, facts.is_masked),
        max_steps=facts.time_limit,
        duration=duration,
        discrete_states=facts.has_few_observations,
    )


def without_clock(simulator: Simulator) -> Simulator:
    """For the long-run average, take an ending that always comes at one step as a truncation.

    The old Gym had no other way to report a time limit. After a true ending the average is 0.
    """
    if (host := host_of(simulator)) is None or (clock := _clock_of(simulator)) is None:
        return simulator
    note(f"every episode ends after {clock:,} steps, which is taken as a break in the recording")
    source: Any = host.workers.make
    host = Host(Workers(replace(source, clock=clock)), host.identity, host.place, host.categories)
    return replace(simulator, reset=host.reset, step=host.step)


def _clock_of(simulator: Simulator) -> int | None:
    stream, lengths = policy_streams(simulator, None, max_steps=_LONGEST_CLOCK)(0), set()
    for _ in range(_CLOCKED_EPISODES):
        length = ending = 0
        while not ending:
            endings = stream.advance(_LONGEST_CLOCK, 1).endings
            length, ending = length + len(endings), endings[-1]
        lengths.add(length)
        if ending != TERMINATED or len(lengths) > 1:
            return None
    return lengths.pop()


def _simulator(player: Host | Adapter, actions: Any, is_masked: bool) -> Simulator:
    count = len(actions) if hasattr(actions, "__len__") else actions
    return Simulator(
        reset=player.reset,
        step=player.step,
        actions=actions,
        legal=MaskReader(int(count)) if is_masked and isinstance(count, int | np.integer) else None,
        explicit_states=False,
        eval_steps=_EVAL_STEPS,
    )
