"""A solver's one-step errors: their shape, their growth, and the discount that they suggest.

The first two are the paper's open question.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from nearsight.core.aliases import Floats, Progress, Rng
from nearsight.core.checks import check_count, check_fraction, check_positive
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.simulator import FeatureSet, Simulator
from nearsight.core.solver import Run, Solver, child_seed, no_progress, part_of, root_seed
from nearsight.core.statistics import CONFIDENCE
from nearsight.core.streams import TERMINATED, Budget, GreedyPlay
from nearsight.learners.divergence import GrowthWatch, horizon
from nearsight.learners.features.binding import bind_features, check_lookahead
from nearsight.learners.least_squares import projection_onto
from nearsight.learners.linear.on_model import model_matrix, model_steps
from nearsight.learners.linear.on_simulator import Plan, SimulatorStep, simulator_steps
from nearsight.learners.linear.solver import FittedValueIteration, ValueFitting
from nearsight.simulation.greedy import greedy_streams
from nearsight.simulation.rollouts import summed_forward
from nearsight.theory.bounds import global_bound_discount
from nearsight.theory.model_bounds import Range, check_model, range_over

PLANNING_DISCOUNTS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98)
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
HORIZONS, MOST_ITERATIONS = 10, 2000
# A run has settled once no more than this share of its starting values can be left.
FADED = 0.05
FRESH_STATES = 2000
# Errors that are all below this share of the values count as none.
ROUNDING = 1e-10
# The estimate depends on the discount at which it is measured, so that is fixed.
PILOT_DISCOUNT = 0.9
MODEL_ITERATIONS = 60
SIMULATOR_ITERATIONS, SIMULATOR_STEPS = 20, 10_000


@dataclass(frozen=True, kw_only=True)
class StepError:
    """Statistics of one iteration's errors, which are the fitted values minus their targets.

    Attributes
    ----------
    largest, rms
        Of the absolute error.
    epsilon
        The least that Assumption 4 allows here, in the sense of `global_bound`.
    quantiles
        At 5%, 25%, 50%, 75% and 95%.
    skewness, excess_kurtosis
        Both are 0 for a normal distribution.
    """

    largest: float
    rms: float
    epsilon: float
    mean: float
    quantiles: tuple[float, ...]
    skewness: float
    excess_kurtosis: float


@dataclass(frozen=True, kw_only=True, eq=False)
class ErrorTrace:
    """The errors of one run: a summary of each iteration, and the last one's in full."""

    planning_discount: float
    diverged: bool
    iterations: tuple[StepError, ...] = field(repr=False)
    last_errors: Floats = field(repr=False)

    @property
    def settled(self) -> StepError:
        """The average over the last quarter of the iterations."""
        late = [vars(step) for step in self.iterations[3 * len(self.iterations) // 4 :]]
        means = {name: np.mean([step[name] for step in late], axis=0).tolist() for name in late[0]}
        return StepError(quantiles=tuple(means.pop("quantiles")), **means)


@dataclass(frozen=True, kw_only=True)
class ErrorGrowth:
    """The power of ``1/(1 - planning_discount)`` that fits the settled errors best.

    Attributes
    ----------
    interval
        The 95% interval of that slope on logarithmic axes. On a model, where nothing is random,
        it measures only how far the errors are from following one power.
    verdict
        Against the power 1 of Assumption 4: `slower` if the interval is below 0.9, `faster` if
        above 1.1, else `as_assumed` if within 0.5 to 1.5, else `unclear`.
    """

    exponent: float
    interval: tuple[float, float]
    verdict: Literal["slower", "as_assumed", "faster", "unclear"]


@dataclass(frozen=True, kw_only=True, eq=False)
class ErrorAnalysis:
    """One trace for each planning discount, and how the largest and the typical error grow.

    A growth is None unless three runs neither diverged nor were free of error.
    """

    traces: tuple[ErrorTrace, ...]
    growth: ErrorGrowth | None
    rms_growth: ErrorGrowth | None
    seed: int


def analyze_errors(
    problem: Model | Simulator,
    *,
    solver: Solver | None = None,
    planning_discounts: Sequence[float] = PLANNING_DISCOUNTS,
    lookahead_weight: float | None = None,
    rng: Rng = None,
    jobs: int = 1,
    progress: Progress = no_progress,
) -> ErrorAnalysis:
    """Record a solver's one-step errors, and test whether they grow like ``1/(1-β)``.

    Parameters
    ----------
    solver
        A `FittedValueIteration` or `LambdaPolicyIteration`; by default the simulator's own.
        Unless it sets `iterations`, it runs on a model for 10 horizons, up to 2,000 iterations.
    planning_discounts
        Each below 1. The true discount plays no part in the errors.
    lookahead_weight
        For play on a simulator. It defaults to the simulator's, or else the planning discount.

    Notes
    -----
    On a model the errors are exact, over all states but the terminal ones. On a simulator they
    are those of 2,000 fresh states an iteration, and include the noise of any sampled target.
    """
    fitting, seed = _value_fitting(problem, solver), root_seed(rng)
    discounts = _checked_discounts(planning_discounts)
    if lookahead_weight is not None:
        check_positive("lookahead_weight", lookahead_weight, or_zero=True)
    elif isinstance(problem, Simulator):
        lookahead_weight = problem.lookahead_weight
    traces = []
    for done, planning in enumerate(discounts):
        run = Run.planned(
            discount=planning,
            planning_discount=planning,
            lookahead_weight=lookahead_weight,
            seed=seed,
            jobs=check_count("jobs", jobs),
            progress=part_of(progress, "measuring errors", done, len(discounts)),
        )
        traces.append(_trace(_iterates(problem, fitting, run), planning, fitting._trace_decay))
    _note_unsettled(traces, fitting._trace_decay)
    settled = {trace.planning_discount: trace.settled for trace in traces if not trace.diverged}
    return ErrorAnalysis(
        traces=tuple(traces),
        growth=fit_growth({planning: error.largest for planning, error in settled.items()}),
        rms_growth=fit_growth({planning: error.rms for planning, error in settled.items()}),
        seed=seed,
    )


def fit_growth(sizes: dict[float, float]) -> ErrorGrowth | None:
    """Regress the logarithm of each planning discount's error on that of its horizon."""
    from scipy import stats

    points = np.log([(horizon(planning), size) for planning, size in sizes.items() if size > 0])
    if len(points) < 3:
        return None
    (exponent, _), covariance = np.polyfit(points[:, 0], points[:, 1], 1, cov=True)
    reach = math.sqrt(covariance[0, 0]) * stats.t.ppf((1 + CONFIDENCE) / 2, len(points) - 2)
    low, high = float(exponent - reach), float(exponent + reach)
    return ErrorGrowth(exponent=float(exponent), interval=(low, high), verdict=_verdict(low, high))


def _verdict(low: float, high: float) -> Literal["slower", "as_assumed", "faster", "unclear"]:
    if high < 0.9:
        return "slower"
    if low > 1.1:
        return "faster"
    return "as_assumed" if low > 0.5 and high < 1.5 else "unclear"


def _value_fitting(problem: Model | Simulator, solver: Solver | None) -> ValueFitting:
    if not isinstance(problem, Model | Simulator):
        raise InputError(
            f"errors are measured on a Model or a Simulator, not a {type(problem).__name__}"
        )
    if isinstance(problem, Model):
        check_model(problem)
    own = problem.solver if isinstance(problem, Simulator) else None
    chosen = solver or (own if isinstance(own, ValueFitting) else FittedValueIteration())
    if not isinstance(chosen, ValueFitting):
        raise InputError(
            "one-step errors are those of fitted-value-iteration or lambda-policy-iteration; "
            "choose one of them, with features such as 'poly:2'"
        )
    return chosen


def _checked_discounts(planning_discounts: Sequence[float]) -> list[float]:
    discounts = sorted({check_fraction("planning_discount", each) for each in planning_discounts})
    if not discounts or discounts[-1] == 1:
        raise InputError(
            f"the horizon is endless at 1; give planning discounts below 1, got {discounts}"
        )
    return discounts


def _iterates(
    problem: Model | Simulator, solver: ValueFitting, run: Run
) -> Iterator[ResidualSample]:
    if isinstance(problem, Simulator):
        return _simulator_residuals(problem, *_feature_set_and_plan(problem, solver, run), run)
    enough = min(round(HORIZONS * horizon(run.planning_discount)), MOST_ITERATIONS)
    return _model_residuals(problem, solver, run, solver.iterations or enough)


def _trace(
    iterates: Iterator[ResidualSample], planning_discount: float, trace_decay: float
) -> ErrorTrace:
    watch, summaries = GrowthWatch(planning_discount, trace_decay), []
    for iterate in iterates:
        summaries.append(_summary(iterate, planning_discount))
        size, change = np.abs(iterate.after).max(), np.abs(iterate.after - iterate.before).max()
        watch.record(size, change, max(iterate.rewards.most, -iterate.rewards.least))
        if watch.hopeless():
            break
    return ErrorTrace(
        planning_discount=planning_discount,
        diverged=watch.diverged(),
        iterations=tuple(summaries),
        last_errors=iterate.errors,
    )


def _note_unsettled(traces: list[ErrorTrace], trace_decay: float) -> None:
    for trace in traces:
        planning, done = trace.planning_discount, len(trace.iterations)
        contraction = planning * (1 - trace_decay) / (1 - planning * trace_decay)
        if not trace.diverged and contraction**done > FADED:
            note(
                f"from planning discount {planning:g} up, {done} iterations may be too few for "
                "the errors to settle, which would distort their growth; run more"
            )
            return


def _summary(iterate: ResidualSample, planning_discount: float) -> StepError:
    errors = iterate.errors
    deviation = errors.std()
    # scipy.stats has these moments, but is slow to call for each of thousands of iterations.
    standard = (errors - errors.mean()) / (deviation or 1)
    return StepError(
        largest=float(np.abs(errors).max()),
        rms=math.hypot(errors.mean(), deviation),
        epsilon=iterate.epsilon(planning_discount),
        mean=float(errors.mean()),
        quantiles=tuple(np.quantile(errors, QUANTILES).tolist()),
        skewness=float(np.mean(standard * standard * standard)),
        excess_kurtosis=float(np.mean(np.square(standard * standard)) - 3) if deviation else 0.0,
    )


# Sampling the errors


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


def _model_residuals(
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


def _feature_set_and_plan(
    simulator: Simulator, solver: ValueFitting, run: Run
) -> tuple[FeatureSet, Plan]:
    check_lookahead(type(solver).__name__, simulator, solver._features(simulator))
    _, feature_set = bind_features(simulator, solver._features(simulator))
    return feature_set, solver._plan(simulator, feature_set, run.planning_discount)


def _simulator_residuals(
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
        iterates = _model_residuals(problem, solver, run, MODEL_ITERATIONS)
    else:
        feature_set, plan = _feature_set_and_plan(problem, solver, run)
        budget = Budget(steps=min(plan.budget.steps or SIMULATOR_STEPS, SIMULATOR_STEPS))
        pilot = replace(plan, iterations=min(plan.iterations, SIMULATOR_ITERATIONS), budget=budget)
        iterates = _simulator_residuals(
            problem, feature_set, pilot, run, first=pilot.iterations - 1
        )
    with np.errstate(over="ignore", invalid="ignore"):
        (last,) = deque(iterates, maxlen=1)
        epsilon = last.epsilon(planning)
    if not (last.rewards.span and math.isfinite(epsilon)):
        return None
    return global_bound_discount(discount=discount, epsilon=min(epsilon, 1.0))
