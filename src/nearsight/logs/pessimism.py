"""How noisy a labelled log is, and the penalties that keep a plan off rare pairs and states."""

import math
from typing import NamedTuple

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.objectives import Objective
from nearsight.core.policy import NO_ACTION
from nearsight.logs.counts import Counts
from nearsight.logs.held_out_models import LabelledModel, Smoothing

# Noise is measured on the recorded behaviour's values, which at discount 1 need not settle.
HIGHEST_DISCOUNT = 0.999
# Of the penalty that all of a state's actions share, this much is charged.
STATE_SHARE = 0.5
# A penalty falls as this power of the count: between a standard error's 1/2 and a prior's pull, 1.
COUNT_POWER = 0.75
# A state's own variance is steadied by so many transitions' worth of the whole log's.
STEADYING_VISITS = 5


class LogNoise(NamedTuple):
    """How much the outcomes of a pair vary from one visit to the next.

    Attributes
    ----------
    deviation
        The standard deviation of a step's reward plus the value of where it leads.
    reliability
        The share of the variance between pairs, in the value of where they lead, that is real.
        Shrinking those values by it, as James and Stein would, lowers the discount by as much.
    by_state
        The deviation within the pairs of each state.
    """

    deviation: float
    reliability: float
    by_state: Floats


def noise_of(counts: Counts, objective: Objective) -> LogNoise:
    discount = typical_discount(objective)
    if (key := ("noise", discount)) not in counts.measured:
        counts.measured[key] = _measure(counts, _behaviour_values(counts, objective, discount))
    return counts.measured[key]


def typical_discount(objective: Objective) -> float:
    """Return a discount that looks about as far ahead as an average step of the objective."""
    highest = 1 - 2 / (objective.steps + 1) if objective.steps is not None else 1.0
    return min(objective.discount, highest, HIGHEST_DISCOUNT)


def rarity_penalties(counts: Counts, objective: Objective) -> Floats:
    """Return a penalty for each pair, the greater the rarer the pair and the noisier its state.

    They are shifted to a mean of 0, or a plan would seek an ending to be rid of them.
    """
    visits = np.maximum(counts.visits, 1)
    most = np.maximum(counts.most_visits, 1)[counts.tally.pair_states]
    noise, repeats = noise_of(counts, objective), counts.by_state(visits - 1)
    squares = repeats * noise.by_state**2 + STEADYING_VISITS * noise.deviation**2
    deviations = np.sqrt(squares / (repeats + STEADYING_VISITS))[counts.tally.pair_states]
    penalties = deviations * (visits**-COUNT_POWER - (1 - STATE_SHARE) * most**-COUNT_POWER)
    return penalties - np.average(penalties, weights=counts.visits)


def unknown_state_costs(counts: Counts, objective: Objective, planning_discount: float) -> Floats:
    """Return each pair's total cost of its moves to states that these counts never leave.

    A model gives such a state the value 0, which would attract a plan wherever rewards are costs.
    So it is valued as the worst state is under the recorded behaviour, if that is lower.
    """
    arrivals = counts.moves @ counts.unknown.astype(float)
    if not arrivals.any() or counts.rewards.min() >= 0:
        return np.zeros(len(arrivals))

    def worst_value(discount: float) -> float:
        if (key := ("worst", discount)) not in counts.measured:
            counts.measured[key] = min(_behaviour_values(counts, objective, discount).min(), 0)
        return counts.measured[key]

    # Where no state is worse than an ending, one solve serves all the trials of a search.
    typical = typical_discount(objective)
    return -arrivals * (worst_value(typical) and worst_value(min(planning_discount, typical)))


def _behaviour_values(counts: Counts, objective: Objective, discount: float) -> Floats:
    """Return what reaching each state is worth, a step earlier, if the recorded behaviour acts."""
    size = len(counts.tally.states)
    model = LabelledModel(counts, np.zeros(size), Smoothing(), objective)
    return discount * model.values(np.full(size, NO_ACTION), discount)


def _measure(counts: Counts, values: Floats) -> LogNoise:
    visits = np.maximum(counts.visits, 1)
    size, seen = int(counts.visits.sum()), np.count_nonzero(counts.visits)
    if size == seen:
        return LogNoise(0.0, 1.0, np.zeros(len(values)))

    def reliability(within: float, total: float) -> float:
        noise = within * seen / (size - seen)
        return float(1 - noise / max(total - within, noise)) if noise > 0 else 1.0

    ahead = counts.ahead(values)
    # The same for an indicator of each destination is steadier, but blind to their likeness.
    outcomes = counts.outcomes()
    matches = float(outcomes.power(2).sum(axis=1) @ (1 / visits)) / size
    chance_matches = float((outcomes.sum(axis=0) ** 2).sum()) / size**2
    squares = counts.backups(values, 1.0)[1]
    return LogNoise(
        math.sqrt(squares.sum() / (size - seen)),
        max(
            reliability(counts.moments(ahead)[1].sum() / size, float(ahead.var())),
            reliability(1 - matches, 1 - chance_matches),
        ),
        np.sqrt(counts.by_state(squares) / np.maximum(counts.by_state(visits - 1), 1)),
    )
