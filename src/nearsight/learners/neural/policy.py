"""The policy that a network's state values give on a simulator, and its saved form."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.checks import check_count, check_positive
from nearsight.core.errors import InputError
from nearsight.core.problems import Binder, Outline
from nearsight.core.records import (
    Record,
    check_saved_actions,
    labels_from_json,
    labels_to_json,
    weights_from_json,
)
from nearsight.core.simulator import FeatureSet, action_labels
from nearsight.core.states import state_vector
from nearsight.learners.neural.kernels import Scratch, ValueNetwork, total_outcomes
from nearsight.learners.neural.network import Hinges
from nearsight.simulation.greedy import GreedyPolicy, scenarios_from_json
from nearsight.simulation.lookahead import Scenarios, StateValues
from nearsight.simulation.lookahead_kernels import KnownChoices

MOST_UNITS = 512
# A row of outcomes holds the state's own numbers.
_ITS_NUMBERS = FeatureSet(function=lambda state: state)


@dataclass(frozen=True, kw_only=True, eq=False)
class NetworkPolicy(GreedyPolicy):
    """Greedy for a network's values, except in the states of its table.

    Attributes
    ----------
    table
        The numbers of some states, a row for each, and the positions of their actions.
    """

    features: Hinges
    table: tuple[Floats, Ints] | None = field(default=None, repr=False)
    feature_set: FeatureSet = field(repr=False, default=None)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        object.__setattr__(self, "feature_set", FeatureSet(function=self.features.vector))

    def values(self, descriptions: Floats) -> Floats:
        return self.features.values(self.weights, descriptions)

    @cached_property
    def _state_values(self) -> StateValues:
        hinges, size = self.features, len(self.features.centre)
        network = hinges.network(np.asarray(self.weights, np.float64), self.lookahead_weight)
        table = self.table or (np.empty((0, size)), np.empty(0, np.int64))
        known = KnownChoices.of(hinges.counted, *table)
        return StateValues(_ITS_NUMBERS, size, total_outcomes, partial(_workspace, network), known)

    def _record(self) -> Record:
        hinges = self.features
        record = {
            "kind": "network-values",
            "actions": labels_to_json(action_labels(self.simulator)),
            "centre": hinges.centre.tolist(),
            "scale": hinges.scale.tolist(),
            "ignored": np.flatnonzero(hinges.counted == 0).tolist(),
            "band": hinges.band,
            "units": hinges.units.tolist(),
            **self._lookahead_record(),
        }
        if self.table is not None:
            record |= {"states": self.table[0].tolist(), "choices": self.table[1].tolist()}
        return record


def _workspace(network: ValueNetwork, rows: int) -> tuple[ValueNetwork, Scratch]:
    return network, Scratch.sized(rows, len(network.quadratic))


def read_network_values(record: Record) -> Binder:
    actions, hinges = labels_from_json(record["actions"]), _read_hinges(record)
    weights, size = weights_from_json(record["weights"]), len(hinges.centre)
    if weights.shape != (len(hinges),):
        raise InputError(f"it has {weights.size} weights, for {len(hinges)} features")
    weight = check_positive("lookahead_weight", record["lookahead_weight"], or_zero=True)
    scenarios = scenarios_from_json(record["scenarios"]) or Scenarios.none()
    table = _read_table(record, size, len(actions)) if "states" in record else None

    def bind(problem: Outline) -> NetworkPolicy:
        simulator = problem.simulator_for("looks ahead")
        check_saved_actions(actions, problem.actions, in_order=True)
        if (found := len(state_vector(problem.some_state()))) != size:
            raise InputError(f"its states hold {size} numbers, and the simulator's {found}")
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
            table=table,
        )

    return bind


def _read_hinges(record: Record) -> Hinges:
    centre, scale, units = (weights_from_json(record[key]) for key in ("centre", "scale", "units"))
    if not (centre.ndim == 1 and centre.shape == scale.shape and (scale > 0).all()):
        raise InputError("it must have a centre and a positive scale for each number of a state")
    if units.shape[1:] != (1 + len(centre),) or len(units) > MOST_UNITS:
        raise InputError(f"its units must be up to {MOST_UNITS} lists of {1 + len(centre)} numbers")
    band = check_count("band", record["band"], most=len(centre))
    counted = 1.0 - np.isin(np.arange(len(centre)), record.get("ignored", []))
    return Hinges(centre=centre, scale=scale, band=band, units=units, counted=counted)


def _read_table(record: Record, size: int, n_actions: int) -> tuple[Floats, Ints]:
    points, choices = weights_from_json(record["states"]), record["choices"]
    if points.shape != (len(choices), size) or set(choices) - set(range(n_actions)):
        raise InputError(f"each of its states must have {size} numbers, and a position in actions")
    return points, np.array(choices, np.int64)
