"""Random sparse models."""

import numpy as np

from nearsight.core.aliases import Ints, Rng
from nearsight.core.checks import check_count
from nearsight.core.model import Model
from nearsight.core.seeds import root_seed
from nearsight.domains.regular import check_size, regular_model

# Drawing in blocks keeps the peak memory near that of the finished model.
_BLOCK_TRANSITIONS = 2**18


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
    check_size("Garnet", n_rows * n_successors)
    generator = np.random.default_rng(root_seed(rng))
    successors = np.empty((n_rows, n_successors), np.int32)
    chances = np.empty((n_rows, n_successors))
    block = max(1, _BLOCK_TRANSITIONS // n_successors)
    for first in range(0, n_rows, block):
        rows, count = slice(first, first + block), min(block, n_rows - first)
        successors[rows] = _distinct_states(generator, n_states, count, n_successors)
        chances[rows] = generator.dirichlet(np.ones(n_successors), count)
    return regular_model(
        successors.reshape(n_states, n_actions, -1),
        chances.reshape(n_states, n_actions, -1),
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
