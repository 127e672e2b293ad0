"""Splitting a log into folds, and estimating what a policy earns from some of its rows."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple, Self

import numpy as np

from nearsight.core.aliases import Bools, Floats, Ints, Label
from nearsight.core.errors import InputError
from nearsight.core.objectives import Objective
from nearsight.core.policy import NO_ACTION, Policy, TabularPolicy
from nearsight.core.schedule import ScheduledPolicy
from nearsight.logs.counts import EVERY_ROW, Counts, Tally
from nearsight.logs.held_out_models import (
    HeldOutModel,
    LabelledModel,
    NeighbourModel,
    RewardProcess,
    Smoothing,
    values_over_steps,
)
from nearsight.logs.pessimism import noise_of, typical_discount
from nearsight.logs.provenance import fits_the_noise, shares_rows

FOLDS = 3
FEWEST_ROWS = 2 * FOLDS
# At discount 1, a policy that never ends is followed for so many steps, and for at least the
# longest episode and so many of the average length.
LEAST_CUTOFF, CUTOFF_EPISODES = 1000, 10


class Blocks:
    """Runs of adjacent rows that stay together when some rows of a log are split."""

    def __init__(self, pairs: Ints, opens: Bools) -> None:
        """`pairs` holds each row's pair, and `opens` marks the first row of each block."""
        firsts = np.flatnonzero(opens)
        self.lengths = np.diff(firsts, append=len(opens))
        self._openings = np.unique(pairs[firsts], return_inverse=True)[1]

    @classmethod
    def of(cls, tally: Tally, rows: Bools | slice, fewest: int) -> Self:
        """Keep whole episodes if there are so many, or else runs of up to √n rows."""
        log, opens = tally.log, _episode_openings(tally)[rows]
        if np.count_nonzero(opens) < fewest:
            # A row that does not go on from the one before has no reason to stay with it.
            opens[1:] |= log.origins[rows][1:] != log.destinations[rows][:-1]
            opens[:: math.isqrt(len(opens))] = True
        return cls(tally.row_pairs[rows], opens)

    def split(self, rng: np.random.Generator, n_folds: int = FOLDS) -> Ints:
        """Return the fold of each row.

        Blocks that open with the same pair go to the folds in turn, so that a table of a few
        samples for each pair gives every fold its share of them.
        """
        # The pairs take their turns at random too, or distinct openings would fix the split.
        turns = rng.permutation(self._openings.max() + 1)[self._openings]
        order = np.lexsort((rng.permutation(len(turns)), turns))
        folds = np.empty(len(order), np.int8)
        folds[order] = np.arange(len(order)) % n_folds
        return np.repeat(folds, self.lengths)


def starting_rows(tally: Tally) -> Bools:
    """Mark the rows that a score starts from: the first of each episode, or with few, all."""
    opens = _episode_openings(tally)
    return opens if np.count_nonzero(opens) >= FOLDS else np.ones(len(opens), bool)


def start_distribution(tally: Tally, starts: Bools) -> Floats:
    """Return each state's share of the states that some rows leave."""
    origins = tally.log.origins[starts]
    return np.bincount(origins, minlength=len(tally.states)) / len(origins)


def _episode_openings(tally: Tally) -> Bools:
    log = tally.log
    episodes = np.zeros(len(log), np.int8) if log.episodes is None else log.episodes
    return np.r_[True, episodes[1:] != episodes[:-1]]


class DecisionRule(NamedTuple):
    """Choices, and for how many steps of a horizon they hold. `NO_ACTION` marks no choice."""

    choices: Ints
    steps: int


class Evaluator:
    """A whole log and an objective, from which judges of policies are made out of any rows."""

    def __init__(self, whole: Counts, objective: Objective) -> None:
        self.whole, self.tally, self.objective = whole, whole.tally, objective
        if (size := len(self.tally.log)) < FEWEST_ROWS:
            raise InputError(
                f"the log has {size} transitions, too few to hold any out; "
                f"record at least {FEWEST_ROWS}"
            )
        self.blocks = Blocks.of(self.tally, EVERY_ROW, FOLDS)
        endings = int(whole.endings.sum() + (whole.moves @ self.tally.absorbing).sum())
        usual = CUTOFF_EPISODES * size // endings if endings else 0
        self.cutoff = max(LEAST_CUTOFF, int(self.blocks.lengths.max()), usual)
        self.starts = starting_rows(self.tally)

    def held_out(self, rows: Bools, start: Floats | None = None) -> "HeldOut":
        """Judge by some rows, from `start` or else from their own first states."""
        start = start_distribution(self.tally, rows & self.starts) if start is None else start
        return HeldOut(self, rows, start)

    @property
    def every_row(self) -> "HeldOut":
        return self.held_out(np.ones(len(self.tally.log), bool))

    def model(self, counts: Counts, start: Floats) -> HeldOutModel:
        if self.tally.points is not None:
            return NeighbourModel(counts, self.tally.points, start)
        return LabelledModel(counts, start, self._smoothing, self.objective)

    @cached_property
    def final_rewards(self) -> Floats:
        """What each of the log's states pays at the end of a horizon."""
        given = self.objective.final_rewards
        if not callable(given):
            return np.zeros(len(self.tally.states)) if given is None else given
        rewards = np.array([given(point) for point in np.asarray(self.tally.points)], float)
        if rewards.ndim != 1 or not np.isfinite(rewards).all():
            raise InputError("final_rewards must give one finite number for each state")
        return rewards

    @cached_property
    def _smoothing(self) -> Smoothing:
        return Smoothing.of(self.whole)


class HeldOut:
    """Some rows of a log, as the judge of policies that did not learn from them."""

    def __init__(self, evaluator: Evaluator, rows: Bools, start: Floats) -> None:
        self.evaluator, self.rows, self._start = evaluator, rows, start
        self.counts = evaluator.whole if rows.all() else evaluator.tally.count(rows)
        self.model = evaluator.model(self.counts, start)
        # Near planning discounts often give the same policy.
        self._known: dict[bytes, float] = {}

    def rules(self, policy: Policy | None) -> list[DecisionRule]:
        """Return a policy in the form that is judged. None is the recorded behaviour."""
        return decision_rules(
            policy, self.evaluator.tally, self.model.needed, self.evaluator.objective
        )

    def value(self, rules: Sequence[DecisionRule]) -> float:
        digest = sha256()
        for choices, steps in rules:
            digest.update(choices.tobytes() + steps.to_bytes(8))
        if (key := digest.digest()) not in self._known:
            self._known[key] = self._total(rules, self.model.chain, self.evaluator.final_rewards)
        return self._known[key]

    def unjudged_time(self, rules: Sequence[DecisionRule]) -> tuple[float, float]:
        """Return the steps in which these rows cannot judge a policy, and their share of all.

        Steps are weighed as the objective weighs rewards.
        """
        is_recorded_behaviour = all((choices == NO_ACTION).all() for choices, _ in rules)
        if is_recorded_behaviour or (unjudged := self._time_in(rules, self.model.unjudged)) <= 0:
            return 0.0, 0.0
        return unjudged, min(unjudged / self._time_in(rules), 1.0)

    def was_seen_by(self, policy: Policy | None) -> bool:
        """Tell whether a policy was learned from these rows, which must be the whole log."""
        if policy is None:
            return False
        if policy.learned_from is not None:
            return shares_rows(policy.learned_from, self.counts)
        if not (isinstance(self.model, LabelledModel) and isinstance(policy, TabularPolicy)):
            return False
        choices = self.rules(policy)[-1].choices
        discount = typical_discount(self.evaluator.objective)
        return fits_the_noise(self.counts, choices, self.model.values(choices, discount), discount)

    def pooled_errors(self, rules: Sequence[DecisionRule]) -> Floats:
        """Return each pair's part in a value's standard error, if it is as noisy as its state.

        The jackknife finds no doubt in a rare pair that happened to miss a rare event.
        """
        model, evaluator = self.model, self.evaluator
        if not isinstance(model, LabelledModel):
            return np.zeros(1)
        choices, objective = rules[-1].choices, evaluator.objective
        time = model.chain(choices).visits(model.start, typical_discount(objective))
        time *= self._time_in(rules) / time.sum()
        reach = time[:-1] * noise_of(evaluator.whole, objective).by_state
        weights = model.row_weights(choices) * np.sqrt(self.counts.visits)
        return reach[evaluator.tally.pair_states] * weights

    def jackknife(
        self, policies: Sequence[Sequence[DecisionRule]], groups: int, rng: np.random.Generator
    ) -> Floats:
        """Return values of shape (groups, policies), each without one group of the rows."""
        evaluator, blocks = self.evaluator, Blocks.of(self.evaluator.tally, self.rows, groups)
        groups, values = min(groups, len(blocks.lengths)), []
        membership = blocks.split(rng, groups)
        for group in range(groups if groups > 1 else 0):
            kept = self.rows.copy()
            kept[self.rows] = membership != group
            rest = evaluator.held_out(
                kept, None if (kept & evaluator.starts).any() else self._start
            )
            values.append([rest.value(rules) for rules in policies])
        return np.reshape(values, (len(values), len(policies)))

    def _time_in(
        self, rules: Sequence[DecisionRule], marked: Callable[[Ints], Bools] | None = None
    ) -> float:
        def timing(choices: Ints) -> RewardProcess:
            counted = marked(choices) if marked else np.ones(len(self.model.start), bool)
            return self.model.chain(choices).timing(counted)

        return self._total(rules, timing, np.zeros(len(self._start)))

    def _total(
        self, rules: Sequence[DecisionRule], chain: Callable[[Ints], RewardProcess], final: Floats
    ) -> float:
        objective, start = self.evaluator.objective, self.model.start
        if objective.steps is not None:
            chains = ((chain(choices), steps) for choices, steps in rules)
            paid = self.model.over_chain(final)
            return float(start @ values_over_steps(chains, objective.discount, paid))
        process = chain(rules[0].choices)
        if objective.is_average:
            return process.gain(start)
        if objective.discount == 1:
            return process.total(start, self.evaluator.cutoff, len(self.rows))
        return process.value(start, objective.discount)


def decision_rules(
    policy: Policy | None, tally: Tally, needed: Ints, objective: Objective
) -> list[DecisionRule]:
    """Ask a policy about the `needed` states, and return its rules from the last to the first.

    None is the recorded behaviour. Only a schedule, on a horizon, has more than one rule.
    """
    steps = objective.steps or 0
    if policy is None:
        return [DecisionRule(np.full(len(tally.states), NO_ACTION), steps)]
    if tally.points is not None:
        return [DecisionRule(_at_vectors(policy, tally, needed), steps)]
    if not (steps and isinstance(policy, ScheduledPolicy)):
        return [DecisionRule(_at_labels(policy, tally, needed), steps)]
    compact = np.min_scalar_type(-len(tally.actions))
    tables = (
        (TabularPolicy(policy.states, policy.action_labels, choices), length)
        for choices, length in policy.schedule.stretches_backwards(steps)
    )
    return [
        DecisionRule(_at_labels(table, tally, needed).astype(compact), length)
        for table, length in tables
    ]


def _at_labels(policy: Policy, tally: Tally, needed: Ints) -> Ints:
    states = tally.states
    if not isinstance(policy, TabularPolicy):
        actions = policy.actions(states[needed].tolist())
    elif policy.states is states and policy.action_labels is tally.actions:
        return policy.choices
    else:
        actions = list(map(policy.get, states[needed].tolist()))
    choices = np.full(len(states), NO_ACTION)
    choices[needed] = _positions(tally, actions)
    return choices


def _at_vectors(policy: Policy, tally: Tally, needed: Ints) -> Ints:
    if isinstance(policy, TabularPolicy):
        raise InputError(
            "the log's states are vectors, and this policy is a table of labelled states; "
            "use a policy from LSPI or FittedQIteration"
        )
    best, actions = policy._choices_at(np.asarray(tally.points)[needed], tally.log.components)
    choices = np.full(len(tally.states), NO_ACTION)
    choices[needed] = played = _positions(tally, actions)[best]
    if (played == NO_ACTION).any():
        raise InputError(
            f"the policy plays {actions[best[played.argmin()]]!r}, and the log only has the "
            f"actions {tally.actions.tolist()}"
        )
    return choices


def _positions(tally: Tally, actions: list[Label]) -> Ints:
    known = {action: position for position, action in enumerate(tally.actions.tolist())}
    return np.array([known.get(action, NO_ACTION) for action in actions], int)
