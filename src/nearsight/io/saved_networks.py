"""A network's policy as it appears in a file."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nearsight.core.checks import check_count, check_positive
from nearsight.core.errors import InputError
from nearsight.core.simulator import Simulator, action_labels, state_vector
from nearsight.io.saved_features import labels_to_json, weights_from_json
from nearsight.jit.generators import new_generator
from nearsight.learners.neural import MOST_SCENARIOS, MOST_UNITS
from nearsight.simulation.hinges import Hinges
from nearsight.simulation.network_policy import NetworkPolicy
from nearsight.simulation.outcome_rows import Scenarios

KIND = "network-values"


def network_to_json(policy: NetworkPolicy) -> dict[str, Any]:
    hinges, (levels, chances) = policy.features, policy.scenarios
    return {
        "kind": KIND,
        "actions": labels_to_json(action_labels(policy.simulator)),
        "centre": hinges.centre.tolist(),
        "scale": hinges.scale.tolist(),
        "band": hinges.band,
        "units": hinges.units.tolist(),
        "scenarios": np.column_stack([chances, levels]).tolist() if len(chances) else None,
        "lookahead_weight": float(policy.lookahead_weight),
        "weights": np.asarray(policy.weights, float).tolist(),
    }


def network_from_json(record: Mapping[str, Any]) -> Callable[[Simulator], NetworkPolicy]:
    """Check all but the actions, and return a function that binds the policy to a simulator."""
    hinges, weights = _hinges(record), weights_from_json(record["weights"])
    if weights.shape != (len(hinges),):
        raise InputError(f"it has {weights.size} weights, for {len(hinges)} features")
    weight = check_positive("lookahead_weight", record["lookahead_weight"], or_zero=True)
    scenarios = _scenarios(record["scenarios"])

    def bind(simulator: Simulator) -> NetworkPolicy:
        size = len(state_vector(simulator.reset(new_generator(0))))
        if size != len(hinges.centre):
            raise InputError(
                f"its states hold {len(hinges.centre)} numbers, and the simulator's {size}"
            )
        if not simulator.explicit_states:
            raise InputError("it looks ahead, which needs a simulator with explicit states")
        if not len(scenarios.chances) and simulator.outcomes is None:
            raise InputError("it looks ahead with outcomes, which the simulator lacks")
        return NetworkPolicy(
            simulator=simulator,
            features=hinges,
            weights=weights,
            lookahead_weight=weight,
            scenarios=scenarios,
        )

    return bind


def _hinges(record: Mapping[str, Any]) -> Hinges:
    centre, scale, units = (weights_from_json(record[key]) for key in ("centre", "scale", "units"))
    if not (centre.ndim == 1 and centre.shape == scale.shape and (scale > 0).all()):
        raise InputError("it must have a centre and a positive scale for each number of a state")
    if units.shape[1:] != (1 + len(centre),) or len(units) > MOST_UNITS:
        raise InputError(f"its units must be up to {MOST_UNITS} lists of {1 + len(centre)} numbers")
    band = check_count("band", record["band"], most=len(centre))
    return Hinges(centre=centre, scale=scale, band=band, units=units)


def _scenarios(items: Any) -> Scenarios:
    if items is None:
        return Scenarios.none()
    rows = weights_from_json(items)
    is_table = rows.ndim == 2 and rows.shape[1] > 1 and len(rows) <= MOST_SCENARIOS + 2
    if not (
        is_table
        and (rows > 0).all()
        and (rows[:, 1:] < 1).all()
        and np.isclose(rows[:, 0].sum(), 1)
    ):
        raise InputError(
            "each of its scenarios must be a chance and then numbers between 0 and 1, "
            "and the chances must sum to 1"
        )
    return Scenarios(rows[:, 1:], rows[:, 0])
