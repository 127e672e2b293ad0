"""Playing episodes: one loop, plain or compiled, whatever chooses the actions."""

import copy
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.actions import Action
from nearsight.core.aliases import Floats, Progress, State
from nearsight.core.errors import InputError, refuse
from nearsight.core.listed_outcomes import Name, fourth_flag, measure, plain_length
from nearsight.core.log import Log
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy
from nearsight.core.simulator import Simulator, action_labels, has_listed_actions
from nearsight.core.solver import no_progress
from nearsight.core.states import state_vector
from nearsight.core.streams import GOING_ON, TERMINATED, TRUNCATED, Player, Stream, Stretch
from nearsight.jit.generators import new_generator, reseed
from nearsight.simulation.action_spaces import action_space, labeller
from nearsight.simulation.compiled_loops import (
    LOOKS_WORTH_COMPILING,
    CheckedLoop,
    Played,
    blank_play,
)
from nearsight.simulation.hosting import HostedStream, host_of

# How many next states one call of `advance` may look at.
PLAIN_LOOKS, COMPILED_LOOKS = 8_000, 500_000
_LONGEST_STRETCH = 32_768
# Where samples of play are wanted and episodes have no limit, play starts afresh after this long.
SAMPLED_EPISODE_STEPS, _LONGEST_EPISODE = 1000, 100_000
_HIDDEN_STATE = threading.RLock()


def checked_step(simulator: Simulator) -> Callable[..., tuple[State, float, bool, bool]]:
    """Return a `step` that always gives ``(next_state, reward, terminated, truncated)``."""
    step = simulator.step
    return lambda state, action, rng: checked_result(step(state, action, rng), state)


def checked_result(result: Any, state: State) -> tuple[State, float, bool, bool]:
    """Check what `step` gave in a state, and leave out any measures."""
    if not 3 <= plain_length(result) <= 4:
        refuse(
            "step must return (next_state, reward, terminated), but in state {!r} gave {!r}",
            state,
            result,
        )
    if not math.isfinite(result[1]):
        refuse(
            "step gave the reward {} in state {!r}; keep rewards finite, and forbid actions "
            "with legal",
            result[1],
            state,
        )
    return result[0], result[1] + 0.0, bool(result[2]), fourth_flag(result)


def measure_writer(simulator: Simulator) -> Callable[[Any, State, Floats, int], None]:
    """Return a function that copies the measures of a step's result into a row of an array."""
    names, is_timed = tuple(map(Name.of, simulator._measures)), simulator.duration is not None

    def write(result: Any, state: State, measured: Floats, row: int) -> None:
        for column in range(len(names)):
            measured[row, column] = amount = measure(result, names[column])
            if not math.isfinite(amount):
                refuse("measures must be finite, but state {!r} gave {!r}", state, result)
        if is_timed and measured[row, 0] < 0:
            refuse("a step from state {!r} lasted {}; time cannot go back", state, measured[row, 0])

    return write if names else lambda result, state, measured, row: None


def mover(simulator: Simulator) -> Callable[..., tuple[State, float, bool, bool]]:
    """Return a `checked_step` that takes an action's position."""
    step, label = checked_step(simulator), labeller(simulator)
    return lambda state, choice, rng: step(state, label(choice), rng)


def play_loop(simulator: Simulator, player: Player) -> Any:
    """Return a function that fills arrays of rewards, endings and measures. See `Played`."""
    reset, move, write_measures = simulator.reset, simulator.step, measure_writer(simulator)
    decide, on_truncation = player.decide, player.on_truncation
    final_reward = simulator._final_reward or (lambda state, steps: 0.0)

    def loop(state: State, counts: Any, out: Any, rng: Any, spare: Any, memory: Any) -> Any:
        (episode, step, last_episode, max_steps, key), (rewards, endings, measured) = counts, out
        index, has_room = 0 * len(rewards), True  # A literal would have `decide` compiled twice.
        previous, extreme, largest = state, (state, state), -1.0
        while has_room and index < len(rewards) and episode < last_episode:
            action, has_room = decide(state, step, index, rng, spare, memory)
            step += 1
            _synchronise(rng, key, episode, step)
            result = move(state, action, rng)
            reached, reward, terminated, truncated = checked_result(result, state)
            write_measures(result, state, measured, index)
            if abs(reward) > largest:
                extreme, largest = (previous, state), abs(reward)
            previous, state, ending = state, reached, GOING_ON
            if terminated:
                ending = TERMINATED
            elif truncated or 0 < max_steps <= step:
                reward, ending = reward + final_reward(state, step), TRUNCATED
                on_truncation(state, step, index, memory)
            rewards[index], endings[index] = reward, ending
            index += 1
            if ending != GOING_ON:
                episode, step = episode + 1, 0
                _synchronise(rng, key, episode, step)
                state = reset(rng)
        return state, episode, step, index, largest, extreme

    return loop


def _synchronise(rng: np.random.Generator, key: int, episode: int, step: int) -> None:
    """Unless `key` is negative, make the coming draws independent of how many came before."""
    if key >= 0:
        reseed(rng, key, episode, step)


class Play:
    """Opens streams of one player on a simulator with explicit states.

    The loop is compiled once it has played for long, or when `is_compiled` is asked. Compiling
    changes no result.
    """

    def __init__(self, simulator: Simulator, player: Player) -> None:
        self.simulator, self.player = simulator, player
        self.loop = CheckedLoop(play_loop(simulator, player), simulator, player)

    @property
    def is_compiled(self) -> bool:
        return self.loop.compile()

    def open(self, seed: int, *, max_steps: int | None, synchronised: bool = False) -> "LoopStream":
        return LoopStream(self, seed, max_steps, synchronised)


class LoopStream:
    """A `Stream` that the play loop fills.

    Attributes
    ----------
    state, step
        Where the next step is taken from, and how many steps its episode has had.
    memory
        The player's own, for this stream.
    latest
        What the loop returned for the latest stretch.
    """

    latest: Played

    def __init__(self, play: Play, seed: int, max_steps: int | None, synchronised: bool) -> None:
        self._play, self.looks = play, play.player.looks
        self._max_steps, self._key = int(max_steps or 0), seed if synchronised else -1
        self._rng, self._episode, self.step, self._played = new_generator(seed), 0, 0, 0
        self._spare, self.memory = play.player.workspace()
        _synchronise(self._rng, self._key, 0, 0)
        self.state = play.simulator.reset(self._rng)

    @property
    def is_compiled(self) -> bool:
        return self._play.is_compiled

    def advance(self, steps: int, episodes: int, *, plain: bool = False) -> Stretch:
        loop, player = self._play.loop, self._play.player
        # The length of a stretch must not depend on what other threads have compiled by now.
        is_long = player.is_eager or self._played * self.looks > LOOKS_WORTH_COMPILING
        looks = COMPILED_LOOKS if is_long and self.is_compiled else PLAIN_LOOKS
        steps = min(steps, max(looks // self.looks, 1), _LONGEST_STRETCH)
        out = blank_play(self._play.simulator, steps)
        last_episode = self._episode + int(min(episodes, steps))
        counts = self._episode, self.step, last_episode, self._max_steps, self._key
        arguments = self.state, counts, out, self._rng, self._spare, self.memory
        self.latest = Played(*loop.plain(*arguments)) if plain else loop.run(*arguments)
        self.state, self._episode, self.step, played = self.latest[:4]
        self._played += played
        return Stretch(out[0][:played], out[1][:played], measures=out[2][:played])


def policy_streams(
    simulator: Simulator,
    policy: Policy | None,
    *,
    max_steps: int | None,
    synchronised: bool = False,
) -> Callable[[int], Stream]:
    """Return a function from a seed to a stream of any policy's play; None plays at random.

    If `synchronised`, each step of each episode has draws of its own. Two policies then meet the
    same luck at every step, however many numbers they drew before.
    """
    player = None if policy is None else policy._player(simulator)
    if player is not None and player.rollouts is not None:
        return partial(player.rollouts, max_steps)
    how: dict[str, Any] = {"max_steps": max_steps, "synchronised": synchronised}
    if host_of(simulator) and (policy is None or player is not None):
        return partial(HostedStream, simulator, partial(_stream_in_worker, policy, how))
    if not simulator.explicit_states:
        unlimited = replace(simulator, max_steps=None)  # An average plays on past that limit.
        return lambda seed: _TransitionStream(
            simulator, transitions(unlimited, policy, seed=seed, **how)
        )
    return partial(Play(simulator, player or rule_player(simulator, policy)).open, **how)


def _stream_in_worker(policy: Policy | None, how: Any, simulator: Simulator, seed: int) -> Stream:
    """A worker has the hidden state to itself, so it needs no copies or locks."""
    player = (policy and policy._player(simulator)) or rule_player(simulator, policy)
    return Play(simulator, player._replace(compiles=False)).open(seed, **how)


def rule_player(simulator: Simulator, policy: Policy | None, exploration: float = 0.0) -> Player:
    """Return a player that asks a policy for each action, and checks it. None plays at random."""
    space = action_space(simulator)
    sample = space.sampler()
    if policy is None:
        return Player(lambda state, step, index, rng, spare, memory: (sample(state, rng), True))
    rule, checked = policy._rule(), space.checker()
    observe = simulator.observe or (lambda state: state)

    def obey(state: State, step: int, index: int, rng: Any, spare: Any, memory: Any) -> Any:
        return checked(state, rule(observe(state), step)), True

    def explore(state: State, step: int, index: int, rng: Any, spare: Any, memory: Any) -> Any:
        if rng.random() < exploration:
            return sample(state, rng), True
        return obey(state, step, index, rng, spare, memory)

    return Player(explore if exploration else obey, compiles=policy._rule_compiles)


def training_limit(simulator: Simulator, objective: Objective) -> int | None:
    """Return where to cut a learner's episodes, so that it does not stay too long in any one."""
    if simulator.max_steps or simulator.steady_endings:
        return simulator.max_steps
    if objective.is_average:
        return SAMPLED_EPISODE_STEPS
    return max(objective.steps_that_count(0.01) or _LONGEST_EPISODE, SAMPLED_EPISODE_STEPS)


class Transition(NamedTuple):
    """One step. `choice` is the action's position, or -1 where actions are not listed.

    `result` is what `step` gave, with any measures.
    """

    origin: State
    choice: int
    reward: float
    destination: State
    ending: int
    action: Action = None
    result: Any = None


def transitions(
    simulator: Simulator,
    policy: Policy | None,
    *,
    seed: int = 0,
    max_steps: int | None = None,
    exploration: float = 0.0,
    record: Callable[[State], State] = lambda state: state,
    records_destinations: bool = True,
    synchronised: bool = False,
) -> Iterator[Transition]:
    """Play without end in plain Python, and keep ``record(state)`` of each state.

    Episodes stop at `max_steps`, or at the simulator's own limit if that comes first. Any number
    of these may be under way at once, even if the simulator hides its state.

    Parameters
    ----------
    records_destinations
        If False, `record` is given only states in which an action is taken. A user's `observe` or
        `allowed` need not cover the state after a horizon's last step.
    """
    simulator, is_shared = _own_copy(simulator)
    labels = action_labels(simulator) if has_listed_actions(simulator) else ()
    positions = {label: position for position, label in enumerate(labels)}
    move, moves = simulator.step, []

    def recorded_step(state: State, action: Action, rng: np.random.Generator) -> Any:
        origin, result = record(state), move(state, action, rng)
        reached, _, terminated, _ = checked_result(result, state)
        destination = record(reached) if records_destinations and not terminated else origin
        moves.append((origin, action, destination, result))
        return result

    # Each episode is begun below, so that shared hidden state is reset only under the lock.
    recording = replace(simulator, step=recorded_step, outcomes=None, reset=lambda rng: None)
    loop = play_loop(recording, rule_player(simulator, policy, exploration))
    rng, key = new_generator(seed), seed if synchronised else -1
    rewards, endings, _ = out = blank_play(simulator, 1)
    limits = filter(None, (max_steps, simulator.max_steps))
    limit = min(limits, default=_LONGEST_EPISODE if is_shared else 0)

    def episode(number: int) -> Iterator[Transition]:
        _synchronise(rng, key, number, 0)
        state = simulator.reset(rng)
        for step in count():
            state = loop(state, (number, step, number + 1, limit, key), out, rng, None, None)[0]
            (origin, action, destination, result), ending = moves.pop(), endings.item()
            choice = positions[action] if positions else -1
            yield Transition(origin, choice, rewards.item(), destination, ending, action, result)
            if ending != GOING_ON:
                return

    def undisturbed_episode(number: int) -> list[Transition]:
        with _HIDDEN_STATE:
            return list(episode(number))

    for number in count():
        yield from undisturbed_episode(number) if is_shared else episode(number)


def random_play(
    simulator: Simulator, longest: int, record: Callable[[State], State] = lambda state: state
) -> Iterator[Transition]:
    """Play at random to see what a simulator is like, always in the same way.

    Episodes stop at the simulator's own limit, or without one after `longest` steps. A saved
    policy is loaded without its horizon, and `step` may look up data by period. So an episode
    also stops where such a lookup fails.
    """
    limit = simulator.max_steps or longest
    for seed in count():
        has_moved = False
        try:
            for transition in transitions(
                simulator, None, seed=seed, max_steps=limit, record=record
            ):
                has_moved = True
                yield transition
        except LookupError:
            if not has_moved:
                raise


def _own_copy(simulator: Simulator) -> tuple[Simulator, bool]:
    """Return a simulator with hidden state of its own if it can, and whether any is shared."""
    if simulator.explicit_states:
        return simulator, False
    owner = getattr(simulator.step, "__self__", None)
    if hasattr(owner, "__deepcopy__") and getattr(simulator.reset, "__self__", None) is owner:
        reset, step, legal = copy.deepcopy((simulator.reset, simulator.step, simulator.legal))
        return replace(simulator, reset=reset, step=step, legal=legal), False
    return simulator, True


class _TransitionStream:
    """A `Stream` on a simulator that hides its state."""

    is_compiled, looks = False, 1
    _STRIDE = 128

    def __init__(self, simulator: Simulator, played: Iterator[Transition]) -> None:
        self._played, self._simulator, self._write = played, simulator, measure_writer(simulator)

    def advance(self, steps: int, episodes: int) -> Stretch:
        (rewards, endings, measured), played = blank_play(self._simulator, self._STRIDE), 0
        while played < min(steps, self._STRIDE) and episodes > 0:
            transition = next(self._played)
            rewards[played], endings[played] = transition.reward, transition.ending
            self._write(transition.result, transition.origin, measured, played)
            played, episodes = played + 1, episodes - (transition.ending != GOING_ON)
        return Stretch(rewards[:played], endings[:played], measures=measured[:played])


# Play as a log, for the solvers that learn action values


def collect_transitions(
    simulator: Simulator,
    policy: Policy | None,
    *,
    steps: int,
    exploration: float = 0.0,
    seed: int,
    max_steps: int | None = None,
    progress: Progress = no_progress,
    record: Callable[[State], Floats] = state_vector,
    ends_at_limit: bool = False,
) -> Log:
    """Record `steps` transitions, with each state as the vector that `record` makes of it.

    An action is a random legal one with the chance `exploration`, and always without a policy.
    If `ends_at_limit`, a truncation is an ending, and `record` is not given the state after it.
    """
    played = transitions(
        simulator,
        policy,
        seed=seed,
        max_steps=max_steps,
        exploration=exploration,
        record=record,
        records_destinations=not ends_at_limit,
    )
    if ends_at_limit:
        played = (
            one._replace(ending=TERMINATED)
            if one.ending
            else one._replace(destination=later.origin)
            for one, later in pairwise(played)
        )
    rows = []
    for index, transition in enumerate(islice(played, steps)):
        if index % 128 == 0:
            progress("playing", index / steps)
        rows.append(transition[:6])
    origins, choices, rewards, destinations, endings, _ = zip(*rows, strict=True)
    states, ended = state_matrix(origins + destinations), np.array(endings) != GOING_ON
    labels = action_labels(simulator)
    return Log(
        states=None,
        actions=np.array(labels) if isinstance(labels, range) else np.fromiter(labels, object),
        origins=states[:steps],
        choices=np.array(choices, np.int32),
        rewards=np.array(rewards, np.float64),
        destinations=states[steps:],
        terminated=np.array(endings) == TERMINATED,
        episodes=np.cumsum(ended) - ended,
    )


def state_matrix(vectors: tuple[Floats, ...]) -> Floats:
    if len(sizes := sorted({len(vector) for vector in vectors})) > 1:
        raise InputError(
            f"the simulator's states hold from {sizes[0]} to {sizes[-1]} numbers; "
            "pad them to one length"
        )
    matrix = np.array(vectors)
    if not (finite := np.isfinite(matrix).all(axis=1)).all():
        raise InputError(
            f"the simulator reached the state {matrix[finite.argmin()].tolist()}; "
            "keep the states of reset and step finite"
        )
    return matrix
