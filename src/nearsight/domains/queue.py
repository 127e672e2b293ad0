"""A single queue whose rate of service is chosen."""

import numpy as np

from nearsight.core.checks import check_count, check_fraction
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.domains.regular import check_size, regular_model

_SERVICE_RATES = (0.2, 0.35, 0.45, 0.6)


def queue(*, n_states: int = 100, arrival: float = 0.4) -> Model:
    """Trade the cost of waiting against that of fast service. The discount is 0.999.

    A state is the number of jobs, and an action is the probability that one leaves in this step:
    0.2, 0.35, 0.45 or 0.6. A step costs ``jobs / 100 + 6 * action**3``.

    Parameters
    ----------
    n_states
        One more than the most jobs that can wait. Further arrivals are turned away.
    arrival
        The probability that a job arrives instead, at most 0.4.
    """
    n_states = check_count("n_states", n_states, least=2)
    arrival = check_fraction("arrival", arrival)
    rates = np.array(_SERVICE_RATES)
    if arrival + rates.max() > 1:
        raise InputError(f"arrival must be at most 0.4, to leave room for service, got {arrival}")
    check_size("queue", 12 * n_states)
    jobs = np.arange(n_states)[:, None]
    return regular_model(
        np.clip(jobs[:, None] + [-1, 0, 1], 0, n_states - 1),
        np.column_stack([rates, 1 - (rates + arrival), np.full(len(rates), arrival)]),
        -(jobs / 100 + 6 * rates**3),
        actions=rates,
        discount=0.999,
    )
