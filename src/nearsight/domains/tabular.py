"""The built-in models in which every action has the same number of outcomes in every state."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nearsight.core.aliases import Floats, Ints, Labels, Rng
from nearsight.core.checks import check_count, check_fraction
from nearsight.core.errors import InputError
from nearsight.core.model import Model
from nearsight.core.solver import root_seed

_HEADINGS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
_SERVICE_RATES = (0.2, 0.35, 0.45, 0.6)
# Drawing in blocks keeps the peak memory near that of the finished model.
_BLOCK_TRANSITIONS = 2**18
MAX_TRANSITIONS = 200_000_000


def chain_walk(*, n_states: int = 50, success: float = 0.9) -> Model:
    """Walk "left" or "right" along a line on which two states pay 1. The discount is 0.9.

    The paying states lie a fifth of the way in from each end: 9 and 40 of 50, or 1 and 2 of 4.

    Parameters
    ----------
    n_states
        The length of the line. A step off either end stays in place.
    success
        The probability of stepping the chosen way rather than the other.
    """
    n_states = check_count("n_states", n_states, least=4)
    success = check_fraction("success", success)
    _check_size("chain walk", 4 * n_states)
    states = np.arange(n_states)[:, None]
    inset = max(1, n_states // 5 - 1)
    return _regular_model(
        np.clip(states[:, None] + [-1, 1], 0, n_states - 1),
        np.array([[success, 1 - success], [1 - success, success]]),
        np.isin(states, [inset, n_states - 1 - inset]).astype(float),
        actions=np.array(["left", "right"], object),
        discount=0.9,
    )


def grid(*, size: int = 20, success: float = 0.8) -> Model:
    """Reach the bottom right corner, at a cost of 1 a step. The discount is 0.999.

    The state in a row and column is ``row * size + column``, and the last one is terminal.
    The actions are "up", "right", "down" and "left". A step into a wall stays in place.

    Parameters
    ----------
    size
        The length of a side.
    success
        The probability of stepping ahead. The rest is shared by the two sides.
    """
    size = check_count("size", size, least=2)
    success = check_fraction("success", success)
    _check_size("grid", 12 * size**2)
    rows, columns = np.divmod(np.arange(size**2 - 1, dtype=np.int32), size)
    neighbours = np.column_stack(
        [
            np.clip(rows + down, 0, size - 1) * size + np.clip(columns + right, 0, size - 1)
            for down, right in _HEADINGS.values()
        ]
    )
    ahead_and_aside = [[way, (way - 1) % 4, (way + 1) % 4] for way in range(4)]
    return _regular_model(
        neighbours[:, ahead_and_aside],
        np.array([success, (1 - success) / 2, (1 - success) / 2]),
        np.array(-1.0),
        actions=np.array(list(_HEADINGS), object),
        discount=0.999,
        terminal_states=1,
    )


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
    _check_size("queue", 12 * n_states)
    jobs = np.arange(n_states)[:, None]
    return _regular_model(
        np.clip(jobs[:, None] + [-1, 0, 1], 0, n_states - 1),
        np.column_stack([rates, 1 - (rates + arrival), np.full(len(rates), arrival)]),
        -(jobs / 100 + 6 * rates**3),
        actions=rates,
        discount=0.999,
    )


def garnet(
    *, n_states: int = 100, n_actions: int = 4, n_successors: int = 5, rng: Rng = 0
) -> Model:
    """Draw a model with rewards uniform on [0, 1). The discount is 0.99.

    Parameters
    ----------
    n_states, n_actions
        Every action is available in every state.
    n_successors
        How many distinct states each action can lead to. They are drawn uniformly, and their
        probabilities from a flat Dirichlet distribution.
    rng
        A seed or a generator. The same seed gives the same model.
    """
    n_states = check_count("n_states", n_states)
    n_actions = check_count("n_actions", n_actions)
    n_successors = check_count("n_successors", n_successors, most=n_states)
    n_rows = n_states * n_actions
    _check_size("Garnet", n_rows * n_successors)
    generator = np.random.default_rng(root_seed(rng))
    successors = np.empty((n_rows, n_successors), np.int32)
    probabilities = np.empty((n_rows, n_successors))
    block = max(1, _BLOCK_TRANSITIONS // n_successors)
    for first in range(0, n_rows, block):
        rows, count = slice(first, first + block), min(block, n_rows - first)
        successors[rows] = _distinct_states(generator, n_states, count, n_successors)
        probabilities[rows] = generator.dirichlet(np.ones(n_successors), count)
    return _regular_model(
        successors.reshape(n_states, n_actions, -1),
        probabilities.reshape(n_states, n_actions, -1),
        generator.random((n_states, n_actions)),
        actions=np.arange(n_actions),
        discount=0.99,
    )


def _distinct_states(generator: np.random.Generator, n_states: int, count: int, size: int) -> Ints:
    if 4 * size > n_states:
        return np.sort(generator.random((count, n_states)).argsort()[:, :size])
    drawn = np.sort(generator.integers(n_states, size=(count, size)))
    while (repeated := drawn[:, 1:] == drawn[:, :-1]).any():
        drawn[:, 1:][repeated] = generator.integers(n_states, size=repeated.sum())
        drawn.sort()
    return drawn


def _check_size(name: str, transitions: int) -> None:
    if transitions > MAX_TRANSITIONS:
        raise InputError(
            f"this {name} would have {transitions:,} transitions and the limit is "
            f"{MAX_TRANSITIONS:,}; ask for a smaller one"
        )


def _regular_model(
    successors: Ints,
    probabilities: Floats,
    rewards: Floats,
    *,
    actions: Labels,
    discount: float,
    terminal_states: int = 0,
) -> Model:
    """Join arrays that broadcast to (state, action, outcome). Terminal states come last."""
    acting, n_actions, n_outcomes = np.broadcast_shapes(successors.shape, probabilities.shape)
    n_states, n_rows = acting + terminal_states, acting * n_actions

    def flat(array: NDArray[Any], *shape: int) -> NDArray[Any]:
        whole = array if array.shape == shape else np.broadcast_to(array, shape).copy()
        return whole.ravel()

    parts = (
        flat(probabilities, acting, n_actions, n_outcomes),
        flat(successors, acting, n_actions, n_outcomes).astype(np.int32, copy=False),
        np.arange(0, (n_rows + 1) * n_outcomes, n_outcomes, dtype=np.int32),
    )
    transitions = csr_array(parts, shape=(n_rows, n_states))
    transitions.sum_duplicates()
    transitions.eliminate_zeros()
    return Model(
        states=np.arange(n_states),
        actions=actions,
        start=np.full(n_states, 1 / n_states),
        transitions=transitions,
        rewards=flat(rewards, acting, n_actions).astype(float, copy=False),
        endings=np.zeros(n_rows),
        first_row=np.minimum(np.arange(n_states + 1), acting) * n_actions,
        row_actions=np.tile(np.arange(n_actions, dtype=np.int32), acting),
        discount=discount,
    )
