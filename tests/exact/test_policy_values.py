from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from small_models import dense_policy_values, model_of, random_model

from nearsight.core.errors import InputError, SolverError
from nearsight.domains.tabular import garnet, grid, queue
from nearsight.exact import linear_systems
from nearsight.exact.chains import Chain
from nearsight.exact.evaluation import policy_values, score_of_values


def first_rows(model):
    return np.where(model.terminal, -1, model.first_row[:-1])


def undiscounted(rows):
    model = model_of(rows)
    return policy_values(model, first_rows(model), 1).tolist()


@given(seed=st.integers(0, 2**32 - 1), discount=st.floats(0, 0.999))
def test_values_solve_the_linear_equations(seed, discount):
    model = random_model(seed)
    expected = dense_policy_values(model, first_rows(model), discount)
    assert policy_values(model, first_rows(model), discount) == pytest.approx(expected, abs=1e-9)


def half_ending_garnet():
    model = garnet(n_states=900)
    endings = np.where(model.row_states == 0, 0.5, 0.0)
    return replace(
        model, transitions=csr_array(model.transitions * (1 - endings)[:, None]), endings=endings
    )


@pytest.mark.parametrize(
    ("build", "discount"),
    [
        (lambda: queue(n_states=900), 0.999),
        (lambda: garnet(n_states=900), 0.999),
        (lambda: garnet(n_states=900, n_successors=1), 0.999),
        (half_ending_garnet, 1),
        (lambda: grid(size=34), 0.999),
        (lambda: grid(size=20), 0.999),
        (lambda: garnet(n_states=300), 0.999),
    ],
    ids=["band", "sweeps", "factors", "krylov", "grid", "small sparse", "small sweeps"],
)
def test_every_linear_solver_agrees_with_a_dense_solve(build, discount):
    model = build()
    rows = first_rows(model)
    expected = dense_policy_values(model, rows, discount)
    for guess in (None, expected + 1, np.full(model.n_states, -np.inf)):
        assert policy_values(model, rows, discount, guess=guess) == pytest.approx(
            expected, rel=1e-10
        )
    chain = Chain.of(model, rows, discount)
    visits = chain.visits(model.start)
    assert visits == pytest.approx(model.start + discount * (visits @ chain.moves), abs=1e-10)


def test_astronomically_long_episodes_lose_no_digits():
    # Reaching the end takes about 9**40 steps, which defeats an ordinary linear solve.
    rows = [(state, 0, max(state - 1, 0), 0.9, 0) for state in range(40)]
    rows += [(state, 0, state + 1, 0.1, state == 39) for state in range(40)]
    assert undiscounted(rows) == pytest.approx([1] * 40 + [0], abs=1e-12)


def test_a_free_loop_is_worth_nothing():
    assert undiscounted([(0, 0, 1, 1, 4), (1, 0, 2, 1, 0), (2, 0, 1, 1, 0)]) == [4, 0, 0]


def test_any_chance_of_a_losing_loop_is_worth_minus_infinity():
    rows = [
        (0, 0, 1, 0.01, 5),
        (0, 0, 3, 0.99, 5),
        (1, 0, 2, 1, 1),
        (2, 0, 1, 1, -2),
        (3, 0, None, 1, 7),
    ]
    assert undiscounted(rows) == [-np.inf, -np.inf, -np.inf, 7]


@pytest.mark.parametrize(
    ("back", "fault"), [(0, "unbounded"), (-0.5, "unbounded"), (-1, "undefined")]
)
def test_a_loop_without_a_total_is_refused(back, fault):
    with pytest.raises(InputError, match=f"state 1 .*{fault}"):
        undiscounted([(0, 0, None, 1, 0), (1, 0, 2, 1, 1), (2, 0, 1, 1, back)])


@pytest.mark.parametrize(("start", "mean"), [([0.25, 0.75, 0], 5), ([0.5, 0, 0.5], -np.inf)])
def test_a_score_counts_only_the_states_that_episodes_start_in(start, mean):
    model = model_of([(0, 0, 2, 1, 0)], start=start)
    score = score_of_values(model, np.array([2, 6, -np.inf]))
    assert (score.mean, score.stderr, score.kind) == (mean, 0, "exact")


def test_episodes_too_long_for_a_krylov_method_need_exact_factors(monkeypatch):
    model = grid(size=40)
    ups, downs = model.transitions[0::4], model.transitions[2::4]
    drifting_away = replace(
        model,
        transitions=0.9 * ups + 0.1 * downs,
        rewards=model.rewards[::4],
        endings=model.endings[::4],
        first_row=model.first_row // 4,
    )
    arriving = replace(drifting_away, rewards=drifting_away.transitions @ model.terminal)
    values = policy_values(arriving, first_rows(arriving), 1)
    assert values[~model.terminal] == pytest.approx(1)
    monkeypatch.setattr(linear_systems, "MAX_ENTRIES", 0)
    monkeypatch.setattr(linear_systems, "_MAX_GROWTH", 0)
    with pytest.raises(SolverError, match="too long"):
        policy_values(drifting_away, first_rows(drifting_away), 1)


def test_a_policy_that_earns_nothing_is_worth_nothing_whatever_the_guess():
    model = grid(size=70)
    idle = replace(model, rewards=np.zeros(model.n_rows))
    assert not policy_values(idle, first_rows(idle), 0.999, guess=np.arange(70.0**2)).any()
