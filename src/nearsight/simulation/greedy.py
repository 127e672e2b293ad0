"""The policy that linear state values give on a simulator, and the play that they learn from."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from nearsight.core.aliases import Floats, Label, State
from nearsight.core.errors import InputError
from nearsight.core.policy import Policy
from nearsight.core.records import Record, labels_to_json, weights_from_json
from nearsight.core.simulator import FeatureSet, Simulator, action_labels, feature_sets
from nearsight.core.streams import GreedyPlay, Player, Stream, Stretch
from nearsight.simulation.lookahead import (
    Learning,
    Scenarios,
    StateValues,
    Visitor,
    latest_log,
    lookahead_player,
    looks_of,
)
from nearsight.simulation.lookahead_kernels import (
    CHANCE,
    GOES_ON,
    HEAD,
    ORIGIN,
    REWARD,
    SLOT,
    KnownChoices,
    total_linear_values,
)
from nearsight.simulation.play import (
    SAMPLED_EPISODE_STEPS,
    LoopStream,
    Play,
    random_play,
)
from nearsight.simulation.scenarios import ScenarioSearch

MOST_SAVED_SCENARIOS = 1024
_SAMPLED_STATES = 300
_GREEDY = Learning()


@dataclass(frozen=True, kw_only=True, eq=False)
class GreedyPolicy(Policy):
    """Takes the first legal action that maximises ``reward + lookahead_weight * value(next)``.

    The expectation is over fixed scenarios, so a state always gets the same action.

    Attributes
    ----------
    features
        The name of `feature_set`, or the fitted features it was made from; kept for saving.
    scenarios
        None has them chosen when they are first needed, from states of random play.
    """

    simulator: Simulator = field(repr=False)
    feature_set: FeatureSet = field(repr=False)
    features: Any
    weights: Floats
    lookahead_weight: float
    scenarios: Scenarios | None = field(default=None, repr=False)
    _may_use_step = False

    def action(self, state: State, step: int | None = None) -> Label:
        visitor, lock = self._visitor
        with lock:
            return action_labels(self.simulator)[visitor.choice(state)]

    def play(self, learning: Learning = _GREEDY, world: Simulator | None = None) -> Play:
        """Play on the policy's own simulator, or on another while looking ahead in its own."""
        world = world or self.simulator
        values, scenarios = self._state_values, self._scenarios
        return Play(world, lookahead_player(world, self.simulator, values, scenarios, learning))

    @property
    def looks(self) -> int:
        """About how many next states a decision looks at."""
        return looks_of(self.simulator, self.feature_set, self._scenarios)

    def values(self, descriptions: Floats) -> Floats:
        """Return the values of the states in rows of outcomes, up to a constant."""
        with np.errstate(over="ignore", invalid="ignore"):
            return descriptions @ self.weights

    def _player(self, simulator: Simulator) -> Player | None:
        if list(action_labels(simulator)) != list(action_labels(self.simulator)):
            return None
        values = self._state_values
        if self.feature_set.rollouts is None or simulator._final_reward is not None:
            player = lookahead_player(simulator, self.simulator, values, self._scenarios, _GREEDY)
            return player._replace(is_eager=True)
        # Rollouts have their own simulator built in, so take this one's set of the same name.
        own = feature_sets(simulator).get(self.features)
        if own is None or own.rollouts is None:
            return None
        play = partial(GreedyPlay, weights=self.weights, lookahead_weight=self.lookahead_weight)
        rollouts: Any = own.rollouts
        return Player(rollouts=lambda limit, seed: rollouts(play(max_steps=limit), seed))

    def _record(self) -> Record:
        is_own = isinstance(self.features, str)
        return {
            "kind": "state-values",
            "actions": labels_to_json(action_labels(self.simulator)),
            "features": {"kind": "own", "name": self.features}
            if is_own
            else self.features._record(),
            **self._lookahead_record(),
        }

    def _lookahead_record(self) -> Record:
        levels, chances = self._scenarios
        return {
            "scenarios": np.column_stack([chances, levels]).tolist() if len(chances) else None,
            "lookahead_weight": float(self.lookahead_weight),
            "weights": np.asarray(self.weights, float).tolist(),
        }

    @cached_property
    def _state_values(self) -> StateValues:
        parameters = np.array(self.weights, np.float64), float(self.lookahead_weight)
        return StateValues(
            self.feature_set,
            len(self.weights),
            total_linear_values,
            lambda _: parameters,
            KnownChoices.none(),
        )

    @cached_property
    def _scenarios(self) -> Scenarios:
        return first_scenarios(self).choosing if self.scenarios is None else self.scenarios

    @cached_property
    def _visitor(self) -> tuple[Visitor, threading.Lock]:
        return Visitor(self.play()), threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is cached, which holds compiled code."""
        return {one.name: getattr(self, one.name) for one in fields(self)}


def scenarios_from_json(items: Any) -> Scenarios | None:
    if items is None:
        return None
    rows = weights_from_json(items)
    is_table = rows.ndim == 2 and rows.shape[1] > 1 and len(rows) <= MOST_SAVED_SCENARIOS + 2
    if not (
        is_table
        and (rows > 0).all()
        and (rows[:, 1:] < 1).all()
        and np.isclose(rows[:, 0].sum(), 1)
    ):
        raise InputError(
            "each of its scenarios must be a chance and then numbers between 0 and 1, "
            "and the chances must sum to 1"
        )
    return Scenarios(rows[:, 1:], rows[:, 0])


def first_scenarios(policy: GreedyPolicy) -> ScenarioSearch:
    """Choose scenarios on states of random play. The seed is fixed, so they are always the same."""
    simulator, is_sampled = policy.simulator, policy.feature_set.lookahead is None
    search = ScenarioSearch(simulator, seed=0, is_sampled=is_sampled)
    if search.is_needed:
        played = islice(random_play(simulator, SAMPLED_EPISODE_STEPS), _SAMPLED_STATES)
        search.choose(policy, [step.origin for step in played][::10], candidates=512)
    return search


def greedy_streams(
    simulator: Simulator,
    feature_set: FeatureSet,
    play: GreedyPlay,
    search: ScenarioSearch | None = None,
) -> Callable[[int], Stream]:
    """Return a function from a seed to a stream for learning, with features and errors.

    A `search` supplies the scenarios, and is told of the extreme rewards that play meets.
    """
    if feature_set.rollouts is not None:
        return partial(feature_set.rollouts, play)
    policy = partial(
        GreedyPolicy,
        simulator=simulator,
        feature_set=feature_set,
        features=None,
        weights=play.weights,
        lookahead_weight=play.lookahead_weight,
    )
    search = search or first_scenarios(policy())
    playing = policy(scenarios=search.choosing).play(
        Learning(at_random=play.exploration, logged=1.0, scenarios=search.backup)
    )
    return lambda seed: _LearningStream(playing.open(seed, max_steps=play.max_steps), play, search)


class _LearningStream:
    """Turns the log of each stretch into features and one-step errors."""

    def __init__(self, stream: LoopStream, play: GreedyPlay, search: ScenarioSearch) -> None:
        self._stream, self._play, self._search = stream, play, search

    def advance(self, steps: int, episodes: int) -> Stretch:
        stretch, log = self._stream.advance(steps, episodes), latest_log(self._stream)
        self._search.watch(self._stream.latest, log)
        origins = np.flatnonzero(log[:, SLOT] == ORIGIN)
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.where(log[:, GOES_ON], log[:, HEAD:] @ self._play.weights, 0)
            backups = log[:, CHANCE] * (
                log[:, REWARD] + (self._play.planning_discount or 0) * values
            )
            errors = np.add.reduceat(backups, origins) - values[origins]
        return stretch._replace(features=log[origins, HEAD:], errors=errors)
