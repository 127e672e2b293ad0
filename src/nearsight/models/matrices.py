"""A caller's arrays, dense, sparse or masked, checked and seldom copied."""

from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import coo_array, csr_array, issparse

from nearsight.core.aliases import Floats
from nearsight.core.errors import InputError
from nearsight.core.matching import two_readings

# Dense or sparse.
Matrix: TypeAlias = Any


def as_floats(name: str, values: Any) -> Floats:
    """Require a rectangular array of real numbers."""
    return as_numbers(name, values).astype(np.float64, copy=False)


def as_numbers(name: str, values: Any) -> np.ndarray:
    """Like `as_floats`, but leave an array of narrow numbers as it is, to save memory."""
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of numbers") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, got {array.dtype}")
    return array


def flat(array: np.ndarray) -> np.ndarray:
    """Take a column of shape (N, 1) as the vector that it holds."""
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def as_matrices(name: str, given: Any, *, masked: float) -> Matrix | list[Matrix]:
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
        return as_numbers(name, _unmasked(given, masked))
    matrices = [as_matrices(name, item, masked=masked) for item in given]
    if len(shapes := {np.shape(matrix) for matrix in matrices}) > 1:
        raise InputError(f"the matrices in {name} must have one shape, got {sorted(shapes)}")
    return matrices


def _unmasked(given: Any, masked: float) -> Any:
    if isinstance(given, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(given), masked, given.data)
    if isinstance(given, list | tuple) and not set(map(type, given)) <= {int, float}:
        return [_unmasked(item, masked) for item in given]
    return given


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


def as_csr(matrix: Matrix) -> csr_array:
    if not issparse(matrix):
        return csr_array(matrix.astype(np.float64, copy=False))
    # Compiled code trusts these indices, and SciPy's constructor does not check them.
    if matrix.format in ("csr", "csc") and matrix.nnz:
        width, used = matrix.shape[matrix.format == "csr"], matrix.indices[: matrix.nnz]
        if used.min() < 0 or used.max() >= width or (np.diff(matrix.indptr) < 0).any():
            raise InputError(f"a sparse matrix has indices outside its shape {matrix.shape}")
    # Sharing all three arrays or none keeps the caller's matrix whole if ours is ever sorted.
    return csr_array(matrix, dtype=np.float64, copy=matrix.dtype != np.float64)
