"""The paper's open question: what the approximation error looks like, and how it grows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from nearsight.core.aliases import Floats, Progress, Rng
from nearsight.core.checks import check_count, check_fraction, check_positive
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.notes import note
from nearsight.core.simulator import Simulator
from nearsight.core.solver import Run, Solver, no_progress, part_of, root_seed
from nearsight.core.statistics import CONFIDENCE
from nearsight.learners.divergence import GrowthWatch, horizon
from nearsight.learners.linear.solver import FittedValueIteration, ValueFitting
from nearsight.theory.model_bounds import check_model
from nearsight.theory.step_errors import (
    ResidualSample,
    feature_set_and_plan,
    model_residuals,
    simulator_residuals,
)

PLANNING_DISCOUNTS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98)
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
HORIZONS, MOST_ITERATIONS = 10, 2000
# A run has settled once no more than this share of its starting values can be left.
FADED = 0.05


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
        return simulator_residuals(problem, *feature_set_and_plan(problem, solver, run), run)
    enough = min(round(HORIZONS * horizon(run.planning_discount)), MOST_ITERATIONS)
    return model_residuals(problem, solver, run, solver.iterations or enough)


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
