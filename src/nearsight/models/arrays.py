"""The array layouts of pymdptoolbox and QuantEcon, turned into one sparse row for each pair."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from nearsight.core.aliases import Floats, Ints, Label
from nearsight.core.errors import InputError
from nearsight.core.labels import check_labels
from nearsight.core.matching import two_readings
from nearsight.core.notes import note
from nearsight.core.outcomes import MOST_OUTCOMES, Outcomes
from nearsight.models.assembly import Pairs
from nearsight.models.labelled_arrays import Arrays, without_labels
from nearsight.models.matrices import (
    Matrix,
    as_csr,
    as_floats,
    as_matrices,
    as_numbers,
    flat,
)

# A sparse matrix of any shape is free to make, but a model keeps several numbers for each row.
MAX_PAIRS = 200_000_000


class _Rows(NamedTuple):
    """A row for each pair. `paid` follows the matrix's entries, if each has its own reward."""

    matrix: csr_array
    states: Ints
    actions: Ints
    rewards: Floats
    paid: Floats | None = None
    state_rewards: Floats | None = None


def pairs_from_arrays(
    transitions: Any,
    rewards: Any,
    action_axis: int | None,
    indices: tuple[Any, Any],
    states: Iterable[Label] | None,
    actions: Iterable[Label] | None,
) -> Pairs:
    """Interpret the arguments of `Model.from_arrays`."""
    if action_axis not in (None, 0, 1, 2):
        raise InputError(f"action_axis must be 0, 1 or 2, got {action_axis!r}")
    given = without_labels(Arrays(transitions, rewards, action_axis, *indices, states, actions))
    rows = _rows_of(given)
    n_actions = int(rows.actions.max()) + 1
    outcomes = None
    if rows.paid is not None:
        owners = _entry_rows(rows.matrix)
        moves = (rows.matrix.indices, rows.matrix.data, rows.paid)
        outcomes = Outcomes(rows.states[owners], rows.actions[owners], *moves)
    return Pairs(
        states=check_labels("states", given.states, rows.matrix.shape[1]),
        actions=check_labels("actions", given.actions, n_actions),
        row_states=rows.states,
        row_actions=rows.actions,
        transitions=rows.matrix,
        rewards=rows.rewards,
        endings=np.zeros(len(rows.rewards)),
        outcomes=outcomes,
        state_rewards=rows.state_rewards,
    )


def _rows_of(given: Arrays) -> _Rows:
    transitions = as_matrices("transitions", given.transitions, masked=0.0)
    rewards = as_matrices("rewards", given.rewards, masked=-np.inf)
    shape = _shape(transitions)
    if len(shape) not in (2, 3) or 0 in shape:
        raise InputError(f"transitions must have 2 or 3 axes, none empty, got shape {shape}")
    _check_size(max(shape[-1], shape[0] * (min(shape[1:]) if len(shape) == 3 else 1)))
    if given.state_indices is not None or given.action_indices is not None:
        return _listed_pairs(transitions, rewards, given.state_indices, given.action_indices)
    if len(shape) == 2:
        return _stacked_pairs(transitions, rewards, given.action_axis)
    axis = _find_action_axis(transitions, given.action_axis)
    if axis == 0 and _is_listed_by_action(given, _shape(rewards), shape):
        rewards = np.transpose(rewards)
    return _pairs_by_action(transitions, rewards, axis)


def _is_listed_by_action(given: Arrays, shape: tuple[int, ...], layout: tuple[int, ...]) -> bool:
    """Tell whether the rewards are a list with a vector for each action, as the transitions are."""
    if shape != layout[:2] or not all(isinstance(part, list | tuple) for part in given[:2]):
        return False
    if shape[0] != shape[1] or all(hasattr(item, "shape") for item in given.rewards):
        return True
    by_action = hasattr(given.transitions[0], "shape")
    if not np.array_equal(given.rewards, np.transpose(given.rewards)):
        taken, other = ("action", "state") if by_action else ("state", "action")
        note(
            f"each list in rewards is taken as one {taken}'s; if it is one {other}'s, "
            "give an array of shape (states, actions)"
        )
    return by_action


def _listed_pairs(transitions: Any, rewards: Any, state_indices: Any, action_indices: Any) -> _Rows:
    shape = _shape(transitions)
    if len(shape) != 2 or state_indices is None or action_indices is None:
        raise InputError(
            "state_indices and action_indices go together, with one matrix that has a row for each"
        )
    row_states = _positions("state_indices", state_indices, shape[0], below=shape[1])
    row_actions = _positions("action_indices", action_indices, shape[0], below=MAX_PAIRS)
    return _one_matrix(transitions, rewards, row_states, row_actions)


def _stacked_pairs(transitions: Matrix, rewards: Any, action_axis: int | None) -> _Rows:
    n_rows, n_states = transitions.shape
    n_actions, left_over = divmod(n_rows, n_states)
    if left_over:
        raise InputError(
            f"transitions has {n_rows:,} rows, which is no multiple of its {n_states:,} states; "
            "give state_indices and action_indices to say which pair each row is"
        )
    if action_axis is None and min(n_states, n_actions) > 1:
        note("row s*A + a is taken as state s, action a; action_axis=1 confirms it, 0 is a*S + s")
    if action_axis == 0:
        row_actions, row_states = _grid(n_actions, n_states)
    else:
        row_states, row_actions = _grid(n_states, n_actions)
    return _one_matrix(transitions, rewards, row_states, row_actions)


def _one_matrix(transitions: Matrix, rewards: Any, row_states: Ints, row_actions: Ints) -> _Rows:
    matrix = as_csr(transitions)
    if _shape(rewards) == matrix.shape:
        expected, paid = _expected_rewards(matrix, rewards)
        return _Rows(matrix, row_states, row_actions, expected, paid)
    if _shape(rewards) in (row_states.shape, (*row_states.shape, 1)):
        return _Rows(matrix, row_states, row_actions, _dense(rewards).ravel())
    return _paid_by_pair(matrix, rewards, matrix.shape, (row_states, row_actions))


def _pairs_by_action(transitions: Any, rewards: Any, axis: int) -> _Rows:
    blocks = [as_csr(block) for block in _split(transitions, axis)]
    matrix, pairs = _interleave(blocks), _grid(blocks[0].shape[0], len(blocks))
    if _shape(rewards) != _shape(transitions):
        return _paid_by_pair(matrix, rewards, _shape(transitions), pairs)
    columns, paid = zip(*map(_expected_rewards, blocks, _split(rewards, axis)), strict=True)
    rows = _Rows(matrix, *pairs, np.stack(columns, axis=1).ravel())
    if matrix.nnz > MOST_OUTCOMES:
        return rows
    alike = zip(paid, blocks, strict=True)
    payments = [csr_array((own, block.indices, block.indptr), block.shape) for own, block in alike]
    return rows._replace(paid=_interleave(payments).data)


def _find_action_axis(transitions: Any, action_axis: int | None) -> int:
    shape = _shape(transitions)
    axes = (0, 1) if isinstance(transitions, list) else (0, 1, 2)
    fitting = [axis for axis in axes if len({*shape[:axis], *shape[axis + 1 :]}) == 1]
    if action_axis in fitting:
        return int(action_axis)
    if action_axis is not None or not fitting:
        raise InputError(
            f"transitions has shape {shape}; it must be (actions, states, states) with "
            "action_axis=0, (states, actions, states) with 1, or (states, states, actions) with 2"
        )
    if len(fitting) > 1 and shape[0] > 1 and not isinstance(transitions, list):
        raise two_readings(
            f"transitions of shape {shape}, with as many actions as states,",
            "it is (actions, states, states): give action_axis=0",
            "(states, actions, states): give 1. For (states, states, actions), give 2",
        )
    return fitting[0]


def _split(array: Any, axis: int) -> list[Matrix]:
    """Return the matrix of each action."""
    if not isinstance(array, list):
        return list(np.moveaxis(array, axis, 0))
    if axis == 0:
        return array
    by_state = _interleave([as_csr(matrix) for matrix in array])
    return [by_state[row : row + len(array)] for row in range(0, by_state.shape[0], len(array))]


def _interleave(blocks: list[csr_array]) -> csr_array:
    """Take one row from each block in turn. Stacking and then sorting would copy twice."""
    lengths = np.stack([np.diff(block.indptr) for block in blocks], axis=1)
    size = int(lengths.sum())
    indptr = np.zeros(lengths.size + 1, np.int32 if size < 2**31 else np.int64)
    np.cumsum(lengths, out=indptr[1:])
    data, indices = np.empty(size), np.empty(size, indptr.dtype)
    for turn, block in enumerate(blocks):
        shifts = indptr[turn : -1 : len(blocks)] - block.indptr[:-1]
        places = np.arange(block.nnz) + np.repeat(shifts, lengths[:, turn])
        data[places], indices[places] = block.data, block.indices
    return csr_array((data, indices, indptr), shape=(lengths.size, blocks[0].shape[1]))


def _expected_rewards(matrix: csr_array, rewards: Matrix) -> tuple[Floats, Floats | None]:
    """Average rewards over each row, and list them if they are few. Impossible ones are unread."""
    rows, possible = _entry_rows(matrix), matrix.data > 0
    paid = np.zeros(matrix.nnz)
    if possible.any():
        table = as_csr(rewards) if issparse(rewards) else rewards
        paid[possible] = table[rows[possible], matrix.indices[possible]]
    expected = weighted_means(paid, matrix.data, rows, matrix.shape[0])
    return expected, paid if matrix.nnz <= MOST_OUTCOMES else None


def _entry_rows(matrix: csr_array) -> Ints:
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def weighted_means(values: Floats, weights: Floats, groups: Ints, n_groups: int) -> Floats:
    """Average within groups, giving 0 to a group without weight."""
    with np.errstate(invalid="ignore", over="ignore"):
        sums = np.bincount(groups, np.where(weights > 0, weights * values, 0), n_groups)
        totals = np.bincount(groups, weights, n_groups)
        return np.divide(sums, totals, out=np.zeros(n_groups), where=totals > 0)


def _paid_by_pair(
    matrix: csr_array, rewards: Any, layout: tuple[int, ...], pairs: tuple[Ints, Ints]
) -> _Rows:
    states, actions = pairs
    shape, by_pair = _shape(rewards), (matrix.shape[1], int(actions.max()) + 1)
    if shape == by_pair:
        return _Rows(matrix, states, actions, _dense(rewards)[states, actions])
    if shape in (by_pair[:1], (by_pair[0], 1)):
        by_state = _dense(rewards).ravel()
        return _Rows(matrix, states, actions, by_state[states], state_rewards=by_state)
    hint = "; transpose it" if shape == by_pair[::-1] else ""
    raise InputError(
        f"rewards has shape {shape}; it must be {by_pair} for each state and action, "
        f"{by_pair[:1]} for each state, or {layout} for each transition{hint}"
    )


def _dense(array: Matrix) -> Floats:
    return as_floats("rewards", array.toarray() if issparse(array) else array)


def _shape(array: Matrix | list[Matrix]) -> tuple[int, ...]:
    return (len(array), *array[0].shape) if isinstance(array, list) else tuple(array.shape)


def _grid(outer: int, inner: int) -> tuple[Ints, Ints]:
    slow, fast = np.indices((outer, inner), np.int32).reshape(2, -1)
    return slow, fast


def _positions(name: str, given: Any, count: int, *, below: int) -> Ints:
    positions = flat(as_numbers(name, given))
    if positions.shape != (count,):
        raise InputError(f"{name} must have shape {(count,)}, one per row, got {positions.shape}")
    wrong = ~((positions >= 0) & (positions < below) & (positions == np.floor(positions)))
    if wrong.any():
        raise InputError(
            f"{name} must hold whole numbers from 0 to {below - 1:,}, got {positions[wrong][0]}"
        )
    return positions.astype(np.int32, copy=False)


def _check_size(n_pairs: int) -> None:
    if n_pairs > MAX_PAIRS:
        raise InputError(
            f"transitions has {n_pairs:,} states or state-action pairs; the limit is {MAX_PAIRS:,}"
        )
