"""Playing an exploring actor: on threads if the simulator compiles, and in workers otherwise."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.pool import Pool
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run, child_seed
from nearsight.core.streams import GOING_ON, TERMINATED, Player
from nearsight.learners.actor_critic.actor import Actor, Tape, act, actor_player
from nearsight.learners.actor_critic.controls import controls_of
from nearsight.learners.actor_critic.network import vectorised
from nearsight.simulation.hosting import leasing
from nearsight.simulation.play import Play, training_limit
from nearsight.simulation.rollouts import UNLIMITED

# So many streams play, whatever the number of cores, so that results do not depend on it.
STREAMS = 8
# The ending of a step after which the recording stops, though the episode may go on.
PAUSED = 3
# The play loop compares so many steps with plain Python, on a tape of its own.
_CHECKED_STEPS = 64
# Long runs begin short, since an untrained policy may let a queue or a stock run away.
_FIRST_RUN_STEPS = 100


class Experience(NamedTuple):
    """Steps of play, with the fields of `Tape` and `Stretch`.

    Attributes
    ----------
    reached
        Has rows only for the steps that were truncated or paused.
    returns
        Those of the episodes that ended, at the true discount.
    """

    seen: Floats
    reached: Floats
    limits: Floats
    draws: Floats
    log_chances: Floats
    rewards: Floats
    endings: Ints
    returns: Floats

    @classmethod
    def joined(cls, parts: "list[Experience]") -> "Experience":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))


class Collector:
    """One stream of episodes, which carries on from one batch to the next.

    Parameters
    ----------
    longest
        An episode is given up after about so many steps, so that play cannot stay stuck in one.
        Without a discount all steps count, so this then grows as play goes on.
    """

    def __init__(
        self,
        simulator: Simulator,
        actor: Actor,
        discount: float,
        longest: float,
        seed: int,
    ) -> None:
        self._controls, self._rng = controls_of(simulator), np.random.default_rng(seed)
        self._play = Play(simulator, _exploring(simulator, actor))
        # Streams that give up at different steps drift apart, and so cover a long episode.
        self._discount, self._longest, self._stretch = discount, longest, 1 + self._rng.random()
        self._noise, self._played = self._rng.normal(size=actor.head.components), 0
        self._restart()

    def collect(self, actor: Actor, steps: int, persistence: float) -> Experience:
        """Play so many steps. `persistence` correlates each step's noise with the next."""
        longest = max(self._longest, self._played / 4 if self._discount == 1 else 0)
        if self._stream.step >= self._stretch * longest:
            self._restart()
        noise = self._rng.normal(size=(steps, len(self._noise)))
        _correlate(noise, self._noise, persistence)
        parts, self._played = [], self._played + steps
        while len(noise):
            parts.append(self._advance(actor, noise))
            noise = noise[len(parts[-1].rewards) :]
        return Experience.joined(parts)

    def _restart(self) -> None:
        seed, limit = int(self._rng.integers(2**62)), self._play.simulator.max_steps
        self._stream, self._earned = self._play.open(seed, max_steps=limit), 0.0

    def _advance(self, actor: Actor, noise: Floats) -> Experience:
        stream, tape = self._stream, Tape.blank(actor, self._controls, noise)
        stream.memory = actor, tape
        stretch = stream.advance(len(noise), UNLIMITED)
        rewards, endings, count = stretch.rewards, stretch.endings, len(stretch.rewards)
        earned = self._earned + np.cumsum(rewards * self._discount ** tape.seen[:count, -1])
        ended = np.append(0.0, earned[endings != GOING_ON])
        self._earned = earned[-1] - ended[-1]
        if endings[-1] == GOING_ON:
            self._play.player.on_truncation(stream.state, stream.step, count - 1, stream.memory)
            endings[-1] = PAUSED
        return Experience(
            tape.seen[:count],
            tape.reached[:count][endings > TERMINATED],
            tape.limits[:count],
            tape.draws[:count],
            tape.log_chances[:count],
            rewards,
            endings,
            np.diff(ended),
        )


@contextmanager
def collecting(
    simulator: Simulator, actor: Actor, run: Run, pool: Pool
) -> Iterator[Callable[[Actor, int, float], Experience]]:
    """Open the streams. Give a function that takes what `Collector.collect` does, for them all."""
    player = _exploring(simulator, actor)
    # Workers are forks, and so need not load the kernels again.
    act(actor, Tape.blank(actor, controls_of(simulator)), 0, 0)
    _correlate(np.zeros((1, 1)), np.zeros(1), 0.0)
    compiles = Play(simulator, player).is_compiled
    longest = training_limit(simulator, run.objective) or np.inf
    if run.objective.is_average:
        longest = _FIRST_RUN_STEPS
    settings = [
        (actor, run.discount, longest, child_seed(run.seed, 1, number)) for number in range(STREAMS)
    ]
    with ExitStack() as stack:
        collectors: list[Any]
        if compiles:
            collectors = [Collector(simulator, *own).collect for own in settings]
        else:
            lease = leasing(simulator)
            leases = [stack.enter_context(lease(Collector, *own)) for own in settings]
            collectors = [partial(one.call, "collect") for one in leases]

        def collect(actor: Actor, steps: int, persistence: float) -> Experience:
            parts = pool.map(lambda one: one(actor, steps // STREAMS, persistence), collectors)
            return Experience.joined(list(parts))

        yield collect


def _exploring(simulator: Simulator, actor: Actor) -> Player:
    controls, noise = controls_of(simulator), np.zeros((_CHECKED_STEPS, actor.head.components))
    player = actor_player(simulator, controls, lambda: (actor, Tape.blank(actor, controls, noise)))
    return player._replace(is_eager=True)


@vectorised
def _correlate(noise: Floats, last: Floats, persistence: float) -> None:
    """Make each row follow on from the last, in place. Each number stays standard normal."""
    fresh = np.sqrt(1 - persistence**2)
    for row in range(len(noise)):
        for at in range(len(last)):
            last[at] = noise[row, at] = persistence * last[at] + fresh * noise[row, at]
