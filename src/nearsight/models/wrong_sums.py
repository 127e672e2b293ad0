"""Why a pair's probabilities do not sum to 1."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nearsight.core.aliases import Floats, Ints
from nearsight.core.errors import InputError
from nearsight.core.matching import spelling_hint

if TYPE_CHECKING:
    from nearsight.models.assembly import Pairs

# How far from 1 a sum of probabilities may be.
SUM_TOLERANCE = 0.005 + 1e-12
# The share by which a sum may miss 1 or 100, and still show which was meant.
ROUGH_TOLERANCE = 0.02


class WrongSumError(InputError):
    """A pair's probabilities do not sum to 1, for no cause that the model shows."""


def wrong_sum(pairs: Pairs, totals: Floats, rows: Ints) -> InputError:
    """Refuse the first of `rows`, with the likely cause if there is one."""
    fact = f"{pairs.describe(rows[0])} has probabilities that sum to {totals[rows[0]]:.6g}"
    if abs(np.median(totals[rows]) / 100 - 1) <= ROUGH_TOLERANCE:
        return InputError(f"{fact}; they look like percentages, so divide them by 100")
    message = f"{fact}; they must sum to 1, within 0.5%"
    hint = _transposition_hint(pairs, rows[0]) or _split_pair_hint(pairs, totals, rows)
    return InputError(message + hint) if hint else WrongSumError(message)


def _transposition_hint(pairs: Pairs, row: int) -> str:
    sums = (pairs.row_actions == pairs.row_actions[row]) @ pairs.transitions
    if sums.any() and (np.abs(sums[sums != 0] - 1) <= SUM_TOLERANCE).all():
        return (
            "; those into each next state do, so the matrix looks transposed: "
            "a row is the state that is left, and a column the next state"
        )
    return ""


def _split_pair_hint(pairs: Pairs, totals: Floats, rows: Ints) -> str:
    """Look for the rest of the first row's probability under another spelling of its pair."""
    first, others = rows[0], rows[1:]
    others = others[totals[others] + totals[first] <= 1 + SUM_TOLERANCE]
    for shared, varying, labels in (
        (pairs.row_states, pairs.row_actions, pairs.actions),
        (pairs.row_actions, pairs.row_states, pairs.states),
    ):
        own, siblings = varying[[first]], varying[others[shared[others] == shared[first]]]
        # The spelling that more pairs use is likelier to be the right one.
        rarer = np.bincount(varying)[siblings] < np.count_nonzero(varying == own)
        hint = spelling_hint(labels[siblings[rarer]], labels[own])
        if hint := hint or spelling_hint(labels[own], labels[siblings]):
            return hint
    return ""
