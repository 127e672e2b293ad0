"""From the rates of continuous time to the probabilities of equal steps."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.errors import InputError
from nearsight.models.assembly import Pairs


def uniformised(pairs: Pairs) -> tuple[Pairs, float]:
    """Return the pairs of a chain that steps at the fastest pair's rate, and that rate.

    The `transitions` and `endings` given are rates. The `rewards` given are per unit of time:
    what accrues, plus each jump's rate times its reward. Slower pairs stay put for the rest of
    their steps, and a pair with no rates stays put for ever.
    """
    rates = pairs.transitions
    _check_rates(pairs)
    totals = rates @ np.ones(rates.shape[1]) + pairs.endings
    event_rate = float(totals.max(initial=0)) or 1.0
    kind = rates.indptr.dtype
    one_a_row = pairs.row_states.astype(kind), np.arange(len(totals) + 1, dtype=kind)
    steps = rates + csr_array((event_rate - totals, *one_a_row), shape=rates.shape, dtype=float)
    steps.data /= event_rate
    rewards, endings = pairs.rewards / event_rate, pairs.endings / event_rate
    return replace(pairs, transitions=steps, rewards=rewards, endings=endings), event_rate


def _check_rates(pairs: Pairs) -> None:
    matrix = pairs.transitions
    for rates, starts in ((matrix.data, matrix.indptr), (pairs.endings, None)):
        if not (rates.min(initial=0) >= 0 and rates.max(initial=0) < np.inf):
            entry = int(np.argmin((rates >= 0) & (rates < np.inf)))
            row = entry if starts is None else int(np.searchsorted(starts, entry, "right")) - 1
            raise InputError(
                f"{pairs.describe(row)} has the rate {rates[entry]}; "
                "rates must be finite, and 0 or more"
            )
