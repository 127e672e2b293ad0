"""Least squares that survives badly scaled, duplicated and unused features.

Also the steps by which relative values are fitted, where only differences of value settle.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from nearsight.core.aliases import Bools, Floats
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.solver import Run
from nearsight.learners.features import Matrix

# A square matrix of this side takes 134 MB, and seconds to factorise.
MAX_COUPLED_FEATURES = 4096
# Directions weaker than this share of the strongest are taken for rounding error.
RANK_TOLERANCE = 1e-12
# Whole steps would swing for ever on a periodic chain. Shorter ones have the same fixed point.
STEP_SHARE = 0.8


class Projection(NamedTuple):
    """Unweighted least squares on the rows of a matrix, by way of a few coordinates."""

    coordinates: Callable[[Floats], Floats]
    weights_at: Callable[[Floats], Floats]
    values_at: Callable[[Floats], Floats]

    def weights(self, targets: Floats) -> Floats:
        return self.weights_at(self.coordinates(targets))

    def values(self, targets: Floats) -> Floats:
        return self.values_at(self.coordinates(targets))


def projection_onto(matrix: Matrix) -> Projection:
    """Factorise a matrix once, for many targets."""
    if isinstance(matrix, np.ndarray):
        basis, to_weights = _orthonormalise(matrix)
        return Projection(lambda targets: targets @ basis, to_weights.__matmul__, basis.__matmul__)
    whitener = _sparse_whitener(matrix)
    inverse_gram, transposed = whitener @ whitener.T, matrix.T
    return Projection(
        lambda targets: inverse_gram @ (transposed @ targets), np.array, matrix.__matmul__
    )


def least_norm_solution(gram: Floats, moments: Floats) -> Floats:
    """Solve normal equations, leaving at zero the directions that the data do not determine.

    Equations that have overflowed give NaN, for the caller to report as divergence.
    """
    if not (np.isfinite(gram).all() and np.isfinite(moments).all()):
        return np.full(len(moments), np.nan)
    whitener = _whitener(gram)
    return whitener @ (moments @ whitener)


def check_coupled(n_features: int) -> None:
    """Refuse more features than a dense least-squares system can hold."""
    if n_features > MAX_COUPLED_FEATURES:
        raise InputError(
            f"least squares is limited to {MAX_COUPLED_FEATURES:,} features (but for OneHot and "
            f"Bins on a model), got {n_features:,}; use coarser ones"
        )


def _reciprocal(sizes: Floats) -> Floats:
    return np.divide(1.0, sizes, out=np.zeros(len(sizes)), where=sizes > 0)


def _orthonormalise(matrix: Floats) -> tuple[Floats, Floats]:
    """Return an orthonormal basis of the columns, and W such that ``matrix @ W`` is that basis."""
    check_coupled(matrix.shape[1])
    scales = _reciprocal(np.abs(matrix).max(axis=0))
    left, strengths, right = np.linalg.svd(matrix * scales, full_matrices=False)
    kept = strengths > RANK_TOLERANCE * strengths[0]
    return left[:, kept], scales[:, None] * right[kept].T / strengths[kept]


def _whitener(gram: Floats) -> Floats:
    """Return W such that ``W.T @ gram @ W`` is an identity of the largest size."""
    scales = _reciprocal(np.sqrt(gram.diagonal()))
    strengths, directions = np.linalg.eigh(gram * scales * scales[:, None])
    kept = strengths > RANK_TOLERANCE * strengths[-1]
    return scales[:, None] * directions[:, kept] / np.sqrt(strengths[kept])


def _sparse_whitener(matrix: csr_array) -> Matrix:
    sizes = np.sqrt(matrix.power(2).sum(axis=0))
    if np.diff(matrix.indptr).max() <= 1 or not sizes.any():
        return diags_array(_reciprocal(sizes), format="csr")
    check_coupled(matrix.shape[1])
    return _whitener((matrix.T @ matrix).toarray())


def has_relative_values(model: Model, run: Run, acting: Bools | None = None) -> bool:
    """An ending is worth 0, and so fixes the level of all other values.

    `acting` marks the states that have a value, if features give one to some that have no rows.
    """
    if not run.is_relative:
        return False
    stuck = model.terminal if acting is None else ~acting
    return not (model.endings.any() or stuck[model.transitions.indices].any())


def relative_step(errors: Floats) -> Floats:
    """Turn one-step errors into a change of relative values. Their mean is the reward per step."""
    return STEP_SHARE * (errors - errors.mean())
