import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, eye_array
from small_models import dense_optimal_values, dense_policy_values, model_of, random_model

from nearsight import solve
from nearsight.core.errors import InputError
from nearsight.core.policy import rows_of_policy
from nearsight.domains import inventory
from nearsight.domains.tabular import garnet, grid, queue
from nearsight.exact import backups, discounted
from nearsight.exact.backups import greedy
from nearsight.exact.discounted import METHODS
from nearsight.exact.evaluation import policy_values
from nearsight.exact.graphs import rows_of_states
from nearsight.exact.solver import ExactSolver

every_method = pytest.mark.parametrize("method", METHODS)
seeds = st.integers(0, 2**32 - 1)
FOREST = [
    *[(age, 0, min(age + 1, 2), 0.9, 4 * (age == 2)) for age in range(3)],
    *[(age, 0, 0, 0.1, 4 * (age == 2)) for age in range(3)],
    *[(age, 1, 0, 1, age) for age in range(3)],
]


@pytest.fixture(params=["numpy", "kernels"])
def either_engine(request, monkeypatch):
    if request.param == "kernels":
        monkeypatch.setattr(backups, "SMALL_STATES", 0)


def shuffled(model):
    order = np.random.default_rng(0).permutation(model.n_states)
    rows, first_row = rows_of_states(model, order)
    by_row = {name: getattr(model, name)[rows] for name in ("rewards", "endings", "row_actions")}
    moves = model.transitions[rows][:, order]
    return replace(model, transitions=moves, first_row=first_row, **by_row)


def assert_optimal(model, found, discount):
    """A policy whose true values satisfy Bellman's equation is optimal."""
    values = policy_values(model, rows_of_policy(model, found.policy), discount)
    assert found.status == "converged"
    assert np.abs(values - found.values).max() <= found.loss_bound <= 1e-6
    assert np.abs(greedy(model, values, discount)[0] - values).max() <= 1e-6


@every_method
@pytest.mark.usefixtures("either_engine")
@pytest.mark.parametrize(
    ("rows", "discount", "expected"),
    [
        ([(0, 0, 1, 1, 1), (1, 0, 0, 1, 3)], 0.99, [199.497487437, 200.502512563]),
        ([(0, 0, 0, 0.5, 2), (0, 0, 1, 0.5, 4), (1, 0, 1, 1, 0)], 0.9, [60 / 11, 0]),
        ([(0, 0, 1, 1, 2), (0, 1, 0, 1, 2), (1, 0, 0, 1, 2)], 0.9, [20, 20]),
        ([(0, 0, 1, 1, 2), (0, 1, 0, 1, 2), (1, 0, 0, 1, 2)], 0, [2, 2]),
        ([(0, 0, 1, 1, 1)], 0.9, [1, 0]),
        ([(0, 0, 0, 0.5, 1), (0, 0, None, 0.5, 1)], 0.9, [1 / 0.55]),
        ([(0, 0, 0, 1, 0)], 0.9, [0]),
        (FOREST, 0.9, [26.244, 29.484, 33.484]),
    ],
)
def test_values_match_closed_forms(method, rows, discount, expected):
    found = solve(model_of(rows), discount=discount, solver=method, tolerance=1e-9)
    assert found.status == "converged"
    assert found.values == pytest.approx(expected, abs=2e-9)


@every_method
@pytest.mark.usefixtures("either_engine")
@pytest.mark.parametrize("rewards", [(0.1 + 0.2, 0.3), (0.3, 0.1 + 0.2)])
def test_the_first_of_tied_actions_is_chosen(method, rewards):
    model = model_of([(0, 0, 1, 1, rewards[0]), (0, 1, 1, 1, rewards[1]), (1, 0, 1, 1, 1)])
    found = solve(model, discount=0.9, solver=method)
    assert found.values[0] == pytest.approx(9.3)
    assert found.policy[0] == 0


@every_method
@pytest.mark.parametrize("small_states", [0, backups.SMALL_STATES])
@given(
    seed=seeds,
    discount=st.sampled_from([0, 0.3, 0.9, 0.97]),
    tolerance=st.sampled_from([10, 0.3, 1e-7]),
    warm=st.booleans(),
)
def test_the_bound_covers_the_loss_and_the_values(
    method, small_states, seed, discount, tolerance, warm
):
    model = random_model(seed)
    start = dict.fromkeys(range(model.n_states), 0) if warm else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backups, "SMALL_STATES", small_states)
        found = solve(model, discount=discount, solver=method, tolerance=tolerance, current=start)
    best, own = (
        dense_optimal_values(model, discount),
        dense_policy_values(model, rows_of_policy(model, found.policy), discount),
    )
    assert found.status == "converged"
    assert found.loss_bound <= tolerance
    for gap in (best - own, best - found.values, own - found.values):
        assert np.abs(gap).max() <= found.loss_bound + 1e-13


@pytest.mark.parametrize("method", ["auto", "policy-iteration"])
@pytest.mark.usefixtures("either_engine")
def test_a_gain_hidden_by_the_rounding_of_large_values_is_found(method):
    discount, extra = 1 - 2**-24, 2**-34
    model = model_of([(0, 0, 1, 1, 1), (0, 1, 1, 1, 1 + extra), (1, 0, 0, 1, 3)])
    found = solve(model, discount=discount, solver=method)
    exact = (1 + Fraction(extra) + 3 * Fraction(discount)) / (1 - Fraction(discount) ** 2)
    assert (found.status, found.policy[0]) == ("converged", 1)
    assert abs(Fraction(found.values[0]) - exact) <= found.loss_bound <= 1e-6


@every_method
def test_a_tolerance_below_the_resolution_of_the_values_is_not_claimed(method, caplog):
    model = model_of([(0, 0, 1, 1, 1e13), (1, 0, 0, 1, 3e13)])
    with caplog.at_level(logging.WARNING):
        found = solve(model, discount=0.9, solver=method, tolerance=1e-6)
    assert found.status == "not_converged"
    assert abs(found.values[0] - 3.7e13 / 0.19) <= found.loss_bound < 1e-13 * found.values[0]
    assert "floating point" in caplog.text


def test_running_out_of_sweeps_is_reported_with_a_bound_that_holds(monkeypatch):
    monkeypatch.setattr(discounted, "MAX_SWEEPS", 3)
    model = queue(n_states=30)
    found = solve(model, discount=0.99, solver="value-iteration")
    assert found.status == "not_converged"
    assert np.abs(dense_optimal_values(model, 0.99) - found.values).max() <= found.loss_bound


@every_method
def test_a_large_sparse_model_stays_sparse(method):
    size = 200_000
    model = replace(
        garnet(n_states=size, n_actions=1, n_successors=1),
        transitions=eye_array(size, format="csr"),
        rewards=np.ones(size),
    )
    assert np.abs(solve(model, discount=0.9, solver=method).values - 10).max() <= 1e-6


def rarely_ending_garnet():
    model = garnet(n_states=3000)
    endings = np.where(model.row_states < 3, 0.5, 0.0)
    moves = csr_array(model.transitions * (1 - endings)[:, None])
    return replace(model, transitions=moves, endings=endings)


def endless_grid():
    """Stepping onto the goal leads back to the far corner, so sweeps never settle quickly."""
    model = grid(size=70)
    moves = model.transitions.copy()
    rewards = moves[:, [-1]].toarray().ravel()
    moves.indices[moves.indices == model.n_states - 1] = 0
    return replace(model, transitions=moves, rewards=rewards)


@pytest.mark.parametrize(
    "build",
    [
        lambda: garnet(n_states=2000),
        lambda: garnet(n_states=2000, n_successors=1),
        lambda: grid(size=70),
        lambda: shuffled(grid(size=70)),
        lambda: queue(n_states=2000),
        lambda: shuffled(queue(n_states=2000)),
        rarely_ending_garnet,
        endless_grid,
    ],
)
def test_auto_needs_few_passes_whatever_the_structure(build):
    model = build()
    found = solve(model, discount=0.9999)
    assert_optimal(model, found, 0.9999)
    assert found.iterations < 250


def test_a_model_too_large_to_copy_is_swept_in_its_own_order(monkeypatch):
    monkeypatch.setattr(discounted, "MAX_COPIED", 0)
    model = shuffled(grid(size=70))
    assert_optimal(model, solve(model, discount=0.999), 0.999)


@pytest.mark.parametrize("length", [100, 3000])
def test_news_crosses_a_corridor_in_few_passes(length):
    model = replace(queue(n_states=length), actions=np.arange(2))
    states = np.arange(length)
    following = np.column_stack([states, np.minimum(states + 1, length - 1)]).ravel()
    model = replace(
        model,
        transitions=csr_array((np.ones(2 * length), following, np.arange(2 * length + 1))),
        rewards=np.append(np.tile([0.001, 0], length - 1), [1, 1]),
        endings=np.zeros(2 * length),
        first_row=2 * np.arange(length + 1),
    )
    found = solve(model, discount=0.999)
    assert found.values[0] == pytest.approx(1000 * 0.999 ** (length - 1))
    assert found.iterations < 50


@every_method
def test_threads_do_not_change_a_single_bit(method, monkeypatch):
    monkeypatch.setattr(backups, "TRANSITIONS_PER_THREAD", 100)
    model = garnet(n_states=1000)
    with ThreadPoolExecutor(3) as pool:
        one, *others = pool.map(
            lambda jobs: solve(model, discount=0.8, solver=method, jobs=jobs), [1, 2, 5]
        )
    for other in others:
        assert np.array_equal(one.values, other.values)
        assert np.array_equal(one.policy.choices, other.policy.choices)


def test_a_warm_start_saves_passes():
    model = queue(n_states=200)
    near = solve(model, discount=0.998).policy
    cold, warm = solve(model, discount=0.999), solve(model, discount=0.999, current=near)
    assert warm.iterations < cold.iterations
    assert warm.values == pytest.approx(cold.values, abs=1e-6)


@every_method
def test_progress_can_cancel(method):
    def cancel(stage, done):
        assert 0 <= done <= 1
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve(queue(), solver=method, progress=cancel)


def test_another_lookahead_weight_changes_the_policy():
    model = model_of([(0, 0, None, 1, 1), (0, 1, 1, 1, 0), (1, 0, None, 1, 1.5)])
    plain, far = (solve(model, discount=0.5, lookahead_weight=weight) for weight in (0.5, 1.0))
    assert (plain.policy[0], far.policy[0]) == (0, 1)
    assert plain.loss_bound < 1e-6
    assert far.loss_bound >= 0.25


def test_bad_settings_and_problems_are_refused():
    with pytest.raises(InputError, match="gauss-seidel"):
        ExactSolver(method="simplex")
    with pytest.raises(InputError, match="tolerance"):
        ExactSolver(tolerance=0)
    with pytest.raises(InputError, match="needs a model"):
        solve(inventory(), solver=ExactSolver())
    with pytest.raises(InputError, match="state 0, action 1"):
        solve(model_of([(0, 0, 0, 1, 1), (0, 1, 0, 1, 1e308)]), discount=0.9)


def test_a_small_model_is_solved_without_loading_numba():
    script = (
        "import sys\n"
        "from small_models import model_of\n"
        "from nearsight import solve\n"
        "model = model_of([(0, 0, 0, 1, 0), (0, 1, 1, 1, 1)])\n"
        "solve(model, discount=1), solve(model, discount=0.9)\n"
        "print('numba' in sys.modules)"
    )
    tests = Path(__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tests).strip() == b"False"
