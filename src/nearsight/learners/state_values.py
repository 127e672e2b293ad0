"""What the solvers of linear state values have in common."""

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.policy import NO_ACTION
from nearsight.core.simulator import Simulator, feature_sets
from nearsight.exact.backups import action_values, greedy
from nearsight.exact.graphs import rows_towards, state_graph, steps_to
from nearsight.learners.features import (
    FeaturesLike,
    Matrix,
    as_features,
    labelled_matrix,
)
from nearsight.learners.simulator_features import chosen_features

ACTION_VALUE_SOLVERS = "use LSPI or FittedQIteration (--method lspi), which learn action values"
# Fitted values are no more accurate than this share of their size.
_TIE = 1e-9


def check_features(features: FeaturesLike | None) -> None:
    """Check a solver's setting. A name must wait for the problem, which may have such a set."""
    if not (features is None or isinstance(features, str)):
        as_features(features)


def check_lookahead(solver_name: str, simulator: Simulator, features: FeaturesLike | None) -> None:
    """Refuse a simulator on which state values give no policy, and features that it lacks."""
    if not simulator.explicit_states:
        own = feature_sets(simulator)
        chosen = chosen_features(simulator, features) if own else None
        if not (isinstance(chosen, str) and own[chosen].lookahead):
            raise InputError(
                f"{solver_name} must look ahead, and this simulator cannot step from a state of "
                f"our choosing; {ACTION_VALUE_SOLVERS}"
            )
    chosen_features(simulator, features)


def model_matrix(model: Model, features: FeaturesLike | None) -> Matrix:
    """Return the features of a model's states, which are zero in the terminal ones."""
    if features is None:
        raise InputError("a model has no features of its own; give some, such as 'poly:2'")
    return labelled_matrix(as_features(features), model.states, model.terminal, model.components)


def greedy_rows(model: Model, values: Floats, weight: float) -> Ints:
    """Return greedy rows. Undiscounted, waiting can tie with leaving, and then leaving wins."""
    best, rows = greedy(model, values, weight)
    if weight != 1:
        return rows
    floor = best - _TIE * np.abs(best)
    tied = action_values(model, values, weight) >= floor[model.row_states]
    exits = model.terminal.copy()
    exits[model.row_states[tied & (model.endings > 0)]] = True
    distances = steps_to(state_graph(model, tied), exits)
    can_leave = np.isfinite(distances) & (rows != NO_ACTION)
    return np.where(can_leave, rows_towards(model, distances, tied), rows)
