"""What a given policy earns on a model, by each objective."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, partial
from itertools import repeat

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, Label
from nearsight.core.errors import InputError, UndefinedReturnError
from nearsight.core.model import Model
from nearsight.core.objectives import Objective
from nearsight.core.policy import Policy, rows_of_policy
from nearsight.core.results import Measures, Score
from nearsight.core.schedule import ScheduledPolicy, over_steps, scheduled_rows
from nearsight.core.statistics import exact_score
from nearsight.exact import backups
from nearsight.exact.backups import reduce_rows
from nearsight.exact.chains import Chain
from nearsight.exact.graphs import closed_classes, steps_to
from nearsight.exact.horizon import horizon_values

# A lap's gains and losses cancel if they agree to this share of their size.
_CANCELLING = 1e-12
# Visits at this discount show where a chain spends its time.
_SCOUTING_DISCOUNT = 1 - 1e-5
# A home that is this much rarer than another state of its class would cost as many digits.
_RAREST_HOME = 100
_MAX_MOVES = 4
# Two gains are equal if they agree to this share of their size.
_SAME_GAIN = 2e-13


def objective_values(
    model: Model, policy: Policy, objective: Objective, jobs: int = 1
) -> tuple[Floats, Floats | None]:
    """Return each state's value and, for the average reward, its relative value."""
    if objective.steps is not None:
        policy = over_steps(model, policy, objective.steps)
        if isinstance(policy, ScheduledPolicy):
            backwards = scheduled_rows(model, policy, objective.steps)
        else:
            backwards = repeat(rows_of_policy(model, policy), objective.steps)
        final = objective.final_rewards
        return horizon_values(model, backwards, objective.discount, final), None
    if objective.is_average:
        return policy_gains(model, rows_of_policy(model, policy), jobs=jobs)
    return policy_values(model, rows_of_policy(model, policy), objective.discount, jobs=jobs), None


def score_of_values(model: Model, values: Floats) -> Score:
    """Average a policy's true values over the start distribution."""
    # A state that no episode starts in counts for nothing, even if it is worth minus infinity.
    starts = model.start > 0
    return exact_score(float((model.start[starts] * values[starts]).sum()))


def policy_values(
    model: Model, rows: Ints, discount: float, *, jobs: int = 1, guess: Floats | None = None
) -> Floats:
    """Return the expected return from each state, to about the precision of floating point.

    At discount 1, a loop that pays nothing is worth 0, and a state that can reach a losing loop
    is worth minus infinity. A loop that gains, or whose total never settles, is refused.
    """
    chain = Chain.of(model, rows, float(discount), jobs)
    if guess is not None and not np.isfinite(guess).all():
        guess = None
    if discount < 1:
        return chain.values(guess)
    classes = closed_classes(chain.moves, chain.endings)
    trends = loop_trends(chain, classes)
    _refuse_loops_without_a_total(model, trends)
    doomed = np.isfinite(steps_to(chain.moves, trends < 0))
    return np.where(doomed, -np.inf, chain.stopped_at(doomed | (classes >= 0)).values(guess))


def loop_trends(chain: Chain, classes: Ints) -> Floats:
    """Return 1 in the closed classes that gain over time and -1 in those that lose.

    It is NaN where gains and losses cancel, and 0 in all other states.
    """
    looping = classes >= 0
    gains = np.isin(classes, classes[looping & (chain.rewards > 0)])
    losses = np.isin(classes, classes[looping & (chain.rewards < 0)])
    trends = gains.astype(float) - losses
    mixed = np.flatnonzero(gains & losses)
    if mixed.size:
        # A class has the sign of one lap, from any one of its states back to that state.
        _, firsts, class_of = np.unique(classes[mixed], return_index=True, return_inverse=True)
        homes, stops = mixed[firsts], ~(gains & losses)
        stops[homes] = True
        net = _lap_totals(chain, homes, stops)
        gross = _lap_totals(replace(chain, rewards=np.abs(chain.rewards)), homes, stops)
        trends[mixed] = np.where(np.abs(net) > _CANCELLING * gross, np.sign(net), np.nan)[class_of]
    return trends


def first_label(model: Model, marked: Bools) -> Label:
    """Return the label of the first marked state, as the user wrote it."""
    return model.states[marked][:1].tolist()[0]


def _lap_totals(chain: Chain, homes: Ints, stops: Bools) -> Floats:
    return chain.rewards[homes] + chain.moves[homes] @ chain.stopped_at(stops).values()


def _refuse_loops_without_a_total(model: Model, trends: Floats) -> None:
    for marked, error, fault in (
        (trends > 0, InputError, "keeps gaining, so its return is unbounded"),
        (
            np.isnan(trends),
            UndefinedReturnError,
            "gains and loses by turns, so its return is undefined",
        ),
    ):
        if marked.any():
            raise error(
                f"at discount 1 the policy never ends from state {first_label(model, marked)!r} "
                f"and {fault}; use a discount below 1"
            )


def policy_gains(
    model: Model, rows: Ints, *, jobs: int = 1, guess: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return each state's long-run reward per step, and its bias.

    The bias has mean 0 under the stationary distribution of each recurrent class. After an
    ending or in a terminal state, every step earns 0.
    """
    chain = Chain.of(model, rows, 1.0, jobs)
    return LongRun(chain).gains_and_bias(chain.rewards, guess)


def gain_changes(model: Model, gains: Floats) -> Floats:
    """Return how much each row changes the gain on average; exactly 0 if it is only rounding.

    Each next state's gain is compared before it is weighted by its probability, so that the
    least chance of ruin still counts.
    """
    if not np.ptp(gains):
        return -model.endings * gains[0]
    moves, own = model.transitions, gains[model.row_states]
    here, ahead = np.repeat(own, np.diff(moves.indptr)), gains[moves.indices]
    noise = _SAME_GAIN * (np.abs(here) + np.abs(ahead))
    weights = np.where(np.abs(ahead - here) > noise, moves.data, 0.0)
    changes = reduce_rows(np.add, weights * (ahead - here), moves.indptr) - model.endings * own
    # If some next states count as level, the others may have been balancing them.
    hidden = reduce_rows(np.add, (moves.data - weights) * np.abs(ahead - here), moves.indptr)
    noise = reduce_rows(np.add, weights * noise, moves.indptr) + hidden
    return np.where(np.abs(changes) > noise, changes, 0.0)


class LongRun:
    """A chain at discount 1, cut open at one home state in each of its recurrent classes.

    The visits between two returns home are in proportion to the stationary distribution, and the
    total of reward less gain on the way home is the bias, but for a constant in each class.
    """

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def gains_and_bias(self, rewards: Floats, guess: Floats | None = None) -> tuple[Floats, Floats]:
        """A `guess` at the bias may be off by any constant."""
        if "_cut" not in vars(self) and (found := self._by_sweeps(rewards, guess)):
            return found
        gains = self._limit(rewards)
        homes, homeward, _ = self._cut
        bias = homeward.total(np.where(homes, 0.0, rewards - gains))
        return gains, bias - self._limit(bias)

    def arrivals(self, start: Floats) -> Floats:
        """Return the expected visits to each state, up to the first that is recurrent."""
        recurrent = self._classes >= 0
        return start if recurrent.all() else self._chain.stopped_at(recurrent).visits(start)

    def shares(self, arrivals: Floats) -> Floats:
        return self._class_totals(arrivals) * self._cut[2]

    def _by_sweeps(self, rewards: Floats, guess: Floats | None) -> tuple[Floats, Floats] | None:
        """Follow a chain that mixes quickly: first for the rewards, then for the bias's mean."""
        chain = self._chain
        if len(rewards) <= backups.SMALL_STATES or chain.endings.any():
            return None
        zeros = np.zeros(len(rewards))
        if not (earned := chain.settle(rewards, zeros if guess is None else guess - guess.mean())):
            return None
        totals, least, greatest = earned
        if not (mixed := chain.settle(zeros, totals)):
            return None
        mean = mixed[0]
        # Equal changes prove one gain, but classes that share it may differ in their means.
        if np.ptp(mean) > 1e-11 * np.abs(totals).max():
            return None
        return zeros + (least + greatest) / 2, totals - mean.mean()

    def _limit(self, amounts: Floats) -> Floats:
        """Return the long-run mean of `amounts`, from each state."""
        homes, homeward, stationary = self._cut
        means, recurrent = self._class_totals(stationary * amounts), self._classes >= 0
        outcomes = np.append(means[recurrent], [0.0] if self._chain.endings.any() else [])
        if not np.ptp(outcomes):
            return np.full(len(means), outcomes[0])
        if recurrent.all():
            return means
        return np.where(recurrent, means, homeward.total(np.where(homes, means, 0.0)))

    @cached_property
    def _classes(self) -> Ints:
        """Each state's recurrent class, counted from 0; -1 for a transient state."""
        classes = closed_classes(self._chain.moves, self._chain.endings)
        recurrent = classes >= 0
        classes[recurrent] = np.unique(classes[recurrent], return_inverse=True)[1]
        return classes

    @cached_property
    def _cut(self) -> tuple[Bools, Chain, Floats]:
        """The homes, the chain that stops at them, and each class's stationary distribution."""
        chain, recurrent = self._chain, self._classes >= 0
        visits = recurrent.astype(float)
        if self._class_totals(visits).max() <= 1:
            return recurrent, chain.stopped_at(recurrent), visits
        visits = replace(chain, discount=_SCOUTING_DISCOUNT).visits(visits, precision=1e-2)
        for _ in range(_MAX_MOVES):
            homes = self._most_visited(visits)
            homeward, leaving = chain.stopped_at(homes), homes @ chain.moves
            visits = np.where(homes, 1.0, homeward.visits(leaving) * recurrent)
            if visits.max() <= _RAREST_HOME:
                break
        return homes, homeward, visits / np.where(recurrent, self._class_totals(visits), 1.0)

    def _most_visited(self, visits: Floats) -> Bools:
        most = np.zeros(self._classes.max() + 2)
        np.maximum.at(most, self._classes, visits)
        leaders = np.flatnonzero((self._classes >= 0) & (visits == most[self._classes]))
        marked = np.zeros(len(visits), bool)
        marked[leaders[np.unique(self._classes[leaders], return_index=True)[1]]] = True
        return marked

    def _class_totals(self, amounts: Floats) -> Floats:
        """Give each state the total over its class, or 0 if it is transient."""
        totals = np.bincount(self._classes + 1, amounts).astype(float)
        totals[0] = 0.0
        return totals[self._classes + 1]


def exact_measures(model: Model, policy: Policy, objective: Objective, jobs: int) -> Measures:
    """Score each measure as if it were the reward, but for final rewards."""
    policy, objective = (
        over_steps(model, policy, objective.steps),
        objective.with_final_rewards(None),
    )
    totals = {
        name: _total(replace(model, rewards=amounts), policy, objective, jobs)
        for name, amounts in model.measures.items()
    }
    scores = {name: exact_score(total) for name, total in totals.items()}
    return Measures(scores, partial(_ratio, totals))


def _total(model: Model, policy: Policy, objective: Objective, jobs: int) -> float:
    try:
        return score_of_values(model, objective_values(model, policy, objective, jobs)[0]).mean
    except InputError:  # At discount 1, it grows for ever in a loop.
        if model.rewards.min() < 0:
            return math.nan
        return -_total(replace(model, rewards=-model.rewards), policy, objective, jobs)


def _ratio(totals: dict[str, float], above: str, below: str) -> Score:
    return exact_score(totals[above] / totals[below] if totals[below] else math.nan)
