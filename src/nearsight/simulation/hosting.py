"""Simulators whose environment lives in worker processes, and work that is done beside it there."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from nearsight.core.actions import Action
from nearsight.core.aliases import Ints, State
from nearsight.core.simulator import Simulator
from nearsight.core.streams import Stream, Stretch
from nearsight.simulation.workers import Lease, Workers, is_worker


@dataclass(frozen=True, eq=False)
class Host:
    """Gives a simulator its `reset` and `step`, each of which is a message to a worker.

    Each thread has an environment of its own, and so has each deep copy.

    Attributes
    ----------
    workers
        Each holds the `Adapter` of an environment.
    identity
        What tells this environment from others, in a later process too.
    place
        Names the environment's `step`, with its file and line.
    categories
        Which of an observation's numbers name categories: a row with the position, the lowest
        value and the number of values of each.
    """

    workers: Workers
    identity: str
    place: str
    categories: Ints
    _own: Any = field(default_factory=threading.local)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Host":
        return replace(self, _own=SimpleNamespace())

    def __reduce__(self) -> tuple[Any, ...]:
        return Host, (self.workers, self.identity, self.place, self.categories)

    def reset(self, rng: np.random.Generator) -> State:
        own = self._own
        if is_worker():  # as when a simulator that wraps this one was forked
            own.adapter = getattr(own, "adapter", None) or self.workers.make()
            return own.adapter.reset(rng)
        if not (hasattr(own, "lease") and own.lease.worker.is_alive):
            own.lease = self.workers.lease(_itself)
        return own.lease.call("restart", episode_seed(rng))

    def step(self, state: State, action: Action, rng: np.random.Generator) -> tuple[Any, ...]:
        if is_worker():
            return self._own.adapter.step(state, action, rng)
        return self._own.lease.call("remote_step", action)


def episode_seed(rng: np.random.Generator) -> int:
    return int(rng.random() * 2**31)


def host_of(simulator: Simulator) -> Host | None:
    """Return the simulator's host, unless it has none or the user has replaced its functions."""
    owner, other = (getattr(rule, "__self__", None) for rule in (simulator.reset, simulator.step))
    return owner if isinstance(owner, Host) and owner is other else None


def leasing(simulator: Simulator) -> Callable[..., Lease]:
    """Return ``lease(build, *arguments)``, which runs ``build(simulator, *arguments)`` in a worker.

    There the simulator calls the user's code directly, whether or not it has a host.
    """
    if (host := host_of(simulator)) is None:
        return Workers(lambda: simulator).lease
    unplayed: Any = _itself
    shell = replace(simulator, reset=unplayed, step=unplayed)
    return lambda *call: host.workers.lease(_beside, shell, *call)


class HostedStream:
    """A `Stream` that is played in a worker, where ``open_stream(simulator, seed)`` opens it."""

    is_compiled, looks = False, 1
    # Steps may be slow, and each stretch must be short enough for the caller to be interrupted.
    _STRIDE = 1024

    def __init__(self, simulator: Simulator, open_stream: Callable[..., Stream], seed: int) -> None:
        self._lease = leasing(simulator)(open_stream, seed)

    def advance(self, steps: int, episodes: int) -> Stretch:
        return self._lease.call("advance", min(steps, self._STRIDE), episodes)


def _beside(held: Any, shell: Simulator, build: Callable[..., Any], *arguments: Any) -> Any:
    return build(replace(shell, reset=held.reset, step=held.step), *arguments)


def _itself(held: Any) -> Any:
    return held
