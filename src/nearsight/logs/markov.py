"""Checking that a log is Markov as it was read.

Given the state and the action, the reward and the ending should not depend on the previous action,
the step or the period. Where they plainly do, the rows may mean something else: the rewards may be
a row late, the endings a time limit, or the process may have drifted. If that would change the
answer, we ask, and name the setting of `read_log` for each reading.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, xlogy

from nearsight.core.aliases import Bools, Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import counted
from nearsight.core.log import Log
from nearsight.core.notes import note
from nearsight.core.objectives import Objective
from nearsight.core.statistics import TIE
from nearsight.logs.counts import Counts, Tally
from nearsight.logs.episodes import ending_rows, episode_steps, follows_on, periods_of, rows_of
from nearsight.logs.pessimism import typical_discount
from nearsight.models.distinct_rows import number_rows

SAMPLE_ROWS = 100_000
# A dependence is plain if its log-likelihood ratio exceeds what chance gives by so many nats and
# standard deviations, and if it explains this share of the uncertainty in the smaller group.
NATS, DEVIATIONS, EXPLAINED = 7.0, 4.0, 0.05
# It changes the policy if another action is better by so many standard errors, in so many rows.
STANDARD_ERRORS, SHARE_OF_ROWS = 2.0, 0.05
_NEARLY_ALWAYS = 0.9
_SHUFFLED_PAIRS, _COMMONEST_ACTIONS, _SWEEPS, _FEWEST_EPISODES = 5000, 4, 300, 5

_ARRIVAL = "each reward was earned by the action a row above it: give --reward-row arrival"
_ACTS_LATE = "each row shows the state that its action led to: give --action-row arrival"
_ADD_ACTION = "the previous action matters: give --add-to-state previous-action"
_ADD_STEP = "the step matters: give --add-to-state step"


class Dependence(NamedTuple):
    """A plain dependence in words, the readings that would explain it, and whether to ask."""

    finding: str
    readings: list[str]
    matters: bool


def check_markov(log: Log, objective: Objective) -> None:
    """Ask about a dependence that would change the policy, and note one that would not."""
    if "assume_markov" in log.settled or (steps := episode_steps(log)) is None:
        return
    found = list(MarkovTest(log, steps, min(typical_discount(objective), 0.99)).dependences())
    if serious := [one for one in found if one.matters]:
        readings = dict.fromkeys(reading for one in serious for reading in one.readings)
        raise InputError(
            f"in this log {serious[0].finding}, which the state and action do not explain. "
            f"Either {'; or '.join(readings)}; or the log will do as it is: give --assume-markov "
            "(in Python these are settings of read_log, such as assume_markov=True)"
        )
    if found:
        note(
            f"in this log {found[0].finding}, which the state and action do not explain; "
            "that does not seem to change the best policy, but the scores may be off"
        )


class MarkovTest:
    """A sample of a log's rows, each with what came before it."""

    def __init__(self, log: Log, steps: Ints, discount: float) -> None:
        rows = np.arange(len(log))
        if len(log) > SAMPLE_ROWS:
            rows = np.unique(np.random.default_rng(0).integers(len(log), size=SAMPLE_ROWS))
        follows, periods = follows_on(log), periods_of(log)
        self.log, self.discount = rows_of(log, rows), discount
        self.steps, self.last_step = steps[rows], int(steps.max())
        self.ages = None if periods is None else periods.max() - periods[rows]
        self.previous = np.where(follows[rows], log.choices[rows - 1], -1)
        self.previous_states, self.ended = log.origins[rows - 1], ending_rows(log)[rows]
        # Vectors do not repeat, so their rows are grouped by the action alone.
        self.tally = None if log.states is None else Tally(self.log)
        self.pairs = self.log.choices if self.tally is None else self.tally.row_pairs
        # Within one episode, the visit that ends it or moves on for good is always a pair's last.
        episodes = np.cumsum(steps == 0)[rows]
        met = np.bincount(
            self.pairs[number_rows([self.pairs, episodes], [len(log), len(log) + 1])[1]]
        )
        self.recurs = met[self.pairs] >= min(_FEWEST_EPISODES, episodes.max())
        self.outcomes = {
            "the reward": self._above_mean(self.log.rewards),
            "the chance of ending": self.ended & self.recurs,
        }

    def dependences(self) -> Iterator[Dependence]:
        """Yield those found. A slip of recording explains all else, so it comes alone."""
        if slip := self._time_limit() or self._shifted_rows() or self._late_rewards():
            yield slip
        elif self.tally is not None:
            yield from self._on_previous_action()
            yield from self._on_step()
            yield from self._on_period()

    def _time_limit(self) -> Dependence | None:
        last, ended = self.steps == self.last_step, self.ended
        if "time_limit" in self.log.settled or not (
            ended[last].all() and self._sets_apart(ended, last)
        ):
            return None
        length = self.last_step + 1
        readings = [
            "only the recording stops there: give --time-limit truncated",
            "they really end there: give --time-limit terminated --add-to-state step",
        ]
        return Dependence(f"every episode that lasts {length:,} steps ends there", readings, True)

    def _shifted_rows(self) -> Dependence | None:
        """Look for rewards that the row above predicts better than their own state and action.

        In a Markov log nothing from the past can do that.
        """
        log, rows = self.log, self.previous >= 0
        if self.tally is None or not rows.any():
            return None
        suspects = {}
        if self._may_be_late():
            suspects[_ARRIVAL] = self.previous
        if log.is_panel and "action_row" not in log.settled:
            suspects[_ACTS_LATE] = log.choices
        # Ranks keep a few large rewards from deciding the matter.
        _, codes, counts = np.unique(log.rewards[rows], return_inverse=True, return_counts=True)
        ranks = (counts.cumsum() - counts / 2)[codes]
        own, gains = _squared_errors(self.pairs[rows], ranks), {}
        for reading, actions in suspects.items():
            columns = [self.previous_states[rows], actions[rows]]
            pairs = number_rows(columns, [len(self.tally.states), len(log.actions)])[0]
            gain = own - _squared_errors(pairs, ranks)
            if gain.mean() > max(
                EXPLAINED * own.mean(), DEVIATIONS * gain.std() / len(gain) ** 0.5
            ):
                gains[reading] = gain.mean()
        if not gains:
            return None
        readings = sorted(gains, key=gains.__getitem__, reverse=True)
        return Dependence("the reward follows from the row above", [*readings, _ADD_ACTION], True)

    def _late_rewards(self) -> Dependence | None:
        first, unpaid = self.steps == 0, self.log.rewards == 0
        if not (self._may_be_late() and unpaid[first].all()):
            return None
        if self.tally is None:
            is_plain = unpaid[~first].mean() < 0.1 and self._sets_apart(unpaid, first)
        else:
            splits = [(self.previous == action, self.previous >= 0) for action in self._common()]
            is_plain = self._sets_apart(unpaid, first) or any(
                self._strength(self.outcomes["the reward"], *split) for split in splits
            )
        finding = "each episode's first reward is 0, and the others depend on the step before"
        return Dependence(finding, [_ARRIVAL, _ADD_ACTION], True) if is_plain else None

    def _on_previous_action(self) -> Iterator[Dependence]:
        known = self.previous >= 0
        for name, outcome in self.outcomes.items():
            groups = [self.previous == action for action in self._common()]
            if plain := [group for group in groups if self._strength(outcome, group, known)]:
                readings, matters = [_ADD_ACTION], any(map(self._changes_policy, plain))
                if name == "the reward" and self._may_be_late():
                    readings.insert(0, _ARRIVAL)
                yield Dependence(f"{name} depends on the previous action", readings, matters)

    def _on_step(self) -> Iterator[Dependence]:
        if np.count_nonzero(self.steps == 0) < 2:
            return  # In one long run, the step is the period.
        for name, outcome in self.outcomes.items():
            cuts = {1, self.last_step, *_deciles(self.steps)}
            if cut := self._best_cut(outcome, self.steps, cuts):
                finding = f"{name} changes after an episode's first {counted(cut, 'step')}"
                yield Dependence(finding, [_ADD_STEP], self._changes_policy(self.steps < cut))

    def _on_period(self) -> Iterator[Dependence]:
        if (ages := self.ages) is None:
            return
        moves = {"the next state": self._above_mean(self.log.destinations) & self.recurs}
        for name, outcome in (self.outcomes | moves).items():
            if cut := self._best_cut(outcome, ages, _deciles(ages)):
                finding = f"{name} is different in the last {counted(cut, 'period')}"
                reading = f"things have changed since the start: give --last-periods {cut}"
                yield Dependence(finding, [reading], self._changes_policy(ages < cut))
                return

    def _may_be_late(self) -> bool:
        """Only a panel has a row after an ending, on which that step's reward could be."""
        log = self.log
        return "reward_row" not in log.settled and (log.is_panel or not log.terminated.any())

    def _common(self) -> Ints:
        return np.argsort(-np.bincount(self.log.choices), kind="stable")[:_COMMONEST_ACTIONS]

    def _above_mean(self, amounts: Floats | Ints) -> Bools:
        means = np.bincount(self.pairs, amounts) / np.maximum(np.bincount(self.pairs), 1)
        return amounts > means[self.pairs] + TIE * np.abs(amounts).max()

    def _strength(self, outcome: Bools, group: Bools, among: Bools | slice = slice(None)) -> float:
        return dependence(self.pairs[among], outcome[among], group[among])

    def _best_cut(self, outcome: Bools, amounts: Ints, cuts: set[int]) -> int:
        """Return the cut of `amounts` on which the outcome depends most plainly, or 0."""
        strengths = {0: 0.0} | {cut: self._strength(outcome, amounts < cut) for cut in sorted(cuts)}
        return max(strengths, key=strengths.__getitem__)

    def _sets_apart(self, outcome: Bools, group: Bools) -> bool:
        """Whether the outcome depends on the group, which no component of a vector gives away."""
        if not self._strength(outcome, group):
            return False
        for points in (self.log.origins, self.log.destinations) if self.tally is None else ():
            own, others = points[group], points[~group]
            among = (others >= own.min(axis=0)) & (others <= own.max(axis=0))
            if (among.sum(axis=0) < len(own) / 2)[np.ptp(points, axis=0) > 0].any():
                return False
        return True

    def _changes_policy(self, group: Bools) -> bool:
        tally = Tally(self.log)
        plan = _plan(tally.count(), self.discount, np.zeros(len(tally.states)))
        return any(self._overrules(tally.count(rows), *plan) for rows in (group, ~group))

    def _overrules(self, other: Counts, values: Floats, planned: Ints) -> bool:
        """Whether by other counts, the plan for the log as it was read is clearly not the best."""
        values = _plan(other, self.discount, values)[0]
        means, squares = other.backups(values, self.discount)
        states, visits = other.tally.pair_states, np.maximum(other.visits, 1)
        variances = other.by_state(squares) / np.maximum(other.by_state(visits - 1), 1)
        chosen = planned[states]
        errors = np.sqrt(variances[states] * (1 / visits + 1 / visits[chosen]))
        leads = means - means[chosen] - STANDARD_ERRORS * errors
        is_better = (leads > TIE * np.abs(means).max()) & (visits > 1) & (visits[chosen] > 1)
        overruled = other.by_state(other.visits)[other.by_state(is_better) > 0]
        return bool(overruled.sum() > SHARE_OF_ROWS * other.visits.sum())


def ends_for_a_reason(log: Log) -> bool:
    """Tell whether the endings follow from what happened, as mere breaks in a record would not.

    Those in a labelled state that is never left do not count, since they need no mark.
    """
    stops = log.terminated
    if log.states is None:
        last = log.destinations[stops]
        beyond = ((last < log.origins.min(axis=0)) | (last > log.origins.max(axis=0))).any(axis=1)
        return bool(beyond.sum() >= max(_FEWEST_EPISODES, len(last) / 2))
    rows = np.isin(log.destinations, log.origins)
    if not (stops := stops[rows]).any():
        return False
    for groups in (Tally(log).row_pairs[rows], log.destinations[rows], log.choices[rows]):
        visits, stopped = np.bincount(groups), np.bincount(groups, stops).astype(int)
        always = stopped >= np.maximum(_NEARLY_ALWAYS * visits, _FEWEST_EPISODES)
        chances = bdtrc(stopped[always] - 1, visits[always], stops.mean())
        if (len(visits) * chances < np.exp(-NATS)).any():
            return True
    return False


def dependence(pairs: Ints, outcome: Bools, group: Bools) -> float:
    """Return how plainly an outcome depends on a group within each pair, in nats, or else 0.

    This is a G-test of conditional independence. Most pairs are too rare for its chi-squared
    limit, so its mean and variance are those that shuffling the rows of each pair would give.
    """
    cells = np.bincount(4 * pairs + 2 * group + outcome, minlength=4 * pairs.max(initial=0) + 4)
    cells = cells.reshape(-1, 2, 2)
    cells = cells[(cells.sum(axis=1).min(axis=1) > 0) & (cells.sum(axis=2).min(axis=1) > 0)]
    rows = cells.sum(axis=(1, 2))
    hits, members = cells[:, :, 1].sum(axis=1), cells[:, 1].sum(axis=1)
    uncertainty = _entropy(hits, rows)

    def explained(shared: Ints) -> Floats:
        return uncertainty - _entropy(shared, members) - _entropy(hits - shared, rows - members)

    if (seen := explained(cells[:, 1, 1]).sum()) < NATS:
        return 0.0
    shape = (np.clip(_SHUFFLED_PAIRS // len(rows), 4, 200), len(rows))
    chance = explained(np.random.default_rng(0).hypergeometric(hits, rows - hits, members, shape))
    excess = seen - chance.mean(axis=0).sum()
    is_sure = excess > NATS + DEVIATIONS * np.sqrt(chance.var(axis=0, ddof=1).sum())
    is_large = excess > EXPLAINED * uncertainty @ (np.minimum(members, rows - members) / rows)
    return float(excess) if is_sure and is_large else 0.0


def _squared_errors(groups: Ints, amounts: Floats) -> Floats:
    """Predict each amount by the others of its group, steadied by the mean of all."""
    totals, sizes = np.bincount(groups, amounts)[groups], np.bincount(groups)[groups]
    return (amounts - (totals - amounts + amounts.mean()) / sizes) ** 2


def _entropy(hits: Ints, rows: Ints) -> Floats:
    """Return the nats that it takes to say which of so many rows are hits."""
    return xlogy(rows, rows) - xlogy(hits, hits) - xlogy(rows - hits, rows - hits)


def _deciles(amounts: Ints) -> set[int]:
    return set(np.quantile(amounts, np.arange(1, 10) / 10).astype(int).tolist())


def _plan(counts: Counts, discount: float, values: Floats) -> tuple[Floats, Ints]:
    """Return rough optimal values and each state's best pair. Unseen states keep their `values`."""
    states, seen = counts.tally.pair_states, counts.by_state(counts.visits) > 0
    for _ in range(_SWEEPS):
        totals = counts.rewards + discount * (counts.moves @ values)
        means = np.where(counts.visits > 0, totals / np.maximum(counts.visits, 1), -np.inf)
        values = np.where(seen, -np.inf, values)
        np.maximum.at(values, states, means)
    best, pairs = np.zeros(len(values), int), np.flatnonzero(means == values[states])
    best[states[pairs]] = pairs
    return values, best
