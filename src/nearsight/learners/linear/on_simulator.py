"""λ-policy iteration on a simulator, by regression on the states that greedy play meets."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.iterates import Growth, Iterate
from nearsight.core.policy import Policy
from nearsight.core.simulator import FeatureSet, Simulator
from nearsight.core.solver import Fit, Run, child_seed
from nearsight.core.streams import TERMINATED, Budget, GreedyPlay
from nearsight.learners.features import FeaturesLike
from nearsight.learners.features.binding import bind_features, count_features
from nearsight.learners.least_squares import STEP_SHARE, check_coupled, least_norm_solution
from nearsight.simulation.checker import BRIEF_STEPS, check_play
from nearsight.simulation.greedy import GreedyPolicy, first_scenarios, greedy_streams
from nearsight.simulation.lookahead import Scenarios
from nearsight.simulation.play import Transition, training_limit, transitions
from nearsight.simulation.rollouts import Batch, play, summed_forward
from nearsight.simulation.scenarios import ScenarioSearch

_RULE_STEPS, _RULE_DISCOUNT, _STRAYING = 4000, 0.95, 0.05
_MOST_STEPS = 16_000
_RULE_TIME = 0.1  # of a time budget


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A solver's settings, with nothing left open."""

    iterations: int
    budget: Budget
    exploration: float
    trace_decay: float = 0.0


class SimulatorStep(NamedTuple):
    """One iteration: `batch` was played with the weights `before`, and `after` is the fit to it."""

    before: Floats
    batch: Batch
    after: Floats
    scenarios: Scenarios


def simulator_steps(
    simulator: Simulator, feature_set: FeatureSet, plan: Plan, run: Run
) -> Iterator[SimulatorStep]:
    """Iterate without end, from the values of the user's rule or else the feature set's own."""
    weights = feature_set.start_weights
    if weights is None:
        weights = np.zeros(count_features(simulator, feature_set))
    check_coupled(len(weights))
    if isinstance(run.current, GreedyPolicy) and run.current.feature_set is feature_set:
        weights = run.current.weights
    elif run.current is not None:
        weights = _values_of_rule(simulator, feature_set, run.current, run)
    policy = partial(_greedy_policy, simulator, None, feature_set, run)
    scenarios = first_scenarios(policy(np.zeros(len(weights))))
    for iteration in count():
        batch = _play_batch(simulator, feature_set, scenarios, weights, plan, run, iteration)
        is_total = run.discount == 1 and not (run.objective.is_average or simulator.steady_endings)
        if is_total and not batch.episodes and plan.budget.size < _MOST_STEPS:
            # The end of an episode is part of its total, so batches grow until they reach it.
            plan = replace(plan, budget=Budget(steps=2 * plan.budget.size))
        moments = batch.moments
        if run.is_relative and not batch.terminated:
            moments = STEP_SHARE * batch.centred_moments
        # Solving for the change keeps what earlier batches taught about states that this one
        # missed, and spares the regression the rounding of large values.
        fitted = weights + least_norm_solution(batch.gram, moments)
        yield SimulatorStep(weights, batch, fitted, scenarios.choosing)
        scenarios.explain_surprise(policy(fitted))
        weights = fitted


def simulator_iterates(
    simulator: Simulator,
    features: FeaturesLike | None,
    plan: Callable[[FeatureSet], Plan],
    run: Run,
) -> Iterator[Iterate]:
    """Offer the greedy policy of each fit."""
    chosen, feature_set = bind_features(simulator, features)

    if feature_set.rollouts is None:
        check_play(simulator, [feature_set], steps=BRIEF_STEPS)

    def fit(weights: Floats, scenarios: Scenarios) -> Fit:
        policy = _greedy_policy(simulator, chosen, feature_set, run, weights)
        return Fit(policy=replace(policy, scenarios=scenarios), weights=weights)

    steps = simulator_steps(simulator, feature_set, plan(feature_set), run)
    for before, batch, after, scenarios in steps:
        growth = Growth(_size(batch, after), _size(batch, after - before), batch.largest_reward)
        earned = batch.earned / batch.steps if run.objective.is_average else batch.mean_return
        yield Iterate(partial(fit, after, scenarios), None, growth, batch.steps, earned)


def _greedy_policy(
    simulator: Simulator, features: Any, feature_set: FeatureSet, run: Run, weights: Floats
) -> GreedyPolicy:
    return GreedyPolicy(
        simulator=simulator,
        feature_set=feature_set,
        features=features,
        weights=weights,
        lookahead_weight=run.lookahead_weight,
    )


def _values_of_rule(
    simulator: Simulator, feature_set: FeatureSet, rule: Policy, run: Run
) -> Floats:
    """Regress on the returns of a little play, with some moves at random to see beside it."""
    played = transitions(
        simulator,
        rule,
        seed=run.seed,
        max_steps=training_limit(simulator, run.objective),
        exploration=_STRAYING,
    )
    steps: list[Transition] = []
    ends = time.monotonic() + _RULE_TIME * run.seconds_left
    while len(steps) < _RULE_STEPS and (not steps or time.monotonic() < ends):
        run.progress("playing the current rule", len(steps) / _RULE_STEPS)
        steps += islice(played, 10)
    features = np.array([feature_set.function(step.origin) for step in steps], float)
    rewards = np.array([step.reward for step in steps], float)
    endings = np.array([step.ending for step in steps], np.int8)
    # Later rewards would add more noise than news. What is cut off is taken to be typical.
    decay = min(run.planning_discount, _RULE_DISCOUNT)
    typical = 0.0 if (endings == TERMINATED).any() else rewards.mean()
    returns = summed_forward(rewards - typical, endings, decay)
    if run.planning_discount < 1:
        returns += typical / (1 - run.planning_discount)
    return least_norm_solution(features.T @ features, returns @ features)


def _play_batch(
    simulator: Simulator,
    feature_set: FeatureSet,
    scenarios: ScenarioSearch,
    weights: Floats,
    plan: Plan,
    run: Run,
    iteration: int,
) -> Batch:
    how = GreedyPlay(
        weights=weights,
        lookahead_weight=run.lookahead_weight,
        max_steps=training_limit(simulator, run.objective),
        planning_discount=run.planning_discount,
        exploration=plan.exploration,
    )
    decay = run.planning_discount * plan.trace_decay
    return play(
        greedy_streams(simulator, feature_set, how, scenarios),
        plan.budget,
        seed=child_seed(run.seed, iteration),
        jobs=run.jobs,
        progress=run.progress,
        discount=run.discount,
        error_decay=decay,
        centres=run.is_relative,
    )


def _size(batch: Batch, weights: Floats) -> float:
    """Return the root mean square of the values of the batch's states."""
    with np.errstate(over="ignore", invalid="ignore"):
        return float(np.sqrt(abs(weights @ batch.gram @ weights) / batch.steps))
