"""Logs written out row by row, or drawn from a model."""

import numpy as np

from nearsight import read_log
from nearsight.core.log import Log


def log_of(rows, *more_columns):
    """Read rows of state, action, reward and next state, followed by any columns named."""
    names = ["state", "action", "reward", "next_state", *more_columns]
    return read_log(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))


def sampled_log(model, samples, seed=0, *, vectors=False, noise=0.0):
    """Draw so many outcomes of each of a model's rows."""
    rng, rows = np.random.default_rng(seed), np.repeat(np.arange(model.n_rows), samples)
    limits = model.transitions.toarray().cumsum(axis=1)
    reached = (rng.random((len(rows), 1)) > limits[rows]).sum(axis=1)
    origins, destinations = model.row_states[rows], reached % model.n_states
    return Log(
        states=None if vectors else model.states,
        actions=model.actions,
        origins=origins[:, None] * 1.0 if vectors else origins,
        choices=model.row_actions[rows],
        rewards=model.rewards[rows] + noise * rng.normal(size=len(rows)),
        destinations=destinations[:, None] * 1.0 if vectors else destinations,
        terminated=reached == model.n_states,
    )
