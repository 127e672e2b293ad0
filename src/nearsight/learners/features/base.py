"""What all features offer, and the limits on their size."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nearsight.core.aliases import Floats, Ints, State
from nearsight.core.errors import InputError
from nearsight.core.records import Record

MAX_FEATURES = 10_000_000
MAX_ENTRIES = 100_000_000

Matrix: TypeAlias = Floats | csr_array
# An array of shape (n, dimensions), or n states of any type.
States: TypeAlias = Sequence[State] | NDArray[Any]


class Features(ABC):
    """Settings that turn a state into a vector. Subclasses are frozen dataclasses.

    Call `_fit` first: the other methods belong to the object that it returns.
    """

    def _fit(self, states: States) -> Self:
        """Fix whatever the settings leave open, such as ranges, on a sample of states."""
        return self

    def _reads_numbers(self) -> bool:
        """Whether `_function` needs a state that NumPy can turn into an array of floats."""
        return False

    def _record(self) -> Record:
        """Describe fitted features in a saved policy. Those that need a user's code are refused."""
        raise InputError(
            "a policy whose features come from a function cannot be saved, because a file holds no "
            "code; make it the features of the Simulator, or use built-in features or a table"
        )

    @abstractmethod
    def _matrix(self, states: States) -> Matrix:
        """Return one float64 row for each state; sparse if the features are."""

    @abstractmethod
    def _function(self) -> Callable[[State], Floats]:
        """Return a function from one state to its dense row, which Numba may be able to compile."""


def check_size(name: str, n_features: int, entries: int = 0) -> None:
    """Refuse too many features, or a matrix that would store too many numbers."""
    if n_features > MAX_FEATURES:
        raise InputError(f"{name} would have over {MAX_FEATURES:,} features; use coarser ones")
    if entries > MAX_ENTRIES:
        raise InputError(
            f"{name} would store {entries:,} numbers and the limit is {MAX_ENTRIES:,}; "
            "use fewer features, or sparse ones such as Bins"
        )


def indicator_matrix(columns: Ints, n_features: int) -> csr_array:
    """Put a 1 in each column that a row of `columns` lists; a negative column stands for none."""
    listed = columns >= 0
    starts = np.concatenate([[0], listed.sum(axis=1).cumsum()])
    shape = (len(columns), n_features)
    return csr_array((np.ones(starts[-1]), columns[listed], starts), shape=shape)
