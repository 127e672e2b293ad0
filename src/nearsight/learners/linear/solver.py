"""Fitted value iteration and λ-policy iteration: one algorithm, and its settings."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

from nearsight.core.checks import check_count, check_fraction
from nearsight.core.iterates import Iterations, ModelSolver, SimulatorSolver
from nearsight.core.model import Model
from nearsight.core.simulator import FeatureSet, Simulator
from nearsight.core.solver import Run
from nearsight.core.streams import Budget
from nearsight.learners.divergence import horizon
from nearsight.learners.features import FeaturesLike
from nearsight.learners.features.binding import check_features, check_lookahead, count_features
from nearsight.learners.horizon import learned_by_step, needs_restating
from nearsight.learners.linear.on_model import iteration_cap, model_iterates, model_matrix
from nearsight.learners.linear.on_simulator import Plan, simulator_iterates

# On a simulator that sets no defaults of its own:
EXPLORATION = 0.1
ITERATIONS_PER_HORIZON, FEWEST_ITERATIONS, MOST_ITERATIONS = 3, 20, 100
STEPS_PER_FEATURE, FEWEST_STEPS = 20, 2000


@dataclass(frozen=True)
class ValueFitting(ModelSolver, SimulatorSolver):
    """Repeatedly regress linear state values on their own λ-returns."""

    features: FeaturesLike | None = None
    _: KW_ONLY
    iterations: int | None = None
    episodes: int | None = None
    steps: int | None = None
    exploration: float | None = None

    def __post_init__(self) -> None:
        check_features(self.features)
        if self.iterations is not None:
            check_count("iterations", self.iterations, most=10**9)
        if self.exploration is not None:
            check_fraction("exploration", self.exploration)
        self._budget()

    @property
    def _trace_decay(self) -> float:
        return 0.0

    def _on_model(self, model: Model, run: Run) -> Iterations:
        matrix = model_matrix(model, self.features)
        return Iterations(
            iterates=model_iterates(model, matrix, run, self._trace_decay),
            cap=self.iterations or iteration_cap(run.planning_discount),
            status="budget" if self.iterations else "not_converged",
            stage="fitting values",
            trace_decay=self._trace_decay,
        )

    def _on_simulator(self, simulator: Simulator, run: Run) -> Iterations:
        features = self._features(simulator)
        check_lookahead(type(self).__name__, simulator, features)
        if needs_restating(simulator, features, run):
            return learned_by_step(self, simulator, run)
        plan = partial(self._plan, simulator, planning_discount=run.planning_discount)
        return Iterations(
            iterates=simulator_iterates(simulator, features, plan, run),
            cap=self._cap(simulator, run.planning_discount),
            trace_decay=self._trace_decay,
        )

    def _features(self, simulator: Simulator) -> FeaturesLike | None:
        return _first_given(self.features, _defaults(simulator).features)

    def _cap(self, simulator: Simulator, planning_discount: float) -> int:
        wanted = ITERATIONS_PER_HORIZON * horizon(planning_discount)
        usual = round(min(max(wanted, FEWEST_ITERATIONS), MOST_ITERATIONS))
        return self.iterations or _defaults(simulator).iterations or usual

    def _budget(self) -> Budget | None:
        if self.episodes is None and self.steps is None:
            return None
        return Budget(episodes=self.episodes, steps=self.steps)

    def _plan(
        self, simulator: Simulator, feature_set: FeatureSet, planning_discount: float
    ) -> Plan:
        """Take each setting from this solver, or else the simulator's, or else a rule of thumb."""
        defaults = _defaults(simulator)
        steps = max(STEPS_PER_FEATURE * count_features(simulator, feature_set), FEWEST_STEPS)
        return Plan(
            iterations=self._cap(simulator, planning_discount),
            budget=self._budget() or defaults._budget() or Budget(steps=steps),
            exploration=_first_given(self.exploration, defaults.exploration, EXPLORATION),
            trace_decay=self._trace_decay,
        )


@dataclass(frozen=True)
class FittedValueIteration(ValueFitting):
    """Repeatedly fit linear state values to their one-step backups, by least squares.

    On a model the backups are exact and every state counts equally. On a simulator each
    iteration plays the greedy policy and fits on the states that it meets.

    Parameters
    ----------
    features
        Such as ``Polynomial(2)`` or ``"poly:2"``; a function of the state; a mapping from state
        to vector; a matrix with a row for each state; or the name of a simulator's own set.
        None means the simulator's default.
    iterations
        On a model, None runs until the values settle, up to a cap that grows with the horizon.
    episodes, steps
        How much to play in each iteration on a simulator. Give at most one.
    exploration
        The chance of a random action while learning on a simulator.

    Notes
    -----
    A setting left as None is taken from the simulator's own `solver`, if it has one. Failing
    that: 20 to 100 iterations, of 20 steps a feature and at least 2,000, with exploration 0.1.
    """

    _name: ClassVar[str] = "fitted-value-iteration"


@dataclass(frozen=True)
class LambdaPolicyIteration(ValueFitting):
    """Repeatedly fit linear state values to the λ-returns of their greedy policy.

    Parameters
    ----------
    features, iterations, episodes, steps, exploration
        As for `FittedValueIteration`.
    trace_decay
        λ, from 0 (fitted value iteration) to 1 (approximate policy iteration). The target of
        a state is its value plus the later one-step errors, discounted by
        ``planning_discount * trace_decay``.
    """

    _name: ClassVar[str] = "lambda-policy-iteration"

    _: KW_ONLY
    trace_decay: float = 0.5

    def __post_init__(self) -> None:
        check_fraction("trace_decay", self.trace_decay)
        super().__post_init__()

    @property
    def _trace_decay(self) -> float:
        return float(self.trace_decay)


def _defaults(simulator: Simulator) -> ValueFitting:
    return simulator.solver if isinstance(simulator.solver, ValueFitting) else ValueFitting()


def _first_given(*settings: Any) -> Any:
    return next((setting for setting in settings if setting is not None), None)
