"""The one way into `Model`: single transitions, then a row for each pair, then the checks.

Tables begin at `Transitions`, and arrays at `StateActionRows`. A search of a user's code checks its
rows as it goes, so it joins at `checked_model`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Bools, Floats, Ints, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import describe_pair, show, spelling_hint
from nearsight.core.model import ENDED, MOST_OUTCOMES, Model, Outcomes
from nearsight.core.notes import note
from nearsight.models.distinct_rows import number_rows
from nearsight.models.state_numbers import (
    SILENT_ROUNDING,
    SUM_TOLERANCE,
    start_distribution,
    terminal_mask,
)

# The share by which a sum may miss 1 or 100, and still show which was meant.
ROUGH_TOLERANCE = 0.02
# Sums this close to 1 are not rescaled, so the caller's matrix can be shared.
DOUBLE_ROUNDING = 1e-14
# The row that pays a terminal state's own reward belongs to no action.
_NO_ACTION = -1
_MOST_PAIRS_SHOWN = 4


class WrongSumError(InputError):
    """A pair's probabilities do not sum to 1, for no cause that the model shows."""


@dataclass(frozen=True, kw_only=True, eq=False)
class _Labelled:
    """What is carried unchanged through every stage. Most fields are those of `Model`.

    `state_rewards` is set where rewards were given by state alone, so terminal states have them.
    """

    states: Labels
    actions: Labels
    components: tuple[str, ...] | None = None
    state_order: Ints | None = None
    action_order: Ints | None = None
    cost_evidence: str | None = None
    unlisted_costs: str | None = None
    state_rewards: Floats | None = None
    duration: str | None = None

    def carried(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(_Labelled)}

    def show_pairs(self, states: Ints, actions: Ints) -> str:
        """List the first few of some pairs, given by their positions."""
        pairs = zip(states[:_MOST_PAIRS_SHOWN], actions, strict=False)
        shown = [describe_pair(self.states, state, self.actions, action) for state, action in pairs]
        more = len(states) - len(shown)
        return "; ".join(shown + [f"and {more:,} more"] * (more > 0))


@dataclass(frozen=True, kw_only=True, eq=False)
class Transitions(_Labelled):
    """One entry for each transition, in any order.

    Attributes
    ----------
    origins, choices, destinations
        Positions in `states` and `actions`. An entry that `ends` may have -1 for a destination.
    probabilities
        These are rates if `are_rates`.
    rewards, reward_rates
        What the transition pays, and what its pair accrues in a unit of time.
    measures
        Other amounts that the transition gives, by name.
    place
        Gives the words that locate an entry in its source.
    """

    origins: Ints
    choices: Ints
    destinations: Ints
    probabilities: Floats
    ends: Bools
    rewards: Floats | None = None
    reward_rates: Floats | None = None
    measures: Mapping[str, Floats] = field(default_factory=dict)
    are_rates: bool = False
    place: Callable[[int], str] = lambda _: "the table"

    @cached_property
    def grouped(self) -> tuple[Ints, Ints]:
        """The number of each entry's pair, and each pair's first entry."""
        return number_rows([self.origins, self.choices], [len(self.states), len(self.actions)])

    def describe(self, entry: int) -> str:
        return describe_pair(self.states, self.origins[entry], self.actions, self.choices[entry])

    def model(self, *, terminal: Any = None, start: Any = None) -> Model:
        """Build the model. `terminal` and `start` are as for `Model.from_arrays`."""
        rows = self.rows()
        if self.are_rates:
            jumps = np.bincount(self.grouped[0], self.probabilities)
            measures = {name: amounts * jumps for name, amounts in rows.measures.items()}
            rewards = rows.rewards * jumps + self._accruals()
            rows = uniformised(replace(rows, rewards=rewards, measures=measures))
        return rows.model(terminal=terminal, start=start)

    def rows(self) -> "StateActionRows":
        """Gather the entries of each pair into a row."""
        (pairs, firsts), ends, weights = self.grouped, self.ends, self.probabilities
        paid = np.zeros(len(pairs)) if self.rewards is None else self.rewards
        entries = (np.where(ends, 0, weights), (pairs, np.maximum(self.destinations, 0)))
        outcomes = durations = None
        if len(pairs) <= MOST_OUTCOMES:
            reached = np.where(ends, ENDED, self.destinations)
            outcomes = Outcomes(self.origins, self.choices, reached, weights, paid)
            if self.duration is not None:
                durations = outcomes._replace(rewards=self.measures[self.duration])
        return StateActionRows(
            **self.carried(),
            row_states=self.origins[firsts],
            row_actions=self.choices[firsts],
            transitions=csr_array(entries, shape=(len(firsts), len(self.states))),
            rewards=weighted_means(paid, weights, pairs, len(firsts)),
            endings=np.bincount(pairs[ends], weights[ends], len(firsts)).astype(np.float64),
            outcomes=outcomes,
            measures={
                name: weighted_means(amounts, weights, pairs, len(firsts))
                for name, amounts in self.measures.items()
            },
            durations=durations,
            place=lambda row: self.place(firsts[row]),
        )

    def _accruals(self) -> Floats | float:
        """Return what each pair earns in a unit of time, apart from its jumps."""
        pairs, firsts = self.grouped
        if self.reward_rates is None:
            return 0.0
        if (differs := self.reward_rates != self.reward_rates[firsts][pairs]).any():
            entry = int(differs.argmax())
            raise InputError(
                f"{self.place(entry)}: {self.describe(entry)} has another reward rate than before; "
                "it accrues while the state lasts, so repeat it on each of the pair's rows"
            )
        return self.reward_rates[firsts]


@dataclass(frozen=True, kw_only=True, eq=False)
class StateActionRows(_Labelled):
    """A row for each (state, action) pair, in any order and not yet checked.

    The fields are those of `Model`. `place` gives the words that locate a row in a table.
    """

    row_states: Ints
    row_actions: Ints
    transitions: csr_array
    rewards: Floats
    endings: Floats
    event_rate: float | None = None
    outcomes: Outcomes | None = None
    measures: Mapping[str, Floats] = field(default_factory=dict)
    durations: Outcomes | None = None
    place: Callable[[int], str] | None = None

    def describe(self, row: int) -> str:
        pair = describe_pair(self.states, self.row_states[row], self.actions, self.row_actions[row])
        return f"{self.place(row)}: {pair}" if self.place else pair

    def show(self, rows: Bools) -> str:
        return self.show_pairs(self.row_states[rows], self.row_actions[rows])

    def model(self, *, terminal: Any = None, start: Any = None) -> Model:
        """Drop unavailable and terminal rows, check and rescale the others, and sort them.

        The matrix is never edited, and is shared with the model when none of that changes it.
        """
        declared = terminal_mask(self.states, terminal)
        ignored = declared[self.row_states]
        wanted = ~ignored & ~np.isinf(self.rewards)
        totals = self.transitions @ np.ones(len(self.states)) + self.endings
        _check_signs(self, wanted)
        kept = wanted & (totals != 0)
        cost_evidence = _forbidding_cost(self, ~ignored & (totals != 0), kept)
        _check_rows(self, totals, kept)
        _note_unused_rewards(self, ignored, kept)
        order = _in_order(self, kept)
        checked = replace(
            self,
            row_states=self.row_states[order],
            row_actions=self.row_actions[order].astype(np.int32),
            transitions=_rescaled(self.transitions, order, totals[order]),
            rewards=self.rewards[order].copy(),
            endings=self.endings[order] / totals[order],
            measures={name: amounts[order] for name, amounts in self.measures.items()},
            cost_evidence=self.cost_evidence or cost_evidence,
        )
        return checked_model(checked, start_distribution(self.states, start), declared)


def checked_model(rows: StateActionRows, start: Floats, declared: Bools | None = None) -> Model:
    """Make a model of rows that are sorted and sum to 1. `declared` marks known terminal states."""
    row_counts = np.bincount(rows.row_states, minlength=len(rows.states))
    if (idle := row_counts == 0 if declared is None else (row_counts == 0) & ~declared).any():
        hint = spelling_hint(rows.states[idle], rows.states[~idle])
        note(f"these states have no actions, so they are terminal: {show(rows.states[idle])}{hint}")
    carried = rows.carried()
    state_rewards = carried.pop("state_rewards")
    model = Model(
        **carried,
        start=start,
        transitions=rows.transitions,
        rewards=rows.rewards,
        endings=rows.endings,
        first_row=np.concatenate([[0], np.cumsum(row_counts)]),
        row_actions=rows.row_actions,
        event_rate=rows.event_rate,
        outcomes=rows.outcomes,
        measures=rows.measures,
        durations=rows.durations,
    )
    return model if state_rewards is None else _with_terminal_rewards(model, state_rewards)


def uniformised(rows: StateActionRows) -> StateActionRows:
    """Turn the rates of continuous time into a chain that steps at the fastest pair's rate.

    The `transitions` and `endings` given are rates, and the `rewards` are per unit of time. Slower
    pairs stay put for the rest of their steps, and a pair with no rates stays put for ever.
    """
    rates = rows.transitions
    for given, starts in ((rates.data, rates.indptr), (rows.endings, None)):
        if not (given.min(initial=0) >= 0 and given.max(initial=0) < np.inf):
            entry = int(np.argmin((given >= 0) & (given < np.inf)))
            row = entry if starts is None else int(np.searchsorted(starts, entry, "right")) - 1
            raise InputError(
                f"{rows.describe(row)} has the rate {given[entry]}; "
                "rates must be finite, and 0 or more"
            )
    totals = rates @ np.ones(rates.shape[1]) + rows.endings
    event_rate = float(totals.max(initial=0)) or 1.0
    kind = rates.indptr.dtype
    one_a_row = rows.row_states.astype(kind), np.arange(len(totals) + 1, dtype=kind)
    steps = rates + csr_array((event_rate - totals, *one_a_row), shape=rates.shape, dtype=float)
    steps.data /= event_rate
    return replace(
        rows,
        transitions=steps,
        rewards=rows.rewards / event_rate,
        endings=rows.endings / event_rate,
        measures={name: amounts / event_rate for name, amounts in rows.measures.items()},
        event_rate=event_rate,
        outcomes=None,
    )


def outcomes_by_row(model: Model, outcomes: Outcomes) -> tuple[Ints, Outcomes]:
    """Return the outcomes that can occur in a model, after the row of each."""
    width = np.int64(len(model.actions) + 1)
    keys = model.row_states * width + model.row_actions
    wanted = outcomes.states * width + outcomes.actions
    rows = np.searchsorted(keys, wanted).clip(max=model.n_rows - 1)
    kept = (keys[rows] == wanted) & (outcomes.probabilities > 0)
    return rows[kept], Outcomes(*(column[kept] for column in outcomes))


def weighted_means(values: Floats, weights: Floats, groups: Ints, n_groups: int) -> Floats:
    """Average within groups, giving 0 to a group without weight."""
    with np.errstate(invalid="ignore", over="ignore"):
        sums = np.bincount(groups, np.where(weights > 0, weights * values, 0), n_groups)
        totals = np.bincount(groups, weights, n_groups)
        return np.divide(sums, totals, out=np.zeros(n_groups), where=totals > 0)


def _check_signs(rows: StateActionRows, wanted: Bools) -> None:
    probabilities = rows.transitions.data
    if probabilities.min(initial=0) >= 0:
        return
    entries = np.flatnonzero(~(probabilities >= 0))
    owners = np.searchsorted(rows.transitions.indptr, entries, side="right") - 1
    if wanted[owners].any():
        first = wanted[owners].argmax()
        raise InputError(
            f"{rows.describe(owners[first])} has the probability {probabilities[entries[first]]}; "
            "probabilities must be between 0 and 1"
        )


def _forbidding_cost(rows: StateActionRows, offered: Bools, kept: Bools) -> str | None:
    """Name an action that +inf forbids, which it can do only as a cost, and beside another."""
    infinite = np.flatnonzero(offered & (rows.rewards == np.inf))
    if not infinite.size:
        return None
    if (trapped := infinite[~np.isin(rows.row_states[infinite], rows.row_states[kept])]).size:
        raise InputError(
            f"{rows.describe(trapped[0])} has the reward inf, and the state has no other action; "
            "rewards and costs must be finite, but for those that forbid an action: -inf in both, "
            "or +inf among costs. If the state ends an episode, declare it terminal"
        )
    return f"{rows.describe(infinite[0])} has the reward inf, which makes sense only as a cost"


def _check_rows(rows: StateActionRows, totals: Floats, kept: Bools) -> None:
    if not kept.any():
        raise InputError("the model has no available action in any state")
    errors = np.where(kept, np.abs(totals - 1), 0)
    if (wrong := ~(errors <= SUM_TOLERANCE)).any():
        raise _wrong_sum(rows, totals, np.flatnonzero(wrong))
    if (wrong := kept & ~np.isfinite(rows.rewards)).any():
        raise InputError(
            f"{rows.describe(int(wrong.argmax()))} has the reward nan, or none; give it a number, "
            "or mark the action unavailable with -inf (among costs, +inf will do too)"
        )
    if rounded := np.count_nonzero(errors > SILENT_ROUNDING):
        note(
            f"probabilities were rescaled to sum to 1 in {rounded:,} of {kept.sum():,} rows; "
            f"the furthest summed to {totals[errors.argmax()]:.6g}"
        )


def _wrong_sum(rows: StateActionRows, totals: Floats, wrong: Ints) -> InputError:
    """Refuse the first of the `wrong` rows, with the likely cause if there is one."""
    fact = f"{rows.describe(wrong[0])} has probabilities that sum to {totals[wrong[0]]:.6g}"
    if abs(np.median(totals[wrong]) / 100 - 1) <= ROUGH_TOLERANCE:
        return InputError(f"{fact}; they look like percentages, so divide them by 100")
    message = f"{fact}; they must sum to 1, within 0.5%"
    incoming = (rows.row_actions == rows.row_actions[wrong[0]]) @ rows.transitions
    if incoming.any() and (np.abs(incoming[incoming != 0] - 1) <= SUM_TOLERANCE).all():
        return InputError(
            f"{message}; those into each next state do, so the matrix looks transposed: "
            "a row is the state that is left, and a column the next state"
        )
    hint = _split_pair_hint(rows, totals, wrong)
    return InputError(message + hint) if hint else WrongSumError(message)


def _split_pair_hint(rows: StateActionRows, totals: Floats, wrong: Ints) -> str:
    """Look for the rest of the first row's probability under another spelling of its pair."""
    first, others = wrong[0], wrong[1:]
    others = others[totals[others] + totals[first] <= 1 + SUM_TOLERANCE]
    for shared, varying, labels in (
        (rows.row_states, rows.row_actions, rows.actions),
        (rows.row_actions, rows.row_states, rows.states),
    ):
        own, siblings = varying[[first]], varying[others[shared[others] == shared[first]]]
        # The spelling that more pairs use is likelier to be the right one.
        rarer = np.bincount(varying)[siblings] < np.count_nonzero(varying == own)
        hint = spelling_hint(labels[siblings[rarer]], labels[own])
        if hint := hint or spelling_hint(labels[own], labels[siblings]):
            return hint
    return ""


def _note_unused_rewards(rows: StateActionRows, ignored: Bools, kept: Bools) -> None:
    if rows.state_rewards is not None or kept.all():
        return
    paying = np.isfinite(rows.rewards) & (rows.rewards != 0) & ~kept
    if (unpaid := paying & ignored).any():
        note(f"a terminal state earns nothing, so these rewards are not used: {rows.show(unpaid)}")
    if (empty := paying & ~ignored).any():
        note(f"these have a reward but no transitions, so they are unavailable: {rows.show(empty)}")


def _in_order(rows: StateActionRows, kept: Bools) -> Ints | slice:
    """Return the kept rows by state and then action, as a slice if that is all of them."""
    order = np.flatnonzero(kept)
    keys = rows.row_states[order].astype(np.int64) * len(rows.actions) + rows.row_actions[order]
    if (keys[1:] > keys[:-1]).all():
        return slice(None) if kept.all() else order
    ranks = np.argsort(keys, kind="stable")
    order, repeats = order[ranks], np.diff(keys[ranks]) == 0
    if repeats.any():
        raise InputError(f"{rows.describe(order[repeats.argmax()])} has two rows; keep one")
    return order


def _rescaled(matrix: csr_array, rows: Ints | slice, totals: Floats) -> csr_array:
    # A stored zero would count as an edge in the searches that discount 1 needs.
    if not (isinstance(rows, slice) and matrix.data.all()):
        matrix = matrix.copy() if isinstance(rows, slice) else matrix[rows]
        matrix.eliminate_zeros()
    if np.abs(totals - 1).max() <= DOUBLE_ROUNDING:
        return matrix
    scaled = np.repeat(totals, np.diff(matrix.indptr))
    np.divide(matrix.data, scaled, out=scaled)
    # Sorting shared indices in place would part them from the caller's probabilities.
    indices = matrix.indices if matrix.has_canonical_format else matrix.indices.copy()
    return csr_array((scaled, indices, matrix.indptr.copy()), shape=matrix.shape)


def _with_terminal_rewards(model: Model, rewards: Floats) -> Model:
    """Give each terminal state that has a reward one row, which pays it and ends the episode."""
    paying = model.terminal & np.isfinite(rewards) & (rewards != 0)
    if not paying.any():
        return model
    shown = show(model.states[paying])
    note(f"the reward of a terminal state is collected once, on arrival: {shown}")
    places, matrix = model.first_row[:-1][paying], model.transitions
    indptr = np.insert(matrix.indptr, places, matrix.indptr[places])
    shape = (len(indptr) - 1, model.n_states)
    return replace(
        model,
        transitions=csr_array((matrix.data, matrix.indices, indptr), shape=shape),
        rewards=np.insert(model.rewards, places, rewards[paying]),
        endings=np.insert(model.endings, places, 1.0),
        measures={name: np.insert(one, places, 0.0) for name, one in model.measures.items()},
        row_actions=np.insert(model.row_actions, places, _NO_ACTION),
        first_row=model.first_row + np.concatenate([[0], np.cumsum(paying)]),
    )
