"""Approximate linear programming (de Farias and Van Roy, 2003), and its smoothed form."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, hstack, vstack

from nearsight.core.aliases import Floats, Ints, State
from nearsight.core.checks import check_count, check_positive
from nearsight.core.errors import InputError, SolverError
from nearsight.core.iterates import Iterations, ModelSolver, SimulatorSolver
from nearsight.core.model import Model
from nearsight.core.policy import policy_from_rows
from nearsight.core.simulator import FeatureSet, Simulator
from nearsight.core.solver import Fit, Run, child_seed
from nearsight.jit.generators import new_generator
from nearsight.learners.features import FeaturesLike, Matrix
from nearsight.learners.features.base import indicator_matrix
from nearsight.learners.features.binding import (
    bind_features,
    check_features,
    check_lookahead,
    count_features,
    random_states,
)
from nearsight.learners.horizon import learned_by_step, needs_restating
from nearsight.learners.least_squares import has_relative_values
from nearsight.learners.linear.on_model import greedy_rows, model_matrix
from nearsight.simulation.action_spaces import labeller, option_lister
from nearsight.simulation.greedy import GreedyPolicy
from nearsight.simulation.play import mover

# HiGHS takes some hundreds of bytes for each.
MAX_COEFFICIENTS = 10_000_000
_SOLVED, _INFEASIBLE, _UNBOUNDED = 0, 2, 3
_SMALLEST_COEFFICIENT, _MOST_REFINEMENTS = 1e-9, 10
SIMULATED_STATES, MOST_STATES = 1000, 1_000_000


class Program(NamedTuple):
    """Minimise ``mean_features @ w`` subject to ``differences @ w >= rewards``.

    There is a row for each action of each constrained state. `differences` holds the state's
    features less the discounted expected next ones, and `owners` numbers the states from 0.
    """

    mean_features: Floats
    differences: Matrix
    rewards: Floats
    owners: Ints


def check_coefficients(count: int) -> None:
    """Refuse a program too large to hold."""
    if count > MAX_COEFFICIENTS:
        raise InputError(
            f"the linear program would have over {MAX_COEFFICIENTS:,} coefficients; "
            "constrain fewer states with steps, or use fewer features"
        )


def solve_program(program: Program, violation_budget: float) -> tuple[Floats, int]:
    """Return the best weights and the iterations spent, or say why there are none."""
    # HiGHS's tolerances are absolute, so bring the features and a typical reward near 1.
    differences = csr_array(program.differences)
    sizes = np.maximum(abs(differences).max(axis=0).toarray().ravel(), abs(program.mean_features))
    scales = np.divide(1.0, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    paying = np.abs(program.rewards[program.rewards != 0])
    unit = float(np.quantile(paying, 0.5, method="lower")) if paying.size else 1.0
    differences = differences @ diags_array(scales)
    scaled = program._replace(
        mean_features=program.mean_features * scales,
        differences=differences,
        rewards=program.rewards / unit,
    )
    result = _refined(scaled, violation_budget / unit)
    if result.status == _SOLVED:
        return result.x[: len(scales)] * scales * unit, int(result.nit)
    # HiGHS may only learn that it is one or the other. Without an objective, it is not unbounded.
    aimless = _minimise(scaled._replace(mean_features=0 * scales), violation_budget / unit)
    if aimless.status == _INFEASIBLE:
        raise SolverError(
            "the linear program is infeasible: no weights make every value as large as its "
            "backups; add a constant feature, a violation_budget or a lower planning discount"
        )
    if aimless.status == _SOLVED and (result.status == _UNBOUNDED or "unbounded" in result.message):
        raise SolverError(
            "the linear program is unbounded: its constraints let values fall for ever; "
            "constrain more states with steps, or use fewer features or a lower planning discount"
        )
    raise SolverError(f"HiGHS could not solve the linear program: {result.message}")


def _refined(program: Program, violation_budget: float) -> Any:
    """Solve, counting the coefficients that HiGHS drops as rewards, at the weights last found.

    A rare transition can matter, if it leads to a state of enormous value.
    """
    small = csr_array(program.differences, copy=True)
    small.data[np.abs(small.data) > _SMALLEST_COEFFICIENT] = 0
    large = program._replace(differences=program.differences - small)
    missed = np.zeros(len(program.rewards))
    for _ in range(_MOST_REFINEMENTS):
        result = _minimise(large._replace(rewards=program.rewards - missed), violation_budget)
        if result.status != _SOLVED:
            break
        earlier, missed = missed, small @ result.x[: small.shape[1]]
        if np.allclose(missed, earlier, rtol=1e-9, atol=_SMALLEST_COEFFICIENT):
            break
    return result


def _minimise(program: Program, violation_budget: float) -> Any:
    from scipy.optimize import linprog

    costs, constraints, limits = program.mean_features, -program.differences, -program.rewards
    bounds = [(-np.inf, np.inf)] * len(costs)
    if violation_budget:
        n_states = int(program.owners.max()) + 1
        slacks = indicator_matrix(program.owners[:, None], n_states)
        total_slack = csr_array(np.ones((1, n_states)))
        constraints = block_array([[constraints, -slacks], [None, total_slack]])
        limits = np.append(limits, violation_budget * n_states)
        costs = np.append(costs, np.zeros(n_states))
        bounds += [(0, np.inf)] * n_states
    return linprog(costs, A_ub=constraints, b_ub=limits, bounds=bounds, method="highs")


@dataclass(frozen=True)
class ApproximateLP(ModelSolver, SimulatorSolver):
    """Find the lowest linear state values that are at least their own backups.

    It minimises the mean value of a set of states, subject to
    ``value(state) >= reward + planning_discount * expected value(next)`` for each of their
    actions. With all of a model's states, the values bound the optimal ones from above.

    Parameters
    ----------
    features
        As for `FittedValueIteration`. They should span the constant.
    steps
        How many states to constrain. On a model they are drawn uniformly, and None means all.
        On a simulator they are met in that many steps of random play, 1,000 by default.
    samples
        On a simulator with no lookahead, the draws that estimate each action's expectation.
    violation_budget
        Above 0 it gives the smoothed program (Desai, Farias and Moallemi, 2012): a state's
        value may fall short of its backups, by this much on average, in units of reward.

    Raises
    ------
    SolverError
        When solving, if the program is infeasible or unbounded. The message says which.
    """

    _name: ClassVar[str] = "approximate-lp"

    features: FeaturesLike | None = None
    _: KW_ONLY
    steps: int | None = None
    samples: int = 16
    violation_budget: float = 0.0

    def __post_init__(self) -> None:
        check_features(self.features)
        if self.steps is not None:
            check_count("steps", self.steps, most=MOST_STATES)
        check_count("samples", self.samples, most=10_000)
        check_positive("violation_budget", self.violation_budget, or_zero=True)

    def _on_model(self, model: Model, run: Run) -> Iterations:
        return Iterations.direct(
            partial(self._fit_model, model, model_matrix(model, self.features), run)
        )

    def _on_simulator(self, simulator: Simulator, run: Run) -> Iterations:
        check_lookahead("ApproximateLP", simulator, self.features)
        if needs_restating(simulator, self.features, run):
            return learned_by_step(self, simulator, run)
        return Iterations.direct(partial(self._fit_simulator, simulator, run))

    def _features(self, simulator: Simulator) -> FeaturesLike | None:
        return self.features

    def _solved(self, program: Program, is_relative: bool) -> tuple[Floats, int]:
        """For relative values, seek the least reward per step that makes up for every shortfall."""
        if not is_relative:
            return solve_program(program, self.violation_budget)
        differences = hstack([csr_array(program.differences), np.ones((len(program.rewards), 1))])
        costs = np.append(np.zeros_like(program.mean_features), 1.0)
        with_gain = program._replace(mean_features=costs, differences=differences.tocsr())
        weights, iterations = solve_program(with_gain, self.violation_budget)
        return weights[:-1], iterations

    def _fit_model(self, model: Model, matrix: Matrix, run: Run) -> Fit:
        states = np.flatnonzero(~model.terminal)
        if self.steps is not None and self.steps < len(states):
            states = np.sort(
                np.random.default_rng(run.seed).choice(states, self.steps, replace=False)
            )
        program = _model_program(model, matrix, states, run.planning_discount)
        run.progress("solving", 0.0)
        weights, iterations = self._solved(program, has_relative_values(model, run))
        values = matrix @ weights
        return Fit(
            policy=policy_from_rows(model, greedy_rows(model, values, run.lookahead_weight)),
            status="converged",
            iterations=iterations,
            fitted_values=values,
            weights=weights,
        )

    def _fit_simulator(self, simulator: Simulator, run: Run) -> Fit:
        features, feature_set = bind_features(simulator, self.features)
        states = random_states(simulator, self.steps or SIMULATED_STATES, child_seed(run.seed, 0))
        program = _simulated_program(simulator, feature_set, states, self.samples, run)
        weights, iterations = self._solved(program, run.is_relative)
        policy = GreedyPolicy(
            simulator=simulator,
            feature_set=feature_set,
            features=features,
            weights=weights,
            lookahead_weight=run.lookahead_weight,
        )
        draws = 0 if feature_set.lookahead else self.samples * len(program.rewards)
        steps = len(states) + draws
        return Fit(
            policy=policy, status="budget", iterations=iterations, weights=weights, steps=steps
        )


def _model_program(model: Model, matrix: Matrix, states: Ints, planning_discount: float) -> Program:
    rows = np.flatnonzero(np.isin(model.row_states, states))
    transitions, origins = model.transitions[rows], model.row_states[rows]
    most_in_a_row = (
        matrix.shape[1] if isinstance(matrix, np.ndarray) else np.diff(matrix.indptr).max()
    )
    check_coefficients(
        min(len(rows) * matrix.shape[1], (len(rows) + transitions.nnz) * int(most_in_a_row))
    )
    return Program(
        mean_features=matrix[states].mean(axis=0),
        differences=matrix[origins] - planning_discount * (transitions @ matrix),
        rewards=model.rewards[rows],
        owners=np.searchsorted(states, origins),
    )


def _simulated_program(
    simulator: Simulator, feature_set: FeatureSet, states: list[State], samples: int, run: Run
) -> Program:
    expect, options = (
        _expectation(simulator, feature_set, samples, run.seed),
        option_lister(simulator),
    )
    total = np.zeros(count_features(simulator, feature_set))
    rewards: list[float] = []
    blocks, owners, stored = [], [], 0
    for index, state in enumerate(states):
        run.progress("sampling constraints", index / len(states))
        features = _checked(feature_set.function(state), len(total), state)
        earned, reached = zip(*(expect(state, choice) for choice in options(state)), strict=True)
        following = np.array([_checked(vector, len(total), state) for vector in reached])
        blocks.append(csr_array(features - run.planning_discount * following))
        rewards += earned
        owners += [index] * len(earned)
        total += features
        check_coefficients(stored := stored + blocks[-1].nnz)
    return Program(total / len(states), vstack(blocks), np.array(rewards), np.array(owners))


def _expectation(
    simulator: Simulator, feature_set: FeatureSet, samples: int, seed: int
) -> Callable[[State, int], tuple[float, Floats]]:
    """Return a function that gives an action's expected reward and expected next features."""
    label, lookahead = labeller(simulator), feature_set.lookahead
    if lookahead is not None:
        return lambda state, choice: lookahead(state, label(choice))
    move, rng = mover(simulator), new_generator(child_seed(seed, 1))
    n_features = count_features(simulator, feature_set)

    def expect(state: State, choice: int) -> tuple[float, Floats]:
        earned, features = 0.0, np.zeros(n_features)
        for _ in range(samples):
            reached, reward, terminated, _ = move(state, choice, rng)
            earned += reward
            if not terminated:
                features += _checked(feature_set.function(reached), n_features, state)
        return earned / samples, features / samples

    return expect


def _checked(features: Floats, n_features: int, state: State) -> Floats:
    vector = np.array(features, dtype=float)
    if vector.shape != (n_features,) or not np.isfinite(vector).all():
        raise InputError(
            f"features must be {n_features} finite numbers, "
            f"but are {vector.tolist()} in or just after state {state!r}"
        )
    return vector
