"""The one-step errors of a solver, and the planning discount that the paper predicts from them."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.model import Model
from nearsight.core.simulator import FeatureSet, Simulator
from nearsight.core.solver import Run, Solver, child_seed, part_of
from nearsight.core.streams import TERMINATED, Budget, GreedyPlay
from nearsight.learners.features.binding import bind_features, check_lookahead
from nearsight.learners.least_squares import projection_onto
from nearsight.learners.linear.on_model import model_matrix, model_steps
from nearsight.learners.linear.on_simulator import Plan, SimulatorStep, simulator_steps
from nearsight.learners.linear.solver import ValueFitting
from nearsight.simulation.greedy import greedy_streams
from nearsight.simulation.rollouts import summed_forward
from nearsight.theory.bounds import global_bound_discount
from nearsight.theory.model_bounds import Range, range_over

FRESH_STATES = 2000
# Errors that are all below this share of the values count as none.
ROUNDING = 1e-10
# The estimate depends on the discount at which it is measured, so that is fixed.
PILOT_DISCOUNT = 0.9
MODEL_ITERATIONS = 60
SIMULATOR_ITERATIONS, SIMULATOR_STEPS = 20, 10_000


class ResidualSample(NamedTuple):
    """One iteration, seen at some states: the values `before` it, their backups, and the fit.

    `rewards` is their range, which includes 0 if `can_end`.
    """

    before: Floats
    targets: Floats
    after: Floats
    rewards: Range
    can_end: bool

    @property
    def errors(self) -> Floats:
        errors = self.after - self.targets
        exact = np.abs(errors).max() <= ROUNDING * np.abs(self.targets).max()
        return np.zeros_like(errors) if exact else errors

    def epsilon(self, planning_discount: float) -> float:
        """Return the least ε of Assumption 4 that these errors allow.

        An error common to all states changes no choice, so half the span stands for the largest.
        """
        spread = float(np.ptp(np.append(self.errors, 0) if self.can_end else self.errors))
        return (
            (1 - planning_discount) * spread / (2 * self.rewards.span) if self.rewards.span else 0
        )


def model_residuals(
    model: Model, solver: ValueFitting, run: Run, iterations: int
) -> Iterator[ResidualSample]:
    """Look at every state that is not terminal."""
    steps = model_steps(
        model, projection_onto(model_matrix(model, solver.features)), run, solver._trace_decay
    )
    acting, rewards = ~model.terminal, range_over(model, model.rewards)
    for done, step in enumerate(islice(steps, iterations)):
        run.progress("fitting values", done / iterations)
        seen = (step.before[acting], step.targets[acting], step.after[acting])
        yield ResidualSample(*seen, rewards, model.can_end)


def feature_set_and_plan(
    simulator: Simulator, solver: ValueFitting, run: Run
) -> tuple[FeatureSet, Plan]:
    check_lookahead(type(solver).__name__, simulator, solver._features(simulator))
    _, feature_set = bind_features(simulator, solver._features(simulator))
    return feature_set, solver._plan(simulator, feature_set, run.planning_discount)


def simulator_residuals(
    simulator: Simulator, feature_set: FeatureSet, plan: Plan, run: Run, *, first: int = 0
) -> Iterator[ResidualSample]:
    """From iteration `first` on, look at fresh states from the play that each one fitted."""
    done = 0
    overall = replace(
        run, progress=lambda stage, share: run.progress(stage, (done + share) / plan.iterations)
    )
    steps = enumerate(simulator_steps(simulator, feature_set, plan, overall))
    least, most, ended = np.inf, -np.inf, False
    for iteration, step in islice(steps, first, plan.iterations):
        seed, done = child_seed(run.seed, iteration, 1), iteration + 1
        features, gains, rewards, ends = _fresh_play(simulator, feature_set, plan, run, step, seed)
        ended = ended or bool(ends.any())
        paid = np.append(rewards, 0) if ended else rewards
        least, most = min(least, float(paid.min())), max(most, float(paid.max()))
        before = features @ step.before
        yield ResidualSample(
            before, before + gains, features @ step.after, Range(least, most), ended
        )


def _fresh_play(
    simulator: Simulator,
    feature_set: FeatureSet,
    plan: Plan,
    run: Run,
    step: SimulatorStep,
    seed: int,
) -> list[Floats]:
    """Return each step's features, its target less its value, its reward and whether it ended."""
    how = GreedyPlay(
        weights=step.before,
        lookahead_weight=run.lookahead_weight,
        max_steps=simulator.max_steps,
        planning_discount=run.planning_discount,
        exploration=plan.exploration,
    )
    stream, left, stretches = greedy_streams(simulator, feature_set, how)(seed), FRESH_STATES, []
    while left:
        rewards, endings, features, errors = stream.advance(left, left)[:4]
        gains = summed_forward(errors, endings, run.planning_discount * plan.trace_decay)
        parts = (features, gains, rewards, endings == TERMINATED)
        stretches.append([np.array(part, float) for part in parts])
        left -= len(rewards)
    return [np.concatenate(parts) for parts in zip(*stretches, strict=True)]


def predict_discount(
    problem: Model | Simulator, solver: Solver, search: Run, lookahead_weight: float | None = None
) -> float | None:
    """Estimate ε from a short pilot fit, and return the discount that Proposition 6 gives for it.

    It is None unless the solver is fitted value iteration or λ-policy iteration, and None if
    the pilot's errors overflow or it never sees two different rewards.
    """
    if not isinstance(solver, ValueFitting):
        return None
    discount = search.discount
    planning = min(discount, PILOT_DISCOUNT)
    run = Run.planned(
        discount=discount,
        planning_discount=planning,
        lookahead_weight=lookahead_weight,
        seed=search.seed,
        jobs=search.jobs,
        progress=part_of(search.progress, "pilot fit", 0, 1),
    )
    if isinstance(problem, Model):
        iterates = model_residuals(problem, solver, run, MODEL_ITERATIONS)
    else:
        feature_set, plan = feature_set_and_plan(problem, solver, run)
        budget = Budget(steps=min(plan.budget.steps or SIMULATOR_STEPS, SIMULATOR_STEPS))
        pilot = replace(plan, iterations=min(plan.iterations, SIMULATOR_ITERATIONS), budget=budget)
        iterates = simulator_residuals(problem, feature_set, pilot, run, first=pilot.iterations - 1)
    with np.errstate(over="ignore", invalid="ignore"):
        (last,) = deque(iterates, maxlen=1)
        epsilon = last.epsilon(planning)
    if not (last.rewards.span and math.isfinite(epsilon)):
        return None
    return global_bound_discount(discount=discount, epsilon=min(epsilon, 1.0))
