"""Least-squares policy iteration (Lagoudakis and Parr, 2003)."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from scipy.sparse import block_array, block_diag, diags_array, hstack, issparse, vstack

from nearsight.core.aliases import Floats, Ints, Status
from nearsight.core.errors import InputError
from nearsight.core.iterates import Iterate, Iterations
from nearsight.core.solver import Fit, Run
from nearsight.learners.action_values.experience import (
    Experience,
    cautious_weights,
    least_squares,
    linear_values,
)
from nearsight.learners.action_values.solver import ActionValueSolver, FitMaker
from nearsight.learners.divergence import horizon
from nearsight.learners.features import FeaturesLike, Matrix
from nearsight.learners.features.base import MAX_ENTRIES
from nearsight.learners.least_squares import MAX_COUPLED_FEATURES, has_relative_values

# With dense features, a policy that is still changing after this many improvements only chatters.
DENSE_IMPROVEMENTS = 20
# Makes the equations solvable with duplicated features, or a policy that never ends at
# discount 1. Refining the solution removes its bias wherever they were solvable without it.
RIDGE, REFINEMENTS = 1e-11, 3
# Values of this many horizons of the largest reward come from the ridge, not from the problem.
UNBOUNDED_HORIZONS, LONGEST_HORIZON = 1e3, 1e5


@dataclass(frozen=True)
class LSPI(ActionValueSolver):
    """Least-squares policy iteration, for models, logs and simulators, with no lookahead.

    Each action has its own weights on the state's features. They are solved for so that the
    current policy's Bellman error is orthogonal to the features, and the policy then becomes
    greedy for them, until it repeats.

    Parameters
    ----------
    features
        Such as ``Polynomial(2)``, ``"tiles:4"``, a function or a table. By default a simulator's
        own; else one-hot for labelled states or few distinct vectors, radial for one or two
        dimensions, quadratic for up to 16, and linear beyond.
    iterations
        On a simulator, the rounds of play (5 by default); after each, it learns from all so far.
        Otherwise the most policy improvements.
    steps
        On a simulator, the transitions in each round (2,000 by default).
    exploration
        On a simulator, the chance of a random legal action. The first round is all random.
    """

    _name: ClassVar[str] = "lspi"

    features: FeaturesLike | None = None
    _: KW_ONLY
    iterations: int | None = None
    steps: int | None = None
    exploration: float = 0.3

    def _course(
        self, experience: Experience, make: FitMaker, cap: int | None, run: Run
    ) -> Iterations:
        _check_size(experience)
        # Indicators may pass news on by one state in an improvement, as exact methods do.
        reach = experience.features.shape[1] if _is_one_hot(experience.features) else 0
        return Iterations(
            iterates=_improvements(experience, make, run),
            cap=cap or DENSE_IMPROVEMENTS + reach,
            status="budget" if cap else "not_converged",
            stage="improving",
        )


def _improvements(experience: Experience, make: FitMaker, run: Run) -> Iterator[Iterate]:
    """Go on until a policy comes round again."""
    equations = _Equations(experience, run)
    steps = min(horizon(run.planning_discount), LONGEST_HORIZON)
    limit = UNBOUNDED_HORIZONS * steps * experience.largest_reward

    def fit(weights: Floats, choices: Ints) -> Fit:
        fitted = linear_values(experience, weights)
        values = experience.greedy(fitted.table)[0]
        if not values.max() <= limit:
            return Fit(policy=None)
        if run.lookahead_weight != run.planning_discount:
            regress = least_squares(experience, run.planning_discount)
            fitted = regress(experience.backups(values, run.lookahead_weight))
            choices = experience.greedy(fitted.table, choices)[1]
        return make(fitted, values, choices)

    choices = experience.greedy(linear_values(experience, equations.solve(None)).table)[1]
    tried: list[int] = []
    while True:
        tried.append(hash(choices.tobytes()))
        weights = equations.solve(choices)
        values, choices = experience.greedy(linear_values(experience, weights).table, choices)
        status: Status | None = None
        if (key := hash(choices.tobytes())) in tried:
            status = "converged" if key == tried[-1] and values.min() >= -limit else "not_converged"
        yield Iterate(partial(fit, weights, choices), status)


class _Equations:
    """The equations ``X'W (X - discount P Y) w = X'W r`` of a policy's weights w.

    X holds the features of each row and Y those of each state, in the block of the row's action
    and of the policy's. W, P and r are the rows' weights, transitions and rewards.
    For relative values, the reward per step is taken from r: the amount that gives X w mean 0.
    """

    def __init__(self, experience: Experience, run: Run) -> None:
        planning_discount = run.planning_discount
        model, self._features = experience.model, experience.features
        self._cautious = cautious_weights(experience, planning_discount)
        grams, moments, reached, totals = [], [], [], []
        for rows in experience.rows_by_action:
            examples = experience.examples(rows)
            weighted = (diags_array(experience.weights[rows], format="csr") @ examples).T
            grams.append(weighted @ examples)
            moments.append(weighted @ model.rewards[rows])
            totals.append(weighted @ np.ones(len(rows)))
            reached.append(planning_discount * (weighted @ model.transitions[rows]))
        self._moments, self._gram = np.concatenate(moments), block_diag(grams, format="csc")
        self._totals = (
            np.concatenate(totals)
            if has_relative_values(model, run, np.any(experience.legal, axis=1))
            else None
        )
        sizes = self._gram.diagonal()
        self._ridge = diags_array(np.where(sizes > 0, RIDGE * sizes, 1.0), format="csc")
        if issparse(self._features):
            self._reached = vstack(reached, format="csc")
        else:
            self._reached = np.asfortranarray(np.vstack(reached))
            self._gram, self._ridge = self._gram.toarray(), self._ridge.toarray()

    def solve(self, choices: Ints | None) -> Floats:
        """Return weights, of shape (n_actions, n_features), for a policy or for rewards alone."""
        matrix = self._gram if choices is None else self._gram - self._following(choices)
        ridged, moments, weights = matrix + self._ridge, self._moments, self._cautious.flatten()
        if self._totals is not None:
            matrix, ridged = (_bordered(one, self._totals) for one in (matrix, ridged))
            moments, weights = np.append(moments, 0.0), np.append(weights, 0.0)
        solve = _factorised(ridged)
        for _ in range(REFINEMENTS):
            weights += solve(moments - matrix @ weights)
        return weights[: self._cautious.size].reshape(self._cautious.shape)

    def _following(self, choices: Ints) -> Matrix:
        groups = (np.flatnonzero(choices == action) for action in range(len(self._cautious)))
        blocks = [self._reached[:, states] @ self._features[states] for states in groups]
        return hstack(blocks, format="csc") if issparse(self._features) else np.hstack(blocks)


def _bordered(matrix: Matrix, border: Floats) -> Matrix:
    bordered = block_array([[matrix, border[:, None]], [border[None], None]], format="csc")
    return bordered if issparse(matrix) else bordered.toarray()


def _factorised(matrix: Matrix) -> Callable[[Floats], Floats]:
    from scipy.linalg import lu_factor, lu_solve
    from scipy.sparse.linalg import splu

    if issparse(matrix):
        return splu(matrix).solve
    return partial(lu_solve, lu_factor(matrix, check_finite=False), check_finite=False)


def _is_one_hot(features: Matrix) -> bool:
    return bool((features != 0).sum(axis=1).max() <= 1)


def _check_size(experience: Experience) -> None:
    (n_states, n_features), dense = experience.features.shape, not issparse(experience.features)
    unknowns = n_features * len(experience.model.actions)
    if (unknowns if dense else n_features) > MAX_COUPLED_FEATURES:
        raise InputError(
            f"LSPI is limited to {MAX_COUPLED_FEATURES:,} sparse features, or dense features times "
            f"actions, got {unknowns if dense else n_features:,}; use coarser features, "
            "or FittedQIteration"
        )
    if dense and unknowns * n_states > MAX_ENTRIES:
        raise InputError(
            f"LSPI would store {unknowns * n_states:,} numbers and the limit is {MAX_ENTRIES:,}; "
            "use fewer features or transitions, or FittedQIteration"
        )
