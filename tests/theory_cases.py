"""Models, fitted values and exact losses shared by the tests of the bounds."""

import numpy as np
from hypothesis import strategies as st
from small_models import dense_optimal_values, dense_policy_values, model_of, random_model

from nearsight.core.policy import rows_of_policy

seeds = st.integers(0, 2**32)
discounts = st.floats(0, 0.97)
shares = st.floats(0, 1)
ROUNDING = 1e-7


def reference_model():
    moves = [[[1, 0, 0], [0.5, 0.5, 0]], [[1, 0, 0], [0, 0.2, 0.8]], [[0.3, 0, 0.7], [0, 1, 0]]]
    rewards = [[0.2, -0.1], [0, -0.3], [1, 0.5]]
    return model_of([(s, a, t, moves[s][a][t], rewards[s][a]) for s, a, t in np.ndindex(3, 2, 3)])


def stay_or_climb():
    """State 0 earns nothing, and may stay or move to state 1, which pays 1 for ever."""
    return model_of([(0, 0, 0, 1, 0), (0, 1, 1, 1, 0), (1, 0, 1, 1, 1)])


def stream(rewards, *, back_to):
    """One action walks through `rewards`, and from the last state returns to `back_to`."""
    following = [*range(1, len(rewards)), back_to]
    return model_of([(s, 0, following[s], 1, reward) for s, reward in enumerate(rewards)])


def random_case(seed):
    """Draw a model, which may have a terminal state, and values to go with it."""
    rng = np.random.default_rng(seed)
    model = random_model(seed)
    if rng.random() < 0.3:
        moves = model.transitions.toarray()
        moves = np.column_stack([moves, model.endings + 0.0])
        model = model_of(
            [
                (
                    model.row_states[row],
                    model.row_actions[row],
                    t,
                    moves[row, t],
                    model.rewards[row],
                )
                for row, t in np.argwhere(moves)
            ]
        )
    values = rng.normal(rng.normal(0, 3), rng.choice([0.1, 1, 5]), model.n_states)
    return model, np.where(model.terminal, 0, values)


def backup(model, values, weight):
    """Return the backed-up values and the greedy policy, the first action winning a tie."""
    worth = model.rewards + weight * (model.transitions @ values)
    backed_up, policy = np.zeros(model.n_states), {}
    for state in np.flatnonzero(~model.terminal).tolist():
        first, end = model.first_row[state : state + 2]
        row = first + worth[first:end].argmax()
        backed_up[state], policy[state] = worth[row], int(model.row_actions[row])
    return backed_up, policy


def true_values(model, policy, discount):
    return dense_policy_values(model, rows_of_policy(model, policy), discount)


def true_loss(model, policy, discount):
    return (dense_optimal_values(model, discount) - true_values(model, policy, discount)).max()


def span(model, numbers):
    return np.ptp(np.append(numbers, 0) if model.endings.any() else numbers)


def reward_limits(model):
    rewards = model.rewards
    if model.endings.any() or model.terminal.any():
        rewards = np.append(rewards, 0)
    return {"min_reward": rewards.min(), "max_reward": rewards.max()}
