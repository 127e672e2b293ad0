"""The checks that every model passes, wherever it came from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.aliases import Bools, Floats, Ints, Label, Labels
from nearsight.core.errors import InputError
from nearsight.core.labels import NOT_FOUND, LabelIndex, describe_pair, find_states, show
from nearsight.core.matching import spelling_hint
from nearsight.core.notes import note
from nearsight.core.outcomes import Outcomes
from nearsight.models.matrices import as_floats, flat
from nearsight.models.wrong_sums import SUM_TOLERANCE, wrong_sum

# How far from 1 a sum of probabilities may be without a note, and without rescaling.
_SINGLE_ROUNDING = 1e-6
_DOUBLE_ROUNDING = 1e-14
# The row that pays a terminal state's own reward belongs to no action.
_NO_ACTION = -1
_MOST_PAIRS_SHOWN = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Pairs:
    """A row for each (state, action) pair, in any order and not yet checked.

    The fields are those of `Model`. `place` gives the words that locate a row in its source.
    `state_rewards` is set where rewards were given by state alone, so terminal states have them.
    """

    states: Labels
    actions: Labels
    row_states: Ints
    row_actions: Ints
    transitions: csr_array
    rewards: Floats
    endings: Floats
    place: Callable[[int], str] | None = None
    components: tuple[str, ...] | None = None
    state_order: Ints | None = None
    action_order: Ints | None = None
    outcomes: Outcomes | None = None
    state_rewards: Floats | None = None
    cost_evidence: str | None = None

    def describe(self, row: int) -> str:
        pair = describe_pair(self.states, self.row_states[row], self.actions, self.row_actions[row])
        return f"{self.place(row)}: {pair}" if self.place else pair

    def show(self, rows: Ints) -> str:
        """List the first few of some rows' pairs."""
        first, more = rows[:_MOST_PAIRS_SHOWN], len(rows) - _MOST_PAIRS_SHOWN
        pairs = zip(self.row_states[first], self.row_actions[first], strict=True)
        shown = [describe_pair(self.states, state, self.actions, action) for state, action in pairs]
        return "; ".join(shown + [f"and {more:,} more"] * (more > 0))


def model_fields(pairs: Pairs, *, terminal: Any, start: Any) -> dict[str, Any]:
    """Drop unavailable and terminal rows, check and rescale the others, and group them by state.

    The matrix is never edited, and is shared with the model when none of that changes it.
    """
    declared = _terminal_mask(pairs.states, terminal)
    wanted = ~declared[pairs.row_states] & ~np.isinf(pairs.rewards)
    totals = pairs.transitions @ np.ones(len(pairs.states)) + pairs.endings
    _check_signs(pairs, wanted)
    kept = wanted & (totals != 0)
    cost_evidence = _forbidding_cost(pairs, ~declared[pairs.row_states] & (totals != 0), kept)
    _check_rows(pairs, totals, kept)
    _note_unused_rewards(pairs, declared, totals)
    rows = _in_order(pairs, kept)
    totals = totals[rows]
    row_counts = np.bincount(pairs.row_states[rows], minlength=len(pairs.states))
    fields = {
        "states": pairs.states,
        "actions": pairs.actions,
        "start": start_distribution(pairs.states, start),
        "transitions": _rescaled(pairs.transitions, rows, totals),
        "rewards": pairs.rewards[rows].copy(),
        "endings": pairs.endings[rows] / totals,
        "first_row": np.concatenate([[0], np.cumsum(row_counts)]),
        "row_actions": pairs.row_actions[rows].astype(np.int32),
        "components": pairs.components,
        "state_order": pairs.state_order,
        "action_order": pairs.action_order,
        "outcomes": pairs.outcomes,
        "cost_evidence": pairs.cost_evidence or cost_evidence,
    }
    if (stranded := (row_counts == 0) & ~declared).any():
        strays = pairs.states[stranded]
        hint = spelling_hint(strays, pairs.states[~stranded])
        note(f"these states have no actions, so they are terminal: {show(strays)}{hint}")
    if pairs.state_rewards is not None:
        fields |= _with_final_rewards(fields, np.where(row_counts == 0, pairs.state_rewards, 0))
    return fields


def _forbidding_cost(pairs: Pairs, offered: Bools, kept: Bools) -> str | None:
    """Name an action that +inf forbids, which it can do only as a cost, and beside another."""
    rows = np.flatnonzero(offered & (pairs.rewards == np.inf))
    if not rows.size:
        return None
    if (trapped := rows[~np.isin(pairs.row_states[rows], pairs.row_states[kept])]).size:
        raise InputError(
            f"{pairs.describe(trapped[0])} has the reward inf, and the state has no other action; "
            "rewards and costs must be finite, but for those that forbid an action: -inf in both, "
            "or +inf among costs. If the state ends an episode, declare it terminal"
        )
    return f"{pairs.describe(rows[0])} has the reward inf, which makes sense only as a cost"


def _note_unused_rewards(pairs: Pairs, declared: Bools, totals: Floats) -> None:
    if pairs.state_rewards is not None:
        return
    paying, ignored = np.isfinite(pairs.rewards) & (pairs.rewards != 0), declared[pairs.row_states]
    if (rows := np.flatnonzero(paying & ignored)).size:
        note(f"a terminal state earns nothing, so these rewards are not used: {pairs.show(rows)}")
    if (rows := np.flatnonzero(paying & ~ignored & (totals == 0))).size:
        note(f"these have a reward but no transitions, so they are unavailable: {pairs.show(rows)}")


def _with_final_rewards(fields: dict[str, Any], rewards: Floats) -> dict[str, Any]:
    """Give each terminal state that has a reward one row, which pays it and ends the episode."""
    paying = np.isfinite(rewards) & (rewards != 0)
    if not paying.any():
        return {}
    shown = show(fields["states"][paying])
    note(f"the reward of a terminal state is collected once, on arrival: {shown}")
    places, moves = fields["first_row"][:-1][paying], fields["transitions"]
    indptr = np.insert(moves.indptr, places, moves.indptr[places])
    shape = (len(indptr) - 1, len(rewards))
    return {
        "transitions": csr_array((moves.data, moves.indices, indptr), shape=shape),
        "rewards": np.insert(fields["rewards"], places, rewards[paying]),
        "endings": np.insert(fields["endings"], places, 1.0),
        "row_actions": np.insert(fields["row_actions"], places, _NO_ACTION),
        "first_row": fields["first_row"] + np.concatenate([[0], np.cumsum(paying)]),
    }


def start_distribution(states: Labels, start: Any) -> Floats:
    """Turn a label, a mapping or an array into a probability for each state. None is uniform."""
    if start is None:
        return np.full(len(states), 1 / len(states))
    if isinstance(start, tuple) and LabelIndex(states).find(start) == NOT_FOUND:
        start = list(start)
    if isinstance(start, Label):
        start = {start: 1.0}
    if isinstance(start, Mapping) or hasattr(start, "items"):  # a pandas Series has labels too
        named = dict(start.items())
        chances = as_floats("start", list(named.values()))
        positions = find_states(states, list(named), role="start")
    else:
        chances, positions = (
            flat(as_floats("start", np.ma.filled(start, 0))),
            np.arange(len(states)),
        )
    if chances.shape != positions.shape:
        raise InputError(
            f"start must hold one probability for each of {len(positions):,} states, "
            f"got shape {chances.shape}; or give one label, or a mapping from labels"
        )
    if (wrong := ~(chances >= 0)).any():
        state = show(states[positions[wrong][:1]])
        raise InputError(f"start gives state {state} the probability {chances[wrong][0]}")
    total = chances.sum()
    if abs(total - 1) > SUM_TOLERANCE:
        raise InputError(f"the probabilities of start sum to {total:.6g}; they must sum to 1")
    if abs(total - 1) > _SINGLE_ROUNDING:
        note(f"the probabilities of start sum to {total:.6g}, and were rescaled")
    return np.bincount(positions, chances, len(states)) / total


def _terminal_mask(states: Labels, terminal: Any) -> Bools:
    mask = np.zeros(len(states), bool)
    if terminal is None:
        return mask
    if hasattr(terminal, "items"):  # flags by label, in a mapping or a pandas Series
        named = dict(terminal.items())
        if all(isinstance(flag, bool | np.bool_) for flag in named.values()):
            is_numbered = list(named) == list(range(len(states))) and states.dtype.kind != "i"
            terminal = list(named.values()) if is_numbered else [*filter(named.get, named)]
    if isinstance(terminal, np.ndarray):
        terminal = flat(terminal)
    flags = np.asarray(terminal, object)
    if flags.shape == mask.shape and all(isinstance(flag, bool | np.bool_) for flag in flags):
        return flags.astype(bool)
    if flags.shape == mask.shape and len(mask) > 2 and all(flag in (0, 1) for flag in flags):
        raise InputError("terminal looks like a mask of 0s and 1s; give booleans, or only labels")
    mask[find_states(states, terminal, role="terminal")] = True
    return mask


def _check_signs(pairs: Pairs, wanted: Bools) -> None:
    chances = pairs.transitions.data
    if chances.min(initial=0) >= 0:
        return
    entries = np.flatnonzero(~(chances >= 0))
    rows = np.searchsorted(pairs.transitions.indptr, entries, side="right") - 1
    if wanted[rows].any():
        first = wanted[rows].argmax()
        raise InputError(
            f"{pairs.describe(rows[first])} has the probability {chances[entries[first]]}; "
            "probabilities must be between 0 and 1"
        )


def _check_rows(pairs: Pairs, totals: Floats, kept: Bools) -> None:
    if not kept.any():
        raise InputError("the model has no available action in any state")
    errors = np.where(kept, np.abs(totals - 1), 0)
    if (wrong := ~(errors <= SUM_TOLERANCE)).any():
        raise wrong_sum(pairs, totals, np.flatnonzero(wrong))
    if (wrong := kept & ~np.isfinite(pairs.rewards)).any():
        row = int(wrong.argmax())
        raise InputError(
            f"{pairs.describe(row)} has the reward nan, or none; give it a number, "
            "or mark the action unavailable with -inf (among costs, +inf will do too)"
        )
    if rounded := np.count_nonzero(errors > _SINGLE_ROUNDING):
        note(
            f"probabilities were rescaled to sum to 1 in {rounded:,} of {kept.sum():,} rows; "
            f"the furthest summed to {totals[errors.argmax()]:.6g}"
        )


def _in_order(pairs: Pairs, kept: Bools) -> Ints | slice:
    rows = np.flatnonzero(kept)
    keys = pairs.row_states[rows].astype(np.int64) * len(pairs.actions) + pairs.row_actions[rows]
    if (keys[1:] > keys[:-1]).all():
        return slice(None) if kept.all() else rows
    order = np.argsort(keys, kind="stable")
    rows, repeats = rows[order], np.diff(keys[order]) == 0
    if repeats.any():
        raise InputError(f"{pairs.describe(rows[repeats.argmax()])} has two rows; keep one")
    return rows


def _rescaled(matrix: csr_array, rows: Ints | slice, totals: Floats) -> csr_array:
    # A stored zero would count as an edge in the searches that discount 1 needs.
    if not (isinstance(rows, slice) and matrix.data.all()):
        matrix = matrix.copy() if isinstance(rows, slice) else matrix[rows]
        matrix.eliminate_zeros()
    if np.abs(totals - 1).max() <= _DOUBLE_ROUNDING:
        return matrix
    chances = np.repeat(totals, np.diff(matrix.indptr))
    np.divide(matrix.data, chances, out=chances)
    # Sorting shared indices in place would part them from the caller's probabilities.
    indices = matrix.indices if matrix.has_canonical_format else matrix.indices.copy()
    return csr_array((chances, indices, matrix.indptr.copy()), shape=matrix.shape)
