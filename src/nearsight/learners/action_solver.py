"""What LSPI and fitted Q-iteration share: turning any problem into experience to learn from."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, State
from nearsight.core.checks import check_count, check_fraction
from nearsight.core.iterates import Course, Iterate, ModelSolver, SimulatorSolver
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION, Layout, TabularPolicy
from nearsight.core.simulator import Simulator, action_labels, feature_sets
from nearsight.core.solver import Fit, Run, part_of
from nearsight.learners.action_policies import sees_vectors
from nearsight.learners.action_regressions import ActionValues
from nearsight.learners.driver import trained
from nearsight.learners.experience import Experience, default_features, every_action
from nearsight.learners.exploration import Explorer, mean_return, play_off
from nearsight.learners.features import (
    FeatureFunction,
    Features,
    FeaturesLike,
    OneHot,
    as_features,
    labelled_matrix,
)
from nearsight.learners.simulator_features import chosen_features
from nearsight.learners.state_values import check_features
from nearsight.logs.counts import Counts

ROUNDS = 5
STEPS_PER_ROUND = 2000
MOST_STEPS = 10_000_000


# Turns action values, each state's best value and each state's action into a fit.
FitMaker: TypeAlias = Callable[[ActionValues, Floats, Ints], Fit]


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
    def _course(self, experience: Experience, make: FitMaker, cap: int | None, run: Run) -> Course:
        """Fit action values, in at most `cap` iterations if that is given."""

    def _default_features(self, points: Floats | None, visits: float) -> Features:
        """Choose features for distinct vectors, or for labelled states if there are none."""
        return OneHot() if points is None else default_features(points, visits)

    def _on_model(self, model: Model, run: Run) -> Course:
        return self._on_labels(model, np.ones(model.n_rows), run)

    def _on_counts(self, counts: Counts, min_count: int, run: Run) -> Course:
        """Learn from some of a log whose states are labels."""
        visits = counts.visits[counts.playable(min_count)].astype(float)
        model = counts.model(min_count)
        return self._on_labels(model, visits, run, counts=counts, min_count=min_count)

    def _on_labels(self, model: Model, weights: Floats, run: Run, **source: Any) -> Course:
        features = self._given_features() or self._default_features(None, weights.sum())
        legal = every_action(model, legal=False)
        legal[model.row_states, np.maximum(model.row_actions, 0)] = True
        matrix = labelled_matrix(features, model.states, model.terminal, model.components)
        experience = Experience(
            model=model, features=matrix, weights=weights, legal=legal, **source
        )

        def make(fitted: ActionValues, values: Floats, choices: Ints) -> Fit:
            choices = choices.copy()
            choices[model.row_states[model.row_actions == NO_ACTION]] = NO_ACTION
            policy = TabularPolicy(model.states, model.actions, choices, Layout.of(model))
            return Fit(policy=policy, fitted_values=values, weights=_flat(fitted))

        return self._course(experience, make, self.iterations, run)

    def _on_vectors(self, counts: Counts, run: Run) -> Course:
        """Learn from some of a log whose states are vectors."""
        log = counts.tally.log
        experience, features = self._experience(counts, self._given_features())
        make = _maker(features, action_labels=log.actions.tolist(), components=log.components)
        return self._course(experience, make, self.iterations, run)

    def _on_simulator(self, simulator: Simulator, run: Run) -> Course:
        own = feature_sets(simulator)
        chosen = chosen_features(simulator, self.features) if own else self._given_features()
        given = FeatureFunction(own[chosen].function) if isinstance(chosen, str) else chosen
        steps = self.steps or STEPS_PER_ROUND
        return Course(
            iterates=self._rounds(simulator, given, steps, run),
            cap=self.iterations or ROUNDS,
            choose=partial(play_off, simulator, steps=1 + steps // 2, run=run),
        )

    def _rounds(
        self, simulator: Simulator, given: Features | None, steps: int, run: Run
    ) -> Iterator[Iterate]:
        """Play a round, learn afresh from all the rounds so far, and play the result next."""
        keep_states = given is not None and not sees_vectors(given)
        explorer = Explorer(
            simulator, exploration=self.exploration, keep_states=keep_states, seed=run.seed
        )
        policy = run.current
        while True:
            log = explorer.play(policy, steps, part_of(run.progress, "playing", 0, 2))
            counts, states, legal = explorer.counts()
            experience, features = self._experience(counts, given, states, legal)
            make = _maker(features, action_labels=action_labels(simulator), legal=simulator.legal)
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


def _flat(fitted: ActionValues) -> Floats | None:
    return None if fitted.weights is None else fitted.weights.ravel()
