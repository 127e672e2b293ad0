"""The array layouts of pymdptoolbox and QuantEcon, turned into one sparse row for each pair."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import coo_array, csr_array, issparse

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.labels import check_labels, two_readings
from nearsight.core.model import MOST_OUTCOMES, Outcomes
from nearsight.core.notes import note
from nearsight.models.assembly import StateActionRows, weighted_means
from nearsight.models.labelled_arrays import Arrays, without_labels
from nearsight.models.state_numbers import as_floats, as_numbers, flat

# A sparse matrix of any shape is free to make, but a model keeps several numbers for each row.
MAX_PAIRS = 200_000_000
# The state and the action of each row.
_Pairs: TypeAlias = tuple[Ints, Ints]
# Dense or sparse.
Matrix: TypeAlias = Any


def rows_from_arrays(given: Arrays) -> StateActionRows:
    """Work out which layout the arrays have, and return a row for each pair."""
    if given.action_axis not in (None, 0, 1, 2):
        raise InputError(f"action_axis must be 0, 1 or 2, got {given.action_axis!r}")
    given = without_labels(given)
    transitions = _as_matrices("transitions", given.transitions, masked=0.0)
    rewards = _as_matrices("rewards", given.rewards, masked=-np.inf)
    shape = _shape(transitions)
    if len(shape) not in (2, 3) or 0 in shape:
        raise InputError(f"transitions must have 2 or 3 axes, none empty, got shape {shape}")
    if (size := max(shape[-1], shape[0] * (min(shape[1:]) if len(shape) == 3 else 1))) > MAX_PAIRS:
        raise InputError(
            f"transitions has {size:,} states or state-action pairs; the limit is {MAX_PAIRS:,}"
        )
    if given.state_indices is not None or given.action_indices is not None:
        rows = _of_one_matrix(transitions, rewards, _listed_pairs(given, shape))
    elif len(shape) == 2:
        rows = _of_one_matrix(transitions, rewards, _stacked_pairs(shape, given.action_axis))
    else:
        axis = _find_action_axis(transitions, given.action_axis)
        if axis == 0 and _is_listed_by_action(given, _shape(rewards), shape):
            rewards = np.transpose(rewards)
        rows = _of_action_matrices(transitions, rewards, axis)
    return replace(
        rows,
        states=check_labels("states", given.states, len(rows.states)),
        actions=check_labels("actions", given.actions, len(rows.actions)),
    )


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


def _listed_pairs(given: Arrays, shape: tuple[int, ...]) -> _Pairs:
    if len(shape) != 2 or given.state_indices is None or given.action_indices is None:
        raise InputError(
            "state_indices and action_indices go together, with one matrix that has a row for each"
        )
    return (
        _positions("state_indices", given.state_indices, shape[0], below=shape[1]),
        _positions("action_indices", given.action_indices, shape[0], below=MAX_PAIRS),
    )


def _stacked_pairs(shape: tuple[int, ...], action_axis: int | None) -> _Pairs:
    n_rows, n_states = shape
    n_actions, left_over = divmod(n_rows, n_states)
    if left_over:
        raise InputError(
            f"transitions has {n_rows:,} rows, which is no multiple of its {n_states:,} states; "
            "give state_indices and action_indices to say which pair each row is"
        )
    if action_axis is None and min(n_states, n_actions) > 1:
        note("row s*A + a is taken as state s, action a; action_axis=1 confirms it, 0 is a*S + s")
    return _grid(n_actions, n_states)[::-1] if action_axis == 0 else _grid(n_states, n_actions)


def _of_one_matrix(transitions: Matrix, rewards: Any, pairs: _Pairs) -> StateActionRows:
    matrix = _as_csr(transitions)
    if _shape(rewards) == matrix.shape:
        return _rows(matrix, pairs, *_expected_rewards(matrix, rewards))
    if _shape(rewards) in (matrix.shape[:1], (matrix.shape[0], 1)):
        return _rows(matrix, pairs, _dense(rewards).ravel())
    return _paid_by_pair(matrix, pairs, rewards, matrix.shape)


def _of_action_matrices(transitions: Any, rewards: Any, axis: int) -> StateActionRows:
    blocks = [_as_csr(block) for block in _split(transitions, axis)]
    matrix, pairs = _interleave(blocks), _grid(blocks[0].shape[0], len(blocks))
    if _shape(rewards) != _shape(transitions):
        return _paid_by_pair(matrix, pairs, rewards, _shape(transitions))
    columns, paid = zip(*map(_expected_rewards, blocks, _split(rewards, axis)), strict=True)
    expected = np.stack(columns, axis=1).ravel()
    if matrix.nnz > MOST_OUTCOMES:
        return _rows(matrix, pairs, expected)
    alike = zip(paid, blocks, strict=True)
    payments = [csr_array((own, block.indices, block.indptr), block.shape) for own, block in alike]
    return _rows(matrix, pairs, expected, _interleave(payments).data)


def _paid_by_pair(
    matrix: csr_array, pairs: _Pairs, rewards: Any, layout: tuple[int, ...]
) -> StateActionRows:
    shape, by_pair = _shape(rewards), (matrix.shape[1], int(pairs[1].max()) + 1)
    if shape == by_pair:
        return _rows(matrix, pairs, _dense(rewards)[pairs])
    if shape in (by_pair[:1], (by_pair[0], 1)):
        by_state = _dense(rewards).ravel()
        return replace(_rows(matrix, pairs, by_state[pairs[0]]), state_rewards=by_state)
    hint = "; transpose it" if shape == by_pair[::-1] else ""
    raise InputError(
        f"rewards has shape {shape}; it must be {by_pair} for each state and action, "
        f"{by_pair[:1]} for each state, or {layout} for each transition{hint}"
    )


def _rows(
    matrix: csr_array, pairs: _Pairs, rewards: Floats, paid: Floats | None = None
) -> StateActionRows:
    """Label the rows by numbers. `paid` follows the matrix's entries, if each has a reward."""
    states, actions = pairs
    outcomes = None
    if paid is not None:
        owners = _entry_rows(matrix)
        outcomes = Outcomes(states[owners], actions[owners], matrix.indices, matrix.data, paid)
    return StateActionRows(
        states=np.arange(matrix.shape[1]),
        actions=np.arange(actions.max() + 1),
        row_states=states,
        row_actions=actions,
        transitions=matrix,
        rewards=rewards,
        endings=np.zeros(len(rewards)),
        outcomes=outcomes,
    )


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
    by_state = _interleave([_as_csr(matrix) for matrix in array])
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
        table = _as_csr(rewards) if issparse(rewards) else rewards
        paid[possible] = table[rows[possible], matrix.indices[possible]]
    expected = weighted_means(paid, matrix.data, rows, matrix.shape[0])
    return expected, paid if matrix.nnz <= MOST_OUTCOMES else None


def _entry_rows(matrix: csr_array) -> Ints:
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def _dense(array: Matrix) -> Floats:
    return as_floats("rewards", array.toarray() if issparse(array) else array)


def _shape(array: Matrix | list[Matrix]) -> tuple[int, ...]:
    return (len(array), *array[0].shape) if isinstance(array, list) else tuple(array.shape)


def _grid(outer: int, inner: int) -> _Pairs:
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


def _as_matrices(name: str, given: Any, *, masked: float) -> Matrix | list[Matrix]:
    """Return an array, a sparse matrix or a list of matrices of one shape.

    Masked entries become `masked`. Where that is not 0, repeated entries cannot add up either.
    """
    if issparse(given):
        as_numbers(name, np.empty(0, given.dtype))
        if given.ndim > 2:
            raise InputError(f"sparse {name} must be one matrix, or a list with one per action")
        if masked:
            _check_no_repeats(name, given)
        return given
    is_sequence = isinstance(given, list | tuple) or (
        isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1
    )
    if not (is_sequence and any(getattr(item, "ndim", 0) == 2 for item in given)):
        return as_numbers(name, _unmasked(given, masked, _nested_shape(given)))
    matrices = [_as_matrices(name, item, masked=masked) for item in given]
    if len(shapes := {np.shape(matrix) for matrix in matrices}) > 1:
        raise InputError(f"the matrices in {name} must have one shape, got {sorted(shapes)}")
    return matrices


def _unmasked(given: Any, masked: float, shape: tuple[int, ...]) -> Any:
    """Fill in masked entries, and each None that stands for a whole row or matrix of `shape`."""
    if isinstance(given, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(given), masked, given.data)
    if given is None and shape:
        return np.full(shape, masked)
    if isinstance(given, list | tuple) and not set(map(type, given)) <= {int, float}:
        return [_unmasked(item, masked, shape[1:]) for item in given]
    return given


def _nested_shape(given: Any) -> tuple[int, ...]:
    """Return the shape of nested lists, of which some may be None."""
    if not isinstance(given, list | tuple):
        return getattr(given, "shape", ())
    inner = [()] if set(map(type, given)) <= {int, float} else map(_nested_shape, given)
    return (len(given), *max(inner, key=len))


def _check_no_repeats(name: str, matrix: Matrix) -> None:
    if getattr(matrix, "has_canonical_format", True):
        return
    entries = matrix.tocoo()
    # One sum gives both how often an entry is stored, and whether it is ever other than 0.
    tally = coo_array((1 + 1j * (entries.data != 0), entries.coords), shape=matrix.shape)
    tally.sum_duplicates()
    if (repeated := (tally.data.real > 1) & (tally.data.imag > 0)).any():
        entry = tuple(int(axis[repeated.argmax()]) for axis in tally.coords)
        raise two_readings(
            f"the entry {entry} of {name}, which the sparse matrix stores more than once,",
            "the values add up: call sum_duplicates() first",
            "each is the reward of one outcome: store their mean, once",
        )


def _as_csr(matrix: Matrix) -> csr_array:
    if not issparse(matrix):
        return csr_array(matrix.astype(np.float64, copy=False))
    # Compiled code trusts these indices, and SciPy's constructor does not check them.
    if matrix.format in ("csr", "csc") and matrix.nnz:
        width, used = matrix.shape[matrix.format == "csr"], matrix.indices[: matrix.nnz]
        if used.min() < 0 or used.max() >= width or (np.diff(matrix.indptr) < 0).any():
            raise InputError(f"a sparse matrix has indices outside its shape {matrix.shape}")
    # Sharing all three arrays or none keeps the caller's matrix whole if ours is ever sorted.
    return csr_array(matrix, dtype=np.float64, copy=matrix.dtype != np.float64)
