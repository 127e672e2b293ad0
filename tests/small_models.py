"""Small models built straight from their fields, and dense arithmetic to check answers with."""

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.model import Model


def model_of(rows, *, start=None):
    """Build from (state, action, next, probability, reward); a next of None ends the episode."""
    n_states = 1 + max(max(row[0], row[2] or 0) for row in rows)
    pairs = sorted({row[:2] for row in rows})
    position = {pair: index for index, pair in enumerate(pairs)}
    transitions = np.zeros((len(pairs), n_states))
    rewards, endings = np.zeros(len(pairs)), np.zeros(len(pairs))
    for state, action, following, probability, reward in rows:
        row = position[state, action]
        rewards[row] += probability * reward
        if following is None:
            endings[row] += probability
        else:
            transitions[row, following] += probability
    row_states, row_actions = np.array(pairs).T
    return Model(
        states=np.arange(n_states),
        actions=np.arange(row_actions.max() + 1),
        start=np.full(n_states, 1 / n_states) if start is None else np.asarray(start, float),
        transitions=csr_array(transitions),
        rewards=rewards,
        endings=endings,
        first_row=np.searchsorted(row_states, np.arange(n_states + 1)),
        row_actions=row_actions.astype(np.int32),
    )


def random_model(seed, *, can_end=True):
    """Draw up to 6 states with 1 to 3 actions each and rewards of both signs."""
    rng = np.random.default_rng(seed)
    n_states = int(rng.integers(2, 7))
    outcomes = [*range(n_states), *([None] if can_end and rng.random() < 0.5 else [])]
    rows = []
    for state in range(n_states):
        for action in range(rng.integers(1, 4)):
            reached = rng.choice(len(outcomes), rng.integers(1, 3), replace=False)
            reward = rng.normal()
            for index, chance in zip(reached, rng.dirichlet(np.ones(len(reached))), strict=True):
                rows.append((state, action, outcomes[index], chance, reward))
    return model_of(rows)


def dense_policy_values(model, rows, discount):
    acting = rows >= 0
    moves = model.transitions.toarray()[rows] * acting[:, None]
    return np.linalg.solve(np.eye(model.n_states) - discount * moves, model.rewards[rows] * acting)


def dense_optimal_values(model, discount):
    """Policy iteration, for a discount below 1."""
    rows = np.where(model.terminal, -1, model.first_row[:-1])
    while True:
        values = dense_policy_values(model, rows, discount)
        backups = model.rewards + discount * (model.transitions @ values)
        better = np.flatnonzero(backups > values[model.row_states] + 1e-10 / (1 - discount))
        if not better.size:
            return values
        rows[model.row_states[better]] = better
