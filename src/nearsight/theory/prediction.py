"""The first half of the paper's recipe: predict a planning discount, then search."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from nearsight.core.model import Model
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run, Solver, part_of
from nearsight.core.streams import Budget
from nearsight.learners.fitted_values import ValueFitting
from nearsight.theory.bounds import global_bound_discount
from nearsight.theory.step_errors import feature_set_and_plan, model_sightings, simulator_sightings

# The estimate depends on the discount at which it is measured, so that is fixed.
PILOT_DISCOUNT = 0.9
MODEL_ITERATIONS = 60
SIMULATOR_ITERATIONS, SIMULATOR_STEPS = 20, 10_000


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
        iterates = model_sightings(problem, solver, run, MODEL_ITERATIONS)
    else:
        feature_set, plan = feature_set_and_plan(problem, solver, run)
        budget = Budget(steps=min(plan.budget.steps or SIMULATOR_STEPS, SIMULATOR_STEPS))
        pilot = replace(plan, iterations=min(plan.iterations, SIMULATOR_ITERATIONS), budget=budget)
        iterates = simulator_sightings(problem, feature_set, pilot, run, first=pilot.iterations - 1)
    with np.errstate(over="ignore", invalid="ignore"):
        (last,) = deque(iterates, maxlen=1)
        epsilon = last.epsilon(planning)
    if not (last.rewards.span and math.isfinite(epsilon)):
        return None
    return global_bound_discount(discount=discount, epsilon=min(epsilon, 1.0))
