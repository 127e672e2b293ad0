"""How much of what a labelled log shows is luck, and the penalty that guards against it."""

import math
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nearsight.core.aliases import Floats
from nearsight.core.objectives import Objective
from nearsight.core.policy import NO_ACTION
from nearsight.core.statistics import TIE
from nearsight.exact.evaluation import policy_values
from nearsight.logs.counts import Counts
from nearsight.logs.held_out_models import LabelledModel, Regularities

# LogNoise is measured on the recorded behaviour's values, which at discount 1 need not settle.
HIGHEST_DISCOUNT = 0.999
# Of the penalty that all of a state's actions share, this much is charged.
STATE_SHARE = 0.5
# A penalty falls as this power of the count: between a standard error's 1/2 and a prior's pull, 1.
COUNT_POWER = 0.75
# A state's own variance is steadied by so many transitions' worth of the whole log's.
STEADYING_VISITS = 5


class LogNoise(NamedTuple):
    """What the repeats of each pair say of a log's luck.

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


# Every trial of a search asks about the same few parts of a log.
_measured: WeakKeyDictionary[Counts, dict[float, LogNoise]] = WeakKeyDictionary()


def noise_of(counts: Counts, objective: Objective) -> LogNoise:
    known, discount = _measured.setdefault(counts, {}), typical_discount(objective)
    if discount not in known:
        known[discount] = _measure(counts, _behaviour_values(counts, objective, discount))
    return known[discount]


def typical_discount(objective: Objective) -> float:
    """Return a discount that looks about as far ahead as an average step of the objective."""
    highest = 1 - 2 / (objective.steps + 1) if objective.steps is not None else 1.0
    return min(objective.discount, highest, HIGHEST_DISCOUNT)


def penalised(counts: Counts, objective: Objective, strength: float) -> Counts:
    """Lower each pair's reward, the more the rarer the pair and the noisier its state.

    The mean penalty is given back, or the plan would seek an ending to be rid of it.
    """
    visits = np.maximum(counts.visits, 1)
    most = np.maximum(counts.most_visits, 1)[counts.tally.pair_states]
    noise, repeats = noise_of(counts, objective), counts.by_state(visits - 1)
    squares = repeats * noise.by_state**2 + STEADYING_VISITS * noise.deviation**2
    deviations = np.sqrt(squares / (repeats + STEADYING_VISITS))[counts.tally.pair_states]
    rarity = visits**-COUNT_POWER - (1 - STATE_SHARE) * most**-COUNT_POWER
    penalties = strength * deviations * rarity
    penalties -= np.average(penalties, weights=counts.visits)
    return replace(counts, rewards=counts.rewards - penalties * counts.visits)


def _behaviour_values(counts: Counts, objective: Objective, discount: float) -> Floats:
    """Return what reaching each state is worth, a step earlier, if the recorded behaviour acts."""
    size = len(counts.tally.states)
    model = LabelledModel(counts, np.zeros(size), Regularities(), objective)
    chain = model.chain(np.full(size, NO_ACTION)).model()
    values = discount * policy_values(chain, np.arange(size + 1), discount)
    return np.where(model.missing, values[-1], values[:-1])


def _measure(counts: Counts, values: Floats) -> LogNoise:
    log, rows = counts.tally.log, counts.rows
    pairs, visits = counts.tally.row_pairs[rows], np.maximum(counts.visits, 1)
    size, seen = len(pairs), np.count_nonzero(counts.visits)
    if size == seen:
        return LogNoise(0.0, 1.0, np.zeros(len(values)))

    def squares_within_pairs(amounts: Floats) -> Floats:
        errors = amounts - (np.bincount(pairs, amounts, len(visits)) / visits)[pairs]
        errors[np.abs(errors) <= TIE * np.abs(amounts).max()] = 0
        return np.bincount(pairs, errors**2, len(visits)).astype(float)

    def reliability(within: float, total: float) -> float:
        noise = within * seen / (size - seen)
        return float(1 - noise / max(total - within, noise)) if noise > 0 else 1.0

    ahead = np.where(log.terminated[rows], 0.0, values[log.destinations[rows]])
    # The same for an indicator of each destination is steadier, but blind to their likeness.
    outcomes = counts.outcomes()
    matches = float(outcomes.power(2).sum(axis=1) @ (1 / visits)) / size
    chance_matches = float((outcomes.sum(axis=0) ** 2).sum()) / size**2
    squares = squares_within_pairs(log.rewards[rows] + ahead)
    return LogNoise(
        math.sqrt(squares.sum() / (size - seen)),
        max(
            reliability(squares_within_pairs(ahead).sum() / size, float(ahead.var())),
            reliability(1 - matches, 1 - chance_matches),
        ),
        np.sqrt(counts.by_state(squares) / np.maximum(counts.by_state(visits - 1), 1)),
    )
