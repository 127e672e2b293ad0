"""What LSPI and fitted Q-iteration share: turning any problem into experience to learn from."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, Progress, State
from nearsight.core.checks import check_count, check_fraction
from nearsight.core.iterates import Iterate, Iterations, ModelSolver, SimulatorSolver
from nearsight.core.log import Log
from nearsight.core.model import Model
from nearsight.core.objectives import Objective
from nearsight.core.policy import NO_ACTION, Layout, Policy, TabularPolicy
from nearsight.core.simulator import Simulator, action_labels, feature_sets
from nearsight.core.solver import Fit, Run, child_seed, part_of
from nearsight.core.states import StateCodec, state_vector
from nearsight.learners.action_values.experience import (
    ActionValueTable,
    Experience,
    default_features,
    every_action,
)
from nearsight.learners.action_values.policies import sees_vectors
from nearsight.learners.driver import trained
from nearsight.learners.features import (
    FeatureFunction,
    Features,
    FeaturesLike,
    OneHot,
    as_features,
    labelled_matrix,
)
from nearsight.learners.features.binding import check_features, chosen_features
from nearsight.logs.counts import Counts, Tally
from nearsight.simulation.action_spaces import mask_function
from nearsight.simulation.play import collect_transitions, training_limit

ROUNDS = 5
STEPS_PER_ROUND = 2000
MOST_STEPS = 10_000_000


# Turns action values, each state's best value and each state's action into a fit.
FitMaker: TypeAlias = Callable[[ActionValueTable, Floats, Ints], Fit]
_COLUMNS = ("origins", "choices", "rewards", "destinations", "terminated")


class ActionValueSolver(ModelSolver, SimulatorSolver):
    """A solver that fits a value to each action, and so handles every kind of problem."""

    features: FeaturesLike | None
    iterations: int | None
    steps: int | None
    exploration: float
    # On a simulator, the most iterations to spend on the experience after each round of play.
    _iterations_per_round: ClassVar[int | None] = None

    def __post_init__(self) -> None:
        if self.iterations is not None:
            check_count("iterations", self.iterations)
        if self.steps is not None:
            check_count("steps", self.steps, most=MOST_STEPS)
        check_fraction("exploration", self.exploration)
        check_features(self.features)

    @abstractmethod
    def _course(
        self, experience: Experience, make: FitMaker, cap: int | None, run: Run
    ) -> Iterations:
        """Fit action values, in at most `cap` iterations if that is given."""

    def _default_features(self, points: Floats | None, visits: float) -> Features:
        """Choose features for distinct vectors, or for labelled states if there are none."""
        return OneHot() if points is None else default_features(points, visits)

    def _on_model(self, model: Model, run: Run) -> Iterations:
        return self._on_labels(model, np.ones(model.n_rows), run)

    def _on_counts(self, counts: Counts, min_count: int, run: Run) -> Iterations:
        """Learn from some of a log whose states are labels."""
        visits = counts.visits[counts.playable(min_count)].astype(float)
        model = counts.model(min_count)
        return self._on_labels(model, visits, run, counts=counts, min_count=min_count)

    def _on_labels(self, model: Model, weights: Floats, run: Run, **source: Any) -> Iterations:
        features = self._given_features() or self._default_features(None, weights.sum())
        legal = every_action(model, legal=False)
        legal[model.row_states, np.maximum(model.row_actions, 0)] = True
        matrix = labelled_matrix(features, model.states, model.terminal, model.components)
        experience = Experience(
            model=model, features=matrix, weights=weights, legal=legal, **source
        )

        def make(fitted: ActionValueTable, values: Floats, choices: Ints) -> Fit:
            choices = choices.copy()
            choices[model.row_states[model.row_actions == NO_ACTION]] = NO_ACTION
            policy = TabularPolicy(model.states, model.actions, choices, Layout.of(model))
            return Fit(policy=policy, fitted_values=values, weights=_flat(fitted))

        return self._course(experience, make, self.iterations, run)

    def _on_vectors(self, counts: Counts, run: Run) -> Iterations:
        """Learn from some of a log whose states are vectors."""
        log = counts.tally.log
        experience, features = self._experience(counts, self._given_features())
        make = _maker(features, action_labels=log.actions.tolist(), components=log.components)
        return self._course(experience, make, self.iterations, run)

    def _on_simulator(self, simulator: Simulator, run: Run) -> Iterations:
        own = feature_sets(simulator)
        chosen = chosen_features(simulator, self.features) if own else self._given_features()
        given = FeatureFunction(own[chosen].function) if isinstance(chosen, str) else chosen
        steps = self.steps or STEPS_PER_ROUND
        return Iterations(
            iterates=self._rounds(simulator, given, steps, run), cap=self.iterations or ROUNDS
        )

    def _rounds(
        self, simulator: Simulator, given: Features | None, steps: int, run: Run
    ) -> Iterator[Iterate]:
        """Play a round, learn afresh from all the rounds so far, and play the result next."""
        keep_states = given is not None and not sees_vectors(given)
        explorer = Explorer(simulator, run, exploration=self.exploration, keep_states=keep_states)
        policy = run.current
        while True:
            log = explorer.play(policy, steps, part_of(run.progress, "playing", 0, 2))
            counts, states, legal = explorer.counts()
            experience, features = self._experience(counts, given, states, legal)
            make = _maker(features, action_labels=action_labels(simulator), legal=explorer.legal)
            course = partial(self._course, experience, make, self._iterations_per_round)
            fit = trained(course, replace(run, progress=part_of(run.progress, "fitting", 1, 2)))
            # After a round that diverged play is random again; more data may settle the values.
            policy = fit.policy
            yield Iterate(partial(replace, fit), None, None, steps, mean_return(log, run.objective))

    def _given_features(self) -> Features | None:
        return None if self.features is None else as_features(self.features)

    def _experience(
        self,
        counts: Counts,
        features: Features | None,
        states: list[State] | None = None,
        legal: Bools | None = None,
    ) -> tuple[Experience, Features]:
        """Fit features to counted vectors, or to the `states` that the vectors stand for."""
        model, points = counts.model(), np.asarray(counts.tally.points)
        weights, left = counts.visits[counts.playable(1)].astype(float), ~model.terminal
        features = features or self._default_features(points[left], weights.sum())
        if states is None or sees_vectors(features):
            features = features._fit(points[left])
            matrix = features._matrix(points)
        else:
            features = features._fit(states)
            matrix = features._matrix(states)
        legal = every_action(model, legal=True) if legal is None else legal
        experience = Experience(
            model=model, features=matrix, weights=weights, legal=legal, counts=counts
        )
        return experience, features


def _maker(features: Features, **fields: Any) -> FitMaker:
    """Make fits whose policy acts in any state, given the other fields of that policy."""
    return lambda fitted, *_: Fit(
        policy=fitted.policy(features=features, **fields), weights=_flat(fitted)
    )


def _flat(fitted: ActionValueTable) -> Floats | None:
    return None if fitted.weights is None else fitted.weights.ravel()


class Explorer:
    """Plays rounds that follow a policy, but for random actions with the chance `exploration`.

    A log holds only vectors, while `legal` and a user's features need states as the simulator
    gives them. If `keep_states`, it keeps one state for each distinct vector.
    """

    def __init__(
        self, simulator: Simulator, run: Run, *, exploration: float, keep_states: bool
    ) -> None:
        self._simulator, self._seed = simulator, run.seed
        self._observe = simulator.observe or (lambda state: state)
        self.legal = mask_function(simulator)
        self._keep_states = keep_states or self.legal is not None
        self._collect = partial(
            collect_transitions,
            exploration=exploration,
            max_steps=training_limit(simulator, run.objective),
            record=self._vector,
            ends_at_limit=run.objective.steps is not None,
        )
        self._logs: list[Log] = []
        self._states: dict[bytes, State] = {}

    def play(self, policy: Policy | None, steps: int, progress: Progress) -> Log:
        """Record one more round, at random if there is no policy yet."""
        seed = child_seed(self._seed, len(self._logs))
        log = self._collect(self._simulator, policy, steps=steps, seed=seed, progress=progress)
        self._logs.append(log)
        return log

    def counts(self) -> tuple[Counts, list[State] | None, Bools | None]:
        """Count all the rounds. Also return each counted state and its legal actions, if kept."""
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(log, name) for log in self._logs]) for name in _COLUMNS
        }
        tally = Tally(replace(self._logs[0], episodes=None, **columns))
        if not self._keep_states:
            return tally.count(), None, None
        states = [self._states[point.tobytes()] for point in np.asarray(tally.points)]
        legal = np.ones((len(states), len(tally.actions)), bool)
        if self.legal is not None:
            legal = np.array([self.legal(state) for state in states], bool)
        return tally.count(), list(map(self._observe, states)), legal

    def _vector(self, state: State) -> Floats:
        vector = state_vector(self._observe(state)) + 0.0  # Adding 0 turns -0.0 into 0.0.
        if self._keep_states and (key := vector.tobytes()) not in self._states:
            self._states[key] = StateCodec.copy(state)
        return vector


def mean_return(log: Log, objective: Objective) -> float:
    """Average a round's episodes but the last, which was cut short; NaN if there is no other."""
    if objective.is_average:
        return float(log.rewards.mean())
    if log.episodes is None or log.episodes[-1] == 0:
        return math.nan
    ages = np.arange(len(log)) - np.searchsorted(log.episodes, log.episodes)
    return float(np.bincount(log.episodes, log.rewards * objective.discount**ages)[:-1].mean())
