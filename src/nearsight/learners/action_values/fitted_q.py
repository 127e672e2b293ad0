"""Fitted Q-iteration (Ernst, Geurts and Wehenkel, 2005)."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.iterates import Growth, Iterate, Iterations
from nearsight.core.solver import Fit, Run
from nearsight.learners.action_values.experience import Experience, by_least_squares, by_regressor
from nearsight.learners.action_values.solver import ActionValueSolver, FitMaker
from nearsight.learners.divergence import horizon
from nearsight.learners.features import Features, FeaturesLike, Polynomial
from nearsight.learners.least_squares import has_relative_values, relative_step

# It has converged when the values are within this share of their size from their limit.
TOLERANCE = 1e-10
# Exact backups shrink an error by a factor of e in each horizon.
HORIZONS, LONGEST_HORIZON, FEWEST_BACKUPS = 30, 1000, 300
# A regressor's own noise keeps the values moving, so stop once they no longer move less.
PATIENCE = 10


@dataclass(frozen=True)
class FittedQIteration(ActionValueSolver):
    """Fitted Q-iteration, for models, logs and simulators, with no lookahead.

    Starting from zero, it fits each action's values to the backups of the last ones.

    Parameters
    ----------
    regressor
        Any scikit-learn regressor; it is cloned for each action, and seeded if it has no
        `random_state`. By default linear least squares, which does not need scikit-learn.
    features
        As for `LSPI`. Without features, a regressor sees the state's numbers scaled to [-1, 1],
        after a constant; for a labelled state, its rank.
    iterations
        On a simulator, the rounds of play, as for `LSPI`. Otherwise the most backups.
    steps, exploration
        As for `LSPI`.
    """

    _name: ClassVar[str] = "fitted-q-iteration"
    _iterations_per_round: ClassVar[int | None] = FEWEST_BACKUPS

    regressor: Any = None
    _: KW_ONLY
    features: FeaturesLike | None = None
    iterations: int | None = None
    steps: int | None = None
    exploration: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        able = all(hasattr(self.regressor, name) for name in ("fit", "predict", "get_params"))
        if self.regressor is not None and (isinstance(self.regressor, type) or not able):
            raise InputError(
                "regressor must be a scikit-learn regressor such as ExtraTreesRegressor(), "
                f"got {self.regressor!r}; give features as features=..."
            )

    def _default_features(self, points: Floats | None, visits: float) -> Features:
        if self.regressor is None:
            return super()._default_features(points, visits)
        return Polynomial(1)

    def _course(
        self, experience: Experience, make: FitMaker, cap: int | None, run: Run
    ) -> Iterations:
        steps = min(horizon(run.planning_discount), LONGEST_HORIZON)
        return Iterations(
            iterates=self._backups(experience, make, steps, run),
            cap=cap or max(math.ceil(HORIZONS * steps), FEWEST_BACKUPS),
            status="budget" if cap else "not_converged",
            stage="backing up",
        )

    def _backups(
        self, experience: Experience, make: FitMaker, steps: float, run: Run
    ) -> Iterator[Iterate]:
        if self.regressor is None:
            regress = by_least_squares(experience, run.planning_discount)
        else:
            regress = by_regressor(experience, self.regressor, run.seed % 2**32)

        def fit(before: Floats, values: Floats, choices: Ints) -> Fit:
            # Regressed again, since keeping the regressors of many iterates could fill memory.
            is_planned = run.lookahead_weight == run.planning_discount
            fitted = regress(before if is_planned else values, run.lookahead_weight)
            return make(fitted, values, experience.greedy(fitted.table, choices)[1])

        values: Floats = np.zeros(experience.model.n_states)
        choices = None
        is_relative = has_relative_values(experience.model, run, np.any(experience.legal, axis=1))
        changes: list[float] = []
        while not self._stalled(changes, experience, run):
            before, fitted = values, regress(values, run.planning_discount)
            values, choices = experience.greedy(fitted.table, choices)
            if is_relative:
                values = before + relative_step(values - before)
            size = float(np.abs(values).max())
            changes.append(float(np.abs(values - before).max()))
            settled = changes[-1] * steps <= TOLERANCE * size < math.inf
            growth = Growth(size, changes[-1], experience.largest_reward)
            yield Iterate(
                partial(fit, before, values, choices), "converged" if settled else None, growth
            )

    def _stalled(self, changes: list[float], experience: Experience, run: Run) -> bool:
        """Whether a regressor's values have had a horizon to spread, and no longer settle."""
        spread = min(horizon(run.planning_discount), experience.model.n_states, LONGEST_HORIZON)
        if self.regressor is None or len(changes) <= spread + PATIENCE:
            return False
        return min(changes[-PATIENCE:]) >= min(changes[:-PATIENCE])
